//! Checking the store, backing it up and restoring it.

use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::catalogue::{self, LIVE, Part};
use super::lease::Lease;
use super::part::{Rows, Side};
use super::recent;
use super::samples::{self, SampleFile};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::error::AtPath;
use crate::model::{Error, FieldSet, Result};
use crate::site::Site;
use crate::site::directory::{DATABASE_FILE, SETTINGS_FILE, private_directory, private_file, write_whole};

const KEPT: &str = "retired IS NULL";

pub struct Checked {
    pub files: usize,
    pub jobs: i64,
    pub steps: i64,
    pub problems: Vec<String>,
}

fn check_file(site: &Site, part: &Part, side: Side) -> Result<()> {
    let (mut rows, mut in_range) = (0, true);
    Rows::new(part.read(&site.directory, side)?.into())?.each(FieldSet::ALL, None, |_, row| {
        rows += 1;
        in_range &= part.numbers.contains(row.job_number().0);
    })?;
    if rows != [part.jobs, part.steps][side as usize] || !in_range {
        return Err(Error::input(
            format!("{} does not hold what the catalogue says", part.path(&site.directory, side).display()),
            "restore a backup",
        ));
    }
    Ok(())
}

/// Reads every file in full and compares it with the catalogue.
pub fn check(site: &Site, db: &Connection) -> Result<Checked> {
    let _lease = Lease::take(site)?;
    let reading = db.unchecked_transaction()?;
    let (kept, live) = (catalogue::parts(&reading, KEPT)?, catalogue::parts(&reading, LIVE)?);
    let findings = db::rows(&reading, "PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?;
    let mut problems: Vec<String> = findings
        .into_iter()
        .filter(|finding| finding != "ok")
        .map(|finding| format!("{DATABASE_FILE}: {finding}"))
        .collect();
    problems.extend(
        recent::each(&reading, |_| Ok(())).err().map(|error| format!("{DATABASE_FILE}: a recent record: {error}")),
    );
    let sample_files = SampleFile::select(&reading, "true", [])?;
    drop(reading);
    problems
        .extend(sample_files.iter().filter_map(|file| file.read(&site.directory).err()).map(|error| error.to_string()));
    for pair in
        live.windows(2).filter(|pair| pair[0].cluster == pair[1].cluster && pair[0].numbers.meets(pair[1].numbers))
    {
        problems.push(format!("parts {} and {} cover the same job numbers", pair[0].name, pair[1].name));
    }
    let files: Vec<_> = kept.iter().flat_map(|part| Side::BOTH.map(|side| (part, side))).collect();
    problems.par_extend(
        files.par_iter().filter_map(|(part, side)| check_file(site, part, *side).err()).map(|error| error.to_string()),
    );
    Ok(Checked {
        files: files.len() + sample_files.len(),
        jobs: live.iter().map(|part| part.jobs).sum(),
        steps: live.iter().map(|part| part.steps).sum(),
        problems,
    })
}

/// Copies a consistent state into a new directory, verifying each file. Neither readers nor writers wait for it.
pub fn copy(site: &Site, to: &Path, adjust: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
    if to.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::input(
            format!("{} is not empty", to.display()),
            "name a new directory, or move this one aside",
        ));
    }
    let _lease = Lease::take(site)?;
    Site::new_directory(to)?;
    let database = to.join(DATABASE_FILE);
    private_file(&database)?;
    let name = database
        .to_str()
        .ok_or_else(|| Error::input(format!("{} is not a UTF-8 path", to.display()), "choose another name"))?;
    site.db()?.execute("VACUUM INTO ?", [name])?;
    let mut copied = db::open(&database)?;
    copied.pragma_update(None, "journal_mode", "WAL")?;
    db::write(&mut copied, |db| {
        db.execute("DELETE FROM parts WHERE retired IS NOT NULL", [])?;
        db.execute("DELETE FROM sample_files WHERE retired IS NOT NULL", [])?;
        adjust(db)
    })?;
    for side in Side::BOTH {
        private_directory(&side.directory(to))?;
        catalogue::parts(&copied, KEPT)?
            .par_iter()
            .try_for_each(|part| write_whole(&part.path(to, side), &part.read(&site.directory, side)?))?;
    }
    private_directory(&samples::directory(to))?;
    SampleFile::select(&copied, "true", [])?
        .par_iter()
        .try_for_each(|file| write_whole(&file.path(to), &file.read(&site.directory)?))?;
    drop(copied);
    crate::site::directory::sync(&to.join("store"))?;
    // The settings come last, so that a copy that was cut short is never taken for a site.
    let settings = site.directory.join(SETTINGS_FILE);
    write_whole(&to.join(SETTINGS_FILE), &fs::read(&settings).at_path(&settings)?)
}

/// Makes a new data directory from a backup, paused until [`resume`].
pub fn restore(backup: &Path, to: &Path, actor: Actor<'_>) -> Result<()> {
    Site::check_place(to)?;
    copy(&Site::open(backup)?, to, |db| {
        db.execute("UPDATE store SET paused = 1", [])?;
        audit::record(db, actor, "restore", &backup.display().to_string())
    })
}

/// Ends the pause. New job ids will come after `last_job_id`.
pub fn resume(db: &Connection, actor: Actor<'_>, last_job_id: i64) -> Result<()> {
    db.execute("UPDATE store SET paused = 0, last_job_id = max(last_job_id, ?)", [last_job_id])?;
    audit::record(db, actor, "resume", &format!("job ids continue after {last_job_id}"))
}

/// The Parquet files that hold each current row once: for each part, its jobs file and its steps file.
pub fn files(site: &Site) -> Result<Vec<[PathBuf; 2]>> {
    recent::flush(site)?;
    Ok(catalogue::parts(&site.db()?, LIVE)?
        .iter()
        .map(|part| Side::BOTH.map(|side| part.path(&site.directory, side)))
        .collect())
}
