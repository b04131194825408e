//! Taking samples, reading them from Prometheus, and matching them to the jobs that they tell of.

pub mod matching;
mod observed;
pub mod prometheus;
pub mod sampler;
pub mod windows;

pub use observed::{CardUse, Mean, NodeUse, Observed};

use crate::model::{Result, Timestamp};
use crate::site::Site;
use crate::store::samples::{self, Retention};

/// Moves waiting samples into Parquet, and applies the site's retention.
pub fn tidy(site: &Site, now: Timestamp) -> Result<()> {
    let settings = &site.settings.telemetry;
    let retention = Retention {
        now,
        thin_before: now - settings.thin_after,
        thin: &|points| windows::resample(points, settings.thin_to),
        drop_before: settings.delete_after.map(|age| now - age),
    };
    samples::tidy(site, &retention)
}
