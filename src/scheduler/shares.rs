//! Live fair-share: the store's usage as last read, and what the queue's own jobs have added since.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Event, Job, Policy, Scheduler};
use crate::fairshare::{Rates, ShareTree, Standing, Usage};
use crate::model::{JobNumber, Period, Seconds, Timestamp, Zone};
use crate::site::accounts::AssociationKey;

/// How often running jobs move the factors when nothing ends.
const REFRESH_EVERY: Seconds = Seconds(10);

/// Each association's fair-share factor. The names are shared from one set to the next.
#[derive(Clone, Debug, Default)]
pub struct Factors {
    values: Vec<f64>,
    places: Arc<HashMap<AssociationKey, usize>>,
}

impl Factors {
    pub(super) fn of(&self, key: &AssociationKey) -> f64 {
        self.places.get(key).map_or(1.0, |place| self.values[*place])
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.values == other.values && (Arc::ptr_eq(&self.places, &other.places) || self.places == other.places)
    }
}

impl From<Vec<(AssociationKey, f64)>> for Factors {
    fn from(factors: Vec<(AssociationKey, f64)>) -> Self {
        let (places, values): (HashMap<_, _>, _) =
            (0..).zip(factors).map(|(place, (key, factor))| ((key, place), factor)).unzip();
        Self { places: Arc::new(places), values }
    }
}

/// Building it costs far more than evaluating it, so it is kept until someone new appears.
struct KeptTree {
    tree: ShareTree,
    /// The tree's position for each slot of the usage.
    positions: Vec<Option<usize>>,
    places: Arc<HashMap<AssociationKey, usize>>,
}

struct Charge {
    names: [String; 3],
    rate: f64,
    period: Period,
}

pub struct LiveShares {
    usage: Usage,
    /// Running jobs are in `usage` up to here.
    charged_until: Timestamp,
    /// Runs that have ended since the store was read, which the next reading may be too early to include.
    ended: Vec<Charge>,
    rates: Rates,
    /// Whoever has submitted, so that they have a place in a tree that does not list them.
    submitters: HashSet<AssociationKey>,
    stale: bool,
    tree: Option<KeptTree>,
    /// Each running job's slot in the usage, and its rate.
    running: HashMap<JobNumber, (usize, f64)>,
}

impl LiveShares {
    pub fn new(zone: Zone, policy: &Policy, usage: Usage) -> Self {
        let rates = Rates::new(&policy.cluster, &policy.qos, zone);
        Self {
            charged_until: usage.at(),
            usage,
            ended: Vec::new(),
            rates,
            submitters: HashSet::default(),
            stale: true,
            tree: None,
            running: HashMap::default(),
        }
    }

    pub fn set_policy(&mut self, zone: Zone, policy: &Policy) {
        (self.rates, self.stale) = (Rates::new(&policy.cluster, &policy.qos, zone), true);
        (self.tree, self.running) = Default::default();
    }

    pub fn note_submitter(&mut self, key: Option<&AssociationKey>) {
        if let Some(key) = key.filter(|key| !self.submitters.contains(*key)) {
            self.submitters.insert(key.clone());
            (self.stale, self.tree) = (true, None);
        }
    }

    fn charge_of(&self, job: &Job, end: Timestamp) -> Option<Charge> {
        let (spec, run) = (&job.spec, job.run.as_ref()?);
        let rate = self.rates.of(&run.partition, &spec.qos, run.start, run.tres.iter());
        let names = [spec.account.clone(), spec.user.clone(), run.partition.clone()];
        Some(Charge { names, rate, period: Period { start: run.start, end } })
    }

    fn accrue(&mut self, charge: &Charge) {
        let period = charge.period.within(Period { start: self.charged_until, end: Timestamp::MAX });
        self.usage.accrue(charge.names.each_ref().map(String::as_str), charge.rate, period);
    }

    pub fn on_finished(&mut self, job: &Job) {
        self.running.remove(&job.number);
        if let Some(charge) = job
            .outcome
            .and_then(|outcome| self.charge_of(job, outcome.end))
            .filter(|charge| charge.period.length().0 > 0)
        {
            self.accrue(&charge);
            self.ended.push(charge);
            self.stale = true;
        }
    }

    pub fn replace(&mut self, usage: Usage) {
        (self.charged_until, self.usage, self.stale) = (usage.at(), usage, true);
        (self.tree, self.running) = Default::default();
        let mut ended = std::mem::take(&mut self.ended);
        ended.retain(|charge| charge.period.end > self.charged_until);
        ended.iter().for_each(|charge| self.accrue(charge));
        self.ended = ended;
    }

    /// For usage that is never read again from a store.
    pub fn forget_ended(&mut self) {
        self.ended.clear();
    }

    /// New factors, if they are due.
    pub fn refresh(&mut self, core: &Scheduler) -> Option<Event> {
        let (now, policy) = (core.now(), core.policy());
        if !std::mem::take(&mut self.stale) && now - self.charged_until < REFRESH_EVERY {
            return None;
        }
        for (job, run) in core.running().filter_map(|job| Some((job, job.run.as_ref()?))) {
            let known = self.running.get(&job.number).copied().or_else(|| {
                let charge = self.charge_of(job, now)?;
                let known = (self.usage.slot(charge.names.each_ref().map(String::as_str)), charge.rate);
                Some(*self.running.entry(job.number).or_insert(known))
            });
            let period =
                Period { start: run.start, end: now }.within(Period { start: self.charged_until, end: Timestamp::MAX });
            known.into_iter().for_each(|(slot, rate)| self.usage.accrue_in(slot, rate, period));
        }
        self.usage.advance(now);
        self.charged_until = self.charged_until.max(now);
        let by_slot = self.usage.by_slot();
        let kept = self
            .tree
            .take()
            .filter(|kept| kept.positions.len() == by_slot.len())
            .unwrap_or_else(|| self.build_tree(policy));
        let KeptTree { tree, positions, places } = self.tree.insert(kept);
        let mut amounts = vec![0.0; tree.standings.len()];
        for (position, amount) in positions.iter().zip(by_slot) {
            position.iter().for_each(|position| amounts[*position] += amount);
        }
        tree.evaluate_by_position(amounts);
        // An account's factor moves all the time, and would make every set a new one.
        let of_user = |standing: &Standing| if standing.association.key.is_user() { standing.factor } else { 0.0 };
        let values = tree.standings.iter().map(of_user).collect();
        Some(Event::Fairshare(Factors { values, places: places.clone() }))
    }

    fn build_tree(&mut self, policy: &Policy) -> KeptTree {
        let used = self.usage.amounts();
        let everyone: Vec<_> =
            used.iter().cloned().chain(self.submitters.iter().map(|key| (key.clone(), 0.0))).collect();
        let tree = ShareTree::new(policy.accounts.clone(), &everyone, &policy.cluster.fairshare);
        let mut positions = vec![None; used.len()];
        for (key, _) in &used {
            let slot = self.usage.slot([&key.account, &key.user, &key.partition]);
            positions.resize(positions.len().max(slot + 1), None);
            positions[slot] = tree.position(key);
        }
        let keys = tree.standings.iter().map(|standing| standing.association.key.clone());
        let places = Arc::new(keys.zip(0..).filter(|(key, _)| key.is_user()).collect());
        KeptTree { tree, positions, places }
    }
}
