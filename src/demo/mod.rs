//! `coreyear demo`: builds a sample site in a scratch directory, and walks through it with the ordinary commands.

mod jobs;
mod sample;
mod shell;
mod telemetry;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use self::sample::{Sample, Size};
use self::shell::{Service, Shell};
use crate::app::Client;
use crate::compat::entry::DATA_VARIABLE;
use crate::compat::layout::print;
use crate::model::error::AtPath;
use crate::model::{Error, Result, Seconds, Zone};
use crate::site::Caller;

/// The sample site's member of staff.
const STAFF: &str = "support";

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

fn build(shell: &Shell, sample: &Sample, seed: u64) -> Result<()> {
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
    steps.iter().try_for_each(|line| shell.show(line).map(drop))?;
    let latest = shell.quietly(&format!("sql --output csv \"{}\"", telemetry::JOBS))?;
    let [of_jobs, of_cards] = telemetry::samples(&latest, sample, seed);
    shell.write("job-samples.csv", &of_jobs).and(shell.write("gpu-samples.csv", &of_cards))?;
    shell.edit_settings("staff = []", &format!("staff = [\"{STAFF}\"]"))?;
    shell.show("ingest job-samples.csv gpu-samples.csv").map(drop)
}

fn ask(shell: &Shell, sample: &Sample) -> Result<()> {
    let last_month = Zone::UTC.date(sample.period.end - Seconds::DAY * 30);
    heading("Who used what")?;
    shell.show("usage --by month")?;
    shell.show(&format!("usage --by pi --from {last_month}"))?;
    shell.show("allocations list")?;
    shell.show(&format!("sreport -t hours user top topcount=5 start={last_month} end=now"))?;

    heading("Who asks for more than they need")?;
    shell.show(&format!("efficiency --from {last_month} --top 5"))?;
    let by_unused_memory = "SELECT job_id FROM jobs WHERE state = 'COMPLETED' AND array_task IS NULL \
                            ORDER BY (req_mem_bytes - peak_mem_bytes) * elapsed_seconds DESC NULLS LAST LIMIT 1";
    let worst = shell.quietly(&format!("sql --output csv \"{by_unused_memory}\""))?;
    let job = worst.lines().nth(1).unwrap_or_default();
    shell.show(&format!("sacct -j {job} --format JobID,ReqMem,MaxRSS,Timelimit,Elapsed"))?;
    shell.show(&format!("seff {job}"))?;

    heading("Mail that says what to change")?;
    shell.show("outreach scan")?;
    if let Some(user) =
        shell.quietly("outreach list --output csv")?.lines().nth(1).and_then(|row| row.split(',').nth(1))
    {
        shell.show(&format!("outreach show {user}"))?;
        shell.show(&format!("outreach send {user}"))?;
    }

    heading("What people owe")?;
    let year = sample.year_from(9);
    shell.show(&format!("fees --year {year}"))?;
    shell.edit_settings("# start = \"2026-09-01\"", &format!("start = \"{year}-09-01\"\ndraft_monthly = false"))?;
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

fn run_jobs(shell: &Shell, [heavy, light]: &[String; 2]) -> Result<Service> {
    heading("Real jobs on this machine: past usage decides who goes next")?;
    let user = Caller::this_process().user;
    [heavy, light]
        .iter()
        .try_for_each(|account| shell.quietly(&format!("accounts add {account} --user {user}")).map(drop))?;
    shell.edit_settings("pretend_nodes = false", "pretend_nodes = true")?;
    let service = shell.serve()?;
    print("\n$ coreyear serve &\n")?;

    shell.show(&format!("sbatch -A {heavy} -J blocker -p demo --mem 64M -o /dev/null --wrap 'sleep 3'"))?;
    shell.wait_until("the first job", || shell.quietly("squeue -h -t PD").is_ok_and(|waiting| waiting.is_empty()))?;
    let first = shell.show(&format!("sbatch -A {heavy} -J sent-first job.sh"))?;
    shell.show(&format!("sbatch -A {light} -J sent-second job.sh"))?;
    shell.show("squeue -o '%.8i %.12j %.12a %.9T %.9Q %R'")?;
    shell.show(&format!("why {}", first.split_whitespace().last().unwrap_or_default()))?;
    shell.wait_until("the jobs", || shell.quietly("squeue -h").is_ok_and(|queue| queue.is_empty()))?;
    shell.show("sacct -r demo -S now-1hour -o JobID,JobName%12,Account%12,State,Start,TotalCPU,MaxRSS")?;
    print(format!("\n{heavy} has used the most of its share, so its job was sent first and started last.\n"))
        .map(|_| service)
}

impl Demo {
    pub fn run(self) -> Result<()> {
        if let Some(path) = &self.export {
            return export(&Sample::new(self.size, Zone::UTC, Client::clock()?.now()), path);
        }
        let sample = Sample::new(self.size, Zone::UTC, crate::model::clock::Clock::System.now());
        let shell = Shell { directory: tempfile::Builder::new().prefix("coreyear-demo-").tempdir()?.keep() };
        build(&shell, &sample, self.size.seed)?;
        ask(&shell, &sample)?;
        let mut service = run_jobs(&shell, &fair_share(&shell)?)?;
        let (data, program) = (shell.data(), std::env::current_exe()?);
        let (directory, data, program) = (shell.directory.display(), data.display(), program.display());
        heading("Carry on")?;
        print(format!(
            "\nThe site stays in {directory}, until you delete it. To ask it more:\n\n  \
             export {DATA_VARIABLE}={data}\n  {program} --help\n"
        ))?;
        // The first PI's invoice has been issued, and the second has a draft to approve.
        let (user, pi) = (&sample.people[1].username, &sample.people[sample::GROUP_SIZE].username);
        let people = [("a user", user.as_str()), ("a PI", pi), ("staff", STAFF)];
        if self.no_serve || !io::stdout().is_terminal() {
            let logins: String =
                people.iter().map(|(who, user)| format!("  {program} login --user {user}   # as {who}\n")).collect();
            return print(format!(
                "\nTo open the portal, start the service and make a sign-in link:\n\n  {program} serve &\n{logins}"
            ))
            .map(drop);
        }
        heading("The portal")?;
        for (who, user) in people {
            print(format!("\nAs {who} ({user}):\n  {}", shell.quietly(&format!("login --user {user}"))?))?;
        }
        print("\nEach link works once, within 15 minutes; `login --user NAME` makes another. Ctrl-C ends the demo.\n")?;
        Ok(service.0.wait().map(drop)?)
    }
}
