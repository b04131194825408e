//! Requests about members, their fees and their groups' awards.

use std::collections::BTreeSet;

use super::{App, Reply, Sink};
use crate::billing::fees;
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Field, FieldSet, Result, Table};
use crate::row;
use crate::site::members::{self, Member};
use crate::site::settings::{Fees, Proration};
use crate::site::sheet::{DateOrder, Upload};
use crate::site::{Cluster, awards, roster};
use crate::store::Snapshot;
use crate::usage::totals::{self, Key, in_years};

/// In the roster's own columns, so that it can be edited and loaded again.
fn table<'a>(members: impl Iterator<Item = &'a Member>) -> Table {
    let mut table = Table::new(roster::HEADINGS.iter().map(|names| names[0]));
    let text = |value: Option<&dyn ToString>| value.map(ToString::to_string);
    for member in members {
        for term in &member.terms {
            for sponsor in term.sponsors.iter().map(Some).chain(term.sponsors.is_empty().then_some(None)) {
                let dates = [member.opened, member.closed, term.from];
                let [opened, closed, from] = dates.each_ref().map(|date| text(date.as_ref().map(|date| date as _)));
                let [discount, share] = [term.discount, sponsor.and_then(|sponsor| sponsor.share)]
                    .map(|percent| percent.map(|percent| format!("{percent}%")));
                let (name, email, pi) =
                    (member.name.as_deref(), member.email.as_deref(), sponsor.map(|sponsor| sponsor.pi.as_str()));
                table.rows.push(row![
                    member.username.as_str(),
                    name,
                    email,
                    term.category.as_deref(),
                    pi,
                    opened,
                    closed,
                    discount,
                    from,
                    share
                ]);
            }
        }
    }
    table
}

/// The names that are not in the account tree, the roster or any job.
pub fn strangers(
    db: &Connection,
    records: impl FnOnce() -> Result<Snapshot>,
    field: Field,
    mut names: Vec<String>,
) -> Result<Vec<String>> {
    let mut known =
        db.prepare("SELECT 1 FROM associations WHERE user = ?1 UNION ALL SELECT 1 FROM members WHERE username = ?1")?;
    names.retain(|name| {
        matches!(field, Field::User | Field::Group) && !(field == Field::User && known.exists([name]).unwrap_or(false))
    });
    if !names.is_empty() {
        for slice in records()?.all().iter().rev() {
            slice.each_job(FieldSet::of(&[field]), |_, job| names.retain(|name| job.text(field) != Some(name)))?;
            if names.is_empty() {
                break;
            }
        }
    }
    Ok(names)
}

pub fn list_members(db: &Connection) -> Result<Table> {
    Ok(table(members::all(db)?.values()))
}

pub struct MemberImport {
    pub upload: Upload,
    pub date_order: Option<DateOrder>,
    pub dry_run: bool,
    /// Whether the people must already be members, or must not be; with `None`, either will do.
    pub must_exist: Option<bool>,
}

impl App {
    pub(super) fn import_members(
        &self,
        db: &mut Connection,
        actor: Actor<'_>,
        import: &MemberImport,
        reply: Sink<'_>,
    ) -> Result<()> {
        let (settings, name) = (&self.site.settings, &import.upload.name);
        let roster = roster::read(&import.upload, &settings.fees, import.date_order)?;
        let this_year =
            settings.timezone.date(settings.timezone.months_around(actor.now, 12, settings.fees.first_month).start);
        let known = members::all(db)?;
        if let Some([one, other]) = members::misspelt(known.values().chain(&roster.members)) {
            return Err(Error::input(format!("{name}: {one} is also written {other}"), "spell each login one way"));
        }
        let listed: BTreeSet<&str> =
            known.keys().chain(roster.members.iter().map(|member| &member.username)).map(String::as_str).collect();
        let unlisted: BTreeSet<&str> =
            roster.members.iter().flat_map(Member::pis).filter(|pi| !listed.contains(pi)).collect();
        let (added, changed) = db::write(db, |db| {
            let known = members::all(db)?;
            let (mut added, mut changed) = (0, Vec::new());
            for member in &roster.members {
                let before = known.get(&member.username);
                if import.must_exist.is_some_and(|must| must != before.is_some()) {
                    let (problem, command) =
                        if before.is_some() { ("is a member already", "set") } else { ("is not a member", "add") };
                    return Err(Error::input(
                        format!("{} {problem}", member.username),
                        format!("use `coreyear members {command}`"),
                    ));
                }
                let after = before.map_or_else(|| member.clone(), |before| before.updated(member, this_year));
                if after.closed.is_some() && after.closed < after.opened {
                    return Err(Error::input(
                        format!("{name}: {} would be closed before being opened", member.username),
                        "correct one of the dates",
                    ));
                }
                added += usize::from(before.is_none());
                changed.extend((Some(&after) != before).then_some(after));
            }
            for member in changed.iter().filter(|_| !import.dry_run) {
                members::put(db, member)?;
                audit::record(db, actor, "set member", &serde_json::to_string(member)?)?;
            }
            Ok((added, changed))
        })?;
        if !roster.ignored_columns.is_empty() {
            reply(Reply::Note(format!(
                "note: {name}: these columns were not read: {}",
                roster.ignored_columns.join(", ")
            )))?;
        }
        if !unlisted.is_empty() {
            reply(Reply::Note(format!(
                "note: {name}: these PIs are not members: {}",
                Vec::from_iter(unlisted).join(", ")
            )))?;
        }
        if import.dry_run {
            reply(Reply::Table(table(changed.iter())))?;
        }
        let (counts, outcome) = (
            [added, changed.len() - added, roster.members.len() - changed.len()],
            if import.dry_run { " Nothing was saved." } else { "" },
        );
        reply(Reply::Note(format!(
            "{name}: {} added, {} changed, {} as before.{outcome}",
            counts[0], counts[1], counts[2]
        )))
    }

    pub(super) fn fees(&self, db: &Connection, year: i32, prorate: Option<Proration>, reply: Sink<'_>) -> Result<()> {
        let settings =
            Fees { prorate: prorate.unwrap_or(self.site.settings.fees.prorate), ..self.site.settings.fees.clone() };
        let members = members::all(db)?;
        reply(Reply::Table(fees::table(members.values(), year, &settings)?))?;
        let unpriced: Vec<&str> = members
            .values()
            .filter(|member| member.terms.iter().all(|term| term.category.is_none()))
            .map(|member| member.username.as_str())
            .collect();
        match unpriced.as_slice() {
            _ if members.is_empty() => reply(Reply::Note(
                "note: there are no members; load a roster with `coreyear members import FILE`".to_owned(),
            )),
            [] => Ok(()),
            [first, ..] => reply(Reply::Note(format!(
                "note: members with no category have no fee: {} of them, such as {first}",
                unpriced.len()
            ))),
        }
    }
}

pub fn import_awards(db: &mut Connection, actor: Actor<'_>, cluster: &str, upload: &Upload) -> Result<String> {
    let awards = awards::read(upload)?;
    db::write(db, |db| {
        for award in &awards {
            awards::put(db, cluster, award)?;
            audit::record(db, actor, "set award", &format!("{cluster}: {award:?}"))?;
        }
        Ok(format!("{}, for {cluster}: {} awards", upload.name, awards.len()))
    })
}

/// An award to `rrg-a` also covers `rrg-a_cpu` and `rrg-a_gpu`.
pub fn list_awards(snapshot: &Snapshot, db: &Connection, cluster: &Cluster) -> Result<Table> {
    let query = totals::Query { by: vec![Key::Account, Key::AwardYear], ..Default::default() };
    let used = totals::by_keys(snapshot, std::slice::from_ref(cluster), &Default::default(), &query)?;
    let mut table = Table::new([
        "account",
        "year",
        "core_years",
        "used_core_years",
        "used_core_equivalent_years",
        "rgu_years",
        "used_rgu_years",
    ]);
    for award in awards::all(db, &cluster.name)? {
        let mut sum = totals::Totals::default();
        let accounts =
            ["", "_cpu", "_gpu"].map(|suffix| vec![format!("{}{suffix}", award.account), award.year.to_string()]);
        accounts
            .iter()
            .filter_map(|key| used.get(key))
            .for_each(|totals| crate::model::Summary::absorb(&mut sum, totals.clone()));
        let [cores, equivalents, rgu] = [sum.cores, sum.core_equivalents, sum.rgu()]
            .map(|amount| in_years(amount.or((sum.jobs == 0).then_some(0.0))));
        table.rows.push(row![
            award.account,
            i64::from(award.year),
            award.core_years,
            cores,
            equivalents,
            award.rgu_years,
            rgu
        ]);
    }
    Ok(table)
}
