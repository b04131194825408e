//! A connection to a job's supervisor, which starts tasks on this command's own input and output.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::terminal::Terminal;
use crate::app::Client;
use crate::model::{Error, JobNumber, Result};
use crate::runner::environment::Allocation;
use crate::runner::messages::{Ask, Grant, StepRequest, Task, Tell};
use crate::runner::spool::{RunName, Spool};
use crate::runner::wire;
use crate::scheduler::job::Exit;
use crate::site::scheduling;

/// The signals that are caught, so as to be passed on.
pub struct Signals(SignalFd);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
        let caught = SigSet::from_iter([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH]);
        caught.thread_block()?;
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    fn next(&self) -> Option<Signal> {
        Signal::try_from(self.0.read_signal().ok()??.ssi_signo as i32).ok()
    }

    /// Sleeps, and says whether the user broke in.
    pub fn interrupt(&self, pause: Duration) -> bool {
        readable(&[Some(self.0.as_fd())], Some(pause));
        self.next().is_some_and(|signal| signal != Signal::SIGWINCH)
    }
}

/// Waits until one of the files can be read, and says which can.
fn readable<const N: usize>(files: &[Option<BorrowedFd<'_>>; N], patience: Option<Duration>) -> [bool; N] {
    let mut watched: Vec<PollFd<'_>> =
        files.iter().flatten().map(|file| PollFd::new(*file, PollFlags::POLLIN)).collect();
    let _ = poll(&mut watched, PollTimeout::from(patience.map(|patience| patience.as_millis() as u16)));
    let mut answers = watched.iter().map(|file| file.any() != Some(false));
    files.map(|file| file.is_some() && answers.next().unwrap_or(false))
}

pub struct Session {
    stream: UnixStream,
    signals: Signals,
    pub allocation: Allocation,
}

fn gone(number: JobNumber) -> Error {
    Error::input(
        format!("job {number} is not running, or is not yours"),
        "`squeue --me` lists your jobs; outside one, unset SLURM_JOB_ID",
    )
}

impl Session {
    /// A job that has only just been started may not have its supervisor yet.
    pub fn open(client: &Client, run: RunName, signals: Signals, patience: Duration) -> Result<Self> {
        let (path, began) = (Spool::socket_in(client.directory(), run), std::time::Instant::now());
        let stream = loop {
            match wire::connect(&path) {
                Ok(stream) => break stream,
                Err(_) if began.elapsed() < patience && !signals.interrupt(Duration::from_millis(2)) => {}
                Err(_) => return Err(gone(run.number)),
            }
        };
        match wire::send(&stream, &Ask::Describe, &[]).and_then(|()| wire::receive(&stream)) {
            Ok((Tell::Allocation(allocation), _)) => Ok(Self { stream, signals, allocation: *allocation }),
            _ => Err(gone(run.number)),
        }
    }

    fn send(&self, ask: &Ask, files: &[BorrowedFd<'_>]) -> Result<()> {
        wire::send(&self.stream, ask, files).map_err(|_| gone(self.allocation.number))
    }

    /// Waits until other steps leave room for this one.
    pub fn begin(&self, request: StepRequest) -> Result<Grant> {
        self.send(&Ask::Begin(request), &[])?;
        while !readable(&[Some(self.stream.as_fd()), Some(self.signals.0.as_fd())], None)[0] {
            if self.signals.interrupt(Duration::ZERO) {
                return Err(Error::Worded("srun: Cancelled pending job step".to_owned()));
            }
        }
        match wire::receive(&self.stream) {
            Ok((Tell::Begun(grant), _)) => Ok(grant),
            _ => Err(gone(self.allocation.number)),
        }
    }

    pub fn start(&self, task: Task, streams: [BorrowedFd<'_>; 3]) -> Result<()> {
        self.send(&Ask::Task(task), &streams)
    }

    /// Passes signals and keys on until every task has ended.
    pub fn finish(&self, mut terminal: Option<Terminal>) -> Result<Vec<Exit>> {
        let line_end = if terminal.is_some() { "\r\n" } else { "\n" };
        let mut interrupted = false;
        loop {
            let (keyboard, job) =
                terminal.as_ref().map_or((None, None), |terminal| (terminal.keyboard(), terminal.job()));
            let retry = terminal.as_ref().is_some_and(Terminal::has_typed).then_some(Duration::from_millis(20));
            let [told, _, typed, _] =
                readable(&[Some(self.stream.as_fd()), Some(self.signals.0.as_fd()), keyboard, job], retry);
            terminal.iter_mut().for_each(|terminal| _ = terminal.relay(typed));
            let signal = match self.signals.next() {
                Some(Signal::SIGWINCH) => terminal.as_ref().map(Terminal::resize).and(None),
                // A second Ctrl-C ends tasks that ignored the first.
                Some(Signal::SIGINT) if std::mem::replace(&mut interrupted, true) => Some(Signal::SIGKILL),
                other => other,
            };
            signal.into_iter().for_each(|signal| drop(self.send(&Ask::Signal(scheduling::Signal(signal)), &[])));
            match told.then(|| wire::receive(&self.stream)) {
                Some(Ok((Tell::Ended(exits), _))) => return Ok(exits),
                Some(Ok((Tell::Note(line), _))) => eprint!("{line}{line_end}"),
                Some(_) => return Err(gone(self.allocation.number)),
                None => {}
            }
        }
    }
}
