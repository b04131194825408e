//! The store as it was at one moment, for as long as the reader needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parquet::basic::Compression;

use super::catalogue::{self, LIVE, Part};
use super::lease::Lease;
use super::part::{PartBuilder, Rows, Side};
use super::reconcile::{Purpose, Reconciler};
use super::rewrite::{Removal, stored_frames};
use super::{recent, spool};
use crate::db::Connection;
use crate::model::{Field, FieldSet, Period, Record, Result};
use crate::site::{Scope, Site};

pub struct Snapshot {
    pub(super) site: Site,
    pub(super) scope: Scope,
    slices: Vec<Slice>,
    _lease: Lease,
}

#[derive(Clone)]
enum Files {
    Disk(PathBuf),
    Memory([bytes::Bytes; 2]),
}

/// One part as a snapshot sees it. Recent rows form a slice of their own, and hide their job numbers in the others.
#[derive(Clone)]
pub struct Slice {
    pub part: Part,
    files: Files,
    hidden: Arc<[i64]>,
    scope: Scope,
}

impl Snapshot {
    pub fn open(site: &Site, db: &Connection, scope: Scope) -> Result<Self> {
        let lease = Lease::take(site)?;
        let reading = db.unchecked_transaction()?;
        lease.release_before(catalogue::generation(&reading)?)?;
        let parts = catalogue::parts(&reading, LIVE)?;
        let mut waiting: BTreeMap<String, Vec<u8>> = BTreeMap::new();
        recent::each(&reading, |row| {
            spool::push_frame(waiting.entry(row.text(Field::Cluster).unwrap_or_default().to_owned()).or_default(), row);
            Ok(())
        })?;
        drop(reading);

        let on_disk = |part| Slice {
            part,
            files: Files::Disk(site.directory.clone()),
            hidden: Arc::default(),
            scope: scope.clone(),
        };
        let mut slices: Vec<Slice> = parts.into_iter().map(on_disk).collect();
        for (cluster, frames) in &waiting {
            let mut rows: Vec<_> = spool::frames(frames, false).collect();
            let numbers: BTreeSet<i64> = rows.iter().map(|row| row.key.number).collect();
            let mut stored = Vec::new();
            for slice in slices.iter_mut().filter(|slice| slice.part.cluster == *cluster) {
                slice.hidden = numbers.range(slice.part.numbers.first..=slice.part.numbers.last).copied().collect();
                if !slice.hidden.is_empty() {
                    stored.extend(stored_frames(site, &slice.part, |number| numbers.contains(&number))?);
                }
            }
            rows.extend(spool::frames(&stored, true));
            rows.sort_by_key(|row| row.key);
            let (mut reconciler, mut builder) =
                (Reconciler::new(Purpose::Flush, Removal::NONE.rows), PartBuilder::new(cluster, rows.len()));
            rows.chunk_by(|a, b| a.key.number == b.key.number)
                .for_each(|family| reconciler.family(family, &mut builder));
            let (part, files) = builder.encode(Compression::UNCOMPRESSED)?;
            slices.push(Slice {
                part,
                files: Files::Memory(files.map(Into::into)),
                hidden: Arc::default(),
                scope: scope.clone(),
            });
        }
        Ok(Self { site: site.clone(), scope, slices, _lease: lease })
    }

    pub fn settings(&self) -> &crate::site::Settings {
        &self.site.settings
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn zone(&self) -> crate::model::Zone {
        self.site.settings.timezone
    }

    pub fn all(&self) -> &[Slice] {
        &self.slices
    }

    /// The cluster's slices that may have jobs in the period.
    pub fn slices(&self, cluster: &str, period: Period) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.part.cluster == cluster && slice.part.may_touch(period)).collect()
    }
}

impl Slice {
    fn open(&self, side: Side) -> Result<Rows> {
        Rows::new(match &self.files {
            Files::Disk(site) => self.part.read(site, side)?.into(),
            Files::Memory(files) => files[side as usize].clone(),
        })
    }

    /// Whether it is exactly its files, so that sums over it can be kept.
    pub(super) fn is_whole(&self) -> bool {
        matches!(self.files, Files::Disk(_)) && self.hidden.is_empty() && self.scope.is_everything()
    }

    /// Visits each job in the snapshot's scope with its position. Returns the file, for reading more of those rows.
    pub fn each_job(&self, fields: FieldSet, visit: impl FnMut(usize, &mut Record)) -> Result<Rows> {
        self.each_job_with(&[], fields, visit)
    }

    /// The same, but it may leave out any job that has none of the words in one of these fields, whatever the case.
    pub(super) fn each_job_with(
        &self,
        wanted: &[(Field, &[String])],
        fields: FieldSet,
        mut visit: impl FnMut(usize, &mut Record),
    ) -> Result<Rows> {
        let (rows, mut shown) = self.shown(Side::Jobs)?;
        let mut keep_only = |ranges: Vec<_>| {
            shown = Some(shown.as_ref().map(|shown| Rows::common(shown, &ranges)).unwrap_or(ranges));
        };
        if !self.scope.is_everything() {
            let names = self.scope.fields().only(FieldSet::TEXT);
            keep_only(rows.with_text(names, |field, name| self.scope.may_cover(field, name))?);
        }
        for (field, words) in wanted {
            let is_wanted = |_, text: &str| words.iter().any(|word| word.eq_ignore_ascii_case(text));
            keep_only(rows.with_text(FieldSet::of(&[*field]), is_wanted)?);
        }
        if shown.as_ref().is_some_and(Vec::is_empty) {
            return Ok(rows);
        }
        rows.each(fields.with(self.scope.fields()), shown.as_deref(), |position, job| {
            if self.scope.covers(job) {
                visit(position, job);
            }
        })?;
        Ok(rows)
    }

    /// The steps file, for the rows that a job's `FirstStep` and `StepCount` name.
    pub fn steps(&self) -> Result<Rows> {
        self.open(Side::Steps)
    }

    /// A file, and unless they all are, which of its rows are current.
    pub(super) fn shown(&self, side: Side) -> Result<(Rows, Option<Vec<Range<usize>>>)> {
        let rows = self.open(side)?;
        let shown = (!self.hidden.is_empty())
            .then(|| rows.numbered(|number| self.hidden.binary_search(&number).is_err()))
            .transpose()?;
        Ok((rows, shown))
    }
}
