//! What the service takes hold of as it starts: the directory, its address and key, the launcher and the queue.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Gid, Uid};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::say;
use crate::app::queue::Queue;
use crate::compat;
use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::runner::messages::{Identity, Setup};
use crate::runner::spool::Spool;
use crate::runner::{Runner, environment, launcher};
use crate::site::server::DEFAULT_ADDRESS;
use crate::site::{Site, directory, presets, scheduling};

pub fn tls(site: &Site) -> Result<Option<rustls::ServerConfig>> {
    let Some((certificate, key)) = site.settings.server.certificate.as_ref().zip(site.settings.server.key.as_ref())
    else {
        return Ok(None);
    };
    let unusable = |path: &Path, why: &dyn std::fmt::Display| {
        Error::input(format!("{}: {why}", path.display()), "check server.certificate and server.key")
    };
    let chain = CertificateDer::pem_file_iter(site.directory.join(certificate))
        .and_then(Iterator::collect)
        .map_err(|why| unusable(certificate, &why))?;
    let secret = PrivateKeyDer::from_pem_file(site.directory.join(key)).map_err(|why| unusable(key, &why))?;
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions();
    builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map(Some)
        .map_err(|why| unusable(key, &why))
}

/// The lock is on the directory itself, so that root leaves no file of its own there.
pub fn only_service(site: &Site) -> Result<fs::File> {
    let directory = fs::File::open(&site.directory).at_path(&site.directory)?;
    // One that was just killed may take a moment to let go.
    for _ in 0..40 {
        if directory.try_lock().is_ok() {
            return Ok(directory);
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    Err(Error::input(
        format!("a service is already running for {}", site.directory.display()),
        "use it, or stop it first",
    ))
}

pub fn listen(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    match (TcpListener::bind(address.unwrap_or(DEFAULT_ADDRESS)), address) {
        (Ok(listener), _) => Ok(Some(listener)),
        (Err(error), Some(address)) => {
            Err(Error::input(format!("cannot listen on {address}: {error}"), "name another with --listen"))
        }
        (Err(error), None) => {
            say(format!("Not listening on {DEFAULT_ADDRESS} ({error}); name another address with --listen."));
            Ok(None)
        }
    }
}

/// Starts the launcher if this machine can run the cluster's jobs. Then root gives way to the directory's owner.
pub fn start_runner(site: &Site) -> Result<Result<Runner, String>> {
    let cluster = site.settings.cluster(None)?;
    let owner = fs::metadata(site.directory.join(directory::DATABASE_FILE)).at_path(&site.directory)?;
    let service = match Uid::effective().is_root() {
        true => Identity { uid: owner.uid(), gid: owner.gid() },
        false => Identity { uid: Uid::effective().as_raw(), gid: Gid::effective().as_raw() },
    };
    let (cpus, memory) = presets::this_machine()?;
    let runner = match scheduling::misfit(cluster, cpus, memory) {
        Some(why) => Err(why),
        None => {
            let spool = Spool::create(&site.directory, service)?;
            Ok(Runner::start(Setup { spool, zone: site.settings.timezone, kill_wait: cluster.queue.kill_wait })?)
        }
    };
    if service.uid == 0 {
        say("The whole service runs as root, who owns the directory. \
             Give it to another user, and only the launcher will.");
    } else {
        launcher::become_user(service, &[service.gid.into()])?;
    }
    Ok(runner)
}

pub fn start_queue(site: &Site, runner: Runner) -> Result<Queue> {
    let whose = if runner.ready.as_any_user {
        "each job as its submitter"
    } else {
        "only its own user's jobs, since it is not root"
    };
    eprintln!("The queue runs {whose}. Confinement: {}.", runner.ready.confinement);
    let commands = environment::commands_in(&site.directory);
    compat::links::make(&commands)?;
    fs::set_permissions(&commands, Permissions::from_mode(0o755)).at_path(&commands)?;
    Queue::start(site, runner)
}
