//! A scenario for each scheduling rule of each preset.

use coreyear::model::{JobNumber, Seconds, State};
use coreyear::scheduler::Event;
use coreyear::site::accounts::AssociationKey;

use super::world::{World, join, minutes, preset};

fn with_members(name: &str, members: &[(&str, &str)]) -> World {
    let mut policy = preset(name);
    members.iter().for_each(|(account, user)| join(&mut policy, account, user));
    World::new(policy)
}

fn debugjob_minutes(name: &str) -> [Option<i64>; 5] {
    let debugjob = preset(name).cluster.queue.debugjob.unwrap();
    [1, 2, 3, 4, 5].map(|nodes| debugjob.time_on(nodes).map(|time| time.0 / 60))
}

mod graham {
    use super::*;

    fn world() -> World {
        let (ana, ben) = (["def-a_cpu", "def-a_gpu"], ["def-b_cpu", "def-b_gpu", "rrg-b_cpu"]);
        with_members(
            "graham",
            &[ana.map(|account| (account, "ana")).as_slice(), &ben.map(|account| (account, "ben"))].concat(),
        )
    }

    #[test]
    fn an_only_account_is_chosen_and_of_several_one_must_be_named() {
        let mut world = world();
        let job = world.submit("ana t=1");
        assert_eq!(world.view(job).job.spec.account, "def-a_cpu");
        world.refuses("ben t=1", "--account=def-b or --account=rrg-b");
        world.refuses("ben t=1 A=def-a", "you are not in the account def-a");
    }

    #[test]
    fn the_bare_name_is_charged_as_cpu_or_gpu() {
        let mut world = world();
        let jobs = ["ben t=1 A=rrg-b", "ben t=1 A=def-b gpu=1"].map(|words| world.submit(words));
        assert_eq!(jobs.map(|job| world.view(job).job.spec.account.clone()), ["rrg-b_cpu", "def-b_gpu"]);
    }

    #[test]
    fn a_time_limit_is_required_and_memory_defaults_to_256_mib_a_core() {
        let mut world = world();
        world.refuses("ana c=4", "--time=");
        let job = world.submit("ana t=1 c=4");
        assert_eq!(world.held(job), "billing=4,cpu=4,mem=1G,node=1");
    }

    #[test]
    fn jobs_share_a_node_of_32_cores_and_125_gib() {
        let mut world = world();
        let jobs = ["ana t=1 c=16", "ana t=1 c=16", "ana t=1 c=1"].map(|words| world.submit(words));
        assert_eq!(jobs.map(|job| world.status(job)), ["gra1", "gra1", "gra2"]);
        world.refuses("ana t=1 c=33", "32 on a node");
        world.refuses("ana t=1 mem=126G", "--mem=125G");
    }

    #[test]
    fn an_award_is_a_target_so_going_over_it_only_lowers_priority() {
        let mut world = world();
        world.step(vec![Event::Fairshare(vec![(AssociationKey::new("rrg-b_cpu", "ben"), 0.01)].into())]);
        let filling = world.submit("ben A=rrg-b t=1 N=800 exclusive");
        let [over, under] =
            ["ben A=rrg-b t=1 N=800 exclusive", "ana t=1 N=800 exclusive"].map(|words| world.submit(words));
        assert!(world.runs(filling));
        world.pass(minutes(1));
        assert_eq!([over, under].map(|job| world.runs(job)), [false, true]);
        world.pass(minutes(1));
        assert!(world.runs(over));
    }
}

mod niagara {
    use super::*;

    fn world() -> World {
        with_members("niagara", &[("def-a", "ana"), ("def-b", "ben"), ("rrg-b", "ben"), ("rrg-c", "cai")])
    }

    #[test]
    fn a_job_gets_whole_nodes_billed_at_40_whatever_it_asks_for() {
        let mut world = world();
        for words in ["ana c=40", "ana c=80", "ana mem=1G", "ana mem=900G"] {
            let job = world.submit(words);
            assert_eq!(world.held(job), "billing=40,cpu=80,mem=188G,node=1", "{words}");
        }
        for words in ["ana N=8 n=320", "ana N=8 n=640"] {
            let job = world.submit(words);
            assert_eq!(world.held(job), "billing=320,cpu=640,mem=1504G,node=8", "{words}");
        }
    }

    #[test]
    fn a_job_runs_under_the_award_if_there_is_one() {
        let mut world = world();
        let jobs = ["ana", "ben", "ben A=def-b"].map(|words| world.submit(words));
        assert_eq!(jobs.map(|job| world.view(job).job.spec.account.clone()), ["def-a", "rrg-b", "def-b"]);
    }

    #[test]
    fn large_jobs_are_favoured() {
        let mut world = world();
        let filling = ["cai N=1000 t=15", "cai N=500 t=20"].map(|words| world.submit(words));
        let [small, large] = ["ben N=10 t=60", "ben N=1000 t=60"].map(|words| world.submit(words));
        world.end(filling[0], State::Completed);
        assert_eq!([small, large].map(|job| world.runs(job)), [false, true]);
    }

    #[test]
    fn compute_has_wider_bounds_with_an_award() {
        let mut world = world();
        for user in ["ana", "ben"] {
            world.refuses(&format!("{user} t=14"), "00:15:00 would fit");
        }
        world.refuses("ana t=12:01:00", "12:00:00 would fit");
        world.refuses("ana N=21", "20 nodes would fit");
        world.refuses("ben t=24:01:00", "--time=1-00:00:00 would fit");
        world.refuses("ben N=1001", "1000 nodes would fit");
        let largest = ["ana N=20 t=12:00:00", "ben N=1000 t=24:00:00"].map(|words| world.submit(words));
        assert_eq!(largest.map(|job| world.runs(job)), [true; 2]);
    }

    #[test]
    fn fifty_run_and_200_or_1000_may_be_submitted() {
        for (user, most) in [("ana", 200), ("ben", 1000)] {
            let mut world = world();
            let last = world.submit(&format!("{user} a=1-{most}"));
            assert_eq!((world.core.running().count(), world.status(last).as_str()), (50, "QOSMaxJobsPerUserLimit"));
            world.refuses(user, &format!("allows {most} jobs waiting or running"));
        }
    }

    #[test]
    fn debug_gives_one_session_of_an_hour_on_four_nodes() {
        let mut world = world();
        world.refuses("ana p=debug N=5", "4 nodes would fit");
        world.refuses("ana p=debug t=61", "--time=01:00:00 would fit");
        world.submit("ana p=debug N=4 t=60 interactive");
        world.refuses("ana p=debug t=5 interactive", "allows 1 job");
        assert_eq!(debugjob_minutes("niagara"), [Some(60), Some(50), Some(40), Some(30), None]);
    }
}

mod teach {
    use super::*;

    #[test]
    fn jobs_share_nodes_unless_they_are_exclusive() {
        let mut world = World::new(preset("teach"));
        let jobs = ["ana c=4", "ben c=4", "cai exclusive", "dov c=9"].map(|words| world.submit(words));
        assert_eq!(jobs.map(|job| world.status(job)), ["teach01", "teach01", "teach02", "teach03"]);
    }

    #[test]
    fn constraints_choose_the_large_memory_nodes() {
        let mut world = World::new(preset("teach"));
        let jobs = ["ana N=5 C=m128G", "ana N=2 C=m256G", "ana mem=200G"].map(|words| world.submit(words));
        assert_eq!(jobs.map(|job| world.status(job)), ["teach[36-40]", "teach[41-42]", "teach41"]);
        world.refuses("ana N=3 C=m256G", "--nodes=2 would fit");
    }

    #[test]
    fn six_run_and_twelve_may_be_submitted() {
        let mut world = World::new(preset("teach"));
        let jobs = [(); 12].map(|()| world.submit("ana"));
        assert_eq!(jobs.iter().filter(|job| world.runs(**job)).count(), 6);
        world.refuses("ana", "allows 12 jobs");
        let other = world.submit("ben");
        world.end(jobs[0], State::Completed);
        assert_eq!([other, jobs[6], jobs[7]].map(|job| world.runs(job)), [true, true, false]);
    }

    #[test]
    fn a_job_has_one_core_to_eight_nodes_for_15_minutes_to_4_hours() {
        let mut world = World::new(preset("teach"));
        world.refuses("ana N=9", "8 nodes would fit");
        ["ana n=129", "ana n=700"].iter().for_each(|words| world.refuses(words, "--ntasks=128 would fit"));
        world.refuses("ana N=2 n=40", "--ntasks=32 would fit");
        world.refuses("ana t=14", "00:15:00 would fit");
        world.refuses("ana t=241", "--time=04:00:00 would fit");
        for words in ["ana N=8 per-node=16 t=240", "ana N=8 n=128 t=15"] {
            let job = world.submit(words);
            assert_eq!(world.held(job), "billing=128,cpu=128,mem=512G,node=8");
        }
        assert_eq!(debugjob_minutes("teach"), [Some(180), Some(135), Some(90), Some(45), None]);
    }

    #[test]
    fn a_job_whose_cores_are_free_on_too_many_nodes_is_booked_and_not_delayed() {
        let mut world = World::new(preset("teach"));
        for node in 0..42 {
            world.submit(&format!("filler{} c=14 mem=1G t={}", node / 6, if node == 0 { 15 } else { 240 }));
        }
        // Two cores are free on each node; in 15 minutes, 16 on one and 14 on seven more make 30.
        let wide = world.submit("ana n=30 mem=1G");
        let booked = Some(world.now + minutes(15));
        assert_eq!(world.view(wide).planned_start, booked);
        world.submit("ben c=2 mem=1G t=240");
        assert_eq!(world.view(wide).planned_start, booked);
    }

    #[test]
    fn a_seventh_job_is_told_when_the_first_of_six_ends() {
        let mut world = World::new(preset("teach"));
        let jobs = [60, 30, 90, 60, 60, 60, 60].map(|limit| world.submit(&format!("ana t={limit}")));
        assert_eq!(world.core.explain(&jobs[6].into()).unwrap().soonest, Some(world.now + minutes(30)));
    }

    #[test]
    fn waiting_depends_on_recent_use_size_and_wall_time() {
        let mut world = World::new(preset("teach"));
        world.step(vec![Event::Fairshare(vec![(AssociationKey::new("heavy", "heavy"), 0.1)].into())]);
        (0..5).for_each(|_| _ = world.submit("filler N=8 exclusive t=60"));
        let [heavy, light] = ["heavy N=8 exclusive", "light N=8 exclusive"].map(|words| world.submit(words));
        assert_eq!([heavy, light].map(|job| world.status(job)), ["Priority", "Resources"]);
        (0..4).for_each(|_| _ = world.submit("light N=8 exclusive t=240"));
        world.submit("light N=2 exclusive C=m256G t=240");
        assert!(world.view(heavy).planned_start >= Some(world.now + minutes(60)));
    }
}

mod utsc_psych {
    use super::*;

    /// A job of a whole small node: 16 cores, 32 threads.
    fn node_job(world: &mut World, user: &str, more: &str) -> JobNumber {
        world.pass(Seconds(1));
        world.submit(&format!("{user} c=32 mem=1G{more}"))
    }

    /// The `cpu` partition's 176 cores are taken: 96 by ana, in six jobs, and 80 by three users under the cap.
    fn full(last_of_anas: &str) -> (World, [JobNumber; 6]) {
        let mut world = World::new(preset("utsc-psych"));
        let anas =
            [0, 1, 2, 3, 4, 5].map(|index| node_job(&mut world, "ana", if index == 5 { last_of_anas } else { "" }));
        for user in ["x", "x", "y", "y", "z"] {
            node_job(&mut world, user, "");
        }
        assert_eq!(world.core.running().count(), 11);
        (world, anas)
    }

    #[test]
    fn each_partition_has_its_wall_time() {
        let mut world = World::new(preset("utsc-psych"));
        world.refuses("ana t=8-0", "--time=7-00:00:00");
        world.refuses("ana p=gpu t=3-0", "--time=2-00:00:00");
        world.refuses("ana p=gpudebug t=3:00:00", "--time=02:00:00");
    }

    #[test]
    fn a_user_may_hold_96_physical_cores_while_it_is_quiet() {
        let mut world = World::new(preset("utsc-psych"));
        let jobs = [(); 7].map(|()| node_job(&mut world, "ana", ""));
        assert_eq!((world.core.running().count(), world.status(jobs[6]).as_str()), (6, "QOSMaxCpuPerUserLimit"));
        world.refuses("ben n=194 mem=1G", "--ntasks=192 would fit");
    }

    #[test]
    fn when_it_is_busy_the_newest_jobs_are_warned_and_requeued_only_as_the_waiting_work_needs() {
        let (mut world, anas) = full("");
        let waiting = [(); 2].map(|()| node_job(&mut world, "ben", ""));
        assert_eq!(world.warned, [anas[5], anas[4]]);
        world.pass(minutes(10) - Seconds(2));
        assert_eq!(waiting.map(|job| world.runs(job)), [false; 2]);
        world.pass(Seconds(3));
        assert_eq!(waiting.map(|job| world.runs(job)), [true; 2]);
        assert_eq!(anas.map(|job| world.runs(job)), [true, true, true, true, false, false]);
        assert_eq!(Vec::from_iter(world.finished.iter().map(|job| job.state())), [State::Requeued; 2]);
        // A third job would take ben over 32 himself, so nobody makes way for it.
        node_job(&mut world, "ben", "");
        assert_eq!(world.warned.len(), 2);
    }

    #[test]
    fn nobody_is_taken_below_32() {
        let (mut world, anas) = full("");
        ["b", "b", "c", "c", "d", "d"].into_iter().for_each(|user| _ = node_job(&mut world, user, ""));
        world.pass(minutes(30));
        assert_eq!(anas.map(|job| world.runs(job)), [true, true, false, false, false, false]);
    }

    #[test]
    fn while_it_is_busy_nothing_starts_above_32() {
        let (mut world, anas) = full("");
        let large = world.submit("ben c=64 mem=1G");
        let more = node_job(&mut world, "x", " t=1");
        world.end(anas[0], State::Completed);
        assert_eq!(world.status(more), "QOSMaxCpuPerUserLimit");
        world.cancel(large);
        assert!(world.runs(more));
    }

    #[test]
    fn a_warning_lapses_when_the_demand_does() {
        let (mut world, anas) = full("");
        let waiting = node_job(&mut world, "ben", "");
        world.pass(minutes(5));
        world.cancel(waiting);
        world.pass(minutes(10));
        assert_eq!((world.warned.as_slice(), anas.map(|job| world.runs(job))), (&anas[5..], [true; 6]));
    }

    #[test]
    fn interactive_and_no_requeue_jobs_are_only_warned() {
        for kind in [" interactive", " no-requeue"] {
            let (mut world, anas) = full(kind);
            let waiting = node_job(&mut world, "ben", "");
            world.pass(minutes(11));
            assert_eq!(world.warned, anas[4..]);
            assert_eq!([anas[4], anas[5], waiting].map(|job| world.runs(job)), [false, true, true]);
        }
    }

    #[test]
    fn waiting_for_a_gpu_does_not_make_the_cluster_busy() {
        let mut world = World::new(preset("utsc-psych"));
        let gpu_jobs = ["x", "y", "z"].map(|user| world.submit(&format!("{user} p=gpu gpu=1")));
        let anas = [(); 6].map(|()| node_job(&mut world, "ana", ""));
        assert_eq!((world.status(gpu_jobs[2]).as_str(), anas.map(|job| world.runs(job))), ("Resources", [true; 6]));
    }

    #[test]
    fn a_user_has_one_gpu_and_one_gpu_job_at_a_time() {
        let mut world = World::new(preset("utsc-psych"));
        world.refuses("ana p=gpudebug gpu=2", "1 GPU would fit");
        let first = world.submit("ana p=gpu gpu=rtx8000:1 hold");
        world.refuses("ana p=gpudebug gpu=1", "allows 1 GPU job");
        world.submit("ana p=gpu");
        world.cancel(first);
        world.submit("ana p=gpudebug gpu=1");
    }

    #[test]
    fn cpu_only_jobs_may_use_the_gpu_partition_and_yield_to_gpu_jobs() {
        let mut world = World::new(preset("utsc-psych"));
        let [older, newer] = ["x p=gpu mem=384G", "y p=gpu mem=384G"].map(|words| world.submit(words));
        let [cpu_only, gpu] = ["z p=gpu mem=384G", "ana p=gpu gpu=1 nice=5000"].map(|words| world.submit(words));
        assert_eq!([gpu, cpu_only].map(|job| world.status(job)), ["Resources", "Priority"]);
        world.pass(minutes(10));
        assert_eq!([older, newer, cpu_only, gpu].map(|job| world.runs(job)), [true, false, false, true]);
    }
}
