//! Reads `sacctmgr dump` and `sacctmgr -P show qos`.

use super::accounts::{Association, AssociationKey, Options, Qos, ROOT};
use crate::model::{Error, Result};

/// How a dump spells `Fairshare=parent`.
const PARENT_SHARES: &str = "2147483647";

/// Options that `show qos` abbreviates and `dump` spells out.
const LONG_NAMES: [(&str, &str); 10] = [
    ("maxtresperuser", "maxtrespu"),
    ("maxjobsperuser", "maxjobspu"),
    ("maxsubmitjobsperuser", "maxsubmitpu"),
    ("maxtresperaccount", "maxtrespa"),
    ("maxjobsperaccount", "maxjobspa"),
    ("maxsubmitjobsperaccount", "maxsubmitpa"),
    ("maxtresperjob", "maxtres"),
    ("maxwalldurationperjob", "maxwall"),
    ("maxsubmitjobs", "maxsubmit"),
    ("grpsubmitjobs", "grpsubmit"),
];

#[derive(Debug, Default)]
pub struct Export {
    pub cluster: Option<String>,
    pub associations: Vec<Association>,
    pub qos: Vec<Qos>,
}

pub fn option_name(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    LONG_NAMES.iter().find(|(long, _)| *long == name).map_or(name, |(_, short)| (*short).to_owned())
}

pub fn parse_shares(text: &str) -> Result<Option<u32>> {
    if text == PARENT_SHARES || text.eq_ignore_ascii_case("parent") {
        return Ok(None);
    }
    text.parse()
        .map(Some)
        .map_err(|_| Error::input(format!("Fairshare is {text:?}"), "write a whole number, or parent"))
}

pub fn parse(text: &str, name: &str) -> Result<Export> {
    let lines = text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let mut export = Export::default();
    let (mut parent, mut header) = (ROOT.to_owned(), None);
    for (position, (index, line)) in lines.enumerate() {
        let read = match &header {
            None if position == 0 && line.contains('|') && !line.contains(" - ") => {
                header = Some(line.split('|').map(option_name).collect::<Vec<_>>());
                Ok(())
            }
            Some(header) => qos_row(header, line).map(|qos| export.qos.push(qos)),
            None => dump_line(line, &mut parent, &mut export),
        };
        read.map_err(|error| error.at(format!("{name}:{}", index + 1)))?;
    }
    if export.associations.is_empty() && export.qos.is_empty() {
        return Err(unknown_format("there are no accounts and no QOS").at(name));
    }
    Ok(export)
}

fn unknown_format(problem: impl std::fmt::Display) -> Error {
    Error::input(problem, "give the output of `sacctmgr dump CLUSTER file=FILE` or of `sacctmgr -P show qos`")
}

fn qos_row(header: &[String], line: &str) -> Result<Qos> {
    let cells: Vec<&str> = line.split('|').map(str::trim).collect();
    if cells.len() != header.len() {
        return Err(unknown_format(format!("the row has {} cells, and the header {}", cells.len(), header.len())));
    }
    let mut options: Options = header
        .iter()
        .zip(cells)
        .filter(|(_, cell)| !cell.is_empty())
        .map(|(key, cell)| (key.clone(), cell.to_owned()))
        .collect();
    checked_qos(options.remove("name").ok_or_else(|| unknown_format("the row has no Name"))?, options)
}

fn checked_qos(name: String, options: Options) -> Result<Qos> {
    match options.get("usagefactor") {
        Some(factor) if !factor.parse::<f64>().is_ok_and(|factor| factor.is_finite() && factor >= 0.0) => {
            Err(Error::input(format!("UsageFactor is {factor:?}"), "write a number such as 1.0"))
        }
        _ => Ok(Qos { name, options }),
    }
}

fn dump_line(line: &str, parent: &mut String, export: &mut Export) -> Result<()> {
    let (kind, rest) =
        line.split_once('-').ok_or_else(|| unknown_format("the line is not of the form KIND - 'NAME':OPTION=VALUE"))?;
    let mut quote = None;
    let unquoted_colon = |c: char| {
        if matches!(c, '\'' | '"') && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        c == ':' && quote.is_none()
    };
    let unquote = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
    let mut parts = rest.split(unquoted_colon);
    let name = unquote(parts.next().unwrap_or_default());
    let (mut options, mut last) = (Options::new(), String::new());
    for part in parts {
        match part.split_once('=').filter(|(key, _)| {
            key.starts_with(|c: char| c.is_ascii_uppercase())
                || !options.get(&last).is_some_and(|value| value.ends_with("gpu"))
        }) {
            Some((key, value)) => {
                last = option_name(key);
                options.insert(last.clone(), unquote(value));
            }
            // An unquoted value may hold colons: a time, or a typed GPU.
            None => options.entry(last.clone()).or_default().extend([":", part]),
        }
    }
    let key = match kind.trim().to_ascii_lowercase().as_str() {
        _ if name.is_empty() => return Err(unknown_format("the name is missing")),
        "qos" => return checked_qos(name, options).map(|qos| export.qos.push(qos)),
        "parent" => {
            *parent = name;
            return Ok(());
        }
        "cluster" => {
            export.cluster = Some(name);
            AssociationKey::new(ROOT, "")
        }
        "account" => AssociationKey::new(&name, ""),
        "user" => AssociationKey {
            account: parent.clone(),
            user: name,
            partition: options.remove("partition").unwrap_or_default(),
        },
        other => return Err(unknown_format(format!("{other:?} is not Cluster, Parent, Account, User or QOS"))),
    };
    let shares = options.remove("fairshare").map_or(Ok(Some(1)), |shares| parse_shares(&shares))?;
    let parent = if key.account == ROOT && !key.is_user() { String::new() } else { parent.clone() };
    export.associations.push(Association { key, parent, shares, options });
    Ok(())
}
