//! PBS Pro and Torque accounting logs. A job is its `E` record, which is written when it ends.

use std::sync::Arc;

use super::Context;
use super::chunks::Reader;
use super::sink::Sink;
use crate::model::units::{MICROS, Unit, digits, parse_micros, parse_scaled};
use crate::model::{Field, JobId, JobNumber, Member, Record, Result, State, hostlist};

pub const FORMAT: &str = "PBS";

pub struct Log;

/// `DATE TIME;TYPE;ID;MESSAGE`, without the date.
fn parts(line: &str) -> Option<[&str; 3]> {
    let mut parts = line.splitn(4, ';');
    let (date, kind) = (parts.next()?, parts.next()?);
    let dated = date.len() >= 19 && date.bytes().all(|byte| byte.is_ascii_digit() || b"/ :.".contains(&byte));
    Some([kind, parts.next()?, parts.next()?])
        .filter(|_| dated && kind.len() == 1 && kind.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

pub fn recognize(head: &str, _: &Context) -> Result<Option<(Arc<dyn Reader>, usize)>> {
    Ok(head.lines().find(|line| !line.trim().is_empty()).and_then(parts).map(|_| (Arc::new(Log) as _, 0)))
}

fn pairs(message: &str) -> Vec<(&str, &str)> {
    let mut quoted = false;
    let between = |c: char| {
        quoted ^= c == '"';
        c == ' ' && !quoted
    };
    let words: Vec<&str> = if message.matches('"').count().is_multiple_of(2) {
        message.split(between).collect()
    } else {
        message.split(' ').collect()
    };
    words
        .into_iter()
        .filter_map(|word| word.split_once('='))
        .map(|(key, value)| (key, value.trim_matches('"')))
        .collect()
}

/// `13632kb`, `2gb`, or bytes.
fn size(text: &str) -> Option<i64> {
    parse_scaled(text.trim_end_matches(['b', 'B']), Unit::Plain)
}

fn seconds(text: &str) -> Option<i64> {
    digits(text).or_else(|| Some(parse_micros(text)? / MICROS))
}

/// The cores of one `exec_host` entry after its slash: `3`, `0-3,6` or `0*16`.
fn slots(cores: &str) -> Option<i64> {
    if let Some((_, count)) = cores.split_once('*') {
        return digits(count).filter(|count| *count < 1 << 20);
    }
    let range = |range: &str| {
        range
            .split_once('-')
            .map_or(Some(1), |(first, last)| Some(digits(last)? - digits(first)? + 1))
            .filter(|count| (1..1 << 20).contains(count))
    };
    cores.split(',').map(range).sum()
}

/// `12.server`, `12[3].server` or `12-3.server`. The record of a whole array, `12[]`, only repeats its tasks.
fn job_id(text: &str) -> Result<Option<JobId>, String> {
    let name = text.split('.').next().unwrap_or_default();
    let (number, member) = match name.split_once(['[', '-']) {
        Some((_, "]")) => return Ok(None),
        Some((number, task)) => (number, digits(task.trim_end_matches(']')).map(Member::Task)),
        None => (name, Some(Member::Whole)),
    };
    let id = digits(number).zip(member).map(|(number, member)| JobId { number: JobNumber(number), member });
    id.map(Some).ok_or_else(|| format!("the job id is {text:?}, not one like 123.server; correct the record"))
}

fn fill(row: &mut Record, id: &JobId, message: &str) -> Result<(), String> {
    let pairs = pairs(message);
    let get = |wanted: &str| pairs.iter().rfind(|(key, _)| *key == wanted).map(|(_, value)| *value);
    row.clear();
    row.set_job_id(id);
    for (key, field) in
        [("user", Field::User), ("group", Field::Group), ("jobname", Field::JobName), ("queue", Field::Partition)]
    {
        row.set_text(field, get(key).unwrap_or_default());
    }
    row.set_text(
        Field::Account,
        get("account")
            .or(get("project").filter(|project| *project != "_pbs_project_default"))
            .or(get("group"))
            .unwrap_or_default(),
    );
    type Parse = fn(&str) -> Option<i64>;
    let numbers: [(&str, Field, Parse); 12] = [
        ("ctime", Field::Submit, digits),
        ("etime", Field::Eligible, digits),
        ("start", Field::Start, digits),
        ("end", Field::End, digits),
        ("resources_used.walltime", Field::Elapsed, seconds),
        ("resources_used.cput", Field::TotalCpu, |text| seconds(text)?.checked_mul(MICROS)),
        ("resources_used.mem", Field::MaxRss, size),
        ("resources_used.vmem", Field::MaxVmSize, size),
        ("Resource_List.walltime", Field::TimeLimit, seconds),
        ("Resource_List.mem", Field::ReqMem, size),
        ("Resource_List.pmem", Field::ReqMemPerCpu, size),
        ("Resource_List.ncpus", Field::AllocCpus, digits),
    ];
    for (key, field, parse) in numbers {
        if let Some(value) = get(key) {
            let number =
                parse(value).ok_or_else(|| format!("{key} is {value:?}, which cannot be read; correct the record"))?;
            row.put_number(
                field,
                Some(number).filter(|number| {
                    *number > 0 || !matches!(field, Field::Start | Field::Eligible | Field::AllocCpus)
                }),
            );
        }
    }
    if !row.has(Field::End) {
        return Err("the record has no end time; if the log was cut off, copy it again".to_owned());
    }
    // A job that used nothing has no resources_used.
    row.set_number(Field::Elapsed, row.number(Field::Elapsed).unwrap_or(0));
    let entries: Vec<(&str, &str)> = get("exec_host")
        .into_iter()
        .flat_map(|hosts| hosts.split('+'))
        .map(|entry| entry.split_once('/').unwrap_or((entry, "0")))
        .collect();
    if !entries.is_empty() {
        let cores = entries
            .iter()
            .map(|(_, cores)| slots(cores))
            .sum::<Option<i64>>()
            .ok_or("exec_host cannot be read; correct the record")?;
        let mut hosts: Vec<&str> = entries.iter().map(|(host, _)| *host).collect();
        hosts.sort_unstable();
        hosts.dedup();
        row.set_number(Field::AllocCpus, row.number(Field::AllocCpus).unwrap_or(cores));
        row.set_number(Field::NodeCount, hosts.len() as i64);
        row.set_text(Field::NodeList, &hostlist::compress(&hosts));
    }
    let gpus =
        get("Resource_List.ngpus").and_then(digits).or(get("exec_gpus").map(|cards| cards.split('+').count() as i64));
    row.set_text(Field::AllocGres, &format!("gpu:{}", gpus.unwrap_or(0)));
    // The server adds 256 to a signal that it sent. Its own failures are negative: -29 (PBS Pro) and -11 (Torque) are the time limit.
    let (state, status, signal) = match get("Exit_status").and_then(|status| status.parse::<i64>().ok()) {
        Some(0) => (State::Completed, 0, 0),
        Some(-29 | -11) => (State::Timeout, 0, 0),
        Some(status @ 256..) => (State::Cancelled, 0, status - 256),
        Some(status) => (State::Failed, status, 0),
        None => (State::Cancelled, 0, 0),
    };
    row.set_text(Field::State, state.name());
    row.set_text(Field::ExitCode, &format!("{status}:{signal}"));
    Ok(())
}

impl Reader for Log {
    fn format(&self) -> &'static str {
        FORMAT
    }

    fn read(&self, text: &str, first_line: usize, sink: &mut Sink<'_>) -> Result<()> {
        let mut row = Record::default();
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let outcome = match parts(line) {
                Some(["E", id, message]) => match job_id(id).transpose() {
                    Some(id) => id.and_then(|id| fill(&mut row, &id, message)),
                    None => continue,
                },
                Some(_) => continue,
                None => Err("the line is not of the form DATE;TYPE;ID;MESSAGE; correct it".to_owned()),
            };
            sink.settle(outcome, &mut row, first_line + index, line)?;
        }
        Ok(())
    }
}
