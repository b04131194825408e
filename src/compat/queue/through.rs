//! On a Slurm cluster: questions go to the service's picture of the queue, and everything else to Slurm's own commands,
//! as the caller. Without the service, all of it goes to them.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::time::Duration;

use super::{Command, sbatch};
use crate::app::queue::QueueRequest;
use crate::app::{Client, Reply, Request};
use crate::model::{Error, Result};
use crate::slurm;

/// How long a command that has done its work waits for the service.
const PATIENCE: Duration = Duration::from_secs(2);

/// Where Slurm's commands are, if the cluster is Slurm's.
pub struct Real(Option<PathBuf>);

/// The service is told or asked only in passing, so nothing that becomes of it matters.
fn in_passing<T: Send + 'static>(
    client: &Client,
    ask: impl FnOnce(&Client) -> Option<T> + Send + 'static,
) -> Option<T> {
    let ((sender, answer), client) = (std::sync::mpsc::channel(), client.another());
    std::thread::spawn(move || sender.send(ask(&client)));
    answer.recv_timeout(PATIENCE).ok().flatten()
}

fn touch(client: &Client, is_yet_to_happen: bool) {
    in_passing(client, move |client| {
        client.call_service(&Request::Queue(QueueRequest::Touched { is_yet_to_happen }), &mut |_| Ok(())).ok()
    });
}

impl Real {
    pub fn of(client: &Client) -> Option<Self> {
        match std::fs::read_to_string(client.directory().join(slurm::MARKER_FILE)) {
            Ok(bin) => Some(Self(Some(PathBuf::from(bin.trim_end())).filter(|bin| bin.is_absolute()))),
            Err(_) => (client.is_remote() && slurm::find("sbatch", None).is_some()).then_some(Self(None)),
        }
    }

    fn command(&self, name: &str, arguments: &[OsString]) -> Result<std::process::Command> {
        let mut command =
            std::process::Command::new(slurm::find(name, self.0.as_deref()).ok_or_else(|| slurm::not_found(name))?);
        command.args(arguments);
        Ok(command)
    }

    fn become_it(&self, name: &str, arguments: &[OsString]) -> Result<u8> {
        Err(self.command(name, arguments)?.exec().into())
    }

    pub fn interactively(&self, client: &Client, name: &str, arguments: &[OsString]) -> Result<u8> {
        if std::env::var_os("SLURM_JOB_ID").is_none() {
            touch(client, true);
        }
        self.become_it(name, arguments)
    }

    fn changing(&self, client: &Client, name: &str, arguments: &[OsString]) -> Result<u8> {
        let status = self.command(name, arguments)?.status()?;
        touch(client, false);
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    /// Slurm knows options that we do not, so what we find wrong with a script is said only if Slurm refuses it too.
    fn submit(&self, client: &Client, arguments: &[OsString], words: &[String]) -> Result<u8> {
        let words = words.to_vec();
        if words.iter().any(|word| word == "-W" || word == "--wait") {
            touch(client, true);
        }
        let examined = in_passing(client, move |client| {
            let spec = match sbatch::examine(client, &words)? {
                Ok(spec) => spec,
                Err(complaint) => return Some(Err(complaint)),
            };
            client
                .ask(Request::Queue(QueueRequest::Hint(Box::new(spec))), |reply| {
                    if let Reply::Note(hint) = reply { Some(hint) } else { None }
                })
                .ok()
                .map(Ok)
        });
        let status = self.changing(client, "sbatch", arguments)?;
        match (status, examined) {
            (0, Some(Ok(hint))) => eprintln!("sbatch: hint: {hint}"),
            (1.., Some(Err(complaint))) => eprintln!("sbatch: {complaint}"),
            _ => {}
        }
        Ok(status)
    }

    pub fn run(&self, command: &Command, client: &Client, arguments: &[OsString], words: &[String]) -> Result<u8> {
        match command.name {
            "sbatch" => self.submit(client, arguments, words),
            "srun" | "salloc" => self.interactively(client, command.name, arguments),
            "scontrol"
                if words
                    .iter()
                    .find(|word| !word.starts_with('-'))
                    .is_none_or(|verb| ["show", "ping", "listpids"].contains(&verb.as_str())) =>
            {
                self.become_it("scontrol", arguments)
            }
            "scontrol" | "scancel" => self.changing(client, command.name, arguments),
            "sacctmgr" => self.become_it("sacctmgr", arguments),
            // What we cannot answer, because of an option or because the service is away, Slurm can.
            name @ ("squeue" | "sinfo" | "sprio" | "sq") => match (command.run)(client, words) {
                Err(error) if !error.is_closed_pipe() && name == "sq" => {
                    self.become_it("squeue", &[&["--me".into()], arguments].concat())
                }
                Err(error) if !error.is_closed_pipe() && !matches!(error, Error::Denied(_)) => {
                    self.become_it(name, arguments)
                }
                answered => answered,
            },
            _ => (command.run)(client, words),
        }
    }
}
