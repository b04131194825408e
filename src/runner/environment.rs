//! What a job is told about itself: the `SLURM_*` variables.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::Names;
use super::messages::{Raw, Variables};
use crate::model::{Bytes, JobNumber, TaskSet, hostlist};
use crate::scheduler::job::{Memory, Per, Share};
use crate::scheduler::status::JobView;
use crate::site::Cluster;

pub type Settings = Vec<(String, String)>;

/// Slurm's short form of a count for each node: `2(x3),1`.
pub fn per_node(counts: impl Iterator<Item = i64>) -> String {
    let counts: Vec<i64> = counts.collect();
    let run = |run: &[i64]| if run.len() == 1 { run[0].to_string() } else { format!("{}(x{})", run[0], run.len()) };
    Vec::from_iter(counts.chunk_by(PartialEq::eq).map(run)).join(",")
}

pub fn card_list(cards: &[u32]) -> String {
    Vec::from_iter(cards.iter().map(u32::to_string)).join(",")
}

/// Pairs of names and values, leaving out those with no value.
#[macro_export]
macro_rules! settings {
    ($($($name:literal)|+ => $value:expr),* $(,)?) => {{
        let mut all = $crate::runner::environment::Settings::new();
        $(if let Some(value) = $value { $(all.push(($name.to_owned(), value.to_string()));)+ })*
        all
    }};
}

/// A run, as its processes see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub number: JobNumber,
    pub names: Names,
    pub shares: Arc<Vec<Share>>,
    pub cpus_per_task: i64,
    pub cards_per_task: Option<u32>,
    cards_are_scheduled: bool,
    variables: Settings,
    /// Where this cluster's own `srun` and the like are.
    commands: PathBuf,
}

/// The variables that describe the indices of an array, which are the same for all its tasks.
pub fn array_variables(array: &str) -> Settings {
    let tasks = TaskSet::parse(array).unwrap_or_default().tasks;
    let strides = || tasks.windows(2).map(|pair| pair[1] - pair[0]);
    let stride = strides().next().filter(|first| strides().all(|stride| stride == *first));
    settings! {
        "SLURM_ARRAY_TASK_COUNT" => tasks.first().map(|_| tasks.len()),
        "SLURM_ARRAY_TASK_MIN" => tasks.first(),
        "SLURM_ARRAY_TASK_MAX" => tasks.last(),
        "SLURM_ARRAY_TASK_STEP" => tasks.first().map(|_| stride.unwrap_or(1)),
    }
}

/// Whether a variable describes a job, and so must not be inherited by one that it submits.
pub fn describes_job(name: &[u8]) -> bool {
    let preference = [&b"SLURM_TIME_FORMAT"[..], b"SLURM_CONF", b"SLURM_ACCOUNT", b"SLURM_MPI_TYPE"].contains(&name);
    !preference && name.starts_with(b"SLURM") || name == super::tree::MARKER.as_bytes()
}

impl Allocation {
    pub fn new(view: &JobView, shares: Arc<Vec<Share>>, cluster: &Cluster, data: &Path) -> Self {
        let (job, spec, need) = (&view.job, &view.job.spec, &view.job.spec.need);
        let nodes = hostlist::compress(&Vec::from_iter(shares.iter().map(|share| &share.node)));
        let cards = |per| need.gpus.as_ref().filter(|gpus| gpus.per == per).map(|gpus| gpus.count);
        let memory =
            |wanted: fn(i64) -> Memory| view.memory.map(Memory::mib).filter(|mib| view.memory == Some(wanted(*mib)));
        let first = shares.first().cloned().unwrap_or_default();
        let is_by_node = matches!(view.memory, None | Some(Memory::PerNode(_)));
        let variables = settings! {
            "COREYEAR_DATA" => Some(data.display()),
            "SLURM_CLUSTER_NAME" => Some(&cluster.name),
            "SLURM_JOB_ID" | "SLURM_JOBID" => Some(job.number),
            "SLURM_JOB_NAME" => Some(&spec.name),
            "SLURM_JOB_USER" => Some(&spec.user),
            "SLURM_JOB_UID" => Some(spec.uid),
            "SLURM_JOB_GID" => Some(spec.gid),
            "SLURM_JOB_ACCOUNT" => Some(&spec.account),
            "SLURM_JOB_QOS" => Some(&spec.qos),
            "SLURM_JOB_PARTITION" => Some(job.partition()),
            "SLURM_JOB_START_TIME" => view.start().map(|time| time.0),
            "SLURM_JOB_END_TIME" => view.end().map(|time| time.0),
            "SLURM_JOB_DEPENDENCY" => Some(&spec.dependency).filter(|text| !text.is_empty()),
            "SLURM_JOB_NODELIST" | "SLURM_NODELIST" => Some(&nodes),
            "SLURM_JOB_NUM_NODES" | "SLURM_NNODES" => Some(shares.len()),
            "SLURM_JOB_CPUS_PER_NODE" => Some(per_node(shares.iter().map(|share| share.cpus))),
            "SLURM_TASKS_PER_NODE" => Some(per_node(shares.iter().map(|share| share.tasks))),
            "SLURM_NTASKS" | "SLURM_NPROCS" => need.tasks.or(need.tasks_per_node).map(|_| view.tasks),
            "SLURM_NTASKS_PER_NODE" => need.tasks_per_node,
            "SLURM_CPUS_PER_TASK" => need.cpus_per_task,
            "SLURM_CPUS_PER_GPU" => need.cpus_per_gpu,
            "SLURM_MEM_PER_NODE" => is_by_node.then_some(first.memory_mib),
            "SLURM_MEM_PER_CPU" => memory(Memory::PerCpu),
            "SLURM_MEM_PER_GPU" => memory(Memory::PerGpu),
            "SLURM_GPUS" => cards(Per::Job),
            "SLURM_GPUS_PER_NODE" => cards(Per::Node),
            "SLURM_GPUS_PER_TASK" => cards(Per::Task),
            "SLURM_JOB_GPUS" => Some(card_list(&first.cards)).filter(|list| !list.is_empty()),
            "SLURM_ARRAY_JOB_ID" => job.task.map(|task| task.array),
            "SLURM_ARRAY_TASK_ID" => job.task.map(|task| task.index),
            "SLURM_RESTART_COUNT" => Some(job.restarts).filter(|count| *count > 0),
        };
        Self {
            number: job.number,
            names: Names::of(job),
            shares,
            cpus_per_task: view.cpus_per_task,
            cards_per_task: cards(Per::Task),
            cards_are_scheduled: cluster.nodes.iter().any(|group| !group.gpus.is_empty()),
            variables,
            commands: commands_in(data),
        }
    }

    pub fn cpus(&self) -> i64 {
        self.shares.iter().map(|share| share.cpus).sum()
    }

    pub fn memory(&self) -> Bytes {
        Bytes::from_mib(self.shares.iter().map(|share| share.memory_mib).sum())
    }

    /// The cards that steps can have to themselves. With several nodes, a step sees all on its own.
    pub fn divisible_cards(&self) -> &[u32] {
        if let [only] = self.shares.as_slice() { &only.cards } else { &[] }
    }

    pub fn first_node(&self) -> &str {
        self.shares.first().map_or("", |share| &share.node)
    }

    /// Where cards are scheduled, a job that was given none sees none.
    pub fn task_variables(
        &self,
        share: &Share,
        cards: &[u32],
        task: usize,
        node_index: usize,
        local: usize,
    ) -> Settings {
        settings! {
            "SLURMD_NODENAME" => Some(&share.node),
            "SLURM_CPUS_ON_NODE" => Some(share.cpus),
            "SLURM_GPUS_ON_NODE" => Some(share.cards.len()).filter(|count| *count > 0),
            "CUDA_VISIBLE_DEVICES" => self.cards_are_scheduled.then(|| card_list(cards)),
            "CUDA_DEVICE_ORDER" => cards.first().map(|_| "PCI_BUS_ID"),
            "SLURM_PROCID" => Some(task),
            "SLURM_NODEID" => Some(node_index),
            "SLURM_LOCALID" => Some(local),
        }
    }

    /// For the script, or the shell of `salloc`.
    pub fn batch_variables(&self) -> Settings {
        self.shares.first().map(|share| self.task_variables(share, &share.cards, 0, 0, 0)).unwrap_or_default()
    }

    /// The user's variables, then the job's, then `own`: of two with one name, the later counts.
    pub fn environment(&self, mut variables: Variables, own: Settings) -> Variables {
        let path = variables
            .iter()
            .rfind(|(name, _)| name.bytes() == b"PATH")
            .map_or("/usr/local/bin:/usr/bin:/bin".as_ref(), |(_, path)| path.os());
        let rest = std::env::split_paths(path).filter(|directory| *directory != self.commands);
        let path = std::env::join_paths([self.commands.clone()].into_iter().chain(rest)).ok();
        variables.extend(path.map(|path| (Raw::from("PATH"), path.into())));
        variables.extend(self.variables.iter().cloned().chain(own).map(|(name, value)| (name.into(), value.into())));
        variables
    }
}

/// The service keeps links to Slurm's commands here, so that a script's `srun` is ours whatever else is installed.
pub fn commands_in(data: &Path) -> PathBuf {
    data.join("bin")
}
