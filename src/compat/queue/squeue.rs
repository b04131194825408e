//! `squeue` and `sq`.

use std::cmp::Reverse;

use super::job_rows::{Row, rows, tres_text};
use super::layout::{self, Field, Layout, field};
use super::{CLUSTERS, HELP, UNFINISHED, VERSION, brief, date_line, fail, null, or_else, print};
use crate::app::Client;
use crate::app::queue::{Filter, Moment};
use crate::compat::options::{Operands, Parsed, Spec, flag, optional, valued};
use crate::model::{Result, State, Timestamp};
use crate::scheduler::job::Per;
use crate::scheduler::status::JobView;

const OPTIONS: &[Spec] = &[
    optional(&["jobs", "job"], 'j', "Only these jobs"),
    valued(&["user", "users"], 'u', "Only these users' jobs"),
    flag(&["me"], ' ', "Only your own jobs"),
    valued(&["account", "accounts"], 'A', "Only these accounts' jobs"),
    valued(&["name"], 'n', "Only jobs with these names"),
    valued(&["partition", "partitions"], 'p', "Only these partitions' jobs"),
    valued(&["qos"], 'q', "Only jobs with these qualities of service"),
    valued(&["states"], 't', "Only jobs in these states, or all"),
    valued(&["nodelist", "nodes"], 'w', "Only jobs on these nodes"),
    flag(&["array"], 'r', "One line for each task of an array"),
    flag(&["start"], ' ', "When waiting jobs are expected to start"),
    flag(&["long"], 'l', "More columns"),
    valued(&["format"], 'o', "Columns by letter, like '%.10i %j %T'"),
    valued(&["Format"], 'O', "Columns by name, like JobID,Name:30,State"),
    valued(&["sort"], 'S', "Columns to sort by, like P,t,-Q"),
    flag(&["noheader"], 'h', "No titles"),
    valued(&["iterate"], 'i', "Repeat every so many seconds"),
    flag(&["all"], 'a', ""),
    flag(&["local"], ' ', ""),
    flag(&["noconvert"], ' ', ""),
    CLUSTERS,
    VERSION,
    HELP,
];

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const STARTS: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const OWN: &str = "JobID:.15 ,UserName:.8 ,Account:.12 ,Name:.14 ,StateCompact:.3 ,TimeLeft:.10 ,NumNodes:.5 ,\
                   NumCPUs:.4 ,Gres:.10 ,MinMem:.7 ,Where:";

fn any_gres(row: &Row) -> String {
    [Per::Node, Per::Job, Per::Task]
        .into_iter()
        .find_map(|per| row.gres(per))
        .map_or("N/A".to_owned(), |gres| gres.replace("gres:", ""))
}

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    field('a', "Account", "ACCOUNT", |row| row.view.job.spec.account.clone()),
    field('A', "JobIDRaw", "JOBID", |row| row.number().to_string()),
    field('b', "tres-per-node", "TRES_PER_NODE", |row| row.gres(Per::Node).unwrap_or("N/A".to_owned())),
    field('B', "BatchHost", "EXEC_HOST", |row| or_else(&row.first_node(), "n/a")),
    field('c', "MinCpus", "MIN_CPUS", |row| row.least_cpus_a_node().to_string()),
    field('C', "NumCPUs", "CPUS", |row| row.cpus().to_string()),
    field('d', "MinTmpDisk", "MIN_TMP_DISK", |_| "0".to_owned()),
    field('D', "NumNodes", "NODES", |row| row.view.nodes().to_string()),
    field('e', "EndTime", "END_TIME", |row| row.time(row.view.end(), "N/A")),
    field('E', "Dependency", "DEPENDENCY", |row| null(&row.view.job.dependency.to_string())),
    field('f', "Feature", "FEATURES", |row| null(&row.view.job.spec.need.constraint)),
    field('F', "ArrayJobID", "ARRAY_JOB_ID", |row| row.view.job.submission().to_string()),
    field('g', "GroupName", "GROUP", |row| row.view.job.spec.group.clone()),
    field('G', "GroupID", "GROUP", |row| row.view.job.spec.gid.to_string()),
    field('h', "OverSubscribe", "OVER_SUBSCRIBE", |row| if row.view.exclusive { "NO" } else { "OK" }.to_owned()),
    field('i', "JobID", "JOBID", Row::id),
    field('j', "Name", "NAME", |row| row.view.job.spec.name.clone()),
    field('k', "Comment", "COMMENT", |row| null(&row.view.job.spec.comment)),
    field('K', "ArrayTaskID", "ARRAY_TASK_ID", |row| row.task_text().unwrap_or("N/A".to_owned())),
    field('l', "TimeLimit", "TIME_LIMIT", |row| row.view.limit().map_or("UNLIMITED".to_owned(), brief)),
    field('L', "TimeLeft", "TIME_LEFT", |row| {
        row.view.limit().map_or("UNLIMITED".to_owned(), |limit| brief(limit - row.elapsed()))
    }),
    field('m', "MinMemory", "MIN_MEMORY", Row::memory),
    field('M', "TimeUsed", "TIME", |row| brief(row.elapsed())),
    field('n', "ReqNodes", "REQ_NODES", |row| row.view.job.spec.need.required.clone()),
    field('N', "NodeList", "NODELIST", |row| row.nodes().to_owned()),
    field('o', "Command", "COMMAND", |row| null(&row.view.job.spec.command)),
    field('p', "Priority", "PRIORITY", |row| format!("{:.14}", f64::from(row.view.job.priority) / f64::from(u32::MAX))),
    field('P', "Partition", "PARTITION", |row| row.view.job.partition().to_owned()),
    field('q', "QOS", "QOS", |row| row.view.job.spec.qos.clone()),
    field('Q', "PriorityLong", "PRIORITY", |row| row.view.job.priority.to_string()),
    field('r', "Reason", "REASON", |row| row.view.reason().to_owned()),
    field('R', "ReasonList", "NODELIST(REASON)", Row::place_or_reason),
    field('S', "StartTime", "START_TIME", |row| row.time(row.view.start(), "N/A")),
    field('t', "StateCompact", "ST", |row| row.view.job.state().code().to_owned()),
    field('T', "State", "STATE", |row| row.view.job.state().name().to_owned()),
    field('u', "UserName", "USER", |row| row.view.job.spec.user.clone()),
    field('U', "UserID", "UID", |row| row.view.job.spec.uid.to_string()),
    field('v', "Reservation", "RESERVATION", |_| null("")),
    field('V', "SubmitTime", "SUBMIT_TIME", |row| row.time(Some(row.view.job.submit), "")),
    field('w', "WCKey", "WCKEY", |row| null(&row.view.job.spec.wckey)),
    field('x', "ExcNodes", "EXC_NODES", |row| row.view.job.spec.need.excluded.clone()),
    field('y', "Nice", "NICE", |row| row.view.job.spec.nice.to_string()),
    field('Y', "SchedNodes", "SCHEDNODES", |row| null(&row.view.planned_nodes)),
    field('Z', "WorkDir", "WORK_DIR", |row| row.view.job.spec.directory.clone()),
    field(' ', "JobArrayID", "JOBID", Row::id),
    field(' ', "EligibleTime", "ELIGIBLE_TIME", |row| row.time(row.view.job.eligible, "N/A")),
    field(' ', "AccrueTime", "ACCRUE_TIME", |row| {
        row.time(row.view.job.eligible.filter(|time| *time <= row.moment.now), "N/A")
    }),
    field(' ', "NumTasks", "TASKS", |row| row.view.tasks.to_string()),
    field(' ', "cpus-per-task", "CPUS_PER_TASK", |row| row.view.cpus_per_task.to_string()),
    field(' ', "tres-alloc", "TRES_ALLOC", |row| tres_text(row.view.tres())),
    field(' ', "tres", "TRES_ALLOC", |row| tres_text(row.view.tres())),
    field(' ', "tres-per-job", "TRES_PER_JOB", |row| row.gres(Per::Job).unwrap_or("N/A".to_owned())),
    field(' ', "RestartCnt", "RESTART_COUNT", |row| row.view.job.restarts.to_string()),
    field(' ', "exit_code", "EXIT_CODE", |row| {
        row.view.job.outcome.map_or(0, |outcome| outcome.exit.status << 8 | outcome.exit.signal).to_string()
    }),
    field(' ', "StdOut", "STDOUT", |row| row.files()[1].clone()),
    field(' ', "StdErr", "STDERR", |row| row.files()[2].clone()),
    field(' ', "Gres", "GRES", any_gres),
    field(' ', "MinMem", "MIN_MEM", Row::memory),
    field(' ', "Where", "NODELIST (REASON)", |row| format!("{} ({})", row.nodes(), row.view.reason())),
];

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    list(client, "squeue [OPTION...]", arguments, false)
}

pub fn own(client: &Client, arguments: &[String]) -> Result<u8> {
    list(client, "sq [OPTION...]", arguments, true)
}

fn list(client: &Client, usage: &str, arguments: &[String], own: bool) -> Result<u8> {
    let Some(mut parsed) = super::parse(usage, OPTIONS, arguments, Operands::Anywhere)? else { return Ok(0) };
    match parsed.operands.first() {
        Some(operand) if !parsed.has("jobs") => {
            return fail(1, format!("squeue: error: Unrecognized option: {operand}"));
        }
        _ => parsed.options.extend(parsed.operands.drain(..).map(|ids| ("jobs", ids))),
    }
    let mut filter = super::filter("squeue", &parsed)?;
    filter.mine |= own && filter.users.is_empty();
    let states = if !filter.states.is_empty() {
        filter.states.clone()
    } else if parsed.has("start") {
        vec![State::Pending]
    } else {
        UNFINISHED.to_vec()
    };
    let variable = |name| std::env::var(name).ok().filter(|_| !own && !parsed.has("long") && !parsed.has("start"));
    let layout = match (parsed.last("format"), parsed.last("Format")) {
        (Some(format), _) => Layout::by_letters("squeue", FIELDS, format),
        (_, Some(format)) => Layout::by_names("squeue", FIELDS, format),
        _ if parsed.has("start") => Layout::by_letters("squeue", FIELDS, STARTS),
        _ if parsed.has("long") => Layout::by_letters("squeue", FIELDS, LONG),
        _ if own => Layout::by_names("squeue", FIELDS, OWN),
        _ => match (variable("SQUEUE_FORMAT"), variable("SQUEUE_FORMAT2")) {
            (None, Some(format)) => Layout::by_names("squeue", FIELDS, &format),
            (format, _) => Layout::by_letters("squeue", FIELDS, format.as_deref().unwrap_or(USUAL)),
        },
    }?;
    loop {
        let (moment, views) = super::jobs(client, Filter { states: states.clone(), ..filter.clone() }, false)?;
        if let ([id], true) = (filter.ids.as_slice(), views.is_empty())
            && super::jobs(client, Filter::id(id.clone()), false)?.1.is_empty()
        {
            return fail(1, "slurm_load_jobs error: Invalid job id specified");
        }
        print(&render(&parsed, &layout, views, moment))?;
        let Some(seconds) = parsed.last("iterate").and_then(|seconds| seconds.parse::<u64>().ok()) else {
            return Ok(0);
        };
        print("\n")?;
        std::thread::sleep(std::time::Duration::from_secs(seconds.max(1)));
    }
}

fn render(parsed: &Parsed, layout: &Layout<'_, Row>, views: Vec<JobView>, moment: Moment) -> String {
    let mut rows = rows(views, moment, !parsed.has("array"));
    match parsed.last("sort") {
        Some(order) => layout::sort(&mut rows, FIELDS, order),
        None if parsed.has("start") => rows.sort_by_key(|row| row.view.start().unwrap_or(Timestamp::MAX)),
        None => rows.sort_by_cached_key(|Row { view: JobView { job, .. }, .. }| {
            (job.partition().to_owned(), job.state().code(), Reverse(job.priority))
        }),
    }
    let titled = !parsed.has("noheader");
    let date = if titled && (parsed.has("long") || parsed.has("iterate")) { date_line(moment) } else { String::new() };
    date + &layout.render(&rows, titled)
}
