//! SQLite connections, migrations and the audit log. Each module owns its tables.

pub mod audit;
pub mod marks;

use std::path::Path;
use std::time::Duration;

pub use rusqlite::Connection;
use rusqlite::{OpenFlags, Transaction, TransactionBehavior};

use crate::model::{Error, Money, Result, Timestamp};

/// The scripts that bring each format to the next. The number of entries is the format version of the whole directory.
const MIGRATIONS: &[&[&str]] = &[
    &[
        include_str!("../../sql/migrations/1/audit.sql"),
        include_str!("../../sql/migrations/1/billing.sql"),
        include_str!("../../sql/migrations/1/mail.sql"),
        include_str!("../../sql/migrations/1/queue.sql"),
        include_str!("../../sql/migrations/1/site.sql"),
        include_str!("../../sql/migrations/1/store.sql"),
    ],
    &[
        include_str!("../../sql/migrations/2/access.sql"),
        include_str!("../../sql/migrations/2/mail.sql"),
        include_str!("../../sql/migrations/2/outreach.sql"),
        include_str!("../../sql/migrations/2/slurm.sql"),
        include_str!("../../sql/migrations/2/telemetry.sql"),
    ],
];

/// Opens a database file that exists, and brings it to the current format.
pub fn open(path: &Path) -> Result<Connection> {
    let mut db =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(Duration::from_secs(60))?;
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    let found = format(&db)?;
    if found > MIGRATIONS.len() {
        let problem = format!(
            "{} is in format {found}, and this version reads up to format {}",
            path.display(),
            MIGRATIONS.len()
        );
        return Err(Error::input(problem, "upgrade Coreyear"));
    }
    if found < MIGRATIONS.len() {
        migrate(&mut db)?;
    }
    Ok(db)
}

fn format(db: &Connection) -> Result<usize> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
}

fn migrate(db: &mut Connection) -> Result<()> {
    db.pragma_update(None, "journal_mode", "WAL")?;
    write(db, |transaction| {
        for script in MIGRATIONS.iter().skip(format(transaction)?).copied().flatten() {
            transaction.execute_batch(script)?;
        }
        Ok(transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?)
    })
}

/// Runs `change` in one transaction, which is durable when this returns.
pub fn write<T>(db: &mut Connection, change: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcome = change(&transaction)?;
    transaction.commit()?;
    Ok(outcome)
}

/// Every row of a query.
pub fn rows<T>(
    db: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare(sql)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
}

impl rusqlite::ToSql for Timestamp {
    fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl rusqlite::types::FromSql for Timestamp {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

impl rusqlite::ToSql for Money {
    fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
        self.cents().to_sql(to)
    }
}

impl rusqlite::types::FromSql for Money {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        value.as_i64().map(Self::from_cents)
    }
}
