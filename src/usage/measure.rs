//! What a job weighs each second, in the site's units.

use foldhash::HashMap;

use crate::model::weights::core_equivalents;
use crate::model::{Bytes, Field, FieldSet, Record, Timestamp, Zone, hostlist, tres};
use crate::site::Cluster;
use crate::site::cores::Threads;
use crate::site::hardware::UNTYPED_GPU;
use crate::site::measures::Measures;

pub struct Scale<'a> {
    cluster: &'a Cluster,
    threads: Threads,
    /// Each set of measures with the instant until which it applies, earliest first.
    measures: Vec<(Timestamp, &'a Measures)>,
    /// The nodes that have cards of only one model.
    model_on_node: HashMap<String, &'a str>,
}

/// A job, or for a job with several models of GPU, its share that goes with one of them.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    pub gpu_model: &'a str,
    pub cpus: Option<f64>,
    pub cores: Option<f64>,
    pub core_equivalents: Option<f64>,
    pub gpus: Option<f64>,
    pub rgu: Option<f64>,
}

impl<'a> Scale<'a> {
    pub fn new(cluster: &'a Cluster, zone: Zone) -> Self {
        let earlier =
            cluster.measures.earlier.iter().filter_map(|measures| Some((zone.midnight(measures.until?), measures)));
        let mut measures: Vec<_> = earlier.chain([(Timestamp::MAX, &cluster.measures)]).collect();
        measures.sort_by_key(|(until, _)| *until);
        let of_one_model = cluster.nodes.iter().filter_map(|group| {
            Some((group, group.gpus.keys().next().filter(|model| group.gpus.len() == 1 && *model != UNTYPED_GPU)?))
        });
        let model_on_node = of_one_model
            .flat_map(|(group, model)| group.hosts().into_iter().map(move |host| (host, model.as_str())))
            .collect();
        Self { cluster, threads: Threads::of(cluster), measures, model_on_node }
    }

    pub fn fields(&self) -> FieldSet {
        let mut fields = FieldSet::of(&[
            Field::Cpus,
            Field::AllocMem,
            Field::Gpus,
            Field::GpuModels,
            Field::Partition,
            Field::RunStart,
        ]);
        (!self.model_on_node.is_empty()).then(|| fields.insert(Field::NodeList));
        fields.with(self.threads.fields())
    }

    pub fn weigh<'b>(&'b self, job: &'b Record, mut each: impl FnMut(Portion<'b>)) {
        let started = job.time(Field::RunStart).unwrap_or(Timestamp::MAX);
        let measures = self
            .measures
            .iter()
            .find(|(until, _)| started < *until)
            .map_or(&self.cluster.measures, |(_, measures)| measures);
        let cpus = job.number(Field::Cpus).map(|cpus| cpus as f64);
        let cores = cpus.map(|cpus| cpus / f64::from(self.threads.per_core(job)));
        // Where nodes are given out whole, their memory comes with the cores.
        let whole_node = job
            .text(Field::Partition)
            .and_then(|name| self.cluster.partition(name))
            .is_some_and(|partition| partition.whole_node);
        let memory = Bytes(job.number(Field::AllocMem).filter(|_| !whole_node).unwrap_or(0));
        let core_equivalents = cores.map(|cores| core_equivalents(cores, memory, measures.memory_per_core));
        let Some(gpus) = job.number(Field::Gpus).filter(|gpus| *gpus > 0) else {
            let none = job.number(Field::Gpus).map(|_| 0.0);
            return each(Portion { gpu_model: "", cpus, cores, core_equivalents, gpus: none, rgu: none });
        };

        let mut models: Vec<(&str, i64)> = tres::counts(job.text(Field::GpuModels).unwrap_or_default()).collect();
        let untyped = models.iter().fold(gpus, |left, (_, cards)| left.saturating_sub(*cards));
        if untyped > 0 {
            let on_node = job.text(Field::NodeList).and_then(|list| self.model_on_node.get(&hostlist::first(list)));
            models.push((on_node.copied().unwrap_or(UNTYPED_GPU), untyped));
        }
        let units = |(model, cards): &(&str, i64)| Some(measures.rgu_of(model)? * *cards as f64);
        // A job that takes more cores or memory than come with its cards pays for that.
        let of_cards = models.iter().map(units).sum::<Option<f64>>().filter(|units| *units > 0.0);
        let surcharge = measures
            .rgu_bundle
            .zip(of_cards)
            .map_or(1.0, |(bundle, units)| bundle.cost(units, cores.unwrap_or(0.0), memory) / units);
        for model in &models {
            let part = |whole: Option<f64>| whole.map(|whole| whole * model.1 as f64 / gpus as f64);
            let (cpus, cores, core_equivalents) = (part(cpus), part(cores), part(core_equivalents));
            each(Portion {
                gpu_model: model.0,
                cpus,
                cores,
                core_equivalents,
                gpus: Some(model.1 as f64),
                rgu: units(model).map(|units| units * surcharge),
            });
        }
    }
}
