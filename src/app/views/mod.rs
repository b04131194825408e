//! Tables that the portal and the API show, and that the commands have their own layouts for.

mod present;

use serde::{Deserialize, Serialize};

use super::{App, JobSearch, Reply, Sink};
use crate::db::Connection;
use crate::fairshare::{self, Detail, ShareRow};
use crate::model::{Period, Result, Seconds, Table, Timestamp, tres};
use crate::row;
use crate::site::people::People;
use crate::site::{Caller, Cluster, Scope, hardware};
use crate::store::Snapshot;
use crate::store::storage::Reading;
use crate::usage::totals::{self, Key, Query};
use crate::usage::waits;

const MOST_DAYS: usize = 3_660;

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
            let used = used.get(std::slice::from_ref(&name)).cloned().unwrap_or_default();
            let mut waits = waits.get([place.to_string().as_str()]).cloned().unwrap_or_default();
            let part =
                |held: Option<f64>, of: &str| Some(held.unwrap_or(0.0) / (size.get(of)? * day.length().0) as f64);
            let [median, most] = [0.5, 0.9].map(|part| waits.quantile(part).map(|wait| wait.0));
            let hours = used.cpus.unwrap_or(0.0) / 3_600.0;
            row![name, used.jobs, hours, part(used.cpus, tres::CPU), part(used.gpus, tres::GPU), median, most]
        };
        let columns =
            "day jobs cpu_hours cpu_utilization gpu_utilization median_wait_seconds ninth_decile_wait_seconds";
        Ok(Table { rows: days.iter().enumerate().map(row).collect(), ..Table::new(columns.split(' ')) })
    }

    fn shares(&self) -> Result<Table> {
        let row = |ShareRow { standing, .. }| {
            let (key, shares) = (&standing.association.key, standing.association.shares.map(f64::from));
            let (user, factor) = key.is_user().then_some((key.user.as_str(), standing.factor)).unzip();
            row![
                key.account.as_str(),
                user,
                shares,
                standing.norm_shares,
                standing.usage,
                standing.level_factor(),
                factor
            ]
        };
        let all = fairshare::shares_at(&self.all, self.db, &self.cluster, self.now, Detail::default())?;
        let rows = self.app.visible_shares(self.caller, all).rows.into_iter().map(row).collect();
        let columns = ["account", "user", "shares", "norm_shares", "decayed_usage", "level_fs", "fair_share"];
        Ok(Table { rows, ..Table::new(columns) })
    }
}

impl App {
    fn me(&self, db: &Connection, caller: &Caller) -> Result<Table> {
        let people = People::load(db, &self.site.settings.people)?;
        let (user, role) = (caller.user.as_str(), format!("{:?}", caller.role).to_lowercase());
        let (groups, clusters) = (self.groups_of(db, &people, caller)?, self.cluster_names(db)?);
        let rows = vec![row![user, people.name_of(user), role, groups.join(","), clusters.join(",")]];
        Ok(Table { rows, ..Table::new(["user", "name", "role", "groups", "clusters"]) })
    }

    fn storage_table(&self, readings: Vec<Reading>) -> Table {
        let row = |Reading { day, filesystem, kind, owner, bytes, files, .. }| {
            let fullness = bytes.fraction().into_iter().chain(files.fraction()).reduce(f64::max);
            let day = self.site.settings.timezone.date(day).to_string();
            row![filesystem, kind, owner, bytes.used, bytes.quota, files.used, files.quota, fullness, day]
        };
        let columns = "filesystem kind owner used_bytes quota_bytes files files_quota fullness day";
        Table { rows: readings.into_iter().map(row).collect(), ..Table::new(columns.split(' ')) }
    }

    pub(super) fn view(&self, db: &Connection, caller: &Caller, view: View, reply: Sink<'_>) -> Result<()> {
        let now = self.clock.now();
        let of = |cluster: Option<String>| -> Result<Viewer<'_>> {
            let cluster = self.cluster(db, cluster.as_deref())?;
            Ok(Viewer { app: self, db, caller, cluster, all: Snapshot::open(&self.site, db, Scope::Everything)?, now })
        };
        let table = match view {
            View::Jobs(cluster, search) => return self.search_jobs(db, caller, cluster.as_deref(), search, reply),
            View::Nodes(_) | View::Gpus(_) if self.is_private("nodes") && !caller.reads_all() => Table::new(["node"]),
            View::Days(..) if self.hides_usage_from(caller) => Table::new(["day"]),
            View::Queue(cluster, user) => of(cluster)?.queue(user)?,
            View::Nodes(cluster) => of(cluster)?.nodes()?,
            View::Gpus(cluster) => of(cluster)?.gpus()?,
            View::Days(cluster, period) => of(cluster)?.days(period)?,
            View::Shares(cluster) => of(cluster)?.shares()?,
            View::Me => self.me(db, caller)?,
            View::Storage(user) => self.storage_table(self.storage(db, caller, user.as_deref(), now)?),
        };
        reply(Reply::Table(table))
    }
}
