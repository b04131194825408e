//! How a column and its cells read on a page. A column's name says what its numbers are.

use serde::Serialize;
use serde_json::Value;

use crate::model::units::{figure, grouped, in_words, percent, size_in_words};
use crate::model::{Bytes, Cell, Seconds};

const LONG_TEXT: usize = 36;
const MOST_TEXT: usize = 600;

#[derive(Default, Serialize)]
pub struct Shown {
    pub text: String,
    pub class: &'static str,
    pub href: Option<String>,
    pub tone: Option<&'static str>,
    pub part: Option<f64>,
}

pub fn label(column: &str) -> String {
    let column = column
        .trim_end_matches("_seconds")
        .trim_end_matches("_bytes")
        .replace("core_equivalent_", "core-eq._")
        .replace("job_id", "job");
    let word = |word| match word {
        "cpu" | "gpu" | "rgu" | "pi" | "fs" => word.to_uppercase(),
        "cpus" | "gpus" => word[..3].to_uppercase() + "s",
        "mem" => "memory".to_owned(),
        "efficiency" => "used".to_owned(),
        other => other.to_owned(),
    };
    let words = column.split('_').map(word).collect::<Vec<_>>().join(" ");
    words.split_at_checked(1).map_or(words.clone(), |(first, rest)| first.to_uppercase() + rest)
}

fn tone(word: &str) -> &'static str {
    match word.to_lowercase().as_str() {
        "completed" | "approved" | "paid" | "sent" | "active" | "fixed" | "better" => "good",
        "pending" | "draft" | "awaiting approval" | "queried" | "waiting" | "timeout" | "snoozed" | "no change" => {
            "warn"
        }
        "failed" | "out_of_memory" | "node_fail" | "parked" | "unreachable" | "worse" | "closed" | "dropped" => "bad",
        _ => "plain",
    }
}

/// The audit log keeps a member or an award as JSON. What is empty is left out.
fn json_in_words(value: &Value) -> String {
    let joined = |parts: Vec<String>, between| {
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(between)
    };
    let named = |(name, value): (&String, &Value)| match json_in_words(value) {
        words if words.is_empty() => words,
        words if value.is_array() || value.is_object() => format!("{} ({words})", name.replace('_', " ")),
        words => format!("{} {words}", name.replace('_', " ")),
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(json_in_words).collect(), "; "),
        Value::Object(fields) => joined(fields.iter().map(named).collect(), ", "),
        other => other.to_string(),
    }
}

/// `is_raw` is for the columns of a query, whose names could mean anything.
pub fn show(column: &str, cell: &Cell, is_raw: bool) -> Shown {
    let numeric = |text| Shown { text, class: "n", ..Shown::default() };
    let is_part = ["_efficiency", "utilization", "fullness", "waste_before", "waste_after"]
        .iter()
        .any(|ending| column.ends_with(ending));
    match cell {
        Cell::Null => Shown::default(),
        Cell::Text(text)
            if !is_raw
                && column == "detail"
                && let Ok(value @ Value::Object(_)) = serde_json::from_str(text) =>
        {
            Shown { text: json_in_words(&value), class: "long", ..Shown::default() }
        }
        Cell::Text(text) if is_raw || !["state", "status", "effect"].contains(&column) => {
            // The parser passes over any kind of space before a number, and a job's name may be anything.
            let is_time = !is_raw
                && text.len() == 19
                && text.is_ascii()
                && chrono::NaiveDateTime::parse_from_str(text, "%FT%T").is_ok();
            let class = match column {
                "ask_for" => "code",
                _ if text.len() > LONG_TEXT => "long",
                _ => "",
            };
            let shown = match is_time {
                true => text[..16].replace('T', " "),
                false => text[..text.floor_char_boundary(MOST_TEXT)].to_owned(),
            };
            Shown { text: if column == "rules" { shown.replace(',', ", ") } else { shown }, class, ..Shown::default() }
        }
        Cell::Text(word) => {
            Shown { text: word.to_lowercase().replace('_', " "), tone: Some(tone(word)), ..Shown::default() }
        }
        Cell::Int(seconds) if !is_raw && column.ends_with("_seconds") => numeric(in_words(Seconds(*seconds))),
        Cell::Int(bytes) if !is_raw && column.ends_with("_bytes") => numeric(size_in_words(Bytes(*bytes))),
        Cell::Int(count) if !is_raw && !["id", "import", "line"].contains(&column) => {
            numeric(grouped(&count.to_string()))
        }
        Cell::Float(part) if !is_raw && is_part => Shown { part: Some(*part), ..numeric(percent(*part)) },
        Cell::Float(part) if !is_raw && column == "pace" => numeric(percent(*part)),
        Cell::Float(number) if !is_raw && (*number == 0.0 || number.abs() >= 0.1) => numeric(figure(*number)),
        Cell::Decimal(amount) if !is_raw => numeric(grouped(amount)),
        other => numeric(crate::reports::table::for_reading(other).into_owned()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_nearly_reads_as_a_time_is_shown_as_it_is() {
        let shown = |text: &str| super::show("name", &text.into(), false).text;
        assert_eq!(shown("2026-01-01T01:01:01"), "2026-01-01 01:01");
        assert_eq!(shown("2026-01-01T1:1:\u{2003}1"), "2026-01-01T1:1:\u{2003}1");
    }
}
