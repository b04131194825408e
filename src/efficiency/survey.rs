//! Every run of a period, judged and summed by family, in three passes over the jobs and one over the samples.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;

use super::case::Case;
use super::cost::Cost;
use super::family::{self, Key};
use super::rules::{Finding, Judge};
use super::sizing::{self, MEMORY_SPAN, Needs};
use crate::db::Connection;
use crate::model::samples::{Subject, Track};
use crate::model::{Field, FieldSet, Period, Record, Result, Seconds, State, Summary, Tally, Timestamp};
use crate::site::waste::Rule;
use crate::site::{Cluster, Settings};
use crate::store::samples::{self, Wanted};
use crate::store::{Slice, Snapshot};
use crate::telemetry::Observed;
use crate::telemetry::matching::{Holding, Matcher, Terms};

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
    fn of(job: &Record, case: &Case, finding: Option<Finding>) -> Self {
        let (hours, memory) = (case.hours(), case.asked.memory.unwrap_or_default().exact_mib());
        let ratio = |part: Option<f64>, held: f64| part.map(|part| Ratio(part * held, held)).unwrap_or_default();
        let limit = case.asked.time.unwrap_or_default().0 as f64;
        let is_short = finding.as_ref().is_some_and(|finding| finding.rule == Rule::ShortJobs);
        let blame = |finding: Finding| {
            let examples = vec![(case.end, job.text(Field::JobId).unwrap_or_default().to_owned())];
            (finding.rule, Blame { finding, jobs: 1, examples, case: *case })
        };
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
            blames: finding.map(blame).into_iter().collect(),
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
    /// What [`Survey::sort`] gave its runs.
    pub tag: String,
    pub needs: Needs,
    pub sums: Sums,
}

pub struct Survey<'a> {
    pub snapshot: &'a Snapshot,
    pub db: &'a Connection,
    /// A run belongs to the period in which it ended, or was last known to be running.
    pub period: Period,
    pub now: Timestamp,
    /// Leaves a run out, or gives it a tag that keeps it apart from the rest of its family.
    pub sort: &'a (dyn for<'j> Fn(&'j Record, Option<Rule>) -> Option<&'j str> + Sync),
}

pub fn terms(settings: &Settings, cluster: &Cluster) -> Terms {
    Terms {
        max_gap: settings.telemetry.max_gap,
        idle_below_percent: 100.0 * cluster.waste.idle_gpu,
        idle_for: cluster.waste.idle_gpu_for,
    }
}

impl Survey<'_> {
    /// By the slice's position and the run's in it.
    fn observe(&self, judge: &Judge<'_>, slices: &[&Slice]) -> Result<HashMap<(usize, usize), Observed>> {
        let cluster = judge.examiner.cluster;
        let Some(sampled) = samples::span(self.db, &cluster.name)? else { return Ok(HashMap::default()) };
        let (now, period) = (self.now, self.period);
        let of_slice = |(index, slice): (usize, &&Slice)| {
            let mut found = Vec::new();
            slice.each_job(Holding::FIELDS, |position, job| {
                let held = crate::model::Run::presumed(job, now).map(|run| run.held);
                if held.is_some_and(|held| period.contains(held.end) && held.within(sampled).length() > Seconds(0)) {
                    found.extend(
                        Holding::of(job, cluster, &judge.examiner.inventory, now)
                            .map(|holding| ((index, position), holding)),
                    );
                }
            })?;
            Ok(found)
        };
        let found = slices
            .par_iter()
            .enumerate()
            .filter(|(_, slice)| slice.part.may_touch(sampled))
            .map(of_slice)
            .collect::<Result<Vec<_>>>()?;
        let (places, holdings): (Vec<_>, Vec<_>) = found.into_iter().flatten().unzip();
        let observed = Matcher::new(&holdings).observe(
            (self.snapshot, self.db, &cluster.name),
            &Subject::ALL,
            terms(self.snapshot.settings(), cluster),
        )?;
        Ok(observed.into_iter().map(|(holding, observed)| (places[holding], observed)).collect())
    }

    /// What the families have needed up to the end of the period.
    pub fn needs(&self, cluster: &Cluster) -> Result<Tally<Needs>> {
        let start = self.period.start.min(self.period.end.min(self.now) - MEMORY_SPAN);
        sizing::gather(self.snapshot, &cluster.name, Period { start, ..self.period })
    }

    pub fn families(&self, cluster: &Cluster) -> Result<Vec<Family>> {
        self.families_given(cluster, &self.needs(cluster)?)
    }

    pub fn families_given(&self, cluster: &Cluster, needs: &Tally<Needs>) -> Result<Vec<Family>> {
        let (judge, slices) =
            (Judge::new(self.snapshot.settings(), cluster, self.now), self.snapshot.slices(&cluster.name, self.period));
        let (observed, sort, period) = (self.observe(&judge, &slices)?, self.sort, self.period);
        let named = FieldSet::of(&[Field::JobId, Field::RawId, Field::Account, Field::Qos, Field::Submit]);
        let fields = judge.examiner.fields().with(family::FIELDS).with(named);
        let of_slice = |(index, slice): (usize, &&Slice)| {
            let (mut sums, mut key) = (Tally::<Sums>::default(), Key::default());
            slice.each_job(fields, |position, job| {
                if job.time(Field::End).is_some_and(|end| end < period.start) {
                    return;
                }
                let Some(case) =
                    judge.examiner.case(job, observed.get(&(index, position))).filter(|case| period.contains(case.end))
                else {
                    return;
                };
                let names = key.of(job);
                let finding = judge.judge(job, &case, || needs.get(names).cloned().unwrap_or_default());
                if let Some(tag) = sort(job, finding.as_ref().map(|finding| finding.rule)) {
                    sums.entry(names.into_iter().chain([job.text(Field::Account).unwrap_or_default(), tag]))
                        .absorb(Sums::of(job, &case, finding));
                }
            })?;
            Ok(sums)
        };
        let mut all = Tally::default();
        for batch in slices.iter().enumerate().collect::<Vec<_>>().chunks(16) {
            batch
                .par_iter()
                .copied()
                .map(of_slice)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .for_each(|sums| all.absorb(sums));
        }
        let family = |(names, sums): (Vec<String>, Sums)| {
            let [user, name, size, account, tag] = <[String; 5]>::try_from(names).ok()?;
            let seen = sums.blames.values().map(|blame| &blame.case).chain([&sums.latest]);
            let recorded = needs.get([user.as_str(), &name, &size]).cloned().unwrap_or_default();
            let needs = seen.fold(recorded, |needs, case| needs.with_seen(case));
            Some(Family { cluster: cluster.name.clone(), user, account, name, tag, needs, sums })
        };
        let mut families: Vec<Family> = all.into_sorted().filter_map(family).collect();
        families.chunk_by_mut(|a, b| a.user == b.user).for_each(|own| keep_only_patterns(own, cluster));
        families.extend(self.on_login_nodes(cluster)?);
        Ok(families)
    }

    fn on_login_nodes(&self, cluster: &Cluster) -> Result<Vec<Family>> {
        let (rules, period, mut found) =
            (&cluster.waste, self.period, BTreeMap::<(String, String, String), Sums>::new());
        let of_day = |track: Track| {
            let points = track.within(period);
            let cpu_seconds: f64 =
                points.iter().filter_map(|point| Some(point.busy.get()? * f64::from(point.seconds))).sum();
            let (end, memory_used) =
                (points.last()?.time, points.iter().filter_map(|point| point.memory_mib.size()).max());
            let is_heavy = cpu_seconds > rules.login_cpu_time.0 as f64 || memory_used > Some(rules.login_memory);
            let case = Case { end, seconds: Seconds(cpu_seconds as i64), memory_used, ..Case::default() };
            (is_heavy && !rules.login_allowed.contains(&track.origin.label) && !rules.off.contains(&Rule::LoginNode))
                .then_some((track.origin, case))
        };
        let wanted = Wanted { cluster: &cluster.name, subject: Subject::Login, period, nodes: None };
        self.snapshot.samples(
            self.db,
            wanted,
            |tracks| Ok(tracks.into_iter().filter_map(of_day).collect::<Vec<_>>()),
            |days| {
                for (origin, case) in days {
                    let mut stand_in = Record::default();
                    stand_in.set_text(Field::User, &origin.user);
                    stand_in.set_text(Field::JobId, &origin.node);
                    stand_in.set_time(Field::Submit, case.end);
                    if let Some(tag) = (self.sort)(&stand_in, Some(Rule::LoginNode))
                        .filter(|_| self.snapshot.scope().covers(&stand_in))
                    {
                        let finding = Finding { rule: Rule::LoginNode, cost: Cost::default(), smaller_gpu: None };
                        let sums = Sums { jobs: 0, hours: 0.0, ..Sums::of(&stand_in, &case, Some(finding)) };
                        found
                            .entry((origin.user, origin.label.replace(char::is_control, " "), tag.to_owned()))
                            .or_default()
                            .absorb(sums);
                    }
                }
            },
        )?;
        let family = |((user, name, tag), sums)| Family {
            cluster: cluster.name.clone(),
            user,
            account: String::new(),
            name,
            tag,
            needs: Needs::default(),
            sums,
        };
        Ok(found.into_iter().map(family).collect())
    }
}

/// One user's short and failed runs count only as a pattern: a flood within a day, or failures that no success has followed.
fn keep_only_patterns(families: &mut [Family], cluster: &Cluster) {
    let mut short_by_day = HashMap::<i64, u64>::default();
    families
        .iter()
        .flat_map(|family| &family.sums.short_by_day)
        .for_each(|(day, jobs)| *short_by_day.entry(*day).or_default() += jobs);
    for of_name in families.chunk_by_mut(|a, b| a.name == b.name) {
        let last_completed = of_name.iter().map(|family| family.sums.last_completed).max().unwrap_or_default();
        let failures = [Rule::OutOfMemory, Rule::Timeouts].map(|rule| {
            let blames = || of_name.iter().filter_map(|family| family.sums.blames.get(&rule));
            let (failed, all) = (
                blames().map(|blame| blame.jobs).sum::<u64>(),
                of_name.iter().map(|family| family.sums.jobs).sum::<u64>(),
            );
            (
                rule,
                failed >= cluster.waste.repeated_failures
                    && 2 * failed >= all
                    && blames().any(|blame| blame.case.end > last_completed),
            )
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
