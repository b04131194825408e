//! Runs the core's jobs on this machine.
//!
//! The service tells a launcher what to start. The launcher, which alone may be root, forks a supervisor for each run.
//! A supervisor needs neither of them: it enforces the limits and leaves its report on disk.

mod cgroup;
mod clock;
pub mod environment;
pub mod files;
pub mod launcher;
pub mod messages;
mod process;
pub mod spool;
mod steps;
mod supervisor;
mod tree;
pub mod wire;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crossbeam_channel::Sender;

use self::messages::{Instruction, Ready, Setup};
use self::spool::{RunName, Spool};
use crate::model::{Error, Result};

/// The hidden subcommand that the launcher is started with.
pub const LAUNCHER_COMMAND: &str = "launcher";

/// One of the small programs that are installed beside `coreyear`, or else `coreyear`, which can do all that they do.
pub fn program(name: &str) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    Ok(Some(own.with_file_name(name)).filter(|small| small.exists()).unwrap_or(own))
}

/// The service's end of the launcher.
pub struct Runner {
    pub spool: Spool,
    pub ready: Ready,
    instructions: Sender<Instruction>,
}

impl Runner {
    /// Call it before giving up root. Once it returns, every launch that an earlier service asked for has been made.
    pub fn start(setup: Setup) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let spool = setup.spool.clone();
        // In a group of its own, so that Ctrl-C at the service's terminal does not reach it.
        let mut command = Command::new(program("coreyear-launcher")?);
        command
            .arg(LAUNCHER_COMMAND)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .current_dir("/")
            .process_group(0);
        let mut child = command.spawn()?;
        drop(command);
        wire::send(&ours, &setup, &[])?;
        let ready = wire::receive::<Ready>(&ours)
            .map_err(|_| Error::input("the launcher did not start", "see its message above"))?
            .0;
        let (instructions, waiting) = crossbeam_channel::unbounded::<Instruction>();
        std::thread::spawn(move || {
            let _ = waiting.iter().try_for_each(|instruction| wire::send(&ours, &instruction, &[]));
            drop((ours, waiting));
            child.wait()
        });
        Ok(Self { spool, ready, instructions })
    }

    pub fn send(&self, instruction: Instruction) -> Result<()> {
        let gone = |_| Error::input("the launcher has gone", "restart the service; running jobs carry on");
        self.instructions.send(instruction).map_err(gone)
    }

    /// Calls `ended` with each run that has left a report, until it returns false.
    pub fn watch(&self, mut ended: impl FnMut(RunName) -> bool + Send + 'static) -> Result<()> {
        let notices = self.spool.listen_for_notices()?;
        std::thread::spawn(move || {
            let mut buffer = [0; 64];
            while let Ok(length) = notices.recv(&mut buffer) {
                if RunName::parse(&String::from_utf8_lossy(&buffer[..length])).is_some_and(|run| !ended(run)) {
                    break;
                }
            }
        });
        Ok(())
    }
}
