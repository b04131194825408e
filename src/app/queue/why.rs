//! `coreyear why`: what a job is waiting for, in plain words.

use crate::fairshare::explain::Explanation as Answer;
use crate::model::{Bytes, Seconds, Table, Timestamp, tres};
use crate::row;
use crate::scheduler::forecast::Explanation;
use crate::scheduler::job::Holder;
use crate::scheduler::status::{JobView, Wait};
use crate::site::Cluster;

use super::Moment;

fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn request(view: &JobView) -> String {
    let amount = |name| view.tres().get(name).unwrap_or(0);
    let cards = Some(amount(tres::GPU)).filter(|cards| *cards > 0).map(|cards| format!(", {}", counted(cards, "GPU")));
    let time = view.limit().map_or("with no time limit".to_owned(), |limit| format!("for {limit}"));
    let (cpus, memory, nodes) =
        (counted(view.cpus, "CPU"), Bytes::from_mib(amount(tres::MEM)), counted(view.nodes(), "node"));
    format!("{cpus}{} and {memory} of memory on {nodes} {time}", cards.unwrap_or_default())
}

fn when(time: Timestamp, Moment { zone, now }: Moment) -> String {
    match time - now {
        Seconds(..=0) => "now".to_owned(),
        wait if wait > Seconds::DAY * 300 => "when jobs that have no time limit end".to_owned(),
        wait => format!("at {} (in {wait})", zone.format(time)),
    }
}

fn waiting_for(explanation: &Explanation, moment: Moment) -> String {
    let (view, job) = (&explanation.view, &explanation.view.job);
    let (id, partition) = (job.id(), job.partition());
    let reason = match &view.wait {
        Wait::Nothing => {
            return match (&job.run, job.outcome) {
                (_, Some(outcome)) => format!(
                    "Job {id} is not waiting: it ended as {} at {}.{}",
                    outcome.state.name(),
                    moment.zone.format(outcome.end),
                    outcome.exit.cause()
                ),
                (run, None) => format!(
                    "Job {id} is not waiting: it has been running on {} for {}.",
                    run.as_ref().map_or("", |run| &run.nodes),
                    job.elapsed(moment.now)
                ),
            };
        }
        Wait::Held(Holder::User) => format!("is held by its owner. `scontrol release {id}` lets it go"),
        Wait::Held(Holder::Staff) => "is held by the staff, and only they can release it".to_owned(),
        Wait::Dependency => format!("is waiting for other jobs: {}", job.dependency),
        Wait::HopelessDependency => {
            format!(
                "will never start, because of {}. Cancel it, or clear that with \
                 `scontrol update JobId={id} Dependency=`",
                job.dependency
            )
        }
        Wait::Begin => "is waiting for its begin time".to_owned(),
        Wait::ArrayThrottle => {
            let most = job.task.and_then(|task| task.throttle).unwrap_or(0);
            format!(
                "is waiting because its array may run {} at a time, and that many are running",
                counted(most, "task")
            )
        }
        Wait::Impossible => format!(
            "can no longer run under this site's settings: {}",
            explanation.refusal.as_ref().map_or("", |refusal| &refusal.help)
        ),
        Wait::Limit { words, .. } => format!("is waiting on a limit: {words}"),
        Wait::BySlurm(reason) if reason == "None" => "has not yet been looked at by Slurm's scheduler".to_owned(),
        Wait::BySlurm(reason) => {
            format!("is held back by Slurm, which says {reason}; `man squeue` explains its reasons")
        }
        Wait::Maintenance => format!(
            "is waiting until after maintenance, because it would not end before that begins. It needs {}",
            request(view)
        ),
        Wait::NodesClosed => format!(
            "needs {}, and too many nodes of partition {partition} are closed; `sinfo -R` says why",
            request(view)
        ),
        Wait::Resources => {
            format!("is next in partition {partition}, and is waiting for running jobs to free {}", request(view))
        }
        Wait::Priority => format!("is waiting its turn in partition {partition}. It needs {}", request(view)),
    };
    format!("Job {id} {reason}.")
}

/// The factor that does most to put the other job first.
fn advantage(other: &JobView, own: &JobView, cluster: &Cluster) -> String {
    let points = |view: &JobView| {
        let spec = &view.job.spec;
        let by_hand = [
            ("this site's own shares", spec.site_factor as f64),
            ("not being lowered with --nice", -f64::from(spec.nice)),
            (
                "not asking for far more memory than it uses",
                -f64::from(spec.penalty.saturating_sub(spec.waste_penalty)),
            ),
            ("not having gone on wasting after being told", -f64::from(spec.waste_penalty)),
        ];
        view.factors.clone().unwrap_or_default().weighed(&cluster.priority).into_iter().chain(by_hand)
    };
    let lead = points(other)
        .zip(points(own))
        .map(|((name, theirs), (_, ours))| (theirs - ours, name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match (other.job.priority.cmp(&own.job.priority), lead) {
        (std::cmp::Ordering::Greater, Some((lead, "fair-share"))) => {
            format!("{lead:.0} points more for fair-share, having used less of its share lately")
        }
        (std::cmp::Ordering::Greater, Some((lead, name))) => format!("{lead:.0} points more for {name}"),
        _ if other.tres().get(tres::GPU).is_some() && own.tres().get(tres::GPU).is_none() => {
            "GPU jobs go first here".to_owned()
        }
        (std::cmp::Ordering::Less, _) => "its QOS goes first".to_owned(),
        _ => "submitted earlier".to_owned(),
    }
}

pub fn answer(explanation: &Explanation, cluster: &Cluster, moment: Moment) -> Answer {
    let view = &explanation.view;
    let mut lines = vec![("waiting_for", waiting_for(explanation, moment))];
    let penalties = [
        (
            view.job.spec.penalty.saturating_sub(view.job.spec.waste_penalty),
            "asking for far more memory than its owner's jobs of this name have used",
        ),
        (
            view.job.spec.waste_penalty,
            "waste that has gone on after mail about it; `coreyear efficiency --by family` shows what to change",
        ),
    ];
    for (points, why) in penalties.into_iter().filter(|(points, _)| *points > 0 && view.job.is_pending()) {
        lines.push(("penalty", format!("It has lost {points} points of priority for {why}.")));
    }
    if explanation.ahead_count > 0 {
        let count = counted(explanation.ahead_count as i64, "job");
        lines.push(("ahead", format!("Its priority is {}, with {count} ahead of it:", view.job.priority)));
    }
    for other in &explanation.ahead {
        let (job, why) = (&other.job, advantage(other, view, cluster));
        lines.push((
            "ahead",
            format!("  job {} of {} ({}), priority {}: {why}", job.id(), job.spec.user, job.spec.account, job.priority),
        ));
    }
    let start = match (view.planned_start, explanation.soonest) {
        (Some(start), _) if view.wait == Wait::Begin => Some(format!("It may start at {}.", moment.zone.format(start))),
        _ if let Some(range) = explanation.range.filter(|range| range.likely < range.by_limits) => Some(format!(
            "It will probably start {}, going by how long people's last jobs took. It may be as soon as {}, or {} if \
             every job runs to its limit; later still if others gain priority.",
            when(range.likely, moment),
            moment.zone.format(range.soonest),
            when(range.by_limits, moment)
        )),
        (Some(start), _) => Some(format!(
            "It should start {}; sooner if jobs end early, later if others gain priority.",
            when(start, moment)
        )),
        (None, soonest) => {
            soonest.map(|start| format!("It has no planned start yet. The soonest would be {}.", when(start, moment)))
        }
    };
    lines.extend(start.map(|text| ("start", text)));
    lines.extend(
        explanation
            .alternatives
            .iter()
            .map(|(option, start)| ("sooner", format!("With {option} it would start {}.", when(*start, moment)))),
    );
    if explanation.alternatives.is_empty() && explanation.soonest.is_some() {
        lines.push(("sooner", "Asking for less of any one thing would not start it sooner.".to_owned()));
    }
    let rows = lines.iter().map(|(topic, text)| row![*topic, text.trim()]).collect();
    Answer {
        histories: Vec::new(),
        text: lines.iter().flat_map(|(_, text)| [text, "\n"]).collect(),
        table: Table { rows, ..Table::new(["topic", "answer"]) },
    }
}
