//! Which account and quality of service a user's job runs under.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Policy, Refusal, Spec};
use crate::site::accounts::{Association, AssociationKey, Qos};
use crate::site::scheduling::AccountChoice;

const BAD_ACCOUNT: &str = "Invalid account or account/partition combination specified";
const USUAL_QOS: &str = "normal";

/// Places in the policy's list of associations.
pub(super) struct Members {
    by_key: HashMap<AssociationKey, usize>,
    by_user: HashMap<String, Vec<usize>>,
    pub top_association_priority: f64,
    pub top_qos_priority: f64,
}

pub(super) fn priority_in(options: &crate::site::accounts::Options) -> Option<f64> {
    options.get("priority")?.parse().ok()
}

pub(super) fn list<'a>(options: &'a crate::site::accounts::Options, key: &str) -> impl Iterator<Item = &'a str> {
    options.get(key).into_iter().flat_map(|list| list.split(',')).filter(|item| !item.is_empty())
}

impl Members {
    pub fn new(policy: &Policy) -> Self {
        let (mut by_key, mut by_user) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
        let associations = &policy.accounts.associations;
        for (index, Association { key, .. }) in associations.iter().enumerate() {
            by_key.insert(key.clone(), index);
            by_user.entry(key.user.clone()).or_default().push(index);
        }
        Self {
            by_key,
            by_user,
            top_association_priority: associations
                .iter()
                .filter_map(|one| priority_in(&one.options))
                .fold(0.0, f64::max),
            top_qos_priority: policy.qos.iter().filter_map(|qos| priority_in(&qos.options)).fold(0.0, f64::max),
        }
    }

    /// The user's association, if there is one, and the accounts above it, nearest first.
    pub fn chain<'a>(&self, policy: &'a Policy, spec: &Spec, partition: &str) -> Vec<&'a Association> {
        let find = |key: &AssociationKey| self.by_key.get(key).map(|&index| &policy.accounts.associations[index]);
        let key = AssociationKey::new(&spec.account, &spec.user);
        let own = find(&AssociationKey { partition: partition.to_owned(), ..key.clone() }).or_else(|| find(&key));
        let account = |name: &str| find(&AssociationKey::new(name, ""));
        let above = std::iter::successors(account(&spec.account), |below| account(&below.parent));
        own.into_iter().chain(above.take(self.by_key.len())).collect()
    }

    fn own<'a>(&self, policy: &'a Policy, user: &str) -> impl Iterator<Item = &'a Association> {
        self.by_user.get(user).into_iter().flatten().map(|&index| &policy.accounts.associations[index])
    }

    pub fn account(&self, policy: &Policy, spec: &Spec) -> Result<String, Refusal> {
        let settings = &policy.cluster.queue;
        let own: Vec<&Association> = self.own(policy, &spec.user).collect();
        let bare = |name: &str| bare(policy, name);
        let names: BTreeSet<String> = own.iter().map(|association| bare(&association.key.account)).collect();
        let choices = names.iter().map(|name| format!("--account={name}")).collect::<Vec<_>>().join(" or ");
        let default = || {
            let named =
                own.iter().find_map(|association| association.options.get("defaultaccount")).map(|name| bare(name));
            named.filter(|name| names.contains(name)).or_else(|| names.first().cloned())
        };
        let chosen = match settings.choose_account {
            _ if !spec.account.is_empty() => Some(bare(&spec.account.to_lowercase())),
            AccountChoice::Only if names.len() > 1 => {
                return Err(Refusal::new(BAD_ACCOUNT, format!("you have several accounts; name one with {choices}")));
            }
            AccountChoice::Award => default()
                .filter(|name| settings.is_award(name))
                .or_else(|| names.iter().find(|name| settings.is_award(name)).cloned())
                .or_else(default),
            _ => default(),
        };
        let chosen = chosen.unwrap_or_else(|| spec.user.clone());
        let suffixed = format!("{chosen}_{}", if spec.need.gpus.is_some() { "gpu" } else { "cpu" });
        let has = |name: &str| own.iter().any(|association| association.key.account == name);
        match (has(&chosen), settings.account_suffixes) {
            (_, true) if has(&suffixed) => Ok(suffixed),
            (true, _) => Ok(chosen),
            (_, true) if !policy.accounts.complete => Ok(suffixed),
            _ if !policy.accounts.complete => Ok(chosen),
            _ if own.is_empty() => {
                Err(Refusal::new(BAD_ACCOUNT, format!("{} has no account; ask the staff for one", spec.user)))
            }
            _ if names.contains(&chosen) => {
                Err(Refusal::new(BAD_ACCOUNT, format!("you are not in {suffixed}; ask the staff")))
            }
            _ => Err(Refusal::new(BAD_ACCOUNT, format!("you are not in the account {chosen}; use {choices}"))),
        }
    }

    /// Closed accounts, and roles that await approval, submit nothing, and nobody runs up a stranger's bill.
    pub fn check_bars(&self, policy: &Policy, spec: &Spec) -> Result<(), Refusal> {
        let (bars, Spec { user, account, .. }) = (&policy.accounts.bars, spec);
        if let Some(reason) = bars.against(user, account) {
            return Err(Refusal::new(BAD_ACCOUNT, reason));
        }
        let is_placed = || self.own(policy, user).any(|own| bare(policy, &own.key.account) == bare(policy, account));
        bars.unwilling_payer(user, account).filter(|_| !is_placed()).map_or(Ok(()), |pi| {
            let help = format!("{pi} pays for {account}; ask to join their group with `coreyear members join {pi}`");
            Err(Refusal::new(BAD_ACCOUNT, help))
        })
    }

    pub fn refuse_partition(spec: &Spec, partition: &str) -> Refusal {
        let help =
            format!("{} may not use partition {partition} under account {}; name another", spec.user, spec.account);
        Refusal::new(BAD_ACCOUNT, help)
    }
}

/// The QOS named, or the default, if the association may use it.
pub(super) fn qos(policy: &Policy, chain: &[&Association], named: &str) -> Result<String, Refusal> {
    let mut allowed: Option<BTreeSet<&str>> = None;
    for association in chain.iter().rev() {
        let changes: Vec<&str> = list(&association.options, "qos").collect();
        if changes.iter().any(|change| !change.starts_with(['+', '-'])) {
            allowed = Some(BTreeSet::new());
        }
        for change in changes {
            let allowed = allowed.get_or_insert_with(|| BTreeSet::from([USUAL_QOS]));
            match change.strip_prefix('-') {
                Some(name) => allowed.remove(name),
                None => allowed.insert(change.trim_start_matches('+')),
            };
        }
    }
    let allowed = allowed.unwrap_or_else(|| {
        let open = policy.qos.iter().filter(|_| !policy.accounts.complete).map(|qos| qos.name.as_str());
        open.chain([USUAL_QOS]).collect()
    });
    let default = chain.iter().find_map(|association| list(&association.options, "defaultqos").next());
    let only = allowed.first().copied().filter(|_| allowed.len() == 1);
    let name = if named.is_empty() { default.or(only).unwrap_or(USUAL_QOS).to_owned() } else { named.to_lowercase() };
    if allowed.contains(name.as_str()) {
        return Ok(name);
    }
    let help = format!("you may not use the QOS {name}; use {}", Vec::from_iter(allowed).join(" or "));
    Err(Refusal::new("Invalid qos specification", help))
}

pub(super) fn find_qos<'a>(policy: &'a Policy, name: &str) -> Option<&'a Qos> {
    policy.qos.iter().find(|qos| qos.name == name)
}

impl super::Scheduler {
    /// The accounts that a user may name: where the tree is open to all, their own name too.
    pub fn accounts_of(&self, user: &str) -> Vec<String> {
        let own = self.members.own(&self.policy, user).map(|association| bare(&self.policy, &association.key.account));
        let used = self
            .numbers(Some(user), Default::default())
            .filter_map(|number| Some(self.job(number)?.spec.account.clone()));
        let open = used.chain([user.to_owned()]).filter(|_| !self.policy.accounts.complete);
        Vec::from_iter(own.chain(open).collect::<BTreeSet<_>>())
    }
}

/// An account's name as users write it.
fn bare(policy: &Policy, name: &str) -> String {
    if policy.cluster.queue.account_suffixes { crate::site::accounts::bare_name(name) } else { name }.to_owned()
}
