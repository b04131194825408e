//! Runs history through the scheduler's core, with a simulated clock in place of processes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::ingest::{input, swf};
use crate::model::{Bytes, Error, JobNumber, Result, Seconds, State, Table, Timestamp};
use crate::row;
use crate::scheduler::{Effect, Event, Need, Outcome, Policy, Scheduler, Spec};
use crate::site::Cluster;
use crate::site::hardware::{NodeGroup, Partition};
use crate::site::scheduling::Scheduling;
use crate::site::settings::Priority;

/// A job shorter than this counts as this long in its slowdown, so that the briefest jobs do not decide the mean.
const SLOWDOWN_BOUND: Seconds = Seconds(10);
const MAX_LINE_BYTES: u64 = 64 << 10;
pub const MAX_PROCESSORS: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReplayPolicy {
    /// First come, first served
    Fcfs,
    /// The same, and a job may go early if that does not delay the first one waiting
    Easy,
}

#[derive(Clone, Copy, Debug)]
struct Job {
    submit: Timestamp,
    run: Seconds,
    limit: Seconds,
    size: u32,
}

pub struct Trace {
    /// By submit time.
    jobs: Vec<Job>,
    processors: u32,
    /// Those with no run time or size, or too large for the machine.
    pub left_out: usize,
}

impl Trace {
    /// A job takes the processors that it asked for, and runs as recorded, up to the time that it asked for.
    pub fn read(path: &Path, processors: Option<u32>) -> Result<Self> {
        let (name, mut text) = (path.display().to_string(), BufReader::new(input::open_text(path)?));
        let (mut jobs, mut processors, mut rows, mut bytes) = (Vec::new(), processors.map(i64::from), 0, Vec::new());
        for number in 1.. {
            bytes.clear();
            if (&mut text)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut bytes)
                .map_err(|error| input::explain(error.into(), &name))?
                == 0
            {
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
            let size = positive(job.requested_processors)
                .or(positive(job.processors))
                .and_then(|size| u32::try_from(size).ok());
            rows += 1;
            jobs.extend(positive(job.run).zip(size).map(|(run, size)| {
                let limit = positive(job.requested_time).unwrap_or(run).min(i32::MAX.into());
                Job { submit: Timestamp(job.submit), run: Seconds(run.min(limit)), limit: Seconds(limit), size }
            }));
        }
        let processors =
            processors.and_then(|count| u32::try_from(count).ok()).filter(|count| (1..=MAX_PROCESSORS).contains(count));
        let unsized_ = || {
            Error::input(
                format!("{name} has no MaxProcs header from 1 to {MAX_PROCESSORS}"),
                "give the machine's size with --processors",
            )
        };
        let processors = processors.ok_or_else(unsized_)?;
        jobs.retain(|job| job.size <= processors);
        jobs.sort_by_key(|job| job.submit);
        if jobs.is_empty() {
            return Err(Error::input(
                format!("{name} has no job that ran and fits in {processors} processors"),
                "check the file and --processors",
            ));
        }
        Ok(Self { left_out: rows - jobs.len(), jobs, processors })
    }

    fn pool(&self, policy: ReplayPolicy) -> Policy {
        let name = "pool".to_owned();
        let queue = Scheduling {
            backfill: policy == ReplayPolicy::Easy,
            backfill_depth: 1,
            time_step: Seconds(1),
            keep_finished: Seconds(0),
            max_jobs: usize::MAX,
            ..Scheduling::default()
        };
        let cluster = Cluster {
            queue,
            priority: Priority { age: 0, fairshare: 0, ..Priority::default() },
            nodes: vec![NodeGroup::new(&name, self.processors, Bytes(0))],
            partitions: vec![Partition { name: name.clone(), nodes: name, ..Partition::default() }],
            ..Cluster::default()
        };
        Policy { cluster, ..Policy::default() }
    }

    /// Each job's start. All the events of one second are one batch.
    fn starts(&self, policy: ReplayPolicy) -> Result<Vec<Timestamp>> {
        let mut core = Scheduler::new(self.pool(policy), Timestamp::EPOCH);
        let (mut starts, mut ends) =
            (vec![Timestamp::MAX; self.jobs.len()], BinaryHeap::<Reverse<(Timestamp, JobNumber)>>::new());
        let mut arrivals = (0..).map(JobNumber).zip(&self.jobs).peekable();
        while let Some(now) = ends
            .peek()
            .map(|Reverse((end, _))| *end)
            .into_iter()
            .chain(arrivals.peek().map(|(_, job)| job.submit))
            .min()
        {
            while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit == now) {
                let spec = Spec {
                    need: Need { cpus_per_task: Some(job.size), ..Need::default() },
                    time: Some(job.limit),
                    ..Spec::default()
                };
                core.submit(now, number, spec).map_err(|refusal| Error::input(refusal.problem, refusal.help))?;
            }
            let ended = std::iter::from_fn(|| {
                ends.peek().is_some_and(|Reverse((end, _))| *end == now).then(|| ends.pop()).flatten()
            });
            for effect in core
                .step(now, ended.map(|Reverse((_, number))| Event::Ended(number, Outcome::new(State::Completed, now))))
            {
                if let Effect::Start(number) = effect {
                    starts[number.0 as usize] = now;
                    ends.push(Reverse((now + self.jobs[number.0 as usize].run, number)));
                }
            }
        }
        Ok(starts)
    }

    pub fn replay(&self, policies: &[ReplayPolicy]) -> Result<Table> {
        let mut table = Table::new([
            "policy",
            "jobs",
            "processors",
            "mean_wait_seconds",
            "max_wait_seconds",
            "mean_bounded_slowdown",
            "utilization",
        ]);
        for policy in policies {
            let (starts, count) = (self.starts(*policy)?, self.jobs.len() as f64);
            let runs = || self.jobs.iter().zip(starts.iter().copied());
            let waits = || runs().map(|(job, start)| (start - job.submit).0);
            let slowdown = |(job, start): (&Job, Timestamp)| {
                ((start + job.run - job.submit).0 as f64 / job.run.max(SLOWDOWN_BOUND).0 as f64).max(1.0)
            };
            let span = runs().map(|(job, start)| start + job.run - self.jobs[0].submit).max().unwrap_or_default();
            let work: f64 = self.jobs.iter().map(|job| job.run.0 as f64 * f64::from(job.size)).sum();
            table.rows.push(row![
                format!("{policy:?}").to_lowercase(),
                self.jobs.len() as u64,
                u64::from(self.processors),
                waits().map(|wait| wait as f64).sum::<f64>() / count,
                waits().max(),
                runs().map(slowdown).sum::<f64>() / count,
                work / (span.0 as f64 * f64::from(self.processors)),
            ]);
        }
        Ok(table)
    }
}
