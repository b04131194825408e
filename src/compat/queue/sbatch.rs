//! `sbatch`.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::job_options::{self, Misuse};
use super::{ask, directives, fail, no_answer, print, refused};
use crate::app::Client;
use crate::app::queue::{QueueReply, QueueRequest};
use crate::compat::options::{self, Operands, Parsed, flag, valued};
use crate::model::{Error, JobNumber, Result, State};
use crate::runner::environment::array_variables;
use crate::runner::messages::Payload;
use crate::scheduler::Spec;

const OPTIONS: &[options::Spec] = &[
    valued(&["wrap"], ' ', "Run this shell command instead of a script"),
    valued(&["array"], 'a', "Run once for each index, like 1-100%4"),
    flag(&["parsable"], ' ', "Print only the job's number"),
    flag(&["wait"], 'W', "Wait for the job, and exit as it did"),
    flag(&["requeue"], ' ', "It may be run again after preemption or a reboot"),
    flag(&["no-requeue"], ' ', "It may not"),
];

const MAX_SCRIPT_BYTES: u64 = 4 << 20;

/// The job, its options with those of its script, and the script.
type Submission = (Spec, Parsed, Vec<u8>);

fn script(parsed: &Parsed) -> Result<Vec<u8>, Misuse> {
    let mut script = Vec::new();
    let read = match (parsed.last("wrap"), parsed.operands.first()) {
        (Some(_), Some(_)) => {
            return Err(Misuse(1, "error: Script arguments not permitted with --wrap option".to_owned()));
        }
        (Some(command), None) => return Ok(format!("#!/bin/sh\n{command}\n").into_bytes()),
        (None, Some(path)) => {
            std::fs::File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script))
        }
        (None, None) => std::io::stdin().take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script),
    };
    match read {
        Err(_) => Err(Misuse(
            1,
            format!("error: Unable to open file {}", parsed.operands.first().map_or("-", String::as_str)),
        )),
        Ok(length) if length as u64 > MAX_SCRIPT_BYTES => Err(Misuse(
            1,
            format!("error: The script is over {} MiB; keep its data in a file of its own", MAX_SCRIPT_BYTES >> 20),
        )),
        Ok(_) => directives::check(&script).map(|()| script),
    }
}

fn read(client: &Client, specs: &[options::Spec], given: Parsed) -> Result<Result<Submission, Misuse>> {
    let path = given.operands.first().map(Path::new);
    let name = path
        .and_then(Path::file_name)
        .map_or(if given.has("wrap") { "wrap" } else { "sbatch" }.into(), |name| name.to_string_lossy());
    let (in_script, script) =
        match script(&given).and_then(|script| Ok((directives::read(&name, &script, specs)?, script))) {
            Ok(read) => read,
            Err(misuse) => return Ok(Err(misuse)),
        };
    let mut spec = match job_options::spec(client, &[&in_script, &job_options::from_variables("SBATCH"), &given])? {
        Ok(spec) => spec,
        Err(misuse) => return Ok(Err(misuse)),
    };
    if spec.name.is_empty() {
        spec.name = name.into_owned();
    }
    spec.command =
        path.and_then(|path| std::path::absolute(path).ok()).unwrap_or_default().to_string_lossy().into_owned();
    Ok(Ok((spec, Parsed { options: [in_script.options, given.options].concat(), operands: given.operands }, script)))
}

/// Workflow tools read standard error along with the number.
fn is_read_by_person(parsed: &Parsed) -> bool {
    !parsed.has("quiet") && (!parsed.has("parsable") || std::io::IsTerminal::is_terminal(&std::io::stderr()))
}

/// For a submission that goes to Slurm: the job to hint about, or what is wrong with it. A script that can be read
/// only once is left for Slurm.
pub fn examine(client: &Client, arguments: &[String]) -> Option<Result<Spec, String>> {
    let specs = job_options::with(OPTIONS);
    let given = options::parse("sbatch", &specs, arguments, Operands::EndOptions).ok()?;
    given
        .operands
        .first()
        .map_or(given.has("wrap"), |path| Path::new(path).is_file() && !path.starts_with("/dev/"))
        .then_some(())?;
    match read(client, &specs, given).ok()? {
        Ok((spec, parsed, _)) => is_read_by_person(&parsed).then_some(Ok(spec)),
        Err(Misuse(_, message)) => Some(Err(message)),
    }
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let specs = job_options::with(OPTIONS);
    let given = match super::parse("sbatch [OPTION...] [SCRIPT [ARGUMENT...]]", &specs, arguments, Operands::EndOptions)
    {
        Ok(Some(parsed)) => parsed,
        Ok(None) => return Ok(0),
        Err(error) => return fail(255, error),
    };
    let (spec, parsed, script) = match read(client, &specs, given)? {
        Ok(read) => read,
        Err(Misuse(status, message)) => return fail(status, format!("sbatch: {message}")),
    };
    if parsed.has("test-only") {
        return test(client, "sbatch", spec);
    }
    let mut environment = job_options::exported(parsed.last("export"), true)?;
    environment.extend(array_variables(&spec.array).into_iter().map(|(name, value)| (name.into(), value.into())));
    let arguments_of_script = parsed.operands.iter().skip(1).cloned().collect();
    let payload = Payload {
        script: OsString::from_vec(script).into(),
        arguments: arguments_of_script,
        environment,
        umask: job_options::own_umask(),
    };
    let (number, cluster, hint) =
        submit(client, ["sbatch", "Batch job submission failed"], arguments, spec, Some(payload))?;
    match (parsed.has("parsable"), parsed.has("clusters")) {
        (true, true) => print(&format!("{number};{cluster}\n")),
        (true, false) => print(&format!("{number}\n")),
        _ if parsed.has("quiet") => Ok(()),
        (false, true) => print(&format!("Submitted batch job {number} on cluster {cluster}\n")),
        (false, false) => print(&format!("Submitted batch job {number}\n")),
    }?;
    hint.into_iter().filter(|_| is_read_by_person(&parsed)).for_each(|hint| eprintln!("sbatch: hint: {hint}"));
    if parsed.has("wait") { wait(client, number) } else { Ok(0) }
}

/// `words` are the command's name, and what it calls a refusal. Gives the number, the cluster and any hint.
pub fn submit(
    client: &Client,
    [command, failure]: [&str; 2],
    arguments: &[String],
    spec: Spec,
    payload: Option<Payload>,
) -> Result<(JobNumber, String, Option<String>)> {
    let submit_line = format!("{command} {}", arguments.join(" "));
    match ask(client, QueueRequest::Submit { spec: Box::new(spec), payload: payload.map(Box::new), submit_line })?.pop()
    {
        Some(QueueReply::Submitted { number, cluster, hint }) => Ok((number, cluster, hint)),
        Some(QueueReply::Refused(refusal)) => Err(refused(command, &format!("{command}: error: {failure}"), &refusal)),
        _ => Err(no_answer()),
    }
}

pub fn test(client: &Client, command: &str, spec: Spec) -> Result<u8> {
    match ask(client, QueueRequest::Test(Box::new(spec)))?.pop() {
        Some(QueueReply::Forecast { number, zone, forecast: Some(forecast) }) => {
            let (start, cpus, nodes, partition) =
                (zone.format(forecast.start), forecast.cpus, forecast.nodes, forecast.partition);
            let place = format!("{cpus} processors on nodes {nodes} in partition {partition}");
            fail(0, format!("{command}: Job {number} to start at {start} using {place}"))
        }
        Some(QueueReply::Forecast { .. }) => {
            Err(Error::Worded("allocation failure: Required node not available (down, drained or reserved)".to_owned()))
        }
        Some(QueueReply::Refused(refusal)) => Err(refused(command, "allocation failure", &refusal)),
        _ => Err(no_answer()),
    }
}

/// Gives the highest exit status of an array's tasks, and 1 for one that was ended by a signal or a limit.
fn wait(client: &Client, number: JobNumber) -> Result<u8> {
    super::watch(client, &number.into(), |views, pause| {
        let status = |view: &crate::scheduler::status::JobView| {
            view.job.outcome.map(|outcome| (outcome.exit.status as u8).max((outcome.state != State::Completed).into()))
        };
        let worst = views.iter().map(status).collect::<Option<Vec<u8>>>().and_then(|all| all.into_iter().max());
        worst.or_else(|| {
            std::thread::sleep(pause);
            None
        })
    })
}
