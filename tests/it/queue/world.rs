//! The core on a simulated clock, with a runner that does at once whatever it is told.

use coreyear::model::{JobNumber, Seconds, State, Timestamp, Zone};
use coreyear::scheduler::job::{Gpus, Holder, Memory, Per};
use coreyear::scheduler::status::JobView;
use coreyear::scheduler::{Control, Effect, Event, Job, Outcome, Policy, Refusal, Scheduler, Spec};
use coreyear::site::accounts::{Association, AssociationKey};
use coreyear::site::{Settings, presets};

pub const START: Timestamp = Timestamp(1_800_000_000);

pub fn policy(cluster: &str) -> Policy {
    Policy {
        cluster: Settings::parse(&presets::settings_text(Zone::UTC, cluster)).unwrap().clusters.remove(0),
        ..Policy::default()
    }
}

pub fn preset(name: &str) -> Policy {
    policy(&presets::preset_text(name).unwrap())
}

/// Adds a user to an account, and closes the tree to strangers.
pub fn join(policy: &mut Policy, account: &str, user: &str) {
    for key in [AssociationKey::new("root", ""), AssociationKey::new(account, ""), AssociationKey::new(account, user)] {
        if !policy.accounts.associations.iter().any(|known| known.key == key) {
            policy.accounts.associations.push(Association::plain(key));
        }
    }
    policy.accounts.complete = true;
}

/// A job from words such as `ana N=2 t=60 gpu=a100:1 exclusive`, named after the options of sbatch.
pub fn spec(words: &str) -> Spec {
    let mut words = words.split(' ');
    let mut spec = Spec { user: words.next().unwrap().to_owned(), ..Spec::default() };
    for (key, value) in words.map(|word| word.split_once('=').unwrap_or((word, ""))) {
        let (need, text, count) = (&mut spec.need, value.to_owned(), value.parse().ok());
        match key {
            "A" => spec.account = text,
            "p" => spec.partition = text,
            "q" => spec.qos = text,
            "J" => spec.name = text,
            "a" => spec.array = text,
            "d" => spec.dependency = text,
            "t" => spec.time = value.parse().ok(),
            "estimate" => spec.estimate = value.parse().ok(),
            "nice" => spec.nice = value.parse().unwrap(),
            "hold" => spec.hold = true,
            "interactive" => spec.interactive = true,
            "no-requeue" => spec.requeue = Some(false),
            "N" => need.nodes = count.zip(count),
            "n" => need.tasks = count,
            "c" => need.cpus_per_task = count,
            "per-node" => need.tasks_per_node = count,
            "mem" => need.memory = Some(Memory::PerNode(value.parse::<coreyear::model::Bytes>().unwrap().mib())),
            "C" => need.constraint = text,
            "w" => need.required = text,
            "exclusive" => need.exclusive = true,
            "gpu" | "gpus" => {
                let (model, count) =
                    value.split_once(':').map_or((None, value), |(model, count)| (Some(model.to_owned()), count));
                need.gpus = Some(Gpus {
                    model,
                    count: count.parse().unwrap(),
                    per: if key == "gpu" { Per::Node } else { Per::Job },
                });
            }
            _ => panic!("no option {key}"),
        }
    }
    spec
}

pub struct World {
    pub core: Scheduler,
    pub now: Timestamp,
    next: i64,
    pub warned: Vec<JobNumber>,
    /// Every run that has ended.
    pub finished: Vec<Job>,
}

impl World {
    pub fn new(policy: Policy) -> Self {
        Self { core: Scheduler::new(policy, START), now: START, next: 1, warned: Vec::new(), finished: Vec::new() }
    }

    pub fn step(&mut self, mut events: Vec<Event>) {
        loop {
            for effect in self.core.step(self.now, std::mem::take(&mut events)) {
                match effect {
                    Effect::Stop(number) => events.push(Event::Ended(number, Outcome::new(State::Cancelled, self.now))),
                    Effect::Warn(number) => self.warned.push(number),
                    Effect::Finished(job) => self.finished.push(*job),
                    _ => {}
                }
            }
            if events.is_empty() {
                return;
            }
        }
    }

    pub fn offer(&mut self, spec: Spec) -> Result<JobNumber, Refusal> {
        let number = JobNumber(self.next);
        self.next += self.core.submit(self.now, number, spec)?;
        self.step(Vec::new());
        Ok(number)
    }

    #[track_caller]
    pub fn submit(&mut self, words: &str) -> JobNumber {
        self.offer(spec(words)).unwrap()
    }

    /// Asserts that the job is refused with advice that holds `advice`.
    #[track_caller]
    pub fn refuses(&mut self, words: &str, advice: &str) {
        let help = self.offer(spec(words)).unwrap_err().help;
        assert!(help.contains(advice), "{words}: {help}");
    }

    pub fn end(&mut self, number: JobNumber, state: State) {
        self.step(vec![Event::Ended(number, Outcome::new(state, self.now))]);
    }

    pub fn cancel(&mut self, number: JobNumber) {
        self.core.control(self.now, number, &Control::Cancel, 0, Holder::Staff).unwrap();
        self.step(Vec::new());
    }

    /// Second by second, ending jobs at their time limits.
    pub fn pass(&mut self, span: Seconds) {
        for _ in 0..span.0 {
            self.now = self.now + Seconds(1);
            let due = self.core.running().filter(|job| job.live_run().unwrap().limit == Some(job.elapsed(self.now)));
            self.step(due.map(|job| Event::Ended(job.number, Outcome::new(State::Timeout, self.now))).collect());
        }
    }

    pub fn view(&self, number: JobNumber) -> JobView {
        self.core.view(number, true).unwrap()
    }

    /// Its nodes while it runs, its reason while it waits, and then its state.
    pub fn status(&self, number: JobNumber) -> String {
        let view = self.view(number);
        match view.job.live_run() {
            Some(run) => run.nodes.clone(),
            None if view.job.is_pending() => view.reason().to_owned(),
            None => view.job.state().name().to_owned(),
        }
    }

    pub fn runs(&self, number: JobNumber) -> bool {
        self.view(number).job.live_run().is_some()
    }

    pub fn held(&self, number: JobNumber) -> String {
        self.view(number).tres().to_string()
    }
}

pub fn minutes(count: i64) -> Seconds {
    Seconds::MINUTE * count
}
