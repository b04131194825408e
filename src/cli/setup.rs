//! `init` and `links`.

use std::path::{Path, PathBuf};

use crate::app::link::SlurmRequest;
use crate::app::{Client, Request};
use crate::compat;
use crate::model::{Result, Zone};
use crate::site::directory::SETTINGS_FILE;
use crate::site::slurm_link::SlurmLink;
use crate::site::{Cluster, Site, presets, slurm_conf};
use crate::slurm::{self, Slurm};

#[derive(clap::Args)]
pub struct Init {
    /// Start from a site's rules; `local` describes this machine
    #[arg(long, default_value = "local", value_name = "NAME")]
    preset: String,
    /// Take nodes, partitions, billing weights and priority settings from Slurm's configuration
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    slurm_conf: Option<PathBuf>,
    /// Read the configuration, the account tree and the history from the Slurm whose commands are on the path, and
    /// stay linked to it
    #[arg(long, conflicts_with_all = ["preset", "slurm_conf"])]
    from_slurm: bool,
    /// The zone of the times in job records, such as America/Toronto [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
}

fn linked_cluster() -> Result<Cluster> {
    let link = SlurmLink {
        bin: slurm::find("scontrol", None).and_then(|program| Some(program.parent()?.to_owned())),
        ..SlurmLink::default()
    };
    let config = Slurm::new(&link).config()?;
    Ok(Cluster { slurm: Some(SlurmLink { private_data: config.private_data, ..link }), ..config.cluster })
}

impl Init {
    pub fn run(self, client: &Client) -> Result<()> {
        let (directory, sync) = (client.directory(), || {
            super::render::replies(client, Request::Slurm(SlurmRequest::Sync), super::Output::Table)
        });
        // A history that was cut short is taken up where it stopped.
        if self.from_slurm && Site::open(directory).is_ok_and(|site| site.settings.clusters[0].slurm.is_some()) {
            return sync();
        }
        let cluster = match &self.slurm_conf {
            _ if self.from_slurm => presets::cluster_text(&linked_cluster()?)?,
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
        if self.from_slurm { slurm::mark_directory(&site).and_then(|()| sync()) } else { Ok(()) }
    }
}

pub fn links(directory: &Path) -> Result<()> {
    let count = compat::links::make(directory)?;
    eprintln!("Made {} links in {}. Put it first in PATH to use them.", count, directory.display());
    Ok(())
}

pub fn manuals(command: clap::Command, directory: &Path) -> Result<()> {
    use clap_complete::Shell::{Bash, Fish, Zsh};
    std::fs::create_dir_all(directory)?;
    for shell in [Bash, Fish, Zsh] {
        clap_complete::generate_to(shell, &mut command.clone(), "coreyear", directory)?;
    }
    Ok(clap_mangen::generate_to(command, directory)?)
}
