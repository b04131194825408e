//! A PI's page about their group.

use super::own::{FAMILY_COLUMNS, monthly_usage};
use super::page::{Form, Page, source, tile, url};
use super::table::{Action, Listing, listing};
use crate::billing::Month;
use crate::model::units::{figure, percent};
use crate::model::{Error, Result};
use crate::server::api::rows::Rows;

pub const INVOICES: Listing<'static> = Listing {
    columns: "invoice pi month status due total balance",
    sort: "-month",
    links: &[("invoice", "/invoices/{invoice}")],
    ..listing("invoices", "Invoices", "There are no invoices yet.")
};

/// For the last six months that are over.
pub fn report_links(page: &mut Page<'_>, whose: (&str, &str)) {
    let last = Month::of(page.today()).back(1);
    let link = |month: Month, format| {
        source("reports/{month}", &[("month", &month.to_string()), whose]).url(&[("format", format)])
    };
    let months = (0..6).map(|back| last.back(back)).map(|month| (month.in_words(), link(month, "html")));
    page.links("Monthly reports", months.chain([("PDF of the latest".to_owned(), link(last, "pdf"))]));
}

fn totals(page: &mut Page<'_>, pi: &str, [awards, invoices, roles, statement]: [&Rows; 4]) {
    let today = page.today().to_string();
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
}

fn recent_use(page: &mut Page<'_>, of_pi: (&str, &str)) -> Result<()> {
    let members = listing(
        "members",
        "Members' usage in the last 30 days",
        "Nobody in the group has run a job in the last 30 days.",
    );
    let members = Listing { sort: "-core_equivalent_years", links: &[("user", "/jobs?user={user}")], ..members };
    page.table(&source("usage", &[("by", "user"), ("from", "now-30days"), of_pi]), members)?;
    let waste = Listing {
        columns: FAMILY_COLUMNS,
        rows: 5,
        ..listing("waste", "Waste in the last 30 days", "There are no jobs to judge.")
    };
    page.table(&source("efficiency", &[("by", "family"), of_pi]), waste)
}

fn delegates(page: &mut Page<'_>, of_pi: (&str, &str)) -> Result<()> {
    let remove = [Action { label: "Remove", change: "delegates/remove?user={delegate}", when: ("", "") }];
    let empty = "Nobody acts for you. A delegate sees this page, and can approve in your place.";
    let listed = listing("delegates", "Delegates", empty);
    page.table(
        &source("delegates", &[]),
        Listing { columns: "delegate", actions: &remove, only: Some(of_pi), ..listed },
    )?;
    page.forms([Form::change("delegates/add", "Add a delegate").field("user", "Username", "", "")]);
    Ok(())
}

pub fn overview(page: &mut Page<'_>) -> Result<()> {
    let pi = page.optional("pi").or(page.groups.first().cloned());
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
    totals(page, &pi, [&awards, &invoices, &roles, &statement]);
    let charts = monthly_usage(page, of_pi[0])?;
    page.charts(charts);
    report_links(page, of_pi[0]);

    let may_act = page.is_staff() || page.groups.contains(&pi);
    recent_use(page, of_pi[0])?;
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
    if pi == page.caller.user { delegates(page, of_pi[0]) } else { Ok(()) }
}
