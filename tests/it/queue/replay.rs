//! `coreyear replay`.

use std::process::Command;

use crate::support::{TestSite, cells, shared};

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

#[test]
fn conservative_protects_every_waiting_job() {
    let site = TestSite::bare();
    // The last job leaves the second its start at 100, but puts the third off from 200 to 303.
    site.write("t.swf", trace(&[[0, 100, 3, 100], [1, 100, 2, 100], [2, 100, 4, 100], [3, 300, 1, 300]]));
    let waits = cells(&site, "replay t.swf --policy easy,conservative", "policy mean_wait_seconds");
    assert_eq!(waits, ["easy 100.0", "conservative 148.5"]);
}

#[test]
fn predictive_learns_from_ended_jobs_only_and_kills_none() {
    let site = TestSite::bare();
    // The first teaches that such a job takes 10 s, so the last is let into a gap of 90 s, and then runs for 500.
    site.write("t.swf", trace(&[[0, 10, 1, 1000], [20, 100, 3, 100], [25, 10, 4, 10], [30, 500, 1, 1000]]));
    let waits = cells(&site, "replay t.swf --policy easy,predictive", "policy max_wait_seconds");
    assert_eq!(waits, ["easy 100", "predictive 505"]);
    // Here the first has not ended when the last comes.
    site.write("t.swf", trace(&[[0, 31, 1, 1000], [20, 100, 2, 100], [25, 10, 4, 10], [30, 500, 1, 1000]]));
    assert_eq!(cells(&site, "replay t.swf --policy predictive", "max_wait_seconds"), ["100"]);
}

/// One node of four CPUs. `ua` submits three whole-node hours at once and `ub` one, half an hour later. They ran in turn.
fn small_site() -> TestSite {
    let mut site = TestSite::new();
    let settings = "timezone = 'UTC'\n[[billing.rate]]\nper = 'core-hour'\nprice = '0.50'\n[[cluster]]\nname = 'lab'\n\
        node = [{ names = 'n1', cpus = 4, memory = '8G' }]\npartition = [{ name = 'main', nodes = 'n1' }]\n";
    site.edit_settings(|_| settings.to_owned());
    let row = |(hour, (user, minute)): (usize, (&str, u32))| {
        let day = "2026-03-02T";
        format!(
            "{hour}|{user}|def-{user}|COMPLETED|{day}01:{minute:02}:00|{day}0{hour}:00:00|{day}0{}:00:00|02:00:00|cpu=4,mem=1G,node=1\n",
            hour + 1
        )
    };
    let rows: String = (1..).zip([("ua", 0), ("ua", 0), ("ua", 0), ("ub", 30)]).map(row).collect();
    site.load(format!("JobID|User|Account|State|Submit|Start|End|Timelimit|AllocTRES\n{rows}"));
    site.now = Some("2026-04-01T00:00:00Z".to_owned());
    site
}

#[test]
fn the_store_is_replayed_beside_the_record_and_left_as_it_was() {
    let site = small_site();
    let before = site.contents();
    // Fair-share lets ub go second: half an hour's wait for two and a half, and ua's last two wait an hour more.
    let expected = [
        "def-ua site 6000.0 2400.0 0.5",
        "def-ua recorded 3600.0 null 0.5",
        "def-ub site 1800.0 -7200.0 0.5",
        "def-ub recorded 9000.0 null 0.5",
    ];
    assert_eq!(
        cells(&site, "replay --by group", "group policy mean_wait_seconds wait_change_seconds target_share"),
        expected
    );
    assert_eq!(cells(&site, "replay --policy fcfs", "policy max_wait_seconds"), ["fcfs 9000", "recorded 9000"]);
    assert_eq!(site.contents(), before);
}

#[test]
fn other_settings_change_waits_and_bills() {
    let site = small_site();
    let more = "[[billing.rate]]\nper = 'core-hour'\nprice = '0.75'\n[cluster]\nnode = [{ names = 'n[2-4]', cpus = 4, memory = '8G' }]\n\
        partition = [{ name = 'main', nodes = 'n[1-4]' }]\n";
    site.write("more.toml", more);
    assert_eq!(cells(&site, "replay --with more.toml", "policy processors max_wait_seconds")[1], "site, changed 16 0");
    let bills = site.run("replay --with more.toml --by bill --html page.html --output csv");
    assert!(bills.contains("ua,\"site, changed\",9.00,3.00") && bills.contains("ub,recorded,2.00,"), "{bills}");
    let page = std::fs::read_to_string(site.scratch.path().join("page.html")).unwrap();
    assert!(page.contains("<svg") && page.contains("<td>def-ub</td>") && page.contains("cannot know"));
    site.write("typo.toml", "[cluster.fairshare]\nhalflife = '1-00:00:00'\n");
    let message = site.fails("replay --with typo.toml", 1);
    assert!(message.contains("typo.toml") && message.contains("did you mean `half_life`"), "{message}");
}

#[test]
fn the_record_is_billed_as_invoices_bill_it_and_whole_nodes_as_they_are_given() {
    let site = small_site();
    let times = "2026-03-05T00:00:00|2026-03-05T00:00:00|2026-03-05T10:00:00";
    // Ten hours on one CPU each: past its limit, with the partition's limit, and lost with its node.
    let rows = [("COMPLETED", "01:00:00"), ("COMPLETED", "Partition_Limit"), ("NODE_FAIL", "12:00:00")];
    let rows = (11..)
        .zip(rows)
        .map(|(id, (state, limit))| format!("{id}|uc|def-uc|{state}|{times}|{limit}|cpu=1,mem=1G,node=1\n"));
    site.load(format!("JobID|User|Account|State|Submit|Start|End|Timelimit|AllocTRES\n{}", rows.collect::<String>()));
    site.write(
        "whole.toml",
        "[cluster]\npartition = [{ name = 'main', whole_node = true, max_time = '1-00:00:00' }]\n",
    );
    let bills = site.run("replay --from 2026-03-05 --with whole.toml --by bill --output csv");
    assert!(bills.ends_with("uc,site,10.00,0.00\nuc,\"site, changed\",40.00,30.00\nuc,recorded,10.00,\n"), "{bills}");
    for (names, problem) in [("n[1-2]", "n1 is there twice"), ("n2", "n2 is in no partition")] {
        site.write("nodes.toml", format!("[[cluster.node]]\nnames = '{names}'\ncpus = 4\nmemory = '8G'\n"));
        assert!(site.fails("replay --with nodes.toml", 1).contains(problem));
    }
}
