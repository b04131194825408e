//! Making running jobs give way: preemption, the core cap, and CPU-only jobs on GPU nodes.
//!
//! Every plan chooses its victims afresh, so a warning is withdrawn when the work that caused it no longer waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::job::{Cause, Notice, Run};
use super::members::{find_qos, list};
use super::plan::{Round, has_gpus};
use super::terms::Choice;
use super::timeline::window;
use super::{Effect, Job, Scheduler, Waiting};
use crate::model::{JobNumber, Period, Seconds, Timestamp};
use crate::site::scheduling::{CpuOnlyJobs, PreemptBy};

#[derive(Clone, Copy)]
struct Victim {
    number: JobNumber,
    notice: Notice,
    /// It has had this notice already, or is on its way out.
    leaving: bool,
}

impl Scheduler {
    /// Supposes the fewest jobs gone that let this one start, and notes them in the round.
    pub(super) fn make_room(&mut self, round: &mut Round, waiting: &Waiting, claims_cores: bool) {
        let settings = &self.policy.cluster;
        let yields = waiting.choice.shape.has_gpus()
            && settings.partitions.iter().any(|one| one.cpu_only_jobs == CpuOnlyJobs::Yield);
        if !(claims_cores || yields || settings.queue.preemption.by != PreemptBy::Nothing) {
            return;
        }
        let (movable, fixed): (Vec<_>, Vec<_>) =
            self.victims(round, waiting, claims_cores).into_iter().partition(|victim| victim.notice.deadline.is_some());
        let leaving = &movable[..movable.partition_point(|victim| victim.leaving)];
        let chosen = self.fewest(leaving, &waiting.choice).or_else(|| self.fewest(&movable, &waiting.choice));
        for victim in chosen.iter().flatten() {
            self.suppose_gone(victim);
            round.notices.insert(victim.number, victim.notice);
        }
        if chosen.is_none_or(|chosen| !chosen.is_empty()) {
            round.notices.extend(fixed.iter().map(|victim| (victim.number, victim.notice)));
        }
    }

    /// The running jobs that may be made to give way to this one: those leaving anyway, then the newest.
    fn victims(&self, round: &Round, waiting: &Waiting, claims_cores: bool) -> Vec<Victim> {
        let Some(claimant) = self.job(waiting.number) else { return Vec::new() };
        let settings = &self.policy.cluster.queue;
        let mut runs: Vec<(&Job, &Run)> = self.running().filter_map(|job| Some((job, job.live_run()?))).collect();
        runs.sort_by_key(|(job, run)| (run.stopping.is_none(), run.notice.is_none(), Reverse((run.start, job.number))));
        let mut usable = vec![false; self.machine.nodes.len()];
        waiting.choice.shape.nodes.iter().for_each(|&node| usable[node] = true);
        let mut cores_left: HashMap<&str, i64> = HashMap::default();
        let mut victims = Vec::new();
        for (job, run) in runs {
            let left = cores_left.entry(&job.spec.user).or_insert_with(|| self.cores_held(&job.spec.user));
            let over_cap = settings.core_cap.filter(|cap| claims_cores && *left > cap.busy.into());
            *left -= run.cores;
            let (cause, grace, signal) = match (self.gives_way(job, run, claimant, &waiting.choice), over_cap) {
                (Some(cause), _) => (cause, settings.preemption.grace, settings.preemption.signal),
                (None, Some(cap)) => (Cause::CoreCap, cap.grace, None),
                (None, None) if run.stopping.is_some() => (Cause::Preemption, Seconds(0), None),
                (None, None) => continue,
            };
            if round.notices.contains_key(&job.number) || !self.machine.rooms(&run.shares).any(|(node, _)| usable[node])
            {
                continue;
            }
            let movable = cause == Cause::Preemption || job.may_requeue();
            let fresh =
                Notice { cause, deadline: movable.then_some(self.now + grace), signal: signal.filter(|_| movable) };
            let earlier = run.notice.filter(|notice| notice.deadline.is_some());
            let notice = if run.stopping.is_some() {
                Notice { deadline: Some(self.now), ..fresh }
            } else {
                earlier.unwrap_or(fresh)
            };
            victims.push(Victim { number: job.number, notice, leaving: earlier.is_some() || run.stopping.is_some() });
        }
        victims.sort_by_key(|victim| !victim.leaving);
        victims
    }

    fn gives_way(&self, job: &Job, run: &Run, claimant: &Job, choice: &Choice) -> Option<Cause> {
        let cluster = &self.policy.cluster;
        let partition = cluster.partition(&run.partition)?;
        let preempted = match cluster.queue.preemption.by {
            PreemptBy::Nothing => false,
            PreemptBy::Partition => partition.priority_tier < cluster.partitions[choice.partition].priority_tier,
            PreemptBy::Qos => find_qos(&self.policy, &claimant.spec.qos)
                .is_some_and(|qos| list(&qos.options, "preempt").any(|name| name == job.spec.qos)),
        };
        let yields = partition.cpu_only_jobs == CpuOnlyJobs::Yield && !has_gpus(&run.tres) && choice.shape.has_gpus();
        preempted.then_some(Cause::Preemption).or(yields.then_some(Cause::GpuJob))
    }

    fn gone_at(&self, victim: &Victim) -> Timestamp {
        victim.notice.deadline.unwrap_or(Timestamp::MAX).max(self.now + Seconds(1))
    }

    fn suppose_gone(&mut self, victim: &Victim) {
        let (start, Some(entry)) = (self.gone_at(victim), self.jobs.get(&victim.number)) else { return };
        for (node, room) in entry.job.run.iter().flat_map(|run| self.machine.rooms(&run.shares)) {
            self.timeline.pencil(node, Period { start, end: entry.expected_end }, -room);
        }
    }

    /// The first of these whose going lets the job start by the last of their deadlines, less any it can do without.
    fn fewest(&mut self, victims: &[Victim], choice: &Choice) -> Option<Vec<Victim>> {
        let by = victims.iter().map(|victim| self.gone_at(victim)).max()?;
        let mut suffices = |gone: &[Victim]| {
            let mark = self.timeline.mark();
            gone.iter().for_each(|victim| self.suppose_gone(victim));
            let fits = self.timeline.place(&self.machine, &choice.shape, window(by, choice.length)).is_some();
            self.timeline.erase_to(mark);
            fits
        };
        let counts = Vec::from_iter(0..=victims.len());
        let mut chosen = victims.get(..counts.partition_point(|count| !suffices(&victims[..*count])))?.to_vec();
        for index in (0..chosen.len()).rev() {
            let spared = chosen.remove(index);
            if !suffices(&chosen) {
                chosen.insert(index, spared);
            }
        }
        Some(chosen)
    }

    /// Warns the new victims, ends those whose time is up, and lets off those no longer needed.
    pub(super) fn serve_notices(&mut self, notices: BTreeMap<JobNumber, Notice>) {
        let unplanned = self.unplanned;
        for number in Vec::from_iter(self.warned.iter().chain(notices.keys()).copied()) {
            let Some((job, run)) = self.job(number).and_then(|job| Some((job, job.live_run()?))) else { continue };
            // A warning without a deadline is given once, and a signal cannot be taken back.
            let lasting = run.notice.filter(|notice| notice.deadline.is_none() || notice.signal.is_some());
            let notice =
                notices.get(&number).copied().filter(|new| new.deadline.is_some() || lasting.is_none()).or(lasting);
            let stopping = notice
                .filter(|notice| notice.deadline.is_some_and(|deadline| deadline <= self.now))
                .map(|notice| self.eviction(job, notice.cause));
            if run.stopping.is_some() {
                continue;
            }
            if notice != run.notice {
                self.change_run(number, |run| run.notice = notice);
                self.effects.push(if notice.is_some() { Effect::Warn(number) } else { Effect::Changed(number) });
            }
            if let Some(stopping) = stopping {
                self.stop(number, stopping);
            }
        }
        self.unplanned = unplanned;
    }
}
