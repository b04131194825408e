//! The size of a cluster over time, and when its nodes were down.

use rusqlite::params;

use crate::db::{self, Connection};
use crate::model::{Result, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub cluster: String,
    /// Empty for the cluster as a whole.
    pub node: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub state: String,
    pub reason: String,
    pub tres: String,
}

pub(super) fn insert(db: &Connection, import: i64, event: &Event) -> Result<()> {
    let Event { cluster, node, start, end, state, reason, tres } = event;
    let sql = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET end = coalesce(max(end, excluded.end), end, excluded.end)";
    db.prepare_cached(sql)?.execute(params![cluster, node, start, import, end, state, reason, tres])?;
    Ok(())
}

/// Each event once, as last seen, in order of node and start. An event that was never seen to end stops at the next.
pub fn list(db: &Connection, cluster: &str) -> Result<Vec<Event>> {
    let sql = "SELECT node, start, max(end), max(state), max(reason), max(tres)
               FROM events WHERE cluster = ? GROUP BY node, start ORDER BY node, start";
    let mut events = db::rows(db, sql, [cluster], |row| {
        Ok(Event {
            cluster: cluster.to_owned(),
            node: row.get(0)?,
            start: row.get(1)?,
            end: row.get(2)?,
            state: row.get(3)?,
            reason: row.get(4)?,
            tres: row.get(5)?,
        })
    })?;
    for index in 1..events.len() {
        if events[index - 1].node == events[index].node {
            events[index - 1].end = events[index - 1].end.or(Some(events[index].start));
        }
    }
    Ok(events)
}
