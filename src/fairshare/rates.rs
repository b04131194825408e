//! What a job adds to fair-share usage each second.

use serde::Serialize;

use crate::model::weights::{BillingRule, Weights};
use crate::model::{Timestamp, Zone, tres};
use crate::site::Cluster;
use crate::site::accounts::Qos;

#[derive(Clone, Debug, Serialize)]
pub struct Rates {
    rule: BillingRule,
    /// Each partition's weights, with the instants until which they apply, earliest first.
    partitions: Vec<(String, Vec<(Timestamp, Weights)>)>,
    usage_factors: Vec<(String, f64)>,
}

impl Rates {
    pub fn new(cluster: &Cluster, qos: &[Qos], zone: Zone) -> Self {
        let dated = |partition: &crate::site::hardware::Partition| {
            let earlier = partition
                .earlier_billing_weights
                .iter()
                .map(|earlier| (zone.midnight(earlier.until), earlier.weights.clone()));
            let mut weights: Vec<_> = earlier.chain([(Timestamp::MAX, partition.billing_weights.clone())]).collect();
            weights.sort_by_key(|(until, _)| *until);
            (partition.name.clone(), weights)
        };
        let usage_factors =
            qos.iter().map(|qos| (qos.name.clone(), qos.usage_factor())).filter(|(_, factor)| *factor != 1.0).collect();
        Self {
            rule: cluster.fairshare.billing,
            partitions: cluster.partitions.iter().map(dated).collect(),
            usage_factors,
        }
    }

    pub fn usage_factor(&self, qos: &str) -> f64 {
        self.usage_factors.iter().find(|(name, _)| name == qos).map_or(1.0, |(_, factor)| *factor)
    }

    /// The billing rate, before the QOS's factor. For a partition that the settings lack, it is the one Slurm recorded.
    pub fn billing<'a>(
        &self,
        partition: &str,
        started: Timestamp,
        counts: impl IntoIterator<Item = (&'a str, i64)>,
    ) -> f64 {
        let dated = self.partitions.iter().find(|(name, _)| name == partition).map(|(_, dated)| dated);
        match dated.and_then(|dated| dated.iter().find(|(until, _)| started < *until)) {
            Some((_, weights)) => weights.billing(self.rule, counts),
            None => {
                let recorded = counts.into_iter().filter(|(name, _)| matches!(*name, tres::BILLING | tres::CPU));
                recorded.min_by_key(|(name, _)| *name != tres::BILLING).map_or(0.0, |(_, count)| count as f64)
            }
        }
    }

    pub fn of<'a>(
        &self,
        partition: &str,
        qos: &str,
        started: Timestamp,
        counts: impl IntoIterator<Item = (&'a str, i64)>,
    ) -> f64 {
        self.billing(partition, started, counts) * self.usage_factor(qos)
    }
}
