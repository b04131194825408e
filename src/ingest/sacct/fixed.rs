//! Rows in columns of fixed width, where a long value is cut short and marked with `+`.

use std::ops::Range;

use super::align::may_hold_line_breaks;
use super::cells::Cells;
use super::layout::Slot;
use super::{Dump, is_noise};
use crate::ingest::sink::Sink;
use crate::model::sacct_column::Form;
use crate::model::{Field, Result};

const NAMED_STEPS: [&str; 3] = ["batch", "extern", "interactive"];
const TIME_BYTES: usize = "2025-01-01T00:00:00".len();

/// The whole id of a named step, from what is left of it, its name and the job above it.
fn complete_step(cut: &str, name: &str, job_above: &str) -> Option<String> {
    let (job, begun) = cut.split_once('.').or(job_above.starts_with(cut).then_some((job_above, "")))?;
    let name = name.trim_end_matches('+');
    let fits = |step: &&&str| {
        if begun.is_empty() { name.len() > 4 && step.starts_with(name) } else { step.starts_with(begun) }
    };
    NAMED_STEPS.iter().find(fits).map(|step| format!("{job}.{step}"))
}

/// A value that was cut short counts as unknown, unless it can have only one ending.
pub fn read_row(
    dump: &Dump,
    spans: &[Range<usize>],
    cells: &mut Cells<'_>,
    text: &str,
    job_above: &str,
) -> Result<(), String> {
    let misaligned = || "the columns do not line up with the header; export again with `sacct -P`".to_owned();
    let is_gap = |at: usize| text.as_bytes().get(at).is_none_or(|byte| *byte == b' ');
    if !spans.iter().all(|span| is_gap(span.end)) || text.trim_end().len() > spans.last().map_or(0, |span| span.end) {
        return Err(misaligned());
    }
    let values: Vec<&str> = spans
        .iter()
        .map(|span| text.get(span.start.min(text.len())..span.end.min(text.len())).map(|cell| cell.trim_matches(' ')))
        .collect::<Option<_>>()
        .ok_or_else(misaligned)?;
    let slots = &dump.layout.slots;
    let name = slots
        .iter()
        .zip(&values)
        .find(|(slot, _)| matches!(slot, Slot::Known(column) if column.field == Field::JobName))
        .map_or("", |(_, name)| *name);
    let whole = |((slot, span), value): ((&Slot, &Range<usize>), &&str)| match (
        slot.form(),
        value.strip_suffix('+').filter(|_| value.len() == span.len()),
    ) {
        // Times are cut with no mark.
        (Some(Form::Time), _)
            if value.len() == span.len()
                && span.len() < TIME_BYTES
                && !value.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            String::new()
        }
        (Some(Form::JobId | Form::RawId), Some(cut)) => {
            complete_step(cut, name, if slot.form() == Some(Form::JobId) { job_above } else { "" }).unwrap_or_default()
        }
        (Some(Form::State), _) | (_, None) => (*value).to_owned(),
        (_, Some(_)) => String::new(),
    };
    let values: Vec<String> = slots.iter().zip(spans).zip(&values).map(whole).collect();
    dump.fill(cells, values.iter().map(String::as_str))
}

pub fn read(dump: &Dump, spans: &[Range<usize>], chunk: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
    let width = spans.last().map_or(0, |span| span.end);
    let breaks_in_text = |text: &str| {
        dump.layout.slots.iter().zip(spans).any(|(slot, span)| may_hold_line_breaks(slot) && span.contains(&text.len()))
    };
    let (mut cells, mut job_above) = (dump.cells(), String::new());
    let lines: Vec<&str> = chunk.lines().collect();
    let mut index = 0;
    while let Some(line) = lines.get(index) {
        // A line break in a value takes the place of one byte, so the row's lines add up to its width.
        let (mut text, mut last) = ((*line).to_owned(), index);
        while let Some(next) =
            lines.get(last + 1).filter(|next| breaks_in_text(&text) && text.len() + next.len() <= width)
        {
            text.extend(["\n", next]);
            last += 1;
        }
        if text.len() < width || last > index && read_row(dump, spans, &mut cells, &text, &job_above).is_err() {
            (text, last) = ((*line).to_owned(), index);
        }
        if !is_noise(line) {
            let outcome = read_row(dump, spans, &mut cells, &text, &job_above);
            if outcome.is_err() && !text.contains('.') || outcome.is_ok() && !cells.row.is_step() {
                job_above = if outcome.is_ok() { cells.row.job_id().to_string() } else { String::new() };
            }
            sink.settle(outcome, &mut cells.row, first_line + index, &text)?;
        }
        index = last + 1;
    }
    Ok(())
}
