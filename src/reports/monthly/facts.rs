//! What a monthly report is made from.

use std::collections::BTreeMap;

use super::words::hours;
use crate::billing::Month;
use crate::billing::invoices::Invoice;
use crate::efficiency::sums::{Blame, Family};
use crate::model::{Money, Summary};
use crate::store::storage::Reading;
use crate::usage::awards::{Progress, Standing};
use crate::usage::totals::Totals;
use crate::usage::waits::Waits;

/// What is known of one group, or of the site.
#[derive(Default)]
pub struct Facts {
    /// By member, or for the site by PI; and then by month.
    pub(super) usage: BTreeMap<String, BTreeMap<Month, Totals>>,
    pub(super) waits: Waits,
    pub(super) awards: Vec<Standing>,
    /// The members' fair-share factors, by account.
    pub(super) factors: BTreeMap<String, Vec<f64>>,
    pub(super) wasteful: Vec<Family>,
    pub(super) storage: Vec<Reading>,
    pub(super) invoices: Vec<Invoice>,
}

impl Facts {
    pub(super) fn total(&self, month: Month) -> Totals {
        let mut total = Totals::default();
        self.usage.values().filter_map(|months| months.get(&month)).for_each(|totals| total.absorb(totals.clone()));
        total
    }

    /// What accrues over time, the furthest ahead of its pace first.
    pub(super) fn paced(&self) -> Vec<(&Standing, Progress)> {
        let all = self
            .awards
            .iter()
            .flat_map(|standing| standing.resources.iter().map(move |progress| (standing, *progress)));
        let mut paced: Vec<_> =
            all.filter(|(_, progress)| progress.target > 0.0 && progress.pace().is_some()).collect();
        paced.sort_by(|a, b| b.1.pace().unwrap_or(0.0).total_cmp(&a.1.pace().unwrap_or(0.0)));
        paced
    }

    pub(super) fn blames(&self) -> Vec<(&Family, &Blame)> {
        let mut blames: Vec<_> = self
            .wasteful
            .iter()
            .flat_map(|family| family.sums.blames.values().map(move |blame| (family, blame)))
            .collect();
        blames.retain(|(_, blame)| blame.finding.cost.weight > 0.0);
        blames.sort_by(|a, b| a.1.finding.cost.rank(&b.1.finding.cost));
        blames
    }

    pub(super) fn balance(&self) -> Money {
        self.invoices.iter().map(Invoice::balance).sum()
    }

    /// Those with jobs in the month or the one before, the heaviest first, each with the month's totals and the earlier
    /// month's core-equivalent-hours.
    pub(super) fn members(&self, month: Month) -> Vec<(&str, Totals, f64)> {
        let of = |months: &BTreeMap<Month, Totals>, month| months.get(&month).cloned().unwrap_or_default();
        let mut members: Vec<_> = self
            .usage
            .iter()
            .map(|(who, months)| (who.as_str(), of(months, month), hours(of(months, month.back(1)).core_equivalents)))
            .collect();
        members.retain(|(_, now, before)| now.jobs > 0 || hours(now.core_equivalents) + before > 0.0);
        members.sort_by(|a, b| hours(b.1.core_equivalents).total_cmp(&hours(a.1.core_equivalents)));
        members
    }
}
