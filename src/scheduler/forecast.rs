//! When a job would start, why not yet, and what would start it sooner.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::job::{Gpus, Memory, Per};
use super::outlook::{Lengths, Range};
use super::shape::Placement;
use super::status::{JobView, Wait};
use super::terms::Choice;
use super::{Job, Need, Rank, Refusal, Scheduler, Spec, UNLIMITED_RUN, most_that_passes};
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

    /// When a job of this rank would start, behind the jobs that the last plan booked ahead of it.
    fn forecast(&mut self, choice: &Choice, rank: Rank, job: &Job) -> Option<(Timestamp, Placement)> {
        self.pencil_reservations();
        for booking in self.bookings.iter().filter(|booking| booking.rank < rank && booking.number != job.number) {
            booking.placement.iter().for_each(|slot| self.timeline.pencil(slot.node, booking.period, slot.room));
        }
        let from = self.within_limits_from(choice).map(|from| job.begin.unwrap_or_default().max(from));
        let found = from.and_then(|from| self.timeline.earliest(&self.machine, &choice.shape, from, choice.length));
        self.timeline.erase_to(0);
        found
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
        let mut explanation = Explanation { view, ahead_count, ahead, ..Explanation::default() };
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
        let mut found = Vec::new();
        for (asked, smaller) in ways_to_ask_less(view, self.policy.cluster.queue.time_step.0.max(1)) {
            if asked <= 1 {
                continue;
            }
            let mut start_with =
                |amount| self.forecast_for(&view.job, smaller(amount).1).map(|forecast| forecast.start);
            let halves = std::iter::successors(Some(asked - 1), |amount| (*amount > 1).then_some(amount / 2));
            let tried = halves.filter_map(|amount| Some((start_with(amount)?, Reverse(amount))));
            if let Some((start, Reverse(fits))) = tried.min().filter(|(start, _)| *start < to_beat) {
                let most = most_that_passes(fits, asked, |amount| start_with(amount).is_some_and(|then| then <= start));
                found.push((smaller(most).0, start));
            }
        }
        found
    }
}

/// How much of something a job asks for; and for another amount, the option to give and the job that it makes.
type Way<'a> = (i64, Box<dyn Fn(i64) -> (String, Spec) + 'a>);

/// Time is counted in steps of `step` seconds.
fn ways_to_ask_less(view: &JobView, step: i64) -> [Way<'_>; 6] {
    let (spec, need) = (&*view.job.spec, &view.job.spec.need);
    let with = move |need: Need| Spec { need, ..spec.clone() };
    let time = move |steps: i64| {
        let time = Seconds(steps * step);
        (format!("--time={time}"), Spec { time: Some(time), ..spec.clone() })
    };
    let nodes = move |nodes: i64| {
        let tasks = need.tasks.map(|tasks| ((i64::from(tasks) * nodes / view.nodes()) as u32).max(1));
        let option = format!("--nodes={nodes}{}", tasks.map(|tasks| format!(" --ntasks={tasks}")).unwrap_or_default());
        (option, with(Need { nodes: Some((nodes as u32, nodes as u32)), tasks, ..need.clone() }))
    };
    let tasks =
        move |tasks: i64| (format!("--ntasks={tasks}"), with(Need { tasks: Some(tasks as u32), ..need.clone() }));
    let cpus = move |cpus: i64| {
        (format!("--cpus-per-task={cpus}"), with(Need { cpus_per_task: Some(cpus as u32), ..need.clone() }))
    };
    let (option, mib, kind) = match need.memory {
        Some(Memory::PerNode(mib)) => ("--mem", mib, Memory::PerNode as fn(i64) -> Memory),
        Some(Memory::PerCpu(mib)) => ("--mem-per-cpu", mib, Memory::PerCpu as _),
        _ => ("", 0, Memory::PerNode as _),
    };
    let memory = move |mib: i64| {
        (format!("{option}={}", Bytes::from_mib(mib)), with(Need { memory: Some(kind(mib)), ..need.clone() }))
    };
    let cards = move |cards: i64| {
        let gpus = need.gpus.clone().map(|gpus| Gpus { count: cards as u32, ..gpus });
        let option = gpus.as_ref().map_or("", |gpus| match gpus.per {
            Per::Job => "--gpus",
            Per::Node => "--gpus-per-node",
            Per::Task => "--gpus-per-task",
        });
        (format!("{option}={cards}"), with(Need { gpus, ..need.clone() }))
    };
    [
        (view.limit().unwrap_or(UNLIMITED_RUN).0 / step, Box::new(time)),
        (need.nodes.map_or(0, |(fewest, _)| fewest.into()), Box::new(nodes)),
        (need.tasks.filter(|_| view.nodes() == 1 || need.nodes.is_none()).unwrap_or(0).into(), Box::new(tasks)),
        (need.cpus_per_task.unwrap_or(0).into(), Box::new(cpus)),
        (mib, Box::new(memory)),
        (need.gpus.as_ref().map_or(0, |gpus| gpus.count.into()), Box::new(cards)),
    ]
}
