//! How fair-share has moved lately, from one pass over the recent jobs.

use serde::{Deserialize, Serialize};

use super::decay::key;
use super::history::{Charge, Tariff};
use super::{Decay, ShareTree, Usage, usage_at};
use crate::db::Connection;
use crate::model::{FieldSet, Period, Record, Result, Seconds, Summary, Tally, Timestamp};
use crate::site::accounts::{Accounts, AssociationKey};
use crate::site::{Cluster, tree};
use crate::store::{Fold, Part, Snapshot};

pub const HISTORY_DAYS: i64 = 28;
const STEP_DAYS: i64 = 2;
/// Everyone's pace is taken from this much recent history.
pub const PACE_DAYS: i64 = 14;

#[derive(Serialize, Deserialize)]
struct Lately {
    /// What was added in each of [`Steps::periods`].
    added: Vec<Usage>,
    pace: Tally<f64>,
    charging: Tally<f64>,
}

impl Summary for Lately {
    fn absorb(&mut self, other: Self) {
        self.added.absorb(other.added);
        self.pace.absorb(other.pace);
        self.charging.absorb(other.charging);
    }
}

struct Steps {
    tariff: Tariff,
    /// Each ends at a step, and begins at the one before or at a reset since.
    periods: Vec<Period>,
    now: Timestamp,
}

impl Fold for Steps {
    type Sum = Lately;

    fn fields(&self) -> FieldSet {
        Tariff::FIELDS
    }

    fn inputs(&self) -> impl Serialize {}

    fn is_settled(&self, _: &Part) -> bool {
        false
    }

    fn empty(&self) -> Lately {
        let added = self.periods.iter().map(|period| Usage::new(self.tariff.decay, period.start)).collect();
        Lately { added, pace: Tally::default(), charging: Tally::default() }
    }

    fn add(&self, sum: &mut Lately, job: &Record) {
        let Some(Charge { names, rate, period, held }) = self.tariff.charge(job, self.now) else { return };
        for (usage, step) in sum.added.iter_mut().zip(&self.periods) {
            let charged = period.within(*step);
            if charged.length() > Seconds(0) {
                usage.accrue(names, rate, charged);
            }
        }
        let paced = Period { start: self.now - Seconds::DAY * PACE_DAYS, end: self.now };
        if period.within(paced).length() > Seconds(0) {
            *sum.pace.entry(names) += rate * period.within(paced).length().0 as f64 / paced.length().0 as f64;
        }
        if held.contains(self.now) {
            *sum.charging.entry(names) += rate;
        }
    }
}

pub(super) struct Trend {
    /// As it stands now.
    pub tree: ShareTree,
    /// At each step, the factors of one user's associations.
    pub history: Vec<(Timestamp, Vec<(AssociationKey, f64)>)>,
    /// The same tree, whose usage is the mean charge a second over the last [`PACE_DAYS`].
    pub pace: ShareTree,
    /// What each association is being charged a second.
    pub charging: Vec<(AssociationKey, f64)>,
}

pub(super) fn trend(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    now: Timestamp,
    user: &str,
) -> Result<Trend> {
    let (first, step) = (now - Seconds::DAY * HISTORY_DAYS, Seconds::DAY * STEP_DAYS);
    let accounts_at = |instant| {
        tree::at(db, snapshot.settings(), cluster, instant)
            .map(|accounts| Accounts { bars: Default::default(), ..accounts })
    };
    let reset_by = |instant| Decay::last_reset(&cluster.fairshare, snapshot.zone(), instant);
    let ends = (1..=HISTORY_DAYS / STEP_DAYS).map(|count| first + step * count);
    let periods = ends.map(|end| Period { start: reset_by(end).max(end - step), end }).collect();
    let steps = Steps { tariff: Tariff::new(snapshot, db, cluster, &accounts_at(now)?)?, periods, now };
    let Lately { added, pace, charging } =
        snapshot.fold(&snapshot.slices(&cluster.name, Period { start: first, end: now }), &steps)?;

    let own_factors = |tree: &ShareTree| {
        let own = tree.standings.iter().filter(|standing| standing.association.key.user == user);
        own.map(|standing| (standing.association.key.clone(), standing.factor)).collect()
    };
    let planted =
        |accounts: &Accounts, usage: &Usage| ShareTree::new(accounts.clone(), &usage.amounts(), &cluster.fairshare);
    let (mut usage, mut accounts) = (usage_at(snapshot, db, cluster, first)?, accounts_at(first)?);
    let mut tree = planted(&accounts, &usage);
    let mut history = vec![(first, own_factors(&tree))];
    for (Period { end, .. }, added) in steps.periods.iter().copied().zip(added) {
        let (was_reset, known, then) = (reset_by(end) != reset_by(end - step), usage.len(), accounts_at(end)?);
        if was_reset {
            usage = added;
        } else {
            usage.absorb(added);
        }
        usage.advance(end);
        // Building a tree costs far more than evaluating it.
        if then == accounts && (then.complete || !was_reset && usage.len() == known) {
            tree.evaluate(&usage.amounts());
        } else {
            (tree, accounts) = (planted(&then, &usage), then);
        }
        history.push((end, own_factors(&tree)));
    }
    let by_key = |sums: Tally<f64>| Vec::from_iter(sums.sorted().into_iter().map(|(names, sum)| (key(&names), *sum)));
    let pace = ShareTree::new(accounts, &by_key(pace), &cluster.fairshare);
    Ok(Trend { tree, history, pace, charging: by_key(charging) })
}
