//! Requests to the queue: what each caller may submit, change and see.

use super::{Filter, Queue, QueueReply, QueueRequest};
use crate::app::{App, Reply, Sink};
use crate::model::{Error, Result};
use crate::scheduler::job::Holder;
use crate::scheduler::status::JobView;
use crate::scheduler::{Refusal, Spec};
use crate::site::caller::group_name;
use crate::site::{Caller, Role};

const MAX_SPEC_BYTES: usize = 32 << 10;
const MAX_SUBMIT_LINE_BYTES: usize = 1 << 10;

impl Queue {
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
}

fn within_size(text: &impl serde::Serialize) -> Result<(), Refusal> {
    if serde_json::to_vec(text).is_ok_and(|json| json.len() <= MAX_SPEC_BYTES) {
        return Ok(());
    }
    let help = format!("a job's name, paths, comment and other options may take {} KiB in all", MAX_SPEC_BYTES >> 10);
    Err(Refusal::new("Pathname of a file, directory or other parameter too long", help))
}

/// Everyone sees who waits for what; only those who may read a job's record see its paths and notes.
pub(in crate::app) fn veil(view: &mut JobView, only_of: Option<&str>) {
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
    pub(in crate::app) fn handle_queue(&self, caller: &Caller, request: QueueRequest, reply: Sink<'_>) -> Result<()> {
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
