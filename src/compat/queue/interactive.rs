//! `srun`, `salloc` and `debugjob`.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use super::job_options::{self, Misuse};
use super::session::{Session, Signals};
use super::{HELP, ask, fail, sbatch, step};
use crate::app::Client;
use crate::app::queue::{Action, Filter, QueueRequest};
use crate::compat::options::{self, Operands, Parsed, flag, optional, valued};
use crate::model::{Error, JobNumber, Result};
use crate::runner::messages::{StepRequest, Task};
use crate::runner::spool::RunName;
use crate::scheduler::{Control, Spec};

const IMMEDIATE: options::Spec = optional(&["immediate"], 'I', "Give up unless it starts within so many seconds");

const SRUN_OPTIONS: &[options::Spec] = &[
    flag(&["pty"], ' ', "Give the first task a terminal"),
    flag(&["label"], 'l', "Put each task's number before its lines"),
    valued(&["jobid"], ' ', "Run in this job of yours"),
    flag(&["overlap", "external-launcher"], ' ', "Share CPUs with the job's other steps"),
    IMMEDIATE,
    flag(&["exact", "whole"], ' ', ""),
    flag(&["unbuffered"], 'u', ""),
    flag(&["preserve-env"], 'E', ""),
    optional(&["kill-on-bad-exit"], 'K', "Kill the other tasks when one fails"),
    valued(&["wait"], 'W', ""),
];

const LAUNCH_PATIENCE: Duration = Duration::from_secs(30);
/// A job that starts sooner than this is not said to have waited.
const UNNOTICED_WAIT: Duration = Duration::from_millis(300);

/// The options and the job that they describe, or the status to exit with.
fn read(
    client: &Client,
    usage: &str,
    own: &[options::Spec],
    prefix: &str,
    arguments: &[String],
) -> Result<Result<(Parsed, Spec), u8>> {
    let parsed = match super::parse(usage, &job_options::with(own), arguments, Operands::EndOptions) {
        Ok(Some(parsed)) => parsed,
        Ok(None) => return Ok(Err(0)),
        Err(error) => return fail(255, error).map(Err),
    };
    match job_options::spec(client, &[&job_options::from_variables(prefix), &parsed])? {
        Ok(mut spec) => {
            spec.command = parsed.operands.first().cloned().unwrap_or_default();
            let program =
                Path::new(&spec.command).file_name().map_or("interactive".into(), |name| name.to_string_lossy());
            spec.name = super::or_else(&spec.name, &program);
            Ok(Ok((parsed, spec)))
        }
        Err(Misuse(status, message)) => {
            fail(status, format!("{}: {message}", usage.split(' ').next().unwrap_or(usage))).map(Err)
        }
    }
}

/// Submits the job and waits for it. Breaking in cancels it.
fn allocate(client: &Client, words: [&str; 2], arguments: &[String], parsed: &Parsed, spec: &Spec) -> Result<Session> {
    let ([command, failure], signals, began) = (words, Signals::catch()?, Instant::now());
    let (number, ..) = sbatch::submit(client, words, arguments, spec.clone(), None)?;
    let say = |text: &str| (!parsed.has("quiet")).then(|| eprintln!("{command}: job {number} {text}")).is_some();
    let patience = parsed.last("immediate").map(|seconds| Duration::from_secs(seconds.parse().unwrap_or(1)));
    let mut waited = false;
    let started = super::watch(client, &number.into(), |views, pause| match views.first().map(|view| &view.job) {
        Some(job) if job.outcome.is_some() => Some(Err(format!("Job allocation {number} has been revoked."))),
        Some(job) if job.run.is_some() => Some(Ok(RunName::of(job))),
        _ if patience.is_some_and(|patience| began.elapsed() > patience) => {
            Some(Err(format!("error: {failure}: Requested nodes are busy")))
        }
        _ => {
            waited = waited || began.elapsed() > UNNOTICED_WAIT && say("queued and waiting for resources");
            signals.interrupt(pause).then(|| Err(format!("Job allocation {number} has been revoked.")))
        }
    })?;
    match started {
        Ok(run) => {
            let _ = waited && say("has been allocated resources");
            Session::open(client, run, signals, LAUNCH_PATIENCE)
        }
        Err(why) => {
            ask(
                client,
                QueueRequest::Act { filter: Filter::id(number.into()), action: Action::Control(Control::Cancel) },
            )?;
            Err(Error::Worded(format!("{command}: {why}")))
        }
    }
}

/// The job that this command runs in, or that it names. Inside one, the service is not needed.
fn enclosing_run(client: &Client, parsed: &Parsed) -> Result<Option<RunName>> {
    let variable = |name| std::env::var(name).ok().and_then(|text| text.parse::<i64>().ok());
    let Some(text) = parsed.last("jobid") else {
        return Ok(variable("SLURM_JOB_ID").map(|number| RunName {
            number: JobNumber(number),
            restarts: variable("SLURM_RESTART_COUNT").unwrap_or(0) as u32,
        }));
    };
    let unknown =
        || Error::Worded(format!("srun: error: Unable to confirm allocation for job {text}: Invalid job id specified"));
    let (_, views) = super::jobs(client, Filter::id(super::job_id(text).ok_or_else(unknown)?), false)?;
    views
        .iter()
        .rfind(|view| view.job.live_run().is_some())
        .map(|view| Some(RunName::of(&view.job)))
        .ok_or_else(unknown)
}

pub fn srun(client: &Client, arguments: &[String]) -> Result<u8> {
    let (parsed, spec) = match read(client, "srun [OPTION...] PROGRAM [ARGUMENT...]", SRUN_OPTIONS, "SLURM", arguments)?
    {
        Ok(read) => read,
        Err(status) => return Ok(status),
    };
    if parsed.has("test-only") {
        return sbatch::test(client, "srun", spec);
    }
    if parsed.operands.is_empty() {
        return fail(1, "srun: fatal: No command given to execute.");
    }
    match enclosing_run(client, &parsed)? {
        Some(run) => step::run(
            &Session::open(client, run, Signals::catch()?, Duration::from_millis(200))?,
            &parsed,
            &spec,
            false,
        ),
        None => step::run(
            &allocate(client, ["srun", "Unable to allocate resources"], arguments, &parsed, &spec)?,
            &parsed,
            &spec,
            true,
        ),
    }
}

pub fn salloc(client: &Client, arguments: &[String]) -> Result<u8> {
    let (parsed, spec) =
        match read(client, "salloc [OPTION...] [PROGRAM [ARGUMENT...]]", &[IMMEDIATE], "SALLOC", arguments)? {
            Ok(read) => read,
            Err(status) => return Ok(status),
        };
    if parsed.has("test-only") {
        return sbatch::test(client, "salloc", spec);
    }
    let session = allocate(client, ["salloc", "Job submit/allocate failed"], arguments, &parsed, &spec)?;
    let (allocation, number) = (&session.allocation, session.allocation.number);
    let say = |text: &str| (!parsed.has("quiet")).then(|| eprintln!("salloc: {text} job allocation {number}"));
    say("Granted");
    session.begin(StepRequest::shell("interactive", allocation))?;
    let shell = || vec![std::env::var("SHELL").unwrap_or("/bin/sh".to_owned())];
    let task = Task {
        command: if parsed.operands.is_empty() { shell() } else { parsed.operands.clone() },
        environment: allocation
            .environment(job_options::exported(parsed.last("export"), true)?, allocation.batch_variables()),
        directory: spec.directory.as_str().into(),
        umask: job_options::own_umask(),
        terminal: true,
    };
    let streams = [
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ];
    let exits = session.finish(step::start(&session, task, streams)?)?;
    say("Relinquishing");
    Ok(exits.first().map_or(1, |exit| exit.code() as u8))
}

pub fn debugjob(client: &Client, arguments: &[String]) -> Result<u8> {
    let Some(parsed) =
        super::parse("debugjob [NODES] [OPTION OF SALLOC...]", &[HELP], arguments, Operands::EndOptions)?
    else {
        return Ok(0);
    };
    let unset = || Error::input("this cluster has no debugjob", "use salloc, or set [cluster.queue.debugjob]");
    let settings = super::cluster(client)?.settings.queue.debugjob.ok_or_else(unset)?;
    let (nodes, rest) = parsed.operands.split_first().map_or(("1", &[][..]), |(nodes, rest)| (nodes, rest));
    let too_many = || {
        Error::input(
            format!("{nodes:?} is not a number of nodes that it gives"),
            format!("ask for 1 to {}", settings.most_nodes),
        )
    };
    let time = nodes.parse().ok().and_then(|nodes| settings.time_on(nodes)).ok_or_else(too_many)?;
    eprintln!("debugjob: asking for {nodes} whole node(s) for {time}");
    let own = [format!("--partition={}", settings.partition), format!("--nodes={nodes}"), format!("--time={time}")];
    let fixed = ["--exclusive", "--mem=0", "--job-name=debugjob"].map(str::to_owned);
    let arguments = [&own, &fixed, rest].concat();
    match super::through::Real::of(client) {
        Some(real) => real.interactively(client, "salloc", &Vec::from_iter(arguments.iter().map(Into::into))),
        None => salloc(client, &arguments),
    }
}
