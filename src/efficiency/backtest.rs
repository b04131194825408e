//! How the advice would have fared: each day's jobs get what the year before that day would have advised.

use super::family::Key;
use super::sizing::{MEMORY_SPAN, Needs, Size, memory_needed};
use crate::model::{Field, FieldSet, Period, Record, Result, Seconds, State, Summary, Table, Tally, Timestamp};
use crate::row;
use crate::store::Snapshot;

/// A job, with the advice that it would have had when it was submitted.
pub struct Advised {
    pub submit: Timestamp,
    pub number: i64,
    pub asked: Size,
    pub advice: Size,
    pub used: Size,
    end: Timestamp,
    needs: Needs,
    completed: bool,
}

pub fn advise_in_time_order(snapshot: &Snapshot, cluster: &str) -> Result<Vec<Advised>> {
    let fields = Needs::FIELDS.with(FieldSet::of(&[Field::Submit, Field::RunStart, Field::TimeLimit, Field::RawId]));
    let (mut families, mut key) = (Tally::<Vec<Advised>>::default(), Key::default());
    let read = |job: &Record| {
        Some(Advised {
            submit: job.time(Field::Submit).or(job.time(Field::RunStart))?,
            number: job.number(Field::RawId).unwrap_or(0),
            end: job.time(Field::RunEnd)?,
            asked: Size::asked_by(job),
            advice: Size::default(),
            used: Size { cpus: None, memory: memory_needed(job), time: job.number(Field::RunSeconds).map(Seconds) },
            needs: Needs::of(job),
            completed: job.state() == Some(State::Completed),
        })
    };
    for slice in snapshot.slices(cluster, Period::ALWAYS) {
        slice.each_job(fields, |_, job| families.entry(key.of(job)).extend(read(job)))?;
    }
    let day = |time: Timestamp| time.0.div_euclid(Seconds::DAY.0);
    for jobs in families.values_mut() {
        let mut by_day = std::collections::BTreeMap::<i64, Needs>::new();
        jobs.iter().for_each(|job| by_day.entry(day(job.end)).or_default().absorb(job.needs.clone()));
        jobs.sort_by_key(|job| job.submit);
        for jobs in jobs.chunk_by_mut(|a, b| day(a.submit) == day(b.submit)) {
            let mut needs = Needs::default();
            by_day
                .range(day(jobs[0].submit - MEMORY_SPAN)..day(jobs[0].submit))
                .for_each(|(_, of_day)| needs.absorb(of_day.clone()));
            jobs.iter_mut().for_each(|job| job.advice = needs.advise(job.asked));
        }
    }
    Ok(families.values_mut().iter_mut().flat_map(std::mem::take).collect())
}

/// A row for memory and one for time. What is recovered is a part of all that completed jobs asked for and did not use.
pub fn table(jobs: &[Advised]) -> Table {
    type Resource = (&'static str, fn(&Size) -> Option<i64>, fn(&Advised) -> Option<i64>);
    let resources: [Resource; 2] = [
        ("memory", |size| Some(size.memory?.0), |job| Some(job.used.time?.0)),
        ("time", |size| Some(size.time?.0), |job| job.asked.cpus),
    ];
    let row = |(name, amount, weight): Resource| {
        let (mut measured, mut advised, mut too_small, mut unused, mut recovered) = (0_u64, 0_u64, 0_u64, 0.0, 0.0);
        for job in jobs {
            let (Some(asked), Some(used)) = (amount(&job.asked), amount(&job.used)) else { continue };
            let over =
                |size: i64| (asked - size).max(0) as f64 * weight(job).unwrap_or(0) as f64 * f64::from(job.completed);
            (measured, unused) = (measured + 1, unused + over(used));
            if let Some(advice) = amount(&job.advice) {
                (advised, too_small) = (advised + 1, too_small + u64::from(used > advice));
                recovered += if used > advice { 0.0 } else { over(advice) };
            }
        }
        row![name, measured, advised, too_small, too_small as f64 / advised as f64, recovered / unused]
    };
    Table {
        rows: resources.map(row).into(),
        ..Table::new(["resource", "jobs", "advised", "too_small", "too_small_part", "recovered_part"])
    }
}
