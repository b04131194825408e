//! The store as DataFusion tables, and read-only SQL over them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray, TimestampSecondArray, new_null_array,
};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;

use super::columns::{self, UTC};
use super::part::Side;
use super::samples::{self, SampleFile};
use super::snapshot::{Slice, Snapshot};
use super::storage::{self, Reading};
use super::table::Pieces;
use crate::model::field::Settles;
use crate::model::samples::{Subject, merged};
use crate::model::{Error, Field, FieldSet, Kind, Record, Result};
use crate::site::cores::Threads;

const VIEWS: [(&str, &str); 2] =
    [("jobs", include_str!("../../sql/views/jobs.sql")), ("steps", include_str!("../../sql/views/steps.sql"))];

/// Queries that `coreyear sql --named` runs. The first line of each says what it shows.
pub const NAMED_QUERIES: [(&str, &str); 6] = [
    ("failures", include_str!("../../sql/queries/failures.sql")),
    ("gpu-use", include_str!("../../sql/queries/gpu-use.sql")),
    ("job-sizes", include_str!("../../sql/queries/job-sizes.sql")),
    ("left-running", include_str!("../../sql/queries/left-running.sql")),
    ("unused-memory", include_str!("../../sql/queries/unused-memory.sql")),
    ("waits", include_str!("../../sql/queries/waits.sql")),
];

/// The one column that comes from the settings.
const THREADS: &str = "threads_per_core";

fn read(snapshot: &Snapshot, slice: &Slice, side: Side, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let mut fields = FieldSet::from(
        schema.fields().iter().filter_map(|column| Field::from_column(column.name())).collect::<Vec<_>>(),
    );
    let threads = schema
        .column_with_name(THREADS)
        .map(|_| snapshot.site.settings.cluster(Some(&slice.part.cluster)).map(Threads::of).unwrap_or_default());
    fields = threads.iter().fold(fields, |fields, threads| fields.with(threads.fields()));
    let (rows, shown) = slice.shown(side)?;
    let conform = |batch: RecordBatch| {
        conformed(&batch, schema, |wanted| {
            let Some(threads) = threads.as_ref().filter(|_| wanted.name() == THREADS) else {
                return Ok(new_null_array(wanted.data_type(), batch.num_rows()));
            };
            let read: Vec<usize> =
                threads.fields().iter().filter_map(|field| batch.schema_ref().index_of(field.column()).ok()).collect();
            let mut counts = Vec::with_capacity(batch.num_rows());
            columns::each_record(&batch.project(&read)?, &mut Record::default(), |job| {
                counts.push(i64::from(threads.per_core(job)))
            });
            Ok(Arc::new(Int64Array::from(counts)))
        })
    };
    rows.batches(fields, shown.as_deref())?.map(|batch| conform(batch?)).collect()
}

/// The batch in the schema's columns. `absent` makes those that it lacks.
fn conformed(
    batch: &RecordBatch,
    schema: &SchemaRef,
    absent: impl Fn(&arrow::datatypes::Field) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let column = |wanted: &Arc<arrow::datatypes::Field>| match batch.column_by_name(wanted.name()) {
        Some(found) => Ok(arrow::compute::cast(found, wanted.data_type())?),
        None => absent(wanted),
    };
    let (columns, options) = (schema.fields().iter().map(column).collect::<Result<_>>()?, RecordBatchOptions::new());
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options.with_row_count(Some(batch.num_rows())))?)
}

/// Times carry the site's zone, so that days, months and literals are the site's.
fn schema(zone: &str) -> SchemaRef {
    let column = |field: &Field| {
        let data_type = if field.kind() == Kind::Time {
            DataType::Timestamp(TimeUnit::Second, Some(zone.into()))
        } else {
            columns::data_type(*field)
        };
        arrow::datatypes::Field::new(field.column(), data_type, true)
    };
    let shown = Field::ALL
        .iter()
        .filter(|field| {
            field.settles() != Settles::Internal
                && !matches!(field, Field::IdKnown | Field::Sibling | Field::HourGuessed)
        })
        .map(column);
    Arc::new(Schema::new(
        shown.chain([arrow::datatypes::Field::new(THREADS, DataType::Int64, true)]).collect::<Vec<_>>(),
    ))
}

fn storage_table(snapshot: &Snapshot, zone: &str) -> Result<RecordBatch> {
    let readings = storage::history(&snapshot.site.db()?)?;
    let text =
        |of: fn(&Reading) -> &String| Arc::new(StringArray::from_iter_values(readings.iter().map(of))) as ArrayRef;
    let number = |of: fn(&Reading) -> Option<i64>| Arc::new(Int64Array::from_iter(readings.iter().map(of))) as ArrayRef;
    let days = TimestampSecondArray::from_iter_values(readings.iter().map(|reading| reading.day.0)).with_timezone(zone);
    Ok(RecordBatch::try_from_iter([
        ("day", Arc::new(days) as ArrayRef),
        ("filesystem", text(|reading| &reading.filesystem)),
        ("kind", text(|reading| &reading.kind)),
        ("owner", text(|reading| &reading.owner)),
        ("project", text(|reading| &reading.within)),
        ("bytes", number(|reading| reading.bytes.used)),
        ("bytes_quota", number(|reading| reading.bytes.quota)),
        ("files", number(|reading| reading.files.used)),
        ("files_quota", number(|reading| reading.files.quota)),
    ])?)
}

fn samples_table(snapshot: &Snapshot, subject: Subject, zone: &str) -> Result<Pieces> {
    let (db, directory) = (snapshot.site.db()?, snapshot.site.directory.clone());
    let reading = db.unchecked_transaction()?;
    let files = SampleFile::select(&reading, "subject = ?", [subject as u8])?;
    let mut waiting = std::collections::BTreeMap::<String, Vec<_>>::new();
    for (cluster, track) in samples::recent(&reading, |kind, _, _| kind == subject)?.0 {
        waiting.entry(cluster).or_default().push(track);
    }
    let waiting =
        waiting.into_iter().map(|(cluster, tracks)| Ok((cluster, samples::file::batch(subject, &merged(tracks))?)));
    let waiting: Vec<(String, RecordBatch)> = waiting.collect::<Result<_>>()?;
    let shown = |stored: &Arc<arrow::datatypes::Field>| {
        let data_type = match stored.data_type() {
            DataType::Dictionary(..) => DataType::Utf8,
            DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Second, Some(zone.into())),
            other => other.clone(),
        };
        arrow::datatypes::Field::new(stored.name(), data_type, true)
    };
    let mut columns = vec![arrow::datatypes::Field::new("cluster", DataType::Utf8, true)];
    columns.extend(samples::file::batch(subject, &[])?.schema().fields().iter().map(shown));
    let count = files.len() + waiting.len();
    let read = move |index: usize, schema: &SchemaRef| {
        let conform = |cluster: &str, batch: &RecordBatch| {
            conformed(batch, schema, |_| {
                Ok(Arc::new(StringArray::from_iter_values(std::iter::repeat_n(cluster, batch.num_rows()))))
            })
        };
        match files.get(index) {
            Some(file) => samples::file::batches(file.read(&directory)?, None)?
                .map(|batch| conform(&file.cluster, &batch?))
                .collect(),
            None => waiting.get(index - files.len()).iter().map(|(cluster, batch)| conform(cluster, batch)).collect(),
        }
    };
    Ok(Pieces { schema: Arc::new(Schema::new(columns)), count, read: Arc::new(read) })
}

/// Runs one query that can only read our tables. `start` gets the schema of the result, and `each` its batches.
pub fn run<T>(
    snapshot: Snapshot,
    query: &str,
    start: impl FnOnce(&Schema) -> Result<T>,
    mut each: impl FnMut(&mut T, &RecordBatch) -> Result<()>,
) -> Result<T> {
    if !snapshot.scope.is_everything() {
        return Err(Error::Denied("SQL reads everyone's records".to_owned()));
    }
    let settings = snapshot.site.settings.clone();
    let zone = if settings.timezone.0 == chrono_tz::UTC { UTC } else { settings.timezone.0.name() };
    // The rest of the limit is for what the pool does not count: the files being read, and rows on their way out.
    let pool = FairSpillPool::new(settings.sql.memory_limit.0.max(0) as usize / 2);
    let spill = snapshot.site.directory.join("cache/spill");
    crate::site::directory::private_directory(&spill)?;
    let disk = DiskManagerBuilder::default()
        .with_mode(datafusion::execution::disk_manager::DiskManagerMode::Directories(vec![spill]))
        .with_max_temp_directory_size(16 << 30);
    let environment =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_disk_manager_builder(disk).build_arc()?;
    let config = SessionConfig::new().with_information_schema(true).set_str("datafusion.execution.time_zone", zone);
    let context = SessionContext::new_with_config_rt(config, environment);
    let (schema, snapshot) = (schema(zone), Arc::new(snapshot));
    for (name, side) in [("job_records", Side::Jobs), ("step_records", Side::Steps)] {
        let (snapshot, count) = (snapshot.clone(), snapshot.all().len());
        let read =
            Arc::new(move |index: usize, schema: &SchemaRef| read(&snapshot, &snapshot.all()[index], side, schema));
        context.register_table(name, Arc::new(Pieces { schema: schema.clone(), count, read }))?;
    }
    let names = |table: &str| [table, "information_schema"].iter().any(|name| query.to_lowercase().contains(name));
    for subject in Subject::ALL {
        let name = format!("{}_samples", subject.name());
        if names(&name) {
            context.register_table(name, Arc::new(samples_table(&snapshot, subject, zone)?))?;
        }
    }
    // Years of readings would slow every other query.
    if names("storage") {
        context.register_batch("storage", storage_table(&snapshot, zone)?)?;
    }
    tokio::runtime::Builder::new_multi_thread().thread_stack_size(16 << 20).build()?.block_on(async {
        for (name, view) in VIEWS {
            context.register_table(name, context.sql(view).await?.into_view())?;
        }
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        let mut batches = context.sql_with_options(query, read_only).await?.execute_stream().await?;
        let mut state = start(&batches.schema())?;
        while let Some(batch) = batches.next().await {
            each(&mut state, &batch?)?;
        }
        Ok(state)
    })
}
