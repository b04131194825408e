//! Storage reports: `diskusage_report`, `lfs quota`, `quota`, `repquota`, `mmrepquota -Y`, and tables in CSV or JSON.

use std::sync::Arc;

use chrono::NaiveDate;

use super::Context;
use super::chunks::Reader;
use super::sink::Sink;
use crate::model::{Error, Result, Timestamp, Zone};
use crate::site::sheet::{self, Headings, Sheet, Upload, size};
use crate::store::storage::{Amount, GROUP, PROJECT, Reading, USER};

pub const FORMAT: &str = "storage report";

const HEADINGS: Headings = &[
    &["owner", "user", "username", "name", "group", "project", "account"],
    &["filesystem", "mountpoint", "path", "file system"],
    &["bytes", "used", "logical_usage", "space", "size", "bytes used", "used bytes"],
    &["bytes_quota", "quota", "soft_threshold", "soft limit", "quota bytes"],
    &["bytes_limit", "limit", "hard_threshold", "hard limit"],
    &["files", "file_count", "inodes"],
    &["files_quota", "file quota", "inode quota"],
    &["files_limit", "file limit", "inode limit"],
    &["kind", "type"],
    &["date", "day", "time", "dt"],
];

#[derive(Clone, Copy)]
enum Style {
    DiskUsage,
    Quota,
    Gpfs,
    Table,
    Json,
}

struct Report {
    style: Style,
    zone: Zone,
    day: Timestamp,
}

/// A reading, or the text of a row and why it gives none; each with the line that it starts on.
type Found = (usize, Result<Reading, (String, String)>);

pub fn is_json(head: &str) -> bool {
    head.trim_start().starts_with('[') && head.contains("\"logical_usage\"")
}

pub fn recognize(head: &str, context: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    let has = |words: &[&str]| head.lines().take(12).any(|line| words.iter().all(|word| line.contains(word)));
    let is_table = || {
        let sheet = Sheet::read(&Upload::new("", head.lines().take(30).collect::<Vec<_>>().join("\n")), HEADINGS);
        sheet.is_ok_and(|sheet| {
            sheet.rows.iter().any(|row| row.get("bytes").is_some() && row.get("filesystem").is_some())
        })
    };
    let styles = [
        (Style::Gpfs, has(&["mmrepquota", ":HEADER:"])),
        (Style::Quota, has(&["Disk quotas for "]) || has(&["*** Report for ", " quotas on device "])),
        (Style::DiskUsage, has(&["Description", "Space", "# of files"])),
        (Style::Json, is_json(head)),
    ];
    let style = styles
        .into_iter()
        .find_map(|(style, fits)| fits.then_some(style))
        .or_else(|| is_table().then_some(Style::Table));
    let day = context.zone.midnight(context.options.date.unwrap_or_default());
    Ok(style.map(|style| (Arc::new(Report { style, zone: context.zone, day }) as _, 0)))
}

fn kind(word: &str) -> Option<&'static str> {
    match word.to_ascii_lowercase().as_str() {
        "user" | "usr" => Some(USER),
        "group" | "grp" => Some(GROUP),
        "project" | "prj" | "fileset" => Some(PROJECT),
        _ => None,
    }
}

/// Counts of files step by 1,000, as in `500k`.
fn count(text: &str) -> Option<i64> {
    let text = text.trim_matches(['*', '[', ']']);
    let power = text
        .chars()
        .last()
        .and_then(|letter| "kmg".find(letter.to_ascii_lowercase()))
        .map_or(0, |index| index as i32 + 1);
    let number: f64 =
        text.get(..text.len() - usize::from(power > 0))?.parse().ok().filter(|number| (0.0..1e15).contains(number))?;
    Some((number * 1000_f64.powi(power)).round() as i64)
}

fn kibibytes(text: &str) -> Option<i64> {
    size(text.trim_matches(['*', '[', ']']), 1_024)
}

fn amount(cells: &[&str], read: fn(&str) -> Option<i64>) -> Option<Amount> {
    Some(Amount::new(
        Some(read(cells.first()?)?),
        Some(read(cells.get(1)?)?),
        cells.get(2).map(|limit| read(limit)).unwrap_or(Some(0)),
    ))
}

fn bad(text: &str) -> (String, String) {
    (text.to_owned(), "the row's figures cannot be read; run the report again".to_owned())
}

impl Report {
    fn reading(&self, filesystem: &str, kind: &str, owner: &str) -> Reading {
        Reading {
            day: self.day,
            filesystem: filesystem.to_owned(),
            kind: kind.to_owned(),
            owner: owner.to_owned(),
            ..Reading::default()
        }
    }

    /// `/project (group def-a)  39T/75T  1316k/5000k`, then perhaps each project's users.
    fn disk_usage(&self, text: &str) -> Vec<Found> {
        let (mut found, mut breakdown) = (Vec::<Found>::new(), None::<Reading>);
        let updated = |line: &str| {
            NaiveDate::parse_and_remainder(line.split_once("Last update: ")?.1, "%Y-%m-%d")
                .ok()
                .map(|(day, _)| self.zone.midnight(day))
        };
        let day = text.lines().filter_map(updated).max().unwrap_or(self.day);
        for (index, line) in text.lines().enumerate() {
            let words: Vec<&str> = line.split_whitespace().collect();
            if let ["Breakdown", "for", _, project, ..] = words[..] {
                let whole = found
                    .iter()
                    .find_map(|(_, reading)| reading.as_ref().ok().filter(|reading| reading.owner == project));
                let filesystem = whole.map_or("/project", |whole| &whole.filesystem);
                breakdown = Some(Reading {
                    day: updated(line).unwrap_or(day),
                    within: project.to_owned(),
                    ..self.reading(filesystem, USER, "")
                });
            } else if let Some(((filesystem, owner), figures)) = line
                .rsplit_once(')')
                .and_then(|(place, figures)| Some((place.split_once(" (")?, figures)))
                .filter(|(place, _)| place.0.trim().starts_with('/'))
            {
                let unstated = if filesystem.contains("project") { PROJECT } else { USER };
                let (kind, owner) = owner
                    .split_once(' ')
                    .and_then(|(word, name)| Some((kind(word)?, name)))
                    .unwrap_or((unstated, owner));
                let tight = figures.split('/').map(str::trim).collect::<Vec<_>>().join("/");
                let pairs: Vec<Vec<&str>> = tight.split_whitespace().map(|pair| pair.split('/').collect()).collect();
                let amounts = pairs
                    .first()
                    .and_then(|pair| amount(pair, |text| size(text, 1)))
                    .zip(pairs.get(1).and_then(|pair| amount(pair, count)));
                found.push((
                    index,
                    amounts
                        .map(|(bytes, files)| Reading {
                            day,
                            bytes,
                            files,
                            ..self.reading(filesystem.trim(), kind, owner)
                        })
                        .ok_or_else(|| bad(line)),
                ));
            } else if let (Some(part), [user, files, amount, unit, ..]) = (&breakdown, &words[..])
                && !["Total", "User"].contains(user)
            {
                let used = size(&format!("{amount}{unit}"), 1)
                    .zip(count(files))
                    .map(|(bytes, files)| [bytes, files].map(|used| Amount::new(Some(used), None, None)));
                found.push((
                    index,
                    used.map(|[bytes, files]| Reading { owner: (*user).to_owned(), bytes, files, ..part.clone() })
                        .ok_or_else(|| bad(line)),
                ));
            }
        }
        found
    }

    /// A row has used, quota, limit and grace for space and then for files. An empty grace leaves no mark, and a long
    /// name pushes the figures onto the next line. `repquota` names the owner where the others name the file system.
    fn quota(&self, text: &str) -> Vec<Found> {
        let (mut found, mut heading, mut name) = (Vec::new(), None::<Reading>, None);
        for (index, line) in text.lines().enumerate() {
            let mut words: Vec<&str> = name.take().into_iter().chain(line.split_whitespace()).collect();
            match words[..] {
                ["Disk", "quotas", "for", word, owner, ..] => {
                    heading = kind(word).map(|kind| self.reading("", kind, owner))
                }
                ["***", "Report", "for", word, "quotas", "on", "device", device] => {
                    heading = kind(word).map(|kind| self.reading(device, kind, ""))
                }
                [alone] if alone.contains('/') => name = Some(alone),
                [first, second, ..]
                    if heading.is_some()
                        && words.len() >= 4
                        && (second.starts_with(|c: char| c.is_ascii_digit() || c == '[')
                            && !["uid", "gid", "pid"].contains(&first)
                            || ["--", "+-", "-+", "++"].contains(&second)) =>
                {
                    words.retain(|word| !["--", "+-", "-+", "++"].contains(word));
                    let files_at = if words.get(4).is_some_and(|word| count(word).is_some()) { 4 } else { 5 };
                    let amounts = words
                        .get(1..4)
                        .and_then(|cells| amount(cells, kibibytes))
                        .zip(words.get(files_at..files_at + 3).and_then(|cells| amount(cells, count)));
                    let reading = amounts.zip(heading.clone()).map(|((bytes, files), mut reading)| {
                        *(if reading.owner.is_empty() { &mut reading.owner } else { &mut reading.filesystem }) =
                            first.to_owned();
                        Reading { bytes, files, ..reading }
                    });
                    found.push((index, reading.ok_or_else(|| bad(line))));
                }
                _ => {}
            }
        }
        found
    }

    fn gpfs(&self, text: &str) -> Vec<Found> {
        let mut header = Vec::new();
        let row = |(index, line): (usize, &str)| {
            let cells: Vec<&str> = line.trim().split(':').collect();
            if cells.get(2) == Some(&"HEADER") {
                header = cells.into_iter().map(str::to_owned).collect();
                return None;
            }
            let get = |name: &str| {
                header.iter().position(|known| known == name).and_then(|at| cells.get(at).copied()).unwrap_or_default()
            };
            let of = |what: &str, read| {
                amount(&["Usage", "Quota", "Limit"].map(|figure| get(&format!("{what}{figure}"))), read)
            };
            let amounts = of("block", kibibytes).zip(of("files", count)).zip(kind(get("quotaType")));
            let reading = amounts.map(|((bytes, files), kind)| Reading {
                bytes,
                files,
                within: get("filesetname").to_owned(),
                ..self.reading(get("filesystemName"), kind, get("name"))
            });
            Some((index, reading.ok_or_else(|| bad(line))))
        };
        text.lines().enumerate().filter(|(_, line)| line.starts_with("mmrepquota")).filter_map(row).collect()
    }

    fn table(&self, text: &str) -> Result<Vec<Found>> {
        let sheet = Sheet::read(&Upload::new("the table", text.to_owned()), HEADINGS)?;
        let (order, lines) = (sheet.date_order(&["date"]), text.lines().collect::<Vec<_>>());
        let usual_kind =
            kind(&sheet.first_heading).or((sheet.first_heading == "account").then_some(PROJECT)).unwrap_or(USER);
        let reading = |row: &sheet::Row| -> Result<Reading, String> {
            let of = |what: &str, read: fn(&str) -> Option<i64>| {
                let figure = |column: String| {
                    row.get(&column)
                        .map(|cell| {
                            read(cell).ok_or_else(|| format!("{column} is {cell:?}; write a number like 1234 or 1.5T"))
                        })
                        .transpose()
                };
                Ok::<_, String>(Amount::new(
                    figure(what.to_owned())?,
                    figure(format!("{what}_quota"))?,
                    figure(format!("{what}_limit"))?,
                ))
            };
            let (owner, filesystem) = row
                .get("owner")
                .zip(row.get("filesystem"))
                .ok_or("the owner or the file system is empty; fill it in")?;
            let kind = row
                .get("kind")
                .map_or(Some(usual_kind), kind)
                .ok_or("kind is not user, group or project; correct it")?;
            let day = row.date("date", order)?.map_or(self.day, |day| self.zone.midnight(day));
            Ok(Reading {
                day,
                bytes: of("bytes", |text| size(text, 1))?,
                files: of("files", count)?,
                ..self.reading(filesystem, kind, owner)
            })
        };
        let text_of = |row: &sheet::Row| lines.get(row.line as usize - 1).copied().unwrap_or_default().to_owned();
        Ok(sheet
            .rows
            .iter()
            .map(|row| (row.line as usize - 1, reading(row).map_err(|reason| (text_of(row), reason))))
            .collect())
    }
}

/// XDMoD's storage format, which is a list of flat objects, as CSV.
fn json_as_table(text: &str) -> Result<String> {
    const KEYS: [&str; 7] =
        ["user", "mountpoint", "logical_usage", "soft_threshold", "hard_threshold", "file_count", "dt"];
    let objects: Vec<serde_json::Value> = serde_json::from_str(text).map_err(|error| {
        Error::input(format!("the JSON is cut off or damaged: {error}"), "export it again; nothing was loaded")
    })?;
    let cell = |value: &serde_json::Value| {
        format!("\"{}\"", value.as_str().map_or_else(|| value.to_string(), |text| text.replace('"', "\"\"")))
    };
    Ok(objects
        .iter()
        .fold(KEYS.join(",") + "\n", |table, object| table + &KEYS.map(|key| cell(&object[key])).join(",") + "\n"))
}

impl Reader for Report {
    fn format(&self) -> &'static str {
        FORMAT
    }

    /// A row means nothing without the headings above it.
    fn may_start_at(&self, _: &str, _: &str) -> bool {
        false
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        if first_line > 1 {
            return Err(Error::input("a storage report is over 16 MiB long", "split it into several files"));
        }
        let found = match self.style {
            Style::DiskUsage => self.disk_usage(text),
            Style::Quota => self.quota(text),
            Style::Gpfs => self.gpfs(text),
            Style::Table => self.table(text)?,
            Style::Json => self.table(&json_as_table(text)?)?,
        };
        for (index, reading) in found {
            match reading {
                Ok(reading) => sink.push_reading(reading),
                Err((text, reason)) => sink.set_aside(first_line + index, &text, reason)?,
            }
        }
        Ok(())
    }
}
