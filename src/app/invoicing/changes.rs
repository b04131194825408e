//! The requests that change drafts, invoices or the ledger.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde_json::json;

use super::{Desk, listing};
use crate::app::InvoiceRequest;
use crate::billing::charges::Subject;
use crate::billing::fees::{self, Reduction};
use crate::billing::invoices::{self, Invoice};
use crate::billing::{Month, drafts, ledger};
use crate::db::audit;
use crate::mail;
use crate::model::{Error, Money, Result};
use crate::site::members;

fn must_have(reason: &str) -> Result<()> {
    if reason.trim().is_empty() {
        return Err(Error::Usage("--reason is empty; say why, for the record".to_owned()));
    }
    Ok(())
}

impl Desk<'_> {
    /// Brings the drafts up to date, and lists those of the caller's that changed.
    fn refresh(&mut self, months: &BTreeSet<Month>) -> Result<()> {
        let outcome = drafts::refresh(&self.sources, self.actor, months)?;
        self.replies.push(listing(
            &self.select("id IN (SELECT value FROM json_each(?))", [serde_json::to_string(&outcome.changed)?])?,
        ));
        let drafts = invoices::select(self.sources.db, "number IS NULL", [])?;
        let unknown: BTreeSet<&str> = drafts
            .iter()
            .map(|draft| draft.pi.as_str())
            .filter(|pi| !self.sources.people.members.contains_key(*pi))
            .collect();
        if let Some(first) = unknown.first().filter(|_| self.reaches_all) {
            self.note(format!(
                "note: drafts are addressed to PIs who are not in the roster: {} of them, such as {first}",
                unknown.len()
            ));
        }
        if !outcome.unassigned.is_empty() && self.reaches_all {
            let total: Money = outcome.unassigned.iter().map(|charge| charge.amount).sum();
            self.note(format!(
                "note: charges of {total} are unassigned, and wait until the roster gives them a PI; \
                 `coreyear invoice charges` lists them"
            ));
        }
        if let Some(repriced) = self.repriced()?.filter(|_| self.reaches_all) {
            self.note(format!("note: {repriced}"));
        }
        Ok(())
    }

    /// Someone who edits a price, or adds a rate with no `from`, seldom means it to reach back.
    fn repriced(&self) -> Result<Option<Error>> {
        let from = invoices::repriced_from(self.sources.db, &self.sources.settings.billing)?;
        Ok(from.map(|day| {
            Error::input(
                format!("nothing can be issued: the rate card has changed for invoiced days, from {day}"),
                "for a new price, put the old rate back, add one with `from`, and draft again; \
                 to bill or credit the difference, run `coreyear invoice issue --reprice`",
            )
        }))
    }

    fn year_end(&self, year: i32) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt(year.checked_add(1)?, self.sources.settings.fees.first_month, 1)
    }

    fn post(&self, invoice: &Invoice, template: &str, to: &str, more: serde_json::Value) -> Result<()> {
        let message = self.notices.about(invoice, template, format!("{template}/{}/{to}/{more}", invoice.id), more)?;
        mail::post(self.sources.db, self.actor.now, &mail::Message { user: to.to_owned(), ..message }).map(drop)
    }

    pub(super) fn change(&mut self, request: InvoiceRequest) -> Result<()> {
        match request {
            InvoiceRequest::Draft { month, through } => {
                self.draft(month, through).and_then(|()| self.note_idle_rates())
            }
            InvoiceRequest::Approve { invoices, on_paper } => self.approve(&invoices, on_paper.as_deref()),
            InvoiceRequest::Query { invoice, line, question } => self.query(&self.find(&invoice)?, line, &question),
            InvoiceRequest::Answer { invoice, line, answer } => self.answer(&self.find(&invoice)?, line, &answer),
            InvoiceRequest::Drop { invoice, user } => self.drop_member(&self.find(&invoice)?, &user),
            InvoiceRequest::Waive { user, year, percent, reason } => self.waive(&user, year, percent, reason),
            InvoiceRequest::Credit { invoice, line, amount, reason } => self.credit(&invoice, line, amount, &reason),
            InvoiceRequest::Issue { invoices, reprice } => self.issue(invoices, reprice),
            InvoiceRequest::Pay { invoice, amount, date, reference } => self.pay(&invoice, amount, date, &reference),
            _ => Ok(()),
        }
    }

    fn draft(&mut self, month: Option<Month>, through: Option<Month>) -> Result<()> {
        let this_month = Month::of(self.today());
        let first = month.unwrap_or(this_month);
        let last = through.unwrap_or(first);
        if last < first || last > this_month {
            return Err(Error::Usage(format!("the months must be in order, and no later than {this_month}")));
        }
        self.refresh(&first.through(last).collect())
    }

    fn approve(&mut self, names: &[String], on_paper: Option<&str>) -> Result<()> {
        let (user, today) = (self.actor.user, self.today());
        for name in names {
            let invoice = self.find(name)?;
            let approval = match on_paper {
                Some(note) if self.reaches_all => format!("on paper, as recorded by {user} on {today}: {note}"),
                _ if invoice.pi == user => format!("by {user} on {today}"),
                _ if self.pis.contains(&invoice.pi) => format!("by {user} for {} on {today}", invoice.pi),
                _ => {
                    let help = "if they approved it on paper, add --on-paper \"how and when\"";
                    return Err(Error::input(format!("{name} is for {} to approve", invoice.pi), help));
                }
            };
            invoices::approve(self.sources.db, self.actor, &invoice, &approval)?;
        }
        self.replies.push(listing(&names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?));
        Ok(())
    }

    fn query(&mut self, invoice: &Invoice, line: usize, question: &str) -> Result<()> {
        let (db, name) = (self.sources.db, invoice.name());
        invoices::set_query(db, invoice, line, Some(question))?;
        for staff in &self.sources.settings.access.staff {
            self.post(invoice, "invoice-query.txt", staff, json!({ "line": line, "text": question }))?;
        }
        self.note(format!("{name} waits until the staff answer."));
        audit::record(db, self.actor, "query line", &format!("{name}, line {line}: {question}"))
    }

    fn answer(&self, invoice: &Invoice, line: usize, answer: &str) -> Result<()> {
        let db = self.sources.db;
        invoices::set_query(db, invoice, line, None)?;
        self.post(invoice, "invoice-answer.txt", &invoice.pi, json!({ "line": line, "text": answer }))?;
        audit::record(db, self.actor, "answer query", &format!("{}, line {line}: {answer}", invoice.name()))
    }

    fn drop_member(&mut self, invoice: &Invoice, user: &str) -> Result<()> {
        let (db, actor, today, mut years) = (self.sources.db, self.actor, self.today(), Vec::new());
        for line in invoice.lines(db)? {
            if let Subject::Fee { year, user: member, .. } = line.subject()?
                && member == user
            {
                years.push(year);
            }
        }
        if invoice.number.is_some() || invoice.corrects.is_some() || years.is_empty() {
            return Err(Error::input(
                format!("{} is not a draft with a fee for {user}", invoice.name()),
                "a member is dropped before the invoice is issued; after that, ask the staff for a waiver",
            ));
        }
        if user == invoice.pi {
            let help = "a PI's own fee is for the staff to waive";
            return Err(Error::input(format!("{user} cannot be dropped from their own invoice"), help));
        }
        if let Some(mut member) = members::get(db, user)?
            && let Some(end) = years.iter().max().and_then(|year| self.year_end(*year)).filter(|end| today < *end)
        {
            let days = member.dropped.entry(invoice.pi.clone()).or_insert(today..end);
            *days = if days.contains(&today) { days.start..days.end.max(end) } else { today..end };
            members::put(db, &member)?;
            self.note(format!("{user} can submit no jobs under {} before {end}.", invoice.pi));
        }
        let dropped = Reduction {
            pi: invoice.pi.clone(),
            percent: Decimal::ONE_HUNDRED,
            granted_by: actor.user.to_owned(),
            reason: format!("dropped by {} at approval", invoice.pi),
        };
        years.into_iter().try_for_each(|year| fees::reduce(db, actor, user, year, &dropped))?;
        self.refresh(&BTreeSet::new())
    }

    fn waive(&mut self, user: &str, year: i32, percent: Decimal, reason: String) -> Result<()> {
        let (db, actor) = (self.sources.db, self.actor);
        must_have(&reason)?;
        if percent < Decimal::ZERO || percent > Decimal::ONE_HUNDRED {
            return Err(Error::input(format!("--percent is {percent}"), "give one from 0 to 100"));
        }
        let stranger = || Error::input(format!("{user} is not a member"), "`coreyear members list` shows the roster");
        let mut member = members::get(db, user)?.ok_or_else(stranger)?;
        if percent.is_zero() {
            member.dropped.retain(|_, days| Some(days.end) != self.year_end(year));
            members::put(db, &member)?;
        }
        let granted_by = actor.user.to_owned();
        let waiver = Reduction { pi: String::new(), percent: percent.normalize(), granted_by, reason };
        fees::reduce(db, actor, user, year, &waiver)?;
        self.note(format!("{percent} % of {user}'s fee for {year} is waived."));
        self.refresh(&BTreeSet::new())
    }

    fn credit(&mut self, name: &str, line: Option<usize>, amount: Option<Money>, reason: &str) -> Result<()> {
        must_have(reason)?;
        let (db, invoice) = (self.sources.db, self.find(name)?);
        let lines = line.map_or_else(|| invoice.lines(db), |position| Ok(vec![invoice.line(db, position)?]))?;
        let left = lines.iter().map(|line| drafts::left_of(db, &invoice, line)).collect::<Result<Vec<_>>>()?;
        let all: Money = left.iter().copied().sum();
        if amount.unwrap_or(all) <= Money::ZERO || amount > Some(all) {
            let problem = format!("{} is what is left to credit there", all.max(Money::ZERO));
            return Err(Error::input(problem, "give an amount above zero and up to that"));
        }
        for (line, left) in lines.iter().zip(left).filter(|(_, left)| *left > Money::ZERO) {
            drafts::write_off(db, self.actor, line, amount.unwrap_or(left), reason)?;
        }
        self.refresh(&BTreeSet::new())
    }

    /// With no names, all that are approved and not out of date.
    fn issue(&mut self, mut names: Vec<String>, reprice: bool) -> Result<()> {
        let (db, settings, are_named) = (self.sources.db, self.sources.settings, !names.is_empty());
        if let Some(repriced) = self.repriced()?.filter(|_| !reprice) {
            return Err(repriced);
        }
        if !are_named {
            let drafts = invoices::select(db, "number IS NULL", [])?;
            names.extend(drafts.iter().filter(|draft| draft.status() == "approved").map(Invoice::name));
        }
        let (mut issued, mut unbilled) = (Vec::new(), drafts::Unbilled::now(&self.sources)?);
        for name in names {
            let draft = self.find(&name)?;
            let lines = draft.lines(db)?;
            if draft.status() == "approved" && !unbilled.take(&lines) {
                let problem = format!("{name} is out of date, and was not issued");
                let stale = Error::input(problem, "`coreyear invoice draft` corrects it");
                if are_named {
                    return Err(stale);
                }
                self.note(format!("note: {stale}"));
                continue;
            }
            let invoice =
                invoices::issue(db, self.actor, &draft, self.today(), &settings.billing, self.sources.people)?;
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

    fn pay(&mut self, name: &str, amount: Option<Money>, date: Option<NaiveDate>, reference: &str) -> Result<()> {
        let (invoice, today) = (self.find(name)?, self.today());
        if let Some(day) = date.filter(|day| *day > today || Some(day.to_string()) < invoice.issued_on) {
            let problem = format!("{day} is before the invoice was issued, or still to come");
            return Err(Error::input(problem, "correct --date"));
        }
        ledger::pay(self.sources.db, self.actor, &invoice, amount, date.unwrap_or(today), reference)?;
        self.replies.push(listing(&[self.find(name)?]));
        Ok(())
    }
}
