//! Who may do what, and see whose records; and the credentials and delegates that bear on it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{App, Reply};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Period, Result, Seconds, Table};
use crate::reports::Templates;
use crate::site::caller::Groups;
use crate::site::credentials::{self, Credential, Kind};
use crate::site::people::People;
use crate::site::{Caller, Power, Role, Scope};
use crate::{mail, row};

const LINK_MINUTES: i64 = 15;
/// So that the sign-in form cannot be used to flood someone.
const LINKS_AT_ONCE: usize = 3;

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
    /// Take that back
    Remove {
        user: String,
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
            Self::Token(TokenRequest::Revoke { .. })
            | Self::Delegate(DelegateRequest::Add { pi: None, .. } | DelegateRequest::Remove { pi: None, .. }) => {
                (Role::User, Power::Change)
            }
            Self::Delegate(_) => (Role::Staff, Power::Change),
            Self::Token(TokenRequest::Create { user: None, scope: Kind::Read | Kind::Write, .. })
            | Self::Link { user: None } => (Role::User, Power::Login),
            Self::Token(_) | Self::Link { .. } => (Role::Staff, Power::Login),
        }
    }
}

impl App {
    pub(super) fn authorize(caller: &Caller, (role, power): (Role, Power)) -> Result<()> {
        let refusal = match (role, power) {
            _ if caller.power == Power::Collect && power != Power::Collect => {
                "this token only sends samples".to_owned()
            }
            (_, Power::Collect) if caller.power == Power::Read => "this token only reads".to_owned(),
            (Role::Staff, _) if caller.role < role => {
                format!("this is for staff, and {} is not among access.staff", caller.user)
            }
            _ if caller.role < role => format!(
                "this is for staff and analysts, and {} is not among access.staff or access.analysts",
                caller.user
            ),
            (_, Power::Login) if caller.power < power => {
                "no token or browser session may do this; log in to the cluster and run the command there".to_owned()
            }
            _ if caller.power < power => "this token only reads".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::Denied(refusal))
    }

    /// Root, and the user that the service runs as, could change the directory by hand.
    pub fn with_role(&self, caller: Caller) -> Caller {
        let (access, is_owner) =
            (&self.site.settings.access, [0, nix::unistd::geteuid().as_raw()].contains(&caller.uid));
        let role = match () {
            () if is_owner || access.staff.contains(&caller.user) => Role::Staff,
            () if access.analysts.contains(&caller.user) => Role::Analyst,
            () => Role::User,
        };
        Caller { role, ..caller }
    }

    /// Someone whom a credential or a proxy names. A closed account has no way in.
    pub fn caller_named(&self, db: &Connection, user: &str, power: Power) -> Result<Option<Caller>> {
        let today = self.site.settings.timezone.date(self.clock.now());
        let is_closed = crate::site::members::get(db, user)?.is_some_and(|member| member.is_closed_on(today));
        Ok((!is_closed).then(|| self.with_role(Caller::named(user, Role::User, power))))
    }

    /// The PIs whom the caller acts for: themselves, whether or not they lead a group, and then those who have delegated.
    pub(super) fn pis_of(db: &Connection, caller: &Caller) -> Result<Vec<String>> {
        let delegated =
            db::rows(db, "SELECT pi FROM delegates WHERE user = ? ORDER BY pi", [&caller.user], |row| row.get(0))?;
        Ok([caller.user.clone()]
            .into_iter()
            .chain(delegated)
            .filter(|pi| pi != crate::site::people::UNASSIGNED)
            .collect())
    }

    /// Those of [`App::pis_of`] that the roster, the tree or an award knows as PIs.
    pub(super) fn groups_of(&self, db: &Connection, people: &People, caller: &Caller) -> Result<Vec<String>> {
        let accounts = db::rows(
            db,
            "SELECT account FROM associations WHERE user = '' UNION SELECT account FROM awards",
            [],
            |row| row.get::<_, String>(0),
        )?;
        let today = self.site.settings.timezone.date(self.clock.now());
        let leads = |pi: &String| {
            people.members.values().any(|member| {
                member.pis().any(|own| own == pi)
                    || member.pi_on(today) == Some(pi)
                    || member.username == *pi && !member.accounts.is_empty()
            }) || accounts.iter().any(|account| people.owner_of(account) == Some(pi))
        };
        Ok(Self::pis_of(db, caller)?.into_iter().filter(leads).collect())
    }

    pub(super) fn sees_all_jobs(&self, caller: &Caller) -> bool {
        caller.reads_all() || self.site.settings.access.open_job_records && !self.is_private("jobs")
    }

    pub(super) fn hides_usage_from(&self, caller: &Caller) -> bool {
        !caller.reads_all() && ["usage", "users", "accounts"].iter().any(|kind| self.is_private(kind))
    }

    /// Where Slurm keeps usage private, only the caller's own places.
    pub(super) fn visible_shares(
        &self,
        caller: &Caller,
        mut shares: crate::fairshare::Shares,
    ) -> crate::fairshare::Shares {
        if self.hides_usage_from(caller) {
            shares.rows.retain(|row| row.standing.association.key.user == caller.user);
            shares
                .rows
                .iter_mut()
                .enumerate()
                .for_each(|(place, row)| (row.standing.above, row.standing.competes_in) = (place, place));
        }
        shares
    }

    /// Whose job records the caller may read.
    pub(super) fn scope(&self, db: &Connection, caller: &Caller) -> Result<Scope> {
        if self.sees_all_jobs(caller) {
            return Ok(Scope::Everything);
        }
        let (people, zone) = (People::load(db, &self.site.settings.people)?, self.site.settings.timezone);
        let pis = if self.is_private("jobs") { Vec::new() } else { self.groups_of(db, &people, caller)? };
        Ok(Scope::User(caller.user.clone(), (!pis.is_empty()).then(|| Arc::new(Groups { pis, people, zone }))))
    }

    fn link(&self, db: &Connection, user: &str) -> Result<String> {
        let now = self.clock.now();
        let (_, secret) = credentials::issue(
            db,
            Kind::Link,
            user,
            "sign-in link",
            Period { start: now, end: now + Seconds::MINUTE * LINK_MINUTES },
        )?;
        Ok(format!("{}/login/{secret}", self.portal_url()))
    }

    /// As the settings give it, or else where the service last listened.
    pub fn portal_url(&self) -> String {
        let listened = || std::fs::read_to_string(self.site.directory.join(crate::site::directory::URL_FILE)).ok();
        let url = self
            .site
            .settings
            .server
            .url
            .clone()
            .or_else(listened)
            .unwrap_or_else(|| format!("http://{}", crate::site::server::DEFAULT_ADDRESS));
        url.trim_end_matches('/').to_owned()
    }

    /// Anyone may ask, so it does the same to all appearances whether or not the name or address is known.
    pub fn mail_link(&self, who: &str) -> Result<()> {
        let (mut db, settings, now) = (self.site.db()?, &self.site.settings, self.clock.now());
        let people = People::load(&db, &settings.people)?;
        let by_address = people
            .members
            .values()
            .find(|member| member.email.as_ref().is_some_and(|email| email.eq_ignore_ascii_case(who)));
        let user = by_address.map_or(who, |member| &member.username);
        let has_account = |caller: &Caller| {
            caller.uid != Caller::NO_ID && caller.uid >= 1_000 && caller.uid != nix::unistd::geteuid().as_raw()
        };
        let is_known = self
            .caller_named(&db, user, Power::Read)?
            .is_some_and(|caller| people.members.contains_key(user) || has_account(&caller));
        if !is_known || !settings.mail.is_on() || mail::address_of(&settings.mail, &people, user).is_none() {
            return Ok(());
        }
        db::write(&mut db, |db| {
            if credentials::select(
                db,
                "kind = 'link' AND user = ? AND expires > ? AND revoked IS NULL",
                rusqlite::params![user, now],
            )?
            .len()
                >= LINKS_AT_ONCE
            {
                return Ok(());
            }
            let facts = json!({ "name": people.name_of(user), "minutes": LINK_MINUTES, "link": self.link(db, user)? });
            let key = format!("{}{}", mail::SECRET, db.last_insert_rowid());
            mail::post(db, now, &Templates::load(&self.site)?.message("sign-in.txt", key, user, &facts)?).map(drop)
        })
    }

    /// Uses a link up, and gives the secret of a new session.
    pub fn sign_in(&self, link: &str) -> Result<Option<String>> {
        let now = self.clock.now();
        db::write(&mut self.site.db()?, |db| {
            let Some(Credential { id, user, .. }) = credentials::find(db, link, &[Kind::Link], now)? else {
                return Ok(None);
            };
            credentials::revoke(db, id, now)?;
            let valid = Period { start: now, end: now + self.site.settings.server.session_lasts };
            let session = self
                .caller_named(db, &user, Power::Read)?
                .map(|_| credentials::issue(db, Kind::Session, &user, "browser", valid));
            Ok(session.transpose()?.map(|(_, secret)| secret))
        })
    }

    pub(super) fn access_request(
        &self,
        db: &Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: AccessRequest,
    ) -> Result<Reply> {
        let (zone, now, own) =
            (self.site.settings.timezone, actor.now, (caller.role < Role::Staff).then_some(&caller.user));
        let secret = |text: String| Reply::File { name: "secret.txt".to_owned(), bytes: (text + "\n").into_bytes() };
        let delegation = |sql: &str, user: &str, pi: Option<String>, news: &str| {
            let pi = pi.unwrap_or_else(|| caller.user.clone());
            db.execute(sql, [&pi, user])?;
            let done = format!("{user} {news} for {pi}.");
            audit::record(db, actor, "delegate", &done).map(|()| Reply::Note(done))
        };
        match request {
            AccessRequest::Link { user } => {
                user.iter().try_for_each(|user| audit::record(db, actor, "make sign-in link", user))?;
                self.link(db, user.as_ref().unwrap_or(&caller.user)).map(secret)
            }
            AccessRequest::Token(TokenRequest::Create { scope: Kind::Link | Kind::Session, .. }) => {
                Err(Error::Usage("that is no scope of a token".to_owned()))
            }
            AccessRequest::Token(TokenRequest::Create { name, scope, user, days }) => {
                let days = days.or((scope != Kind::Collect).then_some(365));
                let valid = Period {
                    start: now,
                    end: days.map_or(crate::model::Timestamp::MAX, |days| now + Seconds::DAY * days.into()),
                };
                let user = user.as_ref().unwrap_or(&caller.user);
                let (id, token) = credentials::issue(db, scope, user, &name, valid)?;
                audit::record(db, actor, "create token", &format!("{id}: {} for {user}, {name}", scope.name()))
                    .map(|()| secret(token))
            }
            AccessRequest::Token(TokenRequest::List) => {
                let row = |one: Credential| {
                    let status = if one.revoked {
                        "revoked"
                    } else if one.valid.end <= now {
                        "expired"
                    } else {
                        "active"
                    };
                    let expires = (one.valid.end < crate::model::Timestamp::MAX).then(|| zone.format(one.valid.end));
                    row![one.id, one.user, one.name, one.kind.name(), zone.format(one.valid.start), expires, status]
                };
                let rows = credentials::select(db, "kind != 'link' AND user = coalesce(?, user)", [own])?
                    .into_iter()
                    .map(row)
                    .collect();
                Ok(Reply::Table(Table {
                    rows,
                    ..Table::new(["id", "user", "name", "scope", "created", "expires", "status"])
                }))
            }
            AccessRequest::Token(TokenRequest::Revoke { id }) => {
                if credentials::select(db, "id = ? AND user = coalesce(?, user)", rusqlite::params![id, own])?
                    .is_empty()
                {
                    return Err(Error::missing(format!("there is no token {id}"), "`coreyear tokens list` shows them"));
                }
                credentials::revoke(db, id, now)?;
                audit::record(db, actor, "revoke token", &id.to_string())
                    .map(|()| Reply::Note(format!("Token {id} is revoked.")))
            }
            AccessRequest::Delegate(DelegateRequest::List) => {
                let sql = "SELECT pi, user FROM delegates WHERE ?1 IS NULL OR ?1 IN (pi, user) ORDER BY pi, user";
                let rows = db::rows(db, sql, [own.filter(|_| !caller.reads_all())], |row| {
                    Ok(row![row.get::<_, String>(0)?, row.get::<_, String>(1)?])
                })?;
                Ok(Reply::Table(Table { rows, ..Table::new(["pi", "delegate"]) }))
            }
            AccessRequest::Delegate(DelegateRequest::Add { user, .. })
                if crate::site::members::get(db, &user)?.is_none()
                    && Caller::named(&user, Role::User, Power::Read).uid == Caller::NO_ID =>
            {
                Err(Error::missing(format!("{user:?} is not in the roster and has no account"), "give their username"))
            }
            AccessRequest::Delegate(DelegateRequest::Add { user, pi }) => {
                delegation("INSERT OR IGNORE INTO delegates VALUES (?, ?)", &user, pi, "now acts")
            }
            AccessRequest::Delegate(DelegateRequest::Remove { user, pi }) => {
                delegation("DELETE FROM delegates WHERE pi = ? AND user = ?", &user, pi, "no longer acts")
            }
        }
    }
}
