//! Commands that load, query and look after job records.

use std::io::Write;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};

use super::render::{self, Output};
use crate::app::{Client, Ingested, Reply, Request, StoreRequest};
use crate::db::audit::Actor;
use crate::ingest;
use crate::model::error::AtPath;
use crate::model::{Result, Table};
use crate::row;
use crate::site::Caller;
use crate::site::priority;
use crate::store::care;
use crate::store::sql::NAMED_QUERIES;
use crate::usage::totals::{self, Key};

/// The exit status of a load that set some rows aside.
const SOME_SET_ASIDE: u8 = 3;
const SHOWN_SET_ASIDE: usize = 10;

fn report(imports: &[Ingested], output: Output) -> Result<u8> {
    let mut table = Table::new([
        "import",
        "files",
        "jobs",
        "steps",
        "events",
        "new_jobs",
        "new_steps",
        "changed_rows",
        "set_aside",
    ]);
    for Ingested { receipt, .. } in imports {
        let total = |count: fn(&crate::store::imports::Source) -> i64| receipt.sources.iter().map(count).sum::<i64>();
        let (jobs, steps, events) =
            (total(|source| source.jobs), total(|source| source.steps), total(|source| source.events));
        table.rows.push(row![
            receipt.id,
            total(|_| 1),
            jobs,
            steps,
            events,
            receipt.new_jobs,
            receipt.new_steps,
            receipt.changed,
            receipt.set_aside.len() as u64
        ]);
    }
    let printed = render::table(&table, output);
    imports.iter().flat_map(|import| &import.notes).for_each(|note| eprintln!("{note}"));
    let set_aside: Vec<_> = imports.iter().flat_map(|import| &import.receipt.set_aside).collect();
    set_aside.iter().take(SHOWN_SET_ASIDE).for_each(|row| eprintln!("{}:{}: {}", row.source, row.line, row.reason));
    if set_aside.is_empty() {
        return printed.map(|()| 0);
    }
    eprintln!(
        "Rows set aside: {}. `coreyear imports set-aside` lists them, and `coreyear imports retry` reads them again.",
        set_aside.len()
    );
    Ok(SOME_SET_ASIDE)
}

#[derive(clap::Args)]
pub struct Ingest {
    /// Files or folders, plain or gzipped; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: ingest::Options,
}

impl Ingest {
    pub fn run(self, client: &Client, output: Output) -> Result<u8> {
        // At full priority, a long import would starve the service's pages and queries.
        if crate::app::remote::socket_in(client.directory()).exists() {
            priority::lower(0, priority::IMPORT);
        }
        let (app, caller) = client.local()?;
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let progress = ProgressBar::new(0).with_style(style).with_message("reading");
        let ingested = app.ingest(caller, &self.files, self.options, &progress);
        progress.finish_and_clear();
        report(&[ingested?], output)
    }
}

#[derive(clap::Subcommand)]
pub enum Imports {
    /// Show every import, with its files, checksums and counts
    List,
    /// Show the rows that could not be loaded, with file, line and reason
    SetAside { import: Option<i64> },
    /// Read set-aside rows again, after an upgrade or with other options
    Retry {
        import: Option<i64>,
        #[command(flatten)]
        options: ingest::Options,
    },
    /// Take imports back, in the order given, and restore the rows that they replaced
    Undo {
        #[arg(required = true)]
        imports: Vec<i64>,
    },
}

impl Imports {
    pub fn run(self, client: &Client, output: Output) -> Result<u8> {
        let show = |request| render::replies(client, Request::Store(request), output);
        match self {
            Self::List => show(StoreRequest::ListImports)?,
            Self::SetAside { import } => show(StoreRequest::ListSetAside { import })?,
            Self::Undo { imports } => imports.into_iter().try_for_each(|import| show(StoreRequest::Undo { import }))?,
            Self::Retry { import, options } => {
                return client.local().and_then(|(app, caller)| report(&app.retry(caller, import, &options)?, output));
            }
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
pub struct Usage {
    /// A row for each combination of these
    #[arg(long, value_delimiter = ',', value_name = "KEY,…", ignore_case = true)]
    by: Vec<Key>,
    #[command(flatten)]
    dates: super::period::Dates,
    /// Only these users
    #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
    user: Vec<String>,
    /// Only these accounts
    #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
    account: Vec<String>,
    /// Only these clusters
    #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
    cluster: Vec<String>,
}

impl Usage {
    pub fn request(self, client: &Client) -> Result<Request> {
        let [from, to] = self.dates.read(client)?;
        let only = [(Key::User, self.user), (Key::Account, self.account), (Key::Cluster, self.cluster)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty());
        Ok(Request::Usage(totals::Query { running_until: None, by: self.by, from, to, only: only.collect() }))
    }
}

#[derive(clap::Args)]
pub struct Sql {
    /// A query over `jobs`, `steps`, `storage` or the tables of samples; - is standard input. With none, the named
    /// queries are listed
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,
    /// Run one of the queries that come with Coreyear
    #[arg(long, conflicts_with = "query", value_parser = NAMED_QUERIES.map(|(name, _)| name))]
    named: Option<String>,
    /// Write the result to this Parquet file
    #[arg(long, value_name = "FILE")]
    parquet: Option<PathBuf>,
}

impl Sql {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        let named = NAMED_QUERIES
            .iter()
            .find(|(name, _)| Some(*name) == self.named.as_deref())
            .map(|(_, query)| (*query).to_owned());
        let query = match self.query.or(named) {
            Some(query) if query == "-" => crate::site::read_text(Path::new("-"))?,
            Some(query) => query,
            None => {
                let rows = NAMED_QUERIES
                    .iter()
                    .map(|(name, query)| {
                        row![*name, query.lines().next().unwrap_or_default().trim_start_matches("-- ")]
                    })
                    .collect();
                return render::table(&Table { rows, ..Table::new(["named", "shows"]) }, output);
            }
        };
        let request = Request::Sql { query, as_parquet: self.parquet.is_some() };
        let Some(path) = self.parquet else { return render::replies(client, request, output) };
        let folder = std::path::absolute(&path).at_path(&path)?.with_file_name("");
        let mut file = tempfile::NamedTempFile::new_in(&folder).at_path(&folder)?;
        client.call(request, &mut |reply| {
            if let Reply::Bytes(bytes) = reply { file.write_all(&bytes).at_path(&path) } else { Ok(()) }
        })?;
        file.persist(&path).at_path(&path).map(drop)
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// A directory that `coreyear backup` made
    #[arg(required_unless_present = "confirm")]
    backup: Option<PathBuf>,
    /// End the pause that follows a restore
    #[arg(long, conflicts_with = "backup")]
    confirm: bool,
    /// The highest job id given out since the backup was made, so that none is used twice
    #[arg(long, requires = "confirm", default_value = "0", value_name = "ID")]
    last_job_id: u32,
    /// The same for invoice numbers
    #[arg(long, requires = "confirm", default_value = "0", value_name = "NUMBER")]
    last_invoice: u32,
    /// The same for credit notes
    #[arg(long, requires = "confirm", default_value = "0", value_name = "NUMBER")]
    last_credit_note: u32,
}

impl Restore {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        let Some(backup) = self.backup else {
            return render::replies(
                client,
                Request::Store(StoreRequest::Resume {
                    last_job_id: self.last_job_id.into(),
                    last_invoice: self.last_invoice.into(),
                    last_credit_note: self.last_credit_note.into(),
                }),
                output,
            );
        };
        care::restore(
            &backup,
            client.directory(),
            Actor { user: &Caller::this_process().user, now: Client::clock()?.now() },
        )?;
        eprintln!("Restored into {}. Queries and imports work now.", client.directory().display());
        eprintln!(
            "The queue, mail, invoicing and enforcement are paused, \
             because the time since the backup may have used their numbers."
        );
        eprintln!("When you have checked, run `coreyear restore --confirm --last-job-id ID`.");
        Ok(())
    }
}
