//! Rows known only by JobIDRaw are filed under that number, until another row shows whose task or component they are.

use std::collections::{HashMap, HashSet};

use super::catalogue::Part;
use super::part::{Rows, Side};
use super::spool::Spool;
use crate::model::{Field, FieldSet, JobId, Member, Record, Result};
use crate::site::Site;

const TIMES: FieldSet = FieldSet::of(&[Field::Submit, Field::Start, Field::End]);

/// The member that a raw id stood for, and when. Ids are reused, so the time matters.
struct Alias {
    id: JobId,
    first: Option<i64>,
    last: Option<i64>,
}

#[derive(Default)]
pub struct Aliases {
    by_raw_id: HashMap<(String, i64), Vec<Alias>>,
    /// The parts that hold rows to move.
    pub holders: HashSet<String>,
}

impl Aliases {
    /// Looks only at pairs of parts of which one is `fresh`, and puts the rows to move into `moved` under their new ids.
    pub fn find(site: &Site, parts: &[Part], fresh: &HashSet<String>, moved: &Spool) -> Result<Self> {
        let pair = |holder: &Part, other: &Part| {
            holder.cluster == other.cluster
                && holder.numbers.meets(other.raw_ids)
                && (fresh.contains(&holder.name) || fresh.contains(&other.name))
        };
        let knows_ids = |part: &&Part| part.raw_only < part.jobs + part.steps;
        let holders: Vec<&Part> = parts
            .iter()
            .filter(|holder| holder.raw_only > 0 && parts.iter().filter(knows_ids).any(|other| pair(holder, other)))
            .collect();
        let open = |part: &Part, side| Rows::new(part.read(&site.directory, side)?.into());
        let mut aliases = Self::default();
        for part in parts.iter().filter(knows_ids).filter(|other| holders.iter().any(|holder| pair(holder, other))) {
            open(part, Side::Jobs)?.each(
                Record::ID.with(TIMES).with(FieldSet::of(&[Field::RawId])),
                None,
                |_, job| {
                    if let (Some(raw), Member::Task(_) | Member::Component(_) | Member::Tasks(_)) =
                        (job.number(Field::RawId), job.member())
                    {
                        let alias = Alias {
                            id: job.job_id(),
                            first: job.number(Field::Submit).or(job.number(Field::Start)),
                            last: job.number(Field::End),
                        };
                        aliases.by_raw_id.entry((part.cluster.clone(), raw)).or_default().push(alias);
                    }
                },
            )?;
        }
        if aliases.by_raw_id.is_empty() {
            return Ok(aliases);
        }
        let mut writer = moved.writer();
        let mut pushed = Ok(());
        for holder in holders {
            for side in Side::BOTH {
                open(holder, side)?.each(FieldSet::ALL.without(FieldSet::DERIVED), None, |_, row| {
                    if let Some(id) = aliases.id_of(row).cloned()
                        && pushed.is_ok()
                    {
                        aliases.holders.insert(holder.name.clone());
                        row.set_job_id(&id);
                        pushed = writer.push(row);
                    }
                })?;
            }
        }
        pushed.and(writer.finish()).map(|()| aliases)
    }

    pub fn id_of(&self, row: &Record) -> Option<&JobId> {
        if row.has(Field::IdKnown) {
            return None;
        }
        let candidates = self.by_raw_id.get(&(row.text(Field::Cluster)?.to_owned(), row.job_number().0))?;
        let time = row.number(Field::Start).or(row.number(Field::End)).or(row.number(Field::Submit));
        // Another run of a requeued task lies outside the known one, but far nearer than a reuse of the id.
        const SLACK_SECONDS: i64 = 14 * 86_400;
        let near = |alias: &&Alias| {
            time.is_none_or(|time| {
                alias.first.is_none_or(|first| first - SLACK_SECONDS <= time)
                    && alias.last.is_none_or(|last| time <= last + SLACK_SECONDS)
            })
        };
        // The last task of an array takes over the raw id of its waiting range.
        let fits =
            |alias: &&Alias| !matches!(alias.id.member, Member::Tasks(_)) || !row.is_step() && !row.has(Field::Start);
        candidates.iter().filter(fits).find(near).map(|alias| &alias.id)
    }
}
