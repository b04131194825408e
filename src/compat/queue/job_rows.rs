//! Jobs as `squeue`, `sprio` and `scontrol show` list them.

use std::collections::HashMap;

use crate::app::queue::Moment;
use crate::model::{Bytes, JobNumber, Seconds, State, TaskSet, Timestamp, Tres, hostlist, tres};
use crate::runner::files::{Names, batch_files};
use crate::scheduler::job::Per;
use crate::scheduler::status::JobView;

/// A job, or the waiting tasks of an array.
pub(super) struct Row {
    pub view: JobView,
    tasks: Vec<i64>,
    pub moment: Moment,
}

impl Row {
    /// `3`, or `3-50%2` for the tasks that wait.
    pub fn task_text(&self) -> Option<String> {
        let throttle = self.view.job.task?.throttle.filter(|_| !self.tasks.is_empty());
        let tasks = if self.tasks.is_empty() { vec![self.view.job.task?.index] } else { self.tasks.clone() };
        Some(TaskSet { tasks, throttle }.to_string())
    }

    pub fn id(&self) -> String {
        match self.task_text() {
            Some(tasks) if tasks.contains(['-', ',', '%']) => format!("{}_[{tasks}]", self.view.job.submission()),
            _ => self.view.job.id().to_string(),
        }
    }

    /// The raw id, which for waiting tasks is the array's.
    pub fn number(&self) -> JobNumber {
        if self.tasks.len() > 1 { self.view.job.submission() } else { self.view.job.number }
    }

    pub fn time(&self, time: Option<Timestamp>, none: &str) -> String {
        time.map_or(none.to_owned(), |time| self.moment.zone.format(time))
    }

    pub fn elapsed(&self) -> Seconds {
        self.view.job.elapsed(self.moment.now)
    }

    pub fn nodes(&self) -> &str {
        self.view.job.run.as_ref().map_or("", |run| &run.nodes)
    }

    pub fn first_node(&self) -> String {
        hostlist::expand(self.nodes()).and_then(|nodes| nodes.into_iter().next()).unwrap_or_default()
    }

    /// Input, output and errors. Empty for someone who may not see them.
    pub fn files(&self) -> [String; 3] {
        let job = &self.view.job;
        let names = Names {
            number: self.number(),
            index: job.task.map(|task| task.index).filter(|_| self.tasks.len() < 2),
            ..Names::of(job)
        };
        if job.spec.directory.is_empty() { Default::default() } else { batch_files(job, &names, &self.first_node()) }
    }

    pub fn memory(&self) -> String {
        let by_node = self.view.tres().get(tres::MEM).unwrap_or(0) / self.view.nodes().max(1);
        Bytes::from_mib(self.view.memory.map_or(by_node, |memory| memory.mib())).to_string()
    }

    pub fn gres(&self, per: Per) -> Option<String> {
        let gpus = self.view.job.spec.need.gpus.as_ref().filter(|gpus| gpus.per == per)?;
        Some(format!(
            "gres:gpu:{}{}",
            gpus.model.as_ref().map(|model| format!("{model}:")).unwrap_or_default(),
            gpus.count
        ))
    }

    pub fn cpus(&self) -> i64 {
        self.view.tres().get(tres::CPU).unwrap_or(0)
    }

    pub fn least_cpus_a_node(&self) -> i64 {
        self.view.cpus_per_task * i64::from(self.view.job.spec.need.tasks_per_node.unwrap_or(1))
    }

    pub fn place_or_reason(&self) -> String {
        let shows_reason = self.nodes().is_empty()
            || matches!(self.view.job.state(), State::Failed | State::Timeout | State::OutOfMemory);
        if shows_reason { format!("({})", self.view.reason()) } else { self.nodes().to_owned() }
    }
}

/// In the controller's order, which is not sacct's.
pub(super) fn tres_text(amounts: &Tres) -> String {
    let built_in = [tres::CPU, tres::MEM, tres::NODE, tres::BILLING];
    let mut entries: Vec<(&str, i64)> = amounts.iter().filter(|(_, count)| *count > 0).collect();
    entries.sort_by_key(|(name, _)| built_in.iter().position(|known| known == name).unwrap_or(built_in.len()));
    let entry = |&(name, count): &(&str, i64)| {
        if name == tres::MEM { format!("mem={}", Bytes::from_mib(count)) } else { format!("{name}={count}") }
    };
    Vec::from_iter(entries.iter().map(entry)).join(",")
}

/// With `fold`, the tasks of an array that have never run and wait for the same kind of thing share a row.
pub(super) fn rows(mut views: Vec<JobView>, moment: Moment, fold: bool) -> Vec<Row> {
    views.sort_by_key(|view| (view.job.submission(), view.job.task.map(|task| task.index)));
    let (mut rows, mut folds) = (Vec::<Row>::new(), HashMap::new());
    for view in views {
        let job = &view.job;
        let Some(task) = job.task.filter(|_| fold && job.is_pending() && job.restarts == 0) else {
            rows.push(Row { view, tasks: Vec::new(), moment });
            continue;
        };
        let at = *folds
            .entry((task.array, job.hold.is_some(), job.dependency.is_met(), job.spec.time))
            .or_insert(rows.len());
        if at == rows.len() {
            rows.push(Row { view, tasks: Vec::new(), moment });
        }
        rows[at].tasks.push(task.index);
    }
    rows
}
