//! How long the runs that started in a period had waited.

use rayon::prelude::*;

use crate::model::{Field, FieldSet, Period, Record, Result, Seconds, Summary, Tally};
use crate::store::{Slice, Snapshot};

#[derive(Clone, Debug, Default)]
pub struct Waits(Vec<Seconds>);

impl Summary for Waits {
    fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl Waits {
    pub fn jobs(&self) -> u64 {
        self.0.len() as u64
    }

    /// The wait that this part of them did not pass.
    pub fn quantile(&mut self, part: f64) -> Option<Seconds> {
        let rank = ((part * self.0.len() as f64).ceil() as usize).max(1);
        (rank <= self.0.len()).then(|| *self.0.select_nth_unstable(rank - 1).1)
    }
}

/// From becoming eligible. The rest of a resized run did not wait again.
pub fn wait_of(job: &Record) -> Option<Seconds> {
    let start = job.time(Field::RunStart).filter(|start| Some(*start) == job.time(Field::Start))?;
    Some((start - job.time(Field::Eligible).or(job.time(Field::Submit))?).max(Seconds(0)))
}

pub const FIELDS: FieldSet = FieldSet::of(&[Field::RunStart, Field::Start, Field::Eligible, Field::Submit]);

/// By the text of some fields, then by the position of the period that has the start. The periods follow each other.
pub fn by(snapshot: &Snapshot, cluster: &str, periods: &[Period], fields: &[Field]) -> Result<Tally<Waits>> {
    let Some(period) = periods.first().zip(periods.last()).map(|(first, last)| Period { end: last.end, ..*first })
    else {
        return Ok(Tally::default());
    };
    let of_slice = |slice: &&Slice| {
        let mut waits = Tally::<Waits>::default();
        slice.each_job(FIELDS.with(FieldSet::of(fields)), |_, job| {
            if let Some((start, wait)) =
                job.time(Field::RunStart).filter(|start| period.contains(*start)).zip(wait_of(job))
            {
                let mut digits = itoa::Buffer::new();
                let place = digits.format(periods.partition_point(|period| period.end <= start));
                waits
                    .entry(fields.iter().map(|field| job.text(*field).unwrap_or_default()).chain([place]))
                    .0
                    .push(wait);
            }
        })?;
        Ok(waits)
    };
    let mut all = Tally::default();
    snapshot
        .slices(cluster, period)
        .par_iter()
        .map(of_slice)
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .for_each(|waits| all.absorb(waits));
    Ok(all)
}
