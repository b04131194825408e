//! Times in records: their spellings, and local times when the clocks change.

use chrono::{DateTime, LocalResult, NaiveDate, NaiveDateTime, TimeZone};

use crate::model::units::digits;
use crate::model::{Field, Record, Timestamp, Zone};

/// Spellings that can mean only one thing.
const PLAIN_FORMATS: [&str; 16] = [
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d-%H:%M:%S",
    "%Y-%m-%d_%H:%M:%S",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%d %H:%M",
    "%Y/%m/%d %H:%M:%S",
    "%Y/%m/%d-%H:%M:%S",
    "%Y.%m.%d %H:%M:%S",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%a %b %e %H:%M:%S %Y",
    "%a %d %b %Y %H:%M:%S",
    "%d %b %Y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%b %d %Y %H:%M:%S",
];
const OFFSET_FORMATS: [&str; 4] =
    ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S %#z", "%a, %d %b %Y %H:%M:%S %z"];
const CLOCKS: [&str; 4] = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// The one spelling with the year last that fits all the samples, if only one does.
pub fn infer_format(samples: &[&str]) -> Option<String> {
    let mut fitting = Vec::new();
    for date in ["%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"] {
        let formats = [" ", "-", "T"].into_iter().flat_map(|gap| CLOCKS.map(|clock| format!("{date}{gap}{clock}")));
        let fits = |format: &String| {
            samples.iter().all(|sample| {
                NaiveDateTime::parse_from_str(sample, format).is_ok_and(|time| time.and_utc().timestamp() > 0)
            })
        };
        fitting.extend(formats.into_iter().find(fits));
    }
    fitting.pop().filter(|_| fitting.is_empty() && !samples.is_empty())
}

/// An instant, and how much later the same clock time came round again.
#[derive(Clone, Copy)]
pub struct Reading {
    pub earliest: Timestamp,
    pub repeats_after: i64,
}

pub struct TimeReader<'a> {
    zone: Zone,
    format: Option<&'a str>,
    /// Recent dates on which the clocks do not change, with the instant of their midnight.
    days: [([u8; 10], i64); 32],
}

impl<'a> TimeReader<'a> {
    pub fn new(zone: Zone, format: Option<&'a str>) -> Self {
        Self { zone, format, days: Default::default() }
    }

    /// Slurm's own spelling on a day seen before, which is nearly every time there is.
    #[inline]
    fn usual(&mut self, text: &str) -> Option<Timestamp> {
        let (date, &[b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2]) = text.as_bytes().split_first_chunk::<10>()?
        else {
            return None;
        };
        let pair = |tens: u8, ones: u8, below: i64| {
            Some(i64::from(tens.wrapping_sub(b'0')) * 10 + i64::from(ones.wrapping_sub(b'0')))
                .filter(|n| *n < below && ones.is_ascii_digit())
        };
        let second = pair(h1, h2, 24)? * 3_600 + pair(m1, m2, 60)? * 60 + pair(s1, s2, 60)?;
        let slot = &mut self.days[(usize::from(date[8]) * 10 + usize::from(date[9])) % 32];
        if slot.0 != *date {
            let day = NaiveDate::parse_from_str(
                text.get(..10).filter(|_| date[4] == b'-' && self.format.is_none())?,
                "%Y-%m-%d",
            )
            .ok()?;
            let midnight = self.zone.midnight(day).0;
            let offset = |after: i64| self.zone.offset_seconds(Timestamp(midnight + after));
            if offset(-86_400) != offset(2 * 86_400) {
                return None;
            }
            *slot = (*date, midnight);
        }
        Some(Timestamp(slot.1 + second))
    }

    /// The error is what to do about it.
    #[inline]
    pub fn read(&mut self, text: &str) -> Result<Reading, &'static str> {
        self.usual(text).map_or_else(|| self.unusual(text), |earliest| Ok(Reading { earliest, repeats_after: 0 }))
    }

    fn unusual(&self, text: &str) -> Result<Reading, &'static str> {
        let epoch = digits(text.strip_suffix(".0").unwrap_or(text))
            .filter(|_| (9..=10).contains(&text.trim_end_matches(".0").len()));
        let with_offset = || {
            self.format.into_iter().chain(OFFSET_FORMATS).find_map(|format| DateTime::parse_from_str(text, format).ok())
        };
        let in_utc = || {
            NaiveDateTime::parse_from_str(text.strip_suffix("UTC")?.trim_end(), PLAIN_FORMATS[1])
                .ok()
                .map(|time| time.and_utc().timestamp())
        };
        let year_first = |format: &&str| !format.starts_with("%Y") || text.get(..4).and_then(digits).is_some();
        let local = || {
            self.format
                .into_iter()
                .chain(PLAIN_FORMATS.into_iter().filter(year_first))
                .find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
        };
        if let Some(seconds) = epoch.or_else(|| Some(with_offset()?.timestamp())).or_else(in_utc) {
            return Ok(Reading { earliest: Timestamp(seconds), repeats_after: 0 });
        }
        match local().map(|local| self.zone.0.from_local_datetime(&local)) {
            Some(LocalResult::Single(time)) => Ok(Reading { earliest: Timestamp(time.timestamp()), repeats_after: 0 }),
            Some(LocalResult::Ambiguous(first, second)) => Ok(Reading {
                earliest: Timestamp(first.timestamp()),
                repeats_after: second.timestamp() - first.timestamp(),
            }),
            Some(LocalResult::None) => {
                Err("a time that the clocks skipped; if the file is in another zone, give it with --timezone")
            }
            None => Err(
                "not a time, or one that could be read two ways; give its spelling, such as --time-format '%d/%m/%Y %H:%M:%S'",
            ),
        }
    }
}

/// How much later a row's start and end could be, for falling in the hour that the clocks repeat.
#[derive(Clone, Copy, Default)]
pub struct Doubt {
    pub start: i64,
    pub end: i64,
}

impl Doubt {
    /// Takes the readings that agree with Elapsed and keep the times in order, and of those the earliest.
    pub fn resolve(self, row: &mut Record) {
        if self.start == 0 && self.end == 0 {
            return;
        }
        let (start, end) = (row.number(Field::Start), row.number(Field::End));
        let span =
            row.number(Field::Elapsed).map(|elapsed| elapsed.saturating_add(row.number(Field::Suspended).unwrap_or(0)));
        let waited = row.number(Field::Eligible).or(row.number(Field::Submit));
        let misfit = |&(later_start, later_end): &(i64, i64)| {
            let (start, end) = (start.map(|start| start + later_start), end.map(|end| end + later_end));
            let length = start.zip(end).map(|(start, end)| end - start);
            let early = start.or(end).zip(waited).is_some_and(|(first, waited)| first < waited);
            (
                length.is_some_and(|length| length < 0),
                length.zip(span).map(|(length, span)| length.abs_diff(span)),
                early,
            )
        };
        let (later_start, later_end) = [(0, 0), (0, self.end), (self.start, self.end), (self.start, 0)]
            .into_iter()
            .min_by_key(misfit)
            .unwrap_or_default();
        if (later_start, later_end) == (0, 0) && misfit(&(0, 0)) == misfit(&(self.start, self.end)) {
            row.set_number(Field::HourGuessed, 1);
        }
        row.put_number(Field::Start, start.map(|start| start + later_start));
        row.put_number(Field::End, end.map(|end| end + later_end));
    }
}
