//! The messages that fall due with time: reminders, and warnings about awards, quotas and purges.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use serde_json::json;

use super::Templates;
use super::invoice::Document;
use crate::billing::Month;
use crate::billing::invoices::{self, Invoice};
use crate::db::Connection;
use crate::ingest::file_ages::IdleFiles;
use crate::mail::Message;
use crate::model::units::human_size;
use crate::model::{Result, Seconds, Timestamp};
use crate::site::Settings;
use crate::site::people::{People, UNASSIGNED};
use crate::store::storage::{self, USER};
use crate::usage::awards::Standing;

/// A reading older than this no longer tells how full a place is.
const FRESH_FOR: Seconds = Seconds(7 * 86_400);

pub struct Notices<'a> {
    pub db: &'a Connection,
    pub settings: &'a Settings,
    pub people: &'a People,
    pub templates: &'a Templates,
    pub now: Timestamp,
}

impl Notices<'_> {
    fn today(&self) -> NaiveDate {
        self.settings.timezone.date(self.now)
    }

    /// A message to the PI about an invoice, with more facts for the template.
    pub fn about(&self, invoice: &Invoice, template: &str, key: String, more: serde_json::Value) -> Result<Message> {
        let facts =
            json!({ "invoice": Document::of(self.db, invoice, &self.settings.billing, self.people)?, "more": more });
        self.templates.message(template, key, &invoice.pi, &facts)
    }

    /// A request for each draft that awaits its PI, and a reminder each time that they stay silent for long enough.
    pub fn approvals(&self) -> Result<Vec<Message>> {
        let drafts = invoices::select(self.db, "number IS NULL AND approval IS NULL AND corrects IS NULL", [])?;
        let request = |draft: &Invoice| {
            let round =
                (self.now - draft.drafted).0.max(0) / (Seconds::DAY * self.settings.billing.remind_every_days.into()).0;
            self.about(
                draft,
                "invoice-approval.txt",
                format!("approval/{}/{}/{round}", draft.id, draft.subtotal),
                json!({ "reminder": round > 0 }),
            )
        };
        drafts.iter().filter(|draft| !draft.is_queried).map(request).collect()
    }

    /// For each resource, only the highest of the site's percentages that it has passed.
    pub fn awards(&self, standings: &[Standing]) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        for (standing, progress) in
            standings.iter().flat_map(|standing| standing.resources.iter().map(move |progress| (standing, progress)))
        {
            let award = &standing.award;
            let has_passed = |percent: &&u32| {
                progress
                    .used
                    .is_some_and(|used| progress.target > 0.0 && 100.0 * used >= f64::from(**percent) * progress.target)
            };
            if let Some((percent, pi)) = self
                .settings
                .awards
                .warn_at_percent
                .iter()
                .filter(has_passed)
                .max()
                .zip(self.people.owner_of(&award.account))
            {
                let figure = |amount: f64| format!("{amount:.*}", if amount < 100.0 { 2 } else { 0 });
                let facts = json!({
                    "name": self.people.name_of(pi),
                    "award": award,
                    "percent": percent,
                    "used_percent": progress.used.map(|used| (100.0 * used / progress.target).round() as i64),
                    "resource": progress.resource,
                    "used": progress.used.map(figure),
                    "target": figure(progress.target),
                    "projected": progress.projected().map(figure),
                    "hard": progress.elapsed.is_some() && award.is_hard(&self.settings.awards),
                });
                let key = format!(
                    "award/{}/{}/{}/{}/{}/{percent}",
                    award.cluster, award.account, award.start, progress.resource, progress.target
                );
                messages.push(self.templates.message("award.txt", key, pi, &facts)?);
            }
        }
        Ok(messages)
    }

    /// To a user, or to the PI of a group or project: once a month while it is nearly full, and again when it is full.
    pub fn quotas(&self) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        for reading in storage::latest(self.db)?.iter().filter(|reading| self.now - reading.day <= FRESH_FOR) {
            let to = if reading.kind == USER {
                &reading.owner
            } else {
                self.people.payer(&reading.owner, &reading.owner, self.today())
            };
            let is_gone = self.people.is_closed_on(to, self.today());
            for (what, amount, show) in [
                ("space", reading.bytes, human_size as fn(i64) -> String),
                ("files", reading.files, |count| count.to_string()),
            ] {
                let percent = amount.fraction().map_or(0.0, |fraction| (100.0 * fraction).floor());
                if percent >= self.settings.storage.warn_at_percent.into()
                    && amount.quota.is_some()
                    && to != UNASSIGNED
                    && !is_gone
                {
                    let facts = json!({
                        "name": self.people.name_of(to),
                        "reading": reading,
                        "what": what,
                        "percent": percent as i64,
                        "used": amount.used.map(show),
                        "quota": amount.quota.map(show),
                    });
                    let key = format!(
                        "quota/{}/{}/{}/{what}/{}/{}",
                        reading.filesystem,
                        reading.kind,
                        reading.owner,
                        Month::of(self.today()),
                        percent >= 100.0
                    );
                    messages.push(self.templates.message("quota.txt", key, to, &facts)?);
                }
            }
        }
        Ok(messages)
    }

    /// One to each owner of files that will have been idle too long when the notice runs out.
    pub fn purges(&self, owners: &BTreeMap<String, IdleFiles>) -> Result<Vec<Message>> {
        let rules = &self.settings.storage;
        let day = self.today().checked_add_days(Days::new(rules.purge_notice_days.into())).unwrap_or(NaiveDate::MAX);
        let notice = |(user, idle): (&String, &IdleFiles)| {
            let facts = json!({
                "name": self.people.name_of(user),
                "day": day,
                "days": rules.purge_days,
                "files": idle.files,
                "size": idle.bytes.map(human_size),
                "examples": idle.examples,
            });
            self.templates.message("purge.txt", format!("purge/{user}/{day}"), user, &facts)
        };
        owners.iter().map(notice).collect()
    }
}
