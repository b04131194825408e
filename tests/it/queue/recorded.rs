//! Our answers beside those that real Slurm gave on the same cluster.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;

use coreyear::app::queue::{ClusterView, Moment, QueueReply, QueueRequest};
use coreyear::app::remote::{Line, socket_in};
use coreyear::app::{Reply, Request};
use coreyear::model::{JobNumber, Seconds, State, Timestamp, Zone};
use coreyear::scheduler::job::Holder;
use coreyear::scheduler::{Control, Event, Job, Policy, Scheduler, Spec};
use coreyear::site::Site;
use coreyear::site::accounts::{self, AssociationKey};

use super::service::{Service, me, shell, text};
use super::world::spec;
use crate::support::{TestSite, project};

struct Case {
    command: String,
    status: i32,
    output: String,
    errors: String,
}

fn cases(name: &str) -> Vec<Case> {
    let recorded = std::fs::read_to_string(project("tests/data/queue").join(name)).unwrap();
    let case = |block: &str| {
        let marked =
            |mark| block.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix(mark)?))).collect::<String>();
        Case {
            command: marked("$ ").trim().to_owned(),
            status: marked("? ").trim().parse().unwrap(),
            output: marked("1 "),
            errors: marked("2 "),
        }
    };
    recorded.split("\n\n").skip(1).map(case).collect()
}

/// The recorded cluster, with `alice` under another name.
fn recorded_site(alice: &str) -> TestSite {
    let data = project("tests/data/maple");
    let site = TestSite::init(&format!("--timezone UTC --slurm-conf {}", data.join("slurm.conf").display()));
    let dump = std::fs::read_to_string(data.join("sacctmgr-dump.cfg")).unwrap();
    let others = Vec::from_iter(dump.lines().filter(|line| !line.starts_with("User - 'root'"))).join("\n");
    site.write("dump.cfg", others.replace("User - 'alice'", &format!("User - '{alice}'")));
    site.run("accounts import dump.cfg");
    site.run(&format!("accounts import {}", data.join("qos.psv").display()));
    site.edit_settings(|text| text.replace("pretend_nodes = false", "pretend_nodes = true"));
    site
}

#[test]
fn refusals_have_slurms_words_and_statuses_and_then_our_advice() {
    let service = Service::on(recorded_site(&me()));
    service.submit("-W", "");
    for case in cases("refusals.txt") {
        let ours = service.output(&case.command);
        let no_number = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        assert_eq!(
            (ours.status.code(), no_number(&text(&ours.stdout))),
            (Some(case.status), no_number(&case.output)),
            "{}",
            case.command
        );
        let errors = text(&ours.stderr);
        let (slurms, advice) = errors.split_once("sbatch: help: ").unwrap_or((&errors, ""));
        assert_eq!(
            (slurms, advice.is_empty()),
            (case.errors.as_str(), !case.errors.contains("submission failed")),
            "{}",
            case.command
        );
    }
}

/// 2027-01-02T17:00:40Z.
const SUBMITTED: Timestamp = Timestamp(1_798_909_240);

/// The jobs that were in Slurm's queue, in our core, with the fair-share factors that Slurm had.
fn recorded_queue(site: &TestSite, now: Timestamp) -> Scheduler {
    let opened = Site::open(&site.data()).unwrap();
    let (db, cluster) = (opened.db().unwrap(), opened.settings.clusters[0].clone());
    let policy = Policy {
        accounts: accounts::at(&db, "maple", Timestamp::MAX - Seconds(1)).unwrap(),
        qos: accounts::qos(&db, "maple").unwrap(),
        cluster,
    };
    let mut core = Scheduler::new(policy.clone(), SUBMITTED - Seconds(82));
    let ranks = [
        ("def-alice", "alice", 4),
        ("def-alice", "dave", 3),
        ("rrg-bob", "alice", 2),
        ("rrg-bob", "bob", 1),
        ("def-idle", "dave", 8),
        ("def-carol", "erin", 7),
        ("def-carol", "carol", 6),
        ("ctb-optics", "frank", 5),
    ];
    core.step(
        core.now(),
        [Event::Fairshare(
            ranks
                .map(|(account, user, rank)| (AssociationKey::new(account, user), f64::from(rank) / 9.0))
                .to_vec()
                .into(),
        )],
    );
    for (number, after, words) in [
        (20, -82, "dave hold"),
        (51, -82, "dave J=never t=5 d=afterok:20"),
        (65, 0, "bob J=long-run p=bynode N=3 w=c[1-3] mem=100G t=20:00:00"),
        (66, 0, "carol J=throttled a=1-50%2 c=2 t=4:00:00"),
        (67, 0, "frank J=gpu-long p=gpu gpu=a100:3 c=8 mem=64G t=3-0"),
        (70, 0, "alice J=waits p=bynode N=2 t=2:00:00"),
        (71, 0, "bob J=waits-high p=bynode N=4 q=high mem=0 t=6:00:00"),
        (72, 0, "dave A=def-idle J=waits-idle p=bynode N=2 nice=500 t=1:00:00"),
        (73, 0, "erin J=waits-gpu p=gpu gpu=a100:2 c=4 mem=16G q=scavenger t=8:00:00"),
        (75, 1, "frank J=held hold t=10"),
        (76, 1, "erin J=tomorrow t=10"),
        (74, 3, "alice A=rrg-bob J=waits-array p=bynode N=2 a=1-9:2 t=30"),
    ] {
        let (plain, at) = (spec(words), SUBMITTED + Seconds(after));
        let uid = 5001
            + ["alice", "bob", "carol", "dave", "erin", "frank"].iter().position(|name| *name == plain.user).unwrap()
                as u32;
        let (group, directory, begin) =
            (plain.user.clone(), format!("/home/{}", plain.user), (number == 76).then_some(at + Seconds::DAY));
        // Slurm numbers an array's tasks only as they start, so ours are moved out of the other jobs' way.
        let mut alone = Scheduler::new(policy.clone(), at);
        alone.submit(at, JobNumber(number), Spec { uid, gid: uid, group, directory, begin, ..plain.clone() }).unwrap();
        let moved = |job: &Job| Job {
            number: JobNumber(job.number.0 + if job.number.0 == number { 0 } else { 100 * number }),
            ..job.clone()
        };
        core.observe(at, []);
        core.restore(alone.jobs().map(|job| Job {
            dependency: coreyear::scheduler::dependency::Dependency::read(&plain.dependency).unwrap(),
            ..moved(job)
        }));
        core.step(at, []);
    }
    core.control(now, JobNumber(20), &Control::Cancel, 0, Holder::Staff).unwrap();
    core.step(now, []);
    core
}

/// Answers one request as the service would.
fn answer(listener: &UnixListener, core: &Scheduler) -> Option<()> {
    let (mut stream, mut length) = (BufReader::new(listener.accept().ok()?.0), 0);
    for line in stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
        length = line.strip_prefix("Content-Length: ").map_or(length, |text| text.parse().unwrap());
    }
    let moment = Moment { zone: Zone::UTC, now: core.now() };
    let reply = match serde_json::from_reader(stream.by_ref().take(length)).ok()? {
        Request::Queue(QueueRequest::List { filter, factors }) => {
            let named = |job: &&Job| {
                filter.ids.iter().all(|id| id.number == job.submission()) && job.state() != State::Cancelled
            };
            QueueReply::Jobs(
                moment,
                core.jobs()
                    .filter(named)
                    .filter(|job| filter.matches(job))
                    .filter_map(|job| core.view(job.number, factors))
                    .collect(),
            )
        }
        _ => QueueReply::Cluster(Box::new(ClusterView {
            moment,
            settings: core.policy().cluster.clone(),
            nodes: core.nodes(),
            closures: Default::default(),
        })),
    };
    let [reply, done] =
        [Line::Reply(Reply::Queue(reply)), Line::Done].map(|line| serde_json::to_string(&line).unwrap());
    write!(stream.get_mut(), "HTTP/1.0 200 OK\r\n\r\n{reply}\n{done}\n").ok()
}

/// Runs the real commands against the core as it was `after` the submissions. `mask` blanks what cannot agree.
fn compare(name: &str, after: i64, mask: fn(&str, &str) -> String) {
    let site = recorded_site("alice");
    site.run("links bin");
    let (core, listener) =
        (recorded_queue(&site, SUBMITTED + Seconds(after)), UnixListener::bind(socket_in(&site.data())).unwrap());
    std::thread::spawn(move || while answer(&listener, &core).is_some() {});
    for Case { command, output, .. } in cases(name) {
        let ours = shell(&site, &command).output().unwrap();
        let [ours, slurms] = [text(&ours.stdout), output].map(|text| mask(&command, &text));
        assert!(ours == slurms, "{command}\nours:\n{ours}\nSlurm's:\n{slurms}");
    }
}

fn without(text: &str, keys: &[&str]) -> String {
    text.split_inclusive([' ', '\n']).filter(|word| !keys.iter().any(|key| word.starts_with(key))).collect()
}

#[test]
fn squeue_sinfo_and_scontrol_show_what_slurm_showed() {
    compare("listings.txt", 72, |command, text| match command {
        // Slurm rounds later plans to its backfill resolution, and takes a job's nodes in another order.
        "squeue --start" => text
            .lines()
            .take(3)
            .map(|line| &line[..78])
            .chain(text.lines().skip(5))
            .filter(|line| !line.contains("waits-gp"))
            .collect(),
        // Slurm's priorities were a minute old, and the tasks that it had started have other raw ids.
        "scontrol show job 66" => {
            without(text.split("\n\n").next().unwrap(), &["Priority=", "EligibleTime=", "LastSchedEval=", "Scheduler="])
        }
        _ => without(text, &["Priority=", "LastSchedEval=", "Scheduler=", "SchedNodeList="]),
    });
}

#[test]
fn sprio_gives_slurms_priorities_to_the_last_digit() {
    // Slurm gives a job no eligible time while its array's throttle holds it, and 74 was submitted
    // before it was eligible.
    compare("priorities.txt", 38, |command, text| {
        text.lines()
            .filter(|line| !(command.starts_with("squeue") && ["66", "74"].iter().any(|id| line.starts_with(id))))
            .map(|line| format!("{line}\n"))
            .collect()
    });
}
