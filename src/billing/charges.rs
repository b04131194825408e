//! Everything that is owed, worked out afresh from the roster, the jobs and the rate card.

use std::collections::{BTreeMap, HashMap};

use chrono::{Datelike, NaiveDate};
use rust_decimal::Decimal;

use super::fees::{self, FeeYear};
use super::job_use::{MILLIONTHS, Meter, Use};
use super::rates::RateCard;
use super::{Month, storage_use};
use crate::db::{self, Connection};
use crate::model::{Error, Money, Result, Seconds};
use crate::site::finance::Per;
use crate::site::people::{People, UNASSIGNED};
use crate::site::{Cluster, Settings};
use crate::store::{Snapshot, storage};

/// What a charge is for. It is the same on every run, which is how a period is never billed twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Subject {
    Fee { pi: String, year: i32, user: String },
    Use { pi: String, month: Month, rate: String },
}

impl Subject {
    pub fn key(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn revenue_account(&self) -> &'static str {
        if matches!(self, Self::Fee { .. }) { "revenue:fees" } else { "revenue:use" }
    }
}

#[derive(Clone, Debug)]
pub struct Charge {
    pub key: String,
    pub pi: String,
    /// The first month whose invoice can carry it.
    pub month: Month,
    pub description: String,
    pub basis: String,
    pub amount: Money,
}

pub struct Sources<'a> {
    pub db: &'a Connection,
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub clusters: &'a [Cluster],
    pub people: &'a People,
}

pub fn units(quantity: i128) -> Decimal {
    Decimal::try_from_i128_with_scale(quantity, 0).unwrap_or(Decimal::MAX)
        / Decimal::from(MILLIONTHS as i64 * Seconds::HOUR.0)
}

pub fn priced(used: Decimal, free: Decimal, price: Decimal) -> Money {
    Money::rounded((used - free).max(Decimal::ZERO).saturating_mul(price).min(Decimal::from(1_000_000_000_000_i64)))
}

fn shown(number: Decimal) -> Decimal {
    number.round_dp(3).normalize()
}

impl Sources<'_> {
    pub fn start(&self) -> Result<NaiveDate> {
        let unset = || {
            Error::input(
                "billing has no start date, so nothing is charged",
                "set `start = \"2026-09-01\"`, or another day, under [billing] in coreyear.toml",
            )
        };
        self.settings.billing.start.ok_or_else(unset)
    }

    pub(super) fn card(&self) -> RateCard<'_> {
        RateCard(&self.settings.billing.rates)
    }

    fn fee_year_of(&self, day: NaiveDate) -> i32 {
        day.year() - i32::from(day.month() < self.settings.fees.first_month)
    }

    pub(super) fn fee_year(&self, year: i32) -> Result<FeeYear> {
        FeeYear::load(self.db, fees::settings_for(self.db, year, &self.settings.fees)?, year, Some(self.start()?))
    }

    fn fees(&self, through: Month, charges: &mut Vec<Charge>) -> Result<()> {
        for year in self.fee_year_of(self.start()?)..=self.fee_year_of(through.first_day()) {
            let fee_year = self.fee_year(year)?;
            let name = if self.settings.fees.first_month == 1 {
                year.to_string()
            } else {
                format!("{year}–{:02}", (year + 1) % 100)
            };
            for member in self.people.members.values() {
                charges.extend(fee_year.parts(member)?.into_iter().map(|part| {
                    let (pi, user) = (part.pi.unwrap_or(UNASSIGNED).to_owned(), member.username.clone());
                    let who = member.name.as_ref().map_or_else(|| user.clone(), |name| format!("{name} ({user})"));
                    let description = format!("Account fee {name}: {who}, {}", part.category);
                    Charge {
                        key: Subject::Fee { pi: pi.clone(), year, user }.key(),
                        pi,
                        month: Month::of(part.first_day),
                        description,
                        basis: part.basis,
                        amount: part.amount,
                    }
                }));
            }
        }
        Ok(())
    }

    pub(super) fn payer<'a>(&'a self, used: &'a Use) -> &'a str {
        self.people.payer(&used.account, &used.user, used.month.first_day())
    }

    pub(super) fn each_stored(&self, through: Month, visit: impl FnMut(&storage::Reading, Use)) -> Result<()> {
        if self.card().0.iter().any(|rate| rate.per == Per::TbMonth) {
            storage_use::each(
                &storage::history(self.db)?,
                self.card(),
                self.settings.timezone,
                (self.start()?, through.next().first_day()),
                visit,
            );
        }
        Ok(())
    }

    fn measured(&self, through: Month) -> Result<Vec<Use>> {
        let (start, mut uses) = (self.start()?, Vec::new());
        for cluster in self.clusters {
            uses.extend(Meter::new(self.snapshot, cluster, &self.settings.billing, start).totals()?);
        }
        self.each_stored(through, |_, used| uses.push(used))?;
        Ok(uses)
    }

    /// The rates that have begun, name something, and have never applied, as one with a misspelled name never will.
    pub fn idle_rates(&self, today: NaiveDate) -> Result<Vec<String>> {
        let (card, start) = (self.card(), self.start()?);
        let may_be_idle = |index: &usize| {
            let rate = &card.0[*index];
            rate.selectors().iter().any(Option::is_some)
                && rate.from <= Some(today)
                && rate.until.is_none_or(|until| start < until)
        };
        let mut idle: Vec<usize> = (0..card.0.len()).filter(may_be_idle).collect();
        if !idle.is_empty() {
            let uses = self.measured(Month::of(today))?;
            idle.retain(|index| !uses.iter().any(|used| used.rate == *index));
        }
        Ok(idle.into_iter().map(|index| card.name(index)).collect())
    }

    fn uses(&self, through: Month, charges: &mut Vec<Charge>) -> Result<()> {
        let (start, uses) = (self.start()?, self.measured(through)?);
        let mut sums = BTreeMap::<(Month, usize), BTreeMap<&str, i128>>::new();
        for used in uses.iter().filter(|used| used.month <= through) {
            *sums.entry((used.month, used.rate)).or_default().entry(self.payer(used)).or_default() += used.quantity;
        }
        for ((month, index), by_pi) in sums {
            let (rate, name, (days, month_days)) =
                (&self.card().0[index], self.card().name(index), self.card().days_in_force(index, month, start));
            // A rate that holds for part of a month gives that part of its allowance.
            let free = rate.free * Decimal::from(days) / Decimal::from(month_days);
            let description = format!("{}: {name}", month.in_words());
            for (pi, quantity) in by_pi {
                let used = units(quantity);
                let allowance =
                    if free.is_zero() { String::new() } else { format!(", less {} free", shown(free.min(used))) };
                let (key, basis) = (
                    Subject::Use { pi: pi.to_owned(), month, rate: name.clone() }.key(),
                    format!("{} {}{allowance}, at {}", shown(used), rate.per.words(), rate.price),
                );
                let amount = priced(used, free, rate.price);
                charges.push(Charge { key, pi: pi.to_owned(), month, description: description.clone(), basis, amount });
            }
        }
        Ok(())
    }

    /// Every charge from the start of billing to the end of a month, less what was written off.
    pub fn charges(&self, through: Month) -> Result<Vec<Charge>> {
        let mut charges = Vec::new();
        self.fees(through, &mut charges)?;
        self.uses(through, &mut charges)?;
        charges.retain(|charge| charge.month <= through);
        let sql = "SELECT charge, sum(amount), group_concat(reason, '; ') FROM write_offs GROUP BY charge";
        let written_off: HashMap<String, (Money, String)> =
            db::rows(self.db, sql, [], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?.into_iter().collect();
        for charge in &mut charges {
            if let Some((amount, reason)) = written_off.get(&charge.key) {
                charge.amount = (charge.amount - *amount).max(Money::ZERO);
                charge.basis += &format!(", {amount} written off: {reason}");
            }
        }
        Ok(charges)
    }
}
