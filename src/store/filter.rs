//! Tests on a job's fields, by which queries choose jobs.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::model::{Field, FieldSet, Record, Value, hostlist};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Test {
    /// One of the fields is one of the words, whatever the case. Numbers are compared as they are spelled.
    OneOf(Vec<Field>, Vec<String>),
    /// The field is a list with commas that has one of the words.
    Lists(Field, Vec<String>),
    /// The field's text has all of these in it.
    Contains(Field, Vec<String>),
    Between(Field, RangeInclusive<i64>),
    RanOn(HashSet<String>),
}

impl Test {
    pub fn fields(&self) -> FieldSet {
        match self {
            Self::OneOf(fields, _) => FieldSet::of(fields),
            Self::Lists(field, _) | Self::Contains(field, _) | Self::Between(field, _) => FieldSet::of(&[*field]),
            Self::RanOn(_) => FieldSet::of(&[Field::NodeList]),
        }
    }

    /// Of a test that one text field decides.
    pub(super) fn words(&self) -> Option<(Field, &[String])> {
        let Self::OneOf(fields, words) = self else { return None };
        let [field] = fields[..] else { return None };
        FieldSet::TEXT.contains(field).then_some((field, words))
    }

    pub fn passes(&self, job: &Record) -> bool {
        let among = |words: &[String], text: &str| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        let text = |field: &Field| if let Some(Value::Text(text)) = job.value(*field) { text } else { "" };
        match self {
            Self::OneOf(fields, words) => {
                fields.iter().filter_map(|field| job.value(*field)).any(|value| match value {
                    Value::Text(text) => among(words, text),
                    Value::Number(number) => among(words, itoa::Buffer::new().format(number)),
                })
            }
            Self::Lists(field, words) => text(field).split(',').any(|item| among(words, item)),
            Self::Contains(field, words) => words.iter().all(|word| text(field).contains(word.as_str())),
            Self::Between(field, range) => {
                matches!(job.value(*field), Some(Value::Number(number)) if range.contains(&number))
            }
            Self::RanOn(nodes) => hostlist::expand(text(&Field::NodeList))
                .is_some_and(|hosts| hosts.iter().any(|host| nodes.contains(host))),
        }
    }
}
