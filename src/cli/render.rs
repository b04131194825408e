//! Printing replies.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::app::{Client, Reply, Request};
use crate::model::error::AtPath;
use crate::model::{Result, Table};
pub use crate::reports::table::Output;
use crate::reports::table::Printer;
use crate::row;

/// Writes each file that a request gives into a directory, and lists them.
pub fn files(client: &Client, request: Request, into: &Path, format: Output) -> Result<()> {
    let mut written = Table::new(["file"]);
    std::fs::create_dir_all(into).at_path(into)?;
    client.call(request, &mut |reply| {
        let Reply::File { name, bytes } = reply else { return Ok(()) };
        let path = into.join(Path::new(&name).file_name().unwrap_or_default());
        written.rows.push(row![path.display().to_string()]);
        std::fs::write(&path, bytes).at_path(&path)
    })?;
    table(&written, format)
}

pub fn table(table: &Table, format: Output) -> Result<()> {
    let mut printer = Printer::new(BufWriter::new(io::stdout().lock()), format);
    printer.print(table)?;
    printer.finish()
}

/// Sends a request, and prints its result on standard output and then its notes on standard error.
pub fn replies(client: &Client, request: Request, format: Output) -> Result<()> {
    let (mut printer, mut notes) = (Printer::new(BufWriter::new(io::stdout().lock()), format), Vec::new());
    let outcome = client.call(request, &mut |reply| match reply {
        Reply::Table(table) => printer.print(&table),
        Reply::Explanation(explanation) if format == Output::Table => {
            Ok(printer.out.write_all(explanation.text.as_bytes())?)
        }
        Reply::Explanation(explanation) => printer.print(&explanation.table),
        Reply::File { bytes, .. } => Ok(printer.out.write_all(&bytes)?),
        Reply::Note(note) => {
            notes.push(note);
            Ok(())
        }
        _ => Ok(()),
    });
    let outcome = outcome.and_then(|()| printer.finish());
    notes.iter().for_each(|note| eprintln!("{note}"));
    outcome
}
