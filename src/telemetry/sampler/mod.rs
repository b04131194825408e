//! Samples this machine: the node, each job on it, its cards, and on a login node, heavy processes.

mod cards;
mod cgroup;
mod processes;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use procfs::{Current, CurrentSI};

use self::cards::Cards;
use self::processes::Processes;
pub use self::processes::supervisor_name;
use crate::model::samples::{Origin, Point, Reading, Subject, Track, Tracks};
use crate::model::{Bytes, Timestamp};
use crate::site::caller::user_name;

/// A login node's user is recorded while a command of theirs uses this much.
const HEAVY_CPUS: f64 = 0.5;
const HEAVY_MEMORY: Bytes = Bytes::from_mib(1024);

/// What the bundled scheduler knows of a job on this machine.
pub struct Placement {
    pub node: String,
    pub cards: Vec<u32>,
}

/// CPU seconds so far.
#[derive(Default)]
struct Counters {
    node: Option<f64>,
    jobs: HashMap<i64, f64>,
    /// By process id and start.
    processes: HashMap<(i32, u64), f64>,
}

pub struct Sampler {
    node: String,
    is_login_node: bool,
    /// Marks the supervisors of the bundled scheduler whose jobs these are. Without it, the jobs are Slurm's.
    site: Option<u16>,
    cards: Cards,
    last: Option<(Instant, Counters)>,
}

fn node_seconds() -> Option<f64> {
    let all = procfs::KernelStats::current().ok()?.total;
    Some(
        (all.user + all.nice + all.system + all.irq.unwrap_or(0) + all.softirq.unwrap_or(0)) as f64
            / procfs::ticks_per_second() as f64,
    )
}

impl Sampler {
    pub fn new(node: String, is_login_node: bool, site: Option<u16>) -> Self {
        Self { node, is_login_node, site, cards: Cards::default(), last: None }
    }

    /// CPU use is since the last call, so the first gives none.
    pub fn sample(&mut self, now: Timestamp, placements: &HashMap<i64, Placement>) -> Vec<Track> {
        let (taken, mut counters) = (Instant::now(), Counters { node: node_seconds(), ..Counters::default() });
        let (then, before) = self.last.take().unwrap_or((taken, Counters::default()));
        let seconds = (taken - then).as_secs_f64();
        let rate =
            |now: Option<f64>, before: Option<f64>| now.zip(before).map(|(now, before)| (now - before) / seconds);
        let point = |busy: Option<f64>, memory: Option<Bytes>| Point {
            busy: busy.map(|busy| (busy * 100.0).round() / 100.0).into(),
            memory_mib: memory.map(|memory| memory.exact_mib().ceil()).into(),
            ..Point::at(now, busy.map_or(0, |_| seconds.round() as u32))
        };
        let (mut tracks, here) = (Tracks::default(), Origin { node: self.node.as_str(), ..Origin::default() });

        let memory = procfs::Meminfo::current().ok();
        let used = memory
            .as_ref()
            .and_then(|memory| Some(Bytes(memory.mem_total.saturating_sub(memory.mem_available?) as i64)));
        let total_mib = memory.map_or(Reading::UNKNOWN, |memory| Reading::of_size(Bytes(memory.mem_total as i64)));
        let other = procfs::LoadAverage::current().ok().map(|load| load.one).into();
        tracks.push(here.clone(), Point { total_mib, other, ..point(rate(counters.node, before.node), used) });

        let processes = Processes::read();
        let jobs = processes.jobs(self.site);
        for (id, members) in &jobs {
            let counted = members.iter().rev().take(8).find_map(|member| cgroup::usage(member.pid)).unwrap_or_default();
            let cpu =
                counted.cpu_seconds.unwrap_or_else(|| members.iter().map(|member| member.seconds_with_children).sum());
            let memory = counted.memory.unwrap_or_else(|| {
                Bytes(members.iter().filter(|member| !member.is_root).map(|member| member.resident.0).sum())
            });
            counters.jobs.insert(*id, cpu);
            let node = placements.get(id).map_or(here.node, |placement| &placement.node);
            let origin = Origin { subject: Subject::Job, node, job: Some(*id), ..here.clone() };
            tracks.push(origin, point(rate(Some(cpu), before.jobs.get(id).copied()), Some(memory)));
        }

        for card in self.cards.read(now, &jobs, placements) {
            let node = card.holder.and_then(|id| placements.get(&id)).map_or(here.node, |placement| &placement.node);
            let origin = Origin {
                subject: Subject::Gpu,
                node,
                gpu: Some(card.index.into()),
                job: card.holder,
                user: "",
                label: &card.model,
            };
            tracks.push(origin, card.point);
        }

        if self.is_login_node {
            let mut commands = BTreeMap::<(u32, &str), (f64, Bytes)>::new();
            for (uid, process) in processes.of_people(&jobs) {
                let (key, sums) = ((process.pid, process.started), commands.entry((uid, &process.name)).or_default());
                counters.processes.insert(key, process.seconds);
                // One that is new since the last sample has used all of its time since then.
                let earlier = before.processes.get(&key).copied().or(before.node.map(|_| 0.0));
                // A program's processes share most of their pages, so only the largest counts.
                *sums = (sums.0 + rate(Some(process.seconds), earlier).unwrap_or(0.0), sums.1.max(process.resident));
            }
            for ((uid, label), (cpus, memory)) in
                commands.into_iter().filter(|(_, (cpus, memory))| *cpus >= HEAVY_CPUS || *memory >= HEAVY_MEMORY)
            {
                let user = user_name(uid).unwrap_or_else(|| uid.to_string());
                tracks.push(
                    Origin { subject: Subject::Login, user: &user, label, ..here.clone() },
                    point(Some(cpus), Some(memory)),
                );
            }
        }
        self.last = Some((taken, counters));
        tracks.finish()
    }
}
