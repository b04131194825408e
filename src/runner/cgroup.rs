//! Confinement by cgroup v2, where the service has been given a cgroup of its own.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

/// The service, its launcher and the supervisors, since a cgroup that shares out controllers may hold no process.
const OWN_LEAF: &str = "coreyear";
const CPU_PERIOD_MICROS: i64 = 100_000;

pub(super) struct Delegated {
    base: PathBuf,
    controllers: String,
}

impl Delegated {
    /// A cgroup counts as ours if it can be written to and holds nothing but the service and this launcher.
    pub fn find() -> Option<Self> {
        let myself = procfs::process::Process::myself().ok()?;
        let own = myself.cgroups().ok()?.0.into_iter().find(|cgroup| cgroup.hierarchy == 0)?.pathname;
        let mount = myself.mountinfo().ok()?.into_iter().find(|mount| mount.fs_type == "cgroup2")?;
        let own = mount.mount_point.join(Path::new(&own).strip_prefix(&mount.root).ok()?);
        // Before version 254, systemd starts us in the unit's own cgroup, and could not again once that shares out
        // controllers.
        let may_share = own.extension().is_none_or(|kind| kind != "service");
        let base = if own.ends_with(OWN_LEAF) { own.parent()?.to_owned() } else { own };
        let ours = [getppid(), Pid::this()].map(|pid| pid.to_string());
        let strangers =
            fs::read_to_string(base.join("cgroup.procs")).ok()?.lines().any(|pid| !ours.iter().any(|own| own == pid));
        // Only the root of the hierarchy has no type.
        if strangers || !base.join("cgroup.type").exists() {
            return None;
        }
        fs::create_dir_all(base.join(OWN_LEAF)).ok()?;
        ours.iter().try_for_each(|pid| fs::write(base.join(OWN_LEAF).join("cgroup.procs"), pid)).ok()?;
        for controller in ["+memory", "+cpu"].iter().filter(|_| may_share) {
            let _ = fs::write(base.join("cgroup.subtree_control"), controller);
        }
        Some(Self { controllers: fs::read_to_string(base.join("cgroup.subtree_control")).ok()?, base })
    }

    pub fn describe(&self) -> String {
        let memory = if self.controllers.contains("memory") {
            ""
        } else {
            "; it lacks the memory controller, so memory is watched"
        };
        format!("cgroup v2 under {}{memory}", self.base.display())
    }

    pub fn of_run(&self, marker: &str) -> Cgroup {
        Cgroup(self.base.join(format!("run-{marker}")))
    }
}

pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    /// Sets the limits whose controllers are there.
    pub fn create(&self, cpus: i64, memory_bytes: i64) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        for (file, value) in [
            ("memory.max", memory_bytes.to_string()),
            ("memory.swap.max", "0".to_owned()),
            ("cpu.max", format!("{} {CPU_PERIOD_MICROS}", cpus * CPU_PERIOD_MICROS)),
        ] {
            if self.0.join(file).exists() {
                fs::write(self.0.join(file), value)?;
            }
        }
        Ok(())
    }

    pub fn enter(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), "0")
    }

    fn counter(&self, file: &str, name: &str) -> Option<i64> {
        let text = fs::read_to_string(self.0.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    /// User and system time, of processes that nobody waited for too.
    pub fn cpu_micros(&self) -> Option<(i64, i64)> {
        self.counter("cpu.stat", "user_usec").zip(self.counter("cpu.stat", "system_usec"))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.counter("memory.events", "oom_kill").is_some_and(|kills| kills > 0)
    }

    pub fn kill(&self) {
        // Linux has this file from 5.14.
        if fs::write(self.0.join("cgroup.kill"), "1").is_err() {
            let members = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
            // A process of another namespace shows as 0, which would mean our own group.
            for pid in members.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir(&self.0);
    }
}
