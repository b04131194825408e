//! Named instants: how far a source has been read, or when a timer last ran.

use rusqlite::{Connection, OptionalExtension, params};

use crate::model::{Result, Timestamp};

pub fn get(db: &Connection, name: &str) -> Result<Option<Timestamp>> {
    Ok(db.query_row("SELECT time FROM marks WHERE name = ?", [name], |row| row.get(0)).optional()?)
}

pub fn set(db: &Connection, name: &str, time: Timestamp) -> Result<()> {
    Ok(db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", params![name, time]).map(drop)?)
}
