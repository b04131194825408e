//! The value that every query returns. It is rendered last, as text, CSV or JSON.

use serde::{Deserialize, Serialize};

use super::Money;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Exact digits, such as money: a string in JSON, aligned as a number in a table.
    Decimal(String),
    Text(String),
}

macro_rules! cell_from {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self { $convert(value) }
        }
    )*};
}
cell_from! {
    bool => Cell::Bool,
    i64 => Cell::Int,
    u64 => |count| Cell::Int(i64::try_from(count).unwrap_or(i64::MAX)),
    f64 => |number: f64| if number.is_finite() { Cell::Float(number) } else { Cell::Null },
    Money => |amount: Money| Cell::Decimal(amount.to_string()),
    String => Cell::Text,
    &str => |text: &str| Cell::Text(text.to_owned()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { columns: columns.into_iter().map(str::to_owned).collect(), rows: Vec::new() }
    }
}

/// A table row from values of mixed types.
#[macro_export]
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::model::Cell::from($value)),*] };
}
