//! Cards that a running job is leaving idle: a warning, a second one, and, where the site has turned that on, its end.

use rusqlite::params;
use serde_json::json;

use super::digests::Digest;
use super::{Desk, is_left_alone};
use crate::db::{self, Connection};
use crate::efficiency::cost::Cost;
use crate::efficiency::survey::terms;
use crate::mail;
use crate::model::samples::Subject;
use crate::model::units::in_words;
use crate::model::{Field, FieldSet, Period, Phase, Record, Result, Seconds};
use crate::site::Cluster;
use crate::site::hardware::Inventory;
use crate::site::waste::Rule;
use crate::telemetry::matching::{Holding, Matcher};

pub const CANCELLED: i64 = 3;

pub struct IdleJob {
    pub cluster: String,
    pub job: Record,
    /// The stretch for which all of `cards` have been idle, up to the last sample.
    idle: Period,
    cards: usize,
}

impl Desk<'_> {
    fn idle_on(&self, cluster: &Cluster) -> Result<Vec<IdleJob>> {
        let (inventory, rules, mut jobs, mut holdings) =
            (Inventory::of(cluster), &cluster.waste, Vec::new(), Vec::new());
        let fields = Holding::FIELDS.with(Record::ID).with(FieldSet::of(&[
            Field::JobId,
            Field::JobName,
            Field::User,
            Field::Account,
            Field::Qos,
        ]));
        for slice in
            self.snapshot.slices(&cluster.name, Period::ALWAYS).into_iter().filter(|slice| slice.part.unfinished > 0)
        {
            slice.each_job(fields, |_, job| {
                let text = |field| job.text(field).unwrap_or_default().to_owned();
                if job.number(Field::Gpus) > Some(0)
                    && job.phase() == Phase::Running
                    && !rules.exempt_partitions.contains(&text(Field::Partition))
                    && !rules.exempt_qos.contains(&text(Field::Qos))
                    && !is_left_alone(self.settings, self.people, &text(Field::User), &text(Field::Account), self.now)
                    && let Some(holding) = Holding::of(job, cluster, &inventory, self.now)
                {
                    holdings.push(holding);
                    jobs.push(job.clone());
                }
            })?;
        }
        let (terms, ladder) = (
            terms(self.settings, cluster),
            rules.idle_gpu_for + rules.idle_gpu_second_warning + rules.idle_gpu_cancel_after.unwrap_or_default(),
        );
        let matcher = Matcher::new(&holdings).since(self.now - ladder - Seconds::DAY);
        let observed = matcher.observe((self.snapshot, self.db, &cluster.name), &[Subject::Gpu], terms)?;
        let idle_job = |(index, job): (usize, Record)| {
            let stretches = observed.get(&index)?.cards.values().filter_map(|card| card.idle_now());
            let long: Vec<Period> = stretches
                .filter(|idle| idle.length() >= rules.idle_gpu_for && self.now - idle.end <= terms.max_gap)
                .collect();
            Some(IdleJob {
                cluster: cluster.name.clone(),
                job,
                idle: long.iter().copied().reduce(Period::within)?,
                cards: long.len(),
            })
        };
        Ok(jobs.into_iter().enumerate().filter_map(idle_job).collect())
    }

    /// Only reads. Where the rule does not send itself, such jobs go into drafts like any other.
    pub fn idle_jobs(&self) -> Result<Vec<IdleJob>> {
        let watched = self
            .clusters
            .iter()
            .filter(|cluster| self.is_automatic(Rule::IdleGpu) && !cluster.waste.off.contains(&Rule::IdleGpu));
        Ok(watched.map(|cluster| self.idle_on(cluster)).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The next step for the job, if it is due. Each waits for the mail before it to have gone.
    fn due(&self, db: &Connection, idle: &IdleJob) -> Result<Option<i64>> {
        let Some(Cluster { waste: rules, .. }) = self.cluster(&idle.cluster) else { return Ok(None) };
        let sql = "SELECT stage, message FROM idle_warnings
                   WHERE cluster = ? AND job IS ? AND started IS ? AND time >= ? ORDER BY time, stage";
        let place =
            params![idle.cluster, idle.job.number(Field::RawId), idle.job.number(Field::RunStart), idle.idle.start];
        let Some((stage, message)) =
            db::rows(db, sql, place, |row| Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?)))?.pop()
        else {
            return Ok(Some(1));
        };
        // A job that uses some of its cards is doing work, and is never ended for the others.
        let is_all_idle = Some(idle.cards as i64) == idle.job.number(Field::Gpus);
        let wait = match stage {
            1 => Some(rules.idle_gpu_second_warning),
            2 => rules.idle_gpu_cancel_after.filter(|_| is_all_idle),
            _ => None,
        };
        Ok(mail::sent_at(db, &message)?
            .zip(wait)
            .filter(|(sent, wait)| idle.idle.end >= *sent + *wait)
            .map(|_| stage + 1))
    }

    /// The jobs whose time is up, each with the stage that [`Desk::warn`] is to record once it has been ended.
    pub fn steps<'j>(&self, db: &Connection, jobs: &'j [IdleJob]) -> Result<Vec<(&'j IdleJob, i64)>> {
        let reachable = jobs.iter().filter(|idle| {
            idle.job.has(Field::RawId) && self.is_reachable(idle.job.text(Field::User).unwrap_or_default())
        });
        reachable.filter_map(|idle| self.due(db, idle).transpose().map(|stage| Ok((idle, stage?)))).collect()
    }

    /// One mail to each person for each stage. Call it in a transaction.
    pub fn warn(&self, db: &Connection, mut steps: Vec<(&IdleJob, i64)>) -> Result<()> {
        let user_of = |idle: &IdleJob| idle.job.text(Field::User).unwrap_or_default().to_owned();
        steps.sort_by_key(|(idle, stage)| (user_of(idle), *stage));
        for own in steps.chunk_by(|a, b| (user_of(a.0), a.1) == (user_of(b.0), b.1)) {
            let (user, stage) = (user_of(own[0].0), own[0].1);
            let job = |(idle, _): &(&IdleJob, i64)| {
                let (text, gpus) = (
                    |field| idle.job.text(field).unwrap_or_default().replace(char::is_control, " "),
                    idle.job.number(Field::Gpus),
                );
                let cluster = self.cluster(&idle.cluster).filter(|_| gpus == Some(idle.cards as i64));
                json!({
                    "id": text(Field::JobId),
                    "name": text(Field::JobName),
                    "nodes": text(Field::NodeList),
                    "cluster": idle.cluster,
                    "gpus": gpus,
                    "idle_gpus": idle.cards,
                    "idle_for": in_words(idle.idle.length()),
                    "cancel_after": cluster.and_then(|cluster| cluster.waste.idle_gpu_cancel_after).map(in_words),
                })
            };
            let jobs: Vec<_> = own.iter().map(job).collect();
            let (name, signature) = (self.people.name_of(&user), &self.settings.outreach.signature);
            let facts = json!({ "name": name, "stage": stage, "jobs": jobs, "signature": signature });
            let mail::Message { subject, body, .. } =
                self.templates.message("idle-gpu.txt", String::new(), &user, &facts)?;
            let gpu_hours = own.iter().map(|(idle, _)| idle.cards as f64 * idle.idle.length().0 as f64 / 3_600.0).sum();
            let cost = Cost { gpu_hours, ..Cost::default() };
            let mut digest = Digest {
                user,
                rules: Rule::IdleGpu.name(),
                automatic: true,
                drafted: self.now,
                subject,
                body,
                cost,
                ..Digest::default()
            };
            let key = digest.send(db, self.now, self.now, None)?;
            for (idle, _) in own {
                let row = params![
                    idle.cluster,
                    idle.job.number(Field::RawId),
                    idle.job.number(Field::RunStart),
                    stage,
                    self.now,
                    key
                ];
                db.execute("INSERT INTO idle_warnings VALUES (?, ?, ?, ?, ?, ?)", row)?;
            }
        }
        Ok(())
    }
}
