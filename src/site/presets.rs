//! The settings that `init` writes.

use procfs::{Current, Meminfo};

use super::Cluster;
use crate::model::error::nearest;
use crate::model::{Bytes, Error, Result, Zone};

const COMMON: &str = include_str!("presets/common.toml");

/// Each is the `[[cluster]]` part of a settings file. In `local`, words in braces stand for facts about this machine.
const PRESETS: &[(&str, &str)] = &[
    ("local", include_str!("presets/local.toml")),
    ("graham", include_str!("presets/graham.toml")),
    ("niagara", include_str!("presets/niagara.toml")),
    ("teach", include_str!("presets/teach.toml")),
    ("utsc-psych", include_str!("presets/utsc-psych.toml")),
];

pub fn machine_zone() -> Zone {
    let named = std::env::var("TZ").ok().and_then(|name| name.parse().ok());
    named.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok()).unwrap_or(Zone::UTC)
}

/// A whole settings file around the text that describes its cluster.
pub fn settings_text(zone: Zone, cluster: &str) -> String {
    format!("{}\n{cluster}", COMMON.replace("{timezone}", &zone.to_string()))
}

pub fn cluster_text(cluster: &Cluster) -> Result<String> {
    let document = std::collections::BTreeMap::from([("cluster", [cluster])]);
    toml::to_string(&document).map_err(|error| Error::Worded(error.to_string()))
}

/// Its CPUs and its memory.
pub fn this_machine() -> Result<(usize, Bytes)> {
    let memory = Meminfo::current().map_err(std::io::Error::other)?.mem_total;
    Ok((std::thread::available_parallelism()?.get(), Bytes(memory as i64)))
}

pub fn preset_text(name: &str) -> Result<String> {
    let names = || PRESETS.iter().map(|(name, _)| *name);
    let (_, text) = PRESETS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let help = nearest(name, names()).map_or_else(
            || format!("use one of {}", names().collect::<Vec<_>>().join(", ")),
            |meant| format!("did you mean {meant}?"),
        );
        Error::input(format!("there is no preset {name:?}"), help)
    })?;
    let host = nix::unistd::gethostname().map_err(std::io::Error::from)?.to_string_lossy().into_owned();
    let (cpus, memory) = this_machine()?;
    Ok(text
        .replace("{host}", host.split('.').next().unwrap_or("localhost"))
        .replace("{cpus}", &cpus.to_string())
        .replace("{memory}", &format!("{}M", memory.mib())))
}
