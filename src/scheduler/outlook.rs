//! When waiting jobs are likely to start: the queue planned afresh, with every job taking its predicted time.

use foldhash::HashMap;

use super::terms::Choice;
use super::timeline::{Timeline, window};
use super::{Job, Rank, Scheduler, UNLIMITED_RUN};
use crate::model::{JobNumber, Seconds, Timestamp};

/// How many waiting jobs get a likely start without asking for it.
const DEPTH: usize = 200;
/// A job that has outlived its prediction is taken to be a third done.
const OVERRUN_FACTOR: i64 = 3;
/// The short end of a range is this many times sooner than the likely start.
const SOONEST_FACTOR: i64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lengths {
    Predicted,
    /// As Slurm plans.
    Limits,
}

/// A likely start, with the range that it usually falls in.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub soonest: Timestamp,
    pub likely: Timestamp,
    /// If every job runs to its limit.
    pub by_limits: Timestamp,
}

impl Scheduler {
    fn length_of(&self, job: &Job, choice: &Choice, lengths: Lengths) -> Seconds {
        let limit = job.live_run().map_or(choice.limit, |run| run.limit);
        let predict = || self.predictor.predict(&job.spec.user, limit.unwrap_or_default(), choice.shape.cpus());
        let (likely, longest) =
            ((lengths == Lengths::Predicted).then(predict).flatten(), limit.unwrap_or(UNLIMITED_RUN));
        likely.map_or(longest, |likely| likely.min(longest))
    }

    /// Plans the first jobs of the queue that rank before `before`, and gives what they leave.
    fn look_ahead(
        &self,
        lengths: Lengths,
        before: Option<Rank>,
        depth: usize,
        mut visit: impl FnMut(JobNumber, Timestamp),
    ) -> Timeline {
        let mut timeline = Timeline::new(&self.machine);
        for entry in self.running.iter().filter_map(|(_, number)| self.jobs.get(number)) {
            let Some(run) = &entry.job.run else { continue };
            let (ran, longest) = (self.now - run.start, run.limit.unwrap_or(UNLIMITED_RUN));
            let likely = self.best_choice(entry).map_or(longest, |choice| self.length_of(&entry.job, choice, lengths));
            let length = if likely > ran { likely } else { (ran * OVERRUN_FACTOR).min(longest) };
            let end = (run.start + length).max(self.now + Seconds(1));
            self.machine.rooms(&run.shares).for_each(|(node, room)| timeline.hold(node, end, room));
        }
        timeline.pencil_reservations(&self.machine, &self.closures);
        let ahead = self.queue.iter().take_while(|(rank, _)| before.is_none_or(|before| **rank < before));
        let free = ahead.filter(|(rank, waiting)| !self.is_limited(rank, waiting));
        let (mut planned, mut latest) = (foldhash::HashSet::default(), HashMap::default());
        for (_, waiting) in free.filter(|(_, waiting)| planned.insert(waiting.number)).take(depth) {
            let (Some(job), choice) = (self.job(waiting.number), &waiting.choice) else { continue };
            let length = self.length_of(job, choice, lengths);
            // It cannot start before a job just like it that is planned already.
            let from = latest.entry((std::sync::Arc::as_ptr(&choice.shape), length)).or_insert(self.now);
            let Some((start, placement)) = timeline.earliest(&self.machine, &choice.shape, *from, length) else {
                continue;
            };
            placement.iter().for_each(|slot| timeline.pencil(slot.node, window(start, length), slot.room));
            *from = start;
            visit(waiting.number, start);
        }
        timeline
    }

    /// Of one of the first jobs of the queue. It is worked out once for each plan, when first asked for.
    pub(super) fn likely_start(&self, number: JobNumber) -> Option<Timestamp> {
        let starts = self.outlook.get_or_init(|| {
            let mut starts = HashMap::default();
            if !self.predictor.is_empty() {
                self.look_ahead(Lengths::Predicted, None, DEPTH, |number, start| starts.extend([(number, start)]));
            }
            starts
        });
        starts.get(&number).map(|start| self.now.max(*start))
    }

    /// Behind at most `depth` of the jobs that rank before it.
    pub(super) fn start_by(
        &self,
        job: &Job,
        choice: &Choice,
        rank: Rank,
        lengths: Lengths,
        depth: usize,
    ) -> Option<Timestamp> {
        let from = self.within_limits_from(choice)?.max(job.begin.unwrap_or_default());
        let timeline = self.look_ahead(lengths, Some(rank), depth, |_, _| {});
        Some(timeline.earliest(&self.machine, &choice.shape, from, self.length_of(job, choice, lengths))?.0)
    }

    /// Of a job in the queue, behind at most `depth` others.
    pub fn start_range(&self, number: JobNumber, depth: usize) -> Option<Range> {
        let entry = self.jobs.get(&number)?;
        let (choice, rank) = (self.best_choice(entry)?, *entry.ranks.iter().min()?);
        let by_limits = self.start_by(&entry.job, choice, rank, Lengths::Limits, depth)?;
        let likely = self.start_by(&entry.job, choice, rank, Lengths::Predicted, depth)?.min(by_limits);
        Some(Range { soonest: self.now + Seconds((likely - self.now).0 / SOONEST_FACTOR), likely, by_limits })
    }
}
