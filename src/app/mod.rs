//! One request type per operation, and [`App::handle`], the only place that decides who may do what.

mod access;
mod accounts;
mod allocations;
mod client;
mod clusters;
mod dispatch;
mod files;
mod grants;
mod health;
mod invoice_request;
mod invoicing;
mod jobs;
pub mod link;
mod monthly;
mod notices;
mod outbox;
mod outreach;
mod people;
pub mod queue;
pub mod remote;
pub mod replay;
mod request;
mod roles;
mod sign_in;
mod sql;
mod storage;
mod telemetry;
mod views;

pub use client::Client;
pub use files::Ingested;
pub use grants::{AccessRequest, DelegateRequest, TokenRequest};
pub use health::Gauge;
pub use invoice_request::{Format, InvoiceRequest};
pub use jobs::JobSearch;
pub use monthly::{MonthlyRequest, Whose};
pub use outbox::OutboxRequest;
pub use outreach::OutreachRequest;
pub use request::{About, AssociationChange, Reply, Report, Request, SiteRequest, StoreRequest};
pub use roles::RoleRequest;
pub use sql::WORKER_COMMAND;
pub use telemetry::TelemetryRequest;
pub use views::View;

use crate::db::audit::{self, Actor};
use crate::efficiency::{backtest, ranking};
use crate::fairshare::{self, explain};
use crate::model::Result;
use crate::model::clock::Clock;
use crate::site::people::People;
use crate::site::{Caller, Scope, Site};
use crate::store::Snapshot;

/// Takes a request's replies as they are ready.
pub type Sink<'a> = &'a mut dyn FnMut(Reply) -> Result<()>;

pub struct App {
    pub site: Site,
    pub clock: Clock,
    /// Or why there is none.
    pub queue: Result<std::sync::Arc<queue::Queue>, String>,
    /// In a service for a Slurm cluster.
    pub link: Option<std::sync::Arc<link::Link>>,
    /// Whether it answers others, who must not keep it busy for ever.
    pub is_service: bool,
}

impl App {
    pub fn new(site: Site, clock: Clock) -> Self {
        Self { site, clock, queue: Err("only `coreyear serve` runs it".to_owned()), link: None, is_service: false }
    }

    pub fn handle(&self, caller: &Caller, request: Request, reply: Sink<'_>) -> Result<()> {
        Self::authorize(caller, request.needs())?;
        // The queue has a connection of its own, and opening another would be much of a submission's time.
        if let Request::Queue(request) = request {
            return self.handle_queue(caller, request, reply);
        }
        let (settings, now) = (&self.site.settings, self.clock.now());
        let db = self.site.db()?;
        crate::store::upgrade(&self.site, &db)?;
        let actor = Actor { user: &caller.user, now };
        let own_records = || Snapshot::open(&self.site, &db, self.scope(&db, caller)?);
        // The share tree is open to everyone, and it is made of everyone's jobs.
        let all_records = || Snapshot::open(&self.site, &db, Scope::Everything);
        let named = |cluster: Option<String>| self.cluster(&db, cluster.as_deref());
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
            Request::ExplainShare { .. } | Request::Report { report: Report::Utilization { .. }, .. }
                if self.hides_usage_from(caller) =>
            {
                Err(crate::model::Error::Denied(
                    "Slurm's PrivateData keeps others' usage from you; `sshare` shows your own".to_owned(),
                ))
            }
            Request::Usage(query) => self.usage(&db, self.scope(&db, caller)?, query, reply),
            Request::Report { cluster, period, report } => {
                reply(self.report(&db, self.scope(&db, caller)?, &named(cluster)?, (period, now), report)?)
            }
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
            Request::Outbox(request) => reply(self.outbox_request(&db, caller, request)?),
            Request::Access(request) => reply(self.access_request(db, caller, actor, request)?),
            Request::Outreach(request) => self.outreach_request(&db, caller, actor, request, reply),
            Request::Monthly(request) => self.monthly_request(&db, caller, actor, request, reply),
            Request::Telemetry(request) => self.telemetry_request(db, request)?.map_or(Ok(()), reply),
            Request::Slurm(request) => self.slurm_request(request, reply),
            Request::View(view) => self.view(&db, caller, view, reply),
            Request::Job { cluster, id } => {
                reply(Reply::Job(Box::new(self.job_detail(&db, caller, cluster.as_deref(), &id)?)))
            }
            Request::Efficiency { cluster, query } => {
                let clusters = if cluster.is_some() { vec![named(cluster)?] } else { self.clusters(&db)? };
                let people = People::load(&db, &settings.people)?;
                reply(Reply::Table(ranking::table(&own_records()?, &db, &clusters, &people, &query, now)?))
            }
            Request::Replay(request) => self.replay(&db, request, reply),
            Request::Backtest { cluster } => {
                let jobs = backtest::advise_in_time_order(&all_records()?, &named(cluster)?.name)?;
                reply(Reply::Table(backtest::table(&jobs)))
            }
            Request::Jobs(selection) => selection.run(&own_records()?, |rows| reply(Reply::Jobs(rows))),
            Request::Shares { cluster, at, detail } => {
                let shares = fairshare::shares_at(&all_records()?, &db, &named(cluster)?, at.unwrap_or(now), detail)?;
                reply(Reply::Shares(self.visible_shares(caller, shares)))
            }
            Request::ExplainShare { cluster, user, account } => {
                let (cluster, user) = (named(cluster)?, user.as_ref().unwrap_or(&caller.user));
                let explanation = explain::explain(&all_records()?, &db, &cluster, now, user, account.as_deref())?;
                reply(Reply::Explanation(explanation))
            }
            Request::Audit => reply(Reply::Table(audit::list(&db, settings.timezone)?)),
        }
    }
}
