//! A made-up site from a seed: its Slurm configuration, account tree, people and awards.

use std::fmt::Write;

use chrono::{Datelike, Days, NaiveDate};
use fastrand::Rng;

use crate::model::{Period, Seconds, Timestamp, Zone};

pub const CLUSTER: &str = "sample";
const TREES: [&str; 12] =
    ["alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "yew"];
const BIRDS: [&str; 16] = [
    "avocet", "bittern", "curlew", "dunlin", "egret", "finch", "grebe", "heron", "ibis", "jay", "kite", "lark",
    "merlin", "nuthatch", "osprey", "plover",
];
const PROGRAMS: [&str; 8] = ["align", "bootstrap", "dft", "fmri-prep", "mcmc", "render", "simulate", "sweep"];
pub const GROUP_SIZE: usize = 5;
pub const CORES_PER_NODE: i64 = 32;
pub const CARDS_PER_NODE: i64 = 4;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Size {
    #[arg(long, default_value = "1")]
    pub seed: u64,
    #[arg(long, default_value = "20000", value_parser = clap::value_parser!(u32).range(100..))]
    pub jobs: u32,
    #[arg(long, default_value = "30", value_parser = clap::value_parser!(u32).range(10..=1_000_000))]
    pub users: u32,
    /// How long the records reach back
    #[arg(long, default_value = "120", value_parser = clap::value_parser!(u32).range(1..=15_000))]
    pub days: u32,
}

/// How one person usually works. Some ask for far more than they use.
pub struct Habit {
    pub program: &'static str,
    pub cpus: i64,
    pub gpus: i64,
    pub mib_per_cpu: i64,
    pub minutes: f64,
    pub cpu_use: f64,
    pub memory_use: f64,
    pub uses_arrays: bool,
}

pub struct Person {
    pub username: String,
    /// The index of their PI, who is first in the group.
    pub pi: usize,
    pub habit: Habit,
}

pub struct Sample {
    pub size: Size,
    pub zone: Zone,
    pub period: Period,
    pub people: Vec<Person>,
}

fn named(names: &[&str], index: usize) -> String {
    let round = index / names.len();
    format!("{}{}", names[index % names.len()], if round == 0 { String::new() } else { (round + 1).to_string() })
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Sample {
    pub fn new(size: Size, zone: Zone, now: Timestamp) -> Self {
        let mut rng = Rng::with_seed(size.seed);
        let person = |index: usize| {
            let (group, place) = (index / GROUP_SIZE, index % GROUP_SIZE);
            let gpus = i64::from(index % 7 == 3);
            let cpus = if gpus > 0 { 8 } else { pick(&mut rng, &[1, 1, 2, 4, 8, 16, 32, 64]) };
            let (runs_serial_code, hoards_memory) = (index % 9 == 2, index % 5 == 1);
            let habit = Habit {
                program: if gpus > 0 { "train" } else { pick(&mut rng, &PROGRAMS) },
                cpus,
                gpus,
                mib_per_cpu: if hoards_memory && cpus <= 8 { 16_000 } else { pick(&mut rng, &[1_024, 2_048, 4_000]) },
                minutes: pick(&mut rng, &[10.0, 40.0, 90.0, 240.0]),
                cpu_use: if runs_serial_code { 1.0 / cpus as f64 } else { 0.7 + 0.28 * rng.f64() },
                memory_use: if hoards_memory { 0.08 } else { 0.45 + 0.4 * rng.f64() },
                uses_arrays: cpus <= 2,
            };
            let username = if place == 0 { named(&TREES, group) } else { named(&BIRDS, index - group - 1) };
            Person { username, pi: group * GROUP_SIZE, habit }
        };
        Self {
            people: (0..size.users as usize).map(person).collect(),
            size,
            zone,
            period: Period { start: now - Seconds::DAY * size.days.into(), end: now },
        }
    }

    /// Every third group has won an award.
    fn has_award(person: &Person) -> bool {
        (person.pi / GROUP_SIZE).is_multiple_of(3)
    }

    pub fn account(&self, person: &Person) -> String {
        format!("{}-{}", if Self::has_award(person) { "rrg" } else { "def" }, self.people[person.pi].username)
    }

    fn pis(&self) -> impl Iterator<Item = &Person> {
        self.people.iter().step_by(GROUP_SIZE)
    }

    /// Enough for the jobs to keep them about half busy.
    pub fn nodes(&self) -> i64 {
        let cpu_minutes: f64 =
            self.people.iter().map(|person| person.habit.cpus as f64 * person.habit.minutes).sum::<f64>()
                / self.people.len() as f64;
        ((1.5 * cpu_minutes * 60.0 * f64::from(self.size.jobs) / self.period.length().0 as f64) as i64 / CORES_PER_NODE)
            .clamp(4, 9_000)
    }

    pub fn gpu_nodes(&self) -> i64 {
        self.nodes() / 4 + 1
    }

    fn core_years(&self) -> i64 {
        (self.nodes() * CORES_PER_NODE / self.pis().count() as i64).max(1)
    }

    pub fn slurm_conf(&self) -> String {
        let (nodes, gpu_nodes) = (self.nodes(), self.gpu_nodes());
        format!(
            "ClusterName={CLUSTER}\nPriorityDecayHalfLife=7-0\nPriorityWeightFairshare=100000\n\
             PriorityWeightAge=1000\n\
             NodeName=c[1-{nodes}] CPUs={CORES_PER_NODE} RealMemory=128000\n\
             NodeName=g[1-{gpu_nodes}] CPUs={CORES_PER_NODE} RealMemory=128000 \
             Gres=gpu:a100_40gb:{CARDS_PER_NODE}\n\
             PartitionName=cpu Nodes=c[1-{nodes}] Default=YES TRESBillingWeights=\"CPU=1,Mem=0.25G\"\n\
             PartitionName=gpu Nodes=g[1-{gpu_nodes}] TRESBillingWeights=\"CPU=1,Mem=0.25G,GRES/gpu=8\"\n"
        )
    }

    /// As `sacctmgr dump` writes it. Shares are in proportion to awards.
    pub fn account_tree(&self) -> String {
        let mut dump = format!("Cluster - '{CLUSTER}':Fairshare=1\n");
        for group in self.people.chunks(GROUP_SIZE) {
            let (account, shares) = (self.account(&group[0]), if Self::has_award(&group[0]) { 3 } else { 1 });
            let _ = writeln!(dump, "Parent - 'root'\nAccount - '{account}':Fairshare={shares}\nParent - '{account}'");
            dump.extend(group.iter().map(|person| format!("User - '{}':Fairshare=1\n", person.username)));
        }
        dump
    }

    /// The year in which the current year that starts in this month began.
    pub fn year_from(&self, month: u32) -> i32 {
        self.zone.date(self.zone.months_around(self.period.end, 12, month).start).year()
    }

    pub fn roster(&self) -> String {
        let mut roster = "username,name,email,category,pi,opened,discount\n".to_owned();
        let (today, long_ago) =
            (self.zone.date(self.period.end), NaiveDate::from_ymd_opt(2019, 3, 10).unwrap_or_default());
        for (index, person) in self.people.iter().enumerate() {
            let (name, place) = (&person.username, index % GROUP_SIZE);
            let category = ["Faculty", "Post-doc", "PhD student", "Graduate", "Undergraduate"][place];
            let opened = today
                .checked_sub_days(Days::new(u64::from(self.size.days) * (index as u64 % 4) / 4))
                .filter(|_| place > 2)
                .unwrap_or(long_ago);
            let (pi, discount) = (
                if place == 0 { "" } else { &self.people[person.pi].username },
                if index % 11 == 6 { "50" } else { "" },
            );
            let _ = writeln!(roster, "{name},Sample {name},{name}@example.org,{category},{pi},{opened},{discount}");
        }
        roster
    }

    pub fn awards(&self) -> String {
        let rows = self
            .pis()
            .filter(|pi| Self::has_award(pi))
            .map(|pi| format!("{},{},{},4\n", self.account(pi), self.year_from(4), self.core_years()));
        ["account,year,core_years,rgu_years\n".to_owned()].into_iter().chain(rows).collect()
    }
}
