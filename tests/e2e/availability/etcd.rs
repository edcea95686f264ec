//! The control plane's etcd, through its JSON gateway.

use std::fs;

use serde_json::Value;

use crate::harness::Cluster;

/// Calls a method of the key-value service, such as `range`.
pub fn call(cluster: &Cluster, method: &str, request: &Value) -> Value {
    let endpoint = fs::read_to_string(cluster.path("etcd-endpoint")).unwrap();
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let mut response = agent.post(format!("{}/v3/kv/{method}", endpoint.trim())).send(request.to_string()).unwrap();
    serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
}
