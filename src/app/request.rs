//! What can be asked, and what comes back.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::queue::{QueueReply, QueueRequest};
use crate::fairshare::explain::Explanation;
use crate::fairshare::{Detail, Shares};
use crate::model::{Field, Packed, Period, Table, Timestamp, Zone};
use crate::site::accounts::{AssociationKey, Options};
use crate::site::sheet::{DateOrder, Upload};
use crate::site::{Power, Role};
use crate::store::select::Selection;
use crate::usage::by_association::Used;
use crate::usage::utilization::Utilization;
use crate::usage::{sizes, totals};

/// A request names no file: clients open what they name, and send the contents.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    About,
    Queue(QueueRequest),
    Outbox(super::OutboxRequest),
    Access(super::AccessRequest),
    Outreach(super::OutreachRequest),
    Monthly(super::MonthlyRequest),
    Telemetry(super::TelemetryRequest),
    View(super::View),
    Slurm(super::link::SlurmRequest),
    /// With no cluster, of them all.
    Efficiency {
        cluster: Option<String>,
        query: crate::efficiency::ranking::Query,
    },
    Replay(super::replay::ReplayRequest),
    Backtest {
        cluster: Option<String>,
    },
    Job {
        cluster: Option<String>,
        id: crate::model::JobId,
    },
    /// The default cluster's nodes, partitions and rules.
    Cluster,
    Jobs(Selection),
    /// Which of these user or group names the site has never heard of.
    Strangers {
        field: Field,
        names: Vec<String>,
    },
    Usage(totals::Query),
    Report {
        cluster: Option<String>,
        period: Period,
        report: Report,
    },
    Shares {
        cluster: Option<String>,
        at: Option<Timestamp>,
        detail: Detail,
    },
    ExplainShare {
        cluster: Option<String>,
        user: Option<String>,
        account: Option<String>,
    },
    Sql {
        query: String,
        as_parquet: bool,
    },
    Invoice(super::InvoiceRequest),
    Role(super::RoleRequest),
    Awards {
        cluster: Option<String>,
    },
    /// The latest readings of a user and their groups. Only staff may name another user, or none.
    Storage {
        user: Option<String>,
    },
    /// With `idle`, purge notices; without, whatever else has fallen due.
    Notices {
        idle: Option<std::collections::BTreeMap<String, crate::ingest::file_ages::IdleFiles>>,
        dry_run: bool,
    },
    Site(SiteRequest),
    Store(StoreRequest),
    Audit,
}

/// The figures behind `sreport`. Resources are named as in Slurm, and `all` is every one that the cluster has.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Utilization { tres: Vec<String> },
    ByAssociation { tres: Vec<String> },
    Sizes(sizes::Query),
}

/// Clusters, accounts, people and awards.
#[derive(Debug, Serialize, Deserialize)]
pub enum SiteRequest {
    ListClusters,
    ListAccounts { cluster: Option<String> },
    ListQos { cluster: Option<String> },
    ImportAccounts { cluster: Option<String>, upload: Upload, from: Option<NaiveDate> },
    PutAssociation { cluster: Option<String>, change: AssociationChange },
    ListMembers,
    ImportMembers { upload: Upload, date_order: Option<DateOrder>, dry_run: bool, must_exist: Option<bool> },
    ImportAwards { cluster: Option<String>, upload: Upload, date_order: Option<DateOrder>, dry_run: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AssociationChange {
    pub key: AssociationKey,
    pub is_new: bool,
    pub parent: Option<String>,
    /// A number, or `parent`.
    pub shares: Option<String>,
    /// An empty value removes the option.
    pub options: Options,
    pub from: Option<NaiveDate>,
}

/// The care of the store.
#[derive(Debug, Serialize, Deserialize)]
pub enum StoreRequest {
    ListImports,
    ListSetAside { import: Option<i64> },
    Undo { import: i64 },
    Check,
    Files,
    Resume { last_job_id: i64, last_invoice: i64, last_credit_note: i64 },
}

impl Request {
    /// The least role and power that may ask it. What a user then gets is narrowed to what is theirs.
    pub fn needs(&self) -> (Role, Power) {
        use {SiteRequest::*, StoreRequest::*};
        match self {
            Self::About
            | Self::Outbox(super::OutboxRequest::List)
            | Self::Cluster
            | Self::Awards { .. }
            | Self::Storage { .. }
            | Self::Jobs(_)
            | Self::Job { .. }
            | Self::Efficiency { .. }
            | Self::View(_)
            | Self::Strangers { .. }
            | Self::Usage(_)
            | Self::Report { .. }
            | Self::Shares { .. }
            | Self::ExplainShare { .. } => (Role::User, Power::Read),
            Self::Sql { .. }
            | Self::Backtest { .. }
            | Self::Replay(_)
            | Self::Audit
            | Self::Site(ListClusters | ListAccounts { .. } | ListQos { .. } | ListMembers)
            | Self::Store(ListImports | ListSetAside { .. } | Check) => (Role::Analyst, Power::Read),
            Self::Notices { .. } | Self::Outbox(_) | Self::Site(_) | Self::Store(_) => (Role::Staff, Power::Change),
            Self::Queue(request) => request.needs(),
            Self::Invoice(request) => request.needs(),
            Self::Role(request) => request.needs(),
            Self::Slurm(request) => request.needs(),
            Self::Access(request) => request.needs(),
            Self::Outreach(request) => request.needs(),
            Self::Monthly(request) => request.needs(),
            Self::Telemetry(request) => request.needs(),
        }
    }
}

/// What a command needs before it can read its own arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub zone: Zone,
    pub now: Timestamp,
    pub user: String,
    pub uid: u32,
    /// The first is the default.
    pub clusters: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    About(About),
    Queue(QueueReply),
    Cluster(Box<crate::site::Cluster>),
    /// A long table comes as several with the same columns.
    Table(Table),
    /// Something for the person to read that is not the result itself.
    Note(String),
    /// The next bytes of a file.
    Bytes(Vec<u8>),
    File {
        name: String,
        bytes: Vec<u8>,
    },
    Storage(Vec<crate::store::storage::Reading>),
    Jobs(Packed),
    Job(Box<crate::efficiency::detail::Detail>),
    Names(Vec<String>),
    Shares(Shares),
    Explanation(Explanation),
    Utilization(Vec<Utilization>),
    Used {
        tres: Vec<String>,
        rows: Vec<Used>,
    },
    Sizes(sizes::Sizes),
}
