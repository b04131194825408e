//! The options that `sbatch`, `salloc` and `srun` share, and the job that they describe.

use std::ffi::OsString;

use nix::sys::stat::{Mode, umask};

use super::{CLUSTERS, HELP, VERSION};
use crate::app::Client;
use crate::compat::options::{Parsed, Spec as Option_, flag, optional, valued};
use crate::model::time_spec::{self, Direction};
use crate::model::units::{Unit, digits, parse_scaled};
use crate::model::{Result, Seconds, Timestamp};
use crate::runner::environment::describes_job;
use crate::runner::messages::{Raw, Variables};
use crate::scheduler::Spec;
use crate::scheduler::job::{EarlySignal, Gpus, MailType, Memory, Per, Reach};

const SHARED: &[Option_] = &[
    valued(&["account"], 'A', "The account to charge"),
    valued(&["partition"], 'p', "The partition, or several to take the first that is free"),
    valued(&["qos"], 'q', "The quality of service"),
    valued(&["job-name"], 'J', "A name for the job"),
    valued(&["time"], 't', "The time limit: minutes, H:M:S, D-H or D-H:M"),
    valued(&["nodes"], 'N', "How many nodes, or MIN-MAX"),
    valued(&["ntasks"], 'n', "How many tasks"),
    valued(&["ntasks-per-node", "tasks-per-node"], ' ', "How many tasks on each node"),
    valued(&["ntasks-per-gpu"], ' ', "How many tasks for each GPU"),
    valued(&["cpus-per-task"], 'c', "CPUs for each task"),
    valued(&["cpus-per-gpu"], ' ', "CPUs for each GPU"),
    valued(&["mem"], ' ', "Memory on each node, like 4000 or 16G; 0 is all"),
    valued(&["mem-per-cpu"], ' ', "Memory for each CPU"),
    valued(&["mem-per-gpu"], ' ', "Memory for each GPU"),
    valued(&["gres"], ' ', "GPUs on each node: gpu[:MODEL][:COUNT]"),
    valued(&["gpus"], 'G', "GPUs in all: [MODEL:]COUNT"),
    valued(&["gpus-per-node"], ' ', "GPUs on each node"),
    valued(&["gpus-per-task"], ' ', "GPUs for each task"),
    optional(&["exclusive"], ' ', "Share no node with another job"),
    valued(&["constraint"], 'C', "Features that the nodes must have, joined by & or |"),
    valued(&["nodelist"], 'w', "Nodes that must be used"),
    valued(&["exclude"], 'x', "Nodes that must not be used"),
    valued(&["begin"], 'b', "Start no earlier, like 16:00 or now+1hour"),
    valued(&["deadline"], ' ', "Give up if it cannot end by then"),
    valued(&["dependency"], 'd', "Wait for other jobs, like afterok:12:13 or singleton"),
    valued(&["kill-on-invalid-dep"], ' ', "yes cancels it if a dependency fails"),
    flag(&["hold"], 'H', "Wait until released"),
    optional(&["nice"], ' ', "Lower its priority by this much"),
    valued(&["signal"], ' ', "Warn before the time limit: [B:]SIGNAL[@SECONDS]"),
    valued(&["mail-type"], ' ', "When to write: BEGIN, END, FAIL, REQUEUE, TIME_LIMIT[_80], ALL"),
    valued(&["mail-user"], ' ', "Whom to write to"),
    valued(&["comment"], ' ', "A note that is kept with the job"),
    valued(&["wckey"], ' ', ""),
    valued(&["chdir", "workdir"], 'D', "The directory to run in"),
    valued(&["export"], ' ', "The variables to pass on: ALL, NONE, NAME or NAME=VALUE"),
    valued(&["input"], 'i', "The file to read"),
    valued(&["output"], 'o', "The file to write, with %j, %x, %A, %a, %u, %N or %t"),
    valued(&["error"], 'e', "The file for errors, if not the same"),
    valued(&["open-mode"], ' ', "append or truncate"),
    flag(&["test-only"], ' ', "Say when it would start, and submit nothing"),
    flag(&["quiet"], 'Q', "Print only errors"),
    valued(&["licenses"], 'L', ""),
    valued(&["reservation"], ' ', ""),
    flag(&["overcommit"], 'O', ""),
    // Hints about placement within a node, and other things that change nothing on one machine.
    valued(
        &[
            "hint",
            "cpu-bind",
            "cpu_bind",
            "mem-bind",
            "gpu-bind",
            "gres-flags",
            "mpi",
            "tmp",
            "time-min",
            "mincpus",
            "switches",
        ],
        ' ',
        "",
    ),
    valued(
        &["threads-per-core", "cores-per-socket", "sockets-per-node", "ntasks-per-core", "ntasks-per-socket"],
        ' ',
        "",
    ),
    valued(&["profile", "acctg-freq", "wait-all-nodes", "cpu-freq", "gpu-freq", "prefer"], ' ', ""),
    valued(&["distribution"], 'm', ""),
    optional(&["propagate", "get-user-env", "x11"], ' ', ""),
    optional(&["no-kill"], 'k', ""),
    flag(&["contiguous", "use-min-nodes", "spread-job", "ignore-pbs"], ' ', ""),
    flag(&["oversubscribe"], 's', ""),
    flag(&["verbose"], 'v', ""),
    CLUSTERS,
    VERSION,
    Option_ { short: 'h', ..HELP },
];

pub fn with(own: &[Option_]) -> Vec<Option_> {
    own.iter().chain(SHARED).cloned().collect()
}

/// An option that cannot be read, in Slurm's words and with its exit status.
pub struct Misuse(pub u8, pub String);

pub fn time_limit(text: &str) -> Option<Seconds> {
    let unlimited = ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if unlimited { Some(Seconds(0)) } else { Seconds::from_limit(text) }
}

/// In MiB. Slurm takes no fractions.
pub fn memory(text: &str) -> Option<i64> {
    let bytes = parse_scaled(text.trim_end_matches(['B', 'b']), Unit::Mebi).filter(|_| !text.contains('.'))?;
    Some((bytes as u64).div_ceil(1 << 20) as i64)
}

pub fn node_range(text: &str) -> Option<(u32, u32)> {
    let (fewest, most) = text.split_once('-').unwrap_or((text, text));
    fewest.parse().ok().zip(most.parse().ok()).filter(|(fewest, most)| 0 < *fewest && fewest <= most)
}

/// Read in the site's zone, which only the service knows.
pub fn time(client: &Client, text: &str) -> Result<Option<Timestamp>> {
    let moment = super::cluster(client)?.moment;
    Ok(time_spec::parse(text, moment.zone, moment.now, Direction::Future))
}

/// `[MODEL:]COUNT`, or a model alone for one card. `Some(None)` is a count of zero.
fn gpus(text: &str, per: Per) -> Option<Option<Gpus>> {
    let (model, count) = match text.rsplit_once(':') {
        Some((model, count)) => (model, count.parse().ok()?),
        None => text.parse().map_or((text, 1), |count| ("", count)),
    };
    let plain = !model.contains([',', ':']) && !model.starts_with('-');
    plain.then(|| {
        (count > 0).then(|| Gpus { model: Some(model.to_owned()).filter(|model| !model.is_empty()), count, per })
    })
}

fn early_signal(text: &str) -> Option<EarlySignal> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (signal, before) = rest.split_once('@').unwrap_or((rest, "60"));
    let reach = if flags.contains('B') { Reach::BatchShell } else { Reach::Steps };
    Some(EarlySignal {
        signal: signal.parse().ok()?,
        reach,
        before: Seconds(digits(before).filter(|seconds| *seconds <= 65_535)?),
    })
}

fn mail_types(text: &str) -> Option<Vec<MailType>> {
    let kinds = |name: &str| {
        Some(match name {
            "NONE" | "STAGE_OUT" | "INVALID_DEPEND" => vec![],
            "ALL" => vec![MailType::Begin, MailType::End, MailType::Fail, MailType::Requeue],
            "BEGIN" => vec![MailType::Begin],
            "END" => vec![MailType::End],
            "FAIL" => vec![MailType::Fail],
            "REQUEUE" => vec![MailType::Requeue],
            "ARRAY_TASKS" => vec![MailType::ArrayTasks],
            "TIME_LIMIT" => vec![MailType::TimeLimit],
            _ => vec![MailType::TimeUsed(
                name.strip_prefix("TIME_LIMIT_")?.parse().ok().filter(|percent| [50, 80, 90].contains(percent))?,
            )],
        })
    };
    Some(text.to_uppercase().split(',').map(kinds).collect::<Option<Vec<_>>>()?.concat())
}

fn apply(spec: &mut Spec, name: &str, value: &str, instant: Option<Timestamp>) -> Result<(), Misuse> {
    let invalid = || Misuse(255, format!("error: Invalid --{name} specification"));
    let count = || {
        value
            .parse()
            .ok()
            .filter(|count| *count > 0)
            .map(Some)
            .ok_or_else(|| Misuse(1, format!("error: Invalid numeric value \"{value}\" for --{name}.")))
    };
    let bad_gres = || Misuse(1, "error: Invalid generic resource (gres) specification".to_owned());
    let (need, text) = (&mut spec.need, value.to_owned());
    match name {
        "account" => spec.account = text,
        "partition" => spec.partition = text,
        "qos" => spec.qos = text,
        "job-name" => spec.name = text,
        "time" => spec.time = Some(time_limit(value).ok_or_else(invalid)?),
        "nodes" => {
            need.nodes = Some(
                node_range(value)
                    .ok_or_else(|| Misuse(255, format!("error: \"{value}\" is not a valid node count")))?,
            )
        }
        "ntasks" => need.tasks = count()?,
        "ntasks-per-node" => need.tasks_per_node = count()?,
        "ntasks-per-gpu" => drop(count()?),
        "cpus-per-task" => need.cpus_per_task = count()?,
        "cpus-per-gpu" => need.cpus_per_gpu = count()?,
        "mem" => need.memory = Some(Memory::PerNode(memory(value).ok_or_else(invalid)?)),
        "mem-per-cpu" => {
            need.memory = Some(memory(value).ok_or_else(invalid)?)
                .map(|mib| if mib == 0 { Memory::PerNode(0) } else { Memory::PerCpu(mib) })
        }
        "mem-per-gpu" => need.memory = Some(Memory::PerGpu(memory(value).filter(|mib| *mib > 0).ok_or_else(invalid)?)),
        "gres" if value.eq_ignore_ascii_case("none") => need.gpus = None,
        "gres" => {
            let rest = value
                .trim_start_matches("gres:")
                .trim_start_matches("gres/")
                .strip_prefix("gpu")
                .ok_or_else(bad_gres)?;
            need.gpus = gpus(rest.strip_prefix(':').or(rest.is_empty().then_some("")).ok_or_else(bad_gres)?, Per::Node)
                .ok_or_else(bad_gres)?;
        }
        "gpus" => need.gpus = gpus(value, Per::Job).ok_or_else(bad_gres)?,
        "gpus-per-node" => need.gpus = gpus(value, Per::Node).ok_or_else(bad_gres)?,
        "gpus-per-task" => need.gpus = gpus(value, Per::Task).ok_or_else(bad_gres)?,
        "exclusive" => need.exclusive = true,
        "constraint" => need.constraint = text,
        "nodelist" => need.required = text,
        "exclude" => need.excluded = text,
        "begin" => spec.begin = Some(instant.ok_or_else(invalid)?),
        "deadline" => spec.deadline = Some(instant.ok_or_else(invalid)?),
        "array" => spec.array = text,
        "dependency" => spec.dependency = text,
        "kill-on-invalid-dep" => spec.kill_on_invalid_dependency = value.eq_ignore_ascii_case("yes"),
        "hold" => spec.hold = true,
        "nice" => spec.nice = if value.is_empty() { 100 } else { value.parse().map_err(|_| invalid())? },
        "requeue" | "no-requeue" => spec.requeue = Some(name == "requeue"),
        "signal" => spec.signal = Some(early_signal(value).ok_or_else(invalid)?),
        "mail-type" => spec.mail_types.extend(mail_types(value).ok_or_else(invalid)?),
        "mail-user" => spec.mail_user = text,
        "comment" => spec.comment = text,
        "wckey" => spec.wckey = text,
        "chdir" => spec.directory = std::path::absolute(value).map_err(|_| invalid())?.to_string_lossy().into_owned(),
        "input" => spec.stdin = text,
        "output" => spec.stdout = text,
        "error" => spec.stderr = text,
        "open-mode" => {
            spec.append = ["t", "a"].iter().position(|mode| value.starts_with(mode)).ok_or_else(invalid)? == 1
        }
        "licenses" | "reservation" => {
            return Err(Misuse(1, format!("error: this cluster has no {name} for jobs; leave out --{name}")));
        }
        _ => {}
    }
    Ok(())
}

/// Each source overrides those before it: a script's directives, the environment, the command line.
pub fn spec(client: &Client, sources: &[&Parsed]) -> Result<Result<Spec, Misuse>> {
    let mut spec = Spec { directory: working_directory()?.to_string_lossy().into_owned(), ..Spec::default() };
    for source in sources {
        if ["mem", "mem-per-cpu", "mem-per-gpu"].iter().filter(|name| source.has(name)).count() > 1 {
            return Ok(Err(Misuse(
                1,
                "fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.".to_owned(),
            )));
        }
        for (name, value) in &source.options {
            let instant = if matches!(*name, "begin" | "deadline") { time(client, value)? } else { None };
            if let Err(misuse) = apply(&mut spec, name, value, instant) {
                return Ok(Err(misuse));
            }
        }
    }
    let per_gpu = sources.iter().rev().find_map(|source| source.last("ntasks-per-gpu")?.parse::<u32>().ok());
    if let Some((each, gpus)) = per_gpu.zip(spec.need.gpus.as_ref()).filter(|_| spec.need.tasks.is_none()) {
        let nodes = spec.need.nodes.filter(|_| gpus.per == Per::Node).map_or(1, |(fewest, _)| fewest);
        spec.need.tasks = Some(each.saturating_mul(gpus.count).saturating_mul(nodes));
    }
    Ok(Ok(spec))
}

pub fn working_directory() -> Result<std::path::PathBuf> {
    let directory = crate::model::error::AtPath::at_path(std::env::current_dir(), "the working directory")?;
    match directory.to_str() {
        Some(_) => Ok(directory),
        None => Err(crate::model::Error::input(
            format!("the name of {} is not UTF-8", directory.display()),
            "rename it, or submit from another directory",
        )),
    }
}

/// Options that come from variables such as `SBATCH_ACCOUNT`.
pub fn from_variables(prefix: &str) -> Parsed {
    let known = [
        ("ACCOUNT", "account"),
        ("PARTITION", "partition"),
        ("QOS", "qos"),
        ("TIMELIMIT", "time"),
        ("CONSTRAINT", "constraint"),
    ];
    let set = known
        .into_iter()
        .filter_map(|(variable, option)| Some((option, std::env::var(format!("{prefix}_{variable}")).ok()?)));
    Parsed { options: set.collect(), operands: Vec::new() }
}

/// Splits at commas. A value in quotes may hold them, and loses its quotes.
fn export_items(mut rest: &str) -> Vec<String> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (plain, after) = rest.split_once(',').unwrap_or((rest, ""));
        let quoted = plain.split_once('=').and_then(|(name, value)| {
            let quote = value.chars().next().filter(|first| ['"', '\''].contains(first))?;
            let (value, after) = rest[name.len() + 2..].split_once(quote)?;
            Some((format!("{name}={value}"), after.strip_prefix(',').or(after.is_empty().then_some(after))?))
        });
        let item;
        (item, rest) = quoted.unwrap_or((plain.to_owned(), after));
        items.push(item);
    }
    items
}

/// `--export`. With `new_job`, what describes the job that this command runs in is left behind.
pub fn exported(export: Option<&str>, new_job: bool) -> Result<Variables> {
    const BASIC: [&str; 8] = ["HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TERM", "TZ"];
    let items = export_items(export.unwrap_or("ALL"));
    let items: Vec<&str> = items.iter().map(String::as_str).collect();
    let all = items.iter().any(|item| item.eq_ignore_ascii_case("ALL"));
    let leaves_job = new_job && std::env::var_os("SLURM_JOB_ID").is_some();
    let wanted = |(name, _): &(OsString, OsString)| match describes_job(name.as_encoded_bytes()) {
        true => !leaves_job,
        false => all || BASIC.iter().chain(&items).any(|item| name == item),
    };
    let mut variables: Variables =
        std::env::vars_os().filter(wanted).map(|(name, value)| (name.into(), value.into())).collect();
    variables
        .extend(items.iter().filter_map(|item| item.split_once('=')).map(|(name, value)| (name.into(), value.into())));
    if new_job {
        variables.push(("SLURM_SUBMIT_DIR".into(), working_directory()?.into()));
        variables.extend(nix::unistd::gethostname().ok().map(|host| (Raw::from("SLURM_SUBMIT_HOST"), host.into())));
    }
    Ok(variables)
}

pub fn own_umask() -> u32 {
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    mask.bits()
}
