//! Handing a message to an SMTP server, and telling what each failure means for it.

use std::time::Duration;

use lettre::Address;
use lettre::address::Envelope;
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{Certificate, SmtpConnection, Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;

use super::transport::Failure;
use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::site::support::Security;
use crate::site::{Site, read_text};

const PATIENCE: Duration = Duration::from_secs(60);
/// The server is closing, or wants a sign-in or TLS first.
const NOT_ABOUT_THE_MESSAGE: [u16; 2] = [421, 530];

pub(super) struct Server {
    host: String,
    port: u16,
    tls: Tls,
    credentials: Option<Credentials>,
}

/// Of an error that came after the server had let us in.
fn meaning(error: &SmtpError) -> Failure {
    match error.status().map(u16::from) {
        Some(code) if NOT_ABOUT_THE_MESSAGE.contains(&code) => Failure::Unreachable(error.to_string()),
        Some(_) if error.is_transient() => Failure::Passing(error.to_string()),
        Some(_) => Failure::Permanent(error.to_string()),
        // It has an address that is not ASCII, and the server takes none.
        None if error.is_client() => Failure::Permanent(error.to_string()),
        None => {
            Failure::Permanent(format!("the server did not say whether it took it, so it may have arrived: {error}"))
        }
    }
}

impl Server {
    pub fn of(site: &Site) -> Result<Self> {
        let settings = &site.settings.mail;
        let faulty =
            |error| Error::input(format!("TLS for mail cannot be set up: {error}"), "check mail.host and mail.ca_file");
        let parameters = || {
            let mut parameters = TlsParameters::builder(settings.host.clone());
            if let Some(path) = settings.ca_file.as_ref().map(|path| site.directory.join(path)) {
                let authority = Certificate::from_pem(&std::fs::read(&path).at_path(&path)?).map_err(faulty)?;
                parameters = parameters.add_root_certificate(authority);
            }
            parameters.build().map_err(faulty)
        };
        let (usual_port, tls) = match settings.security {
            Security::Starttls => (587, Tls::Required(parameters()?)),
            Security::Tls => (465, Tls::Wrapper(parameters()?)),
            Security::None => (25, Tls::None),
        };
        let mut credentials = None;
        if let Some((name, path)) = settings.username.as_ref().zip(settings.password_file.as_ref()) {
            let password = read_text(&site.directory.join(path))?.trim_end_matches(['\r', '\n']).to_owned();
            credentials = Some(Credentials::new(name.clone(), password));
        }
        Ok(Self { host: settings.host.clone(), port: settings.port.unwrap_or(usual_port), tls, credentials })
    }

    /// This is a step of its own because a 5xx here is about us, and must park no message.
    fn enter(&self) -> Result<SmtpConnection, SmtpError> {
        let (name, wrapper) = (ClientId::default(), if let Tls::Wrapper(tls) = &self.tls { Some(tls) } else { None });
        let mut connection = SmtpConnection::connect((&*self.host, self.port), Some(PATIENCE), &name, wrapper, None)?;
        if let Tls::Required(tls) = &self.tls {
            connection.starttls(tls, &name)?;
        }
        if let Some(credentials) = &self.credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials)?;
        }
        Ok(connection)
    }

    /// The outer error is from before the message was offered.
    fn offer(&self, envelope: &Envelope, bytes: &[u8]) -> Result<Result<(), SmtpError>, Failure> {
        let mut connection = self.enter().map_err(|error| Failure::Unreachable(error.to_string()))?;
        let answer = connection.send(envelope, bytes);
        connection.abort();
        Ok(answer.map(drop))
    }

    /// One dead address must not keep the message from its first recipient, so after a refusal each gets it alone.
    /// Gives a remark on each of the others that it did not reach.
    pub fn send(&self, message: &lettre::Message) -> Result<String, Failure> {
        let (envelope, bytes) = (message.envelope(), message.formatted());
        let Err(error) = self.offer(envelope, &bytes)? else { return Ok(String::new()) };
        let Some((first, others)) =
            envelope.to().split_first().filter(|(_, others)| error.is_permanent() && !others.is_empty())
        else {
            return Err(meaning(&error));
        };
        let alone = |address: &Address| {
            let envelope = Envelope::new(envelope.from().cloned(), vec![address.clone()]);
            let envelope = envelope.map_err(|error| Failure::Permanent(error.to_string()))?;
            self.offer(&envelope, &bytes)?.map_err(|error| meaning(&error))
        };
        alone(first)?;
        let missed = |address| Some(format!("; but not to {address}: {}", alone(address).err()?.why()));
        Ok(others.iter().filter_map(missed).collect())
    }
}
