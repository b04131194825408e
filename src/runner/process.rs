//! Becoming a job's owner, and starting and reaping its processes. Only for processes with one thread.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use super::messages::{Identity, Task, Used};
use crate::model::units::MICROS;
use crate::scheduler::job::Exit;

/// Has only that identity's rights while `act` runs. A process that is not root has no others anyway.
pub(super) fn acting_as<T>(identity: Identity, groups: &[Gid], act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if !unistd::geteuid().is_root() || identity.uid == 0 {
        return act();
    }
    let own_group = unistd::getegid();
    unistd::setgroups(groups)?;
    unistd::setegid(identity.gid.into())?;
    unistd::seteuid(identity.uid.into())?;
    let outcome = act();
    unistd::seteuid(Uid::from_raw(0))?;
    unistd::setegid(own_group)?;
    outcome
}

pub(super) fn groups_of(identity: Identity) -> Vec<Gid> {
    let name = unistd::geteuid().is_root().then(|| crate::site::caller::user_name(identity.uid)).flatten();
    let listed = name.and_then(|name| unistd::getgrouplist(&CString::new(name).ok()?, identity.gid.into()).ok());
    listed.unwrap_or_else(|| vec![identity.gid.into()])
}

/// For good. It fails unless this process is root or is that user already.
pub fn become_user(identity: Identity, groups: &[Gid]) -> io::Result<()> {
    if unistd::geteuid().is_root() {
        unistd::setgroups(groups)?;
        unistd::setgid(identity.gid.into())?;
    }
    Ok(unistd::setuid(identity.uid.into())?)
}

/// Runs `child` in a new process and session, and exits with what it returns.
pub(super) fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: the launcher and the supervisors have one thread, so the child may do all that they may.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let _ = unistd::setsid();
            let status = child();
            // SAFETY: it ends the process at once, which is what keeps the parent's destructors from running twice.
            unsafe { libc::_exit(status) }
        }
    }
}

pub(super) fn set_handling(which: Signal, handling: SigHandler) {
    // SAFETY: it is only ever the default action or "ignore", so no code of ours runs as a handler.
    let _ = unsafe { signal(which, handling) };
}

/// Replaces this process, which is already its owner's, with the task. Gives an exit status if that fails.
pub(super) fn execute(task: &Task, streams: impl FnOnce() -> io::Result<[OwnedFd; 3]>) -> i32 {
    umask(Mode::from_bits_truncate(task.umask));
    let entered = std::env::set_current_dir(task.directory.os());
    let connect = |[input, output, errors]: [OwnedFd; 3]| {
        Ok(unistd::dup2_stdin(input).and(unistd::dup2_stdout(output)).and(unistd::dup2_stderr(errors))?)
    };
    if streams().and_then(connect).is_err() {
        // SAFETY: it takes an integer, and the signal's default action ends this process.
        unsafe { libc::raise(crate::scheduler::job::Exit::NO_OUTPUT_SIGNAL) };
        return 1;
    }
    if let Err(error) = entered {
        let _ = writeln!(io::stderr(), "slurmstepd: error: cannot enter {}: {error}", task.directory.os().display());
        return 1;
    }
    if task.terminal {
        // SAFETY: this request takes an integer and touches no memory.
        unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) };
    }
    // What the service's own parent chose to ignore, as nohup does, must not reach jobs.
    Signal::iterator().for_each(|which| set_handling(which, SigHandler::SigDfl));
    let _ = SigSet::empty().thread_set_mask();
    let Some((program, arguments)) = task.command.split_first() else { return 1 };
    let environment = task.environment.iter().map(|(name, value)| (name.os(), value.os()));
    let error = Command::new(program).args(arguments).env_clear().envs(environment).exec();
    let number = error.raw_os_error().unwrap_or(libc::EINVAL);
    let _ = writeln!(
        io::stderr(),
        "slurmstepd: error: execve(): {program}: {}",
        nix::errno::Errno::from_raw(number).desc()
    );
    number
}

/// More than a new process touches before it becomes the task.
const FORK_SLACK_KIB: i64 = 8 << 10;

pub(super) enum Reaped {
    Child(Pid, Exit, Used),
    StillRunning,
    NoneLeft,
}

pub(super) fn reap() -> Reaped {
    // SAFETY: `rusage` is plain numbers, and both pointers are to locals that outlive the call.
    let (pid, status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (
            libc::wait4(-1, &raw mut status, libc::WNOHANG | libc::__WALL, &raw mut usage),
            ExitStatus::from_raw(status),
            usage,
        )
    };
    let micros = |time: libc::timeval| time.tv_sec * MICROS + time.tv_usec;
    // A new process starts with a copy of this one's memory, so a peak no higher than that says nothing of the job.
    let inherited = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |own| own.max_rss() + FORK_SLACK_KIB);
    let peak_kib = if usage.ru_maxrss > inherited { usage.ru_maxrss } else { 0 };
    let used =
        Used { user_micros: micros(usage.ru_utime), system_micros: micros(usage.ru_stime), peak_bytes: peak_kib << 10 };
    match pid {
        ..0 => Reaped::NoneLeft,
        0 => Reaped::StillRunning,
        _ => Reaped::Child(
            Pid::from_raw(pid),
            Exit { status: status.code().unwrap_or(0), signal: status.signal().unwrap_or(0) },
            used,
        ),
    }
}
