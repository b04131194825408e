//! Requests about awards, and the budgets that they set.

use std::collections::BTreeMap;

use super::{App, Reply, Sink};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Result, Table, Timestamp};
use crate::row;
use crate::site::awards::{self, Award, Defaults};
use crate::site::people::People;
use crate::site::sheet::{DateOrder, Upload};
use crate::site::{Caller, Scope, Site, accounts, tree};
use crate::store::{Snapshot, storage};
use crate::usage::awards::{CORES, Standing, standings};

fn award_table<'a>(awards: impl Iterator<Item = &'a Award>) -> Table {
    let row = |award: &Award| {
        let (start, end) = (award.start.to_string(), award.end.to_string());
        row![
            award.cluster.as_str(),
            award.account.as_str(),
            start,
            end,
            award.core_years,
            award.rgu_years,
            award.gpu_years,
            award.storage_bytes,
            award.files,
            award.nearline_bytes,
            award.hard
        ]
    };
    Table {
        rows: awards.map(row).collect(),
        ..Table::new([
            "cluster",
            "account",
            "start",
            "end",
            "core_years",
            "rgu_years",
            "gpu_years",
            "storage_bytes",
            "files",
            "nearline_bytes",
            "hard",
        ])
    }
}

/// The accounts that a hard budget covers, each with the reason that its jobs must wait if the budget is spent.
pub(super) fn budgets(site: &Site, db: &Connection, now: Timestamp) -> Result<BTreeMap<String, Option<String>>> {
    let (settings, mut budgets) = (&site.settings, BTreeMap::<String, Option<String>>::new());
    let (cluster, mut hard) = (settings.cluster(None)?, awards::all(db)?);
    hard.retain(|award| {
        award.cluster == cluster.name
            && award.is_hard(&settings.awards)
            && award.period(settings.timezone).contains(now)
    });
    if hard.is_empty() {
        return Ok(budgets);
    }
    for Standing { award, accounts, resources, .. } in
        standings(&Snapshot::open(site, db, Scope::Everything)?, db, cluster, hard, now)?
    {
        for account in accounts {
            // Where an award's cores and GPUs have an account each, one running out leaves the other alone.
            let binds =
                |is_cores: bool| !account.ends_with(if is_cores { "_gpu" } else { "_cpu" }) || account == award.account;
            let spent = resources.iter().find(|progress| progress.is_spent() && binds(progress.resource == CORES));
            let reason = spent.map(|spent| {
                format!(
                    "account {} has used its budget of {} {}, which runs until {}",
                    award.account, spent.target, spent.resource, award.end
                )
            });
            let known = budgets.entry(account).or_default();
            *known = known.take().or(reason);
        }
    }
    Ok(budgets)
}

pub struct AwardImport {
    pub cluster: Option<String>,
    pub upload: Upload,
    pub date_order: Option<DateOrder>,
    pub dry_run: bool,
}

impl App {
    pub(super) fn import_awards(
        &self,
        db: &mut Connection,
        actor: Actor<'_>,
        import: &AwardImport,
        reply: Sink<'_>,
    ) -> Result<()> {
        let (named, name) = (import.cluster.as_deref(), &import.upload.name);
        let first_month = self.cluster(db, named)?.measures.award_first_month;
        let (read, ignored) = awards::read(
            &import.upload,
            &Defaults {
                cluster: &|| Ok(self.cluster_to_change(db, named)?.name),
                first_month,
                date_order: import.date_order,
            },
        )?;
        let changed = db::write(db, |db| {
            let known = awards::all(db)?;
            let changed: Vec<&Award> = read.iter().filter(|award| !known.contains(award)).collect();
            for award in changed.iter().filter(|_| !import.dry_run) {
                awards::put(db, award)?;
                audit::record(db, actor, "set award", &serde_json::to_string(award)?)?;
            }
            Ok(changed)
        })?;
        if import.dry_run {
            reply(Reply::Table(award_table(changed.iter().copied())))?;
        }
        super::people::import_notes(
            name,
            &ignored,
            &format!("{} awards new or changed, {} as before", changed.len(), read.len() - changed.len()),
            import.dry_run,
            reply,
        )
    }

    pub(super) fn standings(&self, db: &Connection, mut awards: Vec<Award>, now: Timestamp) -> Result<Vec<Standing>> {
        let (snapshot, mut all) = (Snapshot::open(&self.site, db, Scope::Everything)?, Vec::new());
        while let Some(cluster) = awards.first().map(|award| self.described(&award.cluster)) {
            all.extend(standings(
                &snapshot,
                db,
                &cluster,
                awards.extract_if(.., |award| award.cluster == cluster.name).collect(),
                now,
            )?);
        }
        Ok(all)
    }

    /// The accounts that a user is in, or is the PI of.
    pub(super) fn is_in(
        &self,
        db: &Connection,
        people: &People,
        user: &str,
        now: Timestamp,
    ) -> Result<impl Fn(&str) -> bool + use<>> {
        let mut own: Vec<String> = Vec::new();
        for cluster in self.cluster_names(db)? {
            let places = tree::at(db, &self.site.settings, &self.described(&cluster), now)?.associations;
            own.extend(
                places
                    .into_iter()
                    .filter(|place| place.key.user == user)
                    .map(|place| accounts::bare_name(&place.key.account).to_owned()),
            );
        }
        let term = people.members.get(user).and_then(|member| member.term_on(self.site.settings.timezone.date(now)));
        let pis: Vec<&str> = term
            .into_iter()
            .flat_map(|term| &term.sponsors)
            .filter(|role| people.is_approved(role))
            .map(|role| role.pi.as_str())
            .chain([user])
            .collect();
        let named = awards::all(db)?
            .into_iter()
            .map(|award| award.account)
            .chain(storage::latest(db)?.into_iter().map(|reading| reading.owner));
        own.extend(named.filter(|name| people.owner_of(name).is_some_and(|pi| pis.contains(&pi))));
        Ok(move |account: &str| own.iter().any(|name| name == account || name == accounts::bare_name(account)))
    }

    /// A row for each resource of each award. Staff see them all, and others those of their own accounts.
    pub(super) fn list_awards(
        &self,
        db: &Connection,
        caller: &Caller,
        cluster: Option<&str>,
        now: Timestamp,
    ) -> Result<Table> {
        let (people, mut awards) = (People::load(db, &self.site.settings.people)?, awards::all(db)?);
        let (is_in, pis) = (self.is_in(db, &people, &caller.user, now)?, self.pis_of(db, caller)?);
        let is_own = |account: &str| {
            is_in(account) || people.owner_of(account).is_some_and(|owner| pis.iter().any(|pi| pi == owner))
        };
        awards.retain(|award| {
            cluster.is_none_or(|name| award.cluster == name) && (caller.reads_all() || is_own(&award.account))
        });
        let mut table = Table::new([
            "cluster",
            "account",
            "pi",
            "start",
            "end",
            "kind",
            "resource",
            "target",
            "used",
            "pace",
            "projected",
            "used_core_years",
        ]);
        for Standing { award, core_years, resources, .. } in self.standings(db, awards, now)? {
            for progress in resources {
                let kind = if progress.elapsed.is_some() && award.is_hard(&self.site.settings.awards) {
                    "budget"
                } else {
                    "target"
                };
                table.rows.push(row![
                    award.cluster.as_str(),
                    award.account.as_str(),
                    people.owner_of(&award.account),
                    award.start.to_string(),
                    award.end.to_string(),
                    kind,
                    progress.resource,
                    progress.target,
                    progress.used,
                    progress.pace(),
                    progress.projected(),
                    core_years.filter(|_| progress.resource == CORES)
                ]);
            }
        }
        Ok(table)
    }
}
