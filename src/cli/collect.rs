//! `coreyear collect`: samples this machine and sends the samples, keeping them on disk while the service is away.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::app::{Client, Request, TelemetryRequest};
use crate::model::clock::Clock;
use crate::model::error::AtPath;
use crate::model::samples::{Track, merged, short_name};
use crate::model::{Error, Result};
use crate::site::directory::{private_directory, write_whole};
use crate::telemetry::sampler::Sampler;

/// A week at the usual interval. Past it the oldest are dropped.
const MOST_SPOOLED: usize = 20_000;
const BATCHES_AT_ONCE: usize = 100;

#[derive(clap::Args)]
pub struct Collect {
    /// The service, such as https://usage.example.org:8642 [default: $COREYEAR_SERVER, or this machine's data directory]
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// Holds a token from `coreyear tokens create NAME --scope collect` [default: $COREYEAR_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// This node's name in Slurm [default: the host's]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// This is a login node: also record people's heavy processes
    #[arg(long)]
    login: bool,
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = clap::value_parser!(u64).range(1..=3_600))]
    interval: u64,
    /// Stop after this many samples
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Where samples wait [default: /var/spool/coreyear for root, else the user's cache]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
}

impl Collect {
    fn send(&self, client: &Client, tracks: Vec<Track>) -> Result<()> {
        match client
            .call(Request::Telemetry(TelemetryRequest::Add { cluster: self.cluster.clone(), tracks }), &mut |_| Ok(()))
        {
            // Samples that are wrong in themselves would hold up all those behind them.
            Err(Error::Usage(why)) => eprintln!("coreyear collect: samples were refused, and are dropped: {why}"),
            sent => sent?,
        }
        Ok(())
    }

    /// The oldest first, until the next sample is due.
    fn send_spooled(&self, client: &Client, spool: &Path, until: Instant) -> Result<()> {
        for files in spooled(spool)?.chunks(BATCHES_AT_ONCE).take_while(|_| Instant::now() < until) {
            let batches =
                files.iter().filter_map(|path| serde_json::from_slice::<Vec<Track>>(&std::fs::read(path).ok()?).ok());
            self.send(client, merged(batches.flatten().collect()))?;
            files.iter().try_for_each(|path| std::fs::remove_file(path).at_path(path))?;
        }
        Ok(())
    }

    pub fn run(self, client: &Client) -> Result<()> {
        let own_spool = || {
            dirs::cache_dir().filter(|_| !nix::unistd::geteuid().is_root()).map(|cache| cache.join("coreyear/spool"))
        };
        let spool = self.spool.clone().or_else(own_spool).unwrap_or("/var/spool/coreyear".into());
        let host = nix::unistd::gethostname().map_err(std::io::Error::from)?;
        let node = short_name(self.node.as_deref().unwrap_or(&host.to_string_lossy())).to_owned();
        let (mut sampler, interval, mut trouble) =
            (Sampler::new(node, self.login, None), Duration::from_secs(self.interval), None);
        private_directory(&spool)?;
        sampler.sample(Clock::System.now(), &Default::default());
        let mut next = Instant::now() + interval;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
            next = next.max(Instant::now() - interval / 2) + interval;
            let now = Clock::System.now();
            let tracks = sampler.sample(now, &Default::default());
            let sent = self.send(client, tracks.clone());
            if sent.is_err() {
                write_whole(&spool.join(format!("{:012}.json", now.0)), &serde_json::to_vec(&tracks)?)?;
                spooled(&spool)?
                    .iter()
                    .rev()
                    .skip(MOST_SPOOLED)
                    .try_for_each(|path| std::fs::remove_file(path).at_path(path))?;
            }
            let was =
                std::mem::replace(&mut trouble, sent.and_then(|()| self.send_spooled(client, &spool, next)).err());
            match (&trouble, was) {
                (Some(error), was) if was.as_ref().is_none_or(|was| was.to_string() != error.to_string()) => {
                    eprintln!("coreyear collect: keeping samples in {}: {error}", spool.display())
                }
                (None, Some(_)) => eprintln!("coreyear collect: the service takes samples again"),
                _ => {}
            }
        }
        trouble.map_or(Ok(()), Err)
    }
}

fn spooled(spool: &Path) -> Result<Vec<PathBuf>> {
    let paths = std::fs::read_dir(spool).at_path(spool)?.flatten().map(|entry| entry.path());
    let is_ours = |path: &PathBuf| {
        path.file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".json"))
            .is_some_and(|time| time.len() == 12 && time.parse::<u64>().is_ok())
    };
    let mut files: Vec<PathBuf> = paths.filter(is_ours).collect();
    files.sort();
    Ok(files)
}
