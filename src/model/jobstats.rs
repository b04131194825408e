//! The summary that Jobstats leaves in a job's AdminComment: `JS1:`, then JSON, gzipped and in base 64.

use std::collections::BTreeMap;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::{Field, Record};

const MAX_JSON_BYTES: u64 = 16 << 20;

/// Sizes are bytes, and the maps are by the card's number.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub used_memory: Option<f64>,
    /// CPU seconds.
    pub total_time: Option<f64>,
    pub gpu_total_memory: BTreeMap<String, f64>,
    pub gpu_used_memory: BTreeMap<String, f64>,
    pub gpu_utilization: BTreeMap<String, f64>,
}

#[derive(Debug, Deserialize)]
pub struct Jobstats {
    pub nodes: BTreeMap<String, Node>,
    /// The seconds that it covers.
    pub total_time: f64,
}

impl Jobstats {
    /// The markers `JS1:Short` and `JS1:None` say that nothing was measured.
    pub fn of(job: &Record) -> Option<Self> {
        let gzipped = BASE64_STANDARD.decode(job.text(Field::AdminComment)?.strip_prefix("JS1:")?.trim()).ok()?;
        let mut json = Vec::new();
        flate2::read::GzDecoder::new(gzipped.as_slice()).take(MAX_JSON_BYTES).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok().filter(|stats: &Self| stats.total_time > 0.0 && !stats.nodes.is_empty())
    }

    /// Unknown if any node lacks the figure.
    pub fn sum(&self, of: fn(&Node) -> Option<f64>) -> Option<f64> {
        self.nodes.values().map(of).sum()
    }

    /// In per cent, over the cards that were measured.
    pub fn gpu_utilization(&self) -> Option<f64> {
        let cards: Vec<f64> = self.nodes.values().flat_map(|node| node.gpu_utilization.values().copied()).collect();
        (!cards.is_empty()).then(|| cards.iter().sum::<f64>() / cards.len() as f64)
    }
}
