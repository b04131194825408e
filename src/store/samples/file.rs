//! Tracks as Parquet: a row for each point, in order of node, with only the columns that the subject has.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Float32Array, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampSecondArray,
};
use arrow::datatypes::{DataType, Float32Type, Int32Type, Int64Type, TimestampSecondType};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::model::samples::{Origin, Point, Subject, Track};
use crate::model::{Error, Result, Timestamp};
use crate::store::columns::UTC;

/// A look-up decodes no less than a row group.
const GROUP_POINTS: usize = 32_768;

/// The columns of an origin's node, card, job, user and label.
fn origin_columns(subject: Subject) -> [Option<&'static str>; 5] {
    match subject {
        Subject::Node => [Some("node"), None, None, None, None],
        Subject::Job => [Some("node"), None, Some("job_id_raw"), None, None],
        Subject::Gpu => [Some("node"), Some("gpu"), Some("job_id_raw"), None, Some("model")],
        Subject::Login => [Some("node"), None, None, Some("user_name"), Some("command")],
    }
}

pub fn batch(subject: Subject, tracks: &[Track]) -> Result<RecordBatch> {
    let each_point = || tracks.iter().flat_map(|track| &track.points);
    let positions = (0..).zip(tracks).flat_map(|(position, track)| std::iter::repeat_n(position, track.points.len()));
    let positions = Int32Array::from_iter_values(positions);
    let text = |of: fn(&Origin) -> &str| -> Result<ArrayRef> {
        let values = StringArray::from_iter_values(tracks.iter().map(|track| of(&track.origin)));
        Ok(Arc::new(DictionaryArray::try_new(positions.clone(), Arc::new(values))?))
    };
    let number = |of: fn(&Origin) -> Option<i64>| -> Result<ArrayRef> {
        let values = Int64Array::from_iter(tracks.iter().map(|track| of(&track.origin)));
        Ok(arrow::compute::take(&values, &positions, None)?)
    };
    let origins: [&dyn Fn() -> Result<ArrayRef>; 5] = [
        &|| text(|origin| &origin.node),
        &|| number(|origin| origin.gpu),
        &|| number(|origin| origin.job),
        &|| text(|origin| &origin.user),
        &|| text(|origin| &origin.label),
    ];
    let mut columns = Vec::new();
    for (name, make) in origin_columns(subject).into_iter().zip(origins) {
        if let Some(name) = name {
            columns.push((name, make()?, true));
        }
    }
    let times = TimestampSecondArray::from_iter_values(each_point().map(|point| point.time.0)).with_timezone(UTC);
    columns.push(("time", Arc::new(times), false));
    let seconds = Int32Array::from_iter_values(each_point().map(|point| point.seconds as i32));
    columns.push(("seconds", Arc::new(seconds), false));
    for (index, name) in subject.readings().iter().enumerate() {
        let values = Float32Array::from_iter(each_point().map(|point| Option::<f32>::from(point.readings()[index])));
        columns.push((name, Arc::new(values), true));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

pub fn encode(subject: Subject, tracks: &[Track]) -> Result<Vec<u8>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled("node".into(), EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let readings = subject.readings().iter().map(|name| (*name, Encoding::BYTE_STREAM_SPLIT));
    for (name, encoding) in readings.chain(["time", "seconds"].map(|name| (name, Encoding::DELTA_BINARY_PACKED))) {
        properties =
            properties.set_column_dictionary_enabled(name.into(), false).set_column_encoding(name.into(), encoding);
    }
    let mut writer = ArrowWriter::try_new(Vec::new(), batch(subject, &[])?.schema(), Some(properties.build()))?;
    for group in super::in_pieces(tracks, GROUP_POINTS) {
        writer.write(&batch(subject, group)?)?;
        writer.flush()?;
    }
    Ok(writer.into_inner()?)
}

/// With `nodes`, only the row groups that may have one of them.
pub fn batches(
    bytes: Vec<u8>,
    nodes: Option<&BTreeSet<String>>,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes))?;
    let is_wanted = |group: &RowGroupMetaData| {
        let range = group.column(0).statistics().and_then(|range| range.min_bytes_opt().zip(range.max_bytes_opt()));
        nodes
            .zip(range)
            .is_none_or(|(nodes, (first, last))| nodes.iter().any(|node| (first..=last).contains(&node.as_bytes())))
    };
    let groups = reader.metadata().row_groups().iter().enumerate().filter(|(_, group)| is_wanted(group));
    let groups = groups.map(|(index, _)| index).collect();
    Ok(reader.with_row_groups(groups).with_batch_size(8_192).build()?.map(|batch| Ok(batch?)))
}

fn text_at(column: Option<&ArrayRef>, row: usize) -> Option<&str> {
    let column = column?.as_dictionary_opt::<Int32Type>()?;
    Some(column.values().as_string_opt::<i32>()?.value(column.key(row)?))
}

fn number_at(column: Option<&ArrayRef>, row: usize) -> Option<i64> {
    let column = column?.as_primitive_opt::<Int64Type>()?;
    column.is_valid(row).then(|| column.value(row))
}

/// A long track comes as several.
pub fn tracks(subject: Subject, batch: &RecordBatch) -> Result<Vec<Track>> {
    let missing = || Error::input("a file of samples lacks one of its columns", "restore a backup");
    let named = |name: &str| batch.column_by_name(name);
    let origins = origin_columns(subject).map(|name| named(name?));
    // Within a batch a name has one key, and keys are quicker to compare.
    let key_of = |column: &ArrayRef| match column.data_type() {
        DataType::Dictionary(..) => arrow::array::make_array(column.as_any_dictionary().keys().to_data()),
        _ => column.clone(),
    };
    let times =
        named("time").and_then(|column| column.as_primitive_opt::<TimestampSecondType>()).ok_or_else(missing)?;
    let seconds = named("seconds").and_then(|column| column.as_primitive_opt::<Int32Type>()).ok_or_else(missing)?;
    let readings = subject.readings().iter().map(|name| named(name)?.as_primitive_opt::<Float32Type>());
    let readings: Vec<&Float32Array> = readings.collect::<Option<_>>().ok_or_else(missing)?;
    let point = |row: usize| {
        let mut point = Point::at(Timestamp(times.value(row)), seconds.value(row) as u32);
        for (reading, column) in point.readings_mut().into_iter().zip(&readings) {
            *reading = column.is_valid(row).then(|| column.value(row)).into();
        }
        point
    };
    let track = |rows: std::ops::Range<usize>| {
        let [node, gpu, job, user, label] = origins;
        let [node, user, label] =
            [node, user, label].map(|column| text_at(column, rows.start).unwrap_or_default().to_owned());
        let [gpu, job] = [gpu, job].map(|column| number_at(column, rows.start));
        Track { origin: Origin { subject, node, gpu, job, user, label }, points: rows.map(point).collect() }
    };
    let keys: Vec<ArrayRef> = origins.into_iter().flatten().map(key_of).collect();
    Ok(arrow::compute::partition(&keys)?.ranges().into_iter().map(track).collect())
}
