//! A PI's pages: their group, and an invoice.

use super::cells::percent;
use super::own::{FAMILY_COLUMNS, monthly_usage};
use super::page::{Form, Page, encoded, source, tile, url};
use super::table::{Action, Listing, listing};
use crate::billing::Month;
use crate::model::units::figure;
use crate::model::{Error, Result};

pub const INVOICES: Listing<'static> = Listing {
    columns: "invoice pi month status due total balance",
    sort: "-month",
    links: &[("invoice", "/invoices/{invoice}")],
    ..listing("invoices", "Invoices", "There are no invoices yet.")
};

/// For the last six months that are over.
pub fn report_links(page: &mut Page<'_>, whose: (&str, &str)) {
    let app = &page.asked.app;
    let last = Month::of(app.site.settings.timezone.date(app.clock.now())).back(1);
    let link = |month: Month, format| {
        source("reports/{month}", &[("month", &month.to_string()), whose]).url(&[("format", format)])
    };
    let months = (0..6).map(|back| last.back(back)).map(|month| (month.in_words(), link(month, "html")));
    page.links("Monthly reports", months.chain([("PDF of the latest".to_owned(), link(last, "pdf"))]));
}

pub fn overview(page: &mut Page<'_>) -> Result<()> {
    let pi = Some(page.given("pi")).filter(|pi| !pi.is_empty()).or(page.groups.first().cloned());
    let pi =
        pi.ok_or_else(|| Error::Denied("this page is for PIs and their delegates, and you lead no group".to_owned()))?;
    // The one request here that is refused, rather than left empty, for another's group.
    let (of_pi, statement) = ([("pi", pi.as_str())], page.all(&source("statement", &[("pi", &pi)]))?);
    page.title = format!("{pi}'s group");
    let others: Vec<_> = page.groups.iter().map(|pi| (pi.clone(), url("/group", &[("pi", pi)]))).collect();
    if others.len() > 1 {
        page.links("Group", others);
    }
    let (of_awards, of_invoices, of_roles) = (source("awards", &[]), source("invoices", &of_pi), source("roles", &[]));
    let (awards, invoices, roles) = (page.all(&of_awards)?, page.all(&of_invoices)?, page.all(&of_roles)?);
    let (app, of_usage) = (&page.asked.app, source("usage", &[("by", "pi"), of_pi[0]]));
    if invoices.total == 0 && !app.is_pi(&app.site.db()?, &pi)? && page.all(&of_usage)?.total == 0 {
        return Err(Error::missing(format!("nothing is known of a group of {pi:?}"), "give a PI's username"));
    }
    let today = page.asked.app.site.settings.timezone.date(page.asked.app.clock.now()).to_string();
    let current = awards.table.rows.iter().filter(|row| {
        awards.words(row, "pi") == pi && (awards.words(row, "start")..awards.words(row, "end")).contains(&today)
    });
    let paces = current.filter_map(|row| {
        let ([used, target], pace) =
            (["used", "target"].map(|column| awards.number(row, column).unwrap_or(0.0)), awards.number(row, "pace")?);
        let detail = format!(
            "{} of {} {}; on course for {}",
            figure(used),
            figure(target),
            awards.words(row, "resource"),
            percent(pace)
        );
        Some(tile(&awards.words(row, "account"), percent(used / target), detail, Some(used / target)))
    });
    let drafts = invoices.table.rows.iter().filter(|row| invoices.words(row, "status") == "draft").count();
    let requests = roles
        .table
        .rows
        .iter()
        .filter(|row| roles.words(row, "pi") == pi && roles.words(row, "status") == "awaiting approval")
        .count();
    let balance = statement.table.rows.last().map_or("0.00".to_owned(), |row| statement.words(row, "balance"));
    let owing = tile("Balance", balance, page.asked.app.site.settings.billing.currency.as_str(), None);
    page.tiles(paces.chain([
        tile(
            "Awaiting approval",
            (drafts + requests).to_string(),
            format!("invoices: {drafts}, roles: {requests}"),
            None,
        ),
        owing,
    ]));
    let charts = monthly_usage(page, of_pi[0])?;
    page.charts(charts);
    report_links(page, of_pi[0]);

    let may_act = page.is_staff() || page.groups.contains(&pi);
    let members = listing(
        "members",
        "Members' usage in the last 30 days",
        "Nobody in the group has run a job in the last 30 days.",
    );
    let members = Listing { sort: "-core_equivalent_years", links: &[("user", "/jobs?user={user}")], ..members };
    page.table(&source("usage", &[("by", "user"), ("from", "now-30days"), of_pi[0]]), members)?;
    let waste = Listing {
        columns: FAMILY_COLUMNS,
        rows: 5,
        ..listing("waste", "Waste in the last 30 days", "There are no jobs to judge.")
    };
    page.table(&source("efficiency", &[("by", "family"), of_pi[0]]), waste)?;
    page.table_of(&of_invoices, Listing { columns: "invoice month status due total balance", ..INVOICES }, &invoices)?;
    let approve = [Action {
        label: "Approve",
        change: "roles/approve?user={user}&pi={pi}",
        when: ("status", "awaiting approval"),
    }];
    let listed =
        listing("roles", "Roles", "The roster has nobody under you. A member asks with `coreyear members join`.");
    page.table_of(
        &of_roles,
        Listing {
            columns: "user status",
            sort: "-status",
            actions: if may_act { &approve } else { &[] },
            only: Some(of_pi[0]),
            ..listed
        },
        &roles,
    )?;
    let listed = listing("awards", "Awards", "The group has no award, and shares what the awards leave.");
    page.table_of(
        &of_awards,
        Listing { columns: "account start end resource target used pace projected", only: Some(of_pi[0]), ..listed },
        &awards,
    )?;
    if pi == page.caller.user {
        let remove = [Action { label: "Remove", change: "delegates/remove?user={delegate}", when: ("", "") }];
        let listed = listing(
            "delegates",
            "Delegates",
            "Nobody acts for you. A delegate sees this page, and can approve in your place.",
        );
        page.table(
            &source("delegates", &[]),
            Listing { columns: "delegate", actions: &remove, only: Some(of_pi[0]), ..listed },
        )?;
        page.forms([Form::change("delegates/add", "Add a delegate").field("user", "Username", "", "")]);
    }
    Ok(())
}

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
