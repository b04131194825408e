//! The three lines that open a monthly report.

use super::Monthly;
use super::facts::Facts;
use super::words::{hours, pace_line, within};
use crate::efficiency::cost::Cost;
use crate::model::units::figure;
use crate::model::{Money, Summary};

impl Monthly<'_> {
    pub(super) fn headlines(&self, facts: &mut Facts, is_site: bool) -> [String; 3] {
        let (now, before) = (facts.total(self.month), facts.total(self.month.back(1)));
        let (used, earlier, last) =
            (hours(now.core_equivalents), hours(before.core_equivalents), self.month.back(1).first_day().format("%B"));
        let against = match 100.0 * (used / earlier - 1.0) {
            _ if earlier == 0.0 => format!("after none in {last}"),
            percent if percent.abs() < 0.5 => format!("as much as in {last}"),
            percent => format!("{:.0} % {} than in {last}", percent.abs(), if percent > 0.0 { "more" } else { "less" }),
        };
        let cards = Some(hours(now.gpus))
            .filter(|hours| *hours > 0.0)
            .map(|hours| format!(", and {} GPU-hours", figure(hours)))
            .unwrap_or_default();
        let who = if is_site { "The site" } else { "Your group" };
        let usage = format!(
            "{who} used {} core-equivalent-hours in {}, {against}{cards}.",
            figure(used),
            self.month.in_words()
        );
        let waited = facts.waits.quantile(0.5).map(|wait| format!("Half of the jobs started {}.", within(wait)));
        let paced = facts.paced();
        let ahead = paced.iter().filter(|(_, progress)| progress.pace() > Some(1.0)).count();
        let of_awards = paced.first().map(|first| {
            if is_site {
                format!("Awards on course to be overrun: {ahead} of {}.", paced.len())
            } else {
                pace_line(first)
            }
        });
        let (blames, mut cost) = (facts.blames(), Cost::default());
        blames.iter().for_each(|(_, blame)| cost.absorb(blame.finding.cost));
        let waste = blames.first().map_or("No job stood out as wasteful.".to_owned(), |(family, _)| {
            format!(
                "Jobs held {} that they did not use; the largest case is {}'s.",
                self.priced(cost),
                self.name_of(&family.user)
            )
        });
        let owing = Some(facts.balance())
            .filter(|balance| *balance > Money::ZERO)
            .map(|balance| format!(" {} is owing.", self.money(balance)));
        [usage, of_awards.or(waited).unwrap_or("No job started.".to_owned()), waste + &owing.unwrap_or_default()]
    }
}
