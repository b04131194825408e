//! An invoice, and what is behind each of its lines.

use super::page::{Form, Page, encoded, source};
use super::table::{Listing, listing};
use crate::model::Result;

pub fn invoice(page: &mut Page<'_>) -> Result<()> {
    let name = page.given("invoice").to_uppercase();
    let (of_lines, all) = (source("invoices/{invoice}", &[("invoice", &name)]), page.all(&source("invoices", &[]))?);
    let lines = page.all(&of_lines)?;
    let own = all.table.rows.iter().find(|row| all.words(row, "invoice") == name);
    let [status, pi] = ["status", "pi"].map(|column| own.map(|row| all.words(row, column)).unwrap_or_default());
    page.title = name.clone();
    page.text(&lines.notes.join(" "));
    page.links(
        "",
        [("Download as PDF".to_owned(), source("invoices/{invoice}/document", &[("invoice", &name)]).url(&[]))],
    );
    let trace = format!("/invoices/{}/lines/{{line}}", encoded(&name));
    page.table_of(
        &of_lines,
        Listing { rows: 50, links: &[("description", &trace)], ..listing("lines", "Lines", "It has no lines.") },
        &lines,
    )?;
    let (form, is_own) = (
        |action: &str, button| Form::change(&format!("invoices/{}/{action}", encoded(&name)), button),
        page.groups.contains(&pi),
    );
    let with_line = |action, button, label| {
        form(action, button).quiet().field("line", "Line", "", "1").field("text", label, "", "")
    };
    let (is_draft, is_staff) = (name.starts_with("DRAFT"), page.is_staff());
    page.forms((is_own && status == "draft").then(|| form("approve", "Approve this invoice")));
    let forms = [
        (is_own && is_draft).then(|| with_line("query", "Ask the staff", "Question")),
        (is_own && is_draft).then(|| {
            form("drop", "Drop them").quiet().field(
                "user",
                "A member who is to run no more jobs under you",
                "",
                "username",
            )
        }),
        (is_staff && status == "queried").then(|| with_line("answer", "Answer", "Answer")),
        (is_staff && !is_own && status == "draft").then(|| {
            form("approve", "Record the approval").field(
                "on_paper",
                "How the PI approved it",
                "",
                "signed form of 12 September",
            )
        }),
        (is_staff && !is_draft).then(|| {
            form("pay", "Record a payment").field("amount", "Amount", "", "the balance").field(
                "reference",
                "Reference",
                "",
                "",
            )
        }),
    ];
    page.forms(forms.into_iter().flatten());
    Ok(())
}

pub fn line(page: &mut Page<'_>) -> Result<()> {
    let [name, line] = ["invoice", "line"].map(|name| page.given(name));
    page.title = format!("{name}, line {line}");
    page.links("", [("Back to the invoice".to_owned(), format!("/invoices/{}", encoded(&name)))]);
    let behind = Listing {
        rows: 50,
        links: &[("job_id", "/jobs/{job_id}")],
        ..listing("trace", "What is behind it", "The records have nothing for it now.")
    };
    page.table(&source("invoices/{invoice}/lines/{line}", &[("invoice", &name), ("line", &line)]), behind)
}
