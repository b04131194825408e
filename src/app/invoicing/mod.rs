//! Requests about fees, invoices and payments. A PI reaches only their own invoices.

mod changes;

use chrono::NaiveDate;

use super::{App, Format, InvoiceRequest, Reply};
use crate::billing::charges::Sources;
use crate::billing::fees::{self, FeeYear};
use crate::billing::invoices::{self, Invoice};
use crate::billing::{Month, ledger};
use crate::db::Connection;
use crate::db::audit::Actor;
use crate::model::{Error, Result, Table};
use crate::reports::Templates;
use crate::reports::invoice::Document;
use crate::reports::notices::Notices;
use crate::row;
use crate::site::people::People;
use crate::site::settings::{Fees, Proration};
use crate::site::{Caller, Role, Scope};
use crate::store::{self, Snapshot};

fn listing(invoices: &[Invoice]) -> Reply {
    let row = |invoice: &Invoice| {
        let kind = if invoice.corrects.is_some() { "credit note" } else { "invoice" };
        let (issued_on, due_on) = (invoice.issued_on.as_deref(), invoice.due_on.as_deref());
        row![
            invoice.name(),
            kind,
            invoice.pi.as_str(),
            invoice.month.to_string(),
            invoice.status(),
            issued_on,
            due_on,
            invoice.subtotal,
            invoice.tax,
            invoice.total(),
            invoice.balance()
        ]
    };
    let columns = ["invoice", "kind", "pi", "month", "status", "issued", "due", "subtotal", "tax", "total", "balance"];
    Reply::Table(Table { rows: invoices.iter().map(row).collect(), ..Table::new(columns) })
}

/// One request's work, inside its transaction.
struct Desk<'a> {
    sources: Sources<'a>,
    notices: Notices<'a>,
    actor: Actor<'a>,
    /// The PIs whom the caller acts for.
    pis: Vec<String>,
    /// Whether the caller may reach other PIs' invoices too.
    reaches_all: bool,
    replies: Vec<Reply>,
}

impl App {
    pub(super) fn invoice_request(
        &self,
        mut db: Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: InvoiceRequest,
    ) -> Result<Vec<Reply>> {
        let (settings, snapshot) = (&self.site.settings, Snapshot::open(&self.site, &db, Scope::Everything)?);
        let clusters = self.clusters(&db)?;
        let behaviour = if request.only_reads() {
            rusqlite::TransactionBehavior::Deferred
        } else {
            rusqlite::TransactionBehavior::Immediate
        };
        let transaction = db.transaction_with_behavior(behaviour)?;
        if !request.only_reads() && store::paused(&transaction)? {
            return Err(Error::input(
                "invoicing is paused, since this directory was restored from a backup",
                "check what was lost, then run `coreyear restore --confirm`",
            ));
        }
        let (db, people, templates) =
            (&*transaction, &People::load(&transaction, &settings.people)?, &Templates::load(&self.site)?);
        let mut desk = Desk {
            sources: Sources { db, snapshot: &snapshot, settings, clusters: &clusters, people },
            notices: Notices { db, settings, people, templates, now: actor.now },
            actor,
            pis: self.pis_of(db, caller)?,
            reaches_all: caller.role >= if request.only_reads() { Role::Analyst } else { Role::Staff },
            replies: Vec::new(),
        };
        if request.only_reads() {
            desk.read(request)?
        } else {
            desk.change(request)?
        }
        let replies = desk.replies;
        Ok(transaction.commit().map(|()| replies)?)
    }
}

impl Desk<'_> {
    fn today(&self) -> NaiveDate {
        self.sources.settings.timezone.date(self.actor.now)
    }

    fn find(&self, name: &str) -> Result<Invoice> {
        invoices::find(self.sources.db, name, |pi| self.reaches(pi))
    }

    fn reaches(&self, pi: &str) -> bool {
        self.reaches_all || self.pis.iter().any(|own| own == pi)
    }

    fn select(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Invoice>> {
        Ok(invoices::select(self.sources.db, condition, parameters)?
            .into_iter()
            .filter(|invoice| self.reaches(&invoice.pi))
            .collect())
    }

    fn matching(&self, pi: Option<&str>, month: Option<Month>) -> Result<Vec<Invoice>> {
        self.select(
            "pi = coalesce(?, pi) AND month = coalesce(?, month)",
            rusqlite::params![pi, month.map(|month| month.to_string())],
        )
    }

    fn note(&mut self, note: String) {
        self.replies.push(Reply::Note(note));
    }

    fn note_idle_rates(&mut self) -> Result<()> {
        for rate in self.sources.idle_rates(self.today())? {
            self.note(format!(
                "warning: nothing has been charged at the rate for {rate}; check its names in coreyear.toml"
            ));
        }
        Ok(())
    }

    fn read(&mut self, request: InvoiceRequest) -> Result<()> {
        let Sources { db, settings, people, .. } = self.sources;
        let reply = match request {
            InvoiceRequest::List { pi, month } => listing(&self.matching(pi.as_deref(), month)?),
            InvoiceRequest::Overdue => listing(&Vec::from_iter(
                self.matching(None, None)?.into_iter().filter(|invoice| invoice.is_overdue(self.today())),
            )),
            InvoiceRequest::Show { invoice } => {
                let invoice = self.find(&invoice)?;
                let approval = invoice
                    .approval
                    .as_ref()
                    .map(|approval| format!(" It was approved {approval}."))
                    .unwrap_or_default();
                self.note(format!(
                    "{}, for {} and {}, is {}: {} and {} tax make {}.{approval}",
                    invoice.name(),
                    invoice.pi,
                    invoice.month,
                    invoice.status_in_words(),
                    invoice.subtotal,
                    invoice.tax,
                    invoice.total()
                ));
                let rows = (1_i64..)
                    .zip(invoice.lines(db)?)
                    .map(|(position, line)| row![position, line.description, line.basis, line.amount, line.query])
                    .collect();
                Reply::Table(Table { rows, ..Table::new(["line", "description", "basis", "amount", "query"]) })
            }
            InvoiceRequest::Trace { invoice, line } => {
                let line = self.find(&invoice)?.line(db, line)?;
                self.note(format!(
                    "{}: {}, for {}. The rows above are the records as they stand now.",
                    line.description, line.basis, line.amount
                ));
                Reply::Table(self.sources.trace(&line.subject()?)?)
            }
            InvoiceRequest::Statement { pi } => match pi.as_deref().unwrap_or(self.actor.user) {
                pi if !self.reaches(pi) => {
                    return Err(Error::Denied("a statement is for its PI and for staff".to_owned()));
                }
                pi => Reply::Table(ledger::statement(db, pi)?),
            },
            InvoiceRequest::Journal { from, to } => Reply::Table(ledger::journal(db, from, to)?),
            InvoiceRequest::Charges { through } => {
                let charges = self.sources.charges(through.unwrap_or(Month::of(self.today())))?;
                self.note_idle_rates()?;
                let rows = charges
                    .into_iter()
                    .map(|charge| {
                        row![charge.month.to_string(), charge.pi, charge.description, charge.basis, charge.amount]
                    })
                    .collect();
                Reply::Table(Table { rows, ..Table::new(["month", "pi", "description", "basis", "amount"]) })
            }
            InvoiceRequest::Render { invoices, month, format } => {
                let of_month = month.map(|month| self.matching(None, Some(month))).transpose()?.unwrap_or_default();
                for invoice in
                    invoices.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?.into_iter().chain(of_month)
                {
                    let document = Document::of(db, &invoice, &settings.billing, people)?;
                    let (ending, bytes) = if format == Format::Pdf {
                        ("pdf", document.pdf()?)
                    } else {
                        ("html", document.html(self.notices.templates)?.into_bytes())
                    };
                    self.replies.push(Reply::File { name: format!("{}.{ending}", document.name), bytes });
                }
                return Ok(());
            }
            InvoiceRequest::Fees { year, prorate } => self.fees(year, prorate)?,
            _ => return Ok(()),
        };
        self.replies.push(reply);
        Ok(())
    }

    fn fees(&mut self, year: i32, prorate: Option<Proration>) -> Result<Reply> {
        let Sources { db, settings, people, .. } = self.sources;
        let settings = fees::settings_for(db, year, &settings.fees)?;
        let settings = Fees { prorate: prorate.unwrap_or(settings.prorate), ..settings };
        let (fee_year, mut table) = (
            FeeYear::load(db, settings, year, None)?,
            Table::new(["user", "name", "pi", "category", "basis", "amount"]),
        );
        for member in people.members.values() {
            table.rows.extend(fee_year.parts(member)?.into_iter().map(|part| {
                row![member.username.as_str(), member.name.as_deref(), part.pi, part.category, part.basis, part.amount]
            }));
        }
        let unpriced: Vec<&String> = people
            .members
            .iter()
            .filter(|(_, member)| member.terms.iter().all(|term| term.category.is_none()))
            .map(|(user, _)| user)
            .collect();
        match unpriced.as_slice() {
            _ if people.members.is_empty() => {
                self.note("note: there are no members; load a roster with `coreyear members import FILE`".to_owned())
            }
            [] => {}
            [first, ..] => self.note(format!(
                "note: members with no category have no fee: {} of them, such as {first}",
                unpriced.len()
            )),
        }
        Ok(Reply::Table(table))
    }
}
