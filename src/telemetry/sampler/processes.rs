//! Every process, and which job each belongs to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;

use crate::model::Bytes;

/// Below this are the system's accounts, and from 60000 its dynamic ones and `nobody`.
const FIRST_PERSON: u32 = 1_000;
const SYSTEM_RANGE: std::ops::RangeInclusive<u32> = 60_000..=65_535;

/// What the bundled scheduler's supervisor of a job calls itself. The kernel keeps 15 bytes.
pub fn supervisor_name(site: u16, job: i64) -> String {
    format!("cy{site:04x}.{job:x}")
}

#[derive(Clone)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub started: u64,
    pub seconds: f64,
    /// With the children that it has waited for.
    pub seconds_with_children: f64,
    pub resident: Bytes,
    /// Whether it is the job's supervisor.
    pub is_root: bool,
}

pub struct Processes(Vec<Process>);

/// By raw id. Parents come before their children.
pub type Jobs = BTreeMap<i64, Vec<Process>>;

fn owner(pid: i32) -> Option<u32> {
    // The directory of a process that has changed its user belongs to root, so that is not believed.
    let of_directory = std::fs::metadata(format!("/proc/{pid}")).ok()?.uid();
    if of_directory != 0 {
        Some(of_directory)
    } else {
        Some(procfs::process::Process::new(pid).ok()?.status().ok()?.ruid)
    }
}

/// The job and the step of a slurmstepd, whose title is like `slurmstepd: [123.batch]`.
pub fn slurm_step(pid: i32) -> Option<(i64, String)> {
    let title = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    let (job, step) = title.split_once('[')?.1.split_once('.')?;
    Some((job.parse().ok()?, step.split([']', ' ']).next()?.to_owned()))
}

impl Processes {
    pub fn read() -> Self {
        let (ticks, page) = (procfs::ticks_per_second() as f64, procfs::page_size());
        let stats =
            procfs::process::all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok());
        let process = |stat: procfs::process::Stat| Process {
            pid: stat.pid,
            parent: stat.ppid,
            started: stat.starttime,
            seconds: (stat.utime + stat.stime) as f64 / ticks,
            seconds_with_children: ((stat.utime + stat.stime) as f64 + (stat.cutime + stat.cstime) as f64) / ticks,
            resident: Bytes((stat.rss * page) as i64),
            name: stat.comm,
            is_root: false,
        };
        Self(stats.map(process).collect())
    }

    /// A user can give a process any name, so a supervisor must also be root's, or our own user's.
    pub fn jobs(&self, site: Option<u16>) -> Jobs {
        let prefix = site.map(|site| supervisor_name(site, 0).trim_end_matches('0').to_owned());
        let id_of = |process: &Process| match &prefix {
            Some(prefix) => i64::from_str_radix(process.name.strip_prefix(prefix)?, 16).ok(),
            None if process.name == "slurmstepd" => Some(slurm_step(process.pid)?.0),
            None => None,
        };
        let is_trusted = |process: &Process| {
            owner(process.pid).is_some_and(|uid| uid == 0 || uid == nix::unistd::geteuid().as_raw())
        };
        let mut children = HashMap::<i32, Vec<&Process>>::new();
        self.0.iter().for_each(|process| children.entry(process.parent).or_default().push(process));
        let roots: HashMap<i32, i64> = self
            .0
            .iter()
            .filter_map(|process| Some((process.pid, id_of(process).filter(|_| is_trusted(process))?)))
            .collect();
        let mut jobs = Jobs::new();
        for root in self.0.iter().filter(|process| !roots.contains_key(&process.parent)) {
            let Some(id) = roots.get(&root.pid) else { continue };
            let members = jobs.entry(*id).or_default();
            let mut next = members.len();
            members.push(Process { is_root: true, ..root.clone() });
            while let Some(pid) = members.get(next).map(|member| member.pid) {
                members.extend(children.remove(&pid).into_iter().flatten().cloned());
                next += 1;
            }
        }
        jobs
    }

    /// People's processes outside jobs, each with its owner.
    pub fn of_people(&self, jobs: &Jobs) -> impl Iterator<Item = (u32, &Process)> {
        let in_jobs: HashSet<i32> = jobs.values().flatten().map(|member| member.pid).collect();
        let outside = self.0.iter().filter(move |process| process.resident.0 > 0 && !in_jobs.contains(&process.pid));
        outside
            .filter_map(|process| Some((owner(process.pid)?, process)))
            .filter(|(uid, _)| *uid >= FIRST_PERSON && !SYSTEM_RANGE.contains(uid))
    }
}
