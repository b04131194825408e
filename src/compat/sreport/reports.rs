//! The five reports.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::page::{Column, Page, Value};
use crate::app::{Reply, Report};
use crate::model::units::digits;
use crate::model::{Error, Field, Result, Summary, hostlist, tres};
use crate::site::accounts::ROOT;
use crate::store::filter::Test;
use crate::usage::by_association::Used;
use crate::usage::sizes::{Query, Rows, Sizes};
use crate::usage::utilization::Utilization;

const CLUSTER: Column = Column(&["Cluster"], "Cluster", Some(9));
const TRES_NAME: Column = Column(&["TresName"], "TRES Name", Some(14));
const TRES_COUNT: Column = Column(&["TresCount", "CpuCount", "Count"], "TRES Count", Some(10));
const DEFAULT_GROUPING: [i64; 4] = [50, 250, 500, 1_000];

fn totals(page: &Page<'_>, cluster: &str, tres: Vec<String>) -> Result<Vec<Utilization>> {
    page.ask(cluster, Report::Utilization { tres }, |reply| {
        if let Reply::Utilization(totals) = reply { Some(totals) } else { None }
    })
}

pub fn utilization(page: &mut Page<'_>) -> Result<()> {
    let mut rows = Vec::new();
    for cluster in &page.clusters {
        for total in totals(page, cluster, page.tres_or_cpus())? {
            let parts =
                [total.allocated, total.down, total.idle, total.over_committed, total.planned, total.planned_down]
                    .map(|seconds| Value::Time(seconds, total.reported));
            let reported = Value::Time(total.reported, total.count.saturating_mul(page.period.length().0));
            rows.push(
                [cluster.into(), total.tres.into(), total.count.to_string().into()]
                    .into_iter()
                    .chain(parts)
                    .chain([reported])
                    .collect(),
            );
        }
    }
    let columns = [
        CLUSTER,
        TRES_NAME,
        TRES_COUNT,
        Column(&["Allocated"], "Allocated", None),
        Column(&["Down"], "Down", None),
        Column(&["Idle"], "Idle", None),
        Column(&["OverCommitted", "OverCommited"], "Over Comm", None),
        Column(&["Planned", "Reserved"], "Planned", None),
        Column(&["PlannedDown", "PLNDDown"], "PLND Down", None),
        Column(&["Reported"], "Reported", None),
    ];
    page.title("Cluster Utilization", false, &[page.usage_line()]);
    page.table(&columns, "Cluster,TresName,Allocated,Down,PlannedDown,Idle,Planned,Reported", &rows)
}

/// Full names from this machine's own user list, read once rather than asked for a thousand times.
fn proper_names() -> HashMap<String, String> {
    let list = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry =
        |line: &str| Some((line.split(':').next()?.to_owned(), line.split(':').nth(4)?.split(',').next()?.to_owned()));
    list.lines().filter_map(entry).collect()
}

/// A table of usage. `arrange` picks and orders each cluster's rows.
fn usage_table(
    page: &mut Page<'_>,
    title: &str,
    usual: &str,
    arrange: impl Fn(&Page<'_>, Vec<Used>) -> Result<Vec<Used>>,
) -> Result<()> {
    let (names, is_tree, mut rows) =
        (proper_names(), page.conditions.get("tree").is_some() && usual.contains("Accounts,Login"), Vec::new());
    let needs_totals = page.time_format.has_percent || !page.conditions.list("format").is_empty();
    for cluster in &page.clusters {
        let asked = page.tres.clone().unwrap_or_else(|| [tres::CPU, tres::ENERGY].map(str::to_owned).into());
        let (tres, used) = page.ask(cluster, Report::ByAssociation { tres: asked }, |reply| {
            if let Reply::Used { tres, rows } = reply { Some((tres, rows)) } else { None }
        })?;
        let totals = if needs_totals { totals(page, cluster, tres.clone())? } else { Vec::new() };
        let time = |used: &Used, index: usize| {
            Value::Time(
                used.seconds.get(index).copied().unwrap_or(0),
                totals.get(index).map_or(0, |total| total.reported),
            )
        };
        for used in arrange(page, used)? {
            for (index, name) in tres.iter().enumerate().take(page.tres.as_ref().map_or(1, |_| usize::MAX)) {
                let account = format!("{:indent$}{}", "", used.account, indent = if is_tree { used.depth } else { 0 });
                let (proper, count) = (
                    names.get(&used.user).cloned().unwrap_or_default(),
                    totals.get(index).map_or(0, |total| total.count),
                );
                let energy = time(&used, tres.iter().position(|name| name == tres::ENERGY).unwrap_or(usize::MAX));
                rows.push(vec![
                    cluster.into(),
                    account.into(),
                    (&used.user).into(),
                    proper.into(),
                    name.into(),
                    count.to_string().into(),
                    time(&used, index),
                    energy,
                ]);
            }
        }
    }
    let columns = [
        CLUSTER,
        Column(&["Accounts"], "Account", Some(if is_tree { -20 } else { 15 })),
        Column(&["Login"], "Login", Some(9)),
        Column(&["Proper"], "Proper Name", Some(15)),
        TRES_NAME,
        TRES_COUNT,
        Column(&["Used"], "Used", None),
        Column(&["Energy"], "Energy", None),
    ];
    page.title(title, true, &[page.usage_line()]);
    page.table(&columns, usual, &rows)
}

fn is_among(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

pub fn accounts_by_user(page: &mut Page<'_>) -> Result<()> {
    usage_table(
        page,
        "Cluster/Account/User Utilization",
        "Cluster,Accounts,Login,Proper,TresName,Used,Energy",
        |page, mut rows| {
            let (accounts, users) = (page.conditions.list("accounts"), page.conditions.list("users"));
            // A named account brings in all below it, and is indented as if it were the root.
            let mut top = None;
            rows.retain_mut(|used| {
                top = top
                    .filter(|top| used.depth > *top)
                    .or((used.user.is_empty() && is_among(&accounts, &used.account)).then_some(used.depth));
                used.depth -= if users.is_empty() { top.unwrap_or(0) } else { used.depth };
                top.is_some() && is_among(&users, &used.user)
            });
            Ok(rows)
        },
    )
}

/// Users' rows, heaviest first. With `group`, a user's accounts share one row.
fn ranked(page: &Page<'_>, mut rows: Vec<Used>) -> Vec<Used> {
    let (accounts, users) = (page.conditions.list("accounts"), page.conditions.list("users"));
    rows.retain(|used| !used.user.is_empty() && is_among(&accounts, &used.account) && is_among(&users, &used.user));
    rows.sort_by(|a, b| (&a.user, &a.account).cmp(&(&b.user, &b.account)));
    rows.dedup_by(|later, earlier| {
        let joins = later.user == earlier.user && page.conditions.get("group").is_some();
        if joins {
            earlier.account.extend([", ", &later.account]);
            earlier.seconds.absorb(std::mem::take(&mut later.seconds));
        }
        joins
    });
    rows.sort_by_key(|used| std::cmp::Reverse(used.seconds.first().copied().filter(|_| !page.by_name)));
    rows
}

const BY_USER: &str = "Cluster,Login,Proper,Accounts,TresName,Used,Energy";

pub fn users_by_account(page: &mut Page<'_>) -> Result<()> {
    usage_table(page, "Cluster/User/Account Utilization", BY_USER, |page, rows| Ok(ranked(page, rows)))
}

fn number(name: &str, text: &str) -> Result<i64> {
    digits(text).ok_or_else(|| Error::Worded(format!(" Invalid value for {name} ({text})")))
}

pub fn top_users(page: &mut Page<'_>) -> Result<()> {
    let count = number("topcount", page.conditions.get("topcount").unwrap_or("10"))?;
    usage_table(page, &format!("Top {count} Users"), BY_USER, |page, rows| {
        Ok(ranked(page, rows).into_iter().take(count as usize).collect())
    })
}

fn size_query(page: &Page<'_>) -> Result<Query> {
    let (conditions, accounts) = (&page.conditions, page.conditions.list("accounts"));
    let or_root = if accounts.is_empty() { vec![ROOT.to_owned()] } else { accounts.clone() };
    let rows = match (conditions.get("flatview"), conditions.get("acctasparent")) {
        (Some(_), _) => Rows::Flat(accounts),
        (_, Some(_)) => Rows::Below(or_root),
        _ => Rows::Named(or_root),
    };
    let by_name: [(&str, &[Field]); 4] = [
        ("users", &[Field::User, Field::Uid]),
        ("gid", &[Field::Group, Field::Gid]),
        ("partitions", &[Field::Partition]),
        ("wckeys", &[Field::Wckey]),
    ];
    let mut tests: Vec<Test> = by_name
        .into_iter()
        .filter(|(name, _)| conditions.get(name).is_some())
        .map(|(name, fields)| Test::OneOf(fields.to_vec(), conditions.list(name)))
        .collect();
    tests.extend(
        conditions.get("nodes").map(|list| Test::RanOn(hostlist::expand(list).into_iter().flatten().collect())),
    );
    match <[String; 1]>::try_from(page.tres_or_cpus()) {
        Ok([tres]) if tres != "all" => Ok(Query { tres, rows, tests }),
        _ => Err(Error::Worded("sreport: fatal: Job report only support a single --tres type.".to_owned())),
    }
}

/// Each column's heading, and the sizes that it takes in.
fn size_groups(page: &Page<'_>, clusters: &[(String, Sizes)]) -> Result<Vec<(String, Range<i64>)>> {
    let (grouping, unit) = (page.conditions.list("grouping"), if page.tres.is_some() { "TRES" } else { "CPUs" });
    if grouping.iter().any(|word| word.eq_ignore_ascii_case("individual")) {
        let accounts = clusters.iter().flat_map(|(_, accounts)| accounts.values());
        let sizes: BTreeSet<i64> = accounts.flat_map(BTreeMap::keys).copied().collect();
        return Ok(sizes.into_iter().map(|size| (format!("{size} {unit}"), size..size.saturating_add(1))).collect());
    }
    let given: Vec<i64> = grouping.iter().map(|size| number("grouping", size)).collect::<Result<_>>()?;
    let ends = if given.is_empty() { &DEFAULT_GROUPING[..] } else { &given };
    let group = |(&from, &to): (&i64, &i64)| match to {
        i64::MAX => (format!(">= {from} {unit}"), from..to),
        _ => (format!("{from}-{} {unit}", to - 1), from..to),
    };
    Ok([&0].into_iter().chain(ends).zip(ends.iter().chain([&i64::MAX])).map(group).collect())
}

pub fn job_sizes(page: &mut Page<'_>) -> Result<()> {
    let (query, counts_jobs) = (size_query(page)?, page.conditions.get("printjobcount").is_some());
    let pick = |reply| if let Reply::Sizes(sizes) = reply { Some(sizes) } else { None };
    let ask = |cluster: &String| Ok((cluster.clone(), page.ask(cluster, Report::Sizes(query.clone()), pick)?));
    let clusters: Vec<_> = page.clusters.iter().map(ask).collect::<Result<_>>()?;
    let groups = size_groups(page, &clusters)?;
    let units = if counts_jobs {
        "Units are in number of jobs ran".to_owned()
    } else {
        format!("Time reported in {}", page.time_format.describe(""))
    };
    page.title(
        "Job Sizes",
        true,
        &page.tres.iter().map(|_| format!("TRES type is {}", query.tres)).chain([units]).collect::<Vec<_>>(),
    );
    let width = if page.time_format.has_both() { 20 } else { 13 };
    let named = [CLUSTER, Column(&["Accounts"], "Account", Some(9))];
    let named = page
        .pick(&named, "Cluster,Accounts", &[])?
        .into_iter()
        .map(|(index, width)| (index, (named[index].1, width)))
        .collect::<Vec<_>>();
    page.layout.header(
        named
            .iter()
            .map(|(_, column)| *column)
            .chain(groups.iter().map(|(heading, _)| (heading.as_str(), width)))
            .chain([("% of cluster", 12)]),
    );
    for (cluster, accounts) in &clusters {
        let amount = |sizes: &BTreeMap<i64, [i64; 2]>, range: &Range<i64>| {
            sizes
                .iter()
                .filter(|(size, _)| range.contains(size))
                .fold(0_i64, |sum, (_, amounts)| sum.saturating_add(amounts[usize::from(!counts_jobs)]))
        };
        let everything = accounts.values().fold(0_i64, |sum, sizes| sum.saturating_add(amount(sizes, &(0..i64::MAX))));
        for (account, sizes) in accounts {
            let own = amount(sizes, &(0..i64::MAX));
            named.iter().for_each(|(index, _)| page.cell(&[cluster, account][*index].into()));
            for (_, range) in &groups {
                page.cell(&if counts_jobs {
                    amount(sizes, range).to_string().into()
                } else {
                    Value::Time(amount(sizes, range), own)
                });
            }
            page.cell(&format!("{:.2}%", 100.0 * own as f64 / everything as f64).into());
        }
    }
    Ok(())
}
