//! One job of Slurm's JSON, in any of its versions from v0.0.37 on.

use serde_json::Value;

use crate::model::json_paths::{FLAGS, NUMBERS, STEP_NUMBERS, STEP_TEXTS, TEXTS, USAGE_LISTS};
use crate::model::record::{Source, UNLIMITED};
use crate::model::tres::{self, join_sorted};
use crate::model::units::{Bytes, Conversion, MICROS, Unit, push_scaled};
use crate::model::{Field, JobId, JobNumber, Member, Record, Seconds, State, TaskSet};

/// Slurm's markers for "not set" and "infinite" in 32 bits.
const UNSET: [i64; 2] = [0xffff_fffe, 0xffff_ffff];

/// A number, bare or wrapped in `set`, `infinite` and `number`.
fn number(value: &Value) -> Option<i64> {
    let bare = if value.is_object() { value.get("number").filter(|_| value["set"] == true)? } else { value };
    bare.as_i64().filter(|number| *number >= 0 && !UNSET.contains(number))
}

/// A string, or a list of strings, which is how later versions give states and flags.
fn words(value: &Value) -> Vec<&str> {
    value.as_str().into_iter().chain(value.as_array().into_iter().flatten().filter_map(Value::as_str)).collect()
}

fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('/').fold(value, |value, key| &value[key])
}

fn copy(from: &Value, row: &mut Record, numbers: &[(&str, Field)], texts: &[(&str, Field)]) {
    for (path, field) in numbers {
        let is_time = field.kind() == crate::model::Kind::Time;
        row.put_number(*field, number(at(from, path)).filter(|number| *number > 0 || !is_time));
    }
    for (path, field) in texts {
        row.set_text(*field, words(at(from, path)).first().unwrap_or(&""));
    }
    for (name, field) in [("total", Field::TotalCpu), ("user", Field::UserCpu), ("system", Field::SystemCpu)] {
        let part = |unit: &str| number(&from["time"][name][unit]);
        row.put_number(
            field,
            part("seconds")
                .map(|seconds| seconds.saturating_mul(MICROS).saturating_add(part("microseconds").unwrap_or(0))),
        );
    }
}

fn exit_code(code: &Value) -> String {
    let signal = number(&code["signal"]["id"]).or(number(&code["signal"]["signal_id"]));
    number(&code["return_code"])
        .or(signal.map(|_| 0))
        .map(|status| format!("{status}:{}", signal.unwrap_or(0)))
        .unwrap_or_default()
}

/// Later versions give a base state with flags, of which sacct shows these in its place.
fn set_state(row: &mut Record, value: &Value) {
    let words = words(value);
    let shown = [State::Resizing, State::Requeued, State::Revoked]
        .map(State::name)
        .into_iter()
        .find(|flag| words.contains(flag));
    row.set_text(Field::State, shown.or(words.first().copied()).unwrap_or_default());
}

/// Each entry's name, count and the entry itself.
fn tres_entries(list: &Value) -> impl Iterator<Item = (String, i64, &Value)> {
    list.as_array().into_iter().flatten().filter_map(|entry| {
        let (kind, name) = (entry["type"].as_str()?, entry["name"].as_str().unwrap_or_default());
        Some((
            if name.is_empty() { kind.to_owned() } else { format!("{kind}/{name}") },
            entry["count"].as_i64().filter(|count| *count >= 0)?,
            entry,
        ))
    })
}

fn allocation(list: &Value) -> String {
    crate::model::Tres(tres_entries(list).map(|(name, count, _)| (name, count)).collect()).to_string()
}

fn set_usage(row: &mut Record, step: &Value) {
    use Field::*;
    let spelled = |(name, count, _): (String, i64, &Value)| {
        let mut entry = format!("{name}=");
        match name.as_str() {
            tres::CPU => Seconds(count / 1_000).push_to(&mut entry),
            tres::MEM | "vmem" => push_scaled(&mut entry, count as f64, Unit::Plain, Conversion::Keep),
            _ => entry.push_str(&count.to_string()),
        }
        entry
    };
    for (path, amounts, places) in USAGE_LISTS {
        let list = at(step, path);
        row.set_text(amounts, &join_sorted(tres_entries(list).map(spelled).collect()));
        if let Some([nodes, tasks]) = places {
            row.set_text(
                nodes,
                &join_sorted(
                    tres_entries(list)
                        .filter_map(|(name, _, entry)| Some(format!("{name}={}", entry["node"].as_str()?)))
                        .collect(),
                ),
            );
            row.set_text(
                tasks,
                &join_sorted(
                    tres_entries(list)
                        .filter(|(name, ..)| name != tres::ENERGY)
                        .filter_map(|(name, _, entry)| Some(format!("{name}={}", number(&entry["task"])?)))
                        .collect(),
                ),
            );
        }
    }
    let columns = [
        ("requested", "mem", [AveRss, MaxRss, MaxRssNode, MaxRssTask]),
        ("requested", "vmem", [AveVmSize, MaxVmSize, MaxVmSizeNode, MaxVmSizeTask]),
        ("requested", "pages", [AvePages, MaxPages, MaxPagesNode, MaxPagesTask]),
        ("requested", "fs/disk", [AveDiskRead, MaxDiskRead, MaxDiskReadNode, MaxDiskReadTask]),
        ("consumed", "fs/disk", [AveDiskWrite, MaxDiskWrite, MaxDiskWriteNode, MaxDiskWriteTask]),
        ("requested", "cpu", [AveCpu, MinCpu, MinCpuNode, MinCpuTask]),
    ];
    for (direction, resource, [average, extreme, node, task]) in columns {
        let (kind, per_unit) = if resource == tres::CPU { ("min", 1_000) } else { ("max", 1) };
        let find = |kind: &str| tres_entries(&step["tres"][direction][kind]).find(|(name, ..)| name == resource);
        row.put_number(average, find("average").map(|(_, count, _)| count / per_unit));
        if let Some((_, count, entry)) = find(kind) {
            row.set_number(extreme, count / per_unit);
            row.set_text(node, entry["node"].as_str().unwrap_or_default());
            row.put_number(task, number(&entry["task"]));
        }
    }
}

/// Waiting tasks are a list like sacct's, or before 23.02 a bit mask in hexadecimal.
fn task_list(array: &Value) -> Option<String> {
    let text = array["task"].as_str().filter(|text| !text.is_empty())?;
    let throttle = number(at(array, "limits/max/running/tasks")).filter(|tasks| *tasks > 0);
    let Some(mask) = text.strip_prefix("0x") else {
        return Some(TaskSet::parse(text).map_or_else(
            || text.to_owned(),
            |set| TaskSet { throttle: set.throttle.or(throttle), ..set }.to_string(),
        ));
    };
    let nibbles = mask.chars().rev().take(TaskSet::LIMIT as usize / 4).map(|digit| digit.to_digit(16).unwrap_or(0));
    let tasks: Vec<i64> = nibbles
        .zip((0..).step_by(4))
        .flat_map(|(nibble, base)| (0..4).filter(move |bit| nibble >> bit & 1 == 1).map(move |bit| base + bit))
        .collect();
    Some(TaskSet { tasks, throttle }.to_string()).filter(|list| list.starts_with(|c: char| c.is_ascii_digit()))
}

fn job_id(job: &Value, raw: i64) -> JobId {
    let leader = |group: &Value| number(&group["job_id"]).filter(|id| *id > 0);
    let (array, het) = (&job["array"], &job["het"]);
    let in_array =
        leader(array).zip(task_list(array).map(Member::Tasks).or(number(&array["task_id"]).map(Member::Task)));
    let (number, member) =
        in_array.or(leader(het).zip(number(&het["job_offset"]).map(Member::Component))).unwrap_or((raw, Member::Whole));
    JobId { number: JobNumber(number), member }
}

/// `batch`, `0`, `5748.batch`, or an object with `step_id`.
fn step_name(step: &Value) -> Option<String> {
    let id = &step["step"]["id"];
    let id = id.get("step_id").unwrap_or(id);
    let name = id
        .as_str()
        .map(|text| text.rsplit('.').next().unwrap_or(text).to_owned())
        .or(id.as_i64().map(|number| number.to_string()))?;
    Some(number(at(step, "step/het/component")).map_or_else(|| name.clone(), |component| format!("{name}+{component}")))
        .filter(|_| !name.is_empty())
}

/// The job's row, then its steps' rows.
pub fn rows(job: &Value) -> Result<Vec<Record>, String> {
    let raw = number(&job["job_id"]).ok_or("the job has no job_id; give the output of `sacct --json`")?;
    if !job["time"].is_object() {
        return Err(
            "the job has no `time`, so this is the queue rather than the accounts; give the output of `sacct --json`"
                .to_owned(),
        );
    }
    let mut identity = Record::default();
    identity.set_number(Field::RawId, raw);
    identity.set_job_id(&job_id(job, raw));
    identity.set_source(Source::Json);
    identity.set_text(Field::Cluster, job["cluster"].as_str().unwrap_or_default());
    identity.set_text(Field::Account, job["account"].as_str().unwrap_or_default());
    let with_common = |from: &Value, state: &Value, allocated: &Value| {
        let mut row = identity.clone();
        set_state(&mut row, state);
        row.set_text(Field::ExitCode, &exit_code(&from["exit_code"]));
        row.set_text(Field::AllocTres, &allocation(allocated));
        row.put_number(
            Field::AllocCpus,
            tres_entries(allocated).find(|(name, ..)| name == tres::CPU).map(|(_, count, _)| count),
        );
        row
    };

    let mut row = with_common(job, at(job, "state/current"), at(job, "tres/allocated"));
    copy(job, &mut row, &NUMBERS, &TEXTS);
    row.set_text(
        Field::User,
        at(job, "association/user").as_str().filter(|_| !row.has(Field::User)).unwrap_or_default(),
    );
    row.set_text(Field::DerivedExitCode, &exit_code(&job["derived_exit_code"]));
    row.set_text(Field::ReqTres, &allocation(at(job, "tres/requested")));
    let requested = |wanted: &str| {
        tres_entries(at(job, "tres/requested")).find(|(name, ..)| name == wanted).map(|(_, count, _)| count)
    };
    row.put_number(Field::ReqMem, requested(tres::MEM).map(|mib| Bytes::from_mib(mib).0));
    row.put_number(Field::ReqNodes, requested(tres::NODE));
    row.put_number(
        Field::NodeCount,
        row.number(Field::AllocNodes).filter(|nodes| *nodes > 0).or(requested(tres::NODE)),
    );
    row.put_number(Field::AllocCpus, row.number(Field::AllocCpus).or(row.number(Field::ReqCpus)));
    row.put_number(
        Field::NeverEligible,
        (!row.has(Field::Eligible) && !at(job, "time/eligible").is_null()).then_some(1),
    );
    let limit = at(job, "time/limit");
    let unlimited = limit["infinite"] == true || *limit == UNSET[1];
    row.put_number(
        Field::TimeLimit,
        if unlimited { Some(UNLIMITED) } else { number(limit).map(|minutes| minutes.saturating_mul(60)) },
    );
    let flags = words(&job["flags"]);
    row.set_text(
        Field::Flags,
        &FLAGS.iter().filter(|(name, _)| flags.contains(name)).map(|(_, shown)| *shown).collect::<Vec<_>>().join(","),
    );

    let mut rows = vec![row];
    for step in job["steps"].as_array().into_iter().flatten() {
        let mut row = with_common(step, &step["state"], at(step, "tres/allocated"));
        row.set_text(Field::Step, &step_name(step).ok_or("a step has no id; export the job again")?);
        copy(step, &mut row, &STEP_NUMBERS, &STEP_TEXTS);
        set_usage(&mut row, step);
        rows.push(row);
    }
    // The job's own CPU times are often left at zero, where sacct's text adds up the steps.
    for field in [Field::TotalCpu, Field::UserCpu, Field::SystemCpu] {
        let of_steps = rows[1..].iter().filter_map(|step| step.number(field)).reduce(i64::saturating_add);
        let total = rows[0].number(field).max(of_steps);
        rows[0].put_number(field, total);
    }
    Ok(rows)
}
