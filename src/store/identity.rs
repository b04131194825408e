//! Which rows with one id tell of the same run, or of the same segment of a resized run.

use super::merge::Rank;
use crate::model::record::Source;
use crate::model::units::MICROS;
use crate::model::{Field, Phase, Record, State};

const CLOCK_CHANGE_SECONDS: i64 = 3_600;

/// What a row says about its run that can tell it from another.
#[derive(Clone, Copy)]
pub struct Marks {
    rank: Rank,
    submit: Option<i64>,
    start: Option<i64>,
    end: Option<i64>,
    elapsed: Option<i64>,
    state: Option<State>,
    phase: Phase,
    from_log: bool,
    sibling: Option<i64>,
    hour_guessed: bool,
    /// A step that took no time, rather than one that `sacct -T` cut to none.
    is_instant_step: bool,
}

/// How surely two rows are one run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// They have no time in common, and nothing else tells them apart.
    ByIdAlone,
    /// One was submitted this long before the other started; the shorter, the likelier.
    Precedes(std::cmp::Reverse<i64>),
    Overlap,
    SameTime,
}

impl Marks {
    pub fn of(row: &Record) -> Self {
        let phase = row.phase();
        Self {
            rank: Rank::of(row),
            // A step's Submit only repeats its start.
            submit: row.number(Field::Submit).filter(|_| !row.is_step()),
            start: row.number(Field::Start),
            end: row.number(Field::End),
            elapsed: row.number(Field::Elapsed),
            state: row.state(),
            phase,
            sibling: row.number(Field::Sibling),
            hour_guessed: row.has(Field::HourGuessed),
            is_instant_step: row.is_step()
                && row.has(Field::Start)
                && row.number(Field::Start) == row.number(Field::End)
                && row.number(Field::TotalCpu).unwrap_or(0) < MICROS,
            from_log: row.source() == Source::Completion,
        }
    }

    fn is_timeless(self) -> bool {
        self.submit.or(self.start).or(self.end).is_none()
    }

    fn is_resizing(self) -> bool {
        self.state == Some(State::Resizing)
    }

    fn last_seen(self) -> Option<i64> {
        self.end.or_else(|| Some(self.start?.saturating_add(self.elapsed.unwrap_or(0))))
    }

    /// Whether `row` is this one with its seconds dropped, or put in the wrong one of two hours.
    fn is_blurred_in(self, row: Self) -> bool {
        let becomes = |blur: &dyn Fn(i64) -> i64| {
            row.start.is_some() && [self.start, self.end].map(|time| time.map(blur)) == [row.start, row.end]
        };
        let same_length = self.elapsed.zip(row.elapsed).is_none_or(|(own, other)| own == other);
        let rounded = |time: i64| time - time.rem_euclid(60);
        let submits_fit = self.submit.zip(row.submit).is_none_or(|(own, other)| rounded(own) == other);
        same_length
            && (submits_fit && becomes(&rounded) || row.hour_guessed && becomes(&|time| time - CLOCK_CHANGE_SECONDS))
    }

    /// `self` ranks at least as high as `row`.
    fn likeness(self, row: Self) -> Option<Likeness> {
        let equal = |a: Option<i64>, b: Option<i64>| Some(a? == b?);
        let (submits, starts, ends) =
            (equal(self.submit, row.submit), equal(self.start, row.start), equal(self.end, row.end));
        let both_finished = self.phase == Phase::Finished && row.phase == Phase::Finished;
        if let Some(same) = equal(self.sibling, row.sibling) {
            return same.then_some(Likeness::SameTime);
        }
        if ends == Some(true) {
            // A job that is requeued and cancelled within a second leaves two rows with one end.
            let apart = submits == Some(false) && starts != Some(true) && !self.from_log && !row.from_log;
            // Steps have no submit times to tell them apart by.
            let apart = apart || starts == Some(false) && (self.is_instant_step || row.is_instant_step);
            return (!apart).then_some(Likeness::SameTime);
        }
        if both_finished && self.is_blurred_in(row) {
            return Some(Likeness::Overlap);
        }
        if self.is_resizing() || row.is_resizing() {
            let within = both_finished || row.last_seen().zip(self.end).is_none_or(|(seen, end)| seen < end);
            if ends == Some(false) || submits == Some(false) || !within || (both_finished && self.state != row.state) {
                return None;
            }
        }
        if starts == Some(true) {
            // A job that fails at launch and is requeued can start twice in one second.
            let relaunched = ends == Some(false) && submits == Some(false) && !self.from_log && !row.from_log;
            return (!relaunched).then_some(Likeness::SameTime);
        }
        if let (Some(start), Some(other_start), Some(seen), Some(other_seen)) =
            (self.start, row.start, self.last_seen(), row.last_seen())
        {
            // One id cannot run twice at once. And a start in the repeated hour is guessed until the end is known.
            let overlaps = start < other_seen && other_start < seen;
            let misplaced =
                row.phase == Phase::Running && submits == Some(true) && start - other_start == CLOCK_CHANGE_SECONDS;
            return (overlaps || misplaced).then_some(Likeness::Overlap);
        }
        if let Some(same) = submits {
            return (same && ends.is_none()).then_some(Likeness::SameTime);
        }
        let contradict = both_finished
            && (equal(self.elapsed, row.elapsed) == Some(false)
                || self.state.zip(row.state).is_some_and(|(a, b)| a != b));
        if ends.is_some() || contradict {
            return None;
        }
        match (self.submit.or(row.submit), self.start.or(row.start).or(self.end).or(row.end)) {
            (Some(submit), Some(later)) if !self.is_timeless() && !row.is_timeless() => {
                (submit <= later).then_some(Likeness::Precedes(std::cmp::Reverse(later - submit)))
            }
            _ => Some(Likeness::ByIdAlone),
        }
    }

    fn learn(&mut self, row: Self) {
        self.submit = self.submit.or(row.submit);
        self.start = self.start.or(row.start);
        self.end = self.end.or(row.end);
        self.sibling = self.sibling.or(row.sibling);
    }
}

/// For each row, the index of the row that leads its run; `None` for a row without times that fits several runs.
pub fn leaders(rows: &[Marks]) -> Vec<Option<usize>> {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    let key = |row: &Marks| {
        (row.is_timeless(), std::cmp::Reverse((row.rank, row.elapsed)), row.start, row.submit, row.state, row.sibling)
    };
    order.sort_by_key(|index| key(&rows[*index]));
    let mut runs: Vec<(usize, Marks)> = Vec::new();
    let mut leaders = vec![None; rows.len()];
    for index in order {
        let row = rows[index];
        // Runs are in order of their ends, so a row's own run is among the last that were found.
        let nearby = if row.end.is_some() { runs.len().saturating_sub(64) } else { 0 };
        let fits: Vec<(Likeness, usize)> = runs
            .iter()
            .enumerate()
            .skip(nearby)
            .filter_map(|(run, (_, marks))| Some((marks.likeness(row)?, run)))
            .collect();
        match fits.iter().max_by_key(|(likeness, run)| (*likeness, std::cmp::Reverse(*run))) {
            Some((Likeness::ByIdAlone, _)) if fits.len() > 1 && row.phase != Phase::Pending => {}
            Some(&(_, run)) => {
                runs[run].1.learn(row);
                leaders[index] = Some(runs[run].0);
            }
            None => {
                runs.push((index, row));
                leaders[index] = Some(index);
            }
        }
    }
    leaders
}
