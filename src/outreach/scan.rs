//! From a survey to one digest for each person.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::json;

use super::digests::{self, DISMISSED, DRAFT, Digest, SENT};
use super::{Desk, hints, is_left_alone};
use crate::db::{self, Connection};
use crate::efficiency::advice;
use crate::efficiency::cost::Cost;
use crate::efficiency::sizing::Needs;
use crate::efficiency::sums::{Blame, Family};
use crate::efficiency::survey::Survey;
use crate::model::units::figure;
use crate::model::{Field, Period, Record, Result, Seconds, Summary, Tally, Timestamp};
use crate::site::people::UNASSIGNED;
use crate::site::waste::Rule;

/// A longer mail is not read.
const MOST_ITEMS: usize = 5;
const MOST_OF_ONE_RULE: usize = 2;

type Item<'a> = (&'a Family, &'a Blame);

/// What a scan found, which [`Desk::record`] acts on.
pub struct Found {
    period: Period,
    families: Vec<Family>,
    /// For each cluster.
    needs: Vec<Tally<Needs>>,
}

impl Desk<'_> {
    /// Only reads. A job that was submitted before its owner was last written to is not held against them again.
    pub fn scan(&self, period: Option<Period>) -> Result<Found> {
        let (settings, people, now) = (self.settings, self.people, self.now);
        let period = period.unwrap_or(Period { start: now - settings.outreach.look_back, end: now + Seconds(1) });
        let mut told = HashMap::<String, [Timestamp; 2]>::new();
        for digest in digests::select(self.db, "status IN (?, ?) AND quiet_until IS NOT NULL", [SENT, DISMISSED])? {
            told.entry(digest.user).or_default()[usize::from(digest.automatic)] = digest.decided.unwrap_or_default();
        }
        let automatic: Vec<Rule> = Rule::all().filter(|rule| self.is_automatic(*rule)).collect();
        let mut found = Found { period, families: Vec::new(), needs: Vec::new() };
        for cluster in self.clusters {
            let sql = "SELECT job, started FROM idle_warnings WHERE cluster = ?";
            let warned: HashSet<(Option<i64>, Option<i64>)> =
                db::rows(self.db, sql, [&cluster.name], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect();
            let survey = Survey {
                snapshot: self.snapshot,
                db: self.db,
                period,
                now,
                sort: &|job: &Record, rule| {
                    let (user, account) = (job.text(Field::User)?, job.text(Field::Account).unwrap_or_default());
                    let is_automatic = rule.is_some_and(|rule| automatic.contains(&rule));
                    let submitted = job.time(Field::Submit).or(job.time(Field::RunStart)).unwrap_or_default();
                    let is_new = told.get(user).is_none_or(|times| submitted > times[usize::from(is_automatic)]);
                    // A card that is idle now has warnings of its own.
                    let is_warned = warned.contains(&(job.number(Field::RawId), job.number(Field::RunStart)));
                    (is_new && !is_warned && !is_left_alone(settings, people, user, account, now)).then_some("")
                },
            };
            let needs = survey.needs(cluster)?;
            found.families.extend(survey.families_given(cluster, &needs)?);
            found.needs.push(needs);
        }
        Ok(found)
    }

    /// Those of one person's findings that are worth a mail, the dearest first.
    fn worth_telling<'f>(&self, mut items: Vec<Item<'f>>) -> Vec<Item<'f>> {
        let (rules, mut totals) = (&self.settings.outreach, HashMap::<Rule, (Cost, u64)>::new());
        for (_, blame) in &items {
            let (cost, jobs) = totals.entry(blame.finding.rule).or_default();
            cost.absorb(blame.finding.cost);
            *jobs += blame.jobs;
        }
        items.retain(|(_, blame)| match (blame.finding.rule, totals[&blame.finding.rule]) {
            (Rule::LoginNode | Rule::OutOfMemory | Rule::Timeouts, _) => true,
            (rule, (cost, _)) if rule.wastes_hours() => {
                cost.core_hours >= rules.min_core_hours || cost.gpu_hours >= rules.min_gpu_hours
            }
            (_, (_, jobs)) => jobs >= rules.min_jobs,
        });
        items.sort_by(|a, b| a.1.finding.cost.rank(&b.1.finding.cost).then(b.1.jobs.cmp(&a.1.jobs)));
        items
    }

    fn compose(&self, user: &str, items: &[Item<'_>], period: Period, earlier: &[&Digest]) -> Result<Digest> {
        let (zone, outreach, mut cost, mut rules) =
            (self.settings.timezone, &self.settings.outreach, Cost::default(), Vec::new());
        for (_, blame) in items {
            cost.absorb(blame.finding.cost);
            rules.extend(Some(blame.finding.rule.name()).filter(|rule| !rules.contains(rule)));
        }
        let repeats = earlier
            .iter()
            .filter(|digest| digest.rules.split(',').any(|rule| rules.iter().any(|own| own == rule)))
            .count();
        let pi = self.people.payer(&items[0].0.account, user, zone.date(self.now));
        let may_copy = ![user, UNASSIGNED].contains(&pi) && !self.people.is_closed_on(pi, zone.date(self.now));
        let copy_to = (repeats >= outreach.copy_pi_after && may_copy && self.is_reachable(pi)).then_some(pi);
        let hours = |hours: f64| (hours >= 0.05).then(|| figure(hours));
        let costs = |cost: Cost| {
            let [core_hours, gpu_hours] = [cost.core_hours, cost.gpu_hours].map(hours);
            json!({ "core_hours": core_hours, "gpu_hours": gpu_hours, "money": cost.money() })
        };
        let item = |(family, blame): &Item<'_>| {
            let is_resized =
                [Rule::Memory, Rule::MemoryPerGpu, Rule::Serial, Rule::LowCpu].contains(&blame.finding.rule);
            let cluster = self.cluster(&family.cluster).filter(|_| is_resized);
            let advice = advice::explain(blame, &family.needs);
            json!({
                "rule": blame.finding.rule,
                "name": family.name,
                "cluster": family.cluster,
                "jobs": blame.jobs,
                "examples": blame.examples.iter().map(|(_, id)| id).collect::<Vec<_>>(),
                "saving": cluster.and_then(|cluster| hours(advice::saving(family, cluster))),
                "advice": advice,
                "cost": costs(blame.finding.cost),
            })
        };
        let mut shown: Vec<&Item<'_>> = Vec::new();
        for item in items {
            let alike = shown.iter().filter(|other| other.1.finding.rule == item.1.finding.rule).count();
            shown.extend((shown.len() < MOST_ITEMS && alike < MOST_OF_ONE_RULE).then_some(item));
        }
        let facts = json!({
            "name": self.people.name_of(user),
            "since": zone.date(period.start.max(earlier.last().and_then(|digest| digest.decided).unwrap_or_default())),
            "items": shown.iter().copied().map(item).collect::<Vec<_>>(),
            "more": items.len() - shown.len(),
            "some_failed": rules.contains(&Rule::OutOfMemory.name()),
            "total": costs(cost),
            "currency": self.settings.billing.currency,
            "copy_to": copy_to.map(|pi| self.people.name_of(pi)),
            "signature": outreach.signature,
        });
        let message = self.templates.message("digest.txt", String::new(), user, &facts)?;
        let (user, status, copy_to) = (user.to_owned(), DRAFT.to_owned(), copy_to.map(str::to_owned));
        Ok(Digest {
            user,
            status,
            rules: rules.join(","),
            drafted: self.now,
            copy_to,
            subject: message.subject,
            body: message.body,
            cost,
            ..Digest::default()
        })
    }

    /// Brings the drafts up to date, and sends what the site lets go without review. Call it in a transaction.
    pub fn record(&self, db: &Connection, found: &Found, may_send: bool) -> Result<()> {
        let (outreach, now, all) = (&self.settings.outreach, self.now, digests::select(db, "true", [])?);
        let mut history = HashMap::<&str, Vec<&Digest>>::new();
        all.iter().for_each(|digest| history.entry(&digest.user).or_default().push(digest));
        let mut by_person = BTreeMap::<(&str, bool), Vec<Item<'_>>>::new();
        for (family, blame) in
            found.families.iter().flat_map(|family| family.sums.blames.values().map(move |blame| (family, blame)))
        {
            let is_automatic = may_send && self.is_automatic(blame.finding.rule) && self.is_reachable(&family.user);
            by_person.entry((&family.user, is_automatic)).or_default().push((family, blame));
        }
        db.execute_batch("DELETE FROM digests WHERE status = 'draft' AND NOT edited; DELETE FROM persistent_waste")?;
        for ((user, automatic), items) in by_person {
            let (items, own) = (self.worth_telling(items), history.get(user).map_or(&[][..], Vec::as_slice));
            let is_recent = |digest: &&Digest| {
                digest.status == SENT
                    && digest.quiet_until.is_some()
                    && digest.decided > Some(now - outreach.repeats_within)
            };
            let sent: Vec<&Digest> = own.iter().copied().filter(is_recent).collect();
            for cluster in self.clusters {
                let was_told = cluster.waste.penalty.is_some_and(|penalty| sent.len() >= penalty.after_digests);
                let wastes =
                    |(family, blame): &Item<'_>| family.cluster == cluster.name && blame.finding.rule.wastes_hours();
                if was_told && items.iter().any(wastes) {
                    db.execute("INSERT OR IGNORE INTO persistent_waste VALUES (?, ?)", [&cluster.name, user])?;
                }
            }
            let draft = own.iter().find(|digest| digest.status == DRAFT && !automatic);
            let is_quiet = own.iter().any(|digest| {
                (digest.automatic == automatic || digest.status == digests::SNOOZED) && digest.quiet_until > Some(now)
            });
            if items.is_empty() || is_quiet || draft.is_some_and(|draft| draft.edited) {
                continue;
            }
            let mut digest = Digest {
                id: draft.and_then(|draft| draft.id),
                automatic,
                ..self.compose(user, &items, found.period, &sent)?
            };
            if automatic {
                let not_before = outreach.working_time(self.settings.timezone, now);
                digest.send(db, now, not_before, Some(now + outreach.cool_down))?;
            } else {
                digest.save(db)?;
            }
        }
        self.clusters.iter().zip(&found.needs).try_for_each(|(cluster, needs)| hints::keep(db, &cluster.name, needs))
    }
}
