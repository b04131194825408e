//! A run is counted once, whatever dumps it is in and whatever their order.

use std::io::Read;

use coreyear::db::audit::Actor;
use coreyear::ingest::{self, Options};
use coreyear::model::Timestamp;
use coreyear::site::Site;
use fastrand::Rng;
use indicatif::ProgressBar;

use crate::support::{HEADER, TestSite, job_row, maple};

/// Loads the dumps in both orders and all at once, checks that the stores are equal, and gives one of them.
fn in_any_order(dumps: &[&str]) -> TestSite {
    let [forward, backward, together] = [TestSite::new(), TestSite::new(), TestSite::new()];
    dumps.iter().for_each(|dump| drop(forward.load(dump)));
    dumps.iter().rev().for_each(|dump| drop(backward.load(dump)));
    together.load(dumps.concat());
    assert_eq!(forward.contents(), backward.contents());
    assert_eq!(forward.contents(), together.contents());
    forward
}

#[test]
fn a_job_seen_waiting_running_and_finished_is_one_finished_run() {
    let site = in_any_order(&[
        "JobID|JobName|State|Submit|Start|NCPUS\n7|fit|PENDING|2025-03-03T07:00:00|Unknown|1\n",
        "JobID|User|State|Submit|Start|Elapsed|NCPUS\n7|ua|RUNNING|2025-03-03T07:00:00|2025-03-03T08:00:00|00:10:00|4\n",
        "JobID|State|Start|End\n7|COMPLETED|2025-03-03T08:00:00|2025-03-03T10:00:00\n",
    ]);
    assert_eq!(
        site.sql("SELECT job_name, user_name, state, alloc_cpus, elapsed_seconds, wait_seconds FROM jobs"),
        ["fit,ua,COMPLETED,4,7200,3600"]
    );
}

#[test]
fn requeued_runs_and_reused_ids_each_count_and_keep_their_own_steps() {
    let header = "JobID|State|Start|End|NCPUS|MaxRSS\n";
    let site = in_any_order(&[
        &format!(
            "{header}7.batch|CANCELLED|2025-03-03T08:00:00|2025-03-03T09:00:00|1|1K\n7.batch|COMPLETED|2025-03-03T09:00:00|2025-03-03T11:00:00|1|2K\n"
        ),
        &format!(
            "{header}7|REQUEUED|2025-03-03T08:00:00|2025-03-03T09:00:00|1|\n7|COMPLETED|2019-01-01T00:00:00|2019-01-01T04:00:00|1|\n"
        ),
        &format!("{header}7|COMPLETED|2025-03-03T09:00:00|2025-03-03T11:00:00|1|\n"),
    ]);
    assert_eq!(
        site.sql("SELECT elapsed_seconds, peak_mem_bytes FROM jobs ORDER BY start_time"),
        ["14400,", "3600,1024", "7200,2048"]
    );
}

#[test]
fn tasks_replace_their_pending_range() {
    let header = "JobID|State|Submit|Start|End\n";
    let (waiting, done) = (
        "PENDING|2025-03-03T07:00:00|Unknown|Unknown",
        "COMPLETED|2025-03-03T07:00:00|2025-03-03T08:00:00|2025-03-03T09:00:00",
    );
    let site = in_any_order(&[
        &format!("{header}9_[1-6%2]|{waiting}\n"),
        &format!("{header}9_1|{done}\n9_[2-6%2]|{waiting}\n"),
        &format!("{header}9_3|{done}\n"),
    ]);
    assert_eq!(site.sql("SELECT job_id FROM jobs WHERE state = 'PENDING'"), ["\"9_[2,4-6%2]\""]);
    site.load(format!("{header}9_2|{done}\n9_[4-6]|CANCELLED|2025-03-03T07:00:00|None|2025-03-03T10:00:00\n"));
    assert_eq!(site.sql("SELECT count(*), count(*) FILTER (WHERE state = 'PENDING') FROM jobs"), ["4,0"]);
}

#[test]
fn a_task_known_by_its_raw_id_and_by_its_index_is_one_run() {
    let times = "2025-03-03T08:00:00|2025-03-03T09:00:00";
    let site = in_any_order(&[
        &format!("JobIDRaw|Start|End|NCPUS|MaxRSS\n15|{times}|4|\n15.batch|{times}|4|8K\n"),
        &format!("JobID|Start|End|User\n10_5|{times}|ua\n"),
        &format!("JobID|JobIDRaw|Start|End\n10_5|15|{times}\n"),
    ]);
    assert_eq!(site.sql("SELECT job_id, user_name, alloc_cpus, peak_mem_bytes FROM jobs"), ["10_5,ua,4,8192"]);
}

#[test]
fn dumps_cut_to_their_windows_do_not_double_a_whole_one() {
    let row = |start: &str, end: &str| {
        format!("JobID|State|Submit|Start|End|NCPUS\n5|COMPLETED|2025-01-31T20:00:00|{start}|{end}|10\n")
    };
    let (first, edge, last) = ("2025-01-31T22:00:00", "2025-02-01T00:00:00", "2025-02-01T04:00:00");
    let site = TestSite::new();
    for dump in [row(first, edge), row(edge, last), row(first, last)] {
        site.load(dump);
    }
    assert_eq!(site.cpu_hours(), 60.0);
}

#[test]
fn a_row_without_times_joins_the_only_run_and_is_set_aside_among_several() {
    let site = in_any_order(&[&format!("{HEADER}\n{}\n", job_row(1, "fit")), "JobID|Partition\n1|short\n"]);
    assert_eq!(site.sql("SELECT job_name, partition_name FROM jobs"), ["fit,short"]);
    site.load(format!("{HEADER}\n{}\n", job_row(1, "fit").replace("2025", "2026")));
    site.write("vague", "JobID|QOS\n1|high\n");
    assert!(site.fails("ingest vague", 3).contains("vague:2: job 1 has several runs"));
    assert_eq!(site.sql("SELECT count(*), count(qos) FROM jobs"), ["2,0"]);
}

#[test]
fn a_job_left_running_is_billed_until_it_was_seen_and_weighs_until_its_limit() {
    let mut site = TestSite::new();
    site.edit_settings(|text| text.replace("7-00:00:00", "00:00:00"));
    site.load("JobID|User|Account|State|Start|End|Elapsed|Timelimit|NCPUS\n1|ua|chem|RUNNING|2020-01-01T00:00:00|Unknown|01:00:00|05:00:00|2\n");
    site.now = Some("2026-01-01T00:00:00Z".to_owned());
    assert_eq!(site.cpu_hours(), 2.0);
    assert_eq!(site.run("sshare -nP -U ua -o RawUsage"), "36000\n");
}

#[test]
fn loading_again_changes_nothing() {
    let site = TestSite::maple();
    let load = || {
        site.json(&format!(
            "ingest {}",
            ["by-id-noconvert.psv.gz", "all.json.gz", "jobcomp.log", "events.psv"].map(maple).join(" ")
        ))
        .remove(0)
    };
    assert!(load()["new_jobs"].as_i64() > Some(70));
    let (rows, again) = (site.contents(), load());
    assert_eq!([&again["new_jobs"], &again["new_steps"], &again["changed_rows"]], [0, 0, 0]);
    assert_eq!(site.contents(), rows);
    // The log names array tasks by raw id, so its rows are written before they are known to be old. Others are not.
    let files = site.run("files");
    site.run(&format!("ingest {} {}", maple("by-id-noconvert.psv.gz"), maple("all.json.gz")));
    assert_eq!(site.run("files"), files);
}

fn text_of(name: &str) -> Vec<u8> {
    let mut text = Vec::new();
    ingest::open_text(maple(name).as_ref()).unwrap().read_to_end(&mut text).unwrap();
    text
}

#[test]
fn any_split_and_order_of_a_real_dump_gives_the_same_store() {
    let text = String::from_utf8(text_of("by-id-noconvert.psv.gz")).unwrap();
    let (header, body) = text.split_once('\n').unwrap();
    // Every row begins with an account, and no later line of a row does.
    let mut rows: Vec<String> = Vec::new();
    for line in body.split_inclusive('\n') {
        match rows.last_mut() {
            Some(row) if !["def-", "rrg-", "ctb-"].iter().any(|start| line.starts_with(start)) => row.push_str(line),
            _ => rows.push(line.to_owned()),
        }
    }
    let whole = TestSite::maple();
    whole.load(&text);
    for seed in 0..6 {
        let (site, mut rng, mut rows) = (TestSite::maple(), Rng::with_seed(seed), rows.clone());
        rows.extend_from_within(..rng.usize(..rows.len()));
        rng.shuffle(&mut rows);
        rows.chunks(rng.usize(20..150)).for_each(|piece| drop(site.load(format!("{header}\n{}", piece.concat()))));
        assert_eq!(site.contents(), whole.contents(), "seed {seed}");
    }
}

#[test]
fn a_shuffled_dump_that_fills_several_parts_gives_the_same_totals() {
    let (ordered, shuffled) = (TestSite::new(), TestSite::new());
    let text = ordered.run("demo --export - --jobs 40000");
    let (header, body) = text.split_once('\n').unwrap();
    let mut rows: Vec<&str> = body.lines().collect();
    Rng::with_seed(1).shuffle(&mut rows);
    ordered.load(&text);
    rows.chunks(50_000).for_each(|piece| drop(shuffled.load(format!("{header}\n{}\n", piece.join("\n")))));
    let totals = "SELECT count(*), sum(alloc_cpus * elapsed_seconds), sum(peak_mem_bytes) FROM jobs";
    assert!(ordered.sql(totals)[0].starts_with("40000,") && shuffled.json("files").len() > 1);
    assert_eq!(shuffled.sql(totals), ordered.sql(totals));
    let everything = "sacct -a -P -S 2000-01-01 -o JobID,End,MaxRSS";
    assert!(shuffled.run(everything) == ordered.run(everything));
}

#[test]
fn no_damaged_input_panics_a_reader_or_the_store() {
    let pbs = "03/03/2025 09:00:00;E;3[2].head;user=ua ctime=1740988500 start=1740988800 end=1740992400 exec_host=n1/0-2+n2/0*5 Exit_status=0 resources_used.mem=12kb resources_used.walltime=01:00:00\n";
    let swf = "; UnixStartTime: 1740988800\n2 0 10 1800 4 20.5 100 4 3600 200 1 7 1 -1 -1 -1 -1 -1\n";
    let json: serde_json::Value = serde_json::from_slice(&text_of("all.json.gz")).unwrap();
    let json = serde_json::json!({ "jobs": json["jobs"].as_array().unwrap()[..2] }).to_string();
    let heads = ["by-id-noconvert.psv.gz", "default.txt", "jobcomp.log", "events.psv"]
        .map(|name| text_of(name).into_iter().take(6_000).collect::<Vec<u8>>());
    let originals: Vec<Vec<u8>> = heads.into_iter().chain([pbs, swf, &json].map(Into::into)).collect();
    let scraps = [
        "|",
        "\n",
        "\"",
        "é",
        "+",
        "-",
        ".",
        "_[",
        "=",
        ",",
        " ",
        ";",
        ":",
        "0",
        "999999999999999999",
        "9223372036854775807",
        "P",
        "JobID|State\n",
    ];
    let test = TestSite::init("--timezone America/Toronto");
    let (site, mut rng, mut loaded) = (Site::open(&test.data()).unwrap(), Rng::with_seed(3), 0);
    for round in 0..1_400 {
        let mut bytes = originals[round % originals.len()].clone();
        for _ in 0..rng.usize(1..12) {
            let at = rng.usize(..bytes.len());
            bytes.splice(
                at..bytes.len().min(at + rng.usize(..4)),
                scraps[rng.usize(..scraps.len())].bytes().take(rng.usize(1..30)),
            );
        }
        let options = Options { cluster: Some(format!("c{}", round / 100)), ..Options::default() };
        if let Ok(read) = ingest::read(&site, &[test.write("damaged", bytes)], options, &[], &ProgressBar::hidden()) {
            loaded += 1;
            if round % 5 == 0 {
                read.import.commit(&site, Actor { user: "test", now: Timestamp::EPOCH }).unwrap();
            }
        }
    }
    assert!(loaded > 500, "only {loaded} inputs got as far as their rows");
    for query in [
        "check",
        "usage --by month,gpu_model",
        "sacct -aLD -S 1970-01-01 -o ALL",
        "sacct -aLD -S 1970-01-01 --json",
        "sshare -a -l -M all",
        "sreport -a -T all cluster utilization start=2025-01-01 end=now",
    ] {
        assert!(
            test.output(query).status.success(),
            "{query}: {}",
            String::from_utf8_lossy(&test.output(query).stderr)
        );
    }
}

const TIMED: &str = "JobID|User|Account|State|Submit|Start|End|Elapsed|Timelimit|NCPUS\n";

#[test]
fn a_run_left_running_is_over_once_its_id_is_submitted_again() {
    let mut site = in_any_order(&[
        &format!("{TIMED}1|a|x|RUNNING|2025-01-30T00:00:00|2025-01-31T00:00:00|Unknown|01:00:00|7-00:00:00|10\n"),
        &format!(
            "{TIMED}1|a|x|COMPLETED|2025-01-31T02:00:00|2025-01-31T03:00:00|2025-01-31T04:00:00|01:00:00|7-00:00:00|10\n"
        ),
    ]);
    site.now = Some("2027-01-04T00:00:00Z".to_owned());
    // Ten CPUs until the requeue two hours later, and then for one hour.
    let report = "sreport -nP -t hours user top start=2025-01-01 end=2025-03-01 format=login,used";
    assert_eq!(site.run(report), "a|30\n");
    assert_eq!(site.run("sacct -a -n -D -S 2025-02-01"), "");
}

#[test]
fn times_without_seconds_or_in_the_repeated_hour_join_the_exact_row() {
    let site = in_any_order(&[
        "JobID,State,Submit,Start,End,Elapsed,NCPUS\n1,COMPLETED,1/31/2025 3:00,1/31/2025 3:00,1/31/2025 3:00,0:00:40,1\n",
        "JobID|State|Submit|Start|End|NCPUS\n1|COMPLETED|2025-01-31T03:00:05|2025-01-31T03:00:10|2025-01-31T03:00:50|1\n",
    ]);
    assert_eq!(site.sql("SELECT elapsed_seconds FROM jobs"), ["40"]);
    let site = TestSite::init("--preset local --timezone America/Toronto");
    site.load(format!(
        "{TIMED}2|a|x|COMPLETED|2025-11-02T01:05:00|2025-11-02T01:10:00|2025-11-02T01:20:00|00:10:00||1\n"
    ));
    site.load(format!("{TIMED}2|a|x|COMPLETED|1762063500|1762063800|1762064400|00:10:00||1\n"));
    assert_eq!(site.sql("SELECT to_unixtime(start_time) FROM jobs"), ["1762063800"]);
}

#[test]
fn a_job_cut_in_two_by_truncated_windows_is_counted_once() {
    let row = |start: &str, end: &str| {
        format!("{TIMED}3|a|x|COMPLETED|2025-03-04T09:00:00|2025-03-04T{start}|2025-03-04T{end}|||2\n")
    };
    let site = in_any_order(&[&row("10:30:00", "11:00:00"), &row("11:00:00", "12:00:00")]);
    assert_eq!((site.json("usage")[0]["jobs"].as_i64(), site.cpu_hours()), (Some(1), 3.0));
}

#[test]
fn rows_that_contradict_each_other_are_reported_and_an_exact_size_beats_a_rounded_one() {
    let row = |account: &str, memory: &str| {
        format!("JobID|Account|State|End|ReqMem\n4|{account}|COMPLETED|2025-03-04T09:00:00|{memory}\n")
    };
    let site = in_any_order(&[&row("zeta", "4000M"), &row("zeta", "3.91G")]);
    assert_eq!(site.sql("SELECT req_mem_bytes / 1048576 FROM jobs"), ["4000"]);
    site.write("corrected.psv", row("alpha", "4000M"));
    let said = String::from_utf8(site.output("ingest corrected.psv").stderr).unwrap();
    assert!(said.contains("job 4 has Account zeta and alpha, and zeta was kept") && said.contains("undo"), "{said}");
}

#[test]
fn step_zero_survives_a_spreadsheet_that_took_its_id_for_a_number() {
    for (owner, blank) in [("User", ""), ("Account", "ana")] {
        let site = TestSite::new();
        site.load(format!(
            "JobID,{owner},JobName,State,Start,End,NCPUS\n\
             100,ana,fit,COMPLETED,2025-01-31T00:00:00,2025-01-31T01:00:00,8\n\
             100,{blank},srun,FAILED,2025-01-31T00:00:02,2025-01-31T01:00:00,1\n"
        ));
        assert_eq!(
            site.run("sacct -nP -j 100 -o jobid,jobname,state,ncpus"),
            "100|fit|COMPLETED|8\n100.0|srun|FAILED|1\n"
        );
    }
}

#[test]
fn an_old_task_takes_nothing_from_a_waiting_array_that_reuses_its_id() {
    let header = "JobID|State|Submit|End\n";
    let site = in_any_order(&[
        &format!("{header}10_1|COMPLETED|2020-01-01T00:00:00|2020-01-01T01:00:00\n"),
        &format!("{header}10_[1-3]|PENDING|2025-01-01T00:00:00|Unknown\n"),
    ]);
    assert_eq!(site.sql("SELECT job_id FROM jobs WHERE state = 'PENDING'"), ["10_[1-3]"]);
}

#[test]
fn loading_the_corrected_file_clears_what_it_had_set_aside() {
    let site = TestSite::new();
    let file = |cpus: &str| {
        format!("JobID|State|End|NCPUS\n1|FAILED|2025-03-04T09:00:00|1\n2|FAILED|2025-03-04T09:00:00|{cpus}\n")
    };
    site.write("jobs.psv", file("four"));
    site.fails("ingest jobs.psv", 3);
    assert_eq!(site.json("imports set-aside").len(), 1);
    site.write("jobs.psv", file("4"));
    site.run("ingest jobs.psv");
    assert_eq!(site.json("imports set-aside").len(), 0);
}

#[test]
fn of_all_users_and_one_user_the_later_flag_wins() {
    let site = TestSite::new();
    site.load("JobID|User|State|End\n1|ana|FAILED|2025-03-04T09:00:00\n2|bo|FAILED|2025-03-04T09:00:00\n");
    let ids = |flags: &str| site.run(&format!("sacct -nP -o jobid -S 2025-01-01 {flags}"));
    assert_eq!([ids("-a -u bo"), ids("-u bo -a")], ["2\n", "1\n2\n"]);
}

#[test]
fn a_finished_row_with_no_end_gives_way_to_one_with_its_end() {
    let row = |end, elapsed| {
        format!("JobID|State|Start|End|Elapsed|AllocCPUS\n1|COMPLETED|2025-03-03T08:00:00|{end}|{elapsed}|2\n")
    };
    let rows = [row("Unknown", "03:00:00"), row("2025-03-03T09:00:00", "01:00:00")];
    for order in [[0, 1], [1, 0]] {
        let site = TestSite::new();
        order.into_iter().for_each(|place| drop(site.load(&rows[place])));
        assert_eq!(site.cpu_hours(), 2.0);
    }
}

#[test]
fn a_rerun_that_fails_in_the_second_that_the_last_run_ended_keeps_its_steps() {
    let site = TestSite::new();
    let rows = [
        ("14", "REQUEUED", 43, 44),
        ("14.batch", "CANCELLED", 44, 44),
        ("14", "FAILED", 47, 47),
        ("14.batch", "CANCELLED", 47, 47),
    ];
    let at = |second| format!("2025-03-03T08:00:{second}");
    let row = |(id, state, submit, start)| format!("{id}|{state}|{}|{}|{}|2\n", at(submit), at(start), at(47));
    site.load(format!("JobID|State|Submit|Start|End|NCPUS\n{}", rows.map(row).concat()));
    assert_eq!(site.run("sacct -DnP -j 14 -o JobID,ElapsedRaw"), "14|3\n14.batch|3\n14|0\n14.batch|0\n");
}
