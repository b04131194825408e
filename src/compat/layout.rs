//! The tables of sacct, sshare and sreport: columns of fixed width, or cells between delimiters.

use std::io::{self, Write};

use super::SLURM_VERSION;
use super::options::{self, Parsed, Spec};
use crate::model::{Error, Result};

const FLUSH_BYTES: usize = 1 << 16;

/// What happens to a value that is wider than its column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    /// Cut, with `+` as its last byte.
    Mark,
    Cut,
    Spill,
}

pub struct Layout {
    /// `None` for fixed widths.
    delimiter: Option<String>,
    trailing_delimiter: bool,
    pub has_header: bool,
    /// A negative width aligns to the left, and zero is no width.
    pub widths: Vec<i32>,
    column: usize,
    buffer: Vec<u8>,
}

impl Layout {
    /// From the options `parsable`, `parsable2`, `delimiter` and `noheader`.
    pub fn new(parsed: &Parsed) -> Self {
        let style = parsed.options.iter().rfind(|(name, _)| name.starts_with("parsable")).map(|(name, _)| *name);
        let delimiter = style.map(|_| parsed.last("delimiter").unwrap_or("|").to_owned());
        Self {
            delimiter,
            trailing_delimiter: style == Some("parsable"),
            has_header: !parsed.has("noheader"),
            widths: Vec::new(),
            column: 0,
            buffer: Vec::new(),
        }
    }

    pub fn is_parsable(&self) -> bool {
        self.delimiter.is_some()
    }

    pub fn line(&mut self, text: &str) {
        self.buffer.extend([text, "\n"].into_iter().flat_map(str::bytes));
    }

    /// Widths count bytes, as in Slurm. The row ends with its last cell.
    pub fn cell(&mut self, text: &str, overflow: Overflow) {
        let (width, out, text) = (self.widths[self.column], &mut self.buffer, text.as_bytes());
        self.column = (self.column + 1) % self.widths.len();
        let room = width.unsigned_abs() as usize;
        if let Some(delimiter) = &self.delimiter {
            out.extend_from_slice(text);
            if self.column > 0 || self.trailing_delimiter {
                out.extend_from_slice(delimiter.as_bytes());
            }
        } else if text.len() > room && room > 0 && overflow != Overflow::Spill {
            out.extend_from_slice(&text[..room - usize::from(overflow == Overflow::Mark)]);
            out.extend_from_slice(if overflow == Overflow::Mark { b"+ " } else { b" " });
        } else {
            let (start, padding) = (out.len(), room.saturating_sub(text.len()));
            out.resize(start + text.len() + padding + 1, b' ');
            out[start + if width > 0 { padding } else { 0 }..][..text.len()].copy_from_slice(text);
        }
        if self.column == 0 {
            out.push(b'\n');
        }
    }

    pub fn header<'a>(&mut self, columns: impl IntoIterator<Item = (&'a str, i32)>) {
        let names: Vec<&str>;
        (names, self.widths) = columns.into_iter().unzip();
        if self.has_header {
            names.iter().for_each(|name| self.cell(name, Overflow::Cut));
            for index in (0..names.len()).filter(|_| self.delimiter.is_none()).collect::<Vec<_>>() {
                self.cell(&"-".repeat(self.widths[index].unsigned_abs() as usize), Overflow::Cut);
            }
        }
    }

    /// Writes what has gathered, if it is enough to be worth a system call.
    pub fn stream(&mut self) -> Result<()> {
        if self.buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        print(&self.buffer).map(|_| self.buffer.clear())
    }
}

/// Prints, and gives the status of a command that has done so.
pub fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    let mut out = io::stdout().lock();
    Ok(out.write_all(text.as_ref()).and_then(|()| out.flush()).map(|()| 0)?)
}

/// One item of `--format`, such as `JobName%-20`.
pub fn name_and_width(item: &str) -> (&str, Option<i32>) {
    item.split_once('%').map_or((item, None), |(name, width)| (name, Some(width.parse::<i16>().unwrap_or(0).into())))
}

pub fn begins(name: &str, typed: &str) -> bool {
    !typed.is_empty() && name.get(..typed.len()).is_some_and(|start| start.eq_ignore_ascii_case(typed))
}

/// The list of `--helpformat`.
pub fn field_list<'a>(names: impl Iterator<Item = &'a str>, width: usize) -> String {
    let names: Vec<String> = names.map(|name| format!("{name:<width$}")).collect();
    names.chunks(4).map(|row| row.join(" ") + "\n").collect()
}

/// Answers `--help`, `--usage` and `--version`, and refuses the options that are known but have no help, by name.
pub fn answer_about(command: &str, usage: &str, specs: &[Spec], parsed: &Parsed) -> Result<Option<u8>> {
    if let Some(spec) = specs.iter().find(|spec| spec.help.is_empty() && parsed.has(spec.names[0])) {
        return Err(Error::Worded(format!("{command}: error: --{} is not supported by Coreyear", spec.names[0])));
    }
    let answer = if parsed.has("help") {
        Some(options::help(usage, specs))
    } else {
        parsed.has("version").then(|| format!("slurm {SLURM_VERSION}\n"))
    };
    answer.map(print).transpose()
}
