//! The limits of the settings, of qualities of service and of associations, as one kind of rule.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::members::{find_qos, list};
use super::{Policy, Spec};
use crate::model::{Bytes, Seconds, Tres, tres};
use crate::site::accounts::{Association, Options};
use crate::site::hardware::Partition;
use crate::site::scheduling::Limits;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Measure {
    Jobs,
    GpuJobs,
    Time,
    Tres(String),
    TresMinutes(String),
}

impl Measure {
    pub fn of(&self, amounts: &Tres, limit: Option<Seconds>) -> i64 {
        let seconds = limit.map_or(i64::from(u32::MAX), |limit| limit.0);
        match self {
            Self::Jobs => 1,
            Self::GpuJobs => amounts.get(tres::GPU).is_some().into(),
            Self::Time => seconds,
            Self::Tres(name) => amounts.get(name).unwrap_or(0),
            Self::TresMinutes(name) => amounts.get(name).unwrap_or(0).saturating_mul(seconds / 60).min(1 << 42),
        }
    }

    pub fn words(&self, amount: i64) -> String {
        let counted = |noun: &str| format!("{amount} {noun}{}", if amount == 1 { "" } else { "s" });
        match self {
            Self::Jobs => counted("job"),
            Self::GpuJobs => counted("GPU job"),
            Self::Time if amount == i64::from(u32::MAX) => "unlimited time".to_owned(),
            Self::Time => Seconds(amount).to_string(),
            Self::TresMinutes(name) => counted(&format!("{name}-minute")),
            Self::Tres(name) => match name.as_str() {
                tres::CPU => counted("CPU"),
                tres::NODE => counted("node"),
                tres::MEM => format!("{} of memory", Bytes::from_mib(amount)),
                tres::GPU => counted("GPU"),
                other => format!("{amount} of {other}"),
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    JobAtMost,
    JobAtLeast,
    Node,
    Running(Sum),
    Submitted(Sum),
}

/// Whose jobs are added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sum {
    User,
    Account,
    Everyone,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub scope: Scope,
    pub measure: Measure,
    /// `i64::MAX` where a nearer level has overruled it: the job still counts against those that it does bind.
    pub bound: i64,
    pub counter: usize,
    /// Slurm's word for a job that it holds back.
    pub reason: String,
    /// Such as `QOS debug`.
    pub source: String,
}

impl Rule {
    pub fn words(&self) -> String {
        let (source, amount) = (&self.source, self.measure.words(self.bound));
        let whose = |sum| ["a user", "an account", "in all"][sum as usize];
        match self.scope {
            Scope::JobAtMost => format!("{source} allows at most {amount} a job"),
            Scope::JobAtLeast => format!("{source} needs at least {amount} a job"),
            Scope::Node => format!("{source} allows at most {amount} on a node"),
            Scope::Running(sum) => format!("{source} allows {amount} running {}", whose(sum)),
            Scope::Submitted(sum) => format!("{source} allows {amount} waiting or running {}", whose(sum)),
        }
    }
}

/// How the value of one of sacctmgr's options is read.
#[derive(Clone, Copy)]
enum Value {
    Jobs,
    Time,
    Tres,
    TresMinutes,
}

/// The option's names, what it bounds, and Slurm's reason without its `QOS` or `Assoc`; `{}` is the resource.
const OPTIONS: &[(&[&str], Scope, Value, &str)] = &[
    (&["maxwall"], Scope::JobAtMost, Value::Time, "MaxWallDurationPerJobLimit"),
    (&["maxtres"], Scope::JobAtMost, Value::Tres, "Max{}PerJob"),
    (&["maxtresmins", "maxtresminsperjob"], Scope::JobAtMost, Value::TresMinutes, "Max{}MinutesPerJob"),
    (&["mintres", "mintresperjob"], Scope::JobAtLeast, Value::Tres, "Min{}"),
    (&["maxtrespernode"], Scope::Node, Value::Tres, "Max{}PerNode"),
    (&["maxjobs"], Scope::Running(Sum::User), Value::Jobs, "MaxJobsLimit"),
    (&["maxjobspu"], Scope::Running(Sum::User), Value::Jobs, "MaxJobsPerUserLimit"),
    (&["maxtrespu"], Scope::Running(Sum::User), Value::Tres, "Max{}PerUser"),
    (&["maxjobspa"], Scope::Running(Sum::Account), Value::Jobs, "MaxJobsPerAccount"),
    (&["maxtrespa"], Scope::Running(Sum::Account), Value::Tres, "Max{}PerAccount"),
    (&["grpjobs"], Scope::Running(Sum::Everyone), Value::Jobs, "GrpJobsLimit"),
    (&["grptres"], Scope::Running(Sum::Everyone), Value::Tres, "Grp{}"),
    (&["grptresrunmins"], Scope::Running(Sum::Everyone), Value::TresMinutes, "Grp{}RunMinutes"),
    (&["maxsubmit"], Scope::Submitted(Sum::User), Value::Jobs, "MaxSubmitJobLimit"),
    (&["maxsubmitpu"], Scope::Submitted(Sum::User), Value::Jobs, "MaxSubmitJobPerUserLimit"),
    (&["maxsubmitpa"], Scope::Submitted(Sum::Account), Value::Jobs, "MaxSubmitJobsPerAccount"),
    (&["grpsubmit"], Scope::Submitted(Sum::Everyone), Value::Jobs, "GrpSubmitJobsLimit"),
];

/// Budgets, which bound past use and not what is held.
const UNENFORCED: [&str; 2] = ["grptresmins", "grpwall"];

/// The limits that the account tree sets and the scheduler does not apply.
pub fn unenforced_limits(policy: &Policy) -> BTreeSet<&'static str> {
    let all =
        || policy.accounts.associations.iter().map(|one| &one.options).chain(policy.qos.iter().map(|qos| &qos.options));
    UNENFORCED.into_iter().filter(|name| all().any(|options| options.contains_key(*name))).collect()
}

fn reason(prefix: &str, pattern: &str, measure: &Measure) -> String {
    let (Measure::Tres(name) | Measure::TresMinutes(name)) = measure else {
        return format!("{}{pattern}", if pattern.ends_with("PerAccount") { "" } else { prefix });
    };
    let (resource, ending) = match (name.as_str(), pattern) {
        (_, "Max{}PerAccount") => return pattern.replace("{}", resource_word(name)),
        (tres::CPU, "Min{}") => ("Cpu", "NotSatisfied"),
        (tres::CPU, "Grp{}RunMinutes") => ("CPU", "Limit"),
        (tres::MEM, "Grp{}") => ("Mem", "Limit"),
        (tres::CPU | tres::NODE, _) => (resource_word(name), "Limit"),
        _ => (resource_word(name), ""),
    };
    format!("{prefix}{}{ending}", pattern.replace("{}", resource))
}

fn resource_word(name: &str) -> &'static str {
    match name {
        tres::CPU => "Cpu",
        tres::MEM => "Memory",
        tres::NODE => "Node",
        tres::BILLING => "Billing",
        _ => "GRES",
    }
}

/// Slurm writes -1 for "no limit", which reads as nothing here.
fn bounds(text: &str, value: Value) -> Vec<(Measure, i64)> {
    let each = |measure: fn(String) -> Measure| {
        tres::counts(text).map(|(name, count)| (measure(name.to_lowercase()), count)).collect()
    };
    match value {
        Value::Jobs => crate::model::units::digits(text).map(|count| (Measure::Jobs, count)).into_iter().collect(),
        Value::Time => Seconds::from_limit(text).map(|limit| (Measure::Time, limit.0)).into_iter().collect(),
        Value::Tres => each(Measure::Tres),
        Value::TresMinutes => each(Measure::TresMinutes),
    }
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub per_job: Vec<Rule>,
    pub running: Vec<Rule>,
    pub submitted: Vec<Rule>,
    /// The QOS lifts the partition's time limit.
    pub any_time: bool,
}

impl Rules {
    pub fn longest_time(&self) -> Option<Seconds> {
        let times = self.per_job.iter().filter(|rule| rule.scope == Scope::JobAtMost && rule.measure == Measure::Time);
        times.map(|rule| rule.bound).min().filter(|bound| *bound < i64::MAX).map(Seconds)
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub used: Vec<i64>,
    places: HashMap<(String, Scope, Measure, String), usize>,
    known: HashMap<(String, String, String, usize), Arc<Rules>>,
}

impl Counters {
    pub fn rules(&mut self, policy: &Policy, spec: &Spec, partition: usize, chain: &[&Association]) -> Arc<Rules> {
        let key = (spec.user.clone(), spec.account.clone(), spec.qos.clone(), partition);
        if let Some(rules) = self.known.get(&key) {
            return rules.clone();
        }
        let mut builder = Builder { counters: self, spec, rules: Rules::default(), decided: Vec::new() };
        builder.add_all(policy, &policy.cluster.partitions[partition], chain);
        let rules = Arc::new(builder.rules);
        self.known.insert(key, rules.clone());
        rules
    }
}

struct Builder<'a> {
    counters: &'a mut Counters,
    spec: &'a Spec,
    rules: Rules,
    decided: Vec<(Scope, Measure)>,
}

impl Builder<'_> {
    fn add_all(&mut self, policy: &Policy, partition: &Partition, chain: &[&Association]) {
        let own = find_qos(policy, &self.spec.qos);
        let flag =
            |flag: &str| own.is_some_and(|qos| list(&qos.options, "flags").any(|set| set.eq_ignore_ascii_case(flag)));
        let mut levels = [find_qos(policy, &partition.qos).filter(|qos| qos.name != self.spec.qos), own];
        if flag("OverPartQOS") {
            levels.reverse();
        }
        self.rules.any_time = flag("PartitionTimeLimit");
        for qos in levels.into_iter().flatten() {
            self.add_options("QOS", &format!("QOS {}", qos.name), &qos.options);
        }
        for Association { key, options, .. } in chain {
            let within = if key.is_user() { format!("{}'s place in ", key.user) } else { String::new() };
            self.add_options("Assoc", &format!("{within}account {}", key.account), options);
        }
        let source = format!("partition {}", partition.name);
        let awarded = policy.cluster.queue.is_award(&self.spec.account);
        match &partition.award_limits {
            Some(limits) if awarded => self.add_settings(&source, " with an award", limits),
            Some(_) => self.add_settings(&source, " without an award", &partition.limits),
            None => self.add_settings(&source, "", &partition.limits),
        }
        self.add_settings("this cluster", "", &policy.cluster.queue.limits);
    }

    /// The first level that sets a limit wins, except that every level's `Grp` limits apply.
    fn add_options(&mut self, prefix: &str, source: &str, options: &Options) {
        for (names, scope, value, pattern) in OPTIONS {
            let Some(text) = names.iter().find_map(|name| options.get(*name)) else { continue };
            for (measure, bound) in bounds(text, *value) {
                let overruled = !pattern.starts_with("Grp") && self.decided.contains(&(*scope, measure.clone()));
                self.decided.push((*scope, measure.clone()));
                let (reason, source) = (reason(prefix, pattern, &measure), source.to_owned());
                if !overruled || matches!(scope, Scope::Running(_) | Scope::Submitted(_)) {
                    let bound = if overruled { i64::MAX } else { bound };
                    // An association's limit on a user is counted within the account.
                    let place =
                        if prefix == "Assoc" && !pattern.starts_with("Grp") { &self.spec.account } else { &source };
                    self.add(place.clone(), Rule { scope: *scope, measure, bound, counter: 0, reason, source });
                }
            }
        }
    }

    fn add_settings(&mut self, place: &str, note: &str, limits: &Limits) {
        let resource = |name: &str| Measure::Tres(name.to_owned());
        let count = |limit: Option<u32>| limit.map(i64::from);
        let (running, submitted) = (Scope::Running(Sum::User), Scope::Submitted(Sum::User));
        for (bound, scope, measure, reason) in [
            (limits.min_time.map(|time| time.0), Scope::JobAtLeast, Measure::Time, "PartitionTimeLimit"),
            (limits.max_time.map(|time| time.0), Scope::JobAtMost, Measure::Time, "QOSMaxWallDurationPerJobLimit"),
            (count(limits.nodes_per_job), Scope::JobAtMost, resource(tres::NODE), "QOSMaxNodePerJobLimit"),
            (count(limits.cpus_per_job), Scope::JobAtMost, resource(tres::CPU), "QOSMaxCpuPerJobLimit"),
            (count(limits.running_per_user), running, Measure::Jobs, "QOSMaxJobsPerUserLimit"),
            (count(limits.gpus_per_user), running, resource(tres::GPU), "QOSMaxGRESPerUser"),
            (count(limits.submitted_per_user), submitted, Measure::Jobs, "QOSMaxSubmitJobPerUserLimit"),
            (count(limits.gpu_jobs_per_user), submitted, Measure::GpuJobs, "QOSMaxSubmitJobPerUserLimit"),
        ] {
            if let Some(bound) = bound {
                let (reason, source) = (reason.to_owned(), format!("{place}{note}"));
                self.add(place.to_owned(), Rule { scope, measure, bound, counter: 0, reason, source });
            }
        }
    }

    fn add(&mut self, place: String, mut rule: Rule) {
        let (list, sum) = match rule.scope {
            Scope::Running(sum) => (&mut self.rules.running, sum),
            Scope::Submitted(sum) => (&mut self.rules.submitted, sum),
            _ => return self.rules.per_job.push(rule),
        };
        let whose = [self.spec.user.as_str(), &self.spec.account, ""][sum as usize].to_owned();
        let Counters { used, places, .. } = self.counters;
        rule.counter = *places.entry((place, rule.scope, rule.measure.clone(), whose)).or_insert_with(|| {
            used.push(0);
            used.len() - 1
        });
        if !list.iter().any(|earlier| earlier.counter == rule.counter) {
            list.push(rule);
        }
    }
}
