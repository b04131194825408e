//! The rules that find waste, and their thresholds: `[cluster.waste]`.

use std::collections::BTreeMap;

use clap::ValueEnum;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    IdleGpu,
    GpuTooLarge,
    LowGpu,
    CoresPerGpu,
    MemoryPerGpu,
    GpuSpread,
    IdleNodes,
    IdleCores,
    Serial,
    LowCpu,
    Memory,
    Spread,
    TimeLimit,
    ShortJobs,
    OutOfMemory,
    Timeouts,
    LoginNode,
}

impl Rule {
    /// In the order in which they are tried.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// As the settings spell it.
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Whether it counts hours that were held for nothing. The others cost waiting, or the scheduler's time.
    pub fn wastes_hours(self) -> bool {
        !matches!(
            self,
            Self::GpuSpread | Self::Spread | Self::TimeLimit | Self::ShortJobs | Self::Timeouts | Self::LoginNode
        )
    }
}

/// Parts of a whole are from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Waste {
    pub off: Vec<Rule>,
    pub exempt_partitions: Vec<String>,
    pub exempt_qos: Vec<String>,
    /// A shorter job accuses nobody.
    pub min_run: Seconds,
    /// The part of a run that samples must cover for their mean to count.
    pub min_coverage: f64,
    pub memory_factor: f64,
    pub min_unused_memory: Bytes,
    pub low_cpu: f64,
    /// For jobs on whole nodes, in place of `low_cpu`.
    pub idle_cores: f64,
    pub idle_node: f64,
    /// Nodes held over nodes needed.
    pub spread_factor: f64,
    pub time_limit_used: f64,
    pub min_unused_time: Seconds,
    pub short_job: Seconds,
    pub short_jobs_per_day: u64,
    pub repeated_failures: u64,
    /// A card below this is idle.
    pub idle_gpu: f64,
    pub idle_gpu_for: Seconds,
    /// From the first warning.
    pub idle_gpu_second_warning: Seconds,
    /// From the second warning. Until it is set, no job is cancelled.
    pub idle_gpu_cancel_after: Option<Seconds>,
    pub low_gpu: f64,
    /// A smaller card is advised if the job would keep it no busier than this.
    pub smaller_gpu_busy: f64,
    /// The memory of the models whose names do not give it.
    pub gpu_memory: BTreeMap<String, Bytes>,
    /// Cores or memory for each card, over the node's share for each card.
    pub per_gpu_factor: f64,
    pub login_cpu_time: Seconds,
    pub login_memory: Bytes,
    pub login_allowed: Vec<String>,
    /// What hours are worth where the rate card has no price for them.
    pub core_hour_price: Option<Decimal>,
    pub gpu_hour_price: Option<Decimal>,
    /// For ranking without prices: the core-equivalents that one card weighs.
    pub cores_per_gpu: f64,
    pub penalty: Option<Penalty>,
}

/// Lowers the priority of new jobs of someone who has had this many digests, and has wasted again since the last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Penalty {
    pub points: u32,
    pub after_digests: usize,
}

impl Default for Waste {
    fn default() -> Self {
        let allowed = ["rsync", "scp", "sftp-server", "ssh", "sshd", "rclone", "cp", "mv", "tar", "wget", "curl"];
        Self {
            off: Vec::new(),
            exempt_partitions: Vec::new(),
            exempt_qos: Vec::new(),
            min_run: Seconds::MINUTE * 15,
            min_coverage: 0.8,
            memory_factor: 3.0,
            min_unused_memory: Bytes::from_mib(1024),
            low_cpu: 0.5,
            idle_cores: 0.6,
            idle_node: 0.01,
            spread_factor: 2.0,
            time_limit_used: 0.2,
            min_unused_time: Seconds::HOUR * 4,
            short_job: Seconds::MINUTE * 2,
            short_jobs_per_day: 200,
            repeated_failures: 3,
            idle_gpu: 0.01,
            idle_gpu_for: Seconds::HOUR * 2,
            idle_gpu_second_warning: Seconds::HOUR * 2,
            idle_gpu_cancel_after: None,
            low_gpu: 0.15,
            smaller_gpu_busy: 0.8,
            gpu_memory: BTreeMap::new(),
            per_gpu_factor: 1.25,
            login_cpu_time: Seconds::MINUTE * 10,
            login_memory: Bytes::from_mib(4096),
            login_allowed: allowed.map(str::to_owned).into(),
            core_hour_price: None,
            gpu_hour_price: None,
            cores_per_gpu: 16.0,
            penalty: None,
        }
    }
}

impl Waste {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let parts = [
            ("min_coverage", self.min_coverage),
            ("low_cpu", self.low_cpu),
            ("idle_cores", self.idle_cores),
            ("idle_node", self.idle_node),
            ("time_limit_used", self.time_limit_used),
            ("idle_gpu", self.idle_gpu),
            ("low_gpu", self.low_gpu),
            ("smaller_gpu_busy", self.smaller_gpu_busy),
        ];
        if let Some((key, part)) = parts.into_iter().find(|(_, part)| !(0.0..=1.0).contains(part)) {
            return Err(format!("waste.{key} is {part}; it is a part from 0 to 1, so write 15 % as 0.15"));
        }
        let factors = [
            ("memory_factor", self.memory_factor),
            ("spread_factor", self.spread_factor),
            ("per_gpu_factor", self.per_gpu_factor),
        ];
        match factors.into_iter().find(|(_, factor)| !(1.0..).contains(factor)) {
            Some((key, factor)) => Err(format!("waste.{key} is {factor}, and must be 1 or more")),
            None => Ok(()),
        }
    }
}
