//! Slurm's queue, priorities and nodes, as its commands print them.

use super::config::Version;
use super::{Slurm, unknown_output};
use crate::model::{JobId, JobNumber, Member, Period, Result, Seconds, State, TaskSet, Timestamp, Tres, Zone, tres};

/// Before this, `OverSubscribe` told which jobs take whole nodes.
const HAS_EXCLUSIVE: Version = (26, 5);

macro_rules! queued {
    ($($field:ident $column:literal),* $(,)?) => {
        /// A row of `squeue`. What Slurm prints for nothing is empty.
        #[derive(Clone, Debug, Default)]
        pub struct Queued { $(pub $field: String),* }

        const COLUMNS: [&str; [$($column),*].len()] = [$($column),*];

        impl Queued {
            fn of([$($field),*]: [String; COLUMNS.len()]) -> Self {
                Self { $($field: if ["(null)", "N/A", "n/a"].contains(&$field.as_str()) { String::new() } else { $field }),* }
            }
        }
    };
}

queued! {
    number "JobID", array "ArrayJobID", tasks "ArrayTaskID", user "UserName", uid "UserID", group "GroupName", gid "GroupID",
    account "Account", qos "QOS", partition "Partition", state "State", reason "Reason", priority "PriorityLong", nice "Nice",
    submit "SubmitTime", eligible "EligibleTime", start "StartTime", end "EndTime", limit "TimeLimit", nodes "NumNodes",
    cpus "NumCPUs", task_count "NumTasks", cpus_per_task "cpus-per-task", memory "MinMemory", tres "tres-alloc",
    per_node "tres-per-node", exclusive "Exclusive", requeue "Requeue", batch "BatchFlag", restarts "RestartCnt",
    node_list "NodeList", planned_nodes "SchedNodes", features "Feature", required "ReqNodes", excluded "ExcNodes",
    dependency "Dependency", exit "exit_code", name "Name", directory "WorkDir", command "Command", comment "Comment",
}

pub fn count(text: &str) -> i64 {
    text.split('-').next().and_then(|first| first.parse().ok()).or(text.parse().ok()).unwrap_or(0)
}

pub fn time(text: &str) -> Option<Timestamp> {
    text.parse().ok().filter(|seconds| *seconds > 0).map(Timestamp)
}

impl Queued {
    /// Before 23.02, squeue calls everyone whom this host cannot look up `nobody`, and they would share one core cap.
    fn named(mut self) -> Self {
        for (name, id) in [(&mut self.user, &self.uid), (&mut self.group, &self.gid)] {
            if name == "nobody" && id != "65534" {
                name.clone_from(id);
            }
        }
        self
    }

    /// In the words of the newest version.
    fn of_version(mut self, version: Version) -> Self {
        if version < HAS_EXCLUSIVE && self.exclusive == "NO" {
            "NODE".clone_into(&mut self.exclusive);
        }
        self
    }

    pub fn takes_whole_nodes(&self) -> bool {
        ["NODE", "TOPO"].contains(&self.exclusive.as_str())
    }

    /// The status and the signal. Before 23.02 they are one number, as wait(2) gives it.
    pub fn exit(&self) -> (i32, i32) {
        let (status, signal) = match self.exit.split_once(':') {
            Some((status, signal)) => (count(status), count(signal)),
            None => (count(&self.exit) >> 8 & 255, count(&self.exit) & 127),
        };
        (status as i32, signal as i32)
    }

    pub fn number(&self) -> JobNumber {
        JobNumber(count(&self.number))
    }

    /// The number that `sbatch` printed.
    pub fn submission(&self) -> JobNumber {
        if self.tasks.is_empty() { self.number() } else { JobNumber(count(&self.array)) }
    }

    pub fn task_set(&self) -> Option<TaskSet> {
        TaskSet::parse(&self.tasks).filter(|_| !self.tasks.is_empty())
    }

    /// The last task of an array has the array's own number, which would name them all.
    pub fn id(&self) -> JobId {
        let member = match self.task_set() {
            Some(set) if set.tasks.len() == 1 => Member::Task(set.tasks[0]),
            Some(set) => Member::Tasks(TaskSet { throttle: None, ..set }.to_string()),
            None => Member::Whole,
        };
        JobId { number: self.submission(), member }
    }

    /// The states on the way to running or back to the queue go by the nearest that we know.
    pub fn state(&self) -> State {
        match self.state.as_str() {
            "CONFIGURING" | "SIGNALING" | "RESIZING" => State::Running,
            "STAGE_OUT" => State::Completing,
            "STOPPED" => State::Suspended,
            "REQUEUED" => State::Pending,
            name => State::named(name).unwrap_or(State::Pending),
        }
    }

    /// As `MM:SS`, `H:MM:SS` or `D-HH:MM:SS`.
    pub fn limit(&self) -> Option<Seconds> {
        Seconds::from_limit(&self.limit).filter(|limit| limit.0 > 0)
    }

    /// What it holds, or asks for.
    pub fn tres(&self) -> Tres {
        Tres(tres::counts(&self.tres).map(|(name, count)| (name.to_owned(), count)).collect())
    }
}

/// A waiting job's priority in one partition.
#[derive(Clone, Debug, Default)]
pub struct Priority {
    pub number: JobNumber,
    pub partition: String,
    pub priority: i64,
    pub site: i64,
    /// From 0 to 1: age, association, fair-share, job size, partition and QOS.
    pub factors: [f64; 6],
    /// The points for resources, by name.
    pub tres_points: Vec<(String, f64)>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub state: String,
    pub busy_cpus: i64,
    pub busy_memory_mib: i64,
    pub reason: String,
    pub by: String,
    pub since: Option<Timestamp>,
}

fn format(columns: &[&str], delimiter: &str) -> String {
    columns.iter().map(|column| format!("{column}:{delimiter}")).collect::<Vec<_>>().join(",")
}

// `--local` leaves out the other clusters of a federation.
impl Slurm {
    /// Everyone's jobs, or one uid's, with those that have lately ended.
    pub fn jobs(&self, version: Version, uid: Option<u32>) -> Result<Vec<Queued>> {
        let columns = COLUMNS
            .map(|column| if column == "Exclusive" && version < HAS_EXCLUSIVE { "OverSubscribe" } else { column });
        let whose = uid.map(|uid| format!("--user={uid}"));
        let arguments = |delimiter: &str| {
            ["--all", "--local", "--states=all", "--noheader", "--Format", &format(&columns, delimiter)]
                .map(str::to_owned)
                .into_iter()
                .chain(whose)
                .collect()
        };
        let rows = self.rows("squeue", arguments)?;
        let jobs: Vec<Queued> = rows.into_iter().map(|row| Queued::of(row).named().of_version(version)).collect();
        match jobs.iter().find(|job| job.number().0 <= 0 || time(&job.submit).is_none()) {
            Some(odd) => Err(unknown_output("squeue", &format!("{} {}", odd.number, odd.submit))),
            None => Ok(jobs),
        }
    }

    pub fn priorities(&self) -> Result<Vec<Priority>> {
        let arguments = |delimiter: &str| {
            vec![
                "--local".to_owned(),
                "--noheader".to_owned(),
                "--format".to_owned(),
                "irYSabfjpqT".chars().map(|letter| format!("%{letter}{delimiter}")).collect(),
            ]
        };
        let read = |[id, partition, priority, site, factors @ .., points]: [String; 11]| {
            let whole = |text: &str| text.trim().parse::<f64>().map_err(|_| unknown_output("sprio", text));
            let tres_points = tres::entries(points.trim())
                .filter_map(|(name, points)| Some((name.to_owned(), points.parse().ok()?)))
                .collect();
            let factors = factors
                .map(|factor| factor.trim().parse().ok().filter(|factor: &f64| factor.is_finite()).unwrap_or(0.0));
            Ok(Priority {
                number: JobNumber(whole(&id)? as i64),
                partition,
                priority: whole(&priority)? as i64,
                site: whole(&site)? as i64,
                factors,
                tres_points,
            })
        };
        self.rows("sprio", arguments)?.into_iter().map(read).collect()
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        let columns = ["NodeList", "StateLong", "CPUsState", "AllocMem", "TimeStamp", "User", "Reason"];
        let rows = self.rows("sinfo", |delimiter| {
            ["--all", "--local", "--Node", "--noheader", "--Format", &format(&columns, delimiter)]
                .map(str::to_owned)
                .into()
        })?;
        let node = |[name, state, cpus, memory, since, by, reason]: [String; 7]| {
            let (busy_cpus, by) = (
                count(cpus.split('/').next().unwrap_or_default()),
                by.split('(').next().unwrap_or_default().to_owned(),
            );
            Node { name, state, busy_cpus, busy_memory_mib: count(&memory), reason, by, since: time(&since) }
        };
        Ok(rows.into_iter().map(node).collect())
    }

    /// By account and user: the shares, the decayed usage and the fair-share factor.
    pub fn shares(&self) -> Result<Vec<[String; 5]>> {
        self.plain_rows("sshare", &["-anP", "-o", "Account,User,RawShares,RawUsage,FairShare"])
    }

    /// By account and user: CPU-seconds.
    pub fn usage(&self, cluster: &str, period: Period) -> Result<Vec<[String; 3]>> {
        let [start, end] = [("start", period.start), ("end", period.end)]
            .map(|(name, time)| format!("{name}={}", Zone::UTC.format(time)));
        let arguments = [
            "-nP",
            "-t",
            "seconds",
            "-T",
            "cpu",
            "cluster",
            "AccountUtilizationByUser",
            &format!("clusters={cluster}"),
            &start,
            &end,
            "format=account,login,used",
        ];
        self.plain_rows("sreport", &arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_versions_tell_the_same_in_other_words() {
        let exit = |text: &str| Queued { exit: text.to_owned(), ..Queued::default() }.exit();
        assert_eq!(["768", "3:0", "15", "0:15"].map(exit), [(3, 0), (3, 0), (0, 15), (0, 15)]);
        let is_whole = |(version, text): (Version, &str)| {
            Queued { exclusive: text.to_owned(), ..Queued::default() }.of_version(version).takes_whole_nodes()
        };
        let said = [((24, 11), "NO"), ((26, 5), "NODE"), ((24, 11), "OK"), ((26, 5), "NO")];
        assert_eq!(said.map(is_whole), [true, true, false, false]);
    }
}
