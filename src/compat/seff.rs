//! `seff`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::layout;
use super::options::{self, Operands, Spec, flag, valued};
use super::sacct::each_job;
use crate::app::Client;
use crate::efficiency::{Efficiency, spread};
use crate::model::{Bytes, Error, Field, FieldSet, JobId, Member, Period, Phase, Record, Result, Seconds, TaskSet};
use crate::store::select::Selection;

const OPTIONS: &[Spec] = &[
    valued(&["cluster"], 'M', "The cluster that the job ran on"),
    flag(&["help"], 'h', "This help"),
    flag(&["version"], 'v', "The version of Slurm that this follows"),
    flag(&["debug"], 'd', ""),
];
const FIELDS: FieldSet = {
    use Field::*;
    FieldSet::of(&[RawId, Cluster, User, Group, ExitCode, Nodes, ReqMemPerCpu, ReqMemPerNode]).with(Efficiency::FIELDS)
};
const NOT_FOUND: u8 = 2;

fn size(bytes: Bytes) -> String {
    let power = if bytes.0 < 1024 { 2 } else { (bytes.0.ilog2() / 10).min(5) };
    format!("{:.2} {}B", bytes.0 as f64 / 1024_f64.powi(power as i32), char::from(b" KMGTP"[power as usize]))
}

fn report(job: &Record, used: Efficiency) -> String {
    let (mut out, text) = (String::new(), |field| job.text(field).unwrap_or_default());
    let _ = writeln!(
        out,
        "Job ID: {}",
        job.number(Field::RawId).map_or_else(|| job.job_id().to_string(), |raw| raw.to_string())
    );
    if job.has(Field::ArrayTask) || job.has(Field::ArrayTasks) {
        let _ = writeln!(out, "Array Job ID: {}", job.job_id());
    }
    let _ = write!(
        out,
        "Cluster: {}\nUser/Group: {}/{}\nState: {}",
        text(Field::Cluster),
        text(Field::User),
        text(Field::Group),
        text(Field::State)
    );
    if job.phase() == Phase::Finished {
        let _ = write!(out, " (exit code {})", text(Field::ExitCode).split_once(':').map_or("0", |(status, _)| status));
    }
    let (cpus, nodes) = (job.number(Field::Cpus).unwrap_or(1).max(1), job.number(Field::Nodes).unwrap_or(1).max(1));
    let _ = if cpus == 1 {
        writeln!(out, "\nCores: 1")
    } else {
        writeln!(out, "\nNodes: {nodes}\nCores per node: {}", cpus / nodes)
    };
    if job.phase() == Phase::Pending {
        return out + "Efficiency not available for jobs in the PENDING state.\n";
    }
    let percent = |fraction: Option<f64>| 100.0 * fraction.unwrap_or(0.0);
    let _ = writeln!(out, "CPU Utilized: {}", used.cpu_used.unwrap_or_default());
    let _ = writeln!(
        out,
        "CPU Efficiency: {:.2}% of {} core-walltime\nJob Wall-clock time: {}",
        percent(used.cpu()),
        used.cpu_held,
        used.wall_time
    );
    let _ = writeln!(out, "Memory Utilized: {}", size(used.memory_used.unwrap_or_default()));
    let _ = write!(
        out,
        "Memory Efficiency: {:.2}% of {}",
        percent(used.memory()),
        size(used.memory_held.unwrap_or_default())
    );
    let mut requests = [(Field::ReqMemPerCpu, "core"), (Field::ReqMemPerNode, "node")].into_iter();
    out.extend(requests.find_map(|(field, each)| Some(format!(" ({}/{each})", size(Bytes(job.number(field)?))))));
    out + if job.phase() == Phase::Running {
        "\nWARNING: Efficiency statistics may be misleading for RUNNING jobs.\n"
    } else {
        "\n"
    }
}

#[derive(Default)]
struct Array {
    by_state: BTreeMap<String, usize>,
    finished: Vec<Efficiency>,
}

impl Array {
    fn add(&mut self, task: &Record, used: Efficiency) {
        *self.by_state.entry(task.text(Field::State).unwrap_or("UNKNOWN").to_owned()).or_default() +=
            task.text(Field::ArrayTasks).and_then(TaskSet::parse).map_or(1, |set| set.tasks.len());
        self.finished.extend((task.phase() == Phase::Finished && used.cpu_held > Seconds(0)).then_some(used));
    }

    fn summary(&self, id: &JobId) -> String {
        let states: Vec<String> = self.by_state.iter().map(|(state, tasks)| format!("{tasks} {state}")).collect();
        let mut out = format!("Array {id}: {} tasks ({})\n", self.by_state.values().sum::<usize>(), states.join(", "));
        let mut line = |label: &str, of: &dyn Fn(&Efficiency) -> Option<f64>, show: &dyn Fn(f64) -> String| {
            if let Some([least, median, most]) = spread(self.finished.iter().map(of)).map(|figures| figures.map(show)) {
                let _ = writeln!(out, "  {label}: median {median}, from {least} to {most}");
            }
        };
        let percent = |fraction: f64| format!("{:.2}%", 100.0 * fraction);
        line("Wall-clock time", &|task| Some(task.wall_time.0 as f64), &|seconds| Seconds(seconds as i64).to_string());
        line("CPU efficiency", &|task| task.cpu(), &percent);
        line("Memory utilized", &|task| task.memory_used.map(|bytes| bytes.0 as f64), &|bytes| {
            size(Bytes(bytes as i64))
        });
        line("Memory efficiency", &|task| task.memory(), &percent);
        let measured = self.finished.iter().filter_map(|task| Some((task.cpu_used?, task.cpu_held)));
        out.extend(measured.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(used, held)| {
            format!("  In all: {used} of {held} core-walltime ({})\n", percent(used.0 as f64 / held.0 as f64))
        }));
        out
    }
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    const USAGE: &str = "seff [OPTIONS] JOBID\nAn array's number also gives a summary of all its tasks.";
    let parsed = options::parse("seff", OPTIONS, arguments, Operands::Anywhere)?;
    if let Some(status) = layout::answer_about("seff", USAGE, OPTIONS, &parsed)? {
        return Ok(status);
    }
    let [operand] = parsed.operands.as_slice() else { return Err(Error::Worded(options::help(USAGE, OPTIONS))) };
    let (id, _) =
        JobId::parse_with_step(operand).ok_or_else(|| Error::Worded(format!("seff: {operand:?} is not a job id")))?;
    let about = client.about()?;
    let cluster = parsed.last("cluster").map(str::to_owned).or(about.clusters.first().cloned());
    let selection = Selection::of(Vec::from_iter(cluster), Period::ALWAYS, FIELDS).of_job(id.clone());
    let (mut found, mut array) = (None, Array::default());
    each_job(client, selection, |job, _| {
        let used = Efficiency::of(job, about.now);
        let in_array = !matches!(id.member, Member::Task(_))
            && job.job_number() == id.number
            && (job.has(Field::ArrayTask) || job.has(Field::ArrayTasks));
        if in_array {
            array.add(job, used);
        }
        if !in_array || job.number(Field::RawId) == Some(id.number.0) && id.member == Member::Whole {
            found = Some((
                report(job, used),
                job.phase() == Phase::Finished
                    && used.cpu_held > Seconds(0)
                    && (used.cpu_used.is_none() || used.memory_used.is_none()),
            ));
        }
        Ok(())
    })?;
    let unmeasured = found.as_ref().is_some_and(|(_, unmeasured)| *unmeasured);
    let parts: Vec<String> = found
        .map(|(report, _)| report)
        .into_iter()
        .chain((!array.by_state.is_empty()).then(|| array.summary(&id)))
        .collect();
    if parts.is_empty() {
        eprintln!("Job not found.");
        return Ok(NOT_FOUND);
    }
    layout::print(parts.join("\n"))?;
    if unmeasured {
        eprintln!(
            "seff: note: the record lacks this job's CPU time or memory, so a zero above means that it was not measured"
        );
    }
    if std::io::IsTerminal::is_terminal(&std::io::stderr())
        && let Ok(detail) = client.job(parsed.last("cluster").map(str::to_owned), id)
    {
        match detail.advice {
            Some(advice) => eprintln!("\nseff: hint: {} {}\n{}", advice.problem, advice.fix, advice.lines.join("\n")),
            None => detail.hint.into_iter().for_each(|hint| eprintln!("\nseff: hint: {hint}")),
        }
    }
    Ok(0)
}
