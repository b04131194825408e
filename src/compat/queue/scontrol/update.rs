//! `scontrol update`, `create` and `delete`.

use super::super::job_options::{memory, node_range, time, time_limit};
use super::super::{cluster, print};
use super::{act, send};
use crate::app::Client;
use crate::app::queue::{NodeChange, QueueRequest};
use crate::model::{Error, Period, Result, Seconds, Timestamp};
use crate::scheduler::job::Memory;
use crate::scheduler::machine::Reservation;
use crate::scheduler::{Change, Control};

/// `Key=value` words, with the keys in lower case.
struct Pairs<'a>(Vec<(String, &'a str)>);

impl<'a> Pairs<'a> {
    fn new(words: &'a [String]) -> Self {
        let pair = |word: &'a String| word.split_once('=').unwrap_or((word, ""));
        let mut pairs: Vec<(String, &str)> =
            words.iter().map(pair).map(|(key, value)| (key.to_lowercase(), value)).collect();
        // Slurm also takes `job 12` for `job=12`.
        if let [first, second, ..] = words
            && !first.contains('=')
            && !second.contains('=')
        {
            pairs.splice(..2, [(first.to_lowercase(), second.as_str())]);
        }
        Self(pairs)
    }

    fn take(&mut self, keys: &[&str]) -> Option<&'a str> {
        self.0.iter().position(|(key, _)| keys.contains(&key.as_str())).map(|at| self.0.remove(at).1)
    }

    fn none_left(&self) -> Result<()> {
        self.0.first().map_or(Ok(()), |(key, value)| Err(unsupported(key, value)))
    }
}

fn unsupported(key: &str, value: &str) -> Error {
    Error::Worded(format!("Update of this parameter is not supported: {key}={value}\nRequest aborted"))
}

fn invalid(key: &str, value: &str) -> Error {
    Error::Worded(format!("scontrol: error: Invalid {key} value: {value}"))
}

fn change(client: &Client, key: &str, value: &str) -> Result<Change> {
    let text = || value.to_owned();
    let change = match (key, value.split_at_checked(1)) {
        ("timelimit+", _) => Seconds::from_limit(value).map(Change::MoreTime),
        ("timelimit-", _) => Seconds::from_limit(value).map(Change::LessTime),
        ("timelimit", Some((sign @ ("+" | "-"), rest))) => return self::change(client, &format!("{key}{sign}"), rest),
        ("timelimit", _) => time_limit(value).map(Change::TimeLimit),
        ("jobname" | "name", _) => Some(Change::Name(text())),
        ("comment", _) => Some(Change::Comment(text())),
        ("account", _) => Some(Change::Account(text())),
        ("partition", _) => Some(Change::Partition(text())),
        ("qos", _) => Some(Change::Qos(text())),
        ("dependency", _) => Some(Change::Dependency(text())),
        ("features", _) => Some(Change::Constraint(text())),
        ("nice", _) => value.parse().ok().map(Change::Nice),
        ("starttime" | "eligibletime", _) => time(client, value)?.map(Change::Begin),
        ("numnodes", _) => node_range(value).map(|(fewest, most)| Change::Nodes(fewest, most)),
        ("numtasks", _) => value.parse().ok().map(Change::Tasks),
        ("cpuspertask", _) => value.parse().ok().map(Change::CpusPerTask),
        ("minmemorynode", _) => memory(value).map(Memory::PerNode).map(Change::Memory),
        ("minmemorycpu", _) => memory(value).map(Memory::PerCpu).map(Change::Memory),
        ("requeue", _) => value.parse::<u8>().ok().map(|flag| Change::Requeue(flag > 0)),
        ("arraytaskthrottle", _) => value.parse().ok().map(Change::Throttle),
        _ => return Err(unsupported(key, value)),
    };
    change.ok_or_else(|| invalid(key, value))
}

pub fn update(client: &Client, words: &[String]) -> Result<u8> {
    let mut pairs = Pairs::new(words);
    if let Some(ids) = pairs.take(&["jobid", "job"]) {
        let changes = pairs.0.iter().map(|(key, value)| change(client, key, value)).collect::<Result<_>>()?;
        return act(client, [ids].into_iter(), Control::Update(changes));
    }
    let no_entity = || {
        Error::Worded("No valid entity in update command\nInput line must include \"JobId\" or \"NodeName\"".to_owned())
    };
    let list = pairs.take(&["nodename", "node"]).ok_or_else(no_entity)?.to_owned();
    let (state, reason) = (pairs.take(&["state"]).unwrap_or_default(), pairs.take(&["reason"]).map(str::to_owned));
    pairs.none_left()?;
    let no_reason =
        || Error::Worded("You must specify a reason when DOWNING or DRAINING a node. Request denied".to_owned());
    let change = match state.to_lowercase().as_str() {
        "drain" => NodeChange::Drain { reason: reason.ok_or_else(no_reason)? },
        "down" => NodeChange::Down { reason: reason.ok_or_else(no_reason)? },
        "resume" | "idle" | "undrain" => NodeChange::Resume,
        _ => return Err(Error::Worded(format!("Invalid input: State={state}\nValid states are: DRAIN DOWN RESUME"))),
    };
    send(client, "slurm_update error", QueueRequest::Nodes { list, change })
}

pub fn create(client: &Client, words: &[String]) -> Result<u8> {
    let mut pairs = Pairs::new(words);
    let name = [pairs.take(&["reservation", "res"]), pairs.take(&["reservationname"])]
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty());
    let mut instant = |key: &str| -> Result<Option<Timestamp>> {
        pairs.take(&[key]).map(|text| time(client, text)?.ok_or_else(|| invalid(key, text))).transpose()
    };
    let (start, end) = (instant("starttime")?, instant("endtime")?);
    let length =
        pairs.take(&["duration"]).map(|text| time_limit(text).ok_or_else(|| invalid("duration", text))).transpose()?;
    let length = length.map(|length| if length.0 == 0 { Seconds::YEAR } else { length });
    let is_maintenance = pairs.take(&["flags"]).is_some_and(|flags| flags.to_lowercase().contains("maint"));
    let (nodes, _) = (pairs.take(&["nodes"]), pairs.take(&["users", "user", "accounts"]));
    pairs.none_left()?;
    let (Some(start), Some(end), Some(nodes), true) =
        (start, end.or(start.zip(length).map(|(start, length)| start + length)), nodes, is_maintenance)
    else {
        let help = "write `scontrol create reservation StartTime=TIME Duration=TIME Nodes=ALL Flags=MAINT`";
        return Err(Error::input("a reservation is for maintenance, and needs a start, an end and nodes", help));
    };
    let taken = cluster(client)?.closures.reservations;
    let name = name
        .map(str::to_owned)
        .or_else(|| (1..).map(|number| format!("maint_{number}")).find(|name| !taken.contains_key(name)))
        .unwrap_or_default();
    let reservation = Some(Reservation { nodes: nodes.to_owned(), period: Period { start, end } });
    let status =
        send(client, "Error creating the reservation", QueueRequest::Reserve { name: name.clone(), reservation })?;
    print(&format!("Reservation created: {name}\n")).map(|()| status)
}

pub fn delete(client: &Client, words: &[String]) -> Result<u8> {
    let name = Pairs::new(words).take(&["reservationname", "reservation", "res"]);
    let name = name.ok_or_else(|| {
        Error::input("only reservations can be deleted", "write `scontrol delete ReservationName=NAME`")
    })?;
    send(
        client,
        &format!("delete_reservation {name}"),
        QueueRequest::Reserve { name: name.to_owned(), reservation: None },
    )
}
