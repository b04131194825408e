//! Rows on their way into the store: sorted runs, in memory up to a budget and in a temporary file after that.
//! Filling a spool needs no lock and changes nothing, however large or disordered the input is.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::model::error::AtPath;
use crate::model::{Field, Record, Result};
use crate::site::Site;

const RUN_BYTES: usize = 16 << 20;
const MEMORY_BUDGET_BYTES: u64 = 384 << 20;
const BLOCK_ROWS: usize = 256;
const HEADER_BYTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub number: i64,
    /// Orders the members of a job: itself, its tasks or components, and last its task ranges.
    pub member: i64,
}

impl Key {
    pub fn of(row: &Record) -> Self {
        let member = match (row.number(Field::ArrayTask), row.number(Field::HetOffset)) {
            (Some(task), _) => task.saturating_mul(2).saturating_add(1).min(i64::MAX - 1),
            (None, _) if row.has(Field::ArrayTasks) => i64::MAX,
            (None, Some(offset)) => offset.saturating_mul(2).saturating_add(2).min(i64::MAX - 1),
            (None, None) => 0,
        };
        Self { number: row.job_number().0, member }
    }

    pub fn is_task_range(self) -> bool {
        self.member == i64::MAX
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub key: Key,
    pub stored: bool,
    pub bytes: &'a [u8],
}

/// Appends a row with its key and length, for [`frames`] to read.
pub fn push_frame(out: &mut Vec<u8>, row: &Record) {
    let (key, at) = (Key::of(row), out.len());
    out.extend_from_slice(&key.number.to_le_bytes());
    out.extend_from_slice(&key.member.to_le_bytes());
    out.extend_from_slice(&[0; 4]);
    row.pack(out);
    let length = (out.len() - at - HEADER_BYTES) as u32;
    out[at + 16..at + HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
}

pub fn frames(mut bytes: &[u8], stored: bool) -> impl Iterator<Item = Row<'_>> {
    std::iter::from_fn(move || {
        let (number, rest) = bytes.split_first_chunk()?;
        let (member, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (row, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some(Row {
            key: Key { number: i64::from_le_bytes(*number), member: i64::from_le_bytes(*member) },
            stored,
            bytes: row,
        })
    })
}

struct Block {
    first: i64,
    last: i64,
    rows: usize,
    bytes: Range<usize>,
}

enum Place {
    Memory(Vec<u8>),
    File { offset: u64 },
}

struct Run {
    blocks: Vec<Block>,
    place: Place,
}

pub struct Spool {
    directory: PathBuf,
    file: OnceLock<File>,
    bytes: AtomicU64,
    file_bytes: AtomicU64,
    runs: Mutex<BTreeMap<String, Vec<Run>>>,
}

impl Spool {
    pub fn new(site: &Site) -> Self {
        Self {
            directory: site.directory.clone(),
            file: OnceLock::new(),
            bytes: 0.into(),
            file_bytes: 0.into(),
            runs: Mutex::default(),
        }
    }

    /// Each thread that adds rows has its own writer.
    pub fn writer(&self) -> SpoolWriter<'_> {
        SpoolWriter { spool: self, open: Vec::new(), spare: Vec::new() }
    }

    /// Sorts the frames into a run. `spare` is a buffer to reuse.
    fn add_run(&self, cluster: &str, unsorted: &mut Vec<u8>, spare: &mut Vec<u8>) -> Result<()> {
        let mut at = 0;
        let place_of = |row: Row<'_>| {
            let length = row.bytes.len() + HEADER_BYTES;
            at += length;
            (row.key.number, at - length, length)
        };
        let mut rows: Vec<(i64, usize, usize)> = frames(unsorted, false).map(place_of).collect();
        if !rows.is_sorted() {
            rows.sort();
            spare.clear();
            rows.iter().for_each(|(_, at, length)| spare.extend_from_slice(&unsorted[*at..at + length]));
            std::mem::swap(unsorted, spare);
        }
        let mut end = 0;
        let block = |rows: &[(i64, usize, usize)]| {
            let start = end;
            end += rows.iter().map(|(_, _, length)| length).sum::<usize>();
            Block { first: rows[0].0, last: rows[rows.len() - 1].0, rows: rows.len(), bytes: start..end }
        };
        let blocks = rows.chunks(BLOCK_ROWS).map(block).collect();
        let length = unsorted.len() as u64;
        let place = if self.bytes.fetch_add(length, Ordering::Relaxed) < MEMORY_BUDGET_BYTES {
            Place::Memory(std::mem::take(unsorted))
        } else {
            if self.file.get().is_none() {
                let _ = self.file.set(tempfile::tempfile_in(&self.directory).at_path(&self.directory)?);
            }
            let offset = self.file_bytes.fetch_add(length, Ordering::Relaxed);
            self.file.get().map_or(Ok(()), |file| file.write_all_at(unsorted, offset)).at_path(&self.directory)?;
            unsorted.clear();
            Place::File { offset }
        };
        self.runs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(cluster.to_owned())
            .or_default()
            .push(Run { blocks, place });
        Ok(())
    }

    pub(super) fn seal(self) -> Sealed {
        Sealed {
            directory: self.directory,
            file: self.file.into_inner(),
            runs: self.runs.into_inner().unwrap_or_else(PoisonError::into_inner),
        }
    }
}

pub struct SpoolWriter<'a> {
    spool: &'a Spool,
    open: Vec<(String, Vec<u8>)>,
    spare: Vec<u8>,
}

impl SpoolWriter<'_> {
    /// The row must have its cluster and job number.
    pub fn push(&mut self, row: &Record) -> Result<()> {
        let cluster = row.text(Field::Cluster).unwrap_or_default();
        let position = self.open.iter().position(|(name, _)| name == cluster).unwrap_or_else(|| {
            self.open.push((cluster.to_owned(), Vec::new()));
            self.open.len() - 1
        });
        let (cluster, buffer) = &mut self.open[position];
        if buffer.capacity() == 0 {
            buffer.reserve(RUN_BYTES + RUN_BYTES / 64);
        }
        push_frame(buffer, row);
        if buffer.len() >= RUN_BYTES {
            self.spool.add_run(cluster, buffer, &mut self.spare)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.open
            .iter_mut()
            .filter(|(_, buffer)| !buffer.is_empty())
            .try_for_each(|(cluster, buffer)| self.spool.add_run(cluster, buffer, &mut self.spare))
    }
}

/// A spool that is full and can be read by range of job numbers.
pub(super) struct Sealed {
    directory: PathBuf,
    file: Option<File>,
    runs: BTreeMap<String, Vec<Run>>,
}

impl Sealed {
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.runs.keys().map(String::as_str)
    }

    /// Roughly how the rows are spread: a job number and a count of rows from there on, in order.
    pub fn spread(&self, cluster: &str) -> Vec<(i64, usize)> {
        let mut spread: Vec<_> = self
            .runs
            .get(cluster)
            .into_iter()
            .flatten()
            .flat_map(|run| &run.blocks)
            .map(|block| (block.first, block.rows))
            .collect();
        spread.sort_unstable();
        spread
    }

    /// Frames that include all of those in `numbers`, and some others.
    pub fn around(&self, cluster: &str, numbers: &RangeInclusive<i64>) -> Result<Vec<Cow<'_, [u8]>>> {
        let mut pieces = Vec::new();
        for run in self.runs.get(cluster).into_iter().flatten() {
            let from = run.blocks.partition_point(|block| block.last < *numbers.start());
            let to = run.blocks.partition_point(|block| block.first <= *numbers.end());
            if from >= to {
                continue;
            }
            let range = run.blocks[from].bytes.start..run.blocks[to - 1].bytes.end;
            pieces.push(match &run.place {
                Place::Memory(bytes) => Cow::Borrowed(&bytes[range]),
                Place::File { offset } => {
                    let mut bytes = vec![0; range.len()];
                    self.file
                        .iter()
                        .try_for_each(|file| file.read_exact_at(&mut bytes, offset + range.start as u64))
                        .at_path(&self.directory)?;
                    Cow::Owned(bytes)
                }
            });
        }
        Ok(pieces)
    }
}
