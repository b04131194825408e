//! Tables as text, CSV or JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::model::{Cell, Result, Table};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Table,
    Csv,
    Json,
}

/// Prints the parts of one table as they come.
pub struct Printer<W: Write> {
    pub out: W,
    format: Output,
    /// Each column's width and whether it is of numbers. Empty until the first part.
    layout: Vec<(usize, bool)>,
    rows: usize,
}

pub fn for_reading(cell: &Cell) -> Cow<'_, str> {
    match cell {
        Cell::Null => "".into(),
        Cell::Bool(value) => value.to_string().into(),
        Cell::Int(number) => number.to_string().into(),
        Cell::Float(number) => format!("{number:.*}", if number.abs() < 1.0 && *number != 0.0 { 4 } else { 2 }).into(),
        // A job's name must not move the cursor or break the row.
        Cell::Text(text) if text.contains(char::is_control) => {
            text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
        }
        Cell::Decimal(text) | Cell::Text(text) => text.into(),
    }
}

fn for_spreadsheets(cell: &Cell) -> Cow<'_, str> {
    match cell {
        Cell::Float(number) => number.to_string().into(),
        // A spreadsheet would run these as formulas.
        Cell::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}").into(),
        Cell::Text(text) => text.into(),
        other => for_reading(other),
    }
}

pub fn for_programs(cell: &Cell) -> serde_json::Value {
    match cell {
        Cell::Null => serde_json::Value::Null,
        Cell::Bool(value) => (*value).into(),
        Cell::Int(number) => (*number).into(),
        Cell::Float(number) => (*number).into(),
        Cell::Decimal(text) | Cell::Text(text) => text.as_str().into(),
    }
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, format: Output) -> Self {
        Self { out, format, layout: Vec::new(), rows: 0 }
    }

    fn aligned<'a>(&mut self, cells: impl Iterator<Item = Cow<'a, str>>) -> io::Result<()> {
        let mut line = String::new();
        for (text, (width, numeric)) in cells.zip(&self.layout) {
            let padding = " ".repeat(width.saturating_sub(text.width()));
            line.extend(if *numeric { [&padding, &*text, "  "] } else { [&*text, &padding, "  "] });
        }
        writeln!(self.out, "{}", line.trim_end())
    }

    pub fn print(&mut self, table: &Table) -> Result<()> {
        let first = self.layout.is_empty();
        if first {
            let column = |(index, name): (usize, &String)| {
                let cells = || table.rows.iter().filter_map(move |row| row.get(index));
                let width = if self.format == Output::Table {
                    cells().map(|cell| for_reading(cell).width()).fold(name.width(), usize::max)
                } else {
                    0
                };
                (width, cells().any(|cell| matches!(cell, Cell::Int(_) | Cell::Float(_) | Cell::Decimal(_))))
            };
            self.layout = table.columns.iter().enumerate().map(column).collect();
        }
        match self.format {
            Output::Table => {
                if first {
                    self.aligned(table.columns.iter().map(Into::into))?;
                }
                table.rows.iter().try_for_each(|row| self.aligned(row.iter().map(for_reading)))?;
            }
            Output::Csv => {
                let mut csv = csv::Writer::from_writer(Vec::new());
                if first {
                    csv.write_record(&table.columns).map_err(io::Error::from)?;
                }
                table
                    .rows
                    .iter()
                    .try_for_each(|row| csv.write_record(row.iter().map(|cell| for_spreadsheets(cell).into_owned())))
                    .map_err(io::Error::from)?;
                self.out.write_all(&csv.into_inner().map_err(csv::IntoInnerError::into_error)?)?;
            }
            Output::Json => {
                let names: Vec<String> = table.columns.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
                for (index, row) in table.rows.iter().enumerate() {
                    self.out.write_all(if self.rows + index == 0 { b"[\n" } else { b",\n" })?;
                    for (column, (name, cell)) in names.iter().zip(row).enumerate() {
                        write!(self.out, "{}{name}:{}", if column == 0 { '{' } else { ',' }, for_programs(cell))?;
                    }
                    self.out.write_all(b"}")?;
                }
            }
        }
        self.rows += table.rows.len();
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.format == Output::Json && !self.layout.is_empty() {
            self.out.write_all(if self.rows == 0 { b"[]\n" } else { b"\n]\n" })?;
        }
        Ok(self.out.flush()?)
    }
}

pub fn to_bytes(table: &Table, format: Output) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut printer = Printer::new(&mut bytes, format);
    printer.print(table).and_then(|()| printer.finish()).map(|()| bytes)
}
