//! `sshare` against what real Slurm printed, and `fairshare`.

use coreyear::fairshare::ShareTree;
use coreyear::model::tres;
use coreyear::model::weights::{BillingRule, Weights};
use coreyear::site::accounts::{Accounts, AssociationKey};
use coreyear::site::sacctmgr;
use coreyear::site::settings::{Algorithm, Fairshare};

use crate::support::{TestSite, maple};

fn recorded(name: &str) -> String {
    std::fs::read_to_string(maple(name)).unwrap()
}

fn loaded_maple() -> TestSite {
    let mut site = TestSite::maple();
    site.run(&format!("ingest {} {}", maple("events.psv"), maple("by-id-noconvert.psv.gz")));
    site.now = Some("2027-01-02T17:01:19Z".to_owned());
    site
}

#[test]
fn given_slurms_usage_both_algorithms_give_slurms_figures() {
    for (algorithm, name) in [(Algorithm::FairTree, "sshare-fair-tree.psv"), (Algorithm::Classic, "sshare-classic.psv")]
    {
        let table = recorded(name);
        let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|line| line.split('|').collect()).collect();
        let usage: Vec<_> = rows
            .iter()
            .filter(|row| !row[1].is_empty())
            .map(|row| (AssociationKey::new(row[0].trim(), row[1]), row[5].parse().unwrap()))
            .collect();
        let associations = sacctmgr::parse(&recorded("sacctmgr-dump.cfg"), "dump").unwrap().associations;
        let tree = ShareTree::new(
            Accounts { associations, complete: true, ..Accounts::default() },
            &usage,
            &Fairshare { algorithm, ..Fairshare::default() },
        );
        assert_eq!(tree.standings.len(), rows.len());
        for (standing, row) in tree.standings.iter().zip(&rows) {
            for (ours, theirs) in
                [(standing.norm_shares, row[3]), (standing.effective_usage, row[6]), (standing.factor, row[7])]
            {
                assert!(
                    theirs.is_empty() || (ours - theirs.parse::<f64>().unwrap()).abs() < 5e-5,
                    "{name}: {ours} in {row:?}"
                );
            }
        }
    }
}

#[test]
fn usage_from_job_records_is_within_three_per_cent_of_slurms_and_ranks_are_equal() {
    let (ours, theirs) = (loaded_maple().run("sshare -a -l -P"), recorded("sshare-fair-tree.psv"));
    assert_eq!((ours.lines().next(), ours.lines().count()), (theirs.lines().next(), theirs.lines().count()));
    for (ours, theirs) in ours.lines().zip(theirs.lines()).skip(1) {
        let [ours, theirs] = [ours, theirs].map(|line| line.split('|').collect::<Vec<_>>());
        assert_eq!([0, 1, 2, 3, 7].map(|column| ours[column]), [0, 1, 2, 3, 7].map(|column| theirs[column]));
        let cpu_minutes_left = |row: &[&str]| tres::counts(row[10]).next().unwrap().1;
        let [ours_used, theirs_used] = [&ours, &theirs].map(|row| row[4].parse::<f64>().unwrap());
        assert!(
            (ours_used - theirs_used).abs() <= 0.03 * theirs_used
                && cpu_minutes_left(&ours).abs_diff(cpu_minutes_left(&theirs)) <= 2,
            "{ours:?} {theirs:?}"
        );
    }
}

#[test]
fn selections_show_slurms_rows_with_slurms_indentation() {
    let site = loaded_maple();
    let without_usage = |text: String| {
        text.lines()
            .map(|line| if line.contains('|') { line.splitn(5, '|').take(4).collect() } else { line[..55].to_owned() })
            .collect::<Vec<String>>()
    };
    for (options, name) in
        [("-A def-carol,psych -a", "account"), ("-u dave -P", "user"), ("-U alice", "own"), ("-u alice", "default")]
    {
        assert_eq!(
            without_usage(site.run(&format!("sshare {options}"))),
            without_usage(recorded(&format!("sshare-{name}.txt"))),
            "{options}"
        );
    }
}

#[test]
fn max_tres_gives_the_billing_that_slurm_recorded() {
    for row in recorded("max-tres.psv").lines().skip(1).map(|line| line.split('|').collect::<Vec<_>>()) {
        let weights: Weights = match row[1] {
            "shared" => "CPU=1.0,Mem=0.25G",
            "gpu" => "CPU=1.0,Mem=0.125G,GRES/gpu=8.0,GRES/gpu:a100=4.5",
            _ => "",
        }
        .parse()
        .unwrap();
        assert_eq!(
            Some(("billing", weights.billing(BillingRule::MaxTres, tres::counts(row[4])) as i64)),
            tres::counts(row[4]).next()
        );
    }
}

/// Two accounts with equal shares. `heavy` ran 10 CPUs for all of 1 March 2025, and `light` one.
fn two_accounts(now: &str) -> TestSite {
    let mut site = TestSite::new();
    site.load("JobID|User|Account|Start|End|NCPUS\n1|uh|heavy|2025-03-01T00:00:00|2025-03-02T00:00:00|10\n2|ul|light|2025-03-01T00:00:00|2025-03-02T00:00:00|1\n");
    site.now = Some(now.to_owned());
    site
}

fn raw_usage(site: &TestSite, options: &str) -> f64 {
    site.run(&format!("sshare -nP -U uh -o RawUsage {options}")).trim().parse().unwrap()
}

#[test]
fn a_past_instant_has_the_usage_and_the_shares_of_its_day() {
    let site = two_accounts("2025-03-16T00:00:00Z");
    let per_second = -(1.0 - 0.693 / 604_800.0_f64).ln();
    let after = |seconds: f64| 10.0 * (1.0 - (-per_second * seconds).exp()) / per_second;
    assert_eq!(raw_usage(&site, "--at 2025-03-01T12:00"), after(43_200.0).floor());
    assert_eq!(raw_usage(&site, ""), (after(86_400.0) * (-per_second * 14.0 * 86_400.0).exp()).floor());
    site.run("accounts add heavy --shares 2");
    site.run("accounts set heavy --shares 30 --from 2025-03-10");
    let shares = |when: &str| site.run(&format!("sshare -nP -A heavy -u nobody -o RawShares --at {when}"));
    assert_eq!([shares("2025-03-09"), shares("2025-03-10")], ["2\n", "30\n"]);
}

#[test]
fn a_reset_forgets_what_came_before_it() {
    let site = two_accounts("2025-03-01T23:00:00Z");
    site.edit_settings(|text| text.replace("half_life = \"7-00:00:00\"", "half_life = \"0\"\nreset = \"weekly\""));
    site.run("accounts add heavy");
    site.run("accounts add heavy --user uh");
    // 2 March 2025 is a Sunday.
    assert_eq!([raw_usage(&site, ""), raw_usage(&site, "--at 2025-03-02T00:00:01")], [10.0 * 23.0 * 3_600.0, 0.0]);
}

#[test]
fn the_explanation_names_the_level_the_user_and_the_time_to_recover() {
    let site = two_accounts("2025-03-02T00:00:00Z");
    let text = site.run("fairshare uh");
    assert!(
        text.contains("heavy has a share of 50 % of the cluster and has lately used 91 %: over its share")
            && text.contains("the jobs of uh (100 %)")
            && text.contains('█'),
        "{text}"
    );
    // `light` goes on at 1/14 of a CPU. The gap of 9 CPU-days decays until that has made it up.
    let rate = 0.693 / (7.0 * 24.0_f64);
    let gap = 9.0 * (1.0 - (-rate * 24.0).exp());
    let row = &site.json("fairshare uh")[0];
    assert!(
        (row["hours_if_stopped"].as_f64().unwrap() - (1.0 + 14.0 * gap).ln() / rate).abs() <= 1.0
            && row["hours_at_this_pace"].is_null(),
        "{row}"
    );
    assert!(site.run("fairshare ul").contains("No level is over its share"));
}

#[test]
fn the_explanations_history_is_sshare_at_each_of_its_days() {
    for reset in ["never", "weekly"] {
        let mut site = TestSite::new();
        site.now = Some("2026-01-01T06:00:00Z".to_owned());
        let rules = format!("half_life = \"7-00:00:00\"\nreset = \"{reset}\"");
        site.edit_settings(|text| text.replace("half_life = \"7-00:00:00\"", &rules));
        site.load(site.run("demo --export - --jobs 400 --users 60 --days 40"));
        let text = site.run("fairshare alder");
        let bars: Vec<Vec<&str>> = text
            .lines()
            .filter(|line| line.starts_with("  202"))
            .map(|line| line.split_whitespace().collect())
            .collect();
        assert!(bars.len() > 10, "{text}");
        for bar in bars {
            let then = site.run(&format!("sshare -nP -U alder -o FairShare --at {}T06:00:00", bar[0]));
            let (drawn, then): (f64, f64) = (bar[bar.len() - 1].parse().unwrap(), then.trim().parse().unwrap());
            assert!((drawn - then).abs() < 0.0051, "{reset}, {}: {drawn} is not {then}", bar[0]);
        }
    }
}
