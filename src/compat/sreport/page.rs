//! The title, columns and units of a report.

use super::Conditions;
use crate::app::{Client, Reply, Report, Request};
use crate::compat::layout::{Layout, Overflow, begins, name_and_width};
use crate::model::{Error, Period, Result, Seconds, Zone, tres};

#[derive(Clone, Copy)]
pub struct TimeFormat {
    /// The name and length of the unit of time, unless only percentages are shown.
    unit: Option<(&'static str, i64)>,
    pub has_percent: bool,
}

impl TimeFormat {
    pub const MINUTES: Self = Self { unit: Some(("Minutes", 60)), has_percent: false };

    pub fn named(typed: &str) -> Result<Self> {
        let (seconds, minutes, hours) = (Some(("Seconds", 1)), Self::MINUTES.unit, Some(("Hours", 3_600)));
        let formats = [
            ("seconds", seconds, false),
            ("minutes", minutes, false),
            ("hours", hours, false),
            ("percent", None, true),
            ("secper", seconds, true),
            ("minper", minutes, true),
            ("hourper", hours, true),
        ];
        let found = formats
            .iter()
            .find(|(name, ..)| begins(name, typed))
            .map(|&(_, unit, has_percent)| Self { unit, has_percent });
        found.ok_or_else(|| {
            Error::Worded(format!(
                "unknown time format {typed}; use one of {}",
                formats.map(|(name, ..)| name).join(", ")
            ))
        })
    }

    /// `prefix` names the resource.
    pub fn describe(self, prefix: &str) -> String {
        let percent = self.has_percent.then(|| "Percentage of Total".to_owned());
        self.unit.map(|(name, _)| format!("{prefix}{name}")).into_iter().chain(percent).collect::<Vec<_>>().join("/")
    }

    pub fn has_both(self) -> bool {
        self.has_percent && self.unit.is_some()
    }

    fn show(self, seconds: i64, total: i64) -> String {
        let percent = || format!("{:.2}%", if total > 0 { 100.0 * seconds as f64 / total as f64 } else { 0.0 });
        match self.unit.map(|(_, length)| format!("{:.0}", seconds as f64 / length as f64)) {
            Some(amount) if self.has_percent => format!("{amount}({})", percent()),
            amount => amount.unwrap_or_else(percent),
        }
    }
}

pub enum Value {
    Text(String),
    /// Resource-seconds, and the total that they are a percentage of.
    Time(i64, i64),
}

impl<T: Into<String>> From<T> for Value {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

/// A column's names for `format=`, its heading, and its width. A column of times has none, and widens to fit.
pub struct Column(pub &'static [&'static str], pub &'static str, pub Option<i32>);

pub struct Page<'a> {
    pub client: &'a Client,
    pub zone: Zone,
    pub period: Period,
    pub clusters: Vec<String>,
    /// `None` is CPUs, with energy beside them.
    pub tres: Option<Vec<String>>,
    pub time_format: TimeFormat,
    pub by_name: bool,
    pub conditions: Conditions,
    pub layout: Layout,
}

impl Page<'_> {
    pub fn ask<T>(&self, cluster: &str, report: Report, pick: impl Fn(Reply) -> Option<T>) -> Result<T> {
        self.client.ask(Request::Report { cluster: Some(cluster.to_owned()), period: self.period, report }, pick)
    }

    pub fn tres_or_cpus(&self) -> Vec<String> {
        self.tres.clone().unwrap_or_else(|| vec![tres::CPU.to_owned()])
    }

    pub fn usage_line(&self) -> String {
        format!("Usage reported in {}", self.time_format.describe(if self.tres.is_some() { "TRES " } else { "CPU " }))
    }

    pub fn title(&mut self, name: &str, with_length: bool, lines: &[String]) {
        let [start, end] = [self.period.start, self.period.end - Seconds(1)].map(|time| self.zone.format(time));
        let length = if with_length { format!(" ({} secs)", self.period.length().0) } else { String::new() };
        let rule = "-".repeat(80);
        if self.layout.has_header {
            self.layout.line(&format!("{rule}\n{name} {start} - {end}{length}\n{}\n{rule}", lines.join("\n")));
        }
    }

    pub fn cell(&mut self, value: &Value) {
        match value {
            Value::Text(text) => self.layout.cell(text, Overflow::Mark),
            Value::Time(seconds, total) => self.layout.cell(&self.time_format.show(*seconds, *total), Overflow::Mark),
        }
    }

    /// The index and width of each column that `format=`, or else `usual`, names.
    pub fn pick(&self, columns: &[Column], usual: &str, rows: &[Vec<Value>]) -> Result<Vec<(usize, i32)>> {
        let given = self.conditions.list("format");
        let usual =
            usual.split(',').filter(|name| if self.tres.is_some() { *name != "Energy" } else { *name != "TresName" });
        let pick = |item: &str| {
            let (name, width) = name_and_width(item);
            let index = columns
                .iter()
                .position(|column| column.0.iter().any(|known| begins(known, name)))
                .ok_or_else(|| Error::Worded(format!(" Unknown field '{name}'")))?;
            // Slurm sizes a column of times by its largest count of seconds, whatever the unit or the width given.
            let largest = rows
                .iter()
                .filter_map(|row| if let Value::Time(seconds, _) = row[index] { Some(seconds) } else { None })
                .max();
            let fitted = largest.unwrap_or(0).max(1).ilog10().max(7) as i32
                + 1
                + if self.time_format.has_both() { 9 } else { 0 };
            Ok((index, columns[index].2.map_or(fitted, |own| width.unwrap_or(own))))
        };
        if given.is_empty() { usual.map(pick).collect() } else { given.iter().map(|item| pick(item)).collect() }
    }

    /// Each row has a value for each of `columns`.
    pub fn table(&mut self, columns: &[Column], usual: &str, rows: &[Vec<Value>]) -> Result<()> {
        let shown = self.pick(columns, usual, rows)?;
        self.layout.header(shown.iter().map(|(index, width)| (columns[*index].1, *width)));
        rows.iter().for_each(|row| shown.iter().for_each(|(index, _)| self.cell(&row[*index])));
        Ok(())
    }
}
