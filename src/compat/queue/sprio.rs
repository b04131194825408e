//! `sprio`.

use std::rc::Rc;

use super::layout::{self, Field, Layout, field};
use super::{CLUSTERS, HELP, VERSION, fail, print};
use crate::app::Client;
use crate::app::queue::Filter;
use crate::compat::options::{Operands, Parsed, Spec, flag, optional, valued};
use crate::model::{Result, State};
use crate::scheduler::Job;
use crate::scheduler::priority::Factors;
use crate::site::settings::Priority;

const OPTIONS: &[Spec] = &[
    optional(&["jobs"], 'j', "Only these jobs"),
    valued(&["user", "users"], 'u', "Only these users' jobs"),
    valued(&["partition"], 'p', "Only these partitions' jobs"),
    flag(&["long"], 'l', "Every factor"),
    flag(&["norm"], 'n', "Factors from 0 to 1, before their weights"),
    flag(&["weights"], 'w', "The weights"),
    valued(&["format"], 'o', "Columns by letter, like '%i %Y %F'"),
    valued(&["sort"], 'S', "Columns to sort by, like -Y"),
    flag(&["noheader"], 'h', "No titles"),
    CLUSTERS,
    VERSION,
    HELP,
];

/// Without a job, it is the row of the weights.
struct Row {
    job: Option<Job>,
    id: String,
    factors: Factors,
    weights: Rc<Priority>,
}

impl Row {
    fn of_job(&self, text: impl Fn(&Job) -> String) -> String {
        self.job.as_ref().map(text).unwrap_or_default()
    }

    /// By its place in [`Factors::weighed`].
    fn points(&self, factor: usize) -> String {
        format!("{:.0}", self.factors.weighed(&self.weights)[factor].1)
    }

    fn tres(&self, text: impl Fn(&str, f64) -> String) -> String {
        let entries = self.factors.tres.iter().map(|(name, factor)| format!("{name}={}", text(name, *factor)));
        if self.job.is_some() { Vec::from_iter(entries).join(",") } else { self.weights.tres.to_string() }
    }
}

fn part(factor: f64) -> String {
    format!("{factor:.7}")
}

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    field('i', "", "JOBID", |row| row.id.clone()),
    field('r', "", "PARTITION", |row| row.of_job(|job| job.partition().to_owned())),
    field('u', "", "USER", |row| row.of_job(|job| job.spec.user.clone())),
    field('o', "", "ACCOUNT", |row| row.of_job(|job| job.spec.account.clone())),
    field('n', "", "QOSNAME", |row| row.of_job(|job| job.spec.qos.clone())),
    field('Y', "", "PRIORITY", |row| row.of_job(|job| job.priority.to_string())),
    field('y', "", "PRIORITY", |row| {
        row.of_job(|job| format!("{:.14}", job.spec.adjusted(row.factors.points(&row.weights)) / f64::from(u32::MAX)))
    }),
    field('S', "", "SITE", |row| {
        row.job.as_ref().map_or(1, |job| job.spec.site_factor - i64::from(job.spec.penalty)).to_string()
    }),
    field('N', "", "NICE", |row| row.of_job(|job| job.spec.nice.to_string())),
    field('A', "", "AGE", |row| row.points(0)),
    field('B', "", "ASSOC", |row| row.points(1)),
    field('F', "", "FAIRSHARE", |row| row.points(2)),
    field('J', "", "JOBSIZE", |row| row.points(3)),
    field('P', "", "PARTITION", |row| row.points(4)),
    field('Q', "", "QOS", |row| row.points(5)),
    field('T', "", "TRES", |row| row.tres(|name, factor| format!("{:.0}", factor * row.weights.tres.of(name)))),
    field('a', "", "AGE", |row| part(row.factors.age)),
    field('b', "", "ASSOC", |row| part(row.factors.association)),
    field('f', "", "FAIRSHARE", |row| part(row.factors.fairshare)),
    field('j', "", "JOBSIZE", |row| part(row.factors.job_size)),
    field('p', "", "PARTITION", |row| part(row.factors.partition)),
    field('q', "", "QOS", |row| part(row.factors.qos)),
    field('t', "", "TRES", |row| row.tres(|_, factor| format!("{factor:.2}"))),
];

/// Unless it is long, it has only the factors that have a weight.
fn usual_format(parsed: &Parsed, weights: &Priority) -> String {
    let (long, normalized) = (parsed.has("long"), parsed.has("norm"));
    let columns = [
        (long || parsed.has("user"), " %.8u", " %.8u"),
        (true, " %.10Y %.10S", " %10y"),
        (long || weights.age > 0, " %.10A", " %10a"),
        (long || weights.association > 0, " %.10B", " %10b"),
        (long || weights.fairshare > 0, " %.10F", " %10f"),
        (long || weights.job_size > 0, " %.10J", " %10j"),
        (long || weights.partition > 0, " %.10P", " %10p"),
        (long || weights.qos > 0, " %.10Q", " %10q"),
        (long, " %.11N", ""),
        (long || !weights.tres.is_empty(), " %.20T", " %20t"),
    ];
    let shown = columns
        .into_iter()
        .filter(|(shown, ..)| *shown)
        .map(|(_, weighed, plain)| if normalized { plain } else { weighed });
    ["%.15i %9r"].into_iter().chain(shown).collect()
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let Some(mut parsed) = super::parse("sprio [OPTION...]", OPTIONS, arguments, Operands::Anywhere)? else {
        return Ok(0);
    };
    parsed.options.extend(parsed.operands.drain(..).map(|ids| ("jobs", ids)));
    let weights = Rc::new(super::cluster(client)?.settings.priority);
    let layout =
        Layout::by_letters("sprio", FIELDS, parsed.last("format").unwrap_or(&usual_format(&parsed, &weights)))?;
    let mut rows = Vec::new();
    if parsed.has("weights") {
        let factors = Factors {
            brevity: 0.0,
            age: 1.0,
            association: 1.0,
            fairshare: 1.0,
            job_size: 1.0,
            partition: 1.0,
            qos: 1.0,
            tres: Vec::new(),
        };
        rows.push(Row { job: None, id: "Weights".to_owned(), factors, weights });
    } else {
        let filter = Filter { states: vec![State::Pending], ..super::filter("sprio", &parsed)? };
        let (moment, mut views) = super::jobs(client, filter, true)?;
        views.retain(|view| view.factors.is_some());
        for row in super::job_rows::rows(views, moment, true) {
            let id = row.number().to_string();
            rows.push(Row {
                id,
                factors: row.view.factors.unwrap_or_default(),
                job: Some(row.view.job),
                weights: weights.clone(),
            });
        }
    }
    if rows.is_empty() && (parsed.has("jobs") || parsed.has("user")) {
        return fail(0, "Unable to find jobs matching user/id(s) specified");
    }
    layout::sort(&mut rows, FIELDS, parsed.last("sort").unwrap_or_default());
    print(&layout.render(&rows, !parsed.has("noheader"))).map(|()| 0)
}
