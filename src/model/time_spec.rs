//! Times as people type them for Slurm: `now-7days`, `02/10/25-08:30`, `noon`, `2025-02-10T08:30`.

use chrono::{Datelike, Days, NaiveDate, NaiveTime};

use super::units::digits;
use super::{Seconds, Timestamp, Zone};

/// Which way to look when the day or year is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Past,
    Future,
}

pub fn parse(text: &str, zone: Zone, now: Timestamp, direction: Direction) -> Option<Timestamp> {
    let text = text.trim().to_ascii_lowercase();
    if let Some(offset) = text.strip_prefix("now") {
        return Some(now + relative(offset.trim())?)
            .filter(|instant| Timestamp::EPOCH <= *instant && *instant <= Timestamp::MAX);
    }
    if let Some(seconds) = text.strip_prefix("uts") {
        return digits(seconds).map(Timestamp).filter(|instant| *instant <= Timestamp::MAX);
    }
    let today = zone.date(now);
    let (day, rest) =
        leading_day(&text, today, now, zone, direction).map_or((None, text.as_str()), |(day, rest)| (Some(day), rest));
    let clock = match rest.trim_start_matches(['-', ' ']) {
        "" if day.is_some() => NaiveTime::MIN,
        rest => time_of_day(rest).or_else(|| time_of_day(rest.strip_prefix('t').filter(|_| day.is_some())?))?,
    };
    let already_past = direction == Direction::Future && zone.instant(today.and_time(clock)) <= now;
    let day = day.or_else(|| today.checked_add_days(Days::new(u64::from(already_past))))?;
    Some(zone.instant(day.and_time(clock)))
}

fn relative(offset: &str) -> Option<Seconds> {
    if offset.is_empty() {
        return Some(Seconds(0));
    }
    let (sign, amount) =
        offset.strip_prefix('+').map(|rest| (1, rest)).or_else(|| Some((-1, offset.strip_prefix('-')?)))?;
    let (count, unit) = amount.split_at(amount.find(|c: char| !c.is_ascii_digit()).unwrap_or(amount.len()));
    let unit = match unit.trim().trim_end_matches('s') {
        "" if unit.is_empty() => Seconds(1),
        "second" => Seconds(1),
        "minute" => Seconds::MINUTE,
        "hour" => Seconds::HOUR,
        "day" => Seconds::DAY,
        "week" => Seconds::DAY * 7,
        _ => return None,
    };
    Some(unit * (sign * digits(count)?))
}

fn leading_day(
    text: &str,
    today: NaiveDate,
    now: Timestamp,
    zone: Zone,
    direction: Direction,
) -> Option<(NaiveDate, &str)> {
    for (word, day) in [("today", Some(today)), ("tomorrow", today.succ_opt())] {
        if let Some(rest) = text.strip_prefix(word) {
            return Some((day?, rest));
        }
    }
    if text.as_bytes().get(4) == Some(&b'-')
        && let Ok(found) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d")
    {
        return Some(found);
    }
    let (date, rest) = text.split_at(text.find(|c: char| !matches!(c, '0'..='9' | '/' | '.')).unwrap_or(text.len()));
    let parts: Vec<&str> = match date.len() {
        _ if date.contains(['/', '.']) => date.split(['/', '.']).collect(),
        4 | 6 => (0..date.len()).step_by(2).map(|at| &date[at..at + 2]).collect(),
        _ => return None,
    };
    let numbers: Vec<u32> =
        parts.iter().map(|part| part.parse().ok().filter(|_| part.len() <= 2)).collect::<Option<_>>()?;
    let day = match numbers[..] {
        [month, day, year] => NaiveDate::from_ymd_opt(2000 + year as i32, month, day)?,
        [month, day] => {
            let this_year = NaiveDate::from_ymd_opt(today.year(), month, day)?;
            match direction {
                Direction::Past if month > today.month() => this_year.with_year(today.year() - 1)?,
                Direction::Future if zone.midnight(this_year) + Seconds::DAY <= now => {
                    this_year.with_year(today.year() + 1)?
                }
                _ => this_year,
            }
        }
        _ => return None,
    };
    Some((day, rest))
}

fn time_of_day(text: &str) -> Option<NaiveTime> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.iter().find(|(name, _)| *name == text) {
        return NaiveTime::from_hms_opt(*hour, 0, 0);
    }
    let compact = text.replace(' ', "");
    ["%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p"]
        .iter()
        .find_map(|format| NaiveTime::parse_from_str(&compact, format).ok())
}

/// The start and end of a period as our own commands take them, each with the name that it was given under.
pub fn bounds(typed: [(&str, Option<&str>); 2], zone: Zone, now: Timestamp) -> super::Result<[Option<Timestamp>; 2]> {
    let time = |(name, text): (&str, Option<&str>)| {
        let Some(text) = text else { return Ok(None) };
        // Slurm's MM/DD forms would be a guess here.
        let spellings = [text.to_owned(), format!("{text}-01"), format!("{text}-01-01")];
        let mut spellings =
            spellings.iter().filter(|text| text.get(4..5) == Some("-") || text.starts_with(char::is_alphabetic));
        let exact = chrono::DateTime::parse_from_rfc3339(text).ok().map(|time| Timestamp(time.timestamp()));
        let wrong = || {
            super::Error::Usage(format!(
                "{name} is {text:?}; write a date like 2026-04-01, 2026-04-01T08:30 or now-7days"
            ))
        };
        exact.or_else(|| spellings.find_map(|text| parse(text, zone, now, Direction::Past))).map(Some).ok_or_else(wrong)
    };
    match [time(typed[0])?, time(typed[1])?] {
        [from, to @ Some(_)] if from >= to => Err(super::Error::Usage(format!(
            "{} must be after {}, since it is not part of the period",
            typed[1].0, typed[0].0
        ))),
        bounds => Ok(bounds),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_in_the_sacct_manual_is_read() {
        let zone: Zone = "America/Toronto".parse().unwrap();
        let now = Timestamp(1_741_000_000); // 2025-03-03T06:06:40 in Toronto
        for (text, expected) in [
            ("now-7days", "2025-02-24T06:06:40"),
            ("now+90", "2025-03-03T06:08:10"),
            ("02/10/25-08:30", "2025-02-10T08:30:00"),
            ("021225", "2025-02-12T00:00:00"),
            ("12.24", "2024-12-24T00:00:00"),
            ("2025-02-10T08:30:05", "2025-02-10T08:30:05"),
            ("1:15 PM", "2025-03-03T13:15:00"),
            ("teatime", "2025-03-03T16:00:00"),
            ("today", "2025-03-03T00:00:00"),
        ] {
            assert_eq!(
                parse(text, zone, now, Direction::Past).map(|time| zone.format(time)).as_deref(),
                Some(expected),
                "{text}"
            );
        }
        for text in ["yesterday-ish", "", "13/40", "now-1fortnight"] {
            assert_eq!(parse(text, zone, now, Direction::Past), None, "{text}");
        }
    }
}
