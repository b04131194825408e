//! A supervisor's steps: the batch script, and what `srun` and `salloc` ask it to start.

use std::os::unix::net::UnixStream;

use nix::unistd::Pid;

use super::messages::{StepReport, StepRequest, Tell, Used};
use super::wire;
use crate::model::{State, Timestamp};
use crate::scheduler::Outcome;
use crate::scheduler::job::Exit;

pub(super) const BATCH: &str = "batch";

pub(super) struct Process {
    pub pid: Pid,
    pub exit: Option<Exit>,
    pub used: Used,
}

pub(super) struct Step {
    pub name: String,
    pub request: StepRequest,
    pub start: Timestamp,
    pub processes: Vec<Process>,
    pub cards: Vec<u32>,
    /// Set where a limit or a person ended it.
    pub cut_short: Option<State>,
}

impl Step {
    pub fn new(name: String, request: StepRequest, start: Timestamp) -> Self {
        Self { name, request, start, processes: Vec::new(), cards: Vec::new(), cut_short: None }
    }

    pub fn live(&self) -> impl Iterator<Item = Pid> {
        self.processes.iter().filter(|process| process.exit.is_none()).map(|process| process.pid)
    }

    pub fn exits(&self) -> Vec<Exit> {
        self.processes.iter().filter_map(|process| process.exit).collect()
    }

    pub fn report(&self, end: Timestamp) -> StepReport {
        let exit = self.exits().into_iter().max_by_key(|exit| exit.code()).unwrap_or_default();
        let natural = if exit == Exit::default() { State::Completed } else { State::Failed };
        StepReport {
            step: self.name.clone(),
            request: self.request.clone(),
            start: self.start,
            outcome: Outcome { exit, ..Outcome::new(self.cut_short.unwrap_or(natural), end) },
            tasks: self.processes.iter().map(|process| process.used).collect(),
        }
    }
}

/// A connection, a step, or both: the batch script has no connection, and a step may outlive its own.
#[derive(Default)]
pub(super) struct Seat {
    pub stream: Option<UnixStream>,
    pub client: Option<Pid>,
    pub gives_orders: bool,
    /// A step that is waiting for CPUs.
    pub wanted: Option<StepRequest>,
    pub step: Option<Step>,
}

impl Seat {
    pub fn tell(&self, message: &Tell) {
        if let Some(stream) = &self.stream {
            let _ = wire::send(stream, message, &[]);
        }
    }

    /// Its step, once every task has ended and no more can come.
    pub fn take_finished(&mut self) -> Option<Step> {
        let connected = self.stream.is_some();
        self.step
            .take_if(|step| step.live().next().is_none() && (!connected || step.processes.len() >= step.request.tasks))
    }
}
