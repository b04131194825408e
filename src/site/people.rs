//! Whose an account is, who pays for a user, and who may submit jobs.

use std::collections::{BTreeMap, HashMap};

use chrono::NaiveDate;

use super::accounts::bare_name;
use super::finance::PeopleRules;
use super::members::{self, Member, Sponsor};
use crate::db::Connection;
use crate::model::Result;

/// Stands in for the PI of usage that belongs to nobody known.
pub const UNASSIGNED: &str = "unassigned";

#[derive(Debug, Default, PartialEq)]
pub struct People {
    pub members: BTreeMap<String, Member>,
    pub rules: PeopleRules,
    /// For each account that the roster names, from when it is whose, in order of date.
    named_accounts: HashMap<String, Vec<(Option<NaiveDate>, String)>>,
}

impl People {
    pub fn load(db: &Connection, rules: &PeopleRules) -> Result<Self> {
        let members = members::all(db)?;
        let mut named_accounts = HashMap::<_, Vec<_>>::new();
        for (user, member) in &members {
            for (account, since) in &member.accounts {
                named_accounts.entry(account.clone()).or_default().push((*since, user.clone()));
            }
        }
        named_accounts.values_mut().for_each(|claims| claims.sort());
        Ok(Self { named_accounts, members, rules: rules.clone() })
    }

    pub fn owner_of<'a>(&'a self, account: &'a str) -> Option<&'a str> {
        self.owner_on(account, NaiveDate::MAX)
    }

    /// From the roster, or from the account's name. That may end in `_cpu`, `_gpu` or an award's letters, as `-ab`.
    fn owner_on<'a>(&'a self, account: &'a str, day: NaiveDate) -> Option<&'a str> {
        let names = [account, bare_name(account)];
        let in_pattern = |pattern: &String| {
            let (before, after) = pattern.split_once("<pi>")?;
            names
                .iter()
                .rev()
                .find_map(|name| name.strip_prefix(before)?.strip_suffix(after))
                .filter(|pi| !pi.is_empty())
        };
        let without_letters = |pi: &'a str| {
            pi.rsplit_once('-')
                .filter(|(_, letters)| letters.len() == 2 && !self.members.contains_key(pi))
                .map_or(pi, |(pi, _)| pi)
        };
        let claim = names
            .iter()
            .find_map(|name| self.named_accounts.get(*name)?.iter().rfind(|(since, _)| *since <= Some(day)));
        let named = claim.map(|(_, user)| self.members.get(user).and_then(|member| member.pi_on(day)).unwrap_or(user));
        named.or_else(|| self.rules.account_patterns.iter().find_map(in_pattern).map(without_letters))
    }

    /// The account's PI, or else the user's.
    pub fn payer<'a>(&'a self, account: &'a str, user: &str, day: NaiveDate) -> &'a str {
        self.owner_on(account, day).or_else(|| self.members.get(user)?.pi_on(day)).unwrap_or(UNASSIGNED)
    }

    /// Whether [`People::payer`] could give this PI, on any day, for the user's sake.
    pub fn may_pay_for_user(&self, pi: &str, user: &str) -> bool {
        let is_sponsor = |member: &Member| member.pis().any(|own| own == pi);
        pi == user || pi == UNASSIGNED || self.members.get(user).is_some_and(is_sponsor)
    }

    /// The same, for the account's sake.
    pub fn may_pay_for_account(&self, pi: &str, account: &str) -> bool {
        let mut claims =
            [account, bare_name(account)].into_iter().filter_map(|name| self.named_accounts.get(name)).flatten();
        self.owner_on(account, NaiveDate::MIN) == Some(pi) || claims.any(|(_, user)| self.may_pay_for_user(pi, user))
    }

    pub fn is_closed_on(&self, user: &str, day: NaiveDate) -> bool {
        self.members.get(user).is_some_and(|member| member.is_closed_on(day))
    }

    pub fn is_approved(&self, sponsor: &Sponsor) -> bool {
        sponsor.approved.unwrap_or(!self.rules.roles_need_approval)
    }

    /// Why a role gives no use of its PI's accounts on this day, if it gives none.
    pub fn bar_in(&self, member: &Member, role: &Sponsor, day: NaiveDate) -> Option<String> {
        if member.is_dropped_by(&role.pi, day) {
            return Some(format!("{} has dropped you from this year's fees; ask the staff to take that back", role.pi));
        }
        (!self.is_approved(role)).then(|| format!("{} has not yet approved your role; ask them to", role.pi))
    }

    /// Why the member may submit nothing on this day, if they may not.
    pub fn bar(&self, member: &Member, day: NaiveDate) -> Option<String> {
        let roles = member.term_on(day).map_or(&[][..], |term| &term.sponsors);
        match (member.closed, member.opened, roles.first()) {
            (Some(closed), ..) if closed < day => {
                Some(format!("your account was closed on {closed}; ask the staff to open it again"))
            }
            (_, Some(opened), _) if day < opened => Some(format!("your account opens on {opened}")),
            (.., Some(first)) if roles.iter().all(|role| self.bar_in(member, role, day).is_some()) => {
                self.bar_in(member, first, day)
            }
            _ => None,
        }
    }

    pub fn name_of<'a>(&'a self, username: &'a str) -> &'a str {
        self.members.get(username).and_then(|member| member.name.as_deref()).unwrap_or(username)
    }
}
