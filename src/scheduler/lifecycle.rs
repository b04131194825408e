//! A job's way from waiting through running to being forgotten, and the bookkeeping at each turn.

use std::sync::Arc;

use super::job::{Cause, Run, Stopping};
use super::shape::{self, Placement};
use super::terms::{Choice, Terms};
use super::{Effect, Entry, Job, Outcome, Scheduler, UNLIMITED_RUN, Waiting};
use crate::model::{JobNumber, Seconds, State, Timestamp, tres};

/// Under `predictive`, a job is overdue once it has waited this long, and this many times as long as the work that
/// it found in the queue would keep the machine busy, up to three quarters of the longest limit.
const LEAST_PATIENCE: Seconds = Seconds(12 * 3_600);
const BACKLOG_FACTOR: f64 = 1.5;

impl Scheduler {
    /// Takes back the jobs that were stored before a restart, or that another scheduler held under other settings.
    pub fn restore(&mut self, jobs: impl IntoIterator<Item = Job>) {
        let mut last: Option<(Arc<super::Spec>, Option<Arc<Terms>>)> = None;
        for mut job in jobs {
            let (spec, terms) = last
                .take()
                .filter(|(spec, _)| *spec == job.spec)
                .unwrap_or_else(|| (job.spec.clone(), self.terms(&mut job.spec.as_ref().clone()).ok()));
            job.spec = spec.clone();
            self.insert(job, terms.clone());
            last = Some((spec, terms));
        }
        for number in Vec::from_iter(self.jobs.keys().copied()) {
            self.review(number);
        }
    }

    pub(super) fn insert(&mut self, job: Job, terms: Option<Arc<Terms>>) {
        let (number, outcome, running) = (job.number, job.outcome, job.run.is_some());
        if let Some(task) = job.task {
            self.arrays.entry(task.array).or_default().tasks.insert(task.index, number);
        }
        match self.owners.get_mut(&job.spec.user) {
            Some(owner) => owner.jobs.insert(number),
            None => self.owners.entry(job.spec.user.clone()).or_default().jobs.insert(number),
        };
        let entry = Entry { job, terms, ranks: Vec::new(), counted: Vec::new(), expected_end: Timestamp::MAX };
        self.jobs.insert(number, Box::new(entry));
        match outcome {
            Some(outcome) => self.forget_later(number, outcome.end),
            None => self.count_submitted(number, 1),
        }
        if running && outcome.is_none() {
            self.occupy(number);
        }
    }

    pub(super) fn count_submitted(&mut self, number: JobNumber, sign: i64) {
        let Some(entry) = self.jobs.get(&number) else { return };
        for (counter, amount) in entry.terms.iter().flat_map(|terms| &terms.submitted) {
            self.limits.used[*counter] += sign * amount;
        }
        if let Some(array) = entry.job.task.and_then(|task| self.arrays.get_mut(&task.array)) {
            array.unfinished += sign;
        }
    }

    fn dequeue(&mut self, number: JobNumber) {
        for rank in self.jobs.get_mut(&number).into_iter().flat_map(|entry| entry.ranks.drain(..)) {
            self.backlog.0 -= self.queue.remove(&rank).map_or(0, |waiting| waiting.choice.work());
            self.unplanned = true;
        }
    }

    /// Looks at a waiting job afresh, and at whichever jobs its fate decides in turn.
    pub(super) fn review(&mut self, number: JobNumber) {
        self.review_all(vec![number]);
    }

    /// A list, not recursion: a chain of dependencies may be very long.
    fn review_all(&mut self, mut numbers: Vec<JobNumber>) {
        while let Some(number) = numbers.pop() {
            if !self.job(number).is_some_and(Job::is_pending) {
                continue;
            }
            if self.settle_dependency(number) {
                self.effects.push(Effect::Changed(number));
            }
            match self.place_in_queue(number) {
                Some(state) => numbers.extend(self.close(number, Outcome::new(state, self.now))),
                None => continue,
            }
        }
    }

    /// Puts a waiting job in the queue if it is eligible, and takes it out if not. Gives the state to end it in, if
    /// it can never start.
    fn place_in_queue(&mut self, number: JobNumber) -> Option<State> {
        self.dequeue(number);
        let (now, entry) = (self.now, self.jobs.get(&number)?);
        let (job, choices) = (&entry.job, entry.terms.as_ref().map_or(&[][..], |terms| &terms.choices));
        let last_start = job.spec.deadline.map(|deadline| deadline - job.spec.time.unwrap_or_default());
        if last_start.is_some_and(|last| now > last) {
            return Some(State::Deadline);
        }
        if job.dependency.is_hopeless() && job.spec.kill_on_invalid_dependency {
            return Some(State::Cancelled);
        }
        let later = job.begin.filter(|begin| *begin > now);
        self.alarms
            .extend(later.into_iter().chain(last_start.map(|last| last + Seconds(1))).map(|time| (time, number)));
        let free = job.hold.is_none() && job.dependency.is_met();
        let eligible = free.then(|| later.or(job.eligible.filter(|since| *since <= now)).unwrap_or(now));
        let aged = Job { eligible, task: job.task, ..Job::new(number, job.spec.clone(), job.submit) };
        let mut ranks = Vec::new();
        for choice in choices.iter().filter(|_| free && later.is_none()) {
            let (rank, cpus) = (self.rank(&aged, choice), choice.shape.cpus());
            let throttle = job.task.and_then(|task| task.throttle);
            let (work, longest) = &mut self.backlog;
            (*work, *longest) = (*work + choice.work(), choice.limit.unwrap_or_default().max(*longest));
            // On a machine with a long backlog or long jobs, a long wait is no sign of starving.
            let backlog = Seconds((*work as f64 * BACKLOG_FACTOR / self.machine.cpus.max(1) as f64) as i64);
            let due = eligible.unwrap_or(now) + backlog.min(Seconds(longest.0 * 3 / 4)).max(LEAST_PATIENCE);
            let waiting = Waiting { number, partition: choice.partition, cpus, throttle, due, choice: choice.clone() };
            self.queue.insert(rank, waiting);
            ranks.push(rank);
            self.unplanned = true;
        }
        let entry = self.jobs.get_mut(&number)?;
        entry.ranks = ranks;
        if std::mem::replace(&mut entry.job.eligible, eligible) != eligible {
            self.effects.push(Effect::Changed(number));
        }
        None
    }

    /// Gives the job its resources. The plan takes it out of the queue afterwards, with [`Scheduler::on_started`].
    pub(super) fn start(&mut self, number: JobNumber, choice: &Choice, placement: &Placement, priority: u32) {
        let partition = &self.policy.cluster.partitions[choice.partition];
        let run = Run {
            partition: partition.name.clone(),
            start: self.now,
            limit: choice.limit,
            nodes: self.machine.host_list(placement.iter().map(|slot| slot.node)),
            shares: Arc::new(
                placement.iter().map(|slot| self.machine.nodes[slot.node].share(slot.tasks, slot.room)).collect(),
            ),
            tres: self.billed(self.machine.tres(shape::rooms(placement)), partition),
            cores: shape::cores(&self.machine, placement),
            notice: None,
            stopping: None,
            is_suspended: false,
        };
        if let Some(entry) = self.jobs.get_mut(&number) {
            (entry.job.run, entry.job.priority) = (Some(Box::new(run)), priority);
        }
        self.occupy(number);
        self.effects.push(Effect::Start(number));
    }

    pub(super) fn on_started(&mut self, number: JobNumber) {
        let unplanned = self.unplanned;
        self.dequeue(number);
        self.unplanned = unplanned;
        let waiting = self.take_dependents(number);
        self.review_all(waiting);
    }

    fn take_dependents(&mut self, number: JobNumber) -> Vec<JobNumber> {
        let submission = self.job(number).map_or(number, Job::submission);
        [number, submission].iter().filter_map(|target| self.dependents.remove(target)).flatten().collect()
    }

    fn occupy(&mut self, number: JobNumber) {
        let Some(entry) = self.jobs.get_mut(&number) else { return };
        let Some(run) = &entry.job.run else { return };
        let longest = run.limit.unwrap_or(UNLIMITED_RUN);
        // A job that outlives its estimate is expected to reach its limit, and one past that to end at any moment.
        let ends = [entry.job.spec.estimate.map_or(longest, |estimate| estimate.min(longest)), longest]
            .map(|length| run.start + length);
        let end = ends.into_iter().find(|end| *end > self.now && run.stopping.is_none());
        entry.expected_end = end.unwrap_or(self.now + Seconds(1));
        let partitions = &self.policy.cluster.partitions;
        let choice = entry
            .terms
            .iter()
            .flat_map(|terms| &terms.choices)
            .find(|choice| partitions[choice.partition].name == run.partition);
        let rules = choice.into_iter().flat_map(|choice| &choice.rules.running);
        entry.counted = rules.map(|rule| (rule.counter, rule.measure.of(&run.tres, run.limit))).collect();
        self.running.insert((entry.expected_end, number));
        if run.notice.is_some() {
            self.warned.insert(number);
        }
        self.count_running(number, 1);
    }

    fn vacate(&mut self, number: JobNumber) {
        if self.jobs.get(&number).is_some_and(|entry| self.running.remove(&(entry.expected_end, number))) {
            self.warned.remove(&number);
            self.count_running(number, -1);
            self.unplanned = true;
        }
    }

    fn count_running(&mut self, number: JobNumber, sign: i64) {
        let Some(entry) = self.jobs.get(&number) else { return };
        let Some(run) = &entry.job.run else { return };
        for (node, room) in self.machine.rooms(&run.shares) {
            self.timeline.hold(node, entry.expected_end, if sign > 0 { room } else { -room });
        }
        for share in run.shares.iter().filter(|_| run.tres.get(tres::GPU).is_some()) {
            let Some(&node) = self.machine.by_name.get(&share.node) else { continue };
            let cards = (0..).zip(&mut self.machine.nodes[node].busy_cards);
            cards.filter(|(card, _)| share.cards.contains(card)).for_each(|(_, busy)| *busy = sign > 0);
        }
        entry.counted.iter().for_each(|(counter, amount)| self.limits.used[*counter] += sign * amount);
        if let Some(owner) = self.owners.get_mut(&entry.job.spec.user) {
            owner.cores += sign * run.cores;
        }
        if let Some(array) = entry.job.task.and_then(|task| self.arrays.get_mut(&task.array)) {
            array.running += sign;
        }
    }

    /// Changes a live run, keeping the plan's view of it true.
    pub(super) fn change_run(&mut self, number: JobNumber, change: impl FnOnce(&mut Run)) {
        self.vacate(number);
        if let Some(run) = self.jobs.get_mut(&number).and_then(|entry| entry.job.run.as_mut()) {
            change(run);
        }
        self.occupy(number);
    }

    pub(super) fn stop(&mut self, number: JobNumber, stopping: Stopping) {
        self.change_run(number, |run| run.stopping = Some(stopping));
        self.effects.push(Effect::Stop(number));
    }

    pub(super) fn on_ended(&mut self, number: JobNumber, mut outcome: Outcome) {
        let Some((job, run)) = self.job(number).and_then(|job| Some((job, job.live_run()?))) else { return };
        // A job that leaves on its warning signal was preempted all the same.
        let signalled =
            run.notice.filter(|notice| notice.signal.is_some()).map(|notice| self.eviction(job, notice.cause));
        let ended_by_itself =
            matches!(outcome.state, State::Completed | State::Failed | State::Timeout | State::OutOfMemory);
        let stopping =
            run.stopping.filter(|stopping| !ended_by_itself || stopping.asked && stopping.requeue).or(signalled);
        let requeue = stopping.map_or(outcome.interrupted && job.may_requeue(), |stopping| stopping.requeue);
        outcome.state = stopping.map_or(outcome.state, |stopping| stopping.state);
        outcome.end = outcome.end.max(run.start);
        if let Some((entry, ran)) = self.jobs.get(&number).zip((!requeue).then(|| outcome.end - run.start)) {
            let (limit, cpus) =
                (run.limit.unwrap_or_default(), self.best_choice(entry).map_or(0, |choice| choice.shape.cpus()));
            self.predictor.learn(&entry.job.spec.user, limit, cpus, ran);
        }
        self.vacate(number);
        if requeue {
            if let Some(job) = self.job(number) {
                self.effects.push(Effect::Finished(Box::new(Job { outcome: Some(outcome), ..job.clone() })));
            }
            self.wait_again(number);
        } else {
            self.finish(number, outcome);
        }
    }

    /// How a job that has to make way is ended.
    pub fn eviction(&self, job: &Job, cause: Cause) -> Stopping {
        let preempted = cause == Cause::Preemption;
        Stopping {
            state: if preempted { State::Preempted } else { State::Requeued },
            requeue: job.may_requeue() && (!preempted || self.policy.cluster.queue.preemption.requeue),
            asked: false,
        }
    }

    pub(super) fn wait_again(&mut self, number: JobNumber) {
        let Some(job) = self.jobs.get_mut(&number).map(|entry| &mut entry.job) else { return };
        // Records tell one run from the next by their times, so no two may share a second.
        let submit = self.now.max(job.run.as_ref().map_or(job.submit, |run| run.start) + Seconds(1));
        let fresh = Job { submit, begin: Some(submit), restarts: job.restarts + 1, ..Job::default() };
        *job = Job { number, task: job.task, spec: job.spec.clone(), hold: job.hold, ..fresh };
        self.effects.push(Effect::Changed(number));
        self.review(number);
    }

    pub(super) fn finish(&mut self, number: JobNumber, outcome: Outcome) {
        let waiting = self.close(number, outcome);
        self.review_all(waiting);
    }

    /// Gives the jobs that may have been waiting for this.
    fn close(&mut self, number: JobNumber, outcome: Outcome) -> Vec<JobNumber> {
        self.dequeue(number);
        self.count_submitted(number, -1);
        self.forget_later(number, self.now.max(outcome.end));
        let Some(job) = self.jobs.get_mut(&number).map(|entry| &mut entry.job) else { return Vec::new() };
        job.outcome = Some(outcome);
        self.effects.push(Effect::Finished(Box::new(job.clone())));
        let spec = job.spec.clone();
        let jobs = &self.jobs;
        let alike = |other: &JobNumber| {
            jobs.get(other).is_none_or(|other| other.job.spec.name == spec.name && other.job.spec.user == spec.user)
        };
        let mut waiting: Vec<JobNumber> = self.singletons.extract_if(.., alike).collect();
        waiting.extend(self.take_dependents(number));
        waiting
    }

    fn forget_later(&mut self, number: JobNumber, end: Timestamp) {
        self.alarms.insert((end + self.policy.cluster.queue.keep_finished, number));
    }

    /// An array is forgotten as a whole, so that a dependency on it sees every task.
    fn forget_if_due(&mut self, number: JobNumber) {
        let Some(job) = self.job(number) else { return };
        let (submission, keep) = (job.submission(), self.policy.cluster.queue.keep_finished);
        let due = |job: &Job| job.outcome.is_some_and(|outcome| outcome.end + keep <= self.now);
        let array = self.arrays.get(&submission);
        if !due(job)
            || array.is_some_and(|array| {
                array.unfinished > 0 || !array.tasks.values().rev().filter_map(|task| self.job(*task)).all(due)
            })
        {
            return;
        }
        let numbers = self.arrays.remove(&submission).map_or(vec![number], |array| array.tasks.into_values().collect());
        for entry in numbers.iter().filter_map(|number| self.jobs.remove(number)) {
            if let Some(owner) = self.owners.get_mut(&entry.job.spec.user) {
                owner.jobs.remove(&entry.job.number);
            }
            self.effects.push(Effect::Forgotten(entry.job.number));
        }
    }

    pub(super) fn on_time_passed(&mut self) {
        let now = self.now;
        while let Some(&(_, number)) = self.running.first().filter(|(end, _)| *end <= now) {
            self.change_run(number, |_| {});
        }
        while let Some((_, number)) =
            self.alarms.first().is_some_and(|(time, _)| *time <= now).then(|| self.alarms.pop_first()).flatten()
        {
            self.review(number);
            self.forget_if_due(number);
        }
        let reservations = self.closures.reservations.len();
        self.closures.reservations.retain(|_, reservation| reservation.period.end > now);
        let notice_is_due = |number: &JobNumber| {
            let run = self.job(*number).and_then(Job::live_run).filter(|run| run.stopping.is_none());
            run.and_then(|run| run.notice?.deadline).is_some_and(|deadline| deadline <= now)
        };
        self.unplanned |= reservations != self.closures.reservations.len()
            || self.warned.iter().any(notice_is_due)
            || !self.queue.is_empty() && self.ranks_are_stale();
    }
}
