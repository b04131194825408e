//! The account tree as it holds on a day: with the roles of the roster, and with shares set by awards.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use chrono::NaiveDate;

use super::accounts::{self, Accounts, Association, AssociationKey, ROOT};
use super::people::People;
use super::{Cluster, Settings, awards};
use crate::db::Connection;
use crate::model::{Result, Timestamp};

/// A target of one core all year is this many shares.
const SHARES_PER_CORE: f64 = 1_000.0;
/// The cores that an RGU weighs as, at a site with no `rgu_bundle`.
const CORES_PER_RGU: f64 = 3.0;

/// Who may not submit, each with the reason.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bars {
    /// By user and account; an empty account is all of them.
    reasons: BTreeMap<(String, String), String>,
    /// If only members may submit, who they are.
    members: Option<HashSet<String>>,
    /// For a tree that lets anyone name any account, and on which day.
    roster: Option<(Arc<People>, NaiveDate)>,
}

impl Bars {
    /// The PI in the roster whose account this is, if the user has no approved role under them.
    pub fn unwilling_payer<'a>(&'a self, user: &str, account: &'a str) -> Option<&'a str> {
        let (people, day) = self.roster.as_ref()?;
        let pi = people.owner_of(account).filter(|pi| *pi != user && people.members.contains_key(*pi))?;
        let term = people.members.get(user).and_then(|member| member.term_on(*day));
        let mut roles = term.into_iter().flat_map(|term| &term.sponsors);
        (!roles.any(|role| role.pi == pi && people.is_approved(role))).then_some(pi)
    }

    pub fn against(&self, user: &str, account: &str) -> Option<&str> {
        let stranger = self
            .members
            .as_ref()
            .is_some_and(|members| !members.contains(user))
            .then_some("you are not in the roster; ask the staff for an account");
        stranger.or_else(|| {
            ["", account]
                .into_iter()
                .find_map(|account| self.reasons.get(&(user.to_owned(), account.to_owned())))
                .map(String::as_str)
        })
    }
}

/// The awards in force, in cores: first those of CPUs, then those of GPUs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Targets {
    awarded: BTreeMap<String, [f64; 2]>,
    capacity: [f64; 2],
}

impl Targets {
    /// Gives each awarded account shares in proportion to its award. The other accounts that hold users share equally
    /// what is left of the cluster, and an account of accounts has the sum of theirs.
    pub fn set_shares(&self, associations: &mut [Association]) {
        if self.awarded.is_empty() {
            return;
        }
        let accounts = || associations.iter().filter(|one| !one.key.is_user() && one.key.account != ROOT);
        let parents: HashMap<&str, &str> =
            accounts().map(|one| (one.key.account.as_str(), one.parent.as_str())).collect();
        let above = |account: &str| {
            let own = parents.get_key_value(account).map(|(own, _)| *own);
            std::iter::successors(own, |below| parents.get(below).copied()).take(parents.len() + 1)
        };
        let pool = |account: &str| usize::from(account.ends_with("_gpu"));
        let award = |account: &str| match self.awarded.get(account) {
            Some([cpus, gpus]) => Some(cpus + gpus),
            None => self
                .awarded
                .get(accounts::bare_name(account))
                .map(|both| both[pool(account)])
                .filter(|cores| *cores > 0.0),
        };
        let branches: HashSet<&str> = parents.values().copied().collect();
        let is_default =
            |account: &&str| !branches.contains(*account) && above(account).all(|one| award(one).is_none());
        let mut targets: Vec<(&str, f64)> =
            parents.keys().filter_map(|account| Some((*account, award(account)?))).collect();
        let defaults: Vec<&str> = parents.keys().copied().filter(is_default).collect();
        let splits_pools = parents.keys().any(|account| pool(account) == 1);
        let left = [0, 1].map(|kind| {
            let capacity = if splits_pools { self.capacity[kind] } else { self.capacity.iter().sum() };
            let taken: f64 = targets.iter().filter(|(account, _)| pool(account) == kind).map(|(_, cores)| cores).sum();
            (capacity - taken) / defaults.iter().filter(|account| pool(account) == kind).count().max(1) as f64
        });
        targets.extend(defaults.iter().map(|account| (*account, left[pool(account)])));
        let mut shares = HashMap::<String, u32>::new();
        for (account, cores) in targets {
            // An account that is left nothing still has a place in the queue.
            let own = ((cores * SHARES_PER_CORE).round() as u32).max(1);
            for holder in
                above(account).enumerate().take_while(|(level, holder)| *level == 0 || award(holder).is_none())
            {
                let sum = shares.entry(holder.1.to_owned()).or_default();
                *sum = sum.saturating_add(own);
            }
        }
        for association in
            associations.iter_mut().filter(|one| !one.key.is_user() && one.key.account != ROOT && one.shares.is_some())
        {
            association.shares = shares.get(&association.key.account).copied().or(association.shares);
        }
    }
}

fn targets(db: &Connection, settings: &Settings, cluster: &Cluster, instant: Timestamp) -> Result<Targets> {
    let cores_per_rgu = cluster.measures.rgu_bundle.map_or(CORES_PER_RGU, |bundle| bundle.cores);
    let mut targets = Targets::default();
    for award in awards::all(db)?
        .iter()
        .filter(|award| award.cluster == cluster.name && award.period(settings.timezone).contains(instant))
    {
        let rates = [award.core_years, award.rgu_years.map(|rgu| rgu * cores_per_rgu)]
            .map(|cores| cores.unwrap_or(0.0) / award.years());
        if rates != [0.0; 2] {
            targets
                .awarded
                .entry(award.account.clone())
                .or_default()
                .iter_mut()
                .zip(rates)
                .for_each(|(sum, rate)| *sum += rate);
        }
    }
    for group in cluster.nodes.iter().filter(|_| !targets.awarded.is_empty()) {
        let rgu: f64 = group
            .gpus
            .iter()
            .filter_map(|(model, cards)| Some(cluster.measures.rgu_of(model)? * f64::from(*cards)))
            .sum();
        let (kind, cores) = if rgu > 0.0 { (1, rgu * cores_per_rgu) } else { (0, group.cores()) };
        targets.capacity[kind] += cores * group.hosts().len() as f64;
    }
    Ok(targets)
}

/// An approved role gives a place in each of the PI's accounts, and one that awaits approval bars them.
fn add_roles(tree: &mut Accounts, people: &People, day: NaiveDate) {
    let mut owned = HashMap::<&str, Vec<&str>>::new();
    for account in tree.associations.iter().filter(|one| !one.key.is_user()).map(|one| one.key.account.as_str()) {
        people.owner_of(account).into_iter().for_each(|pi| owned.entry(pi).or_default().push(account));
    }
    let placed: HashSet<(&str, &str)> =
        tree.associations.iter().map(|one| (one.key.account.as_str(), one.key.user.as_str())).collect();
    let (mut places, mut bars) = (
        Vec::new(),
        Bars {
            members: people.rules.members_only.then(|| people.members.keys().cloned().collect()),
            ..Bars::default()
        },
    );
    for (user, member) in &people.members {
        let barred = people.bar(member, day);
        let roles = member.term_on(day).filter(|_| barred.is_none()).into_iter().flat_map(|term| &term.sponsors);
        let own = barred.is_none().then_some((user.as_str(), None));
        for (pi, bar) in roles.map(|role| (role.pi.as_str(), people.bar_in(member, role, day))).chain(own) {
            let accounts = owned.get(pi).map_or(&[][..], Vec::as_slice);
            if let Some(why) = bar {
                bars.reasons
                    .extend(accounts.iter().map(|account| ((user.clone(), (*account).to_owned()), why.clone())));
            } else if !accounts.iter().any(|account| placed.contains(&(*account, user.as_str()))) {
                places.extend(accounts.iter().map(|account| Association::plain(AssociationKey::new(account, user))));
            }
        }
        bars.reasons.extend(barred.map(|reason| ((user.clone(), String::new()), reason)));
    }
    tree.associations.extend(places);
    tree.bars = bars;
}

pub fn at(db: &Connection, settings: &Settings, cluster: &Cluster, instant: Timestamp) -> Result<Accounts> {
    let mut tree = accounts::at(db, &cluster.name, instant)?;
    tree.targets = targets(db, settings, cluster, instant)?;
    if !tree.complete {
        let known: HashSet<&str> = tree
            .associations
            .iter()
            .flat_map(|one| [one.key.account.as_str(), accounts::bare_name(&one.key.account)])
            .collect();
        let suffixes: &[&str] = if cluster.queue.account_suffixes { &["_cpu", "_gpu"] } else { &[""] };
        let names = tree
            .targets
            .awarded
            .keys()
            .filter(|account| !known.contains(account.as_str()))
            .flat_map(|account| suffixes.iter().map(move |suffix| format!("{account}{suffix}")));
        let awarded: Vec<_> = names.map(|account| Association::plain(AssociationKey::new(&account, ""))).collect();
        tree.associations.extend(awarded);
    }
    let (people, day) = (People::load(db, &settings.people)?, settings.timezone.date(instant));
    add_roles(&mut tree, &people, day);
    tree.bars.roster = (!tree.complete).then(|| (Arc::new(people), day));
    Ok(tree)
}
