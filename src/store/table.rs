//! A DataFusion table whose pieces are read as the query asks for them.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use crate::model::Result;

/// Gives one piece, in the columns of the schema.
type Read = dyn Fn(usize, &SchemaRef) -> Result<Vec<RecordBatch>> + Send + Sync;

#[derive(Clone)]
pub struct Pieces {
    pub schema: SchemaRef,
    pub count: usize,
    pub read: Arc<Read>,
}

impl fmt::Debug for Pieces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pieces", self.count)
    }
}

#[async_trait]
impl TableProvider for Pieces {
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
        let step = session.config().target_partitions().min(self.count).max(1);
        let share =
            |first| Arc::new(Share { pieces: Self { schema: schema.clone(), ..self.clone() }, first, step }) as _;
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..step).map(share).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// Every `step`th piece from `first` on.
#[derive(Debug)]
struct Share {
    pieces: Pieces,
    first: usize,
    step: usize,
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.pieces.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Pieces { schema, count, read } = self.pieces.clone();
        let batches = (self.first..count).step_by(self.step).flat_map(move |index| match read(index, &schema) {
            Ok(batches) => batches.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(DataFusionError::Execution(error.to_string()))],
        });
        Box::pin(RecordBatchStreamAdapter::new(self.pieces.schema.clone(), futures::stream::iter(batches)))
    }
}
