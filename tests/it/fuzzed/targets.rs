//! What `tests/fuzz` feeds arbitrary bytes to. No input may make one panic, hang or take much memory.

use std::path::{Path, PathBuf};

use coreyear::app::Client;
use coreyear::billing::Month;
use coreyear::ingest::{self, Options};
use coreyear::model::time_spec::{self, Direction};
use coreyear::model::units::parse_micros;
use coreyear::model::weights::Weights;
use coreyear::model::{Bytes, Field, JobId, Money, Record, Seconds, TaskSet, Timestamp, Tres, Zone};
use coreyear::model::{hostlist, jobstats::Jobstats};
use coreyear::scheduler::dependency::Dependency;
use coreyear::site::scheduling::Signal;
use coreyear::site::sheet::{self, Upload};
use coreyear::site::{Settings, Site, accounts, awards, presets, roster, sacctmgr, slurm_conf, workbook};
use coreyear::slurm::queue::Queued;
use indicatif::ProgressBar;

/// Says whether the input was accepted.
pub type Target = fn(&Bench, &[u8]) -> bool;

pub const TARGETS: [(&str, Target); 10] = [
    ("records", |bench, bytes| bench.read(bytes, Options::default()).is_some()),
    ("headless", headless),
    ("stored", stored),
    ("values", values),
    ("slurm_conf", slurm_conf),
    ("settings", |_, bytes| Settings::parse(&text(bytes)).is_ok()),
    ("tables", tables),
    ("workbook", |_, bytes| workbook::to_csv(std::io::Cursor::new(bytes)).is_ok()),
    ("script", script),
    ("commands", commands),
];

const NOW: Timestamp = Timestamp(1_800_000_000);
const JOB: &str = "JobID|User|Account|State|Start|End|AllocTRES\n7_1|ua|chem|COMPLETED|1790000000|1790003600|cpu=2\n";

/// A site with one job and no service, in a zone whose clocks change.
pub struct Bench {
    scratch: tempfile::TempDir,
    site: Site,
    client: Client,
}

impl Bench {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let settings = presets::settings_text("America/Toronto".parse().unwrap(), "[[cluster]]\nname = \"c\"\n");
        let site = Site::create(&scratch.path().join("data"), &settings).unwrap();
        let bench = Self { client: Client::new(site.directory.clone(), None), scratch, site };
        assert!(bench.load(JOB.as_bytes()));
        bench
    }

    fn file(&self, bytes: &[u8]) -> PathBuf {
        let path = self.scratch.path().join("input");
        std::fs::write(&path, bytes).unwrap();
        path
    }

    fn read(&self, bytes: &[u8], options: Options) -> Option<ingest::Loaded> {
        let options = Options { node: Some("n1".to_owned()), now: Some(NOW), ..options };
        ingest::read(&self.site, &[self.file(bytes)], options, &["c".to_owned()], &ProgressBar::hidden()).ok()
    }

    fn load(&self, bytes: &[u8]) -> bool {
        let loaded = self.read(bytes, Options { cluster: Some("c".to_owned()), ..Options::default() });
        let actor = coreyear::db::audit::Actor { user: "fuzz", now: NOW };
        // What was read must be fit to store.
        loaded.map(|loaded| loaded.import.commit(&self.site, actor).unwrap()).is_some()
    }

    fn run<'a>(&self, name: &str, arguments: impl IntoIterator<Item = &'a str>) -> Option<u8> {
        let command = coreyear::compat::commands().find(|command| command.name == name)?;
        (command.run)(&self.client, &Vec::from_iter(arguments.into_iter().map(str::to_owned))).ok()
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The first three lines are `--columns`, `--delimiter` and `--time-format`.
fn headless(bench: &Bench, bytes: &[u8]) -> bool {
    let mut parts = bytes.splitn(4, |byte| *byte == b'\n');
    let [columns, delimiter, time_format] = [(); 3].map(|()| parts.next().map(text).filter(|line| !line.is_empty()));
    let columns = columns.iter().flat_map(|line| line.split(',')).map(str::to_owned).collect();
    let options = Options { columns, delimiter, time_format, ..Options::default() };
    bench.read(parts.next().unwrap_or_default(), options).is_some()
}

/// Slow, but it follows odd values into the store and out again.
fn stored(bench: &Bench, bytes: &[u8]) -> bool {
    let Some(fresh) = bench.read(bytes, Options::default()).map(|_| Bench::new()) else { return false };
    fresh.load(bytes);
    let lines = [
        "sacct -aDnP -S 1971-01-01 -E 2027-01-01 -o ALL",
        "sshare -alnP",
        "sreport -nP cluster utilization start=2000-01-01",
    ];
    for (name, rest) in lines.iter().filter_map(|line| line.split_once(' ')) {
        let status = fresh.run(name, rest.split(' '));
        assert!(status == Some(0) || name != "sacct", "sacct gave {status:?} on records that were accepted");
    }
    true
}

/// What is read must also survive being written and read again.
fn values(bench: &Bench, bytes: &[u8]) -> bool {
    let (text, zone) = (text(bytes), bench.site.settings.timezone);
    let hosts = hostlist::expand(&text);
    if let Some(hosts) = hosts.as_ref().filter(|hosts| hosts.len() < 1_000 && !text.contains(' ')) {
        assert_eq!(hostlist::expand(&hostlist::compress(hosts)).as_ref(), Some(hosts));
    }
    hostlist::first(&text);
    let mut job = Record::default();
    job.set_text(Field::AdminComment, &text);
    let queued = Queued { number: text.clone(), tasks: text.clone(), tres: text.clone(), ..Queued::default() };
    let _ = (queued.id(), queued.tres());
    let time = |direction| time_spec::parse(&text, zone, NOW, direction).map(|time| zone.format(time)).is_some();
    let accepted = [
        hosts.is_some_and(|hosts| hosts.len() > 1),
        Jobstats::of(&job).map(|stats| stats.gpu_utilization()).is_some(),
        time(Direction::Past) | time(Direction::Future),
        time_spec::bounds([("from", Some(&text)), ("to", None)], zone, NOW).is_ok(),
        JobId::parse_with_step(&text)
            .inspect(|(id, _)| assert_eq!(JobId::parse_with_step(&id.to_string()), Some((id.clone(), None))))
            .is_some(),
        TaskSet::parse(&text)
            .filter(|set| set.tasks.len() < 1_000)
            .inspect(|set| assert_eq!(TaskSet::parse(&set.to_string()).as_ref(), Some(set)))
            .is_some(),
        text.parse::<Money>().inspect(|money| assert_eq!(Money::from_cents(money.cents()), *money)).is_ok(),
        text.parse::<Month>().map(|month| month.period(zone)).is_ok(),
        text.parse::<Seconds>().map(|span| span.to_string()).is_ok(),
        text.parse::<Bytes>().map(|size| size.to_string()).is_ok(),
        text.parse::<Tres>().map(|list| list.to_string()).is_ok(),
        text.parse::<Weights>().is_ok(),
        text.parse::<Signal>().is_ok(),
        text.starts_with("America/") && text.parse::<Zone>().is_ok(),
        parse_micros(&text).is_some(),
        sheet::size(&text, 1_024).is_some(),
        sheet::date(&text, None).map(|day| zone.midnight(day)).is_ok(),
        Dependency::read(&text).map(|dependency| dependency.to_string()).is_ok(),
    ];
    accepted.contains(&true)
}

/// As `init` goes: to the settings file, and back.
fn slurm_conf(bench: &Bench, bytes: &[u8]) -> bool {
    // An Include could name any file of this machine.
    if text(bytes).to_lowercase().contains("include") {
        return false;
    }
    let Ok(cluster) = slurm_conf::read(&bench.file(bytes)) else { return false };
    coreyear::site::hardware::capacity(&cluster.nodes);
    Settings::parse(&presets::settings_text(Zone::UTC, &presets::cluster_text(&cluster).unwrap())).is_ok()
}

fn tables(bench: &Bench, bytes: &[u8]) -> bool {
    let upload = Upload::new("input", text(bytes));
    let defaults = awards::Defaults { cluster: &|| Ok("c".to_owned()), first_month: 4, date_order: None };
    roster::read(&upload, &bench.site.settings.fees, None).is_ok()
        | awards::read(&upload, &defaults).is_ok()
        | sacctmgr::parse(&upload.text, "input").and_then(|export| accounts::check_tree(&export.associations)).is_ok()
        | ingest::file_ages::read(&bench.file(bytes), NOW, Seconds::DAY).is_ok()
}

/// A script that is read well ends in an error, since no service is there to take it.
fn script(bench: &Bench, bytes: &[u8]) -> bool {
    bench.run("sbatch", Path::to_str(&bench.file(bytes))).is_none()
}

/// A command and its arguments, one to a line. Those that would run a program or open a file are left out.
fn commands(bench: &Bench, bytes: &[u8]) -> bool {
    let known = ["sacct", "sshare", "sreport", "seff", "squeue", "sinfo", "sprio", "scancel", "scontrol", "sacctmgr"];
    let text = text(bytes);
    let mut words = text.lines();
    words.next().filter(|name| known.contains(name)).and_then(|name| bench.run(name, words)) == Some(0)
}
