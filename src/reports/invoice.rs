//! An invoice or credit note as its reader sees it, in HTML or PDF.

use serde::Serialize;

use super::Templates;
use super::pdf::{Align, Ink, MARGIN, Pages, Style, WIDTH};
use crate::billing::invoices::{self, Invoice, Letterhead};
use crate::db::Connection;
use crate::model::units::grouped;
use crate::model::{Money, Result};
use crate::site::finance::Billing;
use crate::site::people::People;

#[derive(Serialize)]
pub struct ShownLine {
    description: String,
    basis: String,
    amount: String,
}

#[derive(Serialize)]
pub struct Document {
    pub name: String,
    title: &'static str,
    month: String,
    total: String,
    due_on: Option<String>,
    #[serde(flatten)]
    letterhead: Letterhead,
    facts: Vec<(&'static str, String)>,
    lines: Vec<ShownLine>,
    /// The last is the total.
    sums: Vec<(String, String)>,
}

impl Document {
    pub fn of(db: &Connection, invoice: &Invoice, settings: &Billing, people: &People) -> Result<Self> {
        let corrected = invoices::corrected(db, invoice.corrects)?;
        let kept = invoice.letterhead.clone().or_else(|| corrected.as_ref()?.letterhead.clone());
        let mut letterhead = kept.unwrap_or_else(|| Letterhead::today(settings, people, &invoice.pi));
        // A credit note shows what is given back, without signs.
        let shown =
            |amount: Money| grouped(&if corrected.is_some() { Money::ZERO - amount } else { amount }.to_string());
        let title = [["Draft invoice", "Invoice"], ["Draft credit note", "Credit note"]]
            [usize::from(corrected.is_some())][usize::from(invoice.number.is_some())];
        let facts = [
            ("Number", Some(invoice.name())),
            ("Date", invoice.issued_on.clone()),
            ("Period", corrected.is_none().then(|| invoice.month.in_words())),
            ("Corrects", corrected.as_ref().map(Invoice::name)),
            ("Due", invoice.due_on.clone()),
            ("Funding code", letterhead.funding_code.clone()),
        ];
        let taxed = [
            ("Subtotal".to_owned(), shown(invoice.subtotal)),
            (format!("{} at {} %", letterhead.tax_name, letterhead.tax_percent), shown(invoice.tax)),
        ];
        let total = (
            format!("Total{} ({})", if corrected.is_some() { " credit" } else { "" }, letterhead.currency),
            shown(invoice.total()),
        );
        if corrected.is_some() {
            letterhead.payment_terms.clear();
        }
        Ok(Self {
            name: invoice.name(),
            title,
            month: invoice.month.in_words(),
            total: shown(invoice.total()),
            due_on: invoice.due_on.clone(),
            facts: facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect(),
            lines: invoice
                .lines(db)?
                .into_iter()
                .map(|line| ShownLine { description: line.description, basis: line.basis, amount: shown(line.amount) })
                .collect(),
            sums: taxed.into_iter().filter(|_| !letterhead.tax_percent.is_zero()).chain([total]).collect(),
            letterhead,
        })
    }

    pub fn html(&self, templates: &Templates) -> Result<String> {
        templates.render("invoice.html", self)
    }

    pub fn pdf(&self) -> Result<Vec<u8>> {
        const RIGHT: f32 = WIDTH - MARGIN;
        const TEXT_LEFT: f32 = MARGIN + 26.0;
        const TEXT_WIDTH: f32 = RIGHT - TEXT_LEFT - 96.0;
        let (body, quiet) =
            (Style { size: 9.5, bold: false, ink: Ink::Text }, Style { size: 8.0, bold: false, ink: Ink::Quiet });
        let (strong, label) = (Style { bold: true, ..body }, Style { bold: true, ..quiet });
        let mut pages = Pages::new()?;

        pages.y += 18.0;
        let top = pages.y;
        pages.text(RIGHT, Align::Right, Style { size: 22.0, bold: true, ink: Ink::Accent }, self.title);
        for (index, line) in self.letterhead.issuer.iter().enumerate() {
            pages.paragraph(
                MARGIN,
                270.0,
                if index == 0 { Style { size: 13.0, ..strong } } else { Style { ink: Ink::Quiet, ..body } },
                line,
            );
        }
        pages.y = pages.y.max(top + 30.0) + 26.0;
        let top = pages.y;
        pages.paragraph(MARGIN, 250.0, label, "BILL TO");
        pages.y += 3.0;
        pages.paragraph(MARGIN, 250.0, Style { size: 11.0, ..strong }, &self.letterhead.to);
        self.letterhead.email.iter().for_each(|email| pages.paragraph(MARGIN, 250.0, body, email));
        let below_address = std::mem::replace(&mut pages.y, top);
        for (name, value) in &self.facts {
            pages.text(RIGHT - 215.0, Align::Left, Style { ink: Ink::Quiet, ..body }, name);
            pages.paragraph(RIGHT - 135.0, 135.0, strong, value);
        }
        pages.y = pages.y.max(below_address) + 24.0;

        let heading = |pages: &mut Pages| {
            pages.band(pages.y - 13.0, 20.0, Ink::Tint);
            pages.text(MARGIN + 6.0, Align::Left, label, "#");
            pages.text(TEXT_LEFT, Align::Left, label, "DESCRIPTION");
            pages.text(RIGHT - 6.0, Align::Right, label, &format!("AMOUNT ({})", self.letterhead.currency));
            pages.y += 23.0;
        };
        heading(&mut pages);
        for (index, line) in self.lines.iter().enumerate() {
            if pages.turn_unless_room(
                pages.height(TEXT_WIDTH, body, &line.description) + pages.height(TEXT_WIDTH, quiet, &line.basis),
            ) {
                heading(&mut pages);
            }
            pages.text(MARGIN + 6.0, Align::Left, quiet, &(index + 1).to_string());
            pages.text(RIGHT - 6.0, Align::Right, body, &line.amount);
            pages.paragraph(TEXT_LEFT, TEXT_WIDTH, body, &line.description);
            pages.y -= 2.0;
            pages.paragraph(TEXT_LEFT, TEXT_WIDTH, quiet, &line.basis);
            pages.band(pages.y - 4.0, 0.5, Ink::Rule);
            pages.y += 11.0;
        }
        pages.turn_unless_room(
            20.0 * self.sums.len() as f32 + 30.0 + pages.height(RIGHT - MARGIN, body, &self.letterhead.payment_terms),
        );
        pages.y += 6.0;
        for (index, (name, amount)) in self.sums.iter().enumerate() {
            let style =
                if index + 1 == self.sums.len() { Style { size: 12.0, bold: true, ink: Ink::Accent } } else { body };
            pages.y += style.size - body.size;
            pages.text(RIGHT - 120.0, Align::Right, style, name);
            pages.text(RIGHT - 6.0, Align::Right, style, amount);
            pages.y += 17.0;
        }
        pages.y += 22.0;
        pages.paragraph(MARGIN, RIGHT - MARGIN, body, &self.letterhead.payment_terms);
        pages.finish(&format!("{} {}", self.title, self.name))
    }
}
