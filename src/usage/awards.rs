//! How much of each award has been used, and where that is heading.

use std::collections::{BTreeSet, HashMap};

use chrono::{Datelike, NaiveDate};

use super::totals::{self, Key, Query, Totals, in_years};
use crate::db::Connection;
use crate::model::{Period, Result, Seconds, Summary, Timestamp};
use crate::site::awards::Award;
use crate::site::people::People;
use crate::site::{Cluster, accounts};
use crate::store::{Snapshot, storage};

/// One resource of an award.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub resource: &'static str,
    pub target: f64,
    pub used: Option<f64>,
    /// The part of the award's time that has passed, for what accrues over time.
    pub elapsed: Option<f64>,
}

pub const CORES: &str = "core-equivalent-years";

impl Progress {
    /// At the end of the award, at the mean rate so far.
    pub fn projected(self) -> Option<f64> {
        Some(self.used? / self.elapsed.filter(|elapsed| *elapsed > 0.0)?)
    }

    /// 1 is on course to use exactly the award.
    pub fn pace(self) -> Option<f64> {
        Some(self.projected()? / self.target)
    }

    pub fn is_spent(self) -> bool {
        self.elapsed.is_some() && self.used >= Some(self.target)
    }
}

#[derive(Clone)]
pub struct Standing {
    pub award: Award,
    /// The accounts whose usage counts: its own, and those below.
    pub accounts: Vec<String>,
    pub core_years: Option<f64>,
    pub resources: Vec<Progress>,
}

/// `all` is the usage of the award's accounts, and `of_cores` the part of it that counts against its cores.
fn progress(
    award: &Award,
    period: Period,
    now: Timestamp,
    [all, of_cores]: [&Totals; 2],
    stored: &[storage::Reading],
) -> Vec<Progress> {
    let elapsed = Some(((now - period.start).0 as f64 / period.length().0 as f64).clamp(0.0, 1.0));
    let places = || {
        stored.iter().filter(|reading| {
            reading.kind != storage::USER && award.covers(&reading.owner) && !reading.filesystem.contains("nearline")
        })
    };
    let on_disk = |amount: fn(&storage::Reading) -> Option<i64>| {
        places().filter_map(amount).map(|amount| amount as f64).reduce(|a, b| a + b)
    };
    let terabytes = |bytes: f64| bytes / 2_f64.powi(40);
    let resources = [
        (CORES, award.core_years, in_years(of_cores.core_equivalents), elapsed),
        ("rgu-years", award.rgu_years, in_years(all.rgu()), elapsed),
        ("gpu-years", award.gpu_years, in_years(all.gpus), elapsed),
        (
            "storage-tb",
            award.storage_bytes.map(|bytes| terabytes(bytes as f64)),
            on_disk(|reading| reading.bytes.used).map(terabytes),
            None,
        ),
        ("files", award.files.map(|files| files as f64), on_disk(|reading| reading.files.used), None),
        ("nearline-tb", award.nearline_bytes.map(|bytes| terabytes(bytes as f64)), None, None),
    ];
    resources
        .into_iter()
        .filter_map(|(resource, target, used, elapsed)| Some(Progress { resource, target: target?, used, elapsed }))
        .collect()
}

/// In one pass for all the awards: by month if none begins or ends within one, and else by day. Each has its first day.
fn used_by_account(
    snapshot: &Snapshot,
    cluster: &Cluster,
    awards: &[Award],
    now: Timestamp,
) -> Result<HashMap<String, Vec<(NaiveDate, Totals)>>> {
    let (edges, mut used) = (|| awards.iter().flat_map(|award| [award.start, award.end]), HashMap::<_, Vec<_>>::new());
    let Some((first, last)) = edges().min().zip(edges().max()) else { return Ok(used) };
    let (grain, rest_of_date) = if edges().all(|day| day.day() == 1) { (Key::Month, "-01") } else { (Key::Day, "") };
    let [from, to] = [first, last].map(|day| snapshot.zone().midnight(day));
    let query = Query {
        by: vec![Key::Account, grain],
        from: Some(from),
        to: Some(to.min(now + Seconds(1)).max(from)),
        running_until: Some(now),
        only: Vec::new(),
    };
    for (keys, totals) in totals::by_keys(snapshot, std::slice::from_ref(cluster), &People::default(), &query)? {
        let Ok([account, when]) = <[String; 2]>::try_from(keys) else { continue };
        used.entry(account).or_default().extend((when + rest_of_date).parse().ok().map(|day| (day, totals)));
    }
    Ok(used)
}

/// The awards must be the cluster's. Nothing after `now` counts, and running jobs count up to it.
pub fn standings(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    awards: Vec<Award>,
    now: Timestamp,
) -> Result<Vec<Standing>> {
    let parents: HashMap<String, String> = accounts::ever(db, &cluster.name)?
        .into_iter()
        .filter(|one| !one.key.is_user())
        .map(|one| (one.key.account, one.parent))
        .collect();
    let (stored, used) = (storage::latest(db)?, used_by_account(snapshot, cluster, &awards, now)?);
    // Each account, under every name by which an award could cover it.
    let mut covered = HashMap::<&str, BTreeSet<&String>>::new();
    for account in parents.keys().chain(used.keys()) {
        for above in std::iter::successors(Some(account), |below| parents.get(*below)).take(parents.len() + 1) {
            for name in [above, accounts::bare_name(above)] {
                covered.entry(name).or_default().insert(account);
            }
        }
    }
    let standing = |award: Award| {
        let (period, days) = (award.period(snapshot.zone()), award.start..award.end);
        let own = ["", "_cpu", "_gpu"].map(|suffix| format!("{}{suffix}", award.account));
        let below = covered.get(award.account.as_str()).into_iter().flatten().copied();
        let accounts =
            Vec::from_iter(BTreeSet::from_iter(own.iter().filter(|own| award.covers(own)).chain(below).cloned()));
        // The cores that come with GPUs are part of the GPUs' award.
        let (mut all, mut of_cores) = (Totals::zero(), Totals::zero());
        for (account, pieces) in accounts.iter().filter_map(|account| used.get_key_value(account)) {
            for (_, totals) in pieces.iter().filter(|(day, _)| days.contains(day)) {
                all.absorb(totals.clone());
                if !account.ends_with("_gpu") || award.account == *account {
                    of_cores.absorb(totals.clone());
                }
            }
        }
        let resources = progress(&award, period, now, [&all, &of_cores], &stored);
        Standing { award, accounts, core_years: in_years(of_cores.cores), resources }
    };
    Ok(awards.into_iter().map(standing).collect())
}
