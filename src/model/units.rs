//! Durations and sizes, with Slurm's spellings.

use std::fmt::{self, Write};
use std::str::FromStr;

pub const MICROS: i64 = 1_000_000;

/// A whole number of at most 18 digits, so that it cannot overflow.
pub fn digits(text: &str) -> Option<i64> {
    if text.is_empty() || text.len() > 18 {
        return None;
    }
    text.bytes().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

pub fn push_number(out: &mut String, number: i64) {
    out.push_str(itoa::Buffer::new().format(number));
}

pub fn push_two_digits(out: &mut String, number: i64) {
    out.push(char::from(b'0' + (number / 10 % 10) as u8));
    out.push(char::from(b'0' + (number % 10) as u8));
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seconds(pub i64);

impl Seconds {
    pub const MINUTE: Self = Self(60);
    pub const HOUR: Self = Self(3_600);
    pub const DAY: Self = Self(86_400);
    /// The year of "core-year": 8,760 hours.
    pub const YEAR: Self = Self(8_760 * 3_600);

    /// A time limit as `--time` takes it: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
    pub fn from_limit(text: &str) -> Option<Self> {
        let (days, clock) = match text.split_once('-') {
            Some((days, clock)) => (Some(digits(days)?), clock),
            None => (None, text),
        };
        let parts: Vec<i64> = clock.split(':').map(digits).collect::<Option<_>>()?;
        let [hours, minutes, seconds] = match (days, parts.as_slice()) {
            (_, &[hours, minutes, seconds]) => [hours, minutes, seconds],
            (None, &[minutes]) => [0, minutes, 0],
            (None, &[minutes, seconds]) => [0, minutes, seconds],
            (Some(_), &[hours]) => [hours, 0, 0],
            (Some(_), &[hours, minutes]) => [hours, minutes, 0],
            _ => return None,
        };
        let days = days.unwrap_or(0);
        (days.max(hours).max(minutes).max(seconds) < 1 << 32)
            .then(|| Self(((days * 24 + hours) * 60 + minutes) * 60 + seconds))
    }

    /// Appends `[D-]HH:MM:SS`.
    pub fn push_to(self, out: &mut String) {
        let total = self.0.max(0);
        if total >= 86_400 {
            push_number(out, total / 86_400);
            out.push('-');
        }
        push_two_digits(out, total / 3_600 % 24);
        out.push(':');
        push_two_digits(out, total / 60 % 60);
        out.push(':');
        push_two_digits(out, total % 60);
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.push_to(&mut text);
        f.pad(&text)
    }
}

impl FromStr for Seconds {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        Self::from_limit(text).ok_or_else(|| format!("{text:?} is not a duration; write [DAYS-]HH:MM:SS"))
    }
}
crate::serde_as_text!(Seconds);

/// A measured duration, `[D-][HH:]MM:SS[.fff]`, in microseconds.
pub fn parse_micros(text: &str) -> Option<i64> {
    let (mut days, mut clock, mut part, mut length, mut colons) = (0, 0, 0, 0, 0);
    let mut fraction = 0;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if length < 7 => (part, length) = (part * 10 + i64::from(byte - b'0'), length + 1),
            b':' if length > 0 && colons < 2 => (clock, part, length, colons) = ((clock + part) * 60, 0, 0, colons + 1),
            b'-' if length > 0 && length == index => (days, part, length) = (part, 0, 0),
            b'.' => {
                let rest = text.get(index + 1..).filter(|rest| rest.len() <= 6)?;
                fraction = digits(rest)? * 10_i64.pow(6 - rest.len() as u32);
                break;
            }
            _ => return None,
        }
    }
    (length > 0 && colons > 0).then(|| (days * 86_400 + clock + part) * MICROS + fraction)
}

/// Appends CPU time as sacct does: with milliseconds under an hour.
pub fn push_cpu_time(out: &mut String, micros: i64) {
    let (seconds, millis) = (micros / MICROS, micros % MICROS / 1_000);
    if seconds >= 3_600 || millis <= 0 {
        return Seconds(seconds).push_to(out);
    }
    push_two_digits(out, seconds / 60);
    out.push(':');
    push_two_digits(out, seconds % 60);
    out.push('.');
    push_two_digits(out, millis / 10);
    push_number(out, millis % 10);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Plain,
    Kibi,
    Mebi,
    Gibi,
    Tebi,
    Pebi,
}

impl Unit {
    const ALL: [Self; 6] = [Self::Plain, Self::Kibi, Self::Mebi, Self::Gibi, Self::Tebi, Self::Pebi];

    pub fn from_letter(letter: u8) -> Option<Self> {
        b"KMGTP".iter().position(|known| *known == letter.to_ascii_uppercase()).map(|index| Self::ALL[index + 1])
    }

    pub fn factor(self) -> i64 {
        1 << (10 * self as u32)
    }

    fn letter(self) -> &'static str {
        ["", "K", "M", "G", "T", "P"][self as usize]
    }
}

/// How sacct shows sizes: by default, under `--noconvert`, or under `--units`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Conversion {
    #[default]
    Exact,
    Keep,
    To(Unit),
}

/// Appends `amount`, counted in `unit`, as Slurm prints a quantity.
pub fn push_scaled(out: &mut String, mut amount: f64, unit: Unit, conversion: Conversion) {
    if amount < 1.0 && unit == Unit::Plain || amount == 0.0 {
        return out.push('0');
    }
    let mut shown = unit;
    match conversion {
        Conversion::Keep => {}
        Conversion::To(wanted) => (amount, shown) = (amount * unit.factor() as f64 / wanted.factor() as f64, wanted),
        Conversion::Exact => {
            while amount >= 1024.0 && (amount as u64).is_multiple_of(512) && shown < Unit::Pebi {
                (amount, shown) = (amount / 1024.0, Unit::ALL[shown as usize + 1]);
            }
        }
    }
    if amount.fract() == 0.0 {
        push_number(out, amount as i64);
    } else {
        let _ = write!(out, "{amount:.2}");
    }
    out.push_str(shown.letter());
}

/// A number with an optional fraction and binary suffix, such as `62.50G`. A bare number is in `bare` units.
pub fn parse_scaled(text: &str, bare: Unit) -> Option<i64> {
    let last = *text.as_bytes().last()?;
    let (number, unit) =
        if last.is_ascii_digit() { (text, bare) } else { (text.get(..text.len() - 1)?, Unit::from_letter(last)?) };
    let Some(point) = number.bytes().position(|byte| byte == b'.') else {
        return digits(number)?.checked_mul(unit.factor());
    };
    let (whole, fraction) = (&number[..point], Some(&number[point + 1..]).filter(|fraction| fraction.len() <= 9)?);
    let (scale, fraction) = (10_i64.pow(fraction.len() as u32), digits(fraction)?);
    // In two terms, so that nothing overflows.
    let part = unit.factor() / scale * fraction + (unit.factor() % scale * fraction + scale / 2) / scale;
    digits(whole)?.checked_mul(unit.factor())?.checked_add(part)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub i64);

impl Bytes {
    pub const fn from_mib(mib: i64) -> Self {
        Self(mib.saturating_mul(1 << 20))
    }

    pub const fn mib(self) -> i64 {
        self.0 >> 20
    }

    pub fn exact_mib(self) -> f64 {
        self.0 as f64 / f64::from(1 << 20)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        push_scaled(&mut text, self.exact_mib(), Unit::Mebi, Conversion::Exact);
        f.pad(&text)
    }
}

/// As `--mem` takes it: a bare number is in MiB.
impl FromStr for Bytes {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        parse_scaled(text.trim_end_matches(['B', 'b']), Unit::Mebi)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size; write 4000M or 16G"))
    }
}
crate::serde_as_text!(Bytes);

macro_rules! additive {
    ($($type:ident),*) => {$(
        impl std::ops::Add for $type {
            type Output = Self;
            fn add(self, other: Self) -> Self { Self(self.0.saturating_add(other.0)) }
        }
        impl std::ops::Sub for $type {
            type Output = Self;
            fn sub(self, other: Self) -> Self { Self(self.0.saturating_sub(other.0)) }
        }
        impl std::ops::Mul<i64> for $type {
            type Output = Self;
            fn mul(self, count: i64) -> Self { Self(self.0.saturating_mul(count)) }
        }
    )*};
}
additive!(Seconds, Bytes);

/// As quota tools print it: in up to four digits, such as `7865M` or `50G`.
pub fn human_size(bytes: i64) -> String {
    let power = (0..5).find(|power| bytes >> (10 * power) < 10_000).unwrap_or(5);
    let whole_above =
        |power: usize| (power < 5 && bytes > 0 && bytes % (1 << (10 * (power + 1))) == 0).then_some(power + 1);
    let power = whole_above(power).unwrap_or(power);
    format!("{}{}", bytes >> (10 * power), ["B", "k", "M", "G", "T", "P"][power])
}

pub fn percent(part: f64) -> String {
    format!("{:.0} %", 100.0 * part)
}

/// For a reader: three digits or so, with commas between thousands.
pub fn figure(number: f64) -> String {
    let decimals = [100.0, 1.0].iter().take_while(|bound| number.abs() < **bound).count();
    let text = format!("{number:.decimals$}");
    grouped(if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

/// A decimal number with a comma between thousands.
pub fn grouped(number: &str) -> String {
    let (whole, mut text) = (number.find('.').unwrap_or(number.len()), String::new());
    for (index, digit) in number.char_indices() {
        if index < whole && (whole - index).is_multiple_of(3) && text.ends_with(|c: char| c.is_ascii_digit()) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Such as `1.5 GiB`.
pub fn size_in_words(size: Bytes) -> String {
    let power = (size.0.max(1).ilog2() / 10).clamp(2, 5);
    format!("{} {}iB", figure(size.0 as f64 / 1024_f64.powi(power as i32)), char::from(b" KMGTP"[power as usize]))
}

/// Such as `2.5 hours`.
pub fn in_words(span: Seconds) -> String {
    let units = [(2 * 86_400, 86_400, "day"), (3_600, 3_600, "hour"), (120, 60, "minute")];
    let (_, length, unit) = units.into_iter().find(|(from, ..)| span.0 >= *from).unwrap_or((0, 1, "second"));
    let count = figure(
        (span.0 as f64 / f64::from(length) * if length > 60 { 10.0 } else { 1.0 }).round()
            / if length > 60 { 10.0 } else { 1.0 },
    );
    format!("{count} {unit}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_take_every_form_of_sbatch() {
        for (text, seconds) in
            [("5", 300), ("5:30", 330), ("48:00:00", 172_800), ("1-2", 93_600), ("0-01:00", 3_600), ("1-0:0:1", 86_401)]
        {
            assert_eq!(Seconds::from_limit(text), Some(Seconds(seconds)), "{text}");
        }
        assert_eq!(Seconds::from_limit("1:2:3:4"), None);
    }

    #[test]
    fn cpu_time_has_three_spellings() {
        assert_eq!(parse_micros("30:00.500"), Some(1_800_500_000));
        assert_eq!(parse_micros("03:00:00"), Some(10_800 * MICROS));
        assert_eq!(parse_micros("1-12:00:00"), Some(129_600 * MICROS));
        assert_eq!(parse_micros("2025-01-01"), None);
    }

    #[test]
    fn sizes_shrink_only_when_nothing_is_lost() {
        for (mib, text) in [(2048, "2G"), (2560, "2.50G"), (4000, "4000M"), (0, "0")] {
            assert_eq!(Bytes::from_mib(mib).to_string(), text);
            assert_eq!(text.parse(), Ok(Bytes::from_mib(mib)));
        }
    }
}
