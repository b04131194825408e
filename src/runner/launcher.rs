//! The process that starts supervisors and passes orders to them. It ends when the service does.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use nix::unistd::{self, Gid};

use super::cgroup::Delegated;
use super::messages::{Ask, Identity, Instruction, Launch, Ready, Setup};
pub use super::process::become_user;
use super::spool::RunName;
use super::{process, supervisor, tree, wire};
use crate::model::clock::Clock;
use crate::model::{Result, State};
use crate::scheduler::Outcome;

/// Looking groups up costs more than starting a job does, and an array starts many for one owner.
const REMEMBER_GROUPS: Duration = Duration::from_secs(2);

struct Launcher {
    setup: Setup,
    cgroups: Option<Delegated>,
    service: UnixStream,
    lock: std::fs::File,
    /// The last owner's groups, and when they were looked up.
    groups: Option<(Identity, Instant, Vec<Gid>)>,
}

/// Its standard input is a socket to the service.
pub fn run() -> Result<()> {
    let service = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    unistd::dup2_stdin(std::fs::File::open("/dev/null")?).map_err(io::Error::from)?;
    // Supervisors are reaped by the kernel, and the service's own end is what ends the launcher.
    for signal in [Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGHUP] {
        process::set_handling(signal, SigHandler::SigIgn);
    }
    let (setup, _) = wire::receive::<Setup>(&service)?;
    let mut launcher = Launcher { groups: None, lock: setup.spool.lock()?, cgroups: Delegated::find(), setup, service };
    let watching = || "watching each job's process tree, since no cgroup v2 is delegated to the service".to_owned();
    let confinement = launcher.cgroups.as_ref().map_or_else(watching, Delegated::describe);
    wire::send(&launcher.service, &Ready { as_any_user: unistd::geteuid().is_root(), confinement }, &[])?;
    while let Ok((instruction, _)) = wire::receive::<Instruction>(&launcher.service) {
        match instruction {
            Instruction::Launch(launch) => launcher.launch(*launch),
            Instruction::Order(run, order) => {
                let _ = launcher.reach(run).and_then(|supervisor| wire::send(&supervisor, &Ask::Order(order), &[]));
            }
            Instruction::Probe(run) => launcher.probe(run),
        }
    }
    Ok(())
}

impl Launcher {
    fn groups_of(&mut self, owner: Identity) -> Vec<Gid> {
        self.groups.take_if(|(known, since, _)| *known != owner || since.elapsed() > REMEMBER_GROUPS);
        self.groups.get_or_insert_with(|| (owner, Instant::now(), process::groups_of(owner))).2.clone()
    }

    fn launch(&mut self, launch: Launch) {
        let groups = self.groups_of(launch.owner);
        let (run, spool) = (launch.run, &self.setup.spool);
        let started = spool.claim(run).and_then(|listener| {
            // A service that has given up root must not be able to get it back by asking for a job.
            if launch.owner.uid == 0 && spool.service.uid != 0 {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.of_run(&spool.marker(run)));
            process::fork(|| {
                for inherited in [self.service.as_raw_fd(), self.lock.as_raw_fd()] {
                    let _ = unistd::close(inherited);
                }
                supervisor::run(&self.setup, launch, groups, listener, cgroup).is_err().into()
            })
        });
        if let Some(error) = started.err().filter(|error| error.kind() != io::ErrorKind::AddrInUse) {
            let _ = writeln!(io::stderr(), "coreyear: job {} could not be started: {error}", run.number);
            self.give_up(run);
        }
    }

    /// Never waits, whatever state the supervisor is in.
    fn reach(&self, run: RunName) -> io::Result<UnixStream> {
        let stream =
            socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
        wire::at_socket(&self.setup.spool.socket(run), |path| Ok(connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?))?;
        Ok(stream.into())
    }

    fn probe(&self, run: RunName) {
        let gone =
            |error: io::Error| matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound);
        if !self.reach(run).is_err_and(gone) {
            return;
        }
        let spool = &self.setup.spool;
        if spool.report(run).is_some() {
            return drop(spool.notify(run));
        }
        tree::kill_marked(&spool.marker(run));
        if let Some(cgroup) = self.cgroups.as_ref().map(|cgroups| cgroups.of_run(&spool.marker(run))) {
            cgroup.kill();
            std::thread::sleep(Duration::from_millis(50));
            cgroup.remove();
        }
        self.give_up(run);
    }

    /// Nobody knows how far the job got, so it is not run again.
    fn give_up(&self, run: RunName) {
        let _ = self.setup.spool.write_report(run, &Outcome::new(State::NodeFail, Clock::System.now()).into());
    }
}
