//! `jobperf`: what a job is doing on each of its nodes and cards.

use super::layout;
use super::options::{self, Operands, Spec, flag, valued};
use crate::app::Client;
use crate::efficiency::detail::{Curve, Detail, RECENT};
use crate::model::samples::{Point, Subject};
use crate::model::units::{figure, in_words, size_in_words};
use crate::model::{Cell, Error, Field, JobId, Phase, Result, Seconds, Table, Timestamp};
use crate::reports::table::{self, Output};
use crate::row;

const OPTIONS: &[Spec] =
    &[valued(&["cluster"], 'M', "The cluster that the job runs on"), flag(&["help"], 'h', "This help")];
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A bar for each minute up to the last sample, and a space where there is none.
fn history(points: &[Point], full: f64) -> String {
    let last = points.last().map(|point| point.time).unwrap_or_default();
    let minute = |ago: i64| {
        let of_minute =
            points.iter().filter(|point| (last - point.time).0 / 60 == ago).filter_map(|point| point.busy.get());
        of_minute.reduce(f64::max).map_or(' ', |busy| LEVELS[((busy / full * 7.0).round() as usize).min(7)])
    };
    (0..RECENT.0 / 60).rev().map(minute).collect::<String>().trim_start().to_owned()
}

/// `cores` is what the job holds on each node.
fn curve_row(Curve { track, recent, lately }: &Curve, cores: f64, now: Timestamp) -> Vec<Cell> {
    let is_card = track.origin.subject == Subject::Gpu;
    let shown = |text: Option<String>| Cell::Decimal(text.unwrap_or("-".to_owned()));
    let busy = |busy: f64| if is_card { format!("{busy:.0} %") } else { format!("{busy:.2}") };
    let last = recent.last().copied().unwrap_or_default();
    let peak = track.points.iter().filter_map(|point| point.memory_mib.size()).max();
    row![
        track.origin.node.as_str(),
        track.origin.gpu,
        shown(last.busy.get().map(busy)),
        shown(lately.map(busy)),
        shown(last.memory_mib.size().map(size_in_words)),
        shown(peak.map(size_in_words)),
        in_words((now - last.time).max(Seconds(0))),
        history(recent, if is_card { 100.0 } else { cores })
    ]
}

fn report(detail: &Detail) -> Result<String> {
    let (text, is_running) = (
        |field| detail.job.text(field).unwrap_or_default().replace(char::is_control, " "),
        detail.job.phase() == Phase::Running,
    );
    let mut out = format!(
        "Job {} ({}) of {}: {}",
        text(Field::JobId),
        text(Field::JobName),
        text(Field::User),
        text(Field::State)
    );
    let Some(case) = &detail.case else { return Ok(out + ". It has not run.\n") };
    let (cores, memory) = (
        case.cores / case.nodes as f64,
        case.asked.memory.map(|memory| size_in_words(crate::model::Bytes(memory.0 / case.nodes))),
    );
    out += &format!(
        ", {}. A node's part of it is {} core{}{}.\n",
        in_words(case.seconds),
        figure(cores),
        if cores == 1.0 { "" } else { "s" },
        memory.map(|memory| format!(" and {memory}")).unwrap_or_default()
    );
    let busy = if is_running { "BUSY NOW" } else { "BUSY LAST" };
    let mut table = Table::new(["NODE", "GPU", busy, "5 MIN", "MEMORY", "PEAK", "AGE", "LAST 30 MINUTES"]);
    table.rows.extend(detail.curves.iter().map(|curve| curve_row(curve, cores, detail.now)));
    match table.rows.is_empty() {
        true => {
            out += "There are no samples of it. They come from the bundled scheduler, `coreyear collect` or \
                Prometheus, a minute or so after a job starts.\n"
        }
        false => out += &String::from_utf8_lossy(&table::to_bytes(&table, Output::Table)?),
    }
    out.extend(detail.advice.iter().map(|advice| {
        format!(
            "\n{} {}\n{}",
            advice.problem,
            advice.fix,
            advice.lines.iter().map(|line| line.clone() + "\n").collect::<String>()
        )
    }));
    Ok(out)
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    const USAGE: &str = "jobperf [OPTIONS] JOBID\nBUSY is CPUs for a node, and per cent for a card.";
    let parsed = options::parse("jobperf", OPTIONS, arguments, Operands::Anywhere)?;
    if let Some(status) = layout::answer_about("jobperf", USAGE, OPTIONS, &parsed)? {
        return Ok(status);
    }
    let [operand] = parsed.operands.as_slice() else { return Err(Error::Worded(options::help(USAGE, OPTIONS))) };
    let (id, _) = JobId::parse_with_step(operand)
        .ok_or_else(|| Error::Worded(format!("jobperf: {operand:?} is not a job id")))?;
    layout::print(report(&client.job(parsed.last("cluster").map(str::to_owned), id)?)?)
}
