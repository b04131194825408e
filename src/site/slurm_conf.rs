//! Reads a cluster's description from `slurm.conf`, or from `scontrol show config`, `node` and `partition`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::str::FromStr;

use super::hardware::{NodeGroup, Partition, UNTYPED_GPU};
use super::scheduling::{Limits, PreemptBy, Preemption, Scheduling, Signal};
use super::settings::{Algorithm, Cluster, Priority, Reset};
use crate::model::error::AtPath;
use crate::model::weights::BillingRule;
use crate::model::{Bytes, Error, Result, Seconds, hostlist};

const MAX_INCLUDE_DEPTH: usize = 8;

/// Values by lower-case key, each with the place where it stands.
#[derive(Clone, Default)]
struct Pairs(HashMap<String, (String, String)>);

impl Pairs {
    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|(value, _)| value.as_str()).filter(|value| !["", "(null)", "N/A"].contains(value))
    }

    fn is(&self, key: &str, word: &str) -> bool {
        self.text(key).is_some_and(|value| value.split(',').any(|part| part.eq_ignore_ascii_case(word)))
    }

    /// The words for "no limit" count as absent.
    fn get<T: FromStr<Err: std::fmt::Display>>(&self, key: &str) -> Result<Option<T>> {
        let value = self.text(key).filter(|_| !["UNLIMITED", "INFINITE", "NONE"].iter().any(|word| self.is(key, word)));
        value.map(|value| value.parse().map_err(|why| self.wrong(key, why))).transpose()
    }

    fn wrong(&self, key: &str, why: impl std::fmt::Display) -> Error {
        let (value, place) = self.0.get(key).cloned().unwrap_or_default();
        Error::input(format!("{place}: {key} is {value:?}: {why}"), "correct the line; slurm.conf(5) gives its form")
    }
}

#[derive(Default)]
struct Conf {
    globals: Pairs,
    node_defaults: Pairs,
    partition_defaults: Pairs,
    nodes: Vec<Pairs>,
    node_sets: Vec<Pairs>,
    partitions: Vec<Pairs>,
}

impl Conf {
    fn read(&mut self, path: &Path, depth: usize) -> Result<()> {
        let text = super::read_text(path)?;
        let mut entries: Vec<(usize, String)> = Vec::new();
        let mut continued = false;
        for (index, line) in text.lines().enumerate() {
            let content = line.split('#').next().unwrap_or_default();
            // scontrol indents the further lines of a node or partition.
            let hangs = content.starts_with("   ")
                && entries.last().is_some_and(|(_, entry)| is_entity(entry))
                && !is_entity(content);
            let piece = content.trim_end().trim_end_matches('\\');
            match entries.last_mut() {
                Some((_, entry)) if continued || hangs => entry.push_str(piece),
                _ => entries.push((index + 1, piece.to_owned())),
            }
            continued = content.trim_end().ends_with('\\');
        }
        entries.iter().try_for_each(|(line, entry)| self.read_entry(entry.trim(), path, *line, depth))
    }

    fn read_entry(&mut self, entry: &str, path: &Path, line: usize, depth: usize) -> Result<()> {
        let place = format!("{}:{line}", path.display());
        if let Some((_, file)) =
            entry.split_once(char::is_whitespace).filter(|(word, _)| word.eq_ignore_ascii_case("include"))
        {
            if depth >= MAX_INCLUDE_DEPTH {
                return Err(Error::input(
                    format!("{place}: includes nest more than {MAX_INCLUDE_DEPTH} deep"),
                    "remove the loop",
                ));
            }
            let file = Path::new(file.trim().trim_matches('"'));
            let named = path.with_file_name("").join(file);
            // A copy taken off the cluster has its included files beside it.
            let beside = path.with_file_name(file.file_name().unwrap_or_default());
            let found = [&named, &beside].into_iter().find(|candidate| candidate.exists());
            let missing =
                || Error::input(format!("{place}: {} is missing", file.display()), "copy it next to slurm.conf");
            return self.read(found.ok_or_else(missing)?, depth + 1);
        }
        let tight = entry.split('=').map(str::trim_end).collect::<Vec<_>>().join("=");
        let tight =
            if is_entity(entry) { tight } else { tight.split('=').map(str::trim).collect::<Vec<_>>().join("=") };
        let words = shlex::split(&tight).unwrap_or_else(|| tight.split_whitespace().map(str::to_owned).collect());
        let pairs = words
            .iter()
            .filter_map(|word| word.split_once('='))
            .map(|(key, value)| (key.to_ascii_lowercase(), (value.to_owned(), place.clone())));
        let pairs = Pairs(pairs.collect());
        let (key, defaults, list) = match tight.split('=').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "nodename" => ("nodename", &mut self.node_defaults, &mut self.nodes),
            "partitionname" => ("partitionname", &mut self.partition_defaults, &mut self.partitions),
            "nodeset" => ("nodeset", &mut Pairs::default(), &mut self.node_sets),
            _ => {
                self.globals.0.extend(pairs.0);
                return Ok(());
            }
        };
        if pairs.is(key, "DEFAULT") {
            defaults.0.extend(pairs.0);
        } else {
            list.push(Pairs(defaults.0.clone().into_iter().chain(pairs.0).collect()));
        }
        Ok(())
    }

    fn partition(&self, pairs: &Pairs, nodes: &[NodeGroup]) -> Result<Partition> {
        let having = |feature: Option<&str>| {
            let has =
                |group: &&NodeGroup| feature.is_none_or(|wanted| group.features.iter().any(|known| known == wanted));
            nodes.iter().filter(has).flat_map(NodeGroup::hosts).collect::<Vec<_>>()
        };
        let hosts_of = |pairs: &Pairs| {
            hostlist::expand(pairs.text("nodes").unwrap_or_default())
                .ok_or_else(|| pairs.wrong("nodes", "not a host list"))
        };
        let mut hosts = Vec::new();
        for name in hosts_of(pairs)? {
            match self.node_sets.iter().find(|set| set.text("nodeset") == Some(&name)) {
                Some(set) => hosts.extend(
                    set.text("feature").map(Some).map(having).unwrap_or_default().into_iter().chain(hosts_of(set)?),
                ),
                None if name.eq_ignore_ascii_case("ALL") => hosts.extend(having(None)),
                None => hosts.push(name),
            }
        }
        let priority = pairs.get("priority")?;
        let allowed = pairs.text("allowaccounts").filter(|_| !pairs.is("allowaccounts", "ALL"));
        Ok(Partition {
            name: pairs.text("partitionname").unwrap_or_default().to_owned(),
            nodes: hostlist::compress(&hosts),
            default: pairs.is("default", "YES"),
            whole_node: pairs.is("oversubscribe", "EXCLUSIVE")
                || pairs.is("shared", "EXCLUSIVE")
                || ["NODE", "TOPO"].iter().any(|whole| pairs.is("exclusive", whole))
                || self.globals.is("selecttype", "select/linear"),
            default_time: pairs.get("defaulttime")?,
            max_time: pairs.get("maxtime")?,
            default_memory_per_cpu: pairs.get("defmempercpu")?.or(self.globals.get("defmempercpu")?),
            priority_factor: pairs.get("priorityjobfactor")?.or(priority).unwrap_or(1),
            priority_tier: pairs.get("prioritytier")?.or(priority).unwrap_or(1),
            billing_weights: pairs.get("tresbillingweights")?.unwrap_or_default(),
            qos: pairs.text("qos").unwrap_or_default().to_owned(),
            allow_accounts: allowed.into_iter().flat_map(|list| list.split(',')).map(str::to_lowercase).collect(),
            limits: Limits { nodes_per_job: pairs.get("maxnodes")?, ..Limits::default() },
            ..Partition::default()
        })
    }
}

fn is_entity(entry: &str) -> bool {
    let key = entry.split('=').next().unwrap_or_default().trim();
    ["NodeName", "PartitionName", "NodeSet"].iter().any(|known| key.eq_ignore_ascii_case(known))
}

fn node_group(pairs: &Pairs) -> Result<NodeGroup> {
    let count = |key: &str| pairs.get::<u32>(key);
    let threads = count("threadspercore")?.unwrap_or(1).max(1);
    let boards = count("boards")?.unwrap_or(1);
    let sockets = count("socketsperboard")?.map(|each| each.saturating_mul(boards)).or(count("sockets")?).unwrap_or(1);
    let cores = sockets.saturating_mul(count("corespersocket")?.unwrap_or(1));
    let cpus = count("cpus")?.or(count("procs")?).or(count("cputot")?).unwrap_or(cores.saturating_mul(threads));
    let mut gpus = BTreeMap::new();
    for gres in pairs.text("gres").unwrap_or_default().split(',') {
        let mut parts: Vec<&str> =
            gres.split('(').next().unwrap_or_default().split(':').filter(|part| *part != "no_consume").collect();
        if parts.first() == Some(&"gpu") {
            let cards = parts.last().and_then(|last| last.parse::<u32>().ok());
            parts.truncate(parts.len() - usize::from(cards.is_some()));
            let total: &mut u32 = gpus.entry(parts.get(1).copied().unwrap_or(UNTYPED_GPU).to_owned()).or_default();
            *total = total.saturating_add(cards.unwrap_or(1));
        }
    }
    let features = ["features", "feature", "availablefeatures"].iter().find_map(|key| pairs.text(key));
    let names = pairs.text("nodename").filter(|names| hostlist::expand(names).is_some());
    Ok(NodeGroup {
        names: names.ok_or_else(|| pairs.wrong("nodename", "not a host list"))?.to_owned(),
        cpus,
        sockets: sockets.max(1),
        // A site that sets CPUs to the number of cores schedules cores, whatever threads they have.
        threads_per_core: if cpus == cores { 1 } else { threads },
        memory: pairs.get("realmemory")?.unwrap_or(Bytes::from_mib(1)),
        gpus,
        features: features.into_iter().flat_map(|list| list.split(',')).map(str::to_owned).collect(),
    })
}

fn scheduling(conf: &Conf) -> Result<Scheduling> {
    let (globals, usual) = (&conf.globals, Scheduling::default());
    let seconds =
        |pairs: &Pairs, key: &str| pairs.get::<u32>(key).map(|count| count.map(|count| Seconds(count.into())));
    let kinds = [("preempt/partition_prio", PreemptBy::Partition), ("preempt/qos", PreemptBy::Qos)];
    let graces: Vec<_> = conf.partitions.iter().map(|pairs| seconds(pairs, "gracetime")).collect::<Result<_>>()?;
    let preemption = kinds.into_iter().find(|(name, _)| globals.is("preempttype", name)).map(|(_, by)| Preemption {
        by,
        grace: graces.into_iter().flatten().max().unwrap_or_default(),
        signal: Some(Signal(nix::sys::signal::Signal::SIGTERM)),
        requeue: !globals.is("preemptmode", "CANCEL"),
    });
    Ok(Scheduling {
        backfill: !globals.is("schedulertype", "sched/builtin"),
        kill_wait: seconds(globals, "killwait")?.unwrap_or(usual.kill_wait),
        keep_finished: seconds(globals, "minjobage")?.map_or(usual.keep_finished, |keep| keep.max(Seconds(10))),
        max_array_size: globals.get("maxarraysize")?.unwrap_or(usual.max_array_size),
        requeue: !globals.is("jobrequeue", "0"),
        preemption: preemption.unwrap_or_default(),
        ..usual
    })
}

pub fn read(path: &Path) -> Result<Cluster> {
    let mut conf = Conf::default();
    conf.read(&std::path::absolute(path).at_path(path)?, 0)?;
    let globals = &conf.globals;
    if conf.nodes.is_empty() && conf.partitions.is_empty() && globals.text("clustername").is_none() {
        let problem = format!("{} has no ClusterName, NodeName or PartitionName", path.display());
        return Err(Error::input(problem, "give the cluster's slurm.conf, usually /etc/slurm/slurm.conf"));
    }
    let mut cluster =
        Cluster { name: globals.text("clustername").unwrap_or("cluster").to_lowercase(), ..Cluster::default() };
    cluster.nodes = conf.nodes.iter().map(node_group).collect::<Result<_>>()?;
    cluster.partitions =
        conf.partitions.iter().map(|pairs| conf.partition(pairs, &cluster.nodes)).collect::<Result<_>>()?;

    let flag = |word| globals.is("priorityflags", word);
    let fairshare = &mut cluster.fairshare;
    fairshare.algorithm = match (flag("DEPTH_OBLIVIOUS"), flag("NO_FAIR_TREE")) {
        (true, _) => Algorithm::DepthOblivious,
        (_, true) => Algorithm::Classic,
        _ => Algorithm::FairTree,
    };
    let rules = [("MAX_TRES_GRES", BillingRule::MaxTresGres), ("MAX_TRES", BillingRule::MaxTres)];
    fairshare.billing = rules.into_iter().find(|(word, _)| flag(word)).map_or(BillingRule::Sum, |(_, rule)| rule);
    fairshare.half_life = globals.get("prioritydecayhalflife")?.unwrap_or(fairshare.half_life);
    fairshare.dampening = globals.get("fairsharedampeningfactor")?.unwrap_or(1.0);
    let resets = [
        ("DAILY", Reset::Daily),
        ("WEEKLY", Reset::Weekly),
        ("MONTHLY", Reset::Monthly),
        ("QUARTERLY", Reset::Quarterly),
        ("YEARLY", Reset::Yearly),
    ];
    fairshare.reset = resets
        .into_iter()
        .find(|(word, _)| globals.is("priorityusageresetperiod", word))
        .map_or(Reset::Never, |(_, reset)| reset);

    let weight = |name: &str| globals.get(&format!("priorityweight{name}")).map(Option::unwrap_or_default);
    cluster.priority = Priority {
        brevity: Priority::default().brevity,
        age: weight("age")?,
        association: weight("assoc")?,
        fairshare: weight("fairshare")?,
        job_size: weight("jobsize")?,
        partition: weight("partition")?,
        qos: weight("qos")?,
        tres: globals.get("priorityweighttres")?.unwrap_or_default(),
        max_age: globals.get("prioritymaxage")?.unwrap_or(Seconds::DAY * 7),
        favor_small: globals.is("priorityfavorsmall", "YES"),
    };
    cluster.queue = scheduling(&conf)?;
    Ok(cluster)
}
