//! From each kind of request to the code that answers it. The caller has been authorized by now.

use super::allocations::AwardImport;
use super::people::{self, MemberImport};
use super::request::{Report, SiteRequest, StoreRequest};
use super::{App, Reply, Sink, accounts};
use crate::billing::{invoices, ledger};
use crate::db::audit::Actor;
use crate::db::{self, Connection};
use crate::fairshare::tracked_tres;
use crate::model::{Error, Period, Result, Table, Timestamp};
use crate::row;
use crate::site::people::People;
use crate::site::{Cluster, Scope, hardware};
use crate::store::{self, Snapshot, care, imports};
use crate::usage::{by_association, sizes, totals, utilization};

impl App {
    pub(super) fn usage(&self, db: &Connection, scope: Scope, mut query: totals::Query, reply: Sink<'_>) -> Result<()> {
        // Sums are kept only over everyone's jobs, so those serve a query that itself keeps to the caller's.
        let is_confined = match &scope {
            Scope::Everything => true,
            Scope::User(own, None) => {
                query.only.push((totals::Key::User, vec![own.clone()]));
                true
            }
            Scope::User(own, Some(groups)) => query.only.iter().any(|(key, names)| match key {
                totals::Key::User => names.iter().all(|name| name == own),
                totals::Key::Pi => names.iter().all(|name| groups.pis.contains(name)),
                _ => false,
            }),
        };
        let snapshot = Snapshot::open(&self.site, db, if is_confined { Scope::Everything } else { scope })?;
        let clusters = self.clusters(db)?;
        let (table, note) = totals::table(
            totals::by_keys(&snapshot, &clusters, &People::load(db, &self.site.settings.people)?, &query)?,
            &query.by,
        );
        reply(Reply::Table(table))?;
        note.map_or(Ok(()), |note| reply(Reply::Note(note)))
    }

    pub(super) fn report(
        &self,
        db: &Connection,
        scope: Scope,
        cluster: &Cluster,
        (period, now): (Period, Timestamp),
        report: Report,
    ) -> Result<Reply> {
        let named = |tres: Vec<String>| {
            if tres.iter().any(|name| name == "all") { tracked_tres(db, cluster) } else { Ok(tres) }
        };
        // How busy the cluster was says nothing about anyone.
        let snapshot = Snapshot::open(
            &self.site,
            db,
            if matches!(report, Report::Utilization { .. }) { Scope::Everything } else { scope },
        )?;
        Ok(match report {
            Report::Utilization { tres } => {
                Reply::Utilization(utilization::utilization(&snapshot, db, cluster, period, now, &named(tres)?)?)
            }
            Report::ByAssociation { tres } => {
                let tres = named(tres)?;
                Reply::Used { rows: by_association::used(&snapshot, db, cluster, period, now, &tres)?, tres }
            }
            Report::Sizes(query) => Reply::Sizes(sizes::sizes(&snapshot, db, cluster, period, now, &query)?),
        })
    }

    pub(super) fn site_request(
        &self,
        mut db: Connection,
        actor: Actor<'_>,
        request: SiteRequest,
        reply: Sink<'_>,
    ) -> Result<()> {
        let cluster = |name: Option<String>| self.cluster(&db, name.as_deref());
        let answer = match request {
            SiteRequest::ListClusters => {
                let row = |name: &String| {
                    let (cluster, in_settings) = (self.described(name), self.site.settings.cluster(Some(name)).is_ok());
                    let size = hardware::capacity(&cluster.nodes);
                    row![name.as_str(), in_settings, size.get("node"), size.get("cpu"), size.get("gres/gpu")]
                };
                Reply::Table(Table {
                    rows: self.cluster_names(&db)?.iter().map(row).collect(),
                    ..Table::new(["cluster", "in_settings", "nodes", "cpus", "gpus"])
                })
            }
            SiteRequest::ListAccounts { cluster: name } => {
                Reply::Table(accounts::list(&db, &self.site.settings, &cluster(name)?, actor.now)?)
            }
            SiteRequest::ListQos { cluster: name } => Reply::Table(accounts::list_qos(&db, &cluster(name)?)?),
            SiteRequest::ImportAccounts { cluster, upload, from } => {
                Reply::Note(self.import_accounts(&mut db, actor, cluster.as_deref(), &upload, from)?)
            }
            SiteRequest::PutAssociation { cluster, change } => {
                Reply::Note(self.put_association(&mut db, actor, cluster.as_deref(), change)?)
            }
            SiteRequest::ListMembers => Reply::Table(people::list_members(&db)?),
            SiteRequest::ImportMembers { upload, date_order, dry_run, must_exist } => {
                let import = MemberImport { upload, date_order, dry_run, must_exist };
                return self.import_members(&mut db, actor, &import, reply);
            }
            SiteRequest::ImportAwards { cluster, upload, date_order, dry_run } => {
                let import = AwardImport { cluster, upload, date_order, dry_run };
                return self.import_awards(&mut db, actor, &import, reply);
            }
        };
        reply(answer)
    }

    pub(super) fn store_request(&self, mut db: Connection, actor: Actor<'_>, request: StoreRequest) -> Result<Reply> {
        Ok(match request {
            StoreRequest::ListImports => Reply::Table(imports::log(&db, self.site.settings.timezone)?),
            StoreRequest::ListSetAside { import } => {
                let rows = imports::set_aside(&db, import)?
                    .into_iter()
                    .map(|(_, import, row)| row![import, row.source, row.line, row.reason, row.text])
                    .collect();
                Reply::Table(Table { rows, ..Table::new(["import", "file", "line", "reason", "text"]) })
            }
            StoreRequest::Undo { import } => {
                imports::undo(&self.site, actor, import).map(|()| Reply::Note(format!("Import {import} is undone.")))?
            }
            StoreRequest::Check => match (care::check(&self.site, &db)?, ledger::problems(&db)?) {
                (checked, unbalanced) if !checked.problems.is_empty() || !unbalanced.is_empty() => {
                    return Err(Error::Worded([checked.problems, unbalanced].concat().join("\n")));
                }
                (checked, _) => {
                    let row = row!["ok", checked.files as u64, checked.jobs, checked.steps, store::paused(&db)?];
                    Reply::Table(Table {
                        rows: vec![row],
                        ..Table::new(["status", "files", "jobs", "steps", "paused"])
                    })
                }
            },
            StoreRequest::Files => {
                let rows = care::files(&self.site)?
                    .iter()
                    .map(|paths| paths.iter().map(|path| path.display().to_string().into()).collect())
                    .collect();
                Reply::Table(Table { rows, ..Table::new(["jobs", "steps"]) })
            }
            StoreRequest::Resume { last_job_id, last_invoice, last_credit_note } => {
                db::write(&mut db, |db| {
                    if !store::paused(db)? {
                        return Err(Error::input(
                            "this directory is not paused",
                            "--confirm follows `coreyear restore DIR`",
                        ));
                    }
                    invoices::skip_to(db, true, last_invoice)?;
                    invoices::skip_to(db, false, last_credit_note)?;
                    care::resume(db, actor, last_job_id)
                })?;
                Reply::Note("The pause is over.".to_owned())
            }
        })
    }
}
