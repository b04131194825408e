//! The outbox: finished messages, kept until they are delivered.

use rusqlite::params;

use crate::db::{self, Connection};
use crate::model::{Result, Table, Timestamp, Zone};
use crate::row;
use crate::site::Scope;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// What it is about. The outbox takes one message for each key.
    pub key: String,
    pub user: String,
    /// `None` is the user's own address.
    pub address: Option<String>,
    pub subject: String,
    pub body: String,
}

/// Call it in the transaction of the change that the message tells of.
pub fn post(db: &Connection, now: Timestamp, message: &Message) -> Result<()> {
    // These go into headers, where a line break would start another.
    let one_line = |text: &str| text.replace(char::is_control, " ");
    let sql = "INSERT OR IGNORE INTO outbox (key, created, user, address, subject, body) VALUES (?, ?, ?, ?, ?, ?)";
    let (address, subject) = (message.address.as_deref().map(one_line), one_line(&message.subject));
    db.prepare_cached(sql)?.execute(params![message.key, now, message.user, address, subject, message.body])?;
    Ok(())
}

pub fn has(db: &Connection, key: &str) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM outbox WHERE key = ?")?.exists([key])?)
}

pub fn list(db: &Connection, scope: &Scope, zone: Zone) -> Result<Table> {
    let user = if let Scope::User(user) = scope { Some(user) } else { None };
    let sql = "SELECT created, user, address, subject, body FROM outbox WHERE ?1 IS NULL OR user = ?1 ORDER BY id";
    let rows = db::rows(db, sql, [user], |message| {
        let text = |column| message.get::<_, Option<String>>(column);
        Ok(row![zone.format(message.get(0)?), text(1)?, text(2)?, text(3)?, text(4)?])
    })?;
    Ok(Table { rows, ..Table::new(["time", "user", "address", "subject", "body"]) })
}
