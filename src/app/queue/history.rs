//! What the queue learns from the store: usage, spent budgets, and how long jobs take.

use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};

use super::budgets::Budgets;
use super::engine::Message;
use crate::db::Connection;
use crate::fairshare::{self, Usage};
use crate::model::clock::Clock;
use crate::model::{Result, Timestamp};
use crate::scheduler::predict::Predictor;
use crate::site::{Scope, Site};
use crate::store::Snapshot;

const READ_EVERY: Duration = Duration::from_secs(60);
const REST_PER_READING: u32 = 4;

pub fn learn_run_times(site: &Site, db: &Connection, now: Timestamp) -> Result<Predictor> {
    let snapshot = Snapshot::open(site, db, Scope::Everything)?;
    crate::replay::history::run_times(&snapshot, &site.settings.clusters[0].name, now)
}

pub(super) fn read_usage(site: &Site, db: &Connection, now: Timestamp) -> Result<(Usage, Budgets)> {
    let snapshot = Snapshot::open(site, db, Scope::Everything)?;
    Ok((fairshare::usage_at(&snapshot, db, site.settings.cluster(None)?, now)?, Budgets::read(site, db, now)?))
}

/// Reading the store may take a while, so it has a thread of its own. It reads when asked, and every minute.
pub(super) fn keep_reading_usage(site: Site, engine: Sender<Message>) -> Sender<()> {
    let (ask, asked) = bounded(1);
    std::thread::spawn(move || {
        while !asked.recv_timeout(READ_EVERY).is_err_and(|error| error.is_disconnected()) {
            let began = Instant::now();
            match site.db().and_then(|db| read_usage(&site, &db, Clock::System.now())) {
                Ok((usage, budgets)) => drop(engine.send(Message::Usage(usage, budgets))),
                Err(error) => tracing::warn!("fair-share usage could not be read: {error}"),
            }
            std::thread::sleep(began.elapsed() * REST_PER_READING);
        }
    });
    ask
}
