//! Reads a roster: one row for each person, and more for later categories or further PIs.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::members::{FACULTY, Member, Sponsor, Term};
use super::settings::Fees;
use super::sheet::{DateOrder, Headings, Row, Sheet, Upload, agree, plain};
use crate::model::Result;

pub const HEADINGS: Headings = &[
    &["username", "user", "login", "user id", "netid"],
    &["name", "full name"],
    &["email", "mail", "email address"],
    &["category", "position", "role", "type"],
    &["pi", "supervisor", "sponsor", "principal investigator", "pi username"],
    &["opened", "open", "opened on", "date opened", "start", "start date", "joined"],
    &["closed", "close", "closed on", "date closed", "end", "end date", "left"],
    &["discount", "reduction", "discount percent"],
    &["from", "since", "effective", "effective date"],
    &["share", "split", "share percent"],
    &["approved"],
    &["funding_code", "fund", "cost centre", "cost center", "grant"],
    &["account", "accounts"],
    &["first_name", "given name"],
    &["last_name", "surname", "family name"],
];

/// Other words for the usual categories, as [`plain`] leaves them.
const CATEGORY_WORDS: [(&str, &[&str]); 4] = [
    (FACULTY, &["professor", "prof", "pi", "facultymember"]),
    ("postdoc", &["postdoctoral", "postdoctoralfellow", "postdoctoralresearcher", "pdf"]),
    (
        "graduate",
        &[
            "grad",
            "gradstudent",
            "graduatestudent",
            "phd",
            "phdstudent",
            "phdcandidate",
            "masters",
            "mastersstudent",
            "msc",
            "mscstudent",
            "ma",
        ],
    ),
    ("undergraduate", &["undergrad", "undergradstudent", "undergraduatestudent"]),
];

/// The priced category that a cell means.
fn category(cell: &str, fees: &Fees) -> Result<String, String> {
    let usual = |word: &str| {
        CATEGORY_WORDS
            .iter()
            .find(|(_, words)| words.contains(&plain(word).as_str()))
            .map_or_else(|| plain(word), |(name, _)| (*name).to_owned())
    };
    let priced = fees
        .prices
        .keys()
        .find(|name| plain(name) == plain(cell))
        .or_else(|| fees.prices.keys().find(|name| usual(name) == usual(cell)));
    priced.cloned().ok_or_else(|| {
        let known = fees.prices.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        format!(
            "category is {cell:?}, which has no price; use one of {known}, or add it to [fees.prices] in coreyear.toml"
        )
    })
}

pub fn is_percentage(heading: &str) -> bool {
    let names = HEADINGS.iter().filter(|names| ["discount", "share"].contains(&names[0]));
    names.copied().flatten().any(|name| plain(name) == plain(heading))
}

fn percentage(row: &Row, column: &str) -> Result<Option<Decimal>, String> {
    match row.number(column)? {
        Some(number) if number < Decimal::ZERO || number > Decimal::ONE_HUNDRED => {
            Err(format!("{column} is {number}; write a percentage from 0 to 100"))
        }
        // A spreadsheet saves 50 % as 0.5 once its format is lost.
        Some(number)
            if number > Decimal::ZERO
                && number < Decimal::ONE
                && !row.get(column).is_some_and(|cell| cell.ends_with('%')) =>
        {
            Err(format!(
                "{column} is {number}, which could be a fraction or a percentage; write {}% or {number}%",
                (number * Decimal::ONE_HUNDRED).normalize()
            ))
        }
        number => Ok(number.map(|number| number.normalize())),
    }
}

fn add_row(
    members: &mut BTreeMap<String, (u64, Member)>,
    row: &Row,
    fees: &Fees,
    order: Option<DateOrder>,
) -> Result<(), String> {
    let username = row.get("username").ok_or("username is empty; fill it in, or remove the row")?;
    if username.contains(char::is_whitespace) {
        return Err(format!("username is {username:?}; write the login name, or remove the row"));
    }
    let date = |column: &str| row.date(column, order);
    let text = |column: &str| row.get(column).map(str::to_owned);
    let (_, member) = members
        .entry(username.to_owned())
        .or_insert_with(|| (row.line, Member { username: username.to_owned(), ..Member::default() }));
    member.name = member.name.take().or(text("name")).or_else(|| {
        [text("first_name"), text("last_name")].into_iter().flatten().reduce(|first, last| first + " " + &last)
    });
    agree(&mut member.funding_code, text("funding_code"), "funding_code")?;
    for account in row
        .get("account")
        .into_iter()
        .flat_map(|cell| cell.split([' ', ',', ';']))
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
    {
        member.accounts.insert(account, None);
    }
    let approved = row.yes_or_no("approved")?;
    member.email = member.email.take().or(text("email"));
    agree(&mut member.opened, date("opened")?, "opened")?;
    agree(&mut member.closed, date("closed")?, "closed")?;
    if member.closed.is_some() && member.closed < member.opened {
        return Err("closed is before opened; correct one of them".to_owned());
    }
    let from = date("from")?;
    let position = member.terms.binary_search_by_key(&from, |term| term.from).unwrap_or_else(|position| {
        member.terms.insert(position, Term { from, ..Term::default() });
        position
    });
    let term = &mut member.terms[position];
    agree(&mut term.category, row.get("category").map(|cell| category(cell, fees)).transpose()?, "category")?;
    agree(&mut term.discount, percentage(row, "discount")?, "discount")?;
    let sponsor =
        text("pi").map(|pi| percentage(row, "share").map(|share| Sponsor { pi, share, approved })).transpose()?;
    term.sponsors.extend(sponsor.filter(|sponsor| !term.sponsors.contains(sponsor)));
    Ok(())
}

pub struct Roster {
    pub members: Vec<Member>,
    pub ignored_columns: Vec<String>,
}

pub fn read(upload: &Upload, fees: &Fees, order: Option<DateOrder>) -> Result<Roster> {
    let mut sheet = Sheet::read(upload, HEADINGS)?;
    let order = order.or_else(|| sheet.date_order(&["opened", "closed", "from"]));
    let mut members = BTreeMap::new();
    for row in std::mem::take(&mut sheet.rows) {
        add_row(&mut members, &row, fees, order).unwrap_or_else(|problem| sheet.refuse(row.line, problem));
    }
    for (line, member) in members.values_mut() {
        let mut before = Term::default();
        for term in &mut member.terms {
            let shares: Vec<Decimal> = term.sponsors.iter().filter_map(|sponsor| sponsor.share).collect();
            let total: Decimal = shares.iter().sum();
            // Thirds are typed as 33.33.
            if !shares.is_empty() && (total - Decimal::ONE_HUNDRED).abs() > Decimal::new(5, 2) {
                sheet.refuse(
                    *line,
                    format!("the shares of {} add up to {total}; make them add up to 100", member.username),
                );
            }
            // A dated row changes only what it names.
            term.category = term.category.take().or(before.category);
            term.discount = term.discount.or(before.discount);
            term.sponsors = if term.sponsors.is_empty() { before.sponsors } else { std::mem::take(&mut term.sponsors) };
            before = term.clone();
        }
    }
    let ignored_columns = std::mem::take(&mut sheet.ignored);
    sheet
        .finish()
        .map(|()| Roster { members: members.into_values().map(|(_, member)| member).collect(), ignored_columns })
}
