//! Tokens, sign-in links and browser sessions. A secret is shown once, and only its hash is kept.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rusqlite::params;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::caller::Power;
use crate::db::{self, Connection};
use crate::model::{Period, Result, Seconds, Timestamp};

pub const LINK_MINUTES: i64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Kind {
    /// Reads what its owner may read
    Read,
    /// Also changes what its owner may change. It starts no job
    Write,
    /// Sends samples, and does nothing else
    Collect,
    #[value(skip)]
    Link,
    #[value(skip)]
    Session,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Read, Self::Write, Self::Collect, Self::Link, Self::Session];
    pub const TOKENS: &[Self] = &[Self::Read, Self::Write, Self::Collect];

    pub fn name(self) -> &'static str {
        ["read", "write", "collect", "link", "session"][self as usize]
    }

    pub fn power(self) -> Power {
        match self {
            Self::Collect => Power::Collect,
            Self::Read | Self::Link => Power::Read,
            Self::Write | Self::Session => Power::Change,
        }
    }
}

pub struct Credential {
    pub id: i64,
    pub kind: Kind,
    pub user: String,
    pub name: String,
    pub valid: Period,
    pub revoked: bool,
}

pub fn hash(secret: &str) -> Vec<u8> {
    Sha256::digest(secret).to_vec()
}

pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(format!("cy_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
}

/// Gives its id and its secret.
pub fn issue(db: &Connection, kind: Kind, user: &str, name: &str, valid: Period) -> Result<(i64, String)> {
    db.execute("DELETE FROM credentials WHERE kind IN ('link', 'session') AND expires < ?", [valid.start])?;
    let (secret, sql) =
        (new_secret()?, "INSERT INTO credentials (hash, kind, user, name, created, expires) VALUES (?, ?, ?, ?, ?, ?)");
    db.execute(sql, params![hash(&secret), kind.name(), user, name, valid.start, valid.end])?;
    Ok((db.last_insert_rowid(), secret))
}

pub fn issue_link(db: &Connection, user: &str, now: Timestamp) -> Result<(i64, String)> {
    issue(db, Kind::Link, user, "sign-in link", Period { start: now, end: now + Seconds::MINUTE * LINK_MINUTES })
}

pub fn select(db: &Connection, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Credential>> {
    let sql = format!(
        "SELECT id, kind, user, name, created, expires, revoked IS NOT NULL
         FROM credentials WHERE {condition} ORDER BY id"
    );
    let found = db::rows(db, &sql, parameters, |row| {
        let (kind, valid) = (row.get::<_, String>(1)?, Period { start: row.get(4)?, end: row.get(5)? });
        let Some(kind) = Kind::ALL.into_iter().find(|known| known.name() == kind) else { return Ok(None) };
        Ok(Some(Credential {
            id: row.get(0)?,
            kind,
            user: row.get(2)?,
            name: row.get(3)?,
            valid,
            revoked: row.get(6)?,
        }))
    })?;
    Ok(found.into_iter().flatten().collect())
}

/// The credential that a secret is, if it is of one of these kinds and still holds.
pub fn find(db: &Connection, secret: &str, kinds: &[Kind], now: Timestamp) -> Result<Option<Credential>> {
    let found = select(db, "hash = ? AND revoked IS NULL AND expires > ?", params![hash(secret), now])?;
    Ok(found.into_iter().find(|credential| kinds.contains(&credential.kind)))
}

/// But for those of `collect`, which are the nodes' and not the person's.
pub fn revoke_all(db: &Connection, user: &str, now: Timestamp) -> Result<()> {
    let sql = "UPDATE credentials SET revoked = ? WHERE user = ? AND kind != 'collect' AND revoked IS NULL";
    Ok(db.execute(sql, params![now, user]).map(drop)?)
}

pub fn revoke(db: &Connection, id: i64, now: Timestamp) -> Result<()> {
    Ok(db.execute("UPDATE credentials SET revoked = coalesce(revoked, ?) WHERE id = ?", params![now, id]).map(drop)?)
}
