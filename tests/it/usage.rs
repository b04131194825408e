//! Core-years and their kin, and SQL.

use crate::support::{TestSite, assert_near};

const YEAR: &str = "2025-01-01T00:00:00|2026-01-01T00:00:00";

fn site_with(conf: &str) -> TestSite {
    let site = TestSite::bare();
    site.write("slurm.conf", format!("ClusterName=test\n{conf}"));
    site.run("init --slurm-conf slurm.conf --timezone UTC");
    site
}

#[test]
fn a_core_year_is_a_physical_core_for_8760_hours_and_memory_counts_in_equivalents() {
    let site = site_with(
        "NodeName=t[1-2] CoresPerSocket=40 ThreadsPerCore=2\nNodeName=c1 CPUs=32\nPartitionName=whole Nodes=t[1-2] OverSubscribe=EXCLUSIVE\n",
    );
    site.load(format!(
        "JobID|User|Partition|NodeList|Start|End|AllocTRES|TotalCPU\n1|threads|whole|t[1-2]|{YEAR}|cpu=160,mem=376G,node=2|29200-00:00:00\n2|memory||c1|{YEAR}|cpu=2,mem=10000M,node=1|365-00:00:00\n"
    ));
    let [memory, threads] = &site.json("usage --by user")[..] else { panic!() };
    assert_eq!([&memory["core_years"], &memory["core_equivalent_years"]], [2.0, 2.5]);
    assert_eq!(
        [&threads["cpu_hours"], &threads["core_years"], &threads["core_equivalent_years"]],
        [160.0 * 8_760.0, 80.0, 80.0]
    );
    assert_eq!(site.sql("SELECT cpu_efficiency FROM jobs ORDER BY job_id"), ["1", "0.5"]);
}

#[test]
fn gpus_count_by_model_and_a_card_with_no_rgu_has_none() {
    let site = site_with("NodeName=g1 CPUs=32 Gres=gpu:t4:4\n");
    site.load(format!(
        "JobID|NodeList|Start|End|AllocTRES\n1||{YEAR}|cpu=3,gres/gpu:a100_40gb=1,gres/gpu:h100_3g.40gb=2,gres/gpu=3\n2||{YEAR}|cpu=1,gres/gpu:rtx8000=1\n3|g1|{YEAR}|cpu=1,gres/gpu=2\n"
    ));
    let rows = site.json("usage --by gpu_model");
    let expected = [
        ("a100_40gb", 1.0, Some(4.0)),
        ("h100_3g.40gb", 2.0, Some(12.2)),
        ("rtx8000", 1.0, None),
        ("t4", 2.0, Some(2.6)),
    ];
    assert_eq!(rows.len(), expected.len());
    for (row, (model, cards, rgu)) in rows.iter().zip(expected) {
        assert_eq!(
            (row["gpu_model"].as_str(), row["gpu_hours"].as_f64(), row["rgu_years"].is_null()),
            (Some(model), Some(cards * 8_760.0), rgu.is_none())
        );
        rgu.into_iter().for_each(|rgu| assert_near(row["rgu_years"].as_f64(), rgu));
    }
    assert!(site.fails("usage", 0).contains("rtx8000"));
    // With three cores to a unit, one core outweighs a card of a fifth of a unit.
    site.edit_settings(|text| {
        text.replace(
            "[cluster.measures]",
            "[cluster.measures]\nrgu = { rtx8000 = 0.2 }\nrgu_bundle = { cores = 3, memory = \"4G\" }",
        )
    });
    assert_near(site.json("usage --by gpu_model")[2]["rgu_years"].as_f64(), 1.0 / 3.0);
}

#[test]
fn a_job_is_split_at_the_edges_of_the_sites_own_months_and_award_years() {
    let site = TestSite::init("--timezone America/Toronto");
    site.load("JobID|Start|End|NCPUS\n1|2025-03-31T22:00:00|2025-04-01T03:00:00|4\n2|2025-03-31T23:00:00|2025-04-01T00:00:00|1\n");
    assert_eq!(
        site.run("usage --by award_year,month --output csv")
            .lines()
            .skip(1)
            .map(|row| row.splitn(5, ',').take(4).collect::<Vec<_>>().join(","))
            .collect::<Vec<_>>(),
        ["2024,2025-03,2,9", "2025,2025-04,0,12"]
    );
    assert_eq!(site.json("usage --from 2025-04-01")[0]["cpu_hours"], 12.0);
    assert_eq!(site.json("usage --to 2025-04")[0]["cpu_hours"], 9.0);
    assert!(site.fails("usage --from 03/04/25", 2).contains("2026-04-01"));
}

#[test]
fn months_add_up_to_the_whole_for_any_jobs() {
    for seed in 0..3 {
        let (site, mut rng) = (TestSite::init("--timezone Europe/Oslo"), fastrand::Rng::with_seed(seed));
        let (mut dump, mut cpu_seconds) = ("JobID|Start|End|ElapsedRaw|NCPUS\n".to_owned(), 0);
        for id in 1..=300 {
            let (start, length, cpus) = (rng.i64(1_735_689_600..1_767_225_600), rng.i64(1..9_000_000), rng.i64(1..500));
            // Some were suspended for a while.
            let elapsed = if rng.bool() { length } else { rng.i64(1..=length) };
            dump += &format!("{id}|{start}|{}|{elapsed}|{cpus}\n", start + length);
            cpu_seconds += cpus * elapsed;
        }
        site.load(dump);
        for query in ["usage", "usage --by month", "usage --by day", "usage --by award_year"] {
            let rows = site.json(query);
            assert_eq!(
                rows.iter().map(|row| (row["cpu_hours"].as_f64().unwrap() * 3_600.0).round() as i64).sum::<i64>(),
                cpu_seconds,
                "{query}"
            );
            assert_eq!(rows.iter().map(|row| row["jobs"].as_i64().unwrap()).sum::<i64>(), 300, "{query}");
        }
        let march = site.json("usage --by month").into_iter().find(|row| row["month"] == "2025-03").unwrap();
        assert_eq!(site.json("usage --from 2025-03-01 --to 2025-04-01")[0]["cpu_hours"], march["cpu_hours"]);
    }
}

#[test]
fn usage_goes_to_the_pi_of_the_account_or_of_the_user_or_is_unassigned() {
    let site = TestSite::new();
    site.write("roster", "username,category,pi\npa,faculty,\npb,faculty,\nua,graduate,pb\n");
    site.run("members import roster");
    site.load(format!(
        "JobID|User|Account|Start|End|NCPUS\n1|ua|def-pa_cpu|{YEAR}|1\n2|ua|chem|{YEAR}|2\n3|stranger|chem|{YEAR}|4\n"
    ));
    let rows = site.json("usage --by pi");
    assert_eq!(
        rows.iter().map(|row| (row["pi"].as_str().unwrap(), row["core_years"].as_f64().unwrap())).collect::<Vec<_>>(),
        [("pa", 1.0), ("pb", 2.0), ("unassigned", 4.0)]
    );
    site.run("allocations add def-pa --year 2025 --core-years 3");
    assert_near(site.json("allocations list")[0]["used_core_years"].as_f64(), 275.0 / 365.0);
}

#[test]
fn kept_sums_follow_new_records_and_new_settings() {
    let site = site_with("NodeName=c1 CPUs=32\n");
    site.load(format!("JobID|Start|End|AllocTRES\n1|{YEAR}|cpu=1,mem=8000M\n"));
    let equivalents = || site.json("usage")[0]["core_equivalent_years"].as_f64().unwrap();
    assert_eq!([equivalents(), equivalents()], [2.0, 2.0]);
    site.edit_settings(|text| text.replace("4000M", "2000M"));
    assert_eq!(equivalents(), 4.0);
    site.load(format!("JobID|Start|End|AllocTRES\n2|{YEAR}|cpu=1,mem=1M\n"));
    assert_eq!(equivalents(), 5.0);
}

#[test]
fn sql_reads_only_our_tables_and_writes_nothing() {
    let site = TestSite::new();
    site.load(format!("JobID|Start|End|NCPUS\n1|{YEAR}|1\n"));
    site.write("secret.csv", "a\n1\n");
    for query in [
        "DROP TABLE jobs",
        "CREATE TABLE t AS SELECT 1",
        "COPY jobs TO \"out.csv\"",
        "INSERT INTO job_records (job_id) VALUES (1)",
        "SET datafusion.execution.batch_size = 1",
        "SELECT * FROM \"secret.csv\"",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION \"secret.csv\"",
    ] {
        site.fails(&format!("sql '{query}'"), 1);
    }
    assert!(!site.scratch.path().join("out.csv").exists());
    assert_eq!(site.sql("SELECT count(*) FROM jobs"), ["1"]);
}

#[test]
fn a_query_that_wants_too_much_memory_is_stopped() {
    let site = TestSite::new();
    site.edit_settings(|text| format!("{text}\n[sql]\nmemory_limit = \"128M\"\n"));
    for query in [
        "SELECT max(length(repeat(CAST(value AS VARCHAR), 100000))) FROM range(100000)",
        "SELECT length(repeat('x', 1000000000))",
    ] {
        assert!(site.fails(&format!("sql \"{query}\""), 1).contains("more than 128M of memory"), "{query}");
    }
}

#[test]
fn sql_writes_parquet_and_its_text_stays_text() {
    let site = TestSite::new();
    site.load(format!("JobID|JobName|Start|End|NCPUS\n1|=cmd()\u{1b}[2J|{YEAR}|3\n"));
    assert_eq!(site.sql("SELECT job_name FROM jobs"), ["'=cmd()\u{1b}[2J"]);
    assert!(!site.run("sql 'SELECT job_name FROM jobs'").contains('\u{1b}'));
    site.run("sql 'SELECT alloc_cpus FROM jobs' --parquet out.parquet");
    let file = std::fs::File::open(site.scratch.path().join("out.parquet")).unwrap();
    let batch =
        parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(file, 10).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.column(0).as_ref(), &arrow::array::Int64Array::from(vec![3]));
}

#[test]
fn every_named_query_runs_and_the_manual_lists_every_column() {
    let site = TestSite::new();
    site.load(site.run("demo --export - --jobs 2000"));
    for named in site.json("sql") {
        let name = named["named"].as_str().unwrap();
        assert_eq!(site.json(&format!("sql --named {name}")).is_empty(), name == "left-running", "{name}");
    }
    let manual = std::fs::read_to_string(crate::support::project("docs/tables.md")).unwrap();
    for column in site.sql("SELECT DISTINCT column_name FROM information_schema.columns WHERE table_schema = 'public'")
    {
        assert!(manual.contains(&format!("`{column}`")), "docs/tables.md lacks {column}");
    }
}
