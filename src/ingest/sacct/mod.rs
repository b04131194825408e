//! sacct's text, in every layout that it is printed or saved in.

mod align;
pub mod cells;
mod delimited;
mod fixed;
mod layout;
mod step_zero;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use self::cells::Cells;
use self::layout::{Layout, Shape, Slot};
use super::Context;
use super::advice::EXPORT_COMMAND;
use super::chunks::{self, HEAD_BYTES, Reader};
use super::sink::Sink;
use super::times::{self, TimeReader};
use crate::model::sacct_column::Form;
use crate::model::{Error, Field, Record, Result};

pub const FORMAT: &str = "sacct text";

/// An empty row, or one of sacct's own messages.
pub fn is_noise(line: &str) -> bool {
    line.starts_with("sacct: ")
        || line.bytes().all(|byte| b" \t\r\n,;|\"".contains(&byte))
        || line.starts_with("sep=") && line.len() < 8
}

struct Dump {
    layout: Layout,
    heading: String,
    time_format: Option<String>,
    context: Context,
    /// How often each run has been seen, in a file where every row is a job of its own.
    siblings: Option<Mutex<HashMap<u64, i64>>>,
}

/// Tables that were made from Slurm's records with these headings give every task of an array the array's id.
const TASKS_SHARE_AN_ID: &str = "processors_req";

pub fn recognize(head: &str, context: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    let (columns, delimiter) =
        (&context.options.columns, context.options.delimiter.as_deref().filter(|delimiter| !delimiter.is_empty()));
    let (layout, heading) = match Layout::from_header(head, delimiter) {
        // A file that begins with rows is the kind that --columns is for, whatever comes later in it.
        Some(found) if columns.is_empty() || found.0.has_id() && head[..found.1.start].lines().all(is_noise) => found,
        _ if columns.is_empty() => return Ok(None),
        _ => (Layout::from_columns(columns, head, delimiter)?, 0..0),
    };
    if !layout.has_id() {
        return Err(Error::input(
            "there is no JobID or JobIDRaw column, so runs cannot be told apart",
            format!("export again with {EXPORT_COMMAND}"),
        ));
    }
    Ok(Some((Arc::new(Dump::new(layout, &head[heading.clone()], &head[heading.end..], context)), heading.end)))
}

impl Dump {
    fn new(layout: Layout, heading: &str, rows: &str, context: &Context) -> Self {
        let mut samples = Vec::new();
        if let Shape::Delimited(delimiter) = &layout.shape {
            for cells in rows
                .lines()
                .rev()
                .skip(1)
                .chain(rows.lines().take(1))
                .map(|line| line.split(delimiter.as_str()).collect::<Vec<_>>())
            {
                let times = layout
                    .slots
                    .iter()
                    .zip(&cells)
                    .filter(|(slot, _)| slot.form() == Some(Form::Time) && cells.len() == layout.slots.len());
                samples.extend(
                    times
                        .map(|(_, cell)| cell.trim().trim_matches('"'))
                        .filter(|cell| cell.starts_with(|c: char| c.is_ascii_digit())),
                );
            }
        }
        let time_format = context.options.time_format.clone().or_else(|| times::infer_format(&samples));
        Self {
            layout,
            heading: heading.to_owned(),
            time_format,
            context: context.clone(),
            siblings: heading.contains(TASKS_SHARE_AN_ID).then(Mutex::default),
        }
    }

    /// Marks a row by its times, and by how many rows just like it came before, so that loading it again finds it.
    fn tell_apart(&self, row: &mut Record) {
        if let Some(seen) = &self.siblings {
            let marks = [Field::JobNumber, Field::Submit, Field::Start, Field::End]
                .map(|field| row.number(field).unwrap_or(0).to_le_bytes());
            let run = xxhash_rust::xxh3::xxh3_64(marks.as_flattened());
            let before = *seen
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(run)
                .and_modify(|count| *count += 1)
                .or_default();
            row.set_number(Field::Sibling, (run >> 2) as i64 + before);
        }
    }

    fn cells(&self) -> Cells<'_> {
        Cells::new(TimeReader::new(self.context.zone, self.time_format.as_deref()))
    }

    /// Reads one value for each column into `cells.row`.
    #[inline]
    fn fill<'a>(&self, cells: &mut Cells<'_>, values: impl Iterator<Item = &'a str>) -> Result<(), String> {
        cells.begin();
        let mut others = None;
        for (index, (slot, value)) in self.layout.slots.iter().zip(values).enumerate() {
            match slot {
                Slot::Known(column) => cells.set(column, value)?,
                _ if value.is_empty() => {}
                Slot::Other(heading) => {
                    drop(others.get_or_insert_with(serde_json::Map::new).insert(heading.clone(), value.into()))
                }
                Slot::Unnamed if index == 0 => {}
                Slot::Unnamed => {
                    return Err(format!(
                        "{value:?} is in a column with no heading; name the column or remove the value"
                    ));
                }
            }
        }
        others
            .into_iter()
            .for_each(|others| cells.row.set_text(Field::Other, &serde_json::Value::from(others).to_string()));
        cells.finish()
    }
}

impl Reader for Dump {
    fn format(&self) -> &'static str {
        FORMAT
    }

    fn heading(&self) -> &str {
        &self.heading
    }

    fn may_start_at(&self, previous: &str, line: &str) -> bool {
        let mut cells = self.cells();
        match &self.layout.shape {
            Shape::Delimited(delimiter) => {
                // A job's rows stay together, since one may be its step 0.
                let mut job_of =
                    |line| delimited::is_whole_row(self, delimiter, &mut cells, line).then(|| cells.row.job_id());
                job_of(previous).is_some_and(|before| job_of(line).is_some_and(|job| job != before || delimiter == "|"))
            }
            // A step's id may be cut short, and is then completed from its job's.
            Shape::Fixed(spans) => {
                [previous, line].iter().all(|line| fixed::read_row(self, spans, &mut cells, line, "").is_ok())
                    && !cells.row.is_step()
            }
        }
    }

    fn next_heading(&self, text: &[u8]) -> Option<(Arc<dyn Reader>, usize, usize)> {
        memchr::memmem::find_iter(text, b"JobID").find_map(|at| {
            let start = memchr::memrchr(b'\n', &text[at.saturating_sub(4_096)..at])
                .map(|end| at.saturating_sub(4_096) + end + 1)
                .or((at < 4_096).then_some(0))?;
            let two_lines = memchr::memchr_iter(b'\n', &text[start..]).nth(1).map_or(text.len(), |end| start + end + 1);
            let heading = chunks::to_text(text[start..two_lines].to_vec());
            let (layout, length) =
                Layout::at_start(&heading, None).filter(|(layout, _)| layout.has_id() && layout.slots.len() > 1)?;
            let dump = if layout == self.layout {
                Self {
                    layout,
                    heading: self.heading.clone(),
                    time_format: self.time_format.clone(),
                    context: self.context.clone(),
                    siblings: self.siblings.as_ref().map(|_| Mutex::default()),
                }
            } else {
                Self::new(
                    layout,
                    &heading[..length],
                    &String::from_utf8_lossy(&text[start + length..text.len().min(start + length + HEAD_BYTES)]),
                    &self.context,
                )
            };
            Some((Arc::new(dump) as Arc<dyn Reader>, start, start + length))
        })
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        sink.note_columns(self.layout.fields());
        match &self.layout.shape {
            Shape::Delimited(delimiter) => delimited::read(self, delimiter, text, first_line, sink),
            Shape::Fixed(spans) => fixed::read(self, spans, text, first_line, sink),
        }
    }
}
