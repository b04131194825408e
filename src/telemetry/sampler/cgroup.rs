//! The counters of a job's cgroup, in either version, whether Slurm made it or the bundled scheduler.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::model::Bytes;

const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Debug, Default, PartialEq)]
pub struct Usage {
    pub cpu_seconds: Option<f64>,
    /// What cannot be dropped and read again.
    pub memory: Option<Bytes>,
}

/// Of the job that a process is in.
pub fn usage(pid: i32) -> Option<Usage> {
    read(Path::new(MOUNT), &read_to_string(format!("/proc/{pid}/cgroup")).ok()?)
}

/// The job's part of a path such as `slurm/uid_1/job_7/step_0`. From Slurm 26.05 a job's directory has an opaque name,
/// and is known by the steps in it. The outermost counts, since a job may make cgroups of its own.
fn job_in(path: &Path) -> Option<&Path> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    // `systemd-run` has the same prefix as the bundled scheduler.
    let is_unit = |name: &str| name.ends_with(".scope") || name.ends_with(".service");
    let jobs = path.ancestors().filter_map(|path| match name(path) {
        name if name.starts_with("job_") || name.starts_with("run-") && !is_unit(&name) => Some(path),
        name if name.starts_with("step_") => path.parent(),
        _ => None,
    });
    jobs.last()
}

/// `membership` has lines like `0::/system.slice/slurmstepd.scope/job_7/step_0` or `4:cpu,cpuacct:/slurm/uid_1/job_7`.
fn read(mount: &Path, membership: &str) -> Option<Usage> {
    let directory = |controller: &str| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let job = job_in(Path::new(path)).filter(|_| controllers.split(',').any(|name| name == controller))?;
            // Beside version 1, version 2 is mounted apart. Controllers that share a mount each have a link to it.
            let beside = Some(mount.join("unified")).filter(|unified| controller.is_empty() && unified.exists());
            Some(beside.unwrap_or_else(|| mount.join(controller)).join(job))
        })
    };
    let sum = |file: PathBuf, names: &[&str]| {
        let text = read_to_string(file).ok()?;
        let values = text.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| names.contains(name));
        values.filter_map(|(_, value)| value.parse::<i64>().ok()).reduce(i64::saturating_add)
    };
    let nanos = || read_to_string(directory("cpuacct")?.join("cpuacct.usage")).ok()?.trim().parse::<f64>().ok();
    let micros = directory("").and_then(|job| sum(job.join("cpu.stat"), &["usage_usec"]));
    let memory = directory("").and_then(|job| sum(job.join("memory.stat"), &["anon", "shmem"]));
    let memory = memory.or_else(|| sum(directory("memory")?.join("memory.stat"), &["total_rss", "total_shmem"]));
    let usage = Usage {
        cpu_seconds: micros.map(|micros| micros as f64 / 1e6).or_else(|| Some(nanos()? / 1e9)),
        memory: memory.map(Bytes),
    };
    (usage != Usage::default()).then_some(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_the_whole_jobs_counters_without_its_page_cache() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("system.slice/slurmstepd.scope/job_7/cpu.stat", "usage_usec 2500000\nuser_usec 2000000\n"),
            ("system.slice/slurmstepd.scope/job_7/memory.stat", "anon 1000\nfile 90000\nshmem 24\nanon_thp 7\n"),
            ("cpuacct/slurm/uid_1/job_8/cpuacct.usage", "4000000000\n"),
            ("memory/slurm/uid_1/job_8/memory.stat", "rss 1\ntotal_cache 90000\ntotal_rss 2000\ntotal_shmem 48\n"),
        ] {
            std::fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(mount.path().join(file), text).unwrap();
        }
        let usage = |cpu, memory| Some(Usage { cpu_seconds: Some(cpu), memory: Some(Bytes(memory)) });
        assert_eq!(
            read(mount.path(), "0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0\n"),
            usage(2.5, 1024)
        );
        let first_version = "5:memory:/slurm/uid_1/job_8/step_batch\n4:cpuacct,cpu:/slurm/uid_1/job_8/step_batch/task_0\n0::/init.scope\n";
        assert_eq!(read(mount.path(), first_version), usage(4.0, 2048));
        assert_eq!(read(mount.path(), "0::/user.slice/session-3.scope\n"), None);
    }

    #[test]
    fn a_jobs_directory_is_found_in_each_layout() {
        for (path, job) in [
            ("system.slice/slurmstepd.scope/s2B5MBGW8W5E00/step_0/user/task_0", Some("s2B5MBGW8W5E00")),
            ("system.slice/n1_slurmstepd.scope/job_7/step_batch/user/task_0/job_own", Some("job_7")),
            ("system.slice/run-u12.service/run-1a2b.7.0", Some("run-1a2b.7.0")),
            ("system.slice/run-u12.service", None),
        ] {
            assert_eq!(job_in(Path::new(path)).and_then(Path::file_name), job.map(AsRef::as_ref), "{path}");
        }
    }
}
