//! `init` and `links`.

use std::path::{Path, PathBuf};

use crate::compat;
use crate::model::error::AtPath;
use crate::model::{Error, Result, Zone};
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

/// Replaces our own earlier links, and never one of Slurm's programs.
pub fn links(directory: &Path) -> Result<()> {
    let program = std::env::current_exe()?;
    let paths: Vec<PathBuf> = compat::COMMANDS.iter().map(|command| directory.join(command.name)).collect();
    let is_ours = |path: &Path| path.read_link().is_ok_and(|target| target.file_name() == program.file_name());
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok() && !is_ours(path)) {
        return Err(Error::input(
            format!("{} exists and is not a link to Coreyear", taken.display()),
            "choose another directory, and put it first in PATH",
        ));
    }
    std::fs::create_dir_all(directory).at_path(directory)?;
    for path in &paths {
        if is_ours(path) {
            std::fs::remove_file(path).at_path(path)?;
        }
        std::os::unix::fs::symlink(&program, path).at_path(path)?;
    }
    eprintln!("Made {} links in {}. Put it first in PATH to use them.", paths.len(), directory.display());
    Ok(())
}
