//! The staff's pages, which analysts may read.

use super::group::{INVOICES, report_links};
use super::own::{FAMILY_COLUMNS, REVOKE};
use super::page::{Form, Page, encoded, source, tile};
use super::table::{Action, Listing, listing};
use crate::billing::Month;
use crate::model::units::{figure, in_words};
use crate::model::{Result, Seconds};
use crate::store::sql::NAMED_QUERIES;

impl Page<'_> {
    fn staff_forms(&mut self, forms: impl IntoIterator<Item = Form>) {
        if self.is_staff() {
            self.forms(forms);
        }
    }

    fn staff_actions<'a>(&self, actions: &'a [Action<'a>]) -> &'a [Action<'a>] {
        if self.is_staff() { actions } else { &[] }
    }
}

pub fn waste(page: &mut Page<'_>) -> Result<()> {
    page.title = "Waste".to_owned();
    let actions = [
        Action { label: "Send", change: "outreach/drafts/{id}/send", when: ("status", "draft") },
        Action { label: "Snooze", change: "outreach/drafts/{id}/snooze", when: ("", "") },
        Action { label: "Dismiss", change: "outreach/drafts/{id}/dismiss", when: ("", "") },
    ];
    let drafts = Listing {
        columns: "user rules status wasted_core_equivalent_hours wasted_gpu_hours wasted_money copy_to",
        links: &[("user", "/waste/drafts/{id}")],
        actions: page.staff_actions(&actions),
        ..listing("drafts", "Drafts to review", "Nobody needs a mail. The service looks again every hour.")
    };
    page.table(&source("outreach", &[]), drafts)?;
    page.staff_forms([Form::change("outreach/scan", "Look again now").quiet()]);

    let (by, user) = (page.optional("by").unwrap_or("user".to_owned()), page.given("user"));
    let choices = [("User", ""), ("Group", "pi"), ("Job family", "family"), ("Rule", "rule")];
    let choices = choices.map(|(label, by)| {
        (label.to_owned(), page.with(&[("by", by), ("user", ""), ("ranking.sort", ""), ("ranking.from", "")]))
    });
    page.links("Rank by", choices);
    let ranking = Listing {
        columns: if by == "family" {
            FAMILY_COLUMNS
        } else {
            "user pi rule wasted_core_equivalent_hours wasted_gpu_hours wasted_money wasteful_jobs jobs \
             cpu_efficiency mem_efficiency gpu_efficiency rules"
        },
        links: &[("user", "/waste?by=family&user={user}#ranking"), ("pi", "/group?pi={pi}")],
        ..listing("ranking", "What waste cost in the last 30 days", "No job has ended in the last 30 days.")
    };
    page.table(&source("efficiency", &[("by", &by), ("user", &user)]), ranking)?;
    page.table(
        &source("outreach/effect", &[]),
        listing(
            "effect",
            "The effect of past mail",
            "Once a digest has been sent, this compares the person's waste before and after it.",
        ),
    )
}

pub fn draft(page: &mut Page<'_>) -> Result<()> {
    let name = page.given("draft");
    let shown = page.all(&source("outreach/drafts/{draft}", &[("draft", &name)]))?;
    let [user, status, to, cc, subject, body] = ["user", "status", "to", "cc", "subject", "body"]
        .map(|column| shown.table.rows.first().map(|row| shown.words(row, column)).unwrap_or_default());
    page.title = format!("Mail to {user}");
    let to = if to.is_empty() {
        "They have no address: put one in the roster, or set mail.domain".to_owned()
    } else {
        format!("To {to}")
    };
    page.text(&format!(
        "{to}{}. Status: {status}.",
        if cc.is_empty() { String::new() } else { format!(", with a copy to {cc}") }
    ));
    if !page.is_staff() || ["sent", "dismissed"].contains(&status.as_str()) {
        page.block(serde_json::json!({ "words": format!("{subject}\n\n{body}") }));
        return Ok(());
    }
    let form = |action: &str, button| Form::change(&format!("outreach/drafts/{}/{action}", encoded(&name)), button);
    page.forms([form("edit", "Save the changes").quiet().field("subject", "Subject", &subject, "").area(
        "body",
        "Text",
        &body,
        "",
        body.lines().count() + 6,
    )]);
    page.forms([
        form("send", "Send as saved"),
        form("snooze", "Snooze for two weeks").quiet(),
        form("dismiss", "Dismiss").quiet(),
    ]);
    Ok(())
}

pub fn people(page: &mut Page<'_>) -> Result<()> {
    page.title = "People".to_owned();
    let actions = [
        Action { label: "Close", change: "members/{username}/close", when: ("closed", "") },
        Action { label: "Reopen", change: "members/{username}/reopen", when: ("closed", super::table::ANYTHING) },
    ];
    let roster = listing(
        "roster",
        "The roster",
        "It is empty. Paste a spreadsheet's rows below, or run `coreyear members import FILE`.",
    );
    let links = [("username", "/jobs?user={username}"), ("pi", "/group?pi={pi}")];
    page.table(
        &source("members", &[]),
        Listing { rows: 20, links: &links, actions: page.staff_actions(&actions), ..roster },
    )?;
    let example = "username,name,email,category,pi,opened";
    page.staff_forms([Form::change("members/import", "Add or update").area(
        "csv",
        "Rows from a spreadsheet, under their heading",
        "",
        example,
        4,
    )]);
    let approve = [Action { label: "Approve for the PI", change: "roles/approve?user={user}&pi={pi}", when: ("", "") }];
    let waiting = listing("roles", "Roles that await approval", "There are none.");
    page.table(
        &source("roles", &[]),
        Listing { only: Some(("status", "awaiting approval")), actions: page.staff_actions(&approve), ..waiting },
    )?;
    if !page.is_staff() {
        return Ok(());
    }
    let tokens = listing("tokens", "Everyone's tokens and sessions", "There are none.");
    let columns = "user name scope created expires status";
    page.table(&source("tokens", &[]), Listing { columns, sort: "-id", actions: &REVOKE, ..tokens })
}

pub fn billing(page: &mut Page<'_>) -> Result<()> {
    page.title = "Billing".to_owned();
    let (settings, month) = (&page.asked.app.site.settings, Month::of(page.today()));
    let this_year = chrono::Datelike::year(&month.back(settings.fees.first_month - 1).first_day());
    let year = page.optional("year").unwrap_or(this_year.to_string());
    if settings.billing.start.is_none() {
        page.text("Nothing is invoiced until billing.start is set in coreyear.toml.");
    }
    page.staff_forms([
        Form::change("billing/draft", "Draft the invoices").field("month", "Month", &month.to_string(), ""),
        Form::change("billing/issue", "Issue those that are approved"),
    ]);
    page.table(
        &source("invoices", &[]),
        Listing { links: &[("invoice", "/invoices/{invoice}"), ("pi", "/group?pi={pi}")], ..INVOICES },
    )?;
    let years = (this_year - 2..=this_year + 1).map(|year| {
        (year.to_string(), page.with(&[("year", &if year == this_year { String::new() } else { year.to_string() })]))
    });
    let years: Vec<_> = years.collect();
    page.links("Fee year", years);
    page.table(
        &source("fees", &[("year", &year)]),
        listing("fees", &format!("Fees for {year}"), "Nobody owes a fee for this year."),
    )?;
    let waiver = Form::change("fees/waive", "Waive").keeping("year", &year).field("user", "Member", "", "username");
    page.staff_forms([waiver.field("percent", "Per cent", "100", "").field("reason", "Reason", "", "")]);
    page.table(
        &source("journal", &[]),
        Listing { sort: "-entry", ..listing("journal", "The ledger", "Issuing an invoice makes its first entries.") },
    )?;
    report_links(page, ("site", "true"));
    page.staff_forms([Form::change(
        &format!("reports/{}/send", month.back(1)),
        &format!("Mail the reports for {}", month.back(1).in_words()),
    )
    .quiet()]);
    Ok(())
}

pub fn health(page: &mut Page<'_>) -> Result<()> {
    page.title = "Health".to_owned();
    let gauge = |gauge: crate::app::Gauge| {
        let value =
            if gauge.name.ends_with("_seconds") { in_words(Seconds(gauge.value)) } else { figure(gauge.value as f64) };
        tile(&super::cells::label(&gauge.name), value, gauge.help, None)
    };
    let gauges = page.asked.app.gauges()?;
    page.tiles(gauges.into_iter().map(gauge));
    let imports = listing("imports", "Imports", "Nothing has been loaded. `coreyear ingest FILE` does that.");
    page.table(
        &source("imports", &[]),
        Listing {
            columns: "import time user source format jobs steps events set_aside new_jobs undone",
            sort: "-import",
            ..imports
        },
    )?;
    page.table(&source("imports/set-aside", &[]), listing("aside", "Rows set aside", "Every row was loaded."))?;
    let retry = [Action { label: "Retry", change: "outbox/{id}/retry", when: ("status", "parked") }];
    let outbox = listing("outbox", "The outbox", "No message has been made.");
    page.table(
        &source("outbox", &[]),
        Listing {
            columns: "time user subject status detail",
            sort: "-id",
            actions: page.staff_actions(&retry),
            ..outbox
        },
    )?;
    page.table(
        &source("audit", &[]),
        Listing { sort: "-time", ..listing("audit", "Who changed what", "Nothing has been changed.") },
    )
}

pub fn sql(page: &mut Page<'_>) -> Result<()> {
    page.title = "SQL".to_owned();
    page.text("Read-only, over jobs, steps, storage, node_samples, job_samples, gpu_samples and login_samples.");
    let named =
        NAMED_QUERIES.iter().find(|(name, _)| *name == page.given("named")).map(|(_, query)| (*query).to_owned());
    let tables = "SELECT table_name, column_name, data_type FROM information_schema.columns \
        WHERE table_name NOT LIKE '%_records'";
    let query = page.optional("query").or(named).unwrap_or(tables.to_owned());
    page.links("Try", NAMED_QUERIES.map(|(name, _)| (name.to_owned(), format!("/sql?named={name}"))));
    page.forms([Form::get("/sql", "Run").area("query", "Query", &query, "", query.lines().count().clamp(5, 20))]);
    page.table(
        &source("sql", &[("query", &query)]),
        Listing { rows: 50, ..listing("result", "Result", "The query gave no rows.") },
    )
}
