//! The service under a clock that is set while it runs, or while it is down.

use std::process::Command;

use nix::sys::signal::Signal;

use super::service::{Service, eventually, small_site};
use crate::store::billing_site;
use crate::support::{HEADER, TestSite, cells};

const DAY: i64 = 86_400;

/// Moves the service's clock to that many seconds after the machine's.
fn set_clock(site: &TestSite, ahead: i64) {
    std::fs::rename(site.write("clock.new", format!("{ahead:+}\n")), site.scratch.path().join("clock")).unwrap();
}

fn serve(site: &TestSite) -> Command {
    let mut command = site.command("serve --listen 127.0.0.1:0");
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
    command.env("FAKETIME_TIMESTAMP_FILE", site.scratch.path().join("clock"));
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command
}

/// A killed process would leave libfaketime's files behind.
fn unlink_shared_memory(service: &Service) {
    assert!(!service.read("serve.log").contains("LD_PRELOAD"), "libfaketime is not installed");
    for name in ["faketime_shm", "sem.faketime_sem"] {
        let _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", service.pid()));
    }
}

fn start(site: TestSite) -> Service {
    let command = serve(&site);
    let service = Service::through(site, command);
    unlink_shared_memory(&service);
    service
}

#[test]
#[ignore = "needs libfaketime"]
fn jobs_keep_their_true_lengths_when_the_clock_is_set() {
    for step in [-DAY, DAY] {
        let site = small_site("keep_finished = '01:00:00'");
        set_clock(&site, 0);
        let (service, began) = (start(site), std::time::Instant::now());
        service.submit("", "echo >begun; until [ -e open ]; do sleep 0.05; done; srun sleep 2");
        service.submit("-d afterok:1", "sleep 2");
        service.written("begun");
        set_clock(&service.site, step);
        service.submit("-W", "touch open; sleep 2");
        eventually("the jobs' ends", || {
            (service.sacct("-X -j 1,2,3 -E now+2days -o State") == ["COMPLETED"; 3]).then_some(())
        });
        let possible = 2..=began.elapsed().as_secs() + 1;
        let lengths = service.sacct("-D -j 1,2,3 -E now+2days -o ElapsedRaw");
        assert_eq!(lengths.len(), 3 + 4, "three runs, their scripts and one srun");
        assert!(lengths.iter().all(|length| possible.contains(&length.parse().unwrap())), "{step}: {lengths:?}");
        assert_eq!(service.site.sql("SELECT count(*) FROM jobs WHERE wait_seconds >= 0"), ["3"]);
        service.site.run("check");
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn invoices_that_fell_due_while_the_service_was_down_are_drafted_once() {
    let site = billing_site(2);
    let go_to = |site: &TestSite, time: &str| {
        set_clock(site, (time.parse::<chrono::DateTime<chrono::Utc>>().unwrap() - chrono::Utc::now()).num_seconds())
    };
    let invoices = |site: &TestSite| cells(site, "invoice list", "pi month total");
    // March and April have both ended since it last ran.
    go_to(&site, "2025-05-10T12:00:00Z");
    let mut service = start(site);
    let drafted = ["p1 2025-04 5.00", "p2 2025-04 10.00"];
    let db = rusqlite::Connection::open(service.site.data().join("coreyear.db")).unwrap();
    let has = |rows: &str| db.prepare(&format!("SELECT 1 FROM {rows}")).unwrap().exists([]).unwrap().then_some(());
    eventually("the drafts", || has("marks WHERE name LIKE 'invoices %'"));
    assert_eq!(invoices(&service.site), drafted);
    service.stop(Signal::SIGKILL);

    // Drafting again would take in this late record.
    let times = "2025-03-04T07:00:00|2025-03-04T08:00:00|2025-03-04T09:00:00|01:00:00";
    service.site.load(format!("{HEADER}\n9|a|p1|def-p1|COMPLETED|{times}|4\n"));
    // Reports come after drafts, and staff hear of them.
    let mail = "access.staff = ['boss']\nmail.transport = 'folder'\nmail.from = 'hpc@example.org'\n";
    service.site.edit_settings(|text| format!("{mail}{text}"));
    service.spawn(serve(&service.site));
    unlink_shared_memory(&service);
    eventually("the reports", || has("outbox WHERE key LIKE 'report%'"));
    assert_eq!(invoices(&service.site), drafted);
    service.site.run("check");
}
