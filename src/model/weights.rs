//! What an allocation weighs: Slurm's billing rate, core-equivalents and reference GPU units.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::tres::{CPU, MEM, NODE};
use super::units::{Bytes, Unit};

/// How weighted resources combine: Slurm's default, `MAX_TRES` or `MAX_TRES_GRES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BillingRule {
    #[default]
    Sum,
    MaxTres,
    MaxTresGres,
}

/// A weight for each resource, as in `TRESBillingWeights="CPU=1.0,Mem=0.25G"`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights {
    text: String,
    per_count: Vec<(String, f64)>,
}

impl Weights {
    pub fn is_empty(&self) -> bool {
        self.per_count.is_empty()
    }

    /// The weight of one of `name`; of one MiB for memory.
    pub fn of(&self, name: &str) -> f64 {
        self.per_count.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map_or(0.0, |(_, weight)| *weight)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.per_count.iter().map(|(name, weight)| (name.as_str(), *weight))
    }

    /// The billing rate of an allocation, untruncated. With no weights it is the CPU count.
    pub fn billing<'a>(&self, rule: BillingRule, counts: impl IntoIterator<Item = (&'a str, i64)>) -> f64 {
        let (mut largest, mut sum) = (0.0_f64, 0.0);
        for (name, count) in counts {
            if self.is_empty() && name == CPU {
                return count as f64;
            }
            let weighed = self.of(name) * count as f64;
            let competes = match rule {
                BillingRule::Sum => false,
                BillingRule::MaxTres => matches!(name, CPU | MEM | NODE) || name.starts_with("gres/"),
                BillingRule::MaxTresGres => matches!(name, CPU | MEM | NODE),
            };
            if competes { largest = largest.max(weighed) } else { sum += weighed }
        }
        largest + sum
    }
}

impl std::str::FromStr for Weights {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let weight = |entry: &str| {
            let (name, value) = entry.trim().rsplit_once('=')?;
            let name = name.to_ascii_lowercase();
            let counted_in = if name == MEM || name.starts_with("bb/") { Unit::Mebi } else { Unit::Plain };
            let priced = Unit::from_letter(*value.as_bytes().last()?);
            let number: f64 = if priced.is_some() { &value[..value.len() - 1] } else { value }
                .parse()
                .ok()
                .filter(|n: &f64| n.is_finite())?;
            Some((name, number * counted_in.factor() as f64 / priced.unwrap_or(counted_in).factor() as f64))
        };
        let per_count = text.split(',').filter(|entry| !entry.is_empty()).map(weight).collect::<Option<_>>();
        let per_count = per_count
            .ok_or_else(|| format!("{text:?} is not a list of weights; write it like CPU=1.0,Mem=0.25G,GRES/gpu=4"))?;
        Ok(Self { text: text.to_owned(), per_count })
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
crate::serde_as_text!(Weights);

/// Cores, or the cores' worth of memory if that is more.
pub fn core_equivalents(cores: f64, memory: Bytes, memory_per_core: Bytes) -> f64 {
    cores.max(memory.0 as f64 / memory_per_core.0.max(1) as f64)
}

/// The cores and memory that come with one reference GPU unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RguBundle {
    pub cores: f64,
    pub memory: Bytes,
}

impl RguBundle {
    /// What a GPU job costs: its cards' units, or the units' worth of its cores or memory if that is more.
    pub fn cost(self, rgu: f64, cores: f64, memory: Bytes) -> f64 {
        core_equivalents(rgu.max(cores / self.cores), memory, self.memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_billing_rules_give_slurms_figures() {
        let weights: Weights = "CPU=1,Mem=0.25G,GRES/gpu=4".parse().unwrap();
        let rate = |rule| weights.billing(rule, [("cpu", 8), ("mem", 32 * 1024), ("gres/gpu", 1)]);
        assert_eq!([BillingRule::Sum, BillingRule::MaxTres, BillingRule::MaxTresGres].map(rate), [20.0, 8.0, 12.0]);
    }

    #[test]
    fn equivalents_match_the_alliances_worked_examples() {
        let bundle = Bytes::from_mib(4000);
        assert_eq!(core_equivalents(1.0, Bytes::from_mib(8000), bundle), 2.0);
        assert_eq!(core_equivalents(2.0, Bytes::from_mib(10_000), bundle), 2.5);
        let rgu = RguBundle { cores: 3.0, memory: Bytes::from_mib(4096) };
        let cost = |units, cores, gib: i64| rgu.cost(units, cores, Bytes::from_mib(gib * 1024));
        assert_eq!([cost(2.0, 3.0, 4), cost(1.0, 5.0, 5), cost(1.0, 2.0, 6)], [2.0, 5.0 / 3.0, 1.5]);
    }
}
