//! Our totals and fair-share beside `sreport`'s and `sshare`'s, with the likely cause of each difference.

use std::collections::BTreeMap;

use crate::app::App;
use crate::db::Connection;
use crate::fairshare::{self, Detail};
use crate::model::{Period, Result, Seconds, Table, Timestamp};
use crate::row;
use crate::site::people::People;
use crate::site::{Cluster, Scope};
use crate::slurm::Slurm;
use crate::slurm::config::Config;
use crate::store::Snapshot;
use crate::usage::totals::{self, Key, Query};

/// Slurm charges in ticks, which by default are five minutes apart.
const TICK: Seconds = Seconds(300);
const USAGE_TOLERANCE: f64 = 0.03;

fn hour(time: Timestamp) -> Timestamp {
    Timestamp(time.0 / 3_600 * 3_600)
}

/// With no period, the last seven days that Slurm has summed.
pub fn table(
    app: &App,
    db: &Connection,
    slurm: &Slurm,
    config: &Config,
    [from, to]: [Option<Timestamp>; 2],
) -> Result<Table> {
    let (cluster, now, snapshot): (&Cluster, _, _) =
        (&app.site.settings.clusters[0], app.clock.now(), Snapshot::open(&app.site, db, Scope::Everything)?);
    let end = hour(to.unwrap_or(now - Seconds::MINUTE * 10).min(now));
    let period = Period { start: hour(from.unwrap_or(end - Seconds::DAY * 7)).min(end - Seconds::HOUR), end };
    let mut table = Table::new(["measure", "account", "user", "ours", "slurms", "agrees", "cause"]);

    let query = Query {
        by: vec![Key::Account, Key::User],
        from: Some(period.start),
        to: Some(period.end),
        running_until: Some(now),
        only: Vec::new(),
    };
    let ours = totals::by_keys(&snapshot, std::slice::from_ref(cluster), &People::default(), &query)?;
    let mut used: BTreeMap<Vec<String>, [f64; 2]> =
        ours.into_iter().map(|(key, totals)| (key, [totals.cpus.unwrap_or(0.0), 0.0])).collect();
    for [account, user, seconds] in
        slurm.usage(&cluster.name, period)?.into_iter().filter(|[_, user, _]| !user.is_empty())
    {
        used.entry(vec![account, user]).or_default()[1] += seconds.parse::<f64>().unwrap_or(0.0);
    }
    for (key, [ours, slurms]) in used.into_iter().filter(|(_, both)| *both != [0.0; 2]) {
        let cause = match () {
            () if (ours - slurms).abs() <= 1.0 + 1e-4 * ours => None,
            () if ours > slurms => Some(
                "slurmdbd has not summed these hours yet, or summed them before a record arrived; `sacctmgr rollup` sums them again",
            ),
            () => Some(
                "slurmdbd has jobs that we lack or that never ended (`sacctmgr show runawayjobs`), has purged them, or counts unused reservations",
            ),
        };
        table.rows.push(row!["cpu_seconds", key[0].as_str(), key[1].as_str(), ours, slurms, cause.is_none(), cause]);
    }

    let at =
        |instant| fairshare::shares_at(&snapshot, db, cluster, instant, Detail::default()).map(|shares| shares.rows);
    let (current, before, slurms) = (at(now)?, at(now - TICK)?, slurm.shares()?);
    let find = |rows: &'_ [fairshare::ShareRow]| -> BTreeMap<(String, String), fairshare::Standing> {
        rows.iter()
            .map(|row| {
                (
                    (row.standing.association.key.account.clone(), row.standing.association.key.user.clone()),
                    row.standing.clone(),
                )
            })
            .collect()
    };
    let (current, before) = (find(&current), find(&before));
    let settings_differ = serde_json::to_value(&cluster.fairshare)? != serde_json::to_value(&config.cluster.fairshare)?;
    let shares_differ = slurms.iter().any(|[account, user, shares, ..]| {
        current
            .get(&(account.clone(), user.clone()))
            .zip(shares.parse().ok())
            .is_some_and(|(ours, shares)| ours.association.shares != Some(shares))
    });
    let (mut usage_differs, mut factors) = (false, Vec::new());
    for [account, user, _, usage, factor] in slurms.into_iter().filter(|[_, user, ..]| !user.is_empty()) {
        let (key, usage, factor) = ((account, user), usage.parse().unwrap_or(0.0), factor.parse().unwrap_or(0.0));
        let [ours, earlier] =
            [&current, &before].map(|standings| standings.get(&key).map_or(0.0, |standing| standing.usage));
        let is_between = usage >= ours.min(earlier) * (1.0 - USAGE_TOLERANCE) - 1.0
            && usage <= ours.max(earlier) * (1.0 + USAGE_TOLERANCE) + 1.0;
        let cause = match () {
            () if is_between => None,
            () if settings_differ => Some("the half-life, reset period or billing rule in our settings is not Slurm's"),
            () if usage < ours => Some(
                "Slurm's usage was reset or lost, its weights were lower then, or these records were loaded into slurmdbd afterwards",
            ),
            () => Some("Slurm's weights were higher then, it did not decay while it was down, or we lack some records"),
        };
        usage_differs |= (ours - usage).abs() > 1.0;
        table.rows.push(row!["decayed_usage", key.0.as_str(), key.1.as_str(), ours, usage, cause.is_none(), cause]);
        factors.push((current.get(&key).map_or(0.0, |standing| standing.factor), factor, key));
    }
    for (ours, slurms, (account, user)) in factors {
        let cause = match () {
            () if (ours - slurms).abs() < 0.005 => None,
            () if shares_differ => Some("awards set our shares, which Slurm gets only in the mode prioritize"),
            () if settings_differ => Some("the fair-share settings differ"),
            () if usage_differs => {
                Some("the decayed usage differs, if only because Slurm charges it once a PriorityCalcPeriod")
            }
            () => Some("the roster gives us users that Slurm lacks, or Slurm has yet to work its factors out"),
        };
        table.rows.push(row!["fair_share", account, user, ours, slurms, cause.is_none(), cause]);
    }
    Ok(table)
}
