//! What people do to jobs. Whether they may is decided before it gets here.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dependency::Dependency;
use super::job::{Holder, Memory, Stopping};
use super::{Effect, Job, Outcome, Refusal, Scheduler};
use crate::model::{JobNumber, Seconds, State, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Zero is no limit.
    TimeLimit(Seconds),
    MoreTime(Seconds),
    LessTime(Seconds),
    Name(String),
    Comment(String),
    Account(String),
    Partition(String),
    Qos(String),
    Nice(i32),
    Begin(Timestamp),
    Dependency(String),
    Nodes(u32, u32),
    Tasks(u32),
    CpusPerTask(u32),
    Memory(Memory),
    Constraint(String),
    Requeue(bool),
    Throttle(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    Cancel,
    Hold(Holder),
    Release,
    Requeue { hold: bool },
    Update(Vec<Change>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Denial {
    Unknown,
    NotAllowed,
    Finished,
    Pending,
    NotPending,
    CannotRequeue,
    Refused(Refusal),
}

/// Slurm's words.
impl std::fmt::Display for Denial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Unknown => "Invalid job id specified",
            Self::NotAllowed => "Access/permission denied",
            Self::Finished => "Job has already finished",
            Self::Pending => "Job is pending execution",
            Self::NotPending => "Job is no longer pending execution",
            Self::CannotRequeue => "Requested operation is presently disabled",
            Self::Refused(refusal) => &refusal.problem,
        })
    }
}

impl Scheduler {
    /// `uid` is whoever asked, and `powers` the part that they have in the job.
    pub fn control(
        &mut self,
        now: Timestamp,
        number: JobNumber,
        control: &Control,
        uid: u32,
        powers: Holder,
    ) -> Result<(), Denial> {
        self.now = self.now.max(now);
        let job = &mut self.jobs.get_mut(&number).ok_or(Denial::Unknown)?.job;
        let (running, finished) = (job.live_run().is_some(), job.outcome.is_some());
        let within_powers = |holder: Holder| holder == Holder::User || powers == Holder::Staff;
        match control {
            Control::Requeue { .. } if job.is_pending() => return Err(Denial::Pending),
            Control::Requeue { .. } if !job.may_requeue() => return Err(Denial::CannotRequeue),
            Control::Requeue { hold } => {
                job.hold = job.hold.or(hold.then_some(powers));
                self.requeue(number, running)?;
            }
            _ if finished => return Err(Denial::Finished),
            Control::Cancel => {
                let end = self.now.max(job.submit);
                job.cancelled_by = Some(uid);
                match running {
                    true => self.stop(number, Stopping { state: State::Cancelled, requeue: false, asked: true }),
                    false => self.finish(number, Outcome::new(State::Cancelled, end)),
                }
            }
            Control::Hold(_) | Control::Release if !job.hold.is_none_or(within_powers) => {
                return Err(Denial::NotAllowed);
            }
            Control::Hold(holder) => job.hold = Some(if within_powers(*holder) { *holder } else { Holder::User }),
            Control::Release => job.hold = None,
            Control::Update(changes) => self.update(number, changes, powers)?,
        }
        self.effects.push(Effect::Changed(number));
        self.review(number);
        Ok(())
    }

    fn requeue(&mut self, number: JobNumber, running: bool) -> Result<(), Denial> {
        if running {
            self.stop(number, Stopping { state: State::Requeued, requeue: true, asked: true });
            return Ok(());
        }
        if let Some(terms) = self.jobs.get(&number).and_then(|entry| entry.terms.as_ref()) {
            self.check_submitted(terms, 1).map_err(Denial::Refused)?;
        }
        self.count_submitted(number, 1);
        self.wait_again(number);
        Ok(())
    }

    fn update(&mut self, number: JobNumber, changes: &[Change], powers: Holder) -> Result<(), Denial> {
        let mut job = self.job(number).ok_or(Denial::Unknown)?.clone();
        let before = job.limit();
        let mut spec = job.spec.as_ref().clone();
        let mut limit = None;
        for change in changes {
            match change.clone() {
                Change::TimeLimit(time) => limit = Some(self.round_up(time)),
                Change::MoreTime(time) => limit = before.map(|limit| self.round_up(limit + time)),
                Change::LessTime(time) => limit = before.map(|limit| self.round_up((limit - time).max(Seconds(1)))),
                Change::Name(name) => spec.name = name,
                Change::Comment(comment) => spec.comment = comment,
                Change::Requeue(requeue) => spec.requeue = Some(requeue && !spec.interactive),
                Change::Throttle(most) => {
                    job.task.iter_mut().for_each(|task| task.throttle = (most > 0).then_some(most))
                }
                _ if job.run.is_some() => return Err(Denial::NotPending),
                Change::Nice(nice) if nice < 0 && powers != Holder::Staff => return Err(Denial::NotAllowed),
                Change::Nice(nice) => spec.nice = nice,
                Change::Account(account) => spec.account = account,
                Change::Partition(partition) => spec.partition = partition,
                Change::Qos(qos) => spec.qos = qos,
                Change::Begin(begin) => job.begin = Some(begin),
                Change::Nodes(fewest, most) => spec.need.nodes = Some((fewest, most)),
                Change::Tasks(tasks) => spec.need.tasks = Some(tasks),
                Change::CpusPerTask(cpus) => spec.need.cpus_per_task = Some(cpus),
                Change::Memory(memory) => spec.need.memory = Some(memory),
                Change::Constraint(constraint) => spec.need.constraint = constraint,
                Change::Dependency(text) => {
                    job.dependency = Dependency::read(&text).map_err(Denial::Refused)?;
                    spec.dependency = text;
                }
            }
        }
        spec.time = limit.or(spec.time);
        if job.run.is_none() {
            return self.replace_waiting(job, spec);
        }
        let longer = limit.is_some_and(|limit| before.is_some_and(|before| limit > before || limit.0 == 0));
        if longer && powers != Holder::Staff {
            return Err(Denial::NotAllowed);
        }
        self.jobs.entry(number).and_modify(|entry| entry.job = Job { spec: Arc::new(spec), ..job });
        self.change_run(number, |run| {
            run.limit = limit.map_or(run.limit, |limit| Some(limit).filter(|limit| limit.0 > 0))
        });
        Ok(())
    }

    /// The changed job has to pass all that a new one does.
    fn replace_waiting(&mut self, job: Job, mut spec: super::Spec) -> Result<(), Denial> {
        let number = job.number;
        let terms = self.terms(&mut spec).map_err(Denial::Refused)?;
        if spec.account != job.spec.account {
            self.members.check_bars(&self.policy, &spec).map_err(Denial::Refused)?;
        }
        self.count_submitted(number, -1);
        let checked = self.check_submitted(&terms, 1).map_err(Denial::Refused);
        if let Some(entry) = self.jobs.get_mut(&number).filter(|_| checked.is_ok()) {
            (entry.job, entry.terms) = (Job { spec: Arc::new(spec), ..job }, Some(terms));
        }
        self.count_submitted(number, 1);
        checked
    }
}
