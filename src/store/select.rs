//! The jobs that `sacct` selects, with their steps, in its order.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::filter::Test;
use super::part::Rows;
use super::snapshot::{Slice, Snapshot};
use super::spool::Key;
use crate::model::{
    Field, FieldSet, JobId, Member, Packed, Period, Phase, Record, Result, Run, State, TaskSet, Timestamp,
};

const CHUNK_ROWS: usize = 4_096;

/// One item of `--jobs`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wanted {
    pub id: JobId,
    pub step: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub clusters: Vec<String>,
    /// Slurm includes both of its ends in some tests.
    pub window: Period,
    pub jobs: Vec<Wanted>,
    pub states: Vec<State>,
    pub tests: Vec<Test>,
    /// Whether to keep the earlier runs of an id.
    pub duplicates: bool,
    pub steps: bool,
    /// Whether one component of a heterogeneous job brings in the others. With `None`, only the job's number does.
    pub whole_het: Option<bool>,
    pub fields: FieldSet,
}

pub fn is_shown(job: &Record) -> bool {
    job.has(Field::StepCount)
}

/// Slurm's order: submit time, plain jobs before arrays, then id.
type Order = (i64, bool, Key, usize);

struct Found {
    order: Order,
    rows: Arc<Packed>,
    job: usize,
    steps: Range<usize>,
}

/// A job that is selected, before its steps are read.
struct Hit<'a> {
    order: Order,
    row: usize,
    steps: Range<usize>,
    resizing: bool,
    /// The steps asked for by name, if the job itself was not asked for.
    only_steps: Option<Vec<&'a str>>,
}

/// `--jobs`, by number.
struct Ids<'a>(foldhash::HashMap<i64, Vec<(&'a Wanted, Option<TaskSet>)>>);

impl<'a> Ids<'a> {
    fn new(jobs: &'a [Wanted]) -> Self {
        let mut ids = Self(Default::default());
        for wanted in jobs {
            let tasks = if let Member::Tasks(tasks) = &wanted.id.member { TaskSet::parse(tasks) } else { None };
            ids.0.entry(wanted.id.number.0).or_default().push((wanted, tasks));
        }
        ids
    }

    fn naming<'b>(&'b self, job: &'b Record) -> impl Iterator<Item = &'a Wanted> + 'b {
        let (number, raw) = (job.job_number().0, job.number(Field::RawId));
        let by_number = self.0.get(&number).into_iter().flatten().filter(|(wanted, tasks)| {
            match (tasks, job.number(Field::ArrayTask)) {
                (Some(tasks), Some(task)) => tasks.contains(task),
                _ => wanted.id.member == Member::Whole || wanted.id.member == job.member(),
            }
        });
        let by_raw_id = raw.filter(|raw| *raw != number).and_then(|raw| self.0.get(&raw)).into_iter().flatten();
        by_number.chain(by_raw_id.filter(|(wanted, _)| wanted.id.member == Member::Whole)).map(|(wanted, _)| *wanted)
    }
}

impl Selection {
    /// The latest run of every job in a window, without steps.
    pub fn of(clusters: Vec<String>, window: Period, fields: FieldSet) -> Self {
        let (jobs, states, tests) = Default::default();
        Self { clusters, window, jobs, states, tests, duplicates: false, steps: false, whole_het: Some(false), fields }
    }

    /// Only this job, whenever it ran.
    pub fn of_job(self, id: JobId) -> Self {
        Self { jobs: vec![Wanted { id, step: None }], window: Period::ALWAYS, ..self }
    }

    /// A time that the records lack is taken from the next best, and a row with none belongs to the epoch.
    fn in_window(&self, job: &Record) -> bool {
        let Period { start: from, end: to } = self.window;
        let first = |fields: &[Field]| fields.iter().find_map(|field| job.time(*field));
        let submitted =
            first(&[Field::Submit, Field::Eligible, Field::Start, Field::RunStart, Field::End]).unwrap_or_default();
        let eligible = job.time(Field::Eligible).or((!job.has(Field::NeverEligible)).then_some(submitted));
        let start = first(&[Field::Start, Field::RunStart]);
        let end = match job.phase() {
            Phase::Pending | Phase::Running => job.time(Field::OverBy).unwrap_or(Timestamp::MAX),
            _ => first(&[Field::End, Field::RunEnd]).unwrap_or(submitted),
        };
        let in_state = |state: &State| match state {
            State::Pending => eligible.is_some_and(|eligible| eligible < to) && from < start.unwrap_or(end),
            State::Running => start.is_some_and(|start| start < to) && from < end,
            State::Suspended if job.state() == Some(State::Suspended) => start.is_some_and(|start| start < to),
            State::Suspended => Run::seen(job)
                .filter(|_| job.number(Field::Suspended) > Some(0))
                .map(Run::active)
                .is_some_and(|[before, after]| before.end <= to && from <= after.start),
            _ => job.state() == Some(*state) && from <= end && (end <= to || end == Timestamp::MAX),
        };
        match self.states.as_slice() {
            [] if self.jobs.is_empty() => eligible.is_some_and(|eligible| eligible < to) && from <= end,
            [] => submitted < to && from <= end,
            states => states.iter().any(in_state),
        }
    }

    fn shows_step(&self, step: &Record) -> bool {
        step.time(Field::Start).is_none_or(|start| start <= self.window.end)
            && step.time(Field::End).is_none_or(|end| self.window.start <= end)
    }

    /// Narrows the slice by the cheap tests first, so that a rare user or id costs little more than one column.
    fn candidates(&self, slice: &Slice, ids: &Ids<'_>) -> Result<(Rows, Vec<Range<usize>>)> {
        let needs_id = !self.jobs.is_empty() || self.whole_het.is_some();
        let by_id = if needs_id { Record::ID.with(FieldSet::of(&[Field::RawId])) } else { FieldSet::default() };
        let (mut positions, mut components, mut het_jobs) = (Vec::new(), Vec::new(), HashSet::new());
        // One component that passes may bring in others that do not.
        let tests = self.tests.iter().filter(|_| self.whole_het != Some(true));
        let rows = slice.each_job_with(
            &Vec::from_iter(tests.filter_map(Test::words)),
            self.tests.iter().fold(by_id, |fields, test| fields.with(test.fields())),
            |position, job| {
                let component = job.number(Field::HetOffset);
                let counts = |wanted: &Wanted| {
                    self.whole_het != Some(false)
                        || wanted.id.member != Member::Whole
                        || component.is_none_or(|_| job.number(Field::RawId) == Some(wanted.id.number.0))
                };
                let passes = (self.jobs.is_empty() || ids.naming(job).any(counts))
                    && self.tests.iter().all(|test| test.passes(job));
                if component.is_some() && self.whole_het == Some(true) {
                    components.push((position, job.job_number()));
                    het_jobs.extend(passes.then(|| job.job_number()));
                } else if passes {
                    positions.push(position);
                }
            },
        )?;
        positions.extend(
            components.into_iter().filter(|(_, number)| het_jobs.contains(number)).map(|(position, _)| position),
        );
        positions.sort();
        let mut passing = Vec::new();
        positions.into_iter().for_each(|position| Rows::select(&mut passing, position..position + 1));
        Ok((rows, passing))
    }

    /// Those asked for, and those that decide whether a job is in the window and where it comes.
    fn fields_to_read(&self, jobs: &Rows) -> FieldSet {
        use Field::*;
        let always = Record::ID.with(FieldSet::of(&[Submit, Eligible, NeverEligible, Start, End, State, OverBy]));
        let all_dated = jobs.has(Start) && jobs.has(End) && !self.states.contains(&crate::model::State::Suspended);
        let more = [
            (self.steps, FieldSet::of(&[FirstStep, StepCount])),
            (!self.jobs.is_empty(), FieldSet::of(&[RawId])),
            (!all_dated, Run::FIELDS.with(FieldSet::of(&[Suspended]))),
        ];
        more.into_iter().filter(|(needed, _)| *needed).fold(self.fields.with(always), |all, (_, more)| all.with(more))
    }

    fn search(&self, slice: &Slice, ids: &Ids<'_>) -> Result<Vec<Found>> {
        use Field::*;
        let (jobs, candidates) = self.candidates(slice, ids)?;
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let (mut packed, mut hits) = (Packed::default(), Vec::<Hit<'_>>::new());
        jobs.each(self.fields_to_read(&jobs), Some(&candidates), |position, job| {
            if !self.in_window(job) {
                return;
            }
            let key = Key::of(job);
            // An earlier run gives way to a later one, but the earlier segments of a resized run stay.
            if !self.duplicates
                && !key.is_task_range()
                && hits.last().is_some_and(|last| last.order.2 == key && !last.resizing)
            {
                while hits.pop_if(|last| last.order.2 == key).is_some() {}
            }
            let submitted = [Submit, Eligible, Start, End].into_iter().find_map(|field| job.number(field)).unwrap_or(0);
            let count = |field| job.number(field).unwrap_or(0) as usize;
            hits.push(Hit {
                order: (submitted, job.has(ArrayTask) || job.has(ArrayTasks), key, position),
                row: packed.len(),
                steps: count(FirstStep)..count(FirstStep) + count(StepCount),
                resizing: job.state() == Some(crate::model::State::Resizing),
                only_steps: ids
                    .naming(job)
                    .next()
                    .and_then(|_| ids.naming(job).map(|one| one.step.as_deref()).collect()),
            });
            if hits.last().is_some_and(|hit| hit.only_steps.is_some()) {
                job.keep(Record::ID.with(FieldSet::of(&[RawId])));
            } else {
                job.set_number(StepCount, job.number(StepCount).unwrap_or(0));
            }
            packed.push(job);
        })?;
        let step_rows = self.add_steps(slice, &hits, &mut packed)?;
        let rows = Arc::new(packed);
        let found =
            |(hit, steps): (Hit<'_>, Range<usize>)| Found { order: hit.order, rows: rows.clone(), job: hit.row, steps };
        Ok(hits.into_iter().zip(step_rows).map(found).collect())
    }

    /// Gives the rows of each hit's steps.
    fn add_steps(&self, slice: &Slice, hits: &[Hit<'_>], packed: &mut Packed) -> Result<Vec<Range<usize>>> {
        use Field::{End, Start, Step};
        let mut wanted_steps = Vec::new();
        hits.iter().for_each(|hit| Rows::select(&mut wanted_steps, hit.steps.clone()));
        let mut step_rows = vec![0..0; hits.len()];
        if !wanted_steps.is_empty() {
            let mut owner = 0;
            let fields =
                self.fields.with(FieldSet::of(&[Step, Start, End])).without(FieldSet::DERIVED).without(Record::ID);
            slice.steps()?.each(fields, Some(&wanted_steps), |position, step| {
                owner += hits[owner..].iter().position(|hit| hit.steps.contains(&position)).unwrap_or(0);
                let is_named = |names: &Vec<&str>| names.contains(&step.text(Step).unwrap_or_default());
                if self.shows_step(step) && hits[owner].only_steps.as_ref().is_none_or(is_named) {
                    let rows = &mut step_rows[owner];
                    *rows = if Range::is_empty(rows) { packed.len() } else { rows.start }..packed.len() + 1;
                    packed.push(step);
                }
            })?;
        }
        Ok(step_rows)
    }

    /// Sends the rows in chunks, each job followed by its steps. A step's row leaves out its job's id, and a job of
    /// which only steps were asked for is there for its id alone; [`is_shown`] tells.
    pub fn run(&self, snapshot: &Snapshot, mut send: impl FnMut(Packed) -> Result<()>) -> Result<()> {
        let ids = Ids::new(&self.jobs);
        let holds_id = |slice: &&Slice| {
            self.jobs.is_empty()
                || ids.0.keys().any(|id| slice.part.numbers.contains(*id) || slice.part.raw_ids.contains(*id))
        };
        let mut slices: Vec<&Slice> =
            self.clusters.iter().flat_map(|cluster| snapshot.slices(cluster, self.window)).filter(holds_id).collect();
        let earliest =
            |slice: &Slice| if slice.part.undated > slice.part.unfinished { 0 } else { slice.part.times.first };
        slices.sort_by_key(|slice| earliest(slice));
        let (mut waiting, mut chunk) = (Vec::new(), Packed::default());
        let mut rest = slices.as_slice();
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(rest.len().min(8));
            let found: Vec<Vec<Found>> = if let [only] = batch {
                vec![self.search(only, &ids)?]
            } else {
                batch.par_iter().map(|slice| self.search(slice, &ids)).collect::<Result<_>>()?
            };
            waiting.extend(found.into_iter().flatten());
            waiting.sort_by_key(|found: &Found| found.order);
            // Nothing in the slices to come was submitted before the first of them begins.
            let ready = rest
                .first()
                .map_or(waiting.len(), |next| waiting.partition_point(|found| found.order.0 < earliest(next)));
            for found in waiting.drain(..ready) {
                [found.job].into_iter().chain(found.steps).for_each(|row| chunk.push_packed(found.rows.row(row)));
                if chunk.len() >= CHUNK_ROWS {
                    send(std::mem::take(&mut chunk))?;
                }
            }
        }
        send(chunk)
    }
}
