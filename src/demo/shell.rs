//! Running this program as a user would.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::compat::entry::DATA_VARIABLE;
use crate::compat::layout::print;
use crate::model::error::AtPath;
use crate::model::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(60);

/// Its commands run in the scratch directory.
pub struct Shell {
    pub directory: PathBuf,
}

impl Shell {
    pub fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(shlex::split(line).unwrap_or_default())
            .current_dir(&self.directory)
            .env(DATA_VARIABLE, self.data());
        command.env_remove("COREYEAR_NOW").stdin(Stdio::null());
        Ok(command)
    }

    pub fn quietly(&self, line: &str) -> Result<String> {
        let output = self.command(line)?.output()?;
        let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        if output.status.success() {
            Ok(out + &errors)
        } else {
            Err(Error::Worded(format!("`coreyear {line}` failed: {errors}")))
        }
    }

    pub fn show(&self, line: &str) -> Result<String> {
        let output = self.quietly(line)?;
        print(format!("\n$ coreyear {line}\n{output}")).map(|_| output)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.directory.join(name), text).at_path(name)
    }

    pub fn edit_settings(&self, old: &str, new: &str) -> Result<()> {
        let path = self.data().join(crate::site::directory::SETTINGS_FILE);
        fs::write(&path, fs::read_to_string(&path).at_path(&path)?.replace(old, new)).at_path(&path)
    }

    /// On a port of the system's choosing, so that it is in nobody's way.
    pub fn serve(&self) -> Result<Service> {
        let log = File::create(self.directory.join("serve.log"))?;
        let mut command = self.command("serve --listen 127.0.0.1:0")?;
        // A signal that ends the demo runs no `Drop`.
        // SAFETY: prctl is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let service = Service(command.stdout(Stdio::null()).stderr(log).spawn()?);
        self.wait_until("the service", || self.quietly("squeue").is_ok()).map(|()| service)
    }

    pub fn wait_until(&self, what: &str, holds: impl Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds() {
            if began.elapsed() > PATIENCE {
                return Err(Error::Worded(format!(
                    "gave up waiting for {what}; see {}",
                    self.directory.join("serve.log").display()
                )));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

/// Stops the service however the walk-through ends.
pub struct Service(pub Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}
