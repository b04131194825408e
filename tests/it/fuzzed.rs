//! Inputs that once made a parser panic, hang or misread. `tests/fuzz` looks for more.

mod targets;

use std::time::{Duration, Instant};

use coreyear::model::time_spec::{self, Direction};
use coreyear::model::{Seconds, Timestamp, Zone, hostlist};
use coreyear::site::{sheet, slurm_conf};

use self::targets::{Bench, TARGETS};
use crate::support::{TestSite, maple, project};

/// A target that turned everything away at the door would fuzz nothing.
#[test]
fn each_fuzz_target_takes_good_input_and_refuses_bad() {
    let (bench, read) = (Bench::new(), |path: &str| std::fs::read(project("tests/data").join(path)).unwrap());
    for (name, target) in TARGETS {
        let good = match name {
            "records" => read("maple/jobcomp.log"),
            "headless" => "JobID,Start\n~\n%d/%m/%Y %H:%M\n1~03/04/2026 08:00\n".into(),
            "stored" => "JobID|State\n1|FAILED\n".into(),
            "values" => "c[1-3]".into(),
            "slurm_conf" => read("maple/slurm.conf"),
            "settings" => read("format-1/data/coreyear.toml"),
            "tables" => read("maple/sacctmgr-dump.cfg"),
            "workbook" => read("roster.xlsx"),
            "script" => "#!/bin/sh\n#SBATCH --mem=4G\n".into(),
            "commands" => "sacct\n-nj\n99".into(),
            _ => panic!("{name} has no example"),
        };
        assert!(target(&bench, &good), "{name}");
        assert!(!target(&bench, b"\xff\n\n\n?"), "{name}");
    }
}

/// Each of these took minutes, because every line was tried with thousands of those after it.
#[test]
fn quoted_rows_and_bad_lines_take_time_in_proportion() {
    let rows = |row: fn(usize) -> String| (1..=5_000).map(|id| row(id) + "\n").collect::<String>();
    let quoted = rows(|id| format!("\"{id}\",\"ua\",\"FAILED\",\"name\""));
    let last = "9999,ua,FAILED,\"two\nlines\"\n";
    let cases = [
        (quoted, "5001"),
        (rows(|id| format!("job{id},ua,FAILED,name")), "1"),
        (rows(|_| "a,b".to_owned()), "1"),
        (rows(|_| "word\nword".to_owned()), "1"),
    ];
    for (rows, loaded) in cases {
        let (site, began) = (TestSite::new(), Instant::now());
        site.write("dump", format!("JobID,User,State,JobName\n{rows}{last}"));
        site.output("ingest dump");
        assert!(began.elapsed() < Duration::from_secs(30), "{}", &rows[..20]);
        assert_eq!(site.sql("SELECT count(*) FROM jobs"), [loaded]);
        assert_eq!(site.sql("SELECT length(job_name) FROM jobs WHERE job_id = '9999'"), ["9"]);
    }
}

#[test]
fn a_letter_of_two_bytes_hides_no_key_of_the_completion_log() {
    let (site, log) = (TestSite::new(), std::fs::read_to_string(maple("jobcomp.log")).unwrap());
    site.load(log.lines().next().unwrap().replace("WorkDir=/home/dave", "WorkDir=/home/dave/abcé"));
    assert_eq!(site.sql("SELECT alloc_cpus, work_dir FROM job_records"), ["1,/home/dave/abcé"]);
}

#[test]
fn an_error_from_within_a_file_names_it() {
    let site = TestSite::new();
    site.write("cut.json", "[{\"logical_usage\": 1,");
    assert!(site.fails("ingest cut.json", 1).contains("cut.json: the JSON is cut off"));
    site.write("metrics", "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 5\n");
    assert!(site.fails("ingest metrics", 1).contains("metrics: the exporter's output does not say which host"));
}

#[test]
fn a_sheets_rows_keep_their_lines_below_blank_ones() {
    let upload = sheet::Upload::new("t", "name\r\na\r\n\r\n\nb\nc".to_owned());
    let rows = sheet::Sheet::read(&upload, &[&["name"]]).unwrap().rows;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.line)), [2, 5, 6]);
}

#[test]
fn a_file_of_no_true_age_is_not_taken_for_an_old_one() {
    let site = TestSite::bare();
    let read = |line| coreyear::ingest::file_ages::read(&site.write("ages", line), Timestamp(1 << 30), Seconds::DAY);
    assert!(read("ua nan 1 /a\n").unwrap_err().to_string().contains("ages:1: the line is not"));
    assert!(read("ua -0.5 1 /a\n").unwrap().is_empty());
}

#[test]
fn times_end_with_the_year_9999() {
    assert_eq!(time_spec::parse("uts253402300800", Zone::UTC, Timestamp(0), Direction::Past), None);
    assert!(sheet::date("+262142-12-31", None).is_err());
}

#[test]
fn a_short_host_list_cannot_stand_for_gigabytes() {
    assert_eq!(hostlist::expand(&format!("{}[1-100000]", "n".repeat(10_000))), None);
}

#[test]
fn a_number_too_long_for_a_range_stays_out_of_brackets() {
    assert_eq!(hostlist::compress(&["n5", "n92233720368547758072"]), "n5,n92233720368547758072");
}

#[test]
fn a_stray_bracket_spoils_a_host_list() {
    assert_eq!(hostlist::expand("r0-2]n[12]"), None);
}

#[test]
fn a_cpu_time_that_no_job_could_reach_is_set_aside() {
    let site = TestSite::new();
    site.write("dump", "JobID|Start|NCPUS|CPUTimeRAW\n1|1790000000|1|8191.999999999P\n2|1790000000|2|7200\n");
    assert!(site.fails("ingest dump", 3).contains("dump:2: CpuTime is 9223372036853"));
    assert_eq!(site.cpu_hours(), 2.0);
}

#[test]
fn every_entry_of_a_nodes_gres_counts() {
    let site = TestSite::bare();
    let cluster = slurm_conf::read(&site.write("slurm.conf", "NodeName=a Gres=no_consume,gpu:t4:1,gpu:t4:2")).unwrap();
    assert_eq!(cluster.nodes[0].gpus["t4"], 3);
}
