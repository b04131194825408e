//! Where readers put rows. It holds every format to the same rules.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chunks::Reader;
use super::{Context, Options};
use crate::model::samples::{Origin, Point, Tracks};
use crate::model::{Error, Field, FieldSet, Record, Result, Seconds, Timestamp};
use crate::store::SpoolWriter;
use crate::store::events::Event;
use crate::store::imports::SetAside;
use crate::store::storage::Reading;

pub const MAX_FIELD_BYTES: usize = 4 << 20;
/// Past this, the file is wrong rather than its rows.
const MAX_SET_ASIDE: usize = 100_000;
const MAX_ELAPSED: i64 = 100 * Seconds::YEAR.0;
const MAX_CPUS: i64 = 1 << 31;

#[derive(Clone, Default)]
pub struct Counts {
    pub jobs: i64,
    pub steps: i64,
    pub events: i64,
    /// What the rows could have told: the fields that some row had, or that the columns name.
    pub fields: FieldSet,
}

#[derive(Default)]
pub struct Findings {
    /// By source.
    pub counts: Vec<Counts>,
    pub events: Vec<Event>,
    pub readings: Vec<Reading>,
    /// By cluster.
    pub samples: Vec<(String, Tracks)>,
    pub set_aside: Vec<SetAside>,
}

/// Kept with a set-aside row, so that it can be read again.
#[derive(Serialize, Deserialize)]
pub struct Circumstances {
    pub format: String,
    pub heading: String,
    pub options: Options,
}

pub struct Sink<'a> {
    rows: SpoolWriter<'a>,
    context: &'a Context,
    found: Findings,
    source: usize,
    name: Arc<str>,
    reader: Option<Arc<dyn Reader>>,
}

/// Why a row cannot be stored, if it cannot.
pub fn fault(row: &Record) -> Option<String> {
    let outside = |field: Field, most: i64| row.number(field).is_some_and(|number| !(0..=most).contains(&number));
    let times = [Field::Submit, Field::Eligible, Field::Start, Field::End].map(|field| (field, Timestamp::MAX.0));
    let limits = [
        (Field::Elapsed, MAX_ELAPSED),
        (Field::Suspended, MAX_ELAPSED),
        (Field::AllocCpus, MAX_CPUS),
        (Field::ReqCpus, MAX_CPUS),
        // It stands in for Elapsed where that is missing.
        (Field::CpuTime, MAX_ELAPSED.saturating_mul(row.number(Field::AllocCpus).unwrap_or(MAX_CPUS).max(1))),
    ];
    if let Some((field, _)) = times.into_iter().chain(limits).find(|(field, most)| outside(*field, *most)) {
        return Some(format!(
            "{field:?} is {}, which no job can have; correct the row",
            row.number(field).unwrap_or(0)
        ));
    }
    let backwards =
        !row.has(Field::Elapsed) && row.has(Field::End) && row.number(Field::End) < row.number(Field::Start);
    backwards.then(|| "End is before Start; correct the row, or export it with Elapsed".to_owned())
}

impl<'a> Sink<'a> {
    pub(super) fn new(rows: SpoolWriter<'a>, context: &'a Context) -> Self {
        Self { rows, context, found: Findings::default(), source: 0, name: "".into(), reader: None }
    }

    pub fn begin(&mut self, source: usize, name: Arc<str>, reader: Arc<dyn Reader>) {
        self.found.counts.resize(self.found.counts.len().max(source + 1), Counts::default());
        (self.source, self.name, self.reader) = (source, name, Some(reader));
    }

    pub fn note_columns(&mut self, fields: FieldSet) {
        let counts = &mut self.found.counts[self.source];
        counts.fields = counts.fields.with(fields);
    }

    /// The cluster to put in place of the one that a record names, if any.
    fn cluster(&self, named: bool) -> Result<Option<&'a str>> {
        match (&self.context.options.cluster, self.context.clusters.as_slice()) {
            (Some(given), _) => Ok(Some(given)),
            _ if named => Ok(None),
            (None, [only]) => Ok(Some(only)),
            (None, several) => {
                let problem = "the records name no cluster, and there are several";
                Err(Error::input(problem, format!("add --cluster with one of {}", several.join(", "))))
            }
        }
    }

    /// Takes a row that was read from `text`.
    pub fn push(&mut self, row: &mut Record, line: usize, text: &str) -> Result<()> {
        let is_huge = |field: Field| matches!(row.value(field), Some(crate::model::Value::Text(text)) if text.len() > MAX_FIELD_BYTES);
        let huge = (text.len() > MAX_FIELD_BYTES).then(|| row.fields().iter().find(|field| is_huge(*field))).flatten();
        if let Some(reason) = huge
            .map(|field| format!("{field:?} is over {} MiB long; shorten it", MAX_FIELD_BYTES >> 20))
            .or_else(|| fault(row))
        {
            return self.set_aside(line, text, reason);
        }
        if let Some(cluster) = self.cluster(row.has(Field::Cluster))? {
            row.set_text(Field::Cluster, cluster);
        }
        if !row.has(Field::Start) && !row.has(Field::End) && !row.has(Field::Submit) {
            row.set_text(Field::Origin, &format!("{}:{line}", self.name));
        }
        let counts = &mut self.found.counts[self.source];
        *(if row.is_step() { &mut counts.steps } else { &mut counts.jobs }) += 1;
        counts.fields = counts.fields.with(row.fields());
        self.rows.push(row)
    }

    pub fn push_event(&mut self, mut event: Event) -> Result<()> {
        if let Some(cluster) = self.cluster(!event.cluster.is_empty())? {
            event.cluster = cluster.to_owned();
        }
        self.found.counts[self.source].events += 1;
        self.found.events.push(event);
        Ok(())
    }

    pub fn push_reading(&mut self, reading: Reading) {
        self.found.counts[self.source].events += 1;
        self.found.readings.push(reading);
    }

    pub fn push_sample(&mut self, cluster: &str, origin: Origin<&str>, point: Point) -> Result<()> {
        let (cluster, samples) = (self.cluster(!cluster.is_empty())?.unwrap_or(cluster), &mut self.found.samples);
        let place = samples.iter().position(|(known, _)| known == cluster).unwrap_or_else(|| {
            samples.push((cluster.to_owned(), Tracks::default()));
            samples.len() - 1
        });
        samples[place].1.push(origin, point);
        self.found.counts[self.source].events += 1;
        Ok(())
    }

    pub fn set_aside(&mut self, line: usize, text: &str, reason: impl Display) -> Result<()> {
        if let Some(first) = self.found.set_aside.first().filter(|_| self.found.set_aside.len() >= MAX_SET_ASIDE) {
            let problem =
                format!("over {MAX_SET_ASIDE} rows are bad, such as {}:{}: {}", first.source, first.line, first.reason);
            return Err(Error::input(problem, "put that right and load again; nothing was loaded"));
        }
        let (format, heading) = self.reader.as_ref().map_or(("", ""), |reader| (reader.format(), reader.heading()));
        let context = serde_json::to_string(&Circumstances {
            format: format.to_owned(),
            heading: heading.to_owned(),
            options: self.context.options.clone(),
        })?;
        self.found.set_aside.push(SetAside {
            source: self.name.to_string(),
            line: line as i64,
            reason: reason.to_string(),
            text: text.to_owned(),
            context,
        });
        Ok(())
    }

    /// Takes the row if it was read, and sets its text aside if not.
    pub fn settle(&mut self, read: Result<(), String>, row: &mut Record, line: usize, text: &str) -> Result<()> {
        match read {
            Ok(()) => self.push(row, line, text),
            Err(reason) => self.set_aside(line, text, reason),
        }
    }

    pub fn finish(self) -> Result<Findings> {
        self.rows.finish().map(|()| self.found)
    }
}
