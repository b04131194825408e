//! Requests that bring samples in.

use serde::{Deserialize, Serialize};

use super::{App, Reply};
use crate::db::{self, Connection, marks};
use crate::model::samples::{Point, Track, short_name};
use crate::model::{Error, Period, Result, Seconds, Table, Timestamp};
use crate::row;
use crate::site::{Power, Role};
use crate::store::samples;
use crate::telemetry::{self, prometheus};

const MAX_NAME_BYTES: usize = 255;
/// How far a node's clock may be ahead.
const CLOCK_SLACK: Seconds = Seconds(600);
/// Prometheus keeps 15 days unless it is told otherwise.
const FIRST_PULL: Seconds = Seconds::DAY;
const LONGEST_CATCH_UP: Seconds = Seconds(15 * 86_400);

#[derive(Debug, Serialize, Deserialize)]
pub enum TelemetryRequest {
    Add {
        cluster: Option<String>,
        tracks: Vec<Track>,
    },
    /// From each Prometheus. With no start, from where the last pull ended.
    Pull {
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    },
    Tidy,
}

impl TelemetryRequest {
    pub fn needs(&self) -> (Role, Power) {
        (Role::Staff, if matches!(self, Self::Add { .. }) { Power::Collect } else { Power::Change })
    }
}

/// Shortens the node's name, and refuses what no node could have measured.
fn admit(Track { origin, points }: &mut Track, now: Timestamp) -> Result<()> {
    origin.node = short_name(&origin.node).to_owned();
    let names = [&origin.node, &origin.user, &origin.label];
    if origin.node.is_empty() || names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(Error::Usage(format!("a sample names no node, or has a name over {MAX_NAME_BYTES} bytes long")));
    }
    let is_odd =
        |point: &Point| !(Timestamp::EPOCH..=now + CLOCK_SLACK).contains(&point.time) || point.seconds > 86_400;
    if points.iter().any(is_odd) {
        let problem = format!("a sample from {} is from the future, or spans over a day", origin.node);
        return Err(Error::Usage(format!("{problem}; set that node's clock")));
    }
    Ok(())
}

impl App {
    pub(super) fn telemetry_request(&self, mut db: Connection, request: TelemetryRequest) -> Result<Option<Reply>> {
        let now = self.clock.now();
        match request {
            TelemetryRequest::Add { cluster, mut tracks } => {
                let cluster = match cluster {
                    Some(name) => self.site.settings.cluster(Some(&name))?,
                    None => self.site.settings.cluster_to_change(None)?,
                };
                tracks.iter_mut().try_for_each(|track| admit(track, now))?;
                db::write(&mut db, |db| samples::append(db, &cluster.name, &tracks)).map(|()| None)
            }
            TelemetryRequest::Tidy => telemetry::tidy(&self.site, now).map(|()| None),
            TelemetryRequest::Pull { .. } if self.site.settings.telemetry.prometheus.is_empty() => Err(Error::input(
                "the settings name no Prometheus",
                "add [[telemetry.prometheus]] with its url; docs/telemetry.md shows how",
            )),
            TelemetryRequest::Pull { from, to } => Ok(Some(Reply::Table(self.pull(&db, from, to, now)?))),
        }
    }

    fn pull(&self, db: &Connection, from: Option<Timestamp>, to: Option<Timestamp>, now: Timestamp) -> Result<Table> {
        let mut table = Table::new(["cluster", "from", "to", "samples"]);
        for (index, source) in self.site.settings.telemetry.prometheus.iter().enumerate() {
            let cluster = &self.site.settings.cluster_to_change(source.cluster.as_deref())?.name;
            let (mark, zone, mut count) = (format!("prometheus {index} {cluster}"), self.site.settings.timezone, 0);
            let resumed = marks::get(db, &mark)?.unwrap_or(now - FIRST_PULL).max(now - LONGEST_CATCH_UP);
            // The last step may not have all of its scrapes yet.
            let (first, last) = (from.unwrap_or(resumed), to.unwrap_or(now).min(now - source.step));
            let slice = source.step * prometheus::STEPS_PER_QUERY;
            for start in (first.0..last.0).step_by(slice.0 as usize).map(Timestamp) {
                let period = Period { start, end: last.min(start + slice) };
                let tracks = prometheus::read(source, period)?;
                count += tracks.iter().map(|track| track.points.len() as u64).sum::<u64>();
                samples::store(&self.site, cluster, tracks, |db| {
                    if from.is_none() { marks::set(db, &mark, period.end) } else { Ok(()) }
                })?;
            }
            table.rows.push(row![cluster.as_str(), zone.format(first), zone.format(last.max(first)), count]);
        }
        Ok(table)
    }
}
