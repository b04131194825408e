//! Job records from slurmdbd into the store. Loading a row twice changes nothing, so the windows overlap freely.

use indicatif::ProgressBar;

use super::queue::time;
use super::{NO_ANSWER, OVER_LIMIT, Slurm, fresh_delimiter, text_of};
use crate::db::audit::Actor;
use crate::db::{Connection, marks};
use crate::ingest::{self, Options};
use crate::model::{Error, Period, Phase, Result, Seconds, State, Timestamp, Zone};
use crate::site::Site;

/// Every record of before this is in the store, but for what [`HISTORY`] has yet to reach.
pub const IN_STEP: &str = "slurm records";
/// The history is read backwards, and has come this far.
const HISTORY: &str = "slurm history";
/// The start of 2002, before which there was no Slurm.
const BEGINNING: Timestamp = Timestamp(1_009_843_200);
/// The slices of the history shrink or grow towards this many rows.
const SLICE_ROWS: i64 = 50_000;
/// A window is not cut any shorter than this.
const SHORTEST_SPAN: Seconds = Seconds(600);
/// How long after its job a step's own end may reach slurmdbd.
const STEPS_SETTLE: Seconds = Seconds(5);

pub enum Choice<'a> {
    Within(Period),
    /// A window leaves out the jobs that never became eligible.
    CancelledWithin(Period),
    Ids(&'a [i64]),
}

pub struct Loader<'a> {
    pub slurm: &'a Slurm,
    pub site: &'a Site,
    pub cluster: &'a str,
    pub now: Timestamp,
}

/// The span to try after a window of `span` has failed, if slurmdbd may have found it too wide, too large or too slow.
pub fn narrowed(span: Seconds, error: Error) -> Result<Seconds> {
    let is_too_much = |problem: &str| OVER_LIMIT.iter().chain(&[NO_ANSWER]).any(|words| problem.contains(words));
    match &error {
        Error::Input { problem, .. } if span > SHORTEST_SPAN && is_too_much(problem) => {
            Ok(Seconds(span.0 / 4).max(SHORTEST_SPAN))
        }
        _ => Err(error),
    }
}

/// While slurmdbd catches up, a job can have its last state but no end yet. It is taken to be unfinished, since only
/// those are asked for again. So is a step that may only have borrowed the state and end of a job that was just cut
/// short, which could outrank its own. Gives `None` if there is neither.
fn without_half_ends(text: &str, delimiter: &str, now: Timestamp) -> Option<String> {
    let header: Vec<&str> = text.lines().next()?.split(delimiter).collect();
    let place = |name| header.iter().position(|title| *title == name);
    let (start, end, state, id) = (place("Start")?, place("End")?, place("State")?, place("JobID")?);
    let mut of_job = ("", None);
    // A cell may hold a newline, so rows go by their count of delimiters. Each shares its last piece with the next.
    let (mut pieces, mut has_changed) = (Vec::from_iter(text.split(delimiter)), false);
    for row in pieces.chunks_mut(header.len() - 1).filter(|row| row.len() > start.max(end).max(state).max(id)) {
        let named = row[state].split(' ').next().and_then(State::named);
        if !row[id].contains('.') {
            of_job = (row[end], named);
        } else if (row[end], named) == of_job
            && named != Some(State::Completed)
            && time(row[end]).is_some_and(|end| end >= now - STEPS_SETTLE)
        {
            row[end] = "Unknown";
        }
        if row[end] == "Unknown" && named.is_some_and(|state| state.phase() == Phase::Finished) {
            (row[state], has_changed) = (if time(row[start]).is_some() { "RUNNING" } else { "PENDING" }, true);
        }
    }
    has_changed.then(|| pieces.join(delimiter))
}

impl Loader<'_> {
    /// All or nothing, with `mark` set in the same transaction. Gives the count of rows.
    pub fn load(&self, choices: &[Choice<'_>], mark: Option<(&str, Timestamp)>) -> Result<i64> {
        let delimiter = fresh_delimiter();
        let ask = |choice: &Choice<'_>| {
            let window = |period: &Period| {
                [("--starttime", period.start), ("--endtime", period.end)]
                    .map(|(name, time)| format!("{name}={}", Zone::UTC.format(time)))
                    .to_vec()
            };
            let mut arguments = match choice {
                Choice::Within(period) => window(period),
                Choice::CancelledWithin(period) => [window(period), vec!["--state=CA".to_owned()]].concat(),
                Choice::Ids(ids) => {
                    vec![format!("--jobs={}", ids.iter().map(i64::to_string).collect::<Vec<_>>().join(","))]
                }
            };
            arguments.extend(
                ["--allusers", "--duplicates", "--parsable2", "--noconvert", "--format=ALL"].map(str::to_owned),
            );
            arguments.extend([format!("--delimiter={delimiter}"), format!("--clusters={}", self.cluster)]);
            let file = self.slurm.run("sacct", &arguments)?;
            if let Some(text) = without_half_ends(&text_of(&file)?, &delimiter, self.now) {
                std::fs::write(file.path(), text)?;
            }
            Ok(file)
        };
        let files =
            choices.iter().filter(|choice| !matches!(choice, Choice::Ids([]))).map(ask).collect::<Result<Vec<_>>>()?;
        self.commit(&files, Some(delimiter), mark)
    }

    pub fn commit(
        &self,
        files: &[tempfile::NamedTempFile],
        delimiter: Option<String>,
        mark: Option<(&str, Timestamp)>,
    ) -> Result<i64> {
        let options = Options {
            cluster: Some(self.cluster.to_owned()),
            delimiter,
            timezone: Some(Zone::UTC),
            ..Options::default()
        };
        let paths: Vec<_> = files.iter().map(|file| file.path().to_owned()).collect();
        let mut import = ingest::read(self.site, &paths, options, &[], &ProgressBar::hidden())?.import;
        let rows = import.sources.iter().map(|source| source.jobs + source.steps).sum();
        let note = |db: &Connection| mark.map_or(Ok(()), |(name, time)| marks::set(db, name, time));
        // Only what staff may have to look at goes into the log of imports.
        if import.set_aside.is_empty() && import.events.is_empty() {
            return import.commit_unlogged(self.site, note).map(|()| rows);
        }
        import
            .sources
            .iter_mut()
            .map(|source| &mut source.name)
            .chain(import.set_aside.iter_mut().map(|row| &mut row.source))
            .for_each(|name| *name = "Slurm".to_owned());
        import.commit(self.site, Actor { user: "slurm", now: self.now })?;
        note(&self.site.db()?).map(|()| rows)
    }

    /// Reads the next slice of the history, and adjusts `span` for the one after. Gives how far back it is in the
    /// store, or `None` once all of it is.
    pub fn more_history(&self, db: &Connection, span: &mut Seconds) -> Result<Option<Timestamp>> {
        let Some(end) = marks::get(db, HISTORY)?.or(marks::get(db, IN_STEP)?).filter(|end| *end > BEGINNING) else {
            return Ok(None);
        };
        let period = Period { start: (end - *span).max(BEGINNING), end };
        match self.load(&[Choice::Within(period), Choice::CancelledWithin(period)], Some((HISTORY, period.start))) {
            Ok(rows) => {
                let longest = if rows == 0 { Seconds::YEAR } else { Seconds::DAY * 30 };
                *span =
                    Seconds(span.0 * SLICE_ROWS / rows.max(SLICE_ROWS / 2)).clamp(Seconds::HOUR.min(*span), longest);
                Ok(Some(period.start))
            }
            Err(error) => {
                *span = narrowed(*span, error)?;
                Ok(Some(end))
            }
        }
    }

    /// Fixes where the history ends and the polling begins, unless that has been done.
    pub fn begin(&self, db: &Connection) -> Result<()> {
        [HISTORY, IN_STEP]
            .into_iter()
            .try_for_each(|mark| marks::get(db, mark)?.map_or_else(|| marks::set(db, mark, self.now), |_| Ok(())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_no_end_has_not_finished() {
        let export = |second: &str, third: &str| {
            format!(
                "Account|End|JobID|Start|State|WorkDir\na|9|two\nlines|5|FAILED|/\n\
                 a|Unknown|x|5|{second}|/\na|Unknown|x|None|{third}|/\n"
            )
        };
        let mended = export("RUNNING", "PENDING");
        assert_eq!(
            without_half_ends(&export("COMPLETED", "CANCELLED by 0"), "|", Timestamp(9)).as_ref(),
            Some(&mended)
        );
        assert_eq!(without_half_ends(&mended, "|", Timestamp(9)), None);
    }

    #[test]
    fn a_window_narrows_for_slurmdbds_limits_and_for_nothing_else() {
        let after = |span, said: &str| narrowed(span, Error::input(format!("sacct failed: {said}"), "")).ok();
        for said in ["sacct: error: Query result exceeds size limit", "sacct: error: Too wide of a date range in query"]
        {
            assert_eq!([after(Seconds::DAY, said), after(SHORTEST_SPAN, said)], [Some(Seconds::HOUR * 6), None]);
        }
        assert_eq!(after(Seconds::DAY, "sacct: error: Problem talking to the database: Connection refused"), None);
    }
}
