//! The levers that we pull in Slurm, and the log of each pull with the value that it replaced.

use std::collections::{BTreeMap, HashMap};

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{NO_REASON, Slurm, text_of};
use crate::db::{self, Connection};
use crate::model::{Error, Result, Seconds, Table, Timestamp, Zone};
use crate::row;

const IDS_AT_ONCE: usize = 100;
/// The log of the levers that are pulled all day is kept for this long after they have ceased to hold.
const KEPT_FOR: Seconds = Seconds(30 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lever {
    /// Of a job: the time before which it may not start, in seconds since 1970. These are sent first, so that the room
    /// that a requeue makes goes to the jobs that it was made for.
    StartTime,
    Requeue,
    Cancel,
    SiteFactor,
    /// Of an account.
    Shares,
    /// Of `ACCOUNT/USER`: `yes` or `no`.
    Association,
    /// Of `ACCOUNT/USER`; -1 is no limit.
    MaxSubmitJobs,
}

impl Lever {
    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
    }

    pub fn is_on_job(self) -> bool {
        self <= Self::SiteFactor
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub lever: Lever,
    pub target: String,
    pub old: String,
    pub new: String,
    pub why: String,
    /// It puts back what was there before we first changed it.
    pub is_undoing: bool,
}

impl Change {
    pub fn new(
        lever: Lever,
        target: impl ToString,
        old: impl ToString,
        new: impl ToString,
        why: impl Into<String>,
    ) -> Self {
        Self {
            lever,
            target: target.to_string(),
            old: old.to_string(),
            new: new.to_string(),
            why: why.into(),
            is_undoing: false,
        }
    }

    pub fn undoing(self) -> Self {
        Self { is_undoing: true, ..self }
    }
}

/// A lever that we have pulled and not put back.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub original: String,
    /// What we last sent, and what it had just before: either may be what Slurm has, if we were killed in between.
    pub ours: [String; 2],
}

pub type InForce = HashMap<(Lever, String), Held>;

pub fn in_force(db: &Connection) -> Result<InForce> {
    let (mut all, sql) =
        (InForce::new(), "SELECT lever, target, old, new FROM slurm_changes WHERE over IS NULL ORDER BY id");
    for (lever, target, old, new) in
        db::rows(db, sql, [], |row| Ok((row.get::<_, String>(0)?, row.get(1)?, row.get::<_, String>(2)?, row.get(3)?)))?
    {
        all.entry((serde_json::from_value(lever.into())?, target))
            .or_insert_with(|| Held { original: old.clone(), ..Held::default() })
            .ours = [new, old.clone()];
    }
    Ok(all)
}

/// Notes that a lever is no longer ours to put back.
pub fn let_go(db: &Connection, lever: Lever, target: &str, now: Timestamp) -> Result<()> {
    let sql = "UPDATE slurm_changes SET over = ? WHERE lever = ? AND target = ? AND over IS NULL";
    Ok(db.prepare_cached(sql)?.execute(params![now, lever.name(), target]).map(drop)?)
}

pub fn table<'a>(changes: impl IntoIterator<Item = &'a Change>, zone: Zone) -> Table {
    let row = |change: &Change| {
        let shown = |value: &str| {
            value
                .parse()
                .ok()
                .filter(|_| change.lever == Lever::StartTime)
                .map_or(value.to_owned(), |time| zone.format(Timestamp(time)))
        };
        row![change.lever.name(), change.target.as_str(), shown(&change.old), shown(&change.new), change.why.as_str()]
    };
    Table { rows: changes.into_iter().map(row).collect(), ..Table::new(["lever", "target", "old", "new", "why"]) }
}

pub fn log(db: &Connection, zone: Zone) -> Result<Table> {
    let rows = db::rows(
        db,
        "SELECT time, lever, target, old, new, why, over IS NULL FROM slurm_changes ORDER BY id",
        [],
        |entry| {
            let text = |column| entry.get::<_, String>(column);
            Ok(row![
                zone.format(entry.get(0)?),
                text(1)?,
                text(2)?,
                text(3)?,
                text(4)?,
                text(5)?,
                entry.get::<_, bool>(6)?
            ])
        },
    )?;
    Ok(Table { rows, ..Table::new(["time", "lever", "target", "old", "new", "why", "in_force"]) })
}

/// sacctmgr reads commas, equals signs and its own keywords in what it is given.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@".contains(c))
}

/// The line that says why a command failed, unless it only found nothing to change: a job may start or end at any
/// moment, and what is so already needs no change.
fn refusal(said: &str) -> Option<&str> {
    let harmless = [
        "Invalid job id",
        "already finished",
        "no longer pending",
        "is pending execution",
        "already complet",
        "Nothing modified",
        "Nothing new added",
        "Nothing deleted",
        "Already existing",
        "Request didn't affect anything",
        "Nothing added",
        "Make sure the accounts requested",
        "Data has not changed",
    ];
    let lines =
        Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Modified")));
    let mut troubles = lines.iter().filter(|line| !harmless.iter().any(|words| line.contains(words)));
    if lines.is_empty() { Some(NO_REASON) } else { troubles.next().copied() }
}

impl Slurm {
    /// The changes are alike but for their targets. Gives Slurm's refusal, if it refused.
    fn send(&self, cluster: &str, alike: &[&Change]) -> Result<Option<Error>> {
        let (Change { lever, target, new, .. }, ids) =
            (alike[0], alike.iter().map(|change| change.target.as_str()).collect::<Vec<_>>().join(","));
        let (account, user) = target.split_once('/').unwrap_or((target, ""));
        let place = [format!("name={user}"), format!("account={account}"), format!("cluster={cluster}")];
        let words = |line: &str, more: &[String]| {
            line.split(' ').map(str::to_owned).chain(more.iter().cloned()).collect::<Vec<_>>()
        };
        let (program, arguments) = match lever {
            Lever::StartTime => (
                "scontrol",
                words(
                    "update",
                    &[
                        format!("JobId={ids}"),
                        format!("StartTime={}", Zone::UTC.format(Timestamp(new.parse().unwrap_or(0)))),
                    ],
                ),
            ),
            Lever::SiteFactor => ("scontrol", words("update", &[format!("JobId={ids}"), format!("SiteFactor={new}")])),
            // Without `Incomplete`, a job that had just finished would run again.
            Lever::Requeue => ("scontrol", words("requeue Incomplete", &[ids])),
            Lever::Cancel => ("scancel", words("--state=RUNNING", &[ids])),
            Lever::Shares => (
                "sacctmgr",
                words(
                    "-i modify account where",
                    &[format!("name={account}"), place[2].clone(), "set".to_owned(), format!("fairshare={new}")],
                ),
            ),
            Lever::Association => {
                ("sacctmgr", words(if new == "yes" { "-i add user" } else { "-i delete user where" }, &place))
            }
            Lever::MaxSubmitJobs => (
                "sacctmgr",
                words(
                    "-i modify user where",
                    &[&place[..], &["set".to_owned(), format!("MaxSubmitJobs={new}")]].concat(),
                ),
            ),
        };
        let ran = self.attempt(program, &arguments)?;
        let said = format!("{}\n{}", ran.errors, text_of(&ran.output)?);
        Ok(refusal(&said).filter(|_| !ran.succeeded).map(|why| {
            Error::input(
                format!("{program} would not set the {} of {target}: {why}", lever.name()),
                "`coreyear slurm changes` lists what holds",
            )
        }))
    }

    /// Each is logged before it is sent, and stays in force until Slurm has taken its undoing. A refusal holds up no
    /// other change, but a command that hangs ends the round.
    pub fn apply(&self, db: &mut Connection, cluster: &str, changes: &[Change], now: Timestamp) -> Result<()> {
        let (mut groups, mut outcome) = (BTreeMap::<(Lever, &str, &str), Vec<&Change>>::new(), Ok(()));
        for change in changes {
            let is_batched =
                matches!(change.lever, Lever::StartTime | Lever::SiteFactor) && !change.target.contains('[');
            groups
                .entry((change.lever, &change.new, if is_batched { "" } else { &change.target }))
                .or_default()
                .push(change);
        }
        for alike in groups.values().flat_map(|group| group.chunks(IDS_AT_ONCE)) {
            let first = db::write(db, |db| {
                db.execute(
                    "DELETE FROM slurm_changes WHERE lever IN ('start-time', 'site-factor') AND over < ?",
                    [now - KEPT_FOR],
                )?;
                for Change { lever, target, old, new, why, .. } in alike {
                    let over = matches!(lever, Lever::Requeue | Lever::Cancel).then_some(now);
                    let sql = "INSERT INTO slurm_changes (time, lever, target, old, new, why, over) VALUES (?, ?, ?, ?, ?, ?, ?)";
                    db.prepare_cached(sql)?.execute(params![now, lever.name(), target, old, new, why, over])?;
                }
                Ok(db.last_insert_rowid() + 1 - alike.len() as i64)
            })?;
            match self.send(cluster, alike)? {
                None => db::write(db, |db| {
                    alike
                        .iter()
                        .filter(|change| change.is_undoing)
                        .try_for_each(|change| let_go(db, change.lever, &change.target, now))
                })?,
                Some(refusal) => {
                    // Of a batch, the others may have been taken.
                    if alike.len() == 1 {
                        db.execute("DELETE FROM slurm_changes WHERE id = ?", [first])?;
                    }
                    outcome = outcome.and(Err(refusal));
                }
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finding_nothing_to_change_is_no_refusal_in_any_version() {
        // From 20.11, 24.11 and 26.05.
        for said in [
            " Nothing modified\n",
            "sacctmgr: error: Request didn't affect anything\n Error with request: Data has not changed since time specified",
            " Modified user associations...\n  Nothing modified\n",
        ] {
            assert_eq!(refusal(said), None);
        }
        let denied = "Error with request: Access/permission denied";
        assert_eq!(refusal(&format!(" Modified account associations...\n {denied}\n")), Some(denied));
        assert_eq!(refusal("\n"), Some(NO_REASON));
    }
}
