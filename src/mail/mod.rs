//! The outbox: finished messages, kept until they are delivered.

mod compose;
mod deliver;
mod smtp;
mod transport;

use rusqlite::{OptionalExtension, params};

pub use compose::address_of;
pub use deliver::{Delivered, deliver};

use crate::db::{self, Connection};
use crate::model::{Result, Table, Timestamp, Zone};
use crate::row;

/// How the key of a message with a sign-in link begins.
pub const SIGN_IN: &str = "sign-in/";
/// Stands for the link's secret, which is made as the message leaves and so is never stored.
pub const SECRET_TO_COME: &str = "made-when-this-is-sent";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// What it is about. The outbox takes one message for each key.
    pub key: String,
    pub user: String,
    /// Addresses or user names, with commas. `None` is the user's own address.
    pub address: Option<String>,
    /// A user who gets a copy.
    pub copy_to: Option<String>,
    pub subject: String,
    pub body: String,
    pub html: Option<String>,
    /// Each with its file name.
    pub attachments: Vec<(String, Vec<u8>)>,
    pub not_before: Option<Timestamp>,
}

/// Call it in the transaction of the change that the message tells of. Says whether it is new.
pub fn post(db: &Connection, now: Timestamp, message: &Message) -> Result<bool> {
    // These go into headers, where a line break would start another.
    let one_line = |text: &str| text.replace(char::is_control, " ");
    let sql = "INSERT OR IGNORE INTO outbox (key, created, user, address, copy_to, subject, body, html, due, next_try)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9)";
    let Message { key, user, copy_to, body, html, .. } = message;
    let (address, subject, due) =
        (message.address.as_deref().map(one_line), one_line(&message.subject), message.not_before.unwrap_or(now));
    let is_new =
        db.prepare_cached(sql)?.execute(params![key, now, user, address, copy_to, subject, body, html, due])? > 0;
    let id = db.last_insert_rowid();
    for (name, bytes) in message.attachments.iter().filter(|_| is_new) {
        db.prepare_cached("INSERT INTO attachments VALUES (?, ?, ?)")?.execute(params![id, name, bytes])?;
    }
    Ok(is_new)
}

pub fn has(db: &Connection, key: &str) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM outbox WHERE key = ?")?.exists([key])?)
}

pub fn sign_ins_since(db: &Connection, user: &str, since: Timestamp) -> Result<i64> {
    let sql = "SELECT count(*) FROM outbox WHERE key GLOB ? AND user = ? AND created > ?";
    Ok(db.query_row(sql, params![format!("{SIGN_IN}*"), user, since], |row| row.get(0))?)
}

/// When the message was handed over, if it has been.
pub fn sent_at(db: &Connection, key: &str) -> Result<Option<Timestamp>> {
    Ok(db.query_row("SELECT sent FROM outbox WHERE key = ? AND status = 'sent'", [key], |row| row.get(0)).optional()?)
}

/// Everyone's, or one user's.
pub fn list(db: &Connection, user: Option<&str>, zone: Zone) -> Result<Table> {
    let sql = "SELECT id, created, user, address, status, detail, subject, body FROM outbox
               WHERE ?1 IS NULL OR user = ?1 ORDER BY id";
    let rows = db::rows(db, sql, [user], |message| {
        let mut cells = row![message.get::<_, i64>(0)?, zone.format(message.get(1)?)];
        for column in 2..8 {
            cells.push(message.get::<_, Option<String>>(column)?.into());
        }
        Ok(cells)
    })?;
    Ok(Table { rows, ..Table::new(["id", "time", "user", "address", "status", "detail", "subject", "body"]) })
}

/// Puts parked messages back in line, and says how many there were.
pub fn retry(db: &Connection, ids: &[i64], now: Timestamp) -> Result<usize> {
    let sql =
        "UPDATE outbox SET status = 'waiting', due = ?1, next_try = ?1, tries = 0 WHERE status = 'parked' AND id = ?2";
    ids.iter().map(|id| Ok(db.execute(sql, params![now, id])?)).sum()
}
