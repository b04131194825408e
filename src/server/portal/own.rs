//! A user's page about their account.

use serde_json::json;

use super::page::{Page, source, tile};
use super::table::{Action, Listing, listing};
use crate::billing::Month;
use crate::fairshare::explain::History;
use crate::model::{Cell, Error, Result};
use crate::reports::chart::{Chart, Series};

pub const FAMILY_COLUMNS: &str =
    "user family jobs wasted_core_equivalent_hours wasted_gpu_hours wasted_money rules ask_for";

/// Of the last twelve months, for one user or one PI.
pub fn monthly_usage(page: &Page<'_>, whose: (&str, &str)) -> Result<Vec<Chart>> {
    let last = Month::of(page.today());
    let used = page.all(&source("usage", &[("by", "month"), ("from", &last.back(11).to_string()), whose]))?;
    let chart = |title, unit, column, scale: f64| {
        let of = |month: Month| {
            used.table
                .rows
                .iter()
                .find(|row| used.words(row, "month") == month.to_string())
                .and_then(|row| used.number(row, column))
        };
        let groups: Vec<_> = last
            .back(11)
            .through(last)
            .map(|month| (month.first_day().format("%b %y").to_string(), vec![of(month).unwrap_or(0.0) * scale]))
            .collect();
        groups.iter().any(|(_, values)| values[0] > 0.0).then(|| Chart::bars(title, unit, &[], &groups))
    };
    let of_cards =
        chart("GPUs by month", "GPU-hours", "gpu_hours", 1.0).or_else(|| chart("Jobs by month", "jobs", "jobs", 1.0));
    let of_cores = chart("Usage by month", "core-equivalent-hours", "core_equivalent_years", 8_760.0);
    Ok(of_cores.into_iter().chain(of_cards).collect())
}

fn share_history(histories: &[History]) -> Chart {
    let days = histories.first().map_or(&[][..], |history| &history.factors);
    let last = days.len().max(2) - 1;
    let series = |history: &History| Series {
        name: history.account.clone(),
        points: (0..)
            .zip(&history.factors)
            .map(|(place, (_, factor))| (f64::from(place) / last as f64, *factor))
            .collect(),
    };
    let labels = (0..=2).filter_map(|half| Some(days.get(last * half / 2)?.0.format("%-d %b").to_string())).collect();
    Chart::lines("Fair-share", "0 to 1", histories.iter().map(series).collect(), labels, Some((1.0, "The highest")))
}

/// Gives the chart of its history, if there is one.
fn fair_share(page: &mut Page<'_>, cluster: &str) -> Result<Option<Chart>> {
    match page.all(&source("fairshare", &[("cluster", cluster)])) {
        Ok(shares) => {
            let of_account = |row: &Vec<Cell>| {
                let factor = shares.number(row, "fair_share");
                tile(
                    &format!("Fair-share in {}", shares.words(row, "account")),
                    format!("{:.2}", factor.unwrap_or(0.0)),
                    "From 0 to 1; higher starts sooner",
                    factor,
                )
            };
            page.tiles(shares.table.rows.iter().map(of_account));
            let text = shares.text.clone().unwrap_or_default();
            let words = shares.histories.iter().fold(text, |text, history| text.replace(&history.as_bars(), ""));
            page.block(json!({ "words": words.trim() }));
            return Ok(Some(share_history(&shares.histories)));
        }
        Err(Error::Input { .. }) => {
            page.text("You have no place in the share tree yet. One comes with your first job.")
        }
        Err(Error::Denied(why)) => page.text(&why),
        Err(other) => return Err(other),
    }
    Ok(None)
}

pub const REVOKE: [Action<'static>; 1] =
    [Action { label: "Revoke", change: "tokens/{id}/revoke", when: ("status", "active") }];

pub fn account(page: &mut Page<'_>) -> Result<()> {
    page.title = "My account".to_owned();
    let (cluster, me) = (page.cluster(), page.caller.user.clone());
    let mut charts = Vec::from_iter(fair_share(page, &cluster)?);
    charts.extend(monthly_usage(page, ("user", &me))?);
    page.charts(charts);
    let queue = Listing {
        links: &[("job_id", "/jobs/{job_id}")],
        ..listing("queue", "Your jobs in the queue", "None is waiting or running.")
    };
    page.table(&source("queue", &[("user", &me)]), queue)?;
    let families = listing(
        "families",
        "What your jobs of the last 30 days could ask for",
        "You have run nothing in the last 30 days.",
    );
    page.table(
        &source("efficiency", &[("by", "family"), ("user", &me)]),
        Listing { columns: &FAMILY_COLUMNS["user ".len()..], ..families },
    )?;
    page.table(
        &source("storage", &[("user", &me)]),
        listing("storage", "Storage", "No storage report has been loaded for you."),
    )?;
    if page.groups.iter().any(|pi| *pi != me) {
        let resign = [Action { label: "Resign", change: "delegates/remove?user={delegate}&pi={pi}", when: ("", "") }];
        let listed = listing("delegates", "The PIs whom you act for", "");
        page.table(
            &source("delegates", &[]),
            Listing { columns: "pi", actions: &resign, only: Some(("delegate", &me)), ..listed },
        )?;
    }
    let tokens =
        listing("tokens", "Your tokens and sessions", "Make a token for a script with `coreyear tokens create`.");
    page.table(
        &source("tokens", &[]),
        Listing {
            columns: "name scope created expires status",
            sort: "-id",
            actions: &REVOKE,
            only: Some(("user", &me)),
            ..tokens
        },
    )
}
