//! User data for Amazon Linux 2023: a NodeConfig for nodeadm, after the class's own parts so that it wins.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Bootstrap, UserDataError, mime};

pub const NODE_CONFIG: &str = "application/node.eks.aws";

pub fn render(bootstrap: &Bootstrap<'_>, own: &str) -> Result<String, UserDataError> {
    let mut parts = own_parts(own)?;
    parts.push(mime::part(NODE_CONFIG, &node_config(bootstrap)?));
    Ok(mime::join(&parts))
}

pub fn own_parts(own: &str) -> Result<Vec<String>, UserDataError> {
    let text = own.trim_start();
    if text.is_empty() {
        return Ok(Vec::new());
    }
    if mime::is_document(text) {
        return mime::split(text);
    }
    // A script can happen to be YAML too, so its first line decides before its syntax does.
    let part = if text.starts_with("#cloud-config") {
        mime::part("text/cloud-config", text)
    } else if !text.starts_with("#!") && is_yaml_map(own) {
        mime::part(NODE_CONFIG, own)
    } else {
        let charset = if text.is_ascii() { "us-ascii" } else { "utf-8" };
        mime::part(&format!("text/x-shellscript; charset=\"{charset}\""), text)
    };
    Ok(vec![part])
}

/// As lenient as nodeadm, which reads only the first document and takes a repeated key.
fn is_yaml_map(text: &str) -> bool {
    let first = serde_yaml::Deserializer::from_str(text).next();
    let fields = first.and_then(|document| BTreeMap::<String, IgnoredAny>::deserialize(document).ok());
    fields.is_some_and(|fields| !fields.is_empty())
}

/// Written as JSON, which is YAML in which a value such as `on` or `1e3` cannot be mistaken for anything but text.
fn node_config(bootstrap: &Bootstrap<'_>) -> Result<String, UserDataError> {
    let Bootstrap { cluster, spec, shape, .. } = bootstrap;
    let mut kubelet = json!(spec.kubelet.clone().unwrap_or_default());
    kubelet["maxPods"] = json!(shape.max_pods);
    kubelet["kubeReserved"] = json!(shape.kube_reserved);
    kubelet["evictionHard"] = json!(shape.eviction_hard);
    if !shape.system_reserved.is_empty() {
        kubelet["systemReserved"] = json!(shape.system_reserved);
    }
    kubelet["registerWithTaints"] = json!(bootstrap.node_taints());
    let dns = bootstrap.cluster_dns();
    if !dns.is_empty() {
        kubelet["clusterDNS"] = json!(dns);
    }
    let labels: Vec<String> = bootstrap.node_labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let labels = format!("--node-labels=\"{}\"", labels.join(","));
    let cidr = cluster.service_cidr.as_ref().ok_or(UserDataError::NoServiceCidr)?;
    let mut config = json!({
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": cluster.name,
                "apiServerEndpoint": cluster.endpoint,
                "certificateAuthority": cluster.certificate,
                "cidr": cidr,
            },
            "kubelet": { "config": kubelet, "flags": [labels] },
        },
    });
    if bootstrap.spec.joins_local_disks() {
        config["spec"]["instance"] = json!({ "localStorage": { "strategy": "RAID0" } });
    }
    Ok(format!("{config}\n"))
}
