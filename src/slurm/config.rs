//! What Slurm says of itself: its settings, nodes, partitions, account tree and our rights.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use super::{Slurm, unknown_output};
use crate::model::{Error, Result};
use crate::site::sheet::Upload;
use crate::site::{Caller, Cluster, slurm_conf};

const OLDEST: (u32, u32) = (20, 11);
const TREE_OPTIONS: [&str; 17] = [
    "Partition",
    "Fairshare",
    "DefaultQOS",
    "QOS",
    "Priority",
    "GrpJobs",
    "GrpSubmitJobs",
    "GrpTRES",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "GrpWall",
    "MaxJobs",
    "MaxSubmitJobs",
    "MaxTRESPerJob",
    "MaxTRESPerNode",
    "MaxTRESMinsPerJob",
    "MaxWallDurationPerJob",
];

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub cluster: Cluster,
    pub private_data: Vec<String>,
    pub is_multifactor: bool,
    slurm_user: String,
}

fn private_kinds(settings: &str) -> BTreeSet<String> {
    let lists = settings.lines().filter_map(|line| line.strip_prefix("PrivateData")?.trim_start().strip_prefix('='));
    let kinds = lists.flat_map(|list| list.trim().split(','));
    kinds.filter(|kind| !["", "none", "cloud"].contains(kind)).map(str::to_owned).collect()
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
        // slurmdbd has a PrivateData of its own, and the queue must be readable while it is down.
        let of_slurmdbd = self.text("sacctmgr", &["show", "config"]).ok();
        let mut private_data = private_kinds(&format!("{text}\n{}", of_slurmdbd.as_deref().unwrap_or_default()));
        private_data.extend(self.private_data.iter().filter(|_| of_slurmdbd.is_none()).cloned());
        Ok(Config {
            cluster: slurm_conf::read(file.path())?,
            private_data: private_data.into_iter().collect(),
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
        Ok([
            Upload::new("sacctmgr show qos", self.text("sacctmgr", &["-P", "show", "qos"])?),
            Upload::new("sacctmgr show assoc", self.tree(cluster)?),
        ])
    }

    /// In the form of `sacctmgr dump`, which itself is only for Slurm's administrators.
    fn tree(&self, cluster: &str) -> Result<String> {
        let show = |words: &[&str]| self.text("sacctmgr", &[&["-nP", "show"], words].concat());
        let (place, format) =
            (format!("cluster={cluster}"), format!("format=Account,ParentName,User,{}", TREE_OPTIONS.join(",")));
        let rows = show(&["assoc", &place, "WOPLimits", "WithRawQOSLevel", &format])?;
        let users = show(&["user", &place, "format=User,DefaultAccount"])?;
        let defaults: HashMap<&str, &str> = users.lines().filter_map(|line| line.split_once('|')).collect();
        let entry = |line: &str| {
            let cells: Vec<&str> = line.split('|').collect();
            let Some(([account, parent, user], values)) =
                cells.split_first_chunk().filter(|(_, values)| values.len() == TREE_OPTIONS.len())
            else {
                return Err(unknown_output("sacctmgr show assoc", line));
            };
            let head = match (*parent, *user) {
                ("", "") => format!("Cluster - '{cluster}'"),
                (_, "") => format!("Parent - '{parent}'\nAccount - '{account}'"),
                _ => format!("Parent - '{account}'\nUser - '{user}'"),
            };
            let default = defaults.get(user).map(|account| (&"DefaultAccount", account));
            let options = TREE_OPTIONS.iter().zip(values).chain(default).filter(|(_, value)| !value.is_empty());
            Ok(options.fold(head, |text, (name, value)| format!("{text}:{name}='{value}'")) + "\n")
        };
        rows.lines().map(entry).collect()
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
