//! The core's rules, one at a time.

use coreyear::model::{JobNumber, Period, Seconds, State};
use coreyear::scheduler::machine::{Drain, Reservation};
use coreyear::scheduler::{Policy, Spec};
use coreyear::site::accounts::Qos;
use coreyear::site::scheduling::PreemptBy;

use super::world::{START, World, join, minutes, policy, spec};

fn four_nodes() -> Policy {
    policy(
        "[[cluster]]\nname = 'c'\n\
         [[cluster.node]]\nnames = 'n[1-4]'\ncpus = 8\nmemory = '8G'\n\
         [[cluster.node]]\nnames = 'g[1-2]'\ncpus = 8\nmemory = '8G'\ngpus = { a100 = 2, t4 = 1 }\n\
         [[cluster.partition]]\nname = 'main'\nnodes = 'n[1-4]'\ndefault = true\n\
         [[cluster.partition]]\nname = 'gpu'\nnodes = 'g[1-2]'\n",
    )
}

fn options<const N: usize>(pairs: [(&str, &str); N]) -> coreyear::site::accounts::Options {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

#[test]
fn backfill_delays_neither_the_first_nor_any_other_planned_start() {
    let mut world = World::new(four_nodes());
    world.submit("a N=2 exclusive t=60");
    let [first, second] = ["a N=3 exclusive t=60", "a N=4 exclusive t=60"].map(|words| world.submit(words));
    // One node is free until the second job's start: a job that would pass that waits, though the first would not mind.
    let [too_long, short, shorter] =
        ["b exclusive t=121", "b exclusive t=120", "b exclusive t=60"].map(|words| world.submit(words));
    assert_eq!([too_long, short, shorter].map(|job| world.runs(job)), [false, true, true]);
    assert_eq!(
        [first, second, too_long].map(|job| world.view(job).planned_start),
        [60, 120, 180].map(|at| Some(START + minutes(at)))
    );
    world.pass(minutes(120));
    assert_eq!(world.view(second).start(), Some(START + minutes(120)));
}

#[test]
fn backfill_does_not_use_up_the_limit_that_a_planned_job_needs() {
    let mut policy = four_nodes();
    policy.cluster.queue.limits.running_per_user = Some(1);
    let mut world = World::new(policy);
    world.submit("a N=2 exclusive t=60");
    world.submit("b N=3 exclusive t=60");
    let [long, short] = ["b t=61", "b t=60"].map(|words| world.submit(words));
    assert_eq!([long, short].map(|job| world.runs(job)), [false, true]);
}

#[test]
fn an_estimate_stands_in_for_the_limit_until_it_is_passed() {
    let mut world = World::new(four_nodes());
    world.submit("a N=3 exclusive t=60");
    let whole = world.submit("a N=4 exclusive t=60");
    let guessed = world.submit("b t=600 estimate=30");
    assert_eq!((world.runs(guessed), world.view(whole).planned_start), (true, Some(START + minutes(60))));
    world.pass(minutes(30));
    assert_eq!(world.view(whole).planned_start, Some(START + minutes(600)));
}

#[test]
fn gpus_are_given_by_model_and_spread_over_nodes() {
    let mut world = World::new(four_nodes());
    let jobs = ["a gpu=t4:1", "a gpus=a100:3", "a gpu=t4:1", "a gpu=t4:1", "a gpu=1"].map(|words| world.submit(words));
    assert_eq!(jobs.map(|job| world.status(job)), ["g1", "g[1-2]", "g2", "Resources", "g2"]);
    let cards = |job: JobNumber| {
        Vec::from_iter(world.core.job(job).unwrap().live_run().unwrap().shares.iter().map(|share| share.cards.clone()))
    };
    assert_eq!([jobs[0], jobs[1], jobs[4]].map(cards), [vec![vec![2]], vec![vec![0, 1], vec![0]], vec![vec![1]]]);
    world.refuses("a gpu=a100:3", "--gres=gpu:a100:2 or --gres=gpu:t4:1 would fit");
}

#[test]
fn a_job_takes_whichever_of_its_partitions_is_free_and_only_one() {
    let mut world = World::new(four_nodes());
    let jobs = ["a p=main,gpu N=2 exclusive"; 4].map(|words| world.submit(words));
    assert_eq!(jobs.map(|job| world.status(job)), ["n[1-2]", "n[3-4]", "g[1-2]", "Resources"]);
}

#[test]
fn the_first_level_that_sets_a_limit_wins_and_group_limits_apply_at_every_level() {
    let mut policy = four_nodes();
    ["ana", "ben"].into_iter().for_each(|user| join(&mut policy, "lab", user));
    policy.accounts.associations[0].options = options([("qos", "normal,wide")]);
    policy.accounts.associations[1].options = options([("grptres", "cpu=10"), ("maxtres", "cpu=2"), ("maxwall", "60")]);
    policy.qos.push(Qos { name: "wide".to_owned(), options: options([("maxtres", "cpu=8"), ("maxjobspu", "1")]) });
    let mut world = World::new(policy);
    world.refuses("ana c=3", "account lab allows at most 2 CPUs");
    world.refuses("ana q=wide t=61", "01:00:00 would fit");
    let jobs = ["ana q=wide c=8", "ana q=wide", "ben c=2", "ben"].map(|words| world.submit(words));
    assert_eq!(jobs.map(|job| world.status(job)), ["n1", "QOSMaxJobsPerUserLimit", "n2", "AssocGrpCpuLimit"]);
}

#[test]
fn a_qos_preempts_the_fewest_and_newest_jobs_after_their_grace() {
    let mut policy = four_nodes();
    policy.cluster.queue.preemption.by = PreemptBy::Qos;
    policy.qos = [("urgent", options([("preempt", "low")])), ("low", options([]))]
        .map(|(name, options)| Qos { name: name.to_owned(), options })
        .into();
    let mut world = World::new(policy);
    let running =
        ["a q=low", "a q=low", "a q=low no-requeue", "a"].map(|words| world.submit(&format!("{words} exclusive")));
    let urgent = world.submit("b q=urgent N=2 exclusive");
    world.pass(minutes(2) - Seconds(1));
    assert_eq!((world.warned.as_slice(), world.runs(urgent)), (&running[1..3], false));
    world.pass(Seconds(2));
    assert_eq!(running.map(|job| world.status(job)), ["n1", "Resources", "PREEMPTED", "n4"]);
    assert_eq!(world.status(urgent), "n[2-3]");
}

#[test]
fn nothing_runs_into_maintenance_and_a_node_that_goes_down_requeues_its_jobs() {
    let mut world = World::new(four_nodes());
    let period = Period { start: START + minutes(30), end: START + minutes(40) };
    world.core.reserve("m", Some(Reservation { nodes: "ALL".to_owned(), period })).unwrap();
    let [short, long] = ["a t=30", "a t=31"].map(|words| world.submit(words));
    assert_eq!([short, long].map(|job| world.status(job)), ["n1", "ReqNodeNotAvail, Reserved for maintenance"]);
    world.pass(minutes(40));
    assert_eq!(world.view(long).start(), Some(period.end));
    world
        .core
        .drain("n1", Some(Drain { reason: "fan".to_owned(), by: "root".to_owned(), since: world.now, down: true }))
        .unwrap();
    world.pass(Seconds(2));
    let whole = world.submit("a N=4");
    assert_eq!([long, whole].map(|job| world.status(job)), ["n2", "ReqNodeNotAvail"]);
    assert_eq!(world.finished.last().unwrap().state(), State::NodeFail);
}

#[test]
fn every_kind_of_dependency_is_kept() {
    let mut world = World::new(four_nodes());
    let [good, bad] = ["a J=x", "a"].map(|words| world.submit(words));
    let kinds =
        ["afterok:1:2", "afterok:1?afterok:2", "afternotok:2", "afterany:1,afterany:2", "after:1+2", "singleton"];
    let waiting = kinds.map(|kind| world.submit(&format!("a J=x d={kind}")));
    assert_eq!(waiting.map(|job| world.runs(job)), [false; 6]);
    world.end(bad, State::Failed);
    assert_eq!(
        waiting.map(|job| world.status(job)),
        ["DependencyNeverSatisfied", "Dependency", "n1", "Dependency", "BeginTime", "Dependency"]
    );
    world.end(good, State::Completed);
    world.pass(minutes(2));
    assert_eq!(waiting.map(|job| world.runs(job)), [false, true, true, true, true, false]);
    waiting[..5].iter().for_each(|job| world.cancel(*job));
    assert!(world.runs(waiting[5]));
}

#[test]
fn aftercorr_pairs_tasks_by_index() {
    let mut world = World::new(four_nodes());
    let first = world.submit("a a=1-2");
    let second = world.submit(&format!("a a=1-2 d=aftercorr:{first}"));
    world.end(world.core.members_of(&first.into())[1], State::Completed);
    assert_eq!(
        Vec::from_iter(world.core.members_of(&second.into()).into_iter().map(|task| world.runs(task))),
        [false, true]
    );
}

#[test]
fn a_long_chain_of_hopeless_jobs_is_cancelled_and_a_deadline_ends_a_wait() {
    let mut world = World::new(four_nodes());
    let first = world.submit("a N=4 exclusive");
    let last = (0..20_000).fold(first, |before, _| {
        world.offer(Spec { kill_on_invalid_dependency: true, ..spec(&format!("a d=afterok:{before}")) }).unwrap()
    });
    let hurried = world.offer(Spec { deadline: Some(START + minutes(11)), ..spec("a t=10") }).unwrap();
    world.pass(Seconds(61));
    world.end(first, State::Failed);
    assert_eq!([last, hurried].map(|job| world.status(job)), ["CANCELLED", "DEADLINE"]);
}

#[test]
fn an_explanation_gives_the_largest_request_that_would_start_sooner() {
    let mut world = World::new(four_nodes());
    world.submit("a N=2 exclusive t=90");
    let ahead = world.submit("a N=4 exclusive t=60");
    let long = world.submit("b N=2 exclusive t=600");
    let explanation = world.core.explain(&long.into()).unwrap();
    assert_eq!((explanation.ahead[0].job.number, explanation.view.planned_start), (ahead, Some(START + minutes(150))));
    assert_eq!(explanation.alternatives, [("--time=01:30:00".to_owned(), START)]);
    assert_eq!(world.core.explain(&ahead.into()).unwrap().alternatives, [("--nodes=2".to_owned(), START)]);
}

#[test]
fn a_job_that_new_settings_forbid_waits_and_says_why() {
    let mut world = World::new(four_nodes());
    let [running, waiting] = ["a N=4 exclusive", "a N=3"].map(|words| world.submit(words));
    let mut smaller = four_nodes();
    smaller.cluster.partitions[0].nodes = "n[1-2]".to_owned();
    let mut later = World::new(smaller);
    later.core.restore(world.core.jobs().cloned());
    let new = later.core.submit(START, JobNumber(9), spec("b")).map(|_| JobNumber(9)).unwrap();
    later.step(Vec::new());
    assert_eq!([running, waiting, new].map(|job| later.status(job)), ["n[1-4]", "BadConstraints", "Resources"]);
    assert!(later.core.explain(&waiting.into()).unwrap().refusal.unwrap().help.contains("--nodes=2"));
}

#[test]
fn start_times_go_by_how_long_a_users_last_jobs_took() {
    let mut world = World::new(four_nodes());
    let first = world.submit("a N=4 exclusive t=600");
    world.pass(minutes(20));
    world.end(first, coreyear::model::State::Completed);
    let [_, second, third] = ["a", "a", "b"].map(|user| world.submit(&format!("{user} N=4 exclusive t=600")));
    let starts = |world: &World| [second, third].map(|job| world.view(job).start().unwrap() - START);
    assert_eq!(starts(&world), [minutes(40), minutes(60)]);
    let range = world.core.start_range(third, 10).unwrap();
    assert_eq!([range.likely, range.by_limits], [START + minutes(60), START + minutes(1_220)]);
    // Nothing is known of b's jobs, so the one after it waits for its limit.
    let forecast = world.core.test(super::world::spec("a N=4 exclusive t=5")).unwrap().unwrap();
    assert_eq!(forecast.start, START + minutes(660));
}
