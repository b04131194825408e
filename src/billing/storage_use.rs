//! Storage over time, in the units of the rate card.

use std::collections::HashMap;

use chrono::{Days, NaiveDate};

use super::Month;
use super::job_use::{MILLIONTHS, Use};
use super::rates::RateCard;
use crate::model::{Seconds, Zone};
use crate::site::finance::Per;
use crate::store::storage::{Reading, USER};

/// A reading holds until the next, but no longer than this: after that, nothing is known.
const HOLDS_FOR: Days = Days::new(35);

/// Visits each reading with what it adds to each month and rate. A whole month counts as one hour does for jobs. Once a
/// file system has quotas for groups or projects, its users' are left out, since they count the same files again.
pub fn each(
    history: &[Reading],
    card: RateCard<'_>,
    zone: Zone,
    (start, end): (NaiveDate, NaiveDate),
    mut visit: impl FnMut(&Reading, Use),
) {
    let mut shared_from = HashMap::<&str, NaiveDate>::new();
    for reading in history.iter().filter(|reading| reading.kind != USER) {
        let day = zone.date(reading.day);
        shared_from.entry(&reading.filesystem).and_modify(|first| *first = day.min(*first)).or_insert(day);
    }
    for (index, reading) in history.iter().enumerate() {
        let shared = shared_from.get(reading.filesystem.as_str()).copied().filter(|_| reading.kind == USER);
        let first = zone.date(reading.day);
        let next = history.get(index + 1).filter(|next| next.same_place(reading)).map(|next| zone.date(next.day));
        let until = first.checked_add_days(HOLDS_FOR).into_iter().chain(next).chain(shared).fold(end, NaiveDate::min);
        let priced = |day: NaiveDate| {
            Some((Month::of(day), card.find(Per::TbMonth, day, ["", "", "", "", &reading.filesystem])?))
        };
        let days: Vec<(Month, usize)> =
            first.max(start).iter_days().take_while(|day| *day < until).filter_map(priced).collect();
        for alike in days.chunk_by(|a, b| a == b) {
            let (month, rate) = alike[0];
            let month_days = (month.next().first_day() - month.first_day()).num_days();
            let quantity = i128::from(reading.bytes.used.unwrap_or(0))
                * MILLIONTHS
                * i128::from(Seconds::HOUR.0)
                * alike.len() as i128
                / (i128::from(month_days) << 40);
            let (account, user) = if reading.kind == USER {
                (String::new(), reading.owner.clone())
            } else {
                (reading.owner.clone(), reading.owner.clone())
            };
            visit(reading, Use { month, account, user, rate, quantity });
        }
    }
}
