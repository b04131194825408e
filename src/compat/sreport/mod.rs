//! `sreport`. It reads job records, so it is current without a rollup.

mod page;
mod reports;

use self::page::{Page, TimeFormat};
use super::layout::{self, Layout, begins};
use super::options::{self, Operands, Spec, flag, valued};
use super::sacct::past_time;
use crate::app::{About, Client};
use crate::model::{Error, Period, Result, Seconds, Timestamp};

const USAGE: &str = "sreport [OPTIONS] REPORT [start=TIME] [end=TIME] [accounts=LIST] [users=LIST] [format=LIST] …

Reports:
  cluster utilization
  cluster AccountUtilizationByUser [tree]
  cluster UserUtilizationByAccount
  user top [topcount=N] [group]
  job sizesbyaccount [grouping=LIST|individual] [flatview] [acctasparent] [printjobcount] [partitions=LIST]";

const OPTIONS: &[Spec] = &[
    flag(&["all_clusters"], 'a', "Every cluster"),
    valued(&["cluster"], 'M', "These clusters"),
    flag(&["help", "usage"], 'h', "This help"),
    flag(&["local"], ' ', "Only the default cluster"),
    flag(&["noheader"], 'n', "No title and no header"),
    flag(&["parsable"], 'p', "Cells each followed by |"),
    flag(&["parsable2"], 'P', "Cells with | between them"),
    flag(&["quiet"], 'Q', "No warnings"),
    valued(&["sort"], 's', "Order users by time or by name"),
    valued(&["time"], 't', "seconds, minutes, hours, percent, secper, minper or hourper"),
    valued(&["tres"], 'T', "These resources in place of CPUs, or all"),
    flag(&["version"], 'V', "The version of Slurm that this follows"),
    flag(&["federation"], ' ', ""),
    flag(&["verbose"], 'v', ""),
];

type Report = fn(&mut Page<'_>) -> Result<()>;

/// Each report's group and name, the conditions that it takes besides the common ones, and its code.
const REPORTS: [(&str, &str, &[&str], Report); 5] = [
    ("cluster", "Utilization", &[], reports::utilization),
    ("cluster", "AccountUtilizationByUser", &["accounts", "users", "tree"], reports::accounts_by_user),
    ("cluster", "UserUtilizationByAccount", &["accounts", "users", "tree"], reports::users_by_account),
    ("user", "TopUsage", &["accounts", "users", "topcount", "group"], reports::top_users),
    (
        "job",
        "SizesByAccount",
        &[
            "accounts",
            "acctasparent",
            "users",
            "partitions",
            "grouping",
            "gid",
            "flatview",
            "printjobcount",
            "nodes",
            "wckeys",
        ],
        reports::job_sizes,
    ),
];
const COMMON_CONDITIONS: [&str; 5] = ["start", "end", "clusters", "all_clusters", "format"];

/// Words like `start=2025-01-01` and `tree`, under their full names.
pub struct Conditions(Vec<(&'static str, String)>);

impl Conditions {
    fn parse(words: &[String], own: &[&'static str]) -> Result<Self> {
        let condition = |word: &String| {
            let (typed, value) = word.split_once('=').unwrap_or((word, ""));
            let names = || COMMON_CONDITIONS.iter().chain(own);
            let name = names()
                .find(|name| name.eq_ignore_ascii_case(typed))
                .or_else(|| names().find(|name| begins(name, typed)));
            let refusal = || {
                Error::Worded(format!(
                    " Unknown condition: {word}\nThis report takes {}",
                    names().copied().collect::<Vec<_>>().join(", ")
                ))
            };
            Ok((*name.ok_or_else(refusal)?, value.trim_matches(['"', '\'']).to_owned()))
        };
        words.iter().map(condition).collect::<Result<_>>().map(Self)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(given, _)| *given == name).map(|(_, value)| value.as_str())
    }

    fn list(&self, name: &str) -> Vec<String> {
        self.0
            .iter()
            .filter(|(given, _)| *given == name)
            .flat_map(|(_, list)| list.split(','))
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }
}

/// Whole hours, each end rounded to the nearest; yesterday by default. An end in the future is now, and
/// `to_the_present` keeps the hour that is under way.
fn period(about: &About, conditions: &Conditions, to_the_present: bool) -> Result<Period> {
    let zone = about.zone;
    let time = |name| conditions.get(name).map(|text| past_time(about, text)).transpose();
    let hour_before = |time: Timestamp| time - Seconds((time.0 + zone.offset_seconds(time)).rem_euclid(3_600));
    let nearest_hour = |time: Timestamp| hour_before(time + Seconds(30 * 60 + 30));
    let today = zone.date(about.now);
    let start = time("start")?.map_or_else(|| zone.midnight(today.pred_opt().unwrap_or(today)), nearest_hour);
    let end = match time("end")? {
        Some(end) if end >= about.now && to_the_present => hour_before(about.now + Seconds(3_599)),
        Some(end) => nearest_hour(end.min(about.now)),
        None => zone.midnight(today),
    };
    Ok(Period { start, end: end.max(start + Seconds::HOUR) })
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let parsed = options::parse("sreport", OPTIONS, arguments, Operands::Anywhere)?;
    if let Some(status) = layout::answer_about("sreport", USAGE, OPTIONS, &parsed)? {
        return Ok(status);
    }
    let [group, name, words @ ..] = parsed.operands.as_slice() else {
        return Err(Error::Worded(options::help(USAGE, OPTIONS)));
    };
    let found = REPORTS.iter().find(|(known_group, known, ..)| begins(known_group, group) && begins(known, name));
    let (group, _, own, report) = found.ok_or_else(|| {
        Error::Worded(format!("Not valid report {group} {name}, or not one that Coreyear supports\nUsage: {USAGE}"))
    })?;
    let (about, conditions) = (client.about()?, Conditions::parse(words, own)?);
    let named = [parsed.list("cluster"), conditions.list("clusters")].concat();
    let everywhere = parsed.has("all_clusters")
        || conditions.get("all_clusters").is_some()
        || named.iter().any(|name| name == "all");
    let mut page = Page {
        client,
        zone: about.zone,
        period: period(&about, &conditions, *group != "job")?,
        clusters: if everywhere || named.is_empty() {
            about.clusters.iter().take(if everywhere { usize::MAX } else { 1 }).cloned().collect()
        } else {
            named
        },
        tres: Some(parsed.list("tres").iter().map(|name| name.to_lowercase()).collect())
            .filter(|_| !parsed.list("tres").is_empty()),
        time_format: parsed.last("time").map_or(Ok(TimeFormat::MINUTES), TimeFormat::named)?,
        by_name: parsed.last("sort").is_some_and(|order| begins("name", order)),
        layout: Layout::new(&parsed),
        conditions,
    };
    let is_resource = |name: &String| {
        name.contains('/') || "all cpu mem energy node billing vmem pages".split(' ').any(|known| known == name)
    };
    if let Some(names) = &mut page.tres {
        names.retain(is_resource);
        if names.is_empty() {
            return Err(Error::Worded("sreport: fatal: No valid TRES given".to_owned()));
        }
    }
    report(&mut page)?;
    page.layout.flush().map(|()| 0)
}
