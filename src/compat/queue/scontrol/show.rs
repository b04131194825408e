//! `scontrol show`. A record is a list of lines; fields that mean nothing here keep Slurm's values, for parsers' sake.

use std::rc::Rc;

use super::super::job_rows::{self, tres_text};
use super::super::{cluster, fail, job_id, null, or_else, print, sinfo};
use crate::app::queue::{ClusterView, Filter};
use crate::app::{Client, Reply, Request};
use crate::model::{Bytes, Error, Result, Seconds, hostlist, tres};
use crate::scheduler::job::{Memory, Per};
use crate::scheduler::machine::Reservation;
use crate::site::Cluster;
use crate::site::hardware::{self, NodeGroup, Partition};
use crate::site::scheduling::PreemptBy;

type Record = Vec<String>;

pub fn run(client: &Client, words: &[String], one_line: bool) -> Result<u8> {
    let first = words.first().map_or("", String::as_str);
    let (entity, name) =
        first.split_once('=').map_or((first, words.get(1).map(String::as_str)), |(entity, name)| (entity, Some(name)));
    let is = |full: &str, least: usize| entity.len() >= least && full.starts_with(&entity.to_lowercase());
    let hosts = || {
        let list = name.map(str::to_owned).or_else(|| std::env::var("SLURM_JOB_NODELIST").ok()).unwrap_or_default();
        hostlist::expand(&list)
            .filter(|hosts| !hosts.is_empty())
            .ok_or_else(|| Error::Worded(format!("Invalid hostlist: {list}")))
    };
    let named = |own: &str| name.is_none_or(|name| name == own);
    let (records, kind, none): (Vec<Record>, _, _) = if is("jobs", 1) || is("jobid", 1) {
        (jobs(client, name)?, "Job", "No jobs in the system")
    } else if is("hostnames", 5) {
        return print(&(hosts()?.join("\n") + "\n")).map(|()| 0);
    } else if is("hostlist", 5) {
        return print(&(hostlist::compress(&hosts()?) + "\n")).map(|()| 0);
    } else if is("config", 1) {
        return print(&config(&cluster(client)?)).map(|()| 0);
    } else if is("nodes", 1) {
        (nodes(&Rc::new(cluster(client)?), name), "Node", "No nodes in the system")
    } else if is("partitions", 1) {
        // Accounting tools ask for these, so they need no running queue.
        let settings =
            client.ask(Request::Cluster, |reply| if let Reply::Cluster(found) = reply { Some(found) } else { None })?;
        (
            settings.partitions.iter().filter(|one| named(&one.name)).map(|one| partition(&settings, one)).collect(),
            "Partition",
            "No partitions in the system",
        )
    } else if is("reservations", 1) {
        let view = cluster(client)?;
        let chosen = view.closures.reservations.iter().filter(|(own, _)| named(own));
        (
            chosen.map(|(own, one)| reservation(&view, own, one)).collect(),
            "Reservation",
            "No reservations in the system",
        )
    } else {
        return fail(1, format!("invalid entity:{entity} for keyword:show"));
    };
    let (between, after) = if one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
    match (name, records.is_empty()) {
        (Some(_), true) if kind == "Job" => fail(1, "slurm_load_jobs error: Invalid job id specified"),
        (Some(name), true) => print(&format!("{kind} {name} not found\n")).map(|()| 1),
        (None, true) => print(&format!("{none}\n")).map(|()| 0),
        _ => {
            let line = |line: &String| line.replace(char::is_control, "?");
            print(
                &records
                    .iter()
                    .map(|lines| Vec::from_iter(lines.iter().map(line)).join(between) + after)
                    .collect::<String>(),
            )
            .map(|()| 0)
        }
    }
}

fn time_or(time: Option<Seconds>, none: &str) -> String {
    time.map_or(none.to_owned(), |time| time.to_string())
}

fn jobs(client: &Client, id: Option<&str>) -> Result<Vec<Record>> {
    let Some(ids) = id.map_or(Some(Vec::new()), |id| job_id(id).map(|id| vec![id])) else { return Ok(Vec::new()) };
    let (moment, views) = super::super::jobs(client, Filter { ids, ..Filter::default() }, false)?;
    let mut rows = job_rows::rows(views, moment, true);
    rows.sort_by_key(|row| (row.view.job.submission(), std::cmp::Reverse(row.view.job.task.map(|task| task.index))));
    Ok(rows.iter().map(job).collect())
}

fn job(row: &job_rows::Row) -> Record {
    let (view, job, spec, need) = (&row.view, &row.view.job, &row.view.job.spec, &row.view.job.spec.need);
    let time = |time| row.time(time, "Unknown");
    let array = row.task_text().map(|tasks| {
        let throttle = job.task.and_then(|task| task.throttle).map(|most| format!("ArrayTaskThrottle={most} "));
        format!("ArrayJobId={} ArrayTaskId={tasks} {}", job.submission(), throttle.unwrap_or_default())
    });
    let planned =
        Some(&view.planned_nodes).filter(|nodes| !nodes.is_empty()).map(|nodes| format!(" SchedNodeList={nodes}"));
    let nodes = need
        .nodes
        .filter(|_| job.run.is_none())
        .map_or(view.nodes().to_string(), |(fewest, most)| format!("{fewest}-{most}"));
    let memory = if matches!(view.memory, Some(Memory::PerCpu(_))) { "CPU" } else { "Node" };
    let (exit, [input, output, errors]) = (job.outcome.map(|outcome| outcome.exit).unwrap_or_default(), row.files());
    let lines = [
        Some(format!("JobId={} {}JobName={}", row.number(), array.unwrap_or_default(), spec.name)),
        Some(format!("UserId={}({}) GroupId={}({}) MCS_label=N/A", spec.user, spec.uid, spec.group, spec.gid)),
        Some(format!("Priority={} Nice={} Account={} QOS={}", job.priority, spec.nice, spec.account, spec.qos)),
        Some(format!(
            "JobState={} Reason={} Dependency={}",
            job.state().name(),
            view.reason().replace(' ', "_"),
            null(&job.dependency.to_string())
        )),
        Some(format!(
            "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={exit}",
            u8::from(job.may_requeue()),
            job.restarts,
            u8::from(!spec.interactive)
        )),
        Some(format!("RunTime={} TimeLimit={} TimeMin=N/A", row.elapsed(), time_or(view.limit(), "UNLIMITED"))),
        Some(format!("SubmitTime={} EligibleTime={}", time(Some(job.submit)), time(job.eligible))),
        Some(format!("AccrueTime={}", time(job.eligible))),
        Some(format!(
            "StartTime={} EndTime={} Deadline={}",
            time(view.start()),
            time(view.end()),
            row.time(spec.deadline, "N/A")
        )),
        Some(format!(
            "SuspendTime=None SecsPreSuspend=0 LastSchedEval={} Scheduler=Main",
            time(Some(job.run.as_ref().map_or(job.submit, |run| run.start)))
        )),
        Some(format!("Partition={} AllocNode:Sid=localhost:0", job.partition())),
        Some(format!("ReqNodeList={} ExcNodeList={}", null(&need.required), null(&need.excluded))),
        Some(format!("NodeList={}{}", row.nodes(), planned.unwrap_or_default())),
        job.run.as_ref().map(|_| format!("BatchHost={}", row.first_node())),
        Some(format!(
            "NumNodes={nodes} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*",
            row.cpus(),
            view.tasks,
            view.cpus_per_task
        )),
        Some(format!("TRES={}", tres_text(view.tres()))),
        Some(format!("Socks/Node=* NtasksPerN:B:S:C={}:0:*:* CoreSpec=*", need.tasks_per_node.unwrap_or(0))),
        Some(format!("MinCPUsNode={} MinMemory{memory}={} MinTmpDiskNode=0", row.least_cpus_a_node(), row.memory())),
        Some(format!("Features={} DelayBoot=00:00:00", null(&need.constraint))),
        Some(format!(
            "OverSubscribe={} Contiguous=0 Licenses=(null) Network=(null)",
            if view.exclusive { "NO" } else { "OK" }
        )),
        Some(format!("Command={}", null(&spec.command))),
        Some(format!("WorkDir={}", spec.directory)),
        (!spec.comment.is_empty()).then(|| format!("Comment={} ", spec.comment)),
        (!spec.interactive).then(|| format!("StdErr={errors}")),
        (!spec.interactive).then(|| format!("StdIn={input}")),
        (!spec.interactive).then(|| format!("StdOut={output}")),
        Some("Power=".to_owned()),
        row.gres(Per::Job).map(|gres| format!("TresPerJob={gres}")),
        row.gres(Per::Node).map(|gres| format!("TresPerNode={gres}")),
        row.gres(Per::Task).map(|gres| format!("TresPerTask={gres}")),
        Some(String::new()),
    ];
    lines.into_iter().flatten().collect()
}

fn nodes(view: &Rc<ClusterView>, list: Option<&str>) -> Vec<Record> {
    let names = list.map(|list| hostlist::expand(list).unwrap_or_default());
    let mut rows = sinfo::node_rows(view);
    rows.retain(|row| names.as_ref().is_none_or(|names| names.contains(&row.node().name)));
    rows.sort_by_key(|row| row.nodes[0]);
    let record = |places: &[sinfo::Row]| {
        let (row, node, group) = (&places[0], places[0].node(), places[0].group());
        let [sockets, cores, threads] = row.geometry();
        let load = match node.busy_cpus {
            0 => "IDLE",
            busy if busy < group.cpus.into() => "MIXED",
            _ => "ALLOCATED",
        };
        let state = row
            .drain()
            .map_or(load.to_owned(), |drain| if drain.down { "DOWN".to_owned() } else { format!("{load}+DRAIN") });
        let mut size = hardware::capacity(&[NodeGroup { names: node.name.clone(), ..group.clone() }]);
        size.0.remove(tres::NODE);
        let busy = [(tres::CPU, node.busy_cpus), (tres::MEM, node.busy_memory_mib), (tres::GPU, node.busy_gpus)];
        let partitions =
            Vec::from_iter(places.iter().map(|place| view.settings.partitions[place.partition].name.as_str()));
        let lines = [
            format!("NodeName={} CoresPerSocket={cores} ", node.name),
            format!("CPUAlloc={} CPUEfctv={1} CPUTot={1} CPULoad=N/A", node.busy_cpus, group.cpus),
            format!("AvailableFeatures={}", row.features()),
            format!("ActiveFeatures={}", row.features()),
            format!("Gres={}", row.gres()),
            format!(
                "RealMemory={} AllocMem={} FreeMem=N/A Sockets={sockets} Boards=1",
                group.memory.mib(),
                node.busy_memory_mib
            ),
            format!("State={state} ThreadsPerCore={threads} TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"),
            format!("Partitions={} ", partitions.join(",")),
            format!("CfgTRES={}", tres_text(&size)),
            format!(
                "AllocTRES={}",
                tres_text(&crate::model::Tres(busy.map(|(name, count)| (name.to_owned(), count)).into()))
            ),
        ];
        let reason = row
            .drain()
            .map(|drain| format!("Reason={} [{}@{}]", drain.reason, drain.by, view.moment.zone.format(drain.since)));
        lines.into_iter().chain(reason).collect()
    };
    rows.chunk_by(|a, b| a.nodes == b.nodes).map(record).collect()
}

fn partition(settings: &Cluster, partition: &Partition) -> Record {
    let names: std::collections::HashSet<String> =
        hostlist::expand(&partition.nodes).unwrap_or_default().into_iter().collect();
    let within = |group: &NodeGroup| {
        let hosts: Vec<String> = group.hosts().into_iter().filter(|host| names.contains(host)).collect();
        (!hosts.is_empty()).then(|| NodeGroup { names: hostlist::compress(&hosts), ..group.clone() })
    };
    let size = hardware::capacity(&Vec::from_iter(settings.nodes.iter().filter_map(within)));
    let (count, preemption) = (|name| size.get(name).unwrap_or(0), &settings.queue.preemption);
    let (mode, grace) = match (preemption.by, preemption.requeue) {
        (PreemptBy::Nothing, _) => ("OFF", 0),
        (_, requeue) => (if requeue { "REQUEUE" } else { "CANCEL" }, preemption.grace.0),
    };
    let most_nodes = partition.most_nodes().map_or("UNLIMITED".to_owned(), |most| most.to_string());
    let memory = partition
        .default_memory_per_cpu
        .map(Bytes::mib)
        .map_or("DefMemPerNode=UNLIMITED".to_owned(), |mib| format!("DefMemPerCPU={mib}"));
    let lines = [
        format!("PartitionName={}", partition.name),
        format!("AllowGroups=ALL AllowAccounts={} AllowQos=ALL", or_else(&partition.allow_accounts.join(","), "ALL")),
        format!(
            "AllocNodes=ALL Default={} QoS={}",
            if partition.default { "YES" } else { "NO" },
            or_else(&partition.qos, "N/A")
        ),
        format!(
            "DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime={grace} Hidden=NO",
            time_or(partition.default_time, "NONE")
        ),
        format!(
            "MaxNodes={most_nodes} MaxTime={} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
            time_or(partition.max_time, "UNLIMITED")
        ),
        format!("Nodes={}", partition.nodes),
        format!(
            "PriorityJobFactor={} PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe={}",
            partition.priority_factor,
            partition.priority_tier,
            if partition.whole_node { "EXCLUSIVE" } else { "NO" }
        ),
        format!("OverTimeLimit=NONE PreemptMode={mode}"),
        format!("State=UP TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE", count(tres::CPU), count(tres::NODE)),
        "JobDefaults=(null)".to_owned(),
        format!("{memory} MaxMemPerNode=UNLIMITED"),
        format!("TRES={}", tres_text(&size)),
    ];
    let weights =
        (!partition.billing_weights.is_empty()).then(|| format!("TRESBillingWeights={}", partition.billing_weights));
    lines.into_iter().chain(weights).collect()
}

fn reservation(view: &ClusterView, name: &str, Reservation { nodes, period }: &Reservation) -> Record {
    let [start, end] = [period.start, period.end].map(|time| view.moment.zone.format(time));
    vec![
        format!("ReservationName={name} StartTime={start} EndTime={end} Duration={}", period.length()),
        format!("Nodes={nodes} NodeCnt={} Flags=MAINT,SPEC_NODES", hostlist::expand(nodes).unwrap_or_default().len()),
        format!("Users=root State={}", if period.contains(view.moment.now) { "ACTIVE" } else { "INACTIVE" }),
    ]
}

fn config(view: &ClusterView) -> String {
    let (cluster, queue, priority) = (&view.settings, &view.settings.queue, &view.settings.priority);
    let settings = [
        ("ClusterName", cluster.name.clone()),
        ("KillWait", format!("{} sec", queue.kill_wait.0)),
        ("MaxArraySize", queue.max_array_size.to_string()),
        ("MaxJobCount", queue.max_jobs.to_string()),
        ("MinJobAge", format!("{} sec", queue.keep_finished.0)),
        ("PriorityDecayHalfLife", cluster.fairshare.half_life.to_string()),
        ("PriorityFavorSmall", if priority.favor_small { "Yes" } else { "No" }.to_owned()),
        ("PriorityMaxAge", priority.max_age.to_string()),
        ("PriorityType", "priority/multifactor".to_owned()),
        ("PriorityWeightAge", priority.age.to_string()),
        ("PriorityWeightAssoc", priority.association.to_string()),
        ("PriorityWeightFairShare", priority.fairshare.to_string()),
        ("PriorityWeightJobSize", priority.job_size.to_string()),
        ("PriorityWeightPartition", priority.partition.to_string()),
        ("PriorityWeightQOS", priority.qos.to_string()),
        ("PriorityWeightTRES", null(&priority.tres.to_string())),
        ("SchedulerType", if queue.backfill { "sched/backfill" } else { "sched/builtin" }.to_owned()),
    ];
    let lines: String = settings.iter().map(|(name, value)| format!("{name:<23} = {value}\n")).collect();
    format!("Configuration data as of {}\n{lines}", view.moment.zone.format(view.moment.now))
}
