//! One run, from its start to its report: its processes, its limits and its measurements.

mod clients;

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Gid, Pid};

use super::cgroup::Cgroup;
use super::clock::RunClock;
use super::files::open_output;
use super::messages::{Launch, Order, Report, Setup, StepReport, StepRequest, Task, Tell, Used};
use super::process::{self, Reaped};
use super::steps::{BATCH, Process, Seat, Step};
use super::tree::{self, Tree};
use crate::model::clock::Clock;
use crate::model::{Bytes, Seconds, State};
use crate::scheduler::Outcome;
use crate::scheduler::job::Reach;
use crate::telemetry::sampler::supervisor_name;

const SAMPLE_EVERY: Duration = Duration::from_millis(200);
const KILL_EVERY: Duration = Duration::from_millis(20);
/// How long an interactive job waits for the command that asked for it.
const CLAIM_WITHIN: Duration = Duration::from_secs(30);

fn duration(span: Seconds) -> Duration {
    Duration::from_secs(span.0.max(0) as u64)
}

fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

struct Supervisor<'a> {
    setup: &'a Setup,
    launch: Launch,
    groups: Vec<Gid>,
    cgroup: Option<Cgroup>,
    open_files: (u64, u64),
    clock: RunClock,
    seats: Vec<Seat>,
    steps_begun: u32,
    reports: Vec<StepReport>,
    /// The report of the step whose end is the job's.
    main: Option<usize>,
    claimed: bool,
    /// What processes used after their parents had left them.
    orphans: Used,
    /// Why it is being ended, if it is.
    verdict: Option<Outcome>,
    kill_at: Option<Instant>,
    next_sample: Instant,
}

pub(super) fn run(
    setup: &Setup,
    launch: Launch,
    groups: Vec<Gid>,
    listener: UnixListener,
    cgroup: Option<Cgroup>,
) -> io::Result<()> {
    // Holding the service's terminal or pipe open would keep whoever reads it waiting.
    unistd::dup2_stderr(OpenOptions::new().write(true).open("/dev/null")?)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    // The sampler finds the job's processes by this name.
    nix::sys::prctl::set_name(&std::ffi::CString::new(supervisor_name(setup.spool.site_mark(), launch.run.number.0))?)?;
    let watched = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    watched.thread_block()?;
    watched.iter().for_each(|signal| process::set_handling(signal, SigHandler::SigDfl));
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1)?;
    listener.set_nonblocking(true)?;
    cgroup.iter().try_for_each(|cgroup| cgroup.create(launch.allocation.cpus(), launch.allocation.memory().0))?;
    let mut supervisor = Supervisor {
        groups,
        setup,
        launch,
        cgroup,
        open_files,
        clock: RunClock::start(),
        seats: Vec::new(),
        steps_begun: 0,
        reports: Vec::new(),
        main: None,
        claimed: false,
        orphans: Used::default(),
        verdict: None,
        kill_at: None,
        next_sample: Instant::now() + SAMPLE_EVERY / 4,
    };
    if let Err(error) = supervisor.start_script() {
        supervisor.note(&format!("the job could not be started: {error}"));
        // Nothing has run, and its report holds its place until there is room to try again.
        if is_out_of_room(&error) { supervisor.interrupt() } else { supervisor.stop(State::NodeFail, "") }
    }
    while !supervisor.settle() {
        supervisor.wait(&listener, &signals)?;
        supervisor.keep_limits();
    }
    let report = supervisor.report();
    loop {
        match setup.spool.write_report(supervisor.launch.run, &report) {
            Err(error) if is_out_of_room(&error) => std::thread::sleep(Duration::from_secs(1)),
            written => return written,
        }
    }
}

impl Supervisor<'_> {
    fn start_script(&mut self) -> io::Result<()> {
        let Launch { run, owner, allocation, batch: Some(batch), .. } = &self.launch else { return Ok(()) };
        let script = self.setup.spool.write_script(*run, batch.payload.script.bytes(), *owner)?;
        let task = Task {
            command: [script.to_string_lossy().into_owned()]
                .into_iter()
                .chain(batch.payload.arguments.clone())
                .collect(),
            environment: allocation.environment(batch.payload.environment.clone(), allocation.batch_variables()),
            directory: batch.directory.as_str().into(),
            umask: batch.payload.umask,
            terminal: false,
        };
        let process = self.spawn(task, || {
            let output = open_output(batch.stdout.as_ref(), batch.append)?;
            let mut errors = if batch.stderr == batch.stdout {
                output.try_clone()?
            } else {
                open_output(batch.stderr.as_ref(), batch.append)?
            };
            let input = File::open(&batch.stdin)
                .inspect_err(|error| drop(writeln!(errors, "slurmstepd: error: {}: {error}", batch.stdin)))?;
            Ok([input.into(), output.into(), errors.into()])
        })?;
        let request = StepRequest::shell(BATCH, allocation);
        self.seats.push(Seat {
            step: Some(Step { processes: vec![process], ..Step::new(BATCH.to_owned(), request, self.clock.now()) }),
            ..Seat::default()
        });
        self.claimed = true;
        Ok(())
    }

    /// The files are opened by the new process, once it is the job's owner.
    fn spawn(&self, mut task: Task, streams: impl FnOnce() -> io::Result<[OwnedFd; 3]>) -> io::Result<Process> {
        task.environment.push((tree::MARKER.into(), self.setup.spool.marker(self.launch.run).into()));
        let pid = process::fork(|| {
            let confined = self.cgroup.iter().try_for_each(Cgroup::enter);
            let _ = setrlimit(Resource::RLIMIT_NOFILE, self.open_files.0, self.open_files.1);
            confined
                .and_then(|()| process::become_user(self.launch.owner, &self.groups))
                .map_or(1, |()| process::execute(&task, streams))
        })?;
        Ok(Process { pid, exit: None, used: Used::default() })
    }

    fn steps(&mut self) -> impl Iterator<Item = &mut Step> {
        self.seats.iter_mut().filter_map(|seat| seat.step.as_mut())
    }

    /// Collects what has ended and begins the steps that now fit. Says whether the run is over.
    fn settle(&mut self) -> bool {
        let none_left = loop {
            match process::reap() {
                Reaped::Child(pid, exit, used) => {
                    let known = self
                        .seats
                        .iter_mut()
                        .flat_map(|seat| &mut seat.step)
                        .flat_map(|step| &mut step.processes)
                        .find(|process| process.pid == pid && process.exit.is_none());
                    let sum = known.map_or(&mut self.orphans, |process| {
                        process.exit = Some(exit);
                        &mut process.used
                    });
                    add(sum, used);
                }
                Reaped::StillRunning => break false,
                Reaped::NoneLeft => break true,
            }
        };
        if self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) {
            self.end_for_memory("more");
        }
        for step in
            self.steps().filter(|step| step.request.all_or_none && step.exits().iter().any(|exit| exit.code() != 0))
        {
            Tree::read().signal(step.live().collect(), Signal::SIGKILL);
        }
        for seat in &mut self.seats {
            let Some(step) = seat.take_finished() else { continue };
            seat.tell(&Tell::Ended(step.exits()));
            if step.request.ends_job {
                self.main = Some(self.reports.len());
                self.kill_at.get_or_insert_with(Instant::now);
            }
            self.reports.push(step.report(self.clock.now()));
        }
        self.seats.retain(|seat| seat.stream.is_some() || seat.step.is_some());
        self.begin_steps();
        none_left && self.kill_at.is_some()
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Stop(state @ State::Requeued) => self.stop(state, " DUE TO JOB REQUEUE"),
            Order::Stop(state @ State::Preempted) => self.stop(state, " DUE TO PREEMPTION"),
            Order::Stop(state @ State::NodeFail) => self.stop(state, " DUE TO NODE FAILURE"),
            Order::Stop(state) => self.stop(state, ""),
            Order::Signal(signal, reach) => self.signal(signal.0, reach),
            Order::Limit(limit) => self.launch.limit = limit,
            Order::Note(line) => self.note(&line),
        }
    }

    fn signal(&mut self, signal: Signal, reach: Reach) {
        let reached = |step: &&mut Step| match reach {
            Reach::Steps => !step.request.is_shell,
            Reach::Step(number) => step.name == number.to_string(),
            Reach::BatchShell => step.name == BATCH,
            Reach::Everything => true,
        };
        let mut roots = Vec::new();
        for step in self.steps().filter(reached) {
            step.cut_short = step.cut_short.or((signal == Signal::SIGKILL).then_some(State::Cancelled));
            roots.extend(step.live());
        }
        match reach {
            Reach::BatchShell => roots.into_iter().for_each(|pid| _ = kill(pid, signal)),
            Reach::Everything => {
                // An `srun` would pass the signal on, and its tasks would get it twice.
                let relays = |pid: &Pid| {
                    signal != Signal::SIGKILL
                        && self.seats.iter().any(|seat| seat.step.is_some() && seat.client == Some(*pid))
                };
                Tree::read().all().into_iter().filter(|pid| !relays(pid)).for_each(|pid| _ = kill(pid, signal));
            }
            _ => Tree::read().signal(roots, signal),
        }
    }

    /// Adds a line to the job's log, or tells whoever is at its terminal.
    fn note(&self, line: &str) {
        let line = format!("slurmstepd: error: {line}");
        let Some(batch) = &self.launch.batch else {
            let owners = self.seats.iter().filter(|seat| seat.step.as_ref().is_some_and(|step| step.request.ends_job));
            return owners.for_each(|seat| seat.tell(&Tell::Note(line.clone())));
        };
        let _ = process::acting_as(self.launch.owner, &self.groups, || {
            let mut log =
                OpenOptions::new().append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&batch.stderr)?;
            log.write_all(format!("{line}\n").as_bytes())
        });
    }

    fn stop(&mut self, state: State, why: &str) {
        if self.kill_at.is_some() {
            return;
        }
        let (now, allocation) = (Clock::System.now(), &self.launch.allocation);
        let (number, node, time) = (allocation.number, allocation.first_node(), self.setup.zone.format(now));
        self.note(&format!("*** JOB {number} ON {node} CANCELLED AT {time}{why} ***"));
        self.verdict = Some(Outcome::new(state, self.clock.now()));
        self.steps()
            .for_each(|step| step.cut_short = Some(if state == State::OutOfMemory { state } else { State::Cancelled }));
        let wait = if state == State::OutOfMemory { Duration::ZERO } else { duration(self.setup.kill_wait) };
        self.kill_at = Some(Instant::now() + wait);
        if !wait.is_zero() {
            self.signal(Signal::SIGCONT, Reach::Everything);
            self.signal(Signal::SIGTERM, Reach::Everything);
            // An interactive shell ignores SIGTERM.
            let shells = self.steps().filter(|step| step.request.is_shell && step.name != BATCH);
            shells.flat_map(|step| step.live()).for_each(|pid| _ = kill(pid, Signal::SIGHUP));
        }
    }

    /// Ends the run for a reason that is not the job's, so that it may be run again.
    fn interrupt(&mut self) {
        self.stop(State::NodeFail, " DUE TO NODE FAILURE");
        self.verdict.iter_mut().for_each(|verdict| verdict.interrupted = true);
    }

    fn end_for_memory(&mut self, used: &str) {
        let limit = self.launch.allocation.memory();
        self.stop(
            State::OutOfMemory,
            &format!(" DUE TO MEMORY LIMIT (oom-kill: it asked for {limit} and used {used}; raise --mem)"),
        );
    }

    fn keep_limits(&mut self) {
        let (now, limit) = (Instant::now(), self.launch.limit.map(duration));
        let elapsed = self.clock.elapsed();
        let early = self.launch.early_signal.take_if(|early| {
            limit.is_some_and(|limit| elapsed + duration(early.before) >= limit) && elapsed > Duration::from_secs(1)
        });
        if let Some(early) = early {
            self.signal(early.signal.0, early.reach);
        }
        if limit.is_some_and(|limit| elapsed >= limit) {
            self.stop(State::Timeout, " DUE TO TIME LIMIT");
        }
        if !self.claimed && elapsed > CLAIM_WITHIN {
            self.stop(State::Cancelled, "");
        }
        if now >= self.next_sample {
            self.sample();
            // Looking at a large tree must not take much of the machine.
            self.next_sample = Instant::now() + SAMPLE_EVERY.max(now.elapsed() * 30);
        }
        if self.kill_at.is_some_and(|time| time <= Instant::now()) {
            self.cgroup.iter().for_each(Cgroup::kill);
            self.signal(Signal::SIGKILL, Reach::Everything);
        }
    }

    /// Processes whose parents have left them count with the job's main step.
    fn sample(&mut self) {
        let tree = Tree::read();
        let known: Vec<Pid> = self.steps().flat_map(|step| step.live()).collect();
        let mut orphans: Vec<Pid> = tree.children(Pid::this()).into_iter().filter(|pid| !known.contains(pid)).collect();
        let mut total = 0;
        for step in self.steps() {
            for process in step.processes.iter_mut().filter(|process| process.exit.is_none()) {
                let adopted = if step.request.ends_job { std::mem::take(&mut orphans) } else { Vec::new() };
                let bytes = tree::memory(&tree.with_descendants([vec![process.pid], adopted].concat()));
                process.used.peak_bytes = process.used.peak_bytes.max(bytes);
                total += bytes;
            }
        }
        let limit = self.launch.allocation.memory().0;
        let exact = (total > limit).then(|| tree::shared_out_memory(&tree.all()));
        if let Some(used) = exact.filter(|used| *used > limit) {
            self.end_for_memory(&format!("{}M", Bytes(used).mib() + 1));
        }
    }

    fn report(&mut self) -> Report {
        let end = self.clock.now();
        let cut_off: Vec<StepReport> = self.steps().map(|step| step.report(end)).collect();
        self.reports.extend(cut_off);
        if let Some((user, system)) = self.cgroup.as_ref().and_then(Cgroup::cpu_micros) {
            let tasks = || self.reports.iter().flat_map(|step| &step.tasks);
            self.orphans.user_micros = (user - tasks().map(|task| task.user_micros).sum::<i64>()).max(0);
            self.orphans.system_micros = (system - tasks().map(|task| task.system_micros).sum::<i64>()).max(0);
        }
        self.cgroup.iter().for_each(Cgroup::remove);
        let mut main = self.main.and_then(|main| self.reports.get_mut(main));
        main.iter_mut().flat_map(|main| main.tasks.first_mut()).for_each(|task| add(task, self.orphans));
        let own = main.map_or(Outcome::new(State::Cancelled, end), |main| main.outcome);
        // As in Slurm, the signal that a limit or a person ended a job with shows only on its steps.
        let outcome = Outcome { end, ..self.verdict.unwrap_or(own) };
        Report { outcome, steps: std::mem::take(&mut self.reports) }
    }
}

fn add(sum: &mut Used, more: Used) {
    sum.user_micros += more.user_micros;
    sum.system_micros += more.system_micros;
    sum.peak_bytes = sum.peak_bytes.max(more.peak_bytes);
}
