//! `scontrol`.

mod show;
mod update;

use super::{CLUSTERS, HELP, VERSION, ask, fail, print};
use crate::app::Client;
use crate::app::queue::{Action, Filter, QueueReply, QueueRequest};
use crate::compat::options::{Operands, Spec, flag};
use crate::model::{Error, Result};
use crate::scheduler::job::Holder;
use crate::scheduler::{Control, Denial};

const USAGE: &str = "scontrol [OPTION...] COMMAND

  show job|node|partition|reservation [NAME], show config, show hostnames [LIST], show hostlist NAMES
  hold|uhold|release|requeue|requeuehold JOB...
  update JobId=JOB TimeLimit=[+|-]TIME|JobName|Comment|Account|Partition|QOS|Nice|StartTime|Dependency|NumNodes|...
  update NodeName=LIST State=DRAIN|DOWN|RESUME [Reason=TEXT]
  create reservation [ReservationName=NAME] StartTime=TIME Duration=TIME|EndTime=TIME Nodes=LIST|ALL Flags=MAINT
  delete ReservationName=NAME
  ping";

const OPTIONS: &[Spec] = &[
    flag(&["oneliner"], 'o', "One line for each record"),
    flag(&["details"], 'd', ""),
    flag(&["all"], 'a', ""),
    flag(&["quiet"], 'Q', ""),
    CLUSTERS,
    VERSION,
    HELP,
];

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let Some(parsed) = super::parse(USAGE, OPTIONS, arguments, Operands::Anywhere)? else { return Ok(0) };
    let Some((command, rest)) = parsed.operands.split_first() else { return fail(1, format!("Usage: {USAGE}")) };
    let control = match command.to_lowercase().as_str() {
        "show" => return show::run(client, rest, parsed.has("oneliner")),
        "update" => return update::update(client, rest),
        "create" => return update::create(client, rest),
        "delete" => return update::delete(client, rest),
        "ping" => {
            return super::cluster(client).and_then(|_| print("Slurmctld(primary) at localhost is UP\n")).map(|()| 0);
        }
        "hold" => Control::Hold(Holder::Staff),
        "uhold" => Control::Hold(Holder::User),
        "release" => Control::Release,
        "requeue" => Control::Requeue { hold: false },
        "requeuehold" => Control::Requeue { hold: true },
        _ => return fail(1, format!("invalid keyword: {command}")),
    };
    if rest.is_empty() {
        return fail(1, format!("too few arguments for keyword:{command}"));
    }
    act(client, rest.iter().map(|word| word.split_once('=').map_or(word.as_str(), |(_, ids)| ids)), control)
}

fn act<'a>(client: &Client, lists: impl Iterator<Item = &'a str>, control: Control) -> Result<u8> {
    let id =
        |text| super::job_id(text).ok_or_else(|| Error::Worded(format!("Invalid job id specified for job {text}")));
    let filter = Filter {
        ids: lists.flat_map(crate::model::JobId::split_list).map(id).collect::<Result<_>>()?,
        ..Filter::default()
    };
    if filter.ids.is_empty() {
        return fail(1, "No job ID specified");
    }
    send(client, "slurm_update error", QueueRequest::Act { filter, action: Action::Control(control) })
}

fn send(client: &Client, failure: &str, request: QueueRequest) -> Result<u8> {
    let replies = ask(client, request).map_err(|error| match error {
        Error::Denied(why) => Error::Worded(format!("{failure}: Invalid user id\nscontrol: help: {why}")),
        other => other,
    })?;
    for reply in &replies {
        match reply {
            QueueReply::Denied(id, denial @ Denial::Refused(refusal)) => {
                eprintln!("{denial} for job {id}\nscontrol: help: {}", refusal.help)
            }
            QueueReply::Denied(id, denial) => eprintln!("{denial} for job {id}"),
            QueueReply::Refused(refusal) => return Err(super::refused("scontrol", failure, refusal)),
            _ => {}
        }
    }
    Ok((!replies.is_empty()).into())
}
