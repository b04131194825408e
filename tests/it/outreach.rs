//! Putting digests off, the PI's copy, and the effect of mail.

use crate::support::{TestSite, assert_near, cells};

const SETTINGS: &str = r#"timezone = "UTC"
mail.domain = "example.org"
[[cluster]]
name = "lab"
node = [{ names = "c1", cpus = 32, memory = "128000M" }]
partition = [{ name = "main", nodes = "c1", default = true }]
"#;

fn lab() -> TestSite {
    let site = TestSite::new();
    site.edit_settings(|_| SETTINGS.to_owned());
    site
}

fn on(site: &mut TestSite, day: &str) {
    site.now = Some(format!("2026-{day}T12:00:00Z"));
}

/// Ten hours on `cpus` cores, of which `busy` work. The job is in the group of the PI `oak`.
fn run_job(site: &TestSite, id: u32, user: &str, day: &str, cpus: u32, busy: u32) {
    let (start, end, used) = (format!("2026-{day}T00:00:00"), format!("2026-{day}T10:00:00"), busy * 10);
    site.load(format!(
        "JobID|JobName|User|Account|Partition|State|Submit|Start|End|NNodes|NodeList|NCPUS|TotalCPU\n\
         {id}|work|{user}|def-oak|main|COMPLETED|{start}|{start}|{end}|1|c1|{cpus}|{}-{:02}:00:00\n",
        used / 24,
        used % 24
    ));
}

fn scan(site: &TestSite) -> Vec<String> {
    cells(site, "outreach scan", "user wasted_core_equivalent_hours copy_to")
}

#[test]
fn a_snooze_brings_the_same_findings_back_and_a_dismissal_does_not() {
    let mut site = lab();
    on(&mut site, "09-02");
    // Seven idle cores for ten hours, and three.
    run_job(&site, 1, "ana", "09-01", 8, 1);
    run_job(&site, 2, "bo", "09-01", 4, 1);
    assert_eq!(scan(&site), ["ana 70.0 null", "bo 30.0 null"]);
    assert_eq!(cells(&site, "outreach snooze ana --days 5", "status"), ["snoozed"]);
    site.run("outreach dismiss bo");
    on(&mut site, "09-06");
    run_job(&site, 3, "ana", "09-05", 8, 1);
    assert!(scan(&site).is_empty());
    for day in ["09-07", "09-20"] {
        on(&mut site, day);
        assert_eq!(scan(&site), ["ana 140.0 null"]);
    }
    assert!(site.json("outbox").is_empty());
}

#[test]
fn the_pi_gets_a_copy_from_the_third_digest_within_ninety_days() {
    let mut site = lab();
    let mut digest = |id: u32, day: &str, before: &str| {
        on(&mut site, day);
        if !before.is_empty() {
            site.run(before);
        }
        run_job(&site, id, "ana", day, 8, 1);
        let drafts = scan(&site).join(",");
        site.run("outreach send ana");
        drafts
    };
    assert_eq!(digest(1, "01-01", "members add oak"), "ana 70.0 null");
    assert_eq!(digest(2, "02-01", ""), "ana 70.0 null");
    assert_eq!(digest(3, "03-01", ""), "ana 70.0 oak");
    // Only that of 1 March is within ninety days of 10 May.
    assert_eq!(digest(4, "05-10", ""), "ana 70.0 null");
    assert_eq!(digest(5, "05-25", "members close oak"), "ana 70.0 null");
    let files = walkdir::WalkDir::new(site.data().join("mail")).into_iter().map(Result::unwrap);
    let letters: Vec<String> = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
    let is_copied = |letter: &&String| letter.lines().any(|line| line == "Cc: oak@example.org");
    assert_eq!((letters.len(), letters.iter().filter(is_copied).count()), (5, 1), "{letters:?}");
}

#[test]
fn the_effect_is_the_change_in_the_part_that_was_waste() {
    let mut site = lab();
    on(&mut site, "09-02");
    for (id, user) in (1..).zip(["better", "fixed", "gone", "same", "worse"]) {
        run_job(&site, id, user, "09-01", 4, 1);
    }
    site.run("outreach scan");
    site.run("outreach send --all");
    on(&mut site, "11-01");
    let later = [("better", 4, 1), ("better", 4, 4), ("fixed", 2, 2), ("same", 4, 1), ("worse", 20, 1)];
    for (id, (user, cpus, busy)) in (10..).zip(later) {
        run_job(&site, id, user, "09-10", cpus, busy);
    }
    // More than thirty days after the mail.
    run_job(&site, 20, "fixed", "10-10", 8, 1);
    // Each had wasted 30 core-hours of 40. Saved is what three quarters of the later hours would be, less their waste.
    let expected = [
        ("better", 30.0 / 80.0, 60.0 - 30.0),
        ("fixed", 0.0, 15.0),
        ("no change", 30.0 / 40.0, 0.0),
        ("worse", 190.0 / 200.0, 150.0 - 190.0),
    ];
    let mut rows = site.json("outreach effect");
    let gone = rows.remove(2);
    assert!(gone["effect"] == "no jobs since" && gone["waste_after"].is_null(), "{gone}");
    assert_eq!(rows.len(), expected.len());
    for (row, (effect, after, saved)) in rows.iter().zip(expected) {
        assert_eq!(row["effect"], effect, "{row}");
        assert_near(row["waste_before"].as_f64(), 0.75);
        assert_near(row["waste_after"].as_f64(), after);
        assert_near(row["saved_core_equivalent_hours"].as_f64(), saved);
    }
}
