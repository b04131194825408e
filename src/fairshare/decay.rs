//! Usage that fades, in closed form, so that any past instant can be computed and late records correct it.

use chrono::{Datelike, Days};
use serde::{Deserialize, Serialize};

use crate::model::{Period, Seconds, Summary, Tally, Timestamp, Zone};
use crate::site::accounts::AssociationKey;
use crate::site::settings::{Fairshare, Reset};

/// Slurm's literal, which is not quite ln 2.
const SLURM_LN_2: f64 = 0.693;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decay {
    per_second: f64,
}

impl Decay {
    pub fn new(settings: &Fairshare) -> Self {
        let half_life = settings.half_life.0 as f64;
        Self { per_second: if half_life > 0.0 { -(-SLURM_LN_2 / half_life).ln_1p() } else { 0.0 } }
    }

    /// What is left of one unit after `span`.
    pub fn factor(self, span: Seconds) -> f64 {
        (-self.per_second * span.0 as f64).exp()
    }

    /// What is left at `at` of one unit a second over a period that ended by then.
    pub fn accrued(self, period: Period, at: Timestamp) -> f64 {
        let length = period.length().0 as f64;
        if self.per_second == 0.0 {
            length
        } else {
            -(-self.per_second * length).exp_m1() / self.per_second * self.factor(at - period.end)
        }
    }

    /// When usage was last set to zero, as of `at`.
    pub fn last_reset(settings: &Fairshare, zone: Zone, at: Timestamp) -> Timestamp {
        let today = zone.date(at);
        match settings.reset {
            Reset::Never => Timestamp::EPOCH,
            Reset::Daily => zone.midnight(today),
            Reset::Weekly => zone.midnight(
                today.checked_sub_days(Days::new(today.weekday().num_days_from_sunday().into())).unwrap_or(today),
            ),
            Reset::Monthly => zone.months_around(at, 1, 1).start,
            Reset::Quarterly => zone.months_around(at, 3, 1).start,
            Reset::Yearly => zone.months_around(at, 12, 1).start,
        }
    }
}

pub(super) fn key(names: &[&str]) -> AssociationKey {
    AssociationKey { partition: names[2].to_owned(), ..AssociationKey::new(names[0], names[1]) }
}

/// Decayed billing-seconds of each association.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    decay: Decay,
    at: Timestamp,
    /// The amounts are as they would be at this instant, so that moving `at` need not touch them.
    base: Timestamp,
    amounts: Tally<f64>,
}

impl Usage {
    pub fn new(decay: Decay, at: Timestamp) -> Self {
        Self { decay, at, base: at, amounts: Tally::default() }
    }

    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// How many associations have any.
    pub(super) fn len(&self) -> usize {
        self.amounts.count()
    }

    /// Lets time pass. It never goes back.
    pub fn advance(&mut self, to: Timestamp) {
        self.at = self.at.max(to);
        if self.decay.factor(self.at - self.base) < 1e-30 {
            self.rebase(self.at);
        }
    }

    fn rebase(&mut self, base: Timestamp) {
        let factor = self.decay.factor(base - self.base);
        self.amounts.values_mut().iter_mut().for_each(|amount| *amount *= factor);
        self.base = base;
    }

    /// Charges `rate` a second over the period, and lets time pass to its end. Takes account, user and partition.
    pub fn accrue(&mut self, names: [&str; 3], rate: f64, period: Period) {
        let slot = self.slot(names);
        self.accrue_in(slot, rate, period);
    }

    /// An association's lasting place, for those who charge it often.
    pub fn slot(&mut self, names: [&str; 3]) -> usize {
        self.amounts.position(names)
    }

    pub fn accrue_in(&mut self, slot: usize, rate: f64, period: Period) {
        if period.end > self.at {
            self.advance(period.end);
        }
        self.amounts.values_mut()[slot] += rate * self.decay.accrued(period, self.base);
    }

    /// Each slot's usage as of [`Usage::at`].
    pub fn by_slot(&mut self) -> Vec<f64> {
        let factor = self.decay.factor(self.at - self.base);
        self.amounts.values_mut().iter().map(|amount| amount * factor).collect()
    }

    /// Each association's usage as of [`Usage::at`].
    pub fn amounts(&self) -> Vec<(AssociationKey, f64)> {
        let factor = self.decay.factor(self.at - self.base);
        self.amounts.sorted().into_iter().map(|(names, amount)| (key(&names), amount * factor)).collect()
    }
}

impl Summary for Usage {
    fn absorb(&mut self, mut other: Self) {
        self.at = self.at.max(other.at);
        self.rebase(self.at);
        other.rebase(self.at);
        self.amounts.absorb(other.amounts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_leaves_slurms_not_quite_half() {
        assert!((Decay::new(&Fairshare::default()).factor(Seconds::DAY * 7) - 0.500_073_4).abs() < 1e-7);
    }

    #[test]
    fn the_closed_form_is_the_limit_of_slurms_ticks() {
        let d = 1.0 - 0.693 / 604_800.0_f64;
        let by_ticks = (0..3_600).fold(0.0, |usage, _| usage * d + 4.0 * d);
        let mut usage = Usage::new(Decay::new(&Fairshare::default()), Timestamp::EPOCH);
        let start = Timestamp(1_700_000_000);
        usage.accrue(["chem", "ua", ""], 4.0, Period { start, end: start + Seconds::HOUR });
        assert!((usage.amounts()[0].1 - by_ticks).abs() < 0.01);
    }
}
