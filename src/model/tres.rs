//! Trackable resources, such as `cpu=4,mem=8G,gres/gpu:a100=2`.

use std::collections::BTreeMap;
use std::fmt;

use super::units::{Bytes, Unit, parse_scaled};

pub const CPU: &str = "cpu";
pub const MEM: &str = "mem";
pub const NODE: &str = "node";
pub const BILLING: &str = "billing";
pub const ENERGY: &str = "energy";
pub const GPU: &str = "gres/gpu";
pub const TYPED_GPU: &str = "gres/gpu:";

/// The resources that every Slurm tracks, in the order of their ids.
pub const BUILT_IN: [&str; 8] = [CPU, MEM, ENERGY, NODE, BILLING, "fs/disk", "vmem", "pages"];

/// The names and unparsed values of a list.
pub fn entries(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',').filter_map(|entry| {
        let at = entry.bytes().rposition(|byte| byte == b'=')?;
        Some((&entry[..at], &entry[at + 1..]))
    })
}

/// The count that a value stands for. Memory is counted in MiB, as Slurm counts it.
pub fn count(name: &str, value: &str) -> Option<i64> {
    if name.eq_ignore_ascii_case(MEM) {
        parse_scaled(value, Unit::Mebi).map(|bytes| Bytes(bytes).mib())
    } else {
        parse_scaled(value, Unit::Plain)
    }
}

pub fn counts(list: &str) -> impl Iterator<Item = (&str, i64)> {
    entries(list).filter_map(|(name, value)| Some((name, count(name, value)?)))
}

/// Counts by resource name. Memory is in MiB.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tres(pub BTreeMap<String, i64>);

impl Tres {
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    pub fn set(&mut self, name: &str, count: i64) {
        self.0.insert(name.to_owned(), count);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, count)| (name.as_str(), *count))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Slurm sorts whole entries as text, which puts `gres/gpu:a100=2` before `gres/gpu=2`.
pub fn join_sorted(mut entries: Vec<String>) -> String {
    entries.sort_unstable();
    entries.join(",")
}

impl fmt::Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(name, count)| {
            if name == MEM { format!("mem={}", Bytes::from_mib(count)) } else { format!("{name}={count}") }
        };
        f.pad(&join_sorted(self.iter().map(entry).collect()))
    }
}

impl std::str::FromStr for Tres {
    type Err = String;
    fn from_str(list: &str) -> Result<Self, String> {
        let parse = |entry: &str| {
            let parsed = entry
                .trim()
                .rsplit_once('=')
                .and_then(|(name, value)| Some((name.to_ascii_lowercase(), count(name, value)?)));
            parsed.ok_or_else(|| format!("{entry:?} is not a resource; write a list like cpu=8,mem=16G,gres/gpu=1"))
        };
        list.split(',').filter(|entry| !entry.is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }
}
crate::serde_as_text!(Tres);
