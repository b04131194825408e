//! Usage by account and size of job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{TRES_FIELDS, held, tres_seconds};
use crate::db::Connection;
use crate::model::{Field, FieldSet, Period, Record, Result, Run, Summary, Tally, Timestamp, tres};
use crate::site::Cluster;
use crate::site::accounts::{AssociationKey, ROOT};
use crate::store::filter::Test;
use crate::store::{Fold, Part, Snapshot};

/// Which accounts get a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rows {
    /// Each of these, with all below it.
    Named(Vec<String>),
    /// Each account directly below one of these, with all below it.
    Below(Vec<String>),
    /// Each account that jobs ran in, of these if any are named.
    Flat(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub tres: String,
    pub rows: Rows,
    pub tests: Vec<Test>,
}

/// For each account and each size in CPUs, the count of jobs and their resource-seconds.
pub type Sizes = BTreeMap<String, BTreeMap<i64, [i64; 2]>>;

struct Sum<'a> {
    period: Period,
    now: Timestamp,
    query: &'a Query,
}

impl Fold for Sum<'_> {
    type Sum = Tally<Vec<i64>>;

    fn fields(&self) -> FieldSet {
        self.query
            .tests
            .iter()
            .fold(TRES_FIELDS.with(FieldSet::of(&[Field::Account])), |fields, test| fields.with(test.fields()))
    }

    fn inputs(&self) -> impl Serialize {
        &self.query.tres
    }

    fn is_settled(&self, part: &Part) -> bool {
        part.is_within(self.period) && self.query.tests.is_empty()
    }

    fn empty(&self) -> Self::Sum {
        Tally::default()
    }

    fn add(&self, sum: &mut Self::Sum, job: &Record) {
        let Some(run) = Run::presumed(job, self.now).filter(|_| self.query.tests.iter().all(|test| test.passes(job)))
        else {
            return;
        };
        let seconds = tres_seconds(job, run, &self.query.tres, self.period);
        if seconds > 0 {
            sum.entry([job.text(Field::Account).unwrap_or(ROOT), itoa::Buffer::new().format(held(job, tres::CPU))])
                .absorb(vec![1, seconds]);
        }
    }
}

pub fn sizes(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    period: Period,
    now: Timestamp,
    query: &Query,
) -> Result<Sizes> {
    let sums = snapshot.fold(&snapshot.slices(&cluster.name, period), &Sum { period, now, query })?;
    let sums = sums.sorted();
    let tree =
        super::by_association::tree(db, cluster, sums.iter().map(|(names, _)| AssociationKey::new(names[0], "")))?;
    let name = |position: usize| &tree.standings[position].association.key.account;
    let mut sizes = Sizes::new();
    for (names, amounts) in sums {
        let mut upward = std::iter::successors(tree.position(&AssociationKey::new(names[0], "")), |position| {
            (*position > 0).then(|| tree.standings[*position].above)
        });
        let row = match &query.rows {
            Rows::Named(accounts) => upward.find(|position| accounts.contains(name(*position))),
            Rows::Below(accounts) => {
                upward.find(|position| *position > 0 && accounts.contains(name(tree.standings[*position].above)))
            }
            Rows::Flat(accounts) => {
                upward.next().filter(|position| accounts.is_empty() || accounts.contains(name(*position)))
            }
        };
        if let Some(position) = row {
            let sums =
                sizes.entry(name(position).clone()).or_default().entry(names[1].parse().unwrap_or(0)).or_default();
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| sum.absorb(*amount));
        }
    }
    Ok(sizes)
}
