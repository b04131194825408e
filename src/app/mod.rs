//! One request type per operation, and [`App::handle`], the only place that decides who may do what.

mod client;
mod request;

pub use client::Client;
pub use request::{About, Reply, Request};

use crate::db::audit::{self, Actor};
use crate::fairshare::{self, explain};
use crate::model::clock::Clock;
use crate::model::{Error, Result};
use crate::site::{Caller, Role, Scope, Site};
use crate::store::Snapshot;

/// Takes a request's replies as they are ready.
pub type Sink<'a> = &'a mut dyn FnMut(Reply) -> Result<()>;

pub struct App {
    pub site: Site,
    pub clock: Clock,
}

impl App {
    pub fn new(site: Site, clock: Clock) -> Self {
        Self { site, clock }
    }

    fn authorize(caller: &Caller, needs: Role) -> Result<()> {
        if caller.role >= needs {
            Ok(())
        } else {
            Err(Error::Denied(format!("this is for staff, and {} is not among access.staff", caller.user)))
        }
    }

    /// Whose job records the caller may read.
    fn scope(&self, caller: &Caller) -> Scope {
        if caller.role == Role::Staff || self.site.settings.access.open_job_records {
            Scope::Everything
        } else {
            Scope::User(caller.user.clone())
        }
    }

    pub fn handle(&self, caller: &Caller, request: Request, reply: Sink<'_>) -> Result<()> {
        Self::authorize(caller, request.needs())?;
        let (settings, now) = (&self.site.settings, self.clock.now());
        if let Request::About = request {
            let clusters = settings.cluster_names().into_iter().map(str::to_owned).collect();
            return reply(Reply::About(About {
                zone: settings.timezone,
                now,
                user: caller.user.clone(),
                uid: caller.uid,
                clusters,
            }));
        }
        let db = self.site.db()?;
        let _actor = Actor { user: &caller.user, now };
        let own_records = || Snapshot::open(&self.site, &db, self.scope(caller));
        // The share tree is open to everyone, and it is made of everyone's jobs.
        let all_records = || Snapshot::open(&self.site, &db, Scope::Everything);
        match request {
            Request::About => Ok(()),
            Request::Jobs(selection) => selection.run(&own_records()?, |rows| reply(Reply::Jobs(rows))),
            Request::Shares { cluster, at, detail } => reply(Reply::Shares(fairshare::shares_at(
                &all_records()?,
                &db,
                settings.cluster(cluster.as_deref())?,
                at.unwrap_or(now),
                detail,
            )?)),
            Request::ExplainShare { cluster, user, account } => {
                let (cluster, user) = (settings.cluster(cluster.as_deref())?, user.as_ref().unwrap_or(&caller.user));
                reply(Reply::Explanation(explain::explain(
                    &all_records()?,
                    &db,
                    cluster,
                    now,
                    user,
                    account.as_deref(),
                )?))
            }
            Request::Audit => reply(Reply::Table(audit::list(&db, settings.timezone)?)),
        }
    }
}
