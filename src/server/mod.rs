//! `coreyear serve`: the queue, the timers, the API and the portal.

mod answer;
pub mod api;
mod guard;
mod http;
pub mod portal;
mod timers;

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use crossbeam_channel::bounded;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Uid};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::app::queue::Queue;
use crate::app::{App, remote};
use crate::model::clock::Clock;
use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::runner::messages::{Identity, Setup};
use crate::runner::spool::Spool;
use crate::runner::{Runner, environment, launcher, wire};
use crate::site::server::DEFAULT_ADDRESS;
use crate::site::{Site, credentials, directory, presets, priority, scheduling};
use crate::{compat, store};

/// It goes on until its channel closes.
type Work = Box<dyn FnOnce(&Service, &crossbeam_channel::Receiver<()>) + Send>;

pub struct Service {
    /// Replaced whole when the settings are read again.
    app: RwLock<Arc<App>>,
    rates: guard::Rates,
    /// Lasts as long as the process.
    secret: String,
}

impl Service {
    fn app(&self) -> Arc<App> {
        self.app.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn reread(&self) -> Result<()> {
        let old = self.app();
        let site = Site::open(&old.site.directory)?;
        crate::reports::Templates::load(&site)?;
        let fixed = |site: &Site| {
            let (settings, server) = (&site.settings, site.settings.server.clone());
            (
                settings.timezone,
                settings.clusters[0].name.clone(),
                settings.clusters[0].slurm.is_some(),
                server.listen,
                server.certificate,
                server.key,
            )
        };
        let misfit = presets::this_machine()
            .map(|(cpus, memory)| scheduling::misfit(&site.settings.clusters[0], cpus, memory))?;
        if fixed(&site) != fixed(&old.site) || old.queue.is_ok() != misfit.is_none() {
            let problem = "the time zone, the first cluster's name, whether this machine runs its jobs, and where and how the service listens are set at its start";
            return Err(Error::input(problem, "restart it; running jobs carry on"));
        }
        old.queue.iter().try_for_each(|queue| queue.reconfigure(site.clone()))?;
        *self.app.write().unwrap_or_else(PoisonError::into_inner) =
            Arc::new(App { site, queue: old.queue.clone(), link: old.link.clone(), ..*old });
        Ok(())
    }

    fn reload(&self) {
        match self.reread() {
            Ok(()) => eprintln!("The settings were read again."),
            Err(error) => eprintln!("The old settings stay: {error}"),
        }
    }
}

fn start_queue(site: &Site, runner: Runner) -> Result<Queue> {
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
    // Root may be needed for the port and the key, and is given up next.
    let (tcp, tls) = (listen(address.or(site.settings.server.listen))?, tls(&site)?);
    let runner = start_runner(&site)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);
    let _ = rayon::ThreadPoolBuilder::new().start_handler(|_| priority::lower(0, priority::QUERY)).build_global();
    store::upgrade(&site, &site.db()?)?;
    let site_mark = runner.as_ref().ok().map(|runner| runner.spool.site_mark());
    let queue = match runner {
        Ok(runner) => Ok(Arc::new(start_queue(&site, runner)?)),
        Err(why) => Err(why).inspect_err(|why| eprintln!("The queue is off: {why}.")),
    };
    crate::slurm::mark_directory(&site)?;
    let link = site.settings.clusters[0].slurm.as_ref().map(|_| Arc::default());
    let app = App { site: site.clone(), clock: Clock::System, queue: queue.clone(), link, is_service: true };
    let service = Arc::new(Service {
        app: RwLock::new(Arc::new(app)),
        rates: Default::default(),
        secret: credentials::new_secret()?,
    });
    let path = remote::socket_in(&site.directory);
    let _ = fs::remove_file(&path);
    let unix = wire::at_socket(&path, |path| UnixListener::bind(path)).at_path(&path)?;
    // Anyone may connect: what they may do depends on who the kernel says they are.
    fs::set_permissions(&path, Permissions::from_mode(0o666)).at_path(&path)?;
    let url = tcp
        .as_ref()
        .map(TcpListener::local_addr)
        .transpose()?
        .map(|address| format!("http{}://{address}", if tls.is_some() { "s" } else { "" }));
    url.iter().try_for_each(|url| directory::write_whole(&site.directory.join(directory::URL_FILE), url.as_bytes()))?;
    let announce = || {
        eprintln!(
            "Serving {} on {}{}.",
            site.settings.clusters[0].name,
            path.display(),
            url.map(|url| format!(" and {url}")).unwrap_or_default()
        )
    };

    // Timers are not waited for: whatever they write is all or nothing, and is taken up at the next start.
    let (stop, stopped) = bounded::<()>(0);
    let spawn = |work: Work| {
        let (service, stopped) = (service.clone(), stopped.clone());
        std::thread::spawn(move || {
            priority::lower(0, priority::QUERY);
            work(&service, &stopped)
        })
    };
    let mut lanes = timers::LANES
        .map(|lane| spawn(Box::new(move |service, stopped| timers::keep(service, lane, stopped))))
        .into_iter();
    site_mark.map(|mark| spawn(Box::new(move |service, stopped| timers::sample(service, mark, stopped))));
    let served = http::serve(service.clone(), unix, tcp.map(|tcp| (tcp, tls)), announce);
    drop(stop);
    let _ = fs::remove_file(&path);
    let queue = queue.as_ref().map_or(Ok(()), |queue| queue.stop());
    let app = service.app();
    timers::Trouble::default()
        .note("clearing our changes in Slurm", app.link.as_ref().map_or(Ok(()), |link| link.stop(&app)));
    store::flush(&site)?;
    // But for the outbox's, since a message that is cut off is parked.
    let _ = lanes.next().map(std::thread::JoinHandle::join);
    drop(lock);
    served.and(queue)
}

fn tls(site: &Site) -> Result<Option<rustls::ServerConfig>> {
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
