//! The rules. A run is blamed under the first that it breaks, and under no other.

use rust_decimal::Decimal;
use rust_decimal::prelude::FromPrimitive;
use serde::{Deserialize, Serialize};

use super::case::{Case, Examiner};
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

    /// `needs` gives those of the run's family: a request that one of them needed is fair for them all.
    pub fn judge(&self, job: &Record, case: &Case, needs: impl Fn() -> Needs) -> Option<Finding> {
        let listed = |names: &[String], field| {
            !names.is_empty() && job.text(field).is_some_and(|own| names.iter().any(|name| name == own))
        };
        if listed(&self.rules.exempt_partitions, Field::Partition) || listed(&self.rules.exempt_qos, Field::Qos) {
            return None;
        }
        let (rules, state, hours) = (self.rules, case.state?, case.hours());
        let (is_long, is_completed) = (case.seconds >= rules.min_run, state == State::Completed);
        // An idle session ends by its limit or by being cancelled, so those count where samples show what they did.
        let ran_its_course = is_long && matches!(state, State::Completed | State::Timeout | State::Cancelled);
        let family = || needs().with_seen(case);
        let per_core = self.examiner.cluster.measures.memory_per_core;
        let in_cores = |memory: Bytes| memory.0 as f64 / per_core.0.max(1) as f64;
        let busy = case.busy_cores().filter(|_| case.cpu_is_certain && ran_its_course);
        let gpu_busy = case.gpu_busy.filter(|_| case.gpu_is_certain && ran_its_course && case.gpus > 0);
        let node = case.node.filter(|node| node.cores > 0.0);
        let per_card = node
            .filter(|node| node.cards > 0 && case.gpus > 0)
            .map(|node| (node, case.gpus as f64 / f64::from(node.cards)));

        let is_past = |share: f64| case.asked.memory.is_some_and(|asked| asked.0 as f64 > share * SHARE_TOLERANCE);
        let share = case.cores * node.map_or(0.0, |node| node.memory.0 as f64 / node.cores).max(per_core.0 as f64);
        let is_oversized = |share: f64| {
            let is_excess = |(asked, used): (Bytes, Bytes)| {
                asked.0 as f64 >= rules.memory_factor * used.0 as f64 && asked - used >= rules.min_unused_memory
            };
            is_completed
                && is_long
                && case.chose_memory
                && is_past(share)
                && case.asked.memory.zip(case.memory_used).is_some_and(is_excess)
                && family().advise(case.asked).memory.is_some()
        };
        // What it would have held at the right size. Memory that was not measured is taken to have been needed.
        let spare_hours = |cores: f64| {
            let memory =
                case.memory_used.or(case.asked.memory.filter(|_| is_past(share))).filter(|_| !case.whole_nodes);
            (case.core_equivalents - cores.max(memory.map_or(0.0, in_cores))).max(0.0) * hours
        };
        let is_low = |part: f64| busy.is_some_and(|busy| busy <= part * case.cores);
        let low_part = if case.whole_nodes { rules.idle_cores } else { rules.low_cpu };
        // A job that fills its nodes' memory could not have had fewer of them.
        let fills_memory = case.whole_nodes
            && node.zip(case.memory_used).is_some_and(|(node, used)| used * 2 >= node.memory * case.nodes);
        let cpu_waste = busy.filter(|_| case.gpus == 0 && is_low(low_part) && !fills_memory);
        let memory_waste = || case.gpus == 0 && is_oversized(share);
        // Of two faults, it is blamed for the one that sets what it holds.
        let cpu_waste = cpu_waste.filter(|_| !memory_waste());
        let is_spread = ran_its_course
            && case.chose_nodes
            && !case.whole_nodes
            && node.is_some_and(|node| case.nodes as f64 >= rules.spread_factor * node.needed_for(case));
        let smaller = || {
            let (busy, memory) =
                (gpu_busy.filter(|busy| *busy >= rules.idle_gpu && case.gpus == 1)?, case.gpu_memory_used?);
            let held = self.examiner.cluster.measures.rgu_of(&self.model_of(job))?;
            // The card's work may come in bursts that the rest of the job waits for.
            let slowdown = |model: &Model<'_>| 1.0 + busy * (held / model.rgu - 1.0);
            let fits = |model: &&Model<'_>| {
                model.rgu < held
                    && case.max_time.is_none_or(|most| {
                        case.seconds.0 as f64 * slowdown(model) * SLOWER_RUN_HEADROOM <= most.0 as f64
                    })
                    && busy * held <= rules.smaller_gpu_busy * model.rgu
                    && memory.0 as f64 * GPU_MEMORY_HEADROOM <= model.memory.0 as f64
            };
            self.models
                .iter()
                .find(fits)
                .map(|model| (model.name, slowdown(model), 1.0 - slowdown(model) * model.rgu / held))
        };
        let (gpu_hours, free) = (case.gpus as f64 * hours, (0.0, 0.0));

        let broken = |rule: Rule| match rule {
            Rule::IdleGpu => (case.gpu_idle > Seconds(0) && (ran_its_course || state == State::Running))
                .then(|| (0.0, case.gpu_idle.0 as f64 / 3_600.0)),
            Rule::GpuTooLarge => smaller().map(|(.., spare)| (0.0, gpu_hours * spare)),
            Rule::LowGpu => gpu_busy.filter(|busy| *busy < rules.low_gpu).map(|busy| (0.0, gpu_hours * (1.0 - busy))),
            Rule::CoresPerGpu => {
                let fair = per_card
                    .map(|(node, part)| node.cores * part)
                    .filter(|fair| !case.whole_nodes && case.cores > rules.per_gpu_factor * fair)?;
                is_low(rules.low_cpu).then(|| (spare_hours(fair.max(busy.unwrap_or(0.0))), 0.0))
            }
            Rule::MemoryPerGpu => {
                let fair = per_card.map_or(0.0, |(node, part)| node.memory.0 as f64 * part * rules.per_gpu_factor);
                (case.gpus > 0 && is_oversized(fair.max(share))).then(|| (spare_hours(case.cores), 0.0))
            }
            Rule::GpuSpread => (per_card.is_some() && is_spread).then_some(free),
            Rule::IdleNodes => {
                let idle = case.idle_nodes as f64 / case.nodes as f64;
                (busy.is_some() && case.gpus == 0 && !fills_memory && idle > 0.0 && idle < 1.0)
                    .then_some((case.core_equivalents * idle * hours, 0.0))
            }
            Rule::IdleCores => cpu_waste.filter(|_| case.whole_nodes).map(|busy| (spare_hours(busy), 0.0)),
            Rule::Serial => cpu_waste
                .filter(|busy| !case.whole_nodes && case.cores >= 2.0 && (0.7..=1.1).contains(busy))
                .map(|busy| (spare_hours(busy), 0.0)),
            Rule::LowCpu => cpu_waste.filter(|_| !case.whole_nodes).map(|busy| (spare_hours(busy), 0.0)),
            Rule::Memory => {
                memory_waste().then(|| (spare_hours(busy.filter(|_| is_low(low_part)).unwrap_or(case.cores)), 0.0))
            }
            Rule::Spread => (case.gpus == 0 && is_spread).then_some(free),
            Rule::TimeLimit => {
                let limit = case.asked.time.filter(|limit| {
                    is_completed && is_long && case.chose_time && *limit - case.seconds >= rules.min_unused_time
                })?;
                let fits = |run: Seconds| run.0 as f64 <= rules.time_limit_used * limit.0 as f64;
                (fits(case.seconds) && fits(needs().longest())).then_some(free)
            }
            // These three stand only if they are repeated, which the survey decides.
            Rule::ShortJobs => (is_completed && case.seconds < rules.short_job).then_some(free),
            Rule::OutOfMemory => (state == State::OutOfMemory).then_some((case.core_equivalents * hours, gpu_hours)),
            Rule::Timeouts => (state == State::Timeout && is_long && !is_session(job)).then_some(free),
            Rule::LoginNode => None,
        };
        let (rule, (core_hours, gpu_hours)) =
            Rule::all().filter(|rule| !rules.off.contains(rule)).find_map(|rule| Some((rule, broken(rule)?)))?;
        let smaller_gpu =
            (rule == Rule::GpuTooLarge).then(smaller).flatten().map(|(name, slowdown, _)| (name.to_owned(), slowdown));
        Some(Finding {
            rule,
            cost: if rule.wastes_hours() { self.cost(job, case, core_hours, gpu_hours) } else { Cost::default() },
            smaller_gpu,
        })
    }
}

/// An interactive session is meant to run until its limit.
fn is_session(job: &Record) -> bool {
    let name = job.text(Field::JobName).unwrap_or_default();
    ["bash", "sh", "zsh", "salloc"].contains(&name)
        || ["interactive", "jupyter", "rstudio", "sys/dashboard", "debugjob"].iter().any(|word| name.contains(word))
}
