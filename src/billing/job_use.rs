//! What jobs held, in the units of the rate card.

use chrono::NaiveDate;
use serde::Serialize;

use super::Month;
use super::rates::RateCard;
use crate::model::{Field, FieldSet, Period, Record, Result, Run, State, Tally, Timestamp};
use crate::site::Cluster;
use crate::site::finance::{Billing, Per};
use crate::store::{Fold, Part, Slice, Snapshot};
use crate::usage::calendar::{Calendar, Piece};
use crate::usage::measure::Scale;

/// Quantities are whole millionths of a unit times seconds, so that their sum does not depend on their order.
pub const MILLIONTHS: i128 = 1_000_000;

/// Some of a rate's unit, used in one month.
pub struct Use {
    pub month: Month,
    pub account: String,
    pub user: String,
    pub rate: usize,
    pub quantity: i128,
}

/// Visits each rate that applies to the job on a day, with the millionths of its unit that the job holds.
pub fn each_rated(
    scale: &Scale<'_>,
    card: RateCard<'_>,
    cluster: &str,
    job: &Record,
    day: NaiveDate,
    mut visit: impl FnMut(usize, i128),
) {
    let (text, mut nodes) =
        (|field| job.text(field).unwrap_or_default(), job.number(Field::Nodes).map(|nodes| nodes as f64));
    scale.weigh(job, |portion| {
        let facts = [cluster, text(Field::Partition), text(Field::Qos), portion.gpu_model, ""];
        for (per, units) in
            Per::OF_JOBS.into_iter().zip([portion.cores, portion.core_equivalents, portion.gpus, nodes.take()])
        {
            let units = (units.unwrap_or(0.0).min(1e12) * MILLIONTHS as f64).round() as i128;
            if units > 0
                && let Some(rate) = card.find(per, day, facts)
            {
                visit(rate, units);
            }
        }
    });
}

pub struct Meter<'a> {
    cluster: &'a Cluster,
    settings: &'a Billing,
    scale: Scale<'a>,
    calendar: Calendar,
    period: Period,
    slices: Vec<&'a Slice>,
    snapshot: &'a Snapshot,
}

impl<'a> Meter<'a> {
    pub fn new(snapshot: &'a Snapshot, cluster: &'a Cluster, settings: &'a Billing, start: NaiveDate) -> Self {
        let zone = snapshot.zone();
        let period = Period { start: zone.midnight(start), end: Timestamp::MAX };
        let slices = if settings.rates.iter().any(|rate| rate.per != Per::TbMonth) {
            snapshot.slices(&cluster.name, period)
        } else {
            Vec::new()
        };
        let calendar = Calendar::new(zone, &slices, None, false, RateCard(&settings.rates).change_days());
        Self { cluster, settings, scale: Scale::new(cluster, zone), calendar, period, slices, snapshot }
    }

    /// Calls `each` for every piece of the job and every rate that applies to it.
    fn measure(&self, job: &Record, mut each: impl FnMut(&Piece<'_>, usize, i128)) {
        let Some(run) =
            Run::seen(job).filter(|_| self.settings.charge_node_failures || job.state() != Some(State::NodeFail))
        else {
            return;
        };
        for piece in self.calendar.pieces(run.held) {
            let seconds = i128::from(run.active_within(piece.period.within(self.period)).0);
            let card = RateCard(&self.settings.rates);
            each_rated(&self.scale, card, &self.cluster.name, job, piece.day, |rate, units| {
                if seconds > 0 {
                    each(&piece, rate, units * seconds);
                }
            });
        }
    }

    pub fn totals(&self) -> Result<Vec<Use>> {
        let sums = self.snapshot.fold(&self.slices, self)?;
        let of = |(names, quantity): (Vec<&str>, &i128)| {
            Some(Use {
                month: names[0].parse().ok()?,
                account: names[1].to_owned(),
                user: names[2].to_owned(),
                rate: names[3].parse().ok()?,
                quantity: *quantity,
            })
        };
        Ok(sums.sorted().into_iter().filter_map(of).collect())
    }

    /// Visits each job that used some of the rate's unit in the month, with how much.
    pub fn each_job(&self, month: Month, rate: usize, mut visit: impl FnMut(&Record, i128)) -> Result<()> {
        for slice in self.slices.iter().filter(|slice| slice.part.may_touch(month.period(self.snapshot.zone()))) {
            slice.each_job(self.fields().with(FieldSet::of(&[Field::JobId])), |_, job| {
                let mut used = 0;
                self.measure(job, |piece, found, quantity| {
                    used += if found == rate && Month::of(piece.day) == month { quantity } else { 0 }
                });
                if used > 0 {
                    visit(job, used);
                }
            })?;
        }
        Ok(())
    }
}

impl Fold for Meter<'_> {
    type Sum = Tally<i128>;

    fn fields(&self) -> FieldSet {
        self.scale.fields().with(Run::FIELDS).with(FieldSet::of(&[
            Field::Account,
            Field::User,
            Field::Qos,
            Field::State,
            Field::Nodes,
        ]))
    }

    fn inputs(&self) -> impl Serialize {
        (self.cluster, self.snapshot.zone(), &self.settings.rates, self.settings.charge_node_failures, self.period)
    }

    fn is_settled(&self, _: &Part) -> bool {
        true
    }

    fn empty(&self) -> Self::Sum {
        Tally::default()
    }

    fn add(&self, sum: &mut Self::Sum, job: &Record) {
        let text = |field| job.text(field).unwrap_or_default();
        self.measure(job, |piece, rate, quantity| {
            *sum.entry([
                piece.label.get(..7).unwrap_or_default(),
                text(Field::Account),
                text(Field::User),
                itoa::Buffer::new().format(rate),
            ]) += quantity;
        });
    }
}
