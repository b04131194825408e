//! A workload from a trace in the Standard Workload Format.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use foldhash::HashMap;

use super::{Job, Kind, Workload, World};
use crate::fairshare::{Decay, Usage};
use crate::ingest::{input, swf};
use crate::model::{Bytes, Error, Record, Result, Seconds, Timestamp};
use crate::scheduler::{Need, Policy, Spec};
use crate::site::hardware::{NodeGroup, Partition};
use crate::site::scheduling::Scheduling;
use crate::site::{Cluster, Settings};

const MAX_LINE_BYTES: u64 = 64 << 10;
pub const MAX_PROCESSORS: u32 = 1 << 20;

pub struct Trace {
    workload: Workload,
    processors: u32,
    /// Those with no run time or size, or too large for the machine.
    pub left_out: usize,
}

fn kind(user: Option<i64>, group: Option<i64>, size: u32) -> Kind {
    let name =
        |letter: char, number: Option<i64>| number.map_or("unknown".to_owned(), |number| format!("{letter}{number}"));
    let need = Need { cpus_per_task: Some(size), ..Need::default() };
    let spec = Spec { user: name('u', user), account: name('g', group), need, ..Spec::default() };
    Kind { spec, cpus: size.into(), held: Record::default() }
}

impl Trace {
    /// A job takes the processors that it asked for, and runs as recorded, up to the time that it asked for.
    pub fn read(path: &Path, processors: Option<u32>) -> Result<Self> {
        let (name, mut text) = (path.display().to_string(), BufReader::new(input::open_text(path)?));
        // What really happened says nothing of a machine of another size.
        let is_own_size = processors.is_none();
        let (mut processors, mut rows, mut bytes) = (processors.map(i64::from), 0, Vec::new());
        let (Workload { mut jobs, mut kinds, cut_short }, mut places) = (Workload::default(), HashMap::default());
        for number in 1.. {
            bytes.clear();
            let read = (&mut text).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes);
            if read.map_err(|error| input::explain(error.into(), &name))? == 0 {
                break;
            }
            let line = String::from_utf8_lossy(&bytes);
            if swf::is_comment(&line) {
                processors = processors.or_else(|| swf::header_number(&line, "MaxProcs").filter(|count| *count > 0));
                continue;
            }
            let wrong =
                |why| Error::input(format!("{name}:{number}: {why}"), "a trace is in the Standard Workload Format");
            let job = swf::Job::parse(&line).map_err(wrong)?;
            let positive = |value: Option<i64>| value.filter(|value| *value > 0);
            let size = positive(job.requested_processors).or(positive(job.processors));
            rows += 1;
            let Some((run, size)) = positive(job.run).zip(size.and_then(|size| u32::try_from(size).ok())) else {
                continue;
            };
            let kind = *places.entry((job.user, job.group, size)).or_insert_with(|| {
                kinds.push(kind(job.user, job.group, size));
                kinds.len() as u32 - 1
            });
            let (limit, submit) =
                (positive(job.requested_time).unwrap_or(run).min(i32::MAX.into()), Timestamp(job.submit.max(0)));
            let started = job.wait.filter(|_| is_own_size).map(|wait| submit + Seconds(wait));
            jobs.push(Job { submit, run: Seconds(run.min(limit)), limit: Seconds(limit), kind, started });
        }
        let processors =
            processors.and_then(|count| u32::try_from(count).ok()).filter(|count| (1..=MAX_PROCESSORS).contains(count));
        let processors = processors.ok_or_else(|| {
            Error::input(
                format!("{name} has no MaxProcs header from 1 to {MAX_PROCESSORS}"),
                "give the machine's size with --processors",
            )
        })?;
        jobs.retain(|job| kinds[job.kind as usize].cpus <= processors.into());
        jobs.sort_by_key(|job| job.submit);
        if jobs.is_empty() {
            return Err(Error::input(
                format!("{name} has no job that ran and fits in {processors} processors"),
                "check the file and --processors",
            ));
        }
        Ok(Self { left_out: rows - jobs.len(), workload: Workload { jobs, kinds, cut_short }, processors })
    }

    /// One pool of processors, with the priorities and the backfill of the first cluster of the settings.
    pub fn world(&self, settings: Settings) -> World<'_> {
        let (name, own) = ("pool".to_owned(), &settings.clusters[0]);
        let Scheduling { backfill, backfill_depth, predictive, .. } = own.queue;
        let cluster = Cluster {
            queue: Scheduling { backfill, backfill_depth, predictive, time_step: Seconds(1), ..Scheduling::default() },
            priority: own.priority.clone(),
            fairshare: own.fairshare.clone(),
            nodes: vec![NodeGroup::new(&name, self.processors, Bytes(0))],
            partitions: vec![Partition { name: name.clone(), nodes: name, ..Partition::default() }],
            ..Cluster::default()
        };
        let usage = Usage::new(Decay::new(&cluster.fairshare), Timestamp::EPOCH);
        let policy = Policy { cluster, ..Policy::default() };
        World { workload: &self.workload, settings, policy, usage, predictor: Default::default() }
    }
}
