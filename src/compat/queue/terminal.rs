//! A terminal of its own for an interactive job, relayed to the user's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, SetArg, Termios};

pub struct Terminal {
    master: File,
    screen: File,
    settings: Termios,
    /// Typed, and not yet taken by the job.
    typed: Vec<u8>,
    keyboard_open: bool,
    job_open: bool,
}

fn own_size() -> Winsize {
    let mut size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`, and this is one.
    unsafe { libc::ioctl(0, libc::TIOCGWINSZ, &raw mut size) };
    size
}

impl Terminal {
    /// Standard input must be a terminal. Until this is dropped, keys such as Ctrl-C go to the job.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let settings = termios::tcgetattr(io::stdin())?;
        let pair = openpty(&own_size(), &settings)?;
        fcntl(&pair.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut raw = settings.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        let screen = io::stdin().as_fd().try_clone_to_owned()?.into();
        Ok((
            Self {
                master: pair.master.into(),
                screen,
                settings,
                typed: Vec::new(),
                keyboard_open: true,
                job_open: true,
            },
            pair.slave,
        ))
    }

    pub fn resize(&self) {
        let size = own_size();
        // SAFETY: the request reads one `winsize`, and this is one.
        unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
    }

    pub fn keyboard(&self) -> Option<BorrowedFd<'_>> {
        (self.keyboard_open && self.typed.is_empty()).then(|| self.screen.as_fd())
    }

    pub fn job(&self) -> Option<BorrowedFd<'_>> {
        self.job_open.then(|| self.master.as_fd())
    }

    pub fn has_typed(&self) -> bool {
        !self.typed.is_empty()
    }

    /// Passes on what is ready in each direction, and says whether the job had anything to show.
    pub fn relay(&mut self, keyboard_ready: bool) -> bool {
        let mut buffer = [0; 16 << 10];
        if keyboard_ready {
            let length = self.screen.read(&mut buffer).unwrap_or(0);
            self.typed.extend(&buffer[..length]);
            self.keyboard_open = length > 0;
        }
        let taken = if self.job_open { self.master.write(&self.typed).unwrap_or(0) } else { self.typed.len() };
        self.typed.drain(..taken);
        match self.master.read(&mut buffer) {
            Ok(length @ 1..) => return self.screen.write_all(&buffer[..length]).is_ok(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.job_open = false,
        }
        false
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // What is left fits in a few reads, unless something that the job left behind is still writing.
        let _ = (0..64).all(|_| self.relay(false));
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.settings);
    }
}
