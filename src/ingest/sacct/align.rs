//! Slurm does not escape delimiters. This finds which pieces of a row belong to which column.

use std::ops::Range;

use super::layout::Slot;
use crate::model::sacct_column::Form;

/// More delimiters than this inside one row's values is no real row.
pub const MAX_EXTRA_PIECES: usize = 1_000;

/// What it costs for the column to hold a delimiter, if it can.
fn stretch_cost(slot: &Slot, delimiter: &str) -> Option<u32> {
    match slot {
        Slot::Known(column) => match column.form {
            Form::FreeText => Some(2),
            Form::Path => Some(3),
            Form::Tres | Form::TresUsage if delimiter == "," => Some(0),
            Form::List | Form::Phrase | Form::JobId if delimiter == "," => Some(1),
            _ => None,
        },
        Slot::Other(_) => Some(4),
        Slot::Unnamed => None,
    }
}

pub fn may_hold_line_breaks(slot: &Slot) -> bool {
    matches!(slot.form(), Some(Form::FreeText)) || matches!(slot, Slot::Other(_))
}

pub struct Aligner<'a> {
    pub slots: &'a [Slot],
    pub delimiter: &'a str,
    pub pieces: &'a [&'a str],
}

pub enum Alignment {
    /// The pieces of each column.
    Found(Vec<Range<usize>>),
    /// Equally likely readings differ in a column that is not free text.
    Ambiguous,
    Impossible,
}

impl Aligner<'_> {
    fn cost(&self, slot: &Slot, pieces: &[&str]) -> Option<u32> {
        let (first, last) = (pieces[0], pieces[pieces.len() - 1]);
        let odd = match slot.form() {
            Some(Form::Path) => !first.is_empty() && !first.starts_with('/'),
            Some(Form::Word) => first.contains(' '),
            _ => false,
        };
        if pieces.len() == 1 {
            return Some(3 * u32::from(odd));
        }
        if matches!(slot.form(), Some(Form::Tres | Form::TresUsage)) && !pieces.iter().all(|piece| piece.contains('='))
        {
            return None;
        }
        // A value seldom begins or ends with the delimiter; more often its neighbour is empty.
        let ragged = u32::from(first.is_empty()) + u32::from(last.is_empty()) + u32::from(odd);
        Some(stretch_cost(slot, self.delimiter)? * (pieces.len() as u32 - 1) + 3 * ragged)
    }

    /// The cheapest alignment. Between equals, spare pieces go to the later columns or to the earlier.
    fn cheapest(&self, judge: &mut dyn FnMut(usize, &str) -> Option<u32>, to_later: bool) -> Option<Vec<Range<usize>>> {
        let extra = self.pieces.len() - self.slots.len();
        // For each column and each count of spare pieces used up to its end: the cost, and the count before it.
        let mut best: Vec<Vec<Option<(u32, usize)>>> = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let mut reached = vec![None::<(u32, usize)>; extra + 1];
            let reach = if stretch_cost(slot, self.delimiter).is_some() { extra } else { 0 };
            for before in 0..=extra {
                let Some(so_far) =
                    best.last().map_or((before == 0).then_some(0), |last| last[before].map(|(cost, _)| cost))
                else {
                    continue;
                };
                for (used, least) in reached.iter_mut().enumerate().skip(before).take(reach + 1) {
                    let pieces = &self.pieces[index + before..=index + used];
                    if pieces[pieces.len() - 1].contains('\n') && !may_hold_line_breaks(slot) {
                        break;
                    }
                    let judged = if pieces.len() == 1 { judge(index, pieces[0]) } else { Some(0) };
                    let Some(cost) = self.cost(slot, pieces).zip(judged).map(|(own, judged)| so_far + own + judged)
                    else {
                        continue;
                    };
                    if least.is_none_or(|(least, _)| cost < least || cost == least && !to_later) {
                        *least = Some((cost, before));
                    }
                }
            }
            best.push(reached);
        }
        let mut used = extra;
        let back = |index: usize| {
            best[index][used].map(|(_, before)| index + before..index + std::mem::replace(&mut used, before) + 1)
        };
        let mut ranges: Vec<Range<usize>> = (0..self.slots.len()).rev().map(back).collect::<Option<_>>()?;
        ranges.reverse();
        Some(ranges)
    }

    /// `judge` gives what it costs for one piece to be a column's whole value, or `None` if it cannot be.
    pub fn align(&self, judge: &mut dyn FnMut(usize, &str) -> Option<u32>) -> Alignment {
        let Some((later, earlier)) =
            self.cheapest(judge, true).and_then(|later| Some((later, self.cheapest(judge, false)?)))
        else {
            return Alignment::Impossible;
        };
        let matters = |slot: &Slot| !matches!(slot.form(), Some(Form::FreeText | Form::Path) | None);
        let differs = (0..self.slots.len()).any(|index| {
            matters(&self.slots[index]) && self.pieces[later[index].clone()] != self.pieces[earlier[index].clone()]
        });
        if differs { Alignment::Ambiguous } else { Alignment::Found(later) }
    }
}
