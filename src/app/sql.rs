//! Users' SQL runs in a process of its own, so that no query can take this one down, whatever memory it wants.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::{App, Reply, Sink};
use crate::model::{Bytes, Cell, Error, Result, Seconds, Table};
use crate::site::{Scope, priority};
use crate::store::{Snapshot, sql};

/// The hidden command that calls [`App::sql_worker`].
pub const WORKER_COMMAND: &str = "sql-worker";
const MAX_QUERY_BYTES: usize = 1 << 20;
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
/// Rows are gathered up to this many, so that a table of ordinary length has even columns.
const TABLE_ROWS: usize = 20_000;

fn cells(column: &dyn Array) -> Result<Vec<Cell>> {
    let as_text = |wrap: fn(String) -> Cell| -> Result<Vec<Cell>> {
        let (formatter, nulls) = (ArrayFormatter::try_new(column, &FormatOptions::default())?, column.logical_nulls());
        (0..column.len())
            .map(|row| {
                Ok(if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    Cell::Null
                } else {
                    wrap(formatter.value(row).try_to_string()?)
                })
            })
            .collect()
    };
    match column.data_type() {
        DataType::Boolean => Ok(column.as_boolean().iter().map(Cell::from).collect()),
        kind if kind.is_integer() => {
            Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(Cell::from).collect())
        }
        kind if kind.is_floating() => {
            Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().iter().map(Cell::from).collect())
        }
        kind if kind.is_numeric() => as_text(Cell::Decimal),
        _ => as_text(Cell::Text),
    }
}

fn relay(output: impl Read, as_parquet: bool, reply: Sink<'_>) -> Result<()> {
    let batches = StreamReader::try_new(output, None)?;
    let schema = batches.schema();
    if as_parquet {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_max_row_group_row_count(Some(131_072))
            .build();
        let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
        for batch in batches {
            writer.write(&batch?)?;
            reply(Reply::Bytes(std::mem::take(writer.inner_mut())))?;
        }
        return reply(Reply::Bytes(writer.into_inner()?));
    }
    let empty = Table::new(schema.fields().iter().map(|column| column.name().as_str()));
    let mut table = empty.clone();
    for batch in batches {
        let batch: RecordBatch = batch?;
        let mut columns =
            batch.columns().iter().map(|column| cells(column).map(Vec::into_iter)).collect::<Result<Vec<_>>>()?;
        table.rows.extend((0..batch.num_rows()).map(|_| columns.iter_mut().filter_map(Iterator::next).collect()));
        if table.rows.len() >= TABLE_ROWS {
            reply(Reply::Table(std::mem::replace(&mut table, empty.clone())))?;
        }
    }
    reply(Reply::Table(table))
}

/// The memory that a process has written to, which leaves out its program's own pages.
fn private_memory(child: &Child) -> Option<Bytes> {
    let pages = procfs::process::Process::new(child.id() as i32).ok()?.statm().ok()?;
    Some(Bytes((pages.resident.saturating_sub(pages.shared) * procfs::page_size()) as i64))
}

fn over_memory(limit: Bytes) -> Error {
    let help = "ask for less, or raise sql.memory_limit in coreyear.toml";
    Error::input(format!("the query needs more than {limit} of memory"), help)
}

fn kill(child: &Mutex<Child>) -> bool {
    child.lock().is_ok_and(|mut child| child.kill().is_ok())
}

/// Kills a worker that passes a limit before `done` is closed, and says which.
fn watch(child: &Mutex<Child>, memory: Bytes, time: Option<Seconds>, done: &mpsc::Receiver<()>) -> Option<Error> {
    let began = Instant::now();
    while done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        if child.lock().is_ok_and(|child| private_memory(&child) > Some(memory)) && kill(child) {
            return Some(over_memory(memory));
        }
        if let Some(time) = time.filter(|time| began.elapsed().as_secs() as i64 >= time.0 && kill(child)) {
            let help = "ask for less, or raise sql.time_limit in coreyear.toml";
            return Some(Error::input(format!("the query took more than {time}"), help));
        }
    }
    None
}

impl App {
    pub(super) fn sql(&self, query: &str, as_parquet: bool, reply: Sink<'_>) -> Result<()> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::input("the query is over 1 MiB long", "shorten it"));
        }
        let mut command = Command::new("/proc/self/exe");
        command.arg("--data").arg(&self.site.directory).arg(WORKER_COMMAND);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if self.is_service {
            priority::lower(child.id(), priority::LOWEST);
        }
        let (Some(mut input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Ok(());
        };
        let (child, limits) = (&Mutex::new(child), &self.site.settings.sql);
        let (memory, time) = (limits.memory_limit, self.is_service.then_some(limits.time_limit));
        let (done, is_done) = mpsc::channel::<()>();
        let (relayed, over_limit, complaint) = std::thread::scope(|scope| {
            let watcher = scope.spawn(move || watch(child, memory, time, &is_done));
            let complaint = scope.spawn(move || io::read_to_string(&mut errors).unwrap_or_default());
            let sent = input.write_all(query.as_bytes());
            drop(input);
            let mut output = BufReader::with_capacity(1 << 16, output);
            // A worker that fails midway leaves a stream that merely ends, so the last part waits for its verdict.
            let mut last = None;
            let has_result = output.fill_buf().is_ok_and(|start| !start.is_empty());
            let relayed = sent.map_err(Error::from).and_then(|()| {
                if has_result {
                    relay(&mut output, as_parquet, &mut |part| last.replace(part).map_or(Ok(()), &mut *reply))
                } else {
                    Ok(())
                }
            });
            if relayed.is_err() {
                kill(child);
            }
            let complaint = complaint.join().unwrap_or_default();
            drop(done);
            (relayed.map(|()| last), watcher.join().ok().flatten(), complaint)
        });
        let succeeded = child.lock().is_ok_and(|mut child| child.wait().is_ok_and(|status| status.success()));
        match relayed {
            Ok(last) if succeeded => last.map_or(Ok(()), reply),
            _ if let Some(error) = over_limit => Err(error),
            _ if complaint.contains("memory allocation") || complaint.contains("Resources exhausted") => {
                Err(over_memory(memory))
            }
            Err(error) if complaint.is_empty() => Err(error),
            _ => Err(Error::Worded(complaint.trim_end().to_owned())),
        }
    }

    /// Reads a query on standard input, and writes its result as an Arrow stream.
    pub fn sql_worker(&self) -> Result<()> {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).map_err(io::Error::from)?;
        let query = io::read_to_string(io::stdin())?;
        let snapshot = Snapshot::open(&self.site, &self.site.db()?, Scope::Everything)?;
        let start = |schema: &_| Ok(StreamWriter::try_new(BufWriter::with_capacity(1 << 16, io::stdout()), schema)?);
        Ok(sql::run(snapshot, &query, start, |stream, batch| Ok(stream.write(batch)?))?.finish()?)
    }
}
