//! Live fair-share: the store's usage as last read, and what the queue's own jobs have added since.

use foldhash::HashSet;

use super::{Event, Job, Policy, Scheduler};
use crate::fairshare::{Rates, ShareTree, Usage};
use crate::model::{Period, Seconds, Timestamp, Zone};
use crate::site::accounts::AssociationKey;

/// How often running jobs move the factors when nothing ends.
const REFRESH_EVERY: Seconds = Seconds(10);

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
}

impl LiveShares {
    pub fn new(zone: Zone, policy: &Policy, usage: Usage) -> Self {
        let rates = Rates::new(&policy.cluster, &policy.qos, zone);
        Self { charged_until: usage.at(), usage, ended: Vec::new(), rates, submitters: HashSet::default(), stale: true }
    }

    pub fn set_policy(&mut self, zone: Zone, policy: &Policy) {
        (self.rates, self.stale) = (Rates::new(&policy.cluster, &policy.qos, zone), true);
    }

    pub fn note_submitter(&mut self, key: Option<&AssociationKey>) {
        if let Some(key) = key.filter(|key| !self.submitters.contains(*key)) {
            self.submitters.insert(key.clone());
            self.stale = true;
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
        for job in core.running() {
            self.charge_of(job, now).iter().for_each(|charge| self.accrue(charge));
        }
        self.usage.advance(now);
        self.charged_until = self.charged_until.max(now);
        let mut amounts = self.usage.amounts();
        amounts.extend(self.submitters.iter().map(|key| (key.clone(), 0.0)));
        let tree = ShareTree::new(policy.accounts.clone(), &amounts, &policy.cluster.fairshare);
        let users = tree.standings.into_iter().filter(|standing| standing.association.key.is_user());
        Some(Event::Fairshare(users.map(|standing| (standing.association.key, standing.factor)).collect()))
    }
}
