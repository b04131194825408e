//! `sacct --json`, in the shape of Slurm's data parser v0.0.43.

use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};

use super::each_job;
use super::values::{Style, planned};
use crate::app::Client;
use crate::compat::SLURM_VERSION;
use crate::efficiency::elapsed;
use crate::model::json_paths::{FLAGS, NUMBERS, STEP_NUMBERS, STEP_TEXTS, TEXTS, USAGE_LISTS};
use crate::model::record::UNLIMITED;
use crate::model::units::{Bytes, MICROS, Unit, digits, parse_micros, parse_scaled};
use crate::model::{Field, Record, Result, TaskSet, hostlist, tres};
use crate::site::caller::user_name;
use crate::store::select::Selection;

const PARSER: &str = "data_parser/v0.0.43";

fn place<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('/').fold(object, |value, key| &mut value[key])
}

fn wrapped(number: Option<i64>) -> Value {
    json!({
        "set": number.is_some_and(|number| number >= 0),
        "infinite": number == Some(UNLIMITED),
        "number": number.unwrap_or(0).max(0),
    })
}

fn exit_code(code: Option<&str>) -> Value {
    let (status, signal) = code
        .and_then(|code| code.split_once(':'))
        .map_or((None, None), |(status, signal)| (digits(status), digits(signal).filter(|signal| *signal > 0)));
    let name = signal
        .and_then(|signal| nix::sys::signal::Signal::try_from(signal as i32).ok())
        .map_or("", |signal| signal.as_str().trim_start_matches("SIG"));
    let word = match status {
        _ if signal.is_some() => "SIGNALED",
        Some(0) => "SUCCESS",
        Some(_) => "ERROR",
        None => "PENDING",
    };
    json!({
        "status": [word],
        "return_code": wrapped(status.filter(|_| signal.is_none())),
        "signal": { "id": wrapped(signal), "name": name },
    })
}

fn tres_entry(name: &str, count: i64) -> Value {
    let (kind, detail) = name.split_once('/').unwrap_or((name, ""));
    json!({
        "type": kind,
        "name": detail,
        "id": tres::BUILT_IN.iter().position(|known| *known == name).map_or(0, |index| index + 1),
        "count": count,
    })
}

/// In Slurm's order of resources.
fn tres_list(mut entries: Vec<Value>) -> Value {
    entries.sort_by_key(|entry| entry["id"].as_i64().filter(|id| *id > 0).unwrap_or(i64::MAX));
    entries.into()
}

fn allocation(list: Option<&str>) -> Value {
    tres_list(tres::counts(list.unwrap_or_default()).map(|(name, count)| tres_entry(name, count)).collect())
}

fn common(row: &Record, style: &Style, numbers: &[(&str, Field)], texts: &[(&str, Field)]) -> Value {
    let mut object = json!({});
    for (path, field) in numbers {
        let is_wrapped = matches!(field, Field::Priority | Field::Energy)
            || row.is_step() && matches!(field, Field::Start | Field::End);
        let number = row.number(*field).unwrap_or(0);
        *place(&mut object, path) = if is_wrapped { wrapped(Some(number)) } else { number.into() };
    }
    for (path, field) in texts {
        *place(&mut object, path) = row.text(*field).unwrap_or_default().into();
    }
    for (name, field) in [("total", Field::TotalCpu), ("user", Field::UserCpu), ("system", Field::SystemCpu)] {
        let micros = row.number(field).or(row.number(Field::CpuUsed).filter(|_| field == Field::TotalCpu)).unwrap_or(0);
        object["time"][name] = json!({ "seconds": micros / MICROS, "microseconds": micros % MICROS });
    }
    object["time"]["elapsed"] = elapsed(row, style.now).map_or(0, |elapsed| elapsed.0).into();
    object["time"]["limit"] = wrapped(
        row.number(Field::TimeLimit).map(|limit| if limit > 0 { limit.saturating_add(59) / 60 } else { limit }),
    );
    object["exit_code"] = exit_code(row.text(Field::ExitCode));
    object["tres"]["allocated"] = match (row.text(Field::AllocTres), row.number(Field::Cpus).filter(|cpus| *cpus > 0)) {
        (None, Some(cpus)) => json!([tres_entry(tres::CPU, cpus)]),
        (list, _) => allocation(list),
    };
    object["kill_request_user"] = row
        .number(Field::CancelledBy)
        .map(|uid| user_name(uid as u32).unwrap_or_else(|| uid.to_string()))
        .unwrap_or_default()
        .into();
    object
}

fn step(job: &Record, step: &Record, style: &Style) -> Value {
    let mut object = common(step, style, &STEP_NUMBERS, &STEP_TEXTS);
    object["state"] = json!(step.text(Field::State).as_slice());
    object["step"]["id"] = format!(
        "{}.{}",
        job.number(Field::RawId).unwrap_or(job.job_number().0),
        step.text(Field::Step).unwrap_or_default()
    )
    .into();
    object["nodes"]["list"] = step.text(Field::NodeList).and_then(hostlist::expand).unwrap_or_default().into();
    for (path, amounts, places) in USAGE_LISTS {
        let noted = |field: Field, wanted: &str| {
            tres::entries(step.text(field).unwrap_or_default())
                .find(|(name, _)| *name == wanted)
                .map(|(_, value)| value)
        };
        let entry = |(name, value): (&str, &str)| {
            let mut entry = tres_entry(
                name,
                if name == tres::CPU { parse_micros(value)? / 1_000 } else { parse_scaled(value, Unit::Plain)? },
            );
            if let Some([nodes, tasks]) = places {
                (entry["task"], entry["node"]) = (
                    noted(tasks, name).and_then(digits).unwrap_or(0).into(),
                    noted(nodes, name).unwrap_or_default().into(),
                );
            }
            Some(entry)
        };
        // A dump without the usage lists may still have the memory columns.
        let memory = [(Field::UsageInMax, Field::MaxRss), (Field::UsageInAve, Field::AveRss)]
            .into_iter()
            .filter(|(list, _)| *list == amounts && !step.has(amounts));
        let memory = memory.filter_map(|(_, column)| Some(tres_entry(tres::MEM, step.number(column)?)));
        *place(&mut object, path) =
            tres_list(tres::entries(step.text(amounts).unwrap_or_default()).filter_map(entry).chain(memory).collect());
    }
    object
}

fn job(job: &Record, steps: &[Record], style: &Style) -> Value {
    let mut object = common(job, style, &NUMBERS, &TEXTS);
    let text = |field| Value::from(job.text(field).unwrap_or_default());
    let number_if = |member: bool| if member { job.job_number().0 } else { 0 };
    let mib = |field| wrapped(job.number(field).map(|bytes| Bytes(bytes).mib()));
    let throttle = job.text(Field::ArrayTasks).and_then(|tasks| TaskSet::parse(tasks)?.throttle);
    let flags = FLAGS.iter().filter(|(_, shown)| {
        job.text(Field::Flags).is_some_and(|flags| flags.replace("Recieved", "Received").contains(shown))
    });
    let others = [
        ("job_id", job.number(Field::RawId).unwrap_or(job.job_number().0).into()),
        ("account", text(Field::Account)),
        ("cluster", text(Field::Cluster)),
        ("association/account", text(Field::Account)),
        ("association/cluster", text(Field::Cluster)),
        ("association/user", text(Field::User)),
        ("association/partition", "".into()),
        ("array/job_id", number_if(job.has(Field::ArrayTask) || job.has(Field::ArrayTasks)).into()),
        ("array/task_id", wrapped(job.number(Field::ArrayTask))),
        ("array/task", text(Field::ArrayTasks)),
        ("array/limits/max/running/tasks", throttle.unwrap_or(0).into()),
        ("het/job_id", number_if(job.has(Field::HetOffset)).into()),
        ("het/job_offset", wrapped(job.number(Field::HetOffset))),
        (
            "allocation_nodes",
            job.number(Field::AllocNodes)
                .or(job.number(Field::NodeCount).filter(|_| job.has(Field::Start)))
                .unwrap_or(0)
                .into(),
        ),
        ("derived_exit_code", exit_code(job.text(Field::DerivedExitCode))),
        ("flags", flags.map(|(name, _)| *name).collect()),
        ("required/memory_per_cpu", mib(Field::ReqMemPerCpu)),
        ("required/memory_per_node", mib(Field::ReqMemPerNode)),
        ("reservation/id", job.text(Field::ReservationId).and_then(digits).unwrap_or(0).into()),
        ("state/current", json!(job.text(Field::State).as_slice())),
        ("time/planned", wrapped(planned(job, style.now, false).map(|wait| wait.max(0)))),
        ("tres/requested", allocation(job.text(Field::ReqTres))),
        ("wckey/flags", json!([])),
        ("steps", steps.iter().map(|row| step(job, row, style)).collect()),
    ];
    others.into_iter().for_each(|(path, value)| *place(&mut object, path) = value);
    object
}

pub fn print(client: &Client, selection: Selection, style: &Style, arguments: &[String]) -> Result<u8> {
    let version: Vec<&str> = SLURM_VERSION.split('.').collect();
    let meta = json!({
        "plugin": { "type": "", "name": "", "data_parser": PARSER, "accounting_storage": "coreyear" },
        "command": (["sacct"].into_iter().chain(arguments.iter().map(String::as_str)).collect::<Vec<_>>()),
        "slurm": {
            "version": { "major": version[0], "micro": version[2], "minor": version[1].trim_start_matches('0') },
            "release": SLURM_VERSION,
            "cluster": selection.clusters.first(),
        },
    });
    let (mut out, mut separator) = (BufWriter::with_capacity(1 << 16, io::stdout().lock()), "");
    write!(out, "{{\"jobs\": [")?;
    each_job(client, selection, |row, steps| {
        style.adjust(row, steps);
        writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
        Ok(serde_json::to_writer(&mut out, &job(row, steps, style)).map_err(io::Error::from)?)
    })?;
    writeln!(out, "\n], \"meta\": {meta}, \"errors\": [], \"warnings\": []}}")?;
    Ok(out.flush().map(|()| 0)?)
}
