//! Every way of saving the same jobs gives the same store, and a bad row is named and kept.

use std::io::Write;

use crate::support::{HEADER, TestSite, assert_near, job_row, maple};

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn dump(rows: &[String]) -> String {
    format!("{HEADER}\n{}\n", rows.join("\n"))
}

#[test]
fn a_dump_gives_the_same_rows_however_it_was_saved() {
    let clean = dump(&[job_row(1, "fit"), job_row("2_7", "données")]);
    let expected = TestSite::new();
    expected.load(&clean);
    assert_eq!(expected.cpu_hours(), 4.0);
    let quoted: String = clean.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\",\""))).collect();
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let times = |format: [&str; 3]| {
        ["07", "08", "09"]
            .iter()
            .zip(format)
            .fold(clean.clone(), |text, (hour, spelled)| text.replace(&format!("2025-03-03T{hour}:00:00"), spelled))
    };
    let variants: Vec<(&str, Vec<u8>)> = vec![
        ("trailing delimiter", clean.replace('\n', "|\n").into()),
        ("CRLF and a byte-order mark", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into()),
        ("tabs", clean.replace('|', "\t").into()),
        ("two-character delimiter", clean.replace('|', ";;").into()),
        ("quoted CSV", quoted.into()),
        ("UTF-16", utf16),
        ("gzip", gzip(clean.as_bytes())),
        (
            "prompt and warnings",
            format!("$ sacct -P\n{}", clean.replacen('\n', "\nsacct: warning: slow\n\n", 1)).into(),
        ),
        ("old and lower-case names", clean.replace("AllocCPUS", "ncpus").into()),
        ("epoch times", times(["1740985200", "1740988800", "1740992400"]).into()),
        (
            "times with offsets",
            times(["2025-03-03T02:00:00-0500", "2025-03-03T08:00:00Z", "2025-03-03T10:00:00+01:00"]).into(),
        ),
        ("header repeated", format!("{}{}", dump(&[job_row(1, "fit")]), dump(&[job_row("2_7", "données")])).into()),
    ];
    for (name, bytes) in variants {
        let site = TestSite::new();
        site.load(bytes);
        assert_eq!(site.contents(), expected.contents(), "{name}");
    }
    let site = TestSite::new();
    site.write("bare", clean.split_once('\n').unwrap().1);
    assert!(site.fails("ingest bare", 1).contains("--columns"));
    site.run(&format!("ingest bare --columns {}", HEADER.replace('|', ",")));
    assert_eq!(site.contents(), expected.contents());
}

#[test]
fn dumps_with_other_columns_may_follow_each_other_in_one_file() {
    let site = TestSite::new();
    site.load("JobID|User|Account|ElapsedRaw|NCPUS\n1|ua|chem|3600|2\nJobID|Account|User|NCPUS|ElapsedRaw\n2|phys|ub|3|7200\n");
    assert_eq!(site.sql("SELECT user_name, account, alloc_cpus FROM jobs ORDER BY 1"), ["ua,chem,2", "ub,phys,3"]);
}

#[test]
fn delimiters_and_line_breaks_in_free_text_shift_nothing() {
    let names = ["a|b", "|", "x\ny", "x|1\nb|y|", "first\n\nthird", "COMPLETED|ua"];
    for name_is_last in [false, true] {
        let site = TestSite::new();
        let row = |(index, name): (usize, &&str)| {
            if name_is_last { format!("{}|{name}", job_row(index + 1, "c")) } else { job_row(index + 1, name) }
        };
        let header =
            if name_is_last { format!("{}|JobName", HEADER.replace("JobName", "QOS")) } else { HEADER.to_owned() };
        site.load(format!("{header}\n{}\n", names.iter().enumerate().map(row).collect::<Vec<_>>().join("\n")));
        let found = site.json("sql 'SELECT job_name, user_name FROM jobs ORDER BY job_number'");
        assert_eq!(found.iter().map(|job| job["job_name"].as_str().unwrap()).collect::<Vec<_>>(), names);
        assert!(found.iter().all(|job| job["user_name"] == "ua"));
    }
}

#[test]
fn rows_that_spread_over_lines_survive_being_cut_into_chunks() {
    let site = TestSite::new();
    let rows: Vec<String> =
        (1..=30_000).map(|id| job_row(id, if id % 3 == 0 { "two\nlines|and a bar" } else { "plain" })).collect();
    assert_eq!(site.load(dump(&rows))["new_jobs"], 30_000);
    assert_eq!(site.sql("SELECT count(*) FROM jobs WHERE job_name = 'two' || chr(10) || 'lines|and a bar'"), ["10000"]);
}

#[test]
fn a_user_between_two_columns_of_free_text_is_found_by_the_other_rows() {
    let site = TestSite::new();
    site.load("JobID|JobName|User|Comment|ElapsedRaw\n1|plain|alice|x|1\n2|a|b|alice|c|1\n3|a|alice|b|c|1\n");
    assert_eq!(
        site.sql("SELECT job_name, user_name, comment FROM jobs ORDER BY job_id"),
        ["plain,alice,x", "a|b,alice,c", "a,alice,b|c"]
    );
}

#[test]
fn a_bad_row_is_set_aside_with_its_place_and_its_neighbours_load() {
    let site = TestSite::new();
    site.write(
        "march.psv",
        dump(&[job_row(1, "a"), job_row(2, "b").replace("01:00:00", "soon"), "3|cut|ua".to_owned(), job_row(4, "d")]),
    );
    let message = site.fails("ingest march.psv", 3);
    assert!(
        message.contains("march.psv:3: Elapsed is \"soon\", not a duration")
            && message.contains("march.psv:4: the row has 3 cells for 10 columns"),
        "{message}"
    );
    assert_eq!(site.sql("SELECT job_id FROM jobs ORDER BY 1"), ["1", "4"]);
    assert_eq!(site.json("imports set-aside")[1]["text"], "3|cut|ua");
}

#[test]
fn an_ambiguous_date_waits_for_its_format_and_is_then_retried() {
    let site = TestSite::new();
    site.write("dump", "JobID|Start|Elapsed|NCPUS\n1|03/04/2025 08:00:00|01:00:00|2\n");
    assert!(site.fails("ingest dump", 3).contains("--time-format"));
    site.run("imports retry --time-format '%d/%m/%Y %H:%M:%S'");
    assert_eq!(site.json("usage --by month")[0]["month"], "2025-04");
    assert!(site.json("imports set-aside").is_empty());
}

#[test]
fn a_file_that_cannot_be_read_leaves_the_store_as_it_was() {
    let site = TestSite::new();
    site.write("good", dump(&[job_row(1, "a")]));
    let whole = gzip(dump(&(2..5_000).map(|id| job_row(id, "b")).collect::<Vec<_>>()).as_bytes());
    let cases: [(&[u8], &str); 5] = [
        (&whole[..whole.len() / 2], "gzip stream is cut off"),
        (b"Dear colleague,\nhere are the jobs.\n", "not a form of job records"),
        (b"User|Account|Elapsed\nua|chem|01:00:00\n", "no JobID"),
        (b"{\"jobs\": [{\"job_id\": 1, \"time\": {}}, {\"job", "JSON is cut off"),
        (&[b"JobID|JobName\n1|", &[b'x'; 18 << 20][..]].concat(), "bad:2: the line is over 16 MiB"),
    ];
    for (bytes, cause) in cases {
        site.write("bad", bytes);
        let message = site.fails("ingest good bad", 1);
        assert!(message.contains(cause) && message.contains("bad") && message.contains("help:"), "{message}");
    }
    assert!(site.contents().is_empty() && site.json("imports list").is_empty());
}

#[test]
fn a_dump_with_few_columns_says_what_it_cannot_answer() {
    let site = TestSite::new();
    site.write("dump", "JobID|State\n1|COMPLETED\n");
    let message = site.fails("ingest dump", 0);
    assert!(message.contains("CPU-hours and fair-share (no NCPUS)") && message.contains("sacct -a -D -P"), "{message}");
    assert!(site.json("usage")[0]["cpu_hours"].is_null());
}

#[test]
fn a_value_cut_short_in_fixed_width_is_unknown() {
    let site = TestSite::new();
    site.load(format!(
        "JobID           JobName    Account      State \n------------ ---------- ---------- ---------- \n{}{}{}",
        "12345678_10  long name+ def-somep+ OUT_OF_ME+ \n",
        "12345678_10+      batch       chem CANCELLED+ \n",
        "12345678_10+     extern       chem  COMPLETED \n"
    ));
    assert_eq!(site.sql("SELECT job_id, job_name, account, state FROM jobs"), ["12345678_10,,,OUT_OF_MEMORY"]);
    assert_eq!(site.sql("SELECT job_id, step FROM steps ORDER BY 2"), ["12345678_10,batch", "12345678_10,extern"]);
}

#[test]
fn what_a_newer_slurm_adds_is_kept() {
    let site = TestSite::new();
    site.load("JobID|State|AllocTRES|End|Mood\n1|TELEPORTED|cpu=2,gres/qpu=3|2025-03-03T09:00:00|calm\n");
    assert_eq!(site.run("sacct -j 1 -nP -o State,AllocTRES"), "TELEPORTED|cpu=2,gres/qpu=3\n");
    assert_eq!(site.json("sql 'SELECT other_fields FROM job_records'")[0]["other_fields"], r#"{"Mood":"calm"}"#);
}

#[test]
fn local_times_are_right_at_both_clock_changes() {
    let site = TestSite::init("--timezone America/Toronto");
    site.load("JobID|Start|End|Elapsed|NCPUS\n1|2025-11-02T01:50:00|2025-11-02T01:05:00|00:15:00|1\n2|2025-11-02T01:30:00|2025-11-02T03:00:00|01:30:00|1\n3|2025-03-09T01:45:00|2025-03-09T03:15:00|00:30:00|1\n");
    // 05:50Z, 06:30Z and 06:45Z.
    assert_eq!(
        site.sql("SELECT to_unixtime(start_time) FROM jobs ORDER BY job_id"),
        ["1762062600", "1762065000", "1741502700"]
    );
    site.write("skipped", "JobID|Start\n4|2025-03-09T02:30:00\n");
    assert!(site.fails("ingest skipped", 3).contains("--timezone"));
}

#[test]
fn with_several_clusters_a_dump_that_names_none_needs_one() {
    let site = TestSite::new();
    site.run("clusters add beta");
    site.write("dump", dump(&[job_row(1, "a")]));
    assert!(site.fails("ingest dump", 1).contains("add --cluster with one of local, beta"));
    site.run("ingest dump --cluster beta");
    site.run("ingest dump --cluster local");
    assert_eq!(site.sql("SELECT cluster FROM jobs ORDER BY 1"), ["beta", "local"]);
}

#[test]
fn folders_and_standard_input_are_read() {
    let site = TestSite::new();
    std::fs::create_dir_all(site.scratch.path().join("logs/2025")).unwrap();
    site.write("logs/2025/a.gz", gzip(dump(&[job_row(1, "a")]).as_bytes()));
    site.write("logs/b.swf", "; UnixStartTime: 1740988800\n2 0 10 1800 4 -1 -1 4 3600 -1 1 7 1 -1 -1 -1 -1 -1\n");
    site.write("logs/c", "03/03/2025 09:00:00;E;3[2].head;user=ua start=1740988800 end=1740992400 exec_host=n1/0-2+n2/0*5 Exit_status=0 resources_used.walltime=01:00:00\n");
    site.write("logs/.DS_Store", [0, 1, 2]);
    let input = std::fs::File::open(site.write("piped", dump(&[job_row(4, "d")]))).unwrap();
    assert!(site.command("ingest logs -").stdin(input).output().unwrap().status.success());
    assert_eq!(
        site.sql("SELECT job_id, alloc_cpus * elapsed_seconds FROM jobs ORDER BY 1"),
        ["1,7200", "2,7200", "3_2,28800", "4,7200"]
    );
}

const COMPARED: &str = "job_id, job_id_raw, job_name, user_name, account, state, start_time, end_time, elapsed_seconds, alloc_cpus, alloc_nodes";

fn maple_from(files: &[&str]) -> TestSite {
    let site = TestSite::maple();
    files.iter().for_each(|file| drop(site.run(&format!("ingest {}", maple(file)))));
    site
}

#[test]
fn slurms_text_and_json_agree() {
    // The dumps were taken seconds apart, so running jobs differ.
    let query = format!(
        "SELECT {COMPARED}, alloc_gpus, req_mem_bytes, peak_mem_bytes, round(cpu_used_seconds), comment FROM jobs WHERE state != 'RUNNING' ORDER BY job_id, end_time"
    );
    let (text, json) = (maple_from(&["all.psv.gz"]), maple_from(&["all.json.gz"]));
    assert_eq!(text.sql(&query), json.sql(&query));
    let steps = "SELECT job_id, step, state, start_time, end_time, max_rss_bytes, max_disk_read_bytes, tasks FROM steps ORDER BY job_id, step, start_time";
    assert_eq!(text.sql(steps), json.sql(steps));
    assert!(text.sql(steps).len() > 100);
}

#[test]
fn the_completion_log_agrees_with_sacct_where_it_can_and_loses_where_it_cannot() {
    // 38 was suspended and 62 resized, and Slurm's database changed the quotes in the name of 47.
    let query = format!(
        "SELECT {COMPARED} FROM jobs WHERE elapsed_seconds > 0 AND state != 'RUNNING' AND job_number NOT IN (38, 47, 62) ORDER BY job_id, end_time"
    );
    let text = maple_from(&["by-id-noconvert.psv.gz"]);
    assert_eq!(maple_from(&["jobcomp.log"]).sql(&query), text.sql(&query));
    let finished = format!(
        "SELECT {COMPARED}, partition_name, exit_code FROM jobs WHERE state != 'RUNNING' ORDER BY job_id, end_time"
    );
    for order in [
        ["jobcomp.log", "all.json.gz", "by-id-noconvert.psv.gz"],
        ["by-id-noconvert.psv.gz", "jobcomp.log", "all.json.gz"],
    ] {
        assert_eq!(maple_from(&order).sql(&finished), text.sql(&finished), "{order:?}");
    }
}

#[test]
fn a_resized_run_counts_each_second_once() {
    // 64 CPUs for 9 s, then 32 for the remaining 32 s.
    let site = maple_from(&["by-id-noconvert.psv.gz"]);
    assert_eq!(
        site.sql("SELECT alloc_cpus, elapsed_seconds FROM jobs WHERE job_id = '62' ORDER BY start_time"),
        ["64,9", "32,32"]
    );
    assert_near(
        site.json("usage --user carol --by state").iter().find(|row| row["state"] == "RESIZING").unwrap()["cpu_hours"]
            .as_f64(),
        64.0 * 9.0 / 3600.0,
    );
}

#[test]
fn every_field_is_printed_again_as_slurm_printed_it() {
    let mut site = maple_from(&["by-id-noconvert.psv.gz"]);
    site.now = Some("2027-01-02T17:01:26Z".to_owned());
    let expected =
        std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(maple("all.psv.gz")).unwrap()))
            .unwrap();
    let columns = expected.lines().next().unwrap().replace('|', ",");
    assert_eq!(
        site.run(&format!("sacct -a -P -D -S 2027-01-02T16:00:00 -E 2027-01-02T18:00:00 -o {columns}"))
            .lines()
            .collect::<Vec<_>>(),
        expected.lines().collect::<Vec<_>>()
    );
}

#[test]
fn our_own_json_loads_back_as_the_same_jobs() {
    let (first, second) = (maple_from(&["by-id-noconvert.psv.gz"]), TestSite::maple());
    second.load(first.run("sacct -a -D --json -S 2027-01-01"));
    let query = format!(
        "SELECT {COMPARED}, exit_code, req_mem_bytes, peak_mem_bytes, time_limit_seconds FROM jobs WHERE eligible_time < '2027-01-03' ORDER BY job_id, end_time"
    );
    assert_eq!(second.sql(&query), first.sql(&query));
}
