//! What the last scan left for the queue: each family's needs, and whose waste persists.

use rusqlite::{OptionalExtension, params};

use crate::db::Connection;
use crate::efficiency::advice;
use crate::efficiency::case::Case;
use crate::efficiency::family::Key;
use crate::efficiency::sizing::Needs;
use crate::model::{Result, Tally};
use crate::site::Cluster;

pub(super) fn keep(db: &Connection, cluster: &str, needs: &Tally<Needs>) -> Result<()> {
    db.execute("DELETE FROM family_needs WHERE cluster = ?", [cluster])?;
    for (names, needs) in needs.sorted().into_iter().filter(|(_, needs)| needs.completed > 0) {
        db.prepare_cached("INSERT OR IGNORE INTO family_needs VALUES (?, ?, ?)")?.execute(params![
            cluster,
            names.join("\n"),
            serde_json::to_string(needs)?
        ])?;
    }
    Ok(())
}

/// For a job that is being submitted.
pub fn hint(db: &Connection, cluster: &str, user: &str, name: &str, case: &Case) -> Result<Option<String>> {
    let family = Key::default().of_request(user, name, case.asked.cpus.unwrap_or(0), case.gpus).join("\n");
    let mut query = db.prepare_cached("SELECT needs FROM family_needs WHERE cluster = ? AND family = ?")?;
    let needs: Option<String> = query.query_row([cluster, &family], |row| row.get(0)).optional()?;
    Ok(needs.and_then(|needs| advice::hint(case, &serde_json::from_str(&needs).ok()?)))
}

/// The points of priority that a user's new jobs lose.
pub fn penalty(db: &Connection, cluster: &Cluster, user: &str) -> Result<u32> {
    let Some(penalty) = cluster.waste.penalty else { return Ok(0) };
    let persists = db
        .prepare_cached("SELECT 1 FROM persistent_waste WHERE cluster = ? AND user = ?")?
        .exists([&cluster.name, user])?;
    Ok(if persists { penalty.points } else { 0 })
}
