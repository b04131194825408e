//! Real sites' files, which are kept beside the project with their sources and independently counted figures.

use coreyear::fairshare::ShareTree;
use coreyear::site::accounts::{Accounts, Association, AssociationKey};
use coreyear::site::settings::{Algorithm, Fairshare};

use crate::support::{TestSite, shared};

fn read(path: &str) -> String {
    std::fs::read_to_string(shared(path)).unwrap()
}

fn loaded(path: &str, options: &str) -> TestSite {
    let site = TestSite::init(if path.contains("daylight") { "--timezone America/Toronto" } else { "--timezone UTC" });
    site.run(&format!("ingest {} {options}", shared("samples").join(path).display()));
    site
}

/// Files in which rows repeat, with the distinct jobs, steps and CPU-seconds that are left.
const REPEATING: [(&str, [&str; 3]); 3] = [
    ("sacct/meta-allfields-2020.psv", ["0", "1", "-"]),
    // One of its two jobs is there three times, at 178,905,088 CPU-seconds each.
    ("sacct/meta-multiline-2023.txt", ["2", "2", "1154523136"]),
    ("sacct/buffalo-allfields-bars-2021.psv", ["2", "7", "-"]),
];

#[test]
#[ignore = "needs ../shared"]
fn every_job_file_gives_the_figures_that_were_counted_for_it() {
    let sources = read("samples/SOURCES.md");
    let mut checked = 0;
    for line in sources.lines().filter(|line| {
        ["sacct/", "sacct-json/", "jobcomp/", "jobstats/", "pbs/", "swf/", "seff/job"]
            .iter()
            .any(|kind| line.starts_with(&format!("| `{kind}")))
    }) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let path = cells[1].trim_matches('`');
        let layout = ["X", "N", "A"].into_iter().find(|name| line.contains(&format!("ayout {name}.")));
        let columns = layout.map(|name| {
            format!("--columns {}", sources.split(&format!("- {name}: `")).nth(1).unwrap().split('`').next().unwrap())
        });
        let site = loaded(path, &columns.unwrap_or_default());
        let found = site
            .sql("SELECT count(*), (SELECT count(*) FROM steps) AS steps, sum(alloc_cpus * elapsed_seconds) FROM jobs")
            .remove(0);
        let expected = REPEATING.iter().find(|(name, _)| *name == path).map_or(&cells[6..9], |(_, figures)| figures);
        assert!(
            found.split(',').zip(expected).all(|(found, expected)| found == *expected || *expected == "-"),
            "{path}: {found} is not {expected:?}"
        );
        if let Ok(cpu_seconds @ 1..) = expected[2].parse::<u64>() {
            assert_eq!((site.cpu_hours() * 3_600.0).round(), cpu_seconds as f64, "{path}");
        }
        checked += 1;
    }
    assert_eq!(checked, 44);
}

#[test]
#[ignore = "needs ../shared"]
fn every_pitfall_gives_its_right_result() {
    const HOURS: &str = "sum(alloc_cpus * elapsed_seconds) / 3600";
    let each = |columns: &str| format!("SELECT {columns} FROM jobs ORDER BY job_id, start_time");
    let all = |columns: &str| format!("SELECT {columns} FROM jobs");
    let steps = "(SELECT count(*) FROM steps) AS steps";
    for (file, query, expected) in [
        ("01-reqmem-suffixes.psv", each("req_mem_bytes / 1048576, 0"), "16384,0 8000,0 12288,0 ,0 1536,0"),
        ("01-reqmem-suffixes.psv", all(&format!("count(*), {HOURS}")), "5,29"),
        ("02-timelimit-words.psv", each("job_id, round(100 * time_efficiency, 2)"), "201, 202, 203,5.56"),
        ("03-never-started.psv", all(&format!("count(*), count(start_time), {HOURS}, avg(wait_seconds)")), "5,1,2,600"),
        (
            "04-bar-in-job-name.psv",
            each("replace(job_name, ' ', ''), user_name, alloc_cpus"),
            "plain,ua,2 sort|uniq,ua,4 try||retry,ub,8",
        ),
        ("05-step-rows.psv", all(&format!("count(*), min(state), {steps}, {HOURS}")), "2,COMPLETED,5,12"),
        ("06-requeued.psv", each("state, alloc_cpus * elapsed_seconds / 3600"), "REQUEUED,8 NODE_FAIL,4 COMPLETED,12"),
        (
            "07-gpu-tres.psv",
            each("alloc_gpus, replace(gpu_models, ',', '+')"),
            "2,a100=2 1,l40s=1 3,a100=1+v100=2 1,h100_3g.40gb=1 0,",
        ),
        ("08-maxrss-per-task.psv", each("mem_efficiency"), "0.5 0.75"),
        (
            "09-totalcpu-forms.psv",
            each("cpu_used_seconds, round(100 * cpu_efficiency, 2)"),
            "1800.5,50.01 10800,75 129600,75",
        ),
        (
            "11-daylight-saving.psv",
            each("to_unixtime(start_time) % 86400 / 60, elapsed_seconds / 60"),
            "340,30 240,240 390,60",
        ),
        (
            "12-heterogeneous.psv",
            all(&format!(
                "count(*), count(DISTINCT job_number), {steps}, {HOURS}, sum(alloc_gpus * elapsed_seconds) / 3600"
            )),
            "2,1,2,68,4",
        ),
        (
            "13-array-ids.psv",
            all(&format!("count(*), (SELECT max(job_id_raw) FROM step_records) AS raw, {HOURS}")),
            "3,1305,6",
        ),
        (
            "14a-json-old.json",
            each("state, alloc_cpus * elapsed_seconds, req_mem_bytes / 1048576, wait_seconds, time_limit_seconds"),
            "COMPLETED,14400,8192,300,7200",
        ),
        (
            "14b-json-new.json",
            each("state, alloc_cpus * elapsed_seconds, req_mem_bytes / 1048576, wait_seconds, time_limit_seconds"),
            "COMPLETED,14400,8192,300,",
        ),
        ("15-pbs-exec-host.log", each("alloc_cpus"), "3 9 24"),
        (
            "18-jobstats-zero-or-missing.psv",
            all(&format!("count(*), {HOURS}, sum(alloc_gpus * elapsed_seconds) / 3600")),
            "5,20,5",
        ),
        ("20-trailing-delimiter.psv", each("job_name, alloc_cpus"), "align,2 merge,3"),
        ("21-old-gres-column.psv", each("alloc_gpus"), "2 4 0"),
        (
            "22-impossible-cpu-time.txt",
            each("state, job_name, cpu_efficiency, cpu_time_impossible, alloc_cpus"),
            "CANCELLED,,0.5,false,4 COMPLETED,fit,,true,2",
        ),
    ] {
        assert_eq!(loaded(&format!("pitfalls/{file}"), "").sql(&query).join(" "), expected, "{file}");
    }
    let months = loaded("pitfalls/10-month-boundary.psv", "").json("usage --by month");
    assert_eq!(months.iter().map(|row| row["cpu_hours"].as_f64().unwrap()).collect::<Vec<_>>(), [22.0, 40.0]);
}

#[test]
#[ignore = "needs ../shared"]
fn februarys_usage_is_what_slurms_sreport_printed() {
    let site = TestSite::new();
    site.run(&format!("ingest {}", shared("slurm-reference/recorded-history/dumps/jobs.psv").display()));
    let report = read("slurm-reference/recorded-history/cases/sreport-accounts-seconds.out");
    let rows = report
        .lines()
        .map(|line| line.split('|').collect::<Vec<_>>())
        .filter(|row| row.len() == 6 && row[4] == "cpu" && !row[2].is_empty());
    let mut theirs: Vec<String> = rows.map(|row| format!("{} {} {}", row[1], row[2], row[5])).collect();
    theirs.sort();
    let ours = site
        .json("usage --by account,user --from 2025-02-01 --to 2025-03-01")
        .into_iter()
        .filter(|row| row["cpu_hours"].as_f64() > Some(0.0));
    let ours = ours.map(|row| {
        format!(
            "{} {} {:.0}",
            row["account"].as_str().unwrap(),
            row["user"].as_str().unwrap(),
            row["cpu_hours"].as_f64().unwrap() * 3_600.0
        )
    });
    assert!(theirs.len() > 10);
    assert_eq!(ours.collect::<Vec<_>>(), theirs);
}

#[test]
#[ignore = "needs ../shared"]
fn seff_gives_what_the_real_one_gave() {
    let report = loaded("seff/job-131042.psv", "").run("seff 131042");
    for line in
        ["CPU Utilized: 00:06:58", "CPU Efficiency: 98.58% of 00:07:04 core-walltime", "Memory Utilized: 14.86 GB"]
    {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_configurations_load() {
    let init =
        |name: &str| TestSite::init(&format!("--slurm-conf {}", shared("samples/slurm-conf").join(name).display()));
    let buddy = &init("uco-buddy.conf").json("clusters list")[0];
    assert_eq!([&buddy["nodes"], &buddy["cpus"]], [127, 4_048]);
    assert_eq!(init("buffalo-medium.conf").json("clusters list")[0]["nodes"], 217);
    let settings = |name: &str| coreyear::site::Site::open(&init(name).data()).unwrap().settings.clusters.remove(0);
    assert_eq!(
        (settings("meta-show-config.txt").priority.fairshare, settings("meta-show-partition.txt").partitions.len()),
        (250_000, 8)
    );
    let site = TestSite::new();
    site.run(&format!("accounts import {}", shared("samples/sacctmgr/show-qos.psv").display()));
    assert_eq!(site.json("accounts list --qos").len(), 5);
}

/// A tree from rows of account, user, parent, shares and usage.
fn tree(rows: &[(&str, &str, &str, u32, f64)], algorithm: Algorithm) -> ShareTree {
    let association = |&(account, user, parent, shares, _): &(&str, &str, &str, u32, f64)| Association {
        parent: parent.to_owned(),
        shares: Some(shares),
        ..Association::plain(AssociationKey::new(account, user))
    };
    let usage: Vec<_> = rows.iter().map(|row| (AssociationKey::new(row.0, row.1), row.4)).collect();
    ShareTree::new(
        Accounts { associations: rows.iter().map(association).collect(), complete: true, ..Accounts::default() },
        &usage,
        &Fairshare { algorithm, ..Fairshare::default() },
    )
}

fn words(table: &str, skip: usize) -> Vec<Vec<&str>> {
    table.lines().skip(skip).map(|line| line.split_whitespace().filter(|word| *word != "...").collect()).collect()
}

fn number(word: &str) -> f64 {
    word.parse().unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn real_sites_share_tables_are_reproduced() {
    let standing = |tree: &ShareTree, account: &str, user: &str| {
        tree.standings[tree.position(&AssociationKey::new(account, user)).unwrap()].clone()
    };

    // One whole account. The rest of its cluster is one account with the remaining shares and usage.
    let table = read("samples/sshare/depth-oblivious-one-account.txt");
    let rows = words(&table, 2);
    let (account, users) = rows.split_first().unwrap();
    let rest = (
        "rest",
        "",
        "root",
        (200.0 / number(account[2])).round() as u32 - 200,
        number(account[3]) / number(account[4]) - number(account[3]),
    );
    let members = users.iter().map(|row| ("hpceng", row[1], "hpceng", 100, number(row[4])));
    let oblivious = tree(
        &[rest, ("hpceng", "", "root", 200, 0.0)].into_iter().chain(members).collect::<Vec<_>>(),
        Algorithm::DepthOblivious,
    );
    for row in users {
        let ours = standing(&oblivious, "hpceng", row[1]);
        assert!(
            (ours.effective_usage - number(row[5])).abs() < 1e-5 && (ours.factor - number(row[6])).abs() < 5e-4,
            "{ours:?} {row:?}"
        );
    }

    // Three of ten members are shown.
    let table = read("samples/sshare/fair-tree-alliance-abridged.txt");
    let rows = words(&table, 3);
    let hidden = ("g", "others", "g", 7, 1_512_054.0 - rows.iter().map(|row| number(row[4])).sum::<f64>());
    let group = tree(
        &rows
            .iter()
            .map(|row| ("g", row[1], "g", 1, number(row[4])))
            .chain([hidden, ("g", "", "root", 1, 0.0)])
            .collect::<Vec<_>>(),
        Algorithm::FairTree,
    );
    for row in &rows {
        let ours = standing(&group, "g", row[1]);
        assert_eq!(
            format!("{:.6} {:.6} {:.4}", ours.norm_shares, ours.effective_usage, ours.level_factor()),
            format!("{} {} {:.4}", row[3], row[5], number(row[6]))
        );
    }

    // The root's children, of which the root user has no row of an account.
    let table = read("samples/sshare/fair-tree-aalborg.txt");
    let top: Vec<Vec<&str>> = table
        .lines()
        .filter(|line| line.starts_with(' ') && !line.starts_with("  "))
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .collect();
    let rows: Vec<_> =
        top.iter().map(|row| if row.len() == 5 { (row[0], &row[1..]) } else { (row[1], &row[2..]) }).collect();
    let cluster = tree(
        &rows.iter().map(|(name, row)| (*name, "", "root", number(row[0]) as u32, number(row[2]))).collect::<Vec<_>>(),
        Algorithm::FairTree,
    );
    assert_eq!(rows.len(), 21);
    for (name, row) in rows {
        let ours = standing(&cluster, name, "");
        assert!(
            (ours.norm_shares - number(row[1])).abs() < 2e-6 && (ours.effective_usage - number(row[3])).abs() < 1e-3,
            "{ours:?} {row:?}"
        );
    }

    // Each row alone: an account with these shares and this usage, beside one with all the rest.
    let table = read("samples/sshare/classic-missouri.txt");
    for row in words(&table, 2).iter().filter(|row| row[0] == "rcss" || row[0] == "general") {
        let (shares, usage) = ((number(row[3]) * 1e6).round() as u32, number(row[5]));
        let pair = tree(
            &[("a", "", "root", shares, usage), ("b", "", "root", 1_000_000 - shares, 1.0 - usage)],
            Algorithm::Classic,
        );
        assert!((standing(&pair, "a", "").factor - number(row[6])).abs() < 2e-3, "{row:?}");
    }
}
