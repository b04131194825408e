//! Hard budgets: which accounts have spent theirs, as the store last said.

use std::collections::BTreeMap;

use crate::db::Connection;
use crate::model::{Result, Timestamp};
use crate::scheduler::Event;
use crate::site::Site;

#[derive(Default)]
pub(super) struct Budgets {
    read_at: Timestamp,
    /// Each account under a budget, with the reason if it is spent.
    accounts: BTreeMap<String, Option<String>>,
    /// Accounts with a job that ended after the reading, and may have spent the rest.
    uncounted: BTreeMap<String, Timestamp>,
}

impl Budgets {
    pub fn read(site: &Site, db: &Connection, now: Timestamp) -> Result<Self> {
        Ok(Self {
            read_at: now,
            accounts: crate::app::allocations::budgets(site, db, now)?,
            uncounted: BTreeMap::new(),
        })
    }

    pub fn replace(&mut self, newer: Self) {
        self.uncounted.retain(|_, end| *end > newer.read_at);
        (self.read_at, self.accounts) = (newer.read_at, newer.accounts);
    }

    /// Says whether the budgets must be read again.
    pub fn on_ended(&mut self, account: &str, end: Timestamp) -> bool {
        let is_news = end > self.read_at && self.accounts.contains_key(account);
        self.uncounted.extend(is_news.then(|| (account.to_owned(), end)));
        is_news
    }

    pub fn event(&self) -> Event {
        let counting = self
            .uncounted
            .keys()
            .map(|account| (account.clone(), format!("the budget of account {account} is being counted")));
        let spent = self.accounts.iter().filter_map(|(account, reason)| Some((account.clone(), reason.clone()?)));
        Event::OverBudget(counting.chain(spent).collect())
    }
}
