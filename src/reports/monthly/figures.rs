//! A monthly report as a spreadsheet.

use std::collections::BTreeMap;

use super::Monthly;
use super::facts::Facts;
use super::words::hours;
use crate::billing::invoices::Invoice;
use crate::efficiency::cost::Cost;
use crate::model::{Cell, Money, Summary, Table};
use crate::row;
use crate::usage::totals::{Totals, in_years};

/// A row, by column.
type Figures = BTreeMap<&'static str, Cell>;

impl Monthly<'_> {
    fn usage_figures(&self, facts: &Facts, is_site: bool) -> Vec<Figures> {
        let mut waste = BTreeMap::<&str, Cost>::new();
        for (family, blame) in facts.blames() {
            let payer = || self.people.payer(&family.account, &family.user, self.month.first_day());
            waste.entry(if is_site { payer() } else { &family.user }).or_default().absorb(blame.finding.cost);
        }
        let figures = |(who, now, before): (&str, Totals, f64)| {
            let mut cells = Figures::from([
                ("kind", "usage".into()),
                (if is_site { "pi" } else { "user" }, who.into()),
                ("name", self.name_of(who).into()),
                ("jobs", now.jobs.into()),
                ("core_hours", hours(now.cores).into()),
                ("core_equivalent_hours", hours(now.core_equivalents).into()),
                ("core_equivalent_hours_before", before.into()),
                ("gpu_hours", hours(now.gpus).into()),
                ("rgu_years", in_years(now.rgu()).into()),
            ]);
            cells.extend(Cost::COLUMNS.into_iter().zip(waste.remove(who).unwrap_or_default().cells()));
            cells
        };
        facts.members(self.month).into_iter().map(figures).collect()
    }

    /// A row for each member or PI, award and invoice, with the cells that its kind has.
    pub(super) fn figures(&self, facts: &Facts, is_site: bool) -> Table {
        let who = if is_site { "pi" } else { "user" };
        let columns = [
            ["month", "kind", who, "name", "jobs", "core_hours", "core_equivalent_hours"].as_slice(),
            &["core_equivalent_hours_before", "gpu_hours", "rgu_years"],
            &Cost::COLUMNS,
            &["resource", "target", "used", "projected", "status", "total", "balance"],
        ]
        .concat();
        let awards = facts.paced().into_iter().map(|(standing, progress)| {
            let cells = row![
                "award",
                standing.award.account.as_str(),
                progress.resource,
                progress.target,
                progress.used,
                progress.projected()
            ];
            ["kind", "name", "resource", "target", "used", "projected"].into_iter().zip(cells).collect()
        });
        let is_news = |invoice: &&Invoice| invoice.month == self.month || invoice.balance() > Money::ZERO;
        let invoices = facts.invoices.iter().filter(is_news).map(|invoice| {
            let cells = row![
                "invoice",
                invoice.pi.as_str(),
                invoice.name(),
                invoice.status(),
                invoice.total(),
                invoice.balance()
            ];
            ["kind", who, "name", "status", "total", "balance"].into_iter().zip(cells).collect()
        });
        let row = |mut figures: Figures| {
            figures.insert("month", self.month.to_string().into());
            columns.iter().map(|column| figures.remove(column).unwrap_or(Cell::Null)).collect()
        };
        Table {
            rows: self.usage_figures(facts, is_site).into_iter().chain(awards).chain(invoices).map(row).collect(),
            ..Table::new(columns.iter().copied())
        }
    }
}
