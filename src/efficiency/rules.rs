//! The rules. A run is blamed under the first that it breaks, and under no other.

use rust_decimal::Decimal;
use rust_decimal::prelude::FromPrimitive;
use serde::{Deserialize, Serialize};

use super::case::{Case, Examiner, NodeSize};
use super::cost::Cost;
use super::sizing::{Needs, SLOWER_RUN_HEADROOM};
use crate::billing::rates::RateCard;
use crate::model::{Bytes, Field, Record, Seconds, State, Zone};
use crate::site::finance::Per;
use crate::site::waste::{Rule, Waste};
use crate::site::{Cluster, Settings};

/// People write 4G for a share of 4000M.
const SHARE_TOLERANCE: f64 = 1.05;
const GPU_MEMORY_HEADROOM: f64 = 1.25;
/// Cards whose names do not give their memory, in GiB.
const KNOWN_GPU_MEMORY: [(&str, i64); 5] = [("t4", 16), ("p100", 12), ("p100l", 16), ("v100", 16), ("v100l", 32)];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub cost: Cost,
    /// The model of card that would have done, and how many times as long the run might then take.
    pub smaller_gpu: Option<(String, f64)>,
}

struct Model<'a> {
    name: &'a str,
    rgu: f64,
    memory: Bytes,
}

pub struct Judge<'a> {
    pub examiner: Examiner<'a>,
    rules: &'a Waste,
    prices: RateCard<'a>,
    zone: Zone,
    /// The smallest first.
    models: Vec<Model<'a>>,
}

fn gpu_memory(rules: &Waste, model: &str) -> Option<Bytes> {
    let named = model.to_ascii_lowercase();
    let in_name =
        || named.strip_suffix("gb")?.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse::<u16>().ok().map(i64::from);
    let known = || KNOWN_GPU_MEMORY.iter().find(|(name, _)| *name == named).map(|(_, gib)| *gib);
    rules.gpu_memory.get(model).copied().or_else(|| in_name().or_else(known).map(|gib| Bytes::from_mib(gib << 10)))
}

impl<'a> Judge<'a> {
    pub fn new(settings: &'a Settings, cluster: &'a Cluster, now: crate::model::Timestamp) -> Self {
        let model = |name: &'a String| {
            Some(Model { name, rgu: cluster.measures.rgu_of(name)?, memory: gpu_memory(&cluster.waste, name)? })
        };
        let mut models: Vec<Model<'a>> =
            cluster.nodes.iter().flat_map(|group| group.gpus.keys()).filter_map(model).collect();
        models.sort_by(|a, b| a.rgu.total_cmp(&b.rgu));
        let (zone, prices) = (settings.timezone, RateCard(&settings.billing.rates));
        Self { examiner: Examiner::new(cluster, zone, now), rules: &cluster.waste, prices, zone, models }
    }

    fn model_of(&self, job: &Record) -> String {
        let mut model = String::new();
        self.examiner.scale.weigh(job, |portion| portion.gpu_model.clone_into(&mut model));
        model
    }

    fn cost(&self, job: &Record, case: &Case, core_hours: f64, gpu_hours: f64) -> Cost {
        let (text, model) = (
            |field| job.text(field).unwrap_or_default(),
            if gpu_hours > 0.0 { self.model_of(job) } else { String::new() },
        );
        let facts = [self.examiner.cluster.name.as_str(), text(Field::Partition), text(Field::Qos), &model, ""];
        let on_card = |per| {
            self.prices
                .0
                .first()
                .and_then(|_| self.prices.find(per, self.zone.date(case.end), facts))
                .map(|rate| self.prices.0[rate].price)
        };
        let per_core =
            on_card(Per::CoreEquivalentHour).or_else(|| on_card(Per::CoreHour)).or(self.rules.core_hour_price);
        let per_gpu = on_card(Per::GpuHour).or(self.rules.gpu_hour_price).filter(|_| gpu_hours > 0.0);
        let priced = |(price, hours): (Option<Decimal>, f64)| price?.checked_mul(Decimal::from_f64(hours)?.round_dp(6));
        let price = [(per_core, core_hours), (per_gpu, gpu_hours)]
            .into_iter()
            .filter_map(priced)
            .reduce(Decimal::saturating_add);
        let cores_per_gpu = per_gpu
            .zip(per_core)
            .and_then(|(gpu, core)| gpu.checked_div(core)?.try_into().ok())
            .unwrap_or(self.rules.cores_per_gpu);
        Cost { core_hours, gpu_hours, price, weight: core_hours + gpu_hours * cores_per_gpu }
    }

    /// The smallest model of card that would have done, how many times as long the run might take on it, and the part
    /// of the GPU time that it would save.
    fn smaller_gpu(&self, job: &Record, case: &Case, busy: f64) -> Option<(&str, f64, f64)> {
        let memory = case.gpu_memory_used.filter(|_| busy >= self.rules.idle_gpu && case.gpus == 1)?;
        let held = self.examiner.cluster.measures.rgu_of(&self.model_of(job))?;
        // The card's work may come in bursts that the rest of the job waits for.
        let slowdown = |model: &Model<'_>| 1.0 + busy * (held / model.rgu - 1.0);
        let fits = |model: &&Model<'_>| {
            let longest = case.seconds.0 as f64 * slowdown(model) * SLOWER_RUN_HEADROOM;
            model.rgu < held
                && case.max_time.is_none_or(|most| longest <= most.0 as f64)
                && busy * held <= self.rules.smaller_gpu_busy * model.rgu
                && memory.0 as f64 * GPU_MEMORY_HEADROOM <= model.memory.0 as f64
        };
        let model = self.models.iter().find(fits)?;
        Some((model.name, slowdown(model), 1.0 - slowdown(model) * model.rgu / held))
    }

    fn is_exempt(&self, job: &Record) -> bool {
        let listed = |names: &[String], field| names.iter().any(|name| job.text(field) == Some(name));
        listed(&self.rules.exempt_partitions, Field::Partition) || listed(&self.rules.exempt_qos, Field::Qos)
    }

    /// `needs` gives those of the run's family: a request that one of them needed is fair for them all.
    pub fn judge(&self, job: &Record, case: &Case, needs: impl Fn() -> Needs) -> Option<Finding> {
        if self.is_exempt(job) {
            return None;
        }
        let trial = Trial::new(self, job, case, case.state?, &needs);
        let mut rules = Rule::all().filter(|rule| !self.rules.off.contains(rule));
        let (rule, (core_hours, gpu_hours)) = rules.find_map(|rule| Some((rule, trial.broken(rule)?)))?;
        let smaller =
            trial.gpu_busy.filter(|_| rule == Rule::GpuTooLarge).and_then(|busy| self.smaller_gpu(job, case, busy));
        Some(Finding {
            rule,
            cost: if rule.wastes_hours() { self.cost(job, case, core_hours, gpu_hours) } else { Cost::default() },
            smaller_gpu: smaller.map(|(name, slowdown, _)| (name.to_owned(), slowdown)),
        })
    }
}

/// One run, with the facts that several rules go by.
struct Trial<'a> {
    judge: &'a Judge<'a>,
    job: &'a Record,
    case: &'a Case,
    needs: &'a dyn Fn() -> Needs,
    state: State,
    is_long: bool,
    ran_its_course: bool,
    /// Busy cores, and the cards' busy part, where they can be held against it.
    busy: Option<f64>,
    gpu_busy: Option<f64>,
    node: Option<NodeSize>,
    /// The bytes of memory that come with its cores.
    share: f64,
    /// A job that fills its nodes' memory could not have had fewer of them.
    fills_memory: bool,
    /// Its busy cores, if they are few and are what it is to be blamed for.
    cpu_waste: Option<f64>,
}

impl<'a> Trial<'a> {
    fn new(judge: &'a Judge<'a>, job: &'a Record, case: &'a Case, state: State, needs: &'a dyn Fn() -> Needs) -> Self {
        let is_long = case.seconds >= judge.rules.min_run;
        // An idle session ends by its limit or by being cancelled, so those count where samples show what they did.
        let ran_its_course = is_long && matches!(state, State::Completed | State::Timeout | State::Cancelled);
        let (node, per_core) =
            (case.node.filter(|node| node.cores > 0.0), judge.examiner.cluster.measures.memory_per_core);
        let fills = |(node, used): (NodeSize, Bytes)| used * 2 >= node.memory * case.nodes;
        let mut trial = Self {
            judge,
            job,
            case,
            needs,
            state,
            is_long,
            ran_its_course,
            busy: case.busy_cores().filter(|_| case.cpu_is_certain && ran_its_course),
            gpu_busy: case.gpu_busy.filter(|_| case.gpu_is_certain && ran_its_course && case.gpus > 0),
            node,
            share: case.cores * node.map_or(0.0, |node| node.memory.0 as f64 / node.cores).max(per_core.0 as f64),
            fills_memory: case.whole_nodes && node.zip(case.memory_used).is_some_and(fills),
            cpu_waste: None,
        };
        // Of two faults, it is blamed for the one that sets what it holds.
        trial.cpu_waste =
            trial.few_busy().filter(|_| case.gpus == 0 && !trial.fills_memory && !trial.is_oversized(trial.share));
        trial
    }

    fn busy_at_most(&self, part: f64) -> Option<f64> {
        self.busy.filter(|busy| *busy <= part * self.case.cores)
    }

    fn few_busy(&self) -> Option<f64> {
        self.busy_at_most(if self.case.whole_nodes { self.judge.rules.idle_cores } else { self.judge.rules.low_cpu })
    }

    fn asks_past(&self, share: f64) -> bool {
        self.case.asked.memory.is_some_and(|asked| asked.0 as f64 > share * SHARE_TOLERANCE)
    }

    fn is_oversized(&self, share: f64) -> bool {
        let (case, rules) = (self.case, self.judge.rules);
        let is_excess = |(asked, used): (Bytes, Bytes)| {
            asked.0 as f64 >= rules.memory_factor * used.0 as f64 && asked - used >= rules.min_unused_memory
        };
        self.state == State::Completed
            && self.is_long
            && case.chose_memory
            && self.asks_past(share)
            && case.asked.memory.zip(case.memory_used).is_some_and(is_excess)
            && (self.needs)().with_seen(case).advise(case.asked).memory.is_some()
    }

    fn is_spread(&self) -> bool {
        let (case, factor) = (self.case, self.judge.rules.spread_factor);
        self.ran_its_course
            && case.chose_nodes
            && !case.whole_nodes
            && self.node.is_some_and(|node| case.nodes as f64 >= factor * node.needed_for(case))
    }

    /// Its kind of node, and how many of those its cards amount to.
    fn by_cards(&self) -> Option<(NodeSize, f64)> {
        let node = self.node.filter(|node| node.cards > 0 && self.case.gpus > 0)?;
        Some((node, self.case.gpus as f64 / f64::from(node.cards)))
    }

    /// What it held beyond the right size. Memory that was not measured is taken to have been needed.
    fn spare_beyond(&self, cores: f64) -> (f64, f64) {
        let (case, per_core) = (self.case, self.judge.examiner.cluster.measures.memory_per_core);
        let memory = case.memory_used.or(case.asked.memory.filter(|_| self.asks_past(self.share)));
        let by_memory =
            memory.filter(|_| !case.whole_nodes).map_or(0.0, |memory| memory.0 as f64 / per_core.0.max(1) as f64);
        ((case.core_equivalents - cores.max(by_memory)).max(0.0) * case.hours(), 0.0)
    }

    /// If it broke the rule, the core-equivalent-hours and the GPU-hours that this wasted.
    fn broken(&self, rule: Rule) -> Option<(f64, f64)> {
        let (&Self { case, state, cpu_waste, .. }, rules) = (self, self.judge.rules);
        let (gpu_hours, free, is_completed) = (case.gpus as f64 * case.hours(), (0.0, 0.0), state == State::Completed);
        let spare = |cores| self.spare_beyond(cores);
        match rule {
            Rule::IdleGpu => (case.gpu_idle > Seconds(0) && (self.ran_its_course || state == State::Running))
                .then(|| (0.0, case.gpu_idle.0 as f64 / 3_600.0)),
            Rule::GpuTooLarge => {
                self.judge.smaller_gpu(self.job, case, self.gpu_busy?).map(|(.., spare)| (0.0, gpu_hours * spare))
            }
            Rule::LowGpu => {
                self.gpu_busy.filter(|busy| *busy < rules.low_gpu).map(|busy| (0.0, gpu_hours * (1.0 - busy)))
            }
            Rule::CoresPerGpu => {
                let fair = self.by_cards().map(|(node, part)| node.cores * part)?;
                let is_greedy = !case.whole_nodes && case.cores > rules.per_gpu_factor * fair;
                self.busy_at_most(rules.low_cpu).filter(|_| is_greedy).map(|busy| spare(fair.max(busy)))
            }
            Rule::MemoryPerGpu => {
                let fair =
                    self.by_cards().map_or(0.0, |(node, part)| node.memory.0 as f64 * part * rules.per_gpu_factor);
                (case.gpus > 0 && self.is_oversized(fair.max(self.share))).then(|| spare(case.cores))
            }
            Rule::GpuSpread => (self.by_cards().is_some() && self.is_spread()).then_some(free),
            Rule::IdleNodes => {
                let idle = case.idle_nodes as f64 / case.nodes as f64;
                (self.busy.is_some() && case.gpus == 0 && !self.fills_memory && idle > 0.0 && idle < 1.0)
                    .then_some((case.core_equivalents * idle * case.hours(), 0.0))
            }
            Rule::IdleCores => cpu_waste.filter(|_| case.whole_nodes).map(spare),
            Rule::Serial => {
                cpu_waste.filter(|busy| !case.whole_nodes && case.cores >= 2.0 && (0.7..=1.1).contains(busy)).map(spare)
            }
            Rule::LowCpu => cpu_waste.filter(|_| !case.whole_nodes).map(spare),
            Rule::Memory => {
                (case.gpus == 0 && self.is_oversized(self.share)).then(|| spare(self.few_busy().unwrap_or(case.cores)))
            }
            Rule::Spread => (case.gpus == 0 && self.is_spread()).then_some(free),
            Rule::TimeLimit => {
                let limit = case.asked.time.filter(|limit| {
                    is_completed && self.is_long && case.chose_time && *limit - case.seconds >= rules.min_unused_time
                })?;
                let fits = |run: Seconds| run.0 as f64 <= rules.time_limit_used * limit.0 as f64;
                (fits(case.seconds) && fits((self.needs)().longest())).then_some(free)
            }
            // These three stand only if they are repeated, which the survey decides.
            Rule::ShortJobs => (is_completed && case.seconds < rules.short_job).then_some(free),
            Rule::OutOfMemory => {
                (state == State::OutOfMemory).then_some((case.core_equivalents * case.hours(), gpu_hours))
            }
            Rule::Timeouts => (state == State::Timeout && self.is_long && !is_session(self.job)).then_some(free),
            Rule::LoginNode => None,
        }
    }
}

/// An interactive session is meant to run until its limit.
fn is_session(job: &Record) -> bool {
    let name = job.text(Field::JobName).unwrap_or_default();
    ["bash", "sh", "zsh", "salloc"].contains(&name)
        || ["interactive", "jupyter", "rstudio", "sys/dashboard", "debugjob"].iter().any(|word| name.contains(word))
}
