//! A write is all or nothing, and mistakes can be taken back.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::{BINARY, HEADER, TestSite, cells, job_row};

fn dump(ids: impl IntoIterator<Item = u32>) -> String {
    ids.into_iter().fold(format!("{HEADER}\n"), |text, id| text + &job_row(id, &format!("job{id}")) + "\n")
}

/// Each job has one step.
pub fn jobs_with_steps(ids: impl IntoIterator<Item = u32>) -> String {
    let rows = ids.into_iter().map(|id| format!("{}\n{}\n", job_row(id, "job"), job_row(format!("{id}.0"), "step")));
    format!("{HEADER}\n{}", rows.collect::<String>())
}

/// In March 2025 the PI `pN` used 4N core-hours at 1.25, and so owes 5N. It is now April.
pub fn billing_site(pis: usize) -> TestSite {
    let mut site = TestSite::new();
    let settings = "timezone = 'UTC'\nmail.domain = 'example.org'\nbilling.start = '2025-03-01'\n\
        billing.rate = [{ per = 'core-hour', price = '1.25' }]\n[[cluster]]\nname = 'lab'\n";
    site.edit_settings(|_| settings.to_owned());
    let times = "2025-03-03T07:00:00|2025-03-03T08:00:00|2025-03-03T09:00:00|01:00:00";
    let rows = (1..=pis).map(|pi| format!("{pi}|a|p{pi}|def-p{pi}|COMPLETED|{times}|{}\n", 4 * pi));
    site.load(format!("{HEADER}\n{}", rows.collect::<String>()));
    site.now = Some("2025-04-02T12:00:00Z".to_owned());
    site
}

pub fn jobs(site: &TestSite) -> i64 {
    site.json("check")[0]["jobs"].as_i64().unwrap()
}

pub fn parquet_files(site: &TestSite) -> usize {
    std::fs::read_dir(site.data().join("store/jobs")).unwrap().count()
}

#[test]
fn a_killed_import_leaves_the_old_state_or_the_new() {
    let site = TestSite::new();
    site.write("large", dump(1..=20_000));
    site.load(dump((1..=20_000).step_by(10)));
    let began = Instant::now();
    let id = site.json("ingest large")[0]["import"].clone();
    let whole_run = began.elapsed();
    site.run(&format!("imports undo {id}"));
    let (mut rng, mut stayed_old) = (fastrand::Rng::with_seed(4), 0);
    for _ in 0..15 {
        let mut import = site.command("ingest large").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole_run.mul_f64(1.1 * rng.f64()));
        import.kill().unwrap();
        import.wait().unwrap();
        let (count, last) = (jobs(&site), site.json("imports list").pop().unwrap());
        assert_eq!(
            (count, site.cpu_hours()),
            if last["undone"].is_null() { (20_000, 40_000.0) } else { (2_000, 4_000.0) }
        );
        if count == 20_000 { drop(site.run(&format!("imports undo {}", last["import"]))) } else { stayed_old += 1 }
    }
    assert!(stayed_old > 0);
    site.run("ingest large");
    assert_eq!((jobs(&site), parquet_files(&site)), (20_000, site.json("files").len()));
}

#[test]
fn a_full_disk_leaves_the_old_state() {
    let site = TestSite::new();
    site.load(dump(1..=10));
    let mut rng = fastrand::Rng::with_seed(5);
    site.write(
        "large",
        (1..=20_000).fold(format!("{HEADER}\n"), |text, id| text + &job_row(id, &rng.u128(..).to_string()) + "\n"),
    );
    let script = "trap '' XFSZ; ulimit -f 200; exec \"$0\" ingest large";
    let limited = Command::new("sh")
        .args(["-c", script, BINARY])
        .current_dir(site.scratch.path())
        .env("COREYEAR_DATA", site.data())
        .output()
        .unwrap();
    assert_eq!(limited.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&limited.stderr).contains(".parquet"));
    assert_eq!((jobs(&site), parquet_files(&site)), (10, 1));
}

#[test]
fn imports_at_once_all_land_while_readers_see_whole_states() {
    let site = TestSite::new();
    site.load(dump(0..1_000));
    let start = |batch: u32| {
        site.write(&format!("batch{batch}"), dump(batch * 1_000..(batch + 1) * 1_000));
        site.command(&format!("ingest batch{batch}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut imports: Vec<_> = (1..=6).map(start).collect();
    while imports.iter_mut().any(|import| import.try_wait().unwrap().is_none()) {
        assert_eq!(site.cpu_hours() % 2_000.0, 0.0);
    }
    assert!(imports.iter_mut().all(|import| import.wait().unwrap().success()));
    assert_eq!(jobs(&site), 7_000);
}

#[test]
fn a_reader_keeps_its_files_and_small_loads_leave_no_small_ones() {
    use coreyear::site::{Scope, Site};
    let test = TestSite::new();
    test.load(dump([1]));
    let site = Site::open(&test.data()).unwrap();
    let snapshot = coreyear::store::Snapshot::open(&site, &site.db().unwrap(), Scope::Everything).unwrap();
    (2..10).for_each(|id| drop(test.load(dump([id]))));
    let mut seen = 0;
    snapshot.all()[0].each_job(coreyear::model::Record::ID, |_, _| seen += 1).unwrap();
    assert_eq!(seen, 1);
    drop(snapshot);
    test.load(dump([10]));
    assert_eq!((jobs(&test), parquet_files(&test)), (10, 1));
}

#[test]
fn undoing_restores_what_was_replaced_and_names_what_must_go_first() {
    let site = TestSite::new();
    site.load("JobID|State|Start|Elapsed|NCPUS\n1|RUNNING|2025-03-03T08:00:00|00:30:00|2\n");
    let before = site.contents();
    site.load(dump(1..=3));
    site.load(dump([3]));
    site.load(dump([50]));
    assert!(site.fails("imports undo 2", 1).contains("coreyear imports undo 3 2"));
    site.run("imports undo 3 2");
    assert_eq!(site.sql("SELECT job_id, state FROM jobs ORDER BY 1"), ["1,RUNNING", "50,COMPLETED"]);
    site.run("imports undo 4");
    assert_eq!(site.contents(), before);
    assert!(site.fails("imports undo 4", 1).contains("already undone"));
}

#[test]
fn a_load_in_the_wrong_zone_is_undone_and_loaded_again() {
    let site = TestSite::new();
    site.write("dump", dump(1..=3));
    site.run("ingest dump --timezone Asia/Tokyo");
    site.run("imports undo 1");
    site.run("ingest dump");
    assert_eq!(site.sql("SELECT DISTINCT to_unixtime(start_time) FROM jobs"), ["1740988800"]);
    let log = site.json("imports list");
    assert!(log[0]["undone"].is_string() && log[0]["checksum"] == log[1]["checksum"] && log[1]["jobs"] == 3);
}

/// With a bit flipped in the middle, with one flipped anywhere, cut short, and empty.
fn damaged(whole: &[u8], rng: &mut fastrand::Rng) -> [Vec<u8>; 4] {
    let flipped = |place: usize| {
        let mut bytes = whole.to_vec();
        bytes[place] ^= 1;
        bytes
    };
    let cut = whole[..rng.usize(1..whole.len())].to_vec();
    [flipped(whole.len() / 2), flipped(rng.usize(..whole.len())), cut, Vec::new()]
}

fn files_in(site: &TestSite, directory: &str) -> Vec<std::path::PathBuf> {
    let entries = walkdir::WalkDir::new(site.data().join(directory)).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

#[test]
fn a_damaged_file_is_named_and_gives_no_total() {
    let (site, mut rng) = (TestSite::new(), fastrand::Rng::with_seed(6));
    site.load(jobs_with_steps(1..=100));
    let minutes = (1..=20).map(|minute| format!("c1,2025-03-03T08:{minute:02}:00,60,{minute}\n"));
    site.load(format!("node,time,seconds,cpus_busy\n{}", minutes.collect::<String>()));
    site.write("more", jobs_with_steps([101]));
    let sum = |column: &str, table: &str| format!("sql 'SELECT sum({column}) FROM {table}' --output csv");
    for (kind, sum, total, others) in [
        ("jobs", sum("alloc_cpus", "jobs"), 200, &["usage", "sshare -a", "ingest more"][..]),
        ("steps", sum("alloc_cpus", "steps"), 200, &["sacct -j 7", "ingest more"]),
        ("samples", sum("cpus_busy", "node_samples"), 210, &["telemetry tidy"]),
    ] {
        let path = files_in(&site, &format!("store/{kind}")).remove(0);
        let whole = std::fs::read(&path).unwrap();
        for bytes in damaged(&whole, &mut rng) {
            std::fs::write(&path, bytes).unwrap();
            for command in ["check", &sum, "backup copy"].iter().chain(others) {
                let (output, named) = (site.output(command), format!("{} is damaged", path.display()));
                assert_eq!(output.status.code(), Some(1), "{kind}: {command}");
                assert!(String::from_utf8_lossy(&output.stderr).contains(&named), "{command}: {output:?}");
                assert!(!output.stdout.iter().any(u8::is_ascii_digit), "{command}: {output:?}");
            }
            std::fs::remove_dir_all(site.scratch.path().join("copy")).unwrap();
        }
        std::fs::remove_file(&path).unwrap();
        assert!(site.fails("check", 1).contains(path.to_str().unwrap()));
        std::fs::write(&path, whole).unwrap();
        assert_eq!(site.run(&sum).lines().nth(1).unwrap().parse(), Ok(f64::from(total)));
    }
    assert_eq!((jobs(&site), site.cpu_hours()), (100, 200.0));
}

#[test]
fn a_damaged_kept_sum_is_worked_out_again() {
    let (site, mut rng) = (TestSite::new(), fastrand::Rng::with_seed(7));
    site.load(dump(1..=100));
    site.cpu_hours();
    let path = files_in(&site, "cache").remove(0);
    let whole = std::fs::read(&path).unwrap();
    for bytes in (0..5).flat_map(|_| damaged(&whole, &mut rng)) {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(site.cpu_hours(), 200.0);
        assert_eq!(std::fs::read(&path).unwrap(), whole);
    }
}

#[test]
fn a_clock_that_steps_back_bills_and_mails_nothing_twice() {
    let mut site = billing_site(1);
    for line in ["draft --month 2025-03", "approve DRAFT-1 --on-paper signed", "issue"] {
        site.run(&format!("invoice {line}"));
    }
    // From after the job, to the middle of it, to before it and before billing began, and forward again.
    for now in ["04-02T12:00", "03-03T08:30", "03-02T00:00", "02-02T00:00", "04-02T13:00"] {
        site.now = Some(format!("2025-{now}:00Z"));
        for line in ["invoice draft", "invoice issue", "outbox deliver"] {
            site.output(line);
        }
        assert_eq!(cells(&site, "invoice list", "invoice total"), ["INV-000001 5.00"], "{now}");
        assert_eq!((jobs(&site), site.cpu_hours(), files_in(&site, "mail").len()), (1, 4.0, 1), "{now}");
    }
}

#[test]
fn a_restored_backup_is_whole_and_paused_until_staff_confirm() {
    let (site, restored) = (TestSite::new(), TestSite::bare());
    site.load(dump(1..=100));
    site.load(dump(90..=110).replace("COMPLETED", "TIMEOUT"));
    site.run("backup copy");
    let backup = site.scratch.path().join("copy");
    assert!(site.fails("restore copy", 1).contains("already a Coreyear directory"));
    restored.run(&format!("restore {}", backup.display()));
    assert_eq!(restored.contents(), site.contents());
    assert_eq!(restored.json("check")[0]["paused"], true);
    restored.run("restore --confirm --last-job-id 500");
    assert_eq!(restored.json("check")[0]["paused"], false);
    restored.run("imports undo 2");
    assert_eq!(restored.sql("SELECT count(*), min(state), max(state) FROM jobs"), ["100,COMPLETED,COMPLETED"]);
}

#[test]
fn a_newer_format_is_refused() {
    let site = TestSite::new();
    rusqlite::Connection::open(site.data().join("coreyear.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    assert!(site.fails("usage", 1).contains("format 99"));
}
