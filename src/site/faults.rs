//! Wording a mistake in the settings: its line, its key, and what to write instead.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use crate::model::Error;
use crate::model::error::nearest;

const REFERENCE: &str = "docs/settings.md lists every setting";
const WHOLE_NUMBER: &str = "write a whole number, 0 or more, with no quotes";
const DATE: &str = "write a date in quotes, like \"2026-09-01\"";

const CLUSTER_TABLES: [&str; 8] = ["node", "partition", "priority", "fairshare", "measures", "queue", "waste", "slurm"];

/// Words in the messages of serde and chrono, each with its remedy.
const REMEDIES: [(&str, &str); 15] = [
    ("expected a string", "put the value in quotes"),
    ("must be quoted", "put the value in quotes"),
    ("expected a boolean", "write true or false, with no quotes"),
    ("map, expected a sequence", "there may be several, so write its heading in double brackets, like [[cluster]]"),
    ("expected a sequence", "write a list, in square brackets"),
    ("expected u", WHOLE_NUMBER),
    ("expected i64", WHOLE_NUMBER),
    ("expected f64", "write a number, with no quotes"),
    ("weekday", "write days like \"Mon\""),
    ("duplicate key", "it may stand only once; remove a repeated key, or move a repeated table's keys into the first"),
    ("date string", DATE),
    ("input contains invalid characters", DATE),
    ("input is out of range", DATE),
    ("premature end of input", DATE),
    ("trailing input", DATE),
];

/// A key or an item of a list, as it is written in the file.
struct Place {
    /// Such as `cluster.0.node.2.cpus`.
    path: String,
    key: Range<usize>,
    value: Range<usize>,
}

fn add_places(prefix: &str, value: &DeValue<'_>, places: &mut Vec<Place>) {
    let keys = value.as_table().into_iter().flatten().map(|(key, value)| (key.to_string(), key.span(), value));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (name, key, value) in keys.chain(items.map(|(index, item)| (index.to_string(), item.span(), item))) {
        let path = format!("{prefix}{name}");
        add_places(&format!("{path}."), value.get_ref(), places);
        places.push(Place { path, key, value: value.span() });
    }
}

/// Each comes before the tables and lists that hold it.
fn places(text: &str) -> Vec<Place> {
    let mut places = Vec::new();
    add_places("", &DeValue::Table(DeTable::parse_recoverable(text).0.into_inner()), &mut places);
    places
}

/// The line tells which item of a list is meant.
fn without_positions(path: &str) -> String {
    path.split('.').filter(|part| part.parse::<usize>().is_err()).collect::<Vec<_>>().join(".")
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// For a file that could not be read as settings.
pub fn unreadable(text: &str, error: &toml::de::Error) -> Error {
    let (message, span) = (error.message(), error.span().unwrap_or_default());
    // serde lists the wrong word first and the valid ones after it, each between backticks.
    let mut words = message.split('`').skip(1).step_by(2);
    let meant = words.next().and_then(|wrong| nearest(wrong, words)).map(|meant| format!("did you mean `{meant}`?"));
    let of_cluster = message.strip_prefix("unknown field `").and_then(|rest| rest.split('`').next());
    let of_cluster = of_cluster.filter(|table| CLUSTER_TABLES.contains(table) && message.contains("`cluster`"));
    let meant = of_cluster.map(|table| format!("it belongs to a cluster; write `cluster.{table}`")).or(meant);
    let remedy = REMEDIES.iter().find(|(sign, _)| message.contains(sign)).map_or(REFERENCE, |(_, remedy)| remedy);
    let line = line_at(text, span.start);
    let is_in = |range: &Range<usize>| range.start <= span.start && span.end <= range.end;
    let problem = match places(text).iter().find(|place| is_in(&place.key) || is_in(&place.value)) {
        _ if span.is_empty() && message.starts_with("missing field") => message.to_owned(),
        Some(place) => format!("line {line}: {}: {message}", without_positions(&place.path)),
        None => format!("line {line}: {}: {message}", text.lines().nth(line - 1).unwrap_or_default().trim()),
    };
    Error::input(problem, meant.as_deref().unwrap_or(remedy))
}

/// For a value that was read and then refused. `problem` begins with the path of its key. If that key is not in the
/// file, the line is that of the table in which it belongs.
pub fn refused(text: &str, problem: &str) -> Error {
    let (path, rest) = problem.split_once(' ').unwrap_or((problem, ""));
    let holds = |place: &&Place| format!("{path}.").starts_with(&format!("{}.", place.path));
    let line = places(text).iter().find(holds).map(|place| format!("line {}: ", line_at(text, place.key.start)));
    Error::input(format!("{}{} {rest}", line.unwrap_or_default(), without_positions(path)), REFERENCE)
}

/// The first of these problems that is so.
pub fn first<'a>(problems: impl IntoIterator<Item = (bool, &'a str)>) -> Result<(), String> {
    problems.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, problem)| Err(problem.to_owned()))
}

/// Checks each item of the list at `path`, given those before it, and puts the item's path before a problem.
pub fn each<'a, T>(
    path: &str,
    items: &'a [T],
    mut check: impl FnMut(&'a T, &'a [T]) -> Result<(), String>,
) -> Result<(), String> {
    let mut numbered = items.iter().enumerate();
    numbered.try_for_each(|(at, item)| check(item, &items[..at]).map_err(|problem| format!("{path}.{at}.{problem}")))
}

#[cfg(test)]
mod tests {
    use crate::site::Settings;

    const GOOD: &str = r#"timezone = "UTC"
[fees]
prorate = "day"
prices.faculty = "300"
[[cluster]]
name = "a"
[[cluster]]
name = "b"
[[cluster.node]]
names = "n[1-4]"
cpus = 8
memory = "8G"
[[cluster.node]]
names = "n5"
cpus = 2
memory = "4G"
"#;

    #[test]
    fn a_mistake_gets_its_line_its_key_and_a_remedy() {
        let rates = "[[billing.rate]]\nper = 'gpu-hour'\nprice = '1'\n\
                     [[billing.rate]]\nper = 'node-hour'\nprice = '-1'\n[fees]";
        let proxy = "[server]\nproxies = ['127.0.0.1']\nuser_header = 'X-User'\n[fees]";
        Settings::parse(GOOD).unwrap();
        for (good, bad, place, remedy) in [
            ("prorate", "prorat", "line 3: fees.prorat: ", "did you mean `prorate`?"),
            ("[fees]", "[fess]", "line 2: fess: ", "did you mean `fees`?"),
            ("[fees]", "[waste]\n[fees]", "line 2: waste: ", "`cluster.waste`"),
            ("[fees]", "[fees]\n[fees]", "line 3: ", "into the first"),
            ("\"day\"", "\"days\"", "line 3: fees.prorate: ", "did you mean `day`?"),
            ("\"day\"", "day", "line 3: fees.prorate: ", "in quotes"),
            ("UTC", "America/Toronot", "line 1: timezone: ", "America/Toronto"),
            ("cpus = 2", "cpus = \"2\"", "line 15: cluster.node.cpus: ", "a whole number"),
            ("\"300\"", "300.5", "line 4: fees.prices.faculty: ", "in quotes"),
            ("[fees]", "[billing]\nstart = '1 May'\n[fees]", "line 3: billing.start: ", "2026-09-01"),
            ("memory = \"4G\"", "", "line 13: cluster.node: ", "`memory`"),
            ("cpus = 2", "cpus = 0", "line 15: cluster.node.cpus ", "at least 1"),
            ("\"300\"", "\"-300\"", "line 4: fees.prices.faculty ", "below zero"),
            ("n5", "n[4-5]", "line 14: cluster.node.names ", "n4 is there twice"),
            ("\"b\"", "\"a\"", "line 8: cluster.name ", "used twice"),
            ("[fees]", rates, "line 7: billing.rate.price ", "from 0"),
            ("[fees]", "[mail]\ntransport = 'smtp'\n[fees]", "line 2: mail.from ", "must be set"),
            ("[fees]", proxy, "line 4: server.user_header ", "proxy_secret_file"),
        ] {
            let message = Settings::parse(&GOOD.replace(good, bad)).unwrap_err().to_string();
            assert!(message.starts_with(place) && message.contains(remedy), "{bad}: {message}");
        }
    }
}
