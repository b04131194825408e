//! Reads set-aside rows again, after an upgrade or with other options.

use std::sync::Arc;

use super::chunks::{self, Chunk, Reader};
use super::sink::{Circumstances, Sink};
use super::{Context, Loaded, Options, json, recognize};
use crate::model::{Record, Result};
use crate::site::Site;
use crate::store::imports::{RECORD_CONTEXT, SetAside, Source};

/// For a row that was read well but fitted several runs.
struct WholeRecord;

impl Reader for WholeRecord {
    fn format(&self) -> &'static str {
        RECORD_CONTEXT
    }

    fn read(&self, text: &str, line: usize, sink: &mut Sink<'_>) -> Result<()> {
        sink.push(&mut serde_json::from_str::<Record>(text)?, line, text)
    }
}

/// A row of a storage report, which means nothing without the headings above it.
struct LoneRow;

impl Reader for LoneRow {
    fn format(&self) -> &'static str {
        super::storage::FORMAT
    }

    fn read(&self, text: &str, line: usize, sink: &mut Sink<'_>) -> Result<()> {
        sink.set_aside(
            line,
            text,
            "a row of a storage report cannot be read alone; correct the report and load it again",
        )
    }
}

/// The rows must have been set aside in the same circumstances. Options that are given take the place of the old ones.
pub fn retry(site: &Site, rows: &[SetAside], given: &Options, clusters: &[String]) -> Result<Loaded> {
    let Some(first) = rows.first() else {
        return chunks::load(site, &Context::new(site, given.clone(), clusters), |_| Ok(()));
    };
    let old = Some(&first.context)
        .filter(|context| *context != RECORD_CONTEXT)
        .map(|context| serde_json::from_str::<Circumstances>(context))
        .transpose()?;
    let (was, given) = (old.as_ref().map(|old| old.options.clone()).unwrap_or_default(), given.clone());
    let options = Options {
        cluster: given.cluster.or(was.cluster),
        columns: if given.columns.is_empty() { was.columns } else { given.columns },
        delimiter: given.delimiter.or(was.delimiter),
        timezone: given.timezone.or(was.timezone),
        time_format: given.time_format.or(was.time_format),
        date: given.date.or(was.date),
        node: given.node.or(was.node),
        now: was.now,
    };
    let context = Context::new(site, options, clusters);
    let reader: Arc<dyn Reader> = match &old {
        None => Arc::new(WholeRecord),
        Some(old) if old.format == super::storage::FORMAT => Arc::new(LoneRow),
        Some(old) if old.format == json::FORMAT => Arc::new(json::Job),
        Some(old) if old.format == super::pbs::FORMAT => Arc::new(super::pbs::Log),
        Some(old) if old.format == super::jobcomp::FORMAT => Arc::new(super::jobcomp::Log::new(&context)),
        Some(old) => {
            recognize(
                &rows.iter().take(1_000).fold(old.heading.clone(), |text, row| text + &row.text + "\n"),
                &context,
            )?
            .0
        }
    };
    chunks::load(site, &context, |feed| {
        for rows in rows.chunk_by(|a, b| a.source == b.source) {
            feed.begin(&rows[0].source);
            rows.iter()
                .try_for_each(|row| feed.send(Chunk::new(&reader, row.text.clone().into_bytes(), row.line as usize)))?;
            feed.describe(Source { format: format!("{}, retried", reader.format()), ..Source::default() });
        }
        Ok(())
    })
}
