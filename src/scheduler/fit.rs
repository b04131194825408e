//! Whether a partition's nodes could ever hold a request, and if not, what they could.

use std::sync::Arc;

use super::job::{Memory, Per};
use super::limits::Rules;
use super::shape::{self, Shape};
use super::{Need, Refusal, Scheduler, Spec, most_that_passes};
use crate::model::{Bytes, Seconds};
use crate::site::hardware::Partition;

const NO_SUCH_NODES: &str = "Requested node configuration is not available";

/// More of anything than a cluster has, and little enough that products of such counts cannot overflow.
const MAX_COUNT: u32 = 1 << 20;
const MAX_MEMORY_MIB: i64 = 1 << 32;
const MAX_KNOWN_SHAPES: usize = 4_096;

fn has_features(constraint: &str, features: &[String]) -> bool {
    constraint
        .split('|')
        .any(|all| all.split(['&', ',']).all(|name| name.is_empty() || features.iter().any(|has| has == name)))
}

pub(super) fn check_counts(need: &Need) -> Result<(), Refusal> {
    let nodes = need.nodes.map(|(fewest, _)| fewest);
    let cards = need.gpus.as_ref().map(|gpus| gpus.count);
    let counts = [nodes, need.tasks, need.tasks_per_node, need.cpus_per_task, need.cpus_per_gpu, cards];
    let memory = need.memory.map_or(0, Memory::mib);
    let product = counts.iter().flatten().map(|count| f64::from(*count)).product::<f64>();
    if counts.iter().flatten().any(|count| !(1..=MAX_COUNT).contains(count)) || product > 1e15 {
        return Err(Refusal::new(
            NO_SUCH_NODES,
            format!("counts of nodes, tasks, CPUs and GPUs go from 1 to {MAX_COUNT}"),
        ));
    }
    if !(0..=MAX_MEMORY_MIB).contains(&memory) {
        return Err(Refusal::new(NO_SUCH_NODES, format!("memory goes up to {}", Bytes::from_mib(MAX_MEMORY_MIB))));
    }
    Ok(())
}

impl Scheduler {
    pub(super) fn shape(&self, need: &Need, index: usize) -> Result<Shape, Refusal> {
        let (cluster, machine) = (&self.policy.cluster, &self.machine);
        let partition = &cluster.partitions[index];
        let mut features: Vec<&str> =
            cluster.nodes.iter().flat_map(|group| &group.features).map(String::as_str).collect();
        let constraint = need.constraint.trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
        if constraint.split(['|', '&', ',']).any(|name| !name.is_empty() && !features.contains(&name)) {
            features.sort_unstable();
            features.dedup();
            let known = if features.is_empty() { "none".to_owned() } else { features.join(", ") };
            return Err(Refusal::new("Invalid feature specification", format!("the nodes' features are: {known}")));
        }
        let named = |list| machine.named(list).ok_or_else(Refusal::unknown_node);
        let (mut required, mut excluded) = (named(&need.required)?, named(&need.excluded)?);
        excluded.sort_unstable();
        required.sort_unstable();
        required.dedup();
        let suits: Vec<bool> = cluster.nodes.iter().map(|group| has_features(constraint, &group.features)).collect();
        let usable = |node: &usize| suits[machine.nodes[*node].group] && excluded.binary_search(node).is_err();
        let mut nodes: Vec<usize> = machine.pools[index].nodes.iter().copied().filter(usable).collect();
        if nodes.is_empty() || required.iter().any(|node| !nodes.contains(node)) {
            let help = format!("partition {} has {}, which leaves none as asked for", partition.name, partition.nodes);
            return Err(Refusal::new(NO_SUCH_NODES, help));
        }
        // Given more names than nodes, a job takes any of them.
        if need.nodes.is_some_and(|(_, most)| (most as usize) < required.len()) {
            nodes = std::mem::take(&mut required);
        }
        let default = partition.default_memory_per_cpu.map(|each| Memory::PerCpu(each.mib().min(MAX_MEMORY_MIB)));
        let memory = if partition.ignore_memory { Some(Memory::PerNode(0)) } else { need.memory.or(default) };
        let need = Need { memory, exclusive: need.exclusive || partition.whole_node, ..need.clone() };
        let mut shape = Shape::new(machine, &need, nodes, required);
        let placement = shape
            .place(machine, |node| machine.nodes[node].size)
            .ok_or_else(|| self.misfit(&need, &shape, partition))?;
        shape.least = self.billed(machine.tres(shape::rooms(&placement)), partition);
        shape.least_cores = shape::cores(machine, &placement);
        Ok(shape)
    }

    pub(super) fn known_shape(&self, need: &Need, index: usize) -> Result<Arc<Shape>, Refusal> {
        let (key, mut shapes) = ((index, need.clone()), self.shapes.borrow_mut());
        if let Some(known) = shapes.get(&key) {
            return Ok(known.clone());
        }
        let shape = Arc::new(self.shape(need, index)?);
        if shapes.len() >= MAX_KNOWN_SHAPES {
            shapes.clear();
        }
        shapes.insert(key, shape.clone());
        Ok(shape)
    }

    /// One limit's advice may break another, so the most tasks that pass them all are found by trial.
    pub(super) fn with_most_tasks(
        &self,
        refusal: Refusal,
        spec: &Spec,
        index: usize,
        limit: Option<Seconds>,
        rules: &Rules,
    ) -> Refusal {
        let passes = |tasks: i64| {
            let shape = self.shape(&Need { tasks: Some(tasks as u32), ..spec.need.clone() }, index);
            shape.is_ok_and(|shape| self.check_alone(&shape, limit, rules).is_ok())
        };
        let Some(too_many) = spec.need.tasks.filter(|_| passes(1)) else { return refusal };
        let fits = most_that_passes(1, too_many.into(), passes);
        let limit = refusal.help.split(';').next().unwrap_or_default();
        Refusal { help: format!("{limit}; --ntasks={fits} would fit"), ..refusal }
    }

    /// Says which part of a request no set of nodes can meet.
    fn misfit(&self, need: &Need, shape: &Shape, partition: &Partition) -> Refusal {
        let nodes = || shape.nodes.iter().map(|&node| &self.machine.nodes[node]);
        let fits = |shape: Shape| shape.place(&self.machine, |node| self.machine.nodes[node].size).is_some();
        let (name, count) = (&partition.name, shape.nodes.len());
        if shape.min_nodes > count as i64 && need.nodes.is_some() {
            let help = format!("partition {name} has {count} such nodes; --nodes={count} would fit");
            return Refusal::new("Node count specification invalid", help);
        }
        if !fits(shape.cpus_alone()) {
            let (most, all) = (
                nodes().map(|node| node.size.cpus).max().unwrap_or(0),
                nodes().map(|node| node.size.cpus).sum::<i64>(),
            );
            let asked = shape.tasks * shape.cpus_per_task;
            let problem = if asked > all { "More processors requested than permitted" } else { NO_SUCH_NODES };
            let help = format!(
                "this job asks for {asked} CPUs, and partition {name} has {all} in all; {most} on a node would fit"
            );
            return Refusal::new(problem, help);
        }
        if !fits(Shape { memory: Some(Memory::PerCpu(0)), ..shape.clone() }) {
            let mut kinds: Vec<String> = nodes()
                .flat_map(|node| node.models.iter().zip(node.size.cards))
                .map(|(model, cards)| format!("--gres=gpu:{model}:{cards}").replace("gpu:gpu:", "gpu:"))
                .collect();
            kinds.sort_unstable();
            kinds.dedup();
            let per_task = need.gpus.as_ref().is_some_and(|gpus| gpus.per == Per::Task);
            let help = match kinds.as_slice() {
                [] => format!("partition {name} has no GPUs; `sinfo -o '%P %G'` shows which have"),
                _ => format!(
                    "on a node of partition {name}, {}{} would fit",
                    kinds.join(" or "),
                    if per_task { " in all" } else { "" }
                ),
            };
            return Refusal::new(NO_SUCH_NODES, help);
        }
        let most = nodes().map(|node| node.size.memory_mib).max().unwrap_or(0);
        let help = format!(
            "the largest node of partition {name} has {0} of memory; --mem={0} on one node would fit",
            Bytes::from_mib(most)
        );
        Refusal::new(NO_SUCH_NODES, help).after("Memory specification can not be satisfied")
    }
}
