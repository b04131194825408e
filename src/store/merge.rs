//! The one rule for two observations of the same run.
//!
//! Each field keeps the value of the highest-ranking observation that had one. A merged row remembers the rank of any
//! value that came from a lesser observation, so the rule is commutative, associative and idempotent.

use std::cmp::Ordering;
use std::fmt::Write;

use crate::model::field::Settles;
use crate::model::record::Source;
use crate::model::{Field, FieldSet, Phase, Record};

/// Finished beats running, which beats pending. Then the later observation wins, and then the better source, except
/// that the completion log loses to any other finished row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(i64);

const PHASE_SHIFT: u32 = 48;
const ROW: &str = "*";

impl Rank {
    pub fn of(row: &Record) -> Self {
        noted(row, ROW).unwrap_or_else(|| Self::observed(row))
    }

    fn observed(row: &Record) -> Self {
        let number = |field| row.number(field).unwrap_or(0).max(0);
        let seen = match row.phase() {
            Phase::Finished if row.has(Field::End) => number(Field::End),
            // While slurmdbd catches up, a job has its last state but no end, and an Elapsed that grows with the clock.
            Phase::Finished => number(Field::Start),
            Phase::Pending => number(Field::Submit).max(number(Field::Eligible)).saturating_add(number(Field::Planned)),
            _ => number(Field::Start).saturating_add(number(Field::Elapsed)).saturating_add(number(Field::Suspended)),
        };
        let trusted = i64::from(row.source() != Source::Completion);
        Self((row.phase() as i64) << PHASE_SHIFT | trusted << 44 | seen.min((1 << 42) - 1) << 2 | row.source() as i64)
    }

    fn is(self, phase: Phase) -> bool {
        self.0 >> PHASE_SHIFT == phase as i64
    }
}

fn noted(row: &Record, name: &str) -> Option<Rank> {
    crate::model::tres::entries(row.text(Field::Ranks)?).find(|(noted, _)| *noted == name)?.1.parse().ok().map(Rank)
}

/// A value seen before it was final, such as the Elapsed of a running job, says nothing about a later phase.
fn is_stale(field: Field, value: Rank, row: Rank) -> bool {
    let has_started_since = value.is(Phase::Pending) && !row.is(Phase::Pending);
    match field.settles() {
        Settles::AtStart => has_started_since,
        Settles::AtEnd => has_started_since || value.is(Phase::Running) && row.is(Phase::Finished),
        _ => false,
    }
}

/// Between equals the larger value is the fuller one. But `sacct -T` moves a start later, and a size that is not whole
/// in the unit that Slurm keeps it in has been rounded for display.
fn by_value(field: Field, a: &Record, b: &Record) -> Ordering {
    let is_whole = |row: &Record, unit: i64| row.number(field).map(|bytes| bytes % unit == 0);
    let by_exactness = match field {
        Field::Start => return b.value(field).cmp(&a.value(field)),
        Field::ReqMem | Field::ReqMemPerCpu | Field::ReqMemPerNode => is_whole(a, 1 << 20).cmp(&is_whole(b, 1 << 20)),
        Field::MaxRss | Field::AveRss => is_whole(a, 1 << 10).cmp(&is_whole(b, 1 << 10)),
        _ => Ordering::Equal,
    };
    by_exactness.then_with(|| a.value(field).cmp(&b.value(field)))
}

/// A field that decides a charge, on which two rows of one finished job disagree with nothing to say which is right.
pub fn dispute(a: &Record, b: &Record) -> Option<Field> {
    use Field::*;
    let differs = |field: &Field| a.has(*field) && b.has(*field) && a.value(*field) != b.value(*field);
    let disputed = [User, Account, Partition, Qos, AllocCpus].into_iter().find(differs)?;
    (!a.is_step() && a.phase() == Phase::Finished && Rank::of(a) == Rank::of(b)).then_some(disputed)
}

pub fn merge(a: &Record, b: &Record) -> Record {
    let (rank_a, rank_b) = (Rank::of(a), Rank::of(b));
    let rank = rank_a.max(rank_b);
    let mut merged = Record::default();
    let mut ranks = String::new();
    for field in a.fields().with(b.fields()).only(FieldSet::OBSERVED).iter() {
        let offer = |row: &'_ Record, row_rank| {
            Some((noted(row, field.column()).unwrap_or(row_rank), row.has(field)))
                .filter(|(_, has)| *has)
                .map(|(rank, _)| rank)
        };
        let (offer_a, offer_b) = (offer(a, rank_a), offer(b, rank_b));
        let (winner, offered) = if offer_a.cmp(&offer_b).then_with(|| by_value(field, a, b)) == Ordering::Less {
            (b, offer_b)
        } else {
            (a, offer_a)
        };
        if let (Some(value), Some(offered)) = (winner.value(field), offered)
            && !is_stale(field, offered, rank)
        {
            merged.set(field, value);
            if offered != rank {
                let _ = write!(ranks, "{}={},", field.column(), offered.0);
            }
        }
    }
    merged.set_source(if rank_a >= rank_b { a.source() } else { b.source() });
    if Rank::observed(&merged) != rank {
        let _ = write!(ranks, "{ROW}={}", rank.0);
    }
    merged.set_text(Field::Ranks, &ranks);
    merged
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    fn observation() -> impl Strategy<Value = Record> {
        let numbers = [Field::Start, Field::End, Field::Elapsed, Field::AllocCpus, Field::Priority, Field::MaxRss];
        let state =
            option::of(prop::sample::select(vec!["PENDING", "RUNNING", "COMPLETED", "FAILED", "FROM_THE_FUTURE"]));
        let source = prop::sample::select(vec![Source::Completion, Source::Json, Source::Export]);
        (state, source, prop::collection::vec(option::of(1..4_i64), numbers.len())).prop_map(
            move |(state, source, values)| {
                let mut row = Record::default();
                row.set_text(Field::State, state.unwrap_or_default());
                row.set_source(source);
                numbers.iter().zip(values).for_each(|(field, value)| row.put_number(*field, value));
                row
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn the_rule_is_commutative_associative_and_idempotent(a in observation(), b in observation(), c in observation()) {
            prop_assert_eq!(merge(&a, &b), merge(&b, &a));
            prop_assert_eq!(merge(&merge(&a, &b), &c), merge(&a, &merge(&b, &c)));
            prop_assert_eq!(&merge(&a, &a), &a);
            prop_assert_eq!(merge(&merge(&a, &b), &b), merge(&a, &b));
        }
    }

    #[test]
    fn a_finished_row_takes_the_name_but_not_the_elapsed_time_of_a_running_one() {
        let (mut running, mut finished) = (Record::default(), Record::default());
        running.set_text(Field::State, "RUNNING");
        running.set_text(Field::JobName, "fit");
        running.set_number(Field::Elapsed, 47);
        finished.set_text(Field::State, "COMPLETED");
        let merged = merge(&running, &finished);
        assert_eq!(
            (merged.text(Field::State), merged.text(Field::JobName), merged.number(Field::Elapsed)),
            (Some("COMPLETED"), Some("fit"), None)
        );
    }
}
