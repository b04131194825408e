//! `coreyear.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::hardware::{NodeGroup, Partition};
use super::measures::Measures;
use super::scheduling::{self, Scheduling};
use super::waste::Waste;
use crate::model::error::nearest;
use crate::model::weights::{BillingRule, Weights};
use crate::model::{Error, Money, Result, Seconds, Zone, hostlist};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub timezone: Zone,
    #[serde(default)]
    pub access: Access,
    #[serde(default)]
    pub fees: Fees,
    #[serde(default)]
    pub people: super::finance::PeopleRules,
    #[serde(default)]
    pub awards: super::finance::AwardRules,
    #[serde(default)]
    pub storage: super::finance::StorageRules,
    #[serde(default)]
    pub billing: super::finance::Billing,
    #[serde(default)]
    pub sql: Sql,
    #[serde(default)]
    pub server: super::server::Server,
    #[serde(default)]
    pub telemetry: super::support::Telemetry,
    #[serde(default)]
    pub mail: super::support::Mail,
    #[serde(default)]
    pub outreach: super::support::Outreach,
    #[serde(rename = "cluster")]
    pub clusters: Vec<Cluster>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// User names that may do everything through the service.
    pub staff: Vec<String>,
    /// User names that may read everything.
    pub analysts: Vec<String>,
    /// Lets every user read every job record, as Slurm does.
    pub open_job_records: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Proration {
    #[default]
    Month,
    Day,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fees {
    /// The month in which the fee year starts.
    pub first_month: u32,
    pub prorate: Proration,
    pub refund_on_closing: bool,
    /// The yearly fee of each category.
    pub prices: BTreeMap<String, Money>,
}

impl Default for Fees {
    fn default() -> Self {
        Self { first_month: 9, prorate: Proration::Month, refund_on_closing: false, prices: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sql {
    pub memory_limit: crate::model::Bytes,
    /// For a query that comes through the service.
    pub time_limit: Seconds,
}

impl Default for Sql {
    fn default() -> Self {
        Self { memory_limit: crate::model::Bytes::from_mib(512), time_limit: Seconds::MINUTE * 5 }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub name: String,
    #[serde(default)]
    pub fairshare: Fairshare,
    #[serde(default)]
    pub priority: Priority,
    #[serde(default)]
    pub queue: Scheduling,
    #[serde(default)]
    pub measures: Measures,
    #[serde(default, skip_serializing_if = "Waste::is_default")]
    pub waste: Waste,
    /// Only the first cluster may have it.
    #[serde(default)]
    pub slurm: Option<super::slurm_link::SlurmLink>,
    #[serde(default, rename = "node", skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeGroup>,
    #[serde(default, rename = "partition", skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
}

impl Cluster {
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    #[default]
    FairTree,
    Classic,
    DepthOblivious,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reset {
    #[default]
    Never,
    Daily,
    Weekly,
    Monthly,
    Quarterly,
    Yearly,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fairshare {
    pub algorithm: Algorithm,
    /// Zero turns decay off.
    pub half_life: Seconds,
    pub reset: Reset,
    pub dampening: f64,
    pub billing: BillingRule,
}

impl Default for Fairshare {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::FairTree,
            half_life: Seconds::DAY * 7,
            reset: Reset::Never,
            dampening: 1.0,
            billing: BillingRule::Sum,
        }
    }
}

/// The weights of Slurm's multifactor priority.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Priority {
    pub age: u32,
    pub association: u32,
    pub fairshare: u32,
    pub job_size: u32,
    pub partition: u32,
    pub qos: u32,
    /// Counts only with `queue.predictive`.
    pub brevity: u32,
    #[serde(skip_serializing_if = "Weights::is_empty")]
    pub tres: Weights,
    pub max_age: Seconds,
    pub favor_small: bool,
}

impl Default for Priority {
    fn default() -> Self {
        Self {
            age: 1_000,
            association: 0,
            fairshare: 100_000,
            job_size: 0,
            partition: 0,
            qos: 0,
            brevity: 100_000,
            tres: Weights::default(),
            max_age: Seconds::DAY * 7,
            favor_small: false,
        }
    }
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self> {
        let settings: Self = toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(1, |before| before.matches('\n').count() + 1);
            // serde lists the wrong word first and the valid ones after it, each between backticks.
            let mut words = error.message().split('`').skip(1).step_by(2);
            let help = match words.next().and_then(|wrong| nearest(wrong, words)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "docs/settings.md lists every setting".to_owned(),
            };
            Error::input(format!("line {line}: {}", error.message()), help)
        })?;
        settings.check().map_err(|problem| Error::input(problem, "docs/settings.md lists every setting"))?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), String> {
        if self.clusters.is_empty() {
            return Err("there is no [[cluster]]".to_owned());
        }
        self.billing.check()?;
        self.server.check()?;
        super::support::check(&self.telemetry, &self.mail, &self.outreach)?;
        let mut months =
            self.clusters.iter().map(|cluster| cluster.measures.award_first_month).chain([self.fees.first_month]);
        if let Some(month) = months.find(|month| !(1..=12).contains(month)) {
            return Err(format!("a first month of {month} is not between 1 and 12"));
        }
        for (index, cluster) in self.clusters.iter().enumerate() {
            if cluster.name.is_empty() || self.clusters[..index].iter().any(|other| other.name == cluster.name) {
                return Err(format!("the cluster name {:?} is empty or used twice", cluster.name));
            }
            if cluster.fairshare.dampening.is_nan() || cluster.fairshare.dampening <= 0.0 {
                return Err("fairshare.dampening must be above 0".to_owned());
            }
            if let Some(group) = cluster.nodes.iter().find(|group| group.cpus == 0 || group.threads_per_core == 0) {
                return Err(format!("nodes {}: cpus and threads_per_core must be at least 1", group.names));
            }
            scheduling::check(cluster)?;
            cluster.waste.check()?;
            match &cluster.slurm {
                Some(_) if index > 0 => return Err("only the first [[cluster]] may have [cluster.slurm]".to_owned()),
                link => link.iter().try_for_each(|link| link.check())?,
            }
            let mut lists = cluster
                .nodes
                .iter()
                .map(|group| &group.names)
                .chain(cluster.partitions.iter().map(|partition| &partition.nodes));
            if let Some(list) = lists.find(|list| hostlist::expand(list).is_none()) {
                return Err(format!("{list:?} is not a host list like c[01-40],gpu1"));
            }
        }
        Ok(())
    }

    /// The named cluster, or the first.
    pub fn cluster(&self, name: Option<&str>) -> Result<&Cluster> {
        self.clusters.iter().find(|cluster| name.is_none_or(|name| cluster.name == name)).ok_or_else(|| {
            let (name, known) = (name.unwrap_or_default(), self.cluster_names().join(", "));
            Error::input(
                format!("there is no cluster {name:?}"),
                format!("name one of {known}, or run `coreyear clusters add {name}`"),
            )
        })
    }

    /// The cluster that a change is meant for. With several, it must be named.
    pub fn cluster_to_change(&self, name: Option<&str>) -> Result<&Cluster> {
        if name.is_none() && self.clusters.len() > 1 {
            let help = format!("add --cluster with one of {}", self.cluster_names().join(", "));
            return Err(Error::input("there are several clusters, and none is named", help));
        }
        self.cluster(name)
    }

    pub fn cluster_names(&self) -> Vec<&str> {
        self.clusters.iter().map(|cluster| cluster.name.as_str()).collect()
    }
}
