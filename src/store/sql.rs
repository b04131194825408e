//! The store as DataFusion tables, and read-only SQL over them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray, TimestampSecondArray, new_null_array,
};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;

use super::columns::{self, UTC};
use super::part::Side;
use super::snapshot::{Slice, Snapshot};
use super::storage::{self, Reading};
use crate::model::field::Settles;
use crate::model::{Error, Field, FieldSet, Kind, Record, Result};
use crate::site::Scope;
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

struct Records {
    snapshot: Arc<Snapshot>,
    side: Side,
    schema: SchemaRef,
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.side.fmt(f)
    }
}

#[async_trait]
impl TableProvider for Records {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema =
            projection.map_or(Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        let count = session.config().target_partitions().min(self.snapshot.all().len()).max(1);
        let share = |first| {
            Arc::new(Share {
                records: Records { snapshot: self.snapshot.clone(), side: self.side, schema: schema.clone() },
                first,
                count,
            }) as _
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..count).map(share).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// Every `count`th slice from `first` on.
#[derive(Debug)]
struct Share {
    records: Records,
    first: usize,
    count: usize,
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.records.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (snapshot, side, schema) = (self.records.snapshot.clone(), self.records.side, self.records.schema.clone());
        let batches = (self.first..snapshot.all().len()).step_by(self.count).flat_map(move |index| {
            match read(&snapshot, &snapshot.all()[index], side, &schema) {
                Ok(batches) => batches.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(DataFusionError::Execution(error.to_string()))],
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(self.records.schema.clone(), futures::stream::iter(batches)))
    }
}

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
        let column = |wanted: &Arc<arrow::datatypes::Field>| -> Result<ArrayRef> {
            Ok(match (batch.column_by_name(wanted.name()), &threads) {
                (Some(found), _) => arrow::compute::cast(found, wanted.data_type())?,
                (None, Some(threads)) if wanted.name() == THREADS => {
                    let read: Vec<usize> = threads
                        .fields()
                        .iter()
                        .filter_map(|field| batch.schema_ref().index_of(field.column()).ok())
                        .collect();
                    let mut counts = Vec::with_capacity(batch.num_rows());
                    columns::each_record(&batch.project(&read)?, &mut Record::default(), |job| {
                        counts.push(i64::from(threads.per_core(job)))
                    });
                    Arc::new(Int64Array::from(counts))
                }
                (None, _) => new_null_array(wanted.data_type(), batch.num_rows()),
            })
        };
        let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
        )?)
    };
    rows.batches(fields, shown.as_deref())?.map(|batch| conform(batch?)).collect()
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

/// Runs one query that can only read our tables. `start` gets the schema of the result, and `each` its batches.
pub fn run<T>(
    snapshot: Snapshot,
    query: &str,
    start: impl FnOnce(&Schema) -> Result<T>,
    mut each: impl FnMut(&mut T, &RecordBatch) -> Result<()>,
) -> Result<T> {
    if snapshot.scope != Scope::Everything {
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
        context.register_table(name, Arc::new(Records { snapshot: snapshot.clone(), side, schema: schema.clone() }))?;
    }
    // Years of readings would slow every other query.
    if query.to_lowercase().contains("storage") || query.to_lowercase().contains("information_schema") {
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
