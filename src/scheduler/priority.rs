//! Slurm's multifactor priority.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::shape::Shape;
use super::terms::Choice;
use super::{Job, Rank, Scheduler, Spec, members};
use crate::model::{Seconds, Tres, tres};
use crate::site::accounts::Association;
use crate::site::settings::Priority as Weights;

/// How stale the ages in the queue's order may get.
const RERANK_EVERY: Seconds = Seconds::MINUTE;

/// Each from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Factors {
    pub age: f64,
    pub association: f64,
    pub fairshare: f64,
    pub job_size: f64,
    pub partition: f64,
    pub qos: f64,
    pub brevity: f64,
    /// Only the resources that have a weight.
    pub tres: Vec<(String, f64)>,
}

impl Factors {
    /// Each factor's name, and its part of the priority.
    pub fn weighed(&self, weights: &Weights) -> [(&'static str, f64); 8] {
        [
            ("time waited", self.age * f64::from(weights.age)),
            ("account's priority", self.association * f64::from(weights.association)),
            ("fair-share", self.fairshare * f64::from(weights.fairshare)),
            ("job size", self.job_size * f64::from(weights.job_size)),
            ("partition", self.partition * f64::from(weights.partition)),
            ("QOS", self.qos * f64::from(weights.qos)),
            ("being likely to end soon", self.brevity * f64::from(weights.brevity)),
            ("resources asked for", self.tres.iter().map(|(name, factor)| weights.tres.of(name) * factor).sum()),
        ]
    }

    pub fn points(&self, weights: &Weights) -> f64 {
        self.weighed(weights).iter().map(|(_, points)| points).sum()
    }
}

impl Spec {
    /// The factors' points, less what its owner and the site take off.
    pub fn adjusted(&self, points: f64) -> f64 {
        (points + self.site_factor as f64 - f64::from(self.nice) - f64::from(self.penalty)).max(1.0)
    }
}

fn part_of(value: f64, whole: f64) -> f64 {
    if whole > 0.0 { (value / whole).clamp(0.0, 1.0) } else { 0.0 }
}

impl Scheduler {
    /// Those that do not change while a job waits.
    pub(super) fn fixed_factors(
        &self,
        spec: &Spec,
        index: usize,
        chain: &[&Association],
        shape: &Shape,
        requested: &Tres,
    ) -> Factors {
        let (cluster, capacity) = (&self.policy.cluster, &self.machine.pools[index].capacity);
        let of = |amounts: &Tres, name: &str| amounts.get(name).unwrap_or(0) as f64;
        let size = part_of(of(&shape.least, tres::NODE), self.machine.nodes.len() as f64)
            .midpoint(part_of(of(&shape.least, tres::CPU), self.machine.cpus as f64));
        let top_partition = cluster.partitions.iter().map(|partition| partition.priority_factor).max().unwrap_or(0);
        let association = chain.iter().find_map(|above| members::priority_in(&above.options));
        let qos = members::find_qos(&self.policy, &spec.qos).and_then(|qos| members::priority_in(&qos.options));
        let weighed = cluster.priority.tres.iter().filter(|(name, _)| of(requested, name) > 0.0);
        Factors {
            association: part_of(association.unwrap_or(0.0), self.members.top_association_priority),
            job_size: if cluster.priority.favor_small { 1.0 - size } else { size },
            partition: part_of(cluster.partitions[index].priority_factor.into(), top_partition.into()),
            qos: part_of(qos.unwrap_or(0.0), self.members.top_qos_priority),
            tres: weighed
                .map(|(name, _)| (name.to_owned(), part_of(of(requested, name), of(capacity, name))))
                .collect(),
            ..Factors::default()
        }
    }

    /// The two factors that change while a job waits.
    fn moving_factors(&self, job: &Job, choice: &Choice) -> Factors {
        let waited = job.eligible.map_or(0, |since| (self.now - since).0);
        Factors {
            age: part_of(waited as f64, self.policy.cluster.priority.max_age.0 as f64),
            fairshare: self.fairshare.of(&choice.association),
            ..Factors::default()
        }
    }

    pub(super) fn factors(&self, job: &Job, choice: &Choice) -> Factors {
        let Factors { age, fairshare, .. } = self.moving_factors(job, choice);
        Factors { age, fairshare, ..choice.factors.clone() }
    }

    pub(super) fn rank(&self, job: &Job, choice: &Choice) -> Rank {
        let moving = self.moving_factors(job, choice).points(&self.policy.cluster.priority);
        let points = job.spec.adjusted(choice.points + moving);
        Rank {
            tier: Reverse(choice.tier),
            priority: Reverse(points as u32),
            submit: job.submit,
            id: (job.submission(), job.task.map_or(0, |task| task.index)),
            choice: choice.partition as u16,
        }
    }

    pub(super) fn ranks_are_stale(&self) -> bool {
        self.ranked_at.is_none_or(|then| self.policy.cluster.priority.age > 0 && self.now - then >= RERANK_EVERY)
    }

    pub(super) fn rerank(&mut self) {
        if !self.ranks_are_stale() {
            return;
        }
        self.ranked_at = Some(self.now);
        let (mut ranked, mut jobs) = (Vec::with_capacity(self.queue.len()), std::mem::take(&mut self.jobs));
        for (old, waiting) in std::mem::take(&mut self.queue) {
            let Some(entry) = jobs.get_mut(&waiting.number) else { continue };
            let new = self.rank(&entry.job, &waiting.choice);
            entry.ranks.iter_mut().filter(|rank| **rank == old).for_each(|rank| *rank = new);
            ranked.push((new, waiting));
        }
        self.jobs = jobs;
        self.queue = ranked.into_iter().collect();
    }
}
