//! What a job asks for, and how far it has got. These are stored, so a new field needs a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dependency::Dependency;
use crate::model::{JobId, JobNumber, Member, Seconds, State, Timestamp, Tres};
use crate::site::scheduling::Signal;

/// In MiB. `PerNode(0)` is all that a node has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    PerNode(i64),
    PerCpu(i64),
    PerGpu(i64),
}

impl Memory {
    pub fn mib(self) -> i64 {
        let (Self::PerNode(mib) | Self::PerCpu(mib) | Self::PerGpu(mib)) = self;
        mib
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Per {
    Job,
    Node,
    Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpus {
    pub model: Option<String>,
    pub count: u32,
    pub per: Per,
}

sparse! {
    /// The resources asked for, as the options give them.
    #[derive(Eq, Hash)]
    pub struct Need {
        /// The fewest and the most.
        pub nodes: Option<(u32, u32)>,
        pub tasks: Option<u32>,
        pub tasks_per_node: Option<u32>,
        pub cpus_per_task: Option<u32>,
        pub cpus_per_gpu: Option<u32>,
        pub memory: Option<Memory>,
        pub gpus: Option<Gpus>,
        pub exclusive: bool,
        /// Features joined by `&` and `|`.
        pub constraint: String,
        /// Host lists.
        pub required: String,
        pub excluded: String,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MailType {
    Begin,
    End,
    Fail,
    Requeue,
    TimeLimit,
    /// When this percentage of the time limit has passed.
    TimeUsed(u8),
    ArrayTasks,
}

/// Which of a job's processes a signal reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Steps,
    Step(u32),
    BatchShell,
    Everything,
}

/// `--signal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlySignal {
    pub signal: Signal,
    pub reach: Reach,
    pub before: Seconds,
}

sparse! {
    /// A submission. The tasks of an array share one.
    pub struct Spec {
        pub user: String,
        pub uid: u32,
        pub group: String,
        pub gid: u32,
        pub name: String,
        pub account: String,
        pub qos: String,
        /// One name, or several with commas.
        pub partition: String,
        pub need: Need,
        /// Zero asks for no limit. Once the job is admitted, `None` is its partition's limit.
        pub time: Option<Seconds>,
        /// How long it is expected to run, if that is not its limit.
        pub estimate: Option<Seconds>,
        pub nice: i32,
        /// Taken off its priority by the site.
        pub penalty: u32,
        /// The part of that which is for its owner's persistent waste.
        pub waste_penalty: u32,
        /// Of a job that Slurm holds: its site factor there.
        pub site_factor: i64,
        pub begin: Option<Timestamp>,
        pub deadline: Option<Timestamp>,
        pub array: String,
        pub dependency: String,
        pub kill_on_invalid_dependency: bool,
        pub hold: bool,
        pub requeue: Option<bool>,
        /// From `salloc` or `srun`: it has no script.
        pub interactive: bool,
        pub signal: Option<EarlySignal>,
        pub mail_user: String,
        pub mail_types: Vec<MailType>,
        pub comment: String,
        pub wckey: String,
        pub command: String,
        pub directory: String,
        /// File name patterns.
        pub stdin: String,
        pub stdout: String,
        pub stderr: String,
        pub append: bool,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayTask {
    pub array: JobNumber,
    pub index: i64,
    pub throttle: Option<i64>,
}

sparse! {
    /// What a run holds on one node.
    pub struct Share {
        pub node: String,
        pub tasks: i64,
        pub cpus: i64,
        pub memory_mib: i64,
        /// The node's numbers for the cards.
        pub cards: Vec<u32>,
    }
}

/// Why a running job has to make way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Preemption,
    CoreCap,
    GpuJob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub cause: Cause,
    /// `None` for a job that cannot be requeued, and is only warned.
    pub deadline: Option<Timestamp>,
    /// A job that was signalled may be winding up, so its notice is never withdrawn.
    pub signal: Option<Signal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopping {
    pub state: State,
    pub requeue: bool,
    /// Whether a person asked for it.
    pub asked: bool,
}

sparse! {
    pub struct Run {
        pub partition: String,
        pub start: Timestamp,
        pub limit: Option<Seconds>,
        /// A host list.
        pub nodes: String,
        pub shares: Arc<Vec<Share>>,
        pub tres: Tres,
        pub cores: i64,
        pub notice: Option<Notice>,
        pub stopping: Option<Stopping>,
        /// Only Slurm suspends jobs.
        pub is_suspended: bool,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exit {
    pub status: i32,
    pub signal: i32,
}

impl Exit {
    /// A job with nowhere to write cannot say so, and ends by this signal, as under Slurm.
    pub const NO_OUTPUT_SIGNAL: i32 = 53;

    /// A sentence with a space before it, where the job's log cannot tell the cause.
    pub fn cause(self) -> &'static str {
        let no_output = " Its output or input file could not be opened; \
            check that its directory exists and that you may write there.";
        if self.signal == Self::NO_OUTPUT_SIGNAL { no_output } else { "" }
    }

    /// As a shell reports it.
    pub fn code(self) -> i32 {
        if self.signal == 0 { self.status } else { 128 + self.signal }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.status, self.signal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: State,
    pub exit: Exit,
    pub end: Timestamp,
    /// The machine went down under it, so nothing of the run is left and it may start again.
    pub interrupted: bool,
}

impl Outcome {
    pub fn new(state: State, end: Timestamp) -> Self {
        Self { state, exit: Exit::default(), end, interrupted: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    User,
    Staff,
}

sparse! {
    pub struct Job {
        /// Slurm's raw id.
        pub number: JobNumber,
        pub task: Option<ArrayTask>,
        pub spec: Arc<Spec>,
        pub submit: Timestamp,
        pub eligible: Option<Timestamp>,
        pub begin: Option<Timestamp>,
        pub hold: Option<Holder>,
        /// What is left of it.
        pub dependency: Dependency,
        pub restarts: u32,
        pub priority: u32,
        pub run: Option<Box<Run>>,
        pub outcome: Option<Outcome>,
        pub cancelled_by: Option<u32>,
    }
}

impl Job {
    /// Unlike the default, this makes no empty submission only to drop it.
    pub fn new(number: JobNumber, spec: Arc<Spec>, submit: Timestamp) -> Self {
        let (dependency, restarts, priority) = Default::default();
        Self {
            number,
            task: None,
            spec,
            submit,
            eligible: None,
            begin: None,
            hold: None,
            dependency,
            restarts,
            priority,
            run: None,
            outcome: None,
            cancelled_by: None,
        }
    }

    pub fn id(&self) -> JobId {
        JobId { number: self.submission(), member: self.task.map_or(Member::Whole, |task| Member::Task(task.index)) }
    }

    /// The number that `sbatch` printed.
    pub fn submission(&self) -> JobNumber {
        self.task.map_or(self.number, |task| task.array)
    }

    pub fn state(&self) -> State {
        match (&self.outcome, &self.run) {
            (Some(outcome), _) => outcome.state,
            (None, Some(run)) if run.stopping.is_some() => State::Completing,
            (None, Some(run)) if run.is_suspended => State::Suspended,
            (None, Some(_)) => State::Running,
            (None, None) => State::Pending,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.outcome.is_none() && self.run.is_none()
    }

    /// Its run, until that ends.
    pub fn live_run(&self) -> Option<&Run> {
        self.run.as_deref().filter(|_| self.outcome.is_none())
    }

    pub fn partition(&self) -> &str {
        self.run.as_ref().map_or(&self.spec.partition, |run| &run.partition)
    }

    pub fn limit(&self) -> Option<Seconds> {
        self.run.as_ref().map_or(self.spec.time, |run| run.limit).filter(|limit| limit.0 > 0)
    }

    pub fn may_requeue(&self) -> bool {
        self.spec.requeue == Some(true)
    }

    /// The time from its start to its end, or to now.
    pub fn elapsed(&self, now: Timestamp) -> Seconds {
        let end = self.outcome.map_or(now, |outcome| outcome.end);
        self.run.as_ref().map_or(Seconds(0), |run| (end - run.start).max(Seconds(0)))
    }
}
