//! A table on a page: sorted, paged and downloadable, with links and buttons for its rows.

use serde_json::{Value, json};

use super::cells;
use super::page::{Page, Source, encoded};
use crate::model::units::grouped;
use crate::model::{Cell, Error, Result};
use crate::server::answer::Refusal;
use crate::server::api::rows::{DEEPEST_ROW, Paging, Rows};

/// In a link or an action, `{column}` stands for that cell of the row.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    /// Its anchor, and the first part of its parameters' names.
    pub id: &'a str,
    pub title: &'a str,
    pub empty: &'a str,
    /// With spaces between. With none, all are shown.
    pub columns: &'a str,
    pub sort: &'a str,
    pub rows: usize,
    pub links: &'a [(&'a str, &'a str)],
    pub actions: &'a [Action<'a>],
    /// Only the rows that have this in a column.
    pub only: Option<(&'a str, &'a str)>,
}

/// In [`Action::when`], any cell that is not empty.
pub const ANYTHING: &str = "*";

pub struct Action<'a> {
    pub label: &'a str,
    pub change: &'a str,
    /// The rows that it is for: those with this in a column, or with no column, all.
    pub when: (&'a str, &'a str),
}

pub const fn listing<'a>(id: &'a str, title: &'a str, empty: &'a str) -> Listing<'a> {
    Listing { id, title, empty, columns: "", sort: "", rows: 10, links: &[], actions: &[], only: None }
}

impl Page<'_> {
    fn paging(&self, listing: &Listing<'_>) -> Paging {
        let sort = self.optional(&format!("{}.sort", listing.id)).unwrap_or(listing.sort.to_owned());
        let offset = self.given(&format!("{}.from", listing.id)).parse().unwrap_or(0).min(DEEPEST_ROW as usize);
        Paging { sort: Some(sort).filter(|sort| !sort.is_empty()), offset, limit: listing.rows }
    }

    /// What the caller could put right is said in the table's place. A refusal refuses the page.
    pub fn table(&mut self, source: &Source, listing: Listing<'_>) -> Result<()> {
        let fetched = match listing.only {
            Some(_) => self.all(source).and_then(|all| self.table_of(source, listing, &all)),
            None => self.fetch(source, &self.paging(&listing)).map(|rows| self.show(source, &listing, &rows)),
        };
        match fetched {
            Err(error @ (Error::Input { .. } | Error::Usage(_) | Error::Worded(_))) => {
                self.show(source, &Listing { empty: &Refusal::from(error).in_words(), ..listing }, &Rows::default());
                Ok(())
            }
            other => other,
        }
    }

    /// For rows that the page has fetched already.
    pub fn table_of(&mut self, source: &Source, listing: Listing<'_>, all: &Rows) -> Result<()> {
        let (mut rows, mut table, paging) = (Rows::default(), all.table.clone(), self.paging(&listing));
        table.rows.retain(|row| listing.only.is_none_or(|(column, value)| all.words(row, column) == value));
        rows.add(table, &paging)?;
        self.show(source, &listing, &rows.finish(&paging)?);
        Ok(())
    }

    /// It links to the table sorted by it, or sorted the other way.
    fn heading_of(&self, id: &str, column: &str, rows: &Rows, paging: &Paging, is_raw: bool) -> Value {
        let numeric = rows.table.rows.iter().any(|row| rows.number(row, column).is_some());
        let sort = paging.sort.as_deref().filter(|sort| sort.trim_start_matches('-') == column);
        let is_descending = sort.map(|sort| sort.starts_with('-'));
        let next = format!("{}{column}", if is_descending.map_or(numeric, |is| !is) { "-" } else { "" });
        let href = self.with(&[(&format!("{id}.sort"), &next), (&format!("{id}.from"), "")]);
        json!({
            "label": if is_raw { column.to_owned() } else { cells::label(column) },
            "numeric": numeric,
            "sorted": is_descending.map(|is| if is { "descending" } else { "ascending" }),
            "href": format!("{href}#{id}"),
        })
    }

    fn show(&mut self, source: &Source, listing: &Listing<'_>, rows: &Rows) {
        let (Listing { id, .. }, paging, is_raw) = (listing, self.paging(listing), source.endpoint.path == "sql");
        let all = || rows.table.columns.iter().map(String::as_str);
        let columns: Vec<&str> =
            if listing.columns.is_empty() { all().collect() } else { listing.columns.split(' ').collect() };
        let has_any = |column: &&str| is_raw || rows.table.rows.iter().any(|row| *rows.cell(row, column) != Cell::Null);
        let (columns, from_name): (Vec<&str>, _) =
            (columns.into_iter().filter(has_any).collect(), format!("{id}.from"));
        let heading = |column: &&str| self.heading_of(id, column, rows, &paging, is_raw);
        let filled = |pattern: &str, row: &[Cell]| {
            all().fold(pattern.to_owned(), |text, column| {
                text.replace(&format!("{{{column}}}"), &encoded(&rows.words(row, column)))
            })
        };
        let applies = |Action { when: (column, value), .. }: &&Action<'_>, row: &[Cell]| {
            (rows.words(row, column) == *value) || *value == ANYTHING && !rows.words(row, column).is_empty()
        };
        let row = |row: &Vec<Cell>| {
            let cell = |column: &&str| {
                let href =
                    listing.links.iter().find(|(linked, _)| linked == column).map(|(_, pattern)| filled(pattern, row));
                let shown = cells::show(column, rows.cell(row, column), is_raw);
                cells::Shown { href: href.filter(|_| !shown.text.is_empty()), ..shown }
            };
            let actions = listing
                .actions
                .iter()
                .filter(|action| applies(action, row))
                .map(|action| (action.label, format!("/do/{}", filled(action.change, row))));
            json!({ "cells": columns.iter().map(cell).collect::<Vec<_>>(), "actions": actions.collect::<Vec<_>>() })
        };
        let (at, end) = (
            |offset: usize| format!("{}#{id}", self.with(&[(&from_name, &offset.to_string())])),
            paging.offset + rows.table.rows.len(),
        );
        let [first, last, total] = [paging.offset + 1, end, rows.total].map(|count| grouped(&count.to_string()));
        let table = json!({
            "id": id,
            "title": listing.title,
            "empty": listing.empty,
            "columns": columns.iter().map(heading).collect::<Vec<_>>(),
            "rows": rows.table.rows.iter().map(row).collect::<Vec<_>>(),
            "has_actions": !listing.actions.is_empty(),
            "download": source.url(&[("format", "csv")]),
            "range": format!("{first} to {last} of {total}"),
            "previous": (paging.offset > 0).then(|| at(paging.offset.saturating_sub(paging.limit))),
            "next": (end < rows.total && end <= DEEPEST_ROW as usize).then(|| at(end)),
            "notes": rows.notes.iter().filter(|_| source.endpoint.path != "usage").collect::<Vec<_>>(),
        });
        self.block(json!({ "table": table }));
    }
}
