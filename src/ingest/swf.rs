//! The Standard Workload Format of the Parallel Workloads Archive.

use std::sync::Arc;

use super::Context;
use super::chunks::Reader;
use super::sink::Sink;
use crate::model::units::MICROS;
use crate::model::{Field, JobId, JobNumber, Member, Record, Result, State};

const FIELDS: usize = 18;

/// One line of a trace. Times are seconds, memory is KiB a processor, and what the trace gives as -1 is `None`.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub number: i64,
    /// From the start of the trace; -1 for a job of which no time is known.
    pub submit: i64,
    pub wait: Option<i64>,
    pub run: Option<i64>,
    pub processors: Option<i64>,
    pub mean_cpu_time: Option<f64>,
    pub used_memory: Option<i64>,
    pub requested_processors: Option<i64>,
    pub requested_time: Option<i64>,
    pub requested_memory: Option<i64>,
    pub status: Option<i64>,
    pub user: Option<i64>,
    pub group: Option<i64>,
    pub executable: Option<i64>,
    pub queue: Option<i64>,
    pub partition: Option<i64>,
}

pub fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(';') || line.trim().is_empty()
}

/// The number after a header's label, such as `MaxProcs`.
pub fn header_number(text: &str, label: &str) -> Option<i64> {
    let mut comments = text.lines().take_while(|line| is_comment(line));
    comments.find_map(|line| {
        line.trim_start_matches([';', ' '])
            .strip_prefix(label)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

impl Job {
    pub fn parse(line: &str) -> Result<Self, String> {
        let (mut values, mut words) = ([0.0; FIELDS], line.split_ascii_whitespace());
        for (index, value) in values.iter_mut().enumerate() {
            let word =
                words.next().ok_or_else(|| format!("the line has {index} fields, and SWF has {FIELDS}; correct it"))?;
            let number = word
                .parse::<i32>()
                .map(f64::from)
                .or_else(|_| word.parse())
                .ok()
                .filter(|number: &f64| number.abs() < 1e11);
            *value = number.ok_or_else(|| format!("field {} is {word:?}, not a number; correct it", index + 1))?;
        }
        let known = |field: usize| (values[field - 1] >= 0.0).then_some(values[field - 1] as i64);
        Ok(Self {
            number: known(1).ok_or("the job has no number; correct field 1")?,
            submit: known(2).unwrap_or(-1),
            wait: known(3),
            run: known(4),
            processors: known(5),
            mean_cpu_time: Some(values[5]).filter(|seconds| *seconds >= 0.0),
            used_memory: known(7),
            requested_processors: known(8),
            requested_time: known(9),
            requested_memory: known(10),
            status: known(11),
            user: known(12),
            group: known(13),
            executable: known(14),
            queue: known(15),
            partition: known(16),
        })
    }

    fn fill(&self, row: &mut Record, origin: i64) {
        row.clear();
        row.set_job_id(&JobId { number: JobNumber(self.number), member: Member::Whole });
        let state = match self.status {
            Some(0 | 4) => State::Failed,
            Some(2) => State::Preempted,
            Some(5) => State::Cancelled,
            _ => State::Completed,
        };
        row.set_text(Field::State, state.name());
        let submit = (self.submit >= 0).then_some(origin + self.submit);
        let start = submit.map(|submit| submit + self.wait.unwrap_or(0));
        let (processors, kib) = (self.processors.unwrap_or(0), |kib: i64| kib.saturating_mul(1024));
        let numbers = [
            (Field::Submit, submit),
            (Field::Start, self.run.and(start)),
            (Field::End, start.map(|start| start + self.run.unwrap_or(0))),
            (Field::Elapsed, Some(self.run.unwrap_or(0))),
            (Field::AllocCpus, Some(processors)),
            (Field::ReqCpus, self.requested_processors),
            (Field::TimeLimit, self.requested_time),
            (Field::TotalCpu, self.mean_cpu_time.map(|seconds| (seconds * processors as f64 * MICROS as f64) as i64)),
            (Field::ReqMemPerCpu, self.requested_memory.map(kib)),
            (Field::MaxRss, self.used_memory.map(|each| kib(each).saturating_mul(processors))),
        ];
        numbers.into_iter().for_each(|(field, number)| row.put_number(field, number));
        let names = [
            (Field::User, "user", self.user),
            (Field::Account, "group", self.group),
            (Field::JobName, "program", self.executable),
            (Field::Qos, "queue", self.queue),
            (Field::Partition, "partition", self.partition),
        ];
        for (field, kind, number) in names {
            number.into_iter().for_each(|number| row.set_text(field, &format!("{kind}{number}")));
        }
    }
}

struct Trace {
    heading: String,
    origin: i64,
    /// Whether a preempted job has a line for each part as well as one for the whole.
    doubled: bool,
}

pub(super) fn recognize(head: &str, _: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    let first_job = head.lines().find(|line| !is_comment(line));
    let labelled = ["Version", "UnixStartTime", "MaxProcs"]
        .iter()
        .any(|label| head.starts_with(';') && head.contains(&format!("; {label}:")));
    let origin = header_number(head, "UnixStartTime").unwrap_or(0).clamp(0, 1 << 40);
    let doubled = head.contains("; Preemption: Double");
    let heading = format!("; UnixStartTime: {origin}\n{}", if doubled { "; Preemption: Double\n" } else { "" });
    Ok((labelled || first_job.is_some_and(|line| Job::parse(line).is_ok()))
        .then(|| (Arc::new(Trace { heading, origin, doubled }) as _, 0)))
}

impl Reader for Trace {
    fn format(&self) -> &'static str {
        "SWF"
    }

    fn heading(&self) -> &str {
        &self.heading
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let mut row = Record::default();
        text.lines().enumerate().filter(|(_, line)| !is_comment(line)).try_for_each(|(index, line)| {
            match Job::parse(line) {
                Ok(Job { status: Some(2..=4), .. }) if self.doubled => Ok(()),
                parsed => {
                    sink.settle(parsed.map(|job| job.fill(&mut row, self.origin)), &mut row, first_line + index, line)
                }
            }
        })
    }
}
