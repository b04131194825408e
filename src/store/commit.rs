//! The one way that Parquet files enter or leave the store: write, sync, then one SQLite transaction.

use std::collections::HashSet;
use std::fs::{self, File};

use rayon::prelude::*;
use rusqlite::params;

use super::aliases::Aliases;
use super::cache;
use super::catalogue::{self, LIVE, Part};
use super::lease::Lease;
use super::part::Side;
use super::reconcile::{Effects, Purpose};
use super::rewrite::{Removal, Rewritten, rewrite};
use super::spool::Spool;
use crate::db::{self, Connection};
use crate::model::error::AtPath;
use crate::model::{Field, Record, Result};
use crate::site::Site;
use crate::site::directory::{private_directory, private_file, sync};

/// The right to change the store. Writers take turns; readers are not held up.
pub struct Writer<'a> {
    site: &'a Site,
    pub db: Connection,
    _turn: File,
}

/// What a commit did.
pub struct Outcome {
    pub new_jobs: i64,
    pub new_steps: i64,
    pub replaced: i64,
    pub effects: Effects,
}

impl<'a> Writer<'a> {
    pub fn wait_for_turn(site: &'a Site) -> Result<Self> {
        let path = site.directory.join("writer.lock");
        let turn = private_file(&path)?;
        turn.lock().at_path(&path)?;
        Side::BOTH.into_iter().try_for_each(|side| private_directory(&side.directory(&site.directory)))?;
        Ok(Self { site, db: site.db()?, _turn: turn })
    }

    /// Merges the spool into the store. `record` runs in the transaction that makes it so.
    pub fn commit(
        mut self,
        spool: Spool,
        purpose: Purpose,
        record: impl FnOnce(&Connection, &Outcome) -> Result<()>,
    ) -> Result<Outcome> {
        let committed = self.try_commit(spool, purpose, record);
        self.finish();
        committed
    }

    /// For a change that leaves the jobs' files as they are.
    pub fn commit_samples(mut self, record: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let committed = db::write(&mut self.db, |db| {
            db.execute("UPDATE store SET generation = generation + 1", [])?;
            record(db)
        });
        self.finish();
        committed
    }

    /// Whatever is left behind now, the next commit removes.
    fn finish(mut self) {
        if let Err(error) = self.sweep() {
            tracing::warn!("old files were not removed: {error}");
        }
    }

    fn try_commit(
        &mut self,
        spool: Spool,
        purpose: Purpose,
        record: impl FnOnce(&Connection, &Outcome) -> Result<()>,
    ) -> Result<Outcome> {
        let site = self.site;
        let before = catalogue::parts(&self.db, LIVE)?;
        let undone = if let Purpose::Undo(import) = purpose { Some(import) } else { None };
        let in_part = |part: &Part| {
            matches!(purpose, Purpose::Upgrade) || undone.is_some_and(|import| part.imports.contains(import))
        };
        let of_import = |row: &Record| undone.is_some() && row.number(Field::Import) == undone;
        let mut rewritten =
            rewrite(site, &before, &spool.seal(), purpose, &Removal { parts: &in_part, rows: &of_import })?;

        let (moved, so_far) = (Spool::new(site), apply(&before, &rewritten));
        let aliases =
            Aliases::find(site, &so_far, &rewritten.added.iter().map(|part| part.name.clone()).collect(), &moved)?;
        if !aliases.holders.is_empty() {
            let removal = Removal {
                parts: &|part| aliases.holders.contains(&part.name),
                rows: &|row| aliases.id_of(row).is_some(),
            };
            rewritten.absorb(rewrite(site, &so_far, &moved.seal(), purpose, &removal)?);
        }

        let after = apply(&before, &rewritten);
        let added: Vec<&Part> =
            rewritten.added.iter().filter(|part| after.iter().any(|kept| kept.name == part.name)).collect();
        let files: Vec<_> = added
            .iter()
            .copied()
            .chain(&rewritten.replaced)
            .flat_map(|part| Side::BOTH.map(|side| part.path(&site.directory, side)))
            .collect();
        files.par_iter().try_for_each(|path| sync(path))?;
        if !files.is_empty() {
            let [jobs, steps] = Side::BOTH.map(|side| side.directory(&site.directory));
            [jobs, steps, site.directory.join("store"), site.directory.clone()]
                .iter()
                .try_for_each(|directory| sync(directory))?;
        }

        let growth =
            |count: fn(&Part) -> i64| after.iter().map(count).sum::<i64>() - before.iter().map(count).sum::<i64>();
        let replaced = rewritten.replaced.iter().map(|part| part.jobs + part.steps).sum();
        let outcome = Outcome {
            new_jobs: growth(|part| part.jobs),
            new_steps: growth(|part| part.steps),
            replaced,
            effects: std::mem::take(&mut rewritten.effects),
        };
        db::write(&mut self.db, |db| {
            let generation = catalogue::generation(db)? + 1;
            db.execute("UPDATE store SET generation = ?", [generation])?;
            db.execute("UPDATE parts SET retired = ? WHERE undoes = ?", params![generation, undone])?;
            for name in &rewritten.removed {
                db.prepare_cached("UPDATE parts SET retired = ? WHERE name = ?")?.execute(params![generation, name])?;
            }
            added.iter().try_for_each(|part| catalogue::insert(db, part, None))?;
            if let Purpose::Import(import) = purpose {
                rewritten.replaced.iter().try_for_each(|part| catalogue::insert(db, part, Some(import)))?;
            }
            record(db, &outcome)
        })?;
        Ok(outcome)
    }

    /// Deletes files that no reader can want: retired ones, and those of commits that never happened.
    fn sweep(&mut self) -> Result<()> {
        let lease = Lease::open(self.site)?;
        for generation in db::rows(
            &self.db,
            "SELECT retired FROM parts WHERE retired > 0 UNION SELECT retired FROM sample_files WHERE retired > 0 ORDER BY 1 DESC",
            [],
            |row| row.get::<_, i64>(0),
        )? {
            if !lease.others_hold_before(generation)? {
                self.db.execute("DELETE FROM parts WHERE retired <= ?", [generation])?;
                self.db.execute("DELETE FROM sample_files WHERE retired <= ?", [generation])?;
                break;
            }
        }
        let known: HashSet<String> =
            db::rows(&self.db, "SELECT name FROM parts UNION ALL SELECT name FROM sample_files", [], |row| row.get(0))?
                .into_iter()
                .collect();
        let directories = Side::BOTH.map(|side| side.directory(&self.site.directory));
        for directory in directories
            .into_iter()
            .chain([cache::parts_directory(self.site), super::samples::directory(&self.site.directory)])
            .filter(|directory| directory.exists())
        {
            for entry in fs::read_dir(&directory).at_path(&directory)? {
                let path = entry.at_path(&directory)?.path();
                if path
                    .file_stem()
                    .and_then(|stem| stem.to_str())
                    .is_some_and(|stem| !known.contains(stem) && !stem.starts_with('.'))
                {
                    fs::remove_file(&path).at_path(&path)?;
                }
            }
        }
        Ok(())
    }
}

fn apply(parts: &[Part], rewritten: &Rewritten) -> Vec<Part> {
    let removed: HashSet<&String> = rewritten.removed.iter().collect();
    let mut parts: Vec<Part> =
        parts.iter().chain(&rewritten.added).filter(|part| !removed.contains(&part.name)).cloned().collect();
    parts.sort_by(|a, b| (&a.cluster, a.numbers.first).cmp(&(&b.cluster, b.numbers.first)));
    parts
}

/// Writes the rows of an earlier format again, if that has not been done.
pub fn upgrade(site: &Site, db: &Connection) -> Result<()> {
    let is_stale = |db: &Connection| db.query_row("SELECT stale FROM store", [], |row| row.get::<_, bool>(0));
    if !is_stale(db)? {
        return Ok(());
    }
    let writer = Writer::wait_for_turn(site)?;
    if is_stale(&writer.db)? {
        writer.commit(Spool::new(site), Purpose::Upgrade, |db, _| {
            Ok(db.execute("UPDATE store SET stale = 0", []).map(drop)?)
        })?;
    }
    Ok(())
}
