//! When a stored job held its resources, and how much of that falls in a period.

use super::record::Source;
use super::{Field, FieldSet, Period, Phase, Record, Seconds, Timestamp, tres};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub held: Period,
    pub suspended: Seconds,
}

impl Run {
    /// The fields that [`Run::seen`] reads.
    pub const FIELDS: FieldSet = FieldSet::of(&[Field::RunStart, Field::RunEnd, Field::RunSeconds]);
    /// The fields that [`Run::presumed`] reads, with those of [`Record::phase`] where the job may be unfinished.
    pub const PRESUMED_FIELDS: FieldSet =
        Self::FIELDS.with(FieldSet::of(&[Field::TimeLimit, Field::Source, Field::OverBy]));

    /// Up to when the job was last seen. This is what is billed.
    pub fn seen(job: &Record) -> Option<Self> {
        let held = Period { start: job.time(Field::RunStart)?, end: job.time(Field::RunEnd)? };
        Some(Self { held, suspended: held.length() - job.number(Field::RunSeconds).map_or(held.length(), Seconds) })
    }

    /// A job last seen running is taken to go on until `now`, but not past its time limit or its next run.
    pub fn presumed(job: &Record, now: Timestamp) -> Option<Self> {
        let mut run = Self::seen(job)?;
        if job.phase() == Phase::Running {
            let limit = job
                .number(Field::TimeLimit)
                .filter(|limit| *limit > 0)
                .map(|limit| run.held.start + run.suspended + Seconds(limit));
            let latest = if job.source() == Source::Live { Some(Timestamp::MAX) } else { limit };
            run.held.end =
                run.held.end.max(latest.unwrap_or(run.held.end).min(now).min(job.time(Field::OverBy).unwrap_or(now)));
        }
        Some(run)
    }

    /// Records say how long a job was suspended but not when, so the suspension is put in the middle.
    pub fn active(self) -> [Period; 2] {
        let pause = self.held.start + Seconds((self.held.length() - self.suspended).0 / 2);
        [Period { end: pause, ..self.held }, Period { start: pause + self.suspended, ..self.held }]
    }

    pub fn active_within(self, period: Period) -> Seconds {
        let [before, after] = self.active().map(|active| active.within(period).length());
        before + after
    }
}

/// The fields that [`held_counts`] reads.
pub const HELD_FIELDS: FieldSet =
    FieldSet::of(&[Field::AllocTres, Field::Cpus, Field::AllocMem, Field::Nodes, Field::Gpus]);

/// What the job held, by TRES name: its AllocTRES, or what the other columns say.
pub fn held_counts(job: &Record) -> impl Iterator<Item = (&str, i64)> {
    let list = job.text(Field::AllocTres);
    let others = [
        (tres::CPU, Field::Cpus, 0),
        (tres::MEM, Field::AllocMem, 20),
        (tres::NODE, Field::Nodes, 0),
        (tres::GPU, Field::Gpus, 0),
    ];
    let others = others
        .into_iter()
        .filter(move |_| list.is_none())
        .filter_map(|(name, field, shift)| Some((name, job.number(field)? >> shift)));
    tres::counts(list.unwrap_or_default()).chain(others)
}
