//! The settings of the bundled scheduler: `[cluster.queue]` and the limits of partitions.

use serde::{Deserialize, Serialize};

use super::{Cluster, faults};
use crate::model::error::nearest;
use crate::model::{Bytes, Seconds, hostlist};

/// How many models of card one node may hold.
pub const MAX_GPU_MODELS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduling {
    /// Runs the jobs of every declared node on this machine, whatever it really has.
    pub pretend_nodes: bool,
    pub backfill: bool,
    /// How many waiting jobs of each partition get a planned start, which no lower job may delay.
    pub backfill_depth: usize,
    /// Orders and backfills by predicted run times.
    pub predictive: bool,
    pub require_time: bool,
    /// Time limits are rounded up to a multiple of this.
    pub time_step: Seconds,
    /// From SIGTERM to SIGKILL.
    pub kill_wait: Seconds,
    /// How long `squeue` and `scontrol` remember a finished job.
    pub keep_finished: Seconds,
    /// One more than the highest array index.
    pub max_array_size: i64,
    pub max_jobs: usize,
    /// Whether a batch job that does not say may be requeued.
    pub requeue: bool,
    pub choose_account: AccountChoice,
    /// Accounts whose names begin with one of these hold an award.
    pub award_accounts: Vec<String>,
    /// Charges `NAME_cpu` or `NAME_gpu` when a user names the account `NAME`.
    pub account_suffixes: bool,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
    pub preemption: Preemption,
    pub core_cap: Option<CoreCap>,
    pub oversize: Option<Oversize>,
    pub debugjob: Option<Debugjob>,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            pretend_nodes: false,
            backfill: true,
            backfill_depth: 100,
            predictive: false,
            require_time: false,
            time_step: Seconds::MINUTE,
            kill_wait: Seconds(30),
            keep_finished: Seconds::MINUTE * 5,
            max_array_size: 1_001,
            max_jobs: 1_000_000,
            requeue: true,
            choose_account: AccountChoice::Default,
            award_accounts: Vec::new(),
            account_suffixes: false,
            limits: Limits::default(),
            preemption: Preemption::default(),
            core_cap: None,
            oversize: None,
            debugjob: None,
        }
    }
}

impl Scheduling {
    pub fn is_award(&self, account: &str) -> bool {
        self.award_accounts.iter().any(|prefix| account.starts_with(prefix))
    }
}

/// Which account a job that names none is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccountChoice {
    Default,
    /// The user's only account. With several, the job is refused.
    Only,
    /// One that holds an award, else the default.
    Award,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub min_time: Option<Seconds>,
    pub max_time: Option<Seconds>,
    pub nodes_per_job: Option<u32>,
    pub cpus_per_job: Option<u32>,
    pub running_per_user: Option<u32>,
    pub submitted_per_user: Option<u32>,
    pub gpus_per_user: Option<u32>,
    /// Waiting or running.
    pub gpu_jobs_per_user: Option<u32>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// How a partition treats jobs that ask for no GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CpuOnlyJobs {
    #[default]
    Equal,
    /// They wait behind every GPU job.
    Last,
    /// They also give way, after a warning, to a GPU job that needs their cores or memory.
    Yield,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PreemptBy {
    #[default]
    Nothing,
    /// A partition of a higher tier.
    Partition,
    /// A QOS whose `Preempt` list names the job's.
    Qos,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preemption {
    pub by: PreemptBy,
    /// From the warning to the end.
    pub grace: Seconds,
    /// Sent with the warning.
    pub signal: Option<Signal>,
    /// Whether a preempted job goes back to the queue, if it allows that.
    pub requeue: bool,
}

impl Default for Preemption {
    fn default() -> Self {
        Self { by: PreemptBy::Nothing, grace: Seconds::MINUTE * 2, signal: None, requeue: true }
    }
}

/// The physical cores that one user may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CoreCap {
    pub quiet: u32,
    pub busy: u32,
    pub grace: Seconds,
}

/// Lowers the priority of a job that asks for far more memory than its owner's jobs of that name have used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oversize {
    pub factor: u32,
    pub penalty: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Debugjob {
    pub partition: String,
    pub most_nodes: u32,
    pub time_on_one_node: Seconds,
    pub time_on_most_nodes: Seconds,
}

impl Debugjob {
    /// A straight line between the two times, in whole minutes.
    pub fn time_on(&self, nodes: u32) -> Option<Seconds> {
        let fall = (self.time_on_one_node - self.time_on_most_nodes) * (i64::from(nodes) - 1);
        let seconds = self.time_on_one_node.0 - fall.0 / (i64::from(self.most_nodes) - 1).max(1);
        (1..=self.most_nodes).contains(&nodes).then_some(Seconds::MINUTE * (seconds / 60).max(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub nix::sys::signal::Signal);

/// `USR1`, `SIGUSR1` or `10`.
impl std::str::FromStr for Signal {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let named = || format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG")).parse();
        let signal = text.parse::<i32>().map_or_else(|_| named(), TryFrom::try_from);
        signal.map(Self).map_err(|_| format!("{text:?} is not a signal; write one like TERM or USR1"))
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.as_str().trim_start_matches("SIG"))
    }
}
crate::serde_as_text!(Signal);

pub(super) fn check(cluster: &Cluster) -> Result<(), String> {
    let queue = &cluster.queue;
    if let Some(Debugjob { partition, .. }) = &queue.debugjob
        && cluster.partition(partition).is_none()
    {
        let meant = nearest(partition, cluster.partitions.iter().map(|known| known.name.as_str()));
        let help = meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        return Err(format!("queue.debugjob.partition is {partition:?}, and there is no such partition{help}"));
    }
    faults::first([
        (queue.time_step < Seconds(1), "queue.time_step must be above 0"),
        (queue.backfill_depth == 0, "queue.backfill_depth must be above 0"),
        (queue.core_cap.is_some_and(|cap| cap.busy > cap.quiet), "queue.core_cap.busy is above queue.core_cap.quiet"),
    ])
}

/// Why this machine cannot run the cluster's jobs, if it cannot.
pub fn misfit(cluster: &Cluster, cpus: usize, memory: Bytes) -> Option<String> {
    if cluster.slurm.is_some() {
        return Some("Slurm runs this cluster's jobs".to_owned());
    }
    let hosts: Vec<String> = cluster.nodes.iter().flat_map(|group| group.hosts()).collect();
    if hosts.is_empty() || cluster.partitions.is_empty() {
        return Some("the settings declare no nodes or no partitions".to_owned());
    }
    if let Some(group) = cluster.nodes.iter().find(|group| group.gpus.len() > MAX_GPU_MODELS) {
        return Some(format!("nodes {} have more than {MAX_GPU_MODELS} models of GPU", group.names));
    }
    // The kernel keeps a little more or less memory for itself from one version to the next.
    let fits = hosts.len() == 1
        && cluster.nodes.iter().all(|node| node.cpus as usize <= cpus && node.memory <= memory + Bytes(memory.0 / 50));
    (!fits && !cluster.queue.pretend_nodes).then(|| {
        format!(
            "the settings declare more ({}) than this machine has ({cpus} CPUs, {memory}); to run every node's jobs \
             here, set `pretend_nodes = true` under [cluster.queue] and restart the service",
            hostlist::compress(&hosts)
        )
    })
}
