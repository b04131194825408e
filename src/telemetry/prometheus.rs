//! Reading a site's Prometheus through its range-query API.

use serde::Deserialize;

use crate::ingest::exporters::{self, Assembly, GPU_GAUGES, Labels, Meaning};
use crate::model::samples::{Subject, Track, Tracks};
use crate::model::{Error, Period, Result, Seconds, Timestamp};
use crate::site::support::Prometheus;
use crate::site::{http, read_text};

/// Far below the 11,000 that Prometheus allows, so that a query over thousands of nodes stays small too.
pub const STEPS_PER_QUERY: i64 = 60;
const MAX_ANSWER_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    /// It may be there, in part, beside an error.
    data: Option<Data>,
    error: Option<String>,
    error_type: Option<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

/// Each with what it means and how many steps it looks back. A bare gauge would be carried five minutes past its last
/// scrape, which would hide a gap, so every one has a window.
fn queries(source: &Prometheus) -> Vec<(Subject, Meaning, i64, String)> {
    let (node, step) = (&source.node_label, source.step.0);
    let window = |function: &str, metric: &str, matchers: &str, steps: i64| {
        let matchers: Vec<&str> =
            [matchers, source.selector.as_str()].into_iter().filter(|part| !part.is_empty()).collect();
        format!("{function}({metric}{{{}}}[{}s])", matchers.join(","), steps * step)
    };
    let (total, whole_job) =
        (window("max_over_time", "node_memory_MemTotal_bytes", "", 1), r#"jobid!="",step="",task="""#);
    // `rate` would count the part of its window that was not scraped as a time of no work.
    let slope = |metric, matchers| {
        format!("{} and {} == 0", window("deriv", metric, matchers, 3), window("resets", metric, matchers, 3))
    };
    let cpus = slope("node_cpu_seconds_total", r#"mode!~"idle|iowait|steal""#);
    let others = [
        (Subject::Node, exporters::BUSY, 3, format!("sum by ({node}) ({cpus})")),
        (
            Subject::Node,
            exporters::USED_BYTES,
            1,
            format!("{total} - {}", window("min_over_time", "node_memory_MemAvailable_bytes", "", 1)),
        ),
        (Subject::Node, exporters::TOTAL_BYTES, 1, total),
        (Subject::Node, exporters::OTHER, 1, window("avg_over_time", "node_load1", "", 1)),
        (Subject::Job, exporters::BUSY, 3, slope("cgroup_cpu_total_seconds", whole_job)),
        (Subject::Job, exporters::USED_BYTES, 1, window("max_over_time", "cgroup_memory_rss_bytes", whole_job, 1)),
    ];
    let of_cards = GPU_GAUGES.map(|(metric, meaning)| {
        let function = if matches!(meaning, Meaning::Reading(0 | 3, _)) { "avg_over_time" } else { "max_over_time" };
        (Subject::Gpu, meaning, 1, window(function, metric, "", 1))
    });
    others.into_iter().chain(of_cards).collect()
}

struct Server<'a> {
    source: &'a Prometheus,
    agent: ureq::Agent,
    token: Option<String>,
}

impl Server<'_> {
    /// The address may hold a password.
    fn name(&self) -> String {
        format!("Prometheus at {}", self.source.url.rsplit('@').next().unwrap_or_default())
    }

    fn failed(&self, problem: impl std::fmt::Display) -> Error {
        Error::input(format!("{}: {problem}", self.name()), "check [[telemetry.prometheus]] in the settings")
    }

    fn answer(&self, query: &str, first: i64, last: i64) -> Result<Answer> {
        let mut request = self.agent.post(format!("{}/api/v1/query_range", self.source.url.trim_end_matches('/')));
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let [start, end, step] = [first, last, self.source.step.0].map(|number| number.to_string());
        let form = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let mut response = request.send_form(form).map_err(|error| self.failed(error))?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        serde_json::from_slice(&body.map_err(|error| self.failed(error))?)
            .map_err(|_| self.failed(format!("it answered {}, and not as its API does", response.status())))
    }

    /// From the step `first` up to `last`. A range with too many samples for Prometheus, or that takes it too long, is
    /// asked for in halves.
    fn series(&self, query: &str, first: i64, last: i64) -> Result<Vec<Series>> {
        let (answer, step) = (self.answer(query, first, last)?, self.source.step.0);
        if matches!(answer.error_type.as_deref(), Some("execution" | "timeout")) && last - first >= step {
            let middle = first + (last - first) / step / 2 * step;
            let mut series = self.series(query, first, middle)?;
            series.extend(self.series(query, middle + step, last)?);
            return Ok(series);
        }
        // One of its stores may not have answered. What is missing stays unknown, until it is pulled again.
        for warning in answer.warnings.iter().flatten().filter(|warning| !warning.starts_with("PromQL")) {
            tracing::warn!("{} warns: {warning}", self.name());
        }
        match (answer.data, answer.error) {
            (Some(data), None) => Ok(data.result),
            (_, error) => Err(self.failed(error.unwrap_or("its answer has no data".to_owned()))),
        }
    }
}

/// The samples at each multiple of the step after the period's start, up to and including its end.
pub fn read(source: &Prometheus, period: Period) -> Result<Vec<Track>> {
    let (step, token) = (source.step.0, source.token_file.as_deref().map(read_text).transpose()?);
    let server = Server { source, agent: http::agent(None, Seconds::MINUTE * 3)?, token };
    let first = (period.start.0.div_euclid(step) + 1) * step;
    let (mut assembly, mut tracks) = (Assembly::default(), Tracks::default());
    for (subject, meaning, steps, query) in queries(source).into_iter().filter(|_| first <= period.end.0) {
        let all = server.series(&query, first, period.end.0)?;
        if !all.is_empty() && !all.iter().any(|series| series.metric.contains_key(&source.node_label)) {
            return Err(server.failed(format!("no series has the label {:?}", source.node_label)));
        }
        for Series { metric, values } in all {
            // It also watches machines that are not the cluster's.
            let Some(node) = metric.get(&source.node_label) else { continue };
            let series = assembly.series(subject, node, &metric);
            for (time, value) in values {
                let when = (Timestamp(time as i64), (steps * step) as u32);
                series.add(meaning, &metric, when, value.parse().unwrap_or(f64::NAN));
            }
        }
    }
    assembly.samples().for_each(|(origin, point)| tracks.push(origin, point));
    Ok(tracks.finish())
}
