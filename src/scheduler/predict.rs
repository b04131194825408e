//! How long a job is likely to run, learned from its owner's earlier jobs alone.

use foldhash::HashMap;

use crate::model::Seconds;

const RUNS_REMEMBERED: usize = 2;
/// Any run under this counts as this long in the queue's order.
const BRIEFEST: f64 = 10.0;
/// How much of a job's expected length is its limit, which tells something when the last runs mislead.
const PART_BY_LIMIT: f64 = 0.4;
/// The logarithm of the largest job that the order tells from others.
const LARGEST: f64 = 32.0;

/// The logarithms of the last few run times.
#[derive(Clone, Copy, Debug, Default)]
struct Recent {
    logs: [f32; RUNS_REMEMBERED],
    count: usize,
}

/// Jobs of one limit and size, of one limit, and all.
fn likenesses(limit: Seconds, cpus: i64) -> [(i64, i64); 3] {
    [(limit.0, cpus), (limit.0, 0), (0, 0)]
}

#[derive(Clone, Debug, Default)]
pub struct Predictor(HashMap<String, HashMap<(i64, i64), Recent>>);

impl Predictor {
    /// Call it in the order in which runs ended. A job with no limit has one of zero.
    pub fn learn(&mut self, user: &str, limit: Seconds, cpus: i64, ran: Seconds) {
        let own = match self.0.get_mut(user) {
            Some(own) => own,
            None => self.0.entry(user.to_owned()).or_default(),
        };
        let log = (ran.0.max(1) as f32).ln();
        for likeness in likenesses(limit, cpus) {
            let recent = own.entry(likeness).or_default();
            (recent.logs[recent.count % RUNS_REMEMBERED], recent.count) = (log, recent.count + 1);
        }
    }

    /// The geometric mean of the last runs that were most like it.
    pub fn predict(&self, user: &str, limit: Seconds, cpus: i64) -> Option<Seconds> {
        let own = self.0.get(user)?;
        let recent = likenesses(limit, cpus).into_iter().find_map(|likeness| own.get(&likeness))?;
        let mean = recent.logs.iter().sum::<f32>() / recent.count.min(RUNS_REMEMBERED) as f32;
        Some(Seconds((mean.exp().round() as i64).max(1)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A priority factor, from 0 to 1: the less work a job is likely to be, the higher.
pub(super) fn brevity(likely: Seconds, limit: Seconds, cpus: i64) -> f64 {
    let log = |time: Seconds| (time.0 as f64).max(BRIEFEST).ln();
    let work = (1.0 - PART_BY_LIMIT) * log(likely) + PART_BY_LIMIT * log(limit) + (cpus as f64).ln();
    (1.0 - work / LARGEST).clamp(0.0, 1.0)
}
