//! A workload from the store.

use foldhash::HashMap;

use super::{Job, Kind, Workload, World};
use crate::db::Connection;
use crate::efficiency::backtest;
use crate::efficiency::sizing::Size;
use crate::fairshare;
use crate::model::{Bytes, Error, Field, FieldSet, Period, Record, Result, Seconds, Timestamp, tres};
use crate::scheduler::job::{Gpus, Memory, Per};
use crate::scheduler::predict::Predictor;
use crate::scheduler::{Need, Policy, Spec};
use crate::site::accounts::{self, Accounts};
use crate::site::{Cluster, Settings, tree};
use crate::store::Snapshot;

/// How far back run times are learned from when a queue starts.
const LEARNED_SPAN: Seconds = Seconds(14 * 86_400);
/// What makes a job's kind.
const HELD: FieldSet = {
    use Field::*;
    FieldSet::of(&[User, Account, Partition, Qos, Cpus, Nodes, Gpus, GpuModels, AllocMem, State])
};

pub fn run_times(snapshot: &Snapshot, cluster: &str, now: Timestamp) -> Result<Predictor> {
    use Field::*;
    let (period, mut runs, mut predictor) =
        (Period { start: now - LEARNED_SPAN, end: now }, Vec::new(), Predictor::default());
    for slice in snapshot.slices(cluster, period) {
        slice.each_job(FieldSet::of(&[User, End, RunSeconds, TimeLimit, ReqCpus, Cpus]), |_, job| {
            let (end, ran) =
                (job.time(End).filter(|end| period.contains(*end)), job.number(RunSeconds).filter(|ran| *ran > 0));
            let (limit, cpus) =
                (job.number(TimeLimit).unwrap_or(0).max(0), job.number(ReqCpus).or(job.number(Cpus)).unwrap_or(0));
            runs.extend(
                end.zip(ran).map(|(end, ran)| (end, job.text(User).unwrap_or_default().to_owned(), limit, cpus, ran)),
            );
        })?;
    }
    runs.sort_unstable();
    runs.iter().for_each(|(_, user, limit, cpus, ran)| predictor.learn(user, Seconds(*limit), *cpus, Seconds(*ran)));
    Ok(predictor)
}

/// A job asks for what it held. A partition or QOS that the site no longer has gives way to the default.
fn kind(held: &Record, policy: &Policy) -> Kind {
    let text = |field| held.text(field).unwrap_or_default().to_owned();
    let count = |field| held.number(field).and_then(|count| u32::try_from(count).ok()).filter(|count| *count > 0);
    let (cpus, models) = (count(Field::Cpus).unwrap_or(1), text(Field::GpuModels));
    let is_known = |model: &&str| {
        !models.contains(',') && policy.cluster.nodes.iter().any(|group| group.gpus.contains_key(*model))
    };
    let model = tres::counts(&models).map(|(model, _)| model).find(is_known).map(str::to_owned);
    let need = Need {
        nodes: count(Field::Nodes).map(|nodes| (nodes, nodes)),
        tasks: Some(cpus),
        memory: held
            .number(Field::AllocMem)
            .map(|bytes| Memory::PerNode(Bytes(bytes).mib() / i64::from(count(Field::Nodes).unwrap_or(1))))
            .filter(|each| each.mib() > 0),
        gpus: count(Field::Gpus).map(|count| Gpus { model, count, per: Per::Job }),
        ..Need::default()
    };
    let spec = Spec {
        user: text(Field::User),
        account: text(Field::Account),
        partition: Some(text(Field::Partition))
            .filter(|name| policy.cluster.partition(name).is_some())
            .unwrap_or_default(),
        qos: Some(text(Field::Qos)).filter(|name| policy.qos.iter().any(|qos| qos.name == *name)).unwrap_or_default(),
        need,
        ..Spec::default()
    };
    Kind { spec, cpus: cpus.into(), held: held.clone() }
}

pub struct History<'a> {
    pub snapshot: &'a Snapshot,
    pub db: &'a Connection,
    pub period: Period,
}

impl History<'_> {
    /// Whoever ran a job then may do so again, whatever has been closed since.
    pub fn policy(&self, settings: &Settings, cluster: &Cluster) -> Result<Policy> {
        if cluster.nodes.is_empty() || cluster.partitions.is_empty() {
            let help = "describe them in the settings or in a file for --with, as `coreyear init --slurm-conf` does";
            return Err(Error::input(
                format!("the cluster {} has no nodes or partitions to replay on", cluster.name),
                help,
            ));
        }
        let accounts = Accounts {
            complete: false,
            bars: Default::default(),
            ..tree::at(self.db, settings, cluster, self.period.end)?
        };
        let mut cluster = cluster.clone();
        cluster.queue.require_time = false;
        Ok(Policy { qos: accounts::qos(self.db, &cluster.name)?, accounts, cluster })
    }

    /// The runs that became eligible in the period and have ended. With `advised`, each asks for the memory and the
    /// time that it would have been advised to, and is cut short by that limit.
    pub fn workload(&self, policy: &Policy, advised: bool) -> Result<Workload> {
        use Field::*;
        let (cluster, mut advice) = (&policy.cluster.name, HashMap::<_, Size>::default());
        if advised {
            let jobs = backtest::advise_in_time_order(self.snapshot, cluster)?;
            advice.extend(jobs.into_iter().map(|job| ((job.number, job.submit), job.advice)));
        }
        let (mut numbered, mut kinds, mut places) = (Vec::new(), Vec::new(), HashMap::<Vec<u8>, u32>::default());
        let (mut held, mut key, mut cut_short) = (Record::default(), Vec::new(), 0);
        let fields = HELD.with(FieldSet::of(&[RawId, Submit, Eligible, End, RunStart, RunSeconds, TimeLimit]));
        for slice in self.snapshot.slices(cluster, Period { end: Timestamp::MAX, ..self.period }) {
            slice.each_job(fields, |_, job| {
                let Some((start, run)) = job.time(RunStart).zip(job.number(RunSeconds).filter(|run| *run > 0)) else {
                    return;
                };
                let (submitted, number) = (job.time(Submit).unwrap_or(start), job.number(RawId).unwrap_or(0));
                let submit = job.time(Eligible).unwrap_or(submitted).max(submitted).min(start);
                if !self.period.contains(submit) || !job.has(End) || job.number(Cpus) <= Some(0) {
                    return;
                }
                let advice = advice.get(&(number, submitted)).copied().unwrap_or_default();
                held.clone_from(job);
                held.keep(HELD);
                advice.memory.inspect(|memory| held.set_number(AllocMem, memory.0));
                key.clear();
                held.pack(&mut key);
                let kind = places.get(&key).copied().unwrap_or_else(|| {
                    kinds.push(kind(&held, policy));
                    *places.entry(key.clone()).or_insert(kinds.len() as u32 - 1)
                });
                let limit = advice.time.unwrap_or(Seconds(job.number(TimeLimit).unwrap_or(0).max(0)));
                cut_short += usize::from(advice.time.is_some_and(|limit| limit.0 < run));
                let run = advice.time.map_or(Seconds(run), |limit| limit.min(Seconds(run)));
                numbered.push((number, Job { submit, run, limit, kind, started: Some(start) }));
            })?;
        }
        if numbered.is_empty() {
            return Err(Error::input(
                format!("{cluster} has no finished job in that period"),
                "load its records, or widen --from and --to",
            ));
        }
        numbered.sort_by_key(|(number, job)| (job.submit, *number, job.started));
        Ok(Workload { jobs: numbered.into_iter().map(|(_, job)| job).collect(), kinds, cut_short })
    }

    pub fn world<'w>(&self, workload: &'w Workload, settings: Settings, policy: Policy) -> Result<World<'w>> {
        let first = workload.jobs.first().map_or(self.period.start, |job| job.submit);
        let usage = fairshare::usage_at(self.snapshot, self.db, &policy.cluster, first)?;
        Ok(World {
            workload,
            predictor: run_times(self.snapshot, &policy.cluster.name, first)?,
            settings,
            policy,
            usage,
        })
    }
}
