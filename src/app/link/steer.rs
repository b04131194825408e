//! `prioritize`: the changes that make Slurm's order ours, and its tree follow the awards and the roster.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::picture::Picture;
use crate::db::Connection;
use crate::fairshare::{self, Detail};
use crate::model::{Result, State, tres};
use crate::outreach::hints;
use crate::scheduler::priority::Factors;
use crate::site::accounts::{self, Association};
use crate::site::people::People;
use crate::site::scheduling::CpuOnlyJobs;
use crate::site::slurm_link::SlurmLink;
use crate::site::{Cluster, Scope, Site, tree};
use crate::slurm::changes::{Change, InForce, Lever, is_plain_name};
use crate::store::Snapshot;

/// A lever that someone else has moved is theirs. Gives the change that would make it `wanted`, or with `None`, what
/// it was before we first moved it.
fn pull(
    held: &InForce,
    lever: Lever,
    target: String,
    now: String,
    wanted: Option<String>,
    why: &str,
) -> Option<Change> {
    let own = held.get(&(lever, target.clone()));
    match (own, wanted) {
        (Some(own), _) if !own.ours.contains(&now) && own.original != now => None,
        (_, Some(wanted)) => (wanted != now).then(|| Change::new(lever, target, now, wanted, why)),
        (own, None) => own.map(|own| Change::new(lever, target, now, &own.original, "put back").undoing()),
    }
}

/// Our priority less Slurm's, so that what both count is counted once. With `is_on` false, clears them. The largest first.
pub fn site_factors(
    site: &Site,
    db: &Connection,
    picture: &Picture,
    settings: &SlurmLink,
    held: &InForce,
    is_on: bool,
) -> Result<Vec<Change>> {
    let (cluster, slurms) = (&picture.cluster, &picture.config.cluster.priority);
    let mut factors = HashMap::new();
    if is_on && !picture.priorities.is_empty() {
        let shares = fairshare::shares_at(
            &Snapshot::open(site, db, Scope::Everything)?,
            db,
            &site.settings.clusters[0],
            picture.taken,
            Detail::default(),
        )?;
        factors.extend(shares.rows.into_iter().map(|row| (row.standing.association.key, row.standing.factor)));
    }
    let step =
        (settings.site_factor_step * f64::from(cluster.priority.fairshare.max(slurms.fairshare))).round().max(1.0);
    let (mut changes, mut spared) = (BTreeMap::new(), HashSet::new());
    for row in picture.rows.iter().filter(|row| row.state() == State::Pending) {
        let (target, priority) = (row.submission().to_string(), picture.priorities.get(&row.number()));
        let own = held.get(&(Lever::SiteFactor, target.clone()));
        // A job that is held or put off has no factors to show, but keeps the one that we gave it.
        let Some(priority) = priority else {
            changes.extend(own.filter(|_| !is_on).map(|own| {
                (
                    row.submission(),
                    (0, Change::new(Lever::SiteFactor, &target, &own.ours[0], &own.original, "put back").undoing()),
                )
            }));
            continue;
        };
        let theirs = picture.factors(priority);
        // A priority that an administrator has set has no factors either, and is left as it is.
        let unweighted = 1 + priority.site.max(0) - row.nice.parse::<i64>().unwrap_or(0).min(0);
        let is_pinned = theirs.points(slurms) == 0.0 && (slurms.job_size > 0 || priority.priority > unweighted);
        if is_pinned || priority.site != 0 && own.is_none() {
            spared.insert(row.submission());
            continue;
        }
        let key = accounts::AssociationKey::new(&row.account, &row.user);
        let by_partition = accounts::AssociationKey { partition: priority.partition.clone(), ..key.clone() };
        let fairshare = factors.get(&by_partition).or(factors.get(&key)).copied().unwrap_or(theirs.fairshare);
        let goes_last = cluster
            .partition(&priority.partition)
            .is_some_and(|partition| partition.cpu_only_jobs != CpuOnlyJobs::Equal)
            && !row.tres.contains(tres::GPU);
        let penalty = if is_on { hints::penalty(db, cluster, &row.user)? } else { 0 };
        let ours = if goes_last {
            0.0
        } else {
            Factors { fairshare, ..theirs.clone() }.points(&cluster.priority) - f64::from(penalty)
        };
        let (most, gap) = (f64::from(settings.max_site_factor), ours - theirs.points(slurms));
        let wanted = ((gap / step).round() * step).clamp(-most, most) as i64;
        // Within a step of what it has, nothing is sent, so drift across a rounding edge costs nothing.
        let is_near = (gap.clamp(-most, most) - priority.site as f64).abs() < step;
        let why = if goes_last {
            "CPU-only jobs go last here".to_owned()
        } else {
            let (points, factor) = (theirs.points(slurms), theirs.fairshare);
            format!("{ours:.0} points at fair-share {fairshare:.3}, for Slurm's {points:.0} at {factor:.3}")
        };
        let change = pull(
            held,
            Lever::SiteFactor,
            target,
            priority.site.to_string(),
            is_on.then(|| if is_near { priority.site } else { wanted }.to_string()),
            &why,
        );
        changes.extend(change.map(|change| (row.submission(), ((wanted - priority.site).abs(), change))));
    }
    let mut changes: Vec<(i64, Change)> =
        changes.into_iter().filter(|(job, _)| !spared.contains(job)).map(|(_, change)| change).collect();
    changes.sort_by_key(|(gap, _)| std::cmp::Reverse(*gap));
    Ok(changes.into_iter().map(|(_, change)| change).collect())
}

/// With `is_on` false, what would put the tree back.
pub fn tree_changes(
    site: &Site,
    db: &Connection,
    cluster: &Cluster,
    picture: &Picture,
    held: &InForce,
    is_on: bool,
) -> Result<Vec<Change>> {
    let (now, people) = (picture.taken, People::load(db, &site.settings.people)?);
    let (slurms, mut ours) =
        (accounts::at(db, &cluster.name, now)?.associations, tree::at(db, &site.settings, cluster, now)?);
    ours.targets.set_shares(&mut ours.associations);
    let (known, today): (HashMap<_, &Association>, _) =
        (slurms.iter().map(|one| (&one.key, one)).collect(), site.settings.timezone.date(now));
    let mut changes = Vec::new();
    for wanted in ours.associations.iter().filter(|one| one.key.partition.is_empty() && is_plain_name(&one.key.account))
    {
        let (key, slurms) = (&wanted.key, known.get(&wanted.key));
        let place = format!("{}/{}", key.account, key.user);
        changes.extend(match slurms {
            Some(slurms) if !key.is_user() => {
                let (has_awards, shares) = (ours.targets != Default::default(), |one: &Association| {
                    one.shares.map_or("parent".to_owned(), |shares| shares.to_string())
                });
                pull(
                    held,
                    Lever::Shares,
                    key.account.clone(),
                    shares(slurms),
                    (is_on && has_awards).then(|| shares(wanted)),
                    "in proportion to the awards",
                )
            }
            _ if !is_plain_name(&key.user) => None,
            None => (is_on && !held.contains_key(&(Lever::Association, place.clone())))
                .then(|| Change::new(Lever::Association, place, "no", "yes", "the role is in the roster")),
            // Deleting an association would take its jobs with it.
            Some(_) if !is_on && held.contains_key(&(Lever::Association, place.clone())) => {
                let has_jobs = picture.rows.iter().any(|row| {
                    (&row.user, &row.account) == (&key.user, &key.account)
                        && row.state().phase() != crate::model::Phase::Finished
                });
                (!has_jobs).then(|| Change::new(Lever::Association, place, "yes", "no", "put back").undoing())
            }
            Some(slurms) => {
                let is_closed = is_on && people.members.get(&key.user).is_some_and(|member| member.is_closed_on(today));
                let limit = slurms.options.get("maxsubmit").cloned().unwrap_or("-1".to_owned());
                pull(
                    held,
                    Lever::MaxSubmitJobs,
                    place,
                    limit,
                    is_closed.then(|| "0".to_owned()),
                    "the account is closed",
                )
            }
        });
    }
    Ok(changes)
}
