//! Who may do what, and see whose records.

use std::sync::Arc;

use super::App;
use crate::db::{self, Connection};
use crate::fairshare::Shares;
use crate::model::{Error, Result};
use crate::site::caller::Groups;
use crate::site::members::{self, Member};
use crate::site::people::{People, UNASSIGNED};
use crate::site::{Caller, Power, Role, Scope, credentials};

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

    /// The PIs whom the caller acts for: themselves, whether or not they lead a group, then those who have delegated.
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
    pub(super) fn visible_shares(&self, caller: &Caller, mut shares: Shares) -> Shares {
        if self.hides_usage_from(caller) {
            shares.rows.retain(|row| row.standing.association.key.user == caller.user);
            for (place, row) in shares.rows.iter_mut().enumerate() {
                (row.standing.above, row.standing.competes_in) = (place, place);
            }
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
}
