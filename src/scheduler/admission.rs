//! Taking a job in, or refusing one that could never run.

use std::sync::Arc;

use super::dependency::Dependency;
use super::job::{ArrayTask, Holder};
use super::terms::Terms;
use super::{Job, Refusal, Scheduler, Spec};
use crate::model::{JobNumber, TaskSet, Timestamp};

const MAX_CONDITIONS: usize = 200_000;

/// A plain job that has been found able to run, so that many like it can be queued without finding that again.
pub struct Admitted(Arc<Spec>, Arc<Terms>);

impl Scheduler {
    pub fn prepare(&mut self, mut spec: Spec) -> Result<Admitted, Refusal> {
        let (terms, ..) = self.admit(&mut spec)?;
        Ok(Admitted(Arc::new(spec), terms))
    }

    pub fn submit_prepared(
        &mut self,
        now: Timestamp,
        number: JobNumber,
        Admitted(spec, terms): &Admitted,
    ) -> Result<(), Refusal> {
        self.now = self.now.max(now);
        self.check_submitted(terms, 1)?;
        self.insert(Job::new(number, spec.clone(), self.now), Some(terms.clone()));
        self.review(number);
        Ok(())
    }

    /// Queues a job, or an array's tasks, under numbers from `number` on, and says how many it used.
    pub fn submit(&mut self, now: Timestamp, number: JobNumber, mut spec: Spec) -> Result<i64, Refusal> {
        self.now = self.now.max(now);
        let (terms, array, dependency) = self.admit(&mut spec)?;
        let job = Job {
            begin: spec.begin,
            hold: spec.hold.then_some(Holder::User),
            dependency,
            ..Job::new(number, Arc::new(spec), self.now)
        };
        let Some(TaskSet { tasks, throttle }) = array else {
            self.insert(job, Some(terms));
            self.review(number);
            return Ok(1);
        };
        let count = tasks.len() as i64;
        // As in Slurm, the last task keeps the array's own number.
        let numbers = || (1..=count).map(|offset| JobNumber(number.0 + offset % count));
        for (own, index) in numbers().zip(tasks) {
            let task = Some(ArrayTask { array: number, index, throttle: throttle.filter(|most| *most > 0) });
            self.insert(Job { number: own, task, ..job.clone() }, Some(terms.clone()));
        }
        numbers().for_each(|own| self.review(own));
        Ok(count)
    }

    pub(super) fn admit(&mut self, spec: &mut Spec) -> Result<(Arc<Terms>, Option<TaskSet>, Dependency), Refusal> {
        let settings = &self.policy.cluster.queue;
        let bad_array = || {
            let help =
                format!("write indices from 0 to {}, like 1-20, 0-90:10 or 1-100%4", settings.max_array_size - 1);
            Refusal::new("Invalid job array specification", help)
        };
        let in_range = |set: &TaskSet| set.tasks.last().is_some_and(|last| *last < settings.max_array_size);
        let array =
            (!spec.array.is_empty()).then(|| TaskSet::parse(&spec.array).filter(in_range).ok_or_else(bad_array));
        let array = array.transpose()?;
        let count = array.as_ref().map_or(1, |set| set.tasks.len());
        if self.jobs.len() + count > settings.max_jobs {
            let help = format!("the queue holds at most {} jobs; submit again when some have ended", settings.max_jobs);
            return Err(Refusal::new("Resource temporarily unavailable", help));
        }
        let dependency = Dependency::read(&spec.dependency)?;
        if dependency.conditions.len() * count > MAX_CONDITIONS {
            let help =
                format!("a submission's tasks may have {MAX_CONDITIONS} conditions in all; depend on whole arrays");
            return Err(Refusal::new("Job dependency problem", help));
        }
        spec.requeue = Some(!spec.interactive && spec.requeue.unwrap_or(settings.requeue));
        // Someone who is barred may have lost their association too, and the bar says why.
        let terms = self.terms(spec);
        self.members.check_bars(&self.policy, spec)?;
        let terms = terms?;
        self.check_submitted(&terms, count as i64)?;
        Ok((terms, array, dependency))
    }

    pub(super) fn check_submitted(&self, terms: &Terms, count: i64) -> Result<(), Refusal> {
        for choice in &terms.choices {
            for rule in &choice.rules.submitted {
                let more = rule.measure.of(&choice.shape.least, choice.limit) * count;
                if more > 0 && self.limits.used[rule.counter] + more > rule.bound {
                    return Err(Refusal::against(rule, self.limits.used[rule.counter] + more));
                }
            }
        }
        Ok(())
    }
}
