//! The one error type. Its variants decide the exit status.

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something a person can put right.
    #[error("{problem}\nhelp: {help}")]
    Input { problem: String, help: String },
    /// Something that is not there, or not for the caller to see.
    #[error("{problem}\nhelp: {help}")]
    Missing { problem: String, help: String },
    /// A wrong command line.
    #[error("{0}")]
    Usage(String),
    #[error("permission denied: {0}")]
    Denied(String),
    /// A failure already worded for its reader: by the service, or as Slurm words it.
    #[error("{0}")]
    Worded(String),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the database: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    #[error("{}", .0.strip_backtrace())]
    Sql(#[from] datafusion::error::DataFusionError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Error {
    pub fn input(problem: impl Display, help: impl Display) -> Self {
        Self::Input { problem: problem.to_string(), help: help.to_string() }
    }

    pub fn missing(problem: impl Display, help: impl Display) -> Self {
        Self::Missing { problem: problem.to_string(), help: help.to_string() }
    }

    /// Puts a place, such as `file:line`, in front of the problem.
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::Input { problem, help } => Self::Input { problem: format!("{place}: {problem}"), help },
            other => other,
        }
    }

    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == std::io::ErrorKind::BrokenPipe)
    }
}

pub trait AtPath<T> {
    /// Names the file that an I/O error is about.
    fn at_path(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> AtPath<T> for Result<T, E> {
    fn at_path(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::File { path: path.as_ref().to_owned(), source: source.into() })
    }
}

/// The candidate that a mistyped word most likely meant.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
