//! The files of live runs: each supervisor's socket, its script, and its report.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::messages::{Identity, Report};
use super::process::acting_as;
use super::wire::at_socket;
use crate::model::error::AtPath;
use crate::model::{JobNumber, Result};
use crate::scheduler::Job;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunName {
    pub number: JobNumber,
    pub restarts: u32,
}

impl RunName {
    pub fn of(job: &Job) -> Self {
        Self { number: job.number, restarts: job.restarts }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (number, restarts) = text.split_once('-')?;
        Some(Self { number: JobNumber(number.parse().ok()?), restarts: restarts.parse().ok()? })
    }
}

impl std::fmt::Display for RunName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.number, self.restarts)
    }
}

const NOTICES: &str = "notices";
const SOCKET: &str = "sock";
const SCRIPT: &str = "script";
const REPORT: &str = "exit";
const UNFINISHED_REPORT: &str = "part";

/// Root never uses its own rights here, since the service's user could point any of these names elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spool {
    directory: PathBuf,
    pub service: Identity,
}

impl Spool {
    const NAME: &str = "runs";

    pub fn create(data: &Path, service: Identity) -> Result<Self> {
        let spool = Self { directory: data.join(Self::NAME), service };
        let make = || {
            fs::create_dir_all(&spool.directory)
                .and_then(|()| fs::set_permissions(&spool.directory, Permissions::from_mode(0o711)))
        };
        spool.as_service(make).at_path(&spool.directory)?;
        Ok(spool)
    }

    /// Where a job's owner reaches its supervisor.
    pub fn socket_in(data: &Path, run: RunName) -> PathBuf {
        data.join(Self::NAME).join(format!("{run}.{SOCKET}"))
    }

    fn as_service<T>(&self, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        acting_as(self.service, &[], act)
    }

    fn file(&self, run: RunName, kind: &str) -> PathBuf {
        self.directory.join(format!("{run}.{kind}"))
    }

    fn new_file(&self, path: &Path, mode: u32) -> io::Result<File> {
        self.as_service(|| {
            let _ = fs::remove_file(path);
            OpenOptions::new().write(true).create_new(true).mode(mode).open(path)
        })
    }

    pub(super) fn socket(&self, run: RunName) -> PathBuf {
        self.file(run, SOCKET)
    }

    fn fingerprint(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.directory.as_os_str().as_encoded_bytes())
    }

    /// Tells this directory's supervisors from those of another on the same machine.
    pub fn site_mark(&self) -> u16 {
        self.fingerprint() as u16
    }

    /// Unique to this directory and run.
    pub(super) fn marker(&self, run: RunName) -> String {
        format!("{}.{run}", self.fingerprint())
    }

    /// Held by the launcher, so that the next one waits until it has carried out its last instruction.
    pub(super) fn lock(&self) -> io::Result<File> {
        let open =
            || OpenOptions::new().append(true).create(true).mode(0o600).open(self.directory.join("launcher.lock"));
        self.as_service(open).and_then(|file| file.lock().map(|()| file))
    }

    /// Binding the socket can succeed only once, which is why a run is never launched twice.
    pub(super) fn claim(&self, run: RunName) -> io::Result<UnixListener> {
        let path = self.socket(run);
        self.as_service(|| {
            let listener = at_socket(&path, |path| UnixListener::bind(path))?;
            fs::set_permissions(&path, Permissions::from_mode(0o666)).map(|()| listener)
        })
    }

    pub fn is_claimed(&self, run: RunName) -> bool {
        self.socket(run).exists()
    }

    pub(super) fn write_script(&self, run: RunName, script: &[u8], owner: Identity) -> io::Result<PathBuf> {
        let path = self.file(run, SCRIPT);
        let mut file = self.new_file(&path, 0o500)?;
        file.write_all(script)?;
        std::os::unix::fs::fchown(&file, Some(owner.uid), None).map(|()| path)
    }

    /// The service makes a report durable with the job's record. When it is away, that is done here.
    pub(super) fn write_report(&self, run: RunName, report: &Report) -> io::Result<()> {
        let part = self.file(run, UNFINISHED_REPORT);
        let mut file = self.new_file(&part, 0o600)?;
        file.write_all(&serde_json::to_vec(report)?)?;
        self.as_service(|| fs::rename(&part, self.file(run, REPORT)))?;
        self.notify(run)
            .or_else(|_| file.sync_all().and_then(|()| self.as_service(|| File::open(&self.directory))?.sync_all()))
    }

    pub(super) fn notify(&self, run: RunName) -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        let send = |path: &Path| socket.send_to(run.to_string().as_bytes(), path).map(drop);
        self.as_service(|| at_socket(&self.directory.join(NOTICES), send))
    }

    pub(super) fn listen_for_notices(&self) -> Result<UnixDatagram> {
        let path = self.directory.join(NOTICES);
        let _ = fs::remove_file(&path);
        let socket = at_socket(&path, |path| UnixDatagram::bind(path)).at_path(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).at_path(&path)?;
        Ok(socket)
    }

    pub fn report(&self, run: RunName) -> Option<Report> {
        serde_json::from_slice(&self.as_service(|| fs::read(self.file(run, REPORT))).ok()?).ok()
    }

    /// Only once the run's end is durable.
    pub fn forget(&self, run: RunName) {
        for kind in [SOCKET, SCRIPT, UNFINISHED_REPORT, REPORT] {
            let _ = fs::remove_file(self.file(run, kind));
        }
    }

    pub fn runs(&self) -> Vec<RunName> {
        let paths = fs::read_dir(&self.directory).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter_map(|path| RunName::parse(path.file_stem()?.to_str()?)).collect()
    }
}
