//! Runs history through the scheduler's core, with a simulated clock in place of processes.

pub mod history;
pub mod overlay;
pub mod results;
mod run;
pub mod trace;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::results::Results;
use crate::fairshare::Usage;
use crate::model::{Record, Seconds, Timestamp};
use crate::scheduler::predict::Predictor;
use crate::scheduler::{Policy, Spec};
use crate::site::Settings;
use crate::site::scheduling::Scheduling;
use crate::site::settings::Priority;

/// Every job gets a planned start under `conservative`, up to this many.
const CONSERVATIVE_DEPTH: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Order {
    /// The priorities and the backfill of the settings
    Site,
    /// First come, first served
    Fcfs,
    /// The same, and a job may go early if that does not delay the first one waiting
    Easy,
    /// The same, if that delays none of the first thousand
    Conservative,
    /// Jobs that are likely to be small and short go first, until another is overdue
    Predictive,
}

impl Order {
    fn apply(self, policy: &mut Policy) {
        let cluster = &mut policy.cluster;
        (cluster.queue.keep_finished, cluster.queue.max_jobs) = (Seconds(0), usize::MAX);
        if self != Self::Site {
            let (backfill, predictive) = (self != Self::Fcfs, self == Self::Predictive);
            let backfill_depth = if self == Self::Conservative { CONSERVATIVE_DEPTH } else { 1 };
            cluster.queue = Scheduling { backfill, predictive, backfill_depth, ..cluster.queue.clone() };
            cluster.priority = Priority { age: 0, fairshare: 0, brevity: 1 << 30, ..Priority::default() };
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// When it could first have started.
    submit: Timestamp,
    run: Seconds,
    /// Zero is its partition's.
    limit: Seconds,
    /// Its place among the workload's kinds.
    kind: u32,
    /// When it really started, if that is known.
    started: Option<Timestamp>,
}

/// What many jobs have in common.
#[derive(Clone)]
pub struct Kind {
    spec: Spec,
    cpus: i64,
    /// What a bill is worked out from.
    held: Record,
}

#[derive(Clone, Default)]
pub struct Workload {
    /// By submit time.
    jobs: Vec<Job>,
    kinds: Vec<Kind>,
    /// How many jobs an advised limit ends early.
    cut_short: usize,
}

/// A site, and the jobs that it is given.
#[derive(Clone)]
pub struct World<'a> {
    pub workload: &'a Workload,
    pub settings: Settings,
    pub policy: Policy,
    /// What was known when the first job came.
    pub usage: Usage,
    pub predictor: Predictor,
}

/// Runs each order in the world as it is, and in the changed one if there is one.
pub fn replay<'a>(
    world: &'a World<'a>,
    changed: Option<&'a World<'a>>,
    orders: &[Order],
    with_estimates: bool,
) -> Results<'a> {
    let worlds = [("", Some(world)), (results::CHANGED, changed)];
    let each =
        orders.iter().flat_map(|order| worlds.iter().filter_map(move |(mark, world)| Some((*order, *mark, (*world)?))));
    let run = |(order, mark, world): (Order, &str, &'a World<'a>)| {
        run::run(format!("{order:?}{mark}").to_lowercase(), world, order, with_estimates)
    };
    Results::new(world, each.collect::<Vec<_>>().into_par_iter().map(run).collect())
}
