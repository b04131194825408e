//! One workload under one policy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::{Job, Order, World};
use crate::model::{JobNumber, Seconds, State, Timestamp, tres};
use crate::scheduler::outlook::Range;
use crate::scheduler::shares::LiveShares;
use crate::scheduler::{Admitted, Effect, Event, Outcome, Refusal, Scheduler, Spec};

/// As Slurm's `PriorityCalcPeriod` by default. A queue is also looked at this often when nothing happens.
const SHARES_EVERY: Seconds = Seconds(300);
/// As on a real cluster, a deep plan is not made again at once: it rests this long for each booking after the first.
const REST_PER_BOOKING: Seconds = Seconds(3);
/// Start times are estimated for about this many jobs, evenly spread, less those that do not wait.
const ESTIMATES: usize = 20_000;

/// What became of a workload's jobs.
pub struct Fates<'a> {
    pub name: String,
    pub world: &'a World<'a>,
    /// For each job, the start of its last run. `None` if it was refused or never started.
    pub starts: Vec<Option<Timestamp>>,
    pub refusal: Option<Refusal>,
    /// The CPUs of each job that was given more than it held in the record, as whole nodes are.
    pub grown: HashMap<usize, i64>,
    /// Of some of the jobs that waited, as made when each was submitted.
    pub estimates: Vec<(usize, Range)>,
}

impl<'a> Fates<'a> {
    pub(super) fn new(name: String, world: &'a World<'a>, starts: Vec<Option<Timestamp>>) -> Self {
        Self { name, world, starts, refusal: None, grown: HashMap::default(), estimates: Vec::new() }
    }
}

/// When runs end. Each has its start too, since a job may be stopped and start again.
type Ends = BinaryHeap<Reverse<(Timestamp, JobNumber, Timestamp)>>;

struct Queue<'a> {
    core: Scheduler,
    world: &'a World<'a>,
    shares: Option<LiveShares>,
    admitted: HashMap<(u32, Seconds), Admitted>,
    may_grow: bool,
}

impl Queue<'_> {
    fn submit(&mut self, number: JobNumber, job: &Job) -> Result<(), Refusal> {
        let (core, key) = (&mut self.core, (job.kind, job.limit));
        // A prediction is part of what is admitted.
        if core.policy().cluster.queue.predictive {
            self.admitted.remove(&key);
        }
        let (admitted, is_new) = match self.admitted.entry(key) {
            Entry::Occupied(known) => (known.into_mut(), false),
            Entry::Vacant(place) => {
                let spec = Spec {
                    time: Some(job.limit).filter(|limit| limit.0 > 0),
                    ..self.world.workload.kinds[job.kind as usize].spec.clone()
                };
                (place.insert(core.prepare(spec)?), true)
            }
        };
        core.submit_prepared(job.submit, number, admitted)?;
        if let Some(shares) = self.shares.as_mut().filter(|_| is_new) {
            shares.note_submitter(core.association_of(number));
        }
        Ok(())
    }

    /// A job that is stopped ends at once, which may have more effects.
    fn carry_out(&mut self, now: Timestamp, mut effects: Vec<Effect>, fates: &mut Fates<'_>, ends: &mut Ends) {
        let workload = self.world.workload;
        while !effects.is_empty() {
            let mut stopped = Vec::new();
            for effect in effects {
                match effect {
                    Effect::Start(number) => {
                        let (place, job) = (number.0 as usize, &workload.jobs[number.0 as usize]);
                        let given = self.may_grow.then(|| self.core.job(number)?.run.as_ref()?.tres.get(tres::CPU));
                        let more = given.flatten().filter(|cpus| *cpus > workload.kinds[job.kind as usize].cpus);
                        fates.grown.extend(more.map(|cpus| (place, cpus)));
                        fates.starts[place] = Some(now);
                        ends.push(Reverse((now + job.run, number, now)));
                    }
                    Effect::Stop(number) => {
                        fates.starts[number.0 as usize] = None;
                        stopped.push(Event::Ended(number, Outcome::new(State::Cancelled, now)));
                    }
                    Effect::Finished(job) => self.shares.iter_mut().for_each(|shares| shares.on_finished(&job)),
                    _ => {}
                }
            }
            effects = if stopped.is_empty() { Vec::new() } else { self.core.step(now, stopped) };
        }
    }
}

/// All the events of one second are one batch.
pub(super) fn run<'a>(name: String, world: &'a World<'a>, order: Order, with_estimates: bool) -> Fates<'a> {
    let (jobs, mut policy) = (&world.workload.jobs, world.policy.clone());
    order.apply(&mut policy);
    let may_grow = policy.cluster.partitions.iter().any(|partition| partition.whole_node);
    let shares = (policy.cluster.priority.fairshare > 0)
        .then(|| LiveShares::new(world.settings.timezone, &policy, world.usage.clone()));
    let core = Scheduler::new(policy, world.usage.at()).knowing(world.predictor.clone());
    let mut queue = Queue { core, world, shares, admitted: HashMap::default(), may_grow };
    let mut fates = Fates::new(name, world, vec![None; jobs.len()]);
    let mut ends = Ends::new();
    let (mut arrivals, every) = ((0..).map(JobNumber).zip(jobs).peekable(), jobs.len().div_ceil(ESTIMATES).max(1));
    let (mut plan_after, mut shares_after, mut wake) = (Timestamp::EPOCH, Timestamp::EPOCH, None);
    let (mut events, mut to_estimate) = (Vec::new(), Vec::new());
    loop {
        let coming = [ends.peek().map(|Reverse((end, ..))| *end), arrivals.peek().map(|(_, job)| job.submit), wake];
        let Some(now) = coming.into_iter().flatten().min() else { return fates };
        while let Some(&Reverse((_, number, start))) = ends.peek().filter(|Reverse((end, ..))| *end == now) {
            ends.pop();
            let is_current = fates.starts[number.0 as usize] == Some(start);
            events.extend(is_current.then(|| Event::Ended(number, Outcome::new(State::Completed, now))));
        }
        queue.core.observe(now, events.drain(..));
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit == now) {
            match queue.submit(number, job) {
                Ok(()) => {
                    to_estimate.extend((with_estimates && (number.0 as usize).is_multiple_of(every)).then_some(number))
                }
                Err(refusal) => drop(fates.refusal.get_or_insert(refusal)),
            }
        }
        let may_plan = now >= plan_after;
        let effects = if may_plan { queue.core.step(now, None) } else { queue.core.take_effects() };
        queue.carry_out(now, effects, &mut fates, &mut ends);
        let core = &mut queue.core;
        if may_plan {
            plan_after = now + (REST_PER_BOOKING * (core.booked_count() as i64 - 1)).min(SHARES_EVERY);
            let estimate = |number: JobNumber| Some((number.0 as usize, core.start_range(number, usize::MAX)?));
            fates.estimates.extend(to_estimate.drain(..).filter_map(estimate));
        }
        // While nothing waits, the factors decide nothing.
        if let Some(shares) = queue.shares.as_mut().filter(|_| now >= shares_after && core.waiting_count() > 0) {
            shares.forget_ended();
            core.observe(now, shares.refresh(core));
            shares_after = now + SHARES_EVERY;
        }
        let is_unplanned = core.is_unplanned() && core.waiting_count() > 0 && (!may_plan || !ends.is_empty());
        wake = match () {
            () if is_unplanned => Some(plan_after.max(now + Seconds(1))),
            () => core.has_alarms().then(|| now + Seconds::MINUTE),
        };
    }
}
