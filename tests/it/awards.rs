//! Awards: their files, the shares that they set, their pace and their warnings.

use crate::support::{TestSite, assert_near, cells, shared};

fn awarded_site() -> TestSite {
    let mut site = TestSite::init("--preset teach --timezone UTC");
    site.write(
        "awards.csv",
        "Awards 2026;;\n\nGroup;Start date;Core years\nrrg-oak;1 April 2026;40\nrrg-elm;2026-04-01;10,0\n",
    );
    site.now = Some("2026-06-13T00:00:00Z".to_owned());
    assert_eq!(site.json("allocations import awards.csv --dry-run").len(), 2);
    assert!(site.json("allocations").is_empty());
    site.run("allocations import awards.csv");
    site
}

#[test]
fn pace_and_projection_follow_from_what_was_used_and_the_pi_is_warned_once() {
    let site = awarded_site();
    // Forty cores for a fifth of the year are 8 core-years.
    site.load(
        "JobID|User|Account|State|Start|End|NCPUS\n\
         1|ana|rrg-elm|COMPLETED|2026-04-01T00:00:00|2026-06-13T00:00:00|40\n",
    );
    let elm = &site.json("allocations")[0];
    for (column, expected) in [("target", 10.0), ("used", 8.0), ("pace", 4.0), ("projected", 40.0)] {
        assert_near(elm[column].as_f64(), expected);
    }
    assert_eq!(cells(&site, "notices", "user subject"), ["elm rrg-elm has used 80 % of its core-equivalent-years"]);
    assert!(site.json("notices").is_empty());
}

#[test]
fn shares_are_in_proportion_to_awards_and_default_accounts_split_the_rest() {
    let mut site = awarded_site();
    site.run("accounts add def-ash --from 2026-01-01");
    site.run("accounts add def-fir --from 2026-01-01");
    let shares = |site: &TestSite| site.run("sshare -nP -o account,rawshares").replace(' ', "");
    // The cluster has 42 nodes of 16 cores, so 672 - 50 are left.
    assert!(
        shares(&site).contains("def-ash|311000\ndef-fir|311000\nrrg-elm|10000\nrrg-oak|40000\n"),
        "{}",
        shares(&site)
    );
    site.now = Some("2027-04-01T00:00:00Z".to_owned());
    assert!(shares(&site).contains("def-ash|1\n"), "{}", shares(&site));
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_table_of_awards_and_a_real_list_of_names_load() {
    let site = TestSite::new();
    site.run(&format!("allocations import {}", shared("samples/roster/alliance-allocations.csv").display()));
    let awards = cells(&site, "allocations --cluster cedar", "account start resource target");
    for expected in ["gpu-years 100.0", "storage-tb 50.0", "files 5000000.0", "nearline-tb 15.0"] {
        assert!(awards.contains(&format!("rrg-labpi01-ad 2017-04-01 {expected}")), "{awards:?}");
    }
    let names = shared("samples/roster/buffalo-names.csv");
    site.run(&format!("members import {} --columns username,first_name,last_name,other", names.display()));
    let logins: std::collections::BTreeSet<_> = std::fs::read_to_string(names)
        .unwrap()
        .lines()
        .filter_map(|line| Some(line.split_once(',')?.0.to_owned()))
        .collect();
    assert_eq!(cells(&site, "members list", "username"), Vec::from_iter(logins));
    assert!(cells(&site, "members list", "username name").contains(&"grehe Grey Heron".to_owned()));
}

#[test]
fn awards_of_different_days_each_get_their_own_and_a_running_job_counts_on_its_days() {
    let mut site = TestSite::new();
    site.now = Some("2025-04-03T00:00:00Z".to_owned());
    // 365 CPUs are a core-year a day. The second job was last seen running on 31 March.
    site.load(
        "JobID|Account|State|Start|End|Elapsed|Timelimit|NCPUS\n\
         1|a|COMPLETED|2025-03-01T00:00:00|2025-03-21T00:00:00|20-00:00:00|30-00:00:00|365\n\
         2|b|RUNNING|2025-03-30T00:00:00|Unknown|1-00:00:00|30-00:00:00|365\n",
    );
    let used = |awards: &str| {
        site.write("awards.csv", format!("account,start,end,core_years\n{awards}"));
        site.run("allocations import awards.csv");
        let rows = site.json("allocations list");
        Vec::from_iter(rows.iter().map(|row| row["used_core_years"].as_f64().unwrap().round() as i64))
    };
    assert_eq!(used("b,2025-01-01,2025-04-01,9\nb,2025-04-01,2026-04-01,9\n"), [2, 2]);
    assert_eq!(used("a,2025-03-05,2025-03-08,9\na,2025-03-16,2025-06-16,9\n"), [2, 3, 5, 2]);
}
