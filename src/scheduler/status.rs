//! What the queue looks like from outside: jobs, nodes, and what each job waits for.

use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::job::{Holder, Memory};
use super::priority::Factors;
use super::terms::Choice;
use super::timeline::window;
use super::{Entry, Job, Scheduler, Spec};
use crate::model::{JobNumber, Seconds, State, Timestamp, Tres, tres};

/// What a waiting job waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    #[default]
    Nothing,
    Held(Holder),
    Dependency,
    HopelessDependency,
    Begin,
    ArrayThrottle,
    /// The settings have changed under it.
    Impossible,
    Limit {
        reason: String,
        words: String,
    },
    Maintenance,
    NodesClosed,
    Resources,
    Priority,
    /// A reason of Slurm's that we have no words for.
    BySlurm(String),
}

impl Wait {
    /// Slurm's word.
    pub fn reason(&self) -> &str {
        match self {
            Self::Nothing => "None",
            Self::Held(Holder::User) => "JobHeldUser",
            Self::Held(Holder::Staff) => "JobHeldAdmin",
            Self::Dependency => "Dependency",
            Self::HopelessDependency => "DependencyNeverSatisfied",
            Self::Begin => "BeginTime",
            Self::ArrayThrottle => "JobArrayTaskLimit",
            Self::Impossible => "BadConstraints",
            Self::Limit { reason, .. } | Self::BySlurm(reason) => reason,
            Self::Maintenance => "ReqNodeNotAvail, Reserved for maintenance",
            Self::NodesClosed => "ReqNodeNotAvail",
            Self::Resources => "Resources",
            Self::Priority => "Priority",
        }
    }
}

sparse! {
    pub struct JobView {
        /// With its present priority.
        pub job: Job,
        pub wait: Wait,
        pub planned_start: Option<Timestamp>,
        /// If jobs take as long as their owners' last ones did.
        pub likely_start: Option<Timestamp>,
        pub planned_nodes: String,
        pub requested: Arc<Tres>,
        pub tasks: i64,
        pub cpus_per_task: i64,
        /// The CPUs that it holds, or would hold.
        pub cpus: i64,
        pub memory: Option<Memory>,
        pub exclusive: bool,
        /// Of a job that is in the queue, when they are asked for.
        pub factors: Option<Factors>,
    }
}

impl JobView {
    pub fn reason(&self) -> &str {
        match self.job.state() {
            State::Timeout => "TimeLimit",
            State::OutOfMemory => "OutOfMemory",
            State::Failed => "NonZeroExitCode",
            State::NodeFail => "NodeDown",
            State::Deadline => "DeadLine",
            _ => self.wait.reason(),
        }
    }

    pub fn limit(&self) -> Option<Seconds> {
        self.job.limit()
    }

    /// What it holds or held, else what it asks for.
    pub fn tres(&self) -> &Tres {
        self.job.run.as_ref().map_or(&self.requested, |run| &run.tres)
    }

    pub fn nodes(&self) -> i64 {
        self.tres().get(tres::NODE).unwrap_or(1)
    }

    /// When it started, or is expected to.
    pub fn start(&self) -> Option<Timestamp> {
        self.job.run.as_ref().map(|run| run.start).or(self.likely_start).or(self.planned_start)
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.job.outcome.map(|outcome| outcome.end).or_else(|| Some(self.start()? + self.limit()?))
    }
}

sparse! {
    pub struct NodeView {
        pub name: String,
        /// Its place among the settings' node groups.
        pub group: usize,
        pub busy_cpus: i64,
        pub busy_memory_mib: i64,
        pub busy_gpus: i64,
        /// A waiting job is booked on it.
        pub planned: bool,
        pub in_maintenance: bool,
    }
}

impl Scheduler {
    /// The partition that it runs in, or that it is furthest ahead in.
    pub(super) fn best_choice<'a>(&self, entry: &'a Entry) -> Option<&'a Arc<Choice>> {
        let choices = &entry.terms.as_ref()?.choices;
        let partitions = &self.policy.cluster.partitions;
        let best = entry.ranks.iter().min().map(|rank| usize::from(rank.choice));
        let is_it = |choice: &&Arc<Choice>| {
            best == Some(choice.partition) || partitions[choice.partition].name == entry.job.partition()
        };
        choices.iter().find(is_it).or(choices.first())
    }

    pub fn requested_by(&self, number: JobNumber) -> Option<&Tres> {
        Some(&self.best_choice(self.jobs.get(&number)?)?.requested)
    }

    /// What a job that has not been submitted would ask for.
    pub fn request_of(&mut self, spec: &Spec) -> Option<Arc<Tres>> {
        Some(self.terms(&mut spec.clone()).ok()?.choices.first()?.requested.clone())
    }

    /// Why the settings do not allow a job that the core holds.
    pub fn refusal_of(&mut self, number: JobNumber) -> Option<super::Refusal> {
        self.terms(&mut self.job(number)?.spec.as_ref().clone()).err()
    }

    /// The association whose fair-share the job draws on.
    pub fn association_of(&self, number: JobNumber) -> Option<&crate::site::accounts::AssociationKey> {
        Some(&self.best_choice(self.jobs.get(&number)?)?.association)
    }

    pub fn view(&self, number: JobNumber, with_factors: bool) -> Option<JobView> {
        let entry = self.jobs.get(&number)?;
        let mut view = JobView { job: entry.job.clone(), ..JobView::default() };
        let choice = self.best_choice(entry);
        if let Some(choice) = choice {
            let shape = &choice.shape;
            view.requested = choice.requested.clone();
            (view.tasks, view.cpus_per_task, view.memory) = (shape.tasks, shape.cpus_per_task, shape.memory);
            (view.cpus, view.exclusive) = (shape.least.get(tres::CPU).unwrap_or(0), shape.exclusive);
        }
        if let Some(run) = &mut view.job.run {
            view.cpus = run.tres.get(tres::CPU).unwrap_or(0);
            run.shares = Arc::default();
        }
        if entry.job.is_pending() {
            view.wait = self.wait(entry, choice.map(Arc::as_ref));
            let priority =
                choice.filter(|_| entry.job.hold.is_none()).map(|choice| self.rank(&entry.job, choice).priority.0);
            view.job.priority = priority.unwrap_or(0);
            let booking = self
                .bookings
                .iter()
                .filter(|booking| booking.number == number)
                .min_by_key(|booking| booking.period.start);
            view.planned_start =
                booking.map(|booking| booking.period.start).or(entry.job.begin.filter(|_| view.wait == Wait::Begin));
            let likely =
                matches!(view.wait, Wait::Resources | Wait::Priority).then(|| self.likely_start(number)).flatten();
            view.likely_start = likely.map(|likely| view.planned_start.map_or(likely, |planned| planned.min(likely)));
            view.planned_nodes =
                self.machine.host_list(booking.iter().flat_map(|booking| &booking.placement).map(|slot| slot.node));
            let ranked = with_factors && !entry.ranks.is_empty() && view.wait != Wait::ArrayThrottle;
            view.factors = choice.filter(|_| ranked).map(|choice| self.factors(&entry.job, choice));
        }
        Some(view)
    }

    fn wait(&self, entry: &Entry, choice: Option<&Choice>) -> Wait {
        let job = &entry.job;
        let choice = match (job.hold, choice) {
            (Some(holder), _) => return Wait::Held(holder),
            _ if job.dependency.is_hopeless() => return Wait::HopelessDependency,
            _ if !job.dependency.is_met() => return Wait::Dependency,
            _ if job.begin.is_some_and(|begin| begin > self.now) => return Wait::Begin,
            _ if self.is_throttled(job.submission(), job.task.and_then(|task| task.throttle), 0) => {
                return Wait::ArrayThrottle;
            }
            (None, None) => return Wait::Impossible,
            (None, Some(choice)) => choice,
        };
        if let Some(words) = self.over_budget.get(&choice.association.account) {
            return Wait::Limit { reason: "AssocGrpBillingMinutes".to_owned(), words: words.clone() };
        }
        if let Some((rule, _)) = self.limit_reached(choice) {
            let words =
                format!("{}, and {} is in use", rule.words(), rule.measure.words(self.limits.used[rule.counter]));
            return Wait::Limit { reason: rule.reason.clone(), words: words.replace("s is in use", "s are in use") };
        }
        if let Some(cap) = self.policy.cluster.queue.core_cap {
            let (held, busy) =
                (self.cores_held(&job.spec.user), self.short_of_cores.iter().any(|user| *user != job.spec.user));
            let (most, when) = if busy { (cap.busy, " while others are waiting for cores") } else { (cap.quiet, "") };
            if held + choice.shape.least_cores > most.into() {
                let words = format!(
                    "a user may hold {most} cores{when}; {} holds {held} and this job needs {}",
                    job.spec.user, choice.shape.least_cores
                );
                return Wait::Limit { reason: "QOSMaxCpuPerUserLimit".to_owned(), words };
            }
        }
        let booking = self.bookings.iter().find(|booking| booking.number == job.number);
        let (soon, machine) = (window(self.now, choice.length), &self.machine);
        let booked_after = |end| booking.is_some_and(|booking| booking.period.start == end);
        let in_the_way = |period: crate::model::Period| period.start < soon.end && booked_after(period.end);
        let open =
            |node: usize| if machine.nodes[node].drained { Default::default() } else { machine.nodes[node].size };
        match booking {
            _ if self.closures.reservations.values().any(|reservation| in_the_way(reservation.period)) => {
                Wait::Maintenance
            }
            Some(booking) if booking.first => Wait::Resources,
            None if !self.closures.drains.is_empty() && choice.shape.place(machine, open).is_none() => {
                Wait::NodesClosed
            }
            _ => Wait::Priority,
        }
    }

    /// The numbers of the jobs, or of one user's jobs, in order from just after `after`.
    pub fn numbers<'a>(&'a self, user: Option<&str>, after: JobNumber) -> Box<dyn Iterator<Item = JobNumber> + 'a> {
        let range = (Bound::Excluded(after), Bound::Unbounded);
        match user {
            Some(user) => {
                Box::new(self.owners.get(user).into_iter().flat_map(move |owner| owner.jobs.range(range)).copied())
            }
            None => Box::new(self.jobs.range(range).map(|(number, _)| *number)),
        }
    }

    /// Whether any task of the array is still to finish.
    pub fn is_unfinished(&self, array: JobNumber) -> bool {
        self.arrays.get(&array).is_some_and(|array| array.unfinished > 0)
    }

    pub fn nodes(&self) -> Vec<NodeView> {
        let view = |(index, node): (usize, &super::machine::Node)| {
            let busy = node.size + -self.timeline.idle(index);
            let busy_gpus = busy.cards.iter().sum::<i32>().into();
            NodeView {
                name: node.name.clone(),
                group: node.group,
                busy_cpus: busy.cpus,
                busy_memory_mib: busy.memory_mib,
                busy_gpus,
                ..NodeView::default()
            }
        };
        let mut nodes: Vec<NodeView> = self.machine.nodes.iter().enumerate().map(view).collect();
        self.bookings.iter().flat_map(|booking| &booking.placement).for_each(|slot| nodes[slot.node].planned = true);
        let active = self.closures.reservations.values().filter(|reservation| reservation.period.contains(self.now));
        active
            .flat_map(|reservation| self.machine.named(&reservation.nodes))
            .flatten()
            .for_each(|node| nodes[node].in_maintenance = true);
        nodes
    }
}
