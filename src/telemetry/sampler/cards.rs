//! NVIDIA cards through NVML, and which job holds each.

use std::collections::{BTreeSet, HashMap};

use nvml_wrapper::{Device, Nvml};

use super::Placement;
use super::processes::{Jobs, Process, slurm_step};
use crate::model::samples::Point;
use crate::model::{Bytes, Timestamp};

pub struct Card {
    pub index: u32,
    pub model: String,
    pub holder: Option<i64>,
    pub point: Point,
}

#[derive(Default)]
pub struct Cards {
    /// Tried at each sample until it loads, since the driver may come after us.
    nvml: Option<Nvml>,
    /// Which jobs have been seen computing on each card.
    users: HashMap<u32, BTreeSet<i64>>,
}

/// The node's numbers for the cards that Slurm gave the job, from the environment of the processes that it started.
fn given_by_slurm(members: &[Process]) -> BTreeSet<u32> {
    let of_step = |root: &Process| {
        let (_, step) = slurm_step(root.pid)?;
        let tasks = members.iter().filter(|member| member.parent == root.pid);
        let environments = tasks.filter_map(|task| std::fs::read(format!("/proc/{}/environ", task.pid)).ok());
        Some(environments.filter_map(|environment| listed(&step, &environment)).flatten().collect::<Vec<_>>())
    };
    members.iter().filter(|member| member.is_root).filter_map(of_step).flatten().collect()
}

/// A step of `srun` also inherits the batch script's list, which is of another node's cards.
fn listed(step: &str, environment: &[u8]) -> Option<Vec<u32>> {
    let name = if ["batch", "interactive"].contains(&step) { "SLURM_JOB_GPUS=" } else { "SLURM_STEP_GPUS=" };
    let list = environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(name.as_bytes()))?;
    std::str::from_utf8(list).ok()?.split(',').map(|card| card.parse().ok()).collect()
}

impl Cards {
    pub fn read(&mut self, now: Timestamp, jobs: &Jobs, placements: &HashMap<i64, Placement>) -> Vec<Card> {
        if self.nvml.is_none() {
            self.nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok();
        }
        let Some(nvml) = &self.nvml else { return Vec::new() };
        let count = nvml.device_count().unwrap_or(0);
        let devices: Vec<(u32, Device<'_>)> =
            (0..count).filter_map(|index| Some((index, nvml.device_by_index(index).ok()?))).collect();
        // Slurm may number cards by their device files or by their bus, and it numbers MIG slices in their place. Its
        // numbers are ours only where all of these agree.
        let is_sliced = |device: &Device<'_>| device.mig_mode().is_ok_and(|mode| mode.current != 0);
        let numbers_agree = devices.len() == count as usize
            && devices.iter().all(|(index, device)| device.minor_number().ok() == Some(*index) && !is_sliced(device));
        let given = |id: &i64, members: &[Process]| match placements.get(id) {
            Some(placement) => placement.cards.iter().copied().collect(),
            None if numbers_agree => given_by_slurm(members),
            None => BTreeSet::new(),
        };
        let given: Vec<(i64, BTreeSet<u32>)> = jobs.iter().map(|(id, members)| (*id, given(id, members))).collect();
        let card = |(index, device): (u32, Device<'_>)| {
            let computing = device.running_compute_processes().unwrap_or_default();
            let is_computing = |members: &[Process]| {
                members.iter().any(|member| computing.iter().any(|process| process.pid == member.pid as u32))
            };
            let users = self.users.entry(index).or_default();
            users.retain(|id| jobs.contains_key(id));
            users.extend(jobs.iter().filter(|(_, members)| is_computing(members)).map(|(id, _)| *id));
            let mut holders: Vec<i64> =
                given.iter().filter(|(_, cards)| cards.contains(&index)).map(|(id, _)| *id).collect();
            if holders.is_empty() && placements.is_empty() {
                holders.extend(users.iter());
            }
            let memory = device.memory_info().ok();
            let mib = |bytes: u64| Bytes(bytes as i64).exact_mib().ceil();
            let point = Point {
                busy: device.utilization_rates().ok().map(|rates| f64::from(rates.gpu)).into(),
                memory_mib: memory.as_ref().map(|memory| mib(memory.used)).into(),
                total_mib: memory.map(|memory| mib(memory.total)).into(),
                other: device.power_usage().ok().map(|milliwatts| f64::from(milliwatts / 1_000)).into(),
                ..Point::at(now, 0)
            };
            Card {
                index,
                model: device.name().unwrap_or_default(),
                holder: holders.pop().filter(|_| holders.is_empty()),
                point,
            }
        };
        devices.into_iter().map(card).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_has_only_the_cards_of_its_own_node() {
        // As Slurm sets them on the second node of a job that has card 2 of its first.
        let environment = b"SLURM_JOB_GPUS=2\0SLURM_STEP_GPUS=0,1\0";
        assert_eq!([listed("0", environment), listed("batch", environment)], [Some(vec![0, 1]), Some(vec![2])]);
        assert_eq!(listed("0", b"SLURM_JOB_GPUS=2\0"), None);
    }
}
