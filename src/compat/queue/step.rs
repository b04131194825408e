//! One `srun`: which task goes on which of the job's nodes, and what each reads, writes and is told.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::thread::JoinHandle;

use super::job_options::{exported, own_umask};
use super::session::Session;
use super::terminal::Terminal;
use crate::compat::options::Parsed;
use crate::model::error::AtPath;
use crate::model::{Error, Result, TaskSet, hostlist};
use crate::runner::environment::{Allocation, per_node};
use crate::runner::files::{Place, open_output};
use crate::runner::messages::{StepRequest, Task};
use crate::scheduler::Spec;
use crate::scheduler::job::{Exit, Per, Share};
use crate::settings;

const MAX_TASKS: i64 = 100_000;

struct Spread<'a> {
    /// What the job holds on each node, and how many of the step's tasks it gets.
    nodes: Vec<(&'a Share, i64)>,
    cpus_per_task: i64,
}

/// What the step leaves unsaid, it takes from the job.
fn spread<'a>(allocation: &'a Allocation, spec: &Spec, overcommit: bool) -> Result<Spread<'a>, &'static str> {
    let need = &spec.need;
    let (wanted, unwanted) =
        hostlist::expand(&need.required).zip(hostlist::expand(&need.excluded)).ok_or("Invalid node name specified")?;
    let usable =
        |share: &&Share| (wanted.is_empty() || wanted.contains(&share.node)) && !unwanted.contains(&share.node);
    let mut nodes: Vec<_> = allocation.shares.iter().filter(usable).map(|share| (share, 0)).collect();
    if nodes.len() < wanted.len().max(need.nodes.map_or(1, |(fewest, _)| fewest as usize)) {
        return Err("Requested node configuration is not available");
    }
    nodes.truncate(
        need.nodes.map(|(_, most)| most).into_iter().chain(need.tasks).min().map_or(usize::MAX, |most| most as usize),
    );
    let own_tasks = nodes.iter().map(|(share, _)| share.tasks).sum();
    let tasks = need
        .tasks
        .map(i64::from)
        .or(need.tasks_per_node.map(|each| i64::from(each) * nodes.len() as i64))
        .unwrap_or(own_tasks);
    let cpus: i64 = nodes.iter().map(|(share, _)| share.cpus).sum();
    let cpus_per_task = need.cpus_per_task.map_or(allocation.cpus_per_task.min(cpus / tasks.max(1)).max(1), i64::from);
    let room = |share: &Share| {
        need.tasks_per_node.map_or(i64::MAX, i64::from).min(if overcommit {
            i64::MAX
        } else {
            share.cpus / cpus_per_task
        })
    };
    for _ in 0..tasks.min(MAX_TASKS + 1) {
        let open = nodes.iter_mut().filter(|(share, dealt)| *dealt < room(share));
        // A node is filled up to the job's own tasks there before any goes over.
        open.min_by_key(|(share, dealt)| (*dealt >= share.tasks, *dealt))
            .filter(|_| tasks <= MAX_TASKS)
            .ok_or("More processors requested than permitted")?
            .1 += 1;
    }
    nodes.retain(|(.., dealt)| *dealt > 0);
    Ok(Spread { nodes, cpus_per_task })
}

/// Where the tasks' streams go: a file for each name, or this command's own.
struct Streams<'a> {
    spec: &'a Spec,
    allocation: &'a Allocation,
    label: bool,
    files: HashMap<String, File>,
    labellers: Vec<JoinHandle<()>>,
}

impl Streams<'_> {
    fn path(&self, pattern: &str, place: Place<'_>) -> String {
        if pattern == "none" { "/dev/null".to_owned() } else { self.allocation.names.file(pattern, place) }
    }

    fn input(&self, place: Place<'_>) -> Result<OwnedFd> {
        let path = match self.spec.stdin.as_str() {
            "" | "all" | "0" if place.task == 0 => return Ok(io::stdin().as_fd().try_clone_to_owned()?),
            "" | "all" | "0" => "/dev/null".to_owned(),
            pattern => self.path(pattern, place),
        };
        Ok(File::open(Path::new(&self.spec.directory).join(&path)).at_path(path)?.into())
    }

    fn output(&mut self, pattern: &str, own: impl AsFd, place: Place<'_>) -> Result<OwnedFd> {
        let mut target: File = match self.path(pattern, place) {
            path if path.is_empty() || path == "all" => own.as_fd().try_clone_to_owned()?.into(),
            path if self.files.contains_key(&path) => self.files[&path].try_clone()?,
            path => {
                let file =
                    open_output(&Path::new(&self.spec.directory).join(&path), self.spec.append).at_path(&path)?;
                self.files.entry(path).or_insert(file).try_clone()?
            }
        };
        if !self.label {
            return Ok(target.into());
        }
        let ((reader, writer), label) = (io::pipe()?, format!("{}: ", place.task));
        self.labellers.push(std::thread::spawn(move || {
            let lines = BufReader::new(reader).split(b'\n');
            let _ = lines
                .map_while(Result::ok)
                .try_for_each(|line| target.write_all(&[label.as_bytes(), &line, b"\n"].concat()));
        }));
        Ok(writer.into())
    }

    fn of_task(&mut self, place: Place<'_>) -> Result<[OwnedFd; 3]> {
        let Spec { stdout, stderr, .. } = self.spec;
        Ok([
            self.input(place)?,
            self.output(stdout, io::stdout(), place)?,
            self.output(if stderr.is_empty() { stdout } else { stderr }, io::stderr(), place)?,
        ])
    }
}

/// Gives the task a terminal in place of each of its streams that is one.
pub fn start(session: &Session, mut task: Task, streams: [OwnedFd; 3]) -> Result<Option<Terminal>> {
    task.terminal &= streams[0].is_terminal();
    let (terminal, inner) = task.terminal.then(Terminal::open).transpose()?.unzip();
    let chosen =
        streams.each_ref().map(|stream| inner.as_ref().filter(|_| stream.is_terminal()).unwrap_or(stream).as_fd());
    session.start(task, chosen).map(|()| terminal)
}

/// `alone` is for an `srun` that is the whole job.
pub fn run(session: &Session, parsed: &Parsed, spec: &Spec, alone: bool) -> Result<u8> {
    let (allocation, overlaps) = (&session.allocation, parsed.has("overlap") || parsed.has("overcommit"));
    let whole_job = Spec { need: Default::default(), ..spec.clone() };
    let Spread { nodes, cpus_per_task } =
        spread(allocation, if alone { &whole_job } else { spec }, overlaps).map_err(|why| {
            Error::Worded(format!("srun: error: Unable to create step for job {}: {why}", allocation.number))
        })?;
    let names: Vec<String> = nodes.iter().map(|(share, _)| share.node.clone()).collect();
    let tasks: i64 = nodes.iter().map(|(.., tasks)| tasks).sum();
    let per_task = spec
        .need
        .gpus
        .as_ref()
        .filter(|gpus| gpus.per == Per::Task)
        .map(|gpus| gpus.count)
        .or(allocation.cards_per_task);
    let cards = spec
        .need
        .gpus
        .as_ref()
        .map_or(0, |gpus| gpus.count as usize * if gpus.per == Per::Task { tasks as usize } else { 1 });
    let (node_list, dealt) = (hostlist::compress(&names), per_node(nodes.iter().map(|(.., tasks)| *tasks)));
    let request = StepRequest {
        name: spec.name.clone(),
        tasks: tasks as usize,
        cpus: tasks * cpus_per_task,
        cards,
        nodes: names,
        overlaps,
        all_or_none: parsed.last("kill-on-bad-exit").is_some_and(|value| value != "0"),
        is_shell: false,
        ends_job: alone,
    };
    let grant = session.begin(request)?;
    let of_step = settings! {
        "SLURM_STEP_ID" | "SLURM_STEPID" => Some(grant.step),
        "SLURM_NTASKS" | "SLURM_NPROCS" | "SLURM_STEP_NUM_TASKS" => Some(tasks),
        "SLURM_NNODES" | "SLURM_STEP_NUM_NODES" => Some(nodes.len()),
        "SLURM_STEP_NODELIST" => Some(&node_list),
        "SLURM_TASKS_PER_NODE" | "SLURM_STEP_TASKS_PER_NODE" => Some(&dealt),
        "SLURM_CPUS_PER_TASK" => spec.need.cpus_per_task,
        "SLURM_LAUNCH_NODE_IPADDR" => Some("127.0.0.1"),
    };
    let (inherited, umask) = (exported(parsed.last("export"), alone)?, own_umask());
    let mut streams =
        Streams { spec, allocation, label: parsed.has("label"), files: HashMap::new(), labellers: Vec::new() };
    let (mut homes, mut terminal) = (Vec::new(), None);
    for (node_index, (share, count)) in nodes.iter().enumerate() {
        for local in 0..*count as usize {
            let place = Place { step: Some(grant.step), task: homes.len(), node_index, node: &share.node };
            let cards = if grant.cards.is_empty() { &share.cards } else { &grant.cards };
            let own = per_task.and_then(|each| cards.chunks(each.max(1) as usize).nth(local)).unwrap_or(cards);
            let variables =
                [of_step.clone(), allocation.task_variables(share, own, place.task, node_index, local)].concat();
            let task = Task {
                command: parsed.operands.clone(),
                environment: allocation.environment(inherited.clone(), variables),
                directory: spec.directory.as_str().into(),
                umask,
                terminal: parsed.has("pty") && place.task == 0,
            };
            terminal = start(session, task, streams.of_task(place)?)?.or(terminal);
            homes.push(share.node.as_str());
        }
    }
    let exits = session.finish(terminal)?;
    // Something that a task left behind may hold its pipe open for as long as the job runs.
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(5);
    while !streams.labellers.iter().all(JoinHandle::is_finished) && std::time::Instant::now() < deadline {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    report_failures(&homes, &exits);
    Ok(exits.iter().map(|exit| exit.code() as u8).max().unwrap_or(1))
}

fn report_failures(homes: &[&str], exits: &[Exit]) {
    let tasks: Vec<(i64, (&&str, &Exit))> = (0..).zip(homes.iter().zip(exits)).collect();
    for alike in tasks.chunk_by(|a, b| a.1 == b.1).filter(|alike| *alike[0].1.1 != Exit::default()) {
        let (node, exit) = alike[0].1;
        let what = match exit.signal {
            0 => format!("Exited with exit code {}", exit.status),
            libc::SIGKILL => "Killed".to_owned(),
            libc::SIGTERM => "Terminated".to_owned(),
            libc::SIGSEGV => "Segmentation fault".to_owned(),
            other => format!("Ended by signal {other}"),
        };
        let numbers = TaskSet { tasks: alike.iter().map(|(task, _)| *task).collect(), throttle: None };
        eprintln!("srun: error: {node}: task{} {numbers}: {what}", if alike.len() > 1 { "s" } else { "" });
    }
}
