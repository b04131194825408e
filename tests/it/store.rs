//! A write is all or nothing, and mistakes can be taken back.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::{BINARY, HEADER, TestSite, job_row};

fn dump(ids: impl IntoIterator<Item = u32>) -> String {
    ids.into_iter().fold(format!("{HEADER}\n"), |text, id| text + &job_row(id, &format!("job{id}")) + "\n")
}

fn jobs(site: &TestSite) -> i64 {
    site.json("check")[0]["jobs"].as_i64().unwrap()
}

fn parquet_files(site: &TestSite) -> usize {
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

#[test]
fn a_damaged_file_is_named_and_gives_no_total() {
    let site = TestSite::new();
    site.load(dump(1..=100));
    let path = site.json("files")[0]["jobs"].as_str().unwrap().to_owned();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[100] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    for command in ["check", "usage", "sql 'SELECT count(job_id) FROM jobs'", "backup copy"] {
        assert!(site.fails(command, 1).contains(&format!("{path} is damaged")), "{command}");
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
