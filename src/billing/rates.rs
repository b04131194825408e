//! The rate card: which price applies to what, on which day.

use std::collections::BTreeSet;
use std::ops::Range;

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

    /// Whether it is in force, and no newer rate has taken its place.
    fn holds_on(self, index: usize, day: NaiveDate) -> bool {
        let rate = &self.0[index];
        self.find(rate.per, day, rate.selectors().map(Option::unwrap_or_default)) == Some(index)
    }

    /// The days of the month on which the rate applied and billing had started, and all its days.
    pub fn days_in_force(self, index: usize, month: Month, start: NaiveDate) -> (usize, usize) {
        (month.days().filter(|day| *day >= start && self.holds_on(index, *day)).count(), month.days().count())
    }

    /// The first of these days on which the two cards would charge differently.
    pub fn first_difference(self, other: Self, days: Range<NaiveDate>) -> Option<NaiveDate> {
        let terms = |card: Self, day: NaiveDate| -> BTreeSet<_> {
            let holding = (0..card.0.len()).filter(|index| card.holds_on(*index, day));
            holding.map(|index| (card.name(index), card.0[index].price, card.0[index].free)).collect()
        };
        let changes = self.change_days().chain(other.change_days()).chain([days.start]);
        changes.filter(|day| days.contains(day) && terms(self, *day) != terms(other, *day)).min()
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
