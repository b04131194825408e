//! Requests about the roster.

use std::collections::BTreeSet;

use super::{App, Reply, Sink};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Error, Field, FieldSet, Result, Table};
use crate::row;
use crate::site::members::{self, Member};
use crate::site::roster;
use crate::site::sheet::{DateOrder, Upload};
use crate::store::Snapshot;

/// In the roster's own columns, so that it can be edited and loaded again.
fn table<'a>(members: impl Iterator<Item = &'a Member>) -> Table {
    let mut table = Table::new(roster::HEADINGS.iter().map(|names| names[0]).take_while(|name| *name != "first_name"));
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
                    share,
                    sponsor.and_then(|sponsor| sponsor.approved),
                    member.funding_code.as_deref(),
                    Some(Vec::from_iter(member.accounts.keys().cloned()).join(" "))
                        .filter(|accounts| !accounts.is_empty())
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
        let mut roster = roster::read(&import.upload, &settings.fees, import.date_order)?;
        let this_year =
            settings.timezone.date(settings.timezone.months_around(actor.now, 12, settings.fees.first_month).start);
        let (known, today) = (members::all(db)?, settings.timezone.date(actor.now));
        let mut kept_opening = Vec::new();
        for member in roster.members.iter_mut().filter(|_| !known.is_empty()) {
            let moved = members::spare_earlier_years(member, &known, this_year, today, import.must_exist.is_none());
            kept_opening.extend(moved.then(|| member.username.clone()));
        }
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
                self.put_member(db, member)?;
                audit::record(db, actor, "set member", &serde_json::to_string(member)?)?;
            }
            Ok((added, changed))
        })?;
        if !kept_opening.is_empty() {
            let whose = kept_opening.join(", ");
            reply(Reply::Note(format!(
                "note: {name}: opening dates in earlier years were kept, \
                 and `coreyear members set` changes them: {whose}"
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
        let summary = format!(
            "{added} added, {} changed, {} as before",
            changed.len() - added,
            roster.members.len() - changed.len()
        );
        import_notes(name, &roster.ignored_columns, &summary, import.dry_run, reply)
    }
}

pub fn import_notes(name: &str, ignored: &[String], summary: &str, dry_run: bool, reply: Sink<'_>) -> Result<()> {
    if !ignored.is_empty() {
        reply(Reply::Note(format!("note: {name}: these columns were not read: {}", ignored.join(", "))))?;
    }
    reply(Reply::Note(format!("{name}: {summary}.{}", if dry_run { " Nothing was saved." } else { "" })))
}
