//! Commands that stand in for Slurm's: its flags, layouts, messages and exit statuses. They parse and render, no more.

mod diskusage;
pub mod entry;
mod jobperf;
pub mod layout;
pub mod links;
pub mod options;
pub mod queue;
mod sacct;
mod seff;
mod sreport;
mod sshare;

use crate::app::Client;
use crate::model::Result;

/// The Slurm whose fields and flags these commands have. Scripts read it from `--version`.
pub const SLURM_VERSION: &str = "25.05.0";

pub struct Command {
    pub name: &'static str,
    pub about: &'static str,
    /// Takes the arguments after the name, and gives the exit status. An error gives status 1.
    pub run: fn(&Client, &[String]) -> Result<u8>,
}

/// Each is reached as `coreyear NAME`, or through a link of that name.
pub const COMMANDS: &[Command] = &[
    Command { name: "diskusage_report", about: "Space and files against quota", run: diskusage::run },
    Command { name: "jobperf", about: "What a job is doing on each node and card", run: jobperf::run },
    Command { name: "sacct", about: "Job records", run: sacct::run },
    Command { name: "seff", about: "How much of its CPUs and memory a job used", run: seff::run },
    Command { name: "sreport", about: "Usage by cluster, account, user or size of job", run: sreport::run },
    Command { name: "sshare", about: "The share tree and fair-share factors", run: sshare::run },
];

pub fn commands() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().chain(queue::COMMANDS)
}
