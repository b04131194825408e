//! The double-entry ledger, which only grows: payments, statements, the journal, and the proof that it balances.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use rusqlite::params;

use super::invoices::{self, Invoice, numbered};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Money, Result, Table};
use crate::row;

pub const BANK: &str = "bank";
const RECEIVABLE: &str = "receivable";
const TAX: &str = "tax";

fn post<'a>(
    db: &Connection,
    invoice: i64,
    day: NaiveDate,
    memo: &str,
    postings: impl IntoIterator<Item = (&'a str, Money)>,
) -> Result<()> {
    let entry: i64 =
        db.prepare_cached("SELECT coalesce(max(entry), 0) + 1 FROM ledger")?.query_row([], |row| row.get(0))?;
    for (account, amount) in postings.into_iter().filter(|(_, amount)| *amount != Money::ZERO) {
        db.prepare_cached("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
            entry,
            day.to_string(),
            invoice,
            account,
            amount,
            memo
        ])?;
    }
    Ok(())
}

pub(super) fn post_issue(db: &Connection, invoice: &Invoice, day: NaiveDate) -> Result<()> {
    let mut revenue = BTreeMap::<&str, Money>::new();
    for line in invoice.lines(db)? {
        let sum = revenue.entry(line.subject()?.revenue_account()).or_default();
        *sum = *sum - line.amount;
    }
    let memo = if invoice.corrects.is_some() {
        "Credit note".to_owned()
    } else {
        format!("Invoice for {}", invoice.month.in_words())
    };
    post(
        db,
        invoice.id,
        day,
        &memo,
        [(RECEIVABLE, invoice.total())].into_iter().chain(revenue).chain([(TAX, Money::ZERO - invoice.tax)]),
    )
}

/// Records a payment, by default of the whole balance. An amount below zero is a refund, or takes a payment back.
pub fn pay(
    db: &Connection,
    actor: Actor<'_>,
    invoice: &Invoice,
    amount: Option<Money>,
    day: NaiveDate,
    reference: &str,
) -> Result<Money> {
    if invoice.number.is_none() || invoice.corrects.is_some() {
        return Err(invoice.refuse("paid", "payments are recorded against issued invoices"));
    }
    let amount = amount.unwrap_or(invoice.balance());
    if amount == Money::ZERO || amount > invoice.balance().max(Money::ZERO) || amount + invoice.paid < Money::ZERO {
        let problem = format!(
            "{amount} cannot be recorded: {} has a balance of {}, and {} has been paid",
            invoice.name(),
            invoice.balance(),
            invoice.paid
        );
        return Err(Error::input(problem, "give an amount up to the balance, or one below zero up to what was paid"));
    }
    let memo = format!("{} {reference}", if amount > Money::ZERO { "Payment" } else { "Refund" });
    let is_repeat = "SELECT 1 FROM ledger WHERE invoice = ? AND account = ? AND amount = ? AND memo = ?";
    if !reference.is_empty() && db.prepare(is_repeat)?.exists(params![invoice.id, BANK, amount, memo.trim_end()])? {
        return Err(Error::input(
            format!("{amount} with this reference is already recorded"),
            "if it is a second payment, give it another reference",
        ));
    }
    post(db, invoice.id, day, memo.trim_end(), [(BANK, amount), (RECEIVABLE, Money::ZERO - amount)])?;
    audit::record(db, actor, "record payment", &format!("{amount} on {}: {memo}", invoice.name())).map(|()| amount)
}

struct Posting {
    entry: i64,
    date: String,
    document: String,
    pi: String,
    letterhead: invoices::Letterhead,
    account: String,
    amount: Money,
    memo: String,
}

fn postings(db: &Connection, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Posting>> {
    let sql = format!(
        "SELECT entry, date, corrects IS NULL, number, pi, letterhead, account, amount, memo
         FROM ledger JOIN invoices ON invoice = id WHERE {condition} ORDER BY date, ledger.rowid"
    );
    db::rows(db, &sql, parameters, |row| {
        let (document, letterhead) =
            (numbered(row.get(2)?, row.get(3)?), serde_json::from_str(&row.get::<_, String>(5)?).unwrap_or_default());
        Ok(Posting {
            entry: row.get(0)?,
            date: row.get(1)?,
            document,
            pi: row.get(4)?,
            letterhead,
            account: row.get(6)?,
            amount: row.get(7)?,
            memo: row.get(8)?,
        })
    })
}

/// Every posting from one day up to another, for a finance system.
pub fn journal(db: &Connection, from: Option<NaiveDate>, to: Option<NaiveDate>) -> Result<Table> {
    let row = |Posting { entry, date, document, pi, letterhead, account, amount, memo }| {
        let [debit, credit] = [amount, Money::ZERO - amount].map(|side| Some(side).filter(|side| *side > Money::ZERO));
        row![
            entry,
            date,
            document,
            account,
            debit,
            credit,
            letterhead.currency,
            pi,
            letterhead.to,
            letterhead.funding_code,
            memo
        ]
    };
    let found = postings(
        db,
        "date >= coalesce(?, '') AND date < coalesce(?, 'z')",
        [from, to].map(|day| day.map(|day| day.to_string())),
    )?;
    Ok(Table {
        rows: found.into_iter().map(row).collect(),
        ..Table::new([
            "entry",
            "date",
            "document",
            "account",
            "debit",
            "credit",
            "currency",
            "pi",
            "name",
            "funding_code",
            "memo",
        ])
    })
}

/// A PI's invoices, credit notes and payments, with what they owe after each.
pub fn statement(db: &Connection, pi: &str) -> Result<Table> {
    let mut balance = Money::ZERO;
    let row = |posting: Posting| {
        balance = balance + posting.amount;
        row![posting.date, posting.document, posting.memo, posting.amount, balance, posting.letterhead.currency]
    };
    let rows = postings(db, "pi = ? AND account = ?", [pi, RECEIVABLE])?.into_iter().map(row).collect();
    Ok(Table { rows, ..Table::new(["date", "document", "what", "amount", "balance", "currency"]) })
}

/// Whatever is wrong with the ledger, the invoices or their numbers.
pub fn problems(db: &Connection) -> Result<Vec<String>> {
    db::rows(db, include_str!("../../sql/statements/ledger-problems.sql"), [RECEIVABLE, BANK], |row| row.get(0))
}
