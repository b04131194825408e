//! `sacctmgr -P show event`: the cluster's size over time, and node downtime.

use std::sync::Arc;

use super::Context;
use super::chunks::Reader;
use super::sink::Sink;
use super::times::TimeReader;
use crate::model::Result;
use crate::store::events::Event;

struct Events {
    heading: String,
    columns: Vec<String>,
    context: Context,
}

pub fn recognize(head: &str, context: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    let heading = head.split_inclusive('\n').next().unwrap_or_default();
    let columns: Vec<String> = heading
        .split('|')
        .map(|name| name.trim().to_ascii_lowercase().replace(' ', "").trim_start_matches("time").to_owned())
        .collect();
    let is_events = ["nodename", "start", "end"].iter().all(|name| columns.iter().any(|column| column == name));
    Ok(is_events.then(|| {
        (Arc::new(Events { heading: heading.to_owned(), columns, context: context.clone() }) as _, heading.len())
    }))
}

impl Events {
    fn event(&self, times: &mut TimeReader<'_>, line: &str) -> Result<Event, String> {
        let cells: Vec<&str> = line.split('|').collect();
        let position = |name: &str| self.columns.iter().position(|column| column == name);
        // Only the reason is typed by a person, so spare delimiters are its own.
        let spare =
            cells.len().checked_sub(self.columns.len()).filter(|spare| *spare == 0 || position("reason").is_some());
        let spare = spare.ok_or_else(|| {
            format!("the row has {} cells for {} columns; correct it", cells.len(), self.columns.len())
        })?;
        let shift =
            |index: usize| if position("reason").is_some_and(|reason| index > reason) { index + spare } else { index };
        let get = |name: &str| {
            position(name).map(|index| cells[shift(index)..shift(index + 1)].join("|")).unwrap_or_default()
        };
        let mut time = |name: &str| {
            times
                .read(&get(name))
                .map(|reading| reading.earliest)
                .map_err(|expected| format!("{name} is {:?}, {expected}", get(name)))
        };
        let (start, end) = (
            time("start")?,
            if matches!(get("end").as_str(), "Unknown" | "None" | "") { None } else { Some(time("end")?) },
        );
        Ok(Event {
            cluster: get("cluster"),
            node: get("nodename"),
            start,
            end,
            state: get("state"),
            reason: get("reason"),
            tres: get("tres"),
        })
    }
}

impl Reader for Events {
    fn format(&self) -> &'static str {
        "sacctmgr events"
    }

    fn heading(&self) -> &str {
        &self.heading
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let mut times = TimeReader::new(self.context.zone, self.context.options.time_format.as_deref());
        let mut rows =
            text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty() && *line != self.heading.trim_end());
        rows.try_for_each(|(index, line)| match self.event(&mut times, line) {
            Ok(event) => sink.push_event(event),
            Err(reason) => sink.set_aside(first_line + index, line, reason),
        })
    }
}
