//! `enforce`: the core's decisions about Slurm's queue, as jobs to put off and jobs to requeue.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::model::{Model, Standing};
use super::picture::Picture;
use crate::app::queue::letters;
use crate::mail::Message;
use crate::model::units::{figure, in_words};
use crate::model::{JobNumber, Seconds, State, Timestamp, Zone};
use crate::scheduler::job::{Cause, Notice};
use crate::scheduler::status::Wait;
use crate::scheduler::{Effect, Event};
use crate::site::scheduling::CoreCap;
use crate::site::slurm_link::SlurmLink;
use crate::slurm::changes::{Change, InForce, Lever};
use crate::slurm::queue::{Queued, count, time};

/// What lasts from one poll to the next. After a restart, warnings and their grace begin again.
#[derive(Clone, Default)]
pub struct Memory {
    notices: HashMap<RunKey, Notice>,
    /// At the last decision: the runs that had started within the rules, and the accounts whose budgets were spent.
    last: Option<(HashSet<RunKey>, BTreeMap<String, String>)>,
}

/// A job and its start.
type RunKey = (JobNumber, String);

fn run_of(row: &Queued) -> RunKey {
    (row.number(), row.start.clone())
}

#[derive(Default)]
pub struct Decisions {
    pub changes: Vec<Change>,
    pub mail: Vec<Message>,
    /// The requeues that follow unless the work that waits goes away.
    pub warned: Vec<Change>,
    pub memory: Memory,
}

/// The begin time that the job had before we put it off, if the one that it has now is ours. The tasks that Slurm
/// splits from an array keep its time.
fn own_deferral(held: &InForce, row: &Queued) -> Option<(String, Timestamp)> {
    let targets = [row.id().to_string(), row.submission().to_string()].into_iter();
    targets.filter_map(|target| Some((held.get(&(Lever::StartTime, target.clone()))?, target))).find_map(
        |(own, target)| own.ours.contains(&row.eligible).then(|| (target, time(&own.original).unwrap_or_default())),
    )
}

/// Lets go of every job that we have put off.
pub fn releases(picture: &Picture, held: &InForce, is_free: impl Fn(&Queued) -> bool) -> Vec<Change> {
    let release = |row: &Queued| {
        let (_, original) =
            own_deferral(held, row).filter(|_| time(&row.eligible) > Some(picture.taken) && is_free(row))?;
        Some(
            Change::new(
                Lever::StartTime,
                row.id(),
                &row.eligible,
                original.max(picture.taken).0,
                "it need no longer wait",
            )
            .undoing(),
        )
    };
    picture.rows.iter().filter(|row| row.state() == State::Pending).filter_map(release).collect()
}

fn requeue(row: &Queued, now: Timestamp, why: &str) -> Change {
    let ran = time(&row.start).map_or(Seconds(0), |start| now - start);
    let lost = format!(
        "{} on {} CPUs, {} CPU-hours",
        in_words(ran),
        row.cpus,
        figure((ran.0 * count(&row.cpus)) as f64 / 3_600.0)
    );
    Change::new(Lever::Requeue, row.id(), "running", "waiting", format!("{why}; {} loses {lost}", row.user))
}

impl Model<'_> {
    /// Why a rule of ours holds the row back, if one holds back all of its tasks.
    fn limit_on(&mut self, numbers: &[JobNumber]) -> Option<String> {
        let mut words = None;
        for number in numbers {
            words = Some(match self.core.view(*number, false)?.wait {
                Wait::Limit { words, .. } => words,
                Wait::Impossible => {
                    self.core
                        .refusal_of(*number)
                        .filter(|refusal| refusal.detail.as_deref() == Some("QOSMaxCpuPerUserLimit"))?
                        .help
                }
                _ => return None,
            });
        }
        words
    }
}

/// Slurm starts a job before we can see it, so those that it has started since the last poll are judged as if they still
/// waited: against the budgets that were spent by then, and the cap that holds however quiet the cluster is.
fn started_against_the_rules(picture: &Picture, memory: &Memory) -> Vec<Change> {
    let Some((accepted, spent)) = &memory.last else { return Vec::new() };
    let is_new = |row: &Queued| {
        row.state() == State::Running && !accepted.contains(&run_of(row)) && row.requeue == "1" && row.batch != "0"
    };
    let mut cluster = picture.cluster.clone();
    cluster.queue.core_cap = cluster.queue.core_cap.map(|cap| CoreCap { busy: cap.quiet, ..cap });
    if !picture.rows.iter().any(is_new) || spent.is_empty() && cluster.queue.core_cap.is_none() {
        return Vec::new();
    }
    let running = Picture {
        rows: picture.rows.iter().filter(|row| row.state() == State::Running).cloned().collect(),
        taken: picture.taken,
        ..Picture::default()
    };
    let mut model =
        Model::of(&running, &cluster, |row| if is_new(row) { Standing::Waiting } else { Standing::AsItIs(None) });
    model.core.step(picture.taken, [Event::OverBudget(spent.clone())]);
    let rows = std::mem::take(&mut model.rows);
    rows.iter()
        .filter(|(row, _)| is_new(row))
        .filter_map(|(row, numbers)| Some(requeue(row, picture.taken, &model.limit_on(numbers)?)))
        .collect()
}

pub fn decide(
    picture: &Picture,
    settings: &SlurmLink,
    held: &InForce,
    spent: BTreeMap<String, String>,
    memory: &Memory,
    zone: Zone,
) -> Decisions {
    let now = picture.taken;
    // A job that its owner, or a requeue, has put off only until about the next poll must be judged now.
    let is_due = |row: &Queued| {
        let begin = own_deferral(held, row).map(|(_, original)| original).or(time(&row.eligible));
        row.state() == State::Pending
            && row.priority != "0"
            && row.dependency.is_empty()
            && begin.is_some_and(|begin| begin <= now + settings.poll * 2)
    };
    let standing = |row: &Queued| match row.reason == "BeginTime" && is_due(row) {
        true => Standing::Waiting,
        false => Standing::AsItIs(memory.notices.get(&run_of(row)).copied()),
    };
    let mut model = Model::of(picture, &picture.cluster, standing);
    let effects = model.core.step(now, [Event::OverBudget(spent.clone())]);
    let (mut victims, mut limited) = (started_against_the_rules(picture, memory), HashSet::new());
    // Those that this poll has no room to requeue are judged again at the next.
    let refused: HashSet<&String> = victims.iter().map(|victim| &victim.target).collect();
    let started = picture.rows.iter().filter(|row| matches!(row.state(), State::Running | State::Suspended));
    let accepted = started.filter(|row| !refused.contains(&row.id().to_string())).map(run_of).collect();
    let mut decisions =
        Decisions { memory: Memory { last: Some((accepted, spent)), ..Memory::default() }, ..Decisions::default() };
    for (row, numbers) in std::mem::take(&mut model.rows) {
        if row.state() == State::Pending {
            let Some(why) = model.limit_on(&numbers).filter(|_| is_due(row)) else { continue };
            limited.insert(row.number());
            // Renewed when half of it has run out.
            if time(&row.eligible) <= Some(now + Seconds(settings.defer_for.0 / 2)) {
                let before = own_deferral(held, row)
                    .filter(|(target, _)| *target != row.id().to_string())
                    .map_or(row.eligible.clone(), |(_, original)| original.0.to_string());
                decisions.changes.push(Change::new(
                    Lever::StartTime,
                    row.id(),
                    before,
                    (now + settings.defer_for).0,
                    why,
                ));
            }
        } else if let Some((job, notice)) =
            model.core.job(row.number()).and_then(|job| Some((job, job.live_run()?.notice?)))
        {
            decisions.memory.notices.insert(run_of(row), notice);
            let why = if notice.cause == Cause::CoreCap {
                "over the core cap while others wait"
            } else {
                "a GPU job needs its node"
            };
            let has = |wanted: fn(&Effect) -> bool| {
                effects.iter().any(|effect| effect.number() == job.number && wanted(effect))
            };
            if has(|effect| matches!(effect, Effect::Warn(_))) {
                decisions.mail.extend(letters::on_notice(&model.core, job, zone));
            }
            let change = (job.may_requeue() && victims.iter().all(|victim| victim.target != row.id().to_string()))
                .then(|| requeue(row, now, why));
            if has(|effect| matches!(effect, Effect::Stop(_))) {
                victims.extend(change)
            } else {
                decisions.warned.extend(change)
            }
        }
    }
    decisions.changes.extend(releases(picture, held, |row| !limited.contains(&row.number())));
    decisions.changes.truncate(settings.updates_per_poll);
    decisions.changes.extend(victims.into_iter().take(settings.victims_per_poll));
    decisions
}
