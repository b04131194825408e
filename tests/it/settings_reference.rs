//! docs/settings.md against the settings that are really read.

use std::collections::{BTreeMap, BTreeSet};

use coreyear::site::Settings;
use serde_json::Value;

/// One of every table, with only the keys that it cannot do without.
const BARE: &str = r#"
timezone = "UTC"
billing.rate = [{ per = "core-hour", price = "1" }]
telemetry.prometheus = [{ url = "http://localhost" }]
[[cluster]]
name = "a"
node = [{ names = "n", cpus = 1, memory = "1G" }]
measures = { rgu_bundle = { cores = 1, memory = "1G" }, earlier = [{ rgu_bundle = { cores = 1, memory = "1G" } }] }
slurm = {}
waste.penalty = { points = 1, after_digests = 1 }
queue.core_cap = { quiet = 1, busy = 1, grace = "0" }
queue.oversize = { factor = 1, penalty = 1 }
queue.debugjob = { partition = "p", most_nodes = 1, time_on_one_node = "0", time_on_most_nodes = "0" }
[[cluster.partition]]
award_limits = {}
earlier_billing_weights = [{ until = "2026-01-01", weights = "CPU=1" }]
"#;

/// The bare settings, with one more key. A list of tables stands for its first.
fn read_with(path: &[String], value: toml::Value) -> Result<Value, String> {
    let mut whole = toml::Value::Table(toml::from_str(BARE).unwrap());
    let mut place = &mut whole;
    for name in path {
        let table = if place.is_array() { &mut place[0] } else { place };
        let table = table.as_table_mut().ok_or("not a table")?;
        place = table.entry(name).or_insert(toml::Table::new().into());
    }
    *place = value;
    let settings: Settings = toml::from_str(&toml::to_string(&whole).unwrap()).map_err(|e| e.message().to_owned())?;
    Ok(serde_json::to_value(settings).unwrap())
}

/// Every key at or below a path. A table lists its keys when it refuses one, and anything else is a key itself.
fn keys_at(path: &[String]) -> Vec<String> {
    let below = |name: &str| [path, &[name.to_owned()]].concat();
    let refusal = read_with(&below("?"), 0.into()).err().filter(|refusal| refusal.starts_with("unknown field"));
    let Some(refusal) = refusal else { return vec![path.join(".")] };
    let names = refusal.split('`').skip(3).step_by(2);
    // Earlier measures have the type of the present ones, and so could nest for ever.
    names
        .filter(|name| *name != "earlier" || !path.contains(&(*name).to_owned()))
        .flat_map(|name| keys_at(&below(name)))
        .collect()
}

fn quoted(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

/// Each key's path, and its default: a value, `none` or `required`.
fn documented() -> BTreeMap<String, String> {
    let page = std::fs::read_to_string(crate::support::project("docs/settings.md")).unwrap();
    let mut keys = BTreeMap::new();
    for section in page.split("\n## Environment").next().unwrap().split("\n### ").skip(1) {
        let heading = quoted(section.lines().next().unwrap());
        let mut tables: Vec<String> =
            heading.iter().map(|table| format!("{}.", table.trim_matches(['[', ']']))).collect();
        tables.extend(tables.is_empty().then(String::new));
        for row in section.lines().filter(|line| line.starts_with("| `")) {
            let cells: Vec<&str> = row.split(" | ").collect();
            for (index, key) in quoted(cells[0]).into_iter().enumerate() {
                let default = quoted(cells[1]).get(index).copied().unwrap_or(cells[1].trim_end_matches([' ', '|']));
                keys.extend(tables.iter().map(|table| (format!("{table}{key}"), default.to_owned())));
            }
        }
    }
    keys
}

#[test]
fn the_reference_has_every_key_and_no_other() {
    let (real, listed): (BTreeSet<_>, BTreeSet<_>) =
        (keys_at(&[]).into_iter().collect(), documented().into_keys().collect());
    assert_eq!(Vec::from_iter(real.difference(&listed)), Vec::<&String>::new(), "docs/settings.md lacks these");
    assert_eq!(Vec::from_iter(listed.difference(&real)), Vec::<&String>::new(), "there are no such settings");
}

#[test]
fn the_references_defaults_are_the_real_ones() {
    let bare = read_with(&["timezone".to_owned()], "UTC".into()).unwrap();
    for (key, default) in documented().into_iter().filter(|(_, default)| default != "required") {
        let path: Vec<String> = key.split('.').map(str::to_owned).collect();
        if default == "none" {
            let real = path.iter().fold(&bare, |table, name| &table.get(0).unwrap_or(table)[name]).to_string();
            assert!(["null", "[]", "{}", "\"\""].contains(&real.as_str()), "{key} is {real}");
        } else {
            let value = default.parse().unwrap_or_else(|_| panic!("{key}: {default} is not TOML"));
            assert!(read_with(&path, value).as_ref() == Ok(&bare), "{key} is not {default}");
        }
    }
}
