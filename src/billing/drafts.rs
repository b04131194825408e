//! Makes drafts of the difference between what is owed and what has been issued.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rusqlite::params;

use super::Month;
use super::charges::{Charge, Sources};
use super::invoices::{self, Invoice, Line, tax_on};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::model::{Money, Result};
use crate::site::people::UNASSIGNED;

/// A draft's place: the PI, the month, and for a credit note, the invoice that it corrects.
type Place = (String, Month, Option<i64>);

/// What one issued invoice still carries of a charge, after its credit notes.
struct Billed {
    invoice: i64,
    pi: String,
    description: String,
    amount: Money,
}

fn billed(db: &Connection) -> Result<HashMap<String, Vec<Billed>>> {
    let sql = "SELECT charge, coalesce(corrects, id), pi, min(description), sum(amount)
               FROM invoice_lines JOIN invoices ON invoice = id
               WHERE number IS NOT NULL GROUP BY 1, 2 HAVING sum(amount) > 0 ORDER BY 2 DESC";
    let mut billed = HashMap::<_, Vec<_>>::new();
    let rows = db::rows(db, sql, [], |row| {
        Ok((
            row.get(0)?,
            Billed { invoice: row.get(1)?, pi: row.get(2)?, description: row.get(3)?, amount: row.get(4)? },
        ))
    })?;
    rows.into_iter().for_each(|(charge, part)| billed.entry(charge).or_default().push(part));
    Ok(billed)
}

/// For each charge, what is owed less what has been issued.
pub struct Unbilled(HashMap<String, Money>);

impl Unbilled {
    pub fn now(sources: &Sources<'_>) -> Result<Self> {
        let charges = latest_month(sources.db)?.map(|month| sources.charges(month)).transpose()?.unwrap_or_default();
        let mut left: HashMap<String, Money> = charges.into_iter().map(|charge| (charge.key, charge.amount)).collect();
        for (charge, parts) in billed(sources.db)? {
            let owed = left.entry(charge).or_default();
            *owed = *owed - parts.iter().map(|part| part.amount).sum();
        }
        Ok(Self(left))
    }

    /// Counts the lines as issued, unless one bills or credits more than it should. What falls short is billed later.
    pub fn take(&mut self, lines: &[Line]) -> bool {
        let left = |line: &Line| self.0.get(&line.charge).copied().unwrap_or_default();
        let fits =
            lines.iter().all(|line| (left(line).min(Money::ZERO)..=left(line).max(Money::ZERO)).contains(&line.amount));
        for line in lines.iter().filter(|_| fits) {
            self.0.entry(line.charge.clone()).and_modify(|left| *left = *left - line.amount);
        }
        fits
    }
}

fn latest_month(db: &Connection) -> Result<Option<Month>> {
    let latest: Option<String> = db.query_row("SELECT max(month) FROM invoices", [], |row| row.get(0))?;
    Ok(latest.and_then(|month| month.parse().ok()))
}

/// Drafts that nobody has issued, with their lines.
fn open_drafts(db: &Connection) -> Result<BTreeMap<Place, (Invoice, Vec<Line>)>> {
    let with_lines = |draft: Invoice| {
        Ok(((draft.pi.clone(), draft.month, draft.corrects), draft.lines(db).map(|lines| (draft, lines))?))
    };
    invoices::select(db, "number IS NULL", [])?.into_iter().map(with_lines).collect()
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The ids of the drafts that are new or have changed.
    pub changed: Vec<i64>,
    /// Charges that nobody can be billed for.
    pub unassigned: Vec<Charge>,
}

/// Drafts each of `months`, and brings every open draft up to date. A charge goes on the PI's first draft that is not
/// before its own month, and what is no longer owed goes on a credit note. A draft that changes needs approving again.
pub fn refresh(sources: &Sources<'_>, actor: Actor<'_>, months: &BTreeSet<Month>) -> Result<Outcome> {
    let (db, this_month) = (sources.db, Month::of(sources.settings.timezone.date(actor.now)));
    let (open, mut billed) = (open_drafts(db)?, billed(db)?);
    let Some(through) = months.last().copied().max(latest_month(db)?) else {
        return Ok(Outcome::default());
    };
    let mut open_months = HashMap::<&str, Vec<Month>>::new();
    open.keys()
        .filter(|place| place.2.is_none())
        .for_each(|(pi, month, _)| open_months.entry(pi).or_default().push(*month));

    let (mut wanted, mut outcome) = (BTreeMap::<Place, Vec<Line>>::new(), Outcome::default());
    let credit_month =
        |invoice: i64| open.keys().find(|place| place.2 == Some(invoice)).map_or(this_month, |place| place.1);
    let credit =
        |wanted: &mut BTreeMap<Place, Vec<Line>>, charge: &str, basis: &str, parts: Vec<Billed>, mut excess: Money| {
            for Billed { invoice, pi, description, amount } in parts {
                let amount = amount.min(excess);
                excess = excess - amount;
                let line = Line {
                    charge: charge.to_owned(),
                    description,
                    basis: basis.to_owned(),
                    amount: Money::ZERO - amount,
                    query: None,
                };
                if amount > Money::ZERO {
                    wanted.entry((pi, credit_month(invoice), Some(invoice))).or_default().push(line);
                }
            }
        };
    for charge in sources.charges(through)? {
        let parts = billed.remove(&charge.key).unwrap_or_default();
        let already: Money = parts.iter().map(|part| part.amount).sum();
        if charge.amount < already {
            credit(
                &mut wanted,
                &charge.key,
                &format!("Now {}: {}; {already} was billed", charge.amount, charge.basis),
                parts,
                already - charge.amount,
            );
        } else if charge.amount > already && charge.pi == UNASSIGNED {
            outcome.unassigned.push(charge);
        } else if charge.amount > already {
            let own = open_months.get(charge.pi.as_str()).into_iter().flatten().find(|month| **month >= charge.month);
            let Some(month) = own.into_iter().chain(months.range(charge.month..).next()).min() else { continue };
            let basis =
                if parts.is_empty() { charge.basis } else { format!("{}; {already} was billed before", charge.basis) };
            let line = Line {
                charge: charge.key,
                description: charge.description,
                basis,
                amount: charge.amount - already,
                query: None,
            };
            wanted.entry((charge.pi, *month, None)).or_default().push(line);
        }
    }
    for (charge, parts) in billed.into_iter().collect::<BTreeMap<_, _>>() {
        let all = parts.iter().map(|part| part.amount).sum();
        credit(&mut wanted, &charge, "No longer owed", parts, all);
    }

    outcome.changed = replace(sources, actor, open, wanted)?;
    Ok(outcome)
}

/// Makes the open drafts those that are wanted, and gives the ids of the new and the changed.
fn replace(
    sources: &Sources<'_>,
    actor: Actor<'_>,
    mut open: BTreeMap<Place, (Invoice, Vec<Line>)>,
    wanted: BTreeMap<Place, Vec<Line>>,
) -> Result<Vec<i64>> {
    let (db, mut changed) = (sources.db, Vec::new());
    for (place, mut lines) in wanted {
        let before = open.remove(&place);
        for line in &mut lines {
            let same = |old: &&Line| (&old.charge, old.amount) == (&line.charge, line.amount);
            line.query = before.iter().flat_map(|(_, old)| old).find(same).and_then(|old| old.query.clone());
        }
        if before.as_ref().is_none_or(|(_, old)| *old != lines) {
            changed.push(save(sources, actor, &place, before.map(|(draft, _)| draft.id), &lines)?);
        }
    }
    for (draft, _) in open.into_values() {
        db.execute("DELETE FROM invoices WHERE id = ?", [draft.id])?;
        audit::record(db, actor, "withdraw draft", &format!("{} for {}: nothing is owed", draft.name(), draft.pi))?;
    }
    Ok(changed)
}

fn save(
    sources: &Sources<'_>,
    actor: Actor<'_>,
    (pi, month, corrects): &Place,
    id: Option<i64>,
    lines: &[Line],
) -> Result<i64> {
    let db = sources.db;
    let corrected = invoices::corrected(db, *corrects)?.and_then(|invoice| invoice.letterhead);
    let subtotal: Money = lines.iter().map(|line| line.amount).sum();
    let tax =
        tax_on(subtotal, corrected.map_or(sources.settings.billing.tax_percent, |letterhead| letterhead.tax_percent));
    let sql = "INSERT INTO invoices (id, pi, month, corrects, drafted, subtotal, tax)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
               ON CONFLICT (id) DO UPDATE SET drafted = ?5, approval = NULL, subtotal = ?6, tax = ?7";
    db.prepare_cached(sql)?.execute(params![id, pi, month.to_string(), corrects, actor.now, subtotal, tax])?;
    id.map(|id| db.execute("DELETE FROM invoice_lines WHERE invoice = ?", [id])).transpose()?;
    let id = id.unwrap_or_else(|| db.last_insert_rowid());
    let mut insert = db.prepare_cached("INSERT INTO invoice_lines VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    for (position, line) in (1_i64..).zip(lines) {
        insert.execute(params![id, position, line.charge, line.description, line.basis, line.amount, line.query])?;
    }
    audit::record(db, actor, "draft", &format!("DRAFT-{id} for {pi}, {month}: {subtotal}")).map(|()| id)
}

/// Takes an amount off a line's charge for good. [`refresh`] then lowers the draft, or drafts a credit note.
pub fn write_off(db: &Connection, actor: Actor<'_>, line: &Line, amount: Money, reason: &str) -> Result<()> {
    db.execute("INSERT INTO write_offs VALUES (?, ?, ?, ?)", params![line.charge, amount, actor.user, reason])?;
    audit::record(db, actor, "write off", &format!("{amount} of {}: {reason}", line.description))
}

/// What an invoice still carries of a line, after credit notes, issued or not.
pub fn left_of(db: &Connection, invoice: &Invoice, line: &Line) -> Result<Money> {
    let sql = "SELECT coalesce(sum(amount), 0) FROM invoice_lines JOIN invoices ON invoice = id
               WHERE corrects = ? AND charge = ?";
    Ok(line.amount + db.query_row(sql, params![invoice.id, line.charge], |row| row.get(0))?)
}
