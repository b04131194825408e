//! The record of mail about waste.

use rusqlite::params;

use crate::db::{self, Connection};
use crate::efficiency::cost::Cost;
use crate::mail::{self, Message};
use crate::model::{Result, Timestamp};

pub const DRAFT: &str = "draft";
pub const SENT: &str = "sent";
pub const DISMISSED: &str = "dismissed";
pub const SNOOZED: &str = "snoozed";

#[derive(Clone, Debug, Default)]
pub struct Digest {
    pub id: Option<i64>,
    pub user: String,
    pub status: String,
    /// With commas, the dearest first.
    pub rules: String,
    pub automatic: bool,
    /// A scan leaves a draft alone once staff have changed it.
    pub edited: bool,
    pub drafted: Timestamp,
    pub decided: Option<Timestamp>,
    pub quiet_until: Option<Timestamp>,
    pub copy_to: Option<String>,
    pub subject: String,
    pub body: String,
    pub cost: Cost,
}

pub fn select(db: &Connection, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Digest>> {
    db::rows(db, &format!("SELECT * FROM digests WHERE {condition} ORDER BY id"), parameters, |row| {
        Ok(Digest {
            id: row.get(0)?,
            user: row.get(1)?,
            status: row.get(2)?,
            rules: row.get(3)?,
            automatic: row.get(4)?,
            edited: row.get(5)?,
            drafted: row.get(6)?,
            decided: row.get(7)?,
            quiet_until: row.get(8)?,
            copy_to: row.get(9)?,
            subject: row.get(10)?,
            body: row.get(11)?,
            cost: serde_json::from_str(&row.get::<_, String>(12)?).unwrap_or_default(),
        })
    })
}

impl Digest {
    pub fn save(&mut self, db: &Connection) -> Result<()> {
        let row = params![
            self.id,
            self.user,
            self.status,
            self.rules,
            self.automatic,
            self.edited,
            self.drafted,
            self.decided,
            self.quiet_until,
            self.copy_to,
            self.subject,
            self.body,
            serde_json::to_string(&self.cost)?
        ];
        db.prepare_cached("INSERT OR REPLACE INTO digests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(row)?;
        self.id = Some(db.last_insert_rowid());
        Ok(())
    }

    pub fn decide(
        &mut self,
        db: &Connection,
        status: &str,
        now: Timestamp,
        quiet_until: Option<Timestamp>,
    ) -> Result<()> {
        (self.status, self.decided, self.quiet_until) = (status.to_owned(), Some(now), quiet_until);
        self.save(db)
    }

    /// Puts it into the outbox, and gives its key there.
    pub fn send(
        &mut self,
        db: &Connection,
        now: Timestamp,
        not_before: Timestamp,
        quiet_until: Option<Timestamp>,
    ) -> Result<String> {
        self.decide(db, SENT, now, quiet_until)?;
        let Self { user, copy_to, subject, body, .. } = self.clone();
        let key = format!("digest/{}", self.id.unwrap_or(0));
        let not_before = Some(not_before);
        let message = Message { key: key.clone(), user, copy_to, subject, body, not_before, ..Message::default() };
        mail::post(db, now, &message)?;
        Ok(key)
    }
}
