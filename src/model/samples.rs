//! Telemetry: what a node, a job, a card or a login node's user was doing, over time.

use serde::{Deserialize, Serialize};

use super::{Bytes, Period, Seconds, Tally, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    #[default]
    Node,
    Job,
    Gpu,
    /// One user's processes of one name, outside any job.
    Login,
}

impl Subject {
    pub const ALL: [Self; 4] = [Self::Node, Self::Job, Self::Gpu, Self::Login];

    pub fn name(self) -> &'static str {
        ["node", "job", "gpu", "login"][self as usize]
    }

    /// The columns of a point's readings, in the order of [`Point::readings`]. They are part of the store's format.
    pub fn readings(self) -> &'static [&'static str] {
        match self {
            Self::Node => &["cpus_busy", "memory_used_mib", "memory_total_mib", "load"],
            Self::Gpu => &["utilization", "memory_used_mib", "memory_total_mib", "power_watts"],
            Self::Job | Self::Login => &["cpus_busy", "memory_used_mib"],
        }
    }
}

/// A figure that may be unknown, in four bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "Option<f32>", into = "Option<f32>")]
pub struct Reading(f32);

impl Reading {
    pub const UNKNOWN: Self = Self(f32::NAN);
    /// Drivers report what they cannot measure as a huge number.
    const MOST: f64 = 1e9;

    pub fn of(value: f64) -> Self {
        if (0.0..Self::MOST).contains(&value) { Self(value as f32) } else { Self::UNKNOWN }
    }

    pub fn of_size(size: Bytes) -> Self {
        Self::of(size.exact_mib())
    }

    pub fn get(self) -> Option<f64> {
        (!self.0.is_nan()).then_some(self.0.into())
    }

    /// For a reading in MiB.
    pub fn size(self) -> Option<Bytes> {
        self.get().map(|mib| Bytes((mib * 1_048_576.0) as i64))
    }

    fn larger(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

impl Default for Reading {
    fn default() -> Self {
        Self::UNKNOWN
    }
}

impl From<Option<f32>> for Reading {
    fn from(value: Option<f32>) -> Self {
        value.map_or(Self::UNKNOWN, |value| Self::of(value.into()))
    }
}

impl From<Option<f64>> for Reading {
    fn from(value: Option<f64>) -> Self {
        value.map_or(Self::UNKNOWN, Self::of)
    }
}

impl From<Reading> for Option<f32> {
    fn from(reading: Reading) -> Self {
        (!reading.0.is_nan()).then_some(reading.0)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    pub time: Timestamp,
    /// How far back from `time` it reaches. Zero for a reading of one instant.
    pub seconds: u32,
    /// CPUs, or a card's per cent.
    pub busy: Reading,
    pub memory_mib: Reading,
    pub total_mib: Reading,
    /// A node's load, or a card's watts.
    pub other: Reading,
}

impl Point {
    pub fn at(time: Timestamp, seconds: u32) -> Self {
        Self { time, seconds, ..Self::default() }
    }

    pub fn since(&self) -> Timestamp {
        self.time - Seconds(self.seconds.into())
    }

    pub fn readings(&self) -> [Reading; 4] {
        [self.busy, self.memory_mib, self.total_mib, self.other]
    }

    pub fn readings_mut(&mut self) -> [&mut Reading; 4] {
        [&mut self.busy, &mut self.memory_mib, &mut self.total_mib, &mut self.other]
    }
}

/// What a track is of.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin<Text = String> {
    pub subject: Subject,
    pub node: Text,
    pub gpu: Option<i64>,
    /// The raw id of the job; for a card, of the job that is known to have held it.
    pub job: Option<i64>,
    pub user: Text,
    /// A card's model, or a command's name.
    pub label: Text,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Track {
    pub origin: Origin,
    pub points: Vec<Point>,
}

impl Track {
    /// The points must be in order.
    pub fn within(&self, period: Period) -> &[Point] {
        let before = |edge: Timestamp| self.points.partition_point(|point| point.time < edge);
        &self.points[before(period.start)..before(period.end.max(period.start))]
    }
}

/// A host as Slurm names it: without its domain or a port.
pub fn short_name(host: &str) -> &str {
    let host = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host);
    let is_address = host.starts_with(|c: char| c.is_ascii_digit()) && host.parse::<std::net::Ipv4Addr>().is_ok();
    if is_address { host } else { host.split('.').next().unwrap_or(host) }
}

/// One track for each origin, in order, with one point for each second. Of two readings of a second, the larger is kept.
pub fn merged(mut tracks: Vec<Track>) -> Vec<Track> {
    tracks.retain(|track| !track.points.is_empty());
    tracks.sort_by(|a, b| a.origin.cmp(&b.origin));
    tracks.dedup_by(|later, first| {
        let same = later.origin == first.origin;
        if same {
            first.points.append(&mut later.points);
        }
        same
    });
    for Track { points, .. } in &mut tracks {
        points.sort_by_key(|point| point.time);
        points.dedup_by(|later, first| {
            let same = later.time == first.time;
            if same {
                first.seconds = first.seconds.max(later.seconds);
                first.readings_mut().into_iter().zip(later.readings()).for_each(|(own, its)| *own = own.larger(its));
            }
            same
        });
    }
    tracks
}

/// Gathers points that come in any order.
#[derive(Default)]
pub struct Tracks(Tally<Track>);

impl Tracks {
    pub fn push(&mut self, origin: Origin<&str>, point: Point) {
        let Origin { subject, node, gpu, job, user, label } = origin;
        let (mut card, mut id) = (itoa::Buffer::new(), itoa::Buffer::new());
        let numbers = [gpu.map_or("", |gpu| card.format(gpu)), job.map_or("", |job| id.format(job))];
        let track = self.0.entry([subject.name(), node, user, label].into_iter().chain(numbers));
        if track.points.is_empty() {
            let [node, user, label] = [short_name(node), user, label].map(str::to_owned);
            track.origin = Origin { subject, node, gpu, job, user, label };
        }
        track.points.push(point);
    }

    pub fn finish(mut self) -> Vec<Track> {
        self.0.values_mut().iter_mut().map(std::mem::take).collect()
    }
}
