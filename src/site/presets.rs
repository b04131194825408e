//! The settings that `init` writes.

use procfs::{Current, Meminfo};

use super::Cluster;
use super::hardware::UNTYPED_GPU;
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

fn nvidia_models() -> Vec<String> {
    let cards = std::fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let texts = cards.filter_map(|card| std::fs::read_to_string(card.path().join("information")).ok());
    texts.filter_map(|text| text.lines().find_map(|line| line.strip_prefix("Model:")).map(str::to_owned)).collect()
}

/// As the setting `gpus`. Cards of several models stay untyped, since the settings could not say which is which.
fn cards(models: &[String]) -> String {
    let Some(first) = models.first() else { return "{}".to_owned() };
    let mut words = first.split(|c: char| !c.is_ascii_alphanumeric());
    let number = words.find(|word| word.contains(|c: char| c.is_ascii_digit()));
    let model = number.filter(|_| models.iter().all(|model| model == first)).map(str::to_lowercase);
    // A bare number, as in "RTX 4090", would read as a count in `--gres`.
    let model = model.filter(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()));
    format!("{{ {} = {} }}", model.as_deref().unwrap_or(UNTYPED_GPU), models.len())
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
        .replace("{gpus}", &cards(&nvidia_models()))
        .replace("{cpus}", &cpus.to_string())
        .replace("{memory}", &format!("{}M", memory.mib())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_are_typed_only_where_that_is_plain() {
        let setting = |models: &[&str]| cards(&Vec::from_iter(models.iter().map(|model| format!("\t {model}"))));
        assert_eq!(setting(&["NVIDIA A100-SXM4-40GB"; 4]), "{ a100 = 4 }");
        assert_eq!(setting(&["NVIDIA GeForce RTX 4090"]), "{ gpu = 1 }");
        assert_eq!(setting(&["Tesla T4", "NVIDIA A40"]), "{ gpu = 2 }");
        assert_eq!(setting(&[]), "{}");
    }
}
