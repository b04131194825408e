//! Invoices and credit notes, from approval to issue.

use chrono::{Days, NaiveDate};
use rusqlite::params;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::charges::Subject;
use super::rates::RateCard;
use super::{Month, ledger};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Money, Result, Timestamp};
use crate::site::finance::{Billing, Rate};
use crate::site::people::People;

/// What an invoice says besides its lines. It is kept at issue, so that later changes leave the invoice as it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Letterhead {
    pub issuer: Vec<String>,
    pub payment_terms: String,
    pub currency: String,
    pub tax_name: String,
    pub tax_percent: Decimal,
    /// The PI's name.
    pub to: String,
    pub email: Option<String>,
    pub funding_code: Option<String>,
    /// The rate card on the day of issue. Version 0.1.0 did not keep it.
    pub rates: Option<Vec<Rate>>,
}

impl Letterhead {
    pub fn today(settings: &Billing, people: &People, pi: &str) -> Self {
        let member = people.members.get(pi);
        Self {
            issuer: settings.issuer.clone(),
            payment_terms: settings.payment_terms.clone(),
            currency: settings.currency.clone(),
            tax_name: settings.tax_name.clone(),
            tax_percent: settings.tax_percent,
            to: people.name_of(pi).to_owned(),
            email: member.and_then(|member| member.email.clone()),
            funding_code: member.and_then(|member| member.funding_code.clone()),
            rates: None,
        }
    }
}

pub fn tax_on(subtotal: Money, percent: Decimal) -> Money {
    Money::rounded(subtotal.decimal() * percent / Decimal::ONE_HUNDRED)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub charge: String,
    pub description: String,
    pub basis: String,
    pub amount: Money,
    /// What the PI has asked about it, until staff answer.
    pub query: Option<String>,
}

impl Line {
    pub fn subject(&self) -> Result<Subject> {
        Ok(serde_json::from_str(&self.charge)?)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invoice {
    pub id: i64,
    pub pi: String,
    pub month: Month,
    /// For a credit note, the id of the invoice that it corrects. Its amounts are below zero.
    pub corrects: Option<i64>,
    pub drafted: Timestamp,
    pub approval: Option<String>,
    pub number: Option<i64>,
    pub issued_on: Option<String>,
    pub due_on: Option<String>,
    pub subtotal: Money,
    pub tax: Money,
    pub letterhead: Option<Letterhead>,
    pub is_queried: bool,
    /// What its issued credit notes take off, and what has been paid of it.
    pub credited: Money,
    pub paid: Money,
}

pub fn numbered(is_invoice: bool, number: i64) -> String {
    format!("{}-{number:06}", if is_invoice { "INV" } else { "CN" })
}

impl Invoice {
    /// Its number, or until it has one, the name of the draft.
    pub fn name(&self) -> String {
        self.number.map_or_else(|| format!("DRAFT-{}", self.id), |number| numbered(self.corrects.is_none(), number))
    }

    pub fn total(&self) -> Money {
        self.subtotal + self.tax
    }

    /// Below zero where the PI has paid more than is now owed.
    pub fn balance(&self) -> Money {
        if self.corrects.is_some() || self.number.is_none() {
            Money::ZERO
        } else {
            self.total() - self.credited - self.paid
        }
    }

    pub fn status(&self) -> &'static str {
        match (self.number, &self.approval) {
            (None, _) if self.is_queried => "queried",
            (None, None) if self.corrects.is_none() => "draft",
            (None, _) => "approved",
            _ if self.corrects.is_some() => "issued",
            _ if self.credited == self.total() => "credited",
            _ if self.balance() <= Money::ZERO => "paid",
            _ if self.paid > Money::ZERO => "part paid",
            _ => "issued",
        }
    }

    /// To follow "is".
    pub fn status_in_words(&self) -> &'static str {
        if self.status() == "draft" { "a draft" } else { self.status() }
    }

    pub fn is_overdue(&self, today: NaiveDate) -> bool {
        self.balance() > Money::ZERO && self.due_on.as_ref().is_some_and(|due| *due < today.to_string())
    }

    pub fn lines(&self, db: &Connection) -> Result<Vec<Line>> {
        let sql =
            "SELECT charge, description, basis, amount, query FROM invoice_lines WHERE invoice = ? ORDER BY position";
        db::rows(db, sql, [self.id], |row| {
            Ok(Line {
                charge: row.get(0)?,
                description: row.get(1)?,
                basis: row.get(2)?,
                amount: row.get(3)?,
                query: row.get(4)?,
            })
        })
    }

    /// `position` counts from 1.
    pub fn line(&self, db: &Connection, position: usize) -> Result<Line> {
        let missing = || {
            Error::input(
                format!("{} has no line {position}", self.name()),
                format!("`coreyear invoice show {}` numbers its lines", self.name()),
            )
        };
        self.lines(db)?.into_iter().nth(position.wrapping_sub(1)).ok_or_else(missing)
    }

    pub fn refuse(&self, action: &str, help: &str) -> Error {
        let (name, status) = (self.name(), self.status_in_words());
        let sequel = if status == action { " already".to_owned() } else { format!(", so it cannot be {action}") };
        Error::input(format!("{name} is {status}{sequel}"), help)
    }
}

/// Those that meet an SQL condition, oldest first.
pub fn select(db: &Connection, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Invoice>> {
    let sql = format!(
        "SELECT id, pi, month, corrects, drafted, approval, number, issued_on, due_on, subtotal, tax, letterhead,
                number IS NULL
                    AND EXISTS (SELECT 1 FROM invoice_lines WHERE invoice = invoices.id AND query IS NOT NULL),
                (SELECT -coalesce(sum(subtotal + tax), 0) FROM invoices AS note
                 WHERE note.corrects = invoices.id AND note.number IS NOT NULL),
                (SELECT coalesce(sum(amount), 0) FROM ledger WHERE invoice = invoices.id AND account = '{}')
         FROM invoices WHERE {condition} ORDER BY id",
        ledger::BANK
    );
    db::rows(db, &sql, parameters, |row| {
        let unreadable = |error: String| rusqlite::Error::from(rusqlite::types::FromSqlError::Other(error.into()));
        Ok(Invoice {
            id: row.get(0)?,
            pi: row.get(1)?,
            month: row.get::<_, String>(2)?.parse().map_err(unreadable)?,
            corrects: row.get(3)?,
            drafted: row.get(4)?,
            approval: row.get(5)?,
            number: row.get(6)?,
            issued_on: row.get(7)?,
            due_on: row.get(8)?,
            subtotal: row.get(9)?,
            tax: row.get(10)?,
            letterhead: row
                .get::<_, Option<String>>(11)?
                .map(|text| serde_json::from_str(&text))
                .transpose()
                .map_err(|error| unreadable(error.to_string()))?,
            is_queried: row.get(12)?,
            credited: row.get(13)?,
            paid: row.get(14)?,
        })
    })
}

/// For a credit note, the invoice that it corrects.
pub fn corrected(db: &Connection, corrects: Option<i64>) -> Result<Option<Invoice>> {
    corrects.map_or(Ok(None), |id| Ok(select(db, "id = ?", [id])?.pop()))
}

/// The first day that has been invoiced and that the rate card now prices otherwise than it did at the last issue.
pub fn repriced_from(db: &Connection, settings: &Billing) -> Result<Option<NaiveDate>> {
    let is_last = "id = (SELECT invoice FROM ledger WHERE account LIKE 'revenue:%' ORDER BY rowid DESC LIMIT 1)";
    let is_latest = "id = (SELECT id FROM invoices WHERE number IS NOT NULL AND corrects IS NULL
                           ORDER BY month DESC, issued_on DESC LIMIT 1)";
    let (last, latest) = (select(db, is_last, [])?.pop(), select(db, is_latest, [])?.pop());
    let before = last.and_then(|last| last.letterhead?.rates);
    let end = latest.and_then(|latest| Some(latest.month.next().first_day().min(latest.issued_on?.parse().ok()?)));
    let (Some(before), Some(start), Some(end)) = (before, settings.start, end) else { return Ok(None) };
    Ok(RateCard(&before).first_difference(RateCard(&settings.rates), start..end))
}

/// By number, or by the name that it had as a draft, among those of the PIs within reach.
pub fn find(db: &Connection, name: &str, is_within_reach: impl Fn(&str) -> bool) -> Result<Invoice> {
    let (kind, number) = name.split_once('-').unwrap_or_default();
    let condition = match kind.to_ascii_uppercase().as_str() {
        "INV" => "number = ?1 AND corrects IS NULL",
        "CN" => "number = ?1 AND corrects IS NOT NULL",
        "DRAFT" => "id = ?1",
        _ => "0 = ?1 + 1",
    };
    let found =
        select(db, condition, [number.parse::<u32>().ok()])?.pop().filter(|invoice| is_within_reach(&invoice.pi));
    found.ok_or_else(|| {
        Error::missing(
            format!("there is no invoice {name:?}"),
            "give a name from `coreyear invoice list`, such as INV-000012 or DRAFT-7",
        )
    })
}

/// `approval` says who gave it, and how.
pub fn approve(db: &Connection, actor: Actor<'_>, invoice: &Invoice, approval: &str) -> Result<()> {
    if invoice.status() != "draft" {
        return Err(
            invoice.refuse("approved", "only a draft is approved; staff settle a query with `coreyear invoice answer`")
        );
    }
    db.execute("UPDATE invoices SET approval = ? WHERE id = ?", params![approval, invoice.id])?;
    audit::record(
        db,
        actor,
        "approve invoice",
        &format!("{} for {}, {}: {approval}", invoice.name(), invoice.pi, invoice.total()),
    )
}

/// Asks about a line, which takes back any approval; or with `None`, settles the question.
pub fn set_query(db: &Connection, invoice: &Invoice, position: usize, query: Option<&str>) -> Result<()> {
    if invoice.number.is_some() || invoice.corrects.is_some() {
        return Err(invoice.refuse("queried or changed", "ask the staff for a credit note"));
    }
    invoice.line(db, position)?;
    db.execute(
        "UPDATE invoice_lines SET query = ? WHERE invoice = ? AND position = ?",
        params![query, invoice.id, position as i64],
    )?;
    Ok(db.execute("UPDATE invoices SET approval = NULL WHERE id = ?", [invoice.id]).map(drop)?)
}

pub fn last_number(db: &Connection, is_invoice: bool) -> Result<i64> {
    let sql = "SELECT max(coalesce((SELECT max(number) FROM invoices WHERE (corrects IS NULL) = ?1), 0),
                          coalesce((SELECT max(last) FROM lost_numbers WHERE is_invoice = ?1), 0))";
    Ok(db.prepare_cached(sql)?.query_row([is_invoice], |row| row.get(0))?)
}

/// After a restore, passes over the numbers that were given out since the backup.
pub fn skip_to(db: &Connection, is_invoice: bool, last: i64) -> Result<()> {
    let first = last_number(db, is_invoice)? + 1;
    Ok(db
        .execute("INSERT INTO lost_numbers SELECT ?1, ?2, ?3 WHERE ?2 <= ?3", params![is_invoice, first, last])
        .map(drop)?)
}

/// Gives the next number and posts to the ledger. It never changes after this.
pub fn issue(
    db: &Connection,
    actor: Actor<'_>,
    invoice: &Invoice,
    today: NaiveDate,
    settings: &Billing,
    people: &People,
) -> Result<Invoice> {
    if invoice.status() != "approved" {
        return Err(invoice.refuse(
            "issued",
            "the PI approves a draft first; staff record an approval on paper with `coreyear invoice approve`",
        ));
    }
    let corrected = corrected(db, invoice.corrects)?;
    let letterhead = corrected
        .as_ref()
        .and_then(|corrected| corrected.letterhead.clone())
        .unwrap_or_else(|| Letterhead::today(settings, people, &invoice.pi));
    let letterhead = Letterhead { rates: Some(settings.rates.clone()), ..letterhead };
    // Tax is taken back on the running total, so that an invoice credited in parts comes to exactly nothing.
    let sql = "SELECT coalesce(sum(subtotal), 0), coalesce(sum(tax), 0) FROM invoices
               WHERE corrects = ? AND number IS NOT NULL";
    let (earlier, earlier_tax): (Money, Money) =
        db.prepare_cached(sql)?.query_row([invoice.corrects], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let tax = tax_on(invoice.subtotal + earlier, letterhead.tax_percent) - earlier_tax;
    let number = last_number(db, corrected.is_none())? + 1;
    let due_on = today
        .checked_add_days(Days::new(settings.due_days.into()))
        .filter(|_| corrected.is_none())
        .map(|day| day.to_string());
    let sql = "UPDATE invoices SET number = ?, issued_on = ?, due_on = ?, tax = ?, letterhead = ? WHERE id = ?";
    db.prepare_cached(sql)?.execute(params![
        number,
        today.to_string(),
        due_on,
        tax,
        serde_json::to_string(&letterhead)?,
        invoice.id
    ])?;
    let issued = Invoice {
        number: Some(number),
        issued_on: Some(today.to_string()),
        due_on,
        tax,
        letterhead: Some(letterhead),
        ..invoice.clone()
    };
    ledger::post_issue(db, &issued, today)?;
    audit::record(
        db,
        actor,
        "issue",
        &format!("{} for {}, {}, from {}", issued.name(), issued.pi, issued.total(), invoice.name()),
    )
    .map(|()| issued)
}
