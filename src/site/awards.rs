//! Dated allocations of cores, GPUs and storage.

use std::collections::BTreeMap;

use chrono::{Months, NaiveDate};
use rusqlite::params;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::accounts::bare_name;
use super::sheet::{self, DateOrder, Headings, Row, Sheet, Upload, agree};
use crate::db::{self, Connection};
use crate::model::{Period, Result, Zone};

const HEADINGS: Headings = &[
    &["account", "group_name", "group", "project"],
    &["cluster", "cluster_name"],
    &["year", "award year"],
    &["start", "from", "start date"],
    &["end", "until", "to", "end date"],
    &["core_years", "core_year", "cpu_years", "cpu_year"],
    &["rgu_years", "rgu_year"],
    &["gpu_years", "gpu_year"],
    &["storage", "project_size", "project storage"],
    &["files", "project_inodes", "inodes"],
    &["nearline", "nearline_size"],
    &["hard", "hard budget"],
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Award {
    pub cluster: String,
    pub account: String,
    pub start: NaiveDate,
    /// The first day after it.
    pub end: NaiveDate,
    pub core_years: Option<f64>,
    pub rgu_years: Option<f64>,
    pub gpu_years: Option<f64>,
    pub storage_bytes: Option<i64>,
    pub files: Option<i64>,
    pub nearline_bytes: Option<i64>,
    /// Whether it is a budget rather than a target, if the site's rule does not decide.
    pub hard: Option<bool>,
}

impl Award {
    pub fn period(&self, zone: Zone) -> Period {
        Period { start: zone.midnight(self.start), end: zone.midnight(self.end) }
    }

    pub fn is_hard(&self, rules: &super::finance::AwardRules) -> bool {
        self.hard.unwrap_or(rules.hard)
    }

    pub fn years(&self) -> f64 {
        (self.end - self.start).num_days() as f64 / 365.0
    }

    /// An award to `rrg-a` also covers `rrg-a_cpu` and `rrg-a_gpu`.
    pub fn covers(&self, account: &str) -> bool {
        self.account == account || self.account == bare_name(account)
    }
}

/// What a file's rows leave to the site.
pub struct Defaults<'a> {
    /// For rows that name none. It fails if there are several.
    pub cluster: &'a dyn Fn() -> Result<String>,
    pub first_month: u32,
    pub date_order: Option<DateOrder>,
}

/// Rows for one account and start, such as one for cores and one for storage, make one award.
fn add_row(
    awards: &mut BTreeMap<(String, String, NaiveDate), Award>,
    row: &Row,
    cluster: &str,
    defaults: &Defaults<'_>,
) -> Result<(), String> {
    let amount = |column| match row.number(column)?.and_then(|number| number.to_f64()) {
        Some(..0.0 | 1e15..) => Err(format!("{column} is below zero or too large; correct it")),
        amount => Ok(amount),
    };
    let size = |column: &str| {
        let has_unit = |cell: &&str| cell.ends_with(char::is_alphabetic) || *cell == "0";
        row.get(column)
            .map(|cell| {
                Some(cell)
                    .filter(has_unit)
                    .and_then(|cell| sheet::size(cell, 1))
                    .ok_or_else(|| format!("{column} is {cell:?}; write a size like 50TB"))
            })
            .transpose()
    };
    let account = row.get("account").ok_or("account is empty; fill it in, or remove the row")?;
    if account.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
        return Err(format!("account is {account:?}; write its name as Slurm has it"));
    }
    let of_year = row.get("year").and_then(|year| {
        NaiveDate::from_ymd_opt(
            year.get(..4)?.parse().ok().filter(|year| (1970..3000).contains(year))?,
            defaults.first_month,
            1,
        )
    });
    let start = row
        .date("start", defaults.date_order)?
        .or(of_year)
        .ok_or("there is no start; give a date in `start`, or a year like 2026 in `year`")?;
    let year_later = start.checked_add_months(Months::new(12));
    // People write the end of an award as 1 April or as 31 March.
    let end = row
        .date("end", defaults.date_order)?
        .map(|end| end.succ_opt().filter(|next| chrono::Datelike::day(next) == 1).unwrap_or(end));
    let end = end.or(year_later).filter(|end| *end > start).ok_or("end is not after start; correct one of them")?;
    let fresh = || Award { cluster: cluster.to_owned(), account: account.to_owned(), start, end, ..Award::default() };
    let award = awards.entry((cluster.to_owned(), account.to_owned(), start)).or_insert_with(fresh);
    agree(&mut Some(award.end), Some(end), "end")?;
    agree(&mut award.core_years, amount("core_years")?, "core_years")?;
    agree(&mut award.rgu_years, amount("rgu_years")?, "rgu_years")?;
    agree(&mut award.gpu_years, amount("gpu_years")?, "gpu_years")?;
    agree(&mut award.files, amount("files")?.map(|files| files as i64), "files")?;
    agree(&mut award.storage_bytes, size("storage")?, "storage")?;
    agree(&mut award.nearline_bytes, size("nearline")?, "nearline")?;
    agree(&mut award.hard, row.yes_or_no("hard")?, "hard")
}

/// The awards, and the headings of the columns that were not read.
pub fn read(upload: &Upload, defaults: &Defaults<'_>) -> Result<(Vec<Award>, Vec<String>)> {
    let mut sheet = Sheet::read(upload, HEADINGS)?;
    let defaults =
        Defaults { date_order: defaults.date_order.or_else(|| sheet.date_order(&["start", "end"])), ..*defaults };
    let usual_cluster = sheet
        .rows
        .iter()
        .any(|row| row.get("cluster").is_none())
        .then(defaults.cluster)
        .transpose()?
        .unwrap_or_default();
    let mut awards = BTreeMap::new();
    for row in std::mem::take(&mut sheet.rows) {
        add_row(&mut awards, &row, row.get("cluster").unwrap_or(&usual_cluster), &defaults)
            .unwrap_or_else(|problem| sheet.refuse(row.line, problem));
    }
    let ignored = std::mem::take(&mut sheet.ignored);
    sheet.finish().map(|()| (awards.into_values().collect(), ignored))
}

pub fn put(db: &Connection, award: &Award) -> Result<()> {
    let row = params![award.cluster, award.account, award.start.to_string(), serde_json::to_string(award)?];
    Ok(db.prepare_cached("INSERT OR REPLACE INTO awards VALUES (?, ?, ?, ?)")?.execute(row).map(drop)?)
}

pub fn all(db: &Connection) -> Result<Vec<Award>> {
    let rows =
        db::rows(db, "SELECT details FROM awards ORDER BY cluster, start, account", [], |row| row.get::<_, String>(0))?;
    rows.iter().map(|details| Ok(serde_json::from_str(details)?)).collect()
}
