//! Closing nodes to jobs: drains and reservations.

use super::job::Stopping;
use super::machine::{Closures, Drain, Reservation};
use super::{Job, Refusal, Scheduler};
use crate::model::{State, hostlist};

impl Scheduler {
    pub fn closures(&self) -> &Closures {
        &self.closures
    }

    pub fn set_closures(&mut self, closures: Closures) {
        self.machine.nodes.iter_mut().for_each(|node| node.drained = closures.drains.contains_key(&node.name));
        (self.closures, self.unplanned) = (closures, true);
    }

    /// The names in a host list, or in `ALL`, if the cluster has them all.
    fn known_nodes(&self, list: &str) -> Result<Vec<String>, Refusal> {
        let all = list.eq_ignore_ascii_case("all").then(|| (0..self.machine.nodes.len()).collect());
        let nodes = all.or_else(|| self.machine.named(list)).filter(|nodes: &Vec<usize>| !nodes.is_empty());
        let nodes = nodes.ok_or_else(Refusal::unknown_node)?;
        Ok(nodes.into_iter().map(|node| self.machine.nodes[node].name.clone()).collect())
    }

    /// Closes nodes to new jobs, or with `None` opens them again.
    pub fn drain(&mut self, list: &str, drain: Option<Drain>) -> Result<(), Refusal> {
        let (names, mut closures) = (self.known_nodes(list)?, self.closures.clone());
        closures.drains.retain(|name, _| !names.contains(name));
        closures.drains.extend(names.iter().filter_map(|name| Some((name.clone(), drain.clone()?))));
        self.set_closures(closures);
        let on_them = |job: &&Job| {
            job.live_run()
                .is_some_and(|run| run.stopping.is_none() && run.shares.iter().any(|share| names.contains(&share.node)))
        };
        let ended = self.running().filter(on_them).filter(|_| drain.as_ref().is_some_and(|drain| drain.down));
        for (number, requeue) in Vec::from_iter(ended.map(|job| (job.number, job.may_requeue()))) {
            self.stop(number, Stopping { state: State::NodeFail, requeue, asked: false });
        }
        Ok(())
    }

    /// Makes or replaces a reservation, or with `None` deletes it.
    pub fn reserve(&mut self, name: &str, reservation: Option<Reservation>) -> Result<(), Refusal> {
        let invalid = |help| Refusal::new("Requested reservation is invalid", help);
        match reservation {
            Some(Reservation { period, .. }) if period.end <= period.start.max(self.now) => {
                return Err(invalid("it must end after its start, and in the future"));
            }
            Some(Reservation { nodes, period }) => {
                let nodes = hostlist::compress(&self.known_nodes(&nodes)?);
                self.closures.reservations.insert(name.to_owned(), Reservation { nodes, period });
            }
            None if self.closures.reservations.remove(name).is_some() => {}
            None => return Err(invalid("`scontrol show reservation` lists them")),
        }
        self.unplanned = true;
        Ok(())
    }
}
