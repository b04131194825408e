//! What a charge is made of, as the records now stand: a fee's proration, or the jobs or storage readings.

use rust_decimal::Decimal;

use super::Month;
use super::charges::{Sources, Subject, units};
use super::job_use::Meter;
use crate::model::{Cell, Field, Result, Table};
use crate::row;

fn number(number: Decimal) -> Cell {
    Cell::Decimal(number.round_dp(6).normalize().to_string())
}

impl Sources<'_> {
    pub fn trace(&self, subject: &Subject) -> Result<Table> {
        match subject {
            Subject::Fee { year, user, .. } => self.trace_fee(*year, user),
            Subject::Use { pi, month, rate } => self.trace_use(pi, *month, rate),
        }
    }

    fn trace_fee(&self, year: i32, user: &str) -> Result<Table> {
        let fee_year = self.fee_year(year)?;
        let mut table = Table::new(["from", "to", "what", "part_of_year", "yearly_fee", "percent_off", "amount"]);
        let stretches = self.people.members.get(user).map(|member| fee_year.stretches(member)).transpose()?;
        for stretch in stretches.unwrap_or_default() {
            table.rows.push(row![
                stretch.first.to_string(),
                stretch.last.to_string(),
                stretch.term.category.as_deref(),
                fee_year.part_of_year(stretch.units),
                stretch.price,
                stretch.term.discount.map(number),
                number(fee_year.cost(&stretch))
            ]);
        }
        for reduction in fee_year.reductions_of(user) {
            let (what, off) = (format!("granted by {}: {}", reduction.granted_by, reduction.reason), reduction.percent);
            table.rows.push(row![Cell::Null, Cell::Null, what, Cell::Null, Cell::Null, number(off), Cell::Null]);
        }
        Ok(table)
    }

    fn trace_use(&self, pi: &str, month: Month, rate: &str) -> Result<Table> {
        let zone = self.settings.timezone;
        let mut table = Table::new(["cluster", "job_id", "user", "account", "from", "quantity"]);
        let Some(rate) = (0..self.card().0.len()).find(|index| self.card().name(*index) == rate) else {
            return Ok(table);
        };
        for cluster in self.clusters {
            let meter = Meter::new(self.snapshot, cluster, &self.settings.billing, self.start()?);
            meter.each_job(month, rate, |job, quantity| {
                let [id, user, account] = [Field::JobId, Field::User, Field::Account].map(|field| job.text(field));
                if self.people.payer(account.unwrap_or_default(), user.unwrap_or_default(), month.first_day()) == pi {
                    let start = job.time(Field::RunStart).map(|start| zone.format(start));
                    table.rows.push(row![cluster.name.as_str(), id, user, account, start, number(units(quantity))]);
                }
            })?;
        }
        self.each_stored(month, |reading, used| {
            if (used.month, used.rate, self.payer(&used)) == (month, rate, pi) {
                table.columns = ["filesystem", "owner", "from", "bytes", "quantity"].map(str::to_owned).into();
                table.rows.push(row![
                    reading.filesystem.as_str(),
                    reading.owner.as_str(),
                    zone.date(reading.day).to_string(),
                    reading.bytes.used,
                    number(units(used.quantity))
                ]);
            }
        })?;
        Ok(table)
    }
}
