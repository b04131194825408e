//! Which samples count against which run: those that name it, and those of a node or card that only it can have used.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

pub use super::observed::Terms;
use super::{CardUse, NodeUse, Observed, windows};
use crate::db::Connection;
use crate::model::samples::{Origin, Point, Subject, Track, merged, short_name};
use crate::model::{Field, FieldSet, Period, Record, Result, Run, Seconds, Timestamp, hostlist};
use crate::site::Cluster;
use crate::site::hardware::Inventory;
use crate::store::Snapshot;
use crate::store::samples::Wanted;

/// What a run held.
pub struct Holding {
    raw_id: Option<i64>,
    /// `None` for a job that was suspended: it was not idle by choice, and records do not say when that was.
    pub period: Option<Period>,
    /// A job that was last seen running may have ended since, so what does not name it counts only up to then.
    known_until: Timestamp,
    pub nodes: Vec<String>,
    gpus: usize,
    whole_nodes: bool,
    all_cards: bool,
}

impl Holding {
    pub const FIELDS: FieldSet = {
        use Field::*;
        FieldSet::of(&[RawId, NodeList, Partition, Cpus, Gpus, State, Start, End]).with(Run::PRESUMED_FIELDS)
    };

    pub fn of(job: &Record, cluster: &Cluster, inventory: &Inventory<'_>, now: Timestamp) -> Option<Self> {
        let run = Run::presumed(job, now)?;
        let hosts = job.text(Field::NodeList).and_then(hostlist::expand).unwrap_or_default();
        let (cpus, gpus) = (job.number(Field::Cpus).unwrap_or(0), job.number(Field::Gpus).unwrap_or(0));
        let has_all = |held: i64, of: fn(&crate::site::hardware::NodeGroup) -> u32| {
            hosts
                .iter()
                .map(|host| inventory.node(host).map(|group| i64::from(of(group))))
                .sum::<Option<i64>>()
                .is_some_and(|all| held >= all)
        };
        let partition = job.text(Field::Partition).and_then(|name| cluster.partition(name));
        let whole_nodes = partition.is_some_and(|partition| partition.whole_node) || has_all(cpus, |group| group.cpus);
        let declares_cards = hosts.iter().all(|host| inventory.node(host).is_some_and(|group| group.cards() > 0));
        Some(Self {
            raw_id: job.number(Field::RawId),
            period: (run.suspended <= Seconds(0) && job.state() != Some(crate::model::State::Suspended))
                .then_some(run.held),
            all_cards: gpus > 0 && (whole_nodes || declares_cards && has_all(gpus, |group| group.cards())),
            nodes: hosts.iter().map(|host| short_name(host).to_owned()).collect(),
            known_until: if job.source() == crate::model::record::Source::Live {
                run.held.end
            } else {
                Run::seen(job)?.held.end
            },
            gpus: gpus.max(0) as usize,
            whole_nodes,
        })
    }
}

/// The runs that had a thing to themselves, in order, each with its position among the holdings.
type Turns = Vec<(Period, usize)>;

/// A run's position, a node, and perhaps a card.
type Place<'a> = (usize, &'a str, Option<i64>);

/// Of runs that overlap, neither had it to itself.
fn one_at_a_time(turns: &mut Turns) {
    turns.sort_by_key(|(period, _)| period.start);
    let (mut reach, all) = (Timestamp::EPOCH, std::mem::take(turns));
    for (index, (period, holding)) in all.iter().enumerate() {
        if reach <= period.start && all.get(index + 1).is_none_or(|(next, _)| period.end <= next.start) {
            turns.push((*period, *holding));
        }
        reach = reach.max(period.end);
    }
}

pub struct Matcher<'a> {
    holdings: &'a [Holding],
    by_id: HashMap<i64, Turns>,
    by_node: HashMap<&'a str, Turns>,
    by_cards: HashMap<&'a str, Turns>,
    period: Period,
}

impl<'a> Matcher<'a> {
    pub fn new(holdings: &'a [Holding]) -> Self {
        let period = Period { start: Timestamp::MAX, end: Timestamp::EPOCH };
        let mut matcher = Self {
            holdings,
            by_id: HashMap::default(),
            by_node: HashMap::default(),
            by_cards: HashMap::default(),
            period,
        };
        for (index, holding) in holdings.iter().enumerate() {
            let Some(period) = holding.period.filter(|period| period.length() > Seconds(0)) else { continue };
            matcher.period = Period {
                start: matcher.period.start.min(period.start),
                end: matcher.period.end.max(period.end + Seconds(1)),
            };
            holding.raw_id.into_iter().for_each(|id| matcher.by_id.entry(id).or_default().push((period, index)));
            for (holds, turns) in
                [(holding.whole_nodes, &mut matcher.by_node), (holding.all_cards, &mut matcher.by_cards)]
            {
                let period = Period { end: holding.known_until, ..period };
                holding
                    .nodes
                    .iter()
                    .filter(|_| holds)
                    .for_each(|node| turns.entry(node).or_default().push((period, index)));
            }
        }
        matcher
            .by_id
            .values_mut()
            .chain(matcher.by_node.values_mut())
            .chain(matcher.by_cards.values_mut())
            .for_each(one_at_a_time);
        matcher
    }

    /// The parts of a track that lie wholly within a run that it tells of, each with that run's position.
    fn parts<'t>(&self, track: &'t Track) -> Result<Vec<(usize, &'t [Point])>> {
        let turns = match (track.origin.subject, track.origin.job) {
            (Subject::Node, _) => self.by_node.get(track.origin.node.as_str()),
            (Subject::Gpu, None) => self.by_cards.get(track.origin.node.as_str()),
            (_, job) => job.and_then(|job| self.by_id.get(&job)),
        };
        let Some((turns, (first, last))) = turns.zip(track.points.first().zip(track.points.last())) else {
            return Ok(Vec::new());
        };
        let turns = &turns[turns.partition_point(|(held, _)| held.end < first.time)..];
        let turns = &turns[..turns.partition_point(|(held, _)| held.start <= last.time)];
        let part = |(turn, stretch): (usize, std::ops::Range<usize>)| {
            let ((held, holding), points) = (turns[turn], &track.points[stretch]);
            let points = &points[..points.partition_point(|point| point.time <= held.end)];
            (holding, &points[points.iter().take_while(|point| point.since() < held.start).count()..])
        };
        let stretches = windows::after_each(&track.points, turns.iter().map(|(held, _)| held.start))?;
        Ok(stretches.into_iter().map(part).filter(|(_, points)| !points.is_empty()).collect())
    }

    /// Hands over a sum for each run, node, card and day, in order of day.
    fn each<T: Send>(
        &self,
        (snapshot, db, cluster): (&Snapshot, &Connection, &str),
        subject: Subject,
        sum_up: impl Fn(&[Point]) -> Result<T> + Sync,
        mut take: impl FnMut(usize, Origin, T),
    ) -> Result<()> {
        let nodes: Option<BTreeSet<String>> =
            (subject == Subject::Node).then(|| self.by_node.keys().map(|node| (*node).to_owned()).collect());
        let nodes = nodes.or_else(|| match self.holdings {
            [only] if !only.nodes.is_empty() => Some(only.nodes.iter().cloned().collect()),
            _ => None,
        });
        let sum_up_tracks = |tracks: Vec<Track>| {
            let mut parts = BTreeMap::<Place<'_>, Vec<&[Point]>>::new();
            for track in &tracks {
                for (holding, points) in self.parts(track)? {
                    parts.entry((holding, &track.origin.node, track.origin.gpu)).or_default().push(points);
                }
            }
            let sum = |((holding, node, gpu), sources): (Place<'_>, Vec<&[Point]>)| {
                let origin = Origin { subject, node: node.to_owned(), gpu, ..Origin::default() };
                match sources.as_slice() {
                    [only] => sum_up(only),
                    several => sum_up(&merged(vec![Track { points: several.concat(), ..Track::default() }])[0].points),
                }
                .map(|sum| (holding, origin, sum))
            };
            parts.into_iter().map(sum).collect::<Result<Vec<_>>>()
        };
        let wanted =
            Wanted { cluster, subject, period: self.period, nodes: nodes.as_ref().filter(|nodes| nodes.len() <= 256) };
        snapshot.samples(db, wanted, sum_up_tracks, |sums| {
            sums.into_iter().for_each(|(holding, origin, sum)| take(holding, origin, sum))
        })
    }

    /// Leaves out what is before this.
    pub fn since(mut self, start: Timestamp) -> Self {
        self.period.start = self.period.start.max(start);
        self
    }

    /// What the samples of these subjects say of each run that has any, by its position.
    pub fn observe(
        &self,
        store: (&Snapshot, &Connection, &str),
        subjects: &[Subject],
        terms: Terms,
    ) -> Result<HashMap<usize, Observed>> {
        let mut all = HashMap::<usize, Observed>::default();
        for subject in [Subject::Job, Subject::Node].into_iter().filter(|subject| subjects.contains(subject)) {
            let mut found = HashMap::<(usize, String), NodeUse>::default();
            let take =
                |holding, origin: Origin, sum| found.entry((holding, origin.node)).or_default().follow_with(sum, terms);
            self.each(store, subject, |points| Ok(NodeUse::of(points, terms)), take)?;
            // A job's own samples come before its node's, unless they cover much less.
            for ((holding, node), sum) in found {
                let known = all.entry(holding).or_default().nodes.entry(node).or_default();
                if known.busy.covered * 2 <= sum.busy.covered {
                    *known = sum;
                }
            }
        }
        if subjects.contains(&Subject::Gpu) {
            let take = |holding, origin: Origin, sum| {
                let cards = &mut all.entry(holding).or_default().cards;
                cards.entry((origin.node, origin.gpu.unwrap_or(0))).or_default().follow_with(sum, terms)
            };
            self.each(store, Subject::Gpu, |points| CardUse::of(points, terms), take)?;
        }
        // Of a whole node's cards, the job asked for only some: the busiest, and one that was not measured may be that.
        for (holding, Observed { cards, .. }) in
            all.iter_mut().filter(|(holding, observed)| observed.cards.len() > self.holdings[**holding].gpus)
        {
            let mut ranked = Vec::from_iter(std::mem::take(cards));
            ranked.sort_by(|(_, a), (_, b)| {
                b.busy.value().unwrap_or(f64::MAX).total_cmp(&a.busy.value().unwrap_or(f64::MAX))
            });
            cards.extend(ranked.into_iter().take(self.holdings[*holding].gpus));
        }
        Ok(all)
    }

    /// For a matcher of one run: a track for each of its nodes, and then for each of its cards.
    pub fn tracks(&self, store: (&Snapshot, &Connection, &str)) -> Result<Vec<Track>> {
        let mut tracks = Vec::<Track>::new();
        for subject in [Subject::Job, Subject::Node, Subject::Gpu] {
            let mut found = Vec::new();
            self.each(
                store,
                subject,
                |points| Ok(points.to_vec()),
                |_, origin, points| found.push(Track { origin, points }),
            )?;
            found
                .retain(|new| subject != Subject::Node || !tracks.iter().any(|own| own.origin.node == new.origin.node));
            tracks.extend(merged(found));
        }
        Ok(tracks)
    }
}
