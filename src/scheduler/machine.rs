//! The nodes and partitions, and the times at which nodes are closed to jobs.

use std::collections::BTreeMap;
use std::ops::{Add, Neg, Range};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::job::Share;
use crate::model::{Period, Timestamp, Tres, hostlist, tres};
use crate::site::Cluster;
use crate::site::hardware::{NodeGroup, UNTYPED_GPU};
use crate::site::scheduling::MAX_GPU_MODELS;

/// An amount of one node. Cards are counted by model, in the order of the node's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Room {
    pub cpus: i64,
    pub memory_mib: i64,
    pub cards: [i32; MAX_GPU_MODELS],
}

impl Room {
    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            cpus: combine(self.cpus, other.cpus),
            memory_mib: combine(self.memory_mib, other.memory_mib),
            cards: std::array::from_fn(|model| combine(self.cards[model].into(), other.cards[model].into()) as i32),
        }
    }
}

impl Add for Room {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, i64::wrapping_add)
    }
}

impl Neg for Room {
    type Output = Self;
    fn neg(self) -> Self {
        Self::default().zip(self, i64::wrapping_sub)
    }
}

pub(super) struct Node {
    pub name: String,
    /// Its place among the settings' node groups.
    pub group: usize,
    pub threads: i64,
    pub size: Room,
    pub models: Vec<String>,
    pub busy_cards: Vec<bool>,
    pub drained: bool,
}

impl Node {
    fn new(name: String, group: usize, settings: &NodeGroup) -> Self {
        let mut size = Room { cpus: settings.cpus.into(), memory_mib: settings.memory.mib(), ..Room::default() };
        size.cards.iter_mut().zip(settings.gpus.values()).for_each(|(slot, cards)| *slot = (*cards).min(1024) as i32);
        Self {
            name,
            group,
            threads: settings.threads_per_core.max(1).into(),
            size,
            models: settings.gpus.keys().take(MAX_GPU_MODELS).cloned().collect(),
            busy_cards: vec![false; size.cards.iter().sum::<i32>() as usize],
            drained: false,
        }
    }

    /// The numbers of one model's cards.
    fn cards_of(&self, model: usize) -> Range<u32> {
        let first = self.size.cards[..model].iter().sum::<i32>() as u32;
        first..first + self.size.cards[model] as u32
    }

    pub fn share(&self, tasks: i64, room: Room) -> Share {
        let free = |model| self.cards_of(model).filter(|card| !self.busy_cards[*card as usize]);
        let cards = (0..MAX_GPU_MODELS).flat_map(|model| free(model).take(room.cards[model] as usize)).collect();
        Share { node: self.name.clone(), tasks, cpus: room.cpus, memory_mib: room.memory_mib, cards }
    }

    fn room_of(&self, share: &Share) -> Room {
        let count = |model| share.cards.iter().filter(|card| self.cards_of(model).contains(card)).count() as i32;
        Room { cpus: share.cpus, memory_mib: share.memory_mib, cards: std::array::from_fn(count) }
    }
}

pub(super) struct Pool {
    /// Plain nodes come first, so that the ones with cards or more memory stay free for the jobs that need them.
    pub nodes: Vec<usize>,
    pub capacity: Tres,
}

pub(super) struct Machine {
    pub nodes: Vec<Node>,
    pub by_name: HashMap<String, usize>,
    /// One for each partition.
    pub pools: Vec<Pool>,
    pub cpus: i64,
}

impl Machine {
    pub fn new(cluster: &Cluster) -> Self {
        let mut machine = Self { nodes: Vec::new(), by_name: HashMap::default(), pools: Vec::new(), cpus: 0 };
        for (index, group) in cluster.nodes.iter().enumerate() {
            for name in group.hosts() {
                if *machine.by_name.entry(name.clone()).or_insert(machine.nodes.len()) == machine.nodes.len() {
                    machine.cpus += i64::from(group.cpus);
                    machine.nodes.push(Node::new(name, index, group));
                }
            }
        }
        for partition in &cluster.partitions {
            let names = hostlist::expand(&partition.nodes).unwrap_or_default();
            let mut nodes: Vec<usize> = names.iter().filter_map(|name| machine.by_name.get(name).copied()).collect();
            nodes
                .sort_by_key(|&node| (machine.nodes[node].busy_cards.len(), machine.nodes[node].size.memory_mib, node));
            nodes.dedup();
            let capacity = machine.tres(nodes.iter().map(|&node| (node, machine.nodes[node].size)));
            machine.pools.push(Pool { nodes, capacity });
        }
        machine
    }

    pub fn tres(&self, rooms: impl Iterator<Item = (usize, Room)>) -> Tres {
        let (mut total, mut nodes, mut sum) = (Tres::default(), 0, Room::default());
        for (node, room) in rooms {
            (nodes, sum) = (nodes + 1, sum + room);
            for (model, cards) in self.nodes[node].models.iter().zip(room.cards).filter(|(_, cards)| *cards > 0) {
                let typed = (model != UNTYPED_GPU).then(|| format!("{}{model}", tres::TYPED_GPU));
                for name in typed.into_iter().chain([tres::GPU.to_owned()]) {
                    *total.0.entry(name).or_default() += i64::from(cards);
                }
            }
        }
        total.set(tres::NODE, nodes);
        total.set(tres::CPU, sum.cpus);
        total.set(tres::MEM, sum.memory_mib);
        total
    }

    /// The nodes of a host list, or `None` if one is unknown.
    pub fn named(&self, list: &str) -> Option<Vec<usize>> {
        hostlist::expand(list)?.iter().map(|name| self.by_name.get(name).copied()).collect()
    }

    pub fn host_list(&self, nodes: impl Iterator<Item = usize>) -> String {
        hostlist::compress(&nodes.map(|node| self.nodes[node].name.as_str()).collect::<Vec<_>>())
    }

    /// Leaves out nodes that the settings no longer have.
    pub fn rooms<'a>(&'a self, shares: &'a [Share]) -> impl Iterator<Item = (usize, Room)> + 'a {
        shares
            .iter()
            .filter_map(|share| self.by_name.get(&share.node).map(|&node| (node, self.nodes[node].room_of(share))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    pub by: String,
    pub since: Timestamp,
    /// Its running jobs were ended too.
    pub down: bool,
}

/// Maintenance: no job starts on these nodes that could still be running then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// A host list.
    pub nodes: String,
    pub period: Period,
}

sparse! {
    pub struct Closures {
        /// By node.
        pub drains: BTreeMap<String, Drain>,
        /// By name.
        pub reservations: BTreeMap<String, Reservation>,
    }
}
