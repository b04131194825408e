//! Links named after Slurm's commands.

use std::path::Path;

use super::{commands, queue};
use crate::model::error::AtPath;
use crate::model::{Error, Result};

const QUEUE_PROGRAM: &str = "coreyear-queue";

/// Replaces our own earlier links, and never one of Slurm's programs. Says how many it made.
pub fn make(directory: &Path) -> Result<usize> {
    let program = std::env::current_exe()?;
    let small = crate::runner::program(QUEUE_PROGRAM)?;
    let is_ours = |path: &Path| {
        path.read_link()
            .is_ok_and(|target| target.file_name() == program.file_name() || target.ends_with(QUEUE_PROGRAM))
    };
    if let Some(taken) = commands()
        .map(|command| directory.join(command.name))
        .find(|path| path.symlink_metadata().is_ok() && !is_ours(path))
    {
        return Err(Error::input(
            format!("{} exists and is not a link to Coreyear", taken.display()),
            "choose another directory, and put it first in PATH",
        ));
    }
    std::fs::create_dir_all(directory).at_path(directory)?;
    for command in commands() {
        let target = if queue::COMMANDS.iter().any(|own| own.name == command.name) { &small } else { &program };
        // Running jobs use these links, so none may be missing even for a moment.
        let (path, new) =
            (directory.join(command.name), directory.join(format!(".{}.{}", command.name, std::process::id())));
        std::os::unix::fs::symlink(target, &new).and_then(|()| std::fs::rename(&new, &path)).at_path(&path)?;
    }
    Ok(commands().count())
}
