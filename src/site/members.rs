//! The people of a site, each with a dated category and the PIs who pay for them.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::db::{self, Connection};
use crate::model::Result;

pub const FACULTY: &str = "faculty";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sponsor {
    pub pi: String,
    /// Their percentage of the fee. If none of a member's sponsors has one, the first pays it all.
    pub share: Option<Decimal>,
    /// Whether the PI has approved the role. With `None`, the site's rule decides.
    pub approved: Option<bool>,
}

/// What holds from a date until the next term.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// `None` is from the beginning.
    pub from: Option<NaiveDate>,
    pub category: Option<String>,
    pub sponsors: Vec<Sponsor>,
    /// The percentage taken off the fee.
    pub discount: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stay {
    pub opened: Option<NaiveDate>,
    pub closed: Option<NaiveDate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub username: String,
    pub name: Option<String>,
    pub email: Option<String>,
    pub opened: Option<NaiveDate>,
    pub closed: Option<NaiveDate>,
    pub archived: Option<NaiveDate>,
    /// For a PI: what their invoices are charged to.
    pub funding_code: Option<String>,
    /// The accounts that the roster says are their PI's, or their own, each with the day from which it is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub accounts: BTreeMap<String, Option<NaiveDate>>,
    /// When they were a member before, if they left and came back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Stay>,
    /// The PIs who have dropped them from an invoice, each with the days that are therefore not paid for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<String, Range<NaiveDate>>,
    /// In order of date.
    pub terms: Vec<Term>,
}

fn carry<T: PartialEq + Clone>(value: &mut T, old: &T, new: &T) {
    if value == old {
        value.clone_from(new);
    }
}

impl Member {
    /// In order of date. With no opening date, a member whose terms are all dated begins with the first.
    pub fn stays(&self) -> impl Iterator<Item = Stay> {
        let opened = self.opened.or(self.terms.first().and_then(|term| term.from));
        self.earlier.iter().copied().chain([Stay { opened, closed: self.closed }])
    }

    /// The first term also covers the time before it.
    pub fn term_on(&self, date: NaiveDate) -> Option<&Term> {
        self.terms.iter().rfind(|term| term.from <= Some(date)).or(self.terms.first())
    }

    pub fn is_closed_on(&self, day: NaiveDate) -> bool {
        self.closed.is_some_and(|closed| closed < day)
    }

    pub fn is_dropped_by(&self, pi: &str, day: NaiveDate) -> bool {
        self.dropped.get(pi).is_some_and(|days| days.contains(&day))
    }

    pub fn pis(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().flat_map(|term| &term.sponsors).map(|sponsor| sponsor.pi.as_str())
    }

    /// Faculty with no PI answer for themselves.
    pub fn pi_on(&self, date: NaiveDate) -> Option<&str> {
        let term = self.term_on(date)?;
        let own = term
            .category
            .as_deref()
            .is_some_and(|category| super::sheet::plain(category) == FACULTY)
            .then_some(self.username.as_str());
        term.sponsors.iter().find(|sponsor| sponsor.approved != Some(false)).map(|sponsor| sponsor.pi.as_str()).or(own)
    }

    /// Begins a new stay, or calls off a closing that has not yet come.
    pub fn reopen(&mut self, today: NaiveDate) {
        if self.is_closed_on(today) {
            (self.earlier, self.opened) = (self.stays().collect(), Some(today));
        }
        (self.closed, self.archived) = (None, None);
    }

    /// Takes what a newer roster says. Years before `this_year` keep their terms, unless it dates a change.
    pub fn updated(&self, newer: &Self, this_year: NaiveDate) -> Self {
        if newer.closed.is_some() && self.earlier.iter().any(|stay| stay.closed == newer.closed) {
            return self.clone();
        }
        let has_returned = self.closed.is_some() && newer.opened > self.closed;
        let this_year = newer.opened.filter(|_| has_returned).unwrap_or(this_year);
        let mut terms = self.terms.clone();
        let is_new_this_year = self.opened >= Some(this_year) && self.earlier.is_empty();
        let restated_later = newer.terms.iter().any(|term| term.from.is_some_and(|from| from <= this_year));
        for term in newer.terms.iter().filter(|term| term.from.is_some() || is_new_this_year || !restated_later) {
            let since = self.opened.filter(|_| !self.earlier.is_empty()).map_or(this_year, |back| back.max(this_year));
            let from = term.from.or((!is_new_this_year).then_some(since));
            let known = terms.iter().rfind(|known| known.from <= from).cloned().unwrap_or_default();
            let with_approval = |sponsor: &Sponsor| {
                let given = known.sponsors.iter().find(|known| known.pi == sponsor.pi).and_then(|known| known.approved);
                Sponsor { approved: sponsor.approved.or(given), ..sponsor.clone() }
            };
            // A role that was asked for here, and not in a roster, stays.
            let is_own_doing = |role: &&Sponsor| {
                role.share.is_none()
                    && role.approved.is_some()
                    && known.sponsors[0].pi != role.pi
                    && term.sponsors.iter().all(|listed| listed.pi != role.pi)
            };
            let sponsors = if term.sponsors.is_empty() {
                known.sponsors.clone()
            } else {
                term.sponsors
                    .iter()
                    .map(with_approval)
                    .chain(known.sponsors.iter().filter(is_own_doing).cloned())
                    .collect()
            };
            let merged = Term {
                from: known.from,
                category: term.category.clone().or(known.category.clone()),
                sponsors,
                discount: term.discount.or(known.discount),
            };
            if merged != known {
                // Later terms that only carried a value on now carry the new one.
                for later in terms.iter_mut().filter(|later| later.from > from) {
                    carry(&mut later.category, &known.category, &merged.category);
                    carry(&mut later.sponsors, &known.sponsors, &merged.sponsors);
                    carry(&mut later.discount, &known.discount, &merged.discount);
                }
                terms.retain(|other| other.from != from);
                terms.push(Term { from, ..merged });
                terms.sort_by_key(|term| term.from);
            }
        }
        let newer = newer.clone();
        let (name, email) = (newer.name.or(self.name.clone()), newer.email.or(self.email.clone()));
        Self {
            username: newer.username,
            archived: self.archived.filter(|_| !has_returned),
            funding_code: newer.funding_code.or(self.funding_code.clone()),
            accounts: newer.accounts.into_iter().chain(self.accounts.clone()).collect(),
            dropped: self.dropped.clone(),
            name,
            email,
            opened: newer.opened.or(self.opened),
            closed: newer.closed.or(self.closed.filter(|_| !has_returned)),
            earlier: self.stays().take(self.earlier.len() + usize::from(has_returned)).collect(),
            terms,
        }
    }
}

/// Dates what a later roster leaves undated, so that it changes no earlier year. With `keep_opening`, says whether it
/// would have moved an opening in one.
pub fn spare_earlier_years(
    member: &mut Member,
    known: &BTreeMap<String, Member>,
    this_year: NaiveDate,
    today: NaiveDate,
    keep_opening: bool,
) -> bool {
    for (account, since) in &mut member.accounts {
        *since = Some(if known.values().any(|other| other.accounts.contains_key(account)) { today } else { this_year });
    }
    let Some(before) = known.get(&member.username) else {
        let is_undated = member.opened.is_none() && member.closed.is_none_or(|closed| closed >= this_year);
        let has_dated_start = member.terms.iter().any(|term| term.from.is_some_and(|from| from <= this_year));
        if let Some(first) =
            member.terms.first_mut().filter(|first| is_undated && first.from.is_none() && !has_dated_start)
        {
            first.from = Some(this_year);
        }
        return false;
    };
    let is_same_stay = before.closed.is_none_or(|closed| member.opened <= Some(closed))
        && before.earlier.iter().all(|stay| stay.opened != member.opened);
    let moves =
        before.opened.is_some_and(|opened| opened < this_year && member.opened.is_some_and(|newer| newer != opened));
    member.opened.take_if(|_| keep_opening && is_same_stay && moves).is_some()
}

/// Two spellings of one login, as member or PI, that differ only in case.
pub fn misspelt<'a>(members: impl Iterator<Item = &'a Member>) -> Option<[&'a str; 2]> {
    let mut spellings = std::collections::HashMap::new();
    members.flat_map(|member| member.pis().chain([member.username.as_str()])).find_map(|name| {
        let first = *spellings.entry(name.to_lowercase()).or_insert(name);
        (first != name).then_some([first, name])
    })
}

pub fn all(db: &Connection) -> Result<BTreeMap<String, Member>> {
    let rows = db::rows(db, "SELECT username, details FROM members", [], |row| {
        Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?))
    })?;
    rows.into_iter().map(|(username, details)| Ok((username, serde_json::from_str(&details)?))).collect()
}

pub fn put(db: &Connection, member: &Member) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO members VALUES (?, ?)")?
        .execute([&member.username, &serde_json::to_string(member)?])?;
    Ok(())
}

pub fn get(db: &Connection, user: &str) -> Result<Option<Member>> {
    let found = db::rows(db, "SELECT details FROM members WHERE username = ?", [user], |row| row.get::<_, String>(0))?;
    Ok(found.first().map(|details| serde_json::from_str(details)).transpose()?)
}
