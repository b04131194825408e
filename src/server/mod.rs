//! `coreyear serve`: the queue, requests over a Unix socket, and the timers.

mod http;

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::bounded;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Uid};

use crate::app::queue::Queue;
use crate::app::{App, remote};
use crate::compat;
use crate::model::clock::Clock;
use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::runner::messages::{Identity, Setup};
use crate::runner::spool::Spool;
use crate::runner::{Runner, environment, launcher, wire};
use crate::site::{Site, directory, presets, scheduling};
use crate::store;

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 8642);
const NOTICES_EVERY: Duration = Duration::from_secs(3_600);
const FLUSH_EVERY: Duration = Duration::from_secs(60);

/// Runs until SIGINT or SIGTERM.
pub fn serve(data: &Path, address: Option<SocketAddr>) -> Result<()> {
    let _ = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(tracing::Level::WARN)
        .try_init();
    // The same directory must give the same names whichever way it is reached.
    let site = Site::open(&fs::canonicalize(data).unwrap_or(data.to_owned()))?;
    let lock = only_service(&site)?;
    let tcp = listen(address)?;
    let runner = start_runner(&site)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);
    let mut app = App::new(site.clone(), Clock::System);
    app.queue = match runner {
        Ok(runner) => {
            let whose = if runner.ready.as_any_user {
                "each job as its submitter"
            } else {
                "only its own user's jobs, since it is not root"
            };
            eprintln!("The queue runs {whose}. Confinement: {}.", runner.ready.confinement);
            let commands = environment::commands_in(&site.directory);
            compat::links::make(&commands)?;
            fs::set_permissions(&commands, Permissions::from_mode(0o755)).at_path(&commands)?;
            Ok(Queue::start(&site, runner)?)
        }
        Err(why) => Err(why).inspect_err(|why| eprintln!("The queue is off: {why}.")),
    };
    let (app, path) = (Arc::new(app), remote::socket_in(&site.directory));
    let _ = fs::remove_file(&path);
    let unix = wire::at_socket(&path, |path| UnixListener::bind(path)).at_path(&path)?;
    // Anyone may connect: what they may do depends on who the kernel says they are.
    fs::set_permissions(&path, Permissions::from_mode(0o666)).at_path(&path)?;
    let also = tcp.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| format!(" and http://{address}"));
    eprintln!("Serving {} on {}{}.", site.settings.cluster(None)?.name, path.display(), also.unwrap_or_default());
    let (stop_flushing, stopped) = bounded::<()>(0);
    let served = std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut noticed = None::<std::time::Instant>;
            while stopped.recv_timeout(FLUSH_EVERY).is_err_and(|error| error.is_timeout()) {
                if noticed.is_none_or(|last| last.elapsed() >= NOTICES_EVERY) {
                    noticed = Some(std::time::Instant::now());
                    let _ = app
                        .handle(
                            &crate::site::Caller::this_process(),
                            crate::app::Request::Notices { idle: None, dry_run: false },
                            &mut |_| Ok(()),
                        )
                        .inspect_err(|error| tracing::warn!("reminders and warnings could not be made: {error}"));
                }
                let _ = store::flush(&site).inspect_err(|error| {
                    tracing::warn!("recent jobs could not be moved to Parquet, and stay in the database: {error}")
                });
            }
        });
        let served = http::serve(app.clone(), unix, tcp);
        drop(stop_flushing);
        served
    });
    let _ = fs::remove_file(&path);
    let queue = app.queue.as_ref().map_or(Ok(()), Queue::stop);
    store::flush(&site)?;
    drop(lock);
    served.and(queue)
}

/// The lock is on the directory itself, so that root leaves no file of its own there.
fn only_service(site: &Site) -> Result<fs::File> {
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

fn listen(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    match (TcpListener::bind(address.unwrap_or(DEFAULT_ADDRESS)), address) {
        (Ok(listener), _) => Ok(Some(listener)),
        (Err(error), Some(address)) => {
            Err(Error::input(format!("cannot listen on {address}: {error}"), "name another with --listen"))
        }
        (Err(error), None) => {
            eprintln!("Not listening on {DEFAULT_ADDRESS} ({error}); name another address with --listen.");
            Ok(None)
        }
    }
}

/// Starts the launcher if this machine can run the cluster's jobs. Then root gives way to the directory's owner.
fn start_runner(site: &Site) -> Result<Result<Runner, String>> {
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
        eprintln!(
            "The whole service runs as root, who owns the directory. Give it to another user, and only the launcher will."
        );
    } else {
        launcher::become_user(service, &[service.gid.into()])?;
    }
    Ok(runner)
}
