//! The data directory: where it is, and how it is made and opened.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{self, FsType};
use tempfile::NamedTempFile;

use super::Settings;
use crate::db::{self, Connection};
use crate::model::error::AtPath;
use crate::model::{Error, Result};

pub const SETTINGS_FILE: &str = "coreyear.toml";
pub const DATABASE_FILE: &str = "coreyear.db";
/// Where the service last listened.
pub const URL_FILE: &str = "portal.url";
const SYSTEM_DIRECTORY: &str = "/var/lib/coreyear";

/// Their locks and shared memory cannot be trusted across hosts. The numbers are those of statfs(2) and the vendors.
const NETWORK_FILE_SYSTEMS: [(&str, u32); 8] = [
    ("NFS", 0x6969),
    ("SMB", 0xfe53_4d42),
    ("CIFS", 0xff53_4d42),
    ("Lustre", 0x0bd0_0bd0),
    ("GPFS", 0x4750_4653),
    ("BeeGFS", 0x1983_0326),
    ("CephFS", 0x00c3_6400),
    ("AFS", 0x5346_414f),
];

/// The user's own directory if they have one, else the machine's if it exists or they are root.
pub fn default_location() -> PathBuf {
    let system = PathBuf::from(SYSTEM_DIRECTORY);
    let own = dirs::data_dir().map(|data| data.join("coreyear"));
    own.filter(|own| own.exists() || !(system.exists() || nix::unistd::geteuid().is_root())).unwrap_or(system)
}

#[derive(Clone, Debug)]
pub struct Site {
    pub directory: PathBuf,
    pub settings: Settings,
}

impl Site {
    pub fn create(directory: &Path, settings_text: &str) -> Result<Self> {
        Settings::parse(settings_text)?;
        Self::check_place(directory)?;
        Self::new_directory(directory)?;
        let database = directory.join(DATABASE_FILE);
        private_file(&database)?;
        db::open(&database)?;
        // The settings come last: a directory counts as a site once they are there.
        write_whole(&directory.join(SETTINGS_FILE), settings_text.as_bytes())?;
        Self::open(directory)
    }

    /// Refuses a place where a new data directory must not go.
    pub fn check_place(directory: &Path) -> Result<()> {
        if directory.join(SETTINGS_FILE).exists() {
            let help = format!("edit its {SETTINGS_FILE}, or name another directory with --data");
            return Err(Error::input(format!("{} is already a Coreyear directory", directory.display()), help));
        }
        let absolute = std::path::absolute(directory).at_path(directory)?;
        let existing = absolute.ancestors().find(|path| path.exists()).unwrap_or(&absolute);
        let kind = statfs::statfs(existing).at_path(existing)?.filesystem_type();
        if let Some((name, _)) = NETWORK_FILE_SYSTEMS.iter().find(|(_, magic)| kind == FsType(*magic as _)) {
            let help = format!("put it on a local disk, such as with --data {SYSTEM_DIRECTORY}");
            return Err(Error::input(format!("{} is on {name}, a network file system", directory.display()), help));
        }
        Ok(())
    }

    /// Others may pass through to the service's socket, and can list or read nothing.
    pub fn new_directory(directory: &Path) -> Result<()> {
        if !directory.exists() {
            fs::create_dir_all(directory).at_path(directory)?;
            fs::set_permissions(directory, Permissions::from_mode(0o711)).at_path(directory)?;
        }
        Ok(())
    }

    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join(SETTINGS_FILE);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let help = "run `coreyear init`, or name the directory with --data or $COREYEAR_DATA";
                return Err(Error::input(format!("{} is not a Coreyear directory", directory.display()), help));
            }
            read => read.at_path(&path)?,
        };
        let settings = Settings::parse(&text).map_err(|error| error.at(path.display()))?;
        Ok(Self { directory: std::path::absolute(directory).at_path(directory)?, settings })
    }

    pub fn db(&self) -> Result<Connection> {
        db::open(&self.directory.join(DATABASE_FILE))
    }

    /// Adds to the settings file, keeping its comments.
    pub fn append_settings(&self, addition: &str) -> Result<()> {
        let path = self.directory.join(SETTINGS_FILE);
        let text = format!("{}\n{addition}", fs::read_to_string(&path).at_path(&path)?);
        Settings::parse(&text)?;
        write_whole(&path, text.as_bytes())
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What root makes in another user's directory becomes that user's, or their service could not read it.
fn hand_over(made: &File, path: &Path) -> Result<()> {
    let above = parent_of(path).metadata().at_path(path)?;
    if nix::unistd::geteuid().is_root() && above.uid() != 0 {
        fchown(made, Some(above.uid()), Some(above.gid())).at_path(path)?;
    }
    Ok(())
}

/// Opens a file that only its owner can read, making it if need be.
pub fn private_file(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    match options.read(true).write(true).mode(0o600).create_new(true).open(path) {
        Ok(file) => hand_over(&file, path).map(|()| file),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => options.create_new(false).open(path).at_path(path),
        Err(error) => Err(error).at_path(path),
    }
}

pub fn private_directory(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).map_or(Ok(()), private_directory)?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if path.is_dir() => Ok(()),
        made => {
            let open = |()| OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path);
            hand_over(&made.and_then(open).at_path(path)?, path)
        }
    }
}

/// A private file with these contents, which is to take the place of `path`.
pub fn replacement(path: &Path, contents: &[u8]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(parent_of(path)).at_path(parent_of(path))?;
    hand_over(file.as_file(), path)?;
    file.write_all(contents).at_path(path)?;
    Ok(file)
}

/// Replaces a private file, all or nothing, durably.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    let file = replacement(path, contents)?;
    file.as_file().sync_all().at_path(path)?;
    file.persist(path).at_path(path)?;
    sync(parent_of(path))
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at_path(path)
}
