//! Commands that stand in for Slurm's: its flags, layouts, messages and exit statuses. They parse and render, no more.

pub mod options;

use crate::app::Client;
use crate::model::Result;

pub struct Command {
    pub name: &'static str,
    pub about: &'static str,
    /// Takes the arguments after the name, and gives the exit status. An error gives status 1.
    pub run: fn(&Client, &[String]) -> Result<u8>,
}

/// Each is reached as `coreyear NAME`, or through a link of that name.
pub const COMMANDS: &[Command] = &[];

pub fn command(name: &str) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| command.name == name)
}
