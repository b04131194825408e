//! The first sheet of an xlsx workbook, as CSV.

use std::io::{Read, Seek};

use calamine::{Data, Reader, Xlsx};

use crate::model::{Error, Result};

const MAX_ROWS: u32 = 1_000_000;
const MAX_COLUMNS: u32 = 200;
const MAX_BYTES: usize = 64 << 20;

/// Each row is on the line of its number, so that messages name the row that the spreadsheet shows.
pub fn to_csv(file: impl Read + Seek) -> Result<String> {
    let unreadable = |error: calamine::XlsxError| {
        Error::input(format!("the workbook cannot be read: {error}"), "save it again as xlsx, or as CSV UTF-8")
    };
    let mut workbook = Xlsx::new(file).map_err(unreadable)?;
    let first = workbook.sheet_names().into_iter().next().unwrap_or_default();
    let mut cells = workbook.worksheet_cells_reader(&first).map_err(unreadable)?;
    let (mut csv, mut at, mut percentages) = (String::new(), (0, 0), std::collections::BTreeSet::new());
    while let Some(cell) = cells.next_cell().map_err(unreadable)? {
        let is_percentage = |column: u32| percentages.contains(&column);
        let text = match Data::from(cell.get_value().clone()) {
            Data::Empty => continue,
            Data::DateTime(time) => time.as_datetime().map(|time| time.date().to_string()).unwrap_or_default(),
            // A cell that shows 50 % holds 0.5.
            Data::Float(number) if is_percentage(cell.get_position().1) && number <= 1.0 => {
                format!("{}%", (number * 1e9).round() / 1e7)
            }
            Data::Float(number) => ((number * 1e9).round() / 1e9).to_string(),
            other => other.to_string(),
        };
        let (row, column) = cell.get_position();
        percentages.extend(super::roster::is_percentage(&text).then_some(column));
        if row > MAX_ROWS || column > MAX_COLUMNS || csv.len() > MAX_BYTES {
            return Err(Error::input(
                format!("the sheet has over {MAX_ROWS} rows, {MAX_COLUMNS} columns or 64 MiB of text"),
                "remove the cells that do not belong",
            ));
        }
        let from_column = if row > at.0 { 0 } else { at.1 };
        csv.extend([
            "\n".repeat(row.saturating_sub(at.0) as usize),
            ",".repeat(column.saturating_sub(from_column) as usize),
        ]);
        csv.extend(["\"", &text.replace('"', "\"\"").replace(['\r', '\n'], " "), "\""]);
        at = (row, column);
    }
    Ok(csv + "\n")
}
