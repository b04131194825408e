//! Telling the runner what a saved turn decided.

use super::super::{letters, saved};
use super::{Engine, Unsaved};
use crate::model::Result;
use crate::runner::environment::Allocation;
use crate::runner::files::batch_files;
use crate::runner::messages::{Batch, Identity, Instruction, Launch, Order};
use crate::runner::spool::RunName;
use crate::scheduler::job::Reach;
use crate::scheduler::{Effect, Job};

impl Engine {
    pub(super) fn carry_out(&mut self, done: Unsaved) -> Result<()> {
        for effect in &done.effects {
            let Some((job, run)) = self.core.job(effect.number()).and_then(|job| Some((job, job.live_run()?))) else {
                continue;
            };
            let orders = match effect {
                Effect::Start(_) => {
                    match self.launch(job) {
                        Ok(launch) => self.runner.send(Instruction::Launch(Box::new(launch)))?,
                        // The next probe finds no supervisor, and ends the job.
                        Err(error) => tracing::error!("job {} could not be started: {error}", job.id()),
                    }
                    continue;
                }
                Effect::Stop(_) => [run.stopping.map(|stopping| Order::Stop(stopping.state)), None],
                Effect::Warn(_) => {
                    let warning = letters::on_notice(&self.core, job, self.site.settings.timezone);
                    let signal = run.notice.and_then(|notice| notice.signal);
                    [
                        warning.map(|warning| Order::Note(warning.body)),
                        signal.map(|signal| Order::Signal(signal, Reach::Everything)),
                    ]
                }
                Effect::Changed(_) => [Some(Order::Limit(run.limit)), None],
                Effect::Finished(_) | Effect::Forgotten(_) => continue,
            };
            orders
                .into_iter()
                .flatten()
                .try_for_each(|order| self.runner.send(Instruction::Order(RunName::of(job), order)))?;
        }
        done.orders.into_iter().try_for_each(|(run, order)| self.runner.send(Instruction::Order(run, order)))?;
        done.reports.iter().for_each(|(run, _)| self.runner.spool.forget(*run));
        Ok(())
    }

    fn launch(&self, job: &Job) -> Result<Launch> {
        let (spec, view) = (&job.spec, self.core.view(job.number, false).unwrap_or_default());
        let shares = job.run.as_ref().map(|run| run.shares.clone()).unwrap_or_default();
        let allocation = Allocation::new(&view, shares, &self.core.policy().cluster, &self.site.directory);
        let batch =
            (!spec.interactive).then(|| saved::payload(&self.db, job.submission())).transpose()?.map(|payload| {
                let [stdin, stdout, stderr] = batch_files(job, &allocation.names, allocation.first_node());
                // What an earlier run wrote, such as why it was requeued, is kept.
                Batch {
                    payload,
                    directory: spec.directory.clone(),
                    stdin,
                    stdout,
                    stderr,
                    append: spec.append || job.restarts > 0,
                }
            });
        let owner = Identity { uid: spec.uid, gid: spec.gid };
        Ok(Launch { run: RunName::of(job), owner, allocation, limit: view.limit(), early_signal: spec.signal, batch })
    }
}
