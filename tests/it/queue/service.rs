//! A running service on a site of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::TestSite;

/// Two nodes on this machine, with limits in seconds so that tests of them are quick.
const SMALL_CLUSTER: &str = r#"
timezone = "UTC"

[[cluster]]
name = "lab"

[cluster.queue]
pretend_nodes = true
time_step = "00:00:01"
kill_wait = "00:00:02"
# more settings

[[cluster.node]]
names = "n[1-2]"
cpus = 4
memory = "4G"
gpus = { t4 = 2 }

[[cluster.partition]]
name = "main"
nodes = "n[1-2]"
default = true
"#;

/// `bash burn N` uses N seconds of CPU time, by the kernel's count, however busy the machine is.
const BURN: &str = "echo $$ >burner; while read -a stat </proc/$$/stat; ((stat[13] + stat[14] < $1 * 100)); do :; done";

pub fn me() -> String {
    coreyear::site::Caller::this_process().user
}

pub fn small_site(queue_settings: &str) -> TestSite {
    let site = TestSite::new();
    site.edit_settings(|_| SMALL_CLUSTER.replace("# more settings", queue_settings));
    site
}

pub fn preset_site(name: &str) -> TestSite {
    let site = TestSite::init(&format!("--preset {name} --timezone UTC"));
    site.edit_settings(|text| text.replace("pretend_nodes = false", "pretend_nodes = true"));
    site
}

/// Waits for something that must come about.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "{what} never happened");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// A process that has ended and not been reaped counts as gone.
pub fn is_alive(pid: Pid) -> bool {
    procfs::process::Process::new(pid.as_raw()).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A shell line that has our links first in its path.
pub fn shell(site: &TestSite, line: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", line]).current_dir(site.scratch.path()).stdin(Stdio::null()).env_clear();
    let path = format!("{}:/usr/bin:/bin", site.scratch.path().join("bin").display());
    command.env("COREYEAR_DATA", site.data()).env("PATH", path).env("HOME", site.scratch.path());
    command
}

pub struct Service {
    pub site: TestSite,
    pub process: Option<Child>,
}

impl Service {
    pub fn new() -> Self {
        Self::on(small_site(""))
    }

    pub fn on(site: TestSite) -> Self {
        let command = site.command("serve --listen 127.0.0.1:0");
        Self::through(site, command)
    }

    pub fn through(site: TestSite, command: Command) -> Self {
        site.run("links bin");
        site.write("burn", BURN);
        let mut service = Self { site, process: None };
        service.spawn(command);
        service
    }

    pub fn spawn(&mut self, mut command: Command) {
        self.process = Some(command.stderr(File::create(self.path("serve.log")).unwrap()).spawn().unwrap());
        eventually("the service's start", || {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None, "{}", self.read("serve.log"));
            self.read("serve.log").contains("Serving").then_some(())
        });
    }

    pub fn start(&mut self) {
        self.spawn(self.site.command("serve --listen 127.0.0.1:0"));
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().unwrap().id() as i32)
    }

    pub fn stop(&mut self, signal: Signal) -> std::process::ExitStatus {
        kill(self.pid(), signal).unwrap();
        self.process.take().unwrap().wait().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.site.scratch.path().join(name)
    }

    /// Empty if the file is not there.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The file's text, once it has a whole line.
    #[track_caller]
    pub fn written(&self, name: &str) -> String {
        eventually(name, || Some(self.read(name)).filter(|text| text.ends_with('\n'))).trim().to_owned()
    }

    #[track_caller]
    pub fn pid_in(&self, name: &str) -> Pid {
        Pid::from_raw(self.written(name).parse().unwrap())
    }

    pub fn output(&self, line: &str) -> Output {
        shell(&self.site, line).output().unwrap()
    }

    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(output.status.success(), "`{line}` gave {}: {}", output.status, text(&output.stderr));
        text(&output.stdout).trim_end().to_owned()
    }

    /// The errors of a line that must end with `status`.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32) -> String {
        let output = self.output(line);
        assert_eq!(output.status.code(), Some(status), "`{line}`: {}", text(&output.stderr));
        text(&output.stderr)
    }

    /// Submits a bash script, and gives its number.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        self.site.write("job.sh", format!("#!/bin/bash\n{script}\n"));
        self.sh(&format!("sbatch --parsable {options} job.sh"))
    }

    /// A job that runs until the file `open` is made.
    pub fn block(&self, options: &str) -> String {
        let job = self.submit(options, "until [ -e open ]; do sleep 0.05; done");
        self.reaches(&job, "RUNNING");
        job
    }

    #[track_caller]
    pub fn reaches(&self, job: &str, state: &str) {
        eventually(&format!("job {job} becoming {state}"), || {
            let states = self.sh(&format!("squeue -h -r -t all -j {job} -o %T"));
            let over = !["PENDING", "RUNNING", "COMPLETING", state].iter().any(|live| states.contains(live));
            assert!(!over, "job {job} is {states}, not {state}: {}", self.read(&format!("slurm-{job}.out")));
            states.lines().all(|line| line == state).then_some(())
        });
    }

    /// The rows that `sacct` has, with `|` between the fields.
    #[track_caller]
    pub fn sacct(&self, options: &str) -> Vec<String> {
        self.sh(&format!("sacct -n -P {options}")).lines().map(str::to_owned).collect()
    }
}

/// Jobs outlive the service, so they are ended first.
impl Drop for Service {
    fn drop(&mut self) {
        let _ = fs::write(self.path("open"), "");
        if self.process.is_some() {
            self.output("scancel -t PD,R; for _ in $(seq 100); do [ \"$(squeue -h)\" ] || break; sleep 0.1; done");
            self.stop(Signal::SIGKILL);
        }
    }
}
