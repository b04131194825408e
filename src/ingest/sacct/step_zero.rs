//! A spreadsheet takes the step `123.0` for a number, and saves it as `123`.

use super::cells::tidy_step;
use crate::model::{Field, Member, Record};

/// Remembers the last job's row.
#[derive(Default)]
pub struct StepZero {
    job: Record,
}

fn has_owner(row: &Record) -> bool {
    row.has(Field::User) || row.has(Field::Partition)
}

impl StepZero {
    /// A step has no user or partition. Where a dump has neither, it has its own name and starts while its job runs.
    fn belongs(&self, row: &Record) -> bool {
        let (job, start) = (&self.job, row.number(Field::Start));
        let starts_within = start.is_some()
            && job.number(Field::Start) <= start
            && job.number(Field::End).is_none_or(|end| start < Some(end) || start == job.number(Field::Start));
        let is_named_apart = row.text(Field::JobName) != job.text(Field::JobName);
        job.number(Field::JobNumber) == row.number(Field::JobNumber)
            && !has_owner(row)
            && (has_owner(job) || is_named_apart && starts_within)
    }

    pub fn restore(&mut self, row: &mut Record) {
        if row.is_step() || row.member() != Member::Whole {
            return;
        }
        if self.belongs(row) {
            row.set_text(Field::Step, "0");
            tidy_step(row);
        } else {
            self.job.clone_from(row);
        }
    }
}
