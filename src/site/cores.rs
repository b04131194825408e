//! How many of Slurm's CPUs make a physical core where a job ran.

use std::collections::HashMap;

use super::Cluster;
use crate::model::{Field, FieldSet, Record, hostlist};

pub struct Threads {
    /// Both are empty when all nodes are alike.
    by_node: HashMap<String, u32>,
    by_partition: HashMap<String, u32>,
    /// The commonest among the cluster's nodes.
    usual: u32,
}

impl Default for Threads {
    fn default() -> Self {
        Self { by_node: HashMap::new(), by_partition: HashMap::new(), usual: 1 }
    }
}

fn commonest(counts: impl Iterator<Item = u32>) -> Option<u32> {
    let mut counts: Vec<u32> = counts.collect();
    counts.sort_unstable();
    counts.chunk_by(|a, b| a == b).max_by_key(|same| same.len()).map(|same| same[0])
}

impl Threads {
    pub fn of(cluster: &Cluster) -> Self {
        let first = cluster.nodes.first().map_or(1, |group| group.threads_per_core);
        if cluster.nodes.iter().all(|group| group.threads_per_core == first) {
            return Self { usual: first, ..Self::default() };
        }
        let by_node: HashMap<String, u32> = cluster
            .nodes
            .iter()
            .flat_map(|group| group.hosts().into_iter().map(|host| (host, group.threads_per_core)))
            .collect();
        let of_list =
            |list: &str| commonest(hostlist::expand(list)?.iter().filter_map(|host| by_node.get(host).copied()));
        let by_partition = cluster
            .partitions
            .iter()
            .filter_map(|partition| Some((partition.name.clone(), of_list(&partition.nodes)?)))
            .collect();
        Self { usual: commonest(by_node.values().copied()).unwrap_or(1), by_node, by_partition }
    }

    /// The fields that [`Threads::per_core`] reads.
    pub fn fields(&self) -> FieldSet {
        if self.by_node.is_empty() { FieldSet::default() } else { FieldSet::of(&[Field::NodeList, Field::Partition]) }
    }

    /// Goes by the job's first node, or else by its partition.
    pub fn per_core(&self, job: &Record) -> u32 {
        if self.by_node.is_empty() {
            return self.usual;
        }
        let of_node = job.text(Field::NodeList).and_then(|list| self.by_node.get(&hostlist::first(list)));
        of_node.or_else(|| self.by_partition.get(job.text(Field::Partition)?)).copied().unwrap_or(self.usual)
    }
}
