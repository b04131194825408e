//! `diskusage_report`, as on the clusters of the Digital Research Alliance of Canada.

use super::layout;
use super::options::{self, Operands, Spec, flag, valued};
use crate::app::{Client, Reply, Request};
use crate::model::Result;
use crate::model::units::human_size;
use crate::store::storage::Amount;

const OPTIONS: &[Spec] = &[
    flag(&["all"], 'a', "Everyone's, for staff"),
    flag(&["help"], 'h', "This help"),
    valued(&["user"], 'u', "This user's, for staff"),
];

fn count(files: i64) -> String {
    if files < 10_000 { files.to_string() } else { format!("{}k", files / 1_000) }
}

fn cell(amount: Amount, show: fn(i64) -> String) -> String {
    [amount.used, amount.quota].map(|figure| figure.map_or_else(|| "-".to_owned(), show)).join("/")
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let parsed = options::parse("diskusage_report", OPTIONS, arguments, Operands::Anywhere)?;
    if let Some(status) = layout::answer_about("diskusage_report", "diskusage_report [OPTIONS]", OPTIONS, &parsed)? {
        return Ok(status);
    }
    let about = client.about()?;
    let user = parsed.last("user").map(str::to_owned).or((!parsed.has("all") && about.uid != 0).then_some(about.user));
    let readings = client.ask(Request::Storage { user }, |reply| {
        if let Reply::Storage(readings) = reply { Some(readings) } else { None }
    })?;
    let line = |description: &str, space: &str, files: &str| format!("{description:>40} {space:>20} {files:>20}\n");
    let shown = readings.iter().filter(|reading| reading.within.is_empty() || reading.bytes.quota.is_some());
    let rows = shown.map(|reading| {
        line(
            &format!("{} ({} {})", reading.filesystem, reading.kind, reading.owner),
            &cell(reading.bytes, human_size),
            &cell(reading.files, count),
        )
    });
    layout::print([line("Description", "Space", "# of files")].into_iter().chain(rows).collect::<String>())
}
