//! `coreyear slurm`. These run Slurm's commands in the process that handles them.

use serde::{Deserialize, Serialize};

use super::{Link, reconcile, steer};
use crate::app::{App, Reply, Sink};
use crate::model::{Error, Result, Timestamp};
use crate::site::slurm_link::Mode;
use crate::site::{Power, Role};
use crate::slurm::{Slurm, changes};

#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum SlurmRequest {
    /// Read the tree and the latest records once, and whatever of the history is still missing. The service does this by itself
    Sync,
    /// Show what a mode would change now, and what running work would be lost. It changes nothing
    Plan {
        /// [default: the one in the settings, or prioritize]
        #[arg(long, value_enum)]
        mode: Option<Mode>,
    },
    /// List what has been changed in Slurm, each with its old value
    Changes,
    /// Put back every change that still holds
    Revert,
    #[command(skip)]
    Reconcile([Option<Timestamp>; 2]),
}

impl SlurmRequest {
    pub fn needs(&self) -> (Role, Power) {
        if matches!(self, Self::Sync | Self::Revert) {
            (Role::Staff, Power::Change)
        } else {
            (Role::Analyst, Power::Read)
        }
    }
}

impl App {
    pub(in crate::app) fn slurm_request(&self, request: SlurmRequest, reply: Sink<'_>) -> Result<()> {
        let (settings, link, zone, mut db) =
            (self.link_settings()?, Link::default(), self.site.settings.timezone, self.site.db()?);
        let (slurm, cluster) = (Slurm::new(settings), &self.site.settings.clusters[0]);
        match request {
            SlurmRequest::Changes => reply(Reply::Table(changes::log(&db, zone)?)),
            SlurmRequest::Sync => {
                if link.look(self)?.config.hides_private_data() {
                    let note = "note: this Slurm does not tell the PrivateData of slurmdbd.conf; list it in slurm.private_data";
                    reply(Reply::Note(note.to_owned()))?;
                }
                let (mut reached, progress) = (link.poll_records(self)?, indicatif::ProgressBar::new_spinner());
                while let Some(time) = reached {
                    progress.set_message(format!("the history is loaded back to {}", zone.date(time)));
                    let began = std::time::Instant::now();
                    reached = link.more_history(self)?;
                    // slurmdbd has the rest of the cluster to serve.
                    std::thread::sleep(began.elapsed() / 4);
                }
                progress.finish_and_clear();
                let jobs = self.gauges()?.first().map_or(0, |gauge| gauge.value);
                reply(Reply::Note(format!("In step with {}. Runs in the store: {jobs}.", cluster.name)))
            }
            SlurmRequest::Reconcile(period) => {
                link.poll_records(self)?;
                let table = reconcile::table(self, &db, &slurm, &link.config(self)?, period)?;
                let (all, agreeing) =
                    (table.rows.len(), table.rows.iter().filter(|row| row.contains(&true.into())).count());
                reply(Reply::Table(table))
                    .and_then(|()| reply(Reply::Note(format!("{agreeing} of {all} figures agree."))))
            }
            SlurmRequest::Plan { mode } => {
                link.poll_records(self)?;
                let (mode, picture) = (mode.unwrap_or(settings.mode.max(Mode::Prioritize)), link.look(self)?);
                let plan = Link::plan(self, &db, &picture, mode, &Default::default())?;
                let all = [plan.on_tree, plan.on_jobs, plan.decisions.changes, plan.decisions.warned].concat();
                reply(Reply::Table(changes::table(&all, zone)))?;
                let victims = all.iter().filter(|change| change.lever == changes::Lever::Requeue).count();
                reply(Reply::Note(format!(
                    "Nothing was changed. The mode would make {} changes, and requeue {victims} running jobs after their warnings.",
                    all.len()
                )))?;
                slurm
                    .check_operator(&picture.config, "that mode")
                    .or_else(|lack| reply(Reply::Note(format!("note: {lack}"))))
            }
            SlurmRequest::Revert if settings.mode != Mode::Observe => Err(Error::input(
                "the service would make the changes again",
                "set slurm.mode to \"observe\", send the service SIGHUP, and then revert",
            )),
            SlurmRequest::Revert => {
                link.sync_tree(self)?;
                let picture = link.look(self)?;
                Link::forget_the_past(&mut db, &picture)?;
                let plan = Link::plan(self, &db, &picture, Mode::Observe, &Default::default())?;
                let on_tree = steer::tree_changes(&self.site, &db, cluster, &picture, &changes::in_force(&db)?, false)?;
                let all = [plan.decisions.changes, plan.on_jobs, on_tree].concat();
                if !all.is_empty() {
                    slurm.check_operator(&picture.config, "putting changes back")?;
                }
                slurm.apply(&mut db, &cluster.name, &all, self.clock.now()).and_then(|()| link.sync_tree(self))?;
                reply(Reply::Table(changes::table(&all, zone)))?;
                let left = changes::in_force(&db)?.keys().filter(|(lever, _)| !lever.is_on_job()).count();
                let note = format!(
                    "Changes left as they are: {left}. Someone else has changed them since, or the association has jobs."
                );
                if left == 0 { Ok(()) } else { reply(Reply::Note(note)) }
            }
        }
    }
}
