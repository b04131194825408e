//! Yearly fees, prorated by month or by day, with their reductions.

use std::collections::HashMap;

use chrono::{Months, NaiveDate};
use rusqlite::params;
use rust_decimal::Decimal;

use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Money, Result};
use crate::site::members::{Member, Stay, Term};
use crate::site::settings::{Fees, Proration};

/// A part of a person's fee for a year that is not charged.
#[derive(Clone, Debug)]
pub struct Reduction {
    /// The PI who dropped the person, and so owes nothing for them. Empty for a reduction of the whole fee.
    pub pi: String,
    pub percent: Decimal,
    pub granted_by: String,
    pub reason: String,
}

/// Takes the place of an earlier one for the same person, year and PI. One of nothing takes back them all.
pub fn reduce(db: &Connection, actor: Actor<'_>, user: &str, year: i32, reduction: &Reduction) -> Result<()> {
    let Reduction { pi, percent, granted_by, reason } = reduction;
    if percent.is_zero() {
        db.execute("DELETE FROM reductions WHERE user = ? AND year = ?", params![user, year])?;
    }
    db.execute(
        "INSERT OR REPLACE INTO reductions VALUES (?, ?, ?, ?, ?, ?)",
        params![user, year, pi, percent.to_string(), granted_by, reason],
    )?;
    audit::record(
        db,
        actor,
        if pi.is_empty() { "reduce fee" } else { "drop member" },
        &format!("{user}, {year}: {percent} % by {granted_by}: {reason}"),
    )
}

/// Fixes a year's prices and rules, so that setting next year's leaves it as it was billed.
pub fn fix_settings(db: &Connection, year: i32, settings: &Fees) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO fee_years VALUES (?, ?)")?;
    Ok(insert.execute(params![year, serde_json::to_string(settings)?]).map(drop)?)
}

/// Those that were fixed for the year, with today's price for any category that is newer.
pub fn settings_for(db: &Connection, year: i32, current: &Fees) -> Result<Fees> {
    let fixed = db::rows(db, "SELECT settings FROM fee_years WHERE year = ?", [year], |row| row.get::<_, String>(0))?;
    let fixed: Fees = fixed.first().map_or(Ok(current.clone()), |text| serde_json::from_str(text))?;
    Ok(Fees { prices: current.prices.clone().into_iter().chain(fixed.prices.clone()).collect(), ..fixed })
}

/// Consecutive months or days at one price.
pub struct Stretch<'a> {
    pub first: NaiveDate,
    pub last: NaiveDate,
    pub units: usize,
    pub term: &'a Term,
    pub price: Money,
}

/// One PI's part of one person's fee.
pub struct FeePart<'a> {
    pub member: &'a Member,
    pub pi: Option<&'a str>,
    pub category: &'a str,
    pub first_day: NaiveDate,
    /// The sum, in words.
    pub basis: String,
    pub amount: Money,
}

pub struct FeeYear {
    pub year: i32,
    settings: Fees,
    /// Its months or days, each as its first and last day.
    units: Vec<(NaiveDate, NaiveDate)>,
    charged_from: NaiveDate,
    reductions: HashMap<String, Vec<Reduction>>,
}

impl FeeYear {
    /// `year` is the one in which the fee year starts. Months or days that end before `charged_from` are free.
    pub fn load(db: &Connection, settings: Fees, year: i32, charged_from: Option<NaiveDate>) -> Result<Self> {
        let first = NaiveDate::from_ymd_opt(year, settings.first_month, 1).filter(|_| (1969..3000).contains(&year));
        let first = first
            .ok_or_else(|| Error::Usage(format!("{year} is not a year; give the one in which the fee year starts")))?;
        let month = |index: u32| first.checked_add_months(Months::new(index));
        let units = match settings.prorate {
            Proration::Month => {
                (0..12).filter_map(|index| Some((month(index)?, month(index + 1)?.pred_opt()?))).collect()
            }
            Proration::Day => {
                first.iter_days().take_while(|day| Some(*day) < month(12)).map(|day| (day, day)).collect()
            }
        };
        let mut reductions = HashMap::<_, Vec<_>>::new();
        let rows = db::rows(
            db,
            "SELECT user, pi, percent, granted_by, reason FROM reductions WHERE year = ?",
            [year],
            |row| {
                let percent = row.get::<_, String>(2)?.parse().unwrap_or_default();
                Ok((row.get(0)?, Reduction { pi: row.get(1)?, percent, granted_by: row.get(3)?, reason: row.get(4)? }))
            },
        )?;
        rows.into_iter().for_each(|(user, reduction)| reductions.entry(user).or_default().push(reduction));
        Ok(Self { year, settings, units, charged_from: charged_from.unwrap_or(first).max(first), reductions })
    }

    /// A month goes by the term on its last day, just as the opening month counts in full.
    pub fn stretches<'m>(&self, member: &'m Member) -> Result<Vec<Stretch<'m>>> {
        let mut stretches: Vec<Stretch<'m>> = Vec::new();
        for &(first, last) in self.units.iter().filter(|(_, last)| self.charged_from <= *last) {
            let paid_from =
                if self.settings.refund_on_closing { first.max(self.charged_from) } else { self.charged_from };
            let counts =
                |stay: &Stay| stay.opened <= Some(last) && stay.closed.is_none_or(|closed| closed >= paid_from);
            let Some(stay) = member.stays().filter(counts).last() else { continue };
            let Some((term, category)) = member
                .term_on(stay.closed.map_or(last, |closed| closed.min(last)))
                .and_then(|term| Some((term, term.category.as_ref()?)))
            else {
                continue;
            };
            let unpriced = || {
                Error::input(
                    format!("{} is in the category {category:?}, which has no price", member.username),
                    "add it to [fees.prices] in coreyear.toml",
                )
            };
            match stretches.last_mut().filter(|stretch| std::ptr::eq(stretch.term, term)) {
                Some(stretch) => (stretch.last, stretch.units) = (last, stretch.units + 1),
                None => stretches.push(Stretch {
                    first,
                    last,
                    units: 1,
                    term,
                    price: *self.settings.prices.get(category).ok_or_else(unpriced)?,
                }),
            }
        }
        Ok(stretches)
    }

    pub fn reductions_of(&self, user: &str) -> &[Reduction] {
        self.reductions.get(user).map_or(&[], Vec::as_slice)
    }

    pub fn part_of_year(&self, units: usize) -> String {
        format!(
            "{units} of {} {}",
            self.units.len(),
            if self.settings.prorate == Proration::Month { "months" } else { "days" }
        )
    }

    /// What the stretch costs before any reduction of the whole fee, unrounded.
    pub fn cost(&self, stretch: &Stretch<'_>) -> Decimal {
        self.numerator(stretch) / Decimal::from(100 * self.units.len())
    }

    fn numerator(&self, stretch: &Stretch<'_>) -> Decimal {
        stretch.price.decimal()
            * (Decimal::ONE_HUNDRED - stretch.term.discount.unwrap_or_default())
            * Decimal::from(stretch.units)
    }

    /// The fee is rounded once. Whoever is the PI when it falls due pays it.
    pub fn parts<'m>(&self, member: &'m Member) -> Result<Vec<FeePart<'m>>> {
        let (stretches, reductions) = (self.stretches(member)?, self.reductions_of(&member.username));
        let (Some(first), Some(last)) = (stretches.first(), stretches.last()) else { return Ok(Vec::new()) };
        let granted = reductions.iter().find(|reduction| reduction.pi.is_empty() && !reduction.percent.is_zero());
        let kept = Decimal::ONE_HUNDRED - granted.map_or(Decimal::ZERO, |reduction| reduction.percent);
        let amount = Money::rounded(
            stretches.iter().map(|stretch| self.numerator(stretch)).sum::<Decimal>() * kept
                / Decimal::from(10_000 * self.units.len()),
        );
        let in_words = |stretch: &Stretch<'_>| {
            let discount = stretch
                .term
                .discount
                .filter(|discount| !discount.is_zero())
                .map(|discount| format!(" less {discount} %"));
            format!("{} at {}{}", self.part_of_year(stretch.units), stretch.price, discount.unwrap_or_default())
        };
        let mut whole = stretches.iter().map(in_words).collect::<Vec<_>>().join(" + ");
        whole.extend(granted.map(|reduction| format!(", {} % waived", reduction.percent)));

        let paying = stretches
            .iter()
            .map(|stretch| stretch.term)
            .find(|term| member.pi_on(term.from.unwrap_or(NaiveDate::MIN)).is_some())
            .unwrap_or(last.term);
        let mut payers: Vec<(Option<&str>, Decimal)> =
            paying.sponsors.iter().filter_map(|sponsor| Some((Some(sponsor.pi.as_str()), sponsor.share?))).collect();
        payers.extend(
            payers.is_empty().then(|| (member.pi_on(paying.from.unwrap_or(NaiveDate::MIN)), Decimal::ONE_HUNDRED)),
        );
        let parts = amount.split(&payers.iter().map(|(_, share)| *share).collect::<Vec<_>>());
        let has_dropped = |pi: Option<&str>| reductions.iter().any(|reduction| Some(reduction.pi.as_str()) == pi);
        let part = |((pi, share), part): ((Option<&'m str>, Decimal), Money)| {
            let basis =
                if share == Decimal::ONE_HUNDRED { whole.clone() } else { format!("{share} % of {amount}: {whole}") };
            FeePart {
                member,
                pi,
                category: last.term.category.as_deref().unwrap_or_default(),
                first_day: first.first,
                basis,
                amount: part,
            }
        };
        Ok(payers.into_iter().zip(parts).filter(|((pi, _), _)| !has_dropped(*pi)).map(part).collect())
    }
}
