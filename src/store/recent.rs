//! Small writes. They go to SQLite in the caller's transaction, show in snapshots at once, and reach Parquet later.

use super::commit::Writer;
use super::reconcile::Purpose;
use super::spool::Spool;
use crate::db::Connection;
use crate::model::{Record, Result};
use crate::site::Site;

/// Each row must have its cluster and job id.
pub fn append(db: &Connection, rows: &[Record]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO recent (record) VALUES (?)")?;
    rows.iter().try_for_each(|row| Ok(insert.execute([serde_json::to_string(row)?]).map(drop)?))
}

/// Visits every waiting row, and returns the id of the last.
pub(super) fn each(db: &Connection, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<Option<i64>> {
    let mut query = db.prepare("SELECT id, record FROM recent ORDER BY id")?;
    let (mut rows, mut last) = (query.query([])?, None);
    while let Some(row) = rows.next()? {
        last = Some(row.get(0)?);
        visit(&serde_json::from_str(&row.get::<_, String>(1)?)?)?;
    }
    Ok(last)
}

/// Moves the waiting rows into Parquet.
pub fn flush(site: &Site) -> Result<()> {
    if !site.db()?.prepare("SELECT 1 FROM recent")?.exists([])? {
        return Ok(());
    }
    let (writer, spool) = (Writer::wait_for_turn(site)?, Spool::new(site));
    let mut rows = spool.writer();
    let last = each(&writer.db, |row| rows.push(row))?;
    rows.finish()?;
    writer
        .commit(spool, Purpose::Flush, |db, _| Ok(db.execute("DELETE FROM recent WHERE id <= ?", [last]).map(drop)?))
        .map(drop)
}
