//! The link to a real Slurm: keeping in step with it, answering for its queue, and steering it.

mod answers;
mod enforce;
mod model;
mod picture;
mod reconcile;
mod requests;
mod steer;
mod sync;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use requests::SlurmRequest;

use self::picture::Picture;
use super::App;
use crate::db::{self, Connection, marks};
use crate::model::{Error, JobNumber, Phase, Result, Seconds, State, Timestamp};
use crate::site::scheduling::CpuOnlyJobs;
use crate::site::slurm_link::{Mode, SlurmLink};
use crate::slurm::changes::{self, Change, Lever};
use crate::slurm::config::Config;
use crate::slurm::{Slurm, records};
use crate::{mail, store};

/// Records that are older than this many polls, and a minute, are too stale to steer by.
const STALE_AFTER_POLLS: i64 = 3;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Link {
    picture: Mutex<Option<Arc<Picture>>>,
    /// With when it was read.
    config: Mutex<Option<(Config, std::time::Instant)>>,
    touched: Mutex<HashMap<u32, answers::Touch>>,
    /// When idle jobs were cancelled, within the last polling interval.
    cancelled: Mutex<Vec<Timestamp>>,
    synced: Mutex<sync::Progress>,
    /// Held while changes are decided and sent.
    steering: Mutex<Steering>,
}

#[derive(Default)]
struct Steering {
    memory: enforce::Memory,
    has_stopped: bool,
}

/// What a mode would do now.
#[derive(Default)]
struct Plan {
    on_jobs: Vec<Change>,
    on_tree: Vec<Change>,
    decisions: enforce::Decisions,
}

impl App {
    fn link_settings(&self) -> Result<&SlurmLink> {
        let unlinked = || {
            Error::input(
                "this directory is not linked to a Slurm",
                "make one with `coreyear init --from-slurm`, or add [cluster.slurm] to the first cluster",
            )
        };
        self.site.settings.clusters[0].slurm.as_ref().ok_or_else(unlinked)
    }

    /// Whether Slurm keeps this kind of data, as `PrivateData` names it, from other users.
    pub(super) fn is_private(&self, kind: &str) -> bool {
        let live = self
            .link
            .as_ref()
            .and_then(|link| Some(locked(&link.config).as_ref()?.0.private_data.iter().any(|private| private == kind)));
        live.unwrap_or_else(|| {
            self.link_settings().is_ok_and(|settings| settings.private_data.iter().any(|private| private == kind))
        })
    }
}

impl Link {
    fn config(&self, app: &App) -> Result<Config> {
        let settings = app.link_settings()?;
        if let Some((config, _)) =
            locked(&self.config).as_ref().filter(|(_, read)| (read.elapsed().as_secs() as i64) < settings.tree_poll.0)
        {
            return Ok(config.clone());
        }
        let (mut config, own) = (Slurm::new(settings).config()?, &app.site.settings.clusters[0].name);
        if let Some((before, _)) = locked(&self.config).as_ref().filter(|_| !config.has_slurmdbd_answered) {
            let all: BTreeSet<&String> = before.private_data.iter().chain(&config.private_data).collect();
            config.private_data = all.into_iter().cloned().collect();
        }
        if config.cluster.name != *own {
            return Err(Error::input(
                format!("Slurm's commands here are for the cluster {}, not {own}", config.cluster.name),
                "check $SLURM_CONF and slurm.bin",
            ));
        }
        *locked(&self.config) = Some((config.clone(), std::time::Instant::now()));
        Ok(config)
    }

    /// Asks Slurm for its queue and nodes.
    fn look(&self, app: &App) -> Result<Arc<Picture>> {
        let (began, slurm) = (std::time::Instant::now(), Slurm::new(app.link_settings()?));
        let picture = Picture::take(&slurm, &app.site.settings.clusters[0], self.config(app)?, app.clock.now())?;
        let picture = Arc::new(Picture { began: Some(began), ..picture });
        // A slow look must not undo a later one, which may have been for someone's new job.
        let mut latest = locked(&self.picture);
        if latest.as_ref().is_none_or(|latest| latest.began < picture.began) {
            *latest = Some(picture.clone());
        }
        drop(latest);
        locked(&self.touched).retain(|_, touch| touch.outlasts(began));
        Ok(picture)
    }

    fn plan(app: &App, db: &Connection, picture: &Picture, mode: Mode, memory: &enforce::Memory) -> Result<Plan> {
        let (settings, held, is_on) = (app.link_settings()?, changes::in_force(db)?, mode >= Mode::Prioritize);
        if is_on && !picture.config.is_multifactor {
            return Err(Error::input(
                "site factors need PriorityType=priority/multifactor, and Slurm has another",
                "change slurm.conf, or set slurm.mode to \"observe\"",
            ));
        }
        let favours_gpus = picture.cluster.partitions.iter().any(|one| one.cpu_only_jobs != CpuOnlyJobs::Equal);
        if is_on && favours_gpus && !picture.config.counts_gpus {
            return Err(Error::input(
                "Slurm does not count jobs' GPUs, so the rule for CPU-only jobs would fall on all of them",
                "add gres/gpu to AccountingStorageTRES in slurm.conf, or set cpu_only_jobs to \"equal\"",
            ));
        }
        let mut plan =
            Plan { on_jobs: steer::site_factors(&app.site, db, picture, settings, &held, is_on)?, ..Plan::default() };
        if is_on {
            plan.on_tree = steer::tree_changes(&app.site, db, &app.site.settings.clusters[0], picture, &held, true)?;
        }
        if mode == Mode::Enforce {
            let spent = super::allocations::budgets(&app.site, db, picture.taken)?
                .into_iter()
                .filter_map(|(account, reason)| Some((account, reason?)));
            plan.decisions =
                enforce::decide(picture, settings, &held, spent.collect(), memory, app.site.settings.timezone);
        } else {
            plan.decisions.changes = enforce::releases(picture, &held, |_| true);
        }
        Ok(plan)
    }

    /// The levers on jobs that have ended, or whose time has passed, hold no longer.
    fn forget_the_past(db: &mut Connection, picture: &Picture) -> Result<()> {
        let live: HashSet<String> = picture
            .rows
            .iter()
            .filter(|row| row.state().phase() != Phase::Finished)
            .map(|row| row.submission().to_string())
            .collect();
        let is_past = |((lever, target), own): &((Lever, String), changes::Held)| {
            let has_lapsed =
                *lever == Lever::StartTime && own.ours[0].parse().is_ok_and(|until: i64| until < picture.taken.0);
            lever.is_on_job() && (has_lapsed || !live.contains(target.split('_').next().unwrap_or_default()))
        };
        let past: Vec<_> = changes::in_force(db)?.into_iter().filter(is_past).collect();
        if past.is_empty() {
            Ok(())
        } else {
            db::write(db, |db| {
                past.iter().try_for_each(|((lever, target), _)| changes::let_go(db, *lever, target, picture.taken))
            })
        }
    }

    fn check_fresh(app: &App, db: &Connection) -> Result<()> {
        let age = marks::get(db, records::IN_STEP)?.map(|time| app.clock.now() - time);
        match age.is_some_and(|age| {
            age <= app.link_settings().map_or(Seconds(0), |settings| settings.poll * STALE_AFTER_POLLS)
                + Seconds::MINUTE
        }) && !store::paused(db)?
        {
            true => Ok(()),
            false => Err(Error::input(
                "steering is suspended: the records are not in step with slurmdbd, or the directory is paused",
                "it resumes when they are",
            )),
        }
    }

    /// One round: looks at the queue, and sends what the mode calls for.
    pub fn poll_queue(&self, app: &App) -> Result<()> {
        let mut steering = locked(&self.steering);
        if steering.has_stopped {
            return Ok(());
        }
        // Warnings that were given before a break in our view begin again after it.
        let memory = std::mem::take(&mut steering.memory);
        let (settings, picture, mut db) = (app.link_settings()?, self.look(app)?, app.site.db()?);
        let (slurm, cluster, now) = (Slurm::new(settings), &picture.cluster.name, app.clock.now());
        Self::forget_the_past(&mut db, &picture)?;
        if settings.mode > Mode::Observe {
            Self::check_fresh(app, &db)?;
            // Shares that lack part of the history would be wrong.
            if !locked(&self.synced).has_history {
                return Ok(());
            }
        }
        let mut plan = Self::plan(app, &db, &picture, settings.mode, &memory)?;
        // The tree is read seldom, and what an administrator has set since must be seen before it is replaced.
        if !plan.on_tree.is_empty() {
            self.sync_tree(app)?;
            let now = Picture { taken: app.clock.now(), ..Picture::default() };
            let (own, held) = (&app.site.settings.clusters[0], changes::in_force(&db)?);
            plan.on_tree = steer::tree_changes(&app.site, &db, own, &now, &held, true)?;
        }
        let Plan { on_jobs, on_tree, decisions } = plan;
        let room = settings.updates_per_poll.saturating_sub(decisions.changes.len());
        let changes_tree = !on_tree.is_empty();
        let all: Vec<Change> = decisions
            .changes
            .into_iter()
            .chain(on_tree.into_iter().take(sync::TREE_CHANGES_PER_POLL))
            .chain(on_jobs.into_iter().take(room))
            .collect();
        if !all.is_empty() || !decisions.mail.is_empty() {
            slurm.check_operator(&picture.config, "changing priorities")?;
        }
        decisions.mail.iter().try_for_each(|message| mail::post(&db, now, message).map(drop))?;
        steering.memory = decisions.memory;
        let applied = slurm.apply(&mut db, cluster, &all, now);
        if changes_tree {
            self.sync_tree(app)?;
        }
        applied
    }

    /// Clears our site factors, and lets go of the jobs that we have put off.
    pub fn stop(&self, app: &App) -> Result<()> {
        let (mut steering, mut db) = (locked(&self.steering), app.site.db()?);
        steering.has_stopped = true;
        if !changes::in_force(&db)?.keys().any(|(lever, _)| lever.is_on_job()) {
            return Ok(());
        }
        let picture = self.look(app)?;
        let plan = Self::plan(app, &db, &picture, Mode::Observe, &steering.memory)?;
        Slurm::new(app.link_settings()?).apply(
            &mut db,
            &picture.cluster.name,
            &[plan.decisions.changes, plan.on_jobs].concat(),
            app.clock.now(),
        )
    }

    /// Only in `enforce`, with fresh records.
    pub(super) fn cancel_idle(&self, app: &App, number: JobNumber) -> Result<()> {
        let (settings, mut db, picture) = (app.link_settings()?, app.site.db()?, self.current(app)?);
        Self::check_fresh(app, &db)?;
        let row = picture
            .rows
            .iter()
            .find(|row| row.number() == number && row.state() == State::Running)
            .filter(|_| settings.mode == Mode::Enforce);
        let row = row.ok_or_else(|| {
            Error::input(
                format!("job {number} was not cancelled"),
                "that needs it to be running, and slurm.mode to be \"enforce\"",
            )
        })?;
        let mut cancelled = locked(&self.cancelled);
        cancelled.retain(|then| app.clock.now() - *then < settings.poll);
        if cancelled.len() >= settings.victims_per_poll {
            return Err(Error::input(
                format!("job {number} was not cancelled yet"),
                "slurm.victims_per_poll limits that",
            ));
        }
        cancelled.push(app.clock.now());
        drop(cancelled);
        let change =
            Change::new(Lever::Cancel, row.id(), "running", "cancelled", "its GPUs stayed idle after two warnings");
        Slurm::new(settings).apply(&mut db, &picture.cluster.name, &[change], app.clock.now())
    }
}
