//! Merges a spool into the parts that hold its job numbers, on every core.

use std::ops::RangeInclusive;

use rayon::prelude::*;

use super::catalogue::Part;
use super::part::{PartBuilder, Rows, Side};
use super::reconcile::{Effects, Purpose, Reconciler};
use super::spool::{self, Row, Sealed};
use crate::model::{FieldSet, Record, Result};
use crate::site::Site;

/// The jobs and steps of a new part. A part splits at one and a half times this, so rewriting one has a bounded cost
/// and small loads never leave small files behind.
const PART_ROWS: usize = 48_000;

/// Stored rows to take out, and the parts in which to look for them.
pub struct Removal<'a> {
    pub parts: &'a (dyn Fn(&Part) -> bool + Sync),
    pub rows: &'a (dyn Fn(&Record) -> bool + Sync),
}

impl Removal<'static> {
    pub const NONE: Self = Self { parts: &|_| false, rows: &|_| false };
}

/// One range of job numbers, and the part that its stored rows are in.
struct Task<'a> {
    cluster: &'a str,
    numbers: RangeInclusive<i64>,
    part: Option<&'a Part>,
    /// Whether other tasks share the part, so that all of them must write.
    shared: bool,
}

#[derive(Default)]
pub struct Rewritten {
    pub added: Vec<Part>,
    pub removed: Vec<String>,
    /// Parts of replaced rows, for undoing.
    pub replaced: Vec<Part>,
    pub effects: Effects,
}

impl Rewritten {
    pub fn absorb(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
        self.replaced.extend(other.replaced);
        self.effects.absorb(other.effects);
    }
}

/// Each part owns the numbers up to the next part. Where many rows arrive for one, they are shared out.
fn plan<'a>(cluster: &'a str, parts: &'a [Part], spool: &Sealed) -> Vec<Task<'a>> {
    let own: Vec<&Part> = parts.iter().filter(|part| part.cluster == cluster).collect();
    let spread = spool.spread(cluster);
    let mut tasks = Vec::new();
    for index in 0..own.len().max(1) {
        let first = if index == 0 { i64::MIN } else { own[index].numbers.first };
        let last = own.get(index + 1).map_or(i64::MAX, |next| next.numbers.first - 1);
        let arriving = &spread[spread.partition_point(|(number, _)| *number < first)
            ..spread.partition_point(|(number, _)| *number <= last)];
        let (mut starts, mut rows) = (vec![first], 0);
        if arriving.iter().map(|(_, rows)| rows).sum::<usize>() > 2 * PART_ROWS {
            for (number, count) in arriving {
                if rows >= PART_ROWS && starts.last() < Some(number) {
                    starts.push(*number);
                    rows = 0;
                }
                rows += count;
            }
        }
        let ends = starts.iter().skip(1).map(|next| next - 1).chain([last]);
        tasks.extend(starts.iter().zip(ends).map(|(start, end)| Task {
            cluster,
            numbers: *start..=end,
            part: own.get(index).copied(),
            shared: starts.len() > 1,
        }));
    }
    tasks
}

pub fn rewrite(
    site: &Site,
    parts: &[Part],
    spool: &Sealed,
    purpose: Purpose,
    removal: &Removal<'_>,
) -> Result<Rewritten> {
    let mut clusters: Vec<&str> = spool
        .clusters()
        .chain(parts.iter().filter(|part| (removal.parts)(part)).map(|part| part.cluster.as_str()))
        .collect();
    clusters.sort_unstable();
    clusters.dedup();
    let tasks: Vec<Task<'_>> = clusters.into_iter().flat_map(|cluster| plan(cluster, parts, spool)).collect();
    let outcomes: Vec<Rewritten> =
        tasks.par_iter().with_max_len(1).map(|task| run(site, task, spool, purpose, removal)).collect::<Result<_>>()?;
    let mut all = Rewritten::default();
    outcomes.into_iter().for_each(|outcome| all.absorb(outcome));
    Ok(all)
}

/// The part's rows whose numbers pass the test, as frames.
pub fn stored_frames(site: &Site, part: &Part, wanted: impl Fn(i64) -> bool) -> Result<Vec<u8>> {
    let mut frames = Vec::new();
    for side in Side::BOTH {
        let rows = Rows::new(part.read(&site.directory, side)?.into())?;
        rows.each(FieldSet::ALL.without(FieldSet::DERIVED), Some(&rows.numbered(&wanted)?), |_, row| {
            spool::push_frame(&mut frames, row)
        })?;
    }
    Ok(frames)
}

fn run(site: &Site, task: &Task<'_>, spool: &Sealed, purpose: Purpose, removal: &Removal<'_>) -> Result<Rewritten> {
    let pieces = spool.around(task.cluster, &task.numbers)?;
    let mut rows: Vec<Row<'_>> = pieces
        .iter()
        .flat_map(|piece| spool::frames(piece, false))
        .filter(|row| task.numbers.contains(&row.key.number))
        .collect();
    if rows.is_empty() && !task.shared && !task.part.is_some_and(removal.parts) {
        return Ok(Rewritten::default());
    }
    let overlapping = task
        .part
        .filter(|part| part.numbers.first <= *task.numbers.end() && *task.numbers.start() <= part.numbers.last);
    let stored = overlapping
        .map(|part| stored_frames(site, part, |number| task.numbers.contains(&number)))
        .transpose()?
        .unwrap_or_default();
    // Rows that merge take the room of one, so the larger side is the better guess at the total.
    let arriving =
        rows.iter().filter(|row| overlapping.is_none_or(|part| !part.numbers.contains(row.key.number))).count();
    let incoming = rows.len();
    rows.extend(spool::frames(&stored, true));
    let expected = incoming.max(rows.len() - incoming + arriving);
    let part_rows =
        if expected < PART_ROWS * 3 / 2 { 2 * PART_ROWS } else { expected.div_ceil(expected.div_ceil(PART_ROWS)) };
    rows.sort_by_key(|row| row.key);

    let mut reconciler = Reconciler::new(purpose, removal.rows);
    let mut builders = vec![PartBuilder::new(task.cluster, part_rows.min(expected))];
    for family in rows.chunk_by(|a, b| a.key.number == b.key.number) {
        if builders.last().is_some_and(|builder| builder.rows() >= part_rows) {
            builders.push(PartBuilder::new(task.cluster, part_rows));
        }
        builders.last_mut().into_iter().for_each(|builder| reconciler.family(family, builder));
    }
    let mut outcome = Rewritten { effects: reconciler.effects, ..Rewritten::default() };
    if outcome.effects.changed || task.shared || matches!(purpose, Purpose::Upgrade) {
        outcome.removed.extend(task.part.map(|part| part.name.clone()));
        outcome.added = builders
            .into_iter()
            .filter(|builder| builder.rows() > 0)
            .map(|builder| builder.write(site))
            .collect::<Result<_>>()?;
    }
    let replaced = std::mem::take(&mut outcome.effects.replaced);
    if !replaced.is_empty() {
        let mut builder = PartBuilder::new(task.cluster, replaced.len());
        replaced.records().for_each(|row| builder.push(&row));
        outcome.replaced.push(builder.write(site)?);
    }
    Ok(outcome)
}
