//! `coreyear replay`.

use serde::{Deserialize, Serialize};

use super::{App, Reply, Sink};
use crate::db::Connection;
use crate::model::{Period, Result, Timestamp};
use crate::replay::history::History;
use crate::replay::results::By;
use crate::replay::{self, Order, World, overlay};
use crate::site::Scope;
use crate::site::people::People;
use crate::site::sheet::Upload;
use crate::store::Snapshot;

#[derive(Debug, Serialize, Deserialize)]
pub struct Replay {
    pub orders: Vec<Order>,
    pub with: Option<Upload>,
    pub by: By,
    pub wants_page: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReplayRequest {
    pub cluster: Option<String>,
    pub period: [Option<Timestamp>; 2],
    pub advised: bool,
    pub replay: Replay,
}

impl Replay {
    pub fn answer<'a>(
        &self,
        of: &str,
        world: &'a World<'a>,
        changed: Option<&'a World<'a>>,
        people: &People,
        reply: Sink<'_>,
    ) -> Result<()> {
        let results = replay::replay(world, changed, &self.orders, self.by == By::Start);
        reply(Reply::Table(results.table(self.by, people)))?;
        if self.by == By::Bill && changed.unwrap_or(world).settings.billing.rates.is_empty() {
            reply(Reply::Note(
                "There is no rate card, in the settings or from --with, so nothing is billed.".to_owned(),
            ))?;
        }
        if self.wants_page {
            let bytes = crate::reports::replay::page(&format!("Replay of {of}"), &results, people)?.into_bytes();
            reply(Reply::File { name: "replay.html".to_owned(), bytes })?;
        }
        results.notes().into_iter().try_for_each(|note| reply(Reply::Note(note)))
    }
}

impl App {
    pub(super) fn replay(&self, db: &Connection, request: ReplayRequest, reply: Sink<'_>) -> Result<()> {
        let (ReplayRequest { cluster, period: [from, to], advised, replay }, own) = (request, &self.site.settings);
        let (cluster, snapshot) =
            (self.cluster(db, cluster.as_deref())?, Snapshot::open(&self.site, db, Scope::Everything)?);
        let period = Period { start: from.unwrap_or_default(), end: to.unwrap_or(self.clock.now()) };
        let (history, mut variants) = (History { snapshot: &snapshot, db, period }, Vec::new());
        // Settings that lack the nodes cannot be replayed, so the changed ones stand for both.
        let unchanged = replay.with.as_ref().filter(|_| cluster.nodes.is_empty());
        let changes =
            (advised || replay.with.is_some() && unchanged.is_none()).then_some((replay.with.as_ref(), advised));
        for (file, advised) in [(unchanged, false)].into_iter().chain(changes) {
            let settings = overlay::changed(own, &cluster, file)?;
            let policy = history.policy(&settings, &settings.clusters[0])?;
            variants.push((history.workload(&policy, advised)?, settings, policy));
        }
        let worlds = variants
            .iter()
            .map(|(workload, settings, policy)| history.world(workload, settings.clone(), policy.clone()));
        let worlds = worlds.collect::<Result<Vec<_>>>()?;
        replay.answer(&cluster.name, &worlds[0], worlds.get(1), &People::load(db, &own.people)?, reply)
    }
}
