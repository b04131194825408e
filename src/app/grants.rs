//! Requests that give or take back a way in: tokens, sign-in links and delegates.

use serde::{Deserialize, Serialize};

use super::{App, Reply, people};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Field, Period, Result, Seconds, Table, Timestamp};
use crate::row;
use crate::site::credentials::{self, Credential, Kind};
use crate::site::{Caller, Power, Role, Scope};
use crate::store::Snapshot;

#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum TokenRequest {
    /// Make a token and print it. It is shown only this once
    Create {
        /// What it is for
        name: String,
        #[arg(long, value_enum, default_value = "read")]
        scope: Kind,
        /// For staff: whose rights it has [default: yours]
        #[arg(long)]
        user: Option<String>,
        /// How long it lasts [default: 365; for collect, until it is revoked]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..=36_500))]
        days: Option<u32>,
    },
    /// List tokens and browser sessions: yours, or for staff everyone's
    List,
    /// End a token or a session at once
    Revoke { id: i64 },
}

#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum DelegateRequest {
    /// Show who acts for which PI
    List,
    /// Let someone see your group's jobs, reports and invoices, and approve for you
    Add {
        user: String,
        /// For staff: the PI [default: you]
        #[arg(long)]
        pi: Option<String>,
    },
    /// Take that back; or with your own name, stop acting for a PI
    Remove {
        user: String,
        /// For staff: the PI [default: you]. With your own name: whom you resign from [default: all]
        #[arg(long)]
        pi: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AccessRequest {
    Token(TokenRequest),
    Delegate(DelegateRequest),
    /// A one-time link to the portal. Only staff may name another user.
    Link {
        user: Option<String>,
    },
}

impl AccessRequest {
    pub fn needs(&self) -> (Role, Power) {
        match self {
            Self::Token(TokenRequest::List) | Self::Delegate(DelegateRequest::List) => (Role::User, Power::Read),
            Self::Token(TokenRequest::Revoke { .. }) | Self::Delegate(_) => (Role::User, Power::Change),
            Self::Token(TokenRequest::Create { user: None, scope: Kind::Read | Kind::Write, .. })
            | Self::Link { user: None } => (Role::User, Power::Login),
            Self::Token(_) | Self::Link { .. } => (Role::Staff, Power::Login),
        }
    }
}

fn secret(text: String) -> Reply {
    Reply::File { name: "secret.txt".to_owned(), bytes: (text + "\n").into_bytes() }
}

impl App {
    /// Someone who may be given a way in, or be named a delegate.
    fn must_be_present(&self, db: &Connection, user: &str) -> Result<()> {
        let (access, records) = (&self.site.settings.access, || Snapshot::open(&self.site, db, Scope::Everything));
        let is_known = access.staff.iter().chain(&access.analysts).any(|listed| listed == user)
            || Caller::named(user, Role::User, Power::Read).uid != Caller::NO_ID
            || self.is_pi(db, user)?
            || people::strangers(db, records, Field::User, vec![user.to_owned()])?.is_empty();
        if !is_known {
            let problem = format!("{user:?} is not in the roster, and has no account and no jobs");
            return Err(Error::missing(problem, "give their username"));
        }
        self.must_be_open(db, user)
    }

    /// Whether the people that a request names can be what it would make them.
    fn check_names(&self, db: &Connection, caller: &Caller, request: &AccessRequest) -> Result<()> {
        match request {
            AccessRequest::Link { user } | AccessRequest::Token(TokenRequest::Create { user, .. }) => match user {
                Some(user) => self.must_be_present(db, user),
                None => self.must_be_open(db, &caller.user),
            },
            AccessRequest::Delegate(DelegateRequest::Remove { user, .. }) if *user == caller.user => Ok(()),
            AccessRequest::Delegate(
                DelegateRequest::Add { pi: Some(pi), .. } | DelegateRequest::Remove { pi: Some(pi), .. },
            ) if *pi != caller.user && caller.role < Role::Staff => {
                Err(Error::Denied("a PI's delegates are for that PI or staff to name".to_owned()))
            }
            AccessRequest::Delegate(DelegateRequest::Add { user, pi }) => {
                let pi = pi.as_ref().unwrap_or(&caller.user);
                if !self.is_pi(db, pi)? {
                    return Err(Error::input(format!("{pi} leads no group"), "staff name the PI with --pi"));
                }
                if user == pi {
                    return Err(Error::input(format!("{pi} cannot be their own delegate"), "name someone else"));
                }
                self.must_be_open(db, pi).and_then(|()| self.must_be_present(db, user))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn access_request(
        &self,
        mut db: Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: AccessRequest,
    ) -> Result<Reply> {
        // Looking for a name may read every job, so it does not hold the lock.
        self.check_names(&db, caller, &request)?;
        let only_reads = request.needs().1 == Power::Read;
        let answer = |db: &Connection| match request {
            AccessRequest::Token(request) => self.token_request(db, caller, actor, request),
            AccessRequest::Delegate(request) => delegate_request(db, caller, actor, request),
            AccessRequest::Link { user } => {
                user.iter().try_for_each(|user| audit::record(db, actor, "make sign-in link", user))?;
                let (_, link) = credentials::issue_link(db, user.as_ref().unwrap_or(&caller.user), actor.now)?;
                Ok(secret(self.sign_in_link(&link)))
            }
        };
        if only_reads { answer(&db) } else { db::write(&mut db, |db| answer(db)) }
    }

    fn token_request(
        &self,
        db: &Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: TokenRequest,
    ) -> Result<Reply> {
        let (zone, now) = (self.site.settings.timezone, actor.now);
        let own = (caller.role < Role::Staff).then_some(&caller.user);
        match request {
            TokenRequest::Create { scope: Kind::Link | Kind::Session, .. } => {
                Err(Error::Usage("that is no scope of a token".to_owned()))
            }
            TokenRequest::Create { name, scope, user, days } => {
                let days = days.or((scope != Kind::Collect).then_some(365));
                let end = days.map_or(Timestamp::MAX, |days| now + Seconds::DAY * days.into());
                let user = user.as_ref().unwrap_or(&caller.user);
                let (id, token) = credentials::issue(db, scope, user, &name, Period { start: now, end })?;
                audit::record(db, actor, "create token", &format!("{id}: {} for {user}, {name}", scope.name()))?;
                Ok(secret(token))
            }
            TokenRequest::List => {
                let row = |one: Credential| {
                    let status = match one.revoked {
                        true => "revoked",
                        false if one.valid.end <= now => "expired",
                        false => "active",
                    };
                    let expires = (one.valid.end < Timestamp::MAX).then(|| zone.format(one.valid.end));
                    row![one.id, one.user, one.name, one.kind.name(), zone.format(one.valid.start), expires, status]
                };
                let all = credentials::select(db, "kind != 'link' AND user = coalesce(?, user)", [own])?;
                let columns = ["id", "user", "name", "scope", "created", "expires", "status"];
                Ok(Reply::Table(Table { rows: all.into_iter().map(row).collect(), ..Table::new(columns) }))
            }
            TokenRequest::Revoke { id } => {
                let found = credentials::select(db, "id = ? AND user = coalesce(?, user)", rusqlite::params![id, own])?;
                if found.is_empty() {
                    return Err(Error::missing(format!("there is no token {id}"), "`coreyear tokens list` shows them"));
                }
                credentials::revoke(db, id, now)?;
                audit::record(db, actor, "revoke token", &id.to_string())?;
                Ok(Reply::Note(format!("Token {id} is revoked.")))
            }
        }
    }
}

fn delegate_request(db: &Connection, caller: &Caller, actor: Actor<'_>, request: DelegateRequest) -> Result<Reply> {
    let done = match request {
        DelegateRequest::List => {
            let sql = "SELECT pi, user FROM delegates WHERE ?1 IS NULL OR ?1 IN (pi, user) ORDER BY pi, user";
            let own = (!caller.reads_all()).then_some(&caller.user);
            let rows = db::rows(db, sql, [own], |row| Ok(row![row.get::<_, String>(0)?, row.get::<_, String>(1)?]))?;
            return Ok(Reply::Table(Table { rows, ..Table::new(["pi", "delegate"]) }));
        }
        DelegateRequest::Add { user, pi } => {
            let pi = pi.as_ref().unwrap_or(&caller.user);
            db.execute("INSERT OR IGNORE INTO delegates VALUES (?, ?)", [pi, &user])?;
            format!("{user} now acts for {pi}.")
        }
        DelegateRequest::Remove { user, pi } => {
            let pi = pi.as_ref().or((user != caller.user).then_some(&caller.user));
            let sql = "DELETE FROM delegates WHERE pi = coalesce(?, pi) AND user = ? RETURNING pi";
            let pis: Vec<String> = db::rows(db, sql, rusqlite::params![pi, user], |row| row.get(0))?;
            if pis.is_empty() {
                let problem = format!("{user} does not act for {}", pi.map_or("anyone", String::as_str));
                return Err(Error::missing(problem, "`coreyear delegates list` shows who does"));
            }
            format!("{user} no longer acts for {}.", pis.join(", "))
        }
    };
    audit::record(db, actor, "delegate", &done).map(|()| Reply::Note(done))
}
