//! `coreyear demo`: builds a sample site in a scratch directory, and walks through it with the ordinary commands.

mod sample;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::sample::{Sample, Size};
use crate::app::Client;
use crate::compat::entry::DATA_VARIABLE;
use crate::compat::layout::print;
use crate::model::error::AtPath;
use crate::model::{Error, Result, Seconds, Zone};
use crate::site::Caller;

const PATIENCE: Duration = Duration::from_secs(60);

/// One CPU of this machine, so that jobs have to take turns.
const DEMO_PARTITION: &str = "NodeName=here CPUs=1 RealMemory=512\nPartitionName=demo Nodes=here\n";

const JOB_SCRIPT: &str = "#!/bin/sh
#SBATCH --partition=demo --mem=64M --time=1 --output=/dev/null
i=0
while [ $i -lt 100000 ]; do i=$((i + 1)); done
sleep 1
";

#[derive(clap::Args)]
pub struct Demo {
    /// Finish with the walk-through, and leave nothing running
    #[arg(long)]
    no_serve: bool,
    /// Only write the sample's job records, as `sacct -P` prints them; - is standard output
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    #[command(flatten)]
    size: Size,
}

/// Runs this program as a user would, in the scratch directory.
struct Shell {
    directory: PathBuf,
}

impl Shell {
    fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(shlex::split(line).unwrap_or_default())
            .current_dir(&self.directory)
            .env(DATA_VARIABLE, self.data());
        command.env_remove("COREYEAR_NOW").stdin(Stdio::null());
        Ok(command)
    }

    fn quietly(&self, line: &str) -> Result<String> {
        let output = self.command(line)?.output()?;
        let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        if output.status.success() {
            Ok(out + &errors)
        } else {
            Err(Error::Worded(format!("`coreyear {line}` failed: {errors}")))
        }
    }

    fn show(&self, line: &str) -> Result<String> {
        let output = self.quietly(line)?;
        print(format!("\n$ coreyear {line}\n{output}")).map(|_| output)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.directory.join(name), text).at_path(name)
    }

    fn edit_settings(&self, old: &str, new: &str) -> Result<()> {
        let path = self.data().join(crate::site::directory::SETTINGS_FILE);
        fs::write(&path, fs::read_to_string(&path).at_path(&path)?.replace(old, new)).at_path(&path)
    }

    fn wait_until(&self, what: &str, holds: impl Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds() {
            if began.elapsed() > PATIENCE {
                return Err(Error::Worded(format!(
                    "gave up waiting for {what}; see {}",
                    self.directory.join("serve.log").display()
                )));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

/// Stops the service however the walk-through ends.
struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}

fn heading(text: &str) -> Result<()> {
    print(format!("\n\n== {text}\n")).map(drop)
}

fn export(sample: &Sample, path: &Path) -> Result<()> {
    let out: Box<dyn Write> = if path == Path::new("-") {
        Box::new(io::stdout().lock())
    } else {
        Box::new(File::create(path).at_path(path)?)
    };
    let mut out = BufWriter::with_capacity(1 << 16, out);
    Ok(sample.write_jobs(&mut out).and_then(|()| out.flush())?)
}

fn build(shell: &Shell, sample: &Sample) -> Result<()> {
    heading("A made-up site, from the files that a real one would export")?;
    let files = [
        ("slurm.conf", sample.slurm_conf() + DEMO_PARTITION),
        ("accounts.cfg", sample.account_tree()),
        ("roster.csv", sample.roster()),
        ("awards.csv", sample.awards()),
        ("job.sh", JOB_SCRIPT.to_owned()),
    ];
    files.iter().try_for_each(|(name, text)| shell.write(name, text))?;
    export(sample, &shell.directory.join("jobs.psv"))?;
    let steps = [
        "init --slurm-conf slurm.conf --timezone UTC",
        "accounts import accounts.cfg",
        "members import roster.csv",
        "allocations import awards.csv",
        "ingest jobs.psv",
    ];
    steps.iter().try_for_each(|line| shell.show(line).map(drop))
}

fn ask(shell: &Shell, sample: &Sample) -> Result<()> {
    let last_month = Zone::UTC.date(sample.period.end - Seconds::DAY * 30);
    heading("Who used what")?;
    shell.show("usage --by month")?;
    shell.show(&format!("usage --by pi --from {last_month}"))?;
    shell.show("allocations list")?;
    shell.show(&format!("sreport -t hours user top topcount=5 start={last_month} end=now"))?;

    heading("Who asks for more than they need")?;
    shell.show("sql 'SELECT user_name, count(*) AS runs, avg(cpu_efficiency) AS cpu, avg(mem_efficiency) AS memory FROM jobs GROUP BY 1 ORDER BY memory LIMIT 5'")?;
    let worst = shell.quietly("sql --output csv \"SELECT job_id FROM jobs WHERE state = 'COMPLETED' AND array_task IS NULL ORDER BY (req_mem_bytes - peak_mem_bytes) * elapsed_seconds DESC NULLS LAST LIMIT 1\"")?;
    let job = worst.lines().nth(1).unwrap_or_default();
    shell.show(&format!("sacct -j {job} --format JobID,ReqMem,MaxRSS,Timelimit,Elapsed"))?;
    shell.show(&format!("seff {job}"))?;

    heading("What people owe")?;
    let year = sample.year_from(9);
    shell.show(&format!("fees --year {year}"))?;
    shell.edit_settings("# start = \"2026-09-01\"", &format!("start = \"{year}-09-01\""))?;
    ["invoice draft", "invoice approve DRAFT-1 --on-paper 'signed form'", "invoice issue", "invoice export INV-000001"]
        .iter()
        .try_for_each(|line| shell.show(line).map(drop))
}

/// Shows fair-share, and gives the accounts that have used the most and the least of their shares.
fn fair_share(shell: &Shell) -> Result<[String; 2]> {
    heading("Fair-share")?;
    shell.show("sshare -o Account,RawShares,NormShares,RawUsage,EffectvUsage,LevelFS")?;
    let table = shell.quietly("sshare -anPU -o FairShare,Account,User")?;
    let mut places: Vec<Vec<&str>> =
        table.lines().map(|line| line.split('|').collect()).filter(|cells: &Vec<_>| cells.len() == 3).collect();
    places.sort();
    let [last, .., first] = places.as_slice() else {
        return Err(Error::Worded("the sample has too few users".to_owned()));
    };
    shell.show(&format!("fairshare {}", last[2]))?;
    Ok([last[1].to_owned(), first[1].to_owned()])
}

fn run_jobs(shell: &Shell, [heavy, light]: &[String; 2]) -> Result<()> {
    heading("Real jobs on this machine: past usage decides who goes next")?;
    let user = Caller::this_process().user;
    [heavy, light]
        .iter()
        .try_for_each(|account| shell.quietly(&format!("accounts add {account} --user {user}")).map(drop))?;
    shell.edit_settings("pretend_nodes = false", "pretend_nodes = true")?;
    let log = File::create(shell.directory.join("serve.log"))?;
    let _service = Service(shell.command("serve --listen 127.0.0.1:0")?.stdout(Stdio::null()).stderr(log).spawn()?);
    print("\n$ coreyear serve &\n")?;
    shell.wait_until("the service", || shell.quietly("squeue").is_ok())?;

    shell.show(&format!("sbatch -A {heavy} -J blocker -p demo --mem 64M -o /dev/null --wrap 'sleep 3'"))?;
    shell.wait_until("the first job", || shell.quietly("squeue -h -t PD").is_ok_and(|waiting| waiting.is_empty()))?;
    shell.show(&format!("sbatch -A {heavy} -J sent-first job.sh"))?;
    shell.show(&format!("sbatch -A {light} -J sent-second job.sh"))?;
    shell.show("squeue -o '%.8i %.12j %.12a %.9T %.9Q %R'")?;
    shell.wait_until("the jobs", || shell.quietly("squeue -h").is_ok_and(|queue| queue.is_empty()))?;
    shell.show("sacct -r demo -S now-1hour -o JobID,JobName%12,Account%12,State,Start,TotalCPU,MaxRSS")?;
    print(format!("\n{heavy} has used the most of its share, so its job was sent first and started last.\n")).map(drop)
}

impl Demo {
    pub fn run(self) -> Result<()> {
        if let Some(path) = &self.export {
            return export(&Sample::new(self.size, Zone::UTC, Client::clock()?.now()), path);
        }
        let sample = Sample::new(self.size, Zone::UTC, crate::model::clock::Clock::System.now());
        let shell = Shell { directory: tempfile::Builder::new().prefix("coreyear-demo-").tempdir()?.keep() };
        build(&shell, &sample)?;
        ask(&shell, &sample)?;
        run_jobs(&shell, &fair_share(&shell)?)?;
        heading("Carry on")?;
        let (data, program) = (shell.data(), std::env::current_exe()?);
        print(format!(
            "\nThe site stays in {}, until you delete it. To ask it more:\n\n  export {DATA_VARIABLE}={}\n  {} --help\n",
            shell.directory.display(),
            data.display(),
            program.display()
        ))?;
        print(if self.no_serve {
            String::new()
        } else {
            format!("  {} serve &   # to run more jobs, with sbatch -p demo\n", program.display())
        })
        .map(drop)
    }
}
