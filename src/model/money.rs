//! Amounts of the site's currency.

use std::fmt;

use rust_decimal::{Decimal, RoundingStrategy};

/// A whole number of cents. Never a float.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(Decimal);

impl Money {
    pub const ZERO: Self = Self(Decimal::ZERO);

    pub fn from_cents(cents: i64) -> Self {
        Self(Decimal::new(cents, 2))
    }

    pub fn cents(self) -> i64 {
        (self.0 * Decimal::ONE_HUNDRED).try_into().unwrap_or(i64::MAX)
    }

    /// The only rounding: half up, to the cent.
    pub fn rounded(amount: Decimal) -> Self {
        Self(amount.round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero))
    }

    pub fn decimal(self) -> Decimal {
        self.0
    }

    /// Parts in proportion to `weights` that add up to the whole, because it is their running total that is rounded.
    pub fn split(self, weights: &[Decimal]) -> Vec<Self> {
        let total: Decimal = weights.iter().sum();
        let (mut so_far, mut given) = (Decimal::ZERO, Decimal::ZERO);
        let part = |weight: &Decimal| {
            so_far += weight;
            let due = Self::rounded((self.0 * so_far).checked_div(total).unwrap_or(self.0)).0;
            Self(due - std::mem::replace(&mut given, due))
        };
        weights.iter().map(part).collect()
    }
}

impl std::ops::Add for Money {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl std::ops::Sub for Money {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        // A decimal can be minus zero, which would print with its sign.
        if self == other { Self::ZERO } else { Self(self.0 - other.0) }
    }
}

impl std::iter::Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        Self(amounts.map(Self::decimal).sum())
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}", self.0)
    }
}

impl std::str::FromStr for Money {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let amount = text
            .parse::<Decimal>()
            .ok()
            .filter(|amount| amount.scale() <= 2 && amount.abs() < Decimal::from(1_000_000_000_000_i64));
        amount.map(Self).ok_or_else(|| format!("{text:?} is not an amount; write it like \"300.00\""))
    }
}
crate::serde_as_text!(Money);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn parts_add_up_and_are_fair(cents in 0..10_000_000_i64, weights in prop::collection::vec(1..9_999_i64, 1..8)) {
            let parts = Money::from_cents(cents).split(&Vec::from_iter(weights.iter().copied().map(Decimal::from)));
            prop_assert_eq!(parts.iter().map(|part| part.cents()).sum::<i64>(), cents);
            let total: i64 = weights.iter().sum();
            for (part, weight) in parts.iter().zip(weights) {
                prop_assert!((part.cents() * total - cents * weight).abs() <= total);
            }
        }
    }
}
