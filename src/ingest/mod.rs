//! Readers for every form that job records come in. All end in the same rows, and one import commits them or none.

pub mod advice;
mod chunks;
mod events;
pub mod exporters;
pub mod file_ages;
pub mod input;
mod jobcomp;
mod json;
mod pbs;
mod retry;
mod sacct;
mod samples;
mod sink;
mod storage;
pub mod swf;
mod times;

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

use self::chunks::{Feed, Reader};
pub use self::input::open_text;
pub use self::retry::retry;
pub use self::sacct::FORMAT as SACCT_TEXT;
use crate::model::{Error, FieldSet, Result, Zone};
use crate::site::Site;
use crate::store::imports::{Import, Source};

/// What a person may have to say about their files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct Options {
    /// The cluster that the records belong to, whatever they say
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The columns of sacct output that has no header, as given to `sacct --format`
    #[arg(long, value_delimiter = ',', value_name = "A,B,…")]
    pub columns: Vec<String>,
    /// The text between columns, if it is unusual and there is no header
    #[arg(long, value_name = "TEXT")]
    pub delimiter: Option<String>,
    /// The zone of the files' times [default: the site's]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<Zone>,
    /// The SLURM_TIME_FORMAT that the files were written with, where it is ambiguous
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// The day of a storage report that names none [default: today]
    #[arg(long)]
    pub date: Option<chrono::NaiveDate>,
    /// The host of telemetry that names none, such as a log of nvidia-smi
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// The time of an exporter's output, which has none of its own.
    #[arg(skip)]
    pub now: Option<crate::model::Timestamp>,
}

/// What readers need to know besides their text.
#[derive(Clone)]
struct Context {
    options: Options,
    zone: Zone,
    /// The site's clusters. Records that name none belong to the only one.
    clusters: Vec<String>,
}

impl Context {
    fn new(site: &Site, mut options: Options, clusters: &[String]) -> Self {
        let known =
            |given: String| clusters.iter().find(|name| name.eq_ignore_ascii_case(&given)).cloned().unwrap_or(given);
        options.cluster = options.cluster.map(known);
        Self { zone: options.timezone.unwrap_or(site.settings.timezone), options, clusters: clusters.to_vec() }
    }
}

/// An import that is ready to commit, and what its job rows had between them in each source.
pub struct Loaded {
    pub import: Import,
    pub fields: Vec<FieldSet>,
}

/// Tells a text format by its first lines. Gives its reader and how many bytes of heading to skip.
fn recognize(head: &str, context: &Context) -> Result<(Arc<dyn Reader>, usize)> {
    let recognizers = [
        samples::recognize,
        exporters::recognize,
        events::recognize,
        jobcomp::recognize,
        pbs::recognize,
        swf::recognize,
        sacct::recognize,
        storage::recognize,
    ];
    recognizers.iter().find_map(|recognize| recognize(head, context).transpose()).unwrap_or_else(|| {
        let help = "Coreyear reads sacct text or JSON, jobcomp logs, `sacctmgr -P show event`, SWF and PBS logs, \
                    storage reports and telemetry; for output with no header, add --columns";
        Err(Error::input("this is not a form of job records that Coreyear knows", help))
    })
}

fn read_source(mut text: impl Read, name: &str, context: &Context, feed: &mut Feed<'_>) -> Result<String> {
    let head = chunks::read_head(&mut text)?;
    let start = chunks::to_text(head[..head.len().min(chunks::HEAD_BYTES)].to_vec());
    if start.lines().all(sacct::is_noise) && head.len() < chunks::HEAD_BYTES {
        return Ok("empty".to_owned());
    }
    if let Some(skip) = json::start(&start).filter(|_| !storage::is_json(&start)) {
        json::split(head[skip..].chain(text), start[..skip].matches('\n').count(), feed)?;
        return Ok(json::FORMAT.to_owned());
    }
    let (reader, heading) = recognize(&start, context).map_err(|error| error.at(name))?;
    let format = reader.format().to_owned();
    chunks::split(head, heading, text, reader, feed).map(|()| format)
}

/// Reads files, folders and standard input (`-`). It changes nothing: the caller commits the import.
pub fn read(
    site: &Site,
    paths: &[PathBuf],
    options: Options,
    clusters: &[String],
    progress: &ProgressBar,
) -> Result<Loaded> {
    let context = Context::new(site, options, clusters);
    let files = input::expand(paths)?;
    progress.set_length(files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum());
    let mut loaded = chunks::load(site, &context, |feed| {
        for path in &files {
            let name = if path.as_os_str() == "-" { "standard input".to_owned() } else { path.display().to_string() };
            let mut file = input::Hashed::new(progress.wrap_read(input::open(path)?));
            feed.begin(&name);
            let format = input::decode(&mut file)
                .and_then(|text| read_source(text, &name, &context, feed))
                .map_err(|error| input::explain(error, &name))?;
            feed.describe(Source { format, checksum: file.checksum(), ..Source::default() });
        }
        Ok(())
    })?;
    // With no header to vouch for the columns, a file of nothing but bad rows has the wrong ones.
    let all_bad =
        |source: &&Source| !context.options.columns.is_empty() && source.jobs + source.steps + source.events == 0;
    loaded.import.set_aside.sort();
    let mut sources = loaded.import.sources.iter().filter(all_bad);
    match sources.find_map(|source| loaded.import.set_aside.iter().find(|row| row.source == source.name)) {
        Some(row) => Err(Error::input(
            format!("{}:{}: {}", row.source, row.line, row.reason),
            "no row fits; check --columns against the file",
        )),
        None => Ok(loaded),
    }
}
