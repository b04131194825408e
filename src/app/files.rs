//! Work on files that a caller names. It is done only in the caller's own process, never by the service.

use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use super::App;
use crate::db::audit::{self, Actor};
use crate::ingest::{self, Loaded, Options, advice};
use crate::model::{FieldSet, Result};
use crate::site::{Caller, Power, Role, presets, slurm_conf};
use crate::store::care;
use crate::store::imports::{self, Receipt};

pub struct Ingested {
    pub receipt: Receipt,
    pub notes: Vec<String>,
}

impl App {
    fn commit(
        &self,
        caller: &Caller,
        Loaded { import, fields }: Loaded,
        clusters_before: &[String],
    ) -> Result<Ingested> {
        let receipt = import.commit(&self.site, Actor { user: &caller.user, now: self.clock.now() })?;
        let mut notes = Vec::new();
        let of_sacct = || {
            receipt
                .sources
                .iter()
                .zip(&fields)
                .filter(|(source, _)| source.format == ingest::SACCT_TEXT && source.jobs > 0)
        };
        let open = advice::unanswered(of_sacct().fold(FieldSet::default(), |all, (_, fields)| all.with(*fields)));
        if of_sacct().next().is_some() && !open.is_empty() {
            notes.push(format!(
                "note: these columns cannot answer {}. This would give the rest:\n  {}",
                open.join("; "),
                advice::EXPORT_COMMAND
            ));
        }
        if let Some(example) = &receipt.disputes.example {
            notes.push(format!(
                "warning: rows that contradict another of the same finished job: {}; {example}. Neither is the later \
                 one, so to correct records, first undo the import that has the wrong ones (`coreyear imports list`)",
                receipt.disputes.count
            ));
        }
        for name in self.cluster_names(&self.site.db()?)?.iter().filter(|name| !clusters_before.contains(name)) {
            notes.push(format!(
                "note: the settings do not describe the cluster {name}; to give its nodes and rules, run \
                 `coreyear clusters add {name} --slurm-conf FILE`"
            ));
        }
        Ok(Ingested { receipt, notes })
    }

    pub fn ingest(
        &self,
        caller: &Caller,
        paths: &[PathBuf],
        options: Options,
        progress: &ProgressBar,
    ) -> Result<Ingested> {
        Self::authorize(caller, (Role::Staff, Power::Login))?;
        let clusters = self.cluster_names(&self.site.db()?)?;
        let options = Options {
            date: options.date.or(Some(self.site.settings.timezone.date(self.clock.now()))),
            now: Some(self.clock.now()),
            ..options
        };
        let loaded = ingest::read(&self.site, paths, options, &clusters, progress)?;
        progress.set_message("merging");
        self.commit(caller, loaded, &clusters)
    }

    /// Tries set-aside rows again: those of one import, or all. Rows from files of one kind make one new import.
    pub fn retry(&self, caller: &Caller, import: Option<i64>, options: &Options) -> Result<Vec<Ingested>> {
        Self::authorize(caller, (Role::Staff, Power::Login))?;
        let db = self.site.db()?;
        let (clusters, mut waiting) = (self.cluster_names(&db)?, imports::set_aside(&db, import)?);
        waiting.sort_by(|a, b| a.2.context.cmp(&b.2.context));
        let retry = |alike: &[(i64, i64, imports::SetAside)]| {
            let mut loaded = ingest::retry(
                &self.site,
                &alike.iter().map(|(_, _, row)| row.clone()).collect::<Vec<_>>(),
                options,
                &clusters,
            )?;
            loaded.import.retried = alike.iter().map(|(id, ..)| *id).collect();
            self.commit(caller, loaded, &clusters)
        };
        waiting.chunk_by(|a, b| a.2.context == b.2.context).map(retry).collect()
    }

    pub fn add_cluster(&self, caller: &Caller, name: &str, conf: Option<&Path>) -> Result<()> {
        Self::authorize(caller, (Role::Staff, Power::Login))?;
        let cluster = crate::site::Cluster {
            name: name.to_owned(),
            ..conf.map(slurm_conf::read).transpose()?.unwrap_or_default()
        };
        self.site.append_settings(&presets::cluster_text(&cluster)?)?;
        audit::record(&self.site.db()?, Actor { user: &caller.user, now: self.clock.now() }, "add cluster", name)
    }

    pub fn backup(&self, caller: &Caller, to: &Path) -> Result<()> {
        Self::authorize(caller, (Role::Staff, Power::Login))?;
        care::copy(&self.site, to, |_| Ok(()))
    }
}
