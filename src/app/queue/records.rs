//! The queue's jobs as the store's rows.

use crate::model::record::{Source, UNLIMITED};
use crate::model::units::MICROS;
use crate::model::{Bytes, Field, JobId, Member, Record, Seconds, State, TaskSet, Timestamp, Tres, hostlist, tres};
use crate::runner::messages::{StepReport, Used};
use crate::scheduler::{Job, Outcome};

fn identified(cluster: &str, job: &Job, id: &JobId) -> Record {
    let mut row = Record::default();
    row.set_text(Field::Cluster, cluster);
    row.set_number(Field::RawId, if matches!(id.member, Member::Task(_)) { job.number.0 } else { id.number.0 });
    row.set_job_id(id);
    row.set_text(Field::Account, &job.spec.account);
    row.set_source(Source::Live);
    row
}

fn set_outcome(row: &mut Record, outcome: Outcome, elapsed: Seconds) {
    row.set_text(Field::State, outcome.state.name());
    row.set_text(Field::ExitCode, &outcome.exit.to_string());
    row.set_time(Field::End, outcome.end);
    row.set_number(Field::Elapsed, elapsed.0);
}

fn set_amounts(row: &mut Record, amounts: &Tres, [all, cpus, nodes]: [Field; 3]) {
    row.set_text(all, &amounts.to_string());
    row.put_number(cpus, amounts.get(tres::CPU));
    row.put_number(nodes, amounts.get(tres::NODE));
}

fn row_as(cluster: &str, job: &Job, id: &JobId, requested: Option<&Tres>) -> Record {
    let (mut row, spec) = (identified(cluster, job, id), &job.spec);
    let state = if job.live_run().is_some() { State::Running } else { job.state() };
    for (field, text) in [
        (Field::JobName, spec.name.as_str()),
        (Field::User, &spec.user),
        (Field::Group, &spec.group),
        (Field::Partition, job.partition()),
        (Field::Qos, &spec.qos),
        (Field::State, state.name()),
        (Field::Comment, &spec.comment),
        (Field::Constraints, &spec.need.constraint),
        (Field::Wckey, &spec.wckey),
        (Field::WorkDir, &spec.directory),
        (Field::StdOut, &spec.stdout),
        (Field::StdErr, &spec.stderr),
    ] {
        row.set_text(field, text);
    }
    row.set_number(Field::Uid, spec.uid.into());
    row.set_number(Field::Gid, spec.gid.into());
    row.set_number(Field::Restarts, job.restarts.into());
    row.set_time(Field::Submit, job.submit);
    row.put_number(Field::Eligible, job.eligible.map(|time| time.0));
    row.put_number(Field::NeverEligible, job.eligible.is_none().then_some(1));
    let limit = job.run.as_ref().map_or(spec.time, |run| run.limit).filter(|limit| limit.0 > 0);
    row.set_number(Field::TimeLimit, limit.map_or(UNLIMITED, |limit| limit.0));
    if let Some(requested) = requested {
        set_amounts(&mut row, requested, [Field::ReqTres, Field::ReqCpus, Field::ReqNodes]);
        row.put_number(Field::ReqMem, requested.get(tres::MEM).map(|mib| Bytes::from_mib(mib).0));
    }
    if let Some(run) = &job.run {
        set_amounts(&mut row, &run.tres, [Field::AllocTres, Field::AllocCpus, Field::NodeCount]);
        row.put_number(Field::AllocNodes, run.tres.get(tres::NODE));
        row.set_text(Field::NodeList, &run.nodes);
        row.set_time(Field::Start, run.start);
        row.set_number(Field::Priority, job.priority.into());
    }
    if let Some(outcome) = job.outcome {
        set_outcome(&mut row, outcome, job.elapsed(outcome.end));
        row.put_number(Field::CancelledBy, job.cancelled_by.filter(|_| state == State::Cancelled).map(i64::from));
    }
    row
}

/// Of two rows of a job that has not ended, the store believes the one that has waited or run longer.
fn as_of(mut row: Record, job: &Job, now: Timestamp) -> Record {
    match job.live_run() {
        Some(_) => row.set_number(Field::Elapsed, job.elapsed(now).0),
        None => row.set_number(Field::Planned, (now - job.eligible.unwrap_or(job.submit)).0.max(0)),
    }
    row
}

pub(super) fn live_row(cluster: &str, job: &Job, requested: Option<&Tres>, now: Timestamp) -> Record {
    as_of(row_as(cluster, job, &job.id(), requested), job, now)
}

/// The one row of an array's waiting tasks.
pub(super) fn array_row(cluster: &str, job: &Job, requested: Option<&Tres>, now: Timestamp) -> Record {
    let tasks = TaskSet::parse(&job.spec.array).unwrap_or_default().to_string();
    let waiting = Job { run: None, outcome: None, ..job.clone() };
    let id = JobId { number: job.submission(), member: Member::Tasks(tasks) };
    as_of(row_as(cluster, &waiting, &id, requested), &waiting, now)
}

/// The rows of a run that has ended: the job's, then its steps'.
pub(super) fn finished_rows(cluster: &str, job: &Job, requested: Option<&Tres>, steps: &[StepReport]) -> Vec<Record> {
    let mut row = row_as(cluster, job, &job.id(), requested);
    if !steps.is_empty() {
        set_cpu_time(&mut row, steps.iter().flat_map(|step| &step.tasks));
        let worst = steps.iter().filter(|step| !step.request.is_shell).map(|step| step.outcome.exit).max();
        row.set_text(Field::DerivedExitCode, &worst.unwrap_or_default().to_string());
    }
    [row].into_iter().chain(steps.iter().map(|step| step_row(cluster, job, step))).collect()
}

fn set_cpu_time<'a>(row: &mut Record, tasks: impl Iterator<Item = &'a Used>) -> i64 {
    let (user, system) =
        tasks.fold((0, 0), |(user, system), task| (user + task.user_micros, system + task.system_micros));
    row.set_number(Field::UserCpu, user);
    row.set_number(Field::SystemCpu, system);
    row.set_number(Field::TotalCpu, user + system);
    user + system
}

/// As much as its tasks held, each at its own peak.
pub(super) fn peak_of(step: &StepReport) -> Bytes {
    Bytes(step.tasks.iter().map(|task| task.peak_bytes).sum())
}

fn step_row(cluster: &str, job: &Job, step: &StepReport) -> Record {
    let (mut row, request) = (identified(cluster, job, &job.id()), &step.request);
    // A step joins the run that contains its start, so the clock must not take it outside.
    let run_start = job.run.as_ref().map_or(step.start, |run| run.start);
    let start = step.start.min(job.outcome.map_or(step.start, |outcome| outcome.end)).max(run_start);
    let end = step.outcome.end.max(start);
    row.set_text(Field::Step, &step.step);
    row.set_text(Field::JobName, &request.name);
    row.set_text(Field::NodeList, &hostlist::compress(&request.nodes));
    [Field::Submit, Field::Eligible, Field::Start].into_iter().for_each(|field| row.set_time(field, start));
    set_outcome(&mut row, Outcome { end, ..step.outcome }, end - start);
    let shares = job.run.iter().flat_map(|run| run.shares.iter()).filter(|share| request.nodes.contains(&share.node));
    let held = [
        (tres::CPU, request.cpus),
        (tres::NODE, request.nodes.len() as i64),
        (tres::MEM, shares.map(|share| share.memory_mib).sum()),
    ];
    let held = Tres(held.into_iter().map(|(name, count)| (name.to_owned(), count)).collect());
    set_amounts(&mut row, &held, [Field::AllocTres, Field::AllocCpus, Field::NodeCount]);
    let (count, cpu, peak) = (step.tasks.len().max(1) as i64, set_cpu_time(&mut row, step.tasks.iter()), peak_of(step));
    row.set_number(Field::Tasks, count);
    row.set_number(Field::AveCpu, cpu / count / MICROS);
    if let Some((index, task)) =
        step.tasks.iter().enumerate().max_by_key(|(_, task)| task.peak_bytes).filter(|_| peak.0 > 0)
    {
        row.set_number(Field::MaxRss, task.peak_bytes);
        row.set_number(Field::MaxRssTask, index as i64);
        row.set_number(Field::AveRss, peak.0 / count);
        row.set_text(Field::UsageInTot, &format!("cpu={},mem={}K", Seconds(cpu / MICROS), peak.0 >> 10));
    }
    row
}
