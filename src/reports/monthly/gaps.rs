//! Signs that some of a month's records are missing.

use chrono::NaiveDate;

use crate::billing::Month;
use crate::db::Connection;
use crate::model::record::Source;
use crate::model::{Field, FieldSet, Phase, Result, Run, Timestamp};
use crate::site::Cluster;
use crate::site::people::People;
use crate::store::{Snapshot, imports};
use crate::usage::totals::{self, Key, Query};

/// Days without a new job are suspect if the cluster would usually have started this many in them, and at least a
/// long weekend has passed or the cluster is one that is never quiet.
const JOBS_EXPECTED: f64 = 20.0;
const LONG_WEEKEND: usize = 4;
const NEVER_QUIET: f64 = 200.0;

pub fn find(
    snapshot: &Snapshot,
    db: &Connection,
    clusters: &[Cluster],
    month: Month,
    now: Timestamp,
) -> Result<Vec<String>> {
    let (zone, mut gaps) = (snapshot.zone(), Vec::new());
    let period = month.period(zone);
    if now < period.end {
        return Ok(vec![format!("{} is not over", month.in_words())]);
    }
    for cluster in clusters {
        let (mut unseen, mut is_ours) = (0, false);
        for slice in snapshot.slices(&cluster.name, period) {
            slice.each_job(
                Run::PRESUMED_FIELDS.with(FieldSet::of(&[Field::State, Field::Start, Field::End])),
                |_, job| {
                    is_ours |= job.source() == Source::Live;
                    let unseen_part = Run::seen(job)
                        .zip(Run::presumed(job, now))
                        .map(|(seen, presumed)| (seen.held.end, presumed.held.end));
                    let has_no_end = job.number(Field::TimeLimit) <= Some(0) && !job.has(Field::OverBy);
                    let reaches_in = |(from, to): (Timestamp, Timestamp)| {
                        from.max(period.start) < to && from < period.end || has_no_end && period.contains(from)
                    };
                    unseen += u64::from(job.phase() == Phase::Running && unseen_part.is_some_and(reaches_in));
                },
            )?;
        }
        // The bundled scheduler loses no record.
        if is_ours {
            continue;
        }
        gaps.extend(
            (unseen > 0).then(|| {
                format!("jobs on {} that were last seen running before the month ended: {unseen}", cluster.name)
            }),
        );
        let query = Query {
            by: vec![Key::Day],
            from: Some(month.back(1).period(zone).start),
            to: Some(period.end),
            ..Query::default()
        };
        let by_day = totals::by_keys(snapshot, std::slice::from_ref(cluster), &People::default(), &query)?;
        let started: Vec<(NaiveDate, i64)> = by_day
            .iter()
            .filter_map(|(key, totals)| Some((key[0].parse().ok()?, totals.jobs)))
            .filter(|(_, jobs)| *jobs > 0)
            .collect();
        let Some(((first, _), (last, _))) = started.first().zip(started.last()) else { continue };
        let usual = started.iter().map(|(_, jobs)| jobs).sum::<i64>() as f64 / ((*last - *first).num_days() + 1) as f64;
        let days: Vec<NaiveDate> = month.days().collect();
        let is_empty = |day: &NaiveDate| started.binary_search_by_key(day, |(day, _)| *day).is_err();
        for run in days.chunk_by(|a, b| is_empty(a) == is_empty(b)).filter(|run| is_empty(&run[0])) {
            if usual * run.len() as f64 >= JOBS_EXPECTED && (run.len() >= LONG_WEEKEND || usual >= NEVER_QUIET) {
                gaps.push(format!(
                    "{} has no job from {} to {}, and usually starts {usual:.0} a day",
                    cluster.name,
                    run[0],
                    run[run.len() - 1]
                ));
            }
        }
    }
    let set_aside =
        imports::set_aside(db, None)?.iter().filter(|(.., row)| row.text.contains(&month.to_string())).count();
    gaps.extend((set_aside > 0).then(|| format!("rows of the month that are still set aside: {set_aside}")));
    Ok(gaps)
}
