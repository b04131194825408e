//! Handing a message to an SMTP server, to sendmail, or to a folder.

use std::path::PathBuf;
use std::time::Duration;

use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{SendmailTransport, SmtpTransport, Transport as _};

use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::site::directory::{private_directory, write_whole};
use crate::site::support::{Security, Transport};
use crate::site::{Site, read_text};

/// The replies of RFC 4954 that are about our sign-in, and say nothing of the message.
const ABOUT_SIGNING_IN: [&str; 5] = ["530", "534", "535", "538", "454"];

pub(super) enum Failure {
    /// Nothing can be sent just now.
    Unreachable(String),
    /// This message may be taken later.
    Passing(String),
    Permanent(String),
}

pub(super) enum Carrier {
    Folder(PathBuf),
    Smtp(Box<SmtpTransport>),
    Sendmail(SendmailTransport),
}

impl Carrier {
    pub fn of(site: &Site) -> Result<Self> {
        let settings = &site.settings.mail;
        let faulty =
            |error| Error::input(format!("TLS for mail cannot be set up: {error}"), "check mail.host and mail.ca_file");
        Ok(match settings.transport.unwrap_or(Transport::Folder) {
            Transport::Folder => Self::Folder(site.directory.join(&settings.folder)),
            Transport::Sendmail => Self::Sendmail(SendmailTransport::new_with_command(&settings.sendmail)),
            Transport::Smtp => {
                let parameters = || {
                    let mut parameters = TlsParameters::builder(settings.host.clone());
                    if let Some(path) = settings.ca_file.as_ref().map(|path| site.directory.join(path)) {
                        parameters = parameters.add_root_certificate(
                            Certificate::from_pem(&std::fs::read(&path).at_path(&path)?).map_err(faulty)?,
                        );
                    }
                    parameters.build().map_err(faulty)
                };
                let (port, tls) = match settings.security {
                    Security::Starttls => (587, Tls::Required(parameters()?)),
                    Security::Tls => (465, Tls::Wrapper(parameters()?)),
                    Security::None => (25, Tls::None),
                };
                let mut server =
                    SmtpTransport::builder_dangerous(&settings.host).port(settings.port.unwrap_or(port)).tls(tls);
                if let Some((name, path)) = settings.username.as_ref().zip(settings.password_file.as_ref()) {
                    let password = read_text(&site.directory.join(path))?.trim_end_matches('\n').to_owned();
                    server = server.credentials(Credentials::new(name.clone(), password));
                }
                Self::Smtp(Box::new(server.timeout(Some(Duration::from_secs(60))).build()))
            }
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
            Self::Smtp(server) => server.send(message).map(|_| to()).map_err(|error| {
                match error.status().filter(|code| !ABOUT_SIGNING_IN.contains(&code.to_string().as_str())) {
                    None => Failure::Unreachable(error.to_string()),
                    Some(_) if error.is_permanent() => Failure::Permanent(error.to_string()),
                    Some(_) => Failure::Passing(error.to_string()),
                }
            }),
        }
    }
}
