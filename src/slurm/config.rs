//! What Slurm says of itself: its settings, nodes, partitions, account tree and our rights.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use super::{Slurm, unknown_output};
use crate::model::{Error, Result, tres};
use crate::site::sheet::Upload;
use crate::site::{Caller, Cluster, slurm_conf};

/// The year and the month.
pub type Version = (u32, u32);

const OLDEST: Version = (20, 11);
/// From here on, `sacctmgr show config` gives the `PrivateData` of `slurm.conf` in place of slurmdbd's.
const HIDES_PRIVATE_DATA: Version = (26, 5);
/// The kinds of `PrivateData` that keep users from each other's part of the tree.
const OF_THE_TREE: [&str; 3] = ["accounts", "usage", "users"];
/// The further kinds that hide from all but operators something that we read.
const OF_THE_CLUSTER: [&str; 2] = ["jobs", "events"];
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
    pub version: Version,
    pub private_data: Vec<String>,
    pub has_slurmdbd_answered: bool,
    pub is_multifactor: bool,
    /// Without this, no job shows that it has GPUs.
    pub counts_gpus: bool,
    slurm_user: String,
    /// Under `PrivateData`, Slurm answers with fewer rows, and no error.
    sees_too_little: bool,
}

impl Config {
    pub fn hides_private_data(&self) -> bool {
        self.version >= HIDES_PRIVATE_DATA
    }
}

/// What an administrator has written about a node comes last in its entry, and may look like settings.
fn without_remarks(nodes: &str) -> String {
    let is_setting = |line: &&str| !["Reason=", "Comment=", "Extra="].iter().any(|key| line.trim().starts_with(key));
    let lines = nodes.split("\n\n").flat_map(|entry| entry.lines().take_while(is_setting));
    lines.collect::<Vec<_>>().join("\n")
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
        let version = match (numbers.next(), numbers.next()) {
            (Some(Ok(year)), Some(Ok(month))) if (year, month) >= OLDEST => (year, month),
            (Some(Ok(_)), Some(Ok(_))) => {
                return Err(Error::input(
                    format!("this is Slurm {}", value("SLURM_VERSION")),
                    "the link needs 20.11 or later; load exports with `coreyear ingest`",
                ));
            }
            _ => return Err(unknown_output("scontrol show config", &text)),
        };
        let mut file = tempfile::NamedTempFile::new()?;
        let [nodes, partitions] = ["node", "partition"].map(|kind| self.text("scontrol", &["--all", "show", kind]));
        file.write_all([text.as_str(), &without_remarks(&nodes?), &partitions?].join("\n").as_bytes())?;
        // slurmdbd has a PrivateData of its own, and the queue must be readable while it is down.
        let of_slurmdbd = self.text("sacctmgr", &["show", "config"]).ok();
        let mut private_data = private_kinds(&format!("{text}\n{}", of_slurmdbd.as_deref().unwrap_or_default()));
        let is_hidden = version >= HIDES_PRIVATE_DATA;
        // Unless the settings say, a site that keeps anything private is taken to keep its tree so too.
        if is_hidden && self.private_data.is_empty() && !private_data.is_empty() {
            private_data.extend(OF_THE_TREE.map(str::to_owned));
        }
        if is_hidden || of_slurmdbd.is_none() {
            private_data.extend(self.private_data.iter().cloned());
        }
        let slurm_user = value("SlurmUser").split('(').next().unwrap_or_default().to_owned();
        let needs_operator = OF_THE_TREE.iter().chain(&OF_THE_CLUSTER).any(|kind| private_data.contains(*kind));
        Ok(Config {
            cluster: slurm_conf::read(file.path())?,
            version,
            private_data: private_data.into_iter().collect(),
            has_slurmdbd_answered: of_slurmdbd.is_some(),
            is_multifactor: value("PriorityType") == "priority/multifactor",
            counts_gpus: value("AccountingStorageTRES").split(',').any(|name| name == tres::GPU),
            sees_too_little: needs_operator && self.is_operator(&slurm_user).is_ok_and(|is_so| !is_so),
            slurm_user,
        })
    }

    fn is_operator(&self, slurm_user: &str) -> Result<bool> {
        let user = Caller::this_process().user;
        let level = || self.text("sacctmgr", &["-nP", "show", "user", &user, "format=adminlevel"]);
        Ok(user == "root" || user == slurm_user || ["Operator", "Administrator"].contains(&level()?.trim()))
    }

    /// `need` says what the right is needed for.
    pub fn check_operator(&self, config: &Config, need: &str) -> Result<()> {
        if self.is_operator(&config.slurm_user)? {
            return Ok(());
        }
        let user = Caller::this_process().user;
        Err(Error::input(
            format!("{need} needs a Slurm operator, and {user} is not one"),
            format!("run `sacctmgr add user {user} account=root adminlevel=operator`"),
        ))
    }

    pub fn check_sees_all(&self, config: &Config) -> Result<()> {
        if config.sees_too_little {
            self.check_operator(config, "reading everyone's jobs and records under PrivateData")?;
        }
        Ok(())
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
