//! Findings in words, with the lines to paste.

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::sizing::{Needs, Size, round_memory};
use super::sums::{Blame, Family};
use crate::model::units::{self, figure, in_words, size_in_words};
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
    units::percent(part.unwrap_or(0.0))
}

fn memory_option(memory: Bytes, nodes: i64) -> String {
    size_option(round_memory(memory.0 as f64 / nodes.max(1) as f64))
}

fn size(bytes: Option<Bytes>) -> String {
    size_in_words(bytes.unwrap_or_default())
}

fn size_option(memory: Bytes) -> String {
    let mib = memory.mib();
    if mib % 1024 == 0 { format!("--mem={}G", mib / 1024) } else { format!("--mem={mib}M") }
}

/// The part of the family's advice that is safe to give for a job of this shape.
pub fn size_for(case: &Case, needs: &Needs) -> Size {
    let advised = needs.advise(case.asked);
    // Cores are cut only where that is plainly right: on one shared node, with no card to feed, and mostly idle.
    let may_cut_cores = case.nodes == 1 && !case.whole_nodes && case.gpus == 0;
    let is_hybrid = case.tasks.is_some_and(|tasks| Some(tasks) != case.asked.cpus);
    let limit_on = |cpus| needs.limit_if_slower(needs.slowdown_on(cpus));
    let cpus = advised.cpus.filter(|cpus| {
        may_cut_cores
            && !is_hybrid
            && 2 * cpus <= case.asked.cpus.unwrap_or(0) + 1
            && case.max_time.is_none_or(|most| limit_on(*cpus) <= most)
    });
    let longer = cpus.map(limit_on).filter(|limit| advised.time.or(case.asked.time).is_some_and(|own| own < *limit));
    Size { cpus, memory: advised.memory.filter(|_| case.chose_memory), time: longer.or(advised.time) }
}

/// The same job on as few nodes as hold it, where every amount per node grows by a whole factor.
fn packed(case: &Case) -> (String, Vec<String>) {
    let needed = case.node.map_or(1, |node| node.needed_for(case) as i64).max(1);
    let Some(nodes) = (needed..case.nodes).find(|nodes| case.nodes % nodes == 0) else {
        return (format!("Ask for {needed} nodes, with the same totals of tasks and memory."), Vec::new());
    };
    let options = [
        Some(format!("--nodes={nodes}")),
        (case.gpus > 0 && case.gpus % nodes == 0).then(|| format!("--gpus-per-node={}", case.gpus / nodes)),
        case.asked.memory.map(|memory| format!("--mem={}M", memory.mib() / nodes)),
    ];
    let fix = format!(
        "Keep the number of tasks: if the script has --ntasks-per-node, multiply it by {}.",
        case.nodes / nodes
    );
    (fix, options.into_iter().flatten().collect())
}

/// Which of the script's options the lines take the place of.
fn replacing(options: &[String]) -> String {
    let rivals = [
        ("--mem=", "--mem or --mem-per-cpu"),
        ("--ntasks=", "--ntasks or --cpus-per-task"),
        ("--gpus-per-node=", "--gres or --gpus"),
        ("--cpus-per-gpu=", "--cpus-per-task"),
    ];
    let has = |start: &str| options.iter().any(|option| option.contains(start));
    let rivals: Vec<&str> = rivals.into_iter().filter(|(own, _)| has(own)).map(|(_, rivals)| rivals).collect();
    match (options.is_empty(), rivals.is_empty()) {
        (true, _) => String::new(),
        (false, true) => " Use:".to_owned(),
        (false, false) => format!(" In place of any {}, use:", rivals.join(", and any ")),
    }
}

pub fn lines(case: &Case, advised: Size) -> Vec<String> {
    directives(options(case, advised))
}

fn directives(options: Vec<String>) -> Vec<String> {
    options.into_iter().map(|option| format!("#SBATCH {option}")).collect()
}

fn options(case: &Case, advised: Size) -> Vec<String> {
    // Memory that was asked for by the CPU would shrink with them.
    let memory = advised.memory.or(case.asked.memory.filter(|_| advised.cpus.is_some()));
    let options = [
        advised.cpus.map(|cpus| match case.tasks {
            Some(_) => format!("--ntasks={cpus} --cpus-per-task=1"),
            None => format!("--ntasks=1 --cpus-per-task={cpus}"),
        }),
        memory.map(|memory| memory_option(memory, case.nodes)),
        advised.time.map(|time| format!("--time={time}")),
    ];
    options.into_iter().flatten().collect()
}

/// A line for someone who is about to submit such a job, or has just run one.
pub fn hint(case: &Case, needs: &Needs) -> Option<String> {
    let advised = size_for(&Case { asked: Size { cpus: None, ..case.asked }, ..*case }, needs);
    let evidence =
        [advised.memory.map(|_| size_in_words(needs.most_memory())), advised.time.map(|_| in_words(needs.longest()))];
    let evidence = evidence.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let options = options(case, advised).join(" ");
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

/// What was wrong, what to do, and the options to give.
type Words = (String, String, Vec<String>);

fn of_cards(Blame { finding, case, .. }: &Blame, needs: &Needs, job: &str) -> Option<Words> {
    let cards = if case.gpus == 1 { "its GPU".to_owned() } else { format!("its {} GPUs", case.gpus) };
    let (busy, node_cards) = (percent(case.gpu_busy), case.node.map_or(1, |node| node.cards.max(1)));
    Some(match finding.rule {
        Rule::IdleGpu => {
            let (idle, used) = (case.idle_cards.max(1), case.gpus - case.unused_cards);
            let which = if idle < case.gpus { format!("{idle} of {cards}") } else { cards };
            let fewer = (case.nodes == 1 && (1..case.gpus).contains(&used)).then(|| format!("--gpus-per-node={used}"));
            let otherwise = match fewer {
                Some(_) => "If it cannot use them all, ask for fewer.",
                None => {
                    "End interactive sessions when you finish, and run steps that need no GPU in a job without one."
                }
            };
            (
                format!(
                    "It left {which} unused for {}{}.",
                    in_words(case.gpu_idle),
                    if idle > 1 { " in all" } else { "" }
                ),
                format!("Check with `jobperf {job}` that the program finds every card. {otherwise}"),
                fewer.into_iter().collect(),
            )
        }
        Rule::GpuTooLarge => {
            let (model, slowdown) = finding.smaller_gpu.as_ref()?;
            let longer =
                Some(needs.limit_if_slower(*slowdown)).filter(|limit| case.asked.time.is_some_and(|own| own < *limit));
            let options = [Some(format!("--gpus-per-node={model}:1")), longer.map(|limit| format!("--time={limit}"))];
            (
                format!("It kept its GPU {busy} busy and used {} of its memory.", size(case.gpu_memory_used)),
                "A smaller card would do. The job may take longer, but counts for less against your share.".to_owned(),
                options.into_iter().flatten().collect(),
            )
        }
        Rule::LowGpu => (
            format!("It kept {cards} {busy} busy."),
            "A card usually waits like this for data. Try larger batches, more loader workers, or copying the data to \
             the node's own disk first."
                .to_owned(),
            Vec::new(),
        ),
        Rule::CoresPerGpu => {
            let (cores, busy) = (figure(case.cores), case.busy_cores().unwrap_or(0.0));
            let fair =
                case.node.map_or(1.0, |node| node.cores / f64::from(node_cards)).max(busy * 1.25 / case.gpus as f64);
            (
                format!("It held {cores} cores for {cards} and kept {} busy.", figure(busy)),
                "That leaves the node's other GPUs without cores.".to_owned(),
                vec![format!("--cpus-per-gpu={:.0}", (fair * case.asked.cpus.unwrap_or(0) as f64 / case.cores).ceil())],
            )
        }
        Rule::GpuSpread => {
            let (fix, options) = packed(case);
            let problem = format!("It spread {cards} over {} nodes, which have {node_cards} each.", case.nodes);
            (problem, format!("Cards on one node talk much faster. {fix}"), options)
        }
        _ => return None,
    })
}

fn of_cores(Blame { finding, case, .. }: &Blame, needs: &Needs, job: &str) -> Option<Words> {
    let (cores, busy, advised) = (figure(case.cores), figure(case.busy_cores().unwrap_or(0.0)), size_for(case, needs));
    Some(match finding.rule {
        Rule::IdleNodes => {
            let nodes = case.nodes - case.idle_nodes;
            (
                format!("{} of its {} nodes did no work.", case.idle_nodes, case.nodes),
                format!(
                    "A program runs on the first node alone unless srun or mpirun starts it on the others. If it \
                     cannot use them, ask for fewer, and cut any --ntasks to {nodes}/{} of what it is.",
                    case.nodes
                ),
                vec![format!("--nodes={nodes}")],
            )
        }
        Rule::IdleCores => (
            format!(
                "It kept {busy} of its {cores} cores busy. Nodes are given out whole here, so all of them are counted."
            ),
            format!(
                "Start {:.0} tasks or threads on each node, on fewer nodes if its memory allows, or run several \
                 cases at once in one job, as GNU parallel does.",
                case.cores / case.nodes as f64
            ),
            Vec::new(),
        ),
        Rule::Serial | Rule::LowCpu => {
            let unit = if case.cores == 1.0 { "core" } else { "cores" };
            let fix = match (finding.rule, advised.cpus) {
                (Rule::Serial, Some(_)) => {
                    "That is how a program looks that uses only one core. Unless it has an option for threads, one is \
                     as fast."
                        .to_owned()
                }
                (_, Some(_)) => "Ask for fewer. If its work comes in bursts, it will then take longer.".to_owned(),
                _ => format!(
                    "See with `jobperf {job}` whether it waits for files or starts fewer tasks or threads than it \
                     has cores."
                ),
            };
            let problem =
                format!("It held {cores} {unit} and kept {busy} busy on average ({}).", percent(case.cpu_efficiency()));
            (problem, fix, options(case, advised))
        }
        Rule::Spread => {
            let ((fix, options), needed) = (packed(case), case.node?.needed_for(case));
            let problem = format!("It spread {cores} cores over {} nodes, where {needed} would hold them.", case.nodes);
            (problem, format!("Tasks on one node talk faster, and whole nodes stay free for others. {fix}"), options)
        }
        _ => return None,
    })
}

fn of_memory_and_time(Blame { finding, case, jobs, .. }: &Blame, needs: &Needs, job: &str) -> Option<Words> {
    let (advised, limit, ran) = (size_for(case, needs), case.asked.time.unwrap_or_default(), in_words(case.seconds));
    Some(match finding.rule {
        Rule::Memory | Rule::MemoryPerGpu => (
            format!("It asked for {} of memory and used at most {}.", size(case.asked.memory), size(case.memory_used)),
            "Ask for what jobs of its kind have needed, with some headroom.".to_owned(),
            options(case, advised),
        ),
        Rule::TimeLimit => {
            let longest = (needs.completed > 1)
                .then(|| format!(" The longest of its kind ran for {}.", in_words(needs.longest())));
            let guess = if advised.time.is_some() { "" } else { " Ask for what you expect, and some more." };
            (
                format!("It asked for {} and ran for {ran}.{}", in_words(limit), longest.unwrap_or_default()),
                format!("A job with a shorter limit fits into gaps, and starts sooner.{guess}"),
                options(case, advised),
            )
        }
        Rule::ShortJobs => (
            format!(
                "It ran for {ran}, and so did {} more or less like it. Starting each costs the scheduler about as \
                 much.",
                jobs - 1
            ),
            "Put many cases into one job, with a loop or GNU parallel, so that each job runs for half an hour or \
             more."
                .to_owned(),
            Vec::new(),
        ),
        Rule::OutOfMemory => {
            let each = Bytes(case.asked.memory.unwrap_or_default().0 / case.nodes);
            let more = round_memory(each.0 as f64 * 2.0).min(case.node.map_or(Bytes(i64::MAX), |node| node.memory));
            let problem = format!(
                "It ran out of its {} of memory, and none of its kind has completed since.",
                size(case.asked.memory)
            );
            if case.whole_nodes || more.0 < each.0 + each.0 / 4 {
                let fix = "That is about all that its nodes have. It needs larger nodes, more of them, or a \
                    smaller input.";
                (problem, fix.to_owned(), Vec::new())
            } else {
                (problem, format!("`seff {job}` shows what it used. Try one job with more."), vec![size_option(more)])
            }
        }
        Rule::Timeouts => (
            format!(
                "It reached its limit of {}, and none of its kind has completed since.",
                in_words(limit.max(Seconds(60)))
            ),
            "If it saves its state and goes on from there, ignore this. If not, that work was lost: ask for more \
             time, or have it save its state."
                .to_owned(),
            Vec::new(),
        ),
        Rule::LoginNode => (
            format!(
                "In one day it used {ran} of CPU time and {} of memory on a login node, which everyone shares.",
                size(case.memory_used)
            ),
            "Run it as a job with sbatch, or get a shell on a compute node with salloc.".to_owned(),
            Vec::new(),
        ),
        _ => return None,
    })
}

pub fn explain(blame: &Blame, needs: &Needs) -> Advice {
    let job = blame.examples.first().map_or("JOB", |(_, id)| id);
    let words = [of_cards, of_cores, of_memory_and_time].into_iter().find_map(|words| words(blame, needs, job));
    let (problem, fix, options) = words.unwrap_or_default();
    Advice { problem, fix: fix + &replacing(&options), lines: directives(options) }
}
