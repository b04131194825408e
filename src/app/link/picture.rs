//! Slurm's queue at one moment, in the terms of our own.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Bytes, JobNumber, Result, State, Timestamp, Tres, hostlist, tres};
use crate::scheduler::dependency::Dependency;
use crate::scheduler::job::{ArrayTask, Exit, Gpus, Holder, Memory, Per, Run, Stopping};
use crate::scheduler::machine::{Closures, Drain};
use crate::scheduler::priority::Factors;
use crate::scheduler::status::{JobView, NodeView, Wait};
use crate::scheduler::{Job, Need, Outcome, Spec};
use crate::site::Cluster;
use crate::slurm::Slurm;
use crate::slurm::config::Config;
use crate::slurm::queue::{Priority, Queued, count, time};

#[derive(Default)]
pub struct Picture {
    pub taken: Timestamp,
    pub began: Option<std::time::Instant>,
    /// Our settings, with the nodes and partitions that Slurm has now.
    pub cluster: Cluster,
    pub config: Config,
    /// In order of number.
    pub rows: Vec<Queued>,
    /// For a job that waits in several partitions, of the one where it stands highest.
    pub priorities: HashMap<JobNumber, Priority>,
    pub nodes: Vec<NodeView>,
    pub closures: Closures,
}

fn with_live_hardware(settings: &Cluster, live: &Cluster) -> Cluster {
    let mut cluster = Cluster { nodes: live.nodes.clone(), partitions: live.partitions.clone(), ..settings.clone() };
    for partition in &mut cluster.partitions {
        partition.cpu_only_jobs = settings.partition(&partition.name).map(|own| own.cpu_only_jobs).unwrap_or_default();
    }
    cluster
}

impl Picture {
    pub fn take(slurm: &Slurm, settings: &Cluster, config: Config, now: Timestamp) -> Result<Self> {
        slurm.check_sees_all(&config)?;
        let mut rows = slurm.jobs(config.version, None)?;
        rows.sort_by_key(Queued::number);
        let any_waits = rows.iter().any(|row| row.state() == State::Pending);
        let mut priorities = if config.is_multifactor && any_waits { slurm.priorities()? } else { Vec::new() };
        priorities.sort_by_key(|priority| priority.priority);
        let mut picture = Self {
            taken: now,
            cluster: with_live_hardware(settings, &config.cluster),
            config,
            rows,
            priorities: priorities.into_iter().map(|priority| (priority.number, priority)).collect(),
            ..Self::default()
        };
        let states: HashMap<String, _> = slurm.nodes()?.into_iter().map(|node| (node.name.clone(), node)).collect();
        let mut cards = HashMap::<String, i64>::new();
        for row in picture.rows.iter().filter(|row| row.state() == State::Running && row.tres.contains(tres::GPU)) {
            let hosts = hostlist::expand(&row.node_list).unwrap_or_default();
            let each = row.tres().get(tres::GPU).unwrap_or(0) / hosts.len().max(1) as i64;
            hosts.into_iter().for_each(|host| *cards.entry(host).or_default() += each);
        }
        for (group, name) in picture
            .cluster
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(index, group)| group.hosts().into_iter().map(move |name| (index, name)))
        {
            let Some(node) = states.get(&name) else { continue };
            let is = |words: &[&str]| words.iter().any(|word| node.state.starts_with(word));
            if is(&["down", "drain", "fail", "future", "inval", "unknown"]) || node.state.ends_with('*') {
                let drain = Drain {
                    reason: node.reason.clone(),
                    by: node.by.clone(),
                    since: node.since.unwrap_or(now),
                    down: !is(&["drain"]),
                };
                picture.closures.drains.insert(name.clone(), drain);
            }
            let (busy_cpus, busy_memory_mib, busy_gpus) =
                (node.busy_cpus, node.busy_memory_mib, cards.get(&name).copied().unwrap_or(0));
            picture.nodes.push(NodeView {
                name,
                group,
                busy_cpus,
                busy_memory_mib,
                busy_gpus,
                planned: is(&["planned"]),
                in_maintenance: is(&["maint", "reserved"]),
            });
        }
        Ok(picture)
    }

    pub fn factors(&self, priority: &Priority) -> Factors {
        let ([age, association, fairshare, job_size, partition, qos], weights) =
            (priority.factors, &self.config.cluster.priority.tres);
        let tres = priority
            .tres_points
            .iter()
            .filter(|(name, _)| weights.of(name) > 0.0)
            .map(|(name, points)| (name.clone(), points / weights.of(name)));
        Factors { brevity: 0.0, age, association, fairshare, job_size, partition, qos, tres: tres.collect() }
    }

    /// One for each task of the row.
    pub fn views(&self, row: &Queued) -> impl Iterator<Item = JobView> + use<> {
        let (state, amounts, priority) = (row.state(), row.tres(), self.priorities.get(&row.number()));
        let (is_waiting, start, need) = (state == State::Pending, time(&row.start), need_of(row));
        let wait = match row.reason.as_str() {
            _ if !is_waiting => Wait::Nothing,
            "JobHeldUser" => Wait::Held(Holder::User),
            "JobHeldAdmin" => Wait::Held(Holder::Staff),
            "Dependency" => Wait::Dependency,
            "DependencyNeverSatisfied" => Wait::HopelessDependency,
            "BeginTime" => Wait::Begin,
            "JobArrayTaskLimit" => Wait::ArrayThrottle,
            "Resources" => Wait::Resources,
            "Priority" => Wait::Priority,
            other => Wait::BySlurm(other.to_owned()),
        };
        let spec = Spec {
            user: row.user.clone(),
            uid: count(&row.uid) as u32,
            group: row.group.clone(),
            gid: count(&row.gid) as u32,
            name: row.name.clone(),
            account: row.account.clone(),
            qos: row.qos.clone(),
            partition: row.partition.clone(),
            time: Some(row.limit().unwrap_or_default()),
            nice: row.nice.parse().unwrap_or(0),
            site_factor: priority.map_or(0, |priority| priority.site),
            dependency: row.dependency.replace("(unfulfilled)", "").replace("(failed)", "").replace("_*", ""),
            requeue: Some(row.requeue == "1" && row.batch != "0"),
            interactive: row.batch == "0",
            comment: row.comment.clone(),
            command: row.command.clone(),
            directory: row.directory.clone(),
            need: need.clone(),
            ..Spec::default()
        };
        let has_ended = !matches!(state, State::Pending | State::Running | State::Suspended | State::Completing);
        let run = start.filter(|_| !is_waiting && (!has_ended || !row.node_list.is_empty())).map(|start| Run {
            partition: row.partition.clone(),
            start,
            limit: row.limit(),
            nodes: row.node_list.clone(),
            tres: amounts.clone(),
            stopping: (state == State::Completing).then_some(Stopping {
                state: State::Completed,
                requeue: false,
                asked: true,
            }),
            is_suspended: state == State::Suspended,
            ..Run::default()
        });
        let (status, signal) = row.exit();
        let exit = Exit { status, signal };
        let job = Job {
            number: row.number(),
            submit: time(&row.submit).unwrap_or_default(),
            eligible: time(&row.eligible),
            begin: time(&row.eligible).filter(|begin| is_waiting && *begin > self.taken),
            hold: if let Wait::Held(holder) = wait { Some(holder) } else { None },
            dependency: Dependency::read(&spec.dependency).unwrap_or_default(),
            restarts: count(&row.restarts) as u32,
            priority: count(&row.priority) as u32,
            outcome: has_ended.then(|| Outcome { exit, ..Outcome::new(state, time(&row.end).unwrap_or(self.taken)) }),
            run: run.map(Box::new),
            spec: Arc::new(spec),
            ..Job::default()
        };
        let view = JobView {
            likely_start: None,
            job,
            wait,
            planned_start: start.filter(|_| is_waiting),
            planned_nodes: row.planned_nodes.clone(),
            tasks: count(&row.task_count).max(1),
            cpus_per_task: count(&row.cpus_per_task).max(1),
            cpus: count(&row.cpus),
            memory: row.memory.parse::<Bytes>().ok().map(|size| Memory::PerNode(size.mib())),
            exclusive: need.exclusive,
            factors: priority.filter(|_| is_waiting).map(|priority| self.factors(priority)),
            requested: Arc::new(amounts),
        };
        let (array, set) = (row.submission(), row.task_set());
        let tasks: Vec<Option<ArrayTask>> = set.map_or(vec![None], |set| {
            set.tasks.iter().map(|&index| Some(ArrayTask { array, index, throttle: set.throttle })).collect()
        });
        tasks.into_iter().map(move |task| JobView { job: Job { task, ..view.job.clone() }, ..view.clone() })
    }
}

/// Slurm shows totals, so this is the plainest request that has them.
fn need_of(row: &Queued) -> Need {
    let amounts: Tres = row.tres();
    let (nodes, cpus, each) = (count(&row.nodes).max(1), count(&row.cpus).max(1), count(&row.cpus_per_task).max(1));
    let typed =
        amounts.iter().find_map(|(name, cards)| Some((Some(name.strip_prefix(tres::TYPED_GPU)?.to_owned()), cards)));
    let cards = typed.or(amounts.get(tres::GPU).map(|cards| (None, cards))).filter(|(_, cards)| *cards > 0);
    let gpus = cards.map(|(model, cards)| match row.per_node.contains("gpu") {
        true => Gpus { model, count: (cards / nodes).max(1) as u32, per: Per::Node },
        false => Gpus { model, count: cards as u32, per: Per::Job },
    });
    Need {
        nodes: Some((nodes as u32, nodes as u32)),
        tasks: Some((cpus / each).max(nodes) as u32),
        cpus_per_task: Some(each as u32),
        memory: Some(Memory::PerNode(amounts.get(tres::MEM).map_or(1, |mib| (mib / nodes).max(1)))),
        gpus,
        exclusive: row.takes_whole_nodes(),
        constraint: row.features.clone(),
        required: row.required.clone(),
        excluded: row.excluded.clone(),
        ..Need::default()
    }
}
