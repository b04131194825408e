//! Telling people about their waste: digests that staff review, warnings about idle cards, and whether it worked.

pub mod digests;
pub mod effect;
pub mod hints;
pub mod idle;
mod scan;

use crate::db::Connection;
use crate::model::Timestamp;
use crate::reports::Templates;
use crate::site::people::People;
use crate::site::waste::Rule;
use crate::site::{Cluster, Settings};
use crate::store::Snapshot;

pub struct Desk<'a> {
    pub snapshot: &'a Snapshot,
    pub db: &'a Connection,
    pub settings: &'a Settings,
    pub clusters: &'a [Cluster],
    pub people: &'a People,
    pub templates: &'a Templates,
    pub now: Timestamp,
}

impl Desk<'_> {
    fn is_automatic(&self, rule: Rule) -> bool {
        self.settings.mail.is_on() && self.settings.outreach.automatic.contains(&rule)
    }

    pub fn address_of(&self, user: &str) -> Option<String> {
        crate::mail::address_of(&self.settings.mail, self.people, user).map(|mailbox| mailbox.email.to_string())
    }

    pub fn is_reachable(&self, user: &str) -> bool {
        self.address_of(user).is_some()
    }

    fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.clusters.iter().find(|cluster| cluster.name == name)
    }
}

/// Whether waste under this user and account is nobody's to write about.
pub fn is_left_alone(settings: &Settings, people: &People, user: &str, account: &str, now: Timestamp) -> bool {
    let rules = &settings.outreach;
    let names = [account, crate::site::accounts::bare_name(account)];
    user.is_empty()
        || people.is_closed_on(user, settings.timezone.date(now))
        || rules.exempt_users.iter().any(|name| name == user)
        || rules.exempt_accounts.iter().any(|name| names.contains(&name.as_str()))
}
