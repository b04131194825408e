//! Right-sizing: what a family of jobs has needed, and what to ask for next time.

use serde::{Deserialize, Serialize};

use super::family::{self, Key};
use crate::model::units::MICROS;
use crate::model::{Bytes, Field, FieldSet, Period, Record, Result, Seconds, State, Summary, Tally};
use crate::store::{Fold, Part, Snapshot};

/// How far back a family's needs are remembered.
pub const MEMORY_SPAN: Seconds = Seconds::YEAR;
/// Advice that would leave more than this of the request is not worth a change.
const WORTHWHILE: f64 = 0.75;
const LEAST_MEMORY: Bytes = Bytes::from_mib(256);
/// Run times vary far more than memory does, so a limit is advised only from many runs that had the same
/// limit, were of some length and were not all one batch.
const RUNS_FOR_A_LIMIT: i64 = 50;
const DAYS_FOR_A_LIMIT: u32 = 5;
const SHORTEST_TELLING_RUN: Seconds = Seconds(900);
const TIME_HEADROOM: f64 = 1.5;
const CPU_HEADROOM: f64 = 1.25;
pub const SLOWER_RUN_HEADROOM: f64 = 1.1;

/// The completed runs that had one time limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Runs {
    limit_seconds: i64,
    count: i64,
    /// A bit for each day on which one ended, counted round in 64.
    days: u64,
    longest_seconds: i64,
}

/// Only completed jobs count as evidence, but any job may raise a peak.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    pub completed: u64,
    /// In order of limit.
    runs: Vec<Runs>,
    longest_seconds: i64,
    with_memory: u64,
    most_bytes: i64,
    most_asked_bytes: i64,
    most_cpus: Option<f64>,
}

impl Summary for Needs {
    fn absorb(&mut self, other: Self) {
        self.completed += other.completed;
        self.with_memory += other.with_memory;
        self.longest_seconds = self.longest_seconds.max(other.longest_seconds);
        self.most_bytes = self.most_bytes.max(other.most_bytes);
        self.most_asked_bytes = self.most_asked_bytes.max(other.most_asked_bytes);
        self.most_cpus = self.most_cpus.into_iter().chain(other.most_cpus).reduce(f64::max);
        for its in other.runs {
            match self.runs.binary_search_by_key(&its.limit_seconds, |runs| runs.limit_seconds) {
                Ok(place) => {
                    let own = &mut self.runs[place];
                    (own.count, own.days) = (own.count + its.count, own.days | its.days);
                    own.longest_seconds = own.longest_seconds.max(its.longest_seconds);
                }
                Err(place) => self.runs.insert(place, its),
            }
        }
    }
}

/// What a job asks for, or what it is advised to. Memory is for the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub cpus: Option<i64>,
    pub memory: Option<Bytes>,
    pub time: Option<Seconds>,
}

impl Size {
    pub fn asked_by(job: &Record) -> Self {
        let positive = |field| job.number(field).filter(|number| *number > 0);
        Self {
            cpus: positive(Field::Cpus),
            memory: positive(Field::AllocMem).map(Bytes),
            time: positive(Field::TimeLimit).map(Seconds),
        }
    }
}

/// The most memory that the job may have needed.
pub fn memory_needed(job: &Record) -> Option<Bytes> {
    job.number(Field::NeededMem).or(job.number(Field::PeakMem)).map(Bytes)
}

fn round_up(amount: f64, step: i64) -> i64 {
    ((amount / step as f64).ceil() as i64).max(1).saturating_mul(step)
}

/// In whole GiB from 4 on, and in quarters below.
pub fn round_memory(bytes: f64) -> Bytes {
    let gib = Bytes::from_mib(1024).0;
    Bytes(round_up(bytes, if bytes > 4.0 * gib as f64 { gib } else { LEAST_MEMORY.0 }))
}

impl Needs {
    pub const FIELDS: FieldSet = {
        use Field::*;
        FieldSet::of(&[State, RunSeconds, RunEnd, PeakMem, NeededMem, AllocMem, CpuUsed, TimeLimit])
            .with(family::FIELDS)
    };

    pub fn of(job: &Record) -> Self {
        let (state, seconds) = (job.state(), job.number(Field::RunSeconds).unwrap_or(0));
        let ran_out = job.number(Field::AllocMem).filter(|_| state == Some(State::OutOfMemory));
        let completed = state == Some(State::Completed) && seconds > 0;
        Self {
            completed: completed.into(),
            runs: Vec::from_iter(job.number(Field::TimeLimit).filter(|_| completed).map(|limit_seconds| Runs {
                limit_seconds,
                count: 1,
                days: 1 << (job.number(Field::RunEnd).unwrap_or(0) / Seconds::DAY.0).rem_euclid(64),
                longest_seconds: seconds,
            })),
            most_asked_bytes: job.number(Field::AllocMem).filter(|_| completed && job.has(Field::PeakMem)).unwrap_or(0),
            longest_seconds: seconds,
            with_memory: (completed && job.has(Field::PeakMem)).into(),
            most_bytes: memory_needed(job).map(|need| need.0).max(ran_out).unwrap_or(0),
            most_cpus: job
                .number(Field::CpuUsed)
                .filter(|_| seconds >= 60)
                .map(|micros| micros as f64 / MICROS as f64 / seconds as f64),
        }
    }

    /// With what samples showed of one of its jobs.
    pub fn with_seen(mut self, case: &super::case::Case) -> Self {
        let with_memory = u64::from(case.memory_used.is_some() && self.with_memory == 0);
        let [most_bytes, most_asked_bytes] =
            [case.memory_used, case.asked.memory.filter(|_| with_memory > 0)].map(|size| size.unwrap_or_default().0);
        self.absorb(Self { with_memory, most_bytes, most_asked_bytes, most_cpus: case.busy_cpus, ..Self::default() });
        self
    }

    pub fn longest(&self) -> Seconds {
        Seconds(self.longest_seconds)
    }

    pub fn most_memory(&self) -> Bytes {
        Bytes(self.most_bytes)
    }

    /// A limit for runs that may take so many times as long as they have.
    pub fn limit_if_slower(&self, slowdown: f64) -> Seconds {
        Seconds(round_up(self.longest_seconds as f64 * slowdown * SLOWER_RUN_HEADROOM, 900))
    }

    /// The CPU time may all have been used in one burst, which fewer CPUs draw out.
    pub fn slowdown_on(&self, cpus: i64) -> f64 {
        let busy = self.most_cpus.unwrap_or(0.0);
        if cpus == 1 { busy.max(1.0) } else { 1.0 + busy / cpus as f64 }
    }

    /// Only the parts of the request that are worth cutting. The fewer the jobs, the more headroom for memory.
    pub fn advise(&self, asked: Size) -> Size {
        // Someone who asks for more than before may know that this job needs it.
        let is_known = self.with_memory > 0 && asked.memory <= Some(Bytes(self.most_asked_bytes));
        let memory = is_known.then(|| round_memory(self.most_bytes as f64 * (1.25 + 0.75 / self.with_memory as f64)));
        let is_steady = self.runs.iter().any(|runs| {
            Some(Seconds(runs.limit_seconds)) == asked.time
                && runs.count >= RUNS_FOR_A_LIMIT
                && Seconds(runs.longest_seconds) >= SHORTEST_TELLING_RUN
                && runs.days.count_ones() >= DAYS_FOR_A_LIMIT
        });
        let time = is_steady.then(|| Seconds(round_up(self.longest_seconds as f64 * TIME_HEADROOM, 900)));
        // A program that never kept more than one CPU busy has no use for a second.
        let cpus = self.most_cpus.map(|most| if most <= 1.1 { 1 } else { round_up(most * CPU_HEADROOM, 1) });
        let saves =
            |advised: i64, asked: Option<i64>| asked.is_some_and(|asked| advised as f64 <= WORTHWHILE * asked as f64);
        Size {
            cpus: cpus.filter(|cpus| saves(*cpus, asked.cpus)),
            memory: memory.filter(|memory| saves(memory.0, asked.memory.map(|asked| asked.0))),
            time: time.filter(|time| saves(time.0, asked.time.map(|asked| asked.0))),
        }
    }
}

struct Gather(Period);

impl Fold for Gather {
    type Sum = Tally<Needs>;

    fn fields(&self) -> FieldSet {
        Needs::FIELDS
    }

    fn inputs(&self) -> impl Serialize {}

    fn is_settled(&self, part: &Part) -> bool {
        part.is_within(self.0)
    }

    fn empty(&self) -> Self::Sum {
        Tally::default()
    }

    fn add(&self, sum: &mut Self::Sum, job: &Record) {
        thread_local!(static KEY: std::cell::RefCell<Key> = Default::default());
        if job.number(Field::RunSeconds) > Some(0) && job.time(Field::RunEnd).is_none_or(|end| self.0.contains(end)) {
            KEY.with_borrow_mut(|key| sum.entry(key.of(job)).absorb(Needs::of(job)));
        }
    }
}

/// The needs of each family, from its runs that ended in the period.
pub fn gather(snapshot: &Snapshot, cluster: &str, period: Period) -> Result<Tally<Needs>> {
    snapshot.fold(&snapshot.slices(cluster, period), &Gather(period))
}
