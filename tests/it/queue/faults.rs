//! Killing the service, a supervisor and the machine; a full disk; and a second service.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use super::service::{Service, eventually, is_alive, shell, small_site, text};
use crate::support::BINARY;

/// Tells the script's and the supervisor's process ids, and waits unless it has run before.
const TELLS_PIDS: &str = "echo run >>runs$SLURM_JOB_ID; [ $SLURM_RESTART_COUNT ] && exit\n\
                          echo $PPID >supervisor$SLURM_JOB_ID; echo $$ >script$SLURM_JOB_ID\n\
                          while :; do sleep 0.1; done";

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
    service.site.write("note", "#!/bin/sh\necho ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID >>ran; sleep 0.1\n");
    let submitting = "until [ -e enough ]; do sbatch --parsable -o /dev/null --mem=1G -a 1-2 note; sleep 0.05; done";
    let submitter = shell(&service.site, submitting).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    let mut pause = |most| std::thread::sleep(Duration::from_millis(random.u64(..most)));
    for round in 1..=40 {
        let so_far = service.read("ran").len();
        // The first flush of records comes a quarter of a second after the start.
        pause(if round % 2 == 0 { 350 } else { 50 });
        eventually("another job starting", || (service.read("ran").len() > so_far).then_some(()));
        service.stop(Signal::SIGKILL);
        if round % 2 == 0 {
            // This one is killed as it takes up the runs.
            let mut next = service.site.command("serve --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn().unwrap();
            let log = BufReader::new(next.stderr.as_mut().unwrap()).lines();
            assert!(log.map(Result::unwrap).any(|line| line.starts_with("The queue runs")));
            pause(30);
            next.kill().unwrap();
            next.wait().unwrap();
        }
        service.start();
    }
    service.sh("touch enough");
    let printed = text(&submitter.wait_with_output().unwrap().stdout);
    eventually("the queue emptying", || service.sh("squeue -h").is_empty().then_some(()));
    let ran = service.read("ran");
    let distinct: BTreeSet<&str> = ran.lines().collect();
    assert_eq!(distinct.len(), ran.lines().count(), "a job ran twice");
    assert_eq!(printed.lines().collect::<BTreeSet<_>>().len(), printed.lines().count(), "a number was given twice");
    let mut promised = printed.lines().flat_map(|array| [1, 2].map(|task| format!("{array}_{task}")));
    assert_eq!(promised.find(|task| !distinct.contains(task.as_str())), None);
    let mut recorded = service.sacct("-D -X -S now-1hour -o State,JobID");
    recorded.sort();
    assert_eq!(recorded, Vec::from_iter(distinct.iter().map(|task| format!("COMPLETED|{task}"))));
    service.site.run("check");
}

#[test]
fn of_services_started_at_once_on_one_directory_only_one_runs() {
    let mut service = Service::new();
    let job = service.block("");
    service.stop(Signal::SIGKILL);
    std::os::unix::fs::symlink("data", service.path("alias")).unwrap();
    let mut rivals = Vec::from(["data", "alias", "./data/"].map(|name| {
        let mut command = service.site.command(&format!("serve --listen 127.0.0.1:0 --data {name}"));
        command.stderr(Stdio::piped()).spawn().unwrap()
    }));
    for _ in 0..2 {
        let loser = eventually("a refusal", || rivals.iter_mut().position(|rival| rival.try_wait().unwrap().is_some()));
        let output = rivals.remove(loser).wait_with_output().unwrap();
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains("already running"), "{output:?}");
    }
    service.process = rivals.pop();
    eventually("an answer", || service.output("touch open; squeue").status.success().then_some(()));
    service.reaches(&job, "COMPLETED");
    assert_eq!(service.submit("-W", ""), "2");
    assert_eq!(service.sacct("-D -X -j 1,2 -o State"), ["COMPLETED"; 2]);
}

struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_submissions_are_refused_and_no_job_is_lost() {
    let site = small_site("");
    let small_disk = "mv data was && mkdir data && mount -t tmpfs -o size=32M tmpfs data && cp -a was/. data";
    assert!(shell(&site, small_disk).status().unwrap().success());
    // Nor can its log be written, once it has started.
    let serve = shell(&site, &format!("exec {BINARY} serve --listen 127.0.0.1:0 2> >(grep -m1 Serving >&2)"));
    let service = Service::through(site, serve);
    let _disk = Mounted(service.site.data());
    let ends_meanwhile = service.submit("--mem=1G", "echo $$ >script; until [ -e open ]; do sleep 0.05; done; exit 9");
    let large = service.submit("--mem=1G -H", &format!("echo ran >>large\n#{}", "x".repeat(3 << 20)));
    let script = service.pid_in("script");

    // Otherwise the database might do this later, and take the room that is left.
    let db = rusqlite::Connection::open(service.site.data().join("coreyear.db")).unwrap();
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    // There is room to start the large job, and none for its script.
    service.sh("head -c 1M /dev/zero >data/spare; cat /dev/zero >data/filler; rm data/spare");
    service.sh(&format!("scontrol release {large}"));
    eventually("the start failing", || service.output("ls data/runs | grep -E '^2-.*(part|exit)'").stdout.pop());
    service.sh("touch open");
    eventually("the first job ending", || (!is_alive(script)).then_some(()));
    let mut accepted = Vec::new();
    let refusal = eventually("a refusal", || {
        let output = service.output("sbatch --parsable --mem=1G -H --wrap \"true $(printf %050000d 0)\"");
        accepted.extend(text(&output.stdout).lines().map(str::to_owned));
        (!output.status.success()).then(|| text(&output.stderr))
    });
    assert!(refusal.contains("nothing was changed") && refusal.contains("full"), "{refusal}");
    service.sh("squeue");

    service.sh("rm data/filler");
    service.reaches(&ends_meanwhile, "FAILED");
    service.reaches(&large, "COMPLETED");
    assert_eq!(service.read("large"), "ran\n");
    assert_eq!(service.sacct("-X -j 1,2 -o State,ExitCode"), ["FAILED|9:0", "COMPLETED|0:0"]);
    assert_eq!(Vec::from_iter(service.sh("squeue -h -S i -o %i").lines()), accepted);
    service.submit("-W", "");
    service.site.run("check");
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
    let mut site = small_site("");
    let deep = tempfile::Builder::new().prefix(&"long".repeat(40)).tempdir().unwrap();
    std::fs::rename(site.data(), deep.path().join("data")).unwrap();
    site.scratch = deep;
    assert_eq!(Service::on(site).sh("srun echo reached"), "reached");
}
