//! `sshare`.

use super::layout::{self, Layout, Overflow, begins, name_and_width};
use super::options::{self, Operands, Parsed, Spec, flag, optional, valued};
use super::sacct::past_time;
use crate::app::{Client, Reply, Request};
use crate::fairshare::{Detail, ShareRow, Shares};
use crate::model::{Error, Result};
use crate::site::accounts::AssociationKey;
use crate::site::settings::Algorithm;

const OPTIONS: &[Spec] = &[
    valued(&["accounts"], 'A', "Only these accounts"),
    flag(&["all"], 'a', "Every user"),
    valued(&["at"], ' ', "As things stood at this time"),
    valued(&["clusters", "cluster"], 'M', "These clusters, or all"),
    valued(&["format"], 'o', "The columns, each with an optional %WIDTH"),
    flag(&["help", "usage"], ' ', "This help"),
    flag(&["helpformat"], 'e', "The names of the columns"),
    flag(&["long"], 'l', "More columns"),
    flag(&["noheader"], 'n', "No header"),
    flag(&["parsable"], 'p', "Cells each followed by |"),
    flag(&["parsable2"], 'P', "Cells with | between them"),
    flag(&["partition"], 'm', "The partition of each association"),
    valued(&["users"], 'u', "These users"),
    flag(&["Users"], 'U', "Only users' rows: yours, or those of the names that follow"),
    flag(&["verbose"], 'v', "Say which instant and algorithm the figures are for"),
    flag(&["version"], 'V', "The version of Slurm that this follows"),
    optional(&["json"], ' ', "JSON in place of a table"),
    optional(&["yaml"], ' ', ""),
];

const COLUMNS: [(&str, i32); 15] = [
    ("Account", -20),
    ("Cluster", 10),
    ("EffectvUsage", 13),
    ("FairShare", 10),
    ("GrpTRESMins", 30),
    ("GrpTRESRaw", 30),
    ("ID", 6),
    ("LevelFS", 10),
    ("NormShares", 11),
    ("NormUsage", 11),
    ("Partition", 12),
    ("RawShares", 10),
    ("RawUsage", 11),
    ("TRESRunMins", 30),
    ("User", 10),
];

fn columns(parsed: &Parsed, fair_tree: bool) -> Result<Vec<(&'static str, i32)>> {
    let (long, mut items) = (parsed.has("long"), parsed.list("format"));
    if items.is_empty() {
        let usual = [
            ("Account,User", true),
            ("Partition", parsed.has("partition")),
            ("RawShares,NormShares,RawUsage", true),
            ("NormUsage", long),
            ("EffectvUsage,FairShare", true),
            ("LevelFS", long && fair_tree),
            ("GrpTRESMins,TRESRunMins", long),
        ];
        items = usual
            .into_iter()
            .filter(|(_, shown)| *shown)
            .flat_map(|(names, _)| names.split(','))
            .map(str::to_owned)
            .collect();
    }
    let column = |item: &String| {
        let (name, width) = name_and_width(item);
        let found = COLUMNS
            .iter()
            .find(|(known, _)| begins(known, name))
            .ok_or_else(|| Error::Worded(format!("sshare: error: Invalid field requested: \"{name}\"")))?;
        Ok((found.0, width.unwrap_or(found.1)))
    };
    items.iter().map(column).collect()
}

/// Slurm drops decimals, and then turns to an exponent, to keep a number within its column.
fn fraction(number: f64, width: Option<usize>) -> String {
    let full = format!("{number:.6}");
    let Some(width) = width.filter(|width| full.len() > *width && *width > 0) else { return full };
    let spelled = format!("{number:.*e}", width.saturating_sub(6));
    let (digits, exponent) = spelled.split_once('e').unwrap_or((&spelled, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

fn minutes(shares: &Shares, seconds: &[f64]) -> String {
    let entries = shares
        .tres
        .iter()
        .enumerate()
        .map(|(index, name)| format!("{name}={}", (seconds.get(index).unwrap_or(&0.0) / 60.0) as u64));
    entries.collect::<Vec<_>>().join(",")
}

/// The figure of a column that has one for this row.
fn figure(shares: &Shares, row: &ShareRow, name: &str) -> Option<f64> {
    let (standing, fair_tree) = (&row.standing, shares.algorithm == Algorithm::FairTree);
    match name {
        "NormShares" => Some(standing.norm_shares),
        "NormUsage" if standing.depth > 0 => Some(standing.norm_usage),
        "EffectvUsage" => Some(standing.effective_usage),
        "FairShare" if !fair_tree || standing.association.key.is_user() => Some(standing.factor),
        "LevelFS" if fair_tree && standing.depth > 0 && standing.association.shares.is_some() => {
            Some(standing.level_factor())
        }
        _ => None,
    }
}

fn text(shares: &Shares, position: usize, indent: usize, name: &str, room: Option<usize>) -> String {
    let row = &shares.rows[position];
    let (standing, association) = (&row.standing, &row.standing.association);
    match name {
        "Account" => format!("{:indent$}{}", "", association.key.account),
        "Cluster" => shares.cluster.clone(),
        "User" => association.key.user.clone(),
        "Partition" => association.key.partition.clone(),
        "ID" => (position + 1).to_string(),
        "RawShares" if position == 0 => String::new(),
        "RawShares" => association.shares.map_or("parent".to_owned(), |shares| shares.to_string()),
        "RawUsage" => (standing.usage as u64).to_string(),
        "GrpTRESMins" => association.options.get("grptresmins").cloned().unwrap_or_default(),
        "GrpTRESRaw" => minutes(shares, &row.decayed_tres),
        "TRESRunMins" => minutes(shares, &row.remaining_tres),
        _ => figure(shares, row, name).map(|number| fraction(number, room)).unwrap_or_default(),
    }
}

fn json(shares: &Shares, position: usize, row: &ShareRow) -> serde_json::Value {
    let (standing, key) = (&row.standing, &row.standing.association.key);
    let wrapped = |number: Option<f64>| {
        serde_json::json!({
            "set": number.is_some_and(f64::is_finite),
            "infinite": number.is_some_and(f64::is_infinite),
            "number": number.filter(|number| number.is_finite()).unwrap_or(0.0),
        })
    };
    let of = |name| wrapped(figure(shares, row, name));
    serde_json::json!({
        "id": position + 1,
        "cluster": shares.cluster,
        "name": if key.is_user() { &key.user } else { &key.account },
        "parent": standing.association.parent,
        "partition": key.partition,
        "shares_normalized": of("NormShares"),
        "shares": wrapped(standing.association.shares.map(f64::from)),
        "effective_usage": of("EffectvUsage"),
        "usage_normalized": of("NormUsage"),
        "usage": standing.usage as u64,
        "fairshare": { "factor": of("FairShare"), "level": of("LevelFS") },
        "type": [if key.is_user() { "USER" } else { "ASSOCIATION" }],
    })
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let parsed = options::parse("sshare", OPTIONS, arguments, Operands::Anywhere)?;
    if let Some(status) = layout::answer_about("sshare", "sshare [OPTIONS]", OPTIONS, &parsed)? {
        return Ok(status);
    }
    if parsed.has("helpformat") {
        return layout::print(layout::field_list(COLUMNS.iter().map(|(name, _)| *name), 17));
    }
    if let Some(operand) = parsed.operands.first().filter(|_| !parsed.has("Users")) {
        return Err(Error::Worded(format!(
            "sshare: error: Unknown argument: {operand}; to see a user, write -u {operand}"
        )));
    }
    let about = client.about()?;
    let at = parsed.last("at").map(|text| past_time(&about, text)).transpose()?;
    let mut users = parsed.list("users");
    users.extend(parsed.operands.iter().flat_map(|names| names.split(',')).map(str::to_owned));
    let everyone = parsed.has("all") || users.iter().any(|user| user == "-1");
    users.extend(users.is_empty().then(|| about.user.clone()));
    let (accounts, named) = (parsed.list("accounts"), parsed.list("clusters"));
    let clusters = if named.iter().any(|name| name == "all") { about.clusters.clone() } else { named };
    let wants = |name| columns(&parsed, true).map(|columns| columns.iter().any(|(shown, _)| *shown == name));
    let detail = Detail { remaining_tres: wants("TRESRunMins")?, decayed_tres: wants("GrpTRESRaw")? };
    let is_wanted = |key: &AssociationKey| {
        let by_user = if key.is_user() { everyone || users.contains(&key.user) } else { !parsed.has("Users") };
        by_user && (accounts.is_empty() || accounts.iter().any(|account| account.eq_ignore_ascii_case(&key.account)))
    };

    let (mut layout, mut objects) = (Layout::new(&parsed), Vec::new());
    for cluster in clusters.iter().cloned().map(Some).chain(clusters.is_empty().then_some(None)) {
        let shares = client.ask(Request::Shares { cluster: cluster.clone(), at, detail }, |reply| {
            if let Reply::Shares(shares) = reply { Some(shares) } else { None }
        })?;
        if parsed.has("verbose") {
            eprintln!(
                "sshare: {:?} on {} at {}",
                shares.algorithm,
                shares.cluster,
                about.zone.format(at.unwrap_or(about.now))
            );
        }
        let is_shown: Vec<bool> = shares.rows.iter().map(|row| is_wanted(&row.standing.association.key)).collect();
        let shown = shares.rows.iter().enumerate().filter(|(position, _)| is_shown[*position]);
        if parsed.has("json") {
            objects.extend(shown.map(|(position, row)| json(&shares, position, row)));
            continue;
        }
        let columns = columns(&parsed, shares.algorithm == Algorithm::FairTree)?;
        cluster.into_iter().for_each(|name| layout.line(&format!("CLUSTER: {name}")));
        layout.header(columns.iter().copied());
        let mut indents = vec![0; shares.rows.len()];
        for (position, ShareRow { standing, .. }) in shown {
            // A row is indented only below rows that are shown.
            indents[position] = if position > 0 && is_shown[standing.above] { indents[standing.above] + 1 } else { 0 };
            for (name, width) in &columns {
                let room = (!layout.is_parsable()).then_some(width.unsigned_abs() as usize);
                let text = text(&shares, position, indents[position], name, room);
                layout.cell(
                    &text,
                    if matches!(*name, "RawUsage" | "RawShares" | "ID") { Overflow::Spill } else { Overflow::Mark },
                );
            }
            layout.stream()?;
        }
    }
    if parsed.has("json") {
        layout.line(&serde_json::json!({ "shares": { "shares": objects }, "errors": [], "warnings": [] }).to_string());
    }
    layout.flush().map(|()| 0)
}
