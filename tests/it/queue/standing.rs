//! What roles, closed accounts and budgets mean for a person's jobs.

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
fn a_backup_made_while_the_service_runs_has_its_jobs() {
    let service = Service::new();
    let job = service.sh("sbatch --parsable --wait --wrap true");
    service.block("");
    service.site.run("backup copy");
    service.site.run("restore copy --data restored");
    service.site.run("check --data restored");
    assert_eq!(service.site.run(&format!("--data restored sacct -nPX -j {job} -o state")), "COMPLETED\n");
}
