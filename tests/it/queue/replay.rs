//! `coreyear replay`.

use std::process::Command;

use crate::support::{TestSite, shared};

/// Submit time, run time, processors and requested time.
fn trace(jobs: &[[i64; 4]]) -> String {
    let line = |(number, [submit, run, size, limit]): (usize, &[i64; 4])| {
        format!("{number} {submit} -1 {run} {size} -1 -1 {size} {limit} -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    format!("; MaxProcs: 4\n{}", jobs.iter().enumerate().map(line).collect::<String>())
}

#[test]
fn easy_lets_a_short_job_past_and_fcfs_does_not() {
    let site = TestSite::bare();
    site.write(
        "t.swf",
        trace(&[[0, 100, 3, 100], [10, 100, 4, 100], [20, 50, 1, 80], [30, 50, 1, 200], [40, 0, 1, 10], [50, 9, 5, 9]]),
    );
    // Waits of 0, 90, 180 and 170 s; with backfill the third job waits 0. Either way 800 processor-seconds take 250 s.
    let rows = site.json("replay t.swf --policy fcfs,easy");
    let figures = |row: &serde_json::Value| {
        ["jobs", "mean_wait_seconds", "max_wait_seconds", "utilization"].map(|key| row[key].as_f64().unwrap())
    };
    assert_eq!([figures(&rows[0]), figures(&rows[1])], [[4.0, 110.0, 180.0, 0.8], [4.0, 65.0, 170.0, 0.8]]);
    assert!((rows[1]["mean_bounded_slowdown"].as_f64().unwrap() - (1.0 + 1.9 + 1.0 + 4.4) / 4.0).abs() < 1e-9);
    assert_eq!(site.json("replay t.swf --processors 64")[0]["max_wait_seconds"], 0);
}

#[test]
fn a_bad_trace_is_refused_with_its_place() {
    let site = TestSite::bare();
    site.write("short.swf", trace(&[[0, 1, 1, 1]]) + "2 5 -1\n");
    assert!(site.fails("replay short.swf", 1).contains("short.swf:3: the line has 3 fields"));
    site.write("unsized.swf", trace(&[[0, 1, 1, 1]]).replace("MaxProcs", "Note"));
    assert!(site.fails("replay unsized.swf", 1).contains("--processors"));
}

#[test]
#[ignore = "reads ../shared"]
fn easy_is_within_3_percent_of_an_independent_simulator_on_five_real_traces() {
    let traces: Vec<_> = shared("samples/swf").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(traces.len(), 5);
    for trace in traces {
        let peer = Command::new(shared("peers/easy-backfill"))
            .arg(&trace)
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let ours = &TestSite::bare().json(&format!("replay {} --policy easy", trace.display()))[0];
        let theirs: serde_json::Value = serde_json::from_slice(&peer.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(ours["jobs"], theirs["jobs"]);
        for key in ["mean_wait_seconds", "mean_bounded_slowdown"] {
            assert!(
                (ours[key].as_f64().unwrap() / theirs[key].as_f64().unwrap() - 1.0).abs() <= 0.03,
                "{trace:?}: {ours} and {theirs}"
            );
        }
    }
}
