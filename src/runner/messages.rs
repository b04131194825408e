//! What the service, the launcher, supervisors and `srun` tell each other. Supervisors outlive an upgrade of the
//! service, so these may gain variants and fields with defaults, and may lose nothing.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

use super::environment::Allocation;
use super::spool::{RunName, Spool};
use crate::model::{Seconds, State, Timestamp, Zone};
use crate::scheduler::Outcome;
use crate::scheduler::job::{EarlySignal, Exit, Reach};
use crate::site::scheduling::Signal;

/// A script or a variable, which need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Raw {
    Text(String),
    Bytes(Vec<u8>),
}

impl Raw {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }

    pub fn os(&self) -> &OsStr {
        OsStr::from_bytes(self.bytes())
    }
}

impl<T: Into<OsString>> From<T> for Raw {
    fn from(text: T) -> Self {
        String::from_utf8(text.into().into_vec()).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
}

pub type Variables = Vec<(Raw, Raw)>;

/// The bulk of a batch job, which stays on disk until it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub script: Raw,
    pub arguments: Vec<String>,
    pub environment: Variables,
    pub umask: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub spool: Spool,
    pub zone: Zone,
    pub kill_wait: Seconds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ready {
    pub as_any_user: bool,
    /// How jobs are confined, in words.
    pub confinement: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    pub payload: Payload,
    pub directory: String,
    pub stdin: String,
    pub stdout: String,
    pub stderr: String,
    pub append: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub run: RunName,
    pub owner: Identity,
    pub allocation: Allocation,
    pub limit: Option<Seconds>,
    pub early_signal: Option<EarlySignal>,
    /// `None` for an interactive job, whose owner connects to the supervisor.
    pub batch: Option<Batch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Stop(State),
    Signal(Signal, Reach),
    Limit(Option<Seconds>),
    /// A line for the job's log.
    Note(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction {
    /// Does nothing if that run was launched before.
    Launch(Box<Launch>),
    Order(RunName, Order),
    /// Brings a notice if the run is over, whether or not its supervisor lived to say so.
    Probe(RunName),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepRequest {
    pub name: String,
    pub tasks: usize,
    pub cpus: i64,
    /// How many of the job's cards it wants to itself.
    #[serde(default)]
    pub cards: usize,
    pub nodes: Vec<String>,
    /// It does not wait for other steps to give up their CPUs, nor they for it.
    pub overlaps: bool,
    /// When one task fails, the others are killed.
    #[serde(default)]
    pub all_or_none: bool,
    /// The shell of `salloc`, which has no step number.
    pub is_shell: bool,
    /// The interactive job ends with it.
    pub ends_job: bool,
}

impl StepRequest {
    /// The batch script, or the shell of `salloc`.
    pub fn shell(name: &str, allocation: &Allocation) -> Self {
        let first = allocation.shares.first().cloned().unwrap_or_default();
        let (name, nodes) = (name.to_owned(), vec![first.node]);
        Self {
            name,
            tasks: 1,
            cpus: first.cpus,
            nodes,
            overlaps: true,
            is_shell: true,
            ends_job: true,
            ..Self::default()
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Grant {
    pub step: u32,
    /// Empty where it may use all that the job has.
    pub cards: Vec<u32>,
}

/// Comes with its standard input, output and error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub command: Vec<String>,
    pub environment: Variables,
    pub directory: Raw,
    pub umask: u32,
    /// Its standard input becomes its controlling terminal.
    pub terminal: bool,
}

/// To a supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Ask {
    /// Only from the launcher.
    Order(Order),
    Describe,
    Begin(StepRequest),
    Task(Task),
    Signal(Signal),
}

/// From a supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Tell {
    Allocation(Box<Allocation>),
    Begun(Grant),
    Note(String),
    Ended(Vec<Exit>),
}

/// What one task and everything that it started have used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Used {
    pub user_micros: i64,
    pub system_micros: i64,
    /// Zero if it was too brief to measure.
    pub peak_bytes: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepReport {
    /// `batch`, `interactive` or a number.
    pub step: String,
    pub request: StepRequest,
    pub start: Timestamp,
    pub outcome: Outcome,
    pub tasks: Vec<Used>,
}

/// A run's exit record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub steps: Vec<StepReport>,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, steps: Vec::new() }
    }
}
