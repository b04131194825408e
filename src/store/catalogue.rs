//! Which parts make up the store.

use crate::db::{self, Connection};
use crate::model::{JobNumber, Period, Result};
use crate::site::Site;

/// The least and greatest of some numbers. Of no numbers, `first` is above `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: i64,
    pub last: i64,
}

impl Span {
    pub const EMPTY: Self = Self { first: i64::MAX, last: i64::MIN };

    pub fn include(&mut self, number: i64) {
        *self = Self { first: self.first.min(number), last: self.last.max(number) };
    }

    pub fn contains(self, number: i64) -> bool {
        self.first <= number && number <= self.last
    }

    pub fn meets(self, other: Self) -> bool {
        self.first.max(other.first) <= self.last.min(other.last)
    }
}

/// A jobs file and its steps file. It holds every row of each job number in its range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub cluster: String,
    pub numbers: Span,
    pub raw_ids: Span,
    pub times: Span,
    pub imports: Span,
    pub jobs: i64,
    pub steps: i64,
    pub unfinished: i64,
    /// Jobs with neither a start nor an end.
    pub undated: i64,
    /// Rows known only by JobIDRaw.
    pub raw_only: i64,
    pub hashes: [i64; 2],
}

impl Part {
    pub(super) fn empty(cluster: &str) -> Self {
        let none = Span::EMPTY;
        let (name, cluster) = (String::new(), cluster.to_owned());
        Self {
            name,
            cluster,
            numbers: none,
            raw_ids: none,
            times: none,
            imports: none,
            jobs: 0,
            steps: 0,
            unfinished: 0,
            undated: 0,
            raw_only: 0,
            hashes: [0; 2],
        }
    }

    /// Whether any of its jobs could have been waiting or running in the period, ends included.
    pub fn may_touch(&self, period: Period) -> bool {
        self.undated > 0
            || self.times.first <= period.end.0 && (self.unfinished > 0 || period.start.0 <= self.times.last)
    }

    /// Whether every time that it knows lies in the period.
    pub fn is_within(&self, period: Period) -> bool {
        period.start.0 <= self.times.first && self.times.last < period.end.0
    }
}

pub(super) const LIVE: &str = "retired IS NULL AND undoes IS NULL";

/// In order of cluster and job number.
pub(super) fn parts(db: &Connection, condition: &str) -> Result<Vec<Part>> {
    db::rows(db, &format!("SELECT * FROM parts WHERE {condition} ORDER BY cluster, first_number"), [], |row| {
        let span = |at: usize| Ok::<_, rusqlite::Error>(Span { first: row.get(at)?, last: row.get(at + 1)? });
        Ok(Part {
            name: row.get(0)?,
            cluster: row.get(1)?,
            numbers: span(2)?,
            raw_ids: span(4)?,
            times: span(6)?,
            imports: span(8)?,
            jobs: row.get(10)?,
            steps: row.get(11)?,
            unfinished: row.get(12)?,
            undated: row.get(13)?,
            raw_only: row.get(14)?,
            hashes: [row.get(15)?, row.get(16)?],
        })
    })
}

pub(super) fn insert(db: &Connection, part: &Part, undoes: Option<i64>) -> Result<()> {
    let Part { name, cluster, numbers, raw_ids, times, imports, jobs, steps, unfinished, undated, raw_only, hashes } =
        part;
    let mut values: Vec<&dyn rusqlite::ToSql> = vec![name, cluster];
    values.extend(
        [numbers, raw_ids, times, imports]
            .into_iter()
            .flat_map(|span| [&span.first as &dyn rusqlite::ToSql, &span.last]),
    );
    values.extend(
        [jobs, steps, unfinished, undated, raw_only, &hashes[0], &hashes[1]].map(|count| count as &dyn rusqlite::ToSql),
    );
    values.push(&undoes);
    db.prepare_cached(&format!("INSERT INTO parts VALUES ({}NULL)", "?, ".repeat(values.len())))?
        .execute(values.as_slice())?;
    Ok(())
}

pub(super) fn generation(db: &Connection) -> Result<i64> {
    Ok(db.query_row("SELECT generation FROM store", [], |row| row.get(0))?)
}

/// Whether the directory was restored from a backup and staff have not yet confirmed it. While it is, nothing may
/// issue a job id, an invoice number or a message, because the lost time may already have used them.
pub fn paused(db: &Connection) -> Result<bool> {
    Ok(db.query_row("SELECT paused FROM store", [], |row| row.get(0))?)
}

/// The clusters that have job records, whether or not the settings describe them.
pub fn clusters(db: &Connection) -> Result<Vec<String>> {
    db::rows(
        db,
        &format!("SELECT cluster FROM parts WHERE {LIVE} UNION SELECT record ->> 'cluster' FROM recent"),
        [],
        |row| row.get(0),
    )
}

/// The highest job id that the cluster's records hold, or that staff said was used before a restore.
pub fn last_job_number(site: &Site, cluster: &str) -> Result<JobNumber> {
    let sql = format!(
        "SELECT max(last) FROM (
             SELECT max(last_number, last_raw) AS last FROM parts WHERE cluster = ?1 AND {LIVE}
             UNION ALL SELECT max(record ->> 'job_number', coalesce(record ->> 'job_id_raw', 0)) FROM recent WHERE record ->> 'cluster' = ?1
             UNION ALL SELECT last_job_id FROM store)"
    );
    Ok(JobNumber(site.db()?.query_row(&sql, [cluster], |row| row.get(0))?))
}
