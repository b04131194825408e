//! The rate card: which price applies to what, on which day.

use chrono::NaiveDate;

use super::Month;
use crate::site::finance::{Per, Rate};

#[derive(Clone, Copy)]
pub struct RateCard<'a>(pub &'a [Rate]);

impl RateCard<'_> {
    pub fn change_days(self) -> impl Iterator<Item = NaiveDate> {
        self.0.iter().flat_map(|rate| [rate.from, rate.until]).flatten()
    }

    /// The position of the rate for this unit. `facts` are in the order of [`Rate::selectors`].
    pub fn find(self, per: Per, day: NaiveDate, facts: [&str; 5]) -> Option<usize> {
        let applies = |rate: &Rate| {
            let in_force = rate.from.is_none_or(|from| from <= day) && rate.until.is_none_or(|until| day < until);
            rate.per == per
                && in_force
                && rate
                    .selectors()
                    .iter()
                    .zip(facts)
                    .all(|(named, fact)| named.is_none_or(|named| named.eq_ignore_ascii_case(fact)))
        };
        let closeness = |index: &usize| (self.0[*index].selectors().iter().flatten().count(), self.0[*index].from);
        (0..self.0.len()).filter(|index| applies(&self.0[*index])).max_by_key(closeness)
    }

    /// The days of the month on which the rate applied and billing had started, and all its days.
    pub fn days_in_force(self, index: usize, month: Month, start: NaiveDate) -> (usize, usize) {
        let rate = &self.0[index];
        let days = || month.first_day().iter_days().take_while(|day| *day < month.next().first_day());
        (
            days()
                .filter(|day| {
                    *day >= start
                        && self.find(rate.per, *day, rate.selectors().map(Option::unwrap_or_default)) == Some(index)
                })
                .count(),
            days().count(),
        )
    }

    /// Names the rate however the settings are later ordered or priced.
    pub fn name(self, index: usize) -> String {
        let rate = &self.0[index];
        let labels = ["cluster", "partition", "QOS", "model", "on"];
        let named =
            labels.iter().zip(rate.selectors()).filter_map(|(label, value)| Some(format!(", {label} {}", value?)));
        [rate.per.words().to_owned()]
            .into_iter()
            .chain(named)
            .chain(rate.from.map(|from| format!(", rate of {from}")))
            .collect()
    }
}
