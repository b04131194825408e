//! Turns all the rows of one job number, stored and new, into the rows to keep.

use std::collections::BTreeSet;

use super::derive;
use super::identity::{self, Marks};
use super::merge::{dispute, merge};
use super::part::PartBuilder;
use super::spool::Row;
use super::step_totals::StepTotals;
use crate::model::units::digits;
use crate::model::{Field, FieldSet, Packed, Phase, Record, State, TaskSet, Value};

const CLOCK_CHANGE_SECONDS: i64 = 3_600;
const CONTENT: FieldSet = FieldSet::OBSERVED.with(FieldSet::of(&[Field::Source, Field::Ranks]));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Works out every row's derived fields again.
    Upgrade,
    Import(i64),
    Flush,
    Undo(i64),
}

/// What reconciling did, besides the rows it kept.
#[derive(Default)]
pub struct Effects {
    pub changed: bool,
    /// Stored rows as they were before this import changed or removed them.
    pub replaced: Packed,
    /// The imports whose rows this one met.
    pub met: BTreeSet<i64>,
    /// Rows without times that fit several runs.
    pub ambiguous: Packed,
    pub disputes: Disputes,
}

/// Jobs on which two equally good rows disagreed.
#[derive(Debug, Default)]
pub struct Disputes {
    pub count: usize,
    pub example: Option<String>,
}

impl Effects {
    pub fn absorb(&mut self, other: Self) {
        self.changed |= other.changed;
        self.met.extend(other.met);
        self.disputes.count += other.disputes.count;
        self.disputes.example = self.disputes.example.take().into_iter().chain(other.disputes.example).min();
        (0..other.ambiguous.len()).for_each(|index| self.ambiguous.push_packed(other.ambiguous.row(index)));
    }
}

pub struct Reconciler<'a> {
    purpose: Purpose,
    /// Picks stored rows to take out.
    remove: &'a (dyn Fn(&Record) -> bool + Sync),
    pub effects: Effects,
    /// The rows in hand, reused from job to job.
    pool: Vec<Record>,
    stored: Vec<bool>,
    jobs: Vec<usize>,
    steps: Vec<usize>,
    /// Each step with the position in `jobs` of the run it joins.
    joined: Vec<(usize, usize)>,
    totals: StepTotals,
    /// Each with its end, since an old task says nothing of an array that reuses its id.
    started_tasks: Vec<(i64, Option<i64>)>,
}

impl<'a> Reconciler<'a> {
    pub fn new(purpose: Purpose, remove: &'a (dyn Fn(&Record) -> bool + Sync)) -> Self {
        let effects = Effects::default();
        Self {
            purpose,
            remove,
            effects,
            pool: vec![],
            stored: vec![],
            jobs: vec![],
            steps: vec![],
            joined: vec![],
            totals: StepTotals::default(),
            started_tasks: vec![],
        }
    }

    /// `family` is every row of one job number, sorted by member.
    pub fn family(&mut self, family: &[Row<'_>], out: &mut PartBuilder) {
        let touched = family.iter().any(|row| !row.stored);
        self.started_tasks.clear();
        for member in family.chunk_by(|a, b| a.key.member == b.key.member) {
            self.load(member, touched);
            let (mut jobs, mut steps) = (std::mem::take(&mut self.jobs), std::mem::take(&mut self.steps));
            if member[0].key.is_task_range() {
                self.trim_placeholder(&mut jobs);
            } else if let Some(task) = jobs.first().and_then(|job| self.pool[*job].number(Field::ArrayTask)) {
                let end = jobs.iter().map(|job| self.pool[*job].number(Field::End).unwrap_or(i64::MAX)).max();
                self.started_tasks.push((task, end));
            }
            self.unify(&mut jobs, |row| (0, row.text(Field::ArrayTasks).unwrap_or_default()));
            self.unify(&mut steps, step_order);
            self.emit(&mut jobs, &steps, out);
            (self.jobs, self.steps) = (jobs, steps);
        }
    }

    fn load(&mut self, rows: &[Row<'_>], touched: bool) {
        if self.pool.len() < rows.len() {
            self.pool.resize_with(rows.len(), Record::default);
        }
        self.stored.clear();
        self.jobs.clear();
        self.steps.clear();
        for (index, row) in rows.iter().enumerate() {
            self.pool[index].unpack(row.bytes);
            self.stored.push(row.stored);
            if row.stored && touched {
                self.effects.met.extend(self.pool[index].number(Field::Import));
            }
            if row.stored && (self.remove)(&self.pool[index]) {
                self.replace(index);
            } else if self.pool[index].is_step() {
                self.steps.push(index);
            } else {
                self.jobs.push(index);
            }
        }
    }

    /// Notes that a row will not be kept as it is.
    fn replace(&mut self, index: usize) {
        if std::mem::take(&mut self.stored[index]) {
            self.effects.changed = true;
            let earlier = self.pool[index].number(Field::Import);
            if matches!(self.purpose, Purpose::Import(import) if earlier != Some(import)) {
                self.effects.met.extend(earlier);
                self.effects.replaced.push(&self.pool[index]);
            }
        }
    }

    /// Merges the rows that share a name and tell of the same run, leaving one index for each, in order of name.
    fn unify(&mut self, indices: &mut Vec<usize>, name: impl Fn(&Record) -> (i64, &str)) {
        let pool = &self.pool;
        if indices.is_sorted_by(|a, b| name(&pool[*a]) < name(&pool[*b])) {
            return;
        }
        indices.sort_by(|a, b| name(&pool[*a]).cmp(&name(&pool[*b])));
        let groups: Vec<Vec<usize>> =
            indices.chunk_by(|a, b| name(&pool[*a]) == name(&pool[*b])).map(<[usize]>::to_vec).collect();
        indices.clear();
        for group in groups {
            let leaders =
                identity::leaders(&group.iter().map(|index| Marks::of(&self.pool[*index])).collect::<Vec<_>>());
            let mut runs: Vec<(Option<usize>, usize)> = leaders.into_iter().zip(group).collect();
            runs.sort_unstable();
            let first = indices.len();
            for run in runs.chunk_by(|a, b| a.0 == b.0) {
                let rows: Vec<usize> = run.iter().map(|(_, index)| *index).collect();
                if run[0].0.is_some() {
                    indices.push(self.fuse(&rows));
                    continue;
                }
                for index in rows {
                    self.effects.ambiguous.push(&self.pool[index]);
                    self.replace(index);
                }
            }
            indices[first..].sort_by_key(|index| run_order(&self.pool[*index]));
        }
    }

    /// Merges rows into one of their slots, and returns it.
    fn fuse(&mut self, rows: &[usize]) -> usize {
        let kept = rows.iter().copied().find(|index| self.stored[*index]).unwrap_or(rows[0]);
        let mut merged: Option<Record> = None;
        for index in rows.iter().filter(|index| **index != kept) {
            let so_far = merged.as_ref().unwrap_or(&self.pool[kept]);
            if !so_far.agrees_on(&self.pool[*index], CONTENT) {
                let both = merge(so_far, &self.pool[*index]);
                if let Some(field) = dispute(so_far, &self.pool[*index]) {
                    let [one, other, kept] = [so_far, &self.pool[*index], &both].map(|row| match row.value(field) {
                        Some(Value::Number(number)) => number.to_string(),
                        _ => row.text(field).unwrap_or_default().to_owned(),
                    });
                    let example =
                        || format!("job {} has {field:?} {one} and {other}, and {kept} was kept", both.job_id());
                    self.effects.disputes.count += 1;
                    self.effects.disputes.example.get_or_insert_with(example);
                }
                merged = Some(both);
            }
        }
        let merged = merged.filter(|merged| !merged.agrees_on(&self.pool[kept], CONTENT));
        let absorbs_stored = rows.iter().any(|index| *index != kept && self.stored[*index]);
        if merged.is_some() || absorbs_stored {
            rows.iter().for_each(|index| self.replace(*index));
        }
        if let Some(mut merged) = merged {
            merged.put_number(
                Field::Import,
                rows.iter().filter_map(|index| self.pool[*index].number(Field::Import)).max(),
            );
            self.pool[kept] = merged;
        }
        kept
    }

    /// Leaves at most one row for an array's waiting tasks, naming only those that no other row has shown.
    fn trim_placeholder(&mut self, jobs: &mut Vec<usize>) {
        let tasks_of = |row: &Record| TaskSet::parse(row.text(Field::ArrayTasks)?);
        let (waiting, others): (Vec<usize>, Vec<usize>) = jobs
            .iter()
            .partition(|index| self.pool[**index].phase() == Phase::Pending && tasks_of(&self.pool[**index]).is_some());
        *jobs = others;
        let sets: Vec<TaskSet> = waiting.iter().filter_map(|index| tasks_of(&self.pool[*index])).collect();
        let Some(smallest) = sets.iter().min_by_key(|set| (set.tasks.len(), set.throttle)) else { return };
        let ended: Vec<TaskSet> = jobs.iter().filter_map(|index| tasks_of(&self.pool[*index])).collect();
        let submitted = waiting.iter().map(|index| self.pool[*index].number(Field::Submit)).min().flatten();
        let started = |task: &i64| {
            self.started_tasks
                .binary_search_by_key(task, |(task, _)| *task)
                .is_ok_and(|at| self.started_tasks[at].1 >= submitted)
        };
        let waits = |task: &i64| {
            sets.iter().all(|set| set.contains(*task)) && !started(task) && !ended.iter().any(|set| set.contains(*task))
        };
        let left = TaskSet {
            tasks: smallest.tasks.iter().copied().filter(waits).collect(),
            throttle: sets.iter().filter_map(|set| set.throttle).max(),
        };
        for (index, set) in waiting.iter().zip(&sets) {
            if *set != left {
                self.replace(*index);
                self.pool[*index].set_text(Field::ArrayTasks, &left.to_string());
            }
        }
        if !left.tasks.is_empty() {
            jobs.push(self.fuse(&waiting));
        }
    }

    /// The position in `jobs` of the run that holds the step's start.
    fn run_of(&self, step: &Record, jobs: &[usize]) -> Option<usize> {
        let could_hold = |position: &usize| self.pool[jobs[*position]].number(Field::Cpus) != Some(0);
        let holds = |instant: Option<i64>| {
            (0..jobs.len()).rev().filter(could_hold).find(|position| {
                let job = &self.pool[jobs[*position]];
                let (start, end) = (job.number(Field::RunStart), job.number(Field::End));
                instant.is_none_or(|instant| {
                    start.is_none_or(|start| start <= instant) && end.is_none_or(|end| instant <= end)
                })
            })
        };
        // A short step in the repeated hour is read as the earlier one.
        let start = step.number(Field::Start);
        holds(start).or_else(|| holds(start.map(|start| start + CLOCK_CHANGE_SECONDS)))
    }

    fn emit(&mut self, jobs: &mut [usize], steps: &[usize], out: &mut PartBuilder) {
        for index in jobs.iter().chain(steps).filter(|index| !self.stored[**index]) {
            self.effects.changed = true;
            let row = &mut self.pool[*index];
            row.remove(Field::Origin);
            match self.purpose {
                Purpose::Import(import) => row.set_number(Field::Import, import),
                Purpose::Flush => row.remove(Field::Import),
                Purpose::Undo(_) | Purpose::Upgrade => {}
            }
        }
        let mut resized_at = None;
        for index in jobs.iter() {
            let job = &mut self.pool[*index];
            derive::interval(job, resized_at);
            derive::resources(job);
            resized_at = job.number(Field::End).filter(|_| job.state() == Some(State::Resizing));
        }
        for pair in jobs.windows(2) {
            if let Ok([earlier, later]) = self.pool.get_disjoint_mut([pair[0], pair[1]]) {
                derive::succession(earlier, later);
            }
        }
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        joined.extend(steps.iter().map(|step| (self.run_of(&self.pool[*step], jobs).unwrap_or(jobs.len()), *step)));
        joined.sort_by_key(|(run, _)| *run);
        let mut joined_steps = joined.iter().peekable();
        for (position, job) in jobs.iter().map(Some).chain([None]).enumerate() {
            let (first_step, totals) = (out.steps(), &mut self.totals);
            totals.clear();
            while let Some((_, step)) = joined_steps.next_if(|(run, _)| *run == position) {
                let step = &self.pool[*step];
                totals.add(step);
                out.push(step);
            }
            if let Some(job) = job {
                let job = &mut self.pool[*job];
                totals.apply(job);
                job.set_number(Field::FirstStep, first_step as i64);
                job.set_number(Field::StepCount, (out.steps() - first_step) as i64);
                out.push(job);
            }
        }
        self.joined = joined;
    }
}

/// Slurm's order: the named steps, then the numbered ones.
fn step_order(step: &Record) -> (i64, &str) {
    let name = step.text(Field::Step).unwrap_or_default();
    let place = match name {
        "interactive" => -3,
        "batch" => -2,
        "extern" => -1,
        _ => digits(name.split('+').next().unwrap_or_default()).unwrap_or(i64::MAX),
    };
    (place, name)
}

fn run_order(row: &Record) -> impl Ord + use<> {
    let (start, end) = (row.number(Field::Start), row.number(Field::End));
    (
        start.or(row.number(Field::Submit)).or(end),
        end.unwrap_or(i64::MAX),
        row.number(Field::Elapsed),
        row.state(),
        row.number(Field::Sibling),
    )
}
