//! The pure core: time and events in, effects out. It reads no clock and does no I/O, so the service, replay and the
//! simulation tests all share it.

/// A struct whose fields are left out of its JSON while they have their default values.
macro_rules! sparse {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "crate::scheduler::is_default")] pub $field: $type,)*
        }
    };
}

mod admission;
mod closures;
mod control;
pub mod dependency;
mod eviction;
mod fit;
pub mod forecast;
pub mod job;
mod lifecycle;
mod limits;
pub mod machine;
mod members;
pub mod outlook;
mod plan;
pub mod predict;
pub mod priority;
mod refusal;
mod shape;
pub mod shares;
pub mod status;
mod terms;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

pub use admission::Admitted;
pub use control::{Change, Control, Denial};
pub use job::{Job, Need, Outcome, Spec};
pub use limits::unenforced_limits;
pub use refusal::Refusal;

use self::machine::{Closures, Machine};
use self::plan::Booking;
use self::terms::{Choice, Terms};
use crate::model::{JobNumber, Seconds, Timestamp};
use crate::site::Cluster;
use crate::site::accounts::{Accounts, Qos};

/// How long a job with no time limit is expected to run.
const UNLIMITED_RUN: Seconds = Seconds::YEAR;

/// Likely starts move as running jobs outlive their predictions.
const OUTLOOK_LASTS: Seconds = Seconds(2);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The largest amount below `too_much` that passes, given that `fits` does.
fn most_that_passes(mut fits: i64, mut too_much: i64, mut passes: impl FnMut(i64) -> bool) -> i64 {
    while too_much - fits > 1 {
        let middle = fits.midpoint(too_much);
        if passes(middle) { fits = middle } else { too_much = middle }
    }
    fits
}

/// Everything that the site decides.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub cluster: Cluster,
    pub accounts: Accounts,
    pub qos: Vec<Qos>,
}

#[derive(Debug)]
pub enum Event {
    Ended(JobNumber, Outcome),
    /// Fair-share factors, from 0 to 1. An association that is not listed counts as 1, having no usage.
    Fairshare(shares::Factors),
    /// The accounts whose jobs must wait because of a budget, each with the reason.
    OverBudget(BTreeMap<String, String>),
}

/// What the runner must do, or record. The job named is as [`Scheduler::job`] gives it.
#[derive(Debug)]
pub enum Effect {
    Start(JobNumber),
    /// End it as its run's `stopping` says.
    Stop(JobNumber),
    /// Tell it of its run's `notice`.
    Warn(JobNumber),
    /// A run, or a wait, is over. This is the job as it ended; it may be back in the queue already.
    Finished(Box<Job>),
    Changed(JobNumber),
    Forgotten(JobNumber),
}

impl Effect {
    pub fn number(&self) -> JobNumber {
        match self {
            Self::Finished(job) => job.number,
            Self::Start(number)
            | Self::Stop(number)
            | Self::Warn(number)
            | Self::Changed(number)
            | Self::Forgotten(number) => *number,
        }
    }
}

/// A place in the queue: the smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    tier: std::cmp::Reverse<i64>,
    priority: std::cmp::Reverse<u32>,
    submit: Timestamp,
    /// The array's number and the task's index, or the job's number.
    id: (JobNumber, i64),
    choice: u16,
}

/// A job that only limits and resources hold back. It repeats what the plan reads of every job.
struct Waiting {
    number: JobNumber,
    partition: usize,
    cpus: i64,
    throttle: Option<i64>,
    /// When jobs that are only predicted to be short stop passing it.
    due: Timestamp,
    choice: Arc<Choice>,
}

struct Entry {
    job: Job,
    /// `None` if the settings have changed so that it cannot run.
    terms: Option<Arc<Terms>>,
    /// One for each partition that it is waiting in.
    ranks: Vec<Rank>,
    /// What its run has added to each limit's counter.
    counted: Vec<(usize, i64)>,
    expected_end: Timestamp,
}

#[derive(Default)]
struct Array {
    /// By index.
    tasks: BTreeMap<i64, JobNumber>,
    running: i64,
    unfinished: i64,
}

#[derive(Default)]
struct Owner {
    jobs: BTreeSet<JobNumber>,
    cores: i64,
}

pub struct Scheduler {
    policy: Policy,
    machine: Machine,
    members: members::Members,
    limits: limits::Counters,
    shapes: std::cell::RefCell<shape::Shapes>,
    timeline: timeline::Timeline,
    closures: Closures,
    fairshare: shares::Factors,
    over_budget: BTreeMap<String, String>,
    now: Timestamp,
    jobs: BTreeMap<JobNumber, Box<Entry>>,
    arrays: HashMap<JobNumber, Array>,
    owners: HashMap<String, Owner>,
    /// The jobs that wait on each job or array.
    dependents: HashMap<JobNumber, BTreeSet<JobNumber>>,
    singletons: BTreeSet<JobNumber>,
    queue: BTreeMap<Rank, Waiting>,
    /// The CPU-seconds that the queue asks for, and the longest limit that it has seen.
    backlog: (i128, Seconds),
    pub predictor: predict::Predictor,
    outlook: std::cell::OnceCell<HashMap<JobNumber, Timestamp>>,
    /// By expected end.
    running: BTreeSet<(Timestamp, JobNumber)>,
    warned: BTreeSet<JobNumber>,
    /// When to look at a job again: its begin time, its deadline, or the time to forget it.
    alarms: BTreeSet<(Timestamp, JobNumber)>,
    /// The last plan, in queue order.
    bookings: Vec<Booking>,
    /// Users who were under the busy core cap and waiting for cores in the last plan.
    short_of_cores: BTreeSet<String>,
    /// `None` when the fair-share factors have changed since.
    ranked_at: Option<Timestamp>,
    unplanned: bool,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub fn new(policy: Policy, now: Timestamp) -> Self {
        let machine = Machine::new(&policy.cluster);
        Self {
            timeline: timeline::Timeline::new(&machine),
            members: members::Members::new(&policy),
            machine,
            policy,
            now,
            limits: Default::default(),
            shapes: Default::default(),
            closures: Default::default(),
            fairshare: Default::default(),
            over_budget: Default::default(),
            jobs: Default::default(),
            arrays: Default::default(),
            owners: Default::default(),
            dependents: Default::default(),
            singletons: Default::default(),
            queue: Default::default(),
            backlog: Default::default(),
            predictor: Default::default(),
            outlook: Default::default(),
            running: Default::default(),
            warned: Default::default(),
            alarms: Default::default(),
            bookings: Vec::new(),
            short_of_cores: Default::default(),
            ranked_at: None,
            unplanned: true,
            effects: Vec::new(),
        }
    }

    pub fn knowing(self, predictor: predict::Predictor) -> Self {
        Self { predictor, ..self }
    }

    /// Whether time alone will change anything.
    pub fn has_alarms(&self) -> bool {
        !self.alarms.is_empty() || !self.warned.is_empty()
    }

    pub fn waiting_count(&self) -> usize {
        self.queue.len()
    }

    /// How many jobs the last plan booked, which is most of what it cost.
    pub fn booked_count(&self) -> usize {
        self.bookings.len()
    }

    /// Applies a batch of events and plans once. The effects include those of any submissions and controls before it.
    pub fn step(&mut self, now: Timestamp, events: impl IntoIterator<Item = Event>) -> Vec<Effect> {
        self.observe(now, events);
        while std::mem::take(&mut self.unplanned) {
            self.rerank();
            self.plan();
        }
        self.take_effects()
    }

    /// Applies events and leaves the planning to a later [`Scheduler::step`].
    pub fn observe(&mut self, now: Timestamp, events: impl IntoIterator<Item = Event>) {
        if now.0 / OUTLOOK_LASTS.0 != self.now.0 / OUTLOOK_LASTS.0 {
            self.outlook.take();
        }
        // The wall clock can step back.
        self.now = self.now.max(now);
        for event in events {
            match event {
                Event::Ended(number, outcome) => self.on_ended(number, outcome),
                Event::OverBudget(accounts) => {
                    self.unplanned |= accounts != self.over_budget;
                    self.over_budget = accounts;
                }
                Event::Fairshare(factors) => {
                    if !factors.is_same(&self.fairshare) {
                        (self.fairshare, self.ranked_at, self.unplanned) = (factors, None, true);
                    }
                }
            }
        }
        self.on_time_passed();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Whether anything has happened that could change the plan.
    pub fn is_unplanned(&self) -> bool {
        self.unplanned
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn job(&self, number: JobNumber) -> Option<&Job> {
        self.jobs.get(&number).map(|entry| &entry.job)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(|entry| &entry.job)
    }

    pub fn running(&self) -> impl Iterator<Item = &Job> {
        self.running.iter().filter_map(|(_, number)| self.job(*number))
    }
}
