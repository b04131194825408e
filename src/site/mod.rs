//! What a site has set and who belongs to it: settings, the account tree, people, and who is asking.

pub mod accounts;
pub mod awards;
pub mod caller;
pub mod cores;
pub mod credentials;
pub mod directory;
mod faults;
pub mod finance;
pub mod hardware;
pub mod http;
pub mod measures;
pub mod members;
pub mod munge;
pub mod people;
pub mod presets;
pub mod priority;
pub mod roster;
pub mod sacctmgr;
pub mod scheduling;
pub mod server;
pub mod settings;
pub mod sheet;
pub mod slurm_conf;
pub mod slurm_link;
pub mod support;
pub mod tree;
pub mod waste;
pub mod workbook;

pub use caller::{Caller, Power, Role, Scope};
pub use directory::Site;
pub use settings::{Cluster, Settings};

use std::io::Read;
use std::path::Path;

use crate::model::error::AtPath;
use crate::model::{Error, Result};

/// The most that a settings file, account tree or roster may hold.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// A text file that a person saved; `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).at_path(path)?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).at_path(path)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(Error::input(
            format!("{} is over {} MiB", path.display(), MAX_TEXT_BYTES >> 20),
            "check that it is the right file",
        ));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        // Pasting from a page or a mail brings no-break spaces, and old Mac programs end lines with CR.
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ")),
        (text, _, true) => {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            Err(Error::input(
                format!("{}:{line}: the text is not UTF-8", path.display()),
                "save it as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")",
            ))
        }
    }
}
