//! Every run of a period, judged and summed by family, in three passes over the jobs and one over the samples.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;

use super::case::Case;
use super::cost::Cost;
use super::family::{self, Key};
use super::rules::{Finding, Judge};
use super::sizing::{self, MEMORY_SPAN, Needs};
use super::sums::{Family, Sums, keep_only_patterns};
use crate::db::Connection;
use crate::model::samples::{Origin, Subject, Track};
use crate::model::{Field, FieldSet, Period, Record, Result, Seconds, Summary, Tally, Timestamp};
use crate::site::waste::Rule;
use crate::site::{Cluster, Settings};
use crate::store::samples::{self, Wanted};
use crate::store::{Slice, Snapshot};
use crate::telemetry::Observed;
use crate::telemetry::matching::{Holding, Matcher, Terms};

pub struct Survey<'a> {
    pub snapshot: &'a Snapshot,
    pub db: &'a Connection,
    /// A run belongs to the period in which it ended, or was last known to be running.
    pub period: Period,
    pub now: Timestamp,
    /// Leaves a run out, or gives it a tag that keeps it apart from the rest of its family.
    pub sort: &'a (dyn for<'j> Fn(&'j Record, Option<Rule>) -> Option<&'j str> + Sync),
}

pub fn terms(settings: &Settings, cluster: &Cluster) -> Terms {
    Terms {
        max_gap: settings.telemetry.max_gap,
        idle_below_percent: 100.0 * cluster.waste.idle_gpu,
        idle_for: cluster.waste.idle_gpu_for,
    }
}

impl Survey<'_> {
    /// By the slice's position and the run's in it.
    fn observe(&self, judge: &Judge<'_>, slices: &[&Slice]) -> Result<HashMap<(usize, usize), Observed>> {
        let cluster = judge.examiner.cluster;
        let Some(sampled) = samples::span(self.db, &cluster.name)? else { return Ok(HashMap::default()) };
        let (now, period) = (self.now, self.period);
        let of_slice = |(index, slice): (usize, &&Slice)| {
            let mut found = Vec::new();
            slice.each_job(Holding::FIELDS, |position, job| {
                let held = crate::model::Run::presumed(job, now).map(|run| run.held);
                if held.is_some_and(|held| period.contains(held.end) && held.within(sampled).length() > Seconds(0)) {
                    found.extend(
                        Holding::of(job, cluster, &judge.examiner.inventory, now)
                            .map(|holding| ((index, position), holding)),
                    );
                }
            })?;
            Ok(found)
        };
        let found = slices
            .par_iter()
            .enumerate()
            .filter(|(_, slice)| slice.part.may_touch(sampled))
            .map(of_slice)
            .collect::<Result<Vec<_>>>()?;
        let (places, holdings): (Vec<_>, Vec<_>) = found.into_iter().flatten().unzip();
        let observed = Matcher::new(&holdings).observe(
            (self.snapshot, self.db, &cluster.name),
            &Subject::ALL,
            terms(self.snapshot.settings(), cluster),
        )?;
        Ok(observed.into_iter().map(|(holding, observed)| (places[holding], observed)).collect())
    }

    /// What the families have needed up to the end of the period.
    pub fn needs(&self, cluster: &Cluster) -> Result<Tally<Needs>> {
        let start = self.period.start.min(self.period.end.min(self.now) - MEMORY_SPAN);
        sizing::gather(self.snapshot, &cluster.name, Period { start, ..self.period })
    }

    pub fn families(&self, cluster: &Cluster) -> Result<Vec<Family>> {
        self.families_given(cluster, &self.needs(cluster)?)
    }

    pub fn families_given(&self, cluster: &Cluster, needs: &Tally<Needs>) -> Result<Vec<Family>> {
        let (judge, slices) =
            (Judge::new(self.snapshot.settings(), cluster, self.now), self.snapshot.slices(&cluster.name, self.period));
        let (observed, sort, period) = (self.observe(&judge, &slices)?, self.sort, self.period);
        let named = FieldSet::of(&[Field::JobId, Field::RawId, Field::Account, Field::Qos, Field::Submit]);
        let fields = judge.examiner.fields().with(family::FIELDS).with(named);
        let of_slice = |(index, slice): (usize, &&Slice)| {
            let (mut sums, mut key) = (Tally::<Sums>::default(), Key::default());
            slice.each_job(fields, |position, job| {
                if job.time(Field::End).is_some_and(|end| end < period.start) {
                    return;
                }
                let Some(case) =
                    judge.examiner.case(job, observed.get(&(index, position))).filter(|case| period.contains(case.end))
                else {
                    return;
                };
                let names = key.of(job);
                let finding = judge.judge(job, &case, || needs.get(names).cloned().unwrap_or_default());
                if let Some(tag) = sort(job, finding.as_ref().map(|finding| finding.rule)) {
                    sums.entry(names.into_iter().chain([job.text(Field::Account).unwrap_or_default(), tag]))
                        .absorb(Sums::of(job, &case, finding));
                }
            })?;
            Ok(sums)
        };
        let mut all = Tally::default();
        for batch in slices.iter().enumerate().collect::<Vec<_>>().chunks(16) {
            batch
                .par_iter()
                .copied()
                .map(of_slice)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .for_each(|sums| all.absorb(sums));
        }
        let family = |(names, sums): (Vec<String>, Sums)| {
            let [user, name, size, account, tag] = <[String; 5]>::try_from(names).ok()?;
            let seen = sums.blames.values().map(|blame| &blame.case).chain([&sums.latest]);
            let recorded = needs.get([user.as_str(), &name, &size]).cloned().unwrap_or_default();
            let needs = seen.fold(recorded, |needs, case| needs.with_seen(case));
            Some(Family { cluster: cluster.name.clone(), user, account, name, tag, needs, sums })
        };
        let mut families: Vec<Family> = all.into_sorted().filter_map(family).collect();
        families.chunk_by_mut(|a, b| a.user == b.user).for_each(|own| keep_only_patterns(own, cluster));
        families.extend(self.on_login_nodes(cluster)?);
        Ok(families)
    }

    fn on_login_nodes(&self, cluster: &Cluster) -> Result<Vec<Family>> {
        let (rules, period, mut found) =
            (&cluster.waste, self.period, BTreeMap::<(String, String, String), Sums>::new());
        let of_day = |track: Track| {
            let points = track.within(period);
            let cpu_seconds: f64 =
                points.iter().filter_map(|point| Some(point.busy.get()? * f64::from(point.seconds))).sum();
            let (end, memory_used) =
                (points.last()?.time, points.iter().filter_map(|point| point.memory_mib.size()).max());
            let is_heavy = cpu_seconds > rules.login_cpu_time.0 as f64 || memory_used > Some(rules.login_memory);
            let case = Case { end, seconds: Seconds(cpu_seconds as i64), memory_used, ..Case::default() };
            (is_heavy && !rules.login_allowed.contains(&track.origin.label) && !rules.off.contains(&Rule::LoginNode))
                .then_some((track.origin, case))
        };
        let wanted = Wanted { cluster: &cluster.name, subject: Subject::Login, period, nodes: None };
        let mut add = |(origin, case): (Origin, Case)| {
            let mut stand_in = Record::default();
            stand_in.set_text(Field::User, &origin.user);
            stand_in.set_text(Field::JobId, &origin.node);
            stand_in.set_time(Field::Submit, case.end);
            let tag = (self.sort)(&stand_in, Some(Rule::LoginNode));
            let Some(tag) = tag.filter(|_| self.snapshot.scope().covers(&stand_in)) else { return };
            let finding = Finding { rule: Rule::LoginNode, cost: Cost::default(), smaller_gpu: None };
            let mut sums = Sums::of(&stand_in, &case, Some(finding));
            (sums.jobs, sums.hours) = (0, 0.0);
            let key = (origin.user, origin.label.replace(char::is_control, " "), tag.to_owned());
            found.entry(key).or_default().absorb(sums);
        };
        let heavy_days = |tracks: Vec<Track>| Ok(tracks.into_iter().filter_map(of_day).collect::<Vec<_>>());
        self.snapshot.samples(self.db, wanted, heavy_days, |days| days.into_iter().for_each(&mut add))?;
        let family = |((user, name, tag), sums)| Family {
            cluster: cluster.name.clone(),
            user,
            account: String::new(),
            name,
            tag,
            needs: Needs::default(),
            sums,
        };
        Ok(found.into_iter().map(family).collect())
    }
}
