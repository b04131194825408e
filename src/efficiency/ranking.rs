//! `coreyear efficiency`: who and what wasted most, by what it cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::advice;
use super::cost::Cost;
use super::sums::{Family, Sums};
use super::survey::Survey;
use crate::db::Connection;
use crate::model::{Cell, Field, Period, Record, Result, Summary, Table, Timestamp};
use crate::row;
use crate::site::Cluster;
use crate::site::people::People;
use crate::store::Snapshot;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum By {
    #[default]
    User,
    Account,
    #[value(alias = "group")]
    Pi,
    /// A user's similar jobs, with the lines to paste
    Family,
    Rule,
    Job,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub by: By,
    pub period: Period,
    /// A run must match every list that is not empty.
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub pis: Vec<String>,
    pub top: Option<usize>,
}

/// By keys and, for rows that stay apart whatever their keys, a number. A family's row has more cells.
type Groups = BTreeMap<(Vec<String>, usize), (Sums, Vec<Cell>)>;

pub fn table(
    snapshot: &Snapshot,
    db: &Connection,
    clusters: &[Cluster],
    people: &People,
    query: &Query,
    now: Timestamp,
) -> Result<Table> {
    let among = |names: &[String], name: &str| names.is_empty() || names.iter().any(|own| own == name);
    let survey = Survey {
        snapshot,
        db,
        period: query.period,
        now,
        sort: &|job: &Record, _| {
            let text = |field| job.text(field).unwrap_or_default();
            let tag = if query.by == By::Job { text(Field::JobId) } else { "" };
            (among(&query.users, text(Field::User)) && among(&query.accounts, text(Field::Account))).then_some(tag)
        },
    };
    let mut groups = Groups::new();
    for cluster in clusters {
        for family in survey.families(cluster)? {
            let pi =
                people.payer(&family.account, &family.user, snapshot.zone().date(family.sums.latest.end)).to_owned();
            if !among(&query.pis, &pi) {
                continue;
            }
            let more = if query.by == By::Family { of_family(&family, cluster) } else { Vec::new() };
            let (apart, Family { user, account, name, tag, sums, .. }) = (groups.len(), family);
            let mut add = |keys: Vec<String>, apart: usize, sums: Sums| {
                groups.entry((keys, apart)).or_insert((Sums::default(), more.clone())).0.absorb(sums)
            };
            match query.by {
                By::User => add(vec![user], 0, sums),
                By::Account => add(vec![account], 0, sums),
                By::Pi => add(vec![pi], 0, sums),
                By::Family => add(vec![user, name], apart, sums),
                By::Job if sums.jobs > 0 => add(vec![tag, user, name], apart, sums),
                By::Job => {}
                By::Rule => {
                    sums.blames.into_iter().for_each(|(rule, blame)| add(vec![rule.name()], 0, Sums::of_blame(blame)))
                }
            }
        }
    }
    Ok(ranked(groups, query))
}

/// The dearest first.
fn ranked(groups: Groups, query: &Query) -> Table {
    let keys: &[&str] = match query.by {
        By::User => &["user"],
        By::Account => &["account"],
        By::Pi => &["pi"],
        By::Family => &["user", "family"],
        By::Rule => &["rule"],
        By::Job => &["job_id", "user", "family"],
    };
    let details = [
        "jobs",
        "core_equivalent_hours",
        "cpu_efficiency",
        "mem_efficiency",
        "time_efficiency",
        "gpu_efficiency",
        "rules",
    ];
    let (details, more): (&[&str], &[&str]) = match query.by {
        By::Rule => (&[], &[]),
        By::Family => (&details, &["cpus", "ask_for", "saves_core_equivalent_hours"]),
        _ => (&details, &[]),
    };
    let mut ranked: Vec<_> =
        groups.into_iter().map(|((keys, _), (sums, more))| (sums.cost(), keys, sums, more)).collect();
    ranked.sort_by(|a, b| a.0.rank(&b.0).then(b.2.blames.len().cmp(&a.2.blames.len())));
    let row = |(cost, keys, sums, more): (Cost, Vec<String>, Sums, Vec<Cell>)| {
        let rules: Vec<String> = sums.ranked_blames().iter().map(|blame| blame.finding.rule.name()).collect();
        let [cpu, memory, time, gpu] = sums.efficiency.map(|ratio| ratio.value());
        let figures =
            row![sums.jobs, sums.core_hours, cpu, memory, time, gpu, rules.join(",")].into_iter().take(details.len());
        let blamed = Cell::from(sums.blames.values().map(|blame| blame.jobs).sum::<u64>());
        keys.into_iter().map(Cell::from).chain(cost.cells()).chain([blamed]).chain(figures).chain(more).collect()
    };
    let rows = ranked.into_iter().take(query.top.unwrap_or(usize::MAX)).map(row).collect();
    Table { rows, ..Table::new([keys, &Cost::COLUMNS, &["wasteful_jobs"], details, more].concat()) }
}

fn of_family(family: &Family, cluster: &Cluster) -> Vec<Cell> {
    let case = &family.sums.latest;
    let of_blame = family
        .sums
        .ranked_blames()
        .first()
        .map(|blame| advice::explain(blame, &family.needs).lines)
        .filter(|lines| !lines.is_empty());
    let lines = of_blame.unwrap_or_else(|| advice::lines(case, advice::size_for(case, &family.needs)));
    let line = Some(lines.join(" ").replace(" #SBATCH", "")).filter(|line| !line.is_empty());
    row![case.asked.cpus, line, advice::saving(family, cluster)]
}
