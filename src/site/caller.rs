//! Who is asking, and whose records they may see.

use std::sync::Arc;

use nix::unistd::{Gid, Group, Uid, User};
use serde::{Deserialize, Serialize};

use super::people::People;
use crate::model::{Field, FieldSet, Record, Timestamp, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    /// Reads everything, and changes nothing but what a user may.
    Analyst,
    Staff,
}

/// What a request does, and so what the way that a caller proved who they are must allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    /// Sending samples. A caller who has only this may do nothing else.
    Collect,
    Read,
    Change,
    /// Starting jobs and making credentials, which only the operating system or MUNGE can vouch for.
    Login,
}

/// Comes from the operating system or a credential, never from what a client says.
#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub role: Role,
    pub power: Power,
}

impl Caller {
    /// Of someone with no account on this machine. It owns no job.
    pub const NO_ID: u32 = u32::MAX;

    pub fn new(uid: u32, gid: u32, role: Role) -> Self {
        Self { uid, gid, user: user_name(uid).unwrap_or_else(|| uid.to_string()), role, power: Power::Login }
    }

    pub fn named(user: &str, role: Role, power: Power) -> Self {
        let ids = User::from_name(user).ok().flatten().map(|known| (known.uid.as_raw(), known.gid.as_raw()));
        let (uid, gid) = ids.unwrap_or((Self::NO_ID, Self::NO_ID));
        Self { uid, gid, user: user.to_owned(), role, power }
    }

    /// Whoever can open the data directory could change it by hand, so they are staff.
    pub fn this_process() -> Self {
        Self::new(Uid::current().as_raw(), Gid::current().as_raw(), Role::Staff)
    }

    pub fn reads_all(&self) -> bool {
        self.role >= Role::Analyst
    }
}

pub fn user_name(uid: u32) -> Option<String> {
    User::from_uid(uid.into()).ok().flatten().map(|user| user.name)
}

pub fn group_name(gid: u32) -> Option<String> {
    Group::from_gid(gid.into()).ok().flatten().map(|group| group.name)
}

/// The jobs that some PIs pay for.
pub struct Groups {
    pub pis: Vec<String>,
    pub people: People,
    pub zone: Zone,
}

/// The job records that a scan may return.
#[derive(Clone)]
pub enum Scope {
    Everything,
    /// A user's own, and those of the groups that they lead or act for.
    User(String, Option<Arc<Groups>>),
}

impl Scope {
    pub fn is_everything(&self) -> bool {
        matches!(self, Self::Everything)
    }

    /// The fields that [`Scope::covers`] reads.
    pub fn fields(&self) -> FieldSet {
        match self {
            Self::Everything => FieldSet::default(),
            Self::User(_, None) => FieldSet::of(&[Field::User]),
            Self::User(..) => FieldSet::of(&[Field::User, Field::Account, Field::RunStart, Field::Submit]),
        }
    }

    #[inline]
    pub fn covers(&self, job: &Record) -> bool {
        let text = |field| job.text(field).unwrap_or_default();
        let time = || job.time(Field::RunStart).or(job.time(Field::Submit)).unwrap_or(Timestamp::MAX);
        self.is_everything() || self.covers_job_of(text(Field::User), text(Field::Account), time())
    }

    /// A job that it covers has a user or an account that passes this, which is far quicker to find.
    pub fn may_cover(&self, field: Field, name: &str) -> bool {
        let Self::User(own, groups) = self else { return true };
        let may_pay = if field == Field::User { People::may_pay_for_user } else { People::may_pay_for_account };
        field == Field::User && name == own
            || groups.iter().any(|groups| groups.pis.iter().any(|pi| may_pay(&groups.people, pi, name)))
    }

    pub fn covers_job_of(&self, user: &str, account: &str, time: Timestamp) -> bool {
        let Self::User(own, groups) = self else { return true };
        let is_paid_by = |groups: &Arc<Groups>| {
            let payer = groups.people.payer(account, user, groups.zone.date(time));
            groups.pis.iter().any(|pi| pi == payer)
        };
        user == own || groups.as_ref().is_some_and(is_paid_by)
    }
}

/// The names of the groups that a user of this machine is in.
pub fn groups_of(user: &str) -> Vec<String> {
    let ids = || nix::unistd::getgrouplist(&std::ffi::CString::new(user).ok()?, User::from_name(user).ok()??.gid).ok();
    ids().into_iter().flatten().filter_map(|gid| group_name(gid.as_raw())).collect()
}
