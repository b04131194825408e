//! The `--format` of `squeue`, `sinfo` and `sprio`: `%.10i` is field `i`, cut to ten characters and aligned right.

use crate::model::{Error, Result};

pub struct Field<T> {
    /// A space if it has only a name.
    pub letter: char,
    /// For `--Format`.
    pub name: &'static str,
    pub title: &'static str,
    pub value: fn(&T) -> String,
}

pub const fn field<T>(letter: char, name: &'static str, title: &'static str, value: fn(&T) -> String) -> Field<T> {
    Field { letter, name, title, value }
}

impl<T> Field<T> {
    fn is_duration(&self) -> bool {
        self.title == "TIME" || self.title.starts_with("TIME_")
    }
}

struct Column<'a, T> {
    field: &'a Field<T>,
    /// Zero is as wide as the value.
    width: usize,
    right: bool,
    suffix: String,
}

pub struct Layout<'a, T> {
    prefix: String,
    columns: Vec<Column<'a, T>>,
}

const USUAL_WIDTH: usize = 20;
const MAX_WIDTH: usize = 4_096;

/// Splits `.10rest` into its parts.
fn size(text: &str) -> (bool, Option<usize>, &str) {
    let digits = text.trim_start_matches(['.', '-']);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    (
        text.starts_with('.'),
        digits[..digits.len() - rest.len()].parse().ok().map(|width: usize| width.min(MAX_WIDTH)),
        rest,
    )
}

impl<'a, T> Layout<'a, T> {
    pub fn by_letters(command: &str, fields: &'a [Field<T>], format: &str) -> Result<Self> {
        if format == "%all" {
            let all: Vec<String> =
                fields.iter().filter(|field| field.letter != ' ').map(|field| format!("%{}", field.letter)).collect();
            return Self::by_letters(command, fields, &all.join("|"));
        }
        let mut parts = format.split('%');
        let prefix = parts.next().unwrap_or_default().to_owned();
        let column = |part: &str| {
            let (right, width, rest) = size(part);
            let field = fields.iter().find(|field| field.letter != ' ' && rest.starts_with(field.letter));
            let field = field.ok_or_else(|| invalid(command, &rest.chars().take(1).collect::<String>()))?;
            Ok(Column { field, width: width.unwrap_or(0), right, suffix: rest[1..].to_owned() })
        };
        Ok(Self { prefix, columns: parts.map(column).collect::<Result<_>>()? })
    }

    pub fn by_names(command: &str, fields: &'a [Field<T>], format: &str) -> Result<Self> {
        let column = |part: &str| {
            let (name, (right, width, suffix)) =
                part.split_once(':').map_or((part, (false, Some(USUAL_WIDTH), "")), |(name, rest)| (name, size(rest)));
            let field = fields
                .iter()
                .find(|field| field.name.eq_ignore_ascii_case(name.trim()))
                .ok_or_else(|| invalid(command, name))?;
            Ok(Column { field, width: width.unwrap_or(0), right, suffix: suffix.to_owned() })
        };
        Ok(Self {
            prefix: String::new(),
            columns: format.split(',').filter(|part| !part.is_empty()).map(column).collect::<Result<_>>()?,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a Field<T>> {
        self.columns.iter().map(|column| column.field)
    }

    /// Without a row, it is the line of titles.
    fn line(&self, out: &mut String, row: Option<&T>) {
        out.push_str(&self.prefix);
        for Column { field, width, right, suffix } in &self.columns {
            let text = row.map_or_else(|| field.title.to_owned(), field.value);
            // An amount that was cut short would read as a smaller one.
            let whole =
                *width == 0 || row.is_some() && (field.is_duration() || ["CPUS", "NODES"].contains(&field.title));
            let padding = std::iter::repeat_n(' ', width.saturating_sub(text.chars().count()));
            // Another user's job name must not move the cursor or break the row.
            let shown = text.chars().map(|c| if c.is_control() { '?' } else { c }).take(if whole {
                usize::MAX
            } else {
                *width
            });
            if *right {
                out.extend(padding.chain(shown))
            } else {
                out.extend(shown.chain(padding))
            }
            out.push_str(suffix);
        }
        out.push('\n');
    }

    pub fn render(&self, rows: &[T], with_titles: bool) -> String {
        let mut out = String::new();
        if with_titles {
            self.line(&mut out, None);
        }
        rows.iter().for_each(|row| self.line(&mut out, Some(row)));
        out
    }
}

fn invalid(command: &str, name: &str) -> Error {
    Error::Worded(format!(
        "{command}: error: Invalid {} format specification: {name}",
        if command == "sinfo" { "node" } else { "job" }
    ))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Rising(Vec<(String, u64)>),
    Falling(std::cmp::Reverse<Vec<(String, u64)>>),
}

/// Digits compare as numbers, so that `9` comes before `10`.
fn natural(text: &str) -> Vec<(String, u64)> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
    runs.map(|run| run.parse().map_or_else(|_| (run.into_owned(), 0), |number| (String::new(), number))).collect()
}

/// `--sort`: letters, each with `-` before it for falling order. Rows that tie keep their order.
pub fn sort<T>(rows: &mut [T], fields: &[Field<T>], order: &str) {
    let mut keys = Vec::new();
    for (letter, before) in order.chars().zip(std::iter::once(' ').chain(order.chars())) {
        keys.extend(
            fields.iter().find(|field| field.letter == letter && letter != ' ').map(|field| (field, before == '-')),
        );
    }
    let key = |row: &T, field: &Field<T>, falling| {
        let text = (field.value)(row);
        // A duration with more parts is longer, whatever its first number.
        let parts = if field.is_duration() {
            text.matches([':', '-']).count() + 4 * usize::from(!text.contains(':'))
        } else {
            0
        };
        let value = natural(&format!("{parts} {text}"));
        if falling { Key::Falling(std::cmp::Reverse(value)) } else { Key::Rising(value) }
    };
    if !keys.is_empty() {
        rows.sort_by_cached_key(|row| Vec::from_iter(keys.iter().map(|(field, falling)| key(row, field, *falling))));
    }
}
