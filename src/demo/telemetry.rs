//! Made-up samples for the sample site's latest jobs.

use std::collections::HashSet;
use std::fmt::Write;

use fastrand::Rng;

use super::sample::{CARDS_PER_NODE, Sample};
use crate::model::hostlist;

/// What [`samples`] needs of each job.
pub const JOBS: &str = "SELECT job_id_raw, replace(node_list, ',', ' '), to_unixtime(start_time), elapsed_seconds,
    alloc_cpus / alloc_nodes, round(100 * coalesce(cpu_efficiency, 0.8)),
    coalesce(peak_mem_bytes, alloc_mem_bytes / 2) / alloc_nodes / 1048576, alloc_gpus
    FROM jobs WHERE held_until > now() - INTERVAL '3 days' LIMIT 2000";
const EVERY: usize = 120;

/// The files of jobs' samples and of cards' samples. Every third job that holds a card leaves it idle.
pub fn samples(jobs: &str, sample: &Sample, seed: u64) -> [String; 2] {
    let (mut rng, mut of_jobs, mut of_cards) = (Rng::with_seed(seed), String::new(), String::new());
    of_jobs += "time,seconds,node,job_id_raw,cpus_busy,memory_used_mib\n";
    of_cards += "time,node,gpu,model,job_id_raw,utilization,memory_used_mib,memory_total_mib\n";
    let (now, mut held) = (sample.period.end.0, HashSet::new());
    for line in jobs.lines().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        let numbers: Vec<f64> = cells.iter().filter_map(|cell| cell.parse().ok()).collect();
        let &[id, start, seconds, cpus, percent, peak_mib, gpus] = numbers.as_slice() else { continue };
        for node in hostlist::expand(cells[1]).unwrap_or_default() {
            let card = id as i64 % CARDS_PER_NODE;
            held.extend((gpus > 0.0 && (start + seconds) as i64 >= now - 1).then(|| (node.clone(), card)));
            for offset in (EVERY as i64..=seconds as i64).step_by(EVERY) {
                let (time, part) = (start as i64 + offset, offset as f64 / seconds);
                let busy = (cpus * percent / 100.0 * (0.93 + 0.1 * rng.f64())).min(cpus);
                let memory = peak_mib * (0.5 + 0.5 * part.sqrt()) * (0.96 + 0.04 * rng.f64());
                let _ = writeln!(of_jobs, "{time},{EVERY},{node},{id},{busy:.2},{memory:.0}");
                if gpus > 0.0 {
                    let (busy, memory) =
                        if id as i64 % 3 == 0 && part > 0.1 { (0, 400) } else { (rng.u32(70..98), 21_000) };
                    let _ = writeln!(of_cards, "{time},{node},{card},A100-40GB,{id},{busy},{memory},40960");
                }
            }
        }
    }
    for node in (1..=sample.gpu_nodes()).map(|number| format!("g{number}")) {
        for card in (0..CARDS_PER_NODE).filter(|card| !held.contains(&(node.clone(), *card))) {
            let _ = writeln!(of_cards, "{now},{node},{card},A100-40GB,,0,0,40960");
        }
    }
    [of_jobs, of_cards]
}
