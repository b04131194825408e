//! What samples, or a Jobstats summary, say of one run.

use std::collections::BTreeMap;

use super::windows;
use crate::model::jobstats::Jobstats;
use crate::model::samples::{Point, short_name};
use crate::model::{Bytes, Period, Result, Seconds, Timestamp};

/// How samples are read.
#[derive(Clone, Copy)]
pub struct Terms {
    pub max_gap: Seconds,
    pub idle_below_percent: f64,
    /// Shorter idle stretches are forgotten.
    pub idle_for: Seconds,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    sum: f64,
    weight: f64,
    /// The time that the readings cover, without their gaps.
    pub covered: Seconds,
    seen: Option<Period>,
}

impl Mean {
    fn over(value: f64, seconds: f64) -> Self {
        Self { sum: value, weight: 1.0, covered: Seconds(seconds as i64), seen: None }
    }

    fn of(points: &[Point], max_gap: Seconds) -> Self {
        let mut mean = Self::default();
        for (point, busy) in points.iter().filter_map(|point| Some((point, point.busy.get()?))) {
            let (weight, seen) = (f64::from(point.seconds.max(1)), Period { start: point.since(), end: point.time });
            mean.follow_with(Self { sum: busy * weight, weight, covered: seen.length(), seen: Some(seen) }, max_gap);
        }
        mean
    }

    #[inline]
    fn follow_with(&mut self, later: Self, max_gap: Seconds) {
        let between = self.seen.zip(later.seen).map(|(own, its)| its.start - own.end).filter(|gap| *gap <= max_gap);
        (self.sum, self.weight) = (self.sum + later.sum, self.weight + later.weight);
        self.covered = self.covered + later.covered + between.unwrap_or_default();
        self.seen =
            self.seen.map(|own| Period { end: later.seen.map_or(own.end, |its| its.end), ..own }).or(later.seen);
    }

    pub fn value(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }

    pub fn last_seen(self) -> Option<Timestamp> {
        self.seen.map(|seen| seen.end)
    }
}

fn peak_memory(points: &[Point]) -> Option<Bytes> {
    points.iter().filter_map(|point| point.memory_mib.size()).max()
}

#[derive(Clone, Debug, Default)]
pub struct NodeUse {
    /// In CPUs.
    pub busy: Mean,
    pub peak_memory: Option<Bytes>,
}

impl NodeUse {
    pub(super) fn of(points: &[Point], terms: Terms) -> Self {
        Self { busy: Mean::of(points, terms.max_gap), peak_memory: peak_memory(points) }
    }

    pub(super) fn follow_with(&mut self, later: Self, terms: Terms) {
        self.busy.follow_with(later.busy, terms.max_gap);
        self.peak_memory = self.peak_memory.max(later.peak_memory);
    }
}

#[derive(Clone, Debug, Default)]
pub struct CardUse {
    /// In per cent.
    pub busy: Mean,
    pub peak_memory: Option<Bytes>,
    /// The long idle stretches, and any that the readings begin or end with.
    idle: Vec<Period>,
}

impl CardUse {
    pub(super) fn of(points: &[Point], terms: Terms) -> Result<Self> {
        let known: Vec<Point> = points.iter().filter(|point| point.busy.get().is_some()).copied().collect();
        let runs = windows::idle_runs(&known, terms.idle_below_percent, terms.max_gap)?.into_iter();
        let stretches = runs.map(|run| {
            (
                run.start == 0 || run.end == known.len(),
                Period { start: known[run.start].since(), end: known[run.end - 1].time },
            )
        });
        Ok(Self {
            busy: Mean::of(&known, terms.max_gap),
            peak_memory: peak_memory(points),
            idle: stretches
                .filter(|(at_edge, stretch)| *at_edge || stretch.length() >= terms.idle_for)
                .map(|(_, stretch)| stretch)
                .collect(),
        })
    }

    pub(super) fn follow_with(&mut self, mut later: Self, terms: Terms) {
        let opening =
            later.idle.first().copied().filter(|first| later.busy.seen.is_some_and(|seen| seen.start == first.start));
        if let Some((now, opening)) =
            self.idle_now().zip(opening).filter(|(now, opening)| opening.start - now.end <= terms.max_gap)
        {
            self.idle.pop();
            later.idle[0] = Period { start: now.start, end: opening.end };
        }
        self.idle.append(&mut later.idle);
        self.busy.follow_with(later.busy, terms.max_gap);
        self.peak_memory = self.peak_memory.max(later.peak_memory);
    }

    /// The idle stretch that the readings end with.
    pub fn idle_now(&self) -> Option<Period> {
        self.idle.last().copied().filter(|last| Some(last.end) == self.busy.last_seen())
    }

    /// The time in idle stretches of at least this length. A summary has no stretches, so only its zero counts.
    pub fn idle_time(&self, at_least: Seconds) -> Seconds {
        let whole = (self.busy.seen.is_none() && self.busy.value() == Some(0.0)).then_some(self.busy.covered);
        self.idle
            .iter()
            .map(|stretch| stretch.length())
            .chain(whole)
            .filter(|length| *length >= at_least)
            .fold(Seconds(0), |sum, length| sum + length)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub nodes: BTreeMap<String, NodeUse>,
    /// By node and index.
    pub cards: BTreeMap<(String, i64), CardUse>,
}

impl From<Jobstats> for Observed {
    fn from(stats: Jobstats) -> Self {
        let (mut observed, size) = (Self::default(), |bytes: &f64| Bytes(*bytes as i64));
        for (name, node) in &stats.nodes {
            let (name, mean) = (short_name(name), |value: Option<f64>| {
                value.map(|value| Mean::over(value, stats.total_time)).unwrap_or_default()
            });
            let busy = mean(node.total_time.map(|seconds| seconds / stats.total_time));
            observed.nodes.insert(name.to_owned(), NodeUse { busy, peak_memory: node.used_memory.as_ref().map(size) });
            let cards: std::collections::BTreeSet<&String> =
                node.gpu_total_memory.keys().chain(node.gpu_utilization.keys()).collect();
            for (place, card) in (0..).zip(cards) {
                let peak_memory = node.gpu_used_memory.get(card).map(size);
                let busy = mean(node.gpu_utilization.get(card).copied());
                observed.cards.insert(
                    (name.to_owned(), card.parse().unwrap_or(place)),
                    CardUse { busy, peak_memory, idle: Vec::new() },
                );
            }
        }
        observed
    }
}
