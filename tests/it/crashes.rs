//! Commands killed in the middle of their writes. `strace` sends the signal as a call drawn from a seed begins, so
//! where it lands does not depend on how busy the machine is.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use coreyear::model::samples::{Origin, Point, Reading, Track};
use coreyear::model::{Field, JobNumber, Record, Timestamp};
use coreyear::site::Site;
use coreyear::store::{recent, samples};

use crate::store::{billing_site, jobs, jobs_with_steps, parquet_files};
use crate::support::{BINARY, TestSite, cells, maple};

/// The calls that change what is on disk. One marked `?` is not on every processor.
const WRITES: &str = "write,pwrite64,fsync,ftruncate,?unlink,unlinkat,?rename,?renameat,renameat2";

fn copy_of(site: &TestSite) -> TestSite {
    let copy = TestSite { now: site.now.clone(), ..TestSite::bare() };
    let mut cp = Command::new("cp");
    assert!(cp.arg("-a").arg(site.scratch.path().join(".")).arg(copy.scratch.path()).status().unwrap().success());
    copy
}

fn under_strace(site: &TestSite, line: &str, option: &str) -> ExitStatus {
    let (plain, mut strace) = (site.command(line), Command::new("strace"));
    strace.args(["-f", "-qq", "-o", "calls", &format!("--trace={WRITES}"), option, BINARY]).args(plain.get_args());
    strace.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Calls are counted by thread, so work must not move between threads from run to run.
    strace.env("RAYON_NUM_THREADS", "1").current_dir(site.scratch.path());
    strace.stdout(Stdio::null()).stderr(Stdio::null()).status().expect("strace is installed")
}

/// The command's writes, each as a call and its count, in an order in which rare calls come as often as common ones.
fn shuffled_writes(site: &TestSite, line: &str) -> Vec<(String, usize)> {
    let whole = copy_of(site);
    assert!(under_strace(&whole, line, "--signal=none").success(), "`{line}` under strace");
    let trace = std::fs::read_to_string(whole.scratch.path().join("calls")).unwrap();
    let (mut counts, mut by_call) = (BTreeMap::new(), BTreeMap::<&str, BTreeSet<usize>>::new());
    for (head, arguments) in trace.lines().filter(|line| !line.contains("<...")).filter_map(|line| line.split_once('('))
    {
        let count = *counts.entry(head).and_modify(|count| *count += 1).or_insert(1);
        // Neither what is printed nor SQLite's shared memory lasts.
        let is_printed = arguments.starts_with("1, ") || arguments.starts_with("2, ");
        if !(is_printed || arguments.contains(r#""\0", 1,"#) || arguments.contains("-shm")) {
            by_call.entry(head.rsplit(' ').next().unwrap()).or_default().insert(count);
        }
    }
    let (mut rng, mut writes) = (fastrand::Rng::with_seed(5), Vec::new());
    for (call, counts) in by_call {
        let mut counts = Vec::from_iter(counts);
        rng.shuffle(&mut counts);
        writes.extend(counts.into_iter().enumerate().map(|(turn, count)| (turn, call.to_owned(), count)));
    }
    writes.sort();
    writes.into_iter().map(|(_, call, count)| (call, count)).collect()
}

/// Kills `line` at up to that many of its writes, each time on a fresh copy. Gives what `look` made of each.
fn kill<T: Ord>(site: &TestSite, line: &str, times: usize, look: impl Fn(&TestSite) -> T) -> BTreeSet<T> {
    let killed = shuffled_writes(site, line).into_iter().filter_map(|(call, count)| {
        let copy = copy_of(site);
        let status = under_strace(&copy, line, &format!("--inject={call}:signal=KILL:when={count}"));
        println!("`{line}` at {call} {count}: {status}");
        // A run whose threads share out the writes otherwise may never make this one.
        assert!(status.success() || status.signal() == Some(libc::SIGKILL));
        (!status.success()).then(|| look(&copy))
    });
    let seen: Vec<T> = killed.take(times).collect();
    assert!(seen.len() >= times / 2, "`{line}` was killed only {} times", seen.len());
    seen.into_iter().collect()
}

/// The number of jobs, by a `check` that must pass, and their CPU-hours.
fn totals(site: &TestSite) -> (i64, i64) {
    (jobs(site), site.cpu_hours() as i64)
}

/// 100 jobs of two CPU-hours, and a file that doubles the last 50 of them and brings 150 more like those.
fn before_an_import() -> TestSite {
    let site = TestSite::new();
    site.load(jobs_with_steps(1..=100));
    site.write("more", jobs_with_steps(51..=250).replace("09:00:00|01:", "10:00:00|02:"));
    assert_eq!(totals(&site), BEFORE);
    site
}

const BEFORE: (i64, i64) = (100, 100 * 2);
const AFTER: (i64, i64) = (250, 50 * 2 + 200 * 4);

#[test]
#[ignore = "needs strace"]
fn a_killed_import_is_all_or_nothing_and_can_be_run_again() {
    let seen = kill(&before_an_import(), "ingest more", 40, |site| {
        let left = totals(site);
        site.run("ingest more");
        assert_eq!(totals(site), AFTER);
        // The part, and the rows that it replaced.
        assert_eq!(parquet_files(site), 2);
        left
    });
    assert_eq!(seen, [BEFORE, AFTER].into());
}

#[test]
#[ignore = "needs strace"]
fn a_killed_undo_is_all_or_nothing() {
    let site = before_an_import();
    site.run("ingest more");
    let seen = kill(&site, "imports undo 2", 25, |site| {
        let left = totals(site);
        assert_eq!(site.output("imports undo 2").status.success(), left == AFTER);
        assert_eq!(totals(site), BEFORE);
        left
    });
    assert_eq!(seen, [BEFORE, AFTER].into());
}

fn rows_in(site: &TestSite, table: &str) -> i64 {
    let db = Site::open(&site.data()).unwrap().db().unwrap();
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
#[ignore = "needs strace"]
fn a_killed_flush_loses_and_doubles_no_recent_job() {
    let test = before_an_import();
    let site = Site::open(&test.data()).unwrap();
    let three_cpu_hours = |number| {
        let mut row = Record::default();
        row.set_text(Field::Cluster, &site.settings.clusters[0].name);
        row.set_job_id(&JobNumber(number).into());
        row.set_text(Field::State, "COMPLETED");
        let numbers = [(Field::Start, 7_200), (Field::End, 10_800), (Field::Elapsed, 3_600), (Field::AllocCpus, 3)];
        numbers.into_iter().for_each(|(field, number)| row.set_number(field, number));
        row
    };
    recent::append(&site.db().unwrap(), &Vec::from_iter((101..=120).map(three_cpu_hours))).unwrap();
    let waiting = kill(&test, "files", 30, |site| {
        let (waiting, hours) = (rows_in(site, "recent"), 100 * 2 + 20 * 3);
        assert_eq!(totals(site), (120 - waiting, hours));
        site.run("files");
        assert_eq!(totals(site), (120, hours));
        waiting
    });
    assert_eq!(waiting, [0, 20].into());
}

#[test]
#[ignore = "needs strace"]
fn killed_compaction_of_samples_keeps_their_sum() {
    let mut test = TestSite::new();
    let site = Site::open(&test.data()).unwrap();
    // In the nth minute of a day, n CPUs are busy.
    let sample = |day: i64, minutes: std::ops::RangeInclusive<i64>| {
        let point =
            |minute| Point { busy: Reading::of(minute as f64), ..Point::at(Timestamp(day * 86_400 + minute * 60), 60) };
        let origin = Origin { node: "c1".to_owned(), ..Origin::default() };
        let track = Track { origin, points: minutes.map(point).collect() };
        samples::append(&site.db().unwrap(), &site.settings.clusters[0].name, &[track]).unwrap();
    };
    sample(1, 1..=20);
    sample(100, 1..=10);
    test.now = Some("1970-01-02T12:00:00Z".to_owned());
    test.run("telemetry tidy");
    sample(100, 11..=20);
    // The waiting samples are to be written, their day's two files joined, and the old day thinned to two points.
    test.now = Some("1970-04-20T00:00:00Z".to_owned());
    let stages = kill(&test, "telemetry tidy", 30, |site| {
        let files = site.json("check")[0]["files"].as_i64().unwrap();
        let row = site.sql("SELECT count(*), round(sum(cpus_busy * seconds) / 60) FROM node_samples").remove(0);
        assert!(["40,420", "22,420"].contains(&row.as_str()), "{row}");
        (row, files, rows_in(site, "recent_samples"))
    });
    assert!(stages.len() > 2, "no kill fell between two of those: {stages:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_killed_upgrade_is_taken_up_again() {
    let fresh = TestSite::maple();
    fresh.run(&format!("ingest {}", maple("all.psv.gz")));
    let all = "sacct -a -D -P -S 2000-01-01 -o JobID,State,Start,End,AllocTRES,TotalCPU,MaxRSS";
    let seen = kill(&crate::upgrade::of_format_1(), "check", 25, |site| (jobs(site), site.run(all)));
    assert_eq!(seen, [(71, fresh.run(all))].into());
}

const PIS: usize = 4;
const KILLS_FOR_EACH_STEP: usize = 25;

#[test]
#[ignore = "needs strace"]
fn a_killed_billing_run_loses_and_doubles_no_invoice_or_message() {
    let site = billing_site(PIS);
    let approve = format!("invoice approve {} --on-paper signed", each_pi(|pi| format!("DRAFT-{pi}")).join(" "));
    for (line, name, status) in [
        ("invoice draft --month 2025-03", "DRAFT-", "draft"),
        (&approve, "DRAFT-", "approved"),
        ("invoice issue", "INV-00000", "issued"),
    ] {
        let list = |site: &TestSite| cells(site, "invoice list", "invoice pi status total");
        let before = list(&site);
        let after = each_pi(|pi| format!("{name}{pi} p{pi} {status} {}.00", pi * 5));
        let seen = kill(&site, line, KILLS_FOR_EACH_STEP, |site| {
            let left = list(site);
            if left != after {
                site.run(line);
                assert_eq!(list(site), after);
            }
            site.run("check");
            (left, rows_in(site, "outbox"))
        });
        site.run(line);
        let letters = if status == "issued" { PIS as i64 } else { 0 };
        assert_eq!(seen, [(before, letters), (after, letters)].into());
    }
    let parked = kill(&site, "outbox deliver", 2 * KILLS_FOR_EACH_STEP, |site| {
        site.output("outbox deliver");
        let (letters, rows) = (recipients(site), cells(site, "outbox list", "user status"));
        // One that was being handed over may or may not have gone, and is parked for staff.
        for pi in each_pi(|pi| format!("p{pi}")) {
            let copies = letters.iter().filter(|to| to.contains(&format!("{pi}@"))).count();
            let has = |status| rows.contains(&format!("{pi} {status}"));
            assert!(has("sent") && copies == 1 || has("parked") && copies <= 1, "{rows:?} {letters:?}");
        }
        rows.iter().filter(|row| row.ends_with("parked")).count()
    });
    assert_eq!(parked, [0, 1].into());
}

fn each_pi(text: impl Fn(usize) -> String) -> Vec<String> {
    (1..=PIS).map(text).collect()
}

/// The `To:` line of each letter that was written.
fn recipients(site: &TestSite) -> Vec<String> {
    let files = site.data().join("mail").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let letters = files.filter(|path| path.extension().is_some_and(|end| end == "eml"));
    let to = |path| std::fs::read_to_string(path).unwrap().lines().filter(|line| line.starts_with("To:")).collect();
    letters.map(to).collect()
}
