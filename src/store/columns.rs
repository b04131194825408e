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

const BLOCK_ROWS: usize = u64::BITS as usize;

#[derive(Default)]
struct Column {
    /// Each row's number, or where its text ends.
    values: Vec<i64>,
    text: Vec<u8>,
    valid: Vec<u64>,
}

/// A column's last few rows. Writing each row straight to dozens of long columns would keep missing the cache.
struct Block {
    valid: u64,
    values: [i64; BLOCK_ROWS],
}

/// Columns for the fields that some row has, and no others.
pub struct BatchBuilder {
    columns: Vec<Column>,
    blocks: Vec<Block>,
    used: FieldSet,
    rows: usize,
    expected_rows: usize,
}

impl BatchBuilder {
    pub fn new(expected_rows: usize) -> Self {
        let columns = Field::ALL.iter().map(|_| Column::default()).collect();
        let blocks = Field::ALL.iter().map(|_| Block { valid: 0, values: [0; BLOCK_ROWS] }).collect();
        Self { columns, blocks, used: FieldSet::of(&[Field::JobNumber]), rows: 0, expected_rows }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn push(&mut self, record: &Record) {
        let (row, fields) = (self.rows % BLOCK_ROWS, record.fields());
        self.used = self.used.with(fields);
        for field in fields.without(FieldSet::TEXT).iter() {
            let block = &mut self.blocks[field as usize];
            block.values[row] = record.number(field).unwrap_or(0);
            block.valid |= 1 << row;
        }
        for field in fields.only(FieldSet::TEXT).iter() {
            let (block, text) = (&mut self.blocks[field as usize], &mut self.columns[field as usize].text);
            text.extend_from_slice(record.text_bytes(field));
            block.values[row] = text.len() as i64;
            block.valid |= 1 << row;
        }
        self.rows += 1;
        if row + 1 == BLOCK_ROWS {
            self.end_block(self.rows / BLOCK_ROWS - 1);
        }
    }

    fn end_block(&mut self, earlier_blocks: usize) {
        for field in self.used.iter() {
            let (block, column) = (&mut self.blocks[field as usize], &mut self.columns[field as usize]);
            let is_text = field.kind() == Kind::Text;
            if column.values.is_empty() {
                column.values.reserve(self.expected_rows + BLOCK_ROWS + 1);
                column.values.resize(earlier_blocks * BLOCK_ROWS + usize::from(is_text), 0);
                column.valid.resize(earlier_blocks, 0);
            }
            if is_text && block.valid != u64::MAX {
                // A row with no text ends where the one before it does.
                let mut end = column.values.last().copied().unwrap_or(0);
                for value in &mut block.values {
                    end = end.max(*value);
                    *value = end;
                }
            }
            column.values.extend_from_slice(&block.values);
            column.valid.push(std::mem::take(&mut block.valid));
        }
    }

    pub fn finish(mut self) -> Result<RecordBatch> {
        let rows = self.rows;
        self.end_block(rows / BLOCK_ROWS);
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for field in self.used.iter() {
            let Column { mut values, text, valid } = std::mem::take(&mut self.columns[field as usize]);
            let nulls = Some(NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(valid), 0, rows)))
                .filter(|nulls| nulls.null_count() > 0);
            values.truncate(rows + usize::from(field.kind() == Kind::Text));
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
