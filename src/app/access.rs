//! Who may do what, and see whose records; and the credentials and delegates that bear on it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{App, Reply, people};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Field, Period, Result, Seconds, Table, Timestamp};
use crate::reports::Templates;
use crate::site::caller::Groups;
use crate::site::credentials::{self, Credential, Kind, LINK_MINUTES};
use crate::site::members::{self, Member};
use crate::site::people::{People, UNASSIGNED};
use crate::site::{Caller, Power, Role, Scope};
use crate::store::Snapshot;
use crate::{mail, row};

/// So that the sign-in form cannot be used to flood someone.
const LINKS_AT_ONCE: i64 = 3;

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

    fn is_closed(&self, db: &Connection, user: &str) -> Result<bool> {
        let today = self.site.settings.timezone.date(self.clock.now());
        Ok(members::get(db, user)?.is_some_and(|member| member.is_closed_on(today)))
    }

    pub(super) fn must_be_open(&self, db: &Connection, user: &str) -> Result<()> {
        match self.is_closed(db, user)? {
            true => Err(Error::Denied(format!("{user}'s account is closed; only staff can open it again"))),
            false => Ok(()),
        }
    }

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

    /// Saves a member. A closing day may pass unseen, so tokens also end at any change to an account that was closed.
    pub(super) fn put_member(&self, db: &Connection, member: &Member) -> Result<()> {
        let was_closed = self.is_closed(db, &member.username)?;
        members::put(db, member)?;
        if was_closed || self.is_closed(db, &member.username)? {
            credentials::revoke_all(db, &member.username, self.clock.now())?;
        }
        Ok(())
    }

    /// Someone whom a credential or a proxy names. A closed account has no way in.
    pub fn caller_named(&self, db: &Connection, user: &str, power: Power) -> Result<Option<Caller>> {
        Ok((!self.is_closed(db, user)?).then(|| self.with_role(Caller::named(user, Role::User, power))))
    }

    /// The PIs whom the caller acts for: themselves, whether or not they lead a group, and then those who have delegated.
    /// A closed PI still answers for what they owe, but a delegation needs both accounts open.
    pub(super) fn pis_of(&self, db: &Connection, caller: &Caller) -> Result<Vec<String>> {
        let (mut pis, sql) = (vec![caller.user.clone()], "SELECT pi FROM delegates WHERE user = ? ORDER BY pi");
        for pi in db::rows(db, sql, [&caller.user], |row| row.get::<_, String>(0))? {
            if !self.is_closed(db, &pi)? && !self.is_closed(db, &caller.user)? {
                pis.push(pi);
            }
        }
        pis.retain(|pi| pi != UNASSIGNED);
        Ok(pis)
    }

    /// Those of `names` that the roster, the tree or an award knows as PIs. Being asked for a role makes nobody one.
    fn leaders(&self, db: &Connection, people: &People, mut names: Vec<String>) -> Result<Vec<String>> {
        let mut accounts = db::rows(
            db,
            "SELECT account FROM associations WHERE user = '' UNION SELECT account FROM awards",
            [],
            |row| row.get::<_, String>(0),
        )?;
        accounts.extend(people.members.values().flat_map(|member| member.accounts.keys().cloned()));
        let today = self.site.settings.timezone.date(self.clock.now());
        names.retain(|pi| {
            people.members.values().any(|member| {
                let mut roles = member.terms.iter().flat_map(|term| &term.sponsors);
                roles.any(|role| role.pi == *pi && role.approved != Some(false)) || member.pi_on(today) == Some(pi)
            }) || accounts.iter().any(|account| people.owner_of(account) == Some(pi))
        });
        Ok(names)
    }

    pub fn is_pi(&self, db: &Connection, name: &str) -> Result<bool> {
        Ok(!self.leaders(db, &People::load(db, &self.site.settings.people)?, vec![name.to_owned()])?.is_empty())
    }

    /// Those of [`App::pis_of`] that lead a group.
    pub(super) fn groups_of(&self, db: &Connection, people: &People, caller: &Caller) -> Result<Vec<String>> {
        self.leaders(db, people, self.pis_of(db, caller)?)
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

    fn link(&self, secret: &str) -> String {
        format!("{}/login/{secret}", self.portal_url())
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
            if mail::sign_ins_since(db, user, now - Seconds::MINUTE * LINK_MINUTES)? >= LINKS_AT_ONCE {
                return Ok(());
            }
            let link = self.link(mail::SECRET_TO_COME);
            let facts = json!({ "name": people.name_of(user), "minutes": LINK_MINUTES, "link": link });
            let key = format!("{}{user}/{}", mail::SIGN_IN, mail::sign_ins_since(db, user, Timestamp::EPOCH)?);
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
        match request.needs().1 {
            Power::Read => self.answer_access(&db, caller, actor, request),
            _ => db::write(&mut db, |db| self.answer_access(db, caller, actor, request)),
        }
    }

    fn answer_access(
        &self,
        db: &Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: AccessRequest,
    ) -> Result<Reply> {
        let (zone, now, own) =
            (self.site.settings.timezone, actor.now, (caller.role < Role::Staff).then_some(&caller.user));
        let secret = |text: String| Reply::File { name: "secret.txt".to_owned(), bytes: (text + "\n").into_bytes() };
        let delegation = |done: String| audit::record(db, actor, "delegate", &done).map(|()| Reply::Note(done));
        match request {
            AccessRequest::Link { user } => {
                user.iter().try_for_each(|user| audit::record(db, actor, "make sign-in link", user))?;
                let (_, link) = credentials::issue_link(db, user.as_ref().unwrap_or(&caller.user), now)?;
                Ok(secret(self.link(&link)))
            }
            AccessRequest::Token(TokenRequest::Create { scope: Kind::Link | Kind::Session, .. }) => {
                Err(Error::Usage("that is no scope of a token".to_owned()))
            }
            AccessRequest::Token(TokenRequest::Create { name, scope, user, days }) => {
                let days = days.or((scope != Kind::Collect).then_some(365));
                let valid =
                    Period { start: now, end: days.map_or(Timestamp::MAX, |days| now + Seconds::DAY * days.into()) };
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
                    let expires = (one.valid.end < Timestamp::MAX).then(|| zone.format(one.valid.end));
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
            AccessRequest::Delegate(DelegateRequest::Add { user, pi }) => {
                let pi = pi.as_ref().unwrap_or(&caller.user);
                db.execute("INSERT OR IGNORE INTO delegates VALUES (?, ?)", [pi, &user])?;
                delegation(format!("{user} now acts for {pi}."))
            }
            AccessRequest::Delegate(DelegateRequest::Remove { user, pi }) => {
                let pi = pi.as_ref().or((user != caller.user).then_some(&caller.user));
                let sql = "DELETE FROM delegates WHERE pi = coalesce(?, pi) AND user = ? RETURNING pi";
                let pis: Vec<String> = db::rows(db, sql, rusqlite::params![pi, user], |row| row.get(0))?;
                if pis.is_empty() {
                    let problem = format!("{user} does not act for {}", pi.map_or("anyone", String::as_str));
                    return Err(Error::missing(problem, "`coreyear delegates list` shows who does"));
                }
                delegation(format!("{user} no longer acts for {}.", pis.join(", ")))
            }
        }
    }
}
