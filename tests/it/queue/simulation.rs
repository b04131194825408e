//! Seeded random workloads, with the core's promises checked after every event by arithmetic of the test's own.

use std::collections::{BTreeMap, BTreeSet};

use coreyear::fairshare::{Decay, ShareTree, Usage};
use coreyear::model::{JobNumber, Period, Seconds, State, Timestamp};
use coreyear::scheduler::job::{Holder, Memory, Per};
use coreyear::scheduler::machine::{Drain, Reservation};
use coreyear::scheduler::{Control, Event, Job, Outcome, Policy, Scheduler};
use coreyear::site::accounts::AssociationKey;
use fastrand::Rng;

use super::world::{START, World, join, minutes, policy, spec};

const MIXED: &str = "
[[cluster]]
name = 'mixed'
priority = { age = 10000, job_size = 2000, max_age = '02:00:00' }
[cluster.queue]
backfill_depth = 8
limits = { running_per_user = 5, submitted_per_user = 25, gpus_per_user = 3 }
core_cap = { quiet = 32, busy = 12, grace = '00:03:00' }
preemption = { by = 'partition', grace = '00:01:00' }
[[cluster.node]]
names = 'n[1-6]'
cpus = 8
memory = '16G'
[[cluster.node]]
names = 'g[1-2]'
cpus = 16
threads_per_core = 2
memory = '32G'
gpus = { a100 = 2, t4 = 1 }
features = ['big']
[[cluster.partition]]
name = 'main'
nodes = 'n[1-6],g1'
default = true
[[cluster.partition]]
name = 'whole'
nodes = 'n[3-6]'
whole_node = true
priority_tier = 1
[[cluster.partition]]
name = 'gpu'
nodes = 'g[1-2]'
cpu_only_jobs = 'yield'
";

const USERS: [&str; 5] = ["ana", "ben", "cai", "dov", "eli"];
const GROUP_CPUS: i64 = 40;
const MAINTENANCE: Period = Period { start: Timestamp(START.0 + 7_200), end: Timestamp(START.0 + 9_000) };

fn mixed() -> Policy {
    let mut policy = policy(MIXED);
    USERS.iter().enumerate().for_each(|(index, user)| join(&mut policy, if index < 3 { "lab" } else { "other" }, user));
    policy.accounts.associations[1].options.insert("grptres".to_owned(), format!("cpu={GROUP_CPUS}"));
    policy
}

fn random_job(random: &mut Rng, latest: JobNumber) -> String {
    let shape = match random.u8(..9) {
        0 => format!("n={}", random.u32(1..30)),
        1 => format!("N={} per-node={}", random.u32(1..4), random.u32(1..9)),
        2 => format!("p=whole N={}", random.u32(1..5)),
        3 => format!("p=gpu gpu={}", ["1", "2", "t4:1", "a100:2"][random.usize(..4)]),
        4 => format!("p=gpu,main c={}", random.u32(1..17)),
        5 => format!("a=1-6%2 c={}", random.u32(1..4)),
        6 => format!("d=afterany:{latest} C=big"),
        7 => "exclusive no-requeue".to_owned(),
        _ => format!("c={} mem={}G", random.u32(1..9), random.u32(1..20)),
    };
    format!("{} t={} {shape}", USERS[random.usize(..USERS.len())], random.u32(1..40))
}

fn check_request_is_met(job: &Job) {
    let (need, shares) = (&job.spec.need, &job.live_run().unwrap().shares);
    let tasks = need.tasks.or(need.tasks_per_node.zip(need.nodes).map(|(each, (nodes, _))| each * nodes));
    assert!(
        tasks.is_none_or(|tasks| shares.iter().map(|share| share.tasks).sum::<i64>() == i64::from(tasks)),
        "{job:?}"
    );
    assert!(
        need.nodes.is_none_or(|(nodes, _)| shares.len() == nodes as usize)
            && job.dependency.is_met()
            && job.eligible.is_some(),
        "{job:?}"
    );
    for share in shares.iter() {
        let is_big = share.node.starts_with('g');
        assert!(share.tasks > 0 && share.cpus >= share.tasks * i64::from(need.cpus_per_task.unwrap_or(1)), "{job:?}");
        assert!(
            !(need.exclusive || job.partition() == "whole") || share.cpus == if is_big { 16 } else { 8 },
            "{job:?}"
        );
        assert!(
            need.memory.is_none_or(|memory| memory == Memory::PerNode(share.memory_mib))
                && (need.constraint.is_empty() || is_big),
            "{job:?}"
        );
        let gpus = need.gpus.as_ref().filter(|gpus| gpus.per == Per::Node);
        assert_eq!(share.cards.len(), gpus.map_or(0, |gpus| gpus.count as usize), "{job:?}");
        assert!(
            gpus.and_then(|gpus| gpus.model.as_ref())
                .is_none_or(|model| share.cards.iter().all(|card| (*card == 2) == (model == "t4"))),
            "{job:?}"
        );
    }
}

fn check(world: &World) {
    // Each amount in use, with the most that is allowed.
    let mut used: BTreeMap<String, (i64, i64)> = BTreeMap::new();
    let mut count = |what: String, amount: i64, most: i64| used.entry(what).or_insert((0, most)).0 += amount;
    for job in world.core.jobs().filter(|job| job.outcome.is_none()) {
        let user = &job.spec.user;
        count(format!("jobs of {user}"), 1, 25);
        let Some(run) = job.live_run() else { continue };
        check_request_is_met(job);
        count(format!("running jobs of {user}"), 1, 5);
        count(format!("tasks of {}", job.submission()), 1, 2);
        for share in run.shares.iter() {
            let (node, scale) = (&share.node, if share.node.starts_with('g') { 2 } else { 1 });
            count(format!("CPUs of {node}"), share.cpus, 8 * scale);
            count(format!("memory of {node}"), share.memory_mib, 16 * 1024 * scale);
            share.cards.iter().for_each(|card| count(format!("card {card} of {node}"), 1, i64::from(*card < 3)));
            count(format!("cores of {user}"), share.cpus / scale, 32);
            count(format!("GPUs of {user}"), share.cards.len() as i64, 3);
            count(
                format!("CPUs of {}", job.spec.account),
                share.cpus,
                if job.spec.account == "lab" { GROUP_CPUS } else { i64::MAX },
            );
            assert!(
                !(MAINTENANCE.contains(world.now) && ["n1", "n2"].contains(&node.as_str())),
                "{job:?} runs in maintenance"
            );
            assert!(
                world.core.closures().drains.get(node).is_none_or(|drain| run.start <= drain.since),
                "{job:?} started on a drained node"
            );
        }
    }
    assert_eq!(used.iter().find(|(_, (amount, most))| amount > most), None, "at {:?}", world.now);
}

/// When a run ends by itself: at some part of its limit that depends only on which run it is.
fn natural_end(job: &Job) -> Timestamp {
    let run = job.live_run().unwrap();
    run.start + Seconds(Rng::with_seed(job.number.0 as u64 + u64::from(job.restarts)).i64(1..=run.limit.unwrap().0))
}

/// Moves to the next end, or by `most` if that is sooner.
fn advance(world: &mut World, most: Seconds, end_of: impl Fn(&Job) -> Timestamp) {
    world.now = world.core.running().map(&end_of).fold(world.now + most, Timestamp::min);
    let due = world.core.running().filter(|job| end_of(job) <= world.now);
    world.step(due.map(|job| Event::Ended(job.number, Outcome::new(State::Completed, world.now))).collect());
}

fn meddle(world: &mut World, random: &mut Rng, latest: JobNumber) {
    let (job, now) = (JobNumber(latest.0 - random.i64(0..30)), world.now);
    match random.u8(..8) {
        0 => _ = world.core.control(now, job, &Control::Cancel, 0, Holder::Staff),
        1 => _ = world.core.control(now, job, &Control::Requeue { hold: false }, 0, Holder::Staff),
        2 => {
            _ = world.core.drain(
                "n4",
                random.bool().then(|| Drain {
                    reason: String::new(),
                    by: String::new(),
                    since: now,
                    down: random.bool(),
                }),
            )
        }
        // A restart, through the stored form.
        3 => {
            let mut core = Scheduler::new(mixed(), now);
            core.set_closures(world.core.closures().clone());
            core.restore(
                world.core.jobs().map(|job| serde_json::from_str(&serde_json::to_string(job).unwrap()).unwrap()),
            );
            world.core = core;
        }
        _ => {}
    }
    world.step(Vec::new());
}

#[test]
fn nothing_is_over_allocated_no_limit_is_broken_and_every_job_gets_to_run() {
    for seed in 0..6 {
        println!("seed {seed}");
        let (mut world, mut random, mut admitted) = (World::new(mixed()), Rng::with_seed(seed), BTreeSet::new());
        world.core.reserve("m", Some(Reservation { nodes: "n[1-2]".to_owned(), period: MAINTENANCE })).unwrap();
        for _ in 0..500 {
            let latest = admitted.last().copied().unwrap_or_default();
            let number = world.offer(spec(&random_job(&mut random, latest)));
            admitted.extend(number.iter().flat_map(|number| world.core.members_of(&(*number).into())));
            check(&world);
            meddle(&mut world, &mut random, latest);
            check(&world);
            advance(&mut world, Seconds(random.i64(0..120)), natural_end);
            check(&world);
        }
        world.core.drain("n4", None).unwrap();
        while world.core.jobs().any(|job| job.outcome.is_none()) {
            assert!(
                world.now < START + Seconds::DAY * 3,
                "{:?} starves",
                world.core.jobs().find(|job| job.is_pending())
            );
            advance(&mut world, minutes(1), natural_end);
            check(&world);
        }
        assert!(admitted.len() > 200 && world.finished.iter().any(|job| job.state() == State::Preempted));
        assert_eq!(BTreeSet::from_iter(world.finished.iter().map(|job| job.number)), admitted);
    }
}

fn plain() -> Policy {
    policy(
        "[[cluster]]\nname = 'c'\n[[cluster.node]]\nnames = 'n[1-8]'\ncpus = 8\nmemory = '8G'\n[[cluster.partition]]\nname = 'p'\nnodes = 'n[1-8]'",
    )
}

fn at_its_limit(job: &Job) -> Timestamp {
    job.live_run().map(|run| run.start + run.limit.unwrap()).unwrap()
}

/// In order of submission, with true time limits, only backfill could make a planned start slip.
#[test]
fn no_planned_start_ever_slips() {
    for seed in 0..6 {
        let (mut world, mut random, mut promised) = (World::new(plain()), Rng::with_seed(seed), BTreeMap::new());
        for _ in 0..300 {
            let shapes = [
                format!("N={} exclusive", random.u32(1..9)),
                format!("n={}", random.u32(1..40)),
                format!("c={}", random.u32(1..9)),
            ];
            if world.core.jobs().filter(|job| job.is_pending()).count() < 25 {
                world.submit(&format!("a t={} {}", random.u32(1..60), shapes[random.usize(..3)]));
            }
            advance(&mut world, minutes(3), at_its_limit);
            for view in world.core.jobs().map(|job| world.view(job.number)) {
                let start = view.job.run.as_ref().map(|run| run.start).or(view.planned_start).unwrap();
                assert!(
                    promised.insert(view.job.number, start).is_none_or(|before| start <= before),
                    "seed {seed}: {view:?}"
                );
            }
        }
        assert!(
            world
                .finished
                .iter()
                .zip(&world.finished[1..])
                .any(|(a, b)| a.number > b.number && a.run.as_ref().unwrap().start < b.run.as_ref().unwrap().start)
        );
    }
}

#[test]
fn a_large_job_is_not_starved_by_a_stream_of_small_ones() {
    let (mut world, mut random) = (World::new(plain()), Rng::with_seed(1));
    let mut stream = |world: &mut World| {
        while world.core.jobs().filter(|job| job.is_pending()).count() < 10 {
            world.submit(&format!("small c=2 t={}", random.u32(5..=30)));
        }
        advance(world, minutes(1), natural_end);
    };
    (0..100).for_each(|_| stream(&mut world));
    let (large, submitted) = (world.submit("large N=8 exclusive t=60"), world.now);
    while !world.runs(large) {
        // The jobs that run, and then those that were waiting before it, may each take 30 minutes.
        assert!(world.now <= submitted + minutes(60));
        stream(&mut world);
    }
}

#[test]
fn under_saturation_usage_converges_to_shares() {
    const SHARES: [(&str, u32); 3] = [("a", 1), ("b", 2), ("c", 5)];
    let mut policy = plain();
    policy.cluster.fairshare.half_life = Seconds::DAY;
    for (name, shares) in SHARES {
        join(&mut policy, name, name);
        let account =
            policy.accounts.associations.iter_mut().find(|one| one.key == AssociationKey::new(name, "")).unwrap();
        account.shares = Some(shares);
    }
    let (mut usage, mut cpu_seconds) =
        (Usage::new(Decay::new(&policy.cluster.fairshare), START), BTreeMap::<String, f64>::new());
    let (mut world, mut random) = (World::new(policy.clone()), Rng::with_seed(7));
    while world.now < START + Seconds::DAY * 3 {
        for (name, _) in SHARES {
            while world.core.jobs().filter(|job| job.is_pending() && job.spec.user == name).count() < 4 {
                world.submit(&format!("{name} c={} t={}", random.u32(2..9), random.u32(20..120)));
            }
        }
        let held: Vec<(String, f64)> =
            world.core.running().map(|job| (job.spec.user.clone(), job.live_run().unwrap().cores as f64)).collect();
        let start = world.now;
        advance(&mut world, minutes(10), natural_end);
        for (name, cpus) in held {
            usage.accrue([&name, &name, ""], cpus, Period { start, end: world.now });
            *cpu_seconds.entry(name).or_default() += cpus * (world.now - start).0 as f64;
        }
        let tree = ShareTree::new(policy.accounts.clone(), &usage.amounts(), &policy.cluster.fairshare);
        world.step(vec![Event::Fairshare(
            tree.standings.into_iter().map(|one| (one.association.key, one.factor)).collect::<Vec<_>>().into(),
        )]);
    }
    let total: f64 = cpu_seconds.values().sum();
    assert!(total > 0.75 * 64.0 * 3.0 * 86_400.0, "the cluster was not kept busy");
    for (name, shares) in SHARES {
        let of_its_due = cpu_seconds[name] / total / (f64::from(shares) / 8.0);
        assert!((of_its_due - 1.0).abs() < 0.05, "{name} got {of_its_due} of its due");
    }
}
