//! Requests about the account tree.

use chrono::NaiveDate;

use super::App;
use super::request::AssociationChange;
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::fairshare::ShareTree;
use crate::model::{Error, Result, Table, Timestamp};
use crate::row;
use crate::site::accounts::{self, Association, AssociationKey, Options, ROOT};
use crate::site::sheet::Upload;
use crate::site::{Cluster, sacctmgr};

fn spelled(options: &Options) -> String {
    options.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

pub fn list(db: &Connection, settings: &crate::site::Settings, cluster: &Cluster, now: Timestamp) -> Result<Table> {
    let tree = ShareTree::new(crate::site::tree::at(db, settings, cluster, now)?, &[], &cluster.fairshare);
    let row = |Association { key, parent, shares, options }: Association| {
        let text = |text: String| Some(text).filter(|text| !text.is_empty());
        row![
            key.account,
            text(key.user),
            text(key.partition),
            text(parent),
            shares.map_or("parent".to_owned(), |shares| shares.to_string()),
            text(spelled(&options))
        ]
    };
    Ok(Table {
        rows: tree.standings.into_iter().map(|standing| row(standing.association)).collect(),
        ..Table::new(["account", "user", "partition", "parent", "shares", "options"])
    })
}

pub fn list_qos(db: &Connection, cluster: &Cluster) -> Result<Table> {
    let rows = accounts::qos(db, &cluster.name)?
        .iter()
        .map(|qos| row![qos.name.as_str(), qos.usage_factor(), spelled(&qos.options)])
        .collect();
    Ok(Table { rows, ..Table::new(["qos", "usage_factor", "options"]) })
}

impl App {
    fn effective(&self, from: Option<NaiveDate>, now: Timestamp) -> Timestamp {
        from.map_or(now, |date| self.site.settings.timezone.midnight(date))
    }

    /// Gives a sentence on what changed.
    pub(super) fn import_accounts(
        &self,
        db: &mut Connection,
        actor: Actor<'_>,
        cluster: Option<&str>,
        upload: &Upload,
        from: Option<NaiveDate>,
    ) -> Result<String> {
        let export = sacctmgr::parse(&upload.text, &upload.name)?;
        let in_settings = export.cluster.as_deref().filter(|name| self.cluster(db, Some(name)).is_ok());
        let cluster = self.cluster_to_change(db, cluster.or(in_settings))?.name;
        db::write(db, |db| {
            export.qos.iter().try_for_each(|qos| accounts::put_qos(db, &cluster, qos))?;
            let mut summary = format!("{}, for {cluster}: {} QOS", upload.name, export.qos.len());
            if !export.associations.is_empty() {
                let changes =
                    accounts::replace_tree(db, &cluster, &export.associations, self.effective(from, actor.now))
                        .map_err(|error| error.at(&upload.name))?;
                summary += &format!(
                    ", {} associations ({} added, {} changed, {} ended)",
                    export.associations.len(),
                    changes.added,
                    changes.changed,
                    changes.ended
                );
            }
            audit::record(db, actor, "import accounts", &summary).map(|()| summary)
        })
    }

    pub(super) fn put_association(
        &self,
        db: &mut Connection,
        actor: Actor<'_>,
        cluster: Option<&str>,
        change: AssociationChange,
    ) -> Result<String> {
        let AssociationChange { key, is_new, parent, shares, options, from } = change;
        let cluster = self.cluster_to_change(db, cluster)?.name;
        let name = if key.is_user() {
            format!("{} in {}", key.user, key.account)
        } else {
            format!("the account {}", key.account)
        };
        db::write(db, |db| {
            let mut tree = accounts::at(db, &cluster, self.effective(from, actor.now).max(actor.now))?.associations;
            let mut association = match (tree.iter().position(|known| known.key == key), is_new) {
                (Some(position), false) => tree.swap_remove(position),
                (None, true) => Association::plain(key.clone()),
                (Some(_), true) => {
                    return Err(Error::input(
                        format!("{name} exists already"),
                        "change it with `coreyear accounts set`",
                    ));
                }
                (None, false) => {
                    return Err(Error::input(
                        format!("there is no such association as {name}"),
                        "make it with `coreyear accounts add`",
                    ));
                }
            };
            if parent.is_some() && (key.is_user() || key.account == ROOT) {
                return Err(Error::Usage("--parent is for an account below the root".to_owned()));
            }
            association.parent = parent.unwrap_or(association.parent);
            association.shares = shares.map_or(Ok(association.shares), |shares| sacctmgr::parse_shares(&shares))?;
            association.options.extend(options);
            association.options.retain(|_, value| !value.is_empty());
            // What is added by hand has no earlier state to keep, and jobs that were loaded may already name it.
            let since =
                if is_new && from.is_none() && !accounts::ever(db, &cluster)?.iter().any(|known| known.key == key) {
                    Timestamp::EPOCH
                } else {
                    self.effective(from, actor.now)
                };
            tree.extend([association.clone(), Association::plain(AssociationKey::new(ROOT, ""))]);
            accounts::check_tree(&tree)?;
            accounts::put(db, &cluster, &key, Some(&association), since)?;
            let shares = association.shares.map_or("its parent's".to_owned(), |shares| shares.to_string());
            let summary =
                format!("{name}, under {}: shares {shares} {}", association.parent, spelled(&association.options));
            audit::record(db, actor, if is_new { "add association" } else { "set association" }, summary.trim_end())
                .map(|()| summary)
        })
    }
}
