//! The share tree, under Fair Tree, the classic algorithm or the depth-oblivious one.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::Summary;
use crate::site::accounts::{Accounts, Association, AssociationKey, ROOT};
use crate::site::settings::{Algorithm, Fairshare};

/// An association's place and figures, under the names that `sshare` gives them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub association: Association,
    pub depth: usize,
    /// The position of the account above. The root is its own.
    pub above: usize,
    /// The position of the nearest account above that has shares of its own, among whose children this competes.
    pub competes_in: usize,
    pub usage: f64,
    /// Its part of its competitors' shares.
    pub level_shares: f64,
    pub norm_shares: f64,
    pub norm_usage: f64,
    pub effective_usage: f64,
    pub factor: f64,
}

impl Standing {
    /// Fair Tree's measure: above 1 is under-served.
    pub fn level_factor(&self) -> f64 {
        match self.association.shares {
            None => f64::INFINITY,
            Some(_) if self.level_shares == 0.0 => 0.0,
            Some(_) => self.level_shares / self.effective_usage,
        }
    }
}

/// In the order that `sshare` prints: depth first, users before accounts, by name.
#[derive(Clone, Debug)]
pub struct ShareTree {
    pub standings: Vec<Standing>,
    positions: HashMap<AssociationKey, usize>,
    /// For each account with shares, those that compete in it.
    competitors: Vec<Vec<usize>>,
    settings: Fairshare,
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl ShareTree {
    /// Unless the tree is complete, anyone in `usage` that it lacks joins it with one share.
    pub fn new(accounts: Accounts, usage: &[(AssociationKey, f64)], settings: &Fairshare) -> Self {
        let mut associations = accounts.associations;
        let newcomers = usage.iter().filter(|(key, _)| !accounts.complete && !key.account.is_empty());
        let newcomers = newcomers
            .flat_map(|(key, _)| [AssociationKey::new(&key.account, ""), AssociationKey::new(&key.account, &key.user)]);
        associations.extend(newcomers.chain([AssociationKey::new(ROOT, "")]).map(Association::plain));
        // The sort is stable, so a real association is kept over a newcomer.
        associations.sort_by(|a, b| (!a.key.is_user(), &a.key).cmp(&(!b.key.is_user(), &b.key)));
        associations.dedup_by(|later, earlier| later.key == earlier.key);
        accounts.targets.set_shares(&mut associations);
        let mut below: HashMap<String, Vec<Association>> = HashMap::default();
        for association in associations {
            below.entry(association.parent.clone()).or_default().push(association);
        }

        let mut tree = Self {
            standings: Vec::new(),
            positions: HashMap::default(),
            competitors: Vec::new(),
            settings: settings.clone(),
        };
        let mut next: Vec<(usize, Association)> =
            below.remove("").into_iter().flatten().take(1).map(|root| (0, root)).collect();
        while let Some((above, association)) = next.pop() {
            let position = tree.standings.len();
            if !association.key.is_user() {
                next.extend(
                    below.remove(&association.key.account).into_iter().flatten().rev().map(|child| (position, child)),
                );
            }
            let parent = tree.standings.get(above);
            let depth = parent.map_or(0, |parent| parent.depth + 1);
            let competes_in =
                parent.filter(|parent| parent.association.shares.is_none()).map_or(above, |parent| parent.competes_in);
            tree.competitors.push(Vec::new());
            if position > 0 && (association.shares.is_some() || association.key.is_user()) {
                tree.competitors[competes_in].push(position);
            }
            tree.positions.insert(association.key.clone(), position);
            let (usage, level_shares, norm_shares, norm_usage, effective_usage, factor) = Default::default();
            tree.standings.push(Standing {
                association,
                depth,
                above,
                competes_in,
                usage,
                level_shares,
                norm_shares,
                norm_usage,
                effective_usage,
                factor,
            });
        }
        tree.evaluate(usage);
        tree
    }

    /// The association that jobs with this key are charged to: the one for the partition, or else the user's.
    pub fn position(&self, key: &AssociationKey) -> Option<usize> {
        self.positions.get(key).or_else(|| self.positions.get(&AssociationKey::new(&key.account, &key.user))).copied()
    }

    /// The fair-share factor, from 0 to 1.
    pub fn factor(&self, key: &AssociationKey) -> Option<f64> {
        self.position(key).map(|position| self.standings[position].factor)
    }

    /// Adds each association's amount to those of all the accounts above it.
    pub fn roll_up<T: Clone + Summary>(&self, amounts: &mut [T]) {
        for (position, standing) in self.standings.iter().enumerate().skip(1).rev() {
            let own = amounts[position].clone();
            amounts[standing.above].absorb(own);
        }
    }

    /// Works out every figure again. As in Slurm, the usage of an association that no longer exists is forgotten.
    pub fn evaluate(&mut self, usage: &[(AssociationKey, f64)]) {
        let mut amounts = vec![0.0; self.standings.len()];
        for (key, amount) in usage {
            self.position(key).into_iter().for_each(|position| amounts[position] += amount);
        }
        self.evaluate_by_position(amounts);
    }

    pub fn evaluate_by_position(&mut self, mut amounts: Vec<f64>) {
        self.roll_up(&mut amounts);
        let with_shares = |members: &'_ Vec<usize>, of: &dyn Fn(usize, u32) -> f64| -> f64 {
            members.iter().filter_map(|member| Some(of(*member, self.standings[*member].association.shares?))).sum()
        };
        let shares_in: Vec<f64> =
            self.competitors.iter().map(|members| with_shares(members, &|_, shares| shares.into())).collect();
        let usage_in: Vec<f64> =
            self.competitors.iter().map(|members| with_shares(members, &|member, _| amounts[member])).collect();
        let algorithm = self.settings.algorithm;
        for position in 0..self.standings.len() {
            let (level, shares) = (self.standings[position].competes_in, self.standings[position].association.shares);
            let (level_norm_shares, level_effective) =
                (self.standings[level].norm_shares, self.standings[level].effective_usage);
            let level_shares = shares.map_or(0.0, |shares| ratio(shares.into(), shares_in[level]));
            let norm_usage = ratio(amounts[position], amounts[0]);
            let norm_shares = match algorithm {
                _ if position == 0 => f64::from(algorithm != Algorithm::FairTree),
                _ if shares.is_none() => level_norm_shares,
                Algorithm::FairTree => level_shares,
                _ => level_shares * level_norm_shares,
            };
            let effective_usage = match algorithm {
                _ if position == 0 => 1.0,
                Algorithm::FairTree => ratio(amounts[position], amounts[level]),
                _ if shares.is_none() => level_effective,
                _ if level == 0 => norm_usage,
                Algorithm::Classic if shares_in[level] == 0.0 => level_effective,
                Algorithm::Classic => norm_usage + (level_effective - norm_usage) * level_shares,
                Algorithm::DepthOblivious if norm_shares * level_effective * norm_usage == 0.0 => norm_usage,
                Algorithm::DepthOblivious => {
                    let (parent, local) =
                        (level_effective / level_norm_shares, amounts[position] / usage_in[level] / level_shares);
                    let exponent =
                        if parent.ln() * local.ln() >= 0.0 { 1.0 } else { 1.0 / (1.0 + (5.0 * parent.ln()).powi(2)) };
                    parent * local.powf(exponent) * norm_shares
                }
            };
            let factor =
                if norm_shares > 0.0 { (-effective_usage / norm_shares / self.settings.dampening).exp2() } else { 0.0 };
            let standing = &mut self.standings[position];
            (standing.usage, standing.level_shares, standing.norm_shares) =
                (amounts[position], level_shares, norm_shares);
            (standing.norm_usage, standing.effective_usage, standing.factor) = (norm_usage, effective_usage, factor);
        }
        if algorithm == Algorithm::FairTree {
            self.rank_users();
        }
    }

    /// Walks the tree, least served first. A user ties with the one before if nothing on the way between them differed.
    fn rank_users(&mut self) {
        let users = self.standings.iter().filter(|standing| standing.association.key.is_user()).count();
        let (mut left, mut rank) = (users, users);
        let mut next = vec![(0, false)];
        while let Some((position, tied)) = next.pop() {
            if self.standings[position].association.key.is_user() {
                rank = if tied { rank } else { left };
                left -= 1;
                self.standings[position].factor = rank as f64 / users as f64;
                continue;
            }
            let measure = |member: &usize| {
                (self.standings[*member].level_factor(), self.standings[*member].association.key.is_user(), *member)
            };
            let mut members: Vec<_> = self.competitors[position].iter().map(measure).collect();
            members.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
            next.extend((0..members.len()).rev().map(|index| {
                (members[index].2, if index == 0 { tied } else { members[index].0 == members[index - 1].0 })
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn usage_of(amounts: &[f64]) -> Vec<(AssociationKey, f64)> {
        amounts
            .iter()
            .enumerate()
            .map(|(user, amount)| (AssociationKey::new(&format!("a{}", user / 2), &format!("u{user}")), *amount))
            .collect()
    }

    fn tree(amounts: &[f64], algorithm: Algorithm) -> ShareTree {
        ShareTree::new(Accounts::default(), &usage_of(amounts), &Fairshare { algorithm, ..Fairshare::default() })
    }

    fn factors(amounts: &[f64], algorithm: Algorithm) -> Vec<f64> {
        let tree = tree(amounts, algorithm);
        usage_of(amounts).iter().map(|(key, _)| tree.factor(key).unwrap()).collect()
    }

    #[test]
    fn tied_accounts_are_walked_in_turn_as_slurms_source_does() {
        assert_eq!(factors(&[10.0, 30.0, 15.0, 25.0], Algorithm::FairTree), [1.0, 0.75, 0.75, 0.25]);
    }

    #[test]
    fn ties_leave_gaps() {
        assert_eq!(factors(&[1.0, 1.0, 5.0, 9.0], Algorithm::FairTree), [1.0, 1.0, 0.5, 0.25]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]
        #[test]
        fn an_accounts_usage_is_the_sum_of_its_childrens(amounts in prop::collection::vec(0.0..1e6, 1..12)) {
            let standings = tree(&amounts, Algorithm::FairTree).standings;
            for (position, account) in standings.iter().enumerate().filter(|(_, one)| !one.association.key.is_user()) {
                let children = standings.iter().skip(1).filter(|child| child.above == position);
                let children: f64 = children.map(|child| child.usage).sum();
                prop_assert!((account.usage - children).abs() < 1e-6);
            }
            prop_assert!((standings[0].usage - amounts.iter().sum::<f64>()).abs() < 1e-6);
        }

        #[test]
        fn more_usage_never_raises_ones_own_factor(
            mut amounts in prop::collection::vec(1.0..1e6, 2..12),
            who: prop::sample::Index,
            more in 1.0..1e6,
        ) {
            let (who, algorithms) = (who.index(amounts.len()), [Algorithm::FairTree, Algorithm::Classic]);
            let before = algorithms.map(|algorithm| factors(&amounts, algorithm)[who]);
            amounts[who] += more;
            for (algorithm, before) in algorithms.into_iter().zip(before) {
                prop_assert!(factors(&amounts, algorithm)[who] <= before + 1e-12);
            }
        }
    }
}
