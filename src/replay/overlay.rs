//! `--with`: some settings laid over the site's.

use toml::{Table, Value};

use crate::model::{Error, Result};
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
    if let Some(Value::Array(clusters)) = over.get("cluster") {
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
    Settings::parse(&toml::to_string(&merged).map_err(|error| wrong(error.to_string()))?).map_err(|error| match error {
        // The line is one of the merged text.
        Error::Input { problem, help } => {
            let problem = problem
                .strip_prefix("line ")
                .and_then(|rest| rest.split_once(": "))
                .map_or(&*problem, |(_, rest)| rest);
            Error::input(format!("{}: {problem}", file.name), help)
        }
        other => other,
    })
}
