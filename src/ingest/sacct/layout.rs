//! Which columns a dump has and how they are set apart, from its header or from `--columns`.

use std::ops::Range;

use super::is_noise;
use crate::model::error::nearest;
use crate::model::sacct_column::{self, Column, Form};
use crate::model::{Error, Field, FieldSet, Result};

/// A title or a shell prompt may stand above the header.
const LINES_BEFORE_HEADER: usize = 20;
const USUAL_DELIMITERS: [&str; 4] = ["|", "\t", ";", ","];

#[derive(Clone, Debug, PartialEq)]
pub enum Slot {
    Known(&'static Column),
    /// A column that this version does not know, by its heading.
    Other(String),
    /// With no heading: what follows the last delimiter of `sacct -p`, or a spreadsheet's row numbers.
    Unnamed,
}

impl Slot {
    pub fn form(&self) -> Option<Form> {
        if let Self::Known(column) = self { Some(column.form) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Delimited(String),
    /// The bytes of each column.
    Fixed(Vec<Range<usize>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub slots: Vec<Slot>,
    pub shape: Shape,
}

fn slot(heading: &str, column: Option<&'static Column>) -> Slot {
    column.map_or_else(|| if heading.is_empty() { Slot::Unnamed } else { Slot::Other(heading.to_owned()) }, Slot::Known)
}

impl Layout {
    pub fn fields(&self) -> FieldSet {
        self.slots
            .iter()
            .filter_map(|slot| if let Slot::Known(column) = slot { Some(column.field) } else { None })
            .collect::<Vec<_>>()
            .into()
    }

    fn known(&self) -> usize {
        self.slots.iter().filter(|slot| slot.form().is_some()).count()
    }

    fn is_plausible(&self) -> bool {
        let named = self.slots.iter().filter(|slot| **slot != Slot::Unnamed).count();
        self.known() > 0 && 2 * self.known() >= named
    }

    pub fn has_id(&self) -> bool {
        self.fields().contains(Field::JobNumber) || self.fields().contains(Field::RawId)
    }

    fn delimited(header: &str, given: Option<&str>) -> Option<Self> {
        let is_name = |c: char| c.is_alphanumeric() || c == '_';
        let after_first = header.trim_start_matches(|c| !is_name(c)).trim_start_matches(is_name);
        let seen = after_first[..after_first.find(is_name).unwrap_or(after_first.len())].trim_matches(['"', ' ']);
        let with = |delimiter: &str| {
            let headings = header.split(delimiter).map(|heading| heading.trim().trim_matches('"'));
            Self {
                slots: headings.map(|heading| slot(heading, sacct_column::named(heading))).collect(),
                shape: Shape::Delimited(delimiter.to_owned()),
            }
        };
        let candidates =
            given.into_iter().chain([seen]).chain(USUAL_DELIMITERS).filter(|delimiter| !delimiter.is_empty());
        candidates.map(with).min_by_key(|layout| std::cmp::Reverse(layout.known())).filter(Self::is_plausible)
    }

    fn fixed(header: &str, dashes: &str) -> Option<Self> {
        if !dashes.starts_with('-') || !dashes.bytes().all(|byte| byte == b'-' || byte == b' ') {
            return None;
        }
        let (mut spans, mut at) = (Vec::new(), 0);
        for run in dashes.split(' ') {
            spans.extend((!run.is_empty()).then_some(at..at + run.len()));
            at += run.len() + 1;
        }
        let named = |span: &Range<usize>| {
            let heading =
                header.get(span.start.min(header.len())..span.end.min(header.len())).unwrap_or_default().trim();
            // A heading is cut to its column's width, with no mark.
            let cut = |column: &&Column| heading.len() == span.len() && column.name.starts_with(heading);
            let begun =
                sacct_column::all().filter(cut).min_by_key(|column| column.width.unsigned_abs() as usize != span.len());
            slot(heading, sacct_column::named(heading).or(begun))
        };
        Some(Self { slots: spans.iter().map(named).collect(), shape: Shape::Fixed(spans) }).filter(Self::is_plausible)
    }

    /// The layout that the text's first line is the header of, and the header's length.
    pub fn at_start(text: &str, delimiter: Option<&str>) -> Option<(Self, usize)> {
        let mut lines = text.split_inclusive('\n');
        let (first, second) = (lines.next()?, lines.next().unwrap_or_default());
        let header = first.trim_end_matches(['\r', '\n']);
        let fixed = Self::fixed(header, second.trim_end()).map(|layout| (layout, first.len() + second.len()));
        fixed.or_else(|| Some((Self::delimited(header, delimiter)?, first.len())))
    }

    /// The layout and where its header lies. Prefers a header with job ids to a title that looks like one.
    pub fn from_header(head: &str, delimiter: Option<&str>) -> Option<(Self, Range<usize>)> {
        let lines =
            head.split_inclusive('\n').scan(0, |at, line| Some((std::mem::replace(at, *at + line.len()), line)));
        let starts = lines.filter(|(_, line)| !is_noise(line)).map(|(start, _)| start).take(LINES_BEFORE_HEADER);
        let found = starts.filter_map(|start| {
            Self::at_start(&head[start..], delimiter).map(|(layout, length)| (layout, start..start + length))
        });
        found.filter(|(layout, _)| layout.has_id() || layout.known() > 1).min_by_key(|(layout, _)| !layout.has_id())
    }

    /// For a dump with no header. Names may be abbreviated and carry widths, as in `sacct --format`.
    pub fn from_columns(columns: &[String], head: &str, given: Option<&str>) -> Result<Self> {
        let (mut slots, mut spans, mut at) = (Vec::new(), Vec::new(), 0);
        for typed in columns {
            let (name, width) = typed.trim().split_once('%').unwrap_or((typed.trim(), ""));
            let column =
                sacct_column::named(name).or_else(|| Some(sacct_column::abbreviated(name)?.0)).ok_or_else(|| {
                    let help = nearest(name, sacct_column::all().map(|column| column.name))
                        .map(|meant| format!("did you mean {meant}?"));
                    Error::input(
                        format!("--columns has {name:?}, which is not a column of sacct"),
                        help.unwrap_or("`coreyear sacct --helpformat` lists them".to_owned()),
                    )
                })?;
            let width = width.parse::<i16>().map_or(column.width, i32::from).unsigned_abs() as usize;
            slots.push(Slot::Known(column));
            spans.push(at..at + width);
            at += width + 1;
        }
        let sample: Vec<&str> = head.lines().filter(|line| !is_noise(line)).take(50).collect();
        let most = |test: &dyn Fn(&str) -> bool| 2 * sample.iter().filter(|line| test(line)).count() >= sample.len();
        let parts = |delimiter: &&str| most(&|line| line.matches(*delimiter).count() + 1 >= slots.len());
        let looks_fixed = slots.len() > 1 && most(&|line| (at - 1..=at).contains(&line.len()));
        let Some(delimiter) = given.or(USUAL_DELIMITERS.into_iter().find(parts)).or((!looks_fixed).then_some("|"))
        else {
            return Ok(Self { slots, shape: Shape::Fixed(spans) });
        };
        if most(&|line| line.ends_with(delimiter) && line.matches(delimiter).count() >= slots.len()) {
            slots.push(Slot::Unnamed);
        }
        Ok(Self { slots, shape: Shape::Delimited(delimiter.to_owned()) })
    }
}
