//! Everything about one run: its figures, its curves and what to change.

use serde::{Deserialize, Serialize};

use super::advice::{self, Advice};
use super::case::Case;
use super::family::Key;
use super::rules::Judge;
use super::sizing::{self, MEMORY_SPAN};
use super::sums::Blame;
use super::survey;
use crate::db::Connection;
use crate::model::samples::{Subject, Track};
use crate::model::{Period, Record, Result, Seconds, Timestamp};
use crate::site::Cluster;
use crate::site::waste::Rule;
use crate::store::Snapshot;
use crate::telemetry::matching::{Holding, Matcher};
use crate::telemetry::windows;

const CURVE_POINTS: i64 = 240;
pub const RECENT: Seconds = Seconds(1_800);
const SMOOTHED_OVER: Seconds = Seconds(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curve {
    /// Over the whole run, resampled.
    pub track: Track,
    /// The last half hour of samples, as they were taken.
    pub recent: Vec<crate::model::samples::Point>,
    /// How busy it was over the last five minutes of those.
    pub lately: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    pub job: Record,
    pub now: Timestamp,
    pub case: Option<Case>,
    pub curves: Vec<Curve>,
    pub advice: Option<Advice>,
    pub hint: Option<String>,
}

/// The snapshot is read for the job's family and its samples, so the caller must have the right to the job itself.
pub fn of(snapshot: &Snapshot, db: &Connection, cluster: &Cluster, job: Record, now: Timestamp) -> Result<Detail> {
    let judge = Judge::new(snapshot.settings(), cluster, now);
    let holding = Vec::from_iter(Holding::of(&job, cluster, &judge.examiner.inventory, now));
    let (matcher, store) = (Matcher::new(&holding), (snapshot, db, cluster.name.as_str()));
    let observed = matcher.observe(store, &Subject::ALL, survey::terms(snapshot.settings(), cluster))?;
    let Some(case) = judge.examiner.case(&job, observed.get(&0)) else {
        return Ok(Detail { job, now, case: None, curves: Vec::new(), advice: None, hint: None });
    };
    let curve = |track: Track| {
        let last = track.points.last().map(|point| point.time).unwrap_or_default();
        let recent = track.within(Period { start: last - RECENT, end: Timestamp::MAX }).to_vec();
        let lately = windows::rolling_busy(&recent, SMOOTHED_OVER)?.last().and_then(|point| point.busy.get());
        Ok(Curve {
            track: Track { points: windows::resample(&track.points, Seconds(case.seconds.0 / CURVE_POINTS))?, ..track },
            recent,
            lately,
        })
    };
    let curves = matcher.tracks(store)?.into_iter().map(curve).collect::<Result<_>>()?;
    let families = sizing::gather(
        snapshot,
        &cluster.name,
        Period { start: case.end.min(now) - MEMORY_SPAN, end: Timestamp::MAX },
    )?;
    let needs = families.get(Key::default().of(&job)).cloned().unwrap_or_default().with_seen(&case);
    let finding = judge
        .judge(&job, &case, || needs.clone())
        .filter(|finding| ![Rule::ShortJobs, Rule::OutOfMemory, Rule::Timeouts].contains(&finding.rule));
    let advice = finding.map(|finding| advice::explain(&Blame::of(&job, &case, finding), &needs));
    let hint = advice::hint(&case, &needs).filter(|_| needs.completed > 0);
    Ok(Detail { job, now, case: Some(case), curves, advice, hint })
}
