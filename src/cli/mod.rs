//! The `coreyear` command line. It parses and renders, no more.

mod billing;
mod collect;
mod period;
mod queue;
mod records;
mod render;
mod replay;
mod setup;
mod site;
mod support;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::render::Output;
use crate::app::link::SlurmRequest;
use crate::app::{AccessRequest, Client, DelegateRequest, Request, StoreRequest, TokenRequest, WORKER_COMMAND, remote};
use crate::compat::{self, entry};
use crate::model::Result;

/// Accounting, fair-share, billing and scheduling for research clusters.
#[derive(Parser)]
#[command(name = "coreyear", version)]
struct Cli {
    /// The data directory
    #[arg(long, global = true, env = entry::DATA_VARIABLE, value_name = "DIR")]
    data: Option<PathBuf>,
    /// How to print results
    #[arg(long, global = true, value_enum, default_value = "table")]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Build a sample site in a scratch directory, and walk through it
    Demo(crate::demo::Demo),
    /// Create the data directory
    Init(setup::Init),
    /// Load records: sacct text or JSON, jobcomp, cluster events, SWF, PBS logs, storage reports or telemetry
    Ingest(records::Ingest),
    /// List, retry or undo imports
    #[command(subcommand)]
    Imports(records::Imports),
    /// Core-years, core-equivalent-years, GPU-hours and RGU-years, by any keys and period
    Usage(records::Usage),
    /// Say why a user's fair-share is what it is, and when it will recover
    Fairshare {
        /// [default: you]
        user: Option<String>,
        /// Only the user's place in this account
        #[arg(long)]
        account: Option<String>,
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
    /// Run a read-only query
    Sql(records::Sql),
    #[command(name = WORKER_COMMAND, hide = true)]
    SqlWorker,
    /// The account tree and the qualities of service
    Accounts(site::OnCluster<site::Accounts>),
    /// The roster of people
    #[command(subcommand)]
    Members(site::Members),
    /// Awards: target, used, pace and the projected end
    Allocations(site::Allocations),
    /// Each member's fee for a year, and waivers
    Fees(billing::Fees),
    /// Invoices, credit notes, payments and the ledger
    #[command(subcommand)]
    Invoice(billing::Invoice),
    /// Put reminders, and warnings about awards, quotas and purges, into the outbox
    Notices(billing::Notices),
    #[command(flatten)]
    Support(support::Command),
    /// The link to a real Slurm: sync, plan, changes, revert and reconcile
    #[command(subcommand)]
    Slurm(Slurm),
    /// Sample this node, and send the samples to the service
    Collect(collect::Collect),
    /// Print a one-time link that signs you in to the portal
    Login {
        /// For staff: a link for someone else
        #[arg(long)]
        user: Option<String>,
    },
    /// Tokens for scripts and for `collect`
    #[command(subcommand)]
    Tokens(TokenRequest),
    /// The people who act for a PI
    #[command(subcommand)]
    Delegates(DelegateRequest),
    /// The clusters that this directory holds
    #[command(subcommand)]
    Clusters(site::Clusters),
    /// Verify every file against the catalogue, and that the ledger balances
    Check,
    /// Copy the data directory to a new one, even while the service runs
    Backup { directory: PathBuf },
    /// Make the data directory from a backup
    Restore(records::Restore),
    /// List the Parquet files that hold each run once, for DuckDB, pandas or Spark
    Files,
    /// Make links named sacct, sbatch and so on in a directory
    Links { directory: PathBuf },
    /// Write man pages and shell completions into a directory
    #[command(hide = true)]
    Manuals { directory: PathBuf },
    #[command(flatten)]
    Queue(queue::Command),
    /// Show who changed what
    Audit,
}

#[derive(Subcommand)]
enum Slurm {
    #[command(flatten)]
    Ask(SlurmRequest),
    /// Compare our totals and fair-share with sreport's and sshare's, and say why they differ [default: the last week]
    Reconcile(period::Dates),
}

/// Runs the command that the process was started as, and gives its exit status.
pub fn main() -> u8 {
    entry::main(|name| compat::commands().find(|command| command.name == name), own_command)
}

fn own_command(arguments: Vec<OsString>) -> Result<u8> {
    let look_alikes: String =
        compat::commands().map(|command| format!("  {:<17} {}\n", command.name, command.about)).collect();
    let matches = Cli::command()
        .after_help(format!("Slurm's commands, each with its own --help:\n{look_alikes}"))
        .get_matches_from(arguments);
    let Cli { data, output, command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let client = entry::client(data);
    let show = |request| render::replies(&client, request, output).map(|()| 0);
    match command {
        Command::Demo(demo) => demo.run().map(|()| 0),
        Command::Init(init) => init.run(&client).map(|()| 0),
        Command::Links { directory } => setup::links(&directory).map(|()| 0),
        Command::Manuals { directory } => setup::manuals(Cli::command(), &directory).map(|()| 0),
        Command::Ingest(ingest) => ingest.run(&client, output),
        Command::Imports(imports) => imports.run(&client, output),
        Command::Usage(usage) => show(usage.request(&client)?),
        Command::Fairshare { user, account, cluster } => show(Request::ExplainShare { cluster, user, account }),
        Command::Sql(sql) => sql.run(&client, output).map(|()| 0),
        Command::SqlWorker => client.local()?.0.sql_worker().map(|()| 0),
        Command::Accounts(accounts) => show(accounts.request()?),
        Command::Members(members) => show(members.request()?),
        Command::Allocations(allocations) => show(allocations.request()?),
        Command::Fees(fees) => show(fees.request()),
        Command::Invoice(invoice) => invoice.run(&client, output).map(|()| 0),
        Command::Notices(notices) => show(notices.request(&client)?),
        Command::Clusters(clusters) => clusters.run(&client, output).map(|()| 0),
        Command::Check => show(Request::Store(StoreRequest::Check)),
        Command::Backup { directory } => {
            client.local().and_then(|(app, caller)| app.backup(caller, &directory)).map(|()| 0)
        }
        Command::Restore(restore) => restore.run(&client, output).map(|()| 0),
        Command::Files => show(Request::Store(StoreRequest::Files)),
        Command::Queue(command) => command.run(&client, output).map(|()| 0),
        Command::Support(command) => command.run(&client, output).map(|()| 0),
        Command::Collect(collect) => {
            let server = collect
                .server
                .clone()
                .map(remote::Server::at)
                .or_else(|| remote::Server::configured(client.directory()));
            let token = collect.token_file.as_deref().map(crate::site::read_text).transpose()?;
            let server = server.map(|server| remote::Server { token: token.or(server.token), ..server });
            collect.run(&Client::new(client.directory().to_owned(), server)).map(|()| 0)
        }
        Command::Slurm(Slurm::Ask(request)) => show(Request::Slurm(request)),
        Command::Slurm(Slurm::Reconcile(dates)) => show(Request::Slurm(SlurmRequest::Reconcile(dates.read(&client)?))),
        Command::Login { user } => show(Request::Access(AccessRequest::Link { user })),
        Command::Tokens(request) => show(Request::Access(AccessRequest::Token(request))),
        Command::Delegates(request) => show(Request::Access(AccessRequest::Delegate(request))),
        Command::Audit => show(Request::Audit),
    }
}
