//! Whose jobs a caller sees.

use std::sync::Arc;

use coreyear::app::{App, Reply, Request, View};
use coreyear::model::clock::Clock;
use coreyear::model::{Cell, Field, FieldSet};
use coreyear::site::caller::Groups;
use coreyear::site::people::People;
use coreyear::site::slurm_link::SlurmLink;
use coreyear::site::{Caller, Power, Role, Scope, Site};
use coreyear::store::Snapshot;

use crate::support::TestSite;

/// A scan skips rows by their names before it asks whose each job is. It must skip none of the caller's.
#[test]
fn a_pi_sees_their_own_jobs_and_those_that_they_pay_for_on_the_day() {
    let test = TestSite::new();
    test.write(
        "roster.csv",
        "username,category,pi,from,account\nalder,faculty,,,\nbirch,faculty,,,\n\
         moved,graduate,alder,,lab\nmoved,graduate,birch,2025-06-01,lab\n",
    );
    test.run("members import roster.csv");
    let jobs = [
        (1, "alder", "def-birch", "03"),
        (2, "guest", "def-alder", "03"),
        (3, "moved", "misc", "03"),
        (4, "moved", "misc", "09"),
        (5, "guest", "lab_gpu", "03"),
        (6, "guest", "lab_gpu", "09"),
        (7, "guest", "misc", "03"),
        (8, "moved", "", "03"),
        (9, "", "rrg-alder-ab", "03"),
    ];
    let row = |(id, user, account, month)| {
        format!("{id}|{user}|{account}|2025-{month}-03T08:00:00|2025-{month}-03T09:00:00\n")
    };
    test.load(format!("JobID|User|Account|Start|End\n{}", jobs.map(row).concat()));

    let site = Site::open(&test.data()).unwrap();
    let db = site.db().unwrap();
    let seen_by = |user: &str, is_pi: bool| {
        let (people, zone) = (People::load(&db, &site.settings.people).unwrap(), site.settings.timezone);
        let groups = is_pi.then(|| Arc::new(Groups { pis: vec![user.to_owned()], people, zone }));
        let (snapshot, mut seen) =
            (Snapshot::open(&site, &db, Scope::User(user.to_owned(), groups)).unwrap(), Vec::new());
        for slice in snapshot.all() {
            slice.each_job(FieldSet::of(&[Field::JobNumber]), |_, job| seen.push(job.job_number().0)).unwrap();
        }
        seen
    };
    assert_eq!(seen_by("alder", true), [1, 2, 3, 5, 8, 9]);
    assert_eq!(seen_by("birch", true), [1, 4, 6]);
    assert_eq!(seen_by("guest", false), [2, 5, 6, 7]);
    assert_eq!(seen_by("nobody", false), [0; 0]);
}

#[test]
fn private_jobs_stay_out_of_a_queue_that_is_shown_from_the_records() {
    let test = TestSite::new();
    test.load("JobID|User|State|Submit\n1|ann|PENDING|2025-03-03T08:00:00\n2|bob|PENDING|2025-03-03T08:00:00\n");
    let seen_by = |role, private: &str| {
        let mut site = Site::open(&test.data()).unwrap();
        site.settings.clusters[0].slurm =
            Some(SlurmLink { private_data: vec![private.to_owned()], ..SlurmLink::default() });
        let (app, mut seen) = (App::new(site, Clock::System), Vec::new());
        let mut keep_ids = |reply| {
            let Reply::Table(table) = reply else { panic!("the queue is a table") };
            seen.extend(table.rows.iter().map(|row| row[0].clone()));
            Ok(())
        };
        app.handle(&Caller::named("ann", role, Power::Read), Request::View(View::Queue(None, None)), &mut keep_ids)
            .unwrap();
        seen
    };
    assert_eq!(seen_by(Role::User, "jobs"), ["1"].map(Cell::from));
    assert_eq!(seen_by(Role::Analyst, "jobs"), ["1", "2"].map(Cell::from));
    assert_eq!(seen_by(Role::User, "usage"), ["1", "2"].map(Cell::from));
}
