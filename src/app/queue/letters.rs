//! Job mail and warnings, as they go into the outbox.

use crate::mail::Message;
use crate::model::{Period, Seconds, State, Zone};
use crate::scheduler::job::{Cause, MailType};
use crate::scheduler::{Job, Scheduler};

/// Unless its owner asks for more, an array is written about as a whole.
fn speaks_for_array(job: &Job) -> bool {
    job.task.is_some() && !job.spec.mail_types.contains(&MailType::ArrayTasks)
}

fn letter(job: &Job, whole_array: bool, occasion: &str, news: &str, body: String) -> Message {
    let (spec, id) = (&job.spec, if whole_array { format!("{}_*", job.submission()) } else { job.id().to_string() });
    Message {
        key: format!("job/{id}/{}/{occasion}", if whole_array { 0 } else { job.restarts }),
        user: spec.user.clone(),
        address: Some(spec.mail_user.clone()).filter(|address| !address.is_empty()),
        subject: format!("Job {id} ({}) {news}", spec.name),
        body,
        ..Message::default()
    }
}

pub(super) fn on_start(job: &Job, zone: Zone) -> Option<Message> {
    let run = job.run.as_ref().filter(|_| job.spec.mail_types.contains(&MailType::Begin))?;
    let (time, waited) = (zone.format(run.start), run.start - job.submit);
    let body = format!("It started on {} at {time}, after waiting {waited}.", run.nodes);
    Some(letter(job, speaks_for_array(job), "began", "began", body))
}

pub(super) fn on_end(core: &Scheduler, job: &Job) -> Option<Message> {
    let (outcome, asked) = (job.outcome?, |kind| job.spec.mail_types.contains(&kind));
    if core.job(job.number).is_some_and(|now| now.restarts > job.restarts) {
        let body = format!(
            "Its run ended as {} after {}. It will start again from the beginning.",
            outcome.state.name(),
            job.elapsed(outcome.end)
        );
        return asked(MailType::Requeue).then(|| letter(job, false, "requeued", "was requeued", body));
    }
    let (failed, body) = if speaks_for_array(job) {
        if job.spec.mail_types.is_empty() || core.is_unfinished(job.submission()) {
            return None;
        }
        let tasks = core.members_of(&job.submission().into());
        let failed =
            tasks.iter().filter_map(|task| core.job(*task)).filter(|task| task.state() != State::Completed).count();
        (failed > 0, format!("{} of its {} tasks completed.", tasks.len() - failed, tasks.len()))
    } else {
        let body = format!(
            "It ended as {} after {}, with exit code {}.{}",
            outcome.state.name(),
            job.elapsed(outcome.end),
            outcome.exit,
            outcome.exit.cause()
        );
        (outcome.state != State::Completed, body)
    };
    let wanted = asked(MailType::End)
        || failed && asked(MailType::Fail)
        || outcome.state == State::Timeout && asked(MailType::TimeLimit);
    wanted.then(|| letter(job, speaks_for_array(job), "ended", if failed { "failed" } else { "ended" }, body))
}

/// For each part of its time limit that the job passed in this period.
pub(super) fn on_time_used(job: &Job, period: Period) -> impl Iterator<Item = Message> {
    job.spec.mail_types.iter().filter_map(move |kind| {
        let (MailType::TimeUsed(percent), run) = (*kind, job.live_run()?) else { return None };
        let limit =
            run.limit.filter(|limit| period.contains(run.start + Seconds(limit.0 * i64::from(percent) / 100)))?;
        let body = format!("It will be ended when it has run for {limit}.");
        Some(letter(job, false, &format!("used-{percent}"), &format!("has used {percent} % of its time"), body))
    })
}

/// A warning goes out whatever mail the job asked for.
pub fn on_notice(core: &Scheduler, job: &Job, zone: Zone) -> Option<Message> {
    let notice = job.live_run()?.notice?;
    let why = match (notice.cause, core.policy().cluster.queue.core_cap) {
        (Cause::CoreCap, Some(cap)) => {
            format!("Others are waiting for cores, and you hold more than the {} allowed while they do.", cap.busy)
        }
        (Cause::GpuJob, _) => "A GPU job needs the GPU node that this CPU-only job is using.".to_owned(),
        _ => "A job of higher rank needs its resources.".to_owned(),
    };
    let fate = if core.eviction(job, notice.cause).requeue { "requeued" } else { "ended" };
    let (news, next) = match notice.deadline.map(|deadline| zone.format(deadline)) {
        Some(time) => (
            format!("will be {fate} at {time}"),
            format!("Job {} will be {fate} at {time} if it is still in the way.", job.id()),
        ),
        None => (
            "is in the way".to_owned(),
            format!("Job {} cannot be requeued, so please end it as soon as you can.", job.id()),
        ),
    };
    Some(letter(
        job,
        false,
        &format!("warned-{}", notice.deadline.unwrap_or_default().0),
        &news,
        format!("{why} {next}"),
    ))
}
