//! What the runs of a family add up to, and the rules that they broke.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::case::Case;
use super::cost::Cost;
use super::rules::Finding;
use super::sizing::Needs;
use crate::model::{Field, Record, Seconds, State, Summary, Timestamp};
use crate::site::Cluster;
use crate::site::waste::Rule;

const EXAMPLES: usize = 3;

/// The runs of a family that broke one rule.
#[derive(Clone, Debug)]
pub struct Blame {
    /// With the cost of them all.
    pub finding: Finding,
    pub jobs: u64,
    /// The latest few, the latest first. For a login node, its name.
    pub examples: Vec<(Timestamp, String)>,
    /// The latest.
    pub case: Case,
}

impl Blame {
    pub(super) fn of(job: &Record, case: &Case, finding: Finding) -> Self {
        let examples = vec![(case.end, job.text(Field::JobId).unwrap_or_default().to_owned())];
        Self { finding, jobs: 1, examples, case: *case }
    }
}

impl Summary for Blame {
    fn absorb(&mut self, other: Self) {
        if other.case.end > self.case.end {
            (self.case, self.finding.smaller_gpu) = (other.case, other.finding.smaller_gpu);
        }
        self.finding.cost.absorb(other.finding.cost);
        self.jobs += other.jobs;
        self.examples.extend(other.examples);
        self.examples.sort_by(|a, b| b.cmp(a));
        self.examples.dedup_by(|a, b| a.1 == b.1);
        self.examples.truncate(EXAMPLES);
    }
}

/// What was used and what was held, over the runs where both are known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ratio(f64, f64);

impl Ratio {
    pub fn value(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sums {
    pub jobs: u64,
    pub hours: f64,
    pub core_hours: f64,
    pub gpu_hours: f64,
    /// Of CPU, memory, time limit and GPU.
    pub efficiency: [Ratio; 4],
    pub latest: Case,
    last_completed: Timestamp,
    pub blames: BTreeMap<Rule, Blame>,
    short_by_day: BTreeMap<i64, u64>,
}

impl Sums {
    pub(super) fn of(job: &Record, case: &Case, finding: Option<Finding>) -> Self {
        let (hours, memory) = (case.hours(), case.asked.memory.unwrap_or_default().exact_mib());
        let ratio = |part: Option<f64>, held: f64| part.map(|part| Ratio(part * held, held)).unwrap_or_default();
        let limit = case.asked.time.unwrap_or_default().0 as f64;
        let is_short = finding.as_ref().is_some_and(|finding| finding.rule == Rule::ShortJobs);
        Self {
            jobs: 1,
            hours,
            core_hours: case.core_equivalents * hours,
            gpu_hours: case.gpus as f64 * hours,
            efficiency: [
                ratio(case.cpu_efficiency(), case.cores * hours),
                ratio(case.memory_efficiency(), memory * hours),
                ratio(case.time_efficiency(), limit * case.cores),
                ratio(case.gpu_busy, case.gpus as f64 * hours),
            ],
            latest: *case,
            last_completed: if case.state == Some(State::Completed) { case.end } else { Timestamp::EPOCH },
            blames: finding.map(|finding| (finding.rule, Blame::of(job, case, finding))).into_iter().collect(),
            short_by_day: is_short.then_some((case.end.0 / Seconds::DAY.0, 1)).into_iter().collect(),
        }
    }

    pub fn of_blame(blame: Blame) -> Self {
        Self { blames: [(blame.finding.rule, blame)].into(), ..Self::default() }
    }

    pub fn cost(&self) -> Cost {
        let mut cost = Cost::default();
        self.blames.values().for_each(|blame| cost.absorb(blame.finding.cost));
        cost
    }

    /// The dearest first.
    pub fn ranked_blames(&self) -> Vec<&Blame> {
        let mut blames: Vec<&Blame> = self.blames.values().collect();
        blames.sort_by(|a, b| a.finding.cost.rank(&b.finding.cost));
        blames
    }
}

impl Summary for Sums {
    fn absorb(&mut self, other: Self) {
        if self.jobs == 0 || other.latest.end > self.latest.end {
            self.latest = other.latest;
        }
        (self.jobs, self.hours) = (self.jobs + other.jobs, self.hours + other.hours);
        (self.core_hours, self.gpu_hours) = (self.core_hours + other.core_hours, self.gpu_hours + other.gpu_hours);
        self.efficiency
            .iter_mut()
            .zip(other.efficiency)
            .for_each(|(own, its)| *own = Ratio(own.0 + its.0, own.1 + its.1));
        self.last_completed = self.last_completed.max(other.last_completed);
        for (rule, blame) in other.blames {
            match self.blames.get_mut(&rule) {
                Some(own) => own.absorb(blame),
                None => drop(self.blames.insert(rule, blame)),
            }
        }
        other.short_by_day.into_iter().for_each(|(day, jobs)| *self.short_by_day.entry(day).or_default() += jobs);
    }
}

/// A family's runs under one account.
#[derive(Clone, Debug)]
pub struct Family {
    pub cluster: String,
    pub user: String,
    pub account: String,
    /// With `#` for its numbers. For work on a login node, the command.
    pub name: String,
    /// What the survey's `sort` gave its runs.
    pub tag: String,
    pub needs: Needs,
    pub sums: Sums,
}

/// One user's short and failed runs count only as a pattern: a flood within a day, or failures with no success since.
pub(super) fn keep_only_patterns(families: &mut [Family], cluster: &Cluster) {
    let mut short_by_day = HashMap::<i64, u64>::default();
    families
        .iter()
        .flat_map(|family| &family.sums.short_by_day)
        .for_each(|(day, jobs)| *short_by_day.entry(*day).or_default() += jobs);
    for of_name in families.chunk_by_mut(|a, b| a.name == b.name) {
        let last_completed = of_name.iter().map(|family| family.sums.last_completed).max().unwrap_or_default();
        let failures = [Rule::OutOfMemory, Rule::Timeouts].map(|rule| {
            let blames = || of_name.iter().filter_map(|family| family.sums.blames.get(&rule));
            let failed: u64 = blames().map(|blame| blame.jobs).sum();
            let all: u64 = of_name.iter().map(|family| family.sums.jobs).sum();
            let is_repeated = failed >= cluster.waste.repeated_failures && 2 * failed >= all;
            (rule, is_repeated && blames().any(|blame| blame.case.end > last_completed))
        });
        for Family { sums, .. } in of_name {
            let is_flood = sums.short_by_day.keys().any(|day| short_by_day[day] >= cluster.waste.short_jobs_per_day);
            failures
                .into_iter()
                .chain([(Rule::ShortJobs, is_flood)])
                .filter(|(_, stands)| !stands)
                .for_each(|(rule, _)| drop(sums.blames.remove(&rule)));
        }
    }
}
