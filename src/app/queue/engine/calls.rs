//! What each request does on the engine's thread.

use std::collections::{BTreeSet, HashMap};

use super::super::{Action, ClusterView, Filter, Moment, NodeChange, PAGE, QueueReply, saved, why};
use super::Engine;
use crate::efficiency::case::Case;
use crate::fairshare::explain::Explanation;
use crate::model::{Bytes, Error, JobId, JobNumber, Result, tres};
use crate::outreach::hints;
use crate::runner::messages::Order;
use crate::runner::spool::RunName;
use crate::scheduler::job::Holder;
use crate::scheduler::machine::{Drain, Reservation};
use crate::scheduler::status::JobView;
use crate::scheduler::{Control, Denial, Refusal, Spec};
use crate::site::Caller;
use crate::telemetry::sampler::Placement;

/// Asking for less than this much too much is never worth a longer wait.
const TOLERATED_EXCESS: Bytes = Bytes::from_mib(1024);
const MAX_DENIALS: usize = 100;

impl Engine {
    fn moment(&self) -> Moment {
        Moment { zone: self.site.settings.timezone, now: self.core.now() }
    }

    fn next_number(&self) -> JobNumber {
        JobNumber(self.state.last_number.0 + 1)
    }

    pub fn submit(&mut self, mut spec: Spec, payload: Option<String>, submit_line: String) -> Result<QueueReply> {
        if self.paused {
            let help = "this directory was restored from a backup, and the staff have not yet confirmed it";
            return Ok(QueueReply::Refused(Refusal::new("System submissions disabled", help)));
        }
        spec.waste_penalty = hints::penalty(&self.db, &self.core.policy().cluster, &spec.user)?;
        spec.penalty = self.penalty(&spec)?.saturating_add(spec.waste_penalty);
        let number = self.next_number();
        Ok(match self.core.submit(self.core.now(), number, spec) {
            Ok(count) => {
                self.state.last_number.0 += count;
                self.unsaved.submissions.insert(number, (payload, submit_line));
                self.shares.note_submitter(self.core.association_of(number));
                QueueReply::Submitted {
                    number,
                    cluster: self.core.policy().cluster.name.clone(),
                    hint: self.hint(number),
                }
            }
            Err(refusal) => QueueReply::Refused(refusal),
        })
    }

    /// A hint that cannot be had is no reason to fail a submission.
    fn hint(&self, number: JobNumber) -> Option<String> {
        let (spec, requested) = (&self.core.job(number)?.spec, self.core.requested_by(number)?);
        let case = Case::of_request(requested, spec.need.memory.is_some(), spec.time);
        hints::hint(&self.db, &self.core.policy().cluster.name, &spec.user, &spec.name, &case).ok()?
    }

    /// The running jobs' nodes and cards, by raw id.
    pub fn placements(&self) -> HashMap<i64, Placement> {
        let of_job = |job: &crate::scheduler::Job| {
            let share = job.live_run()?.shares.first()?;
            Some((job.number.0, Placement { node: share.node.clone(), cards: share.cards.clone() }))
        };
        self.core.running().filter_map(of_job).collect()
    }

    fn penalty(&mut self, spec: &Spec) -> Result<u32> {
        let Some(rule) = self.core.policy().cluster.queue.oversize.filter(|_| spec.need.memory.is_some()) else {
            return Ok(0);
        };
        let Some(peak) = saved::peak(&self.db, spec)? else { return Ok(0) };
        let asked = Bytes::from_mib(self.core.request_of(spec).and_then(|amounts| amounts.get(tres::MEM)).unwrap_or(0));
        Ok(if asked >= peak * rule.factor.into() && asked - peak > TOLERATED_EXCESS { rule.penalty } else { 0 })
    }

    pub fn test(&mut self, spec: Spec) -> QueueReply {
        let (number, zone) = (self.next_number(), self.site.settings.timezone);
        self.core.test(spec).map_or_else(QueueReply::Refused, |forecast| QueueReply::Forecast {
            number,
            zone,
            forecast,
        })
    }

    /// Some of the matching jobs after a number, and where to go on from.
    pub fn page(
        &self,
        filter: &Filter,
        user: Option<&str>,
        after: JobNumber,
        factors: bool,
    ) -> (Moment, Vec<JobView>, Option<JobNumber>) {
        let named: BTreeSet<JobNumber> =
            filter.ids.iter().flat_map(|id| self.core.members_of(id)).filter(|number| *number > after).collect();
        let numbers = if filter.ids.is_empty() { self.core.numbers(user, after) } else { Box::new(named.into_iter()) };
        let mut views = Vec::new();
        for (looked_at, number) in numbers.enumerate() {
            views.extend(
                self.core.job(number).filter(|job| filter.matches(job)).and_then(|_| self.core.view(number, factors)),
            );
            if views.len() >= PAGE || looked_at >= 8 * PAGE {
                return (self.moment(), views, Some(number));
            }
        }
        (self.moment(), views, None)
    }

    /// `powers` says what part the caller has in the jobs of a uid, if any.
    pub fn act(
        &mut self,
        filter: &Filter,
        action: &Action,
        caller: &Caller,
        powers: impl Fn(u32) -> Option<Holder>,
    ) -> Vec<(JobId, Denial)> {
        let mut denials = Vec::new();
        let all = || self.core.jobs().filter(|job| job.outcome.is_none()).map(|job| job.number).collect();
        let named = filter.ids.iter().map(|id| (Some(id), self.core.members_of(id)));
        let groups: Vec<(Option<&JobId>, Vec<JobNumber>)> =
            named.chain(filter.ids.is_empty().then(|| (None, all()))).collect();
        for (id, numbers) in groups {
            let (mut refused, mut any_done) = (Vec::new(), false);
            denials.extend(id.filter(|_| numbers.is_empty()).map(|id| (id.clone(), Denial::Unknown)));
            for number in numbers {
                let Some((own_id, owner)) =
                    self.core.job(number).filter(|job| filter.matches(job)).map(|job| (job.id(), job.spec.uid))
                else {
                    continue;
                };
                match powers(owner)
                    .ok_or(Denial::NotAllowed)
                    .and_then(|powers| self.act_on(number, action, caller, powers))
                {
                    Ok(()) if owner != caller.uid => {
                        any_done = true;
                        self.unsaved.audit.push((caller.user.clone(), "change job", format!("{own_id}: {action:?}")));
                    }
                    Ok(()) => any_done = true,
                    Err(denial) => refused.push((id.cloned().unwrap_or(own_id), denial)),
                }
            }
            // In an array, the tasks that are past it are no news.
            refused.retain(|(_, denial)| !any_done || matches!(denial, Denial::NotAllowed | Denial::Refused(_)));
            refused.dedup();
            denials.extend(refused.into_iter().take(MAX_DENIALS));
        }
        denials
    }

    fn act_on(&mut self, number: JobNumber, action: &Action, caller: &Caller, powers: Holder) -> Result<(), Denial> {
        let job = self.core.job(number).ok_or(Denial::Unknown)?;
        let control = match action {
            // Staff who hold a job of their own do so as its owner.
            Action::Control(Control::Hold(_)) if job.spec.uid == caller.uid => &Control::Hold(Holder::User),
            Action::Control(control) => control,
            Action::Signal(..) if job.is_pending() => return Err(Denial::Pending),
            Action::Signal(..) if job.outcome.is_some() => return Err(Denial::Finished),
            Action::Signal(signal, reach) => {
                self.unsaved.orders.push((RunName::of(job), Order::Signal(*signal, *reach)));
                return Ok(());
            }
        };
        self.core.control(self.core.now(), number, control, caller.uid, powers)?;
        self.shares.note_submitter(self.core.association_of(number));
        Ok(())
    }

    pub fn why(&mut self, id: &JobId) -> Result<Explanation> {
        let unknown = || {
            Error::input(format!("job {id} is not in the queue"), format!("`sacct -j {id}` shows a job that has ended"))
        };
        let explanation = self.core.explain(id).ok_or_else(unknown)?;
        Ok(why::answer(&explanation, &self.core.policy().cluster, self.moment()))
    }

    pub fn cluster(&self) -> ClusterView {
        let settings = self.core.policy().cluster.clone();
        ClusterView {
            moment: self.moment(),
            settings,
            nodes: self.core.nodes(),
            closures: self.core.closures().clone(),
        }
    }

    pub fn change_nodes(&mut self, caller: &Caller, list: &str, change: NodeChange) -> Result<(), Refusal> {
        let detail = format!("{list}: {change:?}");
        let drain = |reason, down| Some(Drain { reason, by: caller.user.clone(), since: self.core.now(), down });
        let drain = match change {
            NodeChange::Drain { reason } => drain(reason, false),
            NodeChange::Down { reason } => drain(reason, true),
            NodeChange::Resume => None,
        };
        self.core.drain(list, drain)?;
        self.note_closures(caller, "change nodes", detail);
        Ok(())
    }

    pub fn reserve(&mut self, caller: &Caller, name: &str, reservation: Option<Reservation>) -> Result<(), Refusal> {
        let action = if reservation.is_some() { "reserve nodes" } else { "delete reservation" };
        self.core.reserve(name, reservation)?;
        self.note_closures(caller, action, name.to_owned());
        Ok(())
    }

    fn note_closures(&mut self, caller: &Caller, action: &'static str, detail: String) {
        self.unsaved.audit.push((caller.user.clone(), action, detail));
    }
}
