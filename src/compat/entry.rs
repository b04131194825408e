//! From a process's arguments to a command, and from its outcome to an exit status.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Command;
use crate::app::Client;
use crate::app::remote::{SERVER_VARIABLE, Server};
use crate::model::{Error, Result};
use crate::site::directory;

pub const DATA_VARIABLE: &str = "COREYEAR_DATA";

pub fn client(data: Option<PathBuf>) -> Client {
    let named = data.or_else(|| std::env::var_os(DATA_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from));
    match named {
        Some(directory) if std::env::var_os(SERVER_VARIABLE).is_none() || directory.exists() => {
            Client::new(directory, None)
        }
        _ => {
            let directory = directory::default_location();
            Client::new(directory.clone(), Server::configured(&directory))
        }
    }
}

type Find = fn(&str) -> Option<&'static Command>;

/// Runs the look-alike that the process was started as, or else `own_command`, and gives the exit status.
pub fn main(find: Find, own_command: fn(Vec<OsString>) -> Result<u8>) -> u8 {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let (name, outcome) = match look_alike(find, &arguments) {
        Some((command, data, rest)) => {
            let (client, words): (_, Vec<String>) =
                (client(data), rest.iter().map(|argument| argument.to_string_lossy().into_owned()).collect());
            let outcome = match super::queue::through::Real::of(&client) {
                _ if std::env::var_os(crate::slurm::CALLED_BY_US).is_some() => Err(Error::Worded(format!(
                    "this {} is Coreyear's own; set slurm.bin to where Slurm's is",
                    command.name
                ))),
                Some(real) => real.run(command, &client, rest, &words),
                None => (command.run)(&client, &words),
            };
            (command.name, outcome)
        }
        None => ("coreyear", own_command(arguments)),
    };
    outcome.unwrap_or_else(|error| {
        match &error {
            _ if error.is_closed_pipe() => return 0,
            Error::Worded(message) => eprintln!("{message}"),
            _ => eprintln!("{name}: error: {error}"),
        }
        if matches!(error, Error::Usage(_)) && name == "coreyear" { 2 } else { 1 }
    })
}

/// Slurm's commands have their own rules for arguments, so they are picked out before clap sees anything.
fn look_alike(find: Find, arguments: &[OsString]) -> Option<(&'static Command, Option<PathBuf>, &[OsString])> {
    let (program, rest) = arguments.split_first()?;
    if let Some(command) = Path::new(program).file_name()?.to_str().and_then(find) {
        return Some((command, None, rest));
    }
    let (data, rest) = match rest {
        [flag, directory, rest @ ..] if flag == "--data" => (Some(directory.into()), rest),
        [flag, rest @ ..] if flag.as_encoded_bytes().starts_with(b"--data=") => {
            (flag.to_str()?.strip_prefix("--data=").map(PathBuf::from), rest)
        }
        _ => (None, rest),
    };
    let (name, rest) = rest.split_first()?;
    let command = find(name.to_str()?)?;
    Some(match rest {
        [flag, directory, rest @ ..] if flag == "--data" => (command, Some(directory.into()), rest),
        _ => (command, data, rest),
    })
}
