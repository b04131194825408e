//! Whether mail worked: each person's waste before their latest digest, and in the jobs that they submitted after it.

use std::collections::BTreeMap;

use super::Desk;
use super::digests::{self, Digest, SENT};
use crate::efficiency::sums::Sums;
use crate::efficiency::survey::Survey;
use crate::model::{Field, Period, Record, Result, Summary, Table, Timestamp};
use crate::row;

impl Desk<'_> {
    /// Waste is a part of what was held, so that running less does not pass for wasting less.
    pub fn effect(&self) -> Result<Table> {
        let (span, sent) = (self.settings.outreach.look_back, digests::select(self.db, "status = ?", [SENT])?);
        let latest: BTreeMap<&str, (&Digest, Timestamp)> =
            sent.iter().filter_map(|digest| Some((digest.user.as_str(), (digest, digest.decided?)))).collect();
        let period = Period {
            start: latest.values().map(|(_, time)| *time - span).min().unwrap_or(self.now),
            end: Timestamp::MAX,
        };
        let survey = Survey {
            snapshot: self.snapshot,
            db: self.db,
            period,
            now: self.now,
            sort: &|job: &Record, _| {
                let since =
                    job.time(Field::Submit).or(job.time(Field::RunStart))? - latest.get(job.text(Field::User)?)?.1;
                (since.0.abs() <= span.0).then_some(if since.0 > 0 { "after" } else { "before" })
            },
        };
        let mut sums = BTreeMap::<(String, bool), (Sums, f64)>::new();
        for cluster in self.clusters {
            for family in survey.families(cluster)? {
                let (own, held) = sums.entry((family.user, family.tag == "after")).or_default();
                *held += family.sums.core_hours + family.sums.gpu_hours * cluster.waste.cores_per_gpu;
                own.absorb(family.sums);
            }
        }
        let cores_per_gpu = self.clusters.first().map_or(0.0, |cluster| cluster.waste.cores_per_gpu);
        let row = |(user, (digest, time)): (&&str, &(&Digest, Timestamp))| {
            let [(before, held_before), (after, held_after)] =
                [false, true].map(|is_after| sums.get(&((*user).to_owned(), is_after)).cloned().unwrap_or_default());
            let part = |sums: &Sums, held: f64| {
                (held > 0.0).then(|| (sums.cost().core_hours + sums.cost().gpu_hours * cores_per_gpu) / held)
            };
            let (was, is) = (part(&before, held_before), part(&after, held_after));
            let blamed = |sums: &Sums| {
                sums.blames.values().map(|blame| blame.jobs).sum::<u64>() as f64 / sums.jobs.max(1) as f64
            };
            // Some rules waste no hours, and go by the part of the jobs that break them.
            let (from, to) =
                was.zip(is).filter(|(was, is)| was + is > 0.0).unwrap_or((blamed(&before), blamed(&after)));
            let verdict = match () {
                () if after.jobs == 0 => "no jobs since",
                () if to <= from / 10.0 => "fixed",
                () if to <= from * 0.75 => "better",
                () if to >= from * 1.25 => "worse",
                () => "no change",
            };
            let saved = was.zip(is).map(|(was, is)| (was - is) * held_after);
            row![
                *user,
                self.settings.timezone.date(*time).to_string(),
                digest.rules.as_str(),
                before.jobs,
                was,
                after.jobs,
                is,
                saved,
                verdict
            ]
        };
        let columns = [
            "user",
            "sent",
            "rules",
            "jobs_before",
            "waste_before",
            "jobs_after",
            "waste_after",
            "saved_core_equivalent_hours",
            "effect",
        ];
        Ok(Table { rows: latest.iter().map(row).collect(), ..Table::new(columns) })
    }
}
