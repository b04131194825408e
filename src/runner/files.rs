//! A job's input and output: Slurm's `%` patterns, and opening the files that they name.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::JobNumber;
use crate::scheduler::Job;

/// What Slurm puts for the array index of a job that has none.
const NO_INDEX: i64 = 4_294_967_294;

/// A job's `%` names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Names {
    pub number: JobNumber,
    pub array: JobNumber,
    pub index: Option<i64>,
    pub user: String,
    pub name: String,
}

/// Where in a job a file is opened.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    /// `None` is the batch script.
    pub step: Option<u32>,
    pub task: usize,
    pub node_index: usize,
    pub node: &'a str,
}

impl Names {
    pub fn of(job: &Job) -> Self {
        let (user, name) = (job.spec.user.clone(), job.spec.name.clone());
        Self { number: job.number, array: job.submission(), index: job.task.map(|task| task.index), user, name }
    }

    /// A pattern with a backslash is taken as it stands, less the backslashes.
    pub fn file(&self, pattern: &str, place: Place<'_>) -> String {
        if pattern.contains('\\') {
            return pattern.replace('\\', "");
        }
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let letter = after.trim_start_matches(|c: char| c.is_ascii_digit());
            let width = after[..after.len() - letter.len()].parse().unwrap_or(0_usize).min(10);
            let number = |number: i64| format!("{number:0width$}");
            let text = match (letter.chars().next(), place.step) {
                (Some('%'), _) => "%".to_owned(),
                (Some('A'), _) => number(self.array.0),
                (Some('a'), _) => number(self.index.unwrap_or(NO_INDEX)),
                (Some('J'), Some(step)) => format!("{}.{step}", number(self.number.0)),
                (Some('j' | 'J'), _) => number(self.number.0),
                (Some('s'), step) => step.map_or("batch".to_owned(), |step| number(step.into())),
                (Some('t'), _) => number(place.task as i64),
                (Some('n'), _) => number(place.node_index as i64),
                (Some('N'), _) => place.node.to_owned(),
                (Some('u'), _) => self.user.clone(),
                (Some('x'), _) => self.name.clone(),
                _ => {
                    name.extend([before, "%"]);
                    rest = after;
                    continue;
                }
            };
            name.extend([before, &text]);
            rest = &letter[1..];
        }
        name + rest
    }
}

/// The paths of a batch job's input, output and errors.
pub fn batch_files(job: &Job, names: &Names, node: &str) -> [String; 3] {
    let spec = &job.spec;
    let path = |pattern: &str| {
        let name = if pattern.eq_ignore_ascii_case("none") {
            "/dev/null".to_owned()
        } else {
            names.file(pattern, Place { node, ..Place::default() })
        };
        Path::new(&spec.directory).join(name).to_string_lossy().into_owned()
    };
    let or = |given: &'_ str, default: &'_ str| path(if given.is_empty() { default } else { given });
    let usual = if job.task.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    [
        or(&spec.stdin, "none"),
        or(&spec.stdout, usual),
        or(&spec.stderr, if spec.stdout.is_empty() { usual } else { &spec.stdout }),
    ]
}

/// Writes always go to the end, since tasks and the supervisor may share the file. Missing directories are made.
pub fn open_output(path: &Path, append: bool) -> io::Result<File> {
    let open = || OpenOptions::new().append(true).create(true).open(path);
    let file = open().or_else(|_| std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| open()))?;
    if !append && file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}
