//! Samples, the rules that judge jobs by them, and the advice. The mail itself is tested in `.ci/support.py`.

use chrono::{DateTime, TimeDelta, Utc};

use crate::support::{TestSite, cells, shared};

const SETTINGS: &str = r#"timezone = "UTC"
mail.domain = "example.org"
outreach.min_jobs = 3
[[cluster]]
name = "lab"
node = [
    { names = "c[1-8]", cpus = 32, memory = "128000M" },
    { names = "g[1-4]", cpus = 32, memory = "128000M", gpus = { a100-40gb = 4 } },
    { names = "t1", cpus = 32, memory = "128000M", gpus = { t4 = 4 } },
]
partition = [{ name = "main", nodes = "c[1-8],g[1-4],t1", default = true, max_time = "1-00:00:00" }]
"#;
const COLUMNS: &str =
    "JobID|User|Account|Partition|State|Submit|Start|End|Timelimit|NNodes|NodeList|NCPUS|ReqTRES|AllocTRES|TotalCPU";

/// Ten hours under a limit of twelve. By default it uses what it asks for.
#[derive(Clone, Copy)]
struct Job {
    state: &'static str,
    hosts: &'static str,
    nodes: i64,
    cpus: i64,
    tasks: i64,
    busy: i64,
    asked_mib: i64,
    task_mib: i64,
    cards: i64,
    /// A card's use in per cent, at a minute of the run. `None` is no sample.
    gpu: fn(i64, i64) -> Option<i64>,
}

const PLAIN: Job = Job {
    state: "COMPLETED",
    hosts: "c1",
    nodes: 1,
    cpus: 4,
    tasks: 1,
    busy: 4,
    asked_mib: 16_000,
    task_mib: 12_000,
    cards: 0,
    gpu: |_, _| None,
};
const GPU: Job = Job { hosts: "g1", cards: 1, ..PLAIN };

fn lab() -> TestSite {
    let mut site = TestSite::new();
    site.edit_settings(|_| SETTINGS.to_owned());
    site.now = Some("2026-09-10T12:00:00Z".to_owned());
    site
}

/// Three runs of the job, a day apart.
fn planted(job: Job) -> TestSite {
    let (site, Job { state, hosts, nodes, cpus, tasks, busy, asked_mib, task_mib, cards, gpu }) = (lab(), job);
    let mut rows = format!("{COLUMNS}|NTasks|MaxRSS|JobName\n");
    let mut samples = "node,time,gpu,job_id_raw,utilization,memory_used_mib\n".to_owned();
    for id in 1..=3 {
        let start = "2026-09-01T00:00:00Z".parse::<DateTime<Utc>>().unwrap() + TimeDelta::days(id);
        let at = |minutes| (start + TimeDelta::minutes(minutes)).format("%FT%T");
        let of_cards = if cards > 0 { format!(",gres/gpu={cards},gres/gpu:a100-40gb={cards}") } else { String::new() };
        let held = format!("cpu={cpus},mem={asked_mib}M,node={nodes}{of_cards}");
        let (times, used) =
            (format!("{}|{0}|{}", at(0), at(600)), format!("{}-{:02}:00:00", busy * 10 / 24, busy * 10 % 24));
        let common = format!("def-oak|main|{state}|{times}|12:00:00|{nodes}|{hosts}|{cpus}|{held}|{held}|{used}");
        rows += &format!("{id}|ua|{common}|||work\n{id}.0||{common}|{tasks}|{task_mib}M|step\n");
        for (minute, card) in (0..=600).step_by(5).flat_map(|minute| (0..cards).map(move |card| (minute, card))) {
            samples.extend(
                gpu(card, minute).map(|busy| {
                    format!("{hosts},{},{card},{id},{busy},{}\n", at(minute), 11_000 + 200 * busy / 30 * 3)
                }),
            );
        }
    }
    site.load(rows);
    if samples.lines().count() > 1 {
        site.load(samples);
    }
    site
}

/// The rules broken, and the options advised.
fn verdict(job: Job) -> String {
    let site = planted(job);
    let text = cells(&site, "efficiency --by family --from 2026-09-01", "rules ask_for").join("");
    text.replace("null", "").replace("#SBATCH ", "").trim().to_owned()
}

#[test]
fn a_card_is_idle_only_where_samples_say_so() {
    let idle = planted(Job { gpu: |_, minute| Some(if minute <= 180 { 0 } else { 90 }), ..GPU });
    assert_eq!(cells(&idle, "efficiency --by rule --from 2026-09-01", "rule wasted_gpu_hours"), ["idle-gpu 9.0"]);
    let gap =
        Job { gpu: |_, minute| (!(60..180).contains(&minute)).then_some(if minute <= 230 { 0 } else { 90 }), ..GPU };
    let pauses = Job { gpu: |_, minute| Some(if minute % 200 < 100 { 0 } else { 90 }), ..GPU };
    for innocent in [gap, pauses, GPU, Job { state: "FAILED", gpu: |_, _| Some(0), ..GPU }] {
        assert_eq!(verdict(innocent), "");
    }
}

#[test]
fn advice_keeps_the_job_able_to_run() {
    let cases = [
        (Job { cards: 4, gpu: |card, _| Some(if card == 0 { 95 } else { 0 }), ..GPU }, "idle-gpu --gpus-per-node=1"),
        // Four nodes' memory on one.
        (
            Job {
                hosts: "c[1-4]",
                nodes: 4,
                cpus: 16,
                tasks: 16,
                busy: 16,
                asked_mib: 64_000,
                task_mib: 3_900,
                ..PLAIN
            },
            "spread --nodes=1 --mem=64000M",
        ),
        // 8 = 6 x 1.25; at worst 10 h + 60 CPU-hours / 8, and a tenth more.
        (
            Job { cpus: 16, tasks: 16, busy: 6, asked_mib: 32_768, task_mib: 1_500, ..PLAIN },
            "low-cpu --ntasks=8 --cpus-per-task=1 --mem=32G --time=19:15:00",
        ),
        // Tasks and threads: which to cut is not known.
        (Job { cpus: 16, tasks: 4, busy: 6, task_mib: 3_000, ..PLAIN }, "low-cpu"),
        (Job { state: "OUT_OF_MEMORY", asked_mib: 8_192, task_mib: 8_192, ..PLAIN }, "out-of-memory --mem=16G"),
        (Job { state: "OUT_OF_MEMORY", asked_mib: 120_000, task_mib: 120_000, ..PLAIN }, "out-of-memory"),
        // A T4 is 1.3 RGU to this card's 4: 10 h x (1 + 0.08 x (4 / 1.3 - 1)) x 1.1.
        (Job { gpu: |_, _| Some(8), ..GPU }, "gpu-too-large --gpus-per-node=t4:1 --time=13:00:00"),
    ];
    for (job, expected) in cases {
        assert_eq!(verdict(job), expected);
    }
}

#[test]
fn timeouts_are_not_called_waste() {
    let site = planted(Job { state: "TIMEOUT", ..PLAIN });
    let found =
        cells(&site, "efficiency --by rule --from 2026-09-01", "rule wasteful_jobs wasted_core_equivalent_hours");
    assert_eq!(found, ["timeouts 3 0.0"]);
}

#[test]
fn samples_load_once_are_thinned_and_can_be_taken_back() {
    let mut site = lab();
    let row = |minute: i64| format!("c1,2026-09-01T00:{minute:02}:00,60,{minute},{}\n", 100 + minute);
    let text = format!("node,time,seconds,cpus_busy,memory_used_mib\n{}", (1..=20).map(row).collect::<String>());
    let query = "SELECT count(*), round(avg(cpus_busy), 1), max(memory_used_mib) FROM node_samples";
    for _ in 0..2 {
        site.load(&text);
        assert_eq!(site.sql(query), ["20,10.5,120"]);
    }
    site.now = Some("2026-12-01T00:00:00Z".to_owned());
    site.run("telemetry tidy");
    assert_eq!(site.sql(query), ["2,10.5,120"]);
    let other = lab();
    other.load(&text);
    other.run("imports undo 1");
    assert_eq!(other.sql("SELECT count(*) FROM node_samples"), ["0"]);
    other.write("mac.csv", text.replace('\n', "\r"));
    assert!(other.fails("ingest mac.csv", 1).contains("carriage return"));
}

fn loaded(path: &str, options: &str) -> TestSite {
    let site = TestSite::new();
    site.run(&format!("ingest {} {options}", shared("samples").join(path).display()));
    site
}

#[test]
#[ignore = "needs ../shared"]
fn real_telemetry_gives_the_figures_that_were_counted_for_it() {
    let query = "SELECT node, gpu, count(*), round(avg(utilization), 2), max(memory_used_mib)
                 FROM gpu_samples GROUP BY 1, 2 ORDER BY 2";
    for (file, expected) in [
        ("nvidia-smi/v100-1s.csv", "n1,0,107,3.67,"),
        ("nvidia-smi/h100-all-fields.csv", "n1,0,1,100,19818"),
        ("nvidia-smi/h100-mig-all-fields.csv", "n1,0,1,,11125"),
        ("prometheus/h100-load.prom", "n1,0,1,100,19818"),
        ("pitfalls/16-nvidia-missing-values.csv", "n1,0,3,60,"),
        ("pitfalls/16-nvidia-missing-values.csv", "n1,1,3,,9000"),
    ] {
        let found = loaded(file, "--node n1").sql(query);
        assert!(found.iter().any(|row| row.starts_with(expected)), "{file}: {found:?}");
    }
    let percents = |file, column: &str| {
        let jobs = loaded(file, "").json("efficiency --by job --from 2000-01-01");
        let mut known: Vec<String> =
            jobs.iter().filter_map(|job| Some(format!("{:.1}", 100.0 * job[column].as_f64()?))).collect();
        known.sort();
        known.join(" ")
    };
    assert_eq!(loaded("jobstats/reportseff-gpu.psv", "").sql("SELECT max(gpu_busy_permille) FROM job_records"), ["95"]);
    assert_eq!(percents("pitfalls/18-jobstats-zero-or-missing.psv", "gpu_efficiency"), "0.0 80.0");
    assert_eq!(percents("pitfalls/08-maxrss-per-task.psv", "mem_efficiency"), "50.0 75.0");
}

#[test]
#[ignore = "needs ../shared"]
fn advice_is_seldom_too_small_for_the_later_jobs_of_a_real_trace() {
    let rows = loaded("swf/HPC2N-2002-2.1-cln.swf.gz", "").json("efficiency --backtest");
    // Its memory column nearly always repeats the request, so only time can be judged.
    let time = rows.iter().find(|row| row["resource"] == "time").unwrap();
    let [advised, too_small] = ["advised", "too_small"].map(|column| time[column].as_u64().unwrap());
    assert!(advised >= 200 && too_small * 100 <= advised, "{time}");
}
