//! Writing and reading the two Parquet files of a part.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int32Type, Schema};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use xxhash_rust::xxh3::xxh3_64;

use super::catalogue::Part;
use super::columns::{self, BatchBuilder};
use crate::model::error::AtPath;
use crate::model::{Error, Field, FieldSet, Kind, Phase, Record, Result};
use crate::site::Site;
use crate::site::directory::private_file;

const PAGE_ROWS: usize = 8_192;
const BATCH_ROWS: usize = 4_096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Jobs,
    Steps,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Jobs, Self::Steps];

    pub fn directory(self, site: &Path) -> PathBuf {
        site.join(["store/jobs", "store/steps"][self as usize])
    }
}

impl Part {
    pub fn path(&self, site: &Path, side: Side) -> PathBuf {
        side.directory(site).join(format!("{}.parquet", self.name))
    }

    pub fn read(&self, site: &Path, side: Side) -> Result<Vec<u8>> {
        read_checked(&self.path(site, side), self.hashes[side as usize])
    }
}

/// A file's bytes, checked against the catalogue so that damage never becomes a wrong total.
pub(super) fn read_checked(path: &Path, hash: i64) -> Result<Vec<u8>> {
    let bytes = fs::read(path).at_path(path)?;
    if xxh3_64(&bytes) as i64 != hash {
        return Err(Error::input(
            format!("{} is damaged: its checksum is wrong", path.display()),
            "copy it back from a backup",
        ));
    }
    Ok(bytes)
}

pub struct PartBuilder {
    part: Part,
    batches: [BatchBuilder; 2],
}

impl PartBuilder {
    pub fn new(cluster: &str, expected_rows: usize) -> Self {
        Self { part: Part::empty(cluster), batches: Side::BOTH.map(|_| BatchBuilder::new(expected_rows)) }
    }

    pub fn steps(&self) -> usize {
        self.batches[Side::Steps as usize].rows()
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(BatchBuilder::rows).sum()
    }

    pub fn push(&mut self, row: &Record) {
        let part = &mut self.part;
        part.numbers.include(row.job_number().0);
        row.number(Field::RawId).into_iter().for_each(|raw| part.raw_ids.include(raw));
        row.number(Field::Import).into_iter().for_each(|import| part.imports.include(import));
        part.raw_only += i64::from(!row.has(Field::IdKnown));
        if row.is_step() {
            part.steps += 1;
            return self.batches[Side::Steps as usize].push(row);
        }
        part.jobs += 1;
        part.unfinished += i64::from(matches!(row.phase(), Phase::Pending | Phase::Running));
        part.undated += i64::from(!row.has(Field::RunStart) && !row.has(Field::End));
        for field in [Field::Submit, Field::Eligible, Field::Start, Field::End, Field::RunStart, Field::RunEnd] {
            row.number(field).into_iter().for_each(|time| part.times.include(time));
        }
        self.batches[Side::Jobs as usize].push(row);
    }

    /// The part and the bytes of its files.
    pub fn encode(self, compression: Compression) -> Result<(Part, [Vec<u8>; 2])> {
        let [jobs, steps] = self.batches;
        let files = [encode(&jobs.finish()?, compression)?, encode(&steps.finish()?, compression)?];
        let hashes = files.each_ref().map(|bytes| xxh3_64(bytes) as i64);
        let name = format!("{}-{:016x}", self.part.numbers.first, fastrand::u64(..));
        Ok((Part { name, hashes, ..self.part }, files))
    }

    /// The files are not yet durable: the commit syncs them.
    pub fn write(self, site: &Site) -> Result<Part> {
        let (part, files) = self.encode(Compression::ZSTD(ZstdLevel::try_new(1)?))?;
        for (side, bytes) in Side::BOTH.into_iter().zip(files) {
            let path = part.path(&site.directory, side);
            private_file(&path)?.write_all(&bytes).at_path(&path)?;
        }
        Ok(part)
    }
}

/// A dictionary suits values that repeat. These are the fields whose values seldom do.
fn encoding(field: Field) -> Option<Encoding> {
    use Field::*;
    match field {
        JobId => Some(Encoding::DELTA_BYTE_ARRAY),
        JobNumber | RawId | ArrayTask | FirstStep | Import | IdKnown => Some(Encoding::DELTA_BINARY_PACKED),
        _ if field.kind() == Kind::Time => Some(Encoding::DELTA_BINARY_PACKED),
        Elapsed | RunSeconds | Planned | Priority | PeakMem | NeededMem | Energy | AveCpu | MinCpu => {
            Some(Encoding::BYTE_STREAM_SPLIT)
        }
        MaxRss | AveRss | MaxVmSize | AveVmSize | MaxDiskRead | AveDiskRead | MaxDiskWrite | AveDiskWrite => {
            Some(Encoding::BYTE_STREAM_SPLIT)
        }
        _ if field.kind() == Kind::Micros => Some(Encoding::BYTE_STREAM_SPLIT),
        _ => None,
    }
}

fn encode(batch: &RecordBatch, compression: Compression) -> Result<Vec<u8>> {
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(PAGE_ROWS)
        .set_data_page_row_count_limit(PAGE_ROWS);
    for field in batch.schema_ref().fields().iter().filter_map(|described| Field::from_column(described.name())) {
        if let Some(encoding) = encoding(field) {
            properties = properties
                .set_column_dictionary_enabled(field.column().into(), false)
                .set_column_encoding(field.column().into(), encoding);
        }
        // Other readers, such as DuckDB, skip files by these.
        if matches!(field, Field::JobNumber | Field::RunStart | Field::End) {
            properties = properties.set_column_statistics_enabled(field.column().into(), EnabledStatistics::Chunk);
        }
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

/// The rows of one file, which is held in memory.
#[derive(Clone)]
pub struct Rows {
    bytes: bytes::Bytes,
    metadata: ArrowReaderMetadata,
    fields: Vec<Field>,
}

fn describe(
    parquet: Arc<ParquetMetaData>,
    fields: &[Field],
    type_of: impl Fn(Field) -> DataType,
) -> Result<ArrowReaderMetadata> {
    let columns = fields.iter().map(|field| arrow::datatypes::Field::new(field.column(), type_of(*field), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(columns)));
    Ok(ArrowReaderMetadata::try_new(parquet, ArrowReaderOptions::new().with_schema(schema))?)
}

impl Rows {
    pub(super) fn new(bytes: bytes::Bytes) -> Result<Self> {
        let parquet = Arc::new(ParquetMetaDataReader::new().parse_and_finish(&bytes)?);
        let known = |column: &Arc<parquet::schema::types::ColumnDescriptor>| {
            Field::from_column(column.name()).ok_or_else(|| {
                Error::input(
                    format!("the store has a column {:?} from a later version", column.name()),
                    "upgrade Coreyear",
                )
            })
        };
        let fields: Vec<Field> =
            parquet.file_metadata().schema_descr().columns().iter().map(known).collect::<Result<_>>()?;
        let metadata = describe(parquet, &fields, columns::data_type)?;
        Ok(Self { bytes, metadata, fields })
    }

    pub(super) fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    pub(super) fn count(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    fn reader(&self, fields: FieldSet) -> ParquetRecordBatchReaderBuilder<bytes::Bytes> {
        let leaves = self.fields.iter().enumerate().filter(|(_, field)| fields.contains(**field)).map(|(leaf, _)| leaf);
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves))
    }

    /// Those of `fields` that the file has, for the rows in `only`: ascending ranges that do not overlap.
    pub(super) fn batches(&self, fields: FieldSet, only: Option<&[Range<usize>]>) -> Result<ParquetRecordBatchReader> {
        let mut builder = self.reader(fields).with_batch_size(BATCH_ROWS);
        if let Some(ranges) = only {
            builder =
                builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges.iter().cloned(), self.count()));
        }
        Ok(builder.build()?)
    }

    /// Calls `visit` with the position and content of each row.
    pub fn each(
        &self,
        fields: FieldSet,
        only: Option<&[Range<usize>]>,
        mut visit: impl FnMut(usize, &mut Record),
    ) -> Result<()> {
        let everything = 0..self.count();
        let mut positions = only.unwrap_or(std::slice::from_ref(&everything)).iter().cloned().flatten();
        let mut record = Record::default();
        for batch in self.batches(fields, only)? {
            columns::each_record(&batch?, &mut record, |record| visit(positions.next().unwrap_or(0), record));
        }
        Ok(())
    }

    /// The rows in which any of these text fields passes the test, which is asked once for each different text.
    pub(super) fn with_text(
        &self,
        fields: FieldSet,
        passes: impl Fn(Field, &str) -> bool,
    ) -> Result<Vec<Range<usize>>> {
        let coded = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
        let type_of = |field| if fields.contains(field) { coded.clone() } else { columns::data_type(field) };
        let rows =
            Self { metadata: describe(self.metadata.metadata().clone(), &self.fields, type_of)?, ..self.clone() };
        let mut chosen = vec![false; self.count()];
        for field in fields.iter() {
            let unknown = passes(field, "");
            if !self.has(field) {
                chosen.iter_mut().for_each(|chosen| *chosen |= unknown);
                continue;
            }
            let mut places = chosen.iter_mut();
            for batch in rows.reader(FieldSet::of(&[field])).with_batch_size(self.count()).build()? {
                let batch = batch?;
                let column = batch.column(0).as_dictionary::<Int32Type>();
                let texts = column.values().as_string::<i32>();
                let verdicts: Vec<bool> = texts.iter().map(|text| passes(field, text.unwrap_or_default())).collect();
                for (code, chosen) in column.keys().iter().zip(&mut places) {
                    *chosen |= code.map_or(unknown, |code| verdicts[code as usize]);
                }
            }
        }
        Ok(BooleanBuffer::from(chosen).set_slices().map(|(start, end)| start..end).collect())
    }

    /// The rows whose job number passes the test.
    pub(super) fn numbered(&self, wanted: impl Fn(i64) -> bool) -> Result<Vec<Range<usize>>> {
        let mut ranges = Vec::new();
        self.each(FieldSet::of(&[Field::JobNumber]), None, |position, row| {
            if wanted(row.job_number().0) {
                Self::select(&mut ranges, position..position + 1);
            }
        })?;
        Ok(ranges)
    }

    /// The rows that are in both lists.
    pub(super) fn common(one: &[Range<usize>], other: &[Range<usize>]) -> Vec<Range<usize>> {
        let overlaps = |own: &Range<usize>| {
            let (start, end) = (own.start, own.end);
            let later = other[other.partition_point(|its| its.end <= start)..].iter();
            later.take_while(move |its| its.start < end).map(move |its| its.start.max(start)..its.end.min(end))
        };
        one.iter().flat_map(overlaps).collect()
    }

    /// Adds rows to a list for [`Rows::each`].
    pub fn select(ranges: &mut Vec<Range<usize>>, rows: Range<usize>) {
        match ranges.last_mut() {
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ if rows.is_empty() => {}
            _ => ranges.push(rows),
        }
    }
}
