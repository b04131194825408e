//! Keeps files on disk for as long as some reader may want them.
//!
//! A reader holds a shared lock on the bytes of one file from its generation on. The kernel drops the lock when the
//! reader ends, however it ends, and no reader ever waits for it.

use std::fs::File;

use nix::fcntl::{FcntlArg, fcntl};

use crate::model::Result;
use crate::site::Site;
use crate::site::directory::private_file;

/// A length of zero reaches to the end of any file.
fn region(kind: libc::c_int, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}

pub struct Lease(File);

impl Lease {
    pub fn open(site: &Site) -> Result<Self> {
        private_file(&site.directory.join("readers.lock")).map(Self)
    }

    /// Holds every generation. Take this before reading the catalogue.
    pub fn take(site: &Site) -> Result<Self> {
        let lease = Self::open(site)?;
        fcntl(&lease.0, FcntlArg::F_OFD_SETLK(&region(libc::F_RDLCK, 0, 0))).map_err(std::io::Error::from)?;
        Ok(lease)
    }

    pub fn release_before(&self, generation: i64) -> Result<()> {
        fcntl(&self.0, FcntlArg::F_OFD_SETLK(&region(libc::F_UNLCK, 0, generation))).map_err(std::io::Error::from)?;
        Ok(())
    }

    pub fn others_hold_before(&self, generation: i64) -> Result<bool> {
        let mut wanted = region(libc::F_WRLCK, 0, generation);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut wanted)).map_err(std::io::Error::from)?;
        Ok(libc::c_int::from(wanted.l_type) != libc::F_UNLCK)
    }
}
