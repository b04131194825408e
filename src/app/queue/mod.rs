//! The live queue. One thread owns the core; requests reach it as calls, and a change is answered once it is durable.

mod budgets;
mod engine;
pub(super) mod letters;
mod records;
mod request;
mod saved;
pub(super) mod why;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, bounded, unbounded};

pub use request::{Action, ClusterView, Filter, Moment, NodeChange, QueueReply, QueueRequest};

use self::engine::{Engine, Message, Read};
use super::{App, Reply, Sink};
use crate::model::{Error, JobNumber, Result};
use crate::runner::Runner;
use crate::scheduler::job::Holder;
use crate::scheduler::status::JobView;
use crate::scheduler::{Refusal, Spec};
use crate::site::caller::group_name;
use crate::site::{Caller, Role, Site, priority};

/// The most jobs that one turn of the engine hands to a reader, so that readers never hold up a submission for long.
const PAGE: usize = 256;
/// Readers of more jobs than this take turns.
const LONG_LIST: usize = 8 * PAGE;
const MAX_SPEC_BYTES: usize = 32 << 10;
const MAX_SUBMIT_LINE_BYTES: usize = 1 << 10;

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

    pub fn placements(&self) -> Result<std::collections::HashMap<i64, crate::telemetry::sampler::Placement>> {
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

    /// The job is the caller's, whatever the client says.
    fn own(&self, caller: &Caller, spec: Spec) -> Result<Spec, Refusal> {
        let denied = |help: String| Err(Refusal::new("Access/permission denied", help));
        if caller.uid != self.service_uid && !self.as_any_user {
            return denied(format!("the service is not root, so it runs only the jobs of uid {}", self.service_uid));
        }
        if caller.uid == 0 && self.service_uid != 0 {
            return denied("the service has given up root, so it runs no job as root; submit as yourself".to_owned());
        }
        if spec.nice < 0 && caller.role != Role::Staff {
            return Err(Refusal::new("Invalid --nice value", "only staff may raise a priority; give 0 or more"));
        }
        within_size(&spec)?;
        let group = group_name(caller.gid).unwrap_or_else(|| caller.gid.to_string());
        Ok(Spec {
            user: caller.user.clone(),
            uid: caller.uid,
            gid: caller.gid,
            group,
            penalty: 0,
            waste_penalty: 0,
            site_factor: 0,
            estimate: None,
            ..spec
        })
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

fn within_size(text: &impl serde::Serialize) -> Result<(), Refusal> {
    if serde_json::to_vec(text).is_ok_and(|json| json.len() <= MAX_SPEC_BYTES) {
        return Ok(());
    }
    let help = format!("a job's name, paths, comment and other options may take {} KiB in all", MAX_SPEC_BYTES >> 10);
    Err(Refusal::new("Pathname of a file, directory or other parameter too long", help))
}

/// Everyone sees who waits for what; only those who may read a job's record see its paths and notes.
pub(super) fn veil(view: &mut JobView, only_of: Option<&str>) {
    if only_of.is_some_and(|user| user != view.job.spec.user) {
        let spec = std::sync::Arc::make_mut(&mut view.job.spec);
        for text in [
            &mut spec.command,
            &mut spec.directory,
            &mut spec.stdin,
            &mut spec.stdout,
            &mut spec.stderr,
            &mut spec.comment,
            &mut spec.mail_user,
        ] {
            text.clear();
        }
    }
}

impl App {
    pub(super) fn handle_queue(&self, caller: &Caller, request: QueueRequest, reply: Sink<'_>) -> Result<()> {
        if let Some(link) = &self.link {
            return link.answer(self, caller, request, reply);
        }
        let queue = self.queue.as_ref().map_err(|why| Error::Worded(format!("the queue is off: {why}")))?;
        let narrow = |mut filter: Filter| {
            filter.users.extend(filter.mine.then(|| caller.user.clone()));
            filter
        };
        let who = caller.clone();
        let answer = match request {
            QueueRequest::Submit { spec, payload, mut submit_line } => {
                submit_line.truncate(submit_line.floor_char_boundary(MAX_SUBMIT_LINE_BYTES));
                let stored = payload.map(|payload| serde_json::to_string(&payload)).transpose()?;
                match queue.own(caller, Spec { interactive: stored.is_none(), ..*spec }) {
                    Ok(spec) => queue.change(move |engine| engine.submit(spec, stored, submit_line))??,
                    Err(refusal) => QueueReply::Refused(refusal),
                }
            }
            QueueRequest::Test(spec) => match queue.own(caller, *spec) {
                Ok(spec) => queue.read(|engine| engine.test(spec))?,
                Err(refusal) => QueueReply::Refused(refusal),
            },
            QueueRequest::List { filter, factors } => {
                let only_of = (!self.sees_all_jobs(caller)).then_some(caller.user.as_str());
                return queue.list(narrow(filter), factors, |moment, mut views| {
                    views.iter_mut().for_each(|view| veil(view, only_of));
                    reply(Reply::Queue(QueueReply::Jobs(moment, views)))
                });
            }
            QueueRequest::Act { mut filter, action } => {
                if let Err(refusal) = within_size(&action) {
                    return reply(Reply::Queue(QueueReply::Refused(refusal)));
                }
                // Without ids or users, a user means their own jobs.
                filter.mine |= filter.ids.is_empty() && filter.users.is_empty() && caller.role != Role::Staff;
                let powers = move |owner: u32| match who.role {
                    Role::Staff => Some(Holder::Staff),
                    _ => (owner == who.uid).then_some(Holder::User),
                };
                let (filter, caller) = (narrow(filter), caller.clone());
                let denials = queue.change(move |engine| engine.act(&filter, &action, &caller, powers))?;
                return denials
                    .into_iter()
                    .try_for_each(|(id, denial)| reply(Reply::Queue(QueueReply::Denied(id, denial))));
            }
            QueueRequest::Why(id) => return reply(Reply::Explanation(queue.read(move |engine| engine.why(&id))??)),
            QueueRequest::Touched { .. } | QueueRequest::Hint(_) => return Ok(()),
            QueueRequest::Cluster => QueueReply::Cluster(Box::new(queue.read(|engine| engine.cluster())?)),
            QueueRequest::Accounts(user) => {
                QueueReply::Accounts(queue.read(move |engine| engine.core.accounts_of(&user))?)
            }
            QueueRequest::Nodes { list, change } => {
                match queue.change(move |engine| engine.change_nodes(&who, &list, change))? {
                    Ok(()) => return Ok(()),
                    Err(refusal) => QueueReply::Refused(refusal),
                }
            }
            QueueRequest::Reserve { name, reservation } => {
                match queue.change(move |engine| engine.reserve(&who, &name, reservation))? {
                    Ok(()) => return Ok(()),
                    Err(refusal) => QueueReply::Refused(refusal),
                }
            }
        };
        reply(Reply::Queue(answer))
    }
}

pub(super) fn learn_run_times(
    site: &crate::site::Site,
    db: &crate::db::Connection,
    now: crate::model::Timestamp,
) -> Result<crate::scheduler::predict::Predictor> {
    let snapshot = crate::store::Snapshot::open(site, db, crate::site::Scope::Everything)?;
    crate::replay::history::run_times(&snapshot, &site.settings.clusters[0].name, now)
}
