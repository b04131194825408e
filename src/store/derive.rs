//! The fields that every query wants, worked out once from whatever columns the sources had.

use std::fmt::Write;

use crate::model::tres::{self, TYPED_GPU};
use crate::model::units::{Bytes, digits};
use crate::model::{Field, FieldSet, Phase, Record, State};

/// The number that old Slurm sometimes printed in place of the name `gpu`.
const GPU_PLUGIN_ID: &str = "7696487";

#[derive(Default)]
struct Resources {
    cpus: Option<i64>,
    nodes: Option<i64>,
    memory: Option<i64>,
    gpus: i64,
    gpu_models: String,
}

impl Resources {
    fn from_tres(list: &str) -> Self {
        let (mut found, mut typed_gpus) = (Self::default(), 0_i64);
        for (name, value) in tres::entries(list) {
            let count = || tres::count(name, value);
            match name {
                tres::CPU => found.cpus = count(),
                tres::NODE => found.nodes = count(),
                tres::MEM => found.memory = count().map(|mib| Bytes::from_mib(mib).0),
                tres::GPU => found.gpus = count().unwrap_or(0),
                _ => {
                    if let Some(model) = name.strip_prefix(TYPED_GPU)
                        && let Some(cards) = count()
                    {
                        typed_gpus = typed_gpus.saturating_add(cards);
                        found.add_model(model, cards);
                    }
                }
            }
        }
        found.gpus = found.gpus.max(typed_gpus);
        found
    }

    /// `gpu`, `gpu:2` or `gpu:p100:4`.
    fn from_gres(list: &str) -> Self {
        let mut found = Self::default();
        for entry in list.split(',') {
            let mut parts = entry.split('(').next().unwrap_or_default().trim_start_matches("PER_NODE:").split(':');
            if matches!(parts.next(), Some("gpu" | GPU_PLUGIN_ID)) {
                let rest: Vec<&str> = parts.collect();
                let cards = rest.last().and_then(|last| digits(last));
                found.gpus = found.gpus.saturating_add(cards.unwrap_or(1));
                if rest.len() > usize::from(cards.is_some()) {
                    found.add_model(rest[0], cards.unwrap_or(1));
                }
            }
        }
        found
    }

    fn add_model(&mut self, model: &str, cards: i64) {
        let _ = write!(self.gpu_models, "{}{model}={cards}", if self.gpu_models.is_empty() { "" } else { "," });
    }
}

pub(super) fn positive(number: Option<i64>) -> Option<i64> {
    number.filter(|number| *number > 0)
}

/// Slurm gives a job that was cancelled in the queue no start, or one equal to its end.
fn never_ran(job: &Record) -> bool {
    let (start, elapsed) = (job.number(Field::Start), job.number(Field::Elapsed));
    let instant = start.is_some() && start == job.number(Field::End);
    let unplaced = job
        .text(Field::NodeList)
        .map_or(!job.has(Field::AllocTres) && job.state() == Some(State::Cancelled), |nodes| nodes == "None assigned");
    let no_time = positive(elapsed).is_none()
        && (instant && unplaced || start.is_none() && elapsed.is_some() && (unplaced || job.has(Field::End)));
    job.phase() == Phase::Pending || no_time
}

/// Sets when the job held its resources. `resized_at` is the end of the run's previous segment.
pub fn interval(job: &mut Record, resized_at: Option<i64>) {
    job.keep(FieldSet::ALL.without(FieldSet::DERIVED));
    if never_ran(job) {
        return job.set_number(Field::RunSeconds, 0);
    }
    let (start, end, suspended) =
        (job.number(Field::Start), job.number(Field::End), job.number(Field::Suspended).unwrap_or(0).max(0));
    let by_cpu_time = || job.number(Field::CpuTime)?.checked_div(job.number(Field::AllocCpus)?);
    let mut seconds = job
        .number(Field::Elapsed)
        .filter(|elapsed| *elapsed >= 0)
        .or_else(|| Some((end? - start? - suspended).max(0)))
        .or_else(by_cpu_time);
    let mut start = start.or_else(|| Some(end? - seconds? - suspended));
    let end =
        start.map(|start| end.unwrap_or(start + seconds.unwrap_or(0) + suspended).max(start + seconds.unwrap_or(0)));
    // The row after a resize keeps the run's first start, and so repeats the time before it.
    if let (Some(first), Some(end), Some(resized_at)) = (start, end, resized_at)
        && first < resized_at
        && resized_at <= end
    {
        start = Some(resized_at);
        seconds = seconds.map(|seconds| seconds.min(end - resized_at));
    }
    job.put_number(Field::RunStart, start);
    job.put_number(Field::RunEnd, end);
    job.put_number(Field::RunSeconds, seconds);
}

/// Sets what two runs of one id, in order, say about each other. Call [`interval`] on both first.
pub fn succession(earlier: &mut Record, later: &mut Record) {
    if earlier.has(Field::Sibling) || earlier.has(Field::ArrayTasks) {
        return;
    }
    let (submit, start) = (later.number(Field::Submit), later.number(Field::Start));
    let is_resubmitted = submit > earlier.number(Field::Submit);
    if earlier.phase() != Phase::Finished {
        earlier.put_number(Field::OverBy, submit.filter(|_| is_resubmitted).or(start));
    }
    let touches = start.is_some() && start == earlier.number(Field::End);
    if touches
        && submit.is_some()
        && submit == earlier.number(Field::Submit)
        && earlier.state() != Some(State::Resizing)
    {
        later.set_number(Field::Continues, 1);
    }
}

/// Sets what the job asked for and held. Call [`interval`] first.
pub fn resources(job: &mut Record) {
    let held = job.text(Field::AllocTres).map(Resources::from_tres);
    let wanted = || job.text(Field::ReqTres).map(Resources::from_tres);
    let stated = |field| positive(job.number(field));
    let by_cpu_time = || job.number(Field::CpuTime)?.checked_div(job.number(Field::RunSeconds)?);
    let cpus = stated(Field::AllocCpus)
        .or_else(|| held.as_ref()?.cpus)
        .or_else(by_cpu_time)
        .or_else(|| stated(Field::ReqCpus).filter(|_| !job.has(Field::AllocCpus)));
    let nodes = stated(Field::AllocNodes)
        .or_else(|| held.as_ref()?.nodes)
        .or_else(|| stated(Field::NodeCount))
        .or_else(|| stated(Field::ReqNodes));
    let held_memory = positive(held.as_ref().and_then(|held| held.memory));
    let wanted_memory = stated(Field::ReqMem)
        .or_else(|| stated(Field::ReqMemPerCpu)?.checked_mul(cpus?))
        .or_else(|| stated(Field::ReqMemPerNode)?.checked_mul(nodes?))
        .or_else(|| positive(wanted()?.memory))
        .or(held_memory);
    let gres = || job.text(Field::AllocGres).or(job.text(Field::ReqGres)).map(Resources::from_gres);
    let cards = match held {
        Some(held) if held.gpus > 0 => Some(held),
        Some(held) => gres().or(Some(held)),
        None => gres().or_else(wanted),
    };

    let mut id = String::new();
    job.job_id().push_to(&mut id);
    job.set_text(Field::JobId, &id);
    job.put_number(Field::WantedMem, wanted_memory);
    if never_ran(job) {
        return [Field::Cpus, Field::Nodes, Field::Gpus].into_iter().for_each(|field| job.set_number(field, 0));
    }
    job.put_number(Field::Cpus, cpus);
    job.put_number(Field::Nodes, nodes);
    job.put_number(Field::AllocMem, held_memory.or(wanted_memory));
    if let Some(cards) = cards {
        job.set_number(Field::Gpus, cards.gpus);
        job.set_text(Field::GpuModels, &cards.gpu_models);
    }
}
