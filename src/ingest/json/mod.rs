//! `sacct --json` and slurmrestd's replies, streamed a job at a time.

mod job;

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::chunks::{Chunk, Feed, Reader};
use super::sacct::is_noise;
use super::sink::Sink;
use crate::model::{Error, Result};

pub const FORMAT: &str = "sacct JSON";
/// A job with 100,000 steps takes about a third of this.
const MAX_JOB_BYTES: usize = 1 << 30;

/// Where the JSON begins, after any of sacct's messages.
pub fn start(head: &str) -> Option<usize> {
    let skip = head.split_inclusive('\n').take_while(|line| is_noise(line)).map(str::len).sum();
    head[skip..].trim_start().starts_with('{').then_some(skip)
}

/// Reads the text of one job.
pub struct Job;

impl Reader for Job {
    fn format(&self) -> &'static str {
        FORMAT
    }

    fn read(&self, text: &str, line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let rows = serde_json::from_str(text)
            .map_err(|error| format!("the job cannot be read: {error}"))
            .and_then(|job| job::rows(&job));
        match rows.and_then(|rows| rows.iter().find_map(super::sink::fault).map_or(Ok(rows), Err)) {
            Ok(rows) => rows.into_iter().try_for_each(|mut row| sink.push(&mut row, line, text)),
            Err(reason) => sink.set_aside(line, text, reason),
        }
    }
}

/// Counts lines, and bytes since the last job.
struct Counted<'a, R> {
    input: BufReader<R>,
    lines: &'a Cell<usize>,
    bytes: &'a Cell<usize>,
}

impl<R: Read> Read for Counted<'_, R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.lines.set(self.lines.get() + buffer[..count].iter().filter(|byte| **byte == b'\n').count());
        self.bytes.set(self.bytes.get() + count);
        if self.bytes.get() > MAX_JOB_BYTES {
            Err(io::Error::other("one job takes over 1 GiB; check that it is the right file"))
        } else {
            Ok(count)
        }
    }
}

struct Document<'a, 'f> {
    feed: &'a mut Feed<'f>,
    reader: Arc<dyn Reader>,
    lines: &'a Cell<usize>,
    bytes: &'a Cell<usize>,
    has_jobs: bool,
}

impl<'de> DeserializeSeed<'de> for &mut Document<'_, '_> {
    type Value = ();
    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Document<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a list of jobs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "jobs" { map.next_value_seed(&mut *self)? } else { map.next_value::<IgnoredAny>().map(drop)? }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        self.has_jobs = true;
        while let Some(job) = jobs.next_element::<Box<RawValue>>()? {
            let line = self.lines.get() - job.get().matches('\n').count();
            self.bytes.set(0);
            self.feed
                .send(Chunk::new(&self.reader, Box::<str>::from(job).into_boxed_bytes().into(), line))
                .map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// Feeds each job of one document, or of several in a row.
pub fn split(input: impl Read, lines_before: usize, feed: &mut Feed<'_>) -> Result<()> {
    let (name, lines, bytes) = (feed.name().to_owned(), Cell::new(lines_before + 1), Cell::new(0));
    let mut deserializer = serde_json::Deserializer::from_reader(Counted {
        input: BufReader::with_capacity(1 << 16, input),
        lines: &lines,
        bytes: &bytes,
    });
    let mut document = Document { feed, reader: Arc::new(Job), lines: &lines, bytes: &bytes, has_jobs: false };
    loop {
        de::Deserializer::deserialize_map(&mut deserializer, &mut document).map_err(|error| {
            if error.is_io() {
                Error::Io(error.into())
            } else {
                Error::input(
                    format!("{name}: the JSON is cut off or damaged: {error}"),
                    "export it again; nothing was loaded",
                )
            }
        })?;
        if !document.has_jobs {
            return Err(Error::input(
                format!("{name}: the JSON has no list of jobs"),
                "give the output of `sacct --json`, or slurmrestd's reply to /slurmdb/VERSION/jobs",
            ));
        }
        match deserializer.end() {
            Err(error) if error.is_io() => return Err(Error::Io(error.into())),
            Err(_) => {}
            Ok(()) => return Ok(()),
        }
    }
}
