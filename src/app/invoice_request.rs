//! What can be asked about fees, invoices and payments. The comments are the command line's help.

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::billing::Month;
use crate::model::Money;
use crate::site::settings::Proration;
use crate::site::{Power, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Format {
    Pdf,
    Html,
}

/// An invoice is named as `coreyear invoice list` shows it, such as INV-000012 or DRAFT-7.
#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum InvoiceRequest {
    /// Draft a month's invoices, with whatever earlier months left unbilled, and bring open drafts up to date
    Draft {
        /// Such as 2026-09 [default: this month]
        #[arg(long)]
        month: Option<Month>,
        /// Also draft each month up to and including this one
        #[arg(long, requires = "month", value_name = "MONTH")]
        through: Option<Month>,
    },
    /// List invoices and credit notes
    List {
        #[arg(long)]
        pi: Option<String>,
        #[arg(long)]
        month: Option<Month>,
    },
    /// List what is unpaid past its due date
    Overdue,
    /// Show an invoice's lines
    Show { invoice: String },
    /// Show the jobs, readings or proration behind a line
    Trace { invoice: String, line: usize },
    /// Approve drafts as their PI, or as staff, record an approval that the PI gave on paper
    Approve {
        #[arg(required = true)]
        invoices: Vec<String>,
        /// For staff: how the PI gave it, such as "signed form of 12 September"
        #[arg(long, value_name = "NOTE")]
        on_paper: Option<String>,
    },
    /// Ask about a line of a draft, which holds it until staff answer
    Query { invoice: String, line: usize, question: String },
    /// Answer a PI's question, so that they can approve
    Answer { invoice: String, line: usize, answer: String },
    /// Drop a member from a draft: you owe nothing for them this year, and they can submit no jobs under you
    Drop { invoice: String, user: String },
    /// Number approved invoices and credit notes, and post them to the ledger
    Issue {
        /// [default: all that are approved]
        invoices: Vec<String>,
        /// Accept a change to the rate card for days that have been invoiced, and so bill or credit the difference
        #[arg(long)]
        #[serde(default)]
        reprice: bool,
    },
    /// Record a payment
    Pay {
        invoice: String,
        /// Below zero for a refund [default: the balance]
        #[arg(long, allow_hyphen_values = true)]
        amount: Option<Money>,
        /// [default: today]
        #[arg(long)]
        date: Option<NaiveDate>,
        #[arg(long, default_value = "")]
        reference: String,
    },
    /// Write off an invoice, or some of one line. For an issued one this drafts a credit note
    Credit {
        invoice: String,
        #[arg(long)]
        line: Option<usize>,
        /// Before tax [default: all of the line]
        #[arg(long, requires = "line")]
        amount: Option<Money>,
        #[arg(long)]
        reason: String,
    },
    /// Show a PI's invoices, credit notes and payments, with a running balance
    Statement {
        /// [default: you]
        pi: Option<String>,
    },
    /// Show the ledger's postings; with --output csv, for a finance system
    Journal {
        #[arg(long, value_name = "DATE")]
        from: Option<NaiveDate>,
        /// The day after the last
        #[arg(long, value_name = "DATE")]
        to: Option<NaiveDate>,
    },
    /// Show everything owed from the start of billing to the end of a month, worked out afresh
    Charges {
        /// [default: this month]
        #[arg(long, value_name = "MONTH")]
        through: Option<Month>,
    },
    #[command(skip)]
    Render { invoices: Vec<String>, month: Option<Month>, format: Format },
    #[command(skip)]
    Fees { year: i32, prorate: Option<Proration> },
    #[command(skip)]
    Waive { user: String, year: i32, percent: Decimal, reason: String },
}

impl InvoiceRequest {
    pub fn needs(&self) -> (Role, Power) {
        use InvoiceRequest::*;
        match self {
            List { .. } | Overdue | Show { .. } | Trace { .. } | Statement { .. } | Render { .. } => {
                (Role::User, Power::Read)
            }
            Approve { .. } | Query { .. } | Drop { .. } => (Role::User, Power::Change),
            Journal { .. } | Charges { .. } | Fees { .. } => (Role::Analyst, Power::Read),
            Draft { .. } | Answer { .. } | Issue { .. } | Pay { .. } | Credit { .. } | Waive { .. } => {
                (Role::Staff, Power::Change)
            }
        }
    }

    pub(super) fn only_reads(&self) -> bool {
        self.needs().1 == Power::Read
    }
}
