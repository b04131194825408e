//! Instants in UTC, half-open periods, and the site's zone at the edges.

use std::fmt;

use chrono::{DateTime, Datelike, LocalResult, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::units::{Seconds, push_two_digits};

/// Seconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const EPOCH: Self = Self(0);
    /// The last second of the year 9999. No record is later.
    pub const MAX: Self = Self(253_402_300_799);

    fn utc(self) -> NaiveDateTime {
        DateTime::from_timestamp(self.0.clamp(-Self::MAX.0, Self::MAX.0), 0).unwrap_or_default().naive_utc()
    }
}

impl std::ops::Add<Seconds> for Timestamp {
    type Output = Self;
    fn add(self, span: Seconds) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl std::ops::Sub<Seconds> for Timestamp {
    type Output = Self;
    fn sub(self, span: Seconds) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl std::ops::Sub for Timestamp {
    type Output = Seconds;
    fn sub(self, earlier: Self) -> Seconds {
        Seconds(self.0.saturating_sub(earlier.0))
    }
}

/// From `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Period {
    pub const ALWAYS: Self = Self { start: Timestamp::EPOCH, end: Timestamp::MAX };

    /// An end that is not given is open.
    pub fn between([start, end]: [Option<Timestamp>; 2]) -> Self {
        Self { start: start.unwrap_or(Timestamp::EPOCH), end: end.unwrap_or(Timestamp::MAX) }
    }

    pub fn length(self) -> Seconds {
        (self.end - self.start).max(Seconds(0))
    }

    pub fn contains(self, instant: Timestamp) -> bool {
        self.start <= instant && instant < self.end
    }

    /// The part that both cover, which may be empty.
    pub fn within(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Zone(pub Tz);

impl Zone {
    pub const UTC: Self = Self(Tz::UTC);

    pub fn local(self, instant: Timestamp) -> DateTime<Tz> {
        self.0.from_utc_datetime(&instant.utc())
    }

    pub fn date(self, instant: Timestamp) -> NaiveDate {
        self.local(instant).date_naive()
    }

    pub fn offset_seconds(self, instant: Timestamp) -> i64 {
        i64::from(self.0.offset_from_utc_datetime(&instant.utc()).fix().local_minus_utc())
    }

    /// The first instant at which clocks show this time, or the instant at which they skip it.
    pub fn instant(self, local: NaiveDateTime) -> Timestamp {
        match self.0.from_local_datetime(&local) {
            LocalResult::Single(time) | LocalResult::Ambiguous(time, _) => Timestamp(time.timestamp()),
            LocalResult::None => {
                let as_utc = Timestamp(local.and_utc().timestamp());
                as_utc - Seconds(self.offset_seconds(as_utc - Seconds::DAY))
            }
        }
    }

    pub fn midnight(self, date: NaiveDate) -> Timestamp {
        self.instant(date.and_time(NaiveTime::MIN))
    }

    /// The block of `months` months that holds `instant`, when blocks begin in `first_month` (1 is January).
    pub fn months_around(self, instant: Timestamp, months: u32, first_month: u32) -> Period {
        let date = self.date(instant);
        let into_block = (date.month() + 12 - first_month) % months;
        let first = date.with_day(1).and_then(|day| day.checked_sub_months(Months::new(into_block))).unwrap_or(date);
        let next = first.checked_add_months(Months::new(months)).unwrap_or(NaiveDate::MAX);
        Period { start: self.midnight(first), end: self.midnight(next) }
    }

    /// Appends `YYYY-MM-DDTHH:MM:SS` in local time.
    pub fn push_time(self, out: &mut String, instant: Timestamp) {
        let local = instant.0.saturating_add(self.offset_seconds(instant));
        let (date, second) = (Timestamp(local).utc().date(), local.rem_euclid(86_400));
        let year = i64::from(date.year().max(0));
        push_two_digits(out, year / 100);
        push_two_digits(out, year);
        let parts = [
            ('-', i64::from(date.month())),
            ('-', i64::from(date.day())),
            ('T', second / 3_600),
            (':', second / 60 % 60),
            (':', second % 60),
        ];
        for (separator, part) in parts {
            out.push(separator);
            push_two_digits(out, part);
        }
    }

    pub fn format(self, instant: Timestamp) -> String {
        let mut text = String::new();
        self.push_time(&mut text, instant);
        text
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

impl std::str::FromStr for Zone {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        name.parse().map(Self).map_err(|_| {
            let guess = super::error::nearest(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            format!("{name:?} is not a time zone; use a name such as {}", guess.unwrap_or("America/Toronto"))
        })
    }
}
