//! `serve`, `why` and `replay`.

use std::net::SocketAddr;

use super::render::{self, Output};
use crate::app::queue::QueueRequest;
use crate::app::{Client, Request};
use crate::model::{JobId, Result};
use crate::{runner, server};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the queue, the timers, the portal and the API
    Serve {
        /// Where the portal and the API answer [default: server.listen, or 127.0.0.1:8642]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Say what a job is waiting for, and what would start it sooner
    Why {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// Run past jobs, or a trace, through the scheduler under other policies and settings
    Replay(super::replay::Arguments),
    #[command(name = runner::LAUNCHER_COMMAND, hide = true)]
    Launcher,
}

fn job_id(text: &str) -> Result<JobId, &'static str> {
    JobId::parse_with_step(text).map(|(id, _)| id).ok_or("write a job id like 123 or 123_4")
}

impl Command {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Serve { listen } => server::serve(client.directory(), listen),
            Self::Why { job } => render::replies(client, Request::Queue(QueueRequest::Why(job)), output),
            Self::Replay(arguments) => arguments.run(client, output),
            Self::Launcher => runner::launcher::run(),
        }
    }
}
