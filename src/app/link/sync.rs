//! Keeping the store and the account tree in step with slurmdbd.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::time::Instant;

use super::{Link, locked};
use crate::app::App;
use crate::db::audit::Actor;
use crate::db::marks;
use crate::model::{Field, FieldSet, Period, Phase, Result, Seconds, Timestamp};
use crate::site::Scope;
use crate::slurm::Slurm;
use crate::slurm::records::{Choice, IN_STEP, Loader, narrowed};
use crate::store::Snapshot;

/// Each is a command of its own.
pub const TREE_CHANGES_PER_POLL: usize = 50;
/// For clocks that differ, and records that are on their way.
const OVERLAP: Seconds = Seconds(300);
/// Once an hour the last hours are read again, and once a day the last days, for what arrived later than that.
const SWEEPS: [(&str, Seconds, Seconds); 2] = [
    ("slurm hourly sweep", Seconds::HOUR, Seconds(3 * 3_600)),
    ("slurm daily sweep", Seconds::DAY, Seconds(3 * 86_400)),
];
const IDS_PER_POLL: usize = 1_000;

#[derive(Default)]
pub struct Progress {
    pub has_history: bool,
    slice: Option<Seconds>,
    /// When each job was last asked for by its id.
    asked: HashMap<i64, Timestamp>,
    tree_read: Option<Instant>,
    /// Of the qualities of service, the tree and the events, as they were last loaded.
    hashes: [u64; 3],
}

impl Link {
    pub(super) fn sync_tree(&self, app: &App) -> Result<()> {
        let (slurm, cluster, now) =
            (Slurm::new(app.link_settings()?), &app.site.settings.clusters[0].name, app.clock.now());
        let hash = |text: &str| xxhash_rust::xxh3::xxh3_64(text.as_bytes());
        let (uploads, events, known) = (slurm.accounts(cluster)?, slurm.events(cluster)?, locked(&self.synced).hashes);
        for (upload, _) in uploads.iter().zip(known).filter(|(upload, known)| hash(&upload.text) != *known) {
            app.import_accounts(&mut app.site.db()?, Actor { user: "slurm", now }, Some(cluster), upload, None)?;
        }
        if hash(&events) != known[2] {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(events.as_bytes())?;
            Loader { slurm: &slurm, site: &app.site, cluster, now }.commit(&[file], None, None)?;
        }
        let progress = &mut *locked(&self.synced);
        (progress.hashes, progress.tree_read) =
            ([&uploads[0].text, &uploads[1].text, &events].map(|text| hash(text)), Some(Instant::now()));
        Ok(())
    }

    /// The jobs that no window would bring: those that wait without being eligible, and those that the store leaves
    /// unfinished though they have left the queue. One that slurmdbd has lost the end of is asked for hourly.
    fn strays(&self, app: &App, now: Timestamp) -> Result<Vec<i64>> {
        let Some(picture) = locked(&self.picture).clone() else { return Ok(Vec::new()) };
        let live = picture.rows.iter().filter(|row| row.state().phase() != Phase::Finished);
        let mut unfinished = BTreeSet::new();
        for slice in Snapshot::open(&app.site, &app.site.db()?, Scope::Everything)?
            .slices(&picture.cluster.name, Period::ALWAYS)
            .into_iter()
            .filter(|slice| slice.part.unfinished > 0)
        {
            slice.each_job(
                FieldSet::of(&[Field::JobNumber, Field::State, Field::Start, Field::End, Field::OverBy]),
                |_, job| {
                    unfinished.extend(
                        (job.phase() != Phase::Finished && !job.has(Field::OverBy)).then_some(job.job_number().0),
                    );
                },
            )?;
        }
        let (queued, asked): (BTreeSet<i64>, _) =
            (live.map(|row| row.submission().0).collect(), &mut locked(&self.synced).asked);
        asked.retain(|id, time| now - *time < Seconds::HOUR && !queued.contains(id));
        Ok(queued
            .symmetric_difference(&unfinished)
            .filter(|id| !asked.contains_key(id))
            .take(IDS_PER_POLL)
            .copied()
            .collect())
    }

    /// Loads what has happened since the last time, and one more slice of the history. Gives how far back that has
    /// come, or `None` once it is all there.
    pub fn poll_records(&self, app: &App) -> Result<Option<Timestamp>> {
        let (settings, db, now) = (app.link_settings()?, app.site.db()?, app.clock.now());
        let (slurm, cluster) = (Slurm::new(settings), &app.site.settings.clusters[0].name);
        let loader = Loader { slurm: &slurm, site: &app.site, cluster, now };
        if locked(&self.synced).tree_read.is_none_or(|read| read.elapsed().as_secs() as i64 >= settings.tree_poll.0) {
            slurm.check_sees_all(&self.config(app)?)?;
            self.sync_tree(app)?;
        }
        loader.begin(&db)?;
        // While slurmctld still has records to hand over, the past is not complete, and must be read again.
        let (is_complete, mut from) =
            (slurm.backlog().is_none_or(|waiting| waiting == 0), marks::get(&db, IN_STEP)?.unwrap_or(now).min(now));
        let (strays, mut sweeps) = (self.strays(app, now)?, Vec::new());
        for (mark, every, back) in SWEEPS {
            let last = marks::get(&db, mark)?;
            from = from.min(if last.is_some_and(|last| now - last >= every) { now - back } else { now });
            sweeps.extend(last.is_none_or(|last| now - last >= every).then_some(mark));
        }
        let in_step = marks::get(&db, IN_STEP)?.unwrap_or_default();
        let (mut start, mut span) = (from, Seconds::DAY);
        while start <= now {
            let (end, is_last) = (now.min(start + span), start + span > now);
            let period =
                Period { start: start - OVERLAP, end: if is_last { app.clock.now() + Seconds(1) } else { end } };
            let choices = [
                Choice::Within(period),
                Choice::CancelledWithin(period),
                Choice::Ids(if is_last { &strays } else { &[] }),
            ];
            match loader.load(&choices, (is_complete && end > in_step).then_some((IN_STEP, end))) {
                Ok(_) => start = start + span,
                Err(error) => span = narrowed(end - start, error)?,
            }
        }
        sweeps.into_iter().try_for_each(|mark| marks::set(&db, mark, now))?;
        locked(&self.synced).asked.extend(strays.into_iter().filter(|_| is_complete).map(|id| (id, now)));
        self.more_history(app)
    }

    pub fn more_history(&self, app: &App) -> Result<Option<Timestamp>> {
        let (slurm, mut slice) = (Slurm::new(app.link_settings()?), locked(&self.synced).slice.unwrap_or(Seconds::DAY));
        let loader = Loader {
            slurm: &slurm,
            site: &app.site,
            cluster: &app.site.settings.clusters[0].name,
            now: app.clock.now(),
        };
        let reached = loader.more_history(&app.site.db()?, &mut slice)?;
        let progress = &mut *locked(&self.synced);
        (progress.slice, progress.has_history) = (Some(slice), reached.is_none());
        Ok(reached)
    }
}
