//! `srun`, `salloc` and `debugjob`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};

use super::service::{Service, eventually, is_alive, preset_site, shell, text};

#[test]
fn steps_spread_their_tasks_over_the_jobs_nodes_and_are_recorded() {
    let service = Service::new();
    let script = "srun -l sh -c 'echo $SLURMD_NODENAME $SLURM_LOCALID $SLURM_NTASKS' | sort\n\
                  srun -n2 -J each -o task-%s-%t printenv SLURM_PROCID\nsrun -n1 sh -c 'exit 3'\nsrun -n9 true\ntrue";
    service.submit("-W -N2 -n4", script);
    let expected = "0: n1 0 4\n1: n1 1 4\n2: n2 0 4\n3: n2 1 4\nsrun: error: n1: task 0: Exited with exit code 3\n\
                    srun: error: Unable to create step for job 1: More processors requested than permitted\n";
    assert_eq!(service.read("slurm-1.out"), expected);
    assert_eq!(service.sh("cat task-1-0 task-1-1"), "0\n1");
    let steps = ["1|job.sh||0:0|3:0", "1.batch|batch|1|0:0|", "1.0|sh|4|0:0|", "1.1|each|2|0:0|", "1.2|sh|1|3:0|"];
    assert_eq!(service.sacct("-j 1 -o JobID,JobName,NTasks,ExitCode,DerivedExitCode"), steps);
}

#[test]
fn steps_wait_for_each_others_cpus_and_cards() {
    let service = Service::new();
    let task =
        "mkdir card$CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES && sleep 0.3 && rmdir card$CUDA_VISIBLE_DEVICES";
    service.submit(
        "-W -N1 -n2 --gres=gpu:2",
        &format!("for _ in 1 2 3 4 5; do srun -n1 --gres=gpu:1 sh -c '{task}' & done; wait"),
    );
    assert_eq!(service.sh("wc -l <slurm-1.out; sort -u slurm-1.out"), "5\n0\n1");
}

#[test]
fn srun_alone_is_a_job_with_the_callers_streams_and_status() {
    let service = Service::new();
    assert_eq!(service.sh("echo hello | srun tr a-z A-Z"), "HELLO");
    assert_eq!(
        service.fails("srun -n2 -N1 sh -c 'exit 3'", 3),
        "srun: error: n1: tasks 0-1: Exited with exit code 3\n"
    );
    assert!(service.fails("srun no-such-program", 2).contains("execve(): no-such-program: No such file or directory"));
    assert!(service.fails("srun -t 0:01 sleep 60", 143).contains("DUE TO TIME LIMIT"));
    service.reaches("4", "TIMEOUT");
    assert_eq!(service.sacct("-X -j 1,2 -o JobName,State"), ["tr|COMPLETED", "sh|FAILED"]);
    let output = service.output("salloc -n2 sh -c 'srun echo $SLURM_JOB_ID; exit 4'");
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(4), "5\n5\n"));
    assert_eq!(text(&output.stderr), "salloc: Granted job allocation 5\nsalloc: Relinquishing job allocation 5\n");
    assert!(
        service
            .fails("srun -K -N1 -n2 sh -c '[ $SLURM_PROCID = 0 ] && exec sleep 600'", 137)
            .contains("task 0: Killed")
    );
    let running = service.block("");
    assert_eq!(service.sh(&format!("srun --jobid={running} printenv SLURM_JOB_ID")), running);
}

#[test]
fn a_job_does_not_outlive_the_srun_that_asked_for_it() {
    let service = Service::new();
    let mut srun =
        shell(&service.site, "exec srun -N2 --exclusive sh -c 'echo $$ >task; exec sleep 600'").spawn().unwrap();
    let task = service.pid_in("task");
    assert!(service.fails("srun --immediate=1 true", 1).contains("Requested nodes are busy"));
    service.reaches("2", "CANCELLED");
    srun.kill().unwrap();
    srun.wait().unwrap();
    service.reaches("1", "CANCELLED");
    assert!(!is_alive(task));
}

#[test]
fn debugjob_gives_a_shell_with_a_terminal_and_job_control() {
    let service = Service::on(preset_site("teach"));
    assert!(service.fails("debugjob 5", 1).contains("ask for 1 to 4"));
    let pair = openpty(&Winsize { ws_row: 31, ws_col: 117, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    fcntl(&pair.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    fcntl(&pair.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    let stream = || Stdio::from(pair.slave.try_clone().unwrap());
    let mut command = shell(&service.site, "SHELL=/bin/bash exec debugjob 2");
    let mut debugjob = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
    let (mut terminal, mut screen) = (File::from(pair.master), Vec::new());
    let mut type_and_see = |keys: &str, expected: &str| {
        terminal.write_all(keys.as_bytes()).unwrap();
        eventually(expected, || {
            let _ = terminal.read_to_end(&mut screen);
            text(&screen).contains(expected).then_some(())
        });
    };
    type_and_see("", "Granted job allocation 1");
    type_and_see("echo $(stty size </dev/tty) on $SLURM_JOB_NODELIST\n", "31 117 on teach[01-02]");
    assert_eq!(service.sh("squeue -h -o '%l %C'"), "2:15:00 32");
    type_and_see("sh -c 'echo asleep$((1+1)); exec sleep 600'\n", "asleep2");
    type_and_see("\x03", "^C");
    type_and_see("echo status $?\n", "status 130");
    type_and_see("exit 5\n", "Relinquishing job allocation 1");
    assert_eq!(debugjob.wait().unwrap().code(), Some(5));
    assert!(
        nix::sys::termios::tcgetattr(&pair.slave).unwrap().local_flags.contains(nix::sys::termios::LocalFlags::ECHO)
    );
}
