//! `sacct`.

mod arguments;
mod json;
mod values;

use self::arguments::{OPTIONS, columns, selection};
use self::values::{Style, Values};
use super::layout::{self, Layout};
use super::options::{self, Operands};
use crate::app::{About, Client, Reply, Request};
use crate::model::time_spec::{self, Direction};
use crate::model::{Error, Field, FieldSet, Member, Packed, Record, Result, TaskSet, Timestamp, sacct_column};
use crate::store::select::{Selection, is_shown};

/// A time as sacct, sshare and sreport take it.
pub fn past_time(about: &About, text: &str) -> Result<Timestamp> {
    time_spec::parse(text, about.zone, about.now, Direction::Past)
        .ok_or_else(|| Error::Worded(format!("Invalid time specification (pos=0): {text}")))
}

/// Calls `visit` with each selected job and its steps.
pub fn each_job(
    client: &Client,
    selection: Selection,
    mut visit: impl FnMut(&mut Record, &mut [Record]) -> Result<()>,
) -> Result<()> {
    let mut rows: Vec<Record> = Vec::new();
    let mut read = |packed: &Packed| {
        let mut count = 0;
        for index in 0..packed.len() {
            rows.resize_with(rows.len().max(count + 1), Record::default);
            rows[count].unpack(packed.row(index));
            if count > 0 && !rows[count].is_step() {
                rows[..count].split_first_mut().map_or(Ok(()), |(job, steps)| visit(job, steps))?;
                rows.swap(0, count);
                count = 0;
            }
            count += 1;
        }
        rows[..count].split_first_mut().map_or(Ok(()), |(job, steps)| visit(job, steps))
    };
    client.call(Request::Jobs(selection), &mut |reply| {
        if let Reply::Jobs(packed) = reply { read(&packed) } else { Ok(()) }
    })
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let parsed = options::parse("sacct", OPTIONS, arguments, Operands::Anywhere)?;
    if let Some(status) = layout::answer_about("sacct", "sacct [OPTIONS]", OPTIONS, &parsed)? {
        return Ok(status);
    }
    if parsed.has("helpformat") {
        return layout::print(layout::field_list(sacct_column::CURRENT.iter().map(|column| column.name), 19));
    }
    if let Some(operand) = parsed.operands.first() {
        return Err(Error::Worded(format!("sacct: error: Unknown arguments:\nsacct: error:  {operand}")));
    }
    let (about, columns) = (client.about()?, columns(&parsed)?);
    let mut selection = selection(client, &about, &parsed)?;
    let style = Style::new(&about, &parsed, &selection)?;
    if parsed.has("verbose") {
        let [start, end] = [selection.window.start, selection.window.end].map(|time| about.zone.format(time));
        eprintln!("sacct: Jobs in the time window from {start} to {end}");
    }
    if parsed.has("json") {
        selection.fields = FieldSet::OBSERVED.with(FieldSet::of(&[Field::Cpus, Field::CpuUsed]));
        return json::print(client, selection, &style, arguments);
    }
    selection.fields = columns.iter().fold(style.fields(), |fields, shown| fields.with(values::fields(shown.column)));

    let (mut layout, mut values) = (Layout::new(&parsed), Values::new(&style));
    layout.header(columns.iter().map(|shown| (shown.heading, shown.width)));
    let expand_arrays = parsed.has("array");
    each_job(client, selection, |job, steps| {
        style.adjust(job, steps);
        let waiting = job.text(Field::ArrayTasks).filter(|_| expand_arrays).and_then(TaskSet::parse);
        let mut id = job.job_id();
        for task in waiting.as_ref().map_or(&[-1][..], |set| &set.tasks) {
            id.member = if *task < 0 { id.member } else { Member::Task(*task) };
            for row in is_shown(job).then_some(&*job).into_iter().chain(&*steps) {
                for shown in &columns {
                    let (text, overflow) = values.of(shown, &id, job, row);
                    layout.cell(text, overflow);
                }
            }
            layout.stream()?;
        }
        Ok(())
    })?;
    layout.flush().map(|()| 0)
}
