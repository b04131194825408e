//! Requests that bring samples in, and that ask how well jobs used what they held.

use serde::{Deserialize, Serialize};

use super::{App, Reply};
use crate::db::{self, Connection, marks};
use crate::efficiency::case::Examiner;
use crate::efficiency::detail::{self, Detail};
use crate::efficiency::family;
use crate::model::samples::{Track, short_name};
use crate::model::{Error, Field, FieldSet, JobId, Period, Phase, Record, Result, Seconds, Table, Timestamp};
use crate::row;
use crate::site::{Caller, Power, Role, Scope};
use crate::store::select::{Selection, Wanted, is_shown};
use crate::store::{Snapshot, samples};
use crate::telemetry::matching::Holding;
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

impl App {
    pub(super) fn telemetry_request(&self, mut db: Connection, request: TelemetryRequest) -> Result<Option<Reply>> {
        let now = self.clock.now();
        match request {
            TelemetryRequest::Add { cluster, mut tracks } => {
                let cluster = match cluster {
                    Some(name) => self.site.settings.cluster(Some(&name))?,
                    None => self.site.settings.cluster_to_change(None)?,
                };
                for Track { origin, points } in &mut tracks {
                    origin.node = short_name(&origin.node).to_owned();
                    if origin.node.is_empty()
                        || [&origin.node, &origin.user, &origin.label].iter().any(|name| name.len() > MAX_NAME_BYTES)
                    {
                        return Err(Error::Usage(format!(
                            "a sample names no node, or has a name over {MAX_NAME_BYTES} bytes long"
                        )));
                    }
                    if points.iter().any(|point| {
                        point.time < Timestamp::EPOCH || point.time > now + CLOCK_SLACK || point.seconds > 86_400
                    }) {
                        return Err(Error::Usage(format!(
                            "a sample from {} is from the future, or spans over a day; set that node's clock",
                            origin.node
                        )));
                    }
                }
                db::write(&mut db, |db| samples::append(db, &cluster.name, &tracks)).map(|()| None)
            }
            TelemetryRequest::Tidy => telemetry::tidy(&self.site, now).map(|()| None),
            TelemetryRequest::Pull { .. } if self.site.settings.telemetry.prometheus.is_empty() => Err(Error::input(
                "the settings name no Prometheus",
                "add [[telemetry.prometheus]] with its url; docs/telemetry.md shows how",
            )),
            TelemetryRequest::Pull { from, to } => {
                let mut table = Table::new(["cluster", "from", "to", "samples"]);
                for (index, source) in self.site.settings.telemetry.prometheus.iter().enumerate() {
                    let cluster = &self.site.settings.cluster_to_change(source.cluster.as_deref())?.name;
                    let (mark, zone, mut count) =
                        (format!("prometheus {index} {cluster}"), self.site.settings.timezone, 0);
                    let resumed = marks::get(&db, &mark)?.unwrap_or(now - FIRST_PULL).max(now - LONGEST_CATCH_UP);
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
                Ok(Some(Reply::Table(table)))
            }
        }
    }

    /// Of an array, a task that is running if any is; of several runs, the last.
    pub(super) fn job_detail(
        &self,
        db: &Connection,
        caller: &Caller,
        cluster: Option<&str>,
        id: &JobId,
    ) -> Result<Detail> {
        let (cluster, now) = (self.cluster(db, cluster)?, self.clock.now());
        let shown = {
            use Field::*;
            FieldSet::of(&[Cluster, JobId, Account, Qos, Submit, Eligible, ExitCode, WorkDir, AllocTres, Reason])
        };
        let fields = Examiner::new(&cluster, self.site.settings.timezone, now)
            .fields()
            .with(Holding::FIELDS)
            .with(family::FIELDS)
            .with(shown);
        let selection = Selection {
            jobs: vec![Wanted { id: id.clone(), step: None }],
            ..Selection::of(vec![cluster.name.clone()], Period::ALWAYS, fields)
        };
        let mut found = None::<Record>;
        selection.run(&Snapshot::open(&self.site, db, self.scope(db, caller)?)?, |rows| {
            let rank = |job: &Record| {
                (
                    job.number(Field::RawId) == Some(id.number.0) && job.job_number() != id.number,
                    job.phase() == Phase::Running,
                    job.has(Field::RunStart),
                )
            };
            found = found.take().into_iter().chain(rows.records().filter(is_shown)).max_by_key(rank);
            Ok(())
        })?;
        let job = found.ok_or_else(|| {
            Error::missing(format!("there is no job {id} that you may see"), "`sacct` lists your jobs")
        })?;
        detail::of(&Snapshot::open(&self.site, db, Scope::Everything)?, db, &cluster, job, now)
    }
}
