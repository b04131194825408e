//! One request type per operation, and [`App::handle`], the only place that decides who may do what.

mod accounts;
mod allocations;
mod client;
mod clusters;
mod dispatch;
mod files;
mod invoice_request;
mod invoicing;
mod people;
pub mod queue;
pub mod remote;
mod request;
mod roles;
mod sql;

pub use client::Client;
pub use files::Ingested;
pub use invoice_request::{Format, InvoiceRequest};
pub use request::{About, AssociationChange, Reply, Report, Request, SiteRequest, StoreRequest};
pub use roles::RoleRequest;
pub use sql::WORKER_COMMAND;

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
    /// Or why there is none.
    pub queue: Result<queue::Queue, String>,
}

impl App {
    pub fn new(site: Site, clock: Clock) -> Self {
        Self { site, clock, queue: Err("only `coreyear serve` runs it".to_owned()) }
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
        // The queue has a connection of its own, and opening another would be much of a submission's time.
        if let Request::Queue(request) = request {
            return self.handle_queue(caller, request, reply);
        }
        let (settings, now) = (&self.site.settings, self.clock.now());
        let db = self.site.db()?;
        let actor = Actor { user: &caller.user, now };
        let own_records = || Snapshot::open(&self.site, &db, self.scope(caller));
        // The share tree is open to everyone, and it is made of everyone's jobs.
        let all_records = || Snapshot::open(&self.site, &db, Scope::Everything);
        match request {
            Request::About => reply(Reply::About(About {
                zone: settings.timezone,
                now,
                user: caller.user.clone(),
                uid: caller.uid,
                clusters: self.cluster_names(&db)?,
            })),
            Request::Strangers { field, names } => {
                reply(Reply::Names(people::strangers(&db, all_records, field, names)?))
            }
            Request::Usage(query) => self.usage(&db, &own_records()?, &query, reply),
            Request::Report { cluster, period, report } => reply(self.report(
                &db,
                self.scope(caller),
                &self.cluster(&db, cluster.as_deref())?,
                (period, now),
                report,
            )?),
            Request::Sql { query, as_parquet } => self.sql(&query, as_parquet, reply),
            Request::Invoice(request) => {
                self.invoice_request(db, caller, actor, request)?.into_iter().try_for_each(reply)
            }
            Request::Role(request) => reply(self.role_request(db, caller, actor, request)?),
            Request::Awards { cluster } => {
                reply(Reply::Table(self.list_awards(&db, caller, cluster.as_deref(), now)?))
            }
            Request::Storage { user } => reply(Reply::Storage(self.storage(&db, caller, user.as_deref(), now)?)),
            Request::Notices { idle, dry_run } => {
                reply(Reply::Table(self.notices(&mut { db }, now, idle.as_ref(), dry_run)?))
            }
            Request::Site(request) => self.site_request(db, actor, request, reply),
            Request::Store(request) => reply(self.store_request(db, actor, request)?),
            Request::Queue(request) => self.handle_queue(caller, request, reply),
            Request::Cluster => reply(Reply::Cluster(Box::new(self.cluster(&db, None)?))),
            Request::Outbox => reply(Reply::Table(crate::mail::list(&db, &self.scope(caller), settings.timezone)?)),
            Request::Jobs(selection) => selection.run(&own_records()?, |rows| reply(Reply::Jobs(rows))),
            Request::Shares { cluster, at, detail } => reply(Reply::Shares(fairshare::shares_at(
                &all_records()?,
                &db,
                &self.cluster(&db, cluster.as_deref())?,
                at.unwrap_or(now),
                detail,
            )?)),
            Request::ExplainShare { cluster, user, account } => {
                let (cluster, user) = (&self.cluster(&db, cluster.as_deref())?, user.as_ref().unwrap_or(&caller.user));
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
