//! Billing runs and mail, killed at moments drawn from a seed. Imports and the queue have their own such tests.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Instant;

use crate::support::{HEADER, TestSite, cells};

const PIS: usize = 30;
const KILLS_FOR_EACH_STEP: usize = 40;

/// Kills a command again and again, within the time that it takes to finish on a copy, and then lets it finish.
fn survive(site: &TestSite, rng: &mut fastrand::Rng, line: &str) {
    let copy = TestSite { now: site.now.clone(), ..TestSite::bare() };
    assert!(std::process::Command::new("cp").arg("-a").args([site.data(), copy.data()]).status().unwrap().success());
    let began = Instant::now();
    copy.run(line);
    let whole = began.elapsed();
    for kill in 1..=KILLS_FOR_EACH_STEP {
        let mut child = site.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // Later and later, so that the first kills do not find the work done.
        std::thread::sleep(whole.mul_f64((kill as f64 - rng.f64()) / KILLS_FOR_EACH_STEP as f64));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    site.output(line);
    site.run("check");
}

#[test]
fn a_killed_billing_run_loses_and_doubles_no_invoice_or_message() {
    let (mut site, mut rng) = (TestSite::new(), fastrand::Rng::with_seed(5));
    let settings = "timezone = 'UTC'\nmail.domain = 'example.org'\nmail.per_minute = 1000\nbilling.start = '2025-03-01'\n\
        billing.rate = [{ per = 'core-hour', price = '1.25' }]\n[[cluster]]\nname = 'lab'\n";
    site.edit_settings(|_| settings.to_owned());
    let times = "2025-03-03T07:00:00|2025-03-03T08:00:00|2025-03-03T09:00:00|01:00:00";
    site.load(
        (1..=PIS).fold(HEADER.to_owned(), |rows, pi| format!("{rows}\n{pi}|a|p{pi}|def-p{pi}|COMPLETED|{times}|{pi}"))
            + "\n",
    );
    site.now = Some("2025-04-02T12:00:00Z".to_owned());
    survive(&site, &mut rng, "invoice draft --month 2025-03");
    let drafts = cells(&site, "invoice list", "invoice").join(" ");
    survive(&site, &mut rng, &format!("invoice approve {drafts} --on-paper signed"));
    survive(&site, &mut rng, "invoice issue");
    let numbers: BTreeSet<String> = cells(&site, "invoice list", "invoice").into_iter().collect();
    assert_eq!(numbers, (1..=PIS).map(|number| format!("INV-{number:06}")).collect());
    let owed: BTreeSet<String> = site
        .run("invoice list --output csv")
        .lines()
        .skip(1)
        .map(|line| {
            let cells: Vec<&str> = line.split(',').collect();
            format!("{} {}", cells[2], cells[cells.len() - 1])
        })
        .collect();
    assert_eq!(owed, (1..=PIS).map(|pi| format!("p{pi} {:.2}", pi as f64 * 1.25)).collect());

    survive(&site, &mut rng, "outbox deliver");
    let files = site.data().join("mail").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let letters = files
        .filter(|path| path.extension().is_some_and(|end| end == "eml"))
        .map(|path| std::fs::read_to_string(path).unwrap());
    let heads = |letter: String| {
        letter.lines().filter(|line| line.starts_with("To:") || line.starts_with("Subject:")).collect::<String>()
    };
    let (letters, statuses) = (letters.map(heads).collect::<Vec<_>>(), cells(&site, "outbox list", "status"));
    assert_eq!(letters.iter().collect::<BTreeSet<_>>().len(), letters.len(), "{letters:?}");
    // One that was being handed over may or may not have gone, and is parked for staff.
    let count = |status: &str| statuses.iter().filter(|own| *own == status).count();
    assert!(
        statuses.len() >= PIS && count("sent") > 0 && count("sent") + count("parked") == statuses.len(),
        "{statuses:?}"
    );
    assert!((count("sent")..=statuses.len()).contains(&letters.len()));
}
