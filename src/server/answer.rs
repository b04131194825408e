//! An answer that is worked out on a thread of its own, and how it reaches the connection.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant};

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::sync::{SemaphorePermit, oneshot};

use crate::model::Error;

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub problem: String,
    pub help: String,
}

impl Refusal {
    pub fn new(status: StatusCode, problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self { status, problem: problem.into(), help: help.into() }
    }

    pub fn in_words(&self) -> String {
        let help = if self.help.is_empty() { String::new() } else { format!("\n\nWhat to do: {}", self.help) };
        let problem = self.problem.split_at_checked(1).map(|(first, rest)| first.to_uppercase() + rest);
        problem.unwrap_or_else(|| self.problem.clone()) + &help
    }

    pub fn as_json(&self) -> Answer {
        let answer = Answer::json(self.status, &serde_json::json!({ "error": self.problem, "help": self.help }));
        match self.status {
            StatusCode::UNAUTHORIZED => answer.with("WWW-Authenticate", "Bearer"),
            StatusCode::TOO_MANY_REQUESTS => answer.with("Retry-After", "60"),
            _ => answer,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Input { problem, help } => Self::new(StatusCode::BAD_REQUEST, problem, help),
            Error::Missing { problem, help } => Self::new(StatusCode::NOT_FOUND, problem, help),
            Error::Usage(problem) => Self::new(StatusCode::BAD_REQUEST, problem, ""),
            // As a command would have printed it.
            Error::Worded(text) => {
                let text = text.trim_start_matches("coreyear: error: ");
                let (problem, help) = text.split_once("\nhelp: ").unwrap_or((text, ""));
                Self::new(StatusCode::BAD_REQUEST, problem, help)
            }
            Error::Denied(problem) => Self::new(StatusCode::FORBIDDEN, problem, ""),
            other => {
                tracing::error!("a request failed: {other}");
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the service could not answer", "its log says why")
            }
        }
    }
}

const PAUSE: Duration = Duration::from_millis(2);
/// A reader who has kept the answer waiting this long in all, as a pager does, no longer holds others up.
const SLOW_READER: Duration = Duration::from_secs(2);

type Chunk = std::io::Result<Bytes>;

/// Hands bytes to the connection, and gives up on a reader who leaves them unread for too long.
pub struct Pipe {
    chunks: mpsc::Sender<Chunk>,
    pub patience: Duration,
    turn: Cell<Option<SemaphorePermit<'static>>>,
    waited: Cell<Duration>,
}

impl Pipe {
    fn new(chunks: mpsc::Sender<Chunk>, turn: Option<SemaphorePermit<'static>>) -> Self {
        Self { chunks, patience: Duration::from_secs(30), turn: Cell::new(turn), waited: Cell::default() }
    }

    pub fn send(&self, bytes: Vec<u8>) -> std::io::Result<()> {
        self.pass(Ok(bytes.into()))
    }

    fn pass(&self, mut chunk: Chunk) -> std::io::Result<()> {
        let give_up = Instant::now() + self.patience;
        loop {
            match self.chunks.try_send(chunk) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(unsent)) if Instant::now() < give_up => chunk = unsent,
                Err(_) => return Err(std::io::ErrorKind::BrokenPipe.into()),
            }
            std::thread::sleep(PAUSE);
            self.waited.set(self.waited.get() + PAUSE);
            if self.waited.get() > SLOW_READER {
                self.turn.take();
            }
        }
    }
}

impl Write for &Pipe {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.send(bytes.to_vec()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub struct Answer {
    status: StatusCode,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Answer {
    pub fn new(status: StatusCode, kind: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: vec![("Content-Type", kind.to_owned())], body: body.into() }
    }

    pub fn json(status: StatusCode, value: &serde_json::Value) -> Self {
        Self::new(status, "application/json", value.to_string() + "\n")
    }

    pub fn redirect(to: &str) -> Self {
        Self::new(StatusCode::SEE_OTHER, "text/plain", "").with("Location", to)
    }

    pub fn of(self, body: Vec<u8>) -> Self {
        Self { body, ..self }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    fn head(&self) -> HttpResponseBuilder {
        let mut head = HttpResponse::build(self.status);
        self.headers.iter().for_each(|(name, value)| _ = head.append_header((*name, value.as_str())));
        head
    }
}

impl From<Answer> for HttpResponse {
    fn from(answer: Answer) -> Self {
        answer.head().body(answer.body)
    }
}

/// Takes the answer: whole, or a head that bytes will follow.
pub struct Outlet {
    head: Option<oneshot::Sender<(Answer, Option<mpsc::Receiver<Chunk>>)>>,
    chunks: Option<mpsc::Sender<Chunk>>,
    /// Its place in a lane, which passes to its [`Pipe`].
    pub turn: Option<SemaphorePermit<'static>>,
}

impl Outlet {
    pub fn stream(&mut self, head: Answer) -> Pipe {
        let (chunks, waiting) = mpsc::channel(4);
        let _ = self.head.take().map(|answer| answer.send((head, Some(waiting))));
        self.chunks = Some(chunks.clone());
        Pipe::new(chunks, self.turn.take())
    }

    /// Once bytes have gone, an answer is a failure, and breaks the connection so that nobody takes them for whole.
    fn finish(self, answer: Option<Answer>) {
        match (self.head, self.chunks, answer) {
            (Some(whole), _, Some(answer)) => drop(whole.send((answer, None))),
            (_, Some(chunks), Some(_)) => {
                drop(Pipe::new(chunks, None).pass(Err(std::io::ErrorKind::Interrupted.into())))
            }
            _ => {}
        }
    }
}

/// `work` gives `None` if it has streamed its answer. Work that is sure to be quick may use the shared pool; any other
/// may take long, or lower its thread's priority for good.
pub async fn on_thread(
    permit: Option<SemaphorePermit<'static>>,
    is_quick: bool,
    work: impl FnOnce(&mut Outlet) -> Option<Answer> + Send + 'static,
) -> HttpResponse {
    let (sender, answered) = oneshot::channel();
    let run = move || {
        let mut outlet = Outlet { head: Some(sender), chunks: None, turn: None };
        let answer = work(&mut outlet);
        outlet.finish(answer);
        drop(permit);
    };
    if is_quick {
        actix_web::rt::task::spawn_blocking(run);
    } else {
        let _ = std::thread::Builder::new().spawn(run);
    }
    match answered.await {
        Ok((answer, None)) => answer.into(),
        Ok((answer, Some(mut waiting))) => {
            answer.head().streaming(futures::stream::poll_fn(move |context| waiting.poll_recv(context)))
        }
        Err(_) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the service could not answer", "try again")
            .as_json()
            .into(),
    }
}
