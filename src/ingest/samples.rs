//! Telemetry as CSV: logs of `nvidia-smi --query-gpu`, and tables with the columns of our own sample tables.

use std::sync::Arc;

use chrono::NaiveDateTime;

use super::Context;
use super::chunks::Reader;
use super::sink::Sink;
use super::times::TimeReader;
use crate::model::samples::{Origin, Point, Reading, Subject};
use crate::model::units::digits;
use crate::model::{Error, Result, Timestamp};

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Time,
    Seconds,
    Cluster,
    Node,
    Gpu,
    /// A UUID or a bus address.
    Card,
    Job,
    User,
    Label,
    /// Its place in [`Point::readings`].
    Reading(usize),
    Ignored,
}

fn column(name: &str) -> Column {
    match name {
        "time" | "timestamp" => Column::Time,
        "seconds" => Column::Seconds,
        "cluster" => Column::Cluster,
        "node" | "host" | "hostname" => Column::Node,
        "gpu" | "index" => Column::Gpu,
        "uuid" | "gpu_uuid" | "pci.bus_id" | "gpu_bus_id" => Column::Card,
        "job_id_raw" | "job_id" => Column::Job,
        "user_name" => Column::User,
        "model" | "name" | "gpu_name" | "command" => Column::Label,
        "cpus_busy" | "utilization" | "utilization.gpu" => Column::Reading(0),
        "memory_used_mib" | "memory.used" => Column::Reading(1),
        "memory_total_mib" | "memory.total" => Column::Reading(2),
        "load" | "power_watts" | "power.draw" => Column::Reading(3),
        _ => Column::Ignored,
    }
}

struct Log {
    heading: String,
    delimiter: u8,
    columns: Vec<Column>,
    subject: Subject,
    /// For a log with no index: the cards as it first lists them, which is in the order of their indices.
    cards: Vec<String>,
    context: Context,
}

/// A delimiter between quotes is part of its cell.
fn cells(line: &str, delimiter: u8) -> impl Iterator<Item = &str> {
    let (mut rest, plain) = (Some(line), !line.contains('"'));
    std::iter::from_fn(move || {
        let (text, mut quoted) = (rest?, false);
        let end = text.bytes().position(|byte| {
            quoted ^= !plain && byte == b'"';
            byte == delimiter && !quoted
        });
        rest = end.map(|end| &text[end + 1..]);
        let cell = text[..end.unwrap_or(text.len())].trim_ascii();
        Some(if plain { cell } else { cell.trim_matches('"').trim_ascii() })
    })
}

fn names(line: &str, delimiter: u8) -> Vec<String> {
    cells(line, delimiter).map(|cell| cell.split(" [").next().unwrap_or_default().trim().to_ascii_lowercase()).collect()
}

fn subject_of(names: &[String]) -> Option<Subject> {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    match has("cpus_busy") {
        true if has("command") => Some(Subject::Login),
        true if has("job_id_raw") || has("job_id") => Some(Subject::Job),
        true => Some(Subject::Node),
        false => {
            (has("utilization.gpu") || has("memory.used") || has("utilization") && has("gpu")).then_some(Subject::Gpu)
        }
    }
}

pub(super) fn recognize(head: &str, context: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    let first = head.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let delimiter = [b',', b';', b'\t']
        .into_iter()
        .max_by_key(|mark| first.bytes().filter(|byte| byte == mark).count())
        .unwrap_or(b',');
    let own = Some(names(first, delimiter)).filter(|names| subject_of(names).is_some());
    let heading = own.as_ref().map(|_| format!("{first}\n")).unwrap_or_default();
    let names = own.unwrap_or_else(|| names(&context.options.columns.join(","), b','));
    let Some(subject) = subject_of(&names) else { return Ok(None) };
    if first.trim().contains('\r') {
        return Err(Error::input("its lines end in a carriage return alone", "convert it with `tr '\\r' '\\n'`"));
    }
    let columns: Vec<Column> = names.iter().map(|name| column(name)).collect();
    if !columns.contains(&Column::Time) {
        return Err(Error::input("the samples have no times", "log them again with --query-gpu=timestamp,index,…"));
    }
    if !columns.contains(&Column::Node) && context.options.node.is_none() {
        return Err(Error::input("the samples do not say which host they are from", "add --node NAME"));
    }
    let mut cards = Vec::new();
    if let Some(place) = columns.iter().position(|column| *column == Column::Card) {
        for card in
            head.lines().filter(|line| *line != heading.trim_end()).filter_map(|line| cells(line, delimiter).nth(place))
        {
            if !cards.iter().any(|known| known == card) && cards.len() < 64 {
                cards.push(card.to_owned());
            }
        }
    }
    Ok(Some((Arc::new(Log { heading, delimiter, columns, subject, cards, context: context.clone() }), 0)))
}

/// A number and perhaps its unit. Whatever the driver puts in its place, such as `[N/A]`, is unknown.
fn reading(cell: &str) -> Option<Reading> {
    let number = || {
        cell.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%' || c == ' ').replace(',', ".").parse().ok()
    };
    let is_absent = || cell.is_empty() || cell.starts_with('[') || ["N/A", "NULL", "ERR!"].contains(&cell);
    cell.parse().ok().or_else(number).map(Reading::of).or_else(|| is_absent().then_some(Reading::UNKNOWN))
}

impl Log {
    /// In the hour that the clocks repeat, a time that goes back from the one before is of the second round.
    fn time(&self, cell: &str, times: &mut TimeReader<'_>, previous: Timestamp) -> Result<Timestamp, &'static str> {
        let of_nvidia = || {
            NaiveDateTime::parse_from_str(cell, "%Y/%m/%d %H:%M:%S%.f")
                .ok()
                .map(|time| time.format("%F %T").to_string())
        };
        let read = match cell.contains('/').then(of_nvidia).flatten() {
            Some(plain) => times.read(&plain),
            None => times.read(cell),
        }?;
        Ok(Timestamp(read.earliest.0 + if read.earliest.0 + 60 < previous.0 { read.repeats_after } else { 0 }))
    }

    fn row<'a>(
        &'a self,
        line: &'a str,
        times: &mut TimeReader<'_>,
        previous: Timestamp,
    ) -> Result<(&'a str, Origin<&'a str>, Point), String> {
        let (mut cluster, mut origin, mut point) =
            ("", Origin { subject: self.subject, ..Origin::default() }, Point::default());
        let (mut count, mut card) = (0, None);
        for cell in cells(line, self.delimiter) {
            count += 1;
            let whole = || {
                digits(cell)
                    .map(Some)
                    .or(cell.is_empty().then_some(None))
                    .ok_or_else(|| format!("{cell:?} is not a whole number; correct it"))
            };
            match self.columns.get(count - 1).unwrap_or(&Column::Ignored) {
                Column::Time => {
                    point.time =
                        self.time(cell, times, previous).map_err(|why| format!("the time is {cell:?}, {why}"))?
                }
                Column::Seconds => point.seconds = whole()?.unwrap_or(0).min(86_400) as u32,
                Column::Cluster => cluster = cell,
                Column::Node if cell.starts_with('[') => {}
                Column::Node => origin.node = cell,
                Column::Gpu => origin.gpu = whole()?,
                Column::Card => card = card.or(Some(self.cards.iter().position(|known| known == cell))),
                Column::Job => origin.job = whole()?,
                Column::User => origin.user = cell,
                Column::Label => origin.label = cell,
                Column::Reading(place) => {
                    *point.readings_mut()[*place] =
                        reading(cell).ok_or_else(|| format!("{cell:?} is not a reading; correct it"))?
                }
                Column::Ignored => {}
            }
        }
        if count != self.columns.len() {
            return Err(format!("the row has {count} cells for {} columns; correct it", self.columns.len()));
        }
        origin.node = self.context.options.node.as_deref().filter(|_| origin.node.is_empty()).unwrap_or(origin.node);
        if self.subject == Subject::Gpu && origin.gpu.is_none() {
            origin.gpu = Some(
                card.unwrap_or(Some(0))
                    .ok_or("the card is not among those that the log begins with; log it with `index`")?
                    as i64,
            );
        }
        match () {
            () if origin.node.is_empty() => Err("the row names no node; give it with --node".to_owned()),
            () if self.subject == Subject::Job && origin.job.is_none() => {
                Err("the row names no job; correct it".to_owned())
            }
            () if point.time < Timestamp::EPOCH || point.time > Timestamp::MAX => {
                Err("no sample can have that time; correct it".to_owned())
            }
            () => Ok((cluster, origin, point)),
        }
    }
}

impl Reader for Log {
    fn format(&self) -> &'static str {
        "samples"
    }

    fn heading(&self) -> &str {
        &self.heading
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let mut times = TimeReader::new(self.context.zone, self.context.options.time_format.as_deref());
        let tells_cards_apart = self.subject != Subject::Gpu
            || [Column::Gpu, Column::Card, Column::Node].iter().any(|column| self.columns.contains(column));
        let (mut previous, heading) = (Timestamp::EPOCH, self.heading.trim_end());
        for (number, line) in (first_line..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim_ascii().is_empty() && line.trim_end() != heading)
        {
            match self.row(line, &mut times, previous) {
                Ok((.., point)) if !tells_cards_apart && point.time == previous => {
                    let problem = "the log has several rows for one second, and nothing that tells cards apart";
                    return Err(Error::input(
                        problem,
                        "log it again with --query-gpu=timestamp,index,…; nothing was loaded",
                    ));
                }
                Ok((cluster, origin, point)) => {
                    previous = point.time;
                    sink.push_sample(cluster, origin, point)?
                }
                Err(reason) => sink.set_aside(number, line, reason)?,
            }
        }
        Ok(())
    }
}
