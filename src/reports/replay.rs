//! A replay as one page of HTML that needs no other file.

use minijinja::value::Serde;
use serde_json::json;

use super::chart::Chart;
use super::table::{for_programs, for_reading};
use crate::model::{Cell, Error, Result, Table};
use crate::replay::results::{By, Results};
use crate::site::people::People;

/// How many groups a chart has room for.
const MOST_BARS: usize = 6;

fn text(cell: &Cell) -> String {
    for_reading(cell).into_owned()
}

fn number(cell: &Cell) -> f64 {
    for_programs(cell).as_f64().unwrap_or(0.0)
}

/// The rows of one key are a group of bars, one for each policy. The groups with most jobs are drawn.
fn chart(table: &Table, title: &str, unit: &str, column: &str, scale: f64) -> Option<Chart> {
    let place = |name: &str| table.columns.iter().position(|own| own == name);
    let (policy, jobs, column) = (place("policy")?, place("jobs")?, place(column)?);
    let mut groups: Vec<(usize, &[Vec<Cell>])> =
        table.rows.chunk_by(|a, b| policy == 0 || a[0] == b[0]).enumerate().collect();
    let names: Vec<String> =
        groups.iter().max_by_key(|(_, rows)| rows.len())?.1.iter().map(|row| text(&row[policy])).collect();
    groups.sort_by(|a, b| number(&b.1[0][jobs]).total_cmp(&number(&a.1[0][jobs])));
    groups.truncate(MOST_BARS);
    groups.sort_by_key(|(place, _)| *place);
    let bars = |(_, rows): &(usize, &[Vec<Cell>])| {
        let of = |name: &String| {
            rows.iter().find(|row| text(&row[policy]) == *name).map_or(0.0, |row| number(&row[column]) * scale)
        };
        (if policy == 0 { String::new() } else { text(&rows[0][0]) }, names.iter().map(of).collect())
    };
    Some(Chart::bars(
        title,
        unit,
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        &groups.iter().map(bars).collect::<Vec<_>>(),
    ))
}

pub fn page(title: &str, results: &Results<'_>, people: &People) -> Result<String> {
    let section = |(by, heading): (By, &str)| {
        let table = results.table(by, people);
        let charts = [
            chart(&table, "Mean wait", "hours", "mean_wait_seconds", 1.0 / 3_600.0),
            chart(&table, "Mean bounded slowdown", "times", "mean_bounded_slowdown", 1.0),
            chart(&table, "Utilization", "%", "utilization", 100.0),
            chart(&table, "Share of the work", "%", "share", 100.0),
        ];
        let rows: Vec<Vec<String>> = table.rows.iter().map(|row| row.iter().map(text).collect()).collect();
        let charts: Vec<&Chart> = charts.iter().flatten().collect();
        json!({ "heading": heading, "charts": charts, "columns": table.columns, "rows": rows })
    };
    let sections =
        [(By::Policy, "Overall"), (By::Size, "By size"), (By::Group, "Who gains and who loses"), (By::Bill, "Bills")]
            .map(section);
    let style = include_str!("../../reports/portal/portal.css");
    let facts = json!({ "title": title, "sections": sections, "notes": results.notes(), "style": style });
    let page = super::pages().and_then(|pages| pages.get_template("replay.html")?.render(Serde(&facts)));
    page.map_err(|error| Error::Worded(error.to_string()))
}
