//! The account tree and the qualities of service. Associations are dated, so a past instant has the shares of its day.

use std::collections::{BTreeMap, HashMap, HashSet};

use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::db::{self, Connection};
use crate::model::{Error, Result, Timestamp};

pub const ROOT: &str = "root";

/// sacctmgr's options by lower-case name, such as `grptresmins` or `defaultaccount`, with values as it prints them.
pub type Options = BTreeMap<String, String>;

/// An account, or with `user` set, a user's place in one.
#[derive(Clone, Debug, Default, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "it gives the same answers as the derived one")]
pub struct AssociationKey {
    pub account: String,
    pub user: String,
    pub partition: String,
}

impl PartialEq for AssociationKey {
    /// `memcmp` on an empty string's dangling pointer costs some CPUs a hundred times as much as on a real one.
    fn eq(&self, other: &Self) -> bool {
        let same = |a: &String, b: &String| a.len() == b.len() && (a.is_empty() || a == b);
        same(&self.user, &other.user) && same(&self.account, &other.account) && same(&self.partition, &other.partition)
    }
}

impl AssociationKey {
    pub fn new(account: &str, user: &str) -> Self {
        Self { account: account.to_owned(), user: user.to_owned(), partition: String::new() }
    }

    pub fn is_user(&self) -> bool {
        !self.user.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Association {
    pub key: AssociationKey,
    /// The account above: a user's own account, and empty for the root.
    pub parent: String,
    /// `None` is Slurm's `parent`.
    pub shares: Option<u32>,
    pub options: Options,
}

impl Association {
    /// With one share, under the root or the user's account.
    pub fn plain(key: AssociationKey) -> Self {
        let parent = match key.account.as_str() {
            account if key.is_user() => account,
            ROOT => "",
            _ => ROOT,
        };
        Self { parent: parent.to_owned(), key, shares: Some(1), options: Options::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Qos {
    pub name: String,
    pub options: Options,
}

impl Qos {
    pub fn usage_factor(&self) -> f64 {
        self.options.get("usagefactor").and_then(|factor| factor.parse().ok()).unwrap_or(1.0)
    }
}

/// A cluster's associations at one instant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accounts {
    pub associations: Vec<Association>,
    /// Whether this is Slurm's whole tree. If not, whoever has jobs is taken to have one share.
    pub complete: bool,
    pub targets: super::tree::Targets,
    pub bars: super::tree::Bars,
}

/// An account's name without the `_cpu` or `_gpu` under which Slurm tracks it.
pub fn bare_name(account: &str) -> &str {
    account.strip_suffix("_cpu").or(account.strip_suffix("_gpu")).unwrap_or(account)
}

fn options(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<Options> {
    let text = row.get_ref(column)?.as_str()?;
    serde_json::from_str(text).map_err(|error| rusqlite::types::FromSqlError::Other(error.into()).into())
}

pub fn at(db: &Connection, cluster: &str, instant: Timestamp) -> Result<Accounts> {
    let sql = "SELECT account, user, partition, parent, shares, options FROM associations
               WHERE cluster = ?1 AND valid_from <= ?2 AND ?2 < valid_to";
    let associations = db::rows(db, sql, params![cluster, instant], |row| {
        let key = AssociationKey { account: row.get(0)?, user: row.get(1)?, partition: row.get(2)? };
        Ok(Association { key, parent: row.get(3)?, shares: row.get(4)?, options: options(row, 5)? })
    })?;
    let complete = db.prepare("SELECT 1 FROM complete_trees WHERE cluster = ?")?.exists([cluster])?;
    Ok(Accounts { associations, complete, ..Accounts::default() })
}

/// The latest form of every association that there has ever been, for reports on the past.
pub fn ever(db: &Connection, cluster: &str) -> Result<Vec<Association>> {
    let sql =
        "SELECT account, user, partition, parent, max(valid_from) FROM associations WHERE cluster = ? GROUP BY 1, 2, 3";
    db::rows(db, sql, [cluster], |row| {
        let key = AssociationKey { account: row.get(0)?, user: row.get(1)?, partition: row.get(2)? };
        Ok(Association { key, parent: row.get(3)?, shares: Some(1), options: Options::new() })
    })
}

/// Makes the association what it is from `from` on, or with `None`, ends it then.
pub fn put(
    db: &Connection,
    cluster: &str,
    key: &AssociationKey,
    association: Option<&Association>,
    from: Timestamp,
) -> Result<()> {
    const WHICH: &str = "cluster = ?1 AND account = ?2 AND user = ?3 AND partition = ?4";
    let which = params![cluster, key.account, key.user, key.partition, from];
    db.prepare_cached(&format!("DELETE FROM associations WHERE {WHICH} AND valid_from >= ?5"))?.execute(which)?;
    db.prepare_cached(&format!("UPDATE associations SET valid_to = ?5 WHERE {WHICH} AND valid_to > ?5"))?
        .execute(which)?;
    if let Some(Association { parent, shares, options, .. }) = association {
        let row = params![
            cluster,
            key.account,
            key.user,
            key.partition,
            from,
            Timestamp::MAX,
            parent,
            shares,
            serde_json::to_string(options)?
        ];
        db.prepare_cached("INSERT INTO associations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}

/// Refuses a tree in which some account does not lead to the root.
pub fn check_tree(associations: &[Association]) -> Result<()> {
    let mut below: HashMap<&str, Vec<&str>> = HashMap::new();
    for account in
        associations.iter().filter(|association| !association.key.is_user() && association.key.account != ROOT)
    {
        below.entry(&account.parent).or_default().push(&account.key.account);
    }
    let (mut reached, mut next) = (HashSet::new(), vec![ROOT]);
    while let Some(account) = next.pop() {
        reached.insert(account);
        next.extend(below.remove(account).unwrap_or_default());
    }
    match associations.iter().find(|association| !reached.contains(association.key.account.as_str())) {
        Some(lost) => {
            let problem = format!("account {:?} does not lead to the root through {:?}", lost.key.account, lost.parent);
            Err(Error::input(problem, "add the missing account, and see that no account is below itself"))
        }
        None => Ok(()),
    }
}

#[derive(Debug, Default)]
pub struct Changes {
    pub added: usize,
    pub changed: usize,
    pub ended: usize,
}

/// Makes the tree equal to Slurm's from `from` on. The first tree is taken to have always been so.
pub fn replace_tree(db: &Connection, cluster: &str, tree: &[Association], from: Timestamp) -> Result<Changes> {
    check_tree(tree)?;
    let before = at(db, cluster, from)?;
    let from = if ever(db, cluster)?.is_empty() { Timestamp::EPOCH } else { from };
    let mut old: HashMap<_, _> =
        before.associations.iter().map(|association| (&association.key, association)).collect();
    let mut changes = Changes::default();
    for association in tree {
        match old.remove(&association.key) {
            Some(same) if same == association => continue,
            Some(_) => changes.changed += 1,
            None => changes.added += 1,
        }
        put(db, cluster, &association.key, Some(association), from)?;
    }
    changes.ended = old.len();
    old.into_keys().try_for_each(|key| put(db, cluster, key, None, from))?;
    db.execute("INSERT OR IGNORE INTO complete_trees VALUES (?)", [cluster])?;
    Ok(changes)
}

pub fn qos(db: &Connection, cluster: &str) -> Result<Vec<Qos>> {
    db::rows(db, "SELECT name, options FROM qos WHERE cluster = ? ORDER BY name", [cluster], |row| {
        Ok(Qos { name: row.get(0)?, options: options(row, 1)? })
    })
}

pub fn put_qos(db: &Connection, cluster: &str, qos: &Qos) -> Result<()> {
    db.execute(
        "INSERT OR REPLACE INTO qos VALUES (?, ?, ?)",
        params![cluster, qos.name, serde_json::to_string(&qos.options)?],
    )?;
    Ok(())
}
