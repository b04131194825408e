//! What Slurm says of itself: its settings, nodes, partitions, account tree and our rights.

use std::io::Write;

use super::{Slurm, unknown_output};
use crate::model::{Error, Result};
use crate::site::sheet::Upload;
use crate::site::{Caller, Cluster, slurm_conf};

const OLDEST: (u32, u32) = (20, 11);

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub cluster: Cluster,
    pub private_data: Vec<String>,
    pub is_multifactor: bool,
    slurm_user: String,
}

impl Slurm {
    pub fn config(&self) -> Result<Config> {
        let text = self.text("scontrol", &["show", "config"])?;
        let value = |key: &str| {
            text.lines()
                .find_map(|line| Some(line.strip_prefix(key)?.trim_start().strip_prefix('=')?.trim()))
                .unwrap_or_default()
        };
        let mut numbers = value("SLURM_VERSION").split(['.', '-']).map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(year)), Some(Ok(month))) if (year, month) >= OLDEST => {}
            (Some(Ok(_)), Some(Ok(_))) => {
                return Err(Error::input(
                    format!("this is Slurm {}", value("SLURM_VERSION")),
                    "the link needs 20.11 or later; load exports with `coreyear ingest`",
                ));
            }
            _ => return Err(unknown_output("scontrol show config", &text)),
        }
        let mut file = tempfile::NamedTempFile::new()?;
        let [nodes, partitions] = ["node", "partition"].map(|kind| self.text("scontrol", &["--all", "show", kind]));
        file.write_all([text.as_str(), &nodes?, &partitions?].join("\n").as_bytes())?;
        Ok(Config {
            cluster: slurm_conf::read(file.path())?,
            private_data: value("PrivateData")
                .split(',')
                .filter(|kind| !["", "none", "cloud"].contains(kind))
                .map(str::to_owned)
                .collect(),
            is_multifactor: value("PriorityType") == "priority/multifactor",
            slurm_user: value("SlurmUser").split('(').next().unwrap_or_default().to_owned(),
        })
    }

    /// `need` says what the right is needed for.
    pub fn check_operator(&self, config: &Config, need: &str) -> Result<()> {
        let user = Caller::this_process().user;
        let level = || self.text("sacctmgr", &["-nP", "show", "user", &user, "format=adminlevel"]);
        if user == "root" || user == config.slurm_user || ["Operator", "Administrator"].contains(&level()?.trim()) {
            return Ok(());
        }
        Err(Error::input(
            format!("{need} needs a Slurm operator, and {user} is not one"),
            format!("run `sacctmgr add user {user} account=root adminlevel=operator`"),
        ))
    }

    /// The qualities of service, and then the tree.
    pub fn accounts(&self, cluster: &str) -> Result<[Upload; 2]> {
        let dump = tempfile::NamedTempFile::new()?;
        self.run("sacctmgr", &["dump", cluster, &format!("file={}", dump.path().display())])?;
        let tree = String::from_utf8_lossy(&std::fs::read(dump.path())?).into_owned();
        Ok([
            Upload::new("sacctmgr show qos", self.text("sacctmgr", &["-P", "show", "qos"])?),
            Upload::new("sacctmgr dump", tree),
        ])
    }

    pub fn events(&self, cluster: &str) -> Result<String> {
        self.text(
            "sacctmgr",
            &[
                "-P",
                "show",
                "event",
                "all_time",
                &format!("clusters={cluster}"),
                "format=cluster,nodename,start,end,state,reason,tres",
            ],
        )
    }

    /// How many records slurmctld has yet to hand to slurmdbd.
    pub fn backlog(&self) -> Option<u64> {
        self.text::<&str>("sdiag", &[])
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("DBD Agent queue size:")?.trim().parse().ok())
    }
}
