//! `sinfo`.

use std::collections::HashMap;
use std::rc::Rc;

use super::layout::{self, Field, Layout, field};
use super::{CLUSTERS, HELP, VERSION, brief, date_line, null, print};
use crate::app::Client;
use crate::app::queue::ClusterView;
use crate::compat::options::{Operands, Parsed, Spec, flag, valued};
use crate::model::{Result, Seconds, hostlist};
use crate::scheduler::machine::Drain;
use crate::scheduler::status::NodeView;
use crate::site::hardware::{NodeGroup, Partition, UNTYPED_GPU};

const OPTIONS: &[Spec] = &[
    valued(&["partition"], 'p', "Only these partitions"),
    valued(&["nodes"], 'n', "Only these nodes"),
    valued(&["states"], 't', "Only nodes in these states"),
    flag(&["Node"], 'N', "One line for each node"),
    flag(&["summarize"], 's', "One line for each partition"),
    flag(&["list-reasons"], 'R', "Why nodes are closed"),
    flag(&["long"], 'l', "More columns"),
    valued(&["format"], 'o', "Columns by letter, like '%P %D %C'"),
    valued(&["Format"], 'O', "Columns by name, like Partition,Nodes,CPUsState"),
    valued(&["sort"], 'S', "Columns to sort by"),
    flag(&["noheader"], 'h', "No titles"),
    flag(&["all"], 'a', ""),
    flag(&["exact"], 'e', ""),
    flag(&["responding"], 'r', ""),
    flag(&["local"], ' ', ""),
    flag(&["noconvert"], ' ', ""),
    CLUSTERS,
    VERSION,
    HELP,
];

/// Short and long names, in the order in which Slurm lists them.
const STATES: [(&str, &str); 8] = [
    ("maint", "maint"),
    ("plnd", "planned"),
    ("drng", "draining"),
    ("drain", "drained"),
    ("mix", "mixed"),
    ("alloc", "allocated"),
    ("idle", "idle"),
    ("down", "down"),
];

/// Nodes of a partition that look alike in the columns shown.
pub(super) struct Row {
    pub cluster: Rc<ClusterView>,
    pub partition: usize,
    pub nodes: Vec<usize>,
}

impl Row {
    fn partition(&self) -> &Partition {
        &self.cluster.settings.partitions[self.partition]
    }

    pub fn node(&self) -> &NodeView {
        &self.cluster.nodes[self.nodes[0]]
    }

    pub fn group(&self) -> &NodeGroup {
        &self.cluster.settings.nodes[self.node().group]
    }

    pub fn drain(&self) -> Option<&Drain> {
        self.cluster.closures.drains.get(&self.node().name)
    }

    /// Its place in [`STATES`].
    fn state(&self) -> usize {
        let node = self.node();
        let name = match self.drain() {
            Some(drain) if drain.down => "down",
            Some(_) if node.busy_cpus > 0 => "drng",
            Some(_) => "drain",
            None if node.busy_cpus >= self.group().cpus.into() => "alloc",
            None if node.busy_cpus > 0 => "mix",
            None if node.in_maintenance => "maint",
            None if node.planned => "plnd",
            None => "idle",
        };
        STATES.iter().position(|(short, _)| *short == name).unwrap_or(0)
    }

    pub fn gres(&self) -> String {
        let entry = |(model, cards): (&String, &u32)| {
            if model == UNTYPED_GPU { format!("gpu:{cards}") } else { format!("gpu:{model}:{cards}") }
        };
        null(&Vec::from_iter(self.group().gpus.iter().map(entry)).join(","))
    }

    pub fn features(&self) -> String {
        null(&self.group().features.join(","))
    }

    /// Sockets, cores on each, and threads on each of those.
    pub fn geometry(&self) -> [u32; 3] {
        let NodeGroup { cpus, sockets, threads_per_core, .. } = *self.group();
        [sockets, cpus / threads_per_core.max(1) / sockets.max(1), threads_per_core]
    }

    fn names(&self) -> String {
        hostlist::compress(&Vec::from_iter(self.nodes.iter().map(|&node| &self.cluster.nodes[node].name)))
    }

    /// Allocated, idle, other and all, of nodes or of CPUs.
    fn counts(&self, of_cpus: bool, shown: usize) -> String {
        let mut sums = [0; 4];
        for node in self.nodes.iter().map(|&node| &self.cluster.nodes[node]) {
            let cpus = i64::from(self.cluster.settings.nodes[node.group].cpus);
            let (busy, all) = if of_cpus { (node.busy_cpus, cpus) } else { (node.busy_cpus.min(1), 1) };
            let closed = node.in_maintenance || self.cluster.closures.drains.contains_key(&node.name);
            sums[0] += busy;
            sums[1 + usize::from(closed)] += all - busy;
            sums[3] += all;
        }
        sums.map(|sum| sum.to_string())[..shown].join("/")
    }
}

fn limit(time: Option<Seconds>, none: &str) -> String {
    time.map_or(none.to_owned(), brief)
}

/// The fields that add nodes up. Every other field keeps nodes that differ in it apart.
const SUMMING: &str = "ACDFN";

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    field('a', "Available", "AVAIL", |_| "up".to_owned()),
    field('A', "NodeAI", "NODES(A/I)", |row| row.counts(false, 2)),
    field('b', "features_act", "ACTIVE_FEATURES", Row::features),
    field('c', "CPUs", "CPUS", |row| row.group().cpus.to_string()),
    field('C', "CPUsState", "CPUS(A/I/O/T)", |row| row.counts(true, 4)),
    field('d', "Disk", "TMP_DISK", |_| "0".to_owned()),
    field('D', "Nodes", "NODES", |row| row.nodes.len().to_string()),
    field('e', "FreeMem", "FREE_MEM", |_| "N/A".to_owned()),
    field('E', "Reason", "REASON", |row| row.drain().map_or("none", |drain| &drain.reason).to_owned()),
    field('f', "Features", "AVAIL_FEATURES", Row::features),
    field('F', "NodeAIOT", "NODES(A/I/O/T)", |row| row.counts(false, 4)),
    field('g', "Groups", "GROUPS", |_| "all".to_owned()),
    field('G', "Gres", "GRES", Row::gres),
    field('h', "OverSubscribe", "OVERSUBSCRIBE", |row| {
        if row.partition().whole_node { "EXCLUSIVE" } else { "NO" }.to_owned()
    }),
    field('H', "TimeStamp", "TIMESTAMP", |row| {
        row.drain().map_or("Unknown".to_owned(), |drain| row.cluster.moment.zone.format(drain.since))
    }),
    field('l', "Time", "TIMELIMIT", |row| limit(row.partition().max_time, "infinite")),
    field('L', "DefaultTime", "DEFAULTTIME", |row| limit(row.partition().default_time, "n/a")),
    field('m', "Memory", "MEMORY", |row| row.group().memory.mib().to_string()),
    field('n', "NodeHost", "HOSTNAMES", Row::names),
    field('N', "NodeList", "NODELIST", Row::names),
    field('O', "CPUsLoad", "CPU_LOAD", |_| "N/A".to_owned()),
    field('p', "PriorityTier", "PRIO_TIER", |row| row.partition().priority_tier.to_string()),
    field('P', "Partition", "PARTITION", |row| {
        format!("{}{}", row.partition().name, if row.partition().default { "*" } else { "" })
    }),
    field('r', "Root", "ROOT", |_| "no".to_owned()),
    field('R', "PartitionName", "PARTITION", |row| row.partition().name.clone()),
    field('s', "Size", "JOB_SIZE", |row| {
        format!("1-{}", row.partition().most_nodes().map_or("infinite".to_owned(), |most| most.to_string()))
    }),
    field('t', "StateCompact", "STATE", |row| STATES[row.state()].0.to_owned()),
    field('T', "StateLong", "STATE", |row| STATES[row.state()].1.to_owned()),
    field('u', "User", "USER", |row| row.drain().map_or("Unknown", |drain| &drain.by).to_owned()),
    field('w', "Weight", "WEIGHT", |_| "1".to_owned()),
    field('X', "Sockets", "SOCKETS", |row| row.geometry()[0].to_string()),
    field('Y', "Cores", "CORES", |row| row.geometry()[1].to_string()),
    field('Z', "Threads", "THREADS", |row| row.geometry()[2].to_string()),
    field('z', "SocketCoreThread", "S:C:T", |row| row.geometry().map(|count| count.to_string()).join(":")),
    field(' ', "AllocMem", "ALLOCMEM", |row| row.node().busy_memory_mib.to_string()),
    field(' ', "GresUsed", "GRES_USED", |row| format!("gpu:{}", row.node().busy_gpus)),
];

fn usual_format(parsed: &Parsed, cluster: &ClusterView) -> String {
    let partition =
        cluster.settings.partitions.iter().map(|one| one.name.len() + usize::from(one.default)).fold(9, usize::max);
    let node = cluster.nodes.iter().map(|node| node.name.len()).fold(9, usize::max);
    match (parsed.has("Node"), parsed.has("long")) {
        _ if parsed.has("list-reasons") => "%20E %9u %19H %N".to_owned(),
        _ if parsed.has("summarize") => format!("%{partition}P %.5a %.10l %.16F %N"),
        (true, true) => format!("%{node}N %.6D %.{partition}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
        (true, false) => format!("%{node}N %.6D %.{partition}P %6t"),
        (false, true) => format!("%{partition}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
        (false, false) => std::env::var("SINFO_FORMAT").unwrap_or(format!("%{partition}P %.5a %.10l %.6D %.6t %N")),
    }
}

/// A row for each node of each partition.
pub(super) fn node_rows(cluster: &Rc<ClusterView>) -> Vec<Row> {
    let places: HashMap<&str, usize> =
        cluster.nodes.iter().enumerate().map(|(index, node)| (node.name.as_str(), index)).collect();
    let mut rows = Vec::new();
    for (partition, settings) in cluster.settings.partitions.iter().enumerate() {
        let names = hostlist::expand(&settings.nodes).unwrap_or_default();
        let nodes = names.iter().filter_map(|name| places.get(name.as_str()));
        rows.extend(nodes.map(|&node| Row { cluster: cluster.clone(), partition, nodes: vec![node] }));
    }
    rows
}

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let Some(parsed) = super::parse("sinfo [OPTION...]", OPTIONS, arguments, Operands::Anywhere)? else { return Ok(0) };
    let cluster = Rc::new(super::cluster(client)?);
    let layout = match (parsed.last("format"), parsed.last("Format")) {
        (None, Some(format)) => Layout::by_names("sinfo", FIELDS, format),
        (format, _) => Layout::by_letters("sinfo", FIELDS, format.unwrap_or(&usual_format(&parsed, &cluster))),
    }?;
    let (partitions, states) = (parsed.list("partition"), parsed.list("states"));
    let names = parsed.last("nodes").map(|list| hostlist::expand(list).unwrap_or_default());
    let mut singles = node_rows(&cluster);
    singles.retain(|row| {
        let (short, long) = STATES[row.state()];
        (partitions.is_empty() || partitions.contains(&row.partition().name))
            && names.as_ref().is_none_or(|names| names.contains(&row.node().name))
            && (states.is_empty()
                || states
                    .iter()
                    .map(|state| state.to_lowercase())
                    .any(|state| state == short || long.starts_with(&state)))
            && (!parsed.has("list-reasons") || row.drain().is_some())
    });
    let mut rows: Vec<Row> = Vec::new();
    if parsed.has("Node") {
        rows = singles;
        layout::sort(&mut rows, FIELDS, "N");
    } else {
        let mut places = HashMap::new();
        for single in singles {
            let looks: Vec<String> = layout
                .fields()
                .filter(|field| !SUMMING.contains(field.letter))
                .map(|field| (field.value)(&single))
                .collect();
            match *places.entry(looks).or_insert(rows.len()) {
                at if at == rows.len() => rows.push(single),
                at => rows[at].nodes.extend(single.nodes),
            }
        }
        let by_state = layout.fields().any(|field| "tT".contains(field.letter));
        rows.sort_by_key(|row| (row.partition, by_state.then(|| row.state())));
        for row in &mut rows {
            row.nodes.sort_unstable();
            row.nodes.dedup();
        }
    }
    layout::sort(&mut rows, FIELDS, parsed.last("sort").unwrap_or_default());
    let titled = !parsed.has("noheader");
    let date = if titled && parsed.has("long") { date_line(cluster.moment) } else { String::new() };
    print(&(date + &layout.render(&rows, titled))).map(|()| 0)
}
