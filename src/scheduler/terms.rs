//! The terms on which a job would run in each partition: its account, limits, shape and place in the order.

use std::sync::Arc;

use super::fit::check_counts;
use super::job::Memory;
use super::limits::{Measure, Rule, Rules, Scope};
use super::members::{self, Members};
use super::priority::Factors;
use super::refusal::AGAINST_POLICY;
use super::shape::Shape;
use super::{Refusal, Scheduler, Spec, UNLIMITED_RUN};
use crate::model::{Seconds, Tres, tres};
use crate::site::accounts::AssociationKey;
use crate::site::hardware::Partition;
use crate::site::scheduling::{CpuOnlyJobs, PreemptBy};

const BAD_TIME: &str = "Requested time limit is invalid (missing or exceeds some limit)";

/// How a job would run in one partition.
#[derive(Debug)]
pub(super) struct Choice {
    pub partition: usize,
    pub shape: Arc<Shape>,
    pub limit: Option<Seconds>,
    /// How long it is planned for.
    pub length: Seconds,
    /// Comes before priority in the queue's order.
    pub tier: i64,
    pub association: AssociationKey,
    pub rules: Arc<Rules>,
    /// What it would add to each of the running limits.
    pub amounts: Vec<i64>,
    /// As Slurm's ReqTRES, which ignores whole nodes and whole cores.
    pub requested: Arc<Tres>,
    /// The factors that do not change while it waits, and their sum.
    pub factors: Factors,
    pub points: f64,
}

impl Choice {
    /// The CPU-seconds that it asks for.
    pub fn work(&self) -> i128 {
        i128::from(self.shape.cpus()) * i128::from(self.limit.unwrap_or_default().0)
    }
}

#[derive(Debug)]
pub(super) struct Terms {
    pub choices: Vec<Arc<Choice>>,
    /// What it adds to each counter of submitted jobs.
    pub submitted: Vec<(usize, i64)>,
}

impl Scheduler {
    /// Fills in what the job left to the site, and works out how it would run in each partition that can take it.
    pub(super) fn terms(&mut self, spec: &mut Spec) -> Result<Arc<Terms>, Refusal> {
        check_counts(&spec.need)?;
        let partitions = self.partitions(spec)?;
        spec.account = self.members.account(&self.policy, spec)?;
        let (mut choices, mut refusal) = (Vec::new(), None);
        for partition in partitions {
            match self.choice(spec, partition) {
                Ok(choice) => choices.push(Arc::new(choice)),
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        if let Some(refusal) = refusal.filter(|_| choices.is_empty()) {
            return Err(refusal);
        }
        let counted = choices.iter().flat_map(|choice| {
            choice.rules.submitted.iter().map(|rule| (rule.counter, rule.measure.of(&choice.shape.least, choice.limit)))
        });
        let mut submitted: Vec<_> = counted.collect();
        submitted.sort_unstable();
        submitted.dedup();
        if let [only] = choices.as_slice() {
            spec.time = Some(only.limit.unwrap_or_default());
        }
        Ok(Arc::new(Terms { choices, submitted }))
    }

    fn partitions(&self, spec: &mut Spec) -> Result<Vec<usize>, Refusal> {
        let all = &self.policy.cluster.partitions;
        if spec.partition.is_empty() {
            let has_cards = |index: &usize| self.machine.pools[*index].capacity.get(tres::GPU).is_some();
            let default = all.iter().position(|partition| partition.default).or((all.len() == 1).then_some(0));
            // Scripts from sites that route GPU jobs by themselves name no partition.
            let routed = (0..all.len())
                .find(has_cards)
                .filter(|_| spec.need.gpus.is_some() && !default.as_ref().is_some_and(has_cards));
            spec.partition = routed.or(default).map(|index| all[index].name.clone()).unwrap_or_default();
        }
        let find = |name: &str| {
            all.iter().position(|partition| partition.name == name).ok_or_else(|| {
                let help =
                    format!("name one of {}", Vec::from_iter(all.iter().map(|known| known.name.as_str())).join(", "));
                match name {
                    "" => Refusal::new("No partition specified or system default partition", help),
                    _ => Refusal::new("Invalid partition name specified", help)
                        .after(format!("invalid partition specified: {name}")),
                }
            })
        };
        let mut found: Vec<usize> = spec.partition.split(',').map(find).collect::<Result<_, _>>()?;
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    fn choice(&mut self, spec: &mut Spec, index: usize) -> Result<Choice, Refusal> {
        let partition = &self.policy.cluster.partitions[index];
        let chain = self.members.chain(&self.policy, spec, &partition.name);
        let own = chain.first().filter(|association| association.key.is_user());
        let allowed = |name: &String| *name == spec.account || chain.iter().any(|above| above.key.account == *name);
        if own.is_none() && self.policy.accounts.complete
            || !partition.allow_accounts.is_empty() && !partition.allow_accounts.iter().any(allowed)
        {
            return Err(Members::refuse_partition(spec, &partition.name));
        }
        let association = own.map_or_else(|| AssociationKey::new(&spec.account, &spec.user), |own| own.key.clone());
        spec.qos = members::qos(&self.policy, &chain, &spec.qos)?;
        let rules = self.limits.rules(&self.policy, spec, index, &chain);
        let limit = self.time_limit(spec, partition, &rules)?;
        let mut shape = self
            .known_shape(&spec.need, index)
            .map_err(|refusal| self.with_most_tasks(refusal, spec, index, limit, &rules))?;
        self.check_alone(&shape, limit, &rules)
            .map_err(|refusal| self.with_most_tasks(refusal, spec, index, limit, &rules))?;
        // Free cores may be spread over more nodes than it is allowed, and it must then wait for fewer.
        let on_nodes = |rule: &&Rule| {
            !matches!(rule.scope, Scope::JobAtLeast | Scope::Node)
                && matches!(&rule.measure, Measure::Tres(name) if name == tres::NODE)
        };
        let most_nodes = rules.per_job.iter().chain(&rules.running).filter(on_nodes).map(|rule| rule.bound).min();
        if let Some(most) = most_nodes.filter(|most| *most < shape.max_nodes) {
            let nodes = Some((spec.need.nodes.map_or(1, |(fewest, _)| fewest), most as u32));
            shape = self.known_shape(&super::Need { nodes, ..spec.need.clone() }, index)?;
        }
        let requested = Arc::new(self.requested(&shape, partition));
        let mut factors = self.fixed_factors(spec, index, &chain, &shape, &requested);
        let (longest, is_predictive) = (limit.unwrap_or(UNLIMITED_RUN), self.policy.cluster.queue.predictive);
        let predict = || self.predictor.predict(&spec.user, limit.unwrap_or_default(), shape.cpus());
        spec.estimate = spec.estimate.or_else(|| is_predictive.then(predict).flatten());
        let length = spec.estimate.map_or(longest, |estimate| estimate.min(longest)).max(Seconds(1));
        if is_predictive {
            factors.brevity = super::predict::brevity(length, longest, shape.cpus());
        }
        Ok(Choice {
            partition: index,
            length,
            tier: self.tier(spec, partition, &shape),
            amounts: rules.running.iter().map(|rule| rule.measure.of(&shape.least, limit)).collect(),
            points: factors.points(&self.policy.cluster.priority),
            shape,
            limit,
            association,
            rules,
            requested,
            factors,
        })
    }

    fn tier(&self, spec: &Spec, partition: &Partition, shape: &Shape) -> i64 {
        let by_qos = self.policy.cluster.queue.preemption.by == PreemptBy::Qos;
        let own = members::find_qos(&self.policy, &spec.qos).filter(|_| by_qos);
        // A job goes ahead of those that it can preempt, or they would take their room back.
        let preempts = own.map_or(0, |qos| members::list(&qos.options, "preempt").count() as i64);
        let yields = partition.cpu_only_jobs != CpuOnlyJobs::Equal && !shape.has_gpus();
        (preempts << 34) + 2 * i64::from(partition.priority_tier) - i64::from(yields)
    }

    fn time_limit(&self, spec: &Spec, partition: &Partition, rules: &Rules) -> Result<Option<Seconds>, Refusal> {
        let settings = &self.policy.cluster.queue;
        let most = partition.max_time.filter(|_| !rules.any_time);
        let longest = most.into_iter().chain(rules.longest_time()).min();
        let limit = match spec.time {
            None if settings.require_time => {
                return Err(Refusal::new(BAD_TIME, "every job here needs a time limit; add one like --time=0-03:00"));
            }
            None => partition.default_time.into_iter().chain(longest).min(),
            Some(time) => Some(self.round_up(time)).filter(|time| time.0 > 0),
        };
        match most {
            Some(most) if limit.is_none_or(|limit| limit > most) => {
                let fitting = longest.unwrap_or(most);
                Err(Refusal::new(
                    BAD_TIME,
                    format!("partition {} allows at most {most}; --time={fitting} would fit", partition.name),
                ))
            }
            _ => Ok(limit),
        }
    }

    pub(super) fn round_up(&self, time: Seconds) -> Seconds {
        let step = self.policy.cluster.queue.time_step.0.max(1);
        Seconds((time.0.clamp(0, i64::from(u32::MAX) - 1) + step - 1) / step * step)
    }

    /// Refuses a job that would break a limit with no other job running.
    pub(super) fn check_alone(&self, shape: &Shape, limit: Option<Seconds>, rules: &Rules) -> Result<(), Refusal> {
        for rule in rules.per_job.iter().chain(&rules.running) {
            let whole = rule.measure.of(&shape.least, limit);
            let nodes = shape.least.get(tres::NODE).unwrap_or(1);
            let amount = if rule.scope == Scope::Node { (whole + nodes - 1) / nodes } else { whole };
            // A count of zero running jobs is how staff pause a user, whose jobs then wait.
            let pauses = rule.measure == Measure::Jobs;
            let is_broken = match rule.scope {
                Scope::JobAtLeast => amount < rule.bound,
                _ => amount > rule.bound && !pauses,
            };
            if is_broken {
                return Err(Refusal::against(rule, amount));
            }
        }
        match self.policy.cluster.queue.core_cap {
            Some(cap) if shape.least_cores > cap.quiet.into() => {
                let (most, asked) = (cap.quiet, shape.least_cores);
                let help = format!("a user may hold {most} cores, and this job asks for {asked}; {most} would fit");
                Err(Refusal::new(AGAINST_POLICY, help).after("QOSMaxCpuPerUserLimit"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn billed(&self, mut amounts: Tres, partition: &Partition) -> Tres {
        let rate = partition.billing_weights.billing(self.policy.cluster.fairshare.billing, amounts.iter());
        amounts.set(tres::BILLING, rate as i64);
        amounts
    }

    fn requested(&self, shape: &Shape, partition: &Partition) -> Tres {
        let mut amounts = shape.least.clone();
        let cpus = shape.cpus();
        amounts
            .0
            .retain(|name, _| name != tres::BILLING && (shape.model.is_some() || !name.starts_with(tres::TYPED_GPU)));
        amounts.set(tres::CPU, cpus);
        if let Some(Memory::PerCpu(mib)) = shape.memory {
            amounts.set(tres::MEM, mib.saturating_mul(cpus));
        }
        self.billed(amounts, partition)
    }
}
