//! `serve`, `why` and `replay`.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::render::{self, Output};
use crate::app::queue::QueueRequest;
use crate::app::{Client, Request};
use crate::model::{JobId, Result};
use crate::replay::{MAX_PROCESSORS, ReplayPolicy, Trace};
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
    /// Run a workload trace through the scheduler
    Replay {
        /// In the Standard Workload Format, plain or gzipped
        trace: PathBuf,
        #[arg(long, value_enum, value_delimiter = ',', default_value = "easy")]
        policy: Vec<ReplayPolicy>,
        /// The size of the machine [default: the trace's MaxProcs]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PROCESSORS)))]
        processors: Option<u32>,
    },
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
            Self::Replay { trace, policy, processors } => {
                let trace = Trace::read(&trace, processors)?;
                render::table(&trace.replay(&policy)?, output)?;
                if trace.left_out > 0 {
                    eprintln!(
                        "Left out {} jobs that have no run time or size, or are larger than the machine.",
                        trace.left_out
                    );
                }
                Ok(())
            }
            Self::Launcher => runner::launcher::run(),
        }
    }
}
