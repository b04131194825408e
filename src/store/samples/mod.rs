//! Telemetry in Parquet: its catalogue, and reading it a day and a range of nodes at a time.

pub(super) mod file;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rusqlite::params;

pub(super) use write::write_new;
pub use write::{Retention, append, store, tidy};

use super::Snapshot;
use crate::db::{self, Connection};
use crate::model::samples::{Subject, Track, merged};
use crate::model::{Period, Result, Seconds, Timestamp};

#[derive(Clone, Debug)]
pub(super) struct SampleFile {
    pub name: String,
    pub subject: Subject,
    pub cluster: String,
    first: Timestamp,
    last: Timestamp,
    first_node: String,
    last_node: String,
    points: i64,
    hash: i64,
    import: Option<i64>,
    thinned: bool,
}

pub(super) fn directory(site: &Path) -> PathBuf {
    site.join("store/samples")
}

fn subject_numbered(number: u8) -> Subject {
    Subject::ALL[usize::from(number) % Subject::ALL.len()]
}

fn day_of(time: Timestamp) -> i64 {
    time.0.div_euclid(Seconds::DAY.0)
}

/// Pieces of about `points` points, which never part the tracks of one node.
fn in_pieces(tracks: &[Track], points: usize) -> Vec<&[Track]> {
    let mut held = 0;
    let together = |before: &Track, next: &Track| {
        held += before.points.len();
        let stays = held < points || before.origin.node == next.origin.node;
        held *= usize::from(stays);
        stays
    };
    tracks.chunk_by(together).collect()
}

impl SampleFile {
    /// The live files that meet a condition, in order of day and node.
    pub fn select(db: &Connection, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT * FROM sample_files WHERE retired IS NULL AND {condition}
             ORDER BY cluster, subject, first_time / 86400, first_node"
        );
        db::rows(db, &sql, parameters, |row| {
            Ok(Self {
                name: row.get(0)?,
                subject: subject_numbered(row.get(1)?),
                cluster: row.get(2)?,
                first: row.get(3)?,
                last: row.get(4)?,
                first_node: row.get(5)?,
                last_node: row.get(6)?,
                points: row.get(7)?,
                hash: row.get(8)?,
                import: row.get(9)?,
                thinned: row.get(10)?,
            })
        })
    }

    fn insert(&self, db: &Connection) -> Result<()> {
        let Self { name, subject, cluster, first, last, first_node, last_node, points, hash, import, thinned } = self;
        let subject = *subject as u8;
        let row = params![name, subject, cluster, first, last, first_node, last_node, points, hash, import, thinned];
        let sql = "INSERT INTO sample_files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)";
        Ok(db.prepare_cached(sql)?.execute(row).map(drop)?)
    }

    fn meeting(db: &Connection, cluster: &str, subject: Subject, period: Period) -> Result<Vec<Self>> {
        let condition = "cluster = ? AND subject = ? AND last_time >= ? AND first_time < ?";
        Self::select(db, condition, params![cluster, subject as u8, period.start, period.end])
    }

    pub fn path(&self, site: &Path) -> PathBuf {
        directory(site).join(format!("{}.parquet", self.name))
    }

    pub fn read(&self, site: &Path) -> Result<Vec<u8>> {
        super::part::read_checked(&self.path(site), self.hash)
    }

    fn may_have(&self, nodes: &BTreeSet<String>) -> bool {
        nodes.range::<String, _>(&self.first_node..=&self.last_node).next().is_some()
    }

    fn tracks(&self, site: &Path, nodes: Option<&BTreeSet<String>>) -> Result<Vec<Track>> {
        let mut tracks = Vec::new();
        for batch in file::batches(self.read(site)?, nodes)? {
            tracks.extend(file::tracks(self.subject, &batch?)?);
        }
        tracks.retain(|track| nodes.is_none_or(|nodes| nodes.contains(&track.origin.node)));
        Ok(tracks)
    }
}

/// Files of one day whose ranges of nodes overlap, so that no other has samples of the same node and day.
fn overlapping(files: &[SampleFile]) -> Vec<&[SampleFile]> {
    let mut reach = String::new();
    let together = |before: &SampleFile, next: &SampleFile| {
        reach = std::mem::take(&mut reach).max(before.last_node.clone());
        let same_day = (&before.cluster, before.subject, day_of(before.first))
            == (&next.cluster, next.subject, day_of(next.first));
        let stays = same_day && next.first_node <= reach;
        if !stays {
            reach.clear();
        }
        stays
    };
    files.chunk_by(together).collect()
}

fn read_all(site: &Path, files: &[SampleFile], nodes: Option<&BTreeSet<String>>) -> Result<Vec<Track>> {
    let tracks: Vec<Vec<Track>> = files.par_iter().map(|file| file.tracks(site, nodes)).collect::<Result<_>>()?;
    Ok(tracks.into_iter().flatten().collect())
}

/// The tracks that are not yet in files, each with its cluster; and the id of the last.
pub(super) fn recent(
    db: &Connection,
    wanted: impl Fn(Subject, &str, &str) -> bool,
) -> Result<(Vec<(String, Track)>, i64)> {
    let mut query = db.prepare("SELECT id, subject, cluster, node, track FROM recent_samples ORDER BY id")?;
    let (mut rows, mut tracks, mut last) = (query.query([])?, Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (subject, cluster) = (subject_numbered(row.get(1)?), row.get::<_, String>(2)?);
        last = row.get(0)?;
        if wanted(subject, &cluster, &row.get::<_, String>(3)?) {
            tracks.push((cluster, serde_json::from_str(&row.get::<_, String>(4)?)?));
        }
    }
    Ok((tracks, last))
}

/// Each track cut at UTC midnights, by day.
fn by_day(tracks: impl IntoIterator<Item = Track>) -> BTreeMap<i64, Vec<Track>> {
    let mut days = BTreeMap::<i64, Vec<Track>>::new();
    for Track { origin, mut points } in merged(tracks.into_iter().collect()) {
        while let Some(day) = points.last().map(|point| day_of(point.time)) {
            let from = points.partition_point(|point| day_of(point.time) < day);
            let points = if from == 0 { std::mem::take(&mut points) } else { points.split_off(from) };
            days.entry(day).or_default().push(Track { origin: origin.clone(), points });
        }
    }
    days
}

/// Which samples to read.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub cluster: &'a str,
    pub subject: Subject,
    pub period: Period,
    pub nodes: Option<&'a BTreeSet<String>>,
}

impl Snapshot {
    /// Sums up the tracks piece by piece on every core, and hands the sums over in order of day. A piece has all of a
    /// node's samples of one day, some of which may lie outside the period. The caller decides who may see them.
    pub fn samples<T: Send>(
        &self,
        db: &Connection,
        Wanted { cluster, subject, period, nodes }: Wanted<'_>,
        sum_up: impl Fn(Vec<Track>) -> Result<T> + Sync,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let reading = db.is_autocommit().then(|| db.unchecked_transaction()).transpose()?;
        let mut files = SampleFile::meeting(db, cluster, subject, period)?;
        let is_wanted = |kind, name: &str, node: &str| {
            (kind, name) == (subject, cluster) && nodes.is_none_or(|nodes| nodes.contains(node))
        };
        let mut waiting = by_day(recent(db, is_wanted)?.0.into_iter().map(|(_, track)| track));
        drop(reading);
        files.retain(|file| nodes.is_none_or(|nodes| file.may_have(nodes)));
        let mut pieces: Vec<(i64, &[SampleFile], Vec<Track>)> = Vec::new();
        for files in overlapping(&files) {
            let covers = |track: &mut Track| {
                files.iter().any(|file| (&file.first_node..=&file.last_node).contains(&&track.origin.node))
            };
            let day = day_of(files[0].first);
            pieces.push((
                day,
                files,
                waiting.get_mut(&day).map(|tracks| tracks.extract_if(.., covers).collect()).unwrap_or_default(),
            ));
        }
        pieces.extend(waiting.into_iter().map(|(day, tracks)| (day, &[][..], tracks)));
        pieces.sort_by_key(|(day, ..)| *day);
        for batch in pieces.chunks_mut(4 * rayon::current_num_threads()) {
            let sums = batch.par_iter_mut().map(|(_, files, waiting)| {
                let mut tracks = read_all(&self.site.directory, files, nodes)?;
                tracks.append(waiting);
                sum_up(merged(tracks))
            });
            sums.collect::<Result<Vec<T>>>()?.into_iter().for_each(&mut take);
        }
        Ok(())
    }

    /// Whole tracks, cut to the period.
    pub fn tracks(
        &self,
        db: &Connection,
        wanted: Wanted<'_>,
        keep: impl Fn(&Track) -> bool + Sync,
    ) -> Result<Vec<Track>> {
        let cut = |track: Track| Track { points: track.within(wanted.period).to_vec(), origin: track.origin };
        let mut all = Vec::new();
        let kept = |tracks: Vec<Track>| Ok(tracks.into_iter().filter(&keep).map(cut).collect::<Vec<_>>());
        self.samples(db, wanted, kept, |tracks| all.extend(tracks))?;
        Ok(merged(all))
    }
}

/// From the first sample of the cluster to its last. Those not yet in files are taken to be of any time.
pub fn span(db: &Connection, cluster: &str) -> Result<Option<Period>> {
    if db.prepare("SELECT 1 FROM recent_samples WHERE cluster = ?")?.exists([cluster])? {
        return Ok(Some(Period::ALWAYS));
    }
    let sql = "SELECT min(first_time), max(last_time) + 1 FROM sample_files WHERE cluster = ? AND retired IS NULL";
    let (start, end): (Option<Timestamp>, Option<Timestamp>) =
        db.query_row(sql, [cluster], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(start.zip(end).map(|(start, end)| Period { start, end }))
}

/// The time of the newest sample in a file.
pub fn newest(db: &Connection) -> Result<Option<Timestamp>> {
    Ok(db.query_row("SELECT max(last_time) FROM sample_files WHERE retired IS NULL", [], |row| row.get(0))?)
}
