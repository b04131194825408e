//! A job's processes, as `/proc` shows them. A supervisor adopts orphans, so nothing can leave its tree.

use std::collections::HashMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The variable by which a run's processes can still be found once their supervisor has been killed.
pub(super) const MARKER: &str = "COREYEAR_RUN";

pub(super) struct Tree {
    /// Every process's children, where the kernel does not list them itself.
    scanned: Option<HashMap<i32, Vec<Pid>>>,
}

fn every_process() -> impl Iterator<Item = procfs::process::Process> {
    procfs::process::all_processes().into_iter().flatten().flatten()
}

impl Tree {
    pub fn read() -> Self {
        let scan = || {
            let mut children: HashMap<i32, Vec<Pid>> = HashMap::new();
            for stat in every_process().filter_map(|process| process.stat().ok()) {
                children.entry(stat.ppid).or_default().push(Pid::from_raw(stat.pid));
            }
            children
        };
        Self { scanned: fs::metadata("/proc/thread-self/children").is_err().then(scan) }
    }

    pub fn children(&self, parent: Pid) -> Vec<Pid> {
        if let Some(scanned) = &self.scanned {
            return scanned.get(&parent.as_raw()).cloned().unwrap_or_default();
        }
        let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
    }

    /// These and all below them, parents first, so that a signalled shell does not go on to its next line.
    pub fn with_descendants(&self, mut found: Vec<Pid>) -> Vec<Pid> {
        let mut next = 0;
        while let Some(&pid) = found.get(next) {
            found.extend(self.children(pid));
            next += 1;
        }
        found
    }

    /// Everything below this process.
    pub fn all(&self) -> Vec<Pid> {
        self.with_descendants(self.children(Pid::this()))
    }

    pub fn signal(&self, roots: Vec<Pid>, signal: Signal) {
        self.with_descendants(roots).into_iter().for_each(|pid| _ = kill(pid, signal));
    }
}

/// The sum of some `Name: N kB` lines.
fn bytes_in(pid: Pid, file: &str, names: &[&str]) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let values = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| names.contains(name));
    values
        .filter_map(|(_, value)| value.split_whitespace().next()?.parse::<i64>().ok())
        .map(|kib| kib << 10)
        .reduce(|a, b| a + b)
}

/// Memory that cannot be dropped and read again. Pages that several processes share count once.
pub(super) fn shared_out_memory(pids: &[Pid]) -> i64 {
    let own = |&pid: &Pid| bytes_in(pid, "smaps_rollup", &["Pss_Anon", "Pss_Shmem"]).or_else(|| resident(pid));
    pids.iter().filter_map(own).sum()
}

fn resident(pid: Pid) -> Option<i64> {
    bytes_in(pid, "status", &["RssAnon", "RssShmem"])
}

/// Sharing pages out is slow for a large process, so it is skipped where it could change little.
pub(super) fn memory(pids: &[Pid]) -> i64 {
    let each: Vec<i64> = pids.iter().filter_map(|pid| resident(*pid)).collect();
    let (sum, largest) = (each.iter().sum::<i64>(), each.iter().copied().max().unwrap_or(0));
    if largest >= sum - sum / 50 { sum } else { shared_out_memory(pids) }
}

/// Kills what is left of a run whose supervisor has died.
pub(super) fn kill_marked(marker: &str) {
    let entry = format!("{MARKER}={marker}");
    let is_marked = |pid: &i32| {
        fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|one| one == entry.as_bytes()))
    };
    for _ in 0..10 {
        let marked: Vec<Pid> =
            every_process().map(|process| process.pid).filter(is_marked).map(Pid::from_raw).collect();
        if marked.is_empty() {
            return;
        }
        Tree::read().signal(marked, Signal::SIGKILL);
    }
}
