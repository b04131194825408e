//! Resource-seconds for each account and user, summed up the account tree.

use serde::{Deserialize, Serialize};

use super::{TRES_FIELDS, tres_seconds};
use crate::db::Connection;
use crate::fairshare::ShareTree;
use crate::model::{Field, FieldSet, Period, Record, Result, Run, Summary, Tally, Timestamp};
use crate::site::Cluster;
use crate::site::accounts::{self, Accounts, AssociationKey, ROOT};
use crate::store::{Fold, Part, Snapshot};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Used {
    pub account: String,
    /// Empty for the account as a whole.
    pub user: String,
    pub depth: usize,
    /// For each resource asked about.
    pub seconds: Vec<i64>,
}

struct Sum<'a> {
    period: Period,
    now: Timestamp,
    tres: &'a [String],
}

impl Fold for Sum<'_> {
    type Sum = Tally<Vec<i64>>;

    fn fields(&self) -> FieldSet {
        TRES_FIELDS.with(FieldSet::of(&[Field::Account, Field::User]))
    }

    fn inputs(&self) -> impl Serialize {
        self.tres
    }

    fn is_settled(&self, part: &Part) -> bool {
        part.is_within(self.period)
    }

    fn empty(&self) -> Self::Sum {
        Tally::default()
    }

    fn add(&self, sum: &mut Self::Sum, job: &Record) {
        if let Some(run) = Run::presumed(job, self.now).filter(|run| run.held.within(self.period).length().0 > 0) {
            let seconds =
                sum.entry([job.text(Field::Account).unwrap_or(ROOT), job.text(Field::User).unwrap_or_default()]);
            seconds.resize(self.tres.len(), 0);
            seconds
                .iter_mut()
                .zip(self.tres)
                .for_each(|(seconds, name)| seconds.absorb(tres_seconds(job, run, name, self.period)));
        }
    }
}

/// Every account that there has been, with those that only jobs name placed under the root.
pub(super) fn tree(
    db: &Connection,
    cluster: &Cluster,
    keys: impl Iterator<Item = AssociationKey>,
) -> Result<ShareTree> {
    let mut associations = accounts::ever(db, &cluster.name)?;
    associations.retain(|association| !association.key.is_user());
    Ok(ShareTree::new(
        Accounts { associations, ..Accounts::default() },
        &keys.map(|key| (key, 0.0)).collect::<Vec<_>>(),
        &cluster.fairshare,
    ))
}

/// Those with any usage, in the order of the tree.
pub fn used(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    period: Period,
    now: Timestamp,
    tres: &[String],
) -> Result<Vec<Used>> {
    let sums = snapshot.fold(&snapshot.slices(&cluster.name, period), &Sum { period, now, tres })?;
    let sums: Vec<(AssociationKey, &Vec<i64>)> =
        sums.sorted().into_iter().map(|(names, seconds)| (AssociationKey::new(names[0], names[1]), seconds)).collect();
    let tree = tree(db, cluster, sums.iter().map(|(key, _)| key.clone()))?;
    let mut seconds = vec![Vec::new(); tree.standings.len()];
    for (key, own) in sums {
        tree.position(&key).into_iter().for_each(|position| seconds[position].absorb(own.clone()));
    }
    tree.roll_up(&mut seconds);
    let rows =
        tree.standings.into_iter().zip(seconds).filter(|(_, seconds)| seconds.iter().any(|seconds| *seconds > 0));
    Ok(rows
        .map(|(standing, seconds)| Used {
            account: standing.association.key.account,
            user: standing.association.key.user,
            depth: standing.depth,
            seconds,
        })
        .collect())
}
