//! Undecayed usage: core-years and their kin by any keys, and the figures behind `sreport`.

pub mod awards;
pub mod by_association;
pub mod calendar;
pub mod measure;
pub mod sizes;
pub mod totals;
pub mod utilization;
pub mod waits;

use crate::model::run::{HELD_FIELDS, held_counts};
use crate::model::{Field, FieldSet, Period, Record, Run, tres};

/// The fields that [`tres_seconds`] reads.
const TRES_FIELDS: FieldSet = HELD_FIELDS.with(Run::PRESUMED_FIELDS).with(FieldSet::of(&[Field::Energy]));

/// How many of a resource a job holds. Without billing weights, Slurm bills the CPUs.
fn held(job: &Record, name: &str) -> i64 {
    let listed = |name: &str| held_counts(job).find(|(held, _)| *held == name).map(|(_, count)| count);
    match name {
        tres::CPU => job.number(Field::Cpus),
        tres::ENERGY => None,
        tres::BILLING => listed(name).or(job.number(Field::Cpus)),
        _ => listed(name),
    }
    .unwrap_or(0)
}

/// When a run counts as holding a resource. Slurm takes suspension off CPUs alone.
fn holding(run: Run, name: &str) -> [Period; 2] {
    if name == tres::CPU { run.active() } else { Run { suspended: Default::default(), ..run }.active() }
}

/// What `sreport` counts for a run in a period. Energy is not a rate, so it is shared out by time.
fn tres_seconds(job: &Record, run: Run, name: &str, period: Period) -> i64 {
    let seconds: i64 = holding(run, name).iter().map(|held| held.within(period).length().0).sum();
    if name == tres::ENERGY {
        return (i128::from(job.number(Field::Energy).unwrap_or(0)) * i128::from(seconds))
            .checked_div(run.held.length().0.into())
            .unwrap_or(0) as i64;
    }
    held(job, name).saturating_mul(seconds)
}
