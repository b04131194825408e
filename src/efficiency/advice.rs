//! Findings in words, with the lines to paste.

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::sizing::{Needs, Size, round_memory};
use super::survey::{Blame, Family};
use crate::model::units::{figure, in_words, size_in_words};
use crate::model::weights::core_equivalents;
use crate::model::{Bytes, Seconds};
use crate::site::Cluster;
use crate::site::waste::Rule;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Advice {
    pub problem: String,
    pub fix: String,
    /// `#SBATCH` lines.
    pub lines: Vec<String>,
}

fn percent(part: Option<f64>) -> String {
    format!("{:.0} %", 100.0 * part.unwrap_or(0.0))
}

fn memory_option(memory: Bytes, nodes: i64) -> String {
    let mib = round_memory(memory.0 as f64 / nodes.max(1) as f64).mib();
    if mib % 1024 == 0 { format!("--mem={}G", mib / 1024) } else { format!("--mem={mib}M") }
}

/// The part of the family's advice that is safe to give for a job of this shape.
pub fn size_for(case: &Case, needs: &Needs) -> Size {
    let advised = needs.advise(case.asked);
    // Cores are cut only where that is plainly right: on one shared node, with no card to feed, and mostly idle.
    let may_cut_cores = case.nodes == 1 && !case.whole_nodes && case.gpus == 0;
    Size {
        cpus: advised.cpus.filter(|cpus| may_cut_cores && 2 * cpus <= case.asked.cpus.unwrap_or(0) + 1),
        memory: advised.memory.filter(|_| case.chose_memory),
        time: advised.time,
    }
}

pub fn lines(case: &Case, advised: Size) -> Vec<String> {
    // Memory that was asked for by the CPU would shrink with them.
    let memory = advised.memory.or(case.asked.memory.filter(|_| advised.cpus.is_some()));
    let options = [
        advised.cpus.map(|cpus| format!("--ntasks=1 --cpus-per-task={cpus}")),
        memory.map(|memory| memory_option(memory, case.nodes)),
        advised.time.map(|time| format!("--time={time}")),
    ];
    options.into_iter().flatten().map(|option| format!("#SBATCH {option}")).collect()
}

/// A line for someone who is about to submit such a job, or has just run one.
pub fn hint(case: &Case, needs: &Needs) -> Option<String> {
    let advised = Size { cpus: None, ..size_for(case, needs) };
    let evidence =
        [advised.memory.map(|_| size_in_words(needs.most_memory())), advised.time.map(|_| in_words(needs.longest()))];
    let evidence = evidence.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let options = lines(case, advised).join(" ").replace("#SBATCH ", "");
    (!options.is_empty()).then(|| {
        format!("your jobs like this one have needed at most {evidence}; {options} would do, and may start sooner")
    })
}

/// The core-equivalent-hours that the family's runs would have saved at the advised size.
pub fn saving(family: &Family, cluster: &Cluster) -> f64 {
    let (case, advised) = (&family.sums.latest, size_for(&family.sums.latest, &family.needs));
    let cores =
        advised.cpus.zip(case.asked.cpus).map_or(case.cores, |(fewer, cpus)| case.cores * fewer as f64 / cpus as f64);
    let held = core_equivalents(
        cores,
        advised.memory.or(case.asked.memory).unwrap_or_default(),
        cluster.measures.memory_per_core,
    );
    let changes = advised.cpus.is_some() || advised.memory.is_some();
    if changes { (family.sums.core_hours - held * family.sums.hours).max(0.0) } else { 0.0 }
}

pub fn explain(Blame { finding, case, jobs, .. }: &Blame, needs: &Needs) -> Advice {
    let (size, sbatch) = (
        |bytes: Option<Bytes>| size_in_words(bytes.unwrap_or_default()),
        |options: String| vec![format!("#SBATCH {options}")],
    );
    let (cores, busy, advised) = (figure(case.cores), figure(case.busy_cores().unwrap_or(0.0)), size_for(case, needs));
    let (right_size, limit) = (lines(case, advised), case.asked.time.unwrap_or_default());
    let (cards, per_node) = (
        if case.gpus == 1 { "its GPU".to_owned() } else { format!("its {} GPUs", case.gpus) },
        case.cores / case.nodes as f64,
    );
    let node_cards = case.node.map_or(1, |node| node.cards.max(1));
    let cpus_per_core = case.asked.cpus.unwrap_or(0) as f64 / case.cores;
    let in_place = "These go in place of any --mem or --mem-per-cpu that the script has.";
    let of_memory =
        format!("It asked for {} of memory and used at most {}.", size(case.asked.memory), size(case.memory_used));
    let (problem, fix, lines) = match finding.rule {
        Rule::IdleGpu => (
            format!("It left {cards} unused for {}{}.", in_words(case.gpu_idle), if case.gpus > 1 { " in all" } else { "" }),
            "Check with `jobperf JOB` that the program finds every card. End interactive sessions when you finish, and run steps that need no GPU in a job without one.".to_owned(),
            Vec::new(),
        ),
        Rule::GpuTooLarge => (
            format!("It kept its GPU {} busy and used {} of its memory.", percent(case.gpu_busy), size(case.gpu_memory_used)),
            "A smaller card would do, and counts for less against your share:".to_owned(),
            sbatch(format!("--gpus-per-node={}:1", finding.smaller_gpu.as_deref().unwrap_or_default())),
        ),
        Rule::LowGpu => (
            format!("It kept {cards} {} busy.", percent(case.gpu_busy)),
            "A card usually waits like this for data. Try larger batches, more loader workers, or copying the data to the node's own disk first.".to_owned(),
            Vec::new(),
        ),
        Rule::CoresPerGpu => {
            let fair = case.node.map_or(1.0, |node| node.cores / f64::from(node_cards)).max(case.busy_cores().unwrap_or(0.0) * 1.25 / case.gpus as f64);
            (
                format!("It held {cores} cores for {cards} and kept {busy} busy, which leaves the node's other GPUs without cores."),
                "Use this in place of --cpus-per-task:".to_owned(),
                sbatch(format!("--cpus-per-gpu={:.0}", (fair * cpus_per_core).ceil())),
            )
        }
        Rule::Memory | Rule::MemoryPerGpu => (of_memory, format!("This leaves headroom above the most that any of them has needed. {in_place}"), right_size),
        Rule::GpuSpread => {
            let nodes = (case.gpus as u64).div_ceil(node_cards.into());
            (
                format!("It spread {cards} over {} nodes, which have {node_cards} each.", case.nodes),
                "Cards on one node talk much faster:".to_owned(),
                sbatch(format!("--nodes={nodes} --gpus-per-node={}", (case.gpus as u64).div_ceil(nodes.max(1)))),
            )
        }
        Rule::IdleNodes => (
            format!("{} of its {} nodes did no work.", case.idle_nodes, case.nodes),
            "A program runs on the first node alone unless srun or mpirun starts it on the others. If it cannot use them, ask for fewer:".to_owned(),
            sbatch(format!("--nodes={}", case.nodes - case.idle_nodes)),
        ),
        Rule::IdleCores => {
            let nodes = (case.busy_cores().unwrap_or(0.0) / per_node).ceil().max(1.0);
            (
                format!("It kept {busy} of its {cores} cores busy. Nodes are given out whole here, so all of them are counted."),
                format!("Start {per_node:.0} tasks or threads on each node, or run several cases at once in one job, as GNU parallel does."),
                if nodes < case.nodes as f64 { sbatch(format!("--nodes={nodes} --ntasks-per-node={per_node:.0}")) } else { Vec::new() },
            )
        }
        Rule::Serial | Rule::LowCpu => (
            format!("It held {cores} {} and kept {busy} busy on average ({}).", if case.cores == 1.0 { "core" } else { "cores" }, percent(case.cpu_efficiency())),
            match (finding.rule, advised.cpus) {
                (Rule::Serial, Some(_)) => format!("That is how a program looks that uses only one core. Unless it has an option for threads, this is as fast. {in_place}"),
                (_, Some(_)) => format!("Ask for fewer; for an MPI program, give the number to --ntasks. {in_place}"),
                _ => "See with `jobperf JOB` whether it waits for files or starts fewer tasks or threads than it has cores.".to_owned(),
            },
            right_size,
        ),
        Rule::Spread => {
            let by_memory = case.node.zip(case.asked.memory).map_or(0.0, |(node, memory)| memory.0 as f64 / node.memory.0.max(1) as f64);
            let nodes = (case.cores / case.node.map_or(case.cores, |node| node.cores)).max(by_memory).ceil();
            (
                format!("It spread {cores} cores over {} nodes, where {nodes} would hold them.", case.nodes),
                "Tasks on one node talk faster, and whole nodes stay free for others:".to_owned(),
                sbatch(format!("--nodes={nodes} --ntasks-per-node={:.0}", (case.cores * cpus_per_core / nodes).ceil())),
            )
        }
        Rule::TimeLimit => (
            format!("It asked for {} and ran for {}. The longest of its kind ran for {}.", in_words(limit), in_words(case.seconds), in_words(needs.longest())),
            format!("A job with a shorter limit fits into gaps, and starts sooner.{}", if advised.time.is_some() { "" } else { " Ask for what you expect, and some more." }),
            right_size,
        ),
        Rule::ShortJobs => (
            format!("It ran for {}, and so did {} more or less like it. Starting each costs the scheduler about as much.", in_words(case.seconds), jobs - 1),
            "Put many cases into one job, with a loop or GNU parallel, so that each job runs for half an hour or more.".to_owned(),
            Vec::new(),
        ),
        Rule::OutOfMemory => (
            format!("It ran out of its {} of memory, and none of its kind has completed since.", size(case.asked.memory)),
            format!("Try one job with twice as much, and see with `seff JOB` what it needed. {in_place}"),
            case.asked.memory.filter(|_| !case.whole_nodes).map(|memory| sbatch(memory_option(memory * 2, case.nodes))).unwrap_or_default(),
        ),
        Rule::Timeouts => (
            format!("It reached its limit of {}, and none of its kind has completed since.", in_words(limit.max(Seconds(60)))),
            "If it saves its state and goes on from there, ignore this. If not, that work was lost: ask for more time, or have it save its state.".to_owned(),
            Vec::new(),
        ),
        Rule::LoginNode => (
            format!("In one day it used {} of CPU time and {} of memory on a login node, which everyone shares.", in_words(case.seconds), size(case.memory_used)),
            "Run it as a job with sbatch, or get a shell on a compute node with salloc.".to_owned(),
            Vec::new(),
        ),
    };
    Advice { problem, fix, lines }
}
