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
struct Answer {
    data: Option<Data>,
    error: Option<String>,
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

/// The samples at each multiple of the step after the period's start, up to and including its end.
pub fn read(source: &Prometheus, period: Period) -> Result<Vec<Track>> {
    let step = source.step.0;
    let (first, agent) = ((period.start.0.div_euclid(step) + 1) * step, http::agent(None, Seconds::MINUTE * 3)?);
    let (mut assembly, mut tracks) = (Assembly::default(), Tracks::default());
    let token = source.token_file.as_deref().map(read_text).transpose()?;
    // The address may hold a password.
    let host = source.url.rsplit(['@']).next().unwrap_or_default();
    let failed = |problem: String| {
        Error::input(format!("Prometheus at {host}: {problem}"), "check [[telemetry.prometheus]] in the settings")
    };
    for (subject, meaning, steps, query) in queries(source).into_iter().filter(|_| first <= period.end.0) {
        let mut request = agent.post(format!("{}/api/v1/query_range", source.url.trim_end_matches('/')));
        if let Some(token) = &token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let form = [
            ("query", query),
            ("start", first.to_string()),
            ("end", period.end.0.to_string()),
            ("step", step.to_string()),
        ];
        let mut response = request.send_form(form).map_err(|error| failed(error.to_string()))?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .map_err(|error| failed(error.to_string()))?;
        let answer: Answer = serde_json::from_slice(&body)
            .map_err(|_| failed(format!("it answered {}, and not as its API does", response.status())))?;
        for Series { metric, values } in answer.data.ok_or_else(|| failed(answer.error.unwrap_or_default()))?.result {
            let node = metric
                .get(&source.node_label)
                .ok_or_else(|| failed(format!("a series has no label {:?}", source.node_label)))?;
            let series = assembly.series(subject, node, &metric);
            for (time, value) in values {
                series.add(
                    meaning,
                    &metric,
                    (Timestamp(time as i64), (steps * step) as u32),
                    value.parse().unwrap_or(f64::NAN),
                );
            }
        }
    }
    assembly.samples().for_each(|(origin, point)| tracks.push(origin, point));
    Ok(tracks.finish())
}
