//! Fair-share from the store, as of any instant.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::decay::key;
use super::{Decay, Rates, ShareTree, Standing, Usage};
use crate::db::Connection;
use crate::model::run::{HELD_FIELDS, held_counts};
use crate::model::{Field, FieldSet, Period, Record, Result, Run, Seconds, Summary, Tally, Timestamp, tres};
use crate::site::accounts::{self, Accounts, ROOT};
use crate::site::settings::Algorithm;
use crate::site::{Cluster, hardware};
use crate::store::{Fold, Part, Snapshot, events};

/// After a resize, Slurm charges the new size from its last tick, which is on average half its default period before.
const RECHARGED_AT_RESIZE: Seconds = Seconds(150);

#[derive(Serialize, Deserialize)]
struct Accrued {
    billing: Usage,
    /// Decayed usage of each of `Accrual::decayed_tres`.
    by_tres: Vec<Usage>,
    /// The seconds of each of `Accrual::tres` that running jobs may still use.
    remaining: Tally<Vec<f64>>,
}

impl Summary for Accrued {
    fn absorb(&mut self, other: Self) {
        self.billing.absorb(other.billing);
        self.by_tres.absorb(other.by_tres);
        self.remaining.absorb(other.remaining);
    }
}

/// Says what each job is charged, and to whom.
#[derive(Serialize)]
pub(super) struct Tariff {
    pub decay: Decay,
    rates: Rates,
    by_partition: bool,
}

pub(super) struct Charge<'a> {
    /// The account, the user and the partition.
    pub names: [&'a str; 3],
    pub rate: f64,
    pub period: Period,
    pub held: Period,
}

impl Tariff {
    pub const FIELDS: FieldSet =
        FieldSet::of(&[Field::Account, Field::User, Field::Partition, Field::Qos, Field::Start])
            .with(Run::PRESUMED_FIELDS)
            .with(HELD_FIELDS);

    pub fn new(snapshot: &Snapshot, db: &Connection, cluster: &Cluster, accounts: &Accounts) -> Result<Self> {
        Ok(Self {
            decay: Decay::new(&cluster.fairshare),
            rates: Rates::new(cluster, &accounts::qos(db, &cluster.name)?, snapshot.zone()),
            by_partition: accounts.associations.iter().any(|association| !association.key.partition.is_empty()),
        })
    }

    /// Of a job that had started by the instant.
    pub fn charge<'a>(&self, job: &'a Record, at: Timestamp) -> Option<Charge<'a>> {
        // A second's grace makes a job that is still running reach past the instant.
        let held = Run::presumed(job, at + Seconds(1)).filter(|run| run.held.start <= at)?.held;
        let text = |field| job.text(field).unwrap_or_default();
        let partition = if self.by_partition { text(Field::Partition) } else { "" };
        // As in Slurm, a suspended job goes on being charged.
        let start = job.time(Field::Start).map_or(held.start, |first| first.max(held.start - RECHARGED_AT_RESIZE));
        Some(Charge {
            names: [job.text(Field::Account).unwrap_or(ROOT), text(Field::User), partition],
            rate: self.rates.of(text(Field::Partition), text(Field::Qos), held.start, held_counts(job)),
            period: Period { start, ..held },
            held,
        })
    }
}

struct Accrual<'a> {
    tariff: Tariff,
    /// From the last reset to the instant asked about.
    period: Period,
    tres: &'a [String],
    decayed_tres: &'a [String],
}

impl Fold for Accrual<'_> {
    type Sum = Accrued;

    fn fields(&self) -> FieldSet {
        Tariff::FIELDS
    }

    fn inputs(&self) -> impl Serialize {
        (&self.tariff, self.decayed_tres)
    }

    fn is_settled(&self, part: &Part) -> bool {
        part.is_within(self.period)
    }

    fn empty(&self) -> Accrued {
        let usage = Usage::new(self.tariff.decay, Timestamp::EPOCH);
        Accrued { by_tres: vec![usage.clone(); self.decayed_tres.len()], billing: usage, remaining: Tally::default() }
    }

    fn add(&self, sum: &mut Accrued, job: &Record) {
        let at = self.period.end;
        let Some(Charge { names, rate, period, held }) = self.tariff.charge(job, at) else { return };
        let count = |name: &String| {
            let factor = self.tariff.rates.usage_factor(job.text(Field::Qos).unwrap_or_default());
            held_counts(job).find(|(held, _)| held == name).map_or(0.0, |(_, count)| count as f64 * factor)
        };
        let charged = period.within(self.period);
        if charged.length() > Seconds(0) {
            sum.billing.accrue(names, rate, charged);
            sum.by_tres
                .iter_mut()
                .zip(self.decayed_tres)
                .for_each(|(usage, name)| usage.accrue(names, count(name), charged));
        }
        if held.contains(at) {
            let limit = job.number(Field::TimeLimit).filter(|limit| *limit > 0).map_or(Seconds::YEAR, Seconds);
            let left = (held.start + limit - at).0.max(0) as f64;
            sum.remaining.entry(names).absorb(self.tres.iter().map(|name| count(name) * left).collect());
        }
    }
}

/// Everything that fair-share needs at one instant.
struct Moment {
    accounts: Accounts,
    usage: Usage,
    by_tres: Vec<Usage>,
    remaining: Tally<Vec<f64>>,
}

fn moment(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    at: Timestamp,
    tres: [&[String]; 2],
) -> Result<Moment> {
    let zone = snapshot.zone();
    let accounts = crate::site::tree::at(db, snapshot.settings(), cluster, at)?;
    let accrual = Accrual {
        tariff: Tariff::new(snapshot, db, cluster, &accounts)?,
        period: Period { start: Decay::last_reset(&cluster.fairshare, zone, at), end: at },
        tres: tres[0],
        decayed_tres: tres[1],
    };
    let Accrued { billing: mut usage, mut by_tres, remaining } =
        snapshot.fold(&snapshot.slices(&cluster.name, accrual.period), &accrual)?;
    by_tres.iter_mut().chain([&mut usage]).for_each(|usage| usage.advance(at));
    Ok(Moment { accounts, usage, by_tres, remaining })
}

/// Every association's decayed usage at an instant, running jobs included. The snapshot's scope must be everything.
pub fn usage_at(snapshot: &Snapshot, db: &Connection, cluster: &Cluster, at: Timestamp) -> Result<Usage> {
    Ok(moment(snapshot, db, cluster, at, [&[], &[]])?.usage)
}

/// Which of the costlier columns are wanted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Detail {
    pub remaining_tres: bool,
    pub decayed_tres: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareRow {
    pub standing: Standing,
    /// In seconds, for each of [`Shares::tres`]; empty where there are none.
    pub remaining_tres: Vec<f64>,
    pub decayed_tres: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shares {
    pub cluster: String,
    pub algorithm: Algorithm,
    pub tres: Vec<String>,
    pub rows: Vec<ShareRow>,
}

/// The resources that the cluster tracks, in Slurm's order.
pub fn tracked_tres(db: &Connection, cluster: &Cluster) -> Result<Vec<String>> {
    let registered = events::list(db, &cluster.name)?.into_iter().rfind(|event| event.node.is_empty());
    let known: BTreeMap<String, i64> = match registered {
        Some(event) => tres::counts(&event.tres).map(|(name, count)| (name.to_owned(), count)).collect(),
        None => hardware::capacity(&cluster.nodes).0,
    };
    Ok(tres::BUILT_IN
        .map(str::to_owned)
        .into_iter()
        .chain(known.into_keys().filter(|name| !tres::BUILT_IN.contains(&name.as_str())))
        .collect())
}

pub fn shares_at(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    at: Timestamp,
    detail: Detail,
) -> Result<Shares> {
    let tres = if detail.remaining_tres || detail.decayed_tres { tracked_tres(db, cluster)? } else { Vec::new() };
    let moment = moment(snapshot, db, cluster, at, [&tres, if detail.decayed_tres { &tres } else { &[] }])?;
    let tree = ShareTree::new(moment.accounts, &moment.usage.amounts(), &cluster.fairshare);
    let mut remaining = vec![Vec::new(); tree.standings.len()];
    let mut decayed = vec![vec![0.0; moment.by_tres.len()]; tree.standings.len()];
    for (names, seconds) in moment.remaining.sorted() {
        tree.position(&key(&names)).into_iter().for_each(|position| remaining[position].absorb(seconds.clone()));
    }
    for (index, usage) in moment.by_tres.iter().enumerate() {
        for (key, amount) in usage.amounts() {
            tree.position(&key).into_iter().for_each(|position| decayed[position][index] += amount);
        }
    }
    tree.roll_up(&mut remaining);
    tree.roll_up(&mut decayed);
    let rows = tree.standings.into_iter().zip(remaining).zip(decayed);
    let rows = rows
        .map(|((standing, remaining_tres), decayed_tres)| ShareRow { standing, remaining_tres, decayed_tres })
        .collect();
    Ok(Shares { cluster: cluster.name.clone(), algorithm: cluster.fairshare.algorithm, tres, rows })
}
