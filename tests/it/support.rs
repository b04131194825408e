//! Runs the real binary on a data directory of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_coreyear");

/// A file of the project.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A file of the samples and recordings that are kept beside the project.
pub fn shared(path: &str) -> PathBuf {
    project("../shared").join(path)
}

pub struct TestSite {
    pub scratch: TempDir,
    /// The value of `COREYEAR_NOW`.
    pub now: Option<String>,
}

impl TestSite {
    /// A scratch directory in which `init` has not been run.
    pub fn bare() -> Self {
        Self { scratch: TempDir::new().unwrap(), now: None }
    }

    pub fn new() -> Self {
        Self::init("--timezone UTC")
    }

    pub fn init(arguments: &str) -> Self {
        let site = Self::bare();
        site.run(&format!("init {arguments}"));
        site
    }

    pub fn data(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// Writes a file in the directory that commands run in.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.scratch.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path
    }

    pub fn edit_settings(&self, edit: impl FnOnce(String) -> String) {
        let path = self.data().join("coreyear.toml");
        std::fs::write(&path, edit(std::fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shlex::split(line).unwrap()).current_dir(self.scratch.path()).env("COREYEAR_DATA", self.data());
        command.env_remove("COREYEAR_NOW").envs(self.now.iter().map(|now| ("COREYEAR_NOW", now)));
        command
    }

    pub fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    pub fn run(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(
            output.status.success(),
            "`{line}` gave {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The standard error of a command that must end with `status`.
    pub fn fails(&self, line: &str, status: i32) -> String {
        let output = self.output(line);
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "`{line}`: {message}");
        message
    }

    pub fn json(&self, line: &str) -> Vec<Value> {
        serde_json::from_str(&self.run(&format!("{line} --output json"))).unwrap()
    }

    /// The rows of a query, as CSV without a header.
    pub fn sql(&self, query: &str) -> Vec<String> {
        self.run(&format!("sql {} --output csv", shlex::try_quote(query).unwrap()))
            .lines()
            .skip(1)
            .map(str::to_owned)
            .collect()
    }
}
