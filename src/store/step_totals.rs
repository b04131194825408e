//! What a job used, from its steps, or else from its Jobstats summary.

use super::derive::positive;
use crate::model::jobstats::Jobstats;
use crate::model::units::{MICROS, Unit, digits, parse_scaled};
use crate::model::{Field, Record, tres};

#[derive(Default)]
pub struct StepTotals {
    cpu_micros: i64,
    peak_memory: i64,
    most_tasks: i64,
    /// When each step began or ended, with the change that made to the memory of its hungriest node.
    changes: Vec<(i64, i64)>,
    /// The most that a step without times needed on one node.
    undated: i64,
    /// Slurm keeps each task's peak of `gres/gpuutil`, so the sum is as much as the cards can have been used.
    gpu_percent: Option<i64>,
}

impl StepTotals {
    pub fn clear(&mut self) {
        self.changes.clear();
        *self = Self { changes: std::mem::take(&mut self.changes), ..Self::default() };
    }

    pub fn add(&mut self, step: &Record) {
        self.cpu_micros = self.cpu_micros.saturating_add(cpu_micros(step));
        let entry = |field, wanted: &str| {
            tres::entries(step.text(field)?).find_map(|(name, value)| (name == wanted).then_some(value))
        };
        let [tasks, nodes] = [Field::Tasks, Field::NodeCount].map(|field| positive(step.number(field)).unwrap_or(1));
        if step.text(Field::Step) != Some("extern") {
            self.most_tasks = self.most_tasks.max(tasks);
        }
        let by_largest_task = |tasks: i64| step.number(Field::MaxRss)?.checked_mul(tasks);
        let summed = entry(Field::UsageInTot, tres::MEM).and_then(|size| parse_scaled(size, Unit::Plain));
        let peak = summed.or_else(|| by_largest_task(tasks)).unwrap_or(0).max(0);
        self.peak_memory = self.peak_memory.max(peak);
        let on_one_node = by_largest_task((tasks - 1) / nodes + 1).map_or(peak / nodes, |most| most.clamp(0, peak));
        match (step.number(Field::Start), step.number(Field::End)) {
            _ if step.number(Field::NodeCount).is_none() && tasks > 1 => {}
            (Some(start), Some(end)) if start < end => self.changes.extend([(start, on_one_node), (end, -on_one_node)]),
            _ => self.undated = self.undated.max(on_one_node),
        }
        let gpu_use = |field, tasks: i64| {
            step.text(field).filter(|list| list.contains("gpuutil"))?;
            digits(entry(field, "gres/gpuutil")?)?.checked_mul(tasks)
        };
        let percent = gpu_use(Field::UsageInTot, 1)
            .or_else(|| gpu_use(Field::UsageInAve, tasks))
            .or_else(|| gpu_use(Field::UsageInMax, tasks));
        // The extern step only sleeps, so its zero says nothing of the job.
        if let Some(percent) = percent.filter(|percent| *percent > 0 || step.text(Field::Step) != Some("extern")) {
            self.gpu_percent = Some(self.gpu_percent.unwrap_or(0).saturating_add(percent));
        }
    }

    fn most_on_one_node(&mut self) -> i64 {
        self.changes.sort_unstable();
        let held = self.changes.iter().scan(0_i64, |held, (_, change)| {
            *held = held.saturating_add(*change);
            Some(*held)
        });
        held.fold(self.undated, i64::max)
    }

    /// Slurm prints zero where it measured nothing, so zero is unknown.
    pub fn apply(&mut self, job: &mut Record) {
        let stats = Jobstats::of(job);
        let from_stats = |of, scale: i64| Some((stats.as_ref()?.sum(of)? * scale as f64) as i64);
        let cpu = positive(Some(cpu_micros(job).max(self.cpu_micros)));
        job.put_number(Field::CpuUsed, cpu.or_else(|| positive(from_stats(|node| node.total_time, MICROS))));
        let peak = positive(Some(self.peak_memory)).or(positive(job.number(Field::MaxRss)));
        let peak = peak.or_else(|| positive(from_stats(|node| node.used_memory, 1)));
        job.put_number(Field::PeakMem, peak);
        job.put_number(Field::MostTasks, Some(self.most_tasks).filter(|tasks| *tasks > 1));
        let needed = self.most_on_one_node().saturating_mul(job.number(Field::Nodes).unwrap_or(1));
        job.put_number(
            Field::NeededMem,
            Some(needed).filter(|needed| peak.is_some_and(|peak| needed - peak > peak / 20)),
        );
        let by_jobstats =
            stats.and_then(|stats| stats.gpu_utilization()).map(|percent| (percent * 10.0).round() as i64);
        let Some(cards) = positive(job.number(Field::Gpus)) else { return job.put_number(Field::GpuBusy, by_jobstats) };
        if self.gpu_percent.is_none() {
            // Some exports give the usage on the job's own row.
            self.add(job);
        }
        let by_slurm = self.gpu_percent.filter(|_| !has_mig_slice(job)).map(|percent| (percent / cards).min(100) * 10);
        job.put_number(Field::GpuBusy, by_jobstats.or(by_slurm));
    }
}

/// Their use cannot be measured. They have names like `a100_3g.20gb`.
fn has_mig_slice(job: &Record) -> bool {
    job.text(Field::GpuModels).is_some_and(|models| models.contains("g.") && models.contains("gb"))
}

fn cpu_micros(row: &Record) -> i64 {
    let part = |field| row.number(field).unwrap_or(0);
    row.number(Field::TotalCpu).unwrap_or(part(Field::UserCpu).saturating_add(part(Field::SystemCpu)))
}
