//! Each account's yearly target in core-years and RGU-years.

use rusqlite::params;
use rust_decimal::prelude::ToPrimitive;

use super::sheet::{Headings, Row, Sheet, Upload};
use crate::db::{self, Connection};
use crate::model::Result;

const HEADINGS: Headings = &[&["account"], &["year", "award year"], &["core_years"], &["rgu_years"]];

#[derive(Clone, Debug, PartialEq)]
pub struct Award {
    pub account: String,
    /// The year in which the award year starts.
    pub year: i32,
    pub core_years: Option<f64>,
    pub rgu_years: Option<f64>,
}

fn award(row: &Row) -> Result<Award, String> {
    let amount = |column| match row.number(column)?.and_then(|number| number.to_f64()) {
        Some(..0.0) => Err(format!("{column} is below zero; correct it")),
        amount => Ok(amount),
    };
    Ok(Award {
        account: row.get("account").ok_or("account is empty; fill it in, or remove the row")?.to_owned(),
        year: row
            .number("year")
            .ok()
            .flatten()
            .filter(|year| year.is_integer())
            .and_then(|year| year.to_i32())
            .filter(|year| (1970..3000).contains(year))
            .ok_or("year is not one like 2026; give the year in which the award starts")?,
        core_years: amount("core_years")?,
        rgu_years: amount("rgu_years")?,
    })
}

pub fn read(upload: &Upload) -> Result<Vec<Award>> {
    let mut sheet = Sheet::read(upload, HEADINGS)?;
    let mut awards = std::collections::BTreeMap::new();
    for row in std::mem::take(&mut sheet.rows) {
        match award(&row).map(|award| awards.insert((award.account.clone(), award.year), award)) {
            Ok(None) => {}
            Ok(Some(_)) => sheet.refuse(row.line, "an earlier row has the same account and year; keep one"),
            Err(problem) => sheet.refuse(row.line, problem),
        }
    }
    sheet.finish().map(|()| awards.into_values().collect())
}

pub fn put(db: &Connection, cluster: &str, award: &Award) -> Result<()> {
    db.execute(
        "INSERT OR REPLACE INTO awards VALUES (?, ?, ?, ?, ?)",
        params![cluster, award.account, award.year, award.core_years, award.rgu_years],
    )?;
    Ok(())
}

pub fn all(db: &Connection, cluster: &str) -> Result<Vec<Award>> {
    db::rows(
        db,
        "SELECT account, year, core_years, rgu_years FROM awards WHERE cluster = ? ORDER BY year, account",
        [cluster],
        |row| Ok(Award { account: row.get(0)?, year: row.get(1)?, core_years: row.get(2)?, rgu_years: row.get(3)? }),
    )
}
