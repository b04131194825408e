//! Imports: committing one, the log of them, the rows they set aside, and undoing one.

use rusqlite::{OptionalExtension, params};

use super::catalogue;
use super::commit::Writer;
use super::events::{self, Event};
use super::reconcile::{Disputes, Purpose};
use super::rewrite::stored_frames;
use super::spool::{self, Spool};
use super::storage::{self, Reading};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::samples::Track;
use crate::model::{Error, Field, Record, Result, Table, Timestamp, Zone};
use crate::row;
use crate::site::Site;

/// The `context` of a set-aside row whose `text` is a whole record in JSON.
pub const RECORD_CONTEXT: &str = "record";

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub name: String,
    pub format: String,
    pub checksum: String,
    pub jobs: i64,
    pub steps: i64,
    pub events: i64,
}

impl Source {
    fn insert(&self, db: &Connection, import: i64) -> Result<()> {
        let Self { name, format, checksum, jobs, steps, events } = self;
        let row = params![import, name, format, checksum, jobs, steps, events];
        Ok(db.prepare_cached("INSERT INTO import_sources VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(row).map(drop)?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetAside {
    pub source: String,
    pub line: i64,
    pub reason: String,
    pub text: String,
    pub context: String,
}

impl SetAside {
    fn insert(&self, db: &Connection, import: i64) -> Result<()> {
        let Self { source, line, reason, text, context } = self;
        let sql = "INSERT INTO set_aside (import, source, line, reason, text, context) VALUES (?, ?, ?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET reason = excluded.reason, context = excluded.context, retried = NULL";
        Ok(db.prepare_cached(sql)?.execute(params![import, source, line, reason, text, context]).map(drop)?)
    }
}

/// Everything that was read, ready to be committed as one.
pub struct Import {
    pub spool: Spool,
    pub sources: Vec<Source>,
    pub events: Vec<Event>,
    pub readings: Vec<Reading>,
    /// Each with its cluster.
    pub samples: Vec<(String, Track)>,
    pub set_aside: Vec<SetAside>,
    /// The set-aside rows that this import tried again.
    pub retried: Vec<i64>,
}

#[derive(Debug)]
pub struct Receipt {
    pub id: i64,
    pub sources: Vec<Source>,
    pub new_jobs: i64,
    pub new_steps: i64,
    pub changed: i64,
    pub disputes: Disputes,
    pub set_aside: Vec<SetAside>,
}

fn ambiguous(mut row: Record) -> Result<SetAside> {
    let origin = row.text(Field::Origin).unwrap_or("the store:0").to_owned();
    let (source, line) = origin.rsplit_once(':').unwrap_or_default();
    let reason = format!(
        "job {} has several runs, and the row has no time to tell which it is; export it with Submit, Start and End",
        row.job_id()
    );
    row.keep(crate::model::FieldSet::OBSERVED);
    Ok(SetAside {
        source: source.to_owned(),
        line: line.parse().unwrap_or(0),
        reason,
        text: serde_json::to_string(&row)?,
        context: RECORD_CONTEXT.to_owned(),
    })
}

impl Import {
    pub fn new(site: &Site) -> Self {
        Self {
            spool: Spool::new(site),
            sources: Vec::new(),
            events: Vec::new(),
            readings: Vec::new(),
            samples: Vec::new(),
            set_aside: Vec::new(),
            retried: Vec::new(),
        }
    }

    /// For records that flow in all day: they are merged as any others, but not logged, and cannot be undone.
    pub fn commit_unlogged(self, site: &Site, record: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        Writer::wait_for_turn(site)?.commit(self.spool, Purpose::Flush, |db, _| record(db)).map(drop)
    }

    pub fn commit(self, site: &Site, actor: Actor<'_>) -> Result<Receipt> {
        let Self { spool, sources, events, readings, samples, mut set_aside, retried } = self;
        let writer = Writer::wait_for_turn(site)?;
        let id: i64 = writer.db.query_row("SELECT coalesce(max(id), 0) + 1 FROM imports", [], |row| row.get(0))?;
        let samples = super::samples::write_new(site, &writer.db, samples, Some(id))?;
        let outcome = writer.commit(spool, Purpose::Import(id), |db, outcome| {
            let row = params![id, actor.now, actor.user, outcome.new_jobs, outcome.new_steps, outcome.replaced];
            db.execute("INSERT INTO imports VALUES (?, ?, ?, ?, ?, ?, NULL)", row)?;
            sources.iter().try_for_each(|source| source.insert(db, id))?;
            samples.record(db)?;
            for earlier in outcome.effects.met.iter().chain(&samples.met).filter(|earlier| **earlier != id) {
                db.prepare_cached("INSERT OR IGNORE INTO import_overlaps VALUES (?, ?)")?.execute([earlier, &id])?;
            }
            for Source { name, jobs, steps, .. } in &sources {
                let sql = include_str!("../../sql/statements/clear-corrected-rows.sql");
                db.prepare_cached(sql)?.execute(params![id, name, jobs + steps])?;
            }
            events.iter().try_for_each(|event| events::insert(db, id, event))?;
            readings.iter().try_for_each(|reading| storage::insert(db, id, reading))?;
            for row in &retried {
                db.prepare_cached("UPDATE set_aside SET retried = ? WHERE id = ?")?.execute([id, *row])?;
            }
            set_aside.extend(outcome.effects.ambiguous.records().map(ambiguous).collect::<Result<Vec<_>>>()?);
            set_aside.sort();
            set_aside.iter().try_for_each(|row| row.insert(db, id))
        })?;
        Ok(Receipt {
            id,
            sources,
            new_jobs: outcome.new_jobs,
            new_steps: outcome.new_steps,
            changed: outcome.replaced,
            disputes: outcome.effects.disputes,
            set_aside,
        })
    }
}

/// Puts the store back as it would be without the import.
pub fn undo(site: &Site, actor: Actor<'_>, id: i64) -> Result<()> {
    let writer = Writer::wait_for_turn(site)?;
    let undone: Option<Option<Timestamp>> =
        writer.db.query_row("SELECT undone FROM imports WHERE id = ?", [id], |row| row.get(0)).optional()?;
    match undone {
        None => return Err(Error::input(format!("there is no import {id}"), "`coreyear imports list` shows them")),
        Some(Some(_)) => {
            return Err(Error::input(
                format!("import {id} is already undone"),
                "to have its rows back, load its files again",
            ));
        }
        Some(None) => {}
    }
    let sql = "WITH RECURSIVE after (id) AS
                   (SELECT ?1 UNION SELECT later FROM import_overlaps JOIN after ON earlier = after.id)
               SELECT id FROM after WHERE id != ?1 ORDER BY id DESC";
    let later = db::rows(&writer.db, sql, [id], |row| Ok(row.get::<_, i64>(0)?.to_string()))?;
    if !later.is_empty() {
        let problem = format!("later imports hold some of the same records as import {id}: {}", later.join(", "));
        return Err(Error::input(problem, format!("undo them first: coreyear imports undo {} {id}", later.join(" "))));
    }
    let spool = Spool::new(site);
    let (mut rows, mut row) = (spool.writer(), Record::default());
    for part in catalogue::parts(&writer.db, &format!("undoes = {id} AND retired IS NULL"))? {
        for frame in spool::frames(&stored_frames(site, &part, |_| true)?, false) {
            row.unpack(frame.bytes);
            rows.push(&row)?;
        }
    }
    rows.finish()?;
    let forget = |db: &Connection, _: &_| {
        db.execute("UPDATE imports SET undone = ? WHERE id = ?", params![actor.now, id])?;
        db.execute("UPDATE set_aside SET retried = NULL WHERE retried = ?", [id])?;
        for sql in [
            "DELETE FROM import_overlaps WHERE later = ?",
            "DELETE FROM events WHERE import = ?",
            "DELETE FROM storage WHERE import = ?",
            "UPDATE sample_files SET retired = (SELECT generation FROM store) WHERE import = ? AND retired IS NULL",
            "DELETE FROM set_aside WHERE import = ?",
        ] {
            db.execute(sql, [id])?;
        }
        audit::record(db, actor, "undo import", &id.to_string())
    };
    writer.commit(spool, Purpose::Undo(id), forget).map(drop)
}

/// A row for each file of each import.
pub fn log(db: &Connection, zone: Zone) -> Result<Table> {
    let sql = include_str!("../../sql/statements/import-log.sql");
    let rows = db::rows(db, sql, [], |found| {
        let (text, count) = (|at: usize| found.get::<_, String>(at), |at: usize| found.get::<_, i64>(at));
        let undone = found.get::<_, Option<Timestamp>>(12)?.map(|time| zone.format(time));
        Ok(row![
            count(0)?,
            zone.format(found.get(1)?),
            text(2)?,
            text(3)?,
            text(4)?,
            text(5)?,
            count(6)?,
            count(7)?,
            count(8)?,
            count(9)?,
            count(10)?,
            count(11)?,
            undone
        ])
    })?;
    let columns = "import time user source format checksum jobs steps events set_aside new_jobs changed_rows undone";
    Ok(Table { rows, ..Table::new(columns.split(' ')) })
}

/// The rows that are still set aside, each with its id and import; of one import, or of all.
pub fn set_aside(db: &Connection, import: Option<i64>) -> Result<Vec<(i64, i64, SetAside)>> {
    let sql = "SELECT id, import, source, line, reason, text, context FROM set_aside
               WHERE retried IS NULL AND import = coalesce(?, import) ORDER BY id";
    db::rows(db, sql, [import], |row| {
        Ok((
            row.get(0)?,
            row.get(1)?,
            SetAside {
                source: row.get(2)?,
                line: row.get(3)?,
                reason: row.get(4)?,
                text: row.get(5)?,
                context: row.get(6)?,
            },
        ))
    })
}
