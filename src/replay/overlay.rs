//! `--with`: some settings laid over the site's.

use std::collections::HashSet;

use toml::{Table, Value};

use crate::model::{Error, Result, hostlist};
use crate::site::finance::Rate;
use crate::site::hardware::NodeGroup;
use crate::site::sheet::Upload;
use crate::site::{Cluster, Settings};

fn name_of(item: &Value) -> Option<&Value> {
    item.get("name").or(item.get("names"))
}

/// Tables merge. So do lists of nodes and partitions, by name. Anything else is replaced.
fn merge(own: &mut Value, over: Value) {
    match (own, over) {
        (Value::Table(own), Value::Table(over)) => {
            for (key, value) in over {
                match own.get_mut(&key) {
                    Some(place) => merge(place, value),
                    None => drop(own.insert(key, value)),
                }
            }
        }
        // `[cluster.fairshare]` with no `[[cluster]]` before it.
        (Value::Array(own), over @ Value::Table(_)) if own.len() == 1 => merge(&mut own[0], over),
        (Value::Array(own), Value::Array(over))
            if !over.is_empty() && over.iter().all(|item| name_of(item).is_some()) =>
        {
            for item in over {
                match own.iter_mut().find(|known| name_of(known) == name_of(&item)) {
                    Some(place) => merge(place, item),
                    None => own.push(item),
                }
            }
        }
        (own, over) => *own = over,
    }
}

/// The result has the one cluster that is replayed.
pub fn changed(settings: &Settings, cluster: &Cluster, file: Option<&Upload>) -> Result<Settings> {
    let own = Settings { clusters: vec![cluster.clone()], ..settings.clone() };
    let Some(file) = file else { return Ok(own) };
    let wrong =
        |problem: String| Error::input(format!("{}: {problem}", file.name), "docs/replay.md shows what it may hold");
    let mut over: Table = toml::from_str(&file.text).map_err(|error| wrong(error.to_string().trim().to_owned()))?;
    if let Some(given) = over.get("cluster") {
        let clusters = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        let is_ours = |other: &&Value| other.get("name").is_none_or(|name| name.as_str() == Some(&cluster.name));
        let ours = clusters.iter().find(is_ours).ok_or_else(|| wrong(format!("it has no cluster {}", cluster.name)))?;
        over.insert("cluster".to_owned(), ours.clone());
    }
    // A rate card is one whole, whatever its rates are named.
    let replaces_rates = over.get("billing").is_some_and(|billing| billing.get("rate").is_some());
    let mut own = own;
    own.billing.rates.retain(|_| !replaces_rates);
    let mut merged = Value::try_from(&own).map_err(|error| wrong(error.to_string()))?;
    merge(&mut merged, over.into());
    let mut changed =
        Settings::parse(&toml::to_string(&merged).map_err(|error| wrong(error.to_string()))?).map_err(|error| {
            match error {
                // The line is one of the merged text.
                Error::Input { problem, help } => {
                    let problem = problem
                        .strip_prefix("line ")
                        .and_then(|rest| rest.split_once(": "))
                        .map_or(&*problem, |(_, rest)| rest);
                    Error::input(format!("{}: {problem}", file.name), help)
                }
                other => other,
            }
        })?;
    if replaces_rates {
        // It is tried as it will stand on its last day of change, however long ago the jobs ran.
        let (card, rates) = (changed.billing.rates.clone(), &mut changed.billing.rates);
        let last = card.iter().filter_map(|rate| rate.from).max();
        let is_replaced = |rate: &Rate| {
            card.iter()
                .any(|other| (other.per, other.selectors()) == (rate.per, rate.selectors()) && other.from > rate.from)
        };
        rates.retain(|rate| !is_replaced(rate) && rate.until.is_none_or(|until| last.is_none_or(|last| until > last)));
        rates.iter_mut().for_each(|rate| (rate.from, rate.until) = (None, None));
    }
    match faulty_node(&changed.clusters[0]).filter(|_| faulty_node(cluster).is_none()) {
        Some(problem) => Err(wrong(problem)),
        None => Ok(changed),
    }
}

/// One that would count as capacity, and that no job could use.
fn faulty_node(cluster: &Cluster) -> Option<String> {
    let is_open = cluster
        .partitions
        .iter()
        .any(|partition| partition.nodes.is_empty() || partition.nodes.eq_ignore_ascii_case("all"));
    let usable: HashSet<String> =
        cluster.partitions.iter().filter_map(|partition| hostlist::expand(&partition.nodes)).flatten().collect();
    let host = cluster.nodes.iter().flat_map(NodeGroup::hosts).find(|host| !is_open && !usable.contains(host))?;
    Some(format!("node {host} is in no partition; add it to one's `nodes`"))
}
