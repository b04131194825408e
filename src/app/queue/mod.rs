//! The live queue. One thread owns the core; requests reach it as calls, and a change is answered once it is durable.

mod budgets;
mod engine;
mod handle;
mod history;
pub(super) mod letters;
mod records;
mod request;
mod saved;
pub(super) mod why;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, bounded, unbounded};

pub(super) use handle::veil;
pub(super) use history::learn_run_times;
pub use request::{Action, ClusterView, Filter, Moment, NodeChange, QueueReply, QueueRequest};

use self::engine::{Engine, Message, Read};
use crate::model::{Error, JobNumber, Result};
use crate::runner::Runner;
use crate::scheduler::status::JobView;
use crate::site::{Site, priority};
use crate::telemetry::sampler::Placement;

/// The most jobs that one turn of the engine hands to a reader, so that readers never hold up a submission for long.
const PAGE: usize = 256;
/// Readers of more jobs than this take turns.
const LONG_LIST: usize = 8 * PAGE;

pub struct Queue {
    changes: Sender<Message>,
    reads: Sender<Read>,
    engine: Mutex<Option<JoinHandle<Result<()>>>>,
    long_lists: Mutex<()>,
    /// The uid that the service runs as, and whether its launcher can start others' jobs.
    service_uid: u32,
    as_any_user: bool,
}

fn stopped<T>(_: T) -> Error {
    Error::input("the queue has stopped", "see the service's log, and start it again")
}

impl Queue {
    /// Takes up the jobs that the last service left.
    pub fn start(site: &Site, runner: Runner) -> Result<Self> {
        let ((changes, change_calls), (reads, read_calls)) = (unbounded(), unbounded());
        let notices = changes.clone();
        runner.watch(move |run| notices.send(Message::Ended(run)).is_ok())?;
        let (service_uid, as_any_user) = (runner.spool.service.uid, runner.ready.as_any_user);
        let engine = Engine::new(site.clone(), runner, changes.clone())?;
        let engine = std::thread::Builder::new()
            .name("queue".to_owned())
            .spawn(move || engine.run(&change_calls, &read_calls))?;
        Ok(Self {
            changes,
            reads,
            engine: Mutex::new(Some(engine)),
            long_lists: Mutex::new(()),
            service_uid,
            as_any_user,
        })
    }

    /// Takes up new settings. Running jobs carry on.
    pub fn reconfigure(&self, site: Site) -> Result<()> {
        self.change(move |engine| engine.reconfigure(site))?
    }

    pub fn placements(&self) -> Result<HashMap<i64, Placement>> {
        self.read(|engine| engine.placements())
    }

    pub fn has_stopped(&self) -> bool {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner).as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Running jobs carry on. Gives the error that stopped the queue, if one did.
    pub fn stop(&self) -> Result<()> {
        let _ = self.changes.send(Message::Quit);
        let engine = self.engine.lock().unwrap_or_else(PoisonError::into_inner).take();
        engine.map_or(Ok(()), |engine| engine.join().map_err(stopped)?)
    }

    fn change<T: Send + 'static>(&self, change: impl FnOnce(&mut Engine) -> T + Send + 'static) -> Result<T> {
        let (answer, answered) = bounded(1);
        let call = move |engine: &mut Engine| {
            let outcome = change(engine);
            Box::new(move |saved: Result<()>| drop(answer.send(saved.map(|()| outcome)))) as _
        };
        self.changes.send(Message::Change(Box::new(call))).map_err(stopped)?;
        answered.recv().map_err(stopped)?
    }

    fn read<T: Send + 'static>(&self, read: impl FnOnce(&mut Engine) -> T + Send + 'static) -> Result<T> {
        let (answer, answered) = bounded(1);
        self.reads.send(Box::new(move |engine| drop(answer.send(read(engine))))).map_err(stopped)?;
        answered.recv().map_err(stopped)
    }

    fn list(
        &self,
        filter: Filter,
        factors: bool,
        mut page_of: impl FnMut(Moment, Vec<JobView>) -> Result<()>,
    ) -> Result<()> {
        let filter = std::sync::Arc::new(filter);
        let users: BTreeSet<Option<String>> =
            filter.users.iter().cloned().map(Some).filter(|_| filter.ids.is_empty()).collect();
        let (mut listed, mut turn) = (0, None);
        for user in if users.is_empty() { BTreeSet::from([None]) } else { users } {
            let mut after = Some(JobNumber(0));
            while let Some(from) = after {
                let (filter, user) = (filter.clone(), user.clone());
                let (moment, views, next) =
                    self.read(move |engine| engine.page(&filter, user.as_deref(), from, factors))?;
                if !views.is_empty() || next.is_none() {
                    listed += views.len();
                    step_aside_after(listed);
                    page_of(moment, views)?;
                }
                if listed > LONG_LIST && turn.is_none() {
                    turn = Some(self.long_lists.lock());
                }
                after = next;
            }
        }
        Ok(())
    }
}

/// Drops this thread to the lowest priority once it is handling a long list, so that polling never slows submission.
pub fn step_aside_after(jobs_listed: usize) {
    if jobs_listed >= PAGE {
        priority::lower(0, priority::LOWEST);
    }
}
