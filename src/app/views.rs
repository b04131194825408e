//! Tables that the portal and the API show, and that the commands have their own layouts for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::queue::{Filter, QueueReply, QueueRequest};
use super::{App, Reply, Sink};
use crate::db::Connection;
use crate::efficiency::case::Examiner;
use crate::fairshare::{self, Detail};
use crate::model::samples::{Origin, Point, Subject};
use crate::model::{
    Cell, Field, FieldSet, Period, Phase, Record, Result, Run, Seconds, State, Table, Timestamp, hostlist, tres,
};
use crate::row;
use crate::site::people::People;
use crate::site::{Caller, Cluster, Scope, hardware};
use crate::store::Snapshot;
use crate::store::samples::Wanted;
use crate::store::select::{Selection, Test};
use crate::usage::totals::{self, Key, Query};
use crate::usage::waits;

const MOST_DAYS: usize = 3_660;

#[derive(Debug, Serialize, Deserialize)]
pub struct JobSearch {
    pub period: Period,
    pub user: Option<String>,
    pub account: Option<String>,
    pub state: Option<State>,
    /// A job's number, or a part of its name.
    pub text: Option<String>,
}

/// All but the first and the last are of a cluster: the one named, or the default.
#[derive(Debug, Serialize, Deserialize)]
pub enum View {
    Me,
    Jobs(Option<String>, JobSearch),
    Queue(Option<String>, Option<String>),
    Nodes(Option<String>),
    Gpus(Option<String>),
    Days(Option<String>, Period),
    Shares(Option<String>),
    Storage(Option<String>),
}

/// A node, or one of its cards.
type Place = (String, Option<i64>);

struct Viewer<'a> {
    app: &'a App,
    db: &'a Connection,
    caller: &'a Caller,
    cluster: Cluster,
    /// Everyone's records: the views that use it show only what the queue and the share tree show to all.
    all: Snapshot,
    now: Timestamp,
}

impl Viewer<'_> {
    fn time(&self, time: Option<Timestamp>) -> Option<String> {
        time.map(|time| self.all.zone().format(time))
    }

    /// `None` where this service does not have the cluster's queue.
    fn ask_queue(&self, request: QueueRequest) -> Result<Option<Vec<QueueReply>>> {
        if self.app.queue.is_err() && self.app.link.is_none()
            || self.app.site.settings.clusters[0].name != self.cluster.name
        {
            return Ok(None);
        }
        let mut replies = Vec::new();
        self.app.handle_queue(self.caller, request, &mut |reply| {
            replies.extend(if let Reply::Queue(reply) = reply { Some(reply) } else { None });
            Ok(())
        })?;
        Ok(Some(replies))
    }

    /// The jobs that the records leave waiting or running. If the queue has answered, only those that it cannot know:
    /// Slurm knows them all, and our own queue none that were imported.
    fn unfinished(&self, has_queue: bool, fields: &[Field], mut visit: impl FnMut(&Record)) -> Result<()> {
        if has_queue && self.app.link.is_some() {
            return Ok(());
        }
        let fields = FieldSet::of(fields).with(Run::PRESUMED_FIELDS).with(FieldSet::of(&[
            Field::State,
            Field::Start,
            Field::End,
        ]));
        for slice in
            self.all.slices(&self.cluster.name, Period::ALWAYS).into_iter().filter(|slice| slice.part.unfinished > 0)
        {
            slice.each_job(fields, |_, job| match job.phase() {
                _ if has_queue && job.source() == crate::model::record::Source::Live => {}
                Phase::Pending => visit(job),
                Phase::Running if Run::presumed(job, self.now).is_some_and(|run| run.held.end >= self.now) => {
                    visit(job)
                }
                _ => {}
            })?;
        }
        Ok(())
    }

    fn queue(&self, user: Option<String>) -> Result<Table> {
        let mut table = Table::new([
            "job_id",
            "name",
            "user",
            "account",
            "partition",
            "state",
            "reason",
            "priority",
            "cpus",
            "gpus",
            "start",
        ]);
        let filter = Filter {
            users: user.iter().cloned().collect(),
            states: vec![State::Pending, State::Running, State::Completing],
            ..Filter::default()
        };
        let replies = self.ask_queue(QueueRequest::List { filter, factors: false })?;
        {
            use Field::*;
            self.unfinished(
                replies.is_some(),
                &[JobId, JobName, User, Account, Partition, Reason, Priority, Cpus, ReqCpus, Gpus],
                |job| {
                    if user.is_none() || user.as_deref() == job.text(User) {
                        let cpus = job.number(Cpus).filter(|cpus| *cpus > 0).or(job.number(ReqCpus));
                        let names = [JobId, JobName, User, Account, Partition, State, Reason]
                            .map(|field| Cell::from(job.text(field)));
                        table.rows.push(
                            [
                                names.into(),
                                row![job.number(Priority), cpus, job.number(Gpus), self.time(job.time(RunStart))],
                            ]
                            .concat(),
                        );
                    }
                },
            )?;
        }
        for view in replies
            .into_iter()
            .flatten()
            .flat_map(|reply| if let QueueReply::Jobs(_, views) = reply { views } else { Vec::new() })
        {
            let (job, spec, reason) = (&view.job, &view.job.spec, view.job.is_pending().then(|| view.reason()));
            let names = row![
                job.id().to_string(),
                spec.name.as_str(),
                spec.user.as_str(),
                spec.account.as_str(),
                job.partition(),
                job.state().name(),
                reason
            ];
            table.rows.push(
                [
                    names,
                    row![
                        i64::from(job.priority),
                        view.cpus,
                        view.tres().get(tres::GPU).unwrap_or(0),
                        self.time(view.start())
                    ],
                ]
                .concat(),
            );
        }
        Ok(table)
    }

    /// The last sample of each node or card that has had one lately.
    fn latest(&self, subject: Subject) -> Result<BTreeMap<Place, (Origin, Point)>> {
        let period = Period { start: self.now - self.app.site.settings.telemetry.max_gap, end: Timestamp::MAX };
        let tracks =
            self.all.tracks(self.db, Wanted { cluster: &self.cluster.name, subject, period, nodes: None }, |_| true)?;
        let mut lasts: Vec<(Origin, Point)> =
            tracks.into_iter().filter_map(|track| Some((track.origin, *track.points.last()?))).collect();
        lasts.sort_by_key(|(_, point)| point.time);
        Ok(lasts.into_iter().map(|(origin, point)| ((origin.node.clone(), origin.gpu), (origin, point))).collect())
    }

    fn nodes(&self) -> Result<Table> {
        let (mut held, mut closed) = (BTreeMap::<String, [f64; 2]>::new(), BTreeSet::new());
        let live = self.ask_queue(QueueRequest::Cluster)?.and_then(|mut replies| replies.pop());
        let has_queue = matches!(live, Some(QueueReply::Cluster(_)));
        if let Some(QueueReply::Cluster(view)) = live {
            held.extend(
                view.nodes.iter().map(|node| (node.name.clone(), [node.busy_cpus as f64, node.busy_gpus as f64])),
            );
            closed.extend(view.closures.drains.into_keys());
        }
        // Records do not say how a job is shared out, so its nodes are taken to hold alike.
        self.unfinished(has_queue, &[Field::NodeList, Field::Cpus, Field::Gpus], |job| {
            let hosts = job.text(Field::NodeList).and_then(hostlist::expand).unwrap_or_default();
            let each =
                [Field::Cpus, Field::Gpus].map(|field| job.number(field).unwrap_or(0) as f64 / hosts.len() as f64);
            hosts.into_iter().for_each(|host| {
                held.entry(host).or_default().iter_mut().zip(each).for_each(|(sum, part)| *sum += part)
            });
        })?;
        let samples = self.latest(Subject::Node)?;
        let mut table = Table::new([
            "node",
            "state",
            "cpus",
            "cpus_held",
            "cpus_busy",
            "gpus",
            "gpus_held",
            "memory_bytes",
            "memory_used_bytes",
        ]);
        for (group, host) in
            self.cluster.nodes.iter().flat_map(|group| group.hosts().into_iter().map(move |host| (group, host)))
        {
            let ([cpus, gpus], [all_cpus, all_gpus]) =
                (held.get(&host).copied().unwrap_or_default(), [group.cpus, group.cards()].map(i64::from));
            let (cpus, gpus) = ((cpus.round() as i64).min(all_cpus), (gpus.round() as i64).min(all_gpus));
            let state = if closed.contains(&host) {
                "closed"
            } else {
                ["idle", "mixed", "full"][usize::from(cpus > 0) + usize::from(cpus == all_cpus)]
            };
            let point = samples.get(&(host.clone(), None)).map(|(_, point)| *point).unwrap_or_default();
            table.rows.push(row![
                host,
                state,
                all_cpus,
                cpus,
                point.busy.get(),
                all_gpus,
                gpus,
                group.memory.0,
                point.memory_mib.size().map(|size| size.0)
            ]);
        }
        Ok(table)
    }

    fn gpus(&self) -> Result<Table> {
        let row = |(origin, point): (Origin, Point)| {
            let (busy, memory) =
                (point.busy.get().map(|percent| percent / 100.0), point.memory_mib.size().map(|size| size.0));
            row![origin.node, origin.gpu, origin.label, busy, memory, self.time(Some(point.time))]
        };
        let rows = self.latest(Subject::Gpu)?.into_values().map(row).collect();
        Ok(Table { rows, ..Table::new(["node", "gpu", "model", "utilization", "memory_used_bytes", "time"]) })
    }

    fn days(&self, period: Period) -> Result<Table> {
        let (zone, period) = (self.all.zone(), Period { end: period.end.min(self.now), ..period });
        let first = zone.date(period.start.max(period.end - Seconds::DAY * MOST_DAYS as i64));
        let whole = first
            .iter_days()
            .map_while(|day| Some(Period { start: zone.midnight(day), end: zone.midnight(day.succ_opt()?) }));
        let days: Vec<Period> = whole.take_while(|day| day.start < period.end).map(|day| day.within(period)).collect();
        let query = Query {
            by: vec![Key::Day],
            from: Some(period.start),
            to: Some(period.end),
            running_until: Some(self.now),
            only: Vec::new(),
        };
        let used = totals::by_keys(&self.all, std::slice::from_ref(&self.cluster), &People::default(), &query)?;
        let (waits, size) =
            (waits::by(&self.all, &self.cluster.name, &days, &[])?, hardware::capacity(&self.cluster.nodes));
        let row = |(place, day): (usize, &Period)| {
            let name = zone.date(day.start).to_string();
            let (used, mut waits) = (
                used.get(std::slice::from_ref(&name)).cloned().unwrap_or_default(),
                waits.get([place.to_string().as_str()]).cloned().unwrap_or_default(),
            );
            let part =
                |held: Option<f64>, of: &str| Some(held.unwrap_or(0.0) / (size.get(of)? * day.length().0) as f64);
            let [median, most] = [0.5, 0.9].map(|part| waits.quantile(part).map(|wait| wait.0));
            row![
                name,
                used.jobs,
                used.cpus.unwrap_or(0.0) / 3_600.0,
                part(used.cpus, tres::CPU),
                part(used.gpus, tres::GPU),
                median,
                most
            ]
        };
        let columns = [
            "day",
            "jobs",
            "cpu_hours",
            "cpu_utilization",
            "gpu_utilization",
            "median_wait_seconds",
            "ninth_decile_wait_seconds",
        ];
        Ok(Table { rows: days.iter().enumerate().map(row).collect(), ..Table::new(columns) })
    }

    fn shares(&self) -> Result<Table> {
        let row = |fairshare::ShareRow { standing, .. }| {
            let (key, level) = (&standing.association.key, standing.level_factor());
            let (user, factor) = (key.is_user().then_some(key.user.as_str()), key.is_user().then_some(standing.factor));
            row![
                key.account.as_str(),
                user,
                standing.association.shares.map(|shares| shares as f64),
                standing.norm_shares,
                standing.usage,
                level,
                factor
            ]
        };
        let rows = self
            .app
            .visible_shares(
                self.caller,
                fairshare::shares_at(&self.all, self.db, &self.cluster, self.now, Detail::default())?,
            )
            .rows
            .into_iter()
            .map(row)
            .collect();
        Ok(Table {
            rows,
            ..Table::new(["account", "user", "shares", "norm_shares", "decayed_usage", "level_fs", "fair_share"])
        })
    }

    /// In parts, in order of submission.
    fn jobs(&self, JobSearch { period, user, account, state, text }: JobSearch, reply: Sink<'_>) -> Result<()> {
        use Field::*;
        let examiner = Examiner::new(&self.cluster, self.all.zone(), self.now);
        let fields =
            examiner.fields().with(waits::FIELDS).with(FieldSet::of(&[JobId, JobName, User, Account, ReqCpus]));
        let id = text.as_deref().and_then(crate::model::JobId::parse_with_step).map(|(id, _)| id);
        let one_of = |field, word: Option<String>| word.map(|word| Test::OneOf(vec![field], vec![word]));
        let named = text.filter(|_| id.is_none()).map(|text| Test::Contains(JobName, vec![text]));
        let tests = [
            one_of(User, user),
            one_of(Account, account),
            one_of(State, state.map(|state| state.name().to_owned())),
            named,
        ];
        let selection = Selection {
            tests: tests.into_iter().flatten().collect(),
            jobs: id.iter().map(|id| crate::store::select::Wanted { id: id.clone(), step: None }).collect(),
            ..Selection::of(vec![self.cluster.name.clone()], if id.is_some() { Period::ALWAYS } else { period }, fields)
        };
        let columns = [
            ["job_id", "name", "user", "account", "partition", "state", "submitted", "wait_seconds"].as_slice(),
            &["elapsed_seconds", "cpus", "gpus", "memory_bytes", "cpu_efficiency", "mem_efficiency", "gpu_efficiency"],
        ];
        let row = |job: Record| {
            let case = examiner.case(&job, None).unwrap_or_default();
            let mut cells: Vec<Cell> = [JobId, JobName, User, Account, Partition, State]
                .into_iter()
                .map(|field| job.text(field).into())
                .collect();
            cells.extend(row![
                self.time(job.time(Submit)),
                waits::wait_of(&job).map(|wait| wait.0),
                case.seconds.0,
                case.asked.cpus.or(job.number(ReqCpus))
            ]);
            cells.extend(row![
                job.number(Gpus),
                job.number(AllocMem),
                case.cpu_efficiency(),
                case.memory_efficiency(),
                case.gpu_busy
            ]);
            cells
        };
        let own = Snapshot::open(&self.app.site, self.db, self.app.scope(self.db, self.caller)?)?;
        selection.run(&own, |jobs| {
            reply(Reply::Table(Table { rows: jobs.records().map(row).collect(), ..Table::new(columns.concat()) }))
        })
    }
}

impl App {
    pub(super) fn view(&self, db: &Connection, caller: &Caller, view: View, reply: Sink<'_>) -> Result<()> {
        let (now, zone) = (self.clock.now(), self.site.settings.timezone);
        let of = |cluster: Option<String>| -> Result<Viewer<'_>> {
            Ok(Viewer {
                app: self,
                db,
                caller,
                cluster: self.cluster(db, cluster.as_deref())?,
                all: Snapshot::open(&self.site, db, Scope::Everything)?,
                now,
            })
        };
        let table = match view {
            View::Jobs(cluster, search) => return of(cluster)?.jobs(search, reply),
            View::Nodes(_) | View::Gpus(_) if self.is_private("nodes") && !caller.reads_all() => Table::new(["node"]),
            View::Days(..) if self.hides_usage_from(caller) => Table::new(["day"]),
            View::Queue(cluster, user) => of(cluster)?.queue(user)?,
            View::Nodes(cluster) => of(cluster)?.nodes()?,
            View::Gpus(cluster) => of(cluster)?.gpus()?,
            View::Days(cluster, period) => of(cluster)?.days(period)?,
            View::Shares(cluster) => of(cluster)?.shares()?,
            View::Me => {
                let people = People::load(db, &self.site.settings.people)?;
                let (role, groups) =
                    (format!("{:?}", caller.role).to_lowercase(), self.groups_of(db, &people, caller)?.join(","));
                let rows = vec![row![
                    caller.user.as_str(),
                    people.name_of(&caller.user),
                    role,
                    groups,
                    self.cluster_names(db)?.join(",")
                ]];
                Table { rows, ..Table::new(["user", "name", "role", "groups", "clusters"]) }
            }
            View::Storage(user) => {
                let row = |place: crate::store::storage::Reading| {
                    let (bytes, files, fullness) = (
                        place.bytes,
                        place.files,
                        place.bytes.fraction().into_iter().chain(place.files.fraction()).reduce(f64::max),
                    );
                    row![
                        place.filesystem,
                        place.kind,
                        place.owner,
                        bytes.used,
                        bytes.quota,
                        files.used,
                        files.quota,
                        fullness,
                        zone.date(place.day).to_string()
                    ]
                };
                let columns = [
                    "filesystem",
                    "kind",
                    "owner",
                    "used_bytes",
                    "quota_bytes",
                    "files",
                    "files_quota",
                    "fullness",
                    "day",
                ];
                Table {
                    rows: self.storage(db, caller, user.as_deref(), now)?.into_iter().map(row).collect(),
                    ..Table::new(columns)
                }
            }
        };
        reply(Reply::Table(table))
    }
}
