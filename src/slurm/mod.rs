//! The only code that runs Slurm's commands. They get their arguments one by one, never through a shell.

pub mod changes;
pub mod config;
pub mod queue;
pub mod records;

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

use crate::model::{Error, Result, Seconds};
use crate::site::slurm_link::SlurmLink;

/// Set for the commands that we run, so that one of ours that hides behind a script can tell, and refuse.
pub const CALLED_BY_US: &str = "COREYEAR_CALLS_SLURM";
/// In the data directory, for all to read: it tells our links that the cluster is Slurm's, and where its commands are.
pub const MARKER_FILE: &str = "slurm.bin";
const KEPT_VARIABLES: [&str; 7] =
    ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET", "HOME"];
const NO_ANSWER: &str = "gave no answer";
const NO_REASON: &str = "it gave no reason";
/// How slurmdbd refuses a query past its `MaxQueryTimeRange`, and one whose answer would pass 3 GB.
const OVER_LIMIT: [&str; 2] = ["Too wide of a date range", "exceeds size limit"];

/// The first of that name in `bin`, or else on the path, that is not one of our links.
pub fn find(name: &str, bin: Option<&Path>) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_slurms = |program: &PathBuf| {
        let real = program
            .canonicalize()
            .ok()
            .filter(|real| real.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0));
        real.is_some_and(|real| !real.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"coreyear"))
    };
    let directories = bin
        .map(Path::to_owned)
        .into_iter()
        .chain(std::env::split_paths(&path))
        .filter(|directory| directory.is_absolute());
    directories.map(|directory| directory.join(name)).find(is_slurms)
}

/// Writes or removes [`MARKER_FILE`], as the settings say.
pub fn mark_directory(site: &crate::site::Site) -> Result<()> {
    let path = site.directory.join(MARKER_FILE);
    let Some(link) = &site.settings.clusters[0].slurm else {
        std::fs::remove_file(path).ok();
        return Ok(());
    };
    crate::site::directory::write_whole(
        &path,
        link.bin.as_deref().unwrap_or(Path::new("")).as_os_str().as_encoded_bytes(),
    )?;
    Ok(std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o644))?)
}

pub fn not_found(name: &str) -> Error {
    Error::input(
        format!("Slurm's {name} is not on the path"),
        "add its directory to PATH, or set slurm.bin; our own links do not count",
    )
}

/// Between cells. A job's name may hold anything but this, which its owner cannot know.
fn fresh_delimiter() -> String {
    format!("~{}~", std::iter::repeat_with(fastrand::alphabetic).take(12).collect::<String>())
}

#[derive(Clone)]
pub struct Slurm {
    bin: Option<PathBuf>,
    timeout: Seconds,
    /// From the settings, for when slurmdbd does not tell.
    private_data: Vec<String>,
}

struct Ran {
    succeeded: bool,
    output: tempfile::NamedTempFile,
    errors: String,
}

impl Slurm {
    pub fn new(settings: &SlurmLink) -> Self {
        Self {
            bin: settings.bin.clone(),
            timeout: settings.command_timeout,
            private_data: settings.private_data.clone(),
        }
    }

    /// Times come as seconds since 1970, and are given in UTC.
    fn attempt<S: AsRef<std::ffi::OsStr>>(&self, name: &str, arguments: &[S]) -> Result<Ran> {
        let (output, mut errors) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
        let mut command = Command::new(find(name, self.bin.as_deref()).ok_or_else(|| not_found(name))?);
        command
            .args(arguments)
            .env_clear()
            .envs(KEPT_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs([
            ("TZ", "UTC"),
            ("LC_ALL", "C"),
            ("SLURM_TIME_FORMAT", "%s"),
            ("SLURM_BITSTR_LEN", "0"),
            (CALLED_BY_US, "1"),
        ]);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(output.reopen()?)
            .stderr(errors.try_clone()?)
            .process_group(0)
            .spawn()?;
        let Some(status) = child.wait_timeout(Duration::from_secs(self.timeout.0.unsigned_abs()))? else {
            let _ = nix::sys::signal::killpg(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGKILL);
            child.wait()?;
            return Err(Error::input(
                format!("{name} {NO_ANSWER} in {}, and was ended", self.timeout),
                "see whether Slurm is up, or raise slurm.command_timeout",
            ));
        };
        let mut said = Vec::new();
        errors.rewind().and_then(|()| File::take(errors, 64 << 10).read_to_end(&mut said))?;
        Ok(Ran { succeeded: status.success(), output, errors: String::from_utf8_lossy(&said).trim().to_owned() })
    }

    /// Some of Slurm's commands report a lost connection and still exit with 0, so an error that they print counts too.
    fn run<S: AsRef<std::ffi::OsStr>>(&self, name: &str, arguments: &[S]) -> Result<tempfile::NamedTempFile> {
        let ran = self.attempt(name, arguments)?;
        let is_fatal = |line: &&str| {
            let mut words = ["onnection", "slurmdbd", "database", "denied"].iter().chain(&OVER_LIMIT);
            line.contains("error:") && words.any(|word| line.contains(word))
        };
        let why = match ran.errors.lines().rfind(is_fatal) {
            Some(line) => line,
            None if ran.succeeded => return Ok(ran.output),
            None => ran.errors.lines().last().unwrap_or(NO_REASON),
        };
        Err(Error::input(format!("{name} failed: {why}"), "see whether it works by hand, as this user"))
    }

    fn text<S: AsRef<std::ffi::OsStr>>(&self, name: &str, arguments: &[S]) -> Result<String> {
        text_of(&self.run(name, arguments)?)
    }

    /// Rows of `N` cells that hold no free text, from a command that puts `|` between them.
    fn plain_rows<const N: usize>(&self, name: &str, arguments: &[&str]) -> Result<Vec<[String; N]>> {
        let row = |line: &str| {
            let cells = Vec::from_iter(line.split('|').map(|cell| cell.trim().to_owned()));
            cells.try_into().map_err(|_| unknown_output(name, line))
        };
        self.text(name, arguments)?.lines().map(row).collect()
    }

    /// Rows of `N` cells. `arguments` is given the text that must follow each cell.
    fn rows<const N: usize>(
        &self,
        name: &str,
        arguments: impl FnOnce(&str) -> Vec<String>,
    ) -> Result<Vec<[String; N]>> {
        let delimiter = fresh_delimiter();
        let text = self.text(name, &arguments(&delimiter))?;
        let mut cells: Vec<&str> = text.split(&delimiter).collect();
        let rest = cells.pop().unwrap_or_default().trim();
        let (rows, odd) = cells.as_chunks::<N>();
        if !odd.is_empty() || !rest.is_empty() && !rest.starts_with("Unable to find jobs") {
            return Err(unknown_output(name, if rest.is_empty() { odd[0] } else { rest }));
        }
        Ok(rows
            .iter()
            .map(|row| std::array::from_fn(|place| if place == 0 { row[0].trim() } else { row[place] }.to_owned()))
            .collect())
    }
}

fn text_of(file: &tempfile::NamedTempFile) -> Result<String> {
    Ok(String::from_utf8_lossy(&std::fs::read(file.path())?).into_owned())
}

fn unknown_output(name: &str, text: &str) -> Error {
    let shown = &text[..text.floor_char_boundary(120)];
    Error::input(
        format!("{name} printed what Coreyear does not know: {shown:?}"),
        "nothing was changed; it needs Slurm 20.11 or later",
    )
}
