//! Who changed what. An entry is written in the transaction of the change.

use rusqlite::{Connection, params};

use crate::model::{Result, Table, Timestamp, Zone};
use crate::row;

/// The person behind a change, and its time.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub user: &'a str,
    pub now: Timestamp,
}

pub fn record(db: &Connection, actor: Actor<'_>, action: &str, detail: &str) -> Result<()> {
    db.execute(
        "INSERT INTO audit (time, user, action, detail) VALUES (?, ?, ?, ?)",
        params![actor.now, actor.user, action, detail],
    )?;
    Ok(())
}

pub fn list(db: &Connection, zone: Zone) -> Result<Table> {
    let rows = super::rows(db, "SELECT time, user, action, detail FROM audit ORDER BY id", [], |entry| {
        Ok(row![
            zone.format(entry.get(0)?),
            entry.get::<_, String>(1)?,
            entry.get::<_, String>(2)?,
            entry.get::<_, String>(3)?
        ])
    })?;
    Ok(Table { rows, ..Table::new(["time", "user", "action", "detail"]) })
}
