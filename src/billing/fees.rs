//! Yearly fees, prorated by month or by day.

use chrono::{Months, NaiveDate};
use rust_decimal::Decimal;

use crate::model::{Error, Money, Result, Table};
use crate::row;
use crate::site::members::{Member, Stay, Term};
use crate::site::settings::{Fees, Proration};

/// The months or days of a fee year, each as its first and last day.
fn units(first: NaiveDate, proration: Proration) -> Vec<(NaiveDate, NaiveDate)> {
    let month = |index: u32| first.checked_add_months(Months::new(index));
    match proration {
        Proration::Month => (0..12).filter_map(|index| Some((month(index)?, month(index + 1)?.pred_opt()?))).collect(),
        Proration::Day => first.iter_days().take_while(|day| Some(*day) < month(12)).map(|day| (day, day)).collect(),
    }
}

struct Fee<'a> {
    amount: Money,
    units_charged: usize,
    /// The last term that was charged, which decides who pays.
    term: &'a Term,
    last_day: NaiveDate,
}

/// A month goes by the term on its last day, just as the opening month counts in full.
fn fee<'a>(member: &'a Member, units: &[(NaiveDate, NaiveDate)], settings: &Fees) -> Result<Option<Fee<'a>>> {
    let Some((year_start, _)) = units.first() else { return Ok(None) };
    let (mut sum, mut charged) = (Decimal::ZERO, None::<Fee<'_>>);
    for (first_day, last_day) in units {
        let paid_from = if settings.refund_on_closing { first_day } else { year_start };
        let counts =
            |stay: &Stay| stay.opened <= Some(*last_day) && stay.closed.is_none_or(|closed| closed >= *paid_from);
        let Some(stay) = member.stays().filter(counts).last() else { continue };
        let day = stay.closed.map_or(*last_day, |closed| closed.min(*last_day));
        let Some((term, category)) = member.term_on(day).and_then(|term| Some((term, term.category.as_ref()?))) else {
            continue;
        };
        let price = settings.prices.get(category).ok_or_else(|| {
            Error::input(
                format!("{} is in the category {category:?}, which has no price", member.username),
                "add it to [fees.prices] in coreyear.toml",
            )
        })?;
        sum += price.decimal() * (Decimal::ONE_HUNDRED - term.discount.unwrap_or_default());
        let amount = Money::rounded(sum / Decimal::from(100 * units.len()));
        charged =
            Some(Fee { amount, units_charged: charged.map_or(0, |fee| fee.units_charged) + 1, term, last_day: day });
    }
    Ok(charged)
}

/// A row for each person and each PI who pays for them. `year` is the one in which the fee year starts.
pub fn table<'a>(members: impl Iterator<Item = &'a Member>, year: i32, settings: &Fees) -> Result<Table> {
    let first = NaiveDate::from_ymd_opt(year, settings.first_month, 1).filter(|_| (1970..3000).contains(&year));
    let units = units(
        first
            .ok_or_else(|| Error::Usage(format!("{year} is not a year; give the one in which the fee year starts")))?,
        settings.prorate,
    );
    let mut table = Table::new(["user", "name", "pi", "category", "basis", "amount"]);
    for member in members {
        let Some(Fee { amount, units_charged, term, last_day }) = fee(member, &units, settings)? else { continue };
        let mut payers: Vec<(Option<&str>, Decimal)> =
            term.sponsors.iter().filter_map(|sponsor| Some((Some(sponsor.pi.as_str()), sponsor.share?))).collect();
        payers.extend(payers.is_empty().then(|| (member.pi_on(last_day), Decimal::ONE_HUNDRED)));
        let parts = amount.split(&payers.iter().map(|(_, share)| *share).collect::<Vec<_>>());
        for ((pi, share), part) in payers.into_iter().zip(parts) {
            let mut basis = format!(
                "{units_charged} of {} {}",
                units.len(),
                if settings.prorate == Proration::Month { "months" } else { "days" }
            );
            basis.extend(
                term.discount.filter(|discount| !discount.is_zero()).map(|discount| format!(", {discount} % off")),
            );
            basis.extend((share != Decimal::ONE_HUNDRED).then(|| format!(", {share} % of {amount}")));
            table.rows.push(row![
                member.username.as_str(),
                member.name.as_deref(),
                pi,
                term.category.as_deref(),
                basis,
                part
            ]);
        }
    }
    Ok(table)
}
