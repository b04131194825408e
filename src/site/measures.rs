//! The settings behind core-equivalents and reference GPU units.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::model::Bytes;
use crate::model::weights::RguBundle;

/// The Digital Research Alliance of Canada's figures, under the names that its clusters and others give the cards.
/// A bare name that could mean two cards, such as `v100`, is left for the site to define.
const PUBLISHED_RGU: [(&[&str], f64); 15] = [
    (&["h10080gb", "h100"], 12.2),
    (&["a10080gb", "a10080", "a100l"], 4.8),
    (&["a10040gb", "a10040"], 4.0),
    (&["v10032gb", "v100l"], 2.6),
    (&["v10016gb"], 2.2),
    (&["t4"], 1.3),
    (&["p10016gb", "p100l"], 1.1),
    (&["p10012gb"], 1.0),
    (&["a1001g5gb"], 0.57),
    (&["a1002g10gb"], 1.14),
    (&["a1003g20gb"], 2.0),
    (&["a1004g20gb"], 2.3),
    (&["h1001g10gb", "h10080gbhbm31g10gb"], 1.74),
    (&["h1002g20gb", "h10080gbhbm32g20gb"], 3.48),
    (&["h1003g40gb", "h10080gbhbm33g40gb"], 6.1),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Measures {
    /// The month in which an award year starts.
    pub award_first_month: u32,
    /// The memory that weighs as much as one core.
    pub memory_per_core: Bytes,
    /// Units per card, by model. These come before the published figures.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rgu: BTreeMap<String, f64>,
    pub rgu_bundle: Option<RguBundle>,
    /// For jobs that started before this date. Only entries of `earlier` have one.
    pub until: Option<NaiveDate>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Measures>,
}

impl Default for Measures {
    fn default() -> Self {
        Self {
            award_first_month: 4,
            memory_per_core: Bytes::from_mib(4000),
            rgu: BTreeMap::new(),
            rgu_bundle: None,
            until: None,
            earlier: Vec::new(),
        }
    }
}

impl Measures {
    pub fn rgu_of(&self, model: &str) -> Option<f64> {
        let plain = |name: &str| {
            let words = ["nvidia", "tesla", "pcie", "sxm2", "sxm4"]
                .iter()
                .fold(name.to_ascii_lowercase(), |name, word| name.replace(word, ""));
            words.replace(|c: char| !c.is_ascii_alphanumeric(), "")
        };
        let wanted = plain(model);
        let own = self.rgu.iter().find(|(name, _)| plain(name) == wanted).map(|(_, units)| *units);
        own.or_else(|| {
            PUBLISHED_RGU.iter().find(|(names, _)| names.contains(&wanted.as_str())).map(|(_, units)| *units)
        })
    }
}
