//! Time windows over a track's points, which must be in order. This is the only file that speaks to Polars.

use std::ops::Range;

use polars_core::prelude::*;
use polars_ops::prelude::{_join_asof_dispatch as join_as_of, AsofStrategy, cum_sum};
use polars_time::prelude::{
    ClosedWindow, DynamicGroupOptions, PolarsTemporalGroupby, RollingOptionsDynamicWindow, SeriesOpsTime,
};

use crate::model::samples::{Point, Reading};
use crate::model::{Error, Result, Seconds, Timestamp};

fn failed(error: PolarsError) -> Error {
    Error::Worded(format!("samples could not be windowed: {error}"))
}

fn whole(values: impl Iterator<Item = i64>) -> Int64Chunked {
    Int64Chunked::from_vec("time".into(), values.collect())
}

fn times(points: &[Point]) -> Series {
    let mut times = whole(points.iter().map(|point| point.time.0));
    times.set_sorted_flag(polars_core::series::IsSorted::Ascending);
    times.into_series()
}

fn figures(points: &[Point], of: impl Fn(&Point) -> Option<f64>) -> Series {
    points.iter().map(of).collect::<Float64Chunked>().into_series()
}

/// Polars counts the windows over whole numbers in `i`.
fn span(seconds: Seconds) -> polars_time::Duration {
    polars_time::Duration::parse(&format!("{}i", seconds.0.max(1)))
}

/// The stretches of points that come after the same one of `starts`, each with that start's position. An as-of join.
pub fn after_each(points: &[Point], starts: impl Iterator<Item = Timestamp>) -> Result<Vec<(usize, Range<usize>)>> {
    let starts = whole(starts.map(|start| start.0)).into_series();
    let firsts = join_as_of(&starts, &times(points), AsofStrategy::Forward, None, true).map_err(failed)?;
    let firsts: Vec<usize> =
        firsts.iter().map(|first| first.map_or(points.len(), |first| first as usize)).chain([points.len()]).collect();
    Ok(firsts.windows(2).map(|pair| pair[0]..pair[1]).enumerate().filter(|(_, stretch)| !stretch.is_empty()).collect())
}

/// One point for each window that has any: the peak of memory, and the mean of the rest.
pub fn resample(points: &[Point], every: Seconds) -> Result<Vec<Point>> {
    if points.is_empty() {
        return Ok(Vec::new());
    }
    let options = DynamicGroupOptions {
        index_column: "time".into(),
        every: span(every),
        period: span(every),
        offset: polars_time::Duration::parse("0i"),
        // A sample stands for the time up to it.
        closed_window: polars_time::ClosedWindow::Right,
        ..Default::default()
    };
    let frame = DataFrame::new_infer_height(vec![times(points).into()]).map_err(failed)?;
    let (_, _, groups) = frame.group_by_dynamic(None, &options).map_err(failed)?;
    let bounds =
        groups.iter().map(|group| (&points[group.first() as usize], &points[group.first() as usize + group.len() - 1]));
    let mut resampled: Vec<Point> =
        bounds.map(|(first, last)| Point::at(last.time, (last.time - first.since()).0 as u32)).collect();
    for place in 0..4 {
        let values = figures(points, |point| point.readings()[place].get());
        // SAFETY: the groups were made from a column of the same length.
        let summed = unsafe { if matches!(place, 1 | 2) { values.agg_max(&groups) } else { values.agg_mean(&groups) } };
        for (point, value) in resampled.iter_mut().zip(summed.f64().map_err(failed)?.iter()) {
            *point.readings_mut()[place] = value.into();
        }
    }
    Ok(resampled)
}

/// For each point whose `busy` is known, the mean of that over the window that ends with it.
pub fn rolling_busy(points: &[Point], window: Seconds) -> Result<Vec<Point>> {
    let mut known: Vec<Point> = points.iter().filter(|point| point.busy.get().is_some()).copied().collect();
    let options = RollingOptionsDynamicWindow {
        window_size: span(window),
        min_periods: 1,
        closed_window: ClosedWindow::Right,
        fn_params: None,
    };
    let means = figures(&known, |point| point.busy.get()).rolling_mean_by(&times(&known), options).map_err(failed)?;
    for (point, mean) in known.iter_mut().zip(means.f64().map_err(failed)?.iter()) {
        point.busy = Reading::from(mean.map(|mean| mean.max(0.0)));
    }
    Ok(known)
}

/// The runs of points whose `busy`, which must be known, is below a level. A gap ends a run, since it is unknown.
pub fn idle_runs(points: &[Point], below: f64, max_gap: Seconds) -> Result<Vec<Range<usize>>> {
    let is_idle = |point: &Point| point.busy.get().is_some_and(|busy| busy < below);
    if !points.iter().any(is_idle) {
        return Ok(Vec::new());
    }
    let breaks = points
        .windows(2)
        .map(|pair| is_idle(&pair[0]) != is_idle(&pair[1]) || pair[1].since() - pair[0].time > max_gap);
    let runs =
        cum_sum(&whole([0].into_iter().chain(breaks.map(i64::from))).into_series(), false).map_err(failed)?.rechunk();
    let runs = runs.i64().and_then(|runs| runs.cont_slice()).map_err(failed)?.chunk_by(|a, b| a == b);
    let ranges = runs.scan(0, |next, run| Some(std::mem::replace(next, *next + run.len())..*next));
    Ok(ranges.filter(|run| is_idle(&points[run.start])).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(readings: &[(i64, f64)]) -> Vec<Point> {
        let point = |&(time, value): &(i64, f64)| Point {
            busy: Reading::of(value),
            memory_mib: Reading::of(value),
            ..Point::at(Timestamp(time), 0)
        };
        readings.iter().map(point).collect()
    }

    #[test]
    fn resampling_keeps_peaks_and_means_and_leaves_gaps_empty() {
        let track = points(&[(660, 10.0), (720, f64::NAN), (1200, 30.0), (3000, 5.0)]);
        let figures =
            |point: &Point| (point.time.0, point.seconds, point.busy.get(), point.memory_mib.get(), point.other.get());
        let found: Vec<_> = resample(&track, Seconds(600)).unwrap().iter().map(figures).collect();
        assert_eq!(found, [(1200, 540, Some(20.0), Some(30.0), None), (3000, 0, Some(5.0), Some(5.0), None)]);
    }

    #[test]
    fn a_rolling_mean_goes_by_time_and_not_by_count() {
        let means =
            rolling_busy(&points(&[(0, 2.0), (30, 4.0), (45, f64::NAN), (60, 8.0), (600, 1.0)]), Seconds(60)).unwrap();
        assert_eq!(means.iter().filter_map(|point| point.busy.get()).collect::<Vec<_>>(), [2.0, 3.0, 6.0, 1.0]);
    }

    #[test]
    fn work_or_a_gap_ends_an_idle_run() {
        let track = points(&[(0, 0.0), (60, 0.0), (120, 50.0), (180, 0.0), (240, 0.0), (900, 0.0), (960, 0.0)]);
        assert_eq!(idle_runs(&track, 1.0, Seconds(300)).unwrap(), [0..2, 3..5, 5..7]);
    }

    #[test]
    fn points_go_to_the_start_before_them() {
        let track = points(&[(5, 0.0), (10, 0.0), (15, 0.0), (40, 0.0)]);
        let starts = [10, 20, 30, 50].map(Timestamp);
        assert_eq!(after_each(&track, starts.into_iter()).unwrap(), [(0, 1..3), (2, 3..4)]);
    }
}
