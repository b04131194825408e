//! `coreyear serve`: the queue, the timers, the API and the portal.

mod answer;
pub mod api;
mod guard;
mod http;
mod lanes;
pub mod portal;
mod start;
mod timers;

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use crossbeam_channel::bounded;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::start::{listen, only_service, start_queue, start_runner, tls};
use crate::app::{App, remote};
use crate::model::clock::Clock;
use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::runner::wire;
use crate::site::{Site, credentials, directory, presets, priority, scheduling};
use crate::store;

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
            let problem = "the time zone, the first cluster's name, whether this machine runs its jobs, \
                           and where and how the service listens are set at its start";
            return Err(Error::input(problem, "restart it; running jobs carry on"));
        }
        old.queue.iter().try_for_each(|queue| queue.reconfigure(site.clone()))?;
        *self.app.write().unwrap_or_else(PoisonError::into_inner) =
            Arc::new(App { site, queue: old.queue.clone(), link: old.link.clone(), ..*old });
        Ok(())
    }

    fn reload(&self) {
        match self.reread() {
            Ok(()) => say("The settings were read again."),
            Err(error) => say(format!("The old settings stay: {error}")),
        }
    }
}

/// A log that cannot be written, as on a full disk, must not stop the service.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Runs until SIGINT or SIGTERM.
pub fn serve(data: &Path, address: Option<SocketAddr>) -> Result<()> {
    let _ = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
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
        Err(why) => Err(why).inspect_err(|why| say(format!("The queue is off: {why}."))),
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
    let also = url.map(|url| format!(" and {url}")).unwrap_or_default();
    let announce = || say(format!("Serving {} on {}{also}.", site.settings.clusters[0].name, path.display()));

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
    let flushed = store::flush(&site);
    // The outbox's timer is waited for, since a message that is cut off is parked.
    let _ = lanes.next().map(std::thread::JoinHandle::join);
    drop(lock);
    served.and(queue).and(flushed)
}
