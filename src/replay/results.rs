//! Replays side by side with what really happened, as tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::run::Fates;
use super::{Job, Kind, World};
use crate::billing::rates::RateCard;
use crate::billing::{Month, charges, job_use};
use crate::fairshare::ShareTree;
use crate::model::{Cell, Field, Money, Record, Seconds, State, Table, Timestamp};
use crate::row;
use crate::site::accounts::AssociationKey;
use crate::site::people::People;
use crate::usage::measure::Scale;

/// A job shorter than this counts as this long in its slowdown, so that the briefest jobs do not decide the mean.
const SLOWDOWN_BOUND: Seconds = Seconds(10);
/// Each class of size is this many times the one before.
const SIZE_STEP: i64 = 8;

const RECORDED: &str = "recorded";
pub(super) const CHANGED: &str = ", changed";
const CAVEAT: &str = "A replay cannot know how people would have reacted: each job comes when it really did, and runs \
    as long. The machine starts empty, and has no outages or reservations. Compare replays with each other before \
    comparing one with the record.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum By {
    Policy,
    /// Each account's waits and share
    Group,
    Size,
    /// Each PI's charges for jobs
    Bill,
    /// How good estimates of start times were
    Start,
}

#[derive(Clone, Copy, Default)]
struct Waits {
    jobs: u64,
    waited: f64,
    longest: Seconds,
    slowdowns: f64,
    /// CPU-seconds, in all and before the last job came.
    work: f64,
    work_in_time: f64,
}

impl Waits {
    fn mean(&self) -> f64 {
        self.waited / self.jobs as f64
    }

    fn slowdown(&self) -> f64 {
        self.slowdowns / self.jobs as f64
    }
}

impl Fates<'_> {
    /// Each with its start and its CPUs.
    fn runs(&self) -> impl Iterator<Item = (&Job, &Kind, Timestamp, i64)> {
        let workload = self.world.workload;
        workload.jobs.iter().zip(&self.starts).enumerate().filter_map(|(place, (job, start))| {
            let kind = &workload.kinds[job.kind as usize];
            Some((job, kind, (*start)?, self.grown.get(&place).copied().unwrap_or(kind.cpus)))
        })
    }

    fn waits<'k, K: Ord>(&'k self, key: impl Fn(&'k Kind) -> K) -> BTreeMap<K, Waits> {
        let (mut all, last) = (BTreeMap::<K, Waits>::new(), self.world.workload.jobs.last().map(|job| job.submit));
        for (job, kind, start, cpus) in self.runs() {
            let (sums, wait) = (all.entry(key(kind)).or_default(), start - job.submit);
            (sums.jobs, sums.waited, sums.longest) =
                (sums.jobs + 1, sums.waited + wait.0 as f64, sums.longest.max(wait));
            sums.slowdowns += ((wait + job.run).0 as f64 / job.run.max(SLOWDOWN_BOUND).0 as f64).max(1.0);
            sums.work += job.run.0 as f64 * cpus as f64;
            sums.work_in_time += (last.unwrap_or(start) - start).clamp(Seconds(0), job.run).0 as f64 * cpus as f64;
        }
        all
    }

    /// A job is billed whole, on the day on which it started.
    fn bills(&self, people: &People) -> BTreeMap<String, Money> {
        let (settings, cluster) = (&self.world.settings, &self.world.policy.cluster);
        if settings.billing.rates.is_empty() {
            return BTreeMap::new();
        }
        let (card, scale) = (RateCard(&settings.billing.rates), Scale::new(cluster, settings.timezone));
        let (mut used, mut bills) = (BTreeMap::<(&str, Month, usize), i128>::new(), BTreeMap::<String, Money>::new());
        let is_charged =
            |kind: &Kind| settings.billing.charge_node_failures || kind.held.state() != Some(State::NodeFail);
        let mut held = Record::default();
        for (job, kind, start, cpus) in self.runs().filter(|(_, kind, ..)| is_charged(kind)) {
            held.clone_from(&kind.held);
            held.set_number(Field::Cpus, cpus);
            let day = settings.timezone.date(start);
            let (month, pi) =
                (Month::of(day), people.payer(&kind.spec.account, &kind.spec.user, Month::of(day).first_day()));
            job_use::each_rated(&scale, card, &cluster.name, &held, day, |rate, units| {
                *used.entry((pi, month, rate)).or_default() += units * i128::from(job.run.0);
            });
        }
        for ((pi, _, rate), quantity) in used {
            let bill = bills.entry(pi.to_owned()).or_default();
            *bill = *bill + charges::priced(charges::units(quantity), card.0[rate].free, card.0[rate].price);
        }
        bills
    }

    /// Each account's part of the shares, where whoever has jobs and no place in the tree has one.
    fn targets(&self) -> BTreeMap<String, f64> {
        let (policy, kinds) = (&self.world.policy, &self.world.workload.kinds);
        let users: Vec<_> =
            kinds.iter().map(|kind| (AssociationKey::new(&kind.spec.account, &kind.spec.user), 0.0)).collect();
        let standings = ShareTree::new(policy.accounts.clone(), &users, &policy.cluster.fairshare).standings;
        let mut parts = vec![1.0; standings.len()];
        for (place, standing) in standings.iter().enumerate().skip(1) {
            parts[place] = parts[standing.competes_in] * standing.level_shares;
        }
        let accounts = standings
            .into_iter()
            .zip(parts)
            .filter(|(standing, _)| !standing.association.key.is_user() && standing.association.shares.is_some());
        accounts.map(|(standing, part)| (standing.association.key.account, part)).collect()
    }
}

fn median(mut values: Vec<i64>) -> Option<i64> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

pub struct Results<'a> {
    /// The record comes last, if there is one.
    all: Vec<Fates<'a>>,
}

impl<'a> Results<'a> {
    pub(super) fn new(world: &'a World<'a>, mut all: Vec<Fates<'a>>) -> Self {
        let starts: Vec<_> = world.workload.jobs.iter().map(|job| job.started).collect();
        if starts.iter().any(Option::is_some) {
            all.push(Fates::new(RECORDED.to_owned(), world, starts));
        }
        Self { all }
    }

    /// What each is compared with: a changed replay with its unchanged twin, and any other with the record.
    fn baseline_of(&self, place: usize) -> usize {
        if self.all[place].name.ends_with(CHANGED) { place - 1 } else { self.all.len() - 1 }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (place, fates) in self.all.iter().enumerate().filter(|(_, fates)| fates.name != RECORDED) {
            let (name, left_out) = (&fates.name, fates.starts.iter().filter(|start| start.is_none()).count());
            if left_out > 0 {
                let why = fates.refusal.as_ref().map_or("a limit never let it start", |refusal| &refusal.help);
                notes.push(format!(
                    "Under {name}, {left_out} jobs did not run, and count in no wait or bill. For the first, {why}."
                ));
            }
            if let cut_short @ 1.. = fates.world.workload.cut_short {
                notes.push(format!("Under {name}, advised limits cut {cut_short} jobs short."));
            }
            if name.ends_with(CHANGED) && fates.starts == self.all[place - 1].starts {
                notes.push(format!("Under {name}, every job starts when it does unchanged."));
            }
        }
        notes.push(CAVEAT.to_owned());
        notes
    }

    fn overall(&self) -> Table {
        let row = |fates: &Fates<'_>| {
            let sums = fates.waits(|_| ()).remove(&()).unwrap_or_default();
            let cpus = crate::site::hardware::capacity(&fates.world.policy.cluster.nodes).get(crate::model::tres::CPU);
            let first = fates.world.workload.jobs.first().map(|job| job.submit).unwrap_or_default();
            let span = fates.runs().map(|(job, _, start, _)| start + job.run - first).max().unwrap_or_default();
            let utilization = sums.work / (span.0 as f64 * cpus.unwrap_or(0) as f64);
            row![fates.name.as_str(), sums.jobs, cpus, sums.mean(), sums.longest.0, sums.slowdown(), utilization]
        };
        let columns = "policy jobs processors mean_wait_seconds max_wait_seconds mean_bounded_slowdown utilization";
        Table { rows: self.all.iter().map(row).collect(), ..Table::new(columns.split(' ')) }
    }

    /// A row for each key and policy.
    fn split<'k, K: Ord>(
        &'k self,
        key: impl Fn(&'k Kind) -> K,
        label: impl Fn(&K) -> Cell,
        more: impl Fn(usize, &K, f64) -> Vec<Cell>,
    ) -> Vec<Vec<Cell>> {
        let (waits, mut rows) = (self.all.iter().map(|fates| fates.waits(&key)).collect::<Vec<_>>(), BTreeMap::new());
        for (place, (fates, own)) in self.all.iter().zip(&waits).enumerate() {
            let total: f64 = own.values().map(|sums| sums.work_in_time).sum();
            for (key, sums) in own {
                let baseline = Some(self.baseline_of(place)).filter(|baseline| *baseline != place);
                let change = baseline.and_then(|baseline| Some(sums.mean() - waits[baseline].get(key)?.mean()));
                let figures =
                    row![fates.name.as_str(), sums.jobs, sums.mean(), change, sums.longest.0, sums.slowdown()];
                rows.insert(
                    (key, place),
                    [vec![label(key)], figures, more(place, key, sums.work_in_time / total)].concat(),
                );
            }
        }
        rows.into_values().collect()
    }

    fn bills(&self, people: &People) -> Table {
        let (bills, mut rows) = (self.all.iter().map(|fates| fates.bills(people)).collect::<Vec<_>>(), BTreeMap::new());
        for pi in bills.iter().flat_map(BTreeMap::keys) {
            let of = |place: usize| bills[place].get(pi).copied().unwrap_or_default();
            for (place, fates) in self.all.iter().enumerate() {
                let change = Some(self.baseline_of(place))
                    .filter(|baseline| *baseline != place)
                    .map(|baseline| of(place) - of(baseline));
                rows.insert((pi, place), row![pi.as_str(), fates.name.as_str(), of(place), change]);
            }
        }
        Table { rows: rows.into_values().collect(), ..Table::new(["pi", "policy", "bill", "bill_change"]) }
    }

    fn estimates(&self) -> Table {
        let row = |fates: &Fates<'_>| {
            let known = || fates.estimates.iter().filter_map(|(job, range)| Some((fates.starts[*job]?, range)));
            let likely = median(known().map(|(start, range)| (range.likely - start).0.abs()).collect())?;
            let by_limits = median(known().map(|(start, range)| (range.by_limits - start).0.abs()).collect())?;
            let within = known().filter(|(start, range)| (range.soonest..=range.by_limits).contains(start)).count();
            let (count, ratio) = (known().count(), likely as f64 / by_limits as f64);
            Some(row![fates.name.as_str(), count as u64, likely, by_limits, ratio, within as f64 / count as f64])
        };
        let columns = "policy jobs median_error_seconds median_error_by_limits_seconds error_ratio in_range_part";
        Table { rows: self.all.iter().filter_map(row).collect(), ..Table::new(columns.split(' ')) }
    }

    pub fn table(&self, by: By, people: &People) -> Table {
        const WAITS: &str = "policy jobs mean_wait_seconds wait_change_seconds max_wait_seconds mean_bounded_slowdown";
        match by {
            By::Policy => self.overall(),
            By::Bill => self.bills(people),
            By::Start => self.estimates(),
            By::Group => {
                let targets: Vec<_> = self.all.iter().map(Fates::targets).collect();
                let shares = |place: usize, account: &&str, share| row![share, targets[place].get(*account).copied()];
                let rows = self.split(|kind| kind.spec.account.as_str(), |account| (*account).into(), shares);
                Table { rows, ..Table::new(format!("group {WAITS} share target_share").split(' ')) }
            }
            By::Size => {
                let class =
                    |kind: &Kind| if kind.cpus > 1 { SIZE_STEP.pow((kind.cpus - 1).ilog(SIZE_STEP) + 1) } else { 1 };
                let label = |most: &i64| {
                    if *most == 1 { "1".into() } else { format!("{}-{most}", most / SIZE_STEP + 1).into() }
                };
                Table {
                    rows: self.split(class, label, |_, _, _| Vec::new()),
                    ..Table::new(format!("cpus {WAITS}").split(' '))
                }
            }
        }
    }
}
