//! What the class's own user data tells the kubelet to set aside.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::Value;

use super::al2023;
use crate::api::{EC2NodeClassSpec, KubeletConfiguration};
use crate::cloud::ec2::AmiFamily;
use crate::units::Quantity;
use crate::units::cpu_set::parse_cpu_set;

const CPUS: &str = "reservedSystemCPUs";
/// Three tables and a set of CPUs, as fields of the kubelet's configuration.
const FIELDS: [&str; 4] = ["kubeReserved", "systemReserved", "evictionHard", CPUS];
/// The same as flags, and as Bottlerocket's keys.
const FLAGS: [&str; 4] = ["kube-reserved", "system-reserved", "eviction-hard", "reserved-cpus"];

/// What is not readable has none.
#[derive(Default)]
pub struct Settings {
    /// In the order in which they apply, key by key.
    pub layers: Vec<KubeletConfiguration>,
    /// A flag replaces the whole table of the configuration.
    pub flags: KubeletConfiguration,
}

impl Settings {
    pub fn of(spec: &EC2NodeClassSpec) -> Self {
        let Some(own) = &spec.user_data else { return Self::default() };
        match AmiFamily::of(spec) {
            AmiFamily::Bottlerocket => Self::in_toml(own).unwrap_or_default(),
            AmiFamily::Al2023 => Self::in_node_configs(own),
            // The format tells which of the two a custom image is built on.
            AmiFamily::Custom => Self::in_toml(own).unwrap_or_else(|| Self::in_node_configs(own)),
            AmiFamily::Al2 | AmiFamily::Windows(_) => Self::default(),
        }
    }

    fn in_toml(own: &str) -> Option<Self> {
        let document: Value = toml::from_str(own).ok()?;
        Some(Self { layers: vec![layer(&document["settings"]["kubernetes"], FLAGS)], ..Self::default() })
    }

    fn in_node_configs(own: &str) -> Self {
        let parts = al2023::own_parts(own).unwrap_or_default();
        let kubelets = parts.iter().filter_map(|part| {
            let part = mailparse::parse_mail(part.as_bytes())
                .ok()
                .filter(|part| part.ctype.mimetype == al2023::NODE_CONFIG)?;
            let text = part.get_body_raw().ok()?;
            let config = Value::deserialize(serde_yaml::Deserializer::from_slice(&text).next()?).ok()?;
            Some(config["spec"]["kubelet"].clone())
        });
        let kubelets: Vec<Value> = kubelets.collect();
        let flags = kubelets.iter().filter_map(|kubelet| kubelet["flags"].as_array()).flatten();
        let flags: Vec<&str> = flags.filter_map(Value::as_str).collect();
        Self {
            layers: kubelets.iter().map(|kubelet| layer(&kubelet["config"], FIELDS)).collect(),
            flags: in_command_line(&flags.join(" ")),
        }
    }

    /// From the least binding to the most.
    pub fn with<'a>(&'a self, spec: &'a EC2NodeClassSpec) -> impl Iterator<Item = &'a KubeletConfiguration> {
        self.layers.iter().chain(&spec.kubelet).chain([&self.flags])
    }
}

/// The fields that the user data seems to set, although no value is known for them.
pub fn unread_settings(spec: &EC2NodeClassSpec) -> Vec<&'static str> {
    let Some(own) = &spec.user_data else { return Vec::new() };
    let parts = al2023::own_parts(own).unwrap_or_default();
    let bodies = parts.iter().filter_map(|part| mailparse::parse_mail(part.as_bytes()).ok()?.get_body().ok());
    let bodies: Vec<String> = bodies.collect();
    let lines = bodies.iter().flat_map(|body| body.lines()).filter(|line| !line.trim_start().starts_with('#'));
    let text = lines.map(folded).collect::<Vec<_>>().join("\n");
    let is_named = |name: &str| text.split(&folded(name)).skip(1).any(|rest| !rest.starts_with("cgroup"));
    let settings = Settings::of(spec);
    let is_known = |index: usize| settings.with(spec).any(|layer| stated(layer)[index]);
    let unread =
        (0..FIELDS.len()).filter(|&index| (is_named(FIELDS[index]) || is_named(FLAGS[index])) && !is_known(index));
    unread.map(|index| FIELDS[index]).collect()
}

/// The same for a field, a flag and a variable.
fn folded(text: &str) -> String {
    text.replace(['-', '_'], "").to_lowercase()
}

/// Which of `FIELDS` have a value.
fn stated(layer: &KubeletConfiguration) -> [bool; 4] {
    [
        !layer.kube_reserved.is_empty(),
        !layer.system_reserved.is_empty(),
        !layer.eviction_hard.is_empty(),
        cpus(layer).is_some(),
    ]
}

/// The numbers of the reserved CPUs.
pub fn cpus(layer: &KubeletConfiguration) -> Option<Vec<RangeInclusive<u32>>> {
    parse_cpu_set(layer.unknown.get(CPUS)?.as_str()?)
}

/// From the entries of these names. Numbers are taken as the text that they are written in.
fn layer(settings: &Value, [tables @ .., cpu_set]: [&str; 4]) -> KubeletConfiguration {
    let text =
        |value: &Value| value.as_str().map(str::to_owned).or_else(|| value.is_number().then(|| value.to_string()));
    let tables = tables.map(|name| {
        let entries = settings[name].as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect::<BTreeMap<_, _>>()
    });
    configuration(tables, text(&settings[cpu_set]))
}

/// A flag is `--name=value` or `--name value`, and a table's adds up when it is repeated.
fn in_command_line(line: &str) -> KubeletConfiguration {
    let line = line.replace(['"', '\''], "");
    let words: Vec<&str> = line.split_whitespace().collect();
    let [kube, system, eviction, mut cpu_sets] = FLAGS.map(|name| {
        let values = words.iter().enumerate().filter_map(|(index, word)| {
            let rest = word.strip_prefix("--")?.strip_prefix(name)?;
            if rest.is_empty() { words.get(index + 1).copied() } else { rest.strip_prefix('=') }
        });
        values.collect::<Vec<&str>>()
    });
    let tables = [(kube, '='), (system, '='), (eviction, '<')].map(|(values, sign)| {
        let entries = values.iter().flat_map(|value| value.split(',')).filter(|entry| !entry.is_empty()).map(|entry| {
            let (key, amount) = entry.split_once(sign)?;
            amount.trim_end_matches('%').parse::<Quantity>().is_ok().then(|| (key.to_owned(), amount.to_owned()))
        });
        entries.collect::<Option<BTreeMap<_, _>>>().unwrap_or_default()
    });
    configuration(tables, cpu_sets.pop().map(str::to_owned))
}

fn configuration(tables: [BTreeMap<String, String>; 3], cpu_set: Option<String>) -> KubeletConfiguration {
    let [kube_reserved, system_reserved, eviction_hard] = tables;
    let unknown = cpu_set.into_iter().map(|text| (CPUS.to_owned(), Value::String(text))).collect();
    KubeletConfiguration { kube_reserved, system_reserved, eviction_hard, unknown, ..KubeletConfiguration::default() }
}
