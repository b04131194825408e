//! `coreyear usage`: what jobs held, by any keys and period.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::calendar::{Calendar, Piece};
use super::measure::Scale;
use crate::model::{
    Cell, Field, FieldSet, Period, Record, Result, Run, Seconds, State, Summary, Table, Tally, Timestamp, Zone,
};
use crate::row;
use crate::site::Cluster;
use crate::site::people::People;
use crate::store::{Fold, Part, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Key {
    User,
    Account,
    Pi,
    Partition,
    Qos,
    State,
    #[value(alias = "gpu-model")]
    GpuModel,
    Cluster,
    Day,
    Month,
    Year,
    #[value(alias = "award-year")]
    AwardYear,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub by: Vec<Key>,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// Takes jobs that were last seen running to go on until then.
    pub running_until: Option<Timestamp>,
    /// Keeps only the rows in which a key has one of these values.
    pub only: Vec<(Key, Vec<String>)>,
}

/// Each amount is multiplied by seconds, and is unknown until some job's is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub jobs: i64,
    pub cpus: Option<f64>,
    pub cores: Option<f64>,
    pub core_equivalents: Option<f64>,
    pub gpus: Option<f64>,
    pub rgu: Option<f64>,
    /// Models of GPU that were used and have no RGU.
    unrated: BTreeSet<String>,
}

impl Summary for Totals {
    fn absorb(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.cpus.absorb(other.cpus);
        self.cores.absorb(other.cores);
        self.core_equivalents.absorb(other.core_equivalents);
        self.gpus.absorb(other.gpus);
        self.rgu.absorb(other.rgu);
        if !other.unrated.is_empty() {
            self.unrated.extend(other.unrated);
        }
    }
}

impl Totals {
    pub fn zero() -> Self {
        let none = Some(0.0);
        Self { cpus: none, cores: none, core_equivalents: none, gpus: none, rgu: none, ..Self::default() }
    }

    /// A group whose only cards have no RGU has none, rather than the zero of its other jobs.
    pub fn rgu(&self) -> Option<f64> {
        self.rgu.filter(|rgu| *rgu > 0.0 || self.unrated.is_empty())
    }
}

/// Sums by day or month, GPU model and the stored fields that the keys need. The keys themselves come from those.
struct Count<'a> {
    cluster: &'a Cluster,
    zone: Zone,
    scale: Scale<'a>,
    period: Period,
    fields: Vec<Field>,
    by_model: bool,
    /// `Some(true)` for days, `Some(false)` for months.
    by_day: Option<bool>,
    calendar: Calendar,
    running_until: Option<Timestamp>,
}

impl Fold for Count<'_> {
    type Sum = Tally<Totals>;

    fn fields(&self) -> FieldSet {
        FieldSet::of(&self.fields).with(self.scale.fields()).with(Run::PRESUMED_FIELDS).with(FieldSet::of(&[
            Field::State,
            Field::Submit,
            Field::End,
            Field::Continues,
        ]))
    }

    fn inputs(&self) -> impl Serialize {
        (self.cluster, self.zone, &self.fields, self.by_model, self.by_day)
    }

    fn is_settled(&self, part: &Part) -> bool {
        (self.period == Period::ALWAYS || part.is_within(self.period) && part.undated == part.unfinished)
            && (self.running_until.is_none() || part.unfinished == 0)
    }

    fn empty(&self) -> Self::Sum {
        Tally::default()
    }

    fn add(&self, sum: &mut Self::Sum, job: &Record) {
        let (run, seconds) = (
            self.running_until.map_or_else(|| Run::seen(job), |now| Run::presumed(job, now)),
            job.number(Field::RunSeconds),
        );
        let never_ran = (seconds == Some(0)).then(|| job.time(Field::End).or(job.time(Field::Submit))).flatten();
        // A run is counted where it starts, so that the counts of months add up too.
        let counted_at = run.map(|run| run.held.start).or(never_ran);
        let mut jobs = i64::from(job.state() != Some(State::Resizing) && !job.has(Field::Continues));
        self.scale.weigh(job, |portion| {
            let mut charge = |when: &str, jobs: i64, seconds: Option<i64>| {
                let over = |rate: Option<f64>| Some(rate? * seconds? as f64);
                let unrated = (portion.rgu.is_none() && portion.gpus > Some(0.0))
                    .then(|| portion.gpu_model.to_owned())
                    .into_iter()
                    .collect();
                let names = self.fields.iter().map(|field| job.text(*field).unwrap_or_default());
                let totals = Totals {
                    jobs,
                    cpus: over(portion.cpus),
                    cores: over(portion.cores),
                    core_equivalents: over(portion.core_equivalents),
                    gpus: over(portion.gpus),
                    rgu: over(portion.rgu),
                    unrated,
                };
                sum.entry([when, if self.by_model { portion.gpu_model } else { "" }].into_iter().chain(names))
                    .absorb(totals);
            };
            let jobs = std::mem::take(&mut jobs);
            let Some(start) = counted_at else {
                if self.period == Period::ALWAYS {
                    charge("", jobs, seconds);
                }
                return;
            };
            for Piece { period: piece, label, .. } in
                self.calendar.pieces(run.map_or(Period { start, end: start }, |run| run.held).within(self.period))
            {
                let piece = piece.within(self.period);
                let (starts_here, active) = (piece.contains(start), run.map_or(0, |run| run.active_within(piece).0));
                if starts_here || active > 0 {
                    charge(label, jobs * i64::from(starts_here), seconds.map(|_| active));
                }
            }
        });
    }
}

/// The totals for each combination of the query's keys. An unknown key is empty.
pub fn by_keys(
    snapshot: &Snapshot,
    clusters: &[Cluster],
    people: &People,
    query: &Query,
) -> Result<BTreeMap<Vec<String>, Totals>> {
    let needs =
        |wanted: &[Key]| query.by.iter().chain(query.only.iter().map(|(key, _)| key)).any(|key| wanted.contains(key));
    let sources = [
        (Field::User, needs(&[Key::User, Key::Pi])),
        (Field::Account, needs(&[Key::Account, Key::Pi])),
        (Field::Partition, needs(&[Key::Partition])),
        (Field::Qos, needs(&[Key::Qos])),
        (Field::State, needs(&[Key::State])),
    ];
    let fields: Vec<Field> = sources.into_iter().filter_map(|(field, needed)| needed.then_some(field)).collect();
    let by_day = needs(&[Key::Day, Key::Month, Key::Year, Key::AwardYear, Key::Pi]).then(|| needs(&[Key::Day]));
    let (zone, period) = (snapshot.zone(), Period::between([query.from, query.to]));

    let mut groups = BTreeMap::<Vec<String>, Totals>::new();
    for cluster in clusters {
        let slices = snapshot.slices(&cluster.name, period);
        let calendar =
            by_day.map(|by_day| Calendar::new(zone, &slices, query.running_until, by_day, [])).unwrap_or_default();
        let count = Count {
            cluster,
            zone,
            scale: Scale::new(cluster, zone),
            period,
            fields: fields.clone(),
            by_model: needs(&[Key::GpuModel]),
            by_day,
            calendar,
            running_until: query.running_until,
        };
        let value = |names: &[&str], key: &Key| {
            let field = |wanted: Field| {
                fields
                    .iter()
                    .position(|field| *field == wanted)
                    .and_then(|index| names.get(index + 2).copied())
                    .unwrap_or_default()
            };
            let day = || names[0].parse::<NaiveDate>().ok();
            match key {
                Key::User => field(Field::User).to_owned(),
                Key::Account => field(Field::Account).to_owned(),
                Key::Partition => field(Field::Partition).to_owned(),
                Key::Qos => field(Field::Qos).to_owned(),
                Key::State => field(Field::State).to_owned(),
                Key::Pi => {
                    people.payer(field(Field::Account), field(Field::User), day().unwrap_or(NaiveDate::MAX)).to_owned()
                }
                Key::GpuModel => names[1].to_owned(),
                Key::Cluster => cluster.name.clone(),
                Key::Day => names[0].to_owned(),
                Key::Month => names[0].get(..7).unwrap_or_default().to_owned(),
                Key::Year => names[0].get(..4).unwrap_or_default().to_owned(),
                Key::AwardYear => day()
                    .map(|day| (day.year() - i32::from(day.month() < cluster.measures.award_first_month)).to_string())
                    .unwrap_or_default(),
            }
        };
        let is_wanted = |names: &[&str]| query.only.iter().all(|(key, wanted)| wanted.contains(&value(names, key)));
        for (names, totals) in snapshot.fold(&slices, &count)?.sorted_where(is_wanted) {
            groups.entry(query.by.iter().map(|key| value(&names, key)).collect()).or_default().absorb(totals.clone());
        }
    }
    Ok(groups)
}

pub fn in_years(amount: Option<f64>) -> Option<f64> {
    amount.map(|amount| amount / Seconds::YEAR.0 as f64)
}

/// The table, and a note if some GPU use is missing from its RGU-years.
pub fn table(mut groups: BTreeMap<Vec<String>, Totals>, by: &[Key]) -> (Table, Option<String>) {
    if by.is_empty() && groups.is_empty() {
        groups.insert(Vec::new(), Totals::zero());
    }
    let names: Vec<_> = by.iter().filter_map(clap::ValueEnum::to_possible_value).collect();
    let mut table = Table::new(names.iter().map(|name| name.get_name()).chain([
        "jobs",
        "cpu_hours",
        "core_years",
        "core_equivalent_years",
        "gpu_hours",
        "rgu_years",
    ]));
    let mut unrated = BTreeSet::new();
    for (keys, totals) in groups {
        let hours = |amount: Option<f64>| amount.map(|amount| amount / Seconds::HOUR.0 as f64);
        let figures = row![
            totals.jobs,
            hours(totals.cpus),
            in_years(totals.cores),
            in_years(totals.core_equivalents),
            hours(totals.gpus),
            in_years(totals.rgu())
        ];
        table.rows.push(
            keys.into_iter().map(|key| Cell::from(Some(key).filter(|key| !key.is_empty()))).chain(figures).collect(),
        );
        unrated.extend(totals.unrated);
    }
    let models = unrated.into_iter().collect::<Vec<_>>().join(", ");
    let note = format!(
        "note: rgu_years leaves out cards with no RGU ({models}); \
         give theirs under [cluster.measures.rgu] in coreyear.toml"
    );
    (table, (!models.is_empty()).then_some(note))
}
