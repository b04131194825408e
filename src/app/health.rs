//! How the service is doing and how fresh its data is. It names nobody, so it needs no caller.

use super::App;
use crate::model::{Result, Timestamp};
use crate::site::Scope;
use crate::store::{Snapshot, samples};

pub struct Gauge {
    pub name: String,
    pub help: &'static str,
    pub value: i64,
}

impl App {
    /// An age is left out while there is nothing to have one.
    pub fn gauges(&self) -> Result<Vec<Gauge>> {
        let (db, now) = (self.site.db()?, self.clock.now());
        let snapshot = Snapshot::open(&self.site, &db, Scope::Everything)?;
        let parts = || snapshot.all().iter().map(|slice| &slice.part);
        let number = |sql: &str| db.query_row(sql, [], |row| row.get::<_, Option<i64>>(0));
        let age = |time: Option<i64>| time.map(|time| (now - Timestamp(time)).0.max(0));
        let gauges = [
            ("jobs", "Runs in the store", Some(parts().map(|part| part.jobs).sum())),
            (
                "newest_job_age_seconds",
                "Since the latest time in any job record",
                age(parts().map(|part| part.times.last).max().filter(|last| *last > 0)),
            ),
            (
                "last_import_age_seconds",
                "Since the last import",
                age(number("SELECT max(time) FROM imports WHERE undone IS NULL")?),
            ),
            (
                "newest_sample_age_seconds",
                "Since the newest sample in Parquet",
                age(samples::newest(&db)?.map(|time| time.0)),
            ),
            (
                "slurm_sync_age_seconds",
                "Since the records were last in step with Slurm",
                age(crate::db::marks::get(&db, crate::slurm::records::IN_STEP)?.map(|time| time.0)),
            ),
            (
                "rows_set_aside",
                "Rows that could not be loaded",
                number("SELECT count(*) FROM set_aside WHERE retried IS NULL")?,
            ),
            (
                "mail_waiting",
                "Messages that have yet to go",
                number("SELECT count(*) FROM outbox WHERE status = 'waiting'")?,
            ),
            ("mail_parked", "Messages that cannot go", number("SELECT count(*) FROM outbox WHERE status = 'parked'")?),
        ];
        Ok(gauges
            .into_iter()
            .filter_map(|(name, help, value)| Some(Gauge { name: name.to_owned(), help, value: value? }))
            .collect())
    }
}
