//! Cuts text into chunks of whole records, and has every core read them.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::Sender;

use super::sink::Sink;
use super::{Context, Loaded};
use crate::model::{Error, FieldSet, Result};
use crate::site::Site;
use crate::store::imports::{Import, Source};

/// A format is told from this much of its start.
pub const HEAD_BYTES: usize = 256 << 10;
const CHUNK_BYTES: usize = 1 << 20;
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// One text format, set up for one file.
pub trait Reader: Send + Sync {
    fn format(&self) -> &'static str;

    /// The lines from which [`super::recognize`] would make this reader again.
    fn heading(&self) -> &str {
        ""
    }

    /// Whether a chunk may begin with `line`.
    fn may_start_at(&self, _previous: &str, _line: &str) -> bool {
        true
    }

    /// Where another dump with its own heading begins: its reader, and the heading's start and end.
    fn next_heading(&self, _text: &[u8]) -> Option<(Arc<dyn Reader>, usize, usize)> {
        None
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()>;
}

pub struct Chunk {
    pub reader: Arc<dyn Reader>,
    pub text: Vec<u8>,
    pub first_line: usize,
}

impl Chunk {
    pub fn new(reader: &Arc<dyn Reader>, text: Vec<u8>, first_line: usize) -> Self {
        Self { reader: reader.clone(), text, first_line }
    }
}

/// A byte that is not UTF-8 becomes one `?`, so that columns of fixed width stay in place.
pub fn to_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        error.as_bytes().utf8_chunks().map(|run| run.valid().to_owned() + &"?".repeat(run.invalid().len())).collect()
    })
}

/// Takes chunks to the workers.
pub struct Feed<'a> {
    chunks: Sender<(usize, Arc<str>, Chunk)>,
    failed: &'a AtomicBool,
    sources: Vec<Source>,
    name: Arc<str>,
}

impl Feed<'_> {
    pub fn begin(&mut self, name: &str) {
        self.name = name.into();
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Ends the source that [`Feed::begin`] began. The workers supply its counts.
    pub fn describe(&mut self, source: Source) {
        self.sources.push(Source { name: self.name.to_string(), ..source });
    }

    pub fn send(&mut self, chunk: Chunk) -> Result<()> {
        let sent = !self.failed.load(Ordering::Relaxed)
            && self.chunks.send((self.sources.len(), self.name.clone(), chunk)).is_ok();
        // The worker that failed has the error to show.
        if sent { Ok(()) } else { Err(Error::Worded("reading stopped".to_owned())) }
    }
}

/// Runs `produce` on this thread while the workers read what it feeds them.
pub fn load(site: &Site, context: &Context, produce: impl FnOnce(&mut Feed<'_>) -> Result<()>) -> Result<Loaded> {
    let mut import = Import::new(site);
    let (workers, failed) = (rayon::current_num_threads().min(16), AtomicBool::new(false));
    let (chunks, waiting) = crossbeam_channel::bounded::<(usize, Arc<str>, Chunk)>(2 * workers);
    let (sources, findings) = std::thread::scope(|scope| {
        let start = |_| {
            let (waiting, mut sink, failed) = (waiting.clone(), Sink::new(import.spool.writer(), context), &failed);
            scope.spawn(move || {
                let read = waiting.into_iter().try_for_each(|(source, name, chunk)| {
                    sink.begin(source, name.clone(), chunk.reader.clone());
                    chunk.reader.read(&to_text(chunk.text), chunk.first_line, &mut sink).map_err(|error| error.at(name))
                });
                failed.fetch_or(read.is_err(), Ordering::Relaxed);
                read.and_then(|()| sink.finish())
            })
        };
        let threads: Vec<_> = (0..workers).map(start).collect();
        drop(waiting);
        let mut feed = Feed { chunks, failed: &failed, sources: Vec::new(), name: "".into() };
        let produced = produce(&mut feed);
        let Feed { sources, chunks, .. } = feed;
        drop(chunks);
        let findings = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Result<Vec<_>>>()?;
        produced.map(|()| (sources, findings))
    })?;
    let mut fields = vec![FieldSet::default(); sources.len()];
    import.sources = sources;
    for found in findings {
        for ((source, fields), counts) in import.sources.iter_mut().zip(&mut fields).zip(found.counts) {
            (source.jobs, source.steps, source.events) =
                (source.jobs + counts.jobs, source.steps + counts.steps, source.events + counts.events);
            *fields = fields.with(counts.fields);
        }
        import.events.extend(found.events);
        import.readings.extend(found.readings);
        for (cluster, tracks) in found.samples {
            import.samples.extend(tracks.finish().into_iter().map(|track| (cluster.clone(), track)));
        }
        import.set_aside.extend(found.set_aside);
    }
    Ok(Loaded { import, fields })
}

/// Adds up to a chunk's worth, and says whether the text has ended.
fn read_more(input: &mut impl Read, buffer: &mut Vec<u8>) -> Result<bool> {
    buffer.reserve(CHUNK_BYTES);
    Ok(input.take(CHUNK_BYTES as u64).read_to_end(buffer)? < CHUNK_BYTES)
}

pub fn read_head(input: &mut impl Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    read_more(input, &mut head).map(|_| head)
}

/// The start of the last line that may begin a chunk, looking no further back than `from`.
fn last_start(text: &[u8], from: usize, reader: &dyn Reader) -> Option<usize> {
    let mut ends = memchr::memrchr_iter(b'\n', text);
    let (mut end, mut start) = (ends.next()?, ends.next()?);
    let line = |after: usize, end: usize| String::from_utf8_lossy(&text[after + 1..end]);
    for before in ends.take_while(|before| *before >= from) {
        if reader.may_start_at(line(before, start).trim_end_matches('\r'), line(start, end).trim_end_matches('\r')) {
            return Some(start + 1);
        }
        (end, start) = (start, before);
    }
    None
}

/// Feeds the text after the first `heading` bytes of `buffer`, and then the rest of `input`.
pub fn split(
    mut buffer: Vec<u8>,
    heading: usize,
    mut input: impl Read,
    mut reader: Arc<dyn Reader>,
    feed: &mut Feed<'_>,
) -> Result<()> {
    let count_lines = |text: &[u8]| memchr::memchr_iter(b'\n', text).count();
    let mut line = 1 + count_lines(&buffer[..heading]);
    buffer.drain(..heading);
    let (mut ended, mut searched) = (buffer.len() + heading < CHUNK_BYTES, 0);
    loop {
        let whole_lines = memchr::memrchr(b'\n', &buffer).map_or(0, |end| end + 1);
        if buffer.len() - whole_lines > MAX_LINE_BYTES {
            let problem = format!(
                "{}:{}: the line is over {} MiB long",
                feed.name(),
                line + count_lines(&buffer),
                MAX_LINE_BYTES >> 20
            );
            return Err(Error::input(problem, "check that it is the right file; nothing was loaded"));
        }
        let overdue = || Some(whole_lines).filter(|end| *end > MAX_LINE_BYTES);
        match if ended { Some(buffer.len()) } else { last_start(&buffer, searched, &*reader).or_else(overdue) } {
            None => searched = whole_lines,
            Some(cut) => {
                let rest = buffer[cut..].to_vec();
                buffer.truncate(cut);
                let mut from = 0;
                while let Some((next, start, end)) = reader.next_heading(&buffer[from..]) {
                    feed.send(Chunk::new(&reader, buffer[from..from + start].to_vec(), line))?;
                    line += count_lines(&buffer[from..from + end]);
                    (reader, from) = (next, from + end);
                }
                buffer.drain(..from);
                let lines = count_lines(&buffer);
                feed.send(Chunk::new(&reader, std::mem::replace(&mut buffer, rest), line))?;
                (line, searched) = (line + lines, 0);
            }
        }
        if ended {
            return Ok(());
        }
        ended = read_more(&mut input, &mut buffer)?;
    }
}
