//! What the recorded comparisons with Slurm leave out.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::support::{TestSite, maple};

fn loaded_maple() -> TestSite {
    let site = TestSite::maple();
    site.run(&format!("ingest {} {}", maple("events.psv"), maple("by-id-noconvert.psv.gz")));
    site
}

#[test]
fn a_link_is_the_command_of_its_name_and_never_replaces_a_real_one() {
    let site = loaded_maple();
    site.run("links bin");
    site.run("links bin");
    let mut sacct = Command::new(site.scratch.path().join("bin/sacct"));
    sacct
        .args(["-nPj3.0", "--form", "JobID,ReqMem,MaxRSS,Timelimit,Elapsed"])
        .env("COREYEAR_DATA", site.data())
        .env("COREYEAR_NOW", site.now.as_ref().unwrap());
    assert_eq!(String::from_utf8(sacct.output().unwrap().stdout).unwrap(), "3.0||107280K||00:00:09\n");
    site.write("sacct", "the real one");
    assert!(site.fails("links .", 1).contains("not a link to Coreyear"));
}

#[test]
fn an_unsupported_flag_is_refused_by_name() {
    let site = TestSite::new();
    for (command, name) in [
        ("sacct --yaml", "--yaml"),
        ("sacct -B -j 1", "--batch-script"),
        ("sacct --frobnicate", "--frobnicate"),
        ("sreport --federation user top", "--federation"),
        ("sreport cluster utilization foo=1", "foo=1"),
    ] {
        assert!(site.fails(command, 1).contains(name), "{command}");
    }
}

#[test]
fn old_and_new_names_and_the_environment_choose_the_columns() {
    let site = loaded_maple();
    // Job 39 was cancelled after waiting 12 s, which Slurm 22.05 could not show.
    assert_eq!(
        site.run("sacct -XP -j 39,64 -o Planned,Reserved"),
        "Planned|Reserved\n00:00:12|INVALID\n00:00:14|00:00:14\n"
    );
    let output = site
        .command("sacct -XnP -j 1")
        .env("SACCT_FORMAT", "jobname,start")
        .env("SLURM_TIME_FORMAT", "relative")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"hello|16:59:16\n");
}

#[test]
fn the_remaining_selections_find_their_jobs() {
    let site = loaded_maple();
    for (options, ids) in [
        ("-j 42 --whole-hetjob", "41+0 41+1"),
        ("-j 41 --whole-hetjob=no", "41+0"),
        ("-j 17_[5,33]", "17_5 17_33"),
        ("-j 74 --array", "74_1 74_3 74_5 74_7 74_9"),
        ("-a -I 64-96", "11 62 65"),
        ("-a -k 1", "22 40"),
        ("-a -s S -S 16:59:35 -E 16:59:45", "38"),
        ("-j 25,39,51 -R JobHeldUser", "25"),
        ("-a -g frank -r gpu", "14 67"),
    ] {
        assert_eq!(
            site.run(&format!("sacct -XnP -o JobID {options}")).split_whitespace().collect::<Vec<_>>().join(" "),
            ids,
            "{options}"
        );
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let site = loaded_maple();
    let mut sacct = site.command("sacct -a -o ALL,ALL").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    sacct.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let ended = sacct.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}

#[test]
fn seff_sums_the_peaks_of_a_steps_tasks_and_sums_up_an_array() {
    let site = loaded_maple();
    // The three tasks of step 3.0 peaked at 235,372,544 bytes between them, of 1,500 MiB.
    assert!(site.run("seff 3").contains("Memory Utilized: 224.47 MB\nMemory Efficiency: 14.96% of 1.46 GB\n"));
    let array = site.run("seff 16");
    assert!(array.starts_with("Job ID: 16\nArray Job ID: 16_12\n") && array.contains("Array 16: 12 tasks (11 COMPLETED, 1 FAILED)\n  Wall-clock time: median 00:00:04, from 00:00:02 to 00:00:07"), "{array}");
}

#[test]
fn sreport_includes_the_hour_that_is_under_way() {
    let mut site = TestSite::new();
    site.load("JobID|User|Account|Start|End|NCPUS\n1|ua|chem|2025-03-03T08:01:00|2025-03-03T08:03:00|2\n");
    site.now = Some("2025-03-03T08:05:00Z".to_owned());
    assert_eq!(site.run("sreport -nP user top start=today end=now format=login,used"), "ua|4\n");
}

#[test]
fn mistakes_in_settings_and_slurms_files_name_their_place() {
    let site = TestSite::bare();
    site.write("slurm.conf", "ClusterName=x\nNodeName=c[1-4] CPUs=many\n");
    assert!(site.fails("init --slurm-conf slurm.conf", 1).contains("slurm.conf:2: cpus is \"many\""));
    site.run("init");
    site.write("tree", "Cluster - 'x'\nParent - 'root'\nAccount - 'a':Fairshare=lots\n");
    assert!(site.fails("accounts import tree", 1).contains("tree:3: Fairshare is \"lots\""));
    site.edit_settings(|text| text.replace("half_life", "halflife"));
    let message = site.fails("usage", 1);
    assert!(message.contains("coreyear.toml: line") && message.contains("did you mean `half_life`?"), "{message}");
}
