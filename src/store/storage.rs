//! Bytes and files against quota, a reading a day.

use rusqlite::params;

use crate::db::{self, Connection};
use crate::model::{Result, Timestamp};

pub const USER: &str = "user";
pub const GROUP: &str = "group";
pub const PROJECT: &str = "project";

/// Of bytes or of files. `quota` is the soft limit, or the only one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Amount {
    pub used: Option<i64>,
    pub quota: Option<i64>,
    pub limit: Option<i64>,
}

impl Amount {
    /// Quota tools write zero for no limit.
    pub fn new(used: Option<i64>, quota: Option<i64>, limit: Option<i64>) -> Self {
        let [quota, limit] = [quota, limit].map(|bound| bound.filter(|bound| *bound > 0));
        Self { used, quota: quota.or(limit), limit }
    }

    pub fn fraction(self) -> Option<f64> {
        Some(self.used? as f64 / self.quota? as f64)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    /// The midnight that began the day.
    pub day: Timestamp,
    pub filesystem: String,
    pub kind: String,
    pub owner: String,
    /// For a user's part of a project, that project.
    pub within: String,
    pub bytes: Amount,
    pub files: Amount,
}

impl Reading {
    pub fn same_place(&self, other: &Self) -> bool {
        (&self.filesystem, &self.kind, &self.owner, &self.within)
            == (&other.filesystem, &other.kind, &other.owner, &other.within)
    }
}

pub(super) fn insert(db: &Connection, import: i64, reading: &Reading) -> Result<()> {
    let Reading { day, filesystem, kind, owner, within, bytes, files } = reading;
    let row = params![
        filesystem,
        kind,
        owner,
        within,
        day,
        import,
        bytes.used,
        bytes.quota,
        files.used,
        files.quota,
        bytes.limit,
        files.limit
    ];
    db.prepare_cached("INSERT OR REPLACE INTO storage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
    Ok(())
}

fn read(db: &Connection, before: Timestamp, latest: &str, group: &str) -> Result<Vec<Reading>> {
    let sql = format!(
        "SELECT day, filesystem, kind, owner, within, bytes, bytes_quota, bytes_limit, files, files_quota, files_limit,
                max({latest})
         FROM storage WHERE day < ?
         GROUP BY filesystem, kind, owner, within {group} ORDER BY filesystem, kind, owner, within {group}"
    );
    db::rows(db, &sql, [before], |row| {
        let amount = |at: usize| {
            Ok::<_, rusqlite::Error>(Amount { used: row.get(at)?, quota: row.get(at + 1)?, limit: row.get(at + 2)? })
        };
        Ok(Reading {
            day: row.get(0)?,
            filesystem: row.get(1)?,
            kind: row.get(2)?,
            owner: row.get(3)?,
            within: row.get(4)?,
            bytes: amount(5)?,
            files: amount(8)?,
        })
    })
}

/// Each place's readings in order of day. Of several on one day, the last that was loaded counts.
pub fn history(db: &Connection) -> Result<Vec<Reading>> {
    read(db, Timestamp::MAX, "import", ", day")
}

pub fn latest(db: &Connection) -> Result<Vec<Reading>> {
    latest_before(db, Timestamp::MAX)
}

pub fn latest_before(db: &Connection, end: Timestamp) -> Result<Vec<Reading>> {
    read(db, end, "day * 10000000 + import", "")
}
