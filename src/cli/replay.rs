//! `coreyear replay`.

use std::path::{Path, PathBuf};

use super::period::Dates;
use super::render::{self, Output};
use crate::app::replay::{Replay, ReplayRequest};
use crate::app::{Client, Reply, Request, Sink};
use crate::model::Result;
use crate::model::error::AtPath;
use crate::replay::results::By;
use crate::replay::trace::{MAX_PROCESSORS, Trace};
use crate::replay::{Order, overlay};
use crate::site::directory::SETTINGS_FILE;
use crate::site::sheet::Upload;
use crate::site::{Settings, read_text};

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace in the Standard Workload Format, plain or gzipped [default: the jobs in the store]
    #[arg(conflicts_with_all = ["from", "to", "cluster", "advised"])]
    trace: Option<PathBuf>,
    #[command(flatten)]
    dates: Dates,
    #[arg(long)]
    cluster: Option<String>,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "site")]
    policy: Vec<Order>,
    /// Also replay with these settings laid over the site's
    #[arg(long, value_name = "FILE")]
    with: Option<PathBuf>,
    /// Also replay as if everyone had taken the advice on memory and time limits
    #[arg(long)]
    advised: bool,
    /// Which table to print
    #[arg(long, value_enum, default_value = "policy")]
    by: By,
    /// Write a page with charts and the tables
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The size of a trace's machine [default: its MaxProcs]
    #[arg(long, value_name = "N", requires = "trace")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PROCESSORS)))]
    processors: Option<u32>,
}

/// A trace needs no data directory, and the other policies need none of its settings.
fn settings_for(client: &Client, replay: &Replay) -> Result<Settings> {
    if replay.orders.contains(&Order::Site) && client.directory().join(SETTINGS_FILE).exists() {
        return Ok(client.local()?.0.site.settings.clone());
    }
    Settings::parse("timezone = \"UTC\"\n[[cluster]]\nname = \"pool\"\n")
}

fn of_trace(client: &Client, path: &Path, processors: Option<u32>, replay: &Replay, reply: Sink<'_>) -> Result<()> {
    let (trace, settings) = (Trace::read(path, processors)?, settings_for(client, replay)?);
    let changed =
        replay.with.as_ref().map(|file| overlay::changed(&settings, &settings.clusters[0], Some(file))).transpose()?;
    let (world, changed) = (trace.world(settings), changed.map(|settings| trace.world(settings)));
    replay.answer(
        &path.file_name().unwrap_or_default().to_string_lossy(),
        &world,
        changed.as_ref(),
        &Default::default(),
        reply,
    )?;
    let note =
        format!("Left out {} jobs that have no run time or size, or are larger than the machine.", trace.left_out);
    if trace.left_out > 0 { reply(Reply::Note(note)) } else { Ok(()) }
}

impl Arguments {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        let with = self
            .with
            .map(|path| read_text(&path).map(|text| Upload::new(&path.display().to_string(), text)))
            .transpose()?;
        let replay = Replay { orders: self.policy, with, by: self.by, wants_page: self.html.is_some() };
        let reply = &mut |reply| match (reply, &self.html) {
            (Reply::Table(table), _) => render::table(&table, output),
            (Reply::File { bytes, .. }, Some(path)) => std::fs::write(path, bytes).at_path(path),
            (Reply::Note(note), _) => {
                eprintln!("{note}");
                Ok(())
            }
            _ => Ok(()),
        };
        match self.trace {
            Some(path) => of_trace(client, &path, self.processors, &replay, reply),
            None => {
                let request = ReplayRequest {
                    cluster: self.cluster,
                    period: self.dates.read(client)?,
                    advised: self.advised,
                    replay,
                };
                client.call(Request::Replay(request), reply)
            }
        }
    }
}
