//! The thread that owns the core. Each turn takes a batch of calls and ended runs, plans, makes it all durable in one
//! transaction, and only then answers the callers and tells the runner.

mod calls;
mod commit;
mod orders;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, Sender};

use super::budgets::Budgets;
use super::history::{keep_reading_usage, learn_run_times, read_usage};
use super::saved::{self, State};
use crate::db::Connection;
use crate::fairshare::Usage;
use crate::model::clock::Clock;
use crate::model::{Error, JobNumber, Result, Seconds, State as JobState, Timestamp};
use crate::runner::Runner;
use crate::runner::messages::{Instruction, Order, Report};
use crate::runner::spool::RunName;
use crate::scheduler::shares::LiveShares;
use crate::scheduler::{self, Effect, Event, Job, Outcome, Policy, Scheduler};
use crate::site::{Site, accounts};
use crate::store;

const MAX_BATCH: usize = 1_000;
const TICK: Duration = Duration::from_millis(200);
const PROBE_EVERY: Duration = Duration::from_secs(2);
const STREAMING: Duration = Duration::from_millis(10);
/// A plan that took longer than this is followed by a rest, so that a long queue leaves time for submissions.
const CHEAP_PLAN: Duration = Duration::from_millis(2);
const REST_PER_PLAN: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The core waits out a step back of the clock that is no longer than this.
const SMALL_STEP: Seconds = Seconds(2);

type Answer = Box<dyn FnOnce(Result<()>)>;
pub(super) type Read = Box<dyn FnOnce(&mut Engine) + Send>;

pub(super) enum Message {
    Change(Box<dyn FnOnce(&mut Engine) -> Answer + Send>),
    Ended(RunName),
    Usage(Usage, Budgets),
    Quit,
}

/// What the next commit has to write, besides the core's effects.
#[derive(Default)]
struct Unsaved {
    /// Each with its payload and its command line.
    submissions: BTreeMap<JobNumber, (Option<String>, String)>,
    reports: Vec<(RunName, Report)>,
    /// Who did what, to what.
    audit: Vec<(String, &'static str, String)>,
    effects: Vec<Effect>,
    orders: Vec<(RunName, Order)>,
}

pub(super) struct Engine {
    pub core: Scheduler,
    site: Site,
    db: Connection,
    runner: Runner,
    shares: LiveShares,
    budgets: Budgets,
    /// Roles and awards begin and end at midnight.
    policy_day: chrono::NaiveDate,
    state: State,
    unsaved: Unsaved,
    paused: bool,
    outside_version: i64,
    /// Asks for the store's usage to be read again.
    reread_usage: Sender<()>,
    messages: Sender<Message>,
    plan_after: Instant,
    last_plan_took: Duration,
    probed: Instant,
    last_called: Instant,
    mailed_until: Timestamp,
}

fn read_policy(site: &Site, db: &Connection) -> Result<Policy> {
    let cluster = site.settings.cluster(None)?.clone();
    let accounts = crate::site::tree::at(db, &site.settings, &cluster, Clock::System.now())?;
    Ok(Policy { qos: accounts::qos(db, &cluster.name)?, accounts, cluster })
}

impl Engine {
    pub fn new(site: Site, runner: Runner, messages: Sender<Message>) -> Result<Self> {
        let (db, now) = (site.db()?, Clock::System.now());
        let policy = read_policy(&site, &db)?;
        for limit in scheduler::unenforced_limits(&policy) {
            tracing::warn!("the account tree sets {limit}, a budget, which the queue does not enforce");
        }
        let (usage, budgets) = read_usage(&site, &db, now)?;
        let mut engine = Self {
            shares: LiveShares::new(site.settings.timezone, &policy, usage),
            budgets,
            policy_day: site.settings.timezone.date(now),
            core: Scheduler::new(policy, now).knowing(learn_run_times(&site, &db, now)?),
            reread_usage: keep_reading_usage(site.clone(), messages.clone()),
            messages,
            site,
            db,
            runner,
            state: State::default(),
            unsaved: Unsaved::default(),
            paused: false,
            outside_version: -1,
            plan_after: Instant::now(),
            last_plan_took: Duration::ZERO,
            probed: Instant::now(),
            last_called: Instant::now(),
            mailed_until: now,
        };
        engine.load()?;
        engine.mailed_until = engine.state.alive_at;
        engine.take_up_runs()?;
        Ok(engine)
    }

    /// Makes the core what the database says.
    fn load(&mut self) -> Result<()> {
        (self.state, self.unsaved, self.outside_version) = (saved::state(&self.db)?, Unsaved::default(), -1);
        self.rebuild(self.core.policy().clone(), self.core.now(), saved::jobs(&self.db)?);
        self.notice_outside_changes()
    }

    fn rebuild(&mut self, policy: Policy, now: Timestamp, jobs: Vec<Job>) {
        self.shares.set_policy(self.site.settings.timezone, &policy);
        let predictor = std::mem::take(&mut self.core.predictor);
        self.core = Scheduler::new(policy, now);
        self.core.predictor = predictor;
        self.core.set_closures(self.state.closures.clone());
        self.core.restore(jobs);
        self.core.observe(now, [self.budgets.event()]);
        self.core.jobs().for_each(|job| self.shares.note_submitter(self.core.association_of(job.number)));
    }

    /// Moves all that the core holds into a new one.
    fn carry_over(&mut self, policy: Policy, now: Timestamp) {
        self.collect_effects();
        self.state.closures = self.core.closures().clone();
        self.rebuild(policy, now, self.core.jobs().cloned().collect());
    }

    /// A core's time never goes back. One left ahead of the clock would record its jobs as taking no time.
    fn follow_clock(&mut self) {
        let now = Clock::System.now();
        let step = self.core.now() - now;
        if step > SMALL_STEP {
            tracing::warn!("the clock was set back by {step}");
            self.carry_over(self.core.policy().clone(), now);
            self.state.alive_at = Timestamp::default();
            let _ = self.reread_usage.try_send(());
        }
        self.core.observe(now, []);
    }

    pub fn reconfigure(&mut self, site: Site) -> Result<()> {
        let policy = read_policy(&site, &self.db)?;
        self.reread_usage = keep_reading_usage(site.clone(), self.messages.clone());
        let _ = self.reread_usage.try_send(());
        self.site = site;
        self.carry_over(policy, self.core.now());
        Ok(())
    }

    /// Finds out what became of the runs that the last service left.
    fn take_up_runs(&mut self) -> Result<()> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let rebooted = std::mem::replace(&mut self.state.boot, boot) != self.state.boot;
        let runs: Vec<RunName> = self.core.running().map(RunName::of).collect();
        let spool = self.runner.spool.clone();
        spool.runs().into_iter().filter(|run| !runs.contains(run)).for_each(|run| spool.forget(run));
        for run in runs {
            // A queue restored from a backup cannot tell whether these have run since.
            let lost = Outcome { interrupted: !self.paused, ..Outcome::new(JobState::NodeFail, self.state.alive_at) };
            match spool.report(run).or_else(|| (rebooted || self.paused).then(|| lost.into())) {
                Some(report) => self.end_run(run, report),
                None => {
                    // A second launch could reach the launcher after the run had ended and its claim was gone.
                    self.unsaved.effects.extend((!spool.is_claimed(run)).then_some(Effect::Start(run.number)));
                    self.unsaved.effects.extend([Effect::Stop(run.number), Effect::Changed(run.number)]);
                }
            }
        }
        self.state.alive_at = Default::default();
        self.commit().and_then(|done| self.carry_out(done))
    }

    /// Imports and changes of accounts come through other connections.
    fn notice_outside_changes(&mut self) -> Result<()> {
        let version = saved::outside_version(&self.db)?;
        let today = self.site.settings.timezone.date(self.core.now());
        if version == self.outside_version && today == self.policy_day {
            return Ok(());
        }
        let (policy, old) = (read_policy(&self.site, &self.db)?, self.core.policy());
        self.paused = store::paused(&self.db)?;
        self.state.last_number = self.state.last_number.max(store::last_job_number(&self.site, &policy.cluster.name)?);
        if (&policy.accounts, &policy.qos) != (&old.accounts, &old.qos) {
            self.carry_over(policy, self.core.now());
        }
        (self.outside_version, self.policy_day) = (version, today);
        let _ = self.reread_usage.try_send(());
        Ok(())
    }

    pub fn run(mut self, changes: &Receiver<Message>, reads: &Receiver<Read>) -> Result<()> {
        let mut either = Select::new();
        either.recv(changes);
        either.recv(reads);
        let mut tick = Instant::now();
        loop {
            let due = if self.core.is_unplanned() && !self.paused { tick.min(self.plan_after) } else { tick };
            let _ = either.ready_deadline(due);
            if !changes.is_empty() || Instant::now() >= due {
                tick = Instant::now() + TICK;
                if !self.turn(changes, reads)? {
                    return Ok(());
                }
            }
            reads.try_recv().into_iter().for_each(|read| read(&mut self));
        }
    }

    /// Says whether to go on.
    fn turn(&mut self, changes: &Receiver<Message>, reads: &Receiver<Read>) -> Result<bool> {
        let (mut answers, mut quit) = (Vec::new(), false);
        if let Err(error) = self.notice_outside_changes() {
            tracing::warn!("the accounts could not be read: {error}");
        }
        self.follow_clock();
        for message in self.batch(changes) {
            match message {
                Message::Change(change) => answers.push(change(self)),
                Message::Ended(run) => match self.runner.spool.report(run) {
                    Some(report) if self.live_job(run).is_some() => self.end_run(run, report),
                    _ => {}
                },
                Message::Usage(usage, budgets) => {
                    self.shares.replace(usage);
                    self.budgets.replace(budgets);
                    self.core.observe(self.core.now(), [self.budgets.event()]);
                }
                Message::Quit => quit = true,
            }
        }
        // A cheap plan shares its commit with the submissions. A dear one waits until they are answered.
        if !quit && (answers.is_empty() || self.last_plan_took < CHEAP_PLAN) {
            self.plan();
        }
        match self.commit() {
            Ok(done) => {
                answers.into_iter().for_each(|answer| answer(Ok(())));
                self.carry_out(done)?;
            }
            Err(error) => {
                tracing::error!("the queue could not be saved, so its last changes are undone: {error}");
                answers
                    .into_iter()
                    .for_each(|answer| answer(Err(Error::Worded(format!("nothing was changed: {error}")))));
                self.load()?;
                self.only_read_until(Instant::now() + RETRY_AFTER, reads);
            }
        }
        if self.probed.elapsed() >= PROBE_EVERY + Duration::from_millis(5) * self.core.running().count() as u32 {
            self.probed = Instant::now();
            self.core.running().try_for_each(|job| self.runner.send(Instruction::Probe(RunName::of(job))))?;
        }
        Ok(!quit)
    }

    fn only_read_until(&mut self, time: Instant, reads: &Receiver<Read>) {
        while Instant::now() < time
            && let Ok(read) = reads.recv_deadline(time)
        {
            read(self);
        }
    }

    /// While submissions stream in, a job's end waits a moment for the next one, so that they share a sync of the disk.
    fn batch(&mut self, changes: &Receiver<Message>) -> Vec<Message> {
        let mut batch: Vec<Message> = changes.try_iter().take(MAX_BATCH).collect();
        let has_caller = |batch: &[Message]| batch.iter().any(|message| matches!(message, Message::Change(_)));
        while (1..MAX_BATCH).contains(&batch.len()) && !has_caller(&batch) {
            let Ok(next) = changes.recv_deadline(self.last_called + STREAMING) else { return batch };
            batch.push(next);
        }
        if has_caller(&batch) {
            self.last_called = Instant::now();
        }
        batch
    }

    fn live_job(&self, run: RunName) -> Option<&Job> {
        self.core.job(run.number).filter(|job| job.restarts == run.restarts && job.live_run().is_some())
    }

    fn end_run(&mut self, run: RunName, report: Report) {
        let account = self.core.job(run.number).map(|job| job.spec.account.as_str()).unwrap_or_default();
        let now = Clock::System.now();
        let recount = self.budgets.on_ended(account, report.outcome.end.min(now)).then(|| self.budgets.event());
        if recount.is_some() {
            let _ = self.reread_usage.try_send(());
        }
        self.core.observe(now, recount.into_iter().chain([Event::Ended(run.number, report.outcome)]));
        self.unsaved.reports.push((run, report));
    }

    fn collect_effects(&mut self) {
        for effect in self.core.take_effects() {
            if let Effect::Finished(job) = &effect {
                self.shares.on_finished(job);
            }
            self.unsaved.effects.push(effect);
        }
    }

    fn plan(&mut self) {
        let began = Instant::now();
        if self.paused || began < self.plan_after {
            return;
        }
        self.collect_effects();
        let factors = self.shares.refresh(&self.core);
        if factors.is_some() || self.core.is_unplanned() {
            self.unsaved.effects.extend(self.core.step(self.core.now(), factors));
            self.last_plan_took = began.elapsed();
            let rest =
                if self.last_plan_took < CHEAP_PLAN { Duration::ZERO } else { self.last_plan_took * REST_PER_PLAN };
            self.plan_after = Instant::now() + rest.min(LONGEST_REST);
        }
    }
}
