//! How a monthly report words its names and figures.

use super::Monthly;
use crate::efficiency::cost::Cost;
use crate::model::units::{figure, grouped, in_words, percent};
use crate::model::{Money, Seconds};
use crate::usage::awards::{Progress, Standing};

pub(super) fn hours(seconds: Option<f64>) -> f64 {
    seconds.unwrap_or(0.0) / 3_600.0
}

/// Names come from rosters and jobs, and must not break a row.
pub(super) fn one_line(text: &str) -> String {
    text.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

pub(super) fn within(wait: Seconds) -> String {
    if wait.0 == 0 { "at once".to_owned() } else { format!("within {}", in_words(wait)) }
}

pub(super) fn resource(progress: &Progress) -> String {
    progress.resource.replace("rgu", "RGU").replace("gpu", "GPU")
}

fn in_hours(core_hours: f64, gpu_hours: f64) -> String {
    let cores = (core_hours > 0.0 || gpu_hours == 0.0).then(|| format!("{} core-equivalent-hours", figure(core_hours)));
    cores
        .into_iter()
        .chain((gpu_hours > 0.0).then(|| format!("{} GPU-hours", figure(gpu_hours))))
        .collect::<Vec<_>>()
        .join(" and ")
}

pub(super) fn change(now: f64, before: f64) -> String {
    match now / before - 1.0 {
        _ if before == 0.0 => if now == 0.0 { "" } else { "new" }.to_owned(),
        part => format!("{:+.0} %", 100.0 * part),
    }
}

pub(super) fn pace_line((standing, progress): &(&Standing, Progress)) -> String {
    format!(
        "{} has used {} of its {} {} with {} of the time gone, and at this pace will end at {}.",
        standing.award.account,
        percent(progress.used.unwrap_or(0.0) / progress.target),
        figure(progress.target),
        resource(progress),
        percent(progress.elapsed.unwrap_or(0.0)),
        percent(progress.pace().unwrap_or(0.0))
    )
}

impl Monthly<'_> {
    pub(super) fn name_of(&self, user: &str) -> String {
        one_line(self.people.name_of(user))
    }

    pub(super) fn priced(&self, cost: Cost) -> String {
        let worth = cost.money().map(|money| format!(" (worth {})", self.money(money))).unwrap_or_default();
        format!("{}{worth}", in_hours(cost.core_hours, cost.gpu_hours))
    }

    pub(super) fn money(&self, amount: Money) -> String {
        format!("{} {}", grouped(&amount.to_string()), self.snapshot.settings().billing.currency)
    }
}
