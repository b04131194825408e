//! Who is asking, and whose records they may see.

use nix::unistd::{Gid, Group, Uid, User};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    User,
    Staff,
}

/// Comes from the operating system, never from what a client says.
#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub role: Role,
}

impl Caller {
    pub fn new(uid: u32, gid: u32, role: Role) -> Self {
        Self { uid, gid, user: user_name(uid).unwrap_or_else(|| uid.to_string()), role }
    }

    /// Whoever can open the data directory could change it by hand, so they are staff.
    pub fn this_process() -> Self {
        Self::new(Uid::current().as_raw(), Gid::current().as_raw(), Role::Staff)
    }
}

pub fn user_name(uid: u32) -> Option<String> {
    User::from_uid(uid.into()).ok().flatten().map(|user| user.name)
}

pub fn group_name(gid: u32) -> Option<String> {
    Group::from_gid(gid.into()).ok().flatten().map(|group| group.name)
}

/// The job records that a scan may return.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    User(String),
}

/// The names of the groups that a user of this machine is in.
pub fn groups_of(user: &str) -> Vec<String> {
    let ids = || nix::unistd::getgrouplist(&std::ffi::CString::new(user).ok()?, User::from_name(user).ok()??.gid).ok();
    ids().into_iter().flatten().filter_map(|gid| group_name(gid.as_raw())).collect()
}
