//! `coreyear usage`: what jobs held, by any keys and period.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::measure::Scale;
use crate::model::{
    Cell, Field, FieldSet, Period, Record, Result, Run, Seconds, State, Summary, Table, Tally, Timestamp, Zone,
};
use crate::row;
use crate::site::Cluster;
use crate::site::members::Member;
use crate::store::{Fold, Part, Snapshot};

const UNASSIGNED: &str = "unassigned";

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
    /// A group whose only cards have no RGU has none, rather than the zero of its other jobs.
    pub fn rgu(&self) -> Option<f64> {
        self.rgu.filter(|rgu| *rgu > 0.0 || self.unrated.is_empty())
    }
}

/// The days or months that a slice of the store touches, so that a job is split without calendar arithmetic.
#[derive(Default)]
struct Calendar {
    starts: Vec<Timestamp>,
    /// The first day of each.
    labels: Vec<String>,
}

impl Calendar {
    fn new(zone: Zone, span: Period, by_day: bool) -> Self {
        let first = zone.date(span.start);
        let next =
            |day: &NaiveDate| if by_day { day.succ_opt() } else { day.checked_add_months(chrono::Months::new(1)) };
        let days = std::iter::successors(if by_day { Some(first) } else { first.with_day(1) }, next)
            .map(|day| (zone.midnight(day), day.to_string()));
        let (starts, labels) = days.take_while(|(start, _)| *start <= span.end).unzip();
        Self { starts, labels }
    }

    /// The pieces that a period touches. A period of no length touches the one it is in.
    fn pieces(&self, period: Period) -> impl Iterator<Item = (Period, &str)> {
        let first = self.starts.partition_point(|start| *start <= period.start).saturating_sub(1);
        let piece = |index: usize| {
            (
                Period {
                    start: self.starts[index],
                    end: self.starts.get(index + 1).copied().unwrap_or(Timestamp::MAX),
                },
                self.labels[index].as_str(),
            )
        };
        let undivided = self.starts.is_empty().then_some((Period::ALWAYS, ""));
        (first..self.starts.len())
            .take_while(move |index| *index == first || self.starts[*index] < period.end)
            .map(piece)
            .chain(undivided)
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
}

impl Fold for Count<'_> {
    type Sum = Tally<Totals>;

    fn fields(&self) -> FieldSet {
        FieldSet::of(&self.fields).with(self.scale.fields()).with(Run::FIELDS).with(FieldSet::of(&[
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
        self.period == Period::ALWAYS || part.is_within(self.period) && part.undated == part.unfinished
    }

    fn empty(&self) -> Self::Sum {
        Tally::default()
    }

    fn add(&self, sum: &mut Self::Sum, job: &Record) {
        let (run, seconds) = (Run::seen(job), job.number(Field::RunSeconds));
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
            for (piece, label) in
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

/// An account named like `def-NAME` or `rrg-NAME-ab_gpu` belongs to that member. Other usage goes by the user's PI.
fn pi<'a>(members: &'a BTreeMap<String, Member>, account: &str, user: &str, day: NaiveDate) -> &'a str {
    let named = account.split_once('-').map(|(_, rest)| rest.trim_end_matches("_cpu").trim_end_matches("_gpu"));
    let owner = named.and_then(|name| members.get(name).or_else(|| members.get(name.rsplit_once('-')?.0)));
    owner.map(|member| member.username.as_str()).or_else(|| members.get(user)?.pi_on(day)).unwrap_or(UNASSIGNED)
}

/// The totals for each combination of the query's keys. An unknown key is empty.
pub fn by_keys(
    snapshot: &Snapshot,
    clusters: &[Cluster],
    members: &BTreeMap<String, Member>,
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
    let (zone, period) = (
        snapshot.zone(),
        Period { start: query.from.unwrap_or(Timestamp::EPOCH), end: query.to.unwrap_or(Timestamp::MAX) },
    );

    let mut groups = BTreeMap::<Vec<String>, Totals>::new();
    for cluster in clusters {
        let slices = snapshot.slices(&cluster.name, period);
        let times = slices.iter().map(|slice| slice.part.times).filter(|times| times.first <= times.last);
        let span = times
            .map(|times| Period { start: Timestamp(times.first), end: Timestamp(times.last) })
            .reduce(|a, b| Period { start: a.start.min(b.start), end: a.end.max(b.end) });
        let calendar = by_day.zip(span).map(|(by_day, span)| Calendar::new(zone, span, by_day)).unwrap_or_default();
        let count = Count {
            cluster,
            zone,
            scale: Scale::new(cluster, zone),
            period,
            fields: fields.clone(),
            by_model: needs(&[Key::GpuModel]),
            by_day,
            calendar,
        };
        for (names, totals) in snapshot.fold(&slices, &count)?.sorted() {
            let field = |wanted: Field| {
                fields
                    .iter()
                    .position(|field| *field == wanted)
                    .and_then(|index| names.get(index + 2).copied())
                    .unwrap_or_default()
            };
            let day = || names[0].parse::<NaiveDate>().ok();
            let value = |key: &Key| match key {
                Key::User => field(Field::User).to_owned(),
                Key::Account => field(Field::Account).to_owned(),
                Key::Partition => field(Field::Partition).to_owned(),
                Key::Qos => field(Field::Qos).to_owned(),
                Key::State => field(Field::State).to_owned(),
                Key::Pi => {
                    pi(members, field(Field::Account), field(Field::User), day().unwrap_or(NaiveDate::MAX)).to_owned()
                }
                Key::GpuModel => names[1].to_owned(),
                Key::Cluster => cluster.name.clone(),
                Key::Day => names[0].to_owned(),
                Key::Month => names[0].get(..7).unwrap_or_default().to_owned(),
                Key::Year => names[0].get(..4).unwrap_or_default().to_owned(),
                Key::AwardYear => day()
                    .map(|day| (day.year() - i32::from(day.month() < cluster.measures.award_first_month)).to_string())
                    .unwrap_or_default(),
            };
            if query.only.iter().all(|(key, wanted)| wanted.contains(&value(key))) {
                groups.entry(query.by.iter().map(value).collect()).or_default().absorb(totals.clone());
            }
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
        let zero = Some(0.0);
        groups.insert(
            Vec::new(),
            Totals { cpus: zero, cores: zero, core_equivalents: zero, gpus: zero, rgu: zero, ..Totals::default() },
        );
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
    (table, (!models.is_empty()).then(|| format!("note: rgu_years leaves out cards with no RGU ({models}); give theirs under [cluster.measures.rgu] in coreyear.toml")))
}
