//! `coreyear.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::faults;
use super::hardware::{self, NodeGroup, Partition};
use super::measures::Measures;
use super::scheduling::{self, Scheduling};
use super::waste::Waste;
use crate::model::weights::{BillingRule, Weights};
use crate::model::{Error, Money, Result, Seconds, Zone};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "zone")]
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

/// Reading it as text gives the nearest name for a misspelt one.
fn zone<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Zone, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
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

impl Fees {
    fn check(&self) -> Result<(), String> {
        match self.prices.iter().find(|(_, price)| **price < Money::ZERO) {
            Some((category, _)) => Err(format!("fees.prices.{category} is below zero")),
            None => faults::first([(!(1..=12).contains(&self.first_month), "fees.first_month goes from 1 to 12")]),
        }
    }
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

    fn check(&self, earlier: &[Self]) -> Result<(), String> {
        let (dampening, month) = (self.fairshare.dampening, self.measures.award_first_month);
        faults::first([
            (
                self.name.is_empty() || earlier.iter().any(|other| other.name == self.name),
                "name is empty or used twice",
            ),
            (dampening.is_nan() || dampening <= 0.0, "fairshare.dampening must be above 0"),
            (!(1..=12).contains(&month), "measures.award_first_month goes from 1 to 12"),
            (self.slurm.is_some() && !earlier.is_empty(), "slurm is only for the first [[cluster]]"),
        ])?;
        hardware::check(self)?;
        scheduling::check(self)?;
        self.waste.check()?;
        self.slurm.iter().try_for_each(|link| link.check())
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
        let settings: Self = toml::from_str(text).map_err(|error| faults::unreadable(text, &error))?;
        settings.check().map_err(|problem| faults::refused(text, &problem))?;
        Ok(settings)
    }

    /// A problem begins with the path of its key, by which its line is found.
    fn check(&self) -> Result<(), String> {
        faults::first([(self.clusters.is_empty(), "cluster is empty; add a [[cluster]]")])?;
        self.fees.check()?;
        self.billing.check()?;
        self.server.check()?;
        self.telemetry.check()?;
        self.mail.check()?;
        self.outreach.check()?;
        faults::each("cluster", &self.clusters, Cluster::check)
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
        must_be_named(name, &self.cluster_names())?;
        self.cluster(name)
    }

    pub fn cluster_names(&self) -> Vec<&str> {
        self.clusters.iter().map(|cluster| cluster.name.as_str()).collect()
    }
}

/// Refuses a change that could be meant for any of several clusters.
pub fn must_be_named(name: Option<&str>, clusters: &[impl std::borrow::Borrow<str>]) -> Result<()> {
    if name.is_none() && clusters.len() > 1 {
        let help = format!("add --cluster with one of {}", clusters.join(", "));
        return Err(Error::input("there are several clusters, and none is named", help));
    }
    Ok(())
}
