//! User data for Bottlerocket: the class's own TOML with the cluster's settings laid over it.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::{Bootstrap, UserDataError};
use crate::api::KubeletConfiguration;

/// From this version on, `ephemeral-storage bind` knows which directories to bind.
const BINDS_BY_DEFAULT: (u32, u32) = (1, 46);

pub fn render(bootstrap: &Bootstrap<'_>, own: &str) -> Result<String, UserDataError> {
    let mut document: Table = own.parse().map_err(|error: toml::de::Error| invalid(error.message().to_owned()))?;
    let settings = table(&mut document, "settings")?;
    let kubernetes = table(settings, "kubernetes")?;
    let (labels, shape) = (bootstrap.node_labels(), bootstrap.shape);
    // Key by key, so that the class's own labels and further signals, such as pid.available, stay.
    for (name, entries) in
        [("node-labels", &labels), ("kube-reserved", &shape.kube_reserved), ("eviction-hard", &shape.eviction_hard)]
    {
        table(kubernetes, name)?.extend(entries.iter().map(|(key, value)| (key.clone(), Value::from(value.as_str()))));
    }
    let generated =
        node_settings(bootstrap).into_iter().chain(bootstrap.spec.kubelet.iter().flat_map(kubelet_settings));
    kubernetes.extend(generated.filter_map(|(key, value)| Some((key.to_owned(), value?))));
    if bootstrap.spec.joins_local_disks() {
        let command = mount_local_disks(bootstrap.image_name);
        table(settings, "bootstrap-commands")?.insert("000-mount-instance-storage".to_owned(), command);
    }
    toml::to_string(&document).map_err(|error| invalid(error.to_string()))
}

fn invalid(cause: String) -> UserDataError {
    UserDataError::Invalid { format: "Bottlerocket TOML", cause }
}

fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table, UserDataError> {
    let value = parent.entry(key).or_insert_with(|| Value::Table(Table::new()));
    value.as_table_mut().ok_or_else(|| invalid(format!("{key} must be a table")))
}

fn node_settings(bootstrap: &Bootstrap<'_>) -> [(&'static str, Option<Value>); 7] {
    let Bootstrap { cluster, shape, .. } = bootstrap;
    let mut taints: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for taint in bootstrap.node_taints() {
        let setting = format!("{}:{:?}", taint.value, taint.effect);
        taints.entry(taint.key).or_default().push(setting);
    }
    let dns = match bootstrap.cluster_dns().as_slice() {
        [] => None,
        [only] => Some(Value::from(only.as_str())),
        several => Some(Value::from(several.to_vec())),
    };
    [
        ("cluster-name", Some(Value::from(cluster.name.as_str()))),
        ("api-server", Some(Value::from(cluster.endpoint.as_str()))),
        ("cluster-certificate", Some(Value::from(cluster.certificate.as_str()))),
        ("cluster-dns-ip", dns),
        ("max-pods", Some(Value::Integer(shape.max_pods.into()))),
        ("node-taints", Some(Value::from(taints))),
        ("system-reserved", amounts(&shape.system_reserved)),
    ]
}

fn kubelet_settings(kubelet: &KubeletConfiguration) -> [(&'static str, Option<Value>); 6] {
    // Older versions take these only as text.
    let percent = |percent: Option<i32>| percent.map(|percent| Value::String(percent.to_string()));
    [
        ("eviction-soft", amounts(&kubelet.eviction_soft)),
        ("eviction-soft-grace-period", amounts(&kubelet.eviction_soft_grace_period)),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period.map(Value::from)),
        ("image-gc-high-threshold-percent", percent(kubelet.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold-percent", percent(kubelet.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota-enforced", kubelet.cpu_cfs_quota.map(Value::Boolean)),
    ]
}

fn amounts(amounts: &BTreeMap<String, String>) -> Option<Value> {
    (!amounts.is_empty()).then(|| Value::from(amounts.clone()))
}

fn mount_local_disks(image_name: &str) -> Value {
    let mut bind = vec!["apiclient", "ephemeral-storage", "bind"];
    if version(image_name).is_none_or(|version| version < BINDS_BY_DEFAULT) {
        bind.extend(["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]);
    }
    Value::from(BTreeMap::from([
        ("commands", Value::from(vec![vec!["apiclient", "ephemeral-storage", "init"], bind])),
        ("essential", Value::Boolean(true)),
        ("mode", Value::from("always")),
    ]))
}

/// From a name such as `bottlerocket-aws-k8s-1.34-x86_64-v1.46.0-431fe75a`.
fn version(image_name: &str) -> Option<(u32, u32)> {
    let mut numbers = image_name.strip_prefix("bottlerocket-")?.rsplit_once("-v")?.1.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
