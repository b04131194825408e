//! Requests about monthly reports. A PI reaches only their own group's.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{App, Reply, Sink};
use crate::billing::Month;
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection, marks};
use crate::mail::{self, Message};
use crate::model::{Error, Result, Table};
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
        let (month, anyway) = match request {
            MonthlyRequest::Render { month, .. } => (month.unwrap_or(last), false),
            MonthlyRequest::Send { month, anyway } => (month.unwrap_or(last), anyway),
            MonthlyRequest::SendWhenDue => {
                // A day's grace lets the last records arrive.
                let due = settings
                    .outreach
                    .working_time(settings.timezone, last.period(settings.timezone).end + crate::model::Seconds::DAY);
                if !settings.mail.is_on()
                    || !settings.mail.monthly_reports
                    || now < due
                    || marks::get(db, &format!("reports {last}"))?.is_some()
                {
                    return Ok(());
                }
                (last, false)
            }
        };
        let (snapshot, people) =
            (&Snapshot::open(&self.site, db, Scope::Everything)?, &People::load(db, &settings.people)?);
        let (clusters, templates) = (&self.clusters(db)?, &Templates::load(&self.site)?);
        let gather = || Monthly::gather(snapshot, db, clusters, people, month, now);
        if let MonthlyRequest::Render { whose, format, .. } = request {
            let (acts_for, leads) = (self.pis_of(db, caller)?, self.groups_of(db, people, caller)?);
            if matches!(&whose, Whose::Pi(pi) if !caller.reads_all() && !acts_for.contains(pi)) {
                return Err(Error::Denied("a group's report is for its PI, their delegates and staff".to_owned()));
            }
            if now < month.period(settings.timezone).start {
                return Err(Error::missing(format!("{month} has not begun"), format!("give a month such as {last}")));
            }
            let mut monthly = gather()?;
            let groups = match whose {
                Whose::Pi(pi) if !monthly.groups.contains_key(&Some(pi.clone())) && !leads.contains(&pi) => {
                    return Err(Error::missing(
                        format!("nothing is known of a group of {pi:?} in {month}"),
                        "`coreyear usage --by pi` lists the PIs",
                    ));
                }
                Whose::Pi(pi) => vec![Some(pi)],
                Whose::All if caller.reads_all() => monthly.pis().into_iter().map(Some).chain([None]).collect(),
                Whose::Own | Whose::All if leads.is_empty() && !caller.reads_all() => {
                    return Err(Error::Denied(format!(
                        "reports are for PIs, their delegates and staff, and {} leads no group",
                        caller.user
                    )));
                }
                Whose::All => leads.into_iter().map(Some).collect(),
                Whose::Own => vec![leads.into_iter().next()],
                Whose::Site => vec![None],
            };
            let reports: Vec<Report> = groups.iter().map(|pi| monthly.report(pi.as_deref())).collect();
            let files = reports.par_iter().map(|report| report.file(templates, format)).collect::<Result<Vec<_>>>()?;
            return files.into_iter().try_for_each(|(name, bytes)| reply(Reply::File { name, bytes }));
        }

        let gaps = if anyway && now >= month.period(settings.timezone).end {
            Vec::new()
        } else {
            gaps::find(snapshot, db, clusters, month, now)?
        };
        if !gaps.is_empty() {
            let facts = json!({ "month": month, "gaps": gaps });
            for staff in settings.access.staff.iter().filter(|_| matches!(request, MonthlyRequest::SendWhenDue)) {
                mail::post(
                    db,
                    now,
                    &templates.message("monthly-held.txt", format!("report-held/{month}/{staff}"), staff, &facts)?,
                )?;
            }
            let help = "load what is missing, or if nothing is and the month is over, add --anyway";
            return Err(Error::input(format!("the reports for {month} are held: {}", gaps.join("; ")), help));
        }
        let (mut monthly, mut table) = (gather()?, Table::new(["report", "to", "status"]));
        let pis = monthly.pis();
        let staff = if pis.is_empty() { &[][..] } else { &settings.access.staff };
        let (site, mut due) = (monthly.report(None), Vec::new());
        for (pi, to) in pis.iter().map(|pi| (Some(pi.as_str()), pi)).chain(staff.iter().map(|staff| (None, staff))) {
            let key = format!("report/{month}/{}/{to}", pi.unwrap_or_default());
            let status = match () {
                () if mail::has(db, &key)? => "already sent",
                () if people.members.get(to).is_some_and(|member| member.is_closed_on(settings.timezone.date(now))) => {
                    "closed"
                }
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
            messages.iter().try_for_each(|message| mail::post(db, now, message).map(drop))?;
            if !pis.is_empty() {
                marks::set(db, &format!("reports {month}"), now)?;
            }
            if messages.is_empty() {
                Ok(())
            } else {
                audit::record(db, actor, "send reports", &format!("{month}: {}", messages.len()))
            }
        })?;
        reply(Reply::Table(table))?;
        reply(self.deliver(db)?)
    }
}
