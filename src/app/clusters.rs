//! The clusters that a site has: those in its settings, and any others that its records name.

use super::App;
use crate::db::Connection;
use crate::model::Result;
use crate::site::{Cluster, settings};
use crate::store;

/// The name that `init` gives this machine.
const THIS_MACHINE: &str = "local";

impl App {
    /// The first is the default. This machine gives way to the records' own clusters until it has run a job.
    pub(super) fn cluster_names(&self, db: &Connection) -> Result<Vec<String>> {
        let with_records = store::clusters(db)?;
        let stands_in = |name: &str| {
            name == THIS_MACHINE && !with_records.is_empty() && !with_records.iter().any(|known| known == name)
        };
        let set = self.site.settings.cluster_names();
        let mut names: Vec<String> =
            set.iter().filter(|name| set.len() > 1 || !stands_in(name)).map(|name| (*name).to_owned()).collect();
        names.extend(with_records.iter().filter(|name| !set.contains(&name.as_str())).cloned());
        Ok(names)
    }

    /// A cluster that the settings do not describe has the default rules and no known hardware.
    pub(super) fn described(&self, name: &str) -> Cluster {
        self.site
            .settings
            .cluster(Some(name))
            .cloned()
            .unwrap_or_else(|_| Cluster { name: name.to_owned(), ..Cluster::default() })
    }

    pub(super) fn clusters(&self, db: &Connection) -> Result<Vec<Cluster>> {
        Ok(self.cluster_names(db)?.iter().map(|name| self.described(name)).collect())
    }

    /// The named cluster, or the default.
    pub(super) fn cluster(&self, db: &Connection, name: Option<&str>) -> Result<Cluster> {
        match self.cluster_names(db)?.iter().find(|known| name.is_none_or(|name| *known == name)) {
            Some(known) => Ok(self.described(known)),
            None => self.site.settings.cluster(name).cloned(),
        }
    }

    /// The cluster that a change is meant for. With several, it must be named.
    pub(super) fn cluster_to_change(&self, db: &Connection, name: Option<&str>) -> Result<Cluster> {
        settings::must_be_named(name, &self.cluster_names(db)?)?;
        self.cluster(db, name)
    }
}
