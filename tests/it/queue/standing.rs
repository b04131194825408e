//! What roles, closed accounts, budgets and waste mean for a person's jobs.

use chrono::{TimeDelta, Utc};
use nix::sys::signal::Signal;

use super::service::{Service, eventually, me, small_site};
use crate::support::cells;

#[test]
fn a_role_lets_a_person_submit_once_it_is_approved_and_until_the_account_is_closed() {
    let site = small_site("");
    site.edit_settings(|text| text + "[people]\nroles_need_approval = true\n");
    site.write("roster.csv", format!("username,pi,opened\noak,,2020-01-01\n{},oak,2020-01-01\n", me()));
    site.run("members import roster.csv");
    let service = Service::on(site);
    let submit = "sbatch --wrap true";
    assert!(service.fails(submit, 1).contains("oak has not yet approved your role"));
    service.site.run(&format!("members approve {} --pi oak", me()));
    service.sh(submit);
    service.site.run(&format!("members close {}", me()));
    assert!(service.fails(submit, 1).contains("your account was closed"));
    assert_eq!(cells(&service.site, "members to-archive", "user"), [me()]);
    assert_eq!(cells(&service.site, "members unused", "user"), ["oak"]);
    service.site.run(&format!("members reopen {}", me()));
    service.sh(submit);
}

#[test]
fn a_spent_budget_holds_jobs_back_and_a_spent_target_does_not() {
    let service = Service::new();
    // One core for three seconds.
    let award = |hard| {
        service.site.run(&format!(
            "allocations set lab --start 2020-01-01 --end 2099-01-01 --core-years 0.0000001 --hard {hard}"
        ))
    };
    award("yes");
    let first = service.submit("-A lab -c4 -N2 --mem=1G", "sleep 2");
    service.reaches(&first, "RUNNING");
    let second = service.submit("-A lab --mem=1G", "true");
    service.reaches(&first, "COMPLETED");
    eventually("the budget's reason", || {
        service.site.run(&format!("why {second}")).contains("has used its budget").then_some(())
    });
    assert_eq!(service.sh(&format!("squeue -h -j {second} -o '%T %r'")), "PENDING AssocGrpBillingMinutes");
    award("no");
    service.reaches(&second, "COMPLETED");
}

#[test]
fn waste_that_goes_on_after_mail_costs_priority_and_sprio_and_why_say_so() {
    let mut site = small_site("");
    let settings = "[cluster.priority]\nage = 0\nfairshare = 100000\n\
                    [cluster.waste.penalty]\npoints = 700\nafter_digests = 1\n[mail]\ndomain = 'example.org'\n";
    site.edit_settings(|text| text + settings);
    let at = |hours_ago: i64| (Utc::now() - TimeDelta::hours(hours_ago)).format("%FT%H:00:00Z").to_string();
    // Each keeps one of four CPUs busy for ten hours.
    let wasteful = |ids: [i64; 3], hours_ago: i64| {
        let (user, start, end) = (me(), at(hours_ago), at(hours_ago - 10));
        let rows = ids.map(|id| format!("{id}|fit|{user}|lab|main|COMPLETED|{start}|{start}|{end}|1|4|10:00:00\n"));
        format!("JobID|JobName|User|Account|Partition|State|Submit|Start|End|NNodes|NCPUS|TotalCPU\n{}", rows.concat())
    };
    site.load(wasteful([1, 2, 3], 200));
    site.now = Some(at(100));
    site.run("outreach scan");
    site.run("outreach send --all");
    site.now = None;
    let mut service = Service::on(site);
    service.block("-N2 --exclusive");
    let told = service.submit("", "");
    service.stop(Signal::SIGTERM);
    service.site.load(wasteful([11, 12, 13], 50));
    service.site.run("outreach scan");
    service.start();
    let persisted = service.submit("", "");

    assert_eq!(service.sh("sprio -h -S i -o '%i %S'"), format!("{told} 0\n{persisted} -700"));
    eventually("priorities 700 apart", || {
        let priorities = service.sh("sprio -h -S i -o %Y");
        let (first, second) = priorities.split_once('\n')?;
        (first.parse::<i64>().ok()? - second.parse::<i64>().ok()? == 700).then_some(())
    });
    let why = service.site.run(&format!("why {persisted}"));
    assert!(why.contains("It has lost 700 points of priority for waste that has gone on after mail"), "{why}");
    assert!(why.contains("700 points more for not having gone on wasting after being told"), "{why}");
    assert!(!service.site.run(&format!("why {told}")).contains("has lost"));
}

#[test]
fn a_backup_made_while_the_service_runs_has_its_jobs() {
    let service = Service::new();
    let job = service.sh("sbatch --parsable --wait --wrap true");
    service.block("");
    service.site.run("backup copy");
    service.site.run("restore copy --data restored");
    service.site.run("check --data restored");
    assert_eq!(service.site.run(&format!("--data restored sacct -nPX -j {job} -o state")), "COMPLETED\n");
}

#[test]
fn nobody_runs_up_the_bill_of_a_pi_who_has_not_taken_them_on() {
    let site = small_site("");
    site.write("roster.csv", format!("username,pi\noak,\nelm,\nfir,\n{},oak\n", me()));
    site.run("members import roster.csv");
    site.run("accounts add def-fir");
    site.run(&format!("accounts add def-fir --user {}", me()));
    let service = Service::on(site);
    assert!(service.fails("sbatch -A def-elm --wrap true", 1).contains("elm pays for def-elm"));
    let held = ["def-oak", "def-fir", "scratch"].map(|account| service.submit(&format!("-H -A {account}"), "true"));
    service.fails(&format!("scontrol update JobId={} Account=def-elm", held[0]), 1);
    assert_eq!(service.sh("squeue -h -S i -o %a"), "def-oak\ndef-fir\nscratch");
}
