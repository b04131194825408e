//! Requests about roles under PIs, and about accounts that have closed or fallen idle.

use std::collections::HashMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{App, Reply};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Result, Table, Timestamp};
use crate::reports::Templates;
use crate::site::members::{self, Member, Sponsor, Term};
use crate::site::people::People;
use crate::site::{Caller, Power, Role, Scope};
use crate::store::Snapshot;
use crate::usage::totals::{self, Key, Query};
use crate::{mail, row};

#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum RoleRequest {
    /// Show roles under PIs, and whether each is approved
    Roles,
    /// Ask for a role under a PI, who must then approve it
    Join {
        /// The PI's username
        pi: String,
        /// For staff: on whose behalf [default: you]
        #[arg(long)]
        user: Option<String>,
    },
    /// Approve a person's role under you, which lets them submit jobs
    Approve {
        user: String,
        /// For staff and delegates: the PI whose approval it is [default: you]
        #[arg(long)]
        pi: Option<String>,
    },
    /// Close a person's account: from the next day they can submit nothing
    Close {
        user: String,
        /// Their last day [default: yesterday]
        #[arg(long, value_name = "DATE")]
        on: Option<NaiveDate>,
    },
    /// Open a closed account again
    Reopen { user: String },
    /// Record that a closed account's data has been archived
    Archived { user: String },
    /// Show closed accounts whose data awaits archiving
    ToArchive,
    /// Show open accounts that have run nothing for a year
    Unused,
    /// Show who is staff
    Staff,
}

impl RoleRequest {
    pub fn needs(&self) -> (Role, Power) {
        match self {
            Self::Roles | Self::Staff => (Role::User, Power::Read),
            Self::Join { user: None, .. } | Self::Approve { .. } => (Role::User, Power::Change),
            Self::ToArchive | Self::Unused => (Role::Analyst, Power::Read),
            _ => (Role::Staff, Power::Change),
        }
    }
}

/// Changes one member, and records it.
fn change(
    app: &App,
    db: &mut Connection,
    actor: Actor<'_>,
    user: &str,
    action: &str,
    edit: impl FnOnce(&Connection, &mut Member) -> Result<String>,
) -> Result<Reply> {
    db::write(db, |db| {
        let missing =
            || Error::input(format!("{user} is not a member"), "staff add people with `coreyear members add`");
        let mut member = members::get(db, user)?.ok_or_else(missing)?;
        let done = edit(db, &mut member)?;
        app.put_member(db, &member)?;
        audit::record(db, actor, action, &done).map(|()| Reply::Note(done))
    })
}

/// The term that holds today, and those to come.
fn terms_from(member: &mut Member, today: NaiveDate) -> impl Iterator<Item = &mut Term> {
    let current = member
        .term_on(today)
        .map_or(0, |current| member.terms.iter().position(|term| term.from == current.from).unwrap_or(0));
    member.terms.iter_mut().skip(current)
}

/// `is_visible` is given each role's member and PI.
fn roles(people: &People, today: NaiveDate, is_visible: impl Fn(&String, &String) -> bool) -> Table {
    let mut table = Table::new(["user", "pi", "status"]);
    for (user, member) in &people.members {
        let roles = member.term_on(today).into_iter().flat_map(|term| &term.sponsors);
        for role in roles.filter(|role| is_visible(user, &role.pi)) {
            let status = match () {
                () if member.is_closed_on(today) => "closed",
                () if member.is_dropped_by(&role.pi, today) => "dropped",
                () if people.is_approved(role) => "approved",
                () => "awaiting approval",
            };
            table.rows.push(row![user.as_str(), role.pi.as_str(), status]);
        }
    }
    table
}

impl App {
    fn join(&self, db: &Connection, people: &People, member: &mut Member, pi: &str, now: Timestamp) -> Result<String> {
        let (user, today) = (&member.username.clone(), self.site.settings.timezone.date(now));
        [user, pi].into_iter().try_for_each(|name| self.must_be_open(db, name))?;
        let has_role = member.term_on(today).is_some_and(|term| term.sponsors.iter().any(|role| role.pi == pi));
        if !people.members.contains_key(pi) || pi == user || has_role {
            let problem = format!("{pi} is not another member, or {user} has a role under them already");
            return Err(Error::input(problem, "`coreyear members roles` shows roles"));
        }
        if !self.is_pi(db, pi)? {
            let help = "name a PI; staff give a new one their first member with `coreyear members set`";
            return Err(Error::input(format!("{pi} leads no group"), help));
        }
        for term in terms_from(member, today) {
            term.sponsors.push(Sponsor { pi: pi.to_owned(), share: None, approved: Some(false) });
        }
        let facts = json!({ "name": people.name_of(pi), "user": user, "who": people.name_of(user) });
        let key = format!("role/{user}/{pi}/{today}");
        mail::post(db, now, &Templates::load(&self.site)?.message("role.txt", key, pi, &facts)?)?;
        Ok(format!("{user}'s role under {pi} awaits their approval."))
    }

    fn unused(&self, db: &Connection, people: &People, today: NaiveDate) -> Result<Table> {
        let clusters = self.clusters(db)?;
        let used = totals::by_keys(
            &Snapshot::open(&self.site, db, Scope::Everything)?,
            &clusters,
            people,
            &Query { by: vec![Key::User, Key::Day], ..Query::default() },
        )?;
        let last_days: HashMap<&str, NaiveDate> =
            used.keys().filter_map(|key| Some((key[0].as_str(), key[1].parse().ok()?))).collect();
        let year_ago = today.checked_sub_months(chrono::Months::new(12));
        let is_unused = |member: &&Member| {
            !member.is_closed_on(today)
                && member.opened.max(last_days.get(member.username.as_str()).copied()) < year_ago
        };
        let row = |member: &Member| {
            row![
                member.username.as_str(),
                member.name.as_deref(),
                member.pi_on(today),
                last_days.get(member.username.as_str()).map(ToString::to_string)
            ]
        };
        Ok(Table {
            rows: people.members.values().filter(is_unused).map(row).collect(),
            ..Table::new(["user", "name", "pi", "last_job"])
        })
    }

    pub(super) fn role_request(
        &self,
        mut db: Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: RoleRequest,
    ) -> Result<Reply> {
        let settings = &self.site.settings;
        let (people, today) = (People::load(&db, &settings.people)?, settings.timezone.date(actor.now));
        let is_closed = |member: &Member| member.is_closed_on(today);
        let pis = self.pis_of(&db, caller)?;
        match request {
            RoleRequest::Approve { pi: Some(pi), .. } if caller.role < Role::Staff && !pis.contains(&pi) => {
                Err(Error::Denied("a role is for its PI, their delegates or staff to approve".to_owned()))
            }
            RoleRequest::Roles => Ok(Reply::Table(roles(&people, today, |user, pi| {
                caller.reads_all() || *user == caller.user || pis.contains(pi)
            }))),
            RoleRequest::Join { pi, user } => {
                let user = user.as_deref().unwrap_or(actor.user);
                change(self, &mut db, actor, user, "ask for role", |db, member| {
                    self.join(db, &people, member, &pi, actor.now)
                })
            }
            RoleRequest::Approve { user, pi } => change(self, &mut db, actor, &user, "approve role", |db, member| {
                let pi = pi.as_deref().unwrap_or(actor.user);
                self.must_be_open(db, pi)?;
                let roles = terms_from(member, today).flat_map(|term| &mut term.sponsors).filter(|role| role.pi == pi);
                match roles.map(|role| role.approved = Some(true)).count() {
                    0 => Err(Error::input(
                        format!("{user} has no role under {pi}"),
                        "`coreyear members roles` shows roles; staff name the PI with --pi",
                    )),
                    _ => Ok(format!("{user}'s role under {pi} is approved.")),
                }
            }),
            RoleRequest::Close { user, on } => change(self, &mut db, actor, &user, "close account", |_, member| {
                let last_day = on.or(today.pred_opt()).unwrap_or(today);
                if on.is_some() && Some(last_day) < member.opened {
                    return Err(Error::input(format!("{user}'s account opened after {last_day}"), "give a later day"));
                }
                member.closed = Some(last_day);
                Ok(format!("{user}'s account is closed after {last_day}."))
            }),
            RoleRequest::Reopen { user } => change(self, &mut db, actor, &user, "reopen account", |_, member| {
                member.reopen(today);
                Ok(format!("{user}'s account is open."))
            }),
            RoleRequest::Archived { user } => change(self, &mut db, actor, &user, "archive account", |_, member| {
                member.archived = is_closed(member).then_some(today);
                member.archived.map(|_| format!("{user}'s data is archived.")).ok_or_else(|| {
                    Error::input(format!("{user}'s account is open"), "close it first, with `coreyear members close`")
                })
            }),
            RoleRequest::ToArchive => {
                let waiting = people.members.values().filter(|member| is_closed(member) && member.archived.is_none());
                let rows = waiting
                    .map(|member| {
                        row![
                            member.username.as_str(),
                            member.name.as_deref(),
                            member.pi_on(today),
                            member.closed.map(|day| day.to_string())
                        ]
                    })
                    .collect();
                Ok(Reply::Table(Table { rows, ..Table::new(["user", "name", "pi", "closed"]) }))
            }
            RoleRequest::Unused => self.unused(&db, &people, today).map(Reply::Table),
            RoleRequest::Staff => {
                let rows = settings
                    .access
                    .staff
                    .iter()
                    .map(|user| {
                        row![
                            user.as_str(),
                            people.name_of(user),
                            people.members.get(user).and_then(|member| member.email.as_deref())
                        ]
                    })
                    .collect();
                Ok(Reply::Table(Table { rows, ..Table::new(["user", "name", "email"]) }))
            }
        }
    }
}
