//! The commands of the live queue. They need only the service's socket, so a small program can hold them all.

mod directives;
mod interactive;
mod job_options;
mod job_rows;
mod layout;
mod qsum;
mod sacctmgr;
mod sbatch;
mod scancel;
mod scontrol;
mod session;
mod sinfo;
mod sprio;
mod squeue;
mod step;
mod terminal;
pub mod through;

use std::io::Write;
use std::time::Duration;

use super::Command;
use super::options::{self, Operands, Parsed, Spec};
use crate::app::queue::{ClusterView, Filter, Moment, QueueReply, QueueRequest, step_aside_after};
use crate::app::{Client, Reply, Request, remote};
use crate::model::{Error, JobId, Result, Seconds, State};
use crate::scheduler::Refusal;
use crate::scheduler::status::JobView;
use crate::site::caller::user_name;

pub const COMMANDS: &[Command] = &[
    Command { name: "sbatch", about: "Submit a job script", run: sbatch::run },
    Command { name: "srun", about: "Run tasks, in a job or as one", run: interactive::srun },
    Command { name: "salloc", about: "Get a shell in an allocation", run: interactive::salloc },
    Command { name: "debugjob", about: "Get a shell on whole nodes, briefly", run: interactive::debugjob },
    Command { name: "squeue", about: "List the queue", run: squeue::run },
    Command { name: "sq", about: "List your own jobs", run: squeue::own },
    Command { name: "qsum", about: "Sum the queue by user", run: qsum::run },
    Command { name: "sinfo", about: "List partitions and nodes", run: sinfo::run },
    Command { name: "sprio", about: "Show what makes up waiting jobs' priorities", run: sprio::run },
    Command { name: "scancel", about: "Cancel or signal jobs", run: scancel::run },
    Command { name: "scontrol", about: "Show and change jobs, nodes and reservations", run: scontrol::run },
    Command { name: "sacctmgr", about: "List a user's accounts, as workflow tools ask to", run: sacctmgr::run },
];

const UNFINISHED: [State; 4] = [State::Pending, State::Running, State::Suspended, State::Completing];

const HELP: Spec = options::flag(&["help", "usage"], ' ', "Show this");
const VERSION: Spec = options::flag(&["version"], 'V', "Show the version");
const CLUSTERS: Spec = options::valued(&["clusters", "cluster"], 'M', "");

/// `None` when it has answered `--help` or `--version`. The usage begins with the command's name.
fn parse(usage: &str, specs: &[Spec], arguments: &[String], operands: Operands) -> Result<Option<Parsed>> {
    let parsed = options::parse(usage.split(' ').next().unwrap_or(usage), specs, arguments, operands)?;
    if parsed.has("help") {
        print(&options::help(usage, specs))?;
    } else if parsed.has("version") {
        print(&format!("slurm {}\n", super::SLURM_VERSION))?;
    } else {
        return Ok(Some(parsed));
    }
    Ok(None)
}

fn print(text: &str) -> Result<()> {
    Ok(std::io::stdout().lock().write_all(text.as_bytes())?)
}

/// Prints a message, and gives the exit status that goes with it.
fn fail(status: u8, message: impl std::fmt::Display) -> Result<u8> {
    eprintln!("{message}");
    Ok(status)
}

/// Slurm's lines, and then ours: the limit that the job breaks, and what would fit.
fn refused(command: &str, failure: &str, refusal: &Refusal) -> Error {
    let detail = refusal.detail.as_ref().map(|detail| format!("{command}: error: {detail}\n")).unwrap_or_default();
    Error::Worded(format!("{detail}{failure}: {}\n{command}: help: {}", refusal.problem, refusal.help))
}

fn ask(client: &Client, request: QueueRequest) -> Result<Vec<QueueReply>> {
    let (mut replies, mut listed) = (Vec::new(), 0);
    client.call_service(&Request::Queue(request), &mut |reply| {
        if let Reply::Queue(reply) = reply {
            if let QueueReply::Jobs(_, jobs) = &reply {
                listed += jobs.len();
                step_aside_after(listed);
            }
            replies.push(reply);
        }
        Ok(())
    })?;
    Ok(replies)
}

fn no_answer() -> Error {
    Error::input("the service gave no answer", "check that it runs the same version as this command")
}

fn jobs(client: &Client, filter: Filter, factors: bool) -> Result<(Moment, Vec<JobView>)> {
    let (mut moment, mut all) = (None, Vec::new());
    for reply in ask(client, QueueRequest::List { filter, factors })? {
        if let QueueReply::Jobs(at, jobs) = reply {
            moment = Some(at);
            all.extend(jobs);
        }
    }
    Ok((moment.ok_or_else(no_answer)?, all))
}

fn cluster(client: &Client) -> Result<ClusterView> {
    match ask(client, QueueRequest::Cluster)?.pop() {
        Some(QueueReply::Cluster(view)) => Ok(*view),
        _ => Err(no_answer()),
    }
}

/// Asks about a job, less and less often, until `look` has an answer. It outlasts a restart of the service.
fn watch<T>(client: &Client, id: &JobId, mut look: impl FnMut(&[JobView], Duration) -> Option<T>) -> Result<T> {
    let mut pause = Duration::from_millis(2);
    loop {
        pause = (pause * 5 / 4).min(Duration::from_secs(1));
        match jobs(client, Filter::id(id.clone()), false) {
            Ok((_, views)) if views.is_empty() => {
                return Err(Error::input(
                    format!("job {id} has left the queue"),
                    format!("`sacct -j {id}` shows how it ended"),
                ));
            }
            Ok((_, views)) => {
                if let Some(answer) = look(&views, pause) {
                    return Ok(answer);
                }
            }
            Err(error) if remote::is_unreachable(&error) => {
                if let Some(answer) = look(&[], pause) {
                    return Ok(answer);
                }
            }
            Err(error) => return Err(error),
        }
    }
}

/// The options that `squeue`, `sprio` and `scancel` choose jobs by, whichever of them each has.
fn filter(command: &str, parsed: &Parsed) -> Result<Filter> {
    let id =
        |text: &String| job_id(text).ok_or_else(|| Error::Worded(format!("{command}: error: Invalid job id: {text}")));
    let state = |text: &String| {
        State::typed(text)
            .ok_or_else(|| Error::Worded(format!("{command}: error: Invalid job state specified: {text}")))
    };
    let user = |name: String| name.parse().ok().and_then(user_name).unwrap_or(name);
    let (states, nodes) = (parsed.list("states"), parsed.last("nodelist").unwrap_or_default());
    Ok(Filter {
        ids: parsed.list("jobs").iter().map(id).collect::<Result<_>>()?,
        users: parsed.list("user").into_iter().map(user).collect(),
        mine: parsed.has("me"),
        names: parsed.list("name"),
        accounts: parsed.list("account"),
        partitions: parsed.list("partition"),
        qos: parsed.list("qos"),
        states: match states.iter().any(|state| state.eq_ignore_ascii_case("all")) {
            true => State::ALL.to_vec(),
            false => states.iter().map(state).collect::<Result<_>>()?,
        },
        nodes: crate::model::hostlist::expand(nodes)
            .ok_or_else(|| Error::Worded(format!("{command}: error: Invalid node name {nodes}")))?,
    })
}

fn job_id(text: &str) -> Option<JobId> {
    JobId::parse_with_step(text).map(|(id, _)| id)
}

/// As `squeue` shows a duration: `1:12`, `4:00:00`, `3-00:00:00`.
fn brief(span: Seconds) -> String {
    let text = span.to_string();
    let text = text.strip_prefix("00:").unwrap_or(&text);
    text.strip_prefix('0').unwrap_or(text).to_owned()
}

fn or_else(text: &str, empty: &str) -> String {
    if text.is_empty() { empty } else { text }.to_owned()
}

fn null(text: &str) -> String {
    or_else(text, "(null)")
}

/// The line that long listings begin with.
fn date_line(moment: Moment) -> String {
    format!("{}\n", moment.zone.local(moment.now).format("%a %b %d %H:%M:%S %Y"))
}
