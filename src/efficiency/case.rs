//! What one run held and what it used, from its record and its samples.

use serde::{Deserialize, Serialize};

use super::sizing::{self, Size};
use crate::model::units::MICROS;
use crate::model::{Bytes, Field, FieldSet, Phase, Record, Run, Seconds, State, Timestamp, Zone, tres};
use crate::site::Cluster;
use crate::site::cores::Threads;
use crate::site::hardware::Inventory;
use crate::telemetry::{Mean, Observed};
use crate::usage::measure::Scale;

/// A card that was idle for this much of a run was not used by it.
const UNUSED_PART: f64 = 0.97;

/// What each of the run's nodes has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NodeSize {
    pub cores: f64,
    pub memory: Bytes,
    pub cards: u32,
}

impl NodeSize {
    /// How many such nodes hold what the run asked for.
    pub fn needed_for(self, case: &Case) -> f64 {
        let by_memory = case.asked.memory.map_or(0.0, |memory| memory.0 as f64 / self.memory.0.max(1) as f64);
        let by_cards = if self.cards > 0 { case.gpus as f64 / f64::from(self.cards) } else { 0.0 };
        (case.cores / self.cores).max(by_memory).max(by_cards).ceil()
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Case {
    pub state: Option<State>,
    pub end: Timestamp,
    pub seconds: Seconds,
    pub asked: Size,
    pub cores: f64,
    pub core_equivalents: f64,
    pub nodes: i64,
    pub gpus: i64,
    /// Of its largest step, if that had several.
    pub tasks: Option<i64>,
    /// The most that its partition allows.
    pub max_time: Option<Seconds>,
    pub node: Option<NodeSize>,
    pub whole_nodes: bool,
    /// What the user did not choose cannot be held against them.
    pub chose_memory: bool,
    pub chose_time: bool,
    pub chose_nodes: bool,
    pub busy_cpus: Option<f64>,
    /// Slurm loses the CPU time of processes that a signal ends, so its figure holds only for a job that completed.
    pub cpu_is_certain: bool,
    pub idle_nodes: i64,
    pub memory_used: Option<Bytes>,
    /// From 0 to 1, over the cards that were measured.
    pub gpu_busy: Option<f64>,
    pub gpu_is_certain: bool,
    pub gpu_memory_used: Option<Bytes>,
    /// Summed over its cards.
    pub gpu_idle: Seconds,
    /// The cards that were idle for a long stretch, and those that were all through.
    pub idle_cards: i64,
    pub unused_cards: i64,
}

impl Case {
    /// Of a job that has not yet run.
    pub fn of_request(requested: &crate::model::Tres, chose_memory: bool, time: Option<Seconds>) -> Self {
        let asked =
            Size { cpus: requested.get(tres::CPU), memory: requested.get(tres::MEM).map(Bytes::from_mib), time };
        Self {
            asked,
            nodes: requested.get(tres::NODE).unwrap_or(1),
            gpus: requested.get(tres::GPU).unwrap_or(0),
            chose_memory,
            ..Self::default()
        }
    }

    /// Two threads of a core that are both busy are one busy core.
    pub fn busy_cores(&self) -> Option<f64> {
        Some(self.busy_cpus?.min(self.cores))
    }

    pub fn cpu_efficiency(&self) -> Option<f64> {
        Some(self.busy_cores()? / self.cores)
    }

    pub fn memory_efficiency(&self) -> Option<f64> {
        Some(self.memory_used?.0 as f64 / self.asked.memory?.0 as f64)
    }

    pub fn time_efficiency(&self) -> Option<f64> {
        Some(self.seconds.0 as f64 / self.asked.time?.0 as f64)
    }

    pub fn hours(&self) -> f64 {
        self.seconds.0 as f64 / Seconds::HOUR.0 as f64
    }
}

pub struct Examiner<'a> {
    pub cluster: &'a Cluster,
    pub inventory: Inventory<'a>,
    pub scale: Scale<'a>,
    threads: Threads,
    pub now: Timestamp,
}

impl<'a> Examiner<'a> {
    pub fn new(cluster: &'a Cluster, zone: Zone, now: Timestamp) -> Self {
        Self {
            cluster,
            inventory: Inventory::of(cluster),
            scale: Scale::new(cluster, zone),
            threads: Threads::of(cluster),
            now,
        }
    }

    pub fn fields(&self) -> FieldSet {
        use Field::*;
        let own =
            [State, Start, End, Nodes, NodeList, ReqNodes, ReqTres, CpuUsed, PeakMem, NeededMem, GpuBusy, AdminComment];
        FieldSet::of(&own).with(FieldSet::of(&[MostTasks])).with(self.scale.fields()).with(Run::PRESUMED_FIELDS)
    }

    /// `None` for a job that never ran.
    pub fn case(&self, job: &Record, sampled: Option<&Observed>) -> Option<Case> {
        let (run, asked, rules) = (Run::presumed(job, self.now), Size::asked_by(job), &self.cluster.waste);
        let summary = crate::model::jobstats::Jobstats::of(job);
        let summed_up = summary.as_ref().map(|stats| Seconds(stats.total_time as i64));
        let seconds = run.map(|run| run.held.length() - run.suspended).or(job.number(Field::RunSeconds).map(Seconds));
        let seconds = summed_up
            .filter(|_| job.phase() == Phase::Running)
            .or(seconds)
            .or(summed_up)
            .filter(|seconds| seconds.0 > 0)?;
        let (cpus, nodes) = (asked.cpus?, job.number(Field::Nodes).unwrap_or(1).max(1));
        let partition = job.text(Field::Partition).and_then(|name| self.cluster.partition(name));
        let group = self.inventory.typical(job.text(Field::NodeList), job.text(Field::Partition));
        let whole_nodes = partition.is_some_and(|partition| partition.whole_node);
        let given_memory = match partition.and_then(|partition| partition.default_memory_per_cpu) {
            Some(each) => Some(each * cpus),
            None => group.map(|group| group.memory * nodes),
        };
        let nodes_asked = || {
            job.number(Field::ReqNodes).or_else(|| {
                tres::counts(job.text(Field::ReqTres)?).find(|(name, _)| *name == tres::NODE).map(|(_, count)| count)
            })
        };
        let recorded = job
            .number(Field::CpuUsed)
            .filter(|_| job.phase() != Phase::Running)
            .map(|micros| micros as f64 / MICROS as f64);
        // More CPU time than the allocation could give is a fault of measurement.
        let recorded = recorded.filter(|used| *used <= 1.1 * cpus as f64 * (seconds.0 + 2) as f64);
        let mut case = Case {
            state: job.state(),
            end: run.map(|run| run.held.end).unwrap_or_default(),
            seconds,
            asked,
            cores: cpus as f64 / f64::from(self.threads.per_core(job)),
            nodes,
            gpus: job.number(Field::Gpus).unwrap_or(0),
            tasks: job.number(Field::MostTasks),
            max_time: partition.and_then(|partition| partition.max_time),
            node: group.map(|group| NodeSize { cores: group.cores(), memory: group.memory, cards: group.cards() }),
            whole_nodes,
            chose_memory: !whole_nodes
                && !partition.is_some_and(|partition| partition.ignore_memory)
                && asked.memory != given_memory,
            chose_time: asked.time
                != partition.and_then(|partition| {
                    partition.default_time.or(partition.max_time.filter(|_| !self.cluster.queue.require_time))
                }),
            chose_nodes: nodes > 1 && nodes_asked() == Some(nodes),
            busy_cpus: recorded.map(|used| used / seconds.0 as f64),
            cpu_is_certain: job.state() == Some(State::Completed),
            memory_used: sizing::memory_needed(job),
            gpu_busy: job.number(Field::GpuBusy).map(|permille| permille as f64 / 1e3),
            gpu_is_certain: summary.is_none() && job.has(Field::GpuBusy),
            ..Case::default()
        };
        self.scale.weigh(job, |portion| case.core_equivalents += portion.core_equivalents.unwrap_or(0.0));
        if case.gpu_is_certain && case.gpu_busy == Some(0.0) && seconds >= rules.idle_gpu_for {
            (case.gpu_idle, case.idle_cards, case.unused_cards) = (seconds * case.gpus, case.gpus, case.gpus);
        }
        let summary = summary.map(Observed::from);
        // A record without its allocation does not say how many cards the job had.
        case.gpus = job.number(Field::Gpus).or(summary.as_ref().map(|stats| stats.cards.len() as i64)).unwrap_or(0);
        for observed in summary.iter().chain(sampled) {
            self.add(&mut case, observed);
        }
        Some(case)
    }

    /// Where the record and the samples differ, the busier is believed.
    fn add(&self, case: &mut Case, observed: &Observed) {
        let (rules, seconds) = (&self.cluster.waste, case.seconds.0 as f64);
        let enough = |mean: Mean| mean.value().filter(|_| mean.covered.0 as f64 >= rules.min_coverage * seconds);
        let busy: Option<Vec<f64>> = observed.nodes.values().map(|node| enough(node.busy)).collect();
        if let Some(busy) = busy.filter(|busy| busy.len() as i64 == case.nodes) {
            let idle_below = rules.idle_node * case.cores / case.nodes as f64;
            case.idle_nodes = busy.iter().filter(|busy| **busy < idle_below).count() as i64;
            (case.busy_cpus, case.cpu_is_certain) =
                (Some(busy.iter().sum::<f64>().max(case.busy_cpus.unwrap_or(0.0))), true);
        }
        // Samples may miss a peak, so they can only raise what the record says, unless they cover the run.
        let hungriest = observed
            .nodes
            .values()
            .filter_map(|node| node.peak_memory)
            .max()
            .map(|peak| peak * observed.nodes.len() as i64);
        if case.memory_used.is_some()
            || observed.nodes.len() as i64 == case.nodes
                && observed.nodes.values().all(|node| enough(node.busy).is_some())
        {
            case.memory_used = case.memory_used.max(hungriest);
        }
        let measured: Vec<f64> = observed.cards.values().filter_map(|card| card.busy.value()).collect();
        if measured.is_empty() {
            return;
        }
        let is_certain =
            observed.cards.len() as i64 == case.gpus && observed.cards.values().all(|card| enough(card.busy).is_some());
        if is_certain || !case.gpu_is_certain {
            (case.gpu_busy, case.gpu_is_certain) =
                (Some(measured.iter().sum::<f64>() / measured.len() as f64 / 100.0), is_certain);
        }
        case.gpu_memory_used = observed
            .cards
            .values()
            .map(|card| card.peak_memory)
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().max());
        let idle_times = || observed.cards.values().map(|card| card.idle_time(rules.idle_gpu_for));
        case.gpu_idle = idle_times().fold(Seconds(0), |sum, idle| sum + idle);
        case.idle_cards = idle_times().filter(|idle| idle.0 > 0).count() as i64;
        case.unused_cards = idle_times().filter(|idle| idle.0 as f64 >= UNUSED_PART * seconds).count() as i64;
    }
}
