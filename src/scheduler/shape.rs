//! A request in the terms of one partition, and how it is laid over nodes.

use std::sync::Arc;

use foldhash::HashMap;

use super::job::{Memory, Need, Per};
use super::machine::{Machine, Node, Room};
use crate::model::Tres;

/// Shapes that have been worked out, by partition, so that jobs which ask alike share one.
pub(super) type Shapes = HashMap<(usize, Need), Arc<Shape>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub node: usize,
    pub tasks: i64,
    pub room: Room,
}

/// In the order of the nodes.
pub(super) type Placement = Vec<Slot>;

#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    /// The nodes that it may use, the preferred ones first.
    pub nodes: Vec<usize>,
    /// Ascending.
    pub required: Vec<usize>,
    pub min_nodes: i64,
    pub max_nodes: i64,
    pub tasks: i64,
    pub tasks_per_node: i64,
    /// What a node must take, for the others to be able to take the rest.
    pub least_tasks_on_a_node: i64,
    pub cpus_per_task: i64,
    /// `None` is a share of the node's memory in proportion to the CPUs.
    pub memory: Option<Memory>,
    pub model: Option<String>,
    /// The most cards on any node, besides those of its tasks.
    pub cards_per_node: i64,
    pub cards_per_task: i64,
    /// Less than `cards_per_node` on every node, where the count does not divide evenly.
    pub cards_in_all: Option<i64>,
    pub exclusive: bool,
    /// What it gets on an empty cluster.
    pub least: Tres,
    pub least_cores: i64,
}

fn divide_up(amount: i64, parts: i64) -> i64 {
    (amount + parts.max(1) - 1) / parts.max(1)
}

impl Shape {
    pub fn new(machine: &Machine, need: &Need, nodes: Vec<usize>, required: Vec<usize>) -> Self {
        let count = |given: Option<u32>| given.map(|count| i64::from(count.max(1)));
        let model = need.gpus.as_ref().and_then(|gpus| gpus.model.clone());
        let mut shape = Self { nodes, model, memory: need.memory, exclusive: need.exclusive, ..Self::default() };
        let cards = |per| need.gpus.as_ref().filter(|gpus| gpus.per == per).map_or(0, |gpus| i64::from(gpus.count));
        let (fewest, most) = need.nodes.map_or((1, i64::MAX), |(fewest, most)| (fewest.max(1).into(), most.into()));
        let (tasks, per_node) = (count(need.tasks), count(need.tasks_per_node));
        let fullest =
            shape.nodes.iter().map(|&node| shape.cards_on(&machine.nodes[node], machine.nodes[node].size)).max();
        shape.min_nodes = fewest
            .min(tasks.unwrap_or(i64::MAX))
            .max(required.len() as i64)
            .max(divide_up(cards(Per::Job), fullest.unwrap_or(0)).min(most))
            .max(tasks.zip(per_node).map_or(1, |(tasks, each)| divide_up(tasks, each).min(most)));
        shape.tasks = tasks.unwrap_or(shape.min_nodes * per_node.unwrap_or(1)).max(shape.min_nodes);
        shape.tasks_per_node = per_node.unwrap_or(shape.tasks);
        let fixed = tasks.is_none() || per_node.is_some() || cards(Per::Job) > 0;
        shape.max_nodes = if fixed { shape.min_nodes } else { most.clamp(shape.min_nodes, shape.tasks) };
        shape.cards_per_task = cards(Per::Task);
        shape.cards_per_node = cards(Per::Node) + divide_up(cards(Per::Job), shape.min_nodes);
        shape.cards_in_all = Some(cards(Per::Job)).filter(|cards| *cards > 0);
        let cards_a_task = shape.cards_per_task + divide_up(shape.cards_per_node * shape.min_nodes, shape.tasks);
        let by_cards = count(need.cpus_per_gpu).map(|each| (each * cards_a_task).max(1));
        shape.cpus_per_task = count(need.cpus_per_task).or(by_cards).unwrap_or(1);
        let largest = shape.nodes.iter().map(|&node| machine.nodes[node].size.cpus).max().unwrap_or(0);
        let on_others = (shape.max_nodes - 1).saturating_mul(shape.tasks_per_node.min(largest / shape.cpus_per_task));
        shape.least_tasks_on_a_node = (shape.tasks - on_others).max(1);
        shape.required = required;
        shape
    }

    pub fn cpus(&self) -> i64 {
        self.tasks * self.cpus_per_task
    }

    /// A node with fewer free is of no use to it.
    pub fn least_cpus_on_a_node(&self) -> i64 {
        self.least_tasks_on_a_node * self.cpus_per_task
    }

    pub fn has_gpus(&self) -> bool {
        self.cards_per_node + self.cards_per_task > 0
    }

    /// The same tasks, with no memory or cards.
    pub fn cpus_alone(&self) -> Self {
        Self {
            memory: Some(Memory::PerCpu(0)),
            cards_per_node: 0,
            cards_per_task: 0,
            cards_in_all: None,
            ..self.clone()
        }
    }

    fn takes(&self, model: &str) -> bool {
        self.model.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(model))
    }

    fn cards_on(&self, node: &Node, free: Room) -> i64 {
        node.models
            .iter()
            .zip(free.cards)
            .filter(|(model, _)| self.takes(model))
            .map(|(_, cards)| i64::from(cards.max(0)))
            .sum()
    }

    /// CPUs are given out in whole cores.
    fn cpus_for(&self, node: &Node, tasks: i64) -> i64 {
        match node.threads {
            _ if self.exclusive => node.size.cpus,
            1 => tasks * self.cpus_per_task,
            threads => divide_up(tasks * self.cpus_per_task, threads) * threads,
        }
    }

    fn memory_for(&self, node: &Node, tasks: i64, cards: i64) -> i64 {
        let (all, cpus) = (node.size.memory_mib, self.cpus_for(node, tasks));
        match self.memory {
            None => all * cpus / node.size.cpus,
            Some(Memory::PerNode(0)) => all,
            Some(Memory::PerNode(mib)) => mib,
            Some(Memory::PerCpu(mib)) if self.exclusive => (mib * cpus).min(all).max(mib * tasks * self.cpus_per_task),
            Some(Memory::PerCpu(mib)) => mib * cpus,
            Some(Memory::PerGpu(mib)) => mib * cards.max(1),
        }
    }

    /// How many of its tasks fit in this much of the node, or 0 if too few to be of use.
    #[inline]
    pub fn tasks_on(&self, node: &Node, free: Room) -> i64 {
        let least = self.least_tasks_on_a_node;
        if free.cpus < self.least_cpus_on_a_node() || least > self.tasks_per_node {
            return 0;
        }
        let cards = if self.has_gpus() { self.cards_on(node, free) } else { 0 };
        let fits = |tasks: i64| {
            let wanted = self.cards_per_node + self.cards_per_task * tasks;
            wanted <= cards
                && self.cpus_for(node, tasks) <= free.cpus
                && self.memory_for(node, tasks, wanted) <= free.memory_mib
        };
        if !fits(least) {
            return 0;
        }
        if self.max_nodes == 1 {
            return least;
        }
        let (mut fitting, mut too_many) = (least, self.tasks_per_node.min(free.cpus / self.cpus_per_task) + 1);
        let mut guess = too_many - 1;
        while guess > fitting {
            if fits(guess) {
                fitting = guess
            } else {
                too_many = guess
            }
            guess = (fitting + too_many) / 2;
        }
        fitting
    }

    pub fn place(&self, machine: &Machine, free: impl Fn(usize) -> Room) -> Option<Placement> {
        let least = self.least_cpus_on_a_node();
        let offer = |&node: &usize| {
            let room = Some(free(node)).filter(|room| room.cpus >= least)?;
            let tasks = self.tasks_on(&machine.nodes[node], room);
            (tasks > 0).then_some(Slot { node, tasks, room })
        };
        let mut slots: Placement = self.required.iter().map(offer).collect::<Option<_>>()?;
        let offers = self.nodes.iter().filter(|node| self.required.binary_search(node).is_err()).filter_map(offer);
        let tightness = |slot: &Slot| {
            let node = &machine.nodes[slot.node];
            (node.busy_cards.len(), node.size.memory_mib, slot.room.cpus, slot.node)
        };
        let mut others =
            if self.max_nodes == 1 { Vec::from_iter(offers.min_by_key(tightness)) } else { offers.collect() };
        let mut tasks: i64 = slots.iter().map(|slot| slot.tasks).sum();
        let mut sorted = false;
        while tasks < self.tasks || (slots.len() as i64) < self.min_nodes {
            // The last node is the one that it fills best; any before it are the roomiest.
            let last = (slots.len() as i64 + 1 >= self.min_nodes
                && (!sorted || others.last()?.tasks + tasks >= self.tasks))
                .then(|| {
                    let enough = others.iter().enumerate().filter(|(_, slot)| tasks + slot.tasks >= self.tasks);
                    enough.min_by_key(|(_, slot)| tightness(slot))
                })
                .flatten();
            let slot = match last {
                Some((at, _)) => others.swap_remove(at),
                None if sorted => others.pop()?,
                None => {
                    others.reverse();
                    others.sort_by_key(|slot| slot.tasks);
                    sorted = true;
                    others.pop()?
                }
            };
            tasks += slot.tasks;
            slots.push(slot);
        }
        if slots.len() as i64 > self.max_nodes {
            return None;
        }
        slots.sort_unstable_by_key(|slot| slot.node);
        self.deal_tasks(&mut slots);
        let spare = self.cards_in_all.map_or(0, |all| self.cards_per_node * slots.len() as i64 - all);
        for (from_end, slot) in slots.iter_mut().rev().enumerate() {
            let cards = self.cards_per_node + self.cards_per_task * slot.tasks - i64::from((from_end as i64) < spare);
            slot.room = self.room_for(&machine.nodes[slot.node], slot, cards);
        }
        Some(slots)
    }

    /// Turns each slot's most tasks into its part of the job's, as evenly as they allow.
    fn deal_tasks(&self, slots: &mut [Slot]) {
        let mut by_size: Vec<&mut Slot> = slots.iter_mut().rev().collect();
        by_size.sort_by_key(|slot| slot.tasks);
        let (mut left, count) = (self.tasks, by_size.len());
        for (dealt, slot) in by_size.into_iter().enumerate() {
            slot.tasks = slot.tasks.min(left / (count - dealt) as i64);
            left -= slot.tasks;
        }
    }

    fn room_for(&self, node: &Node, offer: &Slot, mut cards: i64) -> Room {
        let memory_mib = self.memory_for(node, offer.tasks, cards);
        let mut room = Room { cpus: self.cpus_for(node, offer.tasks), memory_mib, ..Room::default() };
        for (slot, _) in node.models.iter().enumerate().filter(|(_, model)| self.takes(model)) {
            room.cards[slot] = cards.min(offer.room.cards[slot].max(0).into()) as i32;
            cards -= i64::from(room.cards[slot]);
        }
        room
    }
}

pub(super) fn cores(machine: &Machine, placement: &[Slot]) -> i64 {
    placement.iter().map(|slot| slot.room.cpus / machine.nodes[slot.node].threads).sum()
}

pub(super) fn rooms(placement: &[Slot]) -> impl Iterator<Item = (usize, Room)> {
    placement.iter().map(|slot| (slot.node, slot.room))
}
