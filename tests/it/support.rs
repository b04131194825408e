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

/// A recording of the real Slurm cluster `maple`.
pub fn maple(name: &str) -> String {
    project("tests/data/maple").join(name).display().to_string()
}

/// A header and an hour-long job on two CPUs, to build small dumps from.
pub const HEADER: &str = "JobID|JobName|User|Account|State|Submit|Start|End|Elapsed|AllocCPUS";

pub fn job_row(id: impl std::fmt::Display, name: &str) -> String {
    format!("{id}|{name}|ua|chem|COMPLETED|2025-03-03T07:00:00|2025-03-03T08:00:00|2025-03-03T09:00:00|01:00:00|2")
}

impl TestSite {
    /// The cluster `maple`, with its settings and account tree but no jobs, as it was when its dumps were taken.
    pub fn maple() -> Self {
        let mut site = Self::init(&format!("--slurm-conf {} --timezone UTC", maple("slurm.conf")));
        site.now = Some("2027-01-02T17:01:27Z".to_owned());
        for name in ["qos.psv", "sacctmgr-dump.cfg"] {
            site.run(&format!("accounts import {}", maple(name)));
        }
        site
    }

    /// Loads a dump that must have no bad rows, and gives the summary.
    pub fn load(&self, text: impl AsRef<[u8]>) -> Value {
        self.write("dump", text);
        self.json("ingest dump").remove(0)
    }

    /// Every stored row, in an order that does not depend on how it was loaded.
    pub fn contents(&self) -> Vec<String> {
        let mut rows = self.sql("SELECT * FROM job_records UNION ALL SELECT * FROM step_records");
        rows.sort();
        rows
    }

    pub fn cpu_hours(&self) -> f64 {
        self.json("usage")[0]["cpu_hours"].as_f64().unwrap()
    }
}

#[track_caller]
pub fn assert_near(found: impl Into<Option<f64>>, expected: f64) {
    let found = found.into().unwrap();
    assert!((found - expected).abs() <= 1e-9 + 1e-6 * expected.abs(), "{found} is not {expected}");
}

/// The named cells of each row, with spaces between.
pub fn cells(site: &TestSite, line: &str, columns: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |row: Value| columns.split(' ').map(|column| text(&row[column])).collect::<Vec<_>>().join(" ");
    site.json(line).into_iter().map(row).collect()
}
