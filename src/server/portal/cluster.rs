//! The cluster now, and over time.

use std::collections::BTreeMap;

use serde_json::json;

use super::page::{Page, job_link, source, tile, url};
use super::table::{Listing, listing};
use crate::model::Result;
use crate::model::units::{figure, percent};
use crate::reports::chart::{Chart, Series};
use crate::server::api::rows::Rows;

/// A line for each column that has any value, times `scale`.
fn by_day(days: &Rows, title: &str, unit: &str, scale: f64, columns: &[(&str, &str)]) -> Chart {
    let (rows, last) = (&days.table.rows, days.table.rows.len().max(2) - 1);
    let series = |(name, column): &(&str, &str)| Series {
        name: (*name).to_owned(),
        points: rows
            .iter()
            .enumerate()
            .map(|(place, row)| (place as f64 / last as f64, days.number(row, column).map(|value| value * scale)))
            .collect(),
    };
    let series =
        columns.iter().map(series).filter(|series| series.points.iter().any(|(_, value)| value.is_some())).collect();
    let label = |place: usize| {
        Some(days.words(rows.get(place)?, "day").parse::<chrono::NaiveDate>().ok()?.format("%-d %b").to_string())
    };
    Chart::lines(title, unit, series, (0..=4).filter_map(|quarter| label(last * quarter / 4)).collect(), None)
}

fn totals(page: &mut Page<'_>, nodes: &Rows, queue: &Rows) {
    let sum = |column| nodes.table.rows.iter().filter_map(|row| nodes.number(row, column)).sum::<f64>();
    let held = |label, all: f64, held: f64| {
        (all > 0.0)
            .then(|| tile(label, percent(held / all), format!("{} of {}", figure(held), figure(all)), Some(held / all)))
    };
    let jobs = |label, state: &str| {
        let jobs: Vec<_> = queue.table.rows.iter().filter(|row| queue.words(row, "state") == state).collect();
        let cpus = jobs.iter().filter_map(|row| queue.number(row, "cpus")).fold(0.0, |sum, cpus| sum + cpus);
        Some(tile(label, figure(jobs.len() as f64), format!("{} CPUs", figure(cpus)), None))
    };
    let tiles = [
        held("CPUs held", sum("cpus"), sum("cpus_held")),
        held("GPUs held", sum("gpus"), sum("gpus_held")),
        jobs("Jobs running", "RUNNING"),
        jobs("Jobs waiting", "PENDING"),
    ];
    page.tiles(tiles.into_iter().flatten());
}

fn history(page: &mut Page<'_>, days: &Rows, cluster: &str) {
    let has_size = days.table.rows.iter().any(|row| days.number(row, "cpu_utilization").is_some());
    page.charts([
        match has_size {
            true => {
                by_day(days, "Held by jobs", "%", 100.0, &[("CPUs", "cpu_utilization"), ("GPUs", "gpu_utilization")])
            }
            false => by_day(days, "Held by jobs", "CPU-hours", 1.0, &[("CPUs", "cpu_hours")]),
        },
        by_day(
            days,
            "Wait to start",
            "minutes",
            1.0 / 60.0,
            &[("Half of the jobs", "median_wait_seconds"), ("Nine in ten", "ninth_decile_wait_seconds")],
        ),
    ]);
    let spans = [("30 days", ""), ("90 days", "now-90days"), ("A year", "now-365days")]
        .map(|(label, from)| (label.to_owned(), page.with(&[("from", from)])));
    page.links(
        "Show",
        spans.into_iter().chain([("The share tree".to_owned(), url("/shares", &[("cluster", cluster)]))]),
    );
}

/// A square for each node and each card, shaded by its use.
fn squares(page: &mut Page<'_>, nodes: &Rows, gpus: &Rows) {
    let level = |part: f64| (4.0 * part).ceil().clamp(0.0, 4.0) as u8;
    let node = |row: &Vec<_>| {
        let [held, all] = ["cpus_held", "cpus"].map(|column| nodes.number(row, column).unwrap_or(0.0));
        (level(held / all), format!("{}: {held} of {all} CPUs", nodes.words(row, "node")))
    };
    let squares: Vec<_> = nodes.table.rows.iter().map(node).collect();
    page.block(json!({ "label": "Nodes, by the CPUs that jobs hold", "squares": squares }));
    let mut cards: BTreeMap<(String, i64), Option<f64>> = BTreeMap::new();
    for row in &nodes.table.rows {
        let count = nodes.number(row, "gpus").unwrap_or(0.0) as i64;
        cards.extend((0..count).map(|gpu| ((nodes.words(row, "node"), gpu), None)));
    }
    for row in &gpus.table.rows {
        let place = (gpus.words(row, "node"), gpus.number(row, "gpu").unwrap_or(0.0) as i64);
        cards.insert(place, gpus.number(row, "utilization"));
    }
    let has_unknown = cards.values().any(Option::is_none);
    let card = |((node, gpu), busy): ((String, i64), Option<f64>)| {
        (busy.map(level), format!("{node} GPU {gpu}: {}", busy.map_or("no recent sample".to_owned(), percent)))
    };
    let squares: Vec<_> = cards.into_iter().map(card).collect();
    page.block(json!({ "label": "GPUs, by how busy they are", "squares": squares, "has_unknown": has_unknown }));
}

pub fn now(page: &mut Page<'_>) -> Result<()> {
    let cluster = page.cluster();
    page.title = if cluster.is_empty() { page.clusters.first().cloned().unwrap_or_default() } else { cluster.clone() };
    let [of_nodes, of_gpus, of_queue] = ["nodes", "gpus", "queue"].map(|path| source(path, &[("cluster", &cluster)]));
    let (nodes, gpus, queue) = (page.all(&of_nodes)?, page.all(&of_gpus)?, page.all(&of_queue)?);
    totals(page, &nodes, &queue);

    let of_days = source("days", &[("cluster", &cluster), ("from", &page.given("from"))]);
    let days = page.all(&of_days)?;
    history(page, &days, &cluster);
    squares(page, &nodes, &gpus);

    let job = job_link(&cluster);
    page.table_of(
        &of_queue,
        Listing { links: &[("job_id", &job)], ..listing("queue", "The queue", "No job is waiting or running.") },
        &queue,
    )?;
    page.table_of(
        &of_nodes,
        listing("nodes", "Nodes", "The settings describe no nodes. Staff can add them with `coreyear clusters add`."),
        &nodes,
    )?;
    if gpus.total > 0 || nodes.table.rows.iter().any(|row| nodes.number(row, "gpus") > Some(0.0)) {
        page.table_of(
            &of_gpus,
            listing("gpus", "GPUs", "No card has reported lately. Samples come from `coreyear collect` or Prometheus."),
            &gpus,
        )?;
    }
    page.table_of(&of_days, Listing { sort: "-day", rows: 7, ..listing("days", "By day", "") }, &days)
}

pub fn shares(page: &mut Page<'_>) -> Result<()> {
    page.title = "The share tree".to_owned();
    page.text(
        "Fair-share runs from 0 to 1, and a higher one starts jobs sooner. A level above 1 has used less than its \
         share lately.",
    );
    let of_shares = source("shares", &[("cluster", &page.cluster())]);
    page.table(
        &of_shares,
        Listing { rows: 50, ..listing("shares", "Accounts and their users", "There are no accounts yet.") },
    )
}
