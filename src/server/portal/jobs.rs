//! The search for jobs, and one job's page.

use serde_json::json;

use super::cells;
use super::page::{Form, Page, encoded, job_link, source, tile};
use super::table::{Listing, listing};
use crate::app::Reply;
use crate::efficiency::case::Case;
use crate::efficiency::detail::Detail;
use crate::model::samples::Point;
use crate::model::units::{figure, in_words, percent, size_in_words};
use crate::model::{Cell, Error, Field, Phase, Result, Seconds};
use crate::reports::chart::{Chart, Series};
use crate::server::api::rows::Rows;

pub fn search(page: &mut Page<'_>) -> Result<()> {
    page.title = "Jobs".to_owned();
    let (cluster, [search, user, state, from, to]) =
        (page.cluster(), ["search", "user", "state", "from", "to"].map(|name| page.given(name)));
    let sees_others =
        page.caller.reads_all() || !page.groups.is_empty() || page.asked.app.site.settings.access.open_job_records;
    let form = Form::get("/jobs", "Search").keeping("cluster", &cluster).field(
        "search",
        "Id, or part of the name",
        &search,
        "",
    );
    let form = if sees_others { form.field("user", "User", &user, "anyone") } else { form };
    page.forms([form
        .field("state", "State", &state, "such as failed")
        .field("from", "From", &from, "30 days ago")
        .field("to", "Until", &to, "such as 2026-09-30")]);
    let link = job_link(&cluster);
    let columns = format!(
        "job_id name {}state submitted wait_seconds elapsed_seconds cpus memory_bytes cpu_efficiency \
         mem_efficiency gpu_efficiency",
        if sees_others { "user " } else { "" }
    );
    let given =
        [("cluster", &cluster), ("search", &search), ("user", &user), ("state", &state), ("from", &from), ("to", &to)]
            .map(|(name, value)| (name, value.as_str()));
    let empty = "No job matches. Try an earlier date under From, or submit one with sbatch.";
    page.table(
        &source("jobs", &given),
        Listing {
            columns: &columns,
            sort: "-job_id",
            rows: 25,
            links: &[("job_id", &link)],
            ..listing("jobs", "Runs", empty)
        },
    )
}

fn curves(detail: &Detail, case: &Case, page: &Page<'_>) -> Vec<Chart> {
    let (settings, start, nodes) = (&page.asked.app.site.settings, case.end - case.seconds, case.nodes as f64);
    let max_gap = settings.telemetry.max_gap.max(Seconds(case.seconds.0 / 100));
    let label = |quarter: i64| {
        settings
            .timezone
            .local(start + Seconds(case.seconds.0 * quarter / 4))
            .format(if case.seconds > Seconds::DAY { "%a %H:%M" } else { "%H:%M" })
            .to_string()
    };
    let chart = |title, unit, of_cards: bool, value: &dyn Fn(&Point) -> Option<f64>, limit: Option<(f64, &str)>| {
        let series = detail.curves.iter().filter(|curve| curve.track.origin.gpu.is_some() == of_cards).map(|curve| {
            let (origin, mut points, mut last) = (&curve.track.origin, Vec::new(), start);
            for point in &curve.track.points {
                let place = ((point.time - start).0 as f64 / case.seconds.0 as f64).clamp(0.0, 1.0);
                points.extend(
                    (point.since() - std::mem::replace(&mut last, point.time) > max_gap).then_some((place, None)),
                );
                points.push((place, value(point)));
            }
            Series { name: origin.gpu.map_or(origin.node.clone(), |gpu| format!("{} GPU {gpu}", origin.node)), points }
        });
        let series: Vec<Series> =
            series.filter(|series| series.points.iter().any(|(_, value)| value.is_some())).collect();
        (!series.is_empty()).then(|| Chart::lines(title, unit, series, (0..=4).map(label).collect(), limit))
    };
    let (busy, gib) = (|point: &Point| point.busy.get(), |point: &Point| Some(point.memory_mib.get()? / 1_024.0));
    let card_size = detail
        .curves
        .iter()
        .filter(|curve| curve.track.origin.gpu.is_some())
        .find_map(|curve| curve.track.points.first()?.total_mib.get());
    let charts = [
        chart("CPU", "busy on each node", false, &busy, Some((case.cores / nodes, "Cores held"))),
        chart(
            "Memory",
            "GiB on each node",
            false,
            &gib,
            case.asked.memory.map(|memory| (memory.exact_mib() / 1_024.0 / nodes, "Asked for")),
        ),
        chart("GPU", "% busy", true, &busy, Some((100.0, "Held"))),
        chart("GPU memory", "GiB", true, &gib, card_size.map(|mib| (mib / 1_024.0, "The card's"))),
    ];
    charts.into_iter().flatten().collect()
}

fn why(page: &mut Page<'_>, id: &str) -> Result<bool> {
    match page.all(&source("jobs/{id}/why", &[("id", id)])) {
        Ok(why) => page.block(json!({ "words": why.text })),
        Err(Error::Input { .. } | Error::Missing { .. } | Error::Worded(_)) => return Ok(false),
        Err(other) => return Err(other),
    }
    Ok(true)
}

fn efficiencies(page: &mut Page<'_>, case: &Case) {
    let used = |label, part: Option<f64>, detail: Option<String>| {
        tile(label, part.map_or("–".to_owned(), percent), detail.unwrap_or("not measured".to_owned()), part)
    };
    let cores = case.busy_cores().map(|busy| format!("{} of {} cores", figure(busy), figure(case.cores)));
    let memory = case.memory_used.zip(case.asked.memory);
    let memory = memory.map(|(used, asked)| format!("{} of {}", size_in_words(used), size_in_words(asked)));
    let time = format!("{} of {}", in_words(case.seconds), case.asked.time.map_or("no limit".to_owned(), in_words));
    let cards = case.gpu_busy.map(|_| format!("cards held: {}", case.gpus));
    let tiles = [
        used("CPU used", case.cpu_efficiency(), cores),
        used("Memory used", case.memory_efficiency(), memory),
        used("Time used", case.time_efficiency(), Some(time)),
    ];
    page.tiles(tiles.into_iter().chain((case.gpus > 0).then(|| used("GPU used", case.gpu_busy, cards))));
}

pub fn job(page: &mut Page<'_>) -> Result<()> {
    let (id, cluster, zone) = (page.given("id"), page.given("cluster"), page.asked.app.site.settings.timezone);
    let (of_job, mut found) = (source("jobs/{id}", &[("id", &id), ("cluster", &cluster)]), None);
    page.title = format!("Job {id}");
    let fetched =
        page.asked.app.handle(page.caller, (of_job.endpoint.request)(&page.arguments(&of_job)?)?, &mut |reply| {
            found = if let Reply::Job(detail) = reply { Some(detail) } else { None };
            Ok(())
        });
    // Why a job waits is as open as the queue is.
    let Some(detail) = found else { return if cluster.is_empty() && why(page, &id)? { Ok(()) } else { fetched } };
    let (job, phase) = (&detail.job, detail.job.phase());
    page.title =
        format!("Job {}: {}", job.text(Field::JobId).unwrap_or(&id), job.text(Field::JobName).unwrap_or_default());
    if phase == Phase::Pending && !(cluster.is_empty() && why(page, &id)?) {
        page.text(&format!("When it was last seen, it was waiting. {}", job.text(Field::Reason).unwrap_or_default()));
    }
    match (&detail.advice, &detail.hint) {
        (Some(advice), _) => {
            page.advice("What to change", &format!("{} {}", advice.problem, advice.fix), &advice.lines)
        }
        (None, Some(hint)) => page.advice("A hint", &format!("So far, {hint}."), &[]),
        _ => {}
    }
    if let Some(case) = &detail.case {
        efficiencies(page, case);
        let charts = curves(&detail, case, page);
        if charts.is_empty() {
            page.text("There are no samples of this job, so it has no curves.");
        } else {
            page.charts(charts);
            page.links(
                "",
                [(
                    "Download the samples".to_owned(),
                    source("jobs/{id}/samples", &[("id", &id), ("cluster", &cluster)]).url(&[("format", "csv")]),
                )],
            );
        }
    }
    let may_cancel = phase != Phase::Finished
        && cluster.is_empty()
        && page.asked.app.queue.is_ok()
        && (page.is_staff() || job.text(Field::User) == Some(&page.caller.user));
    let figures = Rows::default().table_of(Reply::Job(detail), "", zone)?.unwrap_or_default();
    let facts = figures
        .columns
        .iter()
        .zip(figures.rows.iter().flatten())
        .skip(2)
        .take_while(|(column, _)| *column != "elapsed_seconds")
        .filter(|(_, cell)| **cell != Cell::Null);
    let facts = facts.map(|(column, cell)| (cells::label(column), cells::show(column, cell, false).text));
    page.block(json!({ "facts": facts.collect::<Vec<_>>() }));
    page.forms(may_cancel.then(|| Form::change(&format!("jobs/{}/cancel", encoded(&id)), "Cancel this job").quiet()));
    Ok(())
}
