//! From replies to one page of rows.

use std::cmp::Ordering;

use crate::app::Reply;
use crate::app::queue::QueueReply;
use crate::efficiency::detail::Detail;
use crate::model::{Cell, Error, Field, Result, Table, Zone};
use crate::row;
use crate::scheduler::Denial;

pub const MOST_ROWS: u32 = 10_000;
pub const DEEPEST_ROW: u32 = 200_000;

#[derive(Clone, Default)]
pub struct Paging {
    /// A column, with `-` before it for the largest first.
    pub sort: Option<String>,
    pub offset: usize,
    pub limit: usize,
}

/// Keeps no more of a long table than the page can need.
#[derive(Default)]
pub struct Rows {
    pub table: Table,
    pub total: usize,
    pub notes: Vec<String>,
    /// An explanation in words, where the reply has one.
    pub text: Option<String>,
    pub histories: Vec<crate::fairshare::explain::History>,
}

fn number(cell: &Cell) -> Option<f64> {
    match cell {
        Cell::Int(count) => Some(*count as f64),
        Cell::Float(number) => Some(*number),
        Cell::Bool(value) => Some(u8::from(*value).into()),
        Cell::Decimal(digits) => digits.parse().ok(),
        _ => None,
    }
}

/// Names that differ only in a number, as job ids and nodes do, go by its value.
fn compare(a: &Cell, b: &Cell) -> Ordering {
    fn parts(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        text.as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
            .map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run))
    }
    match (a, b) {
        (Cell::Text(a), Cell::Text(b)) => parts(a).cmp(parts(b)),
        _ => number(a).unwrap_or(f64::MAX).total_cmp(&number(b).unwrap_or(f64::MAX)),
    }
}

impl Rows {
    fn trim(&mut self, paging: &Paging) -> Result<()> {
        if let Some(sort) = paging.sort.as_deref().filter(|_| !self.table.columns.is_empty()) {
            let name = sort.strip_prefix('-').unwrap_or(sort);
            let unknown = || Error::Usage(format!("sort is {sort:?}; give one of {}", self.table.columns.join(", ")));
            let column = self.table.columns.iter().position(|column| column == name).ok_or_else(unknown)?;
            // What is unknown comes last either way.
            self.table.rows.sort_by(|a, b| {
                let (a, b) = (&a[column], &b[column]);
                (*a == Cell::Null)
                    .cmp(&(*b == Cell::Null))
                    .then_with(|| if name == sort { compare(a, b) } else { compare(b, a) })
            });
        }
        self.table.rows.truncate(paging.offset + paging.limit);
        Ok(())
    }

    pub fn add(&mut self, table: Table, paging: &Paging) -> Result<()> {
        (self.total, self.table.columns) = (self.total + table.rows.len(), table.columns);
        self.table.rows.extend(table.rows);
        if self.table.rows.len() > 2 * (paging.offset + paging.limit) { self.trim(paging) } else { Ok(()) }
    }

    pub fn finish(mut self, paging: &Paging) -> Result<Self> {
        self.trim(paging)?;
        self.table.rows.drain(..paging.offset.min(self.table.rows.len()));
        Ok(self)
    }

    pub fn cell<'r>(&self, row: &'r [Cell], column: &str) -> &'r Cell {
        self.table
            .columns
            .iter()
            .position(|name| name == column)
            .and_then(|place| row.get(place))
            .unwrap_or(&Cell::Null)
    }

    pub fn number(&self, row: &[Cell], column: &str) -> Option<f64> {
        number(self.cell(row, column))
    }

    pub fn words(&self, row: &[Cell], column: &str) -> String {
        match self.cell(row, column) {
            Cell::Text(text) => text.clone(),
            other => crate::reports::table::for_reading(other).into_owned(),
        }
    }

    /// The table in a reply, if it has one. Its words are kept here.
    pub fn table_of(&mut self, reply: Reply, path: &str, zone: Zone) -> Result<Option<Table>> {
        Ok(match reply {
            Reply::Table(table) => Some(table),
            Reply::Explanation(explanation) => {
                (self.text, self.histories) = (Some(explanation.text), explanation.histories);
                Some(explanation.table)
            }
            Reply::Job(detail) => {
                Some(if path.ends_with("/samples") { curves(&detail, zone) } else { figures(&detail, zone) })
            }
            Reply::Note(note) => {
                self.notes.push(note);
                None
            }
            Reply::Queue(QueueReply::Denied(id, denial)) => {
                return Err(match denial {
                    Denial::NotAllowed => Error::Denied(format!("job {id} is not yours")),
                    Denial::Unknown => Error::missing(format!("job {id} is not in the queue"), "it may have ended"),
                    other => Error::Worded(format!("job {id}: {other}")),
                });
            }
            _ => None,
        })
    }
}

fn figures(Detail { job, case, advice, hint, .. }: &Detail, zone: Zone) -> Table {
    use Field::*;
    let (case, time) = (case.unwrap_or_default(), |field| job.time(field).map(|time| zone.format(time)));
    let cells: Vec<(&str, Cell)> = vec![
        ("job_id", job.text(JobId).into()),
        ("name", job.text(JobName).into()),
        ("user", job.text(User).into()),
        ("account", job.text(Account).into()),
        ("partition", job.text(Partition).into()),
        ("state", job.text(State).into()),
        ("exit_code", job.text(ExitCode).into()),
        ("submitted", time(Submit).into()),
        ("started", time(RunStart).into()),
        ("ended", time(End).into()),
        ("nodes", job.text(NodeList).into()),
        ("directory", job.text(WorkDir).into()),
        ("elapsed_seconds", case.seconds.0.into()),
        ("time_limit_seconds", job.number(TimeLimit).filter(|limit| *limit > 0).into()),
        ("cpus", case.asked.cpus.into()),
        ("gpus", case.gpus.into()),
        ("memory_bytes", case.asked.memory.map(|size| size.0).into()),
        ("memory_used_bytes", case.memory_used.map(|size| size.0).into()),
        ("cpu_efficiency", case.cpu_efficiency().into()),
        ("mem_efficiency", case.memory_efficiency().into()),
        ("time_efficiency", case.time_efficiency().into()),
        ("gpu_efficiency", case.gpu_busy.into()),
        ("advice", advice.as_ref().map(|advice| format!("{} {}", advice.problem, advice.fix)).or(hint.clone()).into()),
        ("ask_for", advice.as_ref().map(|advice| advice.lines.join("\n")).filter(|lines| !lines.is_empty()).into()),
    ];
    let (columns, row): (Vec<&str>, Vec<Cell>) = cells.into_iter().unzip();
    Table { rows: vec![row], ..Table::new(columns) }
}

fn curves(detail: &Detail, zone: Zone) -> Table {
    let rows = detail.curves.iter().flat_map(|curve| {
        let origin = &curve.track.origin;
        let row = move |point: &crate::model::samples::Point| {
            let (cpus, percent) =
                if origin.gpu.is_some() { (None, point.busy.get()) } else { (point.busy.get(), None) };
            row![
                origin.node.as_str(),
                origin.gpu,
                zone.format(point.time),
                cpus,
                percent.map(|percent| percent / 100.0),
                point.memory_mib.size().map(|size| size.0)
            ]
        };
        curve.track.points.iter().map(row)
    });
    Table {
        rows: rows.collect(),
        ..Table::new(["node", "gpu", "time", "cpus_busy", "gpu_utilization", "memory_used_bytes"])
    }
}
