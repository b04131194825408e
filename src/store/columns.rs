//! Records to Arrow columns and back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, LargeStringArray, RecordBatch, RecordBatchOptions, StringViewArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Int64Type, Schema, TimeUnit, TimestampMillisecondType};

use crate::model::{Field, FieldSet, Kind, Record, Result};

/// Parquet has no timestamps in seconds.
const MILLIS: i64 = 1_000;
pub const UTC: &str = "UTC";

pub fn data_type(field: Field) -> DataType {
    match field.kind() {
        Kind::Text => DataType::Utf8View,
        Kind::Time => DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())),
        _ => DataType::Int64,
    }
}

#[derive(Default)]
struct Column {
    /// Each row's number, or where its text starts.
    values: Vec<i64>,
    text: Vec<u8>,
    valid: Vec<u64>,
}

/// Columns for the fields that some row has, and no others.
pub struct BatchBuilder {
    columns: Vec<Column>,
    used: FieldSet,
    rows: usize,
    expected_rows: usize,
}

impl BatchBuilder {
    pub fn new(expected_rows: usize) -> Self {
        let columns = Field::ALL.iter().map(|_| Column::default()).collect();
        Self { columns, used: FieldSet::of(&[Field::JobNumber]), rows: 0, expected_rows }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn push(&mut self, record: &Record) {
        let row = self.rows;
        self.used = self.used.with(record.fields());
        for field in record.fields().iter() {
            let column = &mut self.columns[field as usize];
            let start = column.text.len() as i64;
            if column.values.capacity() == 0 {
                column.values.reserve(self.expected_rows + 1);
            }
            if column.values.len() < row {
                column.values.resize(row, start);
            }
            if field.kind() == Kind::Text {
                column.values.push(start);
                column.text.extend_from_slice(record.text(field).unwrap_or_default().as_bytes());
            } else {
                column.values.push(record.number(field).unwrap_or(0));
            }
            if column.valid.len() <= row / 64 {
                column.valid.resize(row / 64 + 64, 0);
            }
            column.valid[row / 64] |= 1 << (row % 64);
        }
        self.rows += 1;
    }

    pub fn finish(mut self) -> Result<RecordBatch> {
        let rows = self.rows;
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for field in self.used.iter() {
            let Column { mut values, text, mut valid } = std::mem::take(&mut self.columns[field as usize]);
            valid.resize(rows / 64 + 1, 0);
            let nulls = Some(NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(valid), 0, rows)))
                .filter(|nulls| nulls.null_count() > 0);
            values.resize(rows + usize::from(field.kind() == Kind::Text), text.len() as i64);
            let array: ArrayRef = match field.kind() {
                Kind::Text => Arc::new(LargeStringArray::try_new(
                    OffsetBuffer::new(values.into()),
                    Buffer::from_vec(text),
                    nulls,
                )?),
                Kind::Time => {
                    values.iter_mut().for_each(|seconds| *seconds = seconds.saturating_mul(MILLIS));
                    Arc::new(
                        Int64Array::new(values.into(), nulls)
                            .reinterpret_cast::<TimestampMillisecondType>()
                            .with_timezone(UTC),
                    )
                }
                _ => Arc::new(Int64Array::new(values.into(), nulls)),
            };
            fields.push(arrow::datatypes::Field::new(field.column(), array.data_type().clone(), true));
            arrays.push(array);
        }
        Ok(RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields)),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

/// Calls `visit` with each row of a batch whose columns have the types of [`data_type`].
pub fn each_record(batch: &RecordBatch, record: &mut Record, mut visit: impl FnMut(&mut Record)) {
    let mut numbers: Vec<(Field, Int64Array)> = Vec::new();
    let mut texts: Vec<(Field, &StringViewArray)> = Vec::new();
    for (described, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let Some(field) = Field::from_column(described.name()) else { continue };
        match field.kind() {
            Kind::Text => texts.extend(array.as_string_view_opt().map(|array| (field, array))),
            Kind::Time => numbers.extend(
                array
                    .as_primitive_opt::<TimestampMillisecondType>()
                    .map(|array| (field, array.unary(|millis| millis / MILLIS))),
            ),
            _ => numbers.extend(array.as_primitive_opt::<Int64Type>().map(|array| (field, array.clone()))),
        }
    }
    for row in 0..batch.num_rows() {
        record.clear();
        for (field, array) in numbers.iter().filter(|(_, array)| array.is_valid(row)) {
            record.set_number(*field, array.value(row));
        }
        for (field, array) in texts.iter().filter(|(_, array)| array.is_valid(row)) {
            record.set_text(*field, array.value(row));
        }
        visit(record);
    }
}
