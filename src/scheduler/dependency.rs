//! `--dependency`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Job, Refusal, Scheduler};
use crate::model::units::digits;
use crate::model::{JobId, JobNumber, Member, Seconds, State, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    After,
    AfterAny,
    AfterOk,
    AfterNotOk,
    /// The task of the same index has succeeded.
    AfterCorr,
    Singleton,
}

const KINDS: [(&str, Kind); 6] = [
    ("after", Kind::After),
    ("afterany", Kind::AfterAny),
    ("afterok", Kind::AfterOk),
    ("afternotok", Kind::AfterNotOk),
    ("aftercorr", Kind::AfterCorr),
    ("singleton", Kind::Singleton),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub kind: Kind,
    /// `None` for `singleton`.
    pub on: Option<JobId>,
    pub delay: Seconds,
    pub failed: bool,
}

sparse! {
    pub struct Dependency {
        /// Whether one condition is enough.
        pub any: bool,
        pub conditions: Vec<Condition>,
    }
}

impl Dependency {
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let help = "write a dependency like afterok:12:13, afterany:12 or singleton";
        Self::parse(text).ok_or_else(|| Refusal::new("Job dependency problem", help))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut conditions = Vec::new();
        for clause in text.split([',', '?']).filter(|clause| !clause.is_empty() && *clause != "0") {
            let (name, targets) = match clause.split_once(':') {
                Some(parts) => parts,
                None if clause.starts_with(|first: char| first.is_ascii_digit()) => ("afterany", clause),
                None => (clause, ""),
            };
            let (_, kind) = *KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
            for target in targets.split(':') {
                let (id, minutes) = target.split_once('+').filter(|_| kind == Kind::After).unwrap_or((target, "0"));
                let on = match JobId::parse_with_step(id.trim_end_matches("_*")) {
                    None if kind == Kind::Singleton && id.is_empty() => None,
                    Some((id @ JobId { member: Member::Whole | Member::Task(_), .. }, None))
                        if kind != Kind::Singleton =>
                    {
                        Some(id)
                    }
                    _ => return None,
                };
                conditions.push(Condition {
                    kind,
                    on,
                    delay: Seconds::MINUTE * digits(minutes)?.min(1 << 24),
                    failed: false,
                });
            }
        }
        (!(text.contains(',') && text.contains('?'))).then_some(Self { any: text.contains('?'), conditions })
    }

    pub fn is_met(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn is_hopeless(&self) -> bool {
        let failed = self.conditions.iter().filter(|condition| condition.failed).count();
        failed > 0 && (!self.any || failed == self.conditions.len())
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clause = |condition: &Condition| {
            let on = condition.on.as_ref().map(|id| format!(":{id}")).unwrap_or_default();
            format!(
                "{}{on}({})",
                KINDS[condition.kind as usize].0,
                if condition.failed { "failed" } else { "unfulfilled" }
            )
        };
        f.write_str(&Vec::from_iter(self.conditions.iter().map(clause)).join(if self.any { "?" } else { "," }))
    }
}

enum Verdict {
    MetAt(Timestamp),
    Open,
    Failed,
}

impl Scheduler {
    /// The jobs that an id stands for: all the tasks of an array, or one job.
    pub fn members_of(&self, id: &JobId) -> Vec<JobNumber> {
        let tasks = self.arrays.get(&id.number).map(|array| &array.tasks);
        let task = |index: &i64| tasks.and_then(|tasks| tasks.get(index)).copied();
        match (&id.member, tasks) {
            (Member::Whole, Some(tasks)) => tasks.values().copied().collect(),
            (Member::Whole, None) => self.job(id.number).map(|job| job.number).into_iter().collect(),
            (Member::Task(index), _) => task(index).into_iter().collect(),
            (Member::Tasks(list), _) => {
                crate::model::TaskSet::parse(list).unwrap_or_default().tasks.iter().filter_map(task).collect()
            }
            (Member::Component(_), _) => Vec::new(),
        }
    }

    /// Drops the conditions that are met and marks those that cannot be. Says whether anything changed.
    pub(super) fn settle_dependency(&mut self, number: JobNumber) -> bool {
        let Some(job) = self.job(number).filter(|job| !job.dependency.is_met()) else { return false };
        let (mut left, mut begin) = (Dependency { any: job.dependency.any, conditions: Vec::new() }, job.begin);
        for condition in &job.dependency.conditions {
            match self.judge(job, condition) {
                Verdict::Open => left.conditions.push(condition.clone()),
                Verdict::Failed => left.conditions.push(Condition { failed: true, ..condition.clone() }),
                Verdict::MetAt(time) => {
                    begin = begin.max(Some(time + condition.delay).filter(|_| condition.delay.0 > 0));
                    if left.any {
                        left.conditions.clear();
                        break;
                    }
                }
            }
        }
        for condition in left.conditions.iter().filter(|condition| !condition.failed) {
            match &condition.on {
                Some(id) => self.dependents.entry(id.number).or_default().insert(number),
                None => self.singletons.insert(number),
            };
        }
        let Some(job) = self.jobs.get_mut(&number).map(|entry| &mut entry.job) else { return false };
        job.begin = begin;
        std::mem::replace(&mut job.dependency, left) != job.dependency
    }

    /// As in Slurm, a job that is no longer known counts as having met the condition.
    fn judge(&self, job: &Job, condition: &Condition) -> Verdict {
        let met_if = |met: bool, otherwise| if met { Verdict::MetAt(self.now) } else { otherwise };
        let Some(id) = &condition.on else {
            let own = self
                .owners
                .get(&job.spec.user)
                .into_iter()
                .flat_map(|owner| &owner.jobs)
                .filter_map(|other| self.job(*other));
            let place = |job: &Job| (job.submission(), job.task.map(|task| task.index));
            let mut alike = own.filter(|other| other.spec.name == job.spec.name && other.outcome.is_none());
            return met_if(!alike.any(|other| other.run.is_some() || place(other) < place(job)), Verdict::Open);
        };
        if condition.failed {
            return Verdict::Failed;
        }
        let array = self.arrays.get(&id.number).filter(|_| id.member == Member::Whole);
        let targets = match (condition.kind, job.task, array) {
            (Kind::AfterCorr, Some(task), Some(array)) => array.tasks.get(&task.index).copied().into_iter().collect(),
            (kind, _, Some(array)) if kind != Kind::After && array.unfinished > 0 => return Verdict::Open,
            _ => self.members_of(id),
        };
        let targets = || targets.iter().rev().filter_map(|target| self.job(*target));
        let succeeded = || targets().all(|target| target.state() == State::Completed);
        match condition.kind {
            Kind::After if targets().any(Job::is_pending) => Verdict::Open,
            Kind::After => Verdict::MetAt(
                targets().filter_map(|target| Some(target.run.as_ref()?.start)).max().unwrap_or(self.now),
            ),
            _ if targets().any(|target| target.outcome.is_none()) => Verdict::Open,
            Kind::AfterOk | Kind::AfterCorr => met_if(succeeded(), Verdict::Failed),
            Kind::AfterNotOk => met_if(!succeeded() || targets().next().is_none(), Verdict::Failed),
            Kind::AfterAny | Kind::Singleton => Verdict::MetAt(self.now),
        }
    }
}
