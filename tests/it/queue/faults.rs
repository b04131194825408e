//! Killing the service, a supervisor and the machine.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use super::service::{Service, eventually, is_alive, shell, text};

/// Tells the script's and the supervisor's process ids, and waits unless it has run before.
const TELLS_PIDS: &str = "echo run >>runs$SLURM_JOB_ID; [ $SLURM_RESTART_COUNT ] && exit\n\
                          echo $PPID >supervisor$SLURM_JOB_ID; echo $$ >script$SLURM_JOB_ID; while :; do sleep 0.1; done";

#[test]
fn jobs_carry_on_without_the_service_and_are_recorded_truly() {
    let mut service = Service::new();
    let ends_unseen =
        service.submit("", "echo $PPID >unseen; until [ -e dead ]; do sleep 0.05; done; srun bash burn 1; exit 9");
    let times_out = service.submit("-t 0:03", "echo $PPID >late; sleep 600");
    let (outlasts, waits) = (service.block(""), service.submit("-N2 --exclusive", ""));
    let mut waiter = shell(&service.site, "sbatch -W -d afterany:3 --wrap 'exit 6' >waiter").spawn().unwrap();
    service.written("waiter");
    let supervisors = ["unseen", "late"].map(|name| service.pid_in(name));
    service.stop(Signal::SIGKILL);
    assert!(service.fails("touch dead; sbatch --wrap true", 1).contains("coreyear serve"));
    eventually("two jobs ending", || (!supervisors.into_iter().any(is_alive)).then_some(()));
    let ended = chrono::Utc::now().timestamp();
    std::thread::sleep(Duration::from_secs(2));
    service.start();
    assert_eq!(
        service.sacct(&format!("-X -j {ends_unseen},{times_out} -o State,ExitCode")),
        ["FAILED|9:0", "TIMEOUT|0:0"]
    );
    let row = &service
        .site
        .json("sql 'SELECT cpu_used_seconds AS cpu, to_unixtime(end_time) AS end FROM jobs WHERE job_id = 1'")[0];
    assert!((0.9..2.0).contains(&row["cpu"].as_f64().unwrap()) && row["end"].as_i64().unwrap() <= ended, "{row}");
    assert_eq!(service.sh(&format!("squeue -h -j {outlasts},{waits} -o %t; touch open")), "PD\nR");
    service.reaches(&waits, "COMPLETED");
    assert_eq!(waiter.wait().unwrap().code(), Some(6));
}

#[test]
fn no_printed_job_is_lost_or_run_twice_however_often_the_service_is_killed() {
    let mut service = Service::new();
    let submitting =
        "until [ -e enough ]; do sbatch --parsable -o /dev/null --wrap 'echo $SLURM_JOB_ID >>ran'; sleep 0.02; done";
    let submitter = shell(&service.site, submitting).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    for round in 1..=8 {
        eventually("more jobs running", || (service.read("ran").lines().count() >= 4 * round).then_some(()));
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        service.stop(Signal::SIGKILL);
        service.start();
    }
    service.sh("touch enough");
    let printed = text(&submitter.wait_with_output().unwrap().stdout);
    eventually("the queue emptying", || service.sh("squeue -h").is_empty().then_some(()));
    let ran = service.read("ran");
    let distinct: BTreeSet<&str> = ran.lines().collect();
    assert_eq!(distinct.len(), ran.lines().count(), "a job ran twice");
    assert_eq!(printed.lines().find(|job| !distinct.contains(job)), None);
    assert_eq!(service.sacct("-D -X -S now-1hour -o State"), vec!["COMPLETED"; distinct.len()]);
}

#[test]
fn after_a_reboot_a_job_is_requeued_or_marked_node_fail() {
    let mut service = Service::new();
    let jobs = ["", "--no-requeue"].map(|options| service.submit(options, TELLS_PIDS));
    let pids = ["supervisor1", "supervisor2", "script1", "script2"].map(|name| service.pid_in(name));
    service.stop(Signal::SIGKILL);
    pids.into_iter().for_each(|pid| kill(pid, Signal::SIGKILL).unwrap());
    let db = rusqlite::Connection::open(service.site.data().join("coreyear.db")).unwrap();
    db.execute("UPDATE queue_state SET state = json_set(state, '$.boot', 'an earlier boot')", []).unwrap();
    service.start();
    service.reaches(&jobs[0], "COMPLETED");
    assert_eq!(service.sacct("-D -X -j 1,2 -o JobID,State"), ["1|NODE_FAIL", "2|NODE_FAIL", "1|COMPLETED"]);
    assert_eq!([service.read("runs1"), service.read("runs2")], ["run\nrun\n", "run\n"]);
}

#[test]
fn a_shutdown_requeues_a_job_and_a_killed_supervisor_fails_it() {
    let service = Service::new();
    let [shut_down, orphaned] = [(); 2].map(|()| service.submit("", TELLS_PIDS));
    let scripts = ["script1", "script2"].map(|name| service.pid_in(name));
    kill(service.pid_in("supervisor1"), Signal::SIGTERM).unwrap();
    kill(service.pid_in("supervisor2"), Signal::SIGKILL).unwrap();
    service.reaches(&shut_down, "COMPLETED");
    service.reaches(&orphaned, "NODE_FAIL");
    assert_eq!(scripts.map(is_alive), [false; 2]);
    assert_eq!([service.read("runs1"), service.read("runs2")], ["run\nrun\n", "run\n"]);
}

#[test]
fn a_clean_stop_leaves_jobs_running_and_records_in_parquet() {
    let mut service = Service::new();
    service.submit("-W", "");
    let running = service.block("");
    assert!(service.stop(Signal::SIGTERM).success());
    assert!(service.site.run("files").contains(".parquet"));
    service.start();
    service.sh("touch open");
    service.reaches(&running, "COMPLETED");
    assert_eq!(service.sacct("-D -X -j 1,2 -o State"), ["COMPLETED"; 2]);
}

#[test]
fn a_data_directory_with_a_very_long_path_works() {
    let mut site = super::service::small_site("");
    let deep = tempfile::Builder::new().prefix(&"long".repeat(40)).tempdir().unwrap();
    std::fs::rename(site.data(), deep.path().join("data")).unwrap();
    site.scratch = deep;
    assert_eq!(Service::on(site).sh("srun echo reached"), "reached");
}
