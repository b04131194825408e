//! When a job would start, why not yet, and what would start it sooner.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::job::{Memory, Per};
use super::outlook::{Lengths, Range};
use super::status::{JobView, Wait};
use super::{Job, Need, Refusal, Scheduler, Spec};
use crate::model::{Bytes, JobId, JobNumber, Seconds, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub start: Timestamp,
    pub partition: String,
    pub nodes: String,
    pub cpus: i64,
}

#[derive(Debug, Default)]
pub struct Explanation {
    pub view: JobView,
    /// Why the settings no longer allow it.
    pub refusal: Option<Refusal>,
    /// How many waiting jobs of its partition are ahead, and the first few.
    pub ahead_count: usize,
    pub ahead: Vec<JobView>,
    /// For a job too far down for the plan to book, the soonest that it could start.
    pub soonest: Option<Timestamp>,
    pub range: Option<Range>,
    /// Options that would get it started sooner, with when.
    pub alternatives: Vec<(String, Timestamp)>,
}

const JOBS_AHEAD_SHOWN: usize = 5;
/// How many of the jobs ahead are planned for one job's estimate.
const RANGE_DEPTH: usize = 500;

impl Scheduler {
    /// When the job would start if it were submitted now. `None` if closed nodes leave it no time.
    pub fn test(&mut self, mut spec: Spec) -> Result<Option<Forecast>, Refusal> {
        let (terms, ..) = self.admit(&mut spec)?;
        let job = Job { number: JobNumber(i64::MAX), submit: self.now, begin: spec.begin, ..Job::default() };
        let Some(mut forecast) = self.forecast_for(&job, spec.clone()) else { return Ok(None) };
        let job = Job { spec: Arc::new(spec), ..job };
        for choice in terms.choices.iter().filter(|_| !self.predictor.is_empty()) {
            let likely = self.start_by(&job, choice, self.rank(&job, choice), Lengths::Predicted, RANGE_DEPTH);
            let is_there = self.policy.cluster.partitions[choice.partition].name == forecast.partition;
            // Room that the present plan lacks is not there now, whatever is predicted.
            let later = |likely: Timestamp| likely.max(self.now + Seconds(1));
            forecast.start = likely.filter(|_| is_there && forecast.start > self.now).map_or(forecast.start, later);
        }
        Ok(Some(forecast))
    }

    fn forecast_for(&mut self, job: &Job, mut spec: Spec) -> Option<Forecast> {
        let terms = self.terms(&mut spec).ok()?;
        let job = Job { spec: Arc::new(spec), ..job.clone() };
        let each = terms.choices.iter().filter_map(|choice| {
            let (start, placement) = self.forecast(choice, self.rank(&job, choice), &job)?;
            Some(Forecast {
                start,
                partition: self.policy.cluster.partitions[choice.partition].name.clone(),
                nodes: self.machine.host_list(placement.iter().map(|slot| slot.node)),
                cpus: placement.iter().map(|slot| slot.room.cpus).sum(),
            })
        });
        each.min_by_key(|forecast| forecast.start)
    }

    /// For an array, explains its first waiting task.
    pub fn explain(&mut self, id: &JobId) -> Option<Explanation> {
        let members = self.members_of(id);
        let number =
            *members.iter().find(|number| self.job(**number).is_some_and(Job::is_pending)).or(members.first())?;
        let (view, entry) = (self.view(number, true)?, self.jobs.get(&number)?);
        let rank = entry.ranks.iter().min().copied();
        let ahead =
            || rank.iter().flat_map(|rank| self.queue.range(..*rank).filter(|(other, _)| other.choice == rank.choice));
        let ahead_count = ahead().count();
        let ahead = ahead().take(JOBS_AHEAD_SHOWN).filter_map(|(_, waiting)| self.view(waiting.number, true)).collect();
        let mut explanation = Explanation {
            view,
            refusal: None,
            ahead_count,
            ahead,
            soonest: None,
            range: None,
            alternatives: Vec::new(),
        };
        let (job, spec) = (entry.job.clone(), entry.job.spec.as_ref().clone());
        let mut choices = entry.terms.iter().flat_map(|terms| &terms.choices);
        let ends_with_a_job = choices.any(|choice| {
            self.limit_reached(choice).is_some() && !self.over_budget.contains_key(&choice.association.account)
        });
        match explanation.view.wait {
            Wait::Impossible => explanation.refusal = self.refusal_of(number),
            Wait::Limit { .. } if !ends_with_a_job => {}
            Wait::Resources | Wait::Priority | Wait::Maintenance | Wait::NodesClosed | Wait::Limit { .. } => {
                explanation.soonest = self.forecast_for(&job, spec).map(|forecast| forecast.start);
                explanation.range = self.start_range(number, RANGE_DEPTH).filter(|_| ahead_count <= RANGE_DEPTH);
                let to_beat = explanation.view.planned_start.or(explanation.soonest).unwrap_or(Timestamp::MAX);
                explanation.alternatives = self.alternatives(&explanation.view, to_beat);
            }
            _ => {}
        }
        Some(explanation)
    }

    /// For each thing that the job could ask less of, the most of it that gets the soonest start.
    fn alternatives(&mut self, view: &JobView, to_beat: Timestamp) -> Vec<(String, Timestamp)> {
        let (spec, need) = (&view.job.spec, &view.job.spec.need);
        let with = |need: Need| Spec { need, ..spec.as_ref().clone() };
        let count = |amount: i64| amount as u32;
        let step = self.policy.cluster.queue.time_step.0.max(1);
        let memory = match need.memory {
            Some(Memory::PerNode(mib)) => ("--mem", mib, Memory::PerNode as fn(i64) -> Memory),
            Some(Memory::PerCpu(mib)) => ("--mem-per-cpu", mib, Memory::PerCpu as _),
            _ => ("", 0, Memory::PerNode as _),
        };
        type Smaller<'a> = (i64, Box<dyn Fn(i64) -> (String, Spec) + 'a>);
        let ways: [Smaller<'_>; 6] = [
            (
                view.limit().unwrap_or(super::UNLIMITED_RUN).0 / step,
                Box::new(|steps| {
                    (
                        format!("--time={}", Seconds(steps * step)),
                        Spec { time: Some(Seconds(steps * step)), ..spec.as_ref().clone() },
                    )
                }),
            ),
            (
                need.nodes.map_or(0, |(fewest, _)| fewest.into()),
                Box::new(|nodes| {
                    let tasks = need.tasks.map(|tasks| count(i64::from(tasks) * nodes / view.nodes()).max(1));
                    let option = format!(
                        "--nodes={nodes}{}",
                        tasks.map(|tasks| format!(" --ntasks={tasks}")).unwrap_or_default()
                    );
                    (option, with(Need { nodes: Some((count(nodes), count(nodes))), tasks, ..need.clone() }))
                }),
            ),
            (
                need.tasks.filter(|_| view.nodes() == 1 || need.nodes.is_none()).unwrap_or(0).into(),
                Box::new(|tasks| {
                    (format!("--ntasks={tasks}"), with(Need { tasks: Some(count(tasks)), ..need.clone() }))
                }),
            ),
            (
                need.cpus_per_task.unwrap_or(0).into(),
                Box::new(|cpus| {
                    (format!("--cpus-per-task={cpus}"), with(Need { cpus_per_task: Some(count(cpus)), ..need.clone() }))
                }),
            ),
            (
                memory.1,
                Box::new(|mib| {
                    (
                        format!("{}={}", memory.0, Bytes::from_mib(mib)),
                        with(Need { memory: Some(memory.2(mib)), ..need.clone() }),
                    )
                }),
            ),
            (
                need.gpus.as_ref().map_or(0, |gpus| gpus.count.into()),
                Box::new(|cards| {
                    let gpus = need.gpus.clone().map(|gpus| super::job::Gpus { count: count(cards), ..gpus });
                    let option = gpus.as_ref().map_or("", |gpus| match gpus.per {
                        Per::Job => "--gpus",
                        Per::Node => "--gpus-per-node",
                        Per::Task => "--gpus-per-task",
                    });
                    (format!("{option}={cards}"), with(Need { gpus, ..need.clone() }))
                }),
            ),
        ];
        let mut found = Vec::new();
        for (asked, smaller) in ways.iter().filter(|(asked, _)| *asked > 1) {
            let mut start_with =
                |amount| self.forecast_for(&view.job, smaller(amount).1).map(|forecast| forecast.start);
            let halves = std::iter::successors(Some(asked - 1), |amount| (*amount > 1).then_some(amount / 2));
            let tried = halves.filter_map(|amount| Some((start_with(amount)?, std::cmp::Reverse(amount))));
            let Some((start, std::cmp::Reverse(mut fits))) = tried.min().filter(|(start, _)| *start < to_beat) else {
                continue;
            };
            let mut too_much = *asked;
            while too_much - fits > 1 {
                let middle = fits.midpoint(too_much);
                if start_with(middle).is_some_and(|then| then <= start) { fits = middle } else { too_much = middle }
            }
            found.push((smaller(fits).0, start));
        }
        found
    }
}
