//! A cluster's nodes and partitions.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::faults;
use super::scheduling::{CpuOnlyJobs, Limits};
use crate::model::weights::Weights;
use crate::model::{Bytes, Seconds, Tres, hostlist, tres};

/// The model of a card whose kind the site does not name.
pub const UNTYPED_GPU: &str = "gpu";

/// Nodes that are alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    /// A host list.
    pub names: String,
    /// CPUs as the scheduler counts them: hardware threads, where there are any.
    pub cpus: u32,
    #[serde(default = "one")]
    pub sockets: u32,
    #[serde(default = "one")]
    pub threads_per_core: u32,
    pub memory: Bytes,
    /// Cards by model.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gpus: BTreeMap<String, u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

fn one() -> u32 {
    1
}

impl NodeGroup {
    pub fn new(names: &str, cpus: u32, memory: Bytes) -> Self {
        let (names, gpus) = (names.to_owned(), BTreeMap::new());
        Self { names, cpus, sockets: 1, threads_per_core: 1, memory, gpus, features: Vec::new() }
    }

    pub fn cards(&self) -> u32 {
        self.gpus.values().sum()
    }

    pub fn cores(&self) -> f64 {
        f64::from(self.cpus) / f64::from(self.threads_per_core)
    }

    pub fn hosts(&self) -> Vec<String> {
        hostlist::expand(&self.names).unwrap_or_default()
    }
}

/// Finds the kind of a node.
pub struct Inventory<'a> {
    by_name: foldhash::HashMap<String, &'a NodeGroup>,
    /// The kind of each partition's first node.
    by_partition: foldhash::HashMap<&'a str, &'a NodeGroup>,
}

impl<'a> Inventory<'a> {
    pub fn of(cluster: &'a super::Cluster) -> Self {
        let by_name: foldhash::HashMap<_, _> =
            cluster.nodes.iter().flat_map(|group| group.hosts().into_iter().map(move |host| (host, group))).collect();
        let first = |partition: &'a Partition| {
            Some((partition.name.as_str(), *by_name.get(&hostlist::first(&partition.nodes))?))
        };
        Self { by_partition: cluster.partitions.iter().filter_map(first).collect(), by_name }
    }

    pub fn node(&self, name: &str) -> Option<&'a NodeGroup> {
        self.by_name.get(name).copied()
    }

    /// Of the first node of a host list, or else of the partition.
    pub fn typical(&self, nodes: Option<&str>, partition: Option<&str>) -> Option<&'a NodeGroup> {
        nodes.and_then(|list| self.node(&hostlist::first(list))).or_else(|| self.by_partition.get(partition?).copied())
    }
}

/// Everything that these nodes have.
pub fn capacity(groups: &[NodeGroup]) -> Tres {
    let mut total = Tres::default();
    for group in groups {
        let nodes = group.hosts().len() as i64;
        let mut add = |name: &str, each: i64| total.set(name, total.get(name).unwrap_or(0) + each * nodes);
        add(tres::NODE, 1);
        add(tres::CPU, group.cpus.into());
        add(tres::MEM, group.memory.mib());
        for (model, cards) in &group.gpus {
            add(tres::GPU, (*cards).into());
            if model != UNTYPED_GPU {
                add(&format!("{}{model}", tres::TYPED_GPU), (*cards).into());
            }
        }
    }
    total
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    pub name: String,
    /// A host list.
    pub nodes: String,
    pub default: bool,
    pub whole_node: bool,
    /// Every job gets all of its nodes' memory, whatever it asks for.
    pub ignore_memory: bool,
    pub default_time: Option<Seconds>,
    pub max_time: Option<Seconds>,
    pub default_memory_per_cpu: Option<Bytes>,
    pub priority_factor: u32,
    pub priority_tier: u32,
    pub cpu_only_jobs: CpuOnlyJobs,
    /// A quality of service whose limits apply to every job here.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub qos: String,
    /// Empty lets every account in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_accounts: Vec<String>,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
    /// In place of `limits`, for accounts that hold an award.
    pub award_limits: Option<Limits>,
    #[serde(skip_serializing_if = "Weights::is_empty")]
    pub billing_weights: Weights,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_billing_weights: Vec<EarlierWeights>,
}

impl Partition {
    /// The most nodes that any job may have.
    pub fn most_nodes(&self) -> Option<u32> {
        self.award_limits.as_ref().unwrap_or(&self.limits).nodes_per_job
    }
}

/// The weights of jobs that started before a date.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EarlierWeights {
    pub until: NaiveDate,
    pub weights: Weights,
}

pub(super) fn check(cluster: &super::Cluster) -> Result<(), String> {
    let hosts = |key: &str, list: &str| {
        hostlist::expand(list).ok_or_else(|| format!("{key} is {list:?}; write a host list like c[01-40],gpu1"))
    };
    let mut seen = foldhash::HashSet::default();
    faults::each("node", &cluster.nodes, |group, _| {
        if let Some(host) = hosts("names", &group.names)?.into_iter().find_map(|host| seen.replace(host)) {
            return Err(format!("names overlap: {host} is there twice; give each node to one [[cluster.node]]"));
        }
        faults::first([
            (group.cpus == 0, "cpus must be at least 1"),
            (group.threads_per_core == 0, "threads_per_core must be at least 1"),
        ])
    })?;
    faults::each("partition", &cluster.partitions, |partition, _| hosts("nodes", &partition.nodes).map(drop))
}
