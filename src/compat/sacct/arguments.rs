//! sacct's options: which jobs, and which columns.

use super::past_time;
use crate::app::{About, Client, Reply, Request};
use crate::compat::layout::name_and_width;
use crate::compat::options::{Parsed, Spec, flag, optional, valued};
use crate::model::sacct_column::{self, Column};
use crate::model::units::{Unit, digits, parse_scaled};
use crate::model::{Error, Field, FieldSet, JobId, Period, Result, Seconds, State, Timestamp, hostlist};
use crate::store::filter::Test;
use crate::store::select::{Selection, Wanted};

/// Those with no help are Slurm's, and are refused by name.
pub const OPTIONS: &[Spec] = &[
    valued(&["accounts"], 'A', "Only jobs in these accounts"),
    flag(&["allclusters"], 'L', "Jobs of every cluster"),
    flag(&["allocations"], 'X', "Jobs without their steps"),
    flag(&["allusers"], 'a', "Everyone's jobs"),
    flag(&["array"], ' ', "A row for each waiting task of an array"),
    valued(&["associations"], 'x', "Only jobs of these association ids"),
    flag(&["brief"], 'b', "The columns JobID, State and ExitCode"),
    valued(&["clusters", "cluster"], 'M', "Jobs of these clusters, or of all"),
    valued(&["constraints"], 'C', "Only jobs with all of these constraints"),
    valued(&["delimiter"], ' ', "What -p and -P put between cells"),
    flag(&["duplicates"], 'D', "Every run of a requeued job or reused id"),
    valued(&["endtime"], 'E', "The end of the time window"),
    valued(&["flags"], 'F', "Only jobs with all of these flags"),
    valued(&["format", "fields"], 'o', "The columns, each with an optional %WIDTH; or ALL"),
    valued(&["group", "gid"], 'g', "Only jobs of these groups"),
    flag(&["help", "usage"], 'h', "This help"),
    flag(&["helpformat", "help-fields"], 'e', "The names of the columns"),
    valued(&["jobs"], 'j', "Only these jobs, each as JOB or JOB.STEP"),
    optional(&["json"], ' ', "Slurm's JSON in place of a table"),
    flag(&["local"], ' ', "Only the default cluster's jobs"),
    flag(&["long"], 'l', "Many columns of resource use"),
    valued(&["name"], ' ', "Only jobs with these names"),
    valued(&["ncpus"], 'I', "Only jobs that held N or MIN-MAX CPUs"),
    valued(&["nnodes"], 'i', "Only jobs that held N or MIN-MAX nodes"),
    flag(&["noconvert"], ' ', "Sizes in the units that they are kept in"),
    valued(&["nodelist"], 'N', "Only jobs that ran on any of these nodes"),
    flag(&["noheader"], 'n', "No header"),
    flag(&["parsable"], 'p', "Cells each followed by |"),
    flag(&["parsable2"], 'P', "Cells with | between them"),
    valued(&["partition"], 'r', "Only jobs in these partitions"),
    valued(&["qos"], 'q', "Only jobs with these QOS"),
    valued(&["reason"], 'R', "Only jobs that last waited for these reasons"),
    valued(&["starttime"], 'S', "The start of the time window"),
    valued(&["state"], 's', "Only jobs that were in these states within the window"),
    valued(&["timelimit-max"], 'K', "Only jobs with at most this time limit"),
    valued(&["timelimit-min"], 'k', "Only jobs with this time limit, or with -K, at least this"),
    flag(&["truncate"], 'T', "Cut Start and End to the window"),
    valued(&["units"], ' ', "Sizes in K, M, G, T or P"),
    valued(&["user", "uid", "users"], 'u', "Only jobs of these users"),
    flag(&["verbose"], 'v', "Say which window is searched"),
    flag(&["version"], 'V', "The version of Slurm that this follows"),
    valued(&["wckeys"], 'W', "Only jobs with these keys"),
    optional(&["whole-hetjob"], ' ', "Whether one component brings in the others: yes or no"),
    flag(&["batch-script"], 'B', ""),
    flag(&["completion"], 'c', ""),
    flag(&["env-vars"], ' ', ""),
    flag(&["expand-patterns"], ' ', ""),
    flag(&["federation"], ' ', ""),
    valued(&["file"], 'f', ""),
    flag(&["use-local-uid"], ' ', ""),
    optional(&["yaml"], ' ', ""),
];

const DEFAULT_COLUMNS: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_COLUMNS: &str = "JobID,State,ExitCode";
const LONG_COLUMNS: &str = "\
    JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,\
    AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,\
    Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,\
    AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,\
    TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,\
    TRESUsageOutTot";

pub struct Shown {
    pub column: &'static Column,
    /// The old name, where that is what was asked for.
    pub heading: &'static str,
    pub width: i32,
}

fn refuse(severity: &str, message: impl std::fmt::Display) -> Error {
    Error::Worded(format!("sacct: {severity}: {message}"))
}

pub fn columns(parsed: &Parsed) -> Result<Vec<Shown>> {
    let mut items = parsed.list("format");
    let presets =
        [("brief", BRIEF_COLUMNS), ("long", LONG_COLUMNS)].into_iter().filter(|(option, _)| parsed.has(option));
    items.extend(presets.flat_map(|(_, names)| names.split(',')).map(str::to_owned));
    if items.is_empty() {
        let own = std::env::var("SACCT_FORMAT").ok().filter(|names| !names.trim_matches([',', ' ']).is_empty());
        items = own
            .as_deref()
            .unwrap_or(DEFAULT_COLUMNS)
            .split(',')
            .map(|item| item.trim().to_owned())
            .filter(|item| !item.is_empty())
            .collect();
    }
    let mut shown: Vec<Shown> = Vec::new();
    for item in &items {
        let (name, width) = name_and_width(item);
        let named = if name.eq_ignore_ascii_case("all") {
            sacct_column::CURRENT.iter().map(|column| (column, column.name)).collect()
        } else {
            vec![
                sacct_column::abbreviated(name)
                    .ok_or_else(|| refuse("error", format!("Invalid field requested: \"{name}\"")))?,
            ]
        };
        for (column, heading) in named {
            // A field that is named twice has one width: the last that was given.
            let width = width
                .or(shown.iter().find(|earlier| earlier.heading == heading).map(|earlier| earlier.width))
                .unwrap_or(column.width);
            shown.iter_mut().filter(|earlier| earlier.heading == heading).for_each(|earlier| earlier.width = width);
            shown.push(Shown { column, heading, width });
        }
    }
    Ok(shown)
}

fn window(about: &About, parsed: &Parsed) -> Result<Period> {
    let time = |option| parsed.last(option).map(|text| past_time(about, text)).transpose();
    let (given_start, given_end) = (time("starttime")?, time("endtime")?);
    let start = given_start.unwrap_or(match (parsed.has("jobs"), parsed.has("state")) {
        (true, _) => Timestamp::EPOCH,
        (false, true) => about.now,
        (false, false) => about.zone.midnight(about.zone.date(about.now)),
    });
    let end = given_end.or(given_start.filter(|_| parsed.has("state"))).unwrap_or(about.now);
    if start > end {
        return Err(refuse(
            "error",
            format!(
                "Start time ({}) requested is after end time ({}).",
                about.zone.format(start),
                about.zone.format(end)
            ),
        ));
    }
    Ok(Period { start, end: end + Seconds(i64::from(end == start || end == about.now)) })
}

/// `1,2_[3,5],4.batch`: a comma between brackets belongs to its item.
fn jobs(parsed: &Parsed) -> Result<Vec<Wanted>> {
    let lists = parsed.options.iter().filter(|(name, _)| *name == "jobs");
    let wanted = |item: &str| {
        let (id, step) = JobId::parse_with_step(item.trim())
            .ok_or_else(|| refuse("fatal", format!("Bad job/step specified: {item}")))?;
        Ok(Wanted { id, step: step.map(str::to_owned) })
    };
    lists.flat_map(|(_, list)| JobId::split_list(list)).map(wanted).collect()
}

/// A test on names or numeric ids. A name that neither this machine nor the site knows is a mistake.
fn owners(client: &Client, names: Vec<String>, [field, id_field]: [Field; 2]) -> Result<Test> {
    let local_id = |name: &str| match field {
        Field::User => nix::unistd::User::from_name(name).ok().flatten().map(|user| user.uid.as_raw()),
        _ => nix::unistd::Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw()),
    };
    let (numbers, words): (Vec<String>, Vec<String>) = names.into_iter().partition(|name| digits(name).is_some());
    let strangers = client.ask(Request::Strangers { field, names: words.clone() }, |reply| {
        if let Reply::Names(names) = reply { Some(names) } else { None }
    })?;
    // Records that have only ids can still be found by a name that this machine knows.
    let id_of = |name: &String| {
        local_id(name).map(|id| id.to_string()).ok_or_else(|| {
            refuse("error", format!("Invalid {} id: {name}", if field == Field::User { "user" } else { "group" }))
        })
    };
    let numbers: Vec<String> = strangers.iter().map(id_of).chain(numbers.into_iter().map(Ok)).collect::<Result<_>>()?;
    Ok(Test::OneOf(if numbers.is_empty() { vec![field] } else { vec![field, id_field] }, [words, numbers].concat()))
}

fn tests(client: &Client, about: &About, parsed: &Parsed) -> Result<Vec<Test>> {
    let list = |option| Some(parsed.list(option)).filter(|list| !list.is_empty());
    let mut tests = Vec::new();
    match list("user").filter(|users| !users.contains(&"-1".to_owned())) {
        _ if parsed.last_of(&["allusers", "user"]) == Some("allusers") => {}
        Some(users) => tests.push(owners(client, users, [Field::User, Field::Uid])?),
        None if about.uid != 0 && !parsed.has("jobs") && !parsed.has("user") => {
            tests.push(Test::OneOf(vec![Field::User], vec![about.user.clone()]))
        }
        None => {}
    }
    tests.extend(list("group").map(|groups| owners(client, groups, [Field::Group, Field::Gid])).transpose()?);
    let one_of = [
        ("accounts", Field::Account),
        ("associations", Field::AssocId),
        ("name", Field::JobName),
        ("qos", Field::Qos),
        ("reason", Field::Reason),
        ("wckeys", Field::Wckey),
    ];
    tests.extend(one_of.into_iter().filter_map(|(option, field)| Some(Test::OneOf(vec![field], list(option)?))));
    tests.extend(
        [("constraints", Field::Constraints), ("flags", Field::Flags)]
            .into_iter()
            .filter_map(|(option, field)| Some(Test::Contains(field, list(option)?))),
    );
    tests.extend(list("partition").map(|names| Test::Lists(Field::Partition, names)));
    if let Some(nodes) = parsed.last("nodelist") {
        tests.push(Test::RanOn(
            hostlist::expand(nodes)
                .ok_or_else(|| refuse("error", format!("Invalid node list: {nodes}")))?
                .into_iter()
                .collect(),
        ));
    }
    for (option, field) in [("nnodes", Field::Nodes), ("ncpus", Field::Cpus)] {
        if let Some(range) = parsed.last(option) {
            let (least, most) = range.split_once('-').unwrap_or((range, range));
            let bounds = parse_scaled(least, Unit::Plain).zip(parse_scaled(most, Unit::Plain));
            tests.push(
                bounds
                    .map(|(least, most)| Test::Between(field, least..=most))
                    .ok_or_else(|| refuse("error", format!("invalid range --{option} '{range}'")))?,
            );
        }
    }
    let limit = |option| {
        parsed
            .last(option)
            .map(|text| {
                Seconds::from_limit(text)
                    .map(|limit| (limit.0 + 59) / 60 * 60)
                    .ok_or_else(|| refuse("error", format!("Invalid time limit: {text}")))
            })
            .transpose()
    };
    let (least, most) = (limit("timelimit-min")?, limit("timelimit-max")?);
    tests.extend(most.or(least).map(|most| Test::Between(Field::TimeLimit, least.unwrap_or(0)..=most)));
    Ok(tests)
}

pub fn selection(client: &Client, about: &About, parsed: &Parsed) -> Result<Selection> {
    let state = |name: &String| {
        State::typed(name).ok_or_else(|| refuse("fatal", format!("unrecognized job state value '{name}'")))
    };
    let named = parsed.list("clusters");
    let clusters = match named.as_slice() {
        _ if parsed.has("allclusters") || named.iter().any(|name| name == "all" || name == "-1") => {
            about.clusters.clone()
        }
        [] => about.clusters.iter().take(1).cloned().collect(),
        _ => named,
    };
    let whole_het = parsed.last("whole-hetjob").map(|answer| match answer.to_ascii_lowercase().as_str() {
        "" | "y" | "yes" => Ok(true),
        "n" | "no" => Ok(false),
        _ => Err(refuse("error", format!("Invalid --whole-hetjob value \"{answer}\". Valid values: [yes|no]."))),
    });
    Ok(Selection {
        clusters,
        window: window(about, parsed)?,
        jobs: jobs(parsed)?,
        states: parsed.list("state").iter().map(state).collect::<Result<_>>()?,
        tests: tests(client, about, parsed)?,
        duplicates: parsed.has("duplicates"),
        steps: !parsed.has("allocations"),
        whole_het: whole_het.transpose()?,
        fields: FieldSet::default(),
    })
}
