//! `qsum`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::layout::{Field, Layout, field};
use super::{HELP, UNFINISHED, print};
use crate::app::Client;
use crate::app::queue::Filter;
use crate::compat::options::{Operands, Spec, valued};
use crate::model::Result;

const OPTIONS: &[Spec] = &[
    valued(&["partition"], 'p', "Only these partitions' jobs"),
    valued(&["user"], 'u', "Only these users' jobs"),
    HELP,
];

/// Jobs, nodes and CPUs: running, then waiting.
type Sum = (String, [i64; 6]);

const FIELDS: &[Field<Sum>] = &[
    field('u', "", "USER", |(user, _)| user.clone()),
    field('R', "", "RUNNING", |(_, counts)| counts[0].to_string()),
    field('N', "", "NODES", |(_, counts)| counts[1].to_string()),
    field('C', "", "CPUS", |(_, counts)| counts[2].to_string()),
    field('r', "", "PENDING", |(_, counts)| counts[3].to_string()),
    field('n', "", "NODES", |(_, counts)| counts[4].to_string()),
    field('c', "", "CPUS", |(_, counts)| counts[5].to_string()),
];

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let Some(parsed) = super::parse("qsum [OPTION...]", OPTIONS, arguments, Operands::Anywhere)? else { return Ok(0) };
    let (_, views) =
        super::jobs(client, Filter { states: UNFINISHED.to_vec(), ..super::filter("qsum", &parsed)? }, false)?;
    let (mut by_user, mut total) = (BTreeMap::<String, [i64; 6]>::new(), [0; 6]);
    for view in &views {
        for counts in [by_user.entry(view.job.spec.user.clone()).or_default(), &mut total] {
            let part = counts.iter_mut().skip(if view.job.is_pending() { 3 } else { 0 });
            part.zip([1, view.nodes(), view.cpus]).for_each(|(count, more)| *count += more);
        }
    }
    let mut sums: Vec<Sum> = by_user.into_iter().collect();
    sums.sort_by_key(|(_, counts)| Reverse((counts[2], counts[5])));
    sums.push(("Total".to_owned(), total));
    print(&Layout::by_letters("qsum", FIELDS, "%16u %.8R %.7N %.9C %.10r %.7n %.9c")?.render(&sums, true)).map(|()| 0)
}
