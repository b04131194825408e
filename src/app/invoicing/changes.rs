//! The requests that change drafts, invoices or the ledger.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde_json::json;

use super::{Desk, listing};
use crate::app::InvoiceRequest;
use crate::billing::charges::{Sources, Subject};
use crate::billing::fees::{self, Reduction};
use crate::billing::invoices::{self, Invoice};
use crate::billing::{Month, drafts, ledger};
use crate::db::audit::{self};
use crate::mail;
use crate::model::{Error, Money, Result};
use crate::site::members;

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
            self.note(format!("note: charges of {total} are unassigned, and wait until the roster gives them a PI; `coreyear invoice charges` lists them"));
        }
        Ok(())
    }

    fn post(&self, invoice: &Invoice, template: &str, to: &str, more: serde_json::Value) -> Result<()> {
        let message = self.notices.about(invoice, template, format!("{template}/{}/{to}/{more}", invoice.id), more)?;
        mail::post(self.sources.db, self.actor.now, &mail::Message { user: to.to_owned(), ..message }).map(drop)
    }

    pub(super) fn change(&mut self, request: InvoiceRequest) -> Result<()> {
        let (Sources { db, settings, people, .. }, actor, today) = (&self.sources, self.actor, self.today());
        let (db, settings, people) = (*db, *settings, *people);
        let reason_given = |reason: &str| {
            if reason.trim().is_empty() {
                Err(Error::Usage("--reason is empty; say why, for the record".to_owned()))
            } else {
                Ok(())
            }
        };
        let year_end = |year: i32| NaiveDate::from_ymd_opt(year.checked_add(1)?, settings.fees.first_month, 1);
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
                        Some(note) if self.reaches_all => {
                            format!("on paper, as recorded by {} on {today}: {note}", actor.user)
                        }
                        _ if invoice.pi == actor.user => format!("by {} on {today}", actor.user),
                        _ if self.pis.contains(&invoice.pi) => {
                            format!("by {} for {} on {today}", actor.user, invoice.pi)
                        }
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
                if user == invoice.pi {
                    let help = "a PI's own fee is for the staff to waive";
                    return Err(Error::input(format!("{user} cannot be dropped from their own invoice"), help));
                }
                if let Some(mut member) = members::get(db, &user)?
                    && let Some(end) = years.iter().max().and_then(|year| year_end(*year)).filter(|end| today < *end)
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
                if let Some(mut member) = members::get(db, &user)?.filter(|_| percent.is_zero()) {
                    member.dropped.retain(|_, days| Some(days.end) != year_end(year));
                    members::put(db, &member)?;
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
