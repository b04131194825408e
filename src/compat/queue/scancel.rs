//! `scancel`.

use std::io::Write;

use super::{CLUSTERS, HELP, VERSION, ask, fail, print};
use crate::app::Client;
use crate::app::queue::{Action, Filter, QueueReply, QueueRequest};
use crate::compat::options::{Operands, Parsed, Spec, flag, valued};
use crate::model::{JobId, Result};
use crate::scheduler::job::Reach;
use crate::scheduler::{Control, Denial};
use crate::site::scheduling::Signal;

const OPTIONS: &[Spec] = &[
    valued(&["user"], 'u', "This user's jobs"),
    flag(&["me"], ' ', "Your own jobs"),
    valued(&["account"], 'A', "This account's jobs"),
    valued(&["name", "jobname"], 'n', "Jobs with this name"),
    valued(&["partition"], 'p', "This partition's jobs"),
    valued(&["qos"], 'q', "Jobs with this quality of service"),
    valued(&["states", "state"], 't', "Jobs in this state"),
    valued(&["nodelist"], 'w', "Jobs on these nodes"),
    valued(&["signal"], 's', "Send this signal to the job's steps instead"),
    flag(&["batch"], 'b', "Signal only the batch script"),
    flag(&["full"], 'f', "Signal every process of the job"),
    flag(&["interactive"], 'i', "Ask about each job"),
    flag(&["quiet"], 'Q', ""),
    flag(&["verbose"], 'v', "Say what is done, and report jobs that have ended"),
    flag(&["ctld"], ' ', ""),
    CLUSTERS,
    VERSION,
    HELP,
];

/// The low byte of Slurm's error number.
const DENIED_STATUS: u8 = 210;
const KILL: Signal = Signal(nix::sys::signal::Signal::SIGKILL);

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let Some(parsed) = super::parse("scancel [OPTION...] [JOB...]", OPTIONS, arguments, Operands::Anywhere)? else {
        return Ok(0);
    };
    let Ok(signal) = parsed.last("signal").map(str::parse::<Signal>).transpose() else {
        return fail(1, format!("Unknown job signal: {}", parsed.last("signal").unwrap_or_default()));
    };
    let reach = if parsed.has("full") {
        Reach::Everything
    } else if parsed.has("batch") {
        Reach::BatchShell
    } else {
        Reach::Steps
    };
    let whole = signal
        .filter(|signal| *signal != KILL)
        .map_or(Action::Control(Control::Cancel), |signal| Action::Signal(signal, reach));
    let (mut filter, mut steps) = (super::filter("scancel", &parsed)?, Vec::new());
    for text in parsed.operands.iter().flat_map(|list| JobId::split_list(list)) {
        let reach =
            |step: &str| if step == "batch" { Some(Reach::BatchShell) } else { step.parse().ok().map(Reach::Step) };
        match JobId::parse_with_step(text).map(|(id, step)| (id, step.map(reach))) {
            Some((id, None)) => filter.ids.push(id),
            Some((id, Some(Some(reach)))) => {
                steps.push((Filter::id(id), Action::Signal(signal.unwrap_or(KILL), reach)))
            }
            _ => return fail(1, format!("scancel: error: Invalid job id {text}")),
        }
    }
    if filter == Filter::default() && steps.is_empty() {
        return fail(1, "scancel: error: No job identification provided");
    }
    let jobs = match steps.is_empty() || !filter.ids.is_empty() {
        true if parsed.has("interactive") => confirmed(client, filter)?,
        any => any.then_some(filter),
    };
    let mut status = 0;
    for (filter, action) in jobs.map(|filter| (filter, whole)).into_iter().chain(steps) {
        status = status.max(act(client, &parsed, filter, action)?);
    }
    Ok(status)
}

fn confirmed(client: &Client, filter: Filter) -> Result<Option<Filter>> {
    let mut ids = Vec::new();
    for job in
        super::jobs(client, filter, false)?.1.into_iter().map(|view| view.job).filter(|job| job.outcome.is_none())
    {
        print(&format!(
            "Cancel job_id={} name={} partition={} [y/n]? ",
            job.id(),
            job.spec.name.escape_debug(),
            job.partition()
        ))?;
        std::io::stdout().flush()?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        ids.extend(answer.starts_with(['y', 'Y']).then(|| job.id()));
    }
    Ok((!ids.is_empty()).then(|| Filter { ids, ..Filter::default() }))
}

fn act(client: &Client, parsed: &Parsed, filter: Filter, action: Action) -> Result<u8> {
    let (verbose, mut status) = (parsed.has("verbose"), 0);
    for id in filter.ids.iter().filter(|_| verbose) {
        match action {
            Action::Signal(signal, _) => eprintln!("scancel: Signal {} to job {id}", signal.0 as i32),
            Action::Control(_) => eprintln!("scancel: Terminating job {id}"),
        }
    }
    for reply in ask(client, QueueRequest::Act { filter, action })? {
        let QueueReply::Denied(id, denial) = reply else { continue };
        let harmless = matches!(denial, Denial::Unknown | Denial::Finished);
        if verbose || !harmless {
            eprintln!("scancel: error: Kill job error on job id {id}: {denial}");
        }
        status = status.max(if denial == Denial::NotAllowed { DENIED_STATUS } else { u8::from(!harmless) });
    }
    Ok(status)
}
