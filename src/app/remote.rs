//! Requests over the service's Unix socket: one HTTP request, answered by a line of JSON for each reply.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Reply, Request, Sink};
use crate::model::{Error, Result};
use crate::runner::wire;

pub const REQUEST_PATH: &str = "/api/v1/request";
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
    Usage(String),
    Denied(String),
    Worded(String),
    Other(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Input { problem, help } => Self::Input { problem, help },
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
            Failure::Usage(text) => Self::Usage(text),
            Failure::Denied(text) => Self::Denied(text),
            Failure::Worded(text) => Self::Worded(text),
            Failure::Other(text) => io::Error::other(text).into(),
        }
    }
}

fn unreachable(directory: &Path, what: &str, error: &io::Error) -> Error {
    let message =
        format!("the service for {} {what} ({error})\nhelp: start it with `coreyear serve`", directory.display());
    io::Error::new(io::ErrorKind::NotConnected, message).into()
}

/// Whether trying again may help, as it does while the service restarts.
pub fn is_unreachable(error: &Error) -> bool {
    matches!(error, Error::Io(error) if error.kind() == io::ErrorKind::NotConnected)
}

pub fn call(directory: &Path, request: &Request, reply: Sink<'_>) -> Result<()> {
    let body = serde_json::to_vec(request)?;
    if body.len() > MAX_REQUEST_BYTES {
        return Err(Error::input(
            format!("the request is over {} MiB", MAX_REQUEST_BYTES >> 20),
            "send less at a time",
        ));
    }
    let mut stream =
        wire::connect(&socket_in(directory)).map_err(|error| unreachable(directory, "cannot be reached", &error))?;
    let what = match request {
        Request::Queue(super::queue::QueueRequest::Submit { .. }) => {
            "stopped before it had answered, and may have taken the job; look in `squeue` before submitting it again"
        }
        _ => "stopped before it had answered",
    };
    let lost = |error: io::Error| unreachable(directory, what, &error);
    // HTTP/1.0, so that the answer is not chunked and ends with the connection.
    let head = format!(
        "POST {REQUEST_PATH} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), &body].concat()).map_err(lost)?;
    let (mut answer, mut line) = (BufReader::with_capacity(64 << 10, stream), Vec::new());
    let mut read_line = |line: &mut Vec<u8>| match answer.read_until(b'\n', line) {
        Ok(read) if read > 0 && line.ends_with(b"\n") => Ok(()),
        read => Err(lost(read.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))),
    };
    while !line.ends_with(b"\r\n\r\n") {
        read_line(&mut line)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    if response.parse(&line).is_err() || response.code != Some(200) {
        let problem =
            format!("the service answered {} {}", response.code.unwrap_or(0), response.reason.unwrap_or_default());
        return Err(Error::input(problem, "try again, and check that it runs the same version as this command"));
    }
    loop {
        line.clear();
        read_line(&mut line)?;
        match serde_json::from_slice(&line)? {
            Line::Reply(one) => reply(one)?,
            Line::Done => return Ok(()),
            Line::Failed(failure) => return Err(failure.into()),
        }
    }
}
