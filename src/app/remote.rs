//! Requests to the service, over its Unix socket or the network. Each reply comes as a line of JSON.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Reply, Request, Sink};
use crate::model::{Error, Result, Seconds};
use crate::runner::wire;
use crate::site::{http, munge};

pub const REQUEST_PATH: &str = "/api/v1/request";
pub const SERVER_VARIABLE: &str = "COREYEAR_SERVER";
const SERVER_FILE: &str = "/etc/coreyear/server";
const CA_FILE: &str = "/etc/coreyear/ca.pem";
pub const MAX_REQUEST_BYTES: usize = 32 << 20;

pub fn socket_in(directory: &Path) -> PathBuf {
    directory.join("coreyear.sock")
}

/// An answer ends with `Done` or `Failed`, so one that was cut short is never taken for whole.
#[derive(Debug, Serialize, Deserialize)]
pub enum Line {
    Reply(Reply),
    Done,
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    Input { problem: String, help: String },
    Missing { problem: String, help: String },
    Usage(String),
    Denied(String),
    Worded(String),
    Other(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Input { problem, help } => Self::Input { problem, help },
            Error::Missing { problem, help } => Self::Missing { problem, help },
            Error::Usage(text) => Self::Usage(text),
            Error::Denied(text) => Self::Denied(text),
            Error::Worded(text) => Self::Worded(text),
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Input { problem, help } => Self::Input { problem, help },
            Failure::Missing { problem, help } => Self::Missing { problem, help },
            Failure::Usage(text) => Self::Usage(text),
            Failure::Denied(text) => Self::Denied(text),
            Failure::Worded(text) => Self::Worded(text),
            Failure::Other(text) => io::Error::other(text).into(),
        }
    }
}

fn unreachable(place: impl Display, what: &str, error: impl Display) -> Error {
    let help = "tell the staff or, if it is yours, start it with `coreyear serve`";
    let message = format!("the service for {place} {what} ({error})\nhelp: {help}");
    io::Error::new(io::ErrorKind::NotConnected, message).into()
}

/// Whether trying again may help, as it does while the service restarts.
pub fn is_unreachable(error: &Error) -> bool {
    matches!(error, Error::Io(error) if error.kind() == io::ErrorKind::NotConnected)
}

fn body_of(request: &Request) -> Result<Vec<u8>> {
    let too_long =
        || Error::input(format!("the request is over {} MiB", MAX_REQUEST_BYTES >> 20), "send less at a time");
    Some(serde_json::to_vec(request)?).filter(|body| body.len() <= MAX_REQUEST_BYTES).ok_or_else(too_long)
}

fn lost(place: impl Display, request: &Request, error: impl Display) -> Error {
    let what = match request {
        Request::Queue(super::queue::QueueRequest::Submit { .. }) => {
            "stopped before it had answered, and may have taken the job; look in `squeue` before submitting it again"
        }
        _ => "stopped before it had answered",
    };
    unreachable(place, what, error)
}

fn read_line(answer: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    let is_whole = answer.read_until(b'\n', line)? > 0 && line.ends_with(b"\n");
    if is_whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn relay(mut answer: impl BufRead, lost: impl Fn(io::Error) -> Error, reply: Sink<'_>) -> Result<()> {
    let mut line = Vec::new();
    loop {
        line.clear();
        read_line(&mut answer, &mut line).map_err(&lost)?;
        match serde_json::from_slice(&line)? {
            Line::Reply(one) => reply(one)?,
            Line::Done => return Ok(()),
            Line::Failed(failure) => return Err(failure.into()),
        }
    }
}

pub fn call(directory: &Path, request: &Request, reply: Sink<'_>) -> Result<()> {
    let (body, lost) = (body_of(request)?, |error| lost(directory.display(), request, error));
    let mut stream = wire::connect(&socket_in(directory))
        .map_err(|error| unreachable(directory.display(), "cannot be reached", error))?;
    // HTTP/1.0, so that the answer is not chunked and ends with the connection.
    let head = format!(
        "POST {REQUEST_PATH} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), &body].concat()).map_err(lost)?;
    let (mut answer, mut line) = (BufReader::with_capacity(64 << 10, stream), Vec::new());
    while !line.ends_with(b"\r\n\r\n") {
        read_line(&mut answer, &mut line).map_err(lost)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    if response.parse(&line).is_err() || response.code != Some(200) {
        let problem =
            format!("the service answered {} {}", response.code.unwrap_or(0), response.reason.unwrap_or_default());
        return Err(Error::input(problem, "try again, and check that it runs the same version as this command"));
    }
    relay(answer, lost, reply)
}

/// A service on another machine. Without a token, MUNGE vouches for the caller.
#[derive(Clone)]
pub struct Server {
    pub url: String,
    pub token: Option<String>,
}

impl Server {
    pub fn at(url: String) -> Self {
        Self { url: url.trim().trim_end_matches('/').to_owned(), token: variable("COREYEAR_TOKEN") }
    }

    /// From the environment, or on a machine that has no data directory, from the file that its administrator wrote.
    pub fn configured(directory: &Path) -> Option<Self> {
        variable(SERVER_VARIABLE)
            .or_else(|| std::fs::read_to_string(SERVER_FILE).ok().filter(|_| !directory.exists()))
            .map(Self::at)
    }

    pub fn call(&self, request: &Request, reply: Sink<'_>) -> Result<()> {
        let (body, usual) = (body_of(request)?, || Some(PathBuf::from(CA_FILE)).filter(|path| path.exists()));
        let ca_file = variable("COREYEAR_CA_FILE").map(PathBuf::from).or_else(usual);
        let proof = match &self.token {
            Some(token) => format!("Bearer {}", token.trim()),
            None => {
                format!("Munge {}", munge::encode(variable("COREYEAR_MUNGE_SOCKET").as_deref().map(Path::new), &body)?)
            }
        };
        let patience = if matches!(request, Request::Telemetry(super::TelemetryRequest::Add { .. })) {
            Seconds(20)
        } else {
            Seconds::HOUR
        };
        let post = http::agent(ca_file.as_deref(), patience)?.post(format!("{}{REQUEST_PATH}", self.url));
        let sent = post.header("Authorization", proof).content_type("application/json").send(&body);
        let (head, mut answer) = sent.map_err(|error| unreachable(&self.url, "cannot be reached", error))?.into_parts();
        if head.status != 200 {
            let said = serde_json::from_slice::<serde_json::Value>(&answer.read_to_vec().unwrap_or_default())
                .unwrap_or_default();
            let problem = format!(
                "{} answered {}: {}",
                self.url,
                head.status,
                said["error"].as_str().unwrap_or("it is no Coreyear service")
            );
            return Err(Error::input(problem, said["help"].as_str().unwrap_or("check the address")));
        }
        relay(BufReader::with_capacity(64 << 10, answer.into_reader()), |error| lost(&self.url, request, error), reply)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
