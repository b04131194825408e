//! Slurm's `jobcomp/filetxt` log: `Key=value` pairs, one job to a line.

use std::sync::Arc;

use super::Context;
use super::chunks::Reader;
use super::sacct::cells::Cells;
use super::sink::Sink;
use super::times::TimeReader;
use crate::model::record::Source;
use crate::model::sacct_column::{self, Column};
use crate::model::units::digits;
use crate::model::{Field, JobId, JobNumber, Member, Phase, Result, State, Tres, Zone};

pub const FORMAT: &str = "jobcomp";
const START: &str = "JobId=";

/// Each key, and the sacct column that spells its value the same way.
const KEYS: [(&str, &str); 26] = [
    ("JobId", "JobIDRaw"),
    ("UserId", ""),
    ("GroupId", ""),
    ("Name", "JobName"),
    ("JobState", "State"),
    ("Partition", "Partition"),
    ("TimeLimit", "TimelimitRaw"),
    ("StartTime", "Start"),
    ("EndTime", "End"),
    ("NodeList", "NodeList"),
    ("NodeCnt", "NNodes"),
    ("ProcCnt", "NCPUS"),
    ("WorkDir", "WorkDir"),
    ("ReservationName", "Reservation"),
    ("Gres", "ReqGRES"),
    ("Tres", ""),
    ("Account", "Account"),
    ("QOS", "QOS"),
    ("WcKey", "WCKey"),
    ("Cluster", "Cluster"),
    ("SubmitTime", "Submit"),
    ("EligibleTime", "Eligible"),
    ("ArrayJobId", ""),
    ("ArrayTaskId", ""),
    ("DerivedExitCode", "DerivedExitCode"),
    ("ExitCode", "ExitCode"),
];
const OTHER_KEYS: [&str; 4] = ["HetJobId", "HetJobOffset", "PackJobId", "PackJobOffset"];

pub struct Log {
    zone: Zone,
    columns: Vec<Option<&'static Column>>,
}

pub fn recognize(head: &str, context: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    let is_log = head.trim_start().starts_with(START) && head.contains(" JobState=") && head.contains(" NodeCnt=");
    Ok(is_log.then(|| (Arc::new(Log::new(context)) as _, 0)))
}

/// A value runs up to the next known key. A job's name may imitate any key, so it runs up to the last `JobState`.
fn pairs(mut text: &str) -> Vec<(&str, &str)> {
    let begins_pair = |rest: &str| {
        let mut keys = KEYS.iter().map(|(key, _)| key).chain(&OTHER_KEYS);
        keys.any(|key| rest.strip_prefix(key).is_some_and(|rest| rest.starts_with('=')))
    };
    let mut pairs = Vec::new();
    while let Some((key, rest)) = text.split_once('=') {
        let next_key = || rest.match_indices(' ').map(|(at, _)| at).find(|at| begins_pair(&rest[at + 1..]));
        let end = if key == "Name" { rest.rfind(" JobState=") } else { next_key() }.unwrap_or(rest.len());
        pairs.push((key, &rest[..end]));
        text = rest[end..].trim_start();
    }
    pairs
}

impl Log {
    pub fn new(context: &Context) -> Self {
        Self { zone: context.zone, columns: KEYS.iter().map(|(_, column)| sacct_column::named(column)).collect() }
    }

    fn fill(&self, cells: &mut Cells<'_>, text: &str) -> Result<(), String> {
        let pairs = pairs(text.trim());
        let get = |wanted: &str| pairs.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value);
        if !text.starts_with(START)
            || get("NodeCnt").is_none()
            || get("SubmitTime").is_some() && get("ExitCode").is_none_or(|code| !code.contains(':'))
        {
            return Err("the line is not a whole jobcomp record; correct it, or export the job with sacct".to_owned());
        }
        cells.begin();
        let never_ran = get("NodeList") == Some("(null)");
        for ((key, _), column) in KEYS.iter().zip(&self.columns) {
            let value = match *key {
                "StartTime" if never_ran => Some("None"),
                "NodeList" if never_ran => Some("None assigned"),
                "NodeCnt" | "ProcCnt" if never_ran => None,
                _ => get(key).filter(|value| !matches!(*value, "(null)" | "unknown") || *key == "EligibleTime"),
            };
            column.zip(value).map_or(Ok(()), |(column, value)| cells.set(column, value))?;
        }
        let row = &mut cells.row;
        for (key, name, id) in [("UserId", Field::User, Field::Uid), ("GroupId", Field::Group, Field::Gid)] {
            if let Some((text, number)) = get(key).and_then(|value| value.trim_end_matches(')').rsplit_once('(')) {
                row.set_text(name, text);
                row.put_number(id, digits(number));
            }
        }
        row.set_text(
            Field::ReqTres,
            &get("Tres").and_then(|list| list.parse::<Tres>().ok()).unwrap_or_default().to_string(),
        );
        let number = |keys: &[&str]| keys.iter().find_map(|key| digits(get(key)?));
        let member = |(number, member): (i64, Member)| JobId { number: JobNumber(number), member };
        let task = number(&["ArrayJobId"])
            .zip(number(&["ArrayTaskId"]).filter(|task| *task < crate::model::TaskSet::LIMIT).map(Member::Task));
        let component =
            number(&["HetJobId", "PackJobId"]).zip(number(&["HetJobOffset", "PackJobOffset"]).map(Member::Component));
        // Old logs never name arrays, and a job that never ran may be a range of tasks, so there only the raw id is known.
        let plain = (get("SubmitTime").is_some() && get("ArrayJobId").is_none() && !never_ran)
            .then(|| (row.job_number().0, Member::Whole));
        task.or(component).or(plain).map(member).into_iter().for_each(|id| row.set_job_id(&id));
        // The log is written as a run ends, by when a requeued job is already waiting again.
        if row.state().is_some_and(|state| state.phase() == Phase::Pending) && row.has(Field::End) {
            row.set_text(Field::State, State::Requeued.name());
        }
        row.set_source(Source::Completion);
        cells.finish()
    }
}

impl Reader for Log {
    fn format(&self) -> &'static str {
        FORMAT
    }

    fn may_start_at(&self, _: &str, line: &str) -> bool {
        line.starts_with(START)
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let mut cells = Cells::new(TimeReader::new(self.zone, None));
        let mut lines = text.lines().enumerate().peekable();
        while let Some((index, line)) = lines.next() {
            let mut record = line.to_owned();
            let mut open = line.starts_with(START) && !line.contains(" JobState=");
            while let Some((_, more)) = lines.next_if(|(_, next)| open && !next.starts_with(START)) {
                record.extend(["\n", more]);
                open = !more.contains(" JobState=");
            }
            if !record.trim().is_empty() {
                sink.settle(self.fill(&mut cells, &record), &mut cells.row, first_line + index, &record)?;
            }
        }
        Ok(())
    }
}
