//! Requests about fees, invoices and payments. A PI reaches only their own invoices.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde_json::json;

use super::{App, Format, InvoiceRequest, Reply};
use crate::billing::charges::{Sources, Subject};
use crate::billing::fees::{self, FeeYear, Reduction};
use crate::billing::invoices::{self, Invoice};
use crate::billing::{Month, drafts, ledger};
use crate::db::Connection;
use crate::db::audit::{self, Actor};
use crate::model::{Error, Money, Result, Table};
use crate::reports::Templates;
use crate::reports::invoice::Document;
use crate::reports::notices::Notices;
use crate::site::people::People;
use crate::site::settings::{Fees, Proration};
use crate::site::{Caller, Cluster, Role, Scope};
use crate::store::{self, Snapshot};
use crate::{mail, row};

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
    /// The PI whose invoices the caller may reach, unless they are staff.
    only: Option<&'a str>,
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
        let clusters: Vec<Cluster> = self.cluster_names(&db)?.iter().map(|name| self.described(name)).collect();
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
            only: (caller.role < Role::Staff).then_some(&caller.user),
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
        invoices::find(self.sources.db, name, self.only)
    }

    fn matching(&self, pi: Option<&str>, month: Option<Month>) -> Result<Vec<Invoice>> {
        let condition = "pi = coalesce(?, pi) AND pi = coalesce(?, pi) AND month = coalesce(?, month)";
        invoices::select(
            self.sources.db,
            condition,
            rusqlite::params![pi, self.only, month.map(|month| month.to_string())],
        )
    }

    fn note(&mut self, note: String) {
        self.replies.push(Reply::Note(note));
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
                    invoice.status(),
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
            InvoiceRequest::Statement { pi } => match (pi.as_deref().unwrap_or(self.actor.user), self.only) {
                (pi, Some(own)) if pi != own => {
                    return Err(Error::Denied("a statement is for its PI and for staff".to_owned()));
                }
                (pi, _) => Reply::Table(ledger::statement(db, pi)?),
            },
            InvoiceRequest::Journal { from, to } => Reply::Table(ledger::journal(db, from, to)?),
            InvoiceRequest::Charges { through } => {
                let charges = self.sources.charges(through.unwrap_or(Month::of(self.today())))?;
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

    /// Brings the drafts up to date, and lists those of the caller's that changed.
    fn refresh(&mut self, months: &BTreeSet<Month>) -> Result<()> {
        let outcome = drafts::refresh(&self.sources, self.actor, months)?;
        let changed = "id IN (SELECT value FROM json_each(?)) AND pi = coalesce(?, pi)";
        self.replies.push(listing(&invoices::select(
            self.sources.db,
            changed,
            rusqlite::params![serde_json::to_string(&outcome.changed)?, self.only],
        )?));
        let drafts = invoices::select(self.sources.db, "number IS NULL", [])?;
        let unknown: BTreeSet<&str> = drafts
            .iter()
            .map(|draft| draft.pi.as_str())
            .filter(|pi| !self.sources.people.members.contains_key(*pi))
            .collect();
        if let Some(first) = unknown.first().filter(|_| self.only.is_none()) {
            self.note(format!(
                "note: drafts are addressed to PIs who are not in the roster: {} of them, such as {first}",
                unknown.len()
            ));
        }
        if !outcome.unassigned.is_empty() && self.only.is_none() {
            let total: Money = outcome.unassigned.iter().map(|charge| charge.amount).sum();
            self.note(format!("note: charges of {total} are unassigned, and wait until the roster gives them a PI; `coreyear invoice charges` lists them"));
        }
        Ok(())
    }

    fn post(&self, invoice: &Invoice, template: &str, to: &str, more: serde_json::Value) -> Result<()> {
        let message = self.notices.about(invoice, template, format!("{template}/{}/{to}/{more}", invoice.id), more)?;
        mail::post(self.sources.db, self.actor.now, &mail::Message { user: to.to_owned(), ..message })
    }

    fn change(&mut self, request: InvoiceRequest) -> Result<()> {
        let (Sources { db, settings, people, .. }, actor, today) = (&self.sources, self.actor, self.today());
        let (db, settings, people) = (*db, *settings, *people);
        let reason_given = |reason: &str| {
            if reason.trim().is_empty() {
                Err(Error::Usage("--reason is empty; say why, for the record".to_owned()))
            } else {
                Ok(())
            }
        };
        match request {
            InvoiceRequest::Draft { month, through } => {
                let first = month.unwrap_or(Month::of(today));
                let last = through.unwrap_or(first);
                if last < first || last > Month::of(today) {
                    return Err(Error::Usage(format!(
                        "the months must be in order, and no later than {}",
                        Month::of(today)
                    )));
                }
                self.refresh(&first.through(last).collect())
            }
            InvoiceRequest::Approve { invoices, on_paper } => {
                for name in &invoices {
                    let invoice = self.find(name)?;
                    let approval = match &on_paper {
                        Some(note) if self.only.is_none() => {
                            format!("on paper, as recorded by {} on {today}: {note}", actor.user)
                        }
                        _ if invoice.pi == actor.user => format!("by {} on {today}", actor.user),
                        _ => {
                            return Err(Error::input(
                                format!("{name} is for {} to approve", invoice.pi),
                                "if they approved it on paper, add --on-paper \"how and when\"",
                            ));
                        }
                    };
                    invoices::approve(db, actor, &invoice, &approval)?;
                }
                self.replies.push(listing(&invoices.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?));
                Ok(())
            }
            InvoiceRequest::Query { invoice, line, question } => {
                let invoice = self.find(&invoice)?;
                invoices::set_query(db, &invoice, line, Some(&question))?;
                settings.access.staff.iter().try_for_each(|staff| {
                    self.post(&invoice, "invoice-query.txt", staff, json!({ "line": line, "text": question }))
                })?;
                self.note(format!("{} waits until the staff answer.", invoice.name()));
                audit::record(db, actor, "query line", &format!("{}, line {line}: {question}", invoice.name()))
            }
            InvoiceRequest::Answer { invoice, line, answer } => {
                let invoice = self.find(&invoice)?;
                invoices::set_query(db, &invoice, line, None)?;
                self.post(&invoice, "invoice-answer.txt", &invoice.pi, json!({ "line": line, "text": answer }))?;
                audit::record(db, actor, "answer query", &format!("{}, line {line}: {answer}", invoice.name()))
            }
            InvoiceRequest::Drop { invoice, user } => {
                let invoice = self.find(&invoice)?;
                let subjects = invoice.lines(db)?.iter().map(|line| line.subject()).collect::<Result<Vec<_>>>()?;
                let years: Vec<i32> = subjects
                    .iter()
                    .filter_map(|subject| {
                        if let Subject::Fee { year, user: member, .. } = subject {
                            (*member == user).then_some(*year)
                        } else {
                            None
                        }
                    })
                    .collect();
                if invoice.number.is_some() || invoice.corrects.is_some() || years.is_empty() {
                    return Err(Error::input(
                        format!("{} is not a draft with a fee for {user}", invoice.name()),
                        "a member is dropped before the invoice is issued; after that, ask the staff for a waiver",
                    ));
                }
                let dropped = Reduction {
                    pi: invoice.pi.clone(),
                    percent: Decimal::ONE_HUNDRED,
                    granted_by: actor.user.to_owned(),
                    reason: format!("dropped by {} at approval", invoice.pi),
                };
                years.into_iter().try_for_each(|year| fees::reduce(db, actor, &user, year, &dropped))?;
                self.refresh(&BTreeSet::new())
            }
            InvoiceRequest::Waive { user, year, percent, reason } => {
                reason_given(&reason)?;
                if !people.members.contains_key(&user) || percent < Decimal::ZERO || percent > Decimal::ONE_HUNDRED {
                    return Err(Error::input(
                        format!("{user} is not a member, or {percent} is not from 0 to 100"),
                        "`coreyear members list` shows the roster",
                    ));
                }
                fees::reduce(
                    db,
                    actor,
                    &user,
                    year,
                    &Reduction {
                        pi: String::new(),
                        percent: percent.normalize(),
                        granted_by: actor.user.to_owned(),
                        reason,
                    },
                )?;
                self.note(format!("{percent} % of {user}'s fee for {year} is waived."));
                self.refresh(&BTreeSet::new())
            }
            InvoiceRequest::Credit { invoice, line, amount, reason } => {
                reason_given(&reason)?;
                let invoice = self.find(&invoice)?;
                let lines = line.map_or_else(|| invoice.lines(db), |position| Ok(vec![invoice.line(db, position)?]))?;
                let left = lines.iter().map(|line| drafts::left_of(db, &invoice, line)).collect::<Result<Vec<_>>>()?;
                let all: Money = left.iter().copied().sum();
                if amount.unwrap_or(all) <= Money::ZERO || amount > Some(all) {
                    return Err(Error::input(
                        format!("{} is what is left to credit there", all.max(Money::ZERO)),
                        "give an amount above zero and up to that",
                    ));
                }
                for (line, left) in lines.iter().zip(left).filter(|(_, left)| *left > Money::ZERO) {
                    drafts::write_off(db, actor, line, amount.unwrap_or(left), &reason)?;
                }
                self.refresh(&BTreeSet::new())
            }
            InvoiceRequest::Issue { invoices: names } => {
                let approved = || {
                    Ok::<_, Error>(Vec::from_iter(
                        invoices::select(db, "number IS NULL", [])?
                            .into_iter()
                            .filter(|draft| draft.status() == "approved")
                            .map(|draft| draft.name()),
                    ))
                };
                let (mut issued, mut unbilled) = (Vec::new(), drafts::Unbilled::now(&self.sources)?);
                for name in if names.is_empty() { approved()? } else { names.clone() } {
                    let draft = self.find(&name)?;
                    let lines = draft.lines(db)?;
                    if draft.status() == "approved" && !unbilled.take(&lines) {
                        let stale = Error::input(
                            format!("{name} is out of date, and was not issued"),
                            "`coreyear invoice draft` corrects it",
                        );
                        if !names.is_empty() {
                            return Err(stale);
                        }
                        self.note(format!("note: {stale}"));
                        continue;
                    }
                    let invoice = invoices::issue(db, actor, &draft, today, &settings.billing, people)?;
                    for line in &lines {
                        if let Subject::Fee { year, .. } = line.subject()? {
                            fees::fix_settings(db, year, &settings.fees)?;
                        }
                    }
                    self.post(&invoice, "invoice-issued.txt", &invoice.pi, json!({}))?;
                    issued.push(invoice);
                }
                self.replies.push(listing(&issued));
                Ok(())
            }
            InvoiceRequest::Pay { invoice, amount, date, reference } => {
                let issued_on = self.find(&invoice)?.issued_on;
                if let Some(day) = date.filter(|day| *day > today || Some(day.to_string()) < issued_on) {
                    return Err(Error::input(
                        format!("{day} is before the invoice was issued, or still to come"),
                        "correct --date",
                    ));
                }
                ledger::pay(db, actor, &self.find(&invoice)?, amount, date.unwrap_or(today), &reference)?;
                self.replies.push(listing(&[self.find(&invoice)?]));
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
