//! What waste cost.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::model::{Cell, Money, Summary};
use crate::row;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Core-equivalent-hours.
    pub core_hours: f64,
    pub gpu_hours: f64,
    /// Of the hours that have a price. It is rounded only when it is shown.
    pub price: Option<Decimal>,
    /// What ranks it: core-equivalent-hours, with cards at the site's weight.
    pub weight: f64,
}

impl Summary for Cost {
    fn absorb(&mut self, other: Self) {
        *self = Self {
            core_hours: self.core_hours + other.core_hours,
            gpu_hours: self.gpu_hours + other.gpu_hours,
            price: self.price.into_iter().chain(other.price).reduce(Decimal::saturating_add),
            weight: self.weight + other.weight,
        };
    }
}

impl Cost {
    pub const COLUMNS: [&str; 3] = ["wasted_core_equivalent_hours", "wasted_gpu_hours", "wasted_money"];

    pub fn cells(&self) -> Vec<Cell> {
        row![self.core_hours, self.gpu_hours, self.money()]
    }

    pub fn money(&self) -> Option<Money> {
        self.price.map(Money::rounded)
    }

    /// Sorts the dearest first.
    pub fn rank(&self, other: &Self) -> std::cmp::Ordering {
        other.weight.total_cmp(&self.weight)
    }
}
