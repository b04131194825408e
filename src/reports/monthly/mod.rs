//! The monthly report, for each PI and for the site. All of them come from the same few passes over the store.

mod compose;
mod facts;
mod figures;
pub mod gaps;
mod headlines;
mod pdf;
mod words;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::facts::Facts;
use super::Templates;
use super::table::{self, Output};
use crate::billing::Month;
use crate::billing::invoices;
use crate::db::Connection;
use crate::efficiency::survey::Survey;
use crate::fairshare::{self, Detail};
use crate::mail::Message;
use crate::model::{Field, Money, Result, Summary, Table, Timestamp};
use crate::site::people::{People, UNASSIGNED};
use crate::site::{Cluster, awards};
use crate::store::{Snapshot, storage};
use crate::usage::awards::standings;
use crate::usage::totals::{self, Key, Query};
use crate::usage::waits;

const MONTHS_SHOWN: u32 = 6;

pub struct Monthly<'a> {
    pub month: Month,
    /// The site's are under `None`.
    pub groups: BTreeMap<Option<String>, Facts>,
    people: &'a People,
    snapshot: &'a Snapshot,
    /// The month's end, or now.
    as_of: Timestamp,
}

impl<'a> Monthly<'a> {
    pub fn gather(
        snapshot: &'a Snapshot,
        db: &Connection,
        clusters: &[Cluster],
        people: &'a People,
        month: Month,
        now: Timestamp,
    ) -> Result<Self> {
        let (zone, day) = (snapshot.zone(), month.first_day());
        let (period, mut groups) =
            (month.period(zone), BTreeMap::<Option<String>, Facts>::from([(None, Facts::default())]));
        let as_of = period.end.min(now);
        let mut for_both = |pi: &str, add: &mut dyn FnMut(&mut Facts, bool)| {
            [Some(pi.to_owned()), None].into_iter().for_each(|group| {
                let is_site = group.is_none();
                add(groups.entry(group).or_default(), is_site)
            })
        };
        let from = month.back(MONTHS_SHOWN - 1).period(zone).start;
        let query = Query {
            by: vec![Key::Pi, Key::User, Key::Month],
            from: Some(from),
            to: Some(period.end),
            ..Query::default()
        };
        for (keys, totals) in totals::by_keys(snapshot, clusters, people, &query)? {
            let Ok(when) = keys[2].parse() else { continue };
            for_both(&keys[0], &mut |facts, is_site| {
                facts
                    .usage
                    .entry(keys[usize::from(!is_site)].clone())
                    .or_default()
                    .entry(when)
                    .or_default()
                    .absorb(totals.clone())
            });
        }
        for cluster in clusters {
            for (names, waits) in
                waits::by(snapshot, &cluster.name, &[period], &[Field::Account, Field::User])?.sorted()
            {
                for_both(people.payer(names[0], names[1], day), &mut |facts, _| facts.waits.absorb(waits.clone()));
            }
            let is_current = |award: &awards::Award| {
                award.cluster == cluster.name && award.period(zone).within(period).length().0 > 0
            };
            for standing in
                standings(snapshot, db, cluster, awards::all(db)?.into_iter().filter(is_current).collect(), as_of)?
            {
                for_both(people.payer(&standing.award.account, "", day), &mut |facts, _| {
                    facts.awards.push(standing.clone())
                });
            }
            for standing in fairshare::shares_at(snapshot, db, cluster, as_of, Detail::default())?
                .rows
                .into_iter()
                .map(|row| row.standing)
            {
                let key = &standing.association.key;
                let name = if clusters.len() > 1 {
                    format!("{} on {}", key.account, cluster.name)
                } else {
                    key.account.clone()
                };
                if key.is_user() {
                    for_both(people.payer(&key.account, &key.user, day), &mut |facts, is_site| {
                        if !is_site {
                            facts.factors.entry(name.clone()).or_default().push(standing.factor);
                        }
                    });
                }
            }
            let survey = Survey { snapshot, db, period, now, sort: &|_, _| Some("") };
            for family in survey.families(cluster)?.into_iter().filter(|family| family.sums.cost().weight > 0.0) {
                for_both(people.payer(&family.account, &family.user, day), &mut |facts, _| {
                    facts.wasteful.push(family.clone())
                });
            }
        }
        for reading in storage::latest_before(db, period.end)?.into_iter().filter(|reading| reading.within.is_empty()) {
            let (account, user) =
                (if reading.kind == storage::USER { "" } else { reading.owner.as_str() }, &reading.owner);
            for_both(people.payer(account, user, day), &mut |facts, _| facts.storage.push(reading.clone()));
        }
        for invoice in invoices::select(db, "month <= ?", [month.to_string()])? {
            for_both(&invoice.pi, &mut |facts, _| facts.invoices.push(invoice.clone()));
        }
        groups.remove(&Some(UNASSIGNED.to_owned()));
        Ok(Self { month, groups, people, snapshot, as_of })
    }

    /// The PIs who have something to be told: jobs in this month or the one before, an award, or money owing.
    pub fn pis(&self) -> Vec<String> {
        let has_news = |facts: &Facts| {
            facts.usage.values().any(|months| months.range(self.month.back(1)..).next().is_some())
                || !facts.awards.is_empty()
                || facts.invoices.iter().any(|invoice| invoice.month == self.month || invoice.balance() != Money::ZERO)
        };
        self.groups.iter().filter(|(_, facts)| has_news(facts)).filter_map(|(pi, _)| pi.clone()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Format {
    Text,
    Html,
    Pdf,
    Csv,
}

#[derive(Serialize)]
struct Bar {
    label: String,
    value: String,
    /// Of the chart's width.
    percent: u32,
    is_marked: bool,
}

#[derive(Default, Serialize)]
struct Section {
    heading: String,
    /// Each with any lines to paste.
    paragraphs: Vec<(String, Vec<String>)>,
    bars: Vec<Bar>,
    /// The first row is the heading, and the columns after the first are figures.
    table: Vec<Vec<String>>,
}

#[derive(Serialize)]
pub struct Report {
    title: String,
    /// The three lines that say what matters.
    headlines: [String; 3],
    sections: Vec<Section>,
    signature: String,
    #[serde(skip)]
    figures: Table,
    #[serde(skip)]
    file_stem: String,
}

impl Report {
    pub fn file(&self, templates: &Templates, format: Format) -> Result<(String, Vec<u8>)> {
        let (ending, bytes) = match format {
            Format::Text => ("txt", templates.message("monthly.txt", String::new(), "", self)?.body.into_bytes()),
            Format::Html => ("html", templates.render("monthly.html", self)?.into_bytes()),
            Format::Pdf => ("pdf", self.pdf()?),
            Format::Csv => ("csv", table::to_bytes(&self.figures, Output::Csv)?),
        };
        Ok((format!("{}.{ending}", self.file_stem), bytes))
    }

    pub fn message(&self, templates: &Templates, key: String, user: &str) -> Result<Message> {
        Ok(Message {
            html: Some(templates.render("monthly.html", self)?),
            attachments: vec![self.file(templates, Format::Pdf)?, self.file(templates, Format::Csv)?],
            ..templates.message("monthly.txt", key, user, self)?
        })
    }
}
