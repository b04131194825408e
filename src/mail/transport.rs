//! Handing a message to an SMTP server, to sendmail, or to a folder.

use std::path::PathBuf;

use lettre::{SendmailTransport, Transport as _};

use super::smtp::Server;
use crate::model::Result;
use crate::site::Site;
use crate::site::directory::{private_directory, write_whole};
use crate::site::support::Transport;

pub(super) enum Failure {
    /// Nothing can be sent just now.
    Unreachable(String),
    /// This message may be taken later.
    Passing(String),
    Permanent(String),
}

impl Failure {
    pub fn why(&self) -> &str {
        let (Self::Unreachable(why) | Self::Passing(why) | Self::Permanent(why)) = self;
        why
    }
}

pub(super) enum Carrier {
    Folder(PathBuf),
    Smtp(Box<Server>),
    Sendmail(SendmailTransport),
}

impl Carrier {
    pub fn of(site: &Site) -> Result<Self> {
        let settings = &site.settings.mail;
        Ok(match settings.transport.unwrap_or(Transport::Folder) {
            Transport::Folder => Self::Folder(site.directory.join(&settings.folder)),
            Transport::Sendmail => Self::Sendmail(SendmailTransport::new_with_command(&settings.sendmail)),
            Transport::Smtp => Self::Smtp(Box::new(Server::of(site)?)),
        })
    }

    /// Says where it went.
    pub fn send(&self, id: i64, message: &lettre::Message) -> Result<String, Failure> {
        let to =
            || format!("to {}", message.envelope().to().iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
        match self {
            Self::Folder(folder) => {
                let path = folder.join(format!("{id:08}.eml"));
                let written = private_directory(folder).and_then(|()| write_whole(&path, &message.formatted()));
                written
                    .map(|()| format!("{}, as {}", to(), path.display()))
                    .map_err(|error| Failure::Unreachable(error.to_string()))
            }
            Self::Sendmail(program) => {
                program.send(message).map(|()| to()).map_err(|error| Failure::Passing(error.to_string()))
            }
            Self::Smtp(server) => server.send(message).map(|missed| to() + &missed),
        }
    }
}
