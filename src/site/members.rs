//! The people of a site, each with a dated category and the PIs who pay for them.

use std::collections::BTreeMap;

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub username: String,
    pub name: Option<String>,
    pub email: Option<String>,
    pub opened: Option<NaiveDate>,
    pub closed: Option<NaiveDate>,
    /// In order of date.
    pub terms: Vec<Term>,
}

impl Member {
    /// The first term also covers the time before it.
    pub fn term_on(&self, date: NaiveDate) -> Option<&Term> {
        self.terms.iter().rfind(|term| term.from <= Some(date)).or(self.terms.first())
    }

    /// Faculty with no PI answer for themselves.
    pub fn pi_on(&self, date: NaiveDate) -> Option<&str> {
        let term = self.term_on(date)?;
        let own = term
            .category
            .as_deref()
            .is_some_and(|category| super::sheet::plain(category) == FACULTY)
            .then_some(self.username.as_str());
        term.sponsors.first().map(|sponsor| sponsor.pi.as_str()).or(own)
    }

    /// Takes what a newer roster says. Years before `this_year` keep the terms they had, unless the roster dates a change.
    pub fn updated(&self, newer: &Self, this_year: NaiveDate) -> Self {
        let mut terms = self.terms.clone();
        let is_new_this_year = self.opened >= Some(this_year);
        let restated_later = newer.terms.iter().any(|term| term.from.is_some_and(|from| from <= this_year));
        for term in newer.terms.iter().filter(|term| term.from.is_some() || is_new_this_year || !restated_later) {
            let from = term.from.or((!is_new_this_year).then_some(this_year));
            let known = terms.iter().rfind(|known| known.from <= from).cloned().unwrap_or_default();
            let sponsors = if term.sponsors.is_empty() { known.sponsors.clone() } else { term.sponsors.clone() };
            let merged = Term {
                from: known.from,
                category: term.category.clone().or(known.category.clone()),
                sponsors,
                discount: term.discount.or(known.discount),
            };
            if merged != known {
                terms.retain(|other| other.from != from);
                terms.push(Term { from, ..merged });
                terms.sort_by_key(|term| term.from);
            }
        }
        let newer = newer.clone();
        let (name, email) = (newer.name.or(self.name.clone()), newer.email.or(self.email.clone()));
        Self {
            username: newer.username,
            name,
            email,
            opened: newer.opened.or(self.opened),
            closed: newer.closed.or(self.closed),
            terms,
        }
    }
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
