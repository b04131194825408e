//! Sums over files that never change, kept by file and by the settings they depend on. Losing them costs only time.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::catalogue::Part;
use super::snapshot::{Slice, Snapshot};
use crate::model::{Field, FieldSet, Phase, Record, Result, Summary};
use crate::site::Site;
use crate::site::directory::{private_directory, replacement};

/// From this many files on, their total is kept as well, so that old history costs one read.
const TOTAL_FROM_FILES: usize = 8;

/// A sum over finished jobs, and the packed rows of the others, whose share depends on when it is asked for.
#[derive(Serialize, Deserialize)]
struct Partial<T> {
    finished: T,
    unfinished: Vec<Vec<u8>>,
}

impl<T: Summary> Summary for Partial<T> {
    fn absorb(&mut self, other: Self) {
        self.finished.absorb(other.finished);
        self.unfinished.extend(other.unfinished);
    }
}

/// A sum over jobs.
pub trait Fold: Sync {
    type Sum: Summary + Serialize + DeserializeOwned + Send;

    /// The fields that `add` reads.
    fn fields(&self) -> FieldSet;

    /// Everything but the part itself that the sum over a settled part depends on.
    fn inputs(&self) -> impl Serialize;

    /// Whether the part's finished jobs give the same sum whenever and for whatever period this is asked.
    fn is_settled(&self, part: &Part) -> bool;

    fn empty(&self) -> Self::Sum;

    fn add(&self, sum: &mut Self::Sum, job: &Record);
}

pub(super) fn parts_directory(site: &Site) -> PathBuf {
    site.directory.join("cache/parts")
}

/// A file is its value, then a checksum seeded by what the value is of. Anything else counts as absent.
fn load<T: DeserializeOwned>(path: &Path, subject: u64) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    let (value, checksum) = bytes.split_last_chunk()?;
    postcard::from_bytes(value).ok().filter(|_| xxh3_64_with_seed(value, subject) == u64::from_le_bytes(*checksum))
}

fn save<T: Serialize>(path: &Path, subject: u64, value: &T) -> Option<()> {
    let mut bytes = postcard::to_stdvec(value).ok()?;
    bytes.extend(xxh3_64_with_seed(&bytes, subject).to_le_bytes());
    private_directory(path.parent()?).ok()?;
    replacement(path, &bytes).ok()?.persist(path).ok().map(drop)
}

fn kept<T: Serialize + DeserializeOwned>(
    path: &Path,
    subject: u64,
    compute: impl FnOnce() -> Result<Option<T>>,
) -> Result<Option<T>> {
    if let Some(value) = load(path, subject) {
        return Ok(Some(value));
    }
    let value = compute()?;
    value.as_ref().and_then(|value| save(path, subject, value));
    Ok(value)
}

/// In order, so that floating-point sums do not depend on which thread finished first.
fn total<T: Summary + Send>(slices: &[&Slice], of: impl Fn(&Slice) -> Result<Option<T>> + Sync) -> Result<Option<T>> {
    let mut sum = None;
    for batch in slices.chunks(64) {
        let values: Vec<Option<T>> = if let [only] = batch {
            vec![of(only)?]
        } else {
            batch.par_iter().map(|slice| of(slice)).collect::<Result<_>>()?
        };
        sum = values.into_iter().fold(sum, add);
    }
    Ok(sum)
}

fn add<T: Summary>(sum: Option<T>, value: Option<T>) -> Option<T> {
    sum.into_iter().chain(value).reduce(|mut sum, value| {
        sum.absorb(value);
        sum
    })
}

impl Snapshot {
    pub fn fold<F: Fold>(&self, slices: &[&Slice], fold: &F) -> Result<F::Sum> {
        let fields = fold.fields().with(FieldSet::of(&[Field::State, Field::Start, Field::End]));
        let key = xxh3_64(&serde_json::to_vec(&(
            env!("CARGO_PKG_VERSION"),
            Field::ALL.len(),
            std::any::type_name::<F>(),
            fold.inputs(),
        ))?);
        let keeps = |slice: &Slice| slice.is_whole() && fold.is_settled(&slice.part);
        let compute = |slice: &Slice| {
            let mut partial = Partial { finished: fold.empty(), unfinished: Vec::new() };
            let any_unfinished = slice.part.unfinished > 0;
            slice.each_job(if any_unfinished { fields } else { fold.fields() }, |_, job| {
                if any_unfinished && matches!(job.phase(), Phase::Pending | Phase::Running) {
                    let mut row = Vec::new();
                    job.pack(&mut row);
                    partial.unfinished.push(row);
                } else {
                    fold.add(&mut partial.finished, job);
                }
            })?;
            Ok(partial)
        };
        let directory = parts_directory(&self.site);
        let of_slice = |slice: &Slice| {
            let computed = || compute(slice).map(Some);
            if keeps(slice) {
                kept(&directory.join(format!("{}.{key:x}", slice.part.name)), key, computed)
            } else {
                computed()
            }
        };
        // The newest part changes with every load, so it stays out of the total.
        let (mut old, mut rest): (Vec<&Slice>, Vec<&Slice>) = slices.iter().partition(|slice| keeps(slice));
        rest.extend(old.pop());
        let old_total = if old.len() >= TOTAL_FROM_FILES {
            let names: String = old.iter().map(|slice| slice.part.name.as_str()).collect();
            // Questions about the past and the present take turns, and would otherwise keep replacing each other's total.
            let newest = self.all().iter().rfind(|slice| slice.part.cluster == old[0].part.cluster);
            let tense =
                if newest.map(|slice| &slice.part) == slices.last().map(|slice| &slice.part) { "" } else { ".past" };
            kept(&self.site.directory.join(format!("cache/{key:x}{tense}")), xxh3_64(names.as_bytes()), || {
                total(&old, of_slice)
            })?
        } else {
            total(&old, of_slice)?
        };
        let Some(Partial { mut finished, unfinished }) = add(old_total, total(&rest, of_slice)?) else {
            return Ok(fold.empty());
        };
        let mut job = Record::default();
        for row in unfinished {
            job.unpack(&row);
            fold.add(&mut finished, &job);
        }
        Ok(finished)
    }
}
