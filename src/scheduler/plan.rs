//! One pass over the queue: start what fits, and book the earliest time for what does not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::job::Notice;
use super::limits::{Rule, Scope};
use super::shape::{self, Placement, Shape};
use super::terms::Choice;
use super::timeline::window;
use super::{Job, Rank, Scheduler, Waiting};
use crate::model::{JobNumber, Period, Seconds, Timestamp, tres};

/// Even an overdue job is passed by one that is predicted to end as soon as this.
const BRIEF_RUN: Seconds = Seconds::MINUTE;

/// A planned start, which no job of lower rank may delay.
pub(super) struct Booking {
    pub rank: Rank,
    pub number: JobNumber,
    pub choice: Arc<Choice>,
    pub period: Period,
    pub placement: Placement,
    /// No job of its partition is ahead of it.
    pub first: bool,
}

/// What one plan has decided so far.
#[derive(Default)]
pub(super) struct Round {
    /// The last plan's bookings.
    earlier: Vec<Booking>,
    /// Shapes for which too many nodes are closed.
    shut_out: HashSet<*const Shape>,
    /// How many jobs of each partition have had to wait.
    blocked: Vec<usize>,
    /// The shortest length for which each shape did not fit now. Room only shrinks as a plan goes on.
    failed: HashMap<*const Shape, Seconds>,
    /// For each limit's counter, when booked jobs will add how much to it.
    promised: HashMap<usize, Vec<(Timestamp, i64)>>,
    booked_tasks: HashMap<JobNumber, i64>,
    booked_cores: HashMap<String, i64>,
    started: Vec<JobNumber>,
    /// The running jobs that have to make way.
    pub notices: BTreeMap<JobNumber, Notice>,
    short_of_cores: BTreeSet<String>,
    /// An overdue job is booked, so a job may start only if its limit, and not just its prediction, fits.
    is_guarded: bool,
}

impl Scheduler {
    pub(super) fn plan(&mut self) {
        let earlier = std::mem::take(&mut self.bookings);
        let mut round = Round { earlier, blocked: vec![0; self.machine.pools.len()], ..Round::default() };
        let queue = std::mem::take(&mut self.queue);
        self.outlook.take();
        if !queue.is_empty() {
            self.pencil_reservations();
        }
        // Jobs that would take their owners over the busy cap come last, when it is known whether the cluster is busy.
        let mut over_the_cap = Vec::new();
        let cap = self.policy.cluster.queue.core_cap;
        let overdue = self.most_overdue(&queue);
        let others = queue.iter().filter(|(rank, _)| overdue.is_none_or(|(own, _)| !std::ptr::eq(own, *rank)));
        for (rank, waiting) in overdue.into_iter().chain(others) {
            round.is_guarded = overdue.zip(self.bookings.first()).is_some_and(|((own, _), first)| first.rank == *own);
            if self.is_out_of_reach(&round, waiting) || self.is_held_back(&mut round, rank, waiting) {
                continue;
            }
            match cap {
                Some(cap) if self.cores_with(&round, waiting) > cap.busy.into() => over_the_cap.push((rank, waiting)),
                _ => self.consider(&mut round, rank, waiting, cap.map(|cap| cap.busy)),
            }
        }
        over_the_cap.sort_by_key(|(_, waiting)| !self.is_under_busy_cap(&waiting.choice.association.user));
        for (rank, waiting) in over_the_cap {
            let user = &waiting.choice.association.user;
            let busy = round.short_of_cores.iter().any(|other| other != user);
            let over = cap.is_some_and(|cap| self.cores_with(&round, waiting) > cap.quiet.into());
            if !(busy || over || self.is_out_of_reach(&round, waiting) || self.is_held_back(&mut round, rank, waiting))
            {
                self.consider(&mut round, rank, waiting, cap.map(|cap| cap.quiet));
            }
        }
        self.queue = queue;
        self.timeline.erase_to(0);
        self.bookings.retain(|booking| !round.started.contains(&booking.number));
        self.short_of_cores = round.short_of_cores;
        round.started.into_iter().for_each(|number| self.on_started(number));
        self.serve_notices(round.notices);
    }

    pub(super) fn pencil_reservations(&mut self) {
        self.timeline.pencil_reservations(&self.machine, &self.closures);
    }

    /// It goes first, unless jobs of a higher tier wait.
    fn most_overdue<'q>(&self, queue: &'q BTreeMap<Rank, Waiting>) -> Option<(&'q Rank, &'q Waiting)> {
        let tier = queue.keys().next().filter(|_| self.policy.cluster.queue.predictive)?.tier;
        let of_tier = queue.iter().take_while(|(rank, _)| rank.tier == tier);
        let overdue = of_tier.filter(|(rank, waiting)| waiting.due <= self.now && !self.is_limited(rank, waiting));
        overdue.min_by_key(|(_, waiting)| waiting.due)
    }

    pub(super) fn is_limited(&self, rank: &Rank, waiting: &Waiting) -> bool {
        self.is_throttled(rank.id.0, waiting.throttle, 0)
            || self.over_budget.contains_key(&waiting.choice.association.account)
            || self.limit_reached(&waiting.choice).is_some()
    }

    fn depth(&self) -> usize {
        let settings = &self.policy.cluster.queue;
        if settings.backfill { settings.backfill_depth } else { 1 }
    }

    /// Too far down to be booked, and plainly unable to start.
    #[inline]
    fn is_out_of_reach(&self, round: &Round, waiting: &Waiting) -> bool {
        round.blocked[waiting.partition] >= self.depth()
            && (waiting.cpus > self.timeline.idle_cpus || !self.policy.cluster.queue.backfill)
    }

    pub(super) fn is_throttled(&self, array: JobNumber, throttle: Option<i64>, booked: i64) -> bool {
        throttle.is_some_and(|most| self.arrays.get(&array).is_some_and(|array| array.running + booked >= most))
    }

    /// The limit that running jobs leave this one no room under, and what it would add to it.
    pub(super) fn limit_reached<'a>(&self, choice: &'a Choice) -> Option<(&'a Rule, i64)> {
        let mut amounts = choice.rules.running.iter().zip(choice.amounts.iter().copied());
        amounts.find(|(rule, amount)| *amount > 0 && self.limits.used[rule.counter] + amount > rule.bound)
    }

    fn is_held_back(&self, round: &mut Round, rank: &Rank, waiting: &Waiting) -> bool {
        let booked = waiting.throttle.and_then(|_| round.booked_tasks.get(&rank.id.0).copied());
        if self.is_throttled(rank.id.0, waiting.throttle, booked.unwrap_or(0))
            || self.over_budget.contains_key(&waiting.choice.association.account)
        {
            return true;
        }
        let Some((rule, amount)) = self.limit_reached(&waiting.choice) else { return false };
        // Smaller jobs could keep the limit full for ever, so a job that has waited long enough closes it to them.
        if amount > 1 && self.now - rank.submit >= self.policy.cluster.priority.max_age {
            let promises = round.promised.entry(rule.counter).or_default();
            if promises.is_empty() {
                promises.push((self.now, amount));
            }
        }
        true
    }

    pub(super) fn cores_held(&self, user: &str) -> i64 {
        self.owners.get(user).map_or(0, |owner| owner.cores)
    }

    fn is_under_busy_cap(&self, user: &str) -> bool {
        self.policy.cluster.queue.core_cap.is_some_and(|cap| self.cores_held(user) < cap.busy.into())
    }

    fn cores_with(&self, round: &Round, waiting: &Waiting) -> i64 {
        let user = &waiting.choice.association.user;
        self.cores_held(user) + round.booked_cores.get(user).unwrap_or(&0) + waiting.choice.shape.least_cores
    }

    /// Whether a run that ends then leaves room under every limit for the jobs booked before it.
    fn keeps_promises(&self, round: &Round, choice: &Choice, amounts: &[i64], end: Timestamp) -> bool {
        choice.rules.running.iter().zip(amounts).all(|(rule, amount)| {
            let promises = round.promised.get(&rule.counter).into_iter().flatten();
            let promised: i64 = promises.filter(|(start, _)| *start < end).map(|(_, amount)| amount).sum();
            *amount == 0 || self.limits.used[rule.counter] + promised + amount <= rule.bound
        })
    }

    /// The limits again, for the nodes found: they may be larger or more than those it would get on an empty cluster.
    fn may_take(&self, round: &Round, choice: &Choice, placement: &Placement, core_cap: Option<u32>) -> bool {
        let cores = || self.cores_held(&choice.association.user) + shape::cores(&self.machine, placement);
        if core_cap.is_some_and(|cap| cores() > cap.into()) {
            return false;
        }
        if choice.rules.running.is_empty() && choice.rules.per_job.is_empty() {
            return true;
        }
        let held =
            self.billed(self.machine.tres(shape::rooms(placement)), &self.policy.cluster.partitions[choice.partition]);
        let amounts: Vec<i64> = choice.rules.running.iter().map(|rule| rule.measure.of(&held, choice.limit)).collect();
        let within = |rule: &Rule| rule.scope != Scope::JobAtMost || rule.measure.of(&held, choice.limit) <= rule.bound;
        choice.rules.per_job.iter().all(within)
            && self.keeps_promises(round, choice, &amounts, self.now + choice.length)
    }

    fn consider(&mut self, round: &mut Round, rank: &Rank, waiting: &Waiting, core_cap: Option<u32>) {
        let (choice, number) = (&waiting.choice, waiting.number);
        let key = Arc::as_ptr(&choice.shape);
        let by_limit = round.is_guarded && choice.length > BRIEF_RUN;
        let length = if by_limit { choice.limit.unwrap_or(super::UNLIMITED_RUN) } else { choice.length };
        let hopeless = round.failed.get(&key).is_some_and(|failed| *failed <= length);
        let bookable = round.blocked[waiting.partition] < self.depth();
        if hopeless && (!bookable || round.shut_out.contains(&key))
            || !self.keeps_promises(round, choice, &choice.amounts, self.now + choice.length)
        {
            return;
        }
        let found =
            (!hopeless).then(|| self.timeline.place(&self.machine, &choice.shape, window(self.now, length))).flatten();
        if found.is_none() && !hopeless {
            round.failed.insert(key, length);
        }
        // It may have started already in another of its partitions.
        if found.is_none() && !bookable || !self.job(number).is_some_and(Job::is_pending) {
            return;
        }
        match found.map(|placement| self.as_before(round, waiting, self.now, placement)) {
            Some(placement) if self.may_take(round, choice, &placement, core_cap) => {
                self.start(number, choice, &placement, rank.priority.0);
                round.started.push(number);
            }
            Some(_) => {}
            None if self.keeps_promises(round, choice, &choice.amounts, Timestamp::MAX) => {
                self.book(round, rank, waiting)
            }
            None => {}
        }
    }

    /// A job keeps the nodes that it was booked on if it can, since the jobs behind it were planned around those.
    fn as_before(&self, round: &Round, waiting: &Waiting, start: Timestamp, found: Placement) -> Placement {
        let is_own =
            |booking: &&Booking| booking.number == waiting.number && Arc::ptr_eq(&booking.choice, &waiting.choice);
        let still_free = |booking: &&Booking| {
            self.timeline.has_room(&self.machine, &booking.placement, window(start, waiting.choice.length))
        };
        round.earlier.iter().find(is_own).filter(still_free).map_or(found, |booking| booking.placement.clone())
    }

    fn book(&mut self, round: &mut Round, rank: &Rank, waiting: &Waiting) {
        let (choice, user) = (&waiting.choice, &waiting.choice.association.user);
        let idle =
            |node: usize| if self.machine.nodes[node].drained { Default::default() } else { self.timeline.idle(node) };
        let lacks_cores =
            self.is_under_busy_cap(user) && choice.shape.cpus_alone().place(&self.machine, idle).is_none();
        let within_cap =
            self.policy.cluster.queue.core_cap.is_some_and(|cap| self.cores_with(round, waiting) <= cap.busy.into());
        self.make_room(round, waiting, lacks_cores && within_cap);
        // Unless jobs are making way, it cannot start before a job just like it that is booked already.
        let alike = |booking: &&Booking| {
            Arc::ptr_eq(&booking.choice.shape, &choice.shape) && booking.choice.length <= choice.length
        };
        let from = self
            .bookings
            .iter()
            .rfind(alike)
            .filter(|_| round.notices.is_empty())
            .map_or(self.now, |booking| booking.period.start);
        let Some((start, placement)) = self.timeline.earliest(&self.machine, &choice.shape, from, choice.length) else {
            round.shut_out.insert(Arc::as_ptr(&choice.shape));
            return;
        };
        let (period, placement) = (window(start, choice.length), self.as_before(round, waiting, start, placement));
        placement.iter().for_each(|slot| self.timeline.pencil(slot.node, period, slot.room));
        for (rule, amount) in choice.rules.running.iter().zip(&choice.amounts) {
            round.promised.entry(rule.counter).or_default().push((start, *amount));
        }
        if waiting.throttle.is_some() {
            *round.booked_tasks.entry(rank.id.0).or_default() += 1;
        }
        if self.policy.cluster.queue.core_cap.is_some() {
            *round.booked_cores.entry(user.clone()).or_default() += choice.shape.least_cores;
            round.short_of_cores.extend(lacks_cores.then(|| user.clone()));
        }
        let first = round.blocked[waiting.partition] == 0;
        round.blocked[waiting.partition] += 1;
        self.bookings.push(Booking {
            rank: *rank,
            number: waiting.number,
            choice: choice.clone(),
            period,
            placement,
            first,
        });
    }

    /// When enough running jobs will have ended to leave room under every limit.
    pub(super) fn within_limits_from(&self, choice: &Choice) -> Option<Timestamp> {
        let frees_at = |(rule, amount): (&Rule, &i64)| {
            let mut excess = self.limits.used[rule.counter] + amount - rule.bound;
            if *amount == 0 || excess <= 0 {
                return Some(self.now);
            }
            self.running.iter().find_map(|(end, number)| {
                let counted = self.jobs.get(number)?.counted.iter().filter(|(counter, _)| *counter == rule.counter);
                excess -= counted.map(|(_, amount)| amount).sum::<i64>();
                (excess <= 0).then_some(*end)
            })
        };
        choice
            .rules
            .running
            .iter()
            .zip(&choice.amounts)
            .try_fold(self.now, |from, limit| Some(from.max(frees_at(limit)?)))
    }
}

pub(super) fn has_gpus(amounts: &crate::model::Tres) -> bool {
    amounts.get(tres::GPU).is_some()
}
