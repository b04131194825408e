//! The settings of the link to a real Slurm: `[cluster.slurm]`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::Seconds;

/// Each includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Observe,
    Prioritize,
    Enforce,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmLink {
    pub mode: Mode,
    /// Where Slurm's commands are, if not on the path.
    pub bin: Option<PathBuf>,
    pub poll: Seconds,
    /// How often the configuration, the account tree and the events are read.
    pub tree_poll: Seconds,
    pub command_timeout: Seconds,
    /// Slurm's `PrivateData`. It holds until the service has read it afresh, and always where slurmdbd does not tell its own.
    pub private_data: Vec<String>,
    /// Site factors are multiples of this part of the fair-share weight.
    pub site_factor_step: f64,
    pub max_site_factor: u32,
    pub updates_per_poll: usize,
    pub victims_per_poll: usize,
    /// A job that must wait is put off for this long at a time, so that it starts soon after we stop.
    pub defer_for: Seconds,
}

impl Default for SlurmLink {
    fn default() -> Self {
        Self {
            mode: Mode::Observe,
            bin: None,
            poll: Seconds(30),
            tree_poll: Seconds::MINUTE * 5,
            command_timeout: Seconds::MINUTE * 2,
            private_data: Vec::new(),
            site_factor_step: 0.005,
            max_site_factor: 100_000_000,
            updates_per_poll: 500,
            victims_per_poll: 10,
            defer_for: Seconds::MINUTE * 3,
        }
    }
}

impl SlurmLink {
    pub(super) fn check(&self) -> Result<(), String> {
        let problems = [
            (
                self.poll < Seconds(1) || self.command_timeout < Seconds(1),
                "slurm.poll and slurm.command_timeout must be a second or more",
            ),
            (
                self.mode == Mode::Enforce && self.defer_for < self.poll * 3,
                "slurm.defer_for must be three times slurm.poll or more",
            ),
            (
                self.defer_for > Seconds::MINUTE * 10,
                "slurm.defer_for may be ten minutes at most, so that no job waits long for a service that has died",
            ),
            (
                !(0.0..=1.0).contains(&self.site_factor_step) || self.max_site_factor > 2_000_000_000,
                "slurm.site_factor_step goes from 0 to 1, and max_site_factor up to 2000000000",
            ),
        ];
        problems.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, problem)| Err(problem.to_owned()))
    }
}
