//! What the metrics of Prometheus exporters mean, whether they come from a server or from an exporter's saved output.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Context;
use super::chunks::Reader;
use super::sink::Sink;
use crate::model::samples::{Origin, Point, Reading, Subject, short_name};
use crate::model::{Error, Result, Timestamp};

const BYTES: f64 = 1.0 / 1_048_576.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// Its place in [`Point::readings`], and what to multiply it by.
    Reading(usize, f64),
    /// The value is the card's index.
    Index,
    /// The value is the id of the job that holds the card.
    Holder,
    /// Only the labels matter.
    Labels,
}

pub const BUSY: Meaning = Meaning::Reading(0, 1.0);
pub const USED_BYTES: Meaning = Meaning::Reading(1, BYTES);
pub const TOTAL_BYTES: Meaning = Meaning::Reading(2, BYTES);
pub const OTHER: Meaning = Meaning::Reading(3, 1.0);

/// The gauges of dcgm-exporter, nvidia_gpu_exporter and Jobstats' exporter.
pub const GPU_GAUGES: [(&str, Meaning); 14] = [
    ("DCGM_FI_DEV_GPU_UTIL", BUSY),
    ("DCGM_FI_DEV_FB_USED", Meaning::Reading(1, 1.0)),
    ("DCGM_FI_DEV_POWER_USAGE", OTHER),
    ("nvidia_smi_utilization_gpu_ratio", Meaning::Reading(0, 100.0)),
    ("nvidia_smi_memory_used_bytes", USED_BYTES),
    ("nvidia_smi_memory_total_bytes", TOTAL_BYTES),
    ("nvidia_smi_power_draw_watts", OTHER),
    ("nvidia_smi_index", Meaning::Index),
    ("nvidia_smi_gpu_info", Meaning::Labels),
    ("nvidia_gpu_duty_cycle", BUSY),
    ("nvidia_gpu_memory_used_bytes", USED_BYTES),
    ("nvidia_gpu_memory_total_bytes", TOTAL_BYTES),
    ("nvidia_gpu_power_usage_milliwatts", Meaning::Reading(3, 0.001)),
    ("nvidia_gpu_jobId", Meaning::Holder),
];

pub type Labels = HashMap<String, String>;

#[derive(Default)]
pub struct Series {
    index: Option<i64>,
    model: String,
    /// Each with the job that it is of.
    points: BTreeMap<Timestamp, (Point, Option<i64>)>,
}

impl Series {
    pub fn add(&mut self, meaning: Meaning, labels: &Labels, (time, seconds): (Timestamp, u32), value: f64) {
        let (point, job) = self.points.entry(time).or_insert((Point::at(time, seconds), None));
        point.seconds = point.seconds.max(seconds);
        *job = job.or_else(|| label(labels, &["jobid", "hpc_job"])?.parse().ok());
        match meaning {
            Meaning::Reading(place, scale) => *point.readings_mut()[place] = Reading::of(value * scale),
            Meaning::Index => self.index = Some(value as i64),
            Meaning::Holder => *job = Some(value as i64).filter(|id| *id > 0),
            Meaning::Labels => {}
        }
    }
}

fn label<'a>(labels: &'a Labels, names: &[&str]) -> Option<&'a str> {
    names.iter().filter_map(|name| labels.get(*name)).map(String::as_str).find(|value| !value.is_empty())
}

/// Puts together the metrics that tell of one node, job or card.
#[derive(Default)]
pub struct Assembly(BTreeMap<(Subject, String, String), Series>);

impl Assembly {
    pub fn series(&mut self, subject: Subject, node: &str, labels: &Labels) -> &mut Series {
        let names = [&["UUID", "uuid", "gpu"][..], &["GPU_I_ID"], &["jobid", "hpc_job"]];
        let which =
            names.map(|names| label(labels, names).filter(|_| subject != Subject::Node).unwrap_or_default()).join("/");
        let series = self.0.entry((subject, short_name(node).to_owned(), which)).or_default();
        if subject == Subject::Gpu {
            series.index =
                series.index.or_else(|| label(labels, &["gpu", "index", "ordinal", "minor_number"])?.parse().ok());
            label(labels, &["modelName", "name"]).into_iter().for_each(|model| model.clone_into(&mut series.model));
        }
        series
    }

    pub fn samples(&self) -> impl Iterator<Item = (Origin<&str>, Point)> {
        let samples = self.0.iter().flat_map(|((subject, node, _), series)| {
            series.points.values().map(move |(point, job)| {
                let job = job.filter(|_| *subject != Subject::Node);
                (
                    Origin {
                        subject: *subject,
                        node: node.as_str(),
                        gpu: series.index,
                        job,
                        user: "",
                        label: &series.model,
                    },
                    *point,
                )
            })
        });
        samples.filter(|(origin, point)| {
            let is_placed = [true, origin.job.is_some(), origin.gpu.is_some(), false][origin.subject as usize];
            is_placed && point.readings().iter().any(|reading| reading.get().is_some())
        })
    }
}

/// `name{label="value",…} value [milliseconds]`.
fn parse(line: &str) -> Option<(Labels, f64, Option<Timestamp>)> {
    let (mut labels, mut rest) = (Labels::new(), &line[line.find(['{', ' '])?..]);
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside;
        while let Some((name, after)) = rest.split_once('=').filter(|_| !rest.starts_with('}')) {
            // A label's value is quoted and escaped as a JSON string is.
            let mut value = serde_json::Deserializer::from_str(after).into_iter::<String>();
            labels.insert(name.trim().to_owned(), value.next()?.ok()?);
            rest = after.get(value.byte_offset()..)?.trim_start_matches([',', ' ']);
        }
        rest = rest.strip_prefix('}')?;
    }
    let mut words = rest.split_whitespace();
    let value = words.next()?.parse().ok()?;
    let time = words.next().map(|millis| {
        millis
            .parse::<i64>()
            .ok()
            .map(|millis| Timestamp(millis / 1_000))
            .filter(|time| (1..Timestamp::MAX.0).contains(&time.0))
    });
    Some((labels, value, time.map_or(Some(None), |time| time.map(Some))?))
}

fn meaning_of(line: &str) -> Option<Meaning> {
    let name = line.split(['{', ' ']).next()?;
    GPU_GAUGES.iter().find(|(known, _)| *known == name).map(|(_, meaning)| *meaning)
}

struct Output(Context);

pub(super) fn recognize(head: &str, context: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    if head.lines().any(|line| meaning_of(line).is_some()) {
        return Ok(Some((Arc::new(Output(context.clone())), 0)));
    }
    if head.starts_with("# HELP ") || head.starts_with("# TYPE ") {
        let help =
            "CPU use is a rate, which one reading cannot give; have `coreyear telemetry pull` read it from Prometheus";
        return Err(Error::input("this exporter's output has no readings of GPUs", help));
    }
    Ok(None)
}

impl Reader for Output {
    fn format(&self) -> &'static str {
        "exporter output"
    }

    fn may_start_at(&self, _: &str, _: &str) -> bool {
        false
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let (mut assembly, options) = (Assembly::default(), &self.0.options);
        for (number, line) in (first_line..).zip(text.lines()) {
            let Some(meaning) = meaning_of(line) else { continue };
            let Some((labels, value, time)) = parse(line) else {
                sink.set_aside(number, line, "the line is not a metric with a value; correct it")?;
                continue;
            };
            let unplaced =
                || Error::input("the exporter's output does not say which host it is from", "add --node NAME");
            let node = options
                .node
                .as_deref()
                .or(label(&labels, &["Hostname", "hostname", "instance"]))
                .ok_or_else(unplaced)?;
            assembly.series(Subject::Gpu, node, &labels).add(
                meaning,
                &labels,
                (time.or(options.now).unwrap_or_default(), 0),
                value,
            );
        }
        assembly.samples().try_for_each(|(origin, point)| sink.push_sample("", origin, point))
    }
}
