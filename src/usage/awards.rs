//! How much of each award has been used, and where that is heading.

use std::collections::hash_map::{Entry, HashMap};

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
    let (stored, mut by_period) = (storage::latest(db)?, HashMap::new());
    let standing = |award: Award| {
        let period = award.period(snapshot.zone());
        let used = match by_period.entry(period) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let query = Query {
                    by: vec![Key::Account],
                    from: Some(period.start),
                    to: Some(period.end.min(now + Seconds(1)).max(period.start)),
                    running_until: Some(now),
                    only: Vec::new(),
                };
                place.insert(totals::by_keys(snapshot, std::slice::from_ref(cluster), &People::default(), &query)?)
            }
        };
        let covered = |account: &&String| {
            std::iter::successors(Some(*account), |below| parents.get(*below))
                .take(parents.len() + 1)
                .any(|one| award.covers(one))
        };
        let own = ["", "_cpu", "_gpu"].map(|suffix| format!("{}{suffix}", award.account));
        let mut accounts: Vec<String> =
            parents.keys().chain(used.keys().flatten()).chain(&own).filter(covered).cloned().collect();
        accounts.sort();
        accounts.dedup();
        // The cores that come with GPUs are part of the GPUs' award.
        let (mut all, mut of_cores) = (Totals::zero(), Totals::zero());
        for (account, totals) in
            accounts.iter().filter_map(|account| Some((account, used.get(std::slice::from_ref(account))?)))
        {
            all.absorb(totals.clone());
            if !account.ends_with("_gpu") || award.account == *account {
                of_cores.absorb(totals.clone());
            }
        }
        let resources = progress(&award, period, now, [&all, &of_cores], &stored);
        Ok(Standing { award, accounts, core_years: in_years(of_cores.cores), resources })
    };
    awards.into_iter().map(standing).collect()
}
