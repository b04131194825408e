//! Our scheduler's core, holding Slurm's queue, so that it can say what it would do with it.

use std::collections::HashMap;
use std::sync::Arc;

use super::picture::Picture;
use crate::model::{JobNumber, State, hostlist, tres};
use crate::scheduler::job::{Notice, Share};
use crate::scheduler::status::Wait;
use crate::scheduler::{Job, Policy, Scheduler, Spec};
use crate::site::Cluster;
use crate::site::hardware::{Inventory, Partition};
use crate::site::scheduling::{Preemption, Scheduling};
use crate::site::settings::Priority;
use crate::slurm::queue::Queued;

/// A long array's first tasks stand for the rest.
const TASKS_MODELLED: usize = 256;
/// The waiting tasks of an array have no numbers of their own, and get these.
const SPARE_NUMBERS: i64 = 1 << 40;

pub struct Model<'p> {
    pub core: Scheduler,
    /// Each row, with the numbers that its tasks have in the core.
    pub rows: Vec<(&'p Queued, Vec<JobNumber>)>,
}

/// How a row goes into the model.
pub enum Standing {
    /// As Slurm has it. A job that Slurm holds back for a reason of its own is left out.
    AsItIs(Option<Notice>),
    /// As a job that only resources hold back.
    Waiting,
}

/// Slurm keeps its own limits, preemption and order, so the core has only the rules that are ours.
fn policy(cluster: &Cluster) -> Policy {
    let own = &cluster.queue;
    let queue = Scheduling {
        core_cap: own.core_cap,
        preemption: Preemption { grace: own.preemption.grace, ..Preemption::default() },
        backfill_depth: own.backfill_depth,
        max_jobs: usize::MAX,
        ..Scheduling::default()
    };
    let open = |partition: &Partition| {
        let Partition {
            name, nodes, default, whole_node, priority_tier, cpu_only_jobs, default_memory_per_cpu, ..
        } = partition.clone();
        Partition {
            name,
            nodes,
            default,
            whole_node,
            priority_tier,
            cpu_only_jobs,
            default_memory_per_cpu,
            ..Partition::default()
        }
    };
    let (priority, partitions) =
        (Priority { age: 0, fairshare: 0, ..Priority::default() }, cluster.partitions.iter().map(open).collect());
    Policy { cluster: Cluster { queue, priority, partitions, ..cluster.clone() }, ..Policy::default() }
}

impl<'p> Model<'p> {
    pub fn of(picture: &'p Picture, cluster: &Cluster, standing: impl Fn(&Queued) -> Standing) -> Self {
        let mut model = Self { core: Scheduler::new(policy(cluster), picture.taken), rows: Vec::new() };
        let (inventory, mut cards_taken, mut jobs) =
            (Inventory::of(cluster), HashMap::<String, u32>::new(), Vec::new());
        for row in
            picture.rows.iter().filter(|row| matches!(row.state(), State::Pending | State::Running | State::Completing))
        {
            let (standing, first) = (standing(row), jobs.len());
            for view in picture.views(row).take(TASKS_MODELLED) {
                let is_ready = matches!(&view.wait, Wait::Resources | Wait::Priority | Wait::ArrayThrottle)
                    || view.reason() == "None"
                    || view.reason().starts_with("Nodes required");
                let spec = Spec {
                    nice: -(view.job.priority.min(i32::MAX as u32) as i32),
                    qos: String::new(),
                    site_factor: 0,
                    ..(*view.job.spec).clone()
                };
                let number =
                    if jobs.len() == first { row.number() } else { JobNumber(SPARE_NUMBERS + jobs.len() as i64) };
                let mut job =
                    Job { number, spec: Arc::new(spec), begin: None, dependency: Default::default(), ..view.job };
                match (&standing, &mut job.run) {
                    (Standing::Waiting, run) => *run = None,
                    (Standing::AsItIs(_), None) if !is_ready => break,
                    (Standing::AsItIs(_), None) => {}
                    (Standing::AsItIs(notice), Some(run)) => {
                        // squeue does not say how a job is shared out, so its nodes are taken to hold alike.
                        let hosts = hostlist::expand(&run.nodes).unwrap_or_default();
                        let part = |name, place: usize| {
                            (run.tres.get(name).unwrap_or(0) + (hosts.len() - 1 - place) as i64) / hosts.len() as i64
                        };
                        let share = |(place, node): (usize, &String)| {
                            let (taken, cards) =
                                (cards_taken.entry(node.clone()).or_default(), part(tres::GPU, place) as u32);
                            *taken += cards;
                            Share {
                                node: node.clone(),
                                tasks: 1,
                                cpus: part(tres::CPU, place),
                                memory_mib: part(tres::MEM, place),
                                cards: (*taken - cards..*taken).collect(),
                            }
                        };
                        let shares: Vec<Share> = hosts.iter().enumerate().map(share).collect();
                        let cores = |share: &Share| {
                            share.cpus
                                / inventory.node(&share.node).map_or(1, |group| i64::from(group.threads_per_core))
                        };
                        (run.cores, run.shares, run.notice) =
                            (shares.iter().map(cores).sum(), Arc::new(shares), *notice);
                    }
                }
                jobs.push(job);
            }
            model.rows.push((row, jobs[first..].iter().map(|job| job.number).collect()));
        }
        model.core.set_closures(picture.closures.clone());
        model.core.restore(jobs);
        model
    }
}
