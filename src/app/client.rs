//! Carries a request to [`App::handle`].

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::remote::{self, Server};
use super::{About, App, Reply, Request, Sink};
use crate::model::clock::Clock;
use crate::model::{Error, Result, Timestamp};
use crate::site::{Caller, Site, caller};

fn is_closed_to_us(error: &Error) -> bool {
    matches!(error, Error::File { source, .. } if source.kind() == ErrorKind::PermissionDenied)
}

pub struct Client {
    directory: PathBuf,
    /// A service on another machine, in place of the directory.
    server: Option<Server>,
    opened: std::cell::OnceCell<(App, Caller)>,
}

impl Client {
    /// Opens nothing until it is asked something.
    pub fn new(directory: PathBuf, server: Option<Server>) -> Self {
        Self { directory, server, opened: Default::default() }
    }

    /// For another thread.
    pub fn another(&self) -> Self {
        Self::new(self.directory.clone(), self.server.clone())
    }

    pub fn is_remote(&self) -> bool {
        self.server.is_some()
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The clock of a command that opens the directory itself.
    pub fn clock() -> Result<Clock> {
        let Ok(text) = std::env::var("COREYEAR_NOW") else { return Ok(Clock::System) };
        let time = chrono::DateTime::parse_from_rfc3339(&text).map_err(|_| {
            Error::input(format!("COREYEAR_NOW is {text:?}"), "write it like 2027-01-02T17:00:00Z, or unset it")
        })?;
        Ok(Clock::Fixed(Timestamp(time.timestamp())))
    }

    /// The directory opened in this process, for work on files, which the service never does for a caller.
    pub fn local(&self) -> Result<(&App, &Caller)> {
        self.open().map_err(|error| {
            if !is_closed_to_us(&error) {
                return error;
            }
            let owner = self.directory.metadata().ok().and_then(|directory| caller::user_name(directory.uid()));
            Error::input(
                format!("this works on the files in {}, which only their owner can open", self.directory.display()),
                format!(
                    "run it as the owner: sudo -u {} coreyear --data {} ...",
                    owner.as_deref().unwrap_or("OWNER"),
                    self.directory.display()
                ),
            )
        })
    }

    fn open(&self) -> Result<(&App, &Caller)> {
        let (app, caller) = match (self.opened.get(), &self.server) {
            (Some(opened), _) => opened,
            (None, Some(server)) => {
                return Err(Error::input(
                    format!("this works on the data directory, which is at {}", server.url),
                    "run it on that machine",
                ));
            }
            (None, None) => {
                let app = App::new(Site::open(&self.directory)?, Self::clock()?);
                self.opened.get_or_init(|| (app, Caller::this_process()))
            }
        };
        Ok((app, caller))
    }

    pub fn call_service(&self, request: &Request, reply: Sink<'_>) -> Result<()> {
        match &self.server {
            Some(server) => server.call(request, reply),
            None => remote::call(&self.directory, request, reply),
        }
    }

    /// The queue, and callers who cannot open the directory, go through the service.
    pub fn call(&self, request: Request, reply: Sink<'_>) -> Result<()> {
        match (self.server.is_none() && !matches!(request, Request::Queue(_))).then(|| self.open()) {
            Some(Ok((app, caller))) => app.handle(caller, request, reply),
            Some(Err(error)) if !is_closed_to_us(&error) => Err(error),
            _ => self.call_service(&request, reply),
        }
    }

    /// For a request with one reply, which `pick` takes out of its variant.
    pub fn ask<T>(&self, request: Request, pick: impl Fn(Reply) -> Option<T>) -> Result<T> {
        let mut answer = None;
        self.call(request, &mut |reply| {
            answer = pick(reply).or(answer.take());
            Ok(())
        })?;
        answer.ok_or_else(|| {
            Error::input("the service gave no answer", "check that it runs the same version as this command")
        })
    }

    pub fn about(&self) -> Result<About> {
        self.ask(Request::About, |reply| if let Reply::About(about) = reply { Some(about) } else { None })
    }

    pub fn job(&self, cluster: Option<String>, id: crate::model::JobId) -> Result<crate::efficiency::detail::Detail> {
        self.ask(
            Request::Job { cluster, id },
            |reply| if let Reply::Job(detail) = reply { Some(*detail) } else { None },
        )
    }
}
