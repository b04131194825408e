//! Commands for fees, invoices and storage notices.

use std::path::PathBuf;

use rust_decimal::Decimal;

use super::render::{self, Output};
use crate::app::{Client, Format, InvoiceRequest, Request};
use crate::billing::Month;
use crate::ingest::file_ages;
use crate::model::{Error, Result, Seconds};
use crate::site::settings::Proration;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Fees {
    /// The year in which the fee year starts
    #[arg(long, required = true)]
    year: Option<i32>,
    /// [default: fees.prorate in the settings]
    #[arg(long, value_enum)]
    prorate: Option<Proration>,
    #[command(subcommand)]
    waive: Option<Waive>,
}

#[derive(clap::Subcommand)]
enum Waive {
    /// Waive a person's fee for a year, or part of it. If it has been invoiced, this drafts a credit note
    Waive {
        user: String,
        /// The year in which the fee year starts
        #[arg(long)]
        year: i32,
        /// Takes the place of an earlier waiver; 0 takes that back, and any drop by a PI
        #[arg(long, default_value = "100")]
        percent: Decimal,
        #[arg(long)]
        reason: String,
    },
}

impl Fees {
    pub fn request(self) -> Request {
        Request::Invoice(match self.waive {
            Some(Waive::Waive { user, year, percent, reason }) => InvoiceRequest::Waive { user, year, percent, reason },
            None => InvoiceRequest::Fees { year: self.year.unwrap_or_default(), prorate: self.prorate },
        })
    }
}

#[derive(clap::Subcommand)]
pub enum Invoice {
    #[command(flatten)]
    Ask(InvoiceRequest),
    /// Write invoices as files named by their numbers
    Export {
        #[arg(required_unless_present = "month")]
        invoices: Vec<String>,
        /// All of a month's
        #[arg(long)]
        month: Option<Month>,
        #[arg(long, value_enum, default_value = "pdf")]
        format: Format,
        #[arg(long, default_value = ".", value_name = "DIR")]
        into: PathBuf,
    },
}

impl Invoice {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Ask(request) => render::replies(client, Request::Invoice(request), output),
            Self::Export { invoices, month, format, into } => render::files(
                client,
                Request::Invoice(InvoiceRequest::Render { invoices, month, format }),
                &into,
                output,
            ),
        }
    }
}

#[derive(clap::Args)]
pub struct Notices {
    /// Warn of a scratch purge instead, from lines of OWNER LAST-USE [BYTES] PATH. No file is ever deleted
    #[arg(long, value_name = "FILE")]
    purge: Option<PathBuf>,
    /// Only list what would go into the outbox
    #[arg(long)]
    dry_run: bool,
}

impl Notices {
    pub fn request(self, client: &Client) -> Result<Request> {
        let read = |path: PathBuf| -> Result<_, Error> {
            let (app, _) = client.local()?;
            let rules = &app.site.settings.storage;
            file_ages::read(
                &path,
                app.clock.now(),
                Seconds::DAY * rules.purge_days.saturating_sub(rules.purge_notice_days).into(),
            )
        };
        Ok(Request::Notices { idle: self.purge.map(read).transpose()?, dry_run: self.dry_run })
    }
}
