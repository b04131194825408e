//! How a cluster's time was spent, hour by hour, as `sreport cluster utilization` divides it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{TRES_FIELDS, held, holding, tres_seconds};
use crate::db::Connection;
use crate::model::{Field, FieldSet, Period, Phase, Record, Result, Run, Summary, TaskSet, Timestamp, tres};
use crate::site::{Cluster, hardware};
use crate::store::events::{self, Event};
use crate::store::{Fold, Part, Snapshot};

const HOUR: i64 = 3_600;

/// In resource-seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Utilization {
    pub tres: String,
    /// How many the cluster had, on average over the time it was there.
    pub count: i64,
    pub allocated: i64,
    pub down: i64,
    pub planned_down: i64,
    pub idle: i64,
    pub planned: i64,
    pub over_committed: i64,
    pub reported: i64,
}

/// A rate that changes over time, kept as what its changes do to each hour.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Hourly {
    /// For each hour: the change of rate, and the resource-seconds by which the hour falls short of the new rate.
    changes: foldhash::HashMap<i64, (i64, i64)>,
}

impl Hourly {
    /// Hours are counted from `origin`, which is less than an hour after the epoch.
    fn add(&mut self, period: Period, rate: i64, origin: i64) {
        if period.start < period.end && rate != 0 {
            for (instant, rate) in [(period.start.0 - origin, rate), (period.end.0 - origin, -rate)] {
                let (change, short) = self.changes.entry(instant.div_euclid(HOUR)).or_default();
                change.absorb(rate);
                short.absorb(rate.saturating_mul(instant.rem_euclid(HOUR)));
            }
        }
    }

    /// The resource-seconds of each of these hours, which must hold every change.
    fn seconds(&self, hours: std::ops::Range<i64>) -> impl Iterator<Item = i64> {
        hours.scan(0_i64, |rate, hour| {
            let (change, short) = self.changes.get(&hour).copied().unwrap_or_default();
            rate.absorb(change);
            Some(rate.saturating_mul(HOUR).saturating_sub(short))
        })
    }
}

impl Summary for Hourly {
    fn absorb(&mut self, other: Self) {
        for (hour, (change, short)) in other.changes {
            let own = self.changes.entry(hour).or_default();
            own.0.absorb(change);
            own.1.absorb(short);
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Load {
    allocated: Vec<Hourly>,
    /// The CPUs of jobs that were eligible and waiting.
    demand: Hourly,
    energy: i64,
}

impl Summary for Load {
    fn absorb(&mut self, other: Self) {
        self.allocated.absorb(other.allocated);
        self.demand.absorb(other.demand);
        self.energy.absorb(other.energy);
    }
}

struct Sum<'a> {
    period: Period,
    now: Timestamp,
    tres: &'a [String],
    origin: i64,
}

impl Fold for Sum<'_> {
    type Sum = Load;

    fn fields(&self) -> FieldSet {
        use Field::*;
        TRES_FIELDS.with(FieldSet::of(&[Eligible, Start, End, ReqCpus, AllocCpus, ArrayTasks]))
    }

    fn inputs(&self) -> impl Serialize {
        (self.tres, self.origin)
    }

    fn is_settled(&self, part: &Part) -> bool {
        part.is_within(self.period)
    }

    fn empty(&self) -> Load {
        Load { allocated: vec![Hourly::default(); self.tres.len()], demand: Hourly::default(), energy: 0 }
    }

    fn add(&self, load: &mut Load, job: &Record) {
        if let Some(run) = Run::presumed(job, self.now) {
            for (allocated, name) in load.allocated.iter_mut().zip(self.tres) {
                let [before, after] = holding(run, name);
                let pieces = if before.end == after.start { &[run.held][..] } else { &[before, after] };
                pieces.iter().for_each(|piece| allocated.add(piece.within(self.period), held(job, name), self.origin));
            }
            load.energy
                .absorb(job.number(Field::Energy).map_or(0, |_| tres_seconds(job, run, tres::ENERGY, self.period)));
        }
        let waited_until = job
            .time(Field::Start)
            .or(job.time(Field::End))
            .or_else(|| (job.phase() == Phase::Pending).then_some(self.now));
        if let (Some(start), Some(end)) = (job.time(Field::Eligible), waited_until) {
            let tasks = job.text(Field::ArrayTasks).and_then(TaskSet::parse).map_or(1, |set| set.tasks.len() as i64);
            let cpus = job.number(Field::ReqCpus).or(job.number(Field::AllocCpus)).unwrap_or(0);
            load.demand.add(Period { start, end }.within(self.period), cpus.saturating_mul(tasks), self.origin);
        }
    }
}

/// The recorded events, or with no record of the cluster's size, its size in the settings since its first job.
fn sized_events(snapshot: &Snapshot, db: &Connection, cluster: &Cluster) -> Result<Vec<Event>> {
    let mut events = events::list(db, &cluster.name)?;
    let of_node: BTreeMap<String, _> = cluster
        .nodes
        .iter()
        .filter(|_| events.iter().any(|event| event.tres.is_empty()))
        .flat_map(|group| group.hosts().into_iter().map(move |host| (host, group)))
        .collect();
    let with_billing = |mut size: crate::model::Tres| {
        size.set(tres::BILLING, size.get(tres::CPU).unwrap_or(0));
        size.to_string()
    };
    if !events.iter().any(|event| event.node.is_empty()) {
        let first_job = snapshot.slices(&cluster.name, Period::ALWAYS).iter().map(|slice| slice.part.times.first).min();
        let (node, state, reason, tres) = Default::default();
        events.extend(first_job.map(|first| Event {
            cluster: cluster.name.clone(),
            node,
            start: Timestamp(first - first.rem_euclid(HOUR)),
            end: None,
            state,
            reason,
            tres,
        }));
    }
    for event in events.iter_mut().filter(|event| event.tres.is_empty()) {
        let one_node =
            of_node.get(&event.node).map(|group| hardware::NodeGroup { names: event.node.clone(), ..(*group).clone() });
        event.tres =
            with_billing(hardware::capacity(if event.node.is_empty() { &cluster.nodes } else { one_node.as_slice() }));
    }
    Ok(events)
}

/// One for each resource, or none if the cluster's size in the period is not known. `period` is whole hours.
pub fn utilization(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    period: Period,
    now: Timestamp,
    tres: &[String],
) -> Result<Vec<Utilization>> {
    let origin = period.start.0.rem_euclid(HOUR);
    let period = period.within(Period { start: Timestamp::EPOCH, end: now });
    let load = snapshot.fold(&snapshot.slices(&cluster.name, period), &Sum { period, now, tres, origin })?;
    let events = sized_events(snapshot, db, cluster)?;
    let span = |event: &Event| Period { start: event.start, end: event.end.unwrap_or(Timestamp::MAX) }.within(period);
    let present: i64 = events
        .iter()
        .filter(|event| event.node.is_empty() && tres::counts(&event.tres).any(|(_, count)| count > 0))
        .map(|event| span(event).length().0)
        .sum();
    if present == 0 {
        return Ok(Vec::new());
    }
    let hours = (period.start.0 - origin).div_euclid(HOUR)..(period.end.0 - origin).div_euclid(HOUR) + 1;
    let of_tres = |(name, allocated): (&String, &Hourly)| {
        let [mut capacity, mut down, mut planned_down] = <[Hourly; 3]>::default();
        for event in &events {
            let is_planned = ["MAINT", "FUTURE", "POWERED_DOWN"].iter().any(|state| event.state.contains(state));
            let kind = if event.node.is_empty() {
                &mut capacity
            } else if is_planned {
                &mut planned_down
            } else {
                &mut down
            };
            kind.add(
                span(event),
                tres::counts(&event.tres).find(|(counted, _)| counted == name).map_or(0, |(_, count)| count),
                origin,
            );
        }
        let mut total = Utilization { tres: name.clone(), ..Utilization::default() };
        let mut others = [allocated, &down, &planned_down, &load.demand].map(|series| series.seconds(hours.clone()));
        for capacity in capacity.seconds(hours.clone()) {
            let [allocated, down, planned_down, demand] = others.each_mut().map(|series| series.next().unwrap_or(0));
            let (demand, mut free) = (if name == tres::CPU && capacity > 0 { demand } else { 0 }, capacity);
            for (sum, wanted) in
                [(&mut total.allocated, allocated), (&mut total.down, down), (&mut total.planned_down, planned_down)]
            {
                sum.absorb(wanted.min(free));
                free -= wanted.min(free);
            }
            total.planned.absorb(demand.min(free));
            total.over_committed.absorb(demand - demand.min(free));
            total.idle.absorb(free - demand.min(free));
            total.reported.absorb(capacity);
        }
        total.count = total.reported / present;
        if name == tres::ENERGY {
            (total.allocated, total.reported) = (load.energy, load.energy);
        }
        total
    };
    Ok(tres.iter().zip(&load.allocated).map(of_tres).collect())
}
