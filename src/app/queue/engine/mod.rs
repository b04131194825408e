//! The thread that owns the core. Each turn takes a batch of calls and ended runs, plans, makes it all durable in one
//! transaction, and only then answers the callers and tells the runner.

mod calls;
mod commit;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, Sender, bounded};

use super::budgets::Budgets;
use super::letters;
use super::saved::{self, State};
use crate::db::Connection;
use crate::fairshare::Usage;
use crate::model::clock::Clock;
use crate::model::{Error, JobNumber, Result, State as JobState};
use crate::runner::Runner;
use crate::runner::environment::{self, Allocation};
use crate::runner::messages::{Batch, Identity, Instruction, Launch, Order, Report};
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
    mailed_until: crate::model::Timestamp,
}

fn read_usage(site: &Site, db: &Connection, at: crate::model::Timestamp) -> Result<crate::fairshare::Usage> {
    let snapshot = crate::store::Snapshot::open(site, db, crate::site::Scope::Everything)?;
    crate::fairshare::usage_at(&snapshot, db, site.settings.cluster(None)?, at)
}

fn read_policy(site: &Site, db: &Connection) -> Result<Policy> {
    let cluster = site.settings.cluster(None)?.clone();
    let accounts = crate::site::tree::at(db, &site.settings, &cluster, Clock::System.now())?;
    Ok(Policy { qos: accounts::qos(db, &cluster.name)?, accounts, cluster })
}

/// Reading the store may take a while, so it has a thread of its own. It reads when asked, and every minute.
fn keep_reading_usage(site: Site, engine: Sender<Message>) -> Sender<()> {
    let (ask, asked) = bounded(1);
    std::thread::spawn(move || {
        while !asked.recv_timeout(Duration::from_secs(60)).is_err_and(|error| error.is_disconnected()) {
            let began = Instant::now();
            let now = Clock::System.now();
            match site
                .db()
                .and_then(|db| Ok(Message::Usage(read_usage(&site, &db, now)?, Budgets::read(&site, &db, now)?)))
            {
                Ok(message) => drop(engine.send(message)),
                Err(error) => tracing::warn!("fair-share usage could not be read: {error}"),
            }
            std::thread::sleep(began.elapsed() * 4);
        }
    });
    ask
}

impl Engine {
    pub fn new(site: Site, runner: Runner, messages: Sender<Message>) -> Result<Self> {
        let (db, now) = (site.db()?, Clock::System.now());
        let policy = read_policy(&site, &db)?;
        for limit in scheduler::unenforced_limits(&policy) {
            tracing::warn!("the account tree sets {limit}, a budget, which the queue does not enforce");
        }
        let mut engine = Self {
            shares: LiveShares::new(site.settings.timezone, &policy, read_usage(&site, &db, now)?),
            budgets: Budgets::read(&site, &db, now)?,
            policy_day: site.settings.timezone.date(now),
            core: Scheduler::new(policy, now).knowing(super::learn_run_times(&site, &db, now)?),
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
        self.rebuild(self.core.policy().clone(), saved::jobs(&self.db)?);
        self.notice_outside_changes()
    }

    fn rebuild(&mut self, policy: Policy, jobs: Vec<Job>) {
        self.shares.set_policy(self.site.settings.timezone, &policy);
        let predictor = std::mem::take(&mut self.core.predictor);
        self.core = Scheduler::new(policy, self.core.now());
        self.core.predictor = predictor;
        self.core.set_closures(self.state.closures.clone());
        self.core.restore(jobs);
        self.core.observe(self.core.now(), [self.budgets.event()]);
        self.core.jobs().for_each(|job| self.shares.note_submitter(self.core.association_of(job.number)));
    }

    pub fn reconfigure(&mut self, site: Site) -> Result<()> {
        let policy = read_policy(&site, &self.db)?;
        self.reread_usage = keep_reading_usage(site.clone(), self.messages.clone());
        let _ = self.reread_usage.try_send(());
        self.site = site;
        self.collect_effects();
        self.rebuild(policy, self.core.jobs().cloned().collect());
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
                None => self.unsaved.effects.extend([
                    Effect::Start(run.number),
                    Effect::Stop(run.number),
                    Effect::Changed(run.number),
                ]),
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
            self.collect_effects();
            self.rebuild(policy, self.core.jobs().cloned().collect());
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
                if !self.turn(changes)? {
                    return Ok(());
                }
            }
            reads.try_recv().into_iter().for_each(|read| read(&mut self));
        }
    }

    /// Says whether to go on.
    fn turn(&mut self, changes: &Receiver<Message>) -> Result<bool> {
        let (mut answers, mut quit) = (Vec::new(), false);
        if let Err(error) = self.notice_outside_changes() {
            tracing::warn!("the accounts could not be read: {error}");
        }
        self.core.observe(Clock::System.now(), []);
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
                std::thread::sleep(Duration::from_secs(1));
                self.load()?;
            }
        }
        if self.probed.elapsed() >= PROBE_EVERY + Duration::from_millis(5) * self.core.running().count() as u32 {
            self.probed = Instant::now();
            self.core.running().try_for_each(|job| self.runner.send(Instruction::Probe(RunName::of(job))))?;
        }
        Ok(!quit)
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
        let recount = self.budgets.on_ended(account, report.outcome.end).then(|| self.budgets.event());
        if recount.is_some() {
            let _ = self.reread_usage.try_send(());
        }
        self.core.observe(Clock::System.now(), recount.into_iter().chain([Event::Ended(run.number, report.outcome)]));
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

    fn carry_out(&mut self, done: Unsaved) -> Result<()> {
        for effect in &done.effects {
            let Some((job, run)) = self.core.job(effect.number()).and_then(|job| Some((job, job.live_run()?))) else {
                continue;
            };
            let orders = match effect {
                Effect::Start(_) => {
                    match self.launch(job) {
                        Ok(launch) => self.runner.send(Instruction::Launch(Box::new(launch)))?,
                        // The next probe finds no supervisor, and ends the job.
                        Err(error) => tracing::error!("job {} could not be started: {error}", job.id()),
                    }
                    continue;
                }
                Effect::Stop(_) => [run.stopping.map(|stopping| Order::Stop(stopping.state)), None],
                Effect::Warn(_) => {
                    let warning = letters::on_notice(&self.core, job, self.site.settings.timezone);
                    let signal = run.notice.and_then(|notice| notice.signal);
                    [
                        warning.map(|warning| Order::Note(warning.body)),
                        signal.map(|signal| Order::Signal(signal, scheduler::job::Reach::Everything)),
                    ]
                }
                Effect::Changed(_) => [Some(Order::Limit(run.limit)), None],
                Effect::Finished(_) | Effect::Forgotten(_) => continue,
            };
            orders
                .into_iter()
                .flatten()
                .try_for_each(|order| self.runner.send(Instruction::Order(RunName::of(job), order)))?;
        }
        done.orders.into_iter().try_for_each(|(run, order)| self.runner.send(Instruction::Order(run, order)))?;
        done.reports.iter().for_each(|(run, _)| self.runner.spool.forget(*run));
        Ok(())
    }

    fn launch(&self, job: &Job) -> Result<Launch> {
        let (spec, view) = (&job.spec, self.core.view(job.number, false).unwrap_or_default());
        let shares = job.run.as_ref().map(|run| run.shares.clone()).unwrap_or_default();
        let allocation = Allocation::new(&view, shares, &self.core.policy().cluster, &self.site.directory);
        let batch =
            (!spec.interactive).then(|| saved::payload(&self.db, job.submission())).transpose()?.map(|payload| {
                let [stdin, stdout, stderr] = environment::batch_files(job, &allocation.names, allocation.first_node());
                // What an earlier run wrote, such as why it was requeued, is kept.
                Batch {
                    payload,
                    directory: spec.directory.clone(),
                    stdin,
                    stdout,
                    stderr,
                    append: spec.append || job.restarts > 0,
                }
            });
        let owner = Identity { uid: spec.uid, gid: spec.gid };
        Ok(Launch { run: RunName::of(job), owner, allocation, limit: view.limit(), early_signal: spec.signal, batch })
    }
}
