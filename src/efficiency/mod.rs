//! How much of what a job held it used: by the formulas of Slurm's `seff` here, and below, by rules that find waste.

pub mod advice;
pub mod backtest;
pub mod case;
pub mod cost;
pub mod detail;
pub mod family;
pub mod ranking;
pub mod rules;
pub mod sizing;
pub mod sums;
pub mod survey;

use crate::model::units::MICROS;
use crate::model::{Bytes, Field, FieldSet, Phase, Record, Seconds, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Efficiency {
    pub wall_time: Seconds,
    /// Wall time times the CPUs held.
    pub cpu_held: Seconds,
    /// Rounded to whole seconds before it is compared, as `seff` does.
    pub cpu_used: Option<Seconds>,
    pub memory_held: Option<Bytes>,
    pub memory_used: Option<Bytes>,
}

/// Elapsed as sacct shows it: a job last seen running is shown as running still.
pub fn elapsed(row: &Record, now: Timestamp) -> Option<Seconds> {
    let (stated, start) = (row.number(Field::Elapsed).map(Seconds), row.time(Field::Start));
    let until =
        |end: Timestamp| Some((end - start? - Seconds(row.number(Field::Suspended).unwrap_or(0))).max(Seconds(0)));
    match row.phase() {
        Phase::Pending => Some(Seconds(0)),
        Phase::Running if row.state() != Some(crate::model::State::Suspended) => until(now).or(stated),
        _ => stated.or_else(|| until(row.time(Field::End)?)),
    }
}

impl Efficiency {
    pub const FIELDS: FieldSet = {
        use Field::*;
        FieldSet::of(&[State, Start, End, Elapsed, Suspended, Cpus, CpuUsed, AllocMem, WantedMem, PeakMem])
    };

    pub fn of(job: &Record, now: Timestamp) -> Self {
        let wall_time = elapsed(job, now).unwrap_or_default();
        Self {
            wall_time,
            cpu_held: wall_time * job.number(Field::Cpus).unwrap_or(0),
            cpu_used: job.number(Field::CpuUsed).map(|micros| Seconds(micros.saturating_add(MICROS / 2) / MICROS)),
            memory_held: job.number(Field::AllocMem).or(job.number(Field::WantedMem)).map(Bytes),
            memory_used: job.number(Field::PeakMem).map(Bytes),
        }
    }

    pub fn cpu(self) -> Option<f64> {
        Some(self.cpu_used?.0 as f64 / self.cpu_held.0 as f64).filter(|_| self.cpu_held.0 > 0)
    }

    pub fn memory(self) -> Option<f64> {
        Some(self.memory_used?.0 as f64 / self.memory_held?.0 as f64)
    }
}

/// The least, median and greatest of the values that are known.
pub fn spread(values: impl Iterator<Item = Option<f64>>) -> Option<[f64; 3]> {
    let mut known: Vec<f64> = values.flatten().collect();
    known.sort_by(f64::total_cmp);
    Some([*known.first()?, known[(known.len() - 1) / 2].midpoint(known[known.len() / 2]), *known.last()?])
}
