//! Rows with a delimiter: `sacct -P`, and the same saved again as CSV or TSV.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::io::{Cursor, SeekFrom};

use super::align::{Aligner, Alignment, MAX_EXTRA_PIECES, may_hold_line_breaks};
use super::cells::Cells;
use super::layout::Slot;
use super::step_zero::StepZero;
use super::{Dump, is_noise};
use crate::ingest::sink::Sink;
use crate::model::Result;
use crate::model::sacct_column::Form;

/// The most lines that one row may spread over.
const MAX_ROW_LINES: usize = 10_000;
/// The same for a row that starts among lines that were searched in vain, so that bad lines cost little each.
const MAX_RETRIED_LINES: usize = 8;

/// Finds a one-byte delimiter eight bytes at a time, since cells are too short for a search to pay.
#[inline]
fn split<'a>(line: &'a str, delimiter: &str, pieces: &mut Vec<&'a str>) {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    pieces.clear();
    let &[byte] = delimiter.as_bytes() else { return pieces.extend(line.split(delimiter)) };
    let (words, tail) = line.as_bytes().as_chunks::<8>();
    let mut last = [!byte; 8];
    last[..tail.len()].copy_from_slice(tail);
    let mut start = 0;
    for (index, word) in words.iter().chain([&last]).enumerate() {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
        let mut matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while matches != 0 {
            let end = index * 8 + matches.trailing_zeros() as usize / 8;
            pieces.push(&line[start..end]);
            (start, matches) = (end + 1, matches & (matches - 1));
        }
    }
    pieces.push(&line[start..]);
}

struct Rows<'a> {
    dump: &'a Dump,
    delimiter: &'a str,
    /// Whether the file has been through a spreadsheet, which quotes cells. sacct never does.
    quoting: bool,
    /// Making one costs more than reading a row, so it is kept.
    csv: RefCell<Option<csv::Reader<Cursor<Vec<u8>>>>>,
    chunk: &'a str,
    /// The names that the chunk's plain rows have in each column, for settling a doubtful row.
    usual_names: OnceCell<HashSet<(usize, &'a str)>>,
}

impl<'a> Rows<'a> {
    fn new(dump: &'a Dump, delimiter: &'a str, chunk: &'a str) -> Self {
        let quoting = matches!(delimiter, "," | ";" | "\t") || delimiter.len() == 1 && dump.heading.starts_with('"');
        Self { dump, delimiter, quoting, csv: RefCell::default(), chunk, usual_names: OnceCell::new() }
    }

    fn slots(&self) -> &'a [Slot] {
        &self.dump.layout.slots
    }

    fn quoted(&self, text: &str) -> Option<csv::StringRecord> {
        let balanced = text.matches('"').count().is_multiple_of(2);
        let mut kept = self.csv.borrow_mut();
        let reader = kept.get_or_insert_with(|| {
            let mut builder = csv::ReaderBuilder::new();
            builder.has_headers(false).flexible(true).delimiter(self.delimiter.as_bytes()[0]);
            builder.from_reader(Cursor::default())
        });
        text.as_bytes().clone_into(reader.get_mut().get_mut());
        reader.seek_raw(SeekFrom::Start(0), csv::Position::new()).ok()?;
        let mut records = reader.records();
        records.next()?.ok().filter(|record| balanced && record.len() == self.slots().len() && records.next().is_none())
    }

    fn usual_names(&self) -> &HashSet<(usize, &'a str)> {
        self.usual_names.get_or_init(|| {
            let plain = self
                .chunk
                .lines()
                .map(|line| line.split(self.delimiter).collect::<Vec<_>>())
                .filter(|pieces| pieces.len() == self.slots().len());
            plain
                .flat_map(|pieces| pieces.into_iter().enumerate())
                .filter(|(index, _)| matches!(self.slots()[*index].form(), Some(Form::Word | Form::List)))
                .collect()
        })
    }

    /// Reads `text`, which may have several lines, as one row.
    #[inline]
    fn read<'t>(
        &self,
        cells: &mut Cells<'_>,
        text: &'t str,
        pieces: &mut Vec<&'t str>,
        one_line: bool,
    ) -> Result<(), String> {
        if self.quoting
            && text.contains('"')
            && let Some(record) = self.quoted(text)
        {
            return self.dump.fill(cells, record.iter());
        }
        split(text, self.delimiter, pieces);
        if one_line && pieces.len() == self.slots().len() {
            self.dump.fill(cells, pieces.iter().copied())
        } else {
            self.read_uneven(cells, pieces)
        }
    }

    fn read_uneven(&self, cells: &mut Cells<'_>, pieces: &[&str]) -> Result<(), String> {
        let slots = self.slots();
        let miscount = || {
            format!(
                "the row has {} cells for {} columns; correct it, or export these jobs again",
                pieces.len(),
                slots.len()
            )
        };
        // A spreadsheet or an editor may drop the empty cells after the last heading.
        let needed = slots.iter().rposition(|slot| *slot != Slot::Unnamed).map_or(0, |last| last + 1);
        if (needed..slots.len()).contains(&pieces.len())
            && !pieces.iter().any(|piece| piece.contains('\n'))
            && pieces.last() != Some(&"")
        {
            return self.dump.fill(cells, pieces.iter().copied());
        }
        if !(slots.len()..=slots.len() + MAX_EXTRA_PIECES).contains(&pieces.len()) {
            return Err(miscount());
        }
        let aligner = Aligner { slots, delimiter: self.delimiter, pieces };
        let mut fits = |index: usize, piece: &str| match &slots[index] {
            Slot::Known(column) => {
                cells.set(column, piece).is_ok() && !(column.form == Form::JobId && piece.is_empty())
            }
            Slot::Other(_) => true,
            Slot::Unnamed => index == 0 || piece.is_empty(),
        };
        let alignment = match aligner.align(&mut |index, piece| fits(index, piece).then_some(0)) {
            Alignment::Ambiguous => {
                let strange = |index: usize, piece: &str| {
                    matches!(slots[index].form(), Some(Form::Word | Form::List))
                        && !self.usual_names().contains(&(index, piece))
                };
                aligner.align(&mut |index, piece| fits(index, piece).then(|| u32::from(strange(index, piece))))
            }
            settled => settled,
        };
        match alignment {
            Alignment::Found(ranges) => {
                let values: Vec<String> =
                    ranges.into_iter().map(|range| pieces[range].join(self.delimiter).replace("\r\n", "\n")).collect();
                self.dump.fill(cells, values.iter().map(String::as_str))
            }
            Alignment::Ambiguous => Err(
                "a value holds the delimiter, and the row can be read in two ways; export this job with `sacct --json`"
                    .to_owned(),
            ),
            Alignment::Impossible => Err(miscount()),
        }
    }

    /// Whether the line's first cells are those of a row, up to one that free text could not pass for.
    fn begins_row(&self, cells: &mut Cells<'_>, line: &str) -> bool {
        let mut values = self
            .slots()
            .iter()
            .zip(line.split(self.delimiter))
            .filter_map(|(slot, piece)| if let Slot::Known(column) = slot { Some((*column, piece)) } else { None });
        line.contains(self.delimiter)
            && values.any(|(column, piece)| {
                let piece = if self.quoting { piece.trim_matches('"') } else { piece };
                matches!(column.form, Form::JobId | Form::RawId)
                    && !piece.is_empty()
                    && cells.set(column, piece).is_ok()
            })
    }
}

pub fn is_whole_row(dump: &Dump, delimiter: &str, cells: &mut Cells<'_>, line: &str) -> bool {
    Rows::new(dump, delimiter, "").read(cells, line, &mut Vec::new(), true).is_ok()
}

pub fn read(dump: &Dump, delimiter: &str, chunk: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
    let rows = Rows::new(dump, delimiter, chunk);
    let mut starts = vec![0];
    starts.extend(memchr::memchr_iter(b'\n', chunk.as_bytes()).map(|end| end + 1));
    starts.extend((!chunk.ends_with('\n')).then_some(chunk.len()));
    let count = starts.len() - 1;
    let lines = |first: usize, last: usize| {
        let text = &chunk[starts[first]..starts[last + 1]];
        text.strip_suffix('\n').unwrap_or(text).trim_end_matches('\r')
    };
    let ends_in_free_text = rows.slots().last().is_some_and(may_hold_line_breaks);
    let (mut cells, mut probe, mut pieces, mut probe_pieces) = (dump.cells(), dump.cells(), Vec::new(), Vec::new());

    let (mut first, mut searched, mut step_zero) = (0, 0, StepZero::default());
    while first < count {
        let mut outcome = rows.read(&mut cells, lines(first, first), &mut pieces, true);
        let mut last = first;
        if outcome.is_err() && is_noise(lines(first, first)) {
            first += 1;
            continue;
        }
        if outcome.is_err()
            && (pieces.len() < rows.slots().len() || rows.quoting || rows.slots().iter().any(may_hold_line_breaks))
        {
            // A value with line breaks: take lines until they make a row, but never a line that is a row by itself.
            let is_fresh = first >= searched || rows.begins_row(&mut probe, lines(first, first));
            let mut attempts = 0;
            for next in first + 1..count.min(first + if is_fresh { MAX_ROW_LINES } else { MAX_RETRIED_LINES }) {
                searched = searched.max(next);
                let line = lines(next, next);
                if !line.contains(delimiter) && !line.contains('"') {
                    continue;
                }
                attempts += 1;
                let alone = rows.read(&mut probe, line, &mut probe_pieces, true).is_ok();
                let leads_with_text = rows.slots().first().is_some_and(may_hold_line_breaks);
                if alone && !leads_with_text || attempts > MAX_EXTRA_PIECES {
                    break;
                }
                if rows.read(&mut cells, lines(first, next), &mut pieces, false).is_ok() {
                    (outcome, last) = (Ok(()), next);
                    break;
                }
                if alone || pieces.len() > rows.slots().len() && rows.begins_row(&mut probe, line) {
                    break;
                }
            }
        }
        if outcome.is_ok() && ends_in_free_text {
            // A line with as many cells as a row is a row, however bad.
            let continues = |next: &usize| {
                let line = lines(*next, *next);
                !rows.begins_row(&mut probe, line)
                    && !line.starts_with("sacct: ")
                    && 2 * line.matches(delimiter).count() + 1 < rows.slots().len().max(4)
            };
            let further = (last + 1..count.min(first + MAX_ROW_LINES)).take_while(continues);
            if let Some(end) = further.filter(|next| !is_noise(lines(*next, *next))).last() {
                let joined = rows.read(&mut probe, lines(first, end), &mut pieces, false);
                if joined.is_ok() {
                    std::mem::swap(&mut cells, &mut probe);
                    last = end;
                }
            }
        }
        if outcome.is_ok() && rows.quoting && dump.siblings.is_none() {
            step_zero.restore(&mut cells.row);
        }
        dump.tell_apart(&mut cells.row);
        sink.settle(outcome, &mut cells.row, first_line + first, lines(first, last))?;
        first = last + 1;
    }
    Ok(())
}
