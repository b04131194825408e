//! Requests about monthly reports. A PI reaches only their own group's.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{App, Reply, Sink};
use crate::billing::Month;
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection, marks};
use crate::mail::{self, Message};
use crate::model::{Error, Result, Seconds, Table, Timestamp};
use crate::reports::Templates;
use crate::reports::monthly::{Format, Monthly, Report, gaps};
use crate::row;
use crate::site::people::People;
use crate::site::{Caller, Power, Role, Scope};
use crate::store::Snapshot;

#[derive(Debug, Serialize, Deserialize)]
pub enum Whose {
    /// The group that the caller leads, or for those who read everything and lead none, the site.
    Own,
    Pi(String),
    Site,
    /// Every one that the caller may read.
    All,
}

impl Whose {
    /// Their PIs, with `None` for the site. `leads` are the groups that the caller leads or acts for.
    fn groups(self, monthly: &Monthly<'_>, caller: &Caller, leads: Vec<String>) -> Result<Vec<Option<String>>> {
        match self {
            Self::Pi(pi) if !monthly.groups.contains_key(&Some(pi.clone())) && !leads.contains(&pi) => {
                let problem = format!("nothing is known of a group of {pi:?} in {}", monthly.month);
                Err(Error::missing(problem, "`coreyear usage --by pi` lists the PIs"))
            }
            Self::Pi(pi) => Ok(vec![Some(pi)]),
            Self::All if caller.reads_all() => Ok(monthly.pis().into_iter().map(Some).chain([None]).collect()),
            Self::Own | Self::All if leads.is_empty() && !caller.reads_all() => Err(Error::Denied(format!(
                "reports are for PIs, their delegates and staff, and {} leads no group",
                caller.user
            ))),
            Self::All => Ok(leads.into_iter().map(Some).collect()),
            Self::Own => Ok(vec![leads.into_iter().next()]),
            Self::Site => Ok(vec![None]),
        }
    }
}

/// With no month, the last.
#[derive(Debug, Serialize, Deserialize)]
pub enum MonthlyRequest {
    Render {
        month: Option<Month>,
        whose: Whose,
        format: Format,
    },
    Send {
        month: Option<Month>,
        anyway: bool,
    },
    /// What the service does: sends last month's once, if mail is on.
    SendWhenDue,
}

impl MonthlyRequest {
    pub fn needs(&self) -> (Role, Power) {
        match self {
            Self::Render { whose: Whose::Site, .. } => (Role::Analyst, Power::Read),
            Self::Render { .. } => (Role::User, Power::Read),
            _ => (Role::Staff, Power::Change),
        }
    }
}

/// The mark that a month's reports have gone.
fn sent_mark(month: Month) -> String {
    format!("reports {month}")
}

impl App {
    pub(super) fn monthly_request(
        &self,
        db: &Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: MonthlyRequest,
        reply: Sink<'_>,
    ) -> Result<()> {
        let (settings, now) = (&self.site.settings, actor.now);
        let last = Month::of(settings.timezone.date(now)).back(1);
        let month = match request {
            MonthlyRequest::Render { month, .. } | MonthlyRequest::Send { month, .. } => month.unwrap_or(last),
            MonthlyRequest::SendWhenDue if self.reports_are_due(db, last, now)? => last,
            MonthlyRequest::SendWhenDue => return Ok(()),
        };
        let period = month.period(settings.timezone);
        let (snapshot, people) =
            (&Snapshot::open(&self.site, db, Scope::Everything)?, &People::load(db, &settings.people)?);
        let (clusters, templates) = (&self.clusters(db)?, &Templates::load(&self.site)?);
        let gather = || Monthly::gather(snapshot, db, clusters, people, month, now);
        if let MonthlyRequest::Render { whose, format, .. } = request {
            let (acts_for, leads) = (self.pis_of(db, caller)?, self.groups_of(db, people, caller)?);
            if matches!(&whose, Whose::Pi(pi) if !caller.reads_all() && !acts_for.contains(pi)) {
                return Err(Error::Denied("a group's report is for its PI, their delegates and staff".to_owned()));
            }
            if now < period.start {
                return Err(Error::missing(format!("{month} has not begun"), format!("give a month such as {last}")));
            }
            let mut monthly = gather()?;
            let groups = whose.groups(&monthly, caller, leads)?;
            let reports: Vec<Report> = groups.iter().map(|pi| monthly.report(pi.as_deref())).collect();
            let files = reports.par_iter().map(|report| report.file(templates, format)).collect::<Result<Vec<_>>>()?;
            return files.into_iter().try_for_each(|(name, bytes)| reply(Reply::File { name, bytes }));
        }

        let anyway = matches!(request, MonthlyRequest::Send { anyway: true, .. }) && now >= period.end;
        let gaps = if anyway { Vec::new() } else { gaps::find(snapshot, db, clusters, month, now)? };
        if !gaps.is_empty() {
            let facts = json!({ "month": month, "gaps": gaps });
            for staff in settings.access.staff.iter().filter(|_| matches!(request, MonthlyRequest::SendWhenDue)) {
                let key = format!("report-held/{month}/{staff}");
                mail::post(db, now, &templates.message("monthly-held.txt", key, staff, &facts)?)?;
            }
            let help = "load what is missing, or if nothing is and the month is over, add --anyway";
            return Err(Error::input(format!("the reports for {month} are held: {}", gaps.join("; ")), help));
        }
        reply(Reply::Table(self.post_reports(db, actor, gather()?, people, templates)?))?;
        reply(self.deliver(db)?)
    }

    fn reports_are_due(&self, db: &Connection, month: Month, now: Timestamp) -> Result<bool> {
        let (settings, zone) = (&self.site.settings, self.site.settings.timezone);
        // A day's grace lets the last records arrive.
        let due = settings.outreach.working_time(zone, month.period(zone).end + Seconds::DAY);
        let is_on = settings.mail.is_on() && settings.mail.monthly_reports;
        Ok(is_on && now >= due && marks::get(db, &sent_mark(month))?.is_none())
    }

    /// Puts into the outbox those that are not there yet, and says what became of each.
    fn post_reports(
        &self,
        db: &Connection,
        actor: Actor<'_>,
        mut monthly: Monthly<'_>,
        people: &People,
        templates: &Templates,
    ) -> Result<Table> {
        let (settings, month, pis) = (&self.site.settings, monthly.month, monthly.pis());
        let staff = if pis.is_empty() { &[][..] } else { &settings.access.staff };
        let (site, mut due, mut table) = (monthly.report(None), Vec::new(), Table::new(["report", "to", "status"]));
        for (pi, to) in pis.iter().map(|pi| (Some(pi.as_str()), pi)).chain(staff.iter().map(|staff| (None, staff))) {
            let key = format!("report/{month}/{}/{to}", pi.unwrap_or_default());
            let status = match () {
                () if mail::has(db, &key)? => "already sent",
                () if people.is_closed_on(to, settings.timezone.date(actor.now)) => "closed",
                () if mail::address_of(&settings.mail, people, to).is_none() => "unreachable",
                () => {
                    due.push((key, to, pi.map(|pi| monthly.report(Some(pi)))));
                    "sent"
                }
            };
            table.rows.push(row![pi.unwrap_or("site"), to.as_str(), status]);
        }
        let messages: Vec<Message> = due
            .into_par_iter()
            .map(|(key, to, own)| own.as_ref().unwrap_or(&site).message(templates, key, to))
            .collect::<Result<_>>()?;
        db::write(&mut self.site.db()?, |db| {
            messages.iter().try_for_each(|message| mail::post(db, actor.now, message).map(drop))?;
            if !pis.is_empty() {
                marks::set(db, &sent_mark(month), actor.now)?;
            }
            if !messages.is_empty() {
                audit::record(db, actor, "send reports", &format!("{month}: {}", messages.len()))?;
            }
            Ok(table)
        })
    }
}
