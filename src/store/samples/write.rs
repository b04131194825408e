//! How samples reach files, and how small and old files are rewritten. No sample is written twice.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use rayon::prelude::*;
use rusqlite::params;

use super::{SampleFile, by_day, day_of, directory, file, in_pieces, overlapping, read_all, recent};
use crate::db::Connection;
use crate::model::error::AtPath;
use crate::model::samples::{Point, Subject, Track, merged};
use crate::model::{Period, Result, Seconds, Timestamp};
use crate::site::Site;
use crate::site::directory::{private_directory, private_file, sync};
use crate::store::catalogue;
use crate::store::commit::Writer;

const FILE_POINTS: usize = 500_000;
/// This many small files of a day are joined without waiting for the day to end.
const SMALL_FILES: usize = 16;

/// Files that are on disk, and not yet in the catalogue.
#[derive(Default)]
pub struct Written {
    added: Vec<SampleFile>,
    replaced: Vec<String>,
    /// The imports that had some of the same samples.
    pub met: BTreeSet<i64>,
}

impl Written {
    /// Call it in the commit's transaction.
    pub fn record(&self, db: &Connection) -> Result<()> {
        self.added.iter().try_for_each(|file| file.insert(db))?;
        let (generation, sql) = (catalogue::generation(db)?, "UPDATE sample_files SET retired = ? WHERE name = ?");
        self.replaced
            .iter()
            .try_for_each(|name| Ok(db.prepare_cached(sql)?.execute(params![generation, name]).map(drop)?))
    }

    /// The tracks are merged, and of one subject and day.
    fn add(&mut self, site: &Site, cluster: &str, tracks: &[Track], import: Option<i64>, thinned: bool) -> Result<()> {
        let folder = directory(&site.directory);
        let write = |tracks: &[Track]| {
            let (head, tail, Period { start, end }) =
                (&tracks[0].origin, &tracks[tracks.len() - 1].origin, extent(tracks));
            let bytes = file::encode(head.subject, tracks)?;
            let file = SampleFile {
                name: format!("{}-{}-{:016x}", head.subject.name(), day_of(start), fastrand::u64(..)),
                subject: head.subject,
                cluster: cluster.to_owned(),
                first: start,
                last: end - Seconds(1),
                first_node: head.node.clone(),
                last_node: tail.node.clone(),
                points: tracks.iter().map(|track| track.points.len() as i64).sum(),
                hash: xxhash_rust::xxh3::xxh3_64(&bytes) as i64,
                import,
                thinned,
            };
            let path = file.path(&site.directory);
            private_directory(&folder)?;
            let mut out = private_file(&path)?;
            out.write_all(&bytes).and_then(|()| out.sync_all()).at_path(&path).map(|()| file)
        };
        self.added.extend(in_pieces(tracks, FILE_POINTS).into_par_iter().map(write).collect::<Result<Vec<_>>>()?);
        let folders = folder.ancestors().take(if tracks.is_empty() { 0 } else { 3 });
        folders.into_iter().try_for_each(sync)
    }
}

fn extent(tracks: &[Track]) -> Period {
    let times = || {
        tracks.iter().flat_map(|track| [track.points.first(), track.points.last()]).flatten().map(|point| point.time)
    };
    Period { start: times().min().unwrap_or_default(), end: times().max().unwrap_or_default() + Seconds(1) }
}

/// Says whether any was known. A thinned point stands for all that it reaches over.
fn drop_known(tracks: &mut [Track], stored: &[Track], thinned: bool) -> bool {
    let mut any = false;
    for old in stored {
        let Ok(place) = tracks.binary_search_by(|track| track.origin.cmp(&old.origin)) else { continue };
        let is_known = |new: &Point| {
            let next = old.points.get(old.points.partition_point(|point| point.time < new.time));
            next.is_some_and(|next| next.time == new.time || thinned && next.since() <= new.time)
        };
        any |= tracks[place].points.extract_if(.., |point| is_known(point)).count() > 0;
    }
    any
}

/// The caller holds the writer's turn.
pub fn write_new(site: &Site, db: &Connection, tracks: Vec<(String, Track)>, import: Option<i64>) -> Result<Written> {
    let (mut written, mut groups) = (Written::default(), BTreeMap::<(String, Subject), Vec<Track>>::new());
    tracks
        .into_iter()
        .for_each(|(cluster, track)| groups.entry((cluster, track.origin.subject)).or_default().push(track));
    for ((cluster, subject), tracks) in groups {
        for mut tracks in by_day(tracks).into_values() {
            let (nodes, period) = (tracks.iter().map(|track| track.origin.node.clone()).collect(), extent(&tracks));
            // A thinned point comes after the samples that it stands for.
            let whole_day = Period { end: period.end + Seconds::DAY, ..period };
            for file in SampleFile::meeting(db, &cluster, subject, whole_day)? {
                let may_repeat = file.may_have(&nodes) && (file.first < period.end || file.thinned);
                if may_repeat && drop_known(&mut tracks, &file.tracks(&site.directory, Some(&nodes))?, file.thinned) {
                    written.met.extend(file.import);
                }
            }
            tracks.retain(|track| !track.points.is_empty());
            written.add(site, &cluster, &tracks, import, false)?;
        }
    }
    Ok(written)
}

/// A small write, in the caller's transaction. It shows at once, and [`tidy`] moves it into a file.
pub fn append(db: &Connection, cluster: &str, tracks: &[Track]) -> Result<()> {
    let mut insert =
        db.prepare_cached("INSERT INTO recent_samples (subject, cluster, node, track) VALUES (?, ?, ?, ?)")?;
    for track in tracks {
        insert.execute(params![
            track.origin.subject as u8,
            cluster,
            track.origin.node,
            serde_json::to_string(track)?
        ])?;
    }
    Ok(())
}

/// A large write. `record` runs in its transaction.
pub fn store(
    site: &Site,
    cluster: &str,
    tracks: Vec<Track>,
    record: impl FnOnce(&Connection) -> Result<()>,
) -> Result<()> {
    let writer = Writer::wait_for_turn(site)?;
    let written =
        write_new(site, &writer.db, tracks.into_iter().map(|track| (cluster.to_owned(), track)).collect(), None)?;
    writer.commit_samples(|db| written.record(db).and_then(|()| record(db)))
}

pub struct Retention<'a> {
    pub now: Timestamp,
    pub thin_before: Timestamp,
    pub thin: &'a (dyn Fn(&[Point]) -> Result<Vec<Point>> + Sync),
    pub drop_before: Option<Timestamp>,
}

/// Moves waiting samples into files, joins small files, and thins or drops old ones.
pub fn tidy(site: &Site, retention: &Retention<'_>) -> Result<()> {
    let any = "SELECT 1 FROM recent_samples UNION ALL SELECT 1 FROM sample_files";
    if !site.db()?.prepare(any)?.exists([])? {
        return Ok(());
    }
    let writer = Writer::wait_for_turn(site)?;
    let (waiting, last) = recent(&writer.db, |_, _, _| true)?;
    if last > 0 {
        let written = write_new(site, &writer.db, waiting, None)?;
        let forget = |db: &Connection| Ok(db.execute("DELETE FROM recent_samples WHERE id <= ?", [last]).map(drop)?);
        writer.commit_samples(|db| written.record(db).and_then(|()| forget(db)))?;
    } else {
        drop(writer);
    }
    while rewrite_one(site, retention)? {}
    Ok(())
}

/// One day's files at a time, so that imports get their turn in between. Says whether it found any to rewrite.
fn rewrite_one(site: &Site, retention: &Retention<'_>) -> Result<bool> {
    let writer = Writer::wait_for_turn(site)?;
    let drop_day = retention.drop_before.map_or(i64::MIN, day_of);
    let mut files = SampleFile::select(&writer.db, "(NOT thinned OR last_time / 86400 < ?)", [drop_day])?;
    // An import's samples stay in files of their own, so that it can be undone.
    files.sort_by_key(|file| file.import);
    for group in files.chunk_by(|a, b| a.import == b.import).flat_map(overlapping) {
        let (day, mut written) = (day_of(group[0].first), Written::default());
        let (thinned, is_over) = (day < day_of(retention.thin_before), day + 1 < day_of(retention.now));
        let is_due =
            |file: &&SampleFile| thinned || is_over || day < drop_day || (file.points as usize) < FILE_POINTS / 4;
        let due: Vec<SampleFile> = group.iter().filter(is_due).cloned().collect();
        if !(thinned || day < drop_day || due.len() >= if is_over { 2 } else { SMALL_FILES }) {
            continue;
        }
        if day >= drop_day {
            let mut tracks = merged(read_all(&site.directory, &due, None)?);
            if thinned {
                tracks
                    .par_iter_mut()
                    .try_for_each(|track| (retention.thin)(&track.points).map(|points| track.points = points))?;
            }
            written.add(site, &due[0].cluster, &tracks, due[0].import, thinned)?;
        }
        written.replaced = due.into_iter().map(|file| file.name).collect();
        return writer.commit_samples(|db| written.record(db)).map(|()| true);
    }
    Ok(false)
}
