//! The settings for people's roles, awards, charges, invoices and storage notices.

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::faults;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PeopleRules {
    /// Account names in which `<pi>` stands for the PI's username.
    pub account_patterns: Vec<String>,
    /// Whether a role from the roster waits for its PI's approval.
    pub roles_need_approval: bool,
    /// Whether only those in the roster may submit jobs.
    pub members_only: bool,
}

impl Default for PeopleRules {
    fn default() -> Self {
        let account_patterns = ["def-<pi>", "rrg-<pi>", "rpp-<pi>", "ctb-<pi>"].map(str::to_owned).into();
        Self { account_patterns, roles_need_approval: false, members_only: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AwardRules {
    /// Whether an award is a budget that stops jobs, where its own row does not say.
    pub hard: bool,
    pub warn_at_percent: Vec<u32>,
}

impl Default for AwardRules {
    fn default() -> Self {
        Self { hard: false, warn_at_percent: vec![75, 90, 100] }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageRules {
    pub warn_at_percent: u32,
    /// Scratch files that are idle this long are purged.
    pub purge_days: u32,
    /// Their owners are told this long before.
    pub purge_notice_days: u32,
}

impl Default for StorageRules {
    fn default() -> Self {
        Self { warn_at_percent: 90, purge_days: 62, purge_notice_days: 14 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    /// Nothing before this day is charged, and nothing at all until it is set.
    pub start: Option<NaiveDate>,
    pub currency: String,
    /// The name and address at the top of an invoice, a line each.
    pub issuer: Vec<String>,
    /// How to pay, at its foot.
    pub payment_terms: String,
    pub tax_name: String,
    pub tax_percent: Decimal,
    pub due_days: u32,
    pub remind_every_days: u32,
    pub charge_node_failures: bool,
    /// Whether the service drafts each month's invoices once it is over.
    pub draft_monthly: bool,
    #[serde(rename = "rate")]
    pub rates: Vec<Rate>,
}

impl Default for Billing {
    fn default() -> Self {
        Self {
            start: None,
            currency: "CAD".to_owned(),
            issuer: vec!["Research Computing".to_owned()],
            payment_terms: String::new(),
            tax_name: "Tax".to_owned(),
            tax_percent: Decimal::ZERO,
            due_days: 30,
            remind_every_days: 7,
            charge_node_failures: false,
            draft_monthly: true,
            rates: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Per {
    CoreHour,
    CoreEquivalentHour,
    GpuHour,
    NodeHour,
    TbMonth,
}

impl Per {
    pub const OF_JOBS: [Self; 4] = [Self::CoreHour, Self::CoreEquivalentHour, Self::GpuHour, Self::NodeHour];

    pub fn words(self) -> &'static str {
        ["core-hours", "core-equivalent-hours", "GPU-hours", "node-hours", "TB-months"][self as usize]
    }
}

/// A price for one unit. Of the rates in force for a unit, the one that names the most of a job applies, and of
/// those, the newest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub per: Per,
    pub price: Decimal,
    pub from: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
    /// Units that each PI has free each month.
    #[serde(default)]
    pub free: Decimal,
    pub cluster: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub gpu_model: Option<String>,
    pub filesystem: Option<String>,
}

impl Rate {
    /// What it names: cluster, partition, QOS, GPU model and file system.
    pub fn selectors(&self) -> [Option<&str>; 5] {
        [&self.cluster, &self.partition, &self.qos, &self.gpu_model, &self.filesystem].map(Option::as_deref)
    }

    fn check(&self, earlier: &[Self]) -> Result<(), String> {
        let is_same =
            |other: &Self| (other.per, other.from, other.selectors()) == (self.per, self.from, self.selectors());
        let (is_storage, names_jobs) = (self.per == Per::TbMonth, self.selectors()[..4].iter().any(Option::is_some));
        faults::first([
            (earlier.iter().any(is_same), "from is needed, with a day of its own, since another rate names the same"),
            (self.gpu_model.is_some() && self.per != Per::GpuHour, "gpu_model goes only with \"gpu-hour\""),
            (self.filesystem.is_some() && !is_storage, "filesystem goes only with \"tb-month\""),
            (is_storage && names_jobs, "per is \"tb-month\", which has no cluster, partition or qos"),
            (is_outside(self.price, 1_000_000), "price goes from 0 to 1000000"),
            (is_outside(self.free, 1_000_000_000_000), "free goes from 0 to 1000000000000"),
        ])
    }
}

fn is_outside(number: Decimal, most: i64) -> bool {
    number < Decimal::ZERO || number > most.into()
}

impl Billing {
    pub(super) fn check(&self) -> Result<(), String> {
        faults::first([
            (is_outside(self.tax_percent, 100), "billing.tax_percent goes from 0 to 100"),
            (self.due_days > 3_650, "billing.due_days goes up to 3650"),
            (self.remind_every_days == 0, "billing.remind_every_days must be above 0"),
        ])?;
        faults::each("billing.rate", &self.rates, Rate::check)
    }
}
