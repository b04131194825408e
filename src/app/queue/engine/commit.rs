//! Saving a turn. A job's end, its leaving the queue, its record and its mail are one transaction.

use std::collections::BTreeSet;

use super::super::{letters, records, saved};
use super::{Engine, Unsaved};
use crate::db::audit::{self, Actor};
use crate::model::{Bytes, Field, JobNumber, Period, Record, Result, Seconds, State};
use crate::runner::messages::StepReport;
use crate::runner::spool::RunName;
use crate::scheduler::{Effect, Job};
use crate::{db, mail, store};

/// How often the service notes that it is alive, which is when jobs are taken to have ended if the machine fails.
const HEARTBEAT: Seconds = Seconds::MINUTE;

impl Unsaved {
    /// Each job that ended, as it ended, with its steps.
    fn finished(&self) -> impl Iterator<Item = (&Job, &[StepReport])> {
        self.effects.iter().filter_map(|effect| {
            let Effect::Finished(job) = effect else { return None };
            let report = self.reports.iter().find(|(run, _)| *run == RunName::of(job));
            Some((job.as_ref(), report.map_or(&[][..], |(_, report)| &report.steps)))
        })
    }

    /// The memory of each job whose run says how much it needs.
    fn peaks(&self) -> impl Iterator<Item = (&Job, Bytes)> {
        let telling = self.finished().filter(|(job, _)| matches!(job.state(), State::Completed | State::OutOfMemory));
        telling
            .filter_map(|(job, steps)| Some((job, steps.iter().map(records::peak_of).max().filter(|peak| peak.0 > 0)?)))
    }
}

impl Engine {
    /// Gives back what it saved.
    pub(super) fn commit(&mut self) -> Result<Unsaved> {
        self.collect_effects();
        let unsaved = std::mem::take(&mut self.unsaved);
        let submitted = unsaved.submissions.keys().flat_map(|number| self.core.members_of(&(*number).into()));
        let changed: BTreeSet<JobNumber> = submitted.chain(unsaved.effects.iter().map(Effect::number)).collect();
        let (rows, post) = (self.rows(&unsaved, &changed), self.post(&unsaved));
        let (core, now) = (&self.core, self.core.now());
        let beat =
            now - self.state.alive_at >= HEARTBEAT && (core.running().next().is_some() || self.state.alive_at.0 == 0);
        if changed.is_empty() && post.is_empty() && unsaved.audit.is_empty() && !beat {
            return Ok(unsaved);
        }
        (self.state.alive_at, self.state.closures) = (now, core.closures().clone());
        db::write(&mut self.db, |db| {
            for (number, (payload, _)) in &unsaved.submissions {
                payload.iter().try_for_each(|payload| saved::put_payload(db, *number, payload))?;
            }
            for number in changed {
                core.job(number).map_or_else(|| saved::forget_job(db, number), |job| saved::put_job(db, job))?;
            }
            for (job, peak) in unsaved.peaks().filter(|_| core.policy().cluster.queue.oversize.is_some()) {
                saved::raise_peak(db, &job.spec, peak)?;
            }
            for (user, action, detail) in &unsaved.audit {
                audit::record(db, Actor { user, now }, action, detail)?;
            }
            post.iter().try_for_each(|message| mail::post(db, now, message).map(drop))?;
            store::recent::append(db, &rows)?;
            saved::put_state(db, &self.state)
        })?;
        Ok(unsaved)
    }

    fn rows(&self, unsaved: &Unsaved, changed: &BTreeSet<JobNumber>) -> Vec<Record> {
        let (core, cluster) = (&self.core, &self.core.policy().cluster.name);
        let finished = unsaved.finished();
        let mut rows: Vec<Record> = finished
            .flat_map(|(job, steps)| records::finished_rows(cluster, job, core.requested_by(job.number), steps))
            .collect();
        for job in changed.iter().filter_map(|number| core.job(*number)).filter(|job| job.outcome.is_none()) {
            let requested = core.requested_by(job.number);
            // An array's waiting tasks share one row until they start, and its last task speaks for them.
            if job.task.is_none() || job.run.is_some() || job.restarts > 0 {
                rows.push(records::live_row(cluster, job, requested, core.now()));
            }
            if job.task.is_some_and(|task| task.array == job.number) && job.restarts == 0 {
                rows.push(records::array_row(cluster, job, requested, core.now()));
            }
        }
        for row in rows.iter_mut().filter(|row| !row.is_step()) {
            if let Some((_, line)) = unsaved.submissions.get(&row.job_number()) {
                row.set_text(Field::SubmitLine, line);
            }
        }
        rows
    }

    fn post(&mut self, unsaved: &Unsaved) -> Vec<mail::Message> {
        let (core, zone) = (&self.core, self.site.settings.timezone);
        let passed = Period { start: std::mem::replace(&mut self.mailed_until, core.now()), end: core.now() };
        let running = core.running().take_while(|_| passed.start < passed.end);
        let news = unsaved.effects.iter().filter_map(|effect| match effect {
            Effect::Start(number) => letters::on_start(core.job(*number)?, zone),
            Effect::Warn(number) => letters::on_notice(core, core.job(*number)?, zone),
            Effect::Finished(job) => letters::on_end(core, job),
            _ => None,
        });
        running.flat_map(|job| letters::on_time_used(job, passed)).chain(news).collect()
    }
}
