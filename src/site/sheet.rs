//! Tables that people keep in spreadsheets and save as CSV.

use chrono::{Days, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::model::{Error, Result};

/// A title and notes may stand above the header.
const ROWS_BEFORE_HEADER: usize = 20;
const MAX_LISTED_PROBLEMS: usize = 20;

/// Each column's name, then other headings that mean it. The first column must be there.
pub type Headings = &'static [&'static [&'static str]];

/// Lower-case letters and digits alone, so that spellings compare equal.
pub fn plain(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum DateOrder {
    /// 03/04/2026 is 3 April
    Dmy,
    /// 03/04/2026 is 4 March
    Mdy,
}

/// A file as a client read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub name: String,
    pub text: String,
    /// The headings of a file that has none.
    pub columns: Vec<String>,
}

impl Upload {
    pub fn new(name: &str, text: String) -> Self {
        Self { name: name.to_owned(), text, columns: Vec::new() }
    }
}

/// Fills a blank, and refuses a second value that differs.
pub fn agree<T: PartialEq>(known: &mut Option<T>, value: Option<T>, column: &str) -> Result<(), String> {
    if known.is_some() && value.is_some() && *known != value {
        return Err(format!(
            "{column} differs from an earlier row for the same name; make them agree, or give each row its own date"
        ));
    }
    *known = known.take().or(value);
    Ok(())
}

/// Such as `50TB`, `1.5 GiB` or `200k`, in steps of 1,024. A bare number counts `bare` bytes.
pub fn size(text: &str, bare: i64) -> Option<i64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_lowercase();
    let factor = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" if unit.is_empty() => bare,
        letter => 1 << (10 * ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == letter)?),
    };
    let bytes = digits.trim().parse::<f64>().ok()? * factor as f64;
    (0.0..9e18).contains(&bytes).then(|| bytes.round() as i64)
}

pub struct Row {
    pub line: u64,
    cells: Vec<(&'static str, String)>,
}

impl Row {
    /// The cell, unless it is empty or says that there is nothing.
    pub fn get(&self, column: &str) -> Option<&str> {
        let cell = self.cells.iter().find(|(name, _)| *name == column).map(|(_, cell)| cell.as_str());
        cell.filter(|cell| !["", "-", "–", "—", "n/a", "#n/a", "null", "none"].contains(&cell.to_lowercase().as_str()))
    }

    pub fn date(&self, column: &str, order: Option<DateOrder>) -> Result<Option<NaiveDate>, String> {
        self.get(column).map(|cell| date(cell, order).map_err(|why| format!("{column} is {cell:?}, {why}"))).transpose()
    }

    pub fn yes_or_no(&self, column: &str) -> Result<Option<bool>, String> {
        let read = |cell: &str| match plain(cell).as_str() {
            "yes" | "y" | "true" | "x" | "1" | "10" | "approved" => Ok(true),
            "no" | "n" | "false" | "0" | "00" | "pending" => Ok(false),
            _ => Err(format!("{column} is {cell:?}; write yes or no")),
        };
        self.get(column).map(read).transpose()
    }

    /// With either decimal mark. `1,234` could be either, so it is refused.
    pub fn number(&self, column: &str) -> Result<Option<rust_decimal::Decimal>, String> {
        let Some(cell) = self.get(column) else { return Ok(None) };
        let digits = cell.trim_end_matches('%').replace([' ', '\u{a0}', '\u{202f}'], "");
        let in_thousands = digits.matches(',').count() > 1
            && digits.split(',').skip(1).all(|group| group.split('.').next().is_some_and(|group| group.len() == 3));
        let digits = if in_thousands { digits.replace(',', "") } else { digits };
        let grouped = digits.split_once(',').is_some_and(|(whole, rest)| rest.len() == 3 && whole != "0");
        let number = digits
            .replace(',', ".")
            .parse()
            .or_else(|_| rust_decimal::Decimal::from_scientific(&digits))
            .ok()
            .filter(|_| !grouped);
        number
            .map(Some)
            .ok_or_else(|| format!("{column} is {cell:?}; write a number like 1234.5, with no thousands separator"))
    }
}

pub struct Sheet {
    name: String,
    pub rows: Vec<Row>,
    /// The heading of the column that must be there, as [`plain`] leaves it.
    pub first_heading: String,
    /// Headings that name no column we know.
    pub ignored: Vec<String>,
    problems: Vec<String>,
}

impl Sheet {
    pub fn read(upload: &Upload, headings: Headings) -> Result<Self> {
        let records = |delimiter: u8| {
            csv::ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .delimiter(delimiter)
                .from_reader(upload.text.as_bytes())
                .into_records()
                .flatten()
        };
        let spellings: Vec<(String, &str)> =
            headings.iter().flat_map(|names| names.iter().map(|name| (plain(name), names[0]))).collect();
        let column_of = |heading: &str| {
            let heading = plain(heading);
            spellings.iter().find(|(spelling, _)| *spelling == heading).map(|(_, column)| *column)
        };
        let headers = b",;\t|".iter().flat_map(|delimiter| {
            records(*delimiter)
                .take(ROWS_BEFORE_HEADER)
                .enumerate()
                .map(move |(index, record)| (*delimiter, index, record))
        });
        let known = |record: &csv::StringRecord| record.iter().filter_map(column_of).collect::<Vec<_>>();
        let best = headers
            .filter(|(_, _, record)| known(record).contains(&headings[0][0]))
            .min_by_key(|(_, index, record)| (std::cmp::Reverse(known(record).len()), *index));
        let given = || {
            let width = |delimiter: &u8| records(*delimiter).next().map_or(0, |record| record.len());
            let header = csv::StringRecord::from(upload.columns.clone());
            Some((b"|\t;,".iter().copied().max_by_key(width)?, 0, header))
                .filter(|(.., header)| known(header).contains(&headings[0][0]))
        };
        let best = if upload.columns.is_empty() {
            best.map(|(delimiter, index, header)| (delimiter, index + 1, header))
        } else {
            given()
        };
        let Some((delimiter, first_row, header)) = best else {
            let names: Vec<&str> = headings.iter().map(|names| names[0]).collect();
            return Err(Error::input(
                format!("{}: no header has a column named {}", upload.name, names[0]),
                format!("put a header above the rows, with any of {}", names.join(",")),
            ));
        };
        let columns: Vec<Option<&'static str>> = header.iter().map(column_of).collect();
        let ignored = header
            .iter()
            .filter(|heading| !heading.trim().is_empty() && column_of(heading).is_none())
            .map(str::to_owned)
            .collect();
        let first_heading =
            header.iter().find(|heading| column_of(heading) == Some(headings[0][0])).map(plain).unwrap_or_default();
        let mut sheet =
            Self { first_heading, name: upload.name.clone(), rows: Vec::new(), ignored, problems: Vec::new() };
        // A record's position is where the one before it ended, which is above any blank lines.
        let line_of = |record: &csv::StringRecord| {
            record.position().map_or(0, |position| {
                let blanks = upload.text.as_bytes().iter().skip(position.byte() as usize);
                let blanks = blanks.take_while(|byte| b"\r\n".contains(byte));
                position.line() + blanks.filter(|byte| **byte == b'\n').count() as u64
            })
        };
        if let Some(twice) =
            columns.iter().enumerate().find_map(|(index, column)| column.filter(|_| columns[..index].contains(column)))
        {
            sheet.refuse(line_of(&header), format!("two columns mean {twice}; remove or rename one"));
        }
        for record in records(delimiter)
            .skip(first_row)
            .filter(|record| record.iter().any(|cell| !cell.trim().is_empty()) && *record != header)
        {
            if record.iter().skip(columns.len()).any(|cell| !cell.trim().is_empty()) {
                sheet.refuse(
                    line_of(&record),
                    "the row has more cells than the header; put quotes around a value that holds the separator",
                );
            }
            let cells = columns.iter().zip(&record).filter_map(|(column, cell)| {
                Some(((*column)?, cell.trim().trim_start_matches('\'').trim_matches('"').to_owned()))
            });
            let row = Row { line: line_of(&record), cells: cells.collect() };
            let is_total =
                row.get(headings[0][0]).is_some_and(|name| ["Total", "TOTAL", "Totals", "Total:"].contains(&name));
            sheet.rows.extend((!is_total).then_some(row));
        }
        Ok(sheet)
    }

    pub fn refuse(&mut self, line: u64, problem: impl std::fmt::Display) {
        self.problems.push(format!("{}:{line}: {problem}", self.name));
    }

    /// Fails with all the problems at once, so that one round of corrections is enough.
    pub fn finish(mut self) -> Result<()> {
        let more = self.problems.len().saturating_sub(MAX_LISTED_PROBLEMS);
        self.problems.truncate(MAX_LISTED_PROBLEMS);
        self.problems.extend((more > 0).then(|| format!("and {more} more")));
        if self.problems.is_empty() {
            Ok(())
        } else {
            Err(Error::input(self.problems.join("\n"), "correct the file and load it again; nothing was changed"))
        }
    }

    /// The order that the file's own dates prove, if some can be read only one way and none only the other.
    pub fn date_order(&self, columns: &[&str]) -> Option<DateOrder> {
        let cells = || self.rows.iter().flat_map(|row| columns.iter().filter_map(|column| row.get(column)));
        let proves =
            |order, other| cells().any(|cell| date(cell, Some(order)).is_ok() && date(cell, Some(other)).is_err());
        match (proves(DateOrder::Dmy, DateOrder::Mdy), proves(DateOrder::Mdy, DateOrder::Dmy)) {
            (true, false) => Some(DateOrder::Dmy),
            (false, true) => Some(DateOrder::Mdy),
            _ => None,
        }
    }
}

/// The error says what is wrong with the text, and the remedy.
pub fn date(text: &str, order: Option<DateOrder>) -> Result<NaiveDate, &'static str> {
    let parse = |formats: &[&str]| {
        let whole_date = |(date, rest): (NaiveDate, &str)| {
            Some(date).filter(|date| {
                (1901..=9999).contains(&chrono::Datelike::year(date))
                    && (rest.is_empty() || rest.starts_with([' ', 'T']) && rest.contains(':'))
            })
        };
        formats.iter().find_map(|format| NaiveDate::parse_and_remainder(text, format).ok().and_then(whole_date))
    };
    let plain = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d.%m.%y",
        "%d %B %Y",
        "%d-%B-%Y",
        "%d-%B-%y",
        "%B %d, %Y",
        "%B %d %Y",
        "%A, %B %d, %Y",
        "%d%B%Y",
        "%Y%m%d",
    ];
    // A spreadsheet counts days from the end of 1899.
    let serial = || {
        NaiveDate::from_ymd_opt(1899, 12, 30)?
            .checked_add_days(Days::new(text.parse().ok().filter(|days| (20_000..80_000).contains(days))?))
    };
    let day_first = parse(&["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y"]);
    let month_first = parse(&["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"]);
    let by_order = match order {
        Some(DateOrder::Dmy) => day_first,
        Some(DateOrder::Mdy) => month_first,
        None if day_first.zip(month_first).is_some_and(|(a, b)| a != b) => {
            return Err("which could be day or month first; add --date-order dmy or --date-order mdy");
        }
        None => day_first.or(month_first),
    };
    by_order.or_else(serial).or_else(|| parse(&plain)).ok_or("not a date; write it like 2026-09-01")
}
