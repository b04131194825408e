//! Batch jobs, run for real.

use std::io::{Read, Write};

use nix::sys::signal::Signal;

use super::service::{Service, eventually, is_alive, me, preset_site, small_site, text};
use crate::support::TestSite;

/// Holds at least 100 MiB.
const HOG: &str = "x=$(head -c 104857600 /dev/zero | tr '\\0' x)";

#[test]
fn a_script_runs_on_this_machine_and_is_in_sacct_the_moment_it_ends() {
    let service = Service::on(TestSite::new());
    let script = "#!/bin/bash -l\n#SBATCH --job-name hello # a comment\n#SBATCH --output=%x-%j.out\n\
                  #SBATCH --time=0-01:00\n\
                  echo \"$1 $SLURM_JOB_ID $SLURM_SUBMIT_DIR\"\n#SBATCH --job-name=too-late\nexit 7\n";
    service.site.write("hello.sh", script);
    let output = service.output("sbatch --wait hello.sh 'two words'");
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(7), "Submitted batch job 1\n"));
    assert_eq!(
        service.sacct("-j 1 -o JobID,JobName,State,ExitCode,Timelimit"),
        ["1|hello|FAILED|7:0|01:00:00", "1.batch|batch|FAILED|7:0|"]
    );
    assert!(service.read("hello-1.out").ends_with(&format!("two words 1 {}\n", service.site.scratch.path().display())));
}

#[test]
fn cpu_time_and_peak_memory_cover_the_whole_tree() {
    let mut service = Service::new();
    // The shell's own count leaves out a process that its parent has left.
    let burn = "(bash burn 2 &); while [ ! -s burner ] || kill -0 $(cat burner); do sleep 0.2; done";
    let job = service.submit("-W --mem=1G", &format!("{burn}\n({HOG}; sleep 0.5)\ntimes >times"));
    service.stop(Signal::SIGTERM);
    let row =
        &service.site.json(&format!("sql 'SELECT cpu_used_seconds, peak_mem_bytes FROM jobs WHERE job_id = {job}'"))[0];
    let seconds = |word: &str| word.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    let by_the_shell: f64 = service.read("times").split_whitespace().map(seconds).sum();
    assert!((row["cpu_used_seconds"].as_f64().unwrap() - by_the_shell - 2.0).abs() < 0.5, "{row} {by_the_shell}");
    assert!((100 << 20..400 << 20).contains(&row["peak_mem_bytes"].as_i64().unwrap()), "{row}");
}

/// Queues a job for each account behind one that fills the cluster, and gives the order in which they ran.
fn order_of(service: &Service, accounts: [&str; 2]) -> String {
    service.sh("rm -f open order");
    service.block("-A filler -N2 --exclusive");
    let jobs = accounts
        .map(|account| service.submit(&format!("-A {account} -N2 --exclusive"), "echo $SLURM_JOB_ACCOUNT >>order"));
    service.sh("touch open");
    jobs.iter().for_each(|job| service.reaches(job, "COMPLETED"));
    service.sh("xargs <order")
}

#[test]
fn the_account_with_heavy_recent_usage_submits_first_and_starts_second() {
    let site = small_site("");
    for account in ["heavy", "light", "filler"] {
        site.run(&format!("accounts add {account} --shares 1"));
        site.run(&format!("accounts add {account} --user {}", me()));
    }
    let mut service = Service::on(site);
    service.submit("-W -A heavy -N2 --exclusive", "sleep 3");
    assert_eq!(order_of(&service, ["heavy", "light"]), "light heavy");
    // The usage is in the store, not only in the service's memory.
    service.stop(Signal::SIGKILL);
    service.start();
    assert_eq!(order_of(&service, ["heavy", "light"]), "light heavy");
}

#[test]
fn history_loaded_while_the_service_runs_counts_and_new_ids_follow_it() {
    let service = Service::new();
    let [start, end] = [2, 1].map(|hours| (chrono::Utc::now() - chrono::Duration::hours(hours)).format("%FT%T"));
    let rows = format!(
        "JobID|User|Account|State|Submit|Start|End|AllocCPUS\n500|{}|heavy|COMPLETED|{start}|{start}|{end}|64\n",
        me()
    );
    service.site.write("past.psv", rows);
    service.site.run("ingest past.psv");
    assert_eq!(service.submit("-H -A heavy", ""), "501");
    service.submit("-H -A light", "");
    eventually("the usage being read", || (service.sh("squeue -h -o %a") == "heavy\nlight").then_some(()));
    let blocker = service.block("-A light -N2 --exclusive");
    service.sh("scontrol release 501,502");
    eventually("fair-share putting light first", || {
        (service.sh("squeue -h -t PD -o %a") == "light\nheavy").then_some(())
    });
    let why = service.site.run("why 501");
    assert!(why.contains("job 502 of") && why.contains("for fair-share"), "{why} behind {blocker}");
}

#[test]
fn an_array_keeps_to_its_throttle_and_a_dependency_waits_for_all_of_it() {
    let service = Service::new();
    let script = "mkdir alone || exit 1; echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT/$SLURM_ARRAY_TASK_STEP; \
                  sleep 0.2; rmdir alone";
    let array = service.submit("-H -a 3-7:2%1 -o out/%A_%2a", script);
    assert_eq!(service.sh("squeue -h -o %i"), "1_[3,5,7%1]");
    let after = service.submit(&format!("-d afterok:{array} -o after"), "cat out/*");
    let on_failure = service.submit(&format!("-d afternotok:{array}"), "");
    service.sh(&format!("scontrol release {array}"));
    service.reaches(&after, "COMPLETED");
    assert_eq!(
        (service.read("after").as_str(), service.sh("ls out").as_str()),
        ("3/3/2\n5/3/2\n7/3/2\n", "1_03\n1_05\n1_07")
    );
    assert_eq!(service.sh(&format!("squeue -h -j {on_failure} -o %r")), "DependencyNeverSatisfied");
    assert_eq!(
        service.sacct("-X -j 1 -o JobID,JobIDRaw,State"),
        ["1_3|2|COMPLETED", "1_5|3|COMPLETED", "1_7|1|COMPLETED"]
    );
}

#[test]
fn a_job_past_its_time_limit_is_warned_and_then_ended_even_if_it_ignores_that() {
    let service = Service::new();
    let options = "-t 0:04 --signal=B:USR1@2 --mail-type=BEGIN,TIME_LIMIT,TIME_LIMIT_50 --mail-user=a@example.org";
    let job = service.submit(options, "trap 'echo warned' USR1; trap '' TERM; while :; do sleep 0.1; done");
    service.reaches(&job, "TIMEOUT");
    let log = service.read("slurm-1.out");
    assert!(
        log.starts_with("warned\n")
            && log.contains("*** JOB 1 ON n1 CANCELLED AT")
            && log.contains("DUE TO TIME LIMIT ***"),
        "{log}"
    );
    assert_eq!(service.sacct("-j 1 -o State,ExitCode"), ["TIMEOUT|0:0", "CANCELLED|0:9"]);
    let mail: Vec<String> =
        service.site.json("outbox").iter().map(|row| format!("{} {}", row["address"], row["subject"])).collect();
    let expected = ["began", "has used 50 % of its time", "failed"]
        .map(|news| format!("\"a@example.org\" \"Job 1 (job.sh) {news}\""));
    assert_eq!(mail, expected);
}

#[test]
fn a_job_over_its_memory_ends_as_out_of_memory() {
    let service = Service::new();
    let job = service.submit("--mem=50M", &format!("{HOG}; sleep 60"));
    service.reaches(&job, "OUT_OF_MEMORY");
    assert!(service.read("slurm-1.out").contains("DUE TO MEMORY LIMIT (oom-kill: it asked for 50M"));
    assert_eq!(service.sacct("-X -j 1 -o State"), ["OUT_OF_MEMORY"]);
}

#[test]
fn memory_that_forked_workers_share_counts_once() {
    let service = Service::new();
    let job = service.submit("--mem=450M", &format!("{HOG}; for _ in 1 2 3 4 5 6; do (sleep 1; :) & done; wait"));
    service.reaches(&job, "COMPLETED");
}

#[test]
fn no_process_outlives_its_job() {
    let service = Service::new();
    let escape = "env -i /usr/bin/setsid -f sh -c 'trap \"\" TERM HUP; echo $$ >$0; exec sleep 600'";
    service.submit("-W", &format!("{escape} ended; until [ -s ended ]; do sleep 0.05; done"));
    assert!(!is_alive(service.pid_in("ended")));
    let job = service.submit("", &format!("{escape} cancelled; sleep 600"));
    let escaped = service.pid_in("cancelled");
    service.sh(&format!("scancel {job}"));
    service.reaches(&job, "CANCELLED");
    assert!(!is_alive(escaped));
    assert_eq!(service.sacct(&format!("-X -j {job} -o State")), [format!("CANCELLED by {}", nix::unistd::getuid())]);
}

#[test]
fn each_job_sees_only_its_own_cards() {
    let service = Service::new();
    let cards = |options: &str| {
        let job = service.submit(
            &format!("-w n1 {options}"),
            "echo \"[$CUDA_VISIBLE_DEVICES]\"; until [ -e open ]; do sleep 0.05; done",
        );
        service.written(&format!("slurm-{job}.out"))
    };
    assert_eq!(["--gres=gpu:1", "--gpus=t4:1", ""].map(cards), ["[0]", "[1]", "[]"]);
}

#[test]
fn the_usual_variables_are_set_and_export_chooses_the_rest() {
    let service = Service::new();
    let show = "--wrap 'echo $SLURM_JOB_NODELIST $SLURM_NTASKS $SLURM_TASKS_PER_NODE $SLURM_CPUS_PER_TASK \
                $SLURM_MEM_PER_CPU $A.$B.$C'";
    let run = |export: &str| {
        service.sh(&format!(
            "A=1 B=2 sbatch -WQ -o out -N2 --ntasks-per-node=2 -c2 --mem-per-cpu=100 {export} {show}; cat out"
        ))
    };
    assert_eq!(run(""), "n[1-2] 4 2(x2) 2 100 1.2.");
    assert_eq!(run("--export=NONE"), "n[1-2] 4 2(x2) 2 100 ..");
    assert_eq!(run("--export=B,C=3"), "n[1-2] 4 2(x2) 2 100 .2.3");
}

#[test]
fn names_and_arguments_stay_text_and_scripts_need_not_be_utf8() {
    let service = Service::new();
    service.site.write("latin.sh", b"#!/bin/sh\n# caf\xe9\necho \"$SLURM_JOB_NAME|$1\"\n");
    service.sh("sbatch -W -o out -J $'$(touch pwned)\\e[2J' latin.sh '; touch pwned'");
    assert_eq!(service.read("out"), "$(touch pwned)\x1b[2J|; touch pwned\n");
    assert!(!service.path("pwned").exists());
    assert_eq!(service.sh("squeue -h -t all -o %j"), "$(touch pwned)?[2J");
}

#[test]
fn a_requeued_job_runs_again_and_both_runs_are_recorded() {
    let service = Service::new();
    let job = service.submit(
        "",
        "echo run $SLURM_RESTART_COUNT; [ $SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }",
    );
    service.reaches(&job, "COMPLETED");
    let log = service.read("slurm-1.out");
    assert!(log.starts_with("run\n") && log.contains("DUE TO JOB REQUEUE") && log.ends_with("run 1\n"), "{log}");
    assert_eq!(service.sacct("-D -X -j 1 -o State"), ["REQUEUED", "COMPLETED"]);
    let fixed = service.block("--no-requeue");
    assert_eq!(
        service.fails(&format!("scontrol requeue {fixed}"), 1),
        "Requested operation is presently disabled for job 2\n"
    );
}

#[test]
fn scontrol_changes_jobs_nodes_and_reservations_and_they_survive_a_restart() {
    let mut service = Service::new();
    let later = service.submit("--begin=now+1hour -t 10", "");
    service.sh(&format!("scontrol update JobId={later} TimeLimit=+5 JobName=renamed Nice=7"));
    assert!(service.fails(&format!("scontrol update JobId={later} NumNodes=3"), 1).contains("--nodes=2 would fit"));
    service.sh("scontrol update NodeName=n1 State=DRAIN Reason='bad disk'");
    service
        .sh("scontrol create reservation ReservationName=m StartTime=now+30minutes Duration=60 Nodes=n2 Flags=MAINT");
    let long = service.submit("-t 45", "");
    service.stop(Signal::SIGKILL);
    service.start();
    let waiting = "1 renamed 15:00 7 BeginTime\n2 job.sh 45:00 0 ReqNodeNotAvail, Reserved for maintenance";
    eventually("the first plan", || (service.sh("squeue -h -S i -o '%i %j %l %y %r'") == waiting).then_some(()));
    assert_eq!(service.sh("sinfo -h -R -o '%E %N'"), "bad disk n1");
    assert!(service.site.run("why 2").contains("it would start now"));
    assert!(
        text(&service.output("sbatch --test-only -t 20 --wrap true").stderr).contains("on nodes n2 in partition main")
    );
    service.sh(&format!("scontrol update NodeName=n1 State=RESUME; scontrol update JobId={later} StartTime=now"));
    [later, long].iter().for_each(|job| service.reaches(job, "COMPLETED"));
    let running = service.block("");
    service.sh(&format!("scontrol update JobId={running} TimeLimit=0:01"));
    service.reaches(&running, "TIMEOUT");
}

#[test]
fn scancel_signals_the_steps_or_the_script() {
    let service = Service::new();
    let listen = |who: &str| format!("trap \"echo {who} >>heard\" USR1; echo >{who}; while :; do sleep 0.1; done");
    let job = service.submit("", &format!("srun bash -c '{}' &\n{}", listen("task"), listen("script")));
    ["task", "script"].into_iter().for_each(|who| _ = service.written(who));
    service.sh(&format!("scancel --signal=USR1 {job}"));
    assert_eq!(service.written("heard"), "task");
    service.sh(&format!("rm heard; scancel -b -s SIGUSR1 {job}"));
    assert_eq!(service.written("heard"), "script");
    assert_eq!(
        service.sh(&format!("echo n | scancel -i {job}; squeue -h -o %t")),
        "Cancel job_id=1 name=job.sh partition=main [y/n]? R"
    );
}

#[test]
fn a_preempted_job_gets_its_signal_and_its_grace_and_runs_again() {
    let site = small_site("[cluster.queue.preemption]\nby = 'partition'\ngrace = '00:00:02'\nsignal = 'USR1'");
    site.edit_settings(|text| text + "[[cluster.partition]]\nname = 'urgent'\nnodes = 'n[1-2]'\npriority_tier = 2\n");
    let service = Service::on(site);
    let script = "trap 'echo saving' USR1; echo >ready; while [ ! $SLURM_RESTART_COUNT ]; do sleep 0.1; done";
    let low = service.submit("-N2 --exclusive", script);
    service.written("ready");
    service.submit("-W -p urgent", "");
    service.reaches(&low, "COMPLETED");
    let log = service.read("slurm-1.out");
    assert!(["will be requeued at", "saving\n", "DUE TO PREEMPTION"].iter().all(|part| log.contains(part)), "{log}");
    assert_eq!(service.sacct("-D -X -j 1 -o State"), ["PREEMPTED", "COMPLETED"]);
    assert!(service.site.json("outbox")[0]["subject"].as_str().unwrap().contains("will be requeued"));
}

#[test]
fn graham_users_commands_and_mistakes() {
    let service = Service::on(preset_site("graham"));
    service.site.write("slash.sh", "#!/bin/bash\n#SBATCH --time=00:01:00 //one minute\ntrue\n");
    let refusal = service.fails("sbatch slash.sh", 255);
    assert!(
        refusal.contains("slash.sh:2: #SBATCH --time=00:01:00 //one minute")
            && refusal.contains("#SBATCH --time=00:01:00 # one minute"),
        "{refusal}"
    );
    service.submit("-W -A def-smith -t 48:00:00 -J fit --mem=16G", "sleep 0.5");
    service.submit("-H -A def-smith -t 48:00:00 -J fit --mem=16G --gres=gpu:1", "");
    let listed: Vec<String> =
        service.sh("sq").lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert_eq!(listed[0], "JOBID USER ACCOUNT NAME ST TIME_LEFT NODES CPUS GRES MIN_MEM NODELIST (REASON)");
    assert!(listed[1].ends_with("def-smith_gp fit PD 2-00:00:00 1 1 gpu:1 16G (JobHeldUser)"), "{listed:?}");
    // It used a few MiB of its 16 GiB last time.
    assert!(service.site.run("why 2").contains("lost 10000 points"));
    service.submit("-H -A def-smith -t 1 -J fit --mem=500M", "");
    assert!(!service.site.run("why 3").contains("lost"));
    assert_eq!(service.sh("qsum | tail -1 | xargs"), "Total 0 0 0 2 2 2");
    assert_eq!(service.sh(&format!("scancel -u {}; squeue -h", me())), "");
}

#[test]
fn more_nodes_than_the_machine_has_need_an_explicit_setting() {
    let service = Service::on(TestSite::init("--preset teach"));
    assert!(service.fails("sbatch --wrap true", 1).contains("pretend_nodes = true"));
}

#[test]
fn over_tcp_the_service_tells_its_health_and_takes_no_request() {
    let service = Service::new();
    let log = service.read("serve.log");
    assert!(log.contains("Confinement: "), "{log}");
    let address = log.split("http://").nth(1).unwrap().trim_end().trim_end_matches('.');
    let status_of = |request: &str| {
        let (mut stream, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].to_owned()
    };
    assert_eq!(status_of("GET /healthz HTTP/1.0\r\n\r\n"), "200");
    assert_eq!(status_of("POST /api/v1/request HTTP/1.0\r\nContent-Length: 7\r\n\r\n\"About\""), "401");
    assert!(service.site.fails("serve --listen 127.0.0.1:0", 1).contains("already running"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let service = Service::new();
    assert!(service.fails("(echo '#!/bin/sh'; yes) | sbatch", 1).contains("over 4 MiB"));
    assert!(service.fails("sbatch --comment=$(printf %040000d 0) --wrap true", 1).contains("32 KiB"));
    for options in [
        "-n 4294967295 -c 4294967295",
        "--mem=999999999T",
        "-a 0-999999999999",
        "-w 'n[1-999999999]'",
        "--gpus=4294967295",
    ] {
        assert!(!service.output(&format!("sbatch {options} --wrap true")).status.success(), "{options}");
    }
    assert_eq!(service.submit("-W", ""), "1");
}

#[test]
fn sacct_follows_changes_to_waiting_jobs() {
    let service = Service::new();
    service.block("-N2 --exclusive");
    let (plain, array) = (service.submit("-H -t 20 -J zebra", ""), service.submit("-H -a 1-4", ""));
    // Records tell time in whole seconds.
    service.sh(&format!("sleep 1.1; scontrol update JobId={plain} TimeLimit=10 JobName=aardvark"));
    service.sh(&format!("scontrol release {plain},{array}; scancel {array}_2"));
    let rows = service.sacct("-X -S now-1hour -s PD -E now+1minute -o JobID,JobName,Timelimit,State");
    let waiting: Vec<&String> = rows.iter().filter(|row| row.ends_with("PENDING")).collect();
    assert_eq!(waiting, ["2|aardvark|00:10:00|PENDING", "3_[1,3-4]|job.sh|UNLIMITED|PENDING"]);
}

#[test]
fn a_quoted_export_keeps_its_commas_and_a_job_with_nowhere_to_write_says_so() {
    let service = Service::new();
    service.sh(r#"sbatch -W -o out '--export=ALL,FOO="a,b",BAR=c' --wrap 'echo "$FOO|$BAR"'"#);
    assert_eq!(service.read("out"), "a,b|c\n");
    let job = service.submit("-o out/below-a-file", "true");
    service.reaches(&job, "FAILED");
    assert!(service.site.run(&format!("why {job}")).contains("could not be opened"));
}
