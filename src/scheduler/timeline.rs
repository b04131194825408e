//! What each node has free, from now on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::machine::{Closures, Machine, Room};
use super::shape::{Placement, Shape};
use crate::model::{Period, Seconds, Timestamp};

/// Where the hold of a running job begins.
const LONG_AGO: Timestamp = Timestamp(i64::MIN);

pub(super) fn until(end: Timestamp) -> Period {
    Period { start: LONG_AGO, end }
}

pub(super) fn window(start: Timestamp, length: Seconds) -> Period {
    Period { start, end: start + length }
}

struct Profile {
    /// From each time until the next, this much is free.
    steps: Vec<(Timestamp, Room)>,
    /// Where bookings begin. Only there does the free room shrink.
    dips: Vec<Timestamp>,
}

impl Profile {
    #[inline]
    fn step_at(&self, time: Timestamp) -> usize {
        match self.steps.get(1) {
            Some((second, _)) if *second <= time => self.steps.partition_point(|(from, _)| *from <= time) - 1,
            _ => 0,
        }
    }

    fn split(&mut self, time: Timestamp) -> usize {
        let index = self.step_at(time);
        if self.steps[index].0 == time {
            return index;
        }
        self.steps.insert(index + 1, (time, self.steps[index].1));
        index + 1
    }

    fn add(&mut self, period: Period, amount: Room) {
        if period.start >= period.end {
            return;
        }
        let (first, after) = (self.split(period.start), self.split(period.end));
        self.steps[first..after].iter_mut().for_each(|(_, free)| *free = *free + amount);
        for edge in [after, first] {
            if edge > 0 && self.steps[edge].1 == self.steps[edge - 1].1 {
                self.steps.remove(edge);
            }
        }
    }

    /// The least that is free from a time within this step until `end`.
    #[inline]
    fn free_through(&self, step: usize, end: Timestamp) -> Room {
        let (start, mut least) = self.steps[step];
        // A pool has thousands of steps and few dips; a node that is booked whole runs out at its next step.
        if self.dips.len() * 8 < self.steps.len() {
            let dips = self.dips.iter().filter(|dip| start < **dip && **dip < end);
            return dips.fold(least, |least, dip| least.zip(self.steps[self.step_at(*dip)].1, i64::min));
        }
        for (_, free) in self.steps[step + 1..].iter().take_while(|(from, _)| *from < end) {
            if least.cpus <= 0 {
                break;
            }
            least = least.zip(*free, i64::min);
        }
        least
    }
}

pub(super) struct Timeline {
    profiles: Vec<Profile>,
    /// The bookings to take back once a plan is made, since the next one starts afresh.
    pencilled: Vec<(usize, Period, Room)>,
    pub idle_cpus: i64,
}

impl Timeline {
    pub fn new(machine: &Machine) -> Self {
        let profiles =
            machine.nodes.iter().map(|node| Profile { steps: vec![(LONG_AGO, node.size)], dips: Vec::new() });
        Self { profiles: profiles.collect(), pencilled: Vec::new(), idle_cpus: machine.cpus }
    }

    /// Takes room for a running job; a negative amount gives it back.
    pub fn hold(&mut self, node: usize, end: Timestamp, room: Room) {
        self.idle_cpus -= room.cpus;
        self.profiles[node].add(until(end), -room);
    }

    /// Takes room until [`Timeline::erase_to`]; a negative amount supposes that a running job is gone by then.
    pub fn pencil(&mut self, node: usize, period: Period, room: Room) {
        self.profiles[node].add(period, -room);
        if room.cpus > 0 {
            self.profiles[node].dips.push(period.start);
        }
        self.pencilled.push((node, period, room));
    }

    pub fn pencil_reservations(&mut self, machine: &Machine, closures: &Closures) {
        for reservation in closures.reservations.values() {
            for node in machine.named(&reservation.nodes).unwrap_or_default() {
                self.pencil(node, reservation.period, machine.nodes[node].size);
            }
        }
    }

    pub fn mark(&self) -> usize {
        self.pencilled.len()
    }

    pub fn erase_to(&mut self, mark: usize) {
        for (node, period, room) in self.pencilled.drain(mark..).rev() {
            self.profiles[node].add(period, room);
            if room.cpus > 0 {
                self.profiles[node].dips.pop();
            }
        }
    }

    /// What running jobs leave, whatever is booked.
    pub fn idle(&self, node: usize) -> Room {
        self.profiles[node].steps[0].1
    }

    pub fn place(&self, machine: &Machine, shape: &Shape, period: Period) -> Option<Placement> {
        shape.place(machine, |node| self.free(machine, node, period))
    }

    pub fn has_room(&self, machine: &Machine, placement: &Placement, period: Period) -> bool {
        placement.iter().all(|slot| self.free(machine, slot.node, period).zip(slot.room, i64::min) == slot.room)
    }

    #[inline]
    fn free(&self, machine: &Machine, node: usize, period: Period) -> Room {
        let profile = &self.profiles[node];
        if machine.nodes[node].drained {
            Room::default()
        } else {
            profile.free_through(profile.step_at(period.start), period.end)
        }
    }

    /// The first time from `from` on at which the shape fits for the whole length.
    pub fn earliest(
        &self,
        machine: &Machine,
        shape: &Shape,
        from: Timestamp,
        length: Seconds,
    ) -> Option<(Timestamp, Placement)> {
        let least = shape.least_cpus_on_a_node();
        // The first of a node's steps, from this one on and up to `latest`, at which it could take any task: when, and
        // how many.
        let opening = |at: usize, first: usize, latest: Timestamp| {
            let (node, profile) = (&machine.nodes[shape.nodes[at]], &self.profiles[shape.nodes[at]]);
            let steps = (first..).zip(&profile.steps[first..]).take_while(|(_, (start, _))| *start <= latest);
            let mut steps = steps.filter(|(_, (_, free))| !node.drained && free.cpus >= least);
            steps.find_map(|(step, (start, _))| {
                let start = from.max(*start);
                let free = Some(profile.free_through(step, start + length)).filter(|free| free.cpus >= least)?;
                let tasks = shape.tasks_on(node, free);
                (tasks > 0).then_some(Reverse((start, at, step, tasks)))
            })
        };
        let first_opening = |at: usize, latest| opening(at, self.profiles[shape.nodes[at]].step_at(from), latest);
        if shape.max_nodes == 1 && shape.required.is_empty() {
            let sooner = |best, at| first_opening(at, best).map_or(best, |Reverse((start, ..))| start);
            let start =
                Some((0..shape.nodes.len()).fold(Timestamp::MAX, sooner)).filter(|start| *start < Timestamp::MAX)?;
            return Some((start, self.place(machine, shape, window(start, length))?));
        }
        let mut openings: BinaryHeap<_> =
            (0..shape.nodes.len()).filter_map(|at| first_opening(at, Timestamp::MAX)).collect();
        // A node can take no more tasks than it could at its last opening, so these are upper bounds.
        let (mut bounds, mut tasks, mut usable) = (vec![0; shape.nodes.len()], 0, 0);
        while let Some(Reverse((start, at, step, more))) = openings.pop() {
            let before = std::mem::replace(&mut bounds[at], more);
            (tasks, usable) = (tasks + more - before, usable + i64::from(before == 0));
            openings.extend(opening(at, step + 1, Timestamp::MAX));
            let last_of_its_time = openings.peek().is_none_or(|Reverse((time, ..))| *time > start);
            if last_of_its_time && tasks >= shape.tasks && usable >= shape.min_nodes {
                if let Some(placement) = self.place(machine, shape, window(start, length)) {
                    return Some((start, placement));
                }
                for (bound, &node) in bounds.iter_mut().zip(&shape.nodes).filter(|(bound, _)| **bound > 0) {
                    *bound = shape.tasks_on(&machine.nodes[node], self.free(machine, node, window(start, length)));
                }
                (tasks, usable) = (bounds.iter().sum(), bounds.iter().filter(|bound| **bound > 0).count() as i64);
            }
        }
        None
    }
}
