//! Job ids: `123`, `123_4`, `123_[5-9%2]` and `123+0`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::units::{digits, push_number};

/// The number that a plain job, or all of an array or heterogeneous job, goes by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobNumber(pub i64);

impl fmt::Display for JobNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Which part of the numbered job is meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Member {
    Whole,
    Component(i64),
    Task(i64),
    /// The text between the brackets.
    Tasks(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub number: JobNumber,
    pub member: Member,
}

impl From<JobNumber> for JobId {
    fn from(number: JobNumber) -> Self {
        Self { number, member: Member::Whole }
    }
}

impl JobId {
    /// Reads an id and the step name that may follow it.
    pub fn parse_with_step(text: &str) -> Option<(Self, Option<&str>)> {
        let number_end = |text: &str| text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len());
        let (number, rest) = text.split_at(number_end(text));
        let (member, rest) = match rest.as_bytes() {
            // Slurm cuts a long list short, and then the bracket may be missing.
            [b'_', b'[', ..] => {
                let (tasks, rest) = rest[2..].split_once(']').unwrap_or((&rest[2..], ""));
                let plausible =
                    !tasks.is_empty() && tasks.bytes().all(|byte| byte.is_ascii_digit() || b",-:%.".contains(&byte));
                (plausible.then(|| Member::Tasks(tasks.to_owned()))?, rest)
            }
            [mark @ (b'_' | b'+'), ..] => {
                let (index, rest) = rest[1..].split_at(number_end(&rest[1..]));
                (if *mark == b'_' { Member::Task(digits(index)?) } else { Member::Component(digits(index)?) }, rest)
            }
            _ => (Member::Whole, rest),
        };
        let is_step =
            |step: &&str| !step.is_empty() && step.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
        let step = if rest.is_empty() { None } else { Some(rest.strip_prefix('.').filter(is_step)?) };
        Some((Self { number: JobNumber(digits(number)?), member }, step))
    }

    /// The ids of a list, where a comma inside brackets is part of an id.
    pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
        let mut inside = false;
        let between = move |c: char| {
            inside = c == '[' || inside && c != ']';
            c == ',' && !inside
        };
        list.split(between).filter(|id| !id.is_empty())
    }

    pub fn push_to(&self, out: &mut String) {
        push_number(out, self.number.0);
        match &self.member {
            Member::Whole => {}
            Member::Component(index) | Member::Task(index) => {
                out.push(if matches!(self.member, Member::Task(_)) { '_' } else { '+' });
                push_number(out, *index);
            }
            Member::Tasks(tasks) => out.extend(["_[", tasks, "]"]),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.push_to(&mut text);
        f.pad(&text)
    }
}

/// Array indices, such as `3-5,8-20:2%4`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskSet {
    /// Ascending, without repeats.
    pub tasks: Vec<i64>,
    /// How many may run at once.
    pub throttle: Option<i64>,
}

impl TaskSet {
    /// One more than the highest index that Slurm allows.
    pub const LIMIT: i64 = 4_000_001;

    pub fn parse(text: &str) -> Option<Self> {
        let (ranges, throttle) = match text.split_once('%') {
            Some((ranges, throttle)) => (ranges, Some(digits(throttle)?)),
            None => (text, None),
        };
        let mut tasks = Vec::new();
        for range in ranges.split(',') {
            let (range, stride) = range.split_once(':').unwrap_or((range, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, stride) = (digits(first)?, digits(last)?, digits(stride)?);
            if first > last || last >= Self::LIMIT || stride == 0 || tasks.len() as i64 > Self::LIMIT {
                return None;
            }
            tasks.extend((first..=last).step_by(stride as usize));
        }
        tasks.sort_unstable();
        tasks.dedup();
        Some(Self { tasks, throttle })
    }

    pub fn contains(&self, task: i64) -> bool {
        self.tasks.binary_search(&task).is_ok()
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.tasks.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        self.throttle.map_or(Ok(()), |throttle| write!(f, "%{throttle}"))
    }
}
