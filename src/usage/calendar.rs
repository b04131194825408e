//! Days or months, worked out once, so that a job is split without calendar arithmetic.

use chrono::{Datelike, Months, NaiveDate};

use crate::model::{Period, Timestamp, Zone};
use crate::store::Slice;

#[derive(Default)]
pub struct Calendar {
    starts: Vec<Timestamp>,
    /// The first day of each piece, as a date and as text.
    days: Vec<(NaiveDate, String)>,
}

/// One piece of a calendar. That of an empty calendar is all of time, and has no day.
pub struct Piece<'a> {
    pub period: Period,
    pub day: NaiveDate,
    pub label: &'a str,
}

impl Calendar {
    /// Covers all the jobs of the slices and any time up to `until`, by day or by month. It is also cut at each of `cuts`.
    pub fn new(
        zone: Zone,
        slices: &[&Slice],
        until: Option<Timestamp>,
        by_day: bool,
        cuts: impl IntoIterator<Item = NaiveDate>,
    ) -> Self {
        let times = || slices.iter().map(|slice| slice.part.times).filter(|times| times.first <= times.last);
        let Some((first, last)) = times().map(|times| times.first).min().zip(times().map(|times| times.last).max())
        else {
            return Self::default();
        };
        let [first, last] =
            [first, until.map_or(last, |until| until.0.max(last))].map(|time| zone.date(Timestamp(time)));
        let next = |day: &NaiveDate| if by_day { day.succ_opt() } else { day.checked_add_months(Months::new(1)) };
        let mut days: Vec<NaiveDate> =
            std::iter::successors(if by_day { Some(first) } else { first.with_day(1) }, next)
                .take_while(|day| *day <= last)
                .collect();
        let opening = days.first().copied();
        days.extend(cuts.into_iter().filter(|cut| Some(*cut) > opening && *cut <= last));
        days.sort_unstable();
        days.dedup();
        Self {
            starts: days.iter().map(|day| zone.midnight(*day)).collect(),
            days: days.into_iter().map(|day| (day, day.to_string())).collect(),
        }
    }

    /// The pieces that a period touches. A period of no length touches the one it is in.
    pub fn pieces(&self, period: Period) -> impl Iterator<Item = Piece<'_>> {
        let first = self.starts.partition_point(|start| *start <= period.start).saturating_sub(1);
        let piece = |index: usize| {
            let period = Period {
                start: self.starts[index],
                end: self.starts.get(index + 1).copied().unwrap_or(Timestamp::MAX),
            };
            Piece { period, day: self.days[index].0, label: &self.days[index].1 }
        };
        let undivided =
            self.starts.is_empty().then_some(Piece { period: Period::ALWAYS, day: NaiveDate::MIN, label: "" });
        (first..self.starts.len())
            .take_while(move |index| *index == first || self.starts[*index] < period.end)
            .map(piece)
            .chain(undivided)
    }
}
