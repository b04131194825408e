//! The queue's tables.

use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use crate::db::{self, Connection};
use crate::model::{Bytes, JobNumber, Result, Timestamp};
use crate::runner::messages::Payload;
use crate::scheduler::machine::Closures;
use crate::scheduler::{Job, Spec};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    pub last_number: JobNumber,
    pub closures: Closures,
    /// The kernel's id for the boot in which the running jobs were started.
    pub boot: String,
    pub alive_at: Timestamp,
}

pub(super) fn state(db: &Connection) -> Result<State> {
    let text: Option<String> = db.query_row("SELECT state FROM queue_state", [], |row| row.get(0)).optional()?;
    Ok(text.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
}

pub(super) fn put_state(db: &Connection, state: &State) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO queue_state VALUES (1, ?)")?.execute([serde_json::to_string(state)?])?;
    Ok(())
}

pub(super) fn jobs(db: &Connection) -> Result<Vec<Job>> {
    let texts = db::rows(db, "SELECT job FROM queue_jobs ORDER BY number", [], |row| row.get::<_, String>(0))?;
    Ok(texts.into_iter().map(|text| serde_json::from_str(&text)).collect::<Result<_, _>>()?)
}

pub(super) fn put_job(db: &Connection, job: &Job) -> Result<()> {
    let row = params![job.number.0, serde_json::to_string(job)?];
    db.prepare_cached("INSERT OR REPLACE INTO queue_jobs VALUES (?, ?)")?.execute(row)?;
    Ok(())
}

/// An array's payload goes with the task that has the array's number, and all its tasks are forgotten together.
pub(super) fn forget_job(db: &Connection, number: JobNumber) -> Result<()> {
    db.prepare_cached("DELETE FROM queue_jobs WHERE number = ?")?.execute([number.0])?;
    db.prepare_cached("DELETE FROM queue_payloads WHERE number = ?")?.execute([number.0])?;
    Ok(())
}

pub(super) fn put_payload(db: &Connection, number: JobNumber, json: &str) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO queue_payloads VALUES (?, ?)")?.execute(params![number.0, json])?;
    Ok(())
}

pub(super) fn payload(db: &Connection, number: JobNumber) -> Result<Payload> {
    let text: String = db
        .prepare_cached("SELECT payload FROM queue_payloads WHERE number = ?")?
        .query_row([number.0], |row| row.get(0))?;
    Ok(serde_json::from_str(&text)?)
}

pub(super) fn peak(db: &Connection, spec: &Spec) -> Result<Option<Bytes>> {
    let mut query = db.prepare_cached("SELECT peak_bytes FROM queue_peaks WHERE user = ? AND name = ?")?;
    Ok(query.query_row([&spec.user, &spec.name], |row| row.get(0)).optional()?.map(Bytes))
}

pub(super) fn raise_peak(db: &Connection, spec: &Spec, peak: Bytes) -> Result<()> {
    let sql = "INSERT INTO queue_peaks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET peak_bytes = max(peak_bytes, ?3)";
    db.prepare_cached(sql)?.execute(params![spec.user, spec.name, peak.0])?;
    Ok(())
}

/// Changes whenever another connection has written.
pub(super) fn outside_version(db: &Connection) -> Result<i64> {
    Ok(db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
}
