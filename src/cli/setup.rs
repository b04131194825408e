//! `init` and `links`.

use std::path::{Path, PathBuf};

use crate::compat;
use crate::model::{Result, Zone};
use crate::site::directory::SETTINGS_FILE;
use crate::site::{Site, presets, slurm_conf};

#[derive(clap::Args)]
pub struct Init {
    /// Start from a site's rules; `local` describes this machine
    #[arg(long, default_value = "local", value_name = "NAME")]
    preset: String,
    /// Take nodes, partitions, billing weights and priority settings from Slurm's configuration
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    slurm_conf: Option<PathBuf>,
    /// The zone of the times in job records, such as America/Toronto [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
}

impl Init {
    pub fn run(self, directory: &Path) -> Result<()> {
        let cluster = match &self.slurm_conf {
            Some(path) => presets::cluster_text(&slurm_conf::read(path)?)?,
            None => presets::preset_text(&self.preset)?,
        };
        let site = Site::create(
            directory,
            &presets::settings_text(self.timezone.unwrap_or_else(presets::machine_zone), &cluster),
        )?;
        let cluster = site.settings.cluster(None)?;
        let capacity = crate::site::hardware::capacity(&cluster.nodes);
        let count = |name| capacity.get(name).unwrap_or(0);
        eprintln!(
            "Created {} for the cluster {} (nodes: {}, CPUs: {}, partitions: {}).",
            directory.display(),
            cluster.name,
            count("node"),
            count("cpu"),
            cluster.partitions.len()
        );
        eprintln!(
            "Times are read and shown in {}. The settings are in {}.",
            site.settings.timezone,
            directory.join(SETTINGS_FILE).display()
        );
        Ok(())
    }
}

pub fn links(directory: &Path) -> Result<()> {
    let count = compat::links::make(directory)?;
    eprintln!("Made {} links in {}. Put it first in PATH to use them.", count, directory.display());
    Ok(())
}
