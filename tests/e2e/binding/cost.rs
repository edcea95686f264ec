//! What a workload's nodes cost by the plan, and once kube-scheduler has bound every pod.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, condition, eventually_eq, run, text};

/// In US dollars an hour.
#[derive(Debug)]
pub struct Costs {
    pub planned: f64,
    pub bound: f64,
}

/// What `headroom plan -o json` says of the manifests.
pub fn plan(cluster: &Cluster, manifests: &[Value], catalog: &Path) -> Value {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
    let mut command = cluster.headroom(&cluster.path("kubeconfig"));
    command.args(["plan", "-o", "json", "--catalog"]).arg(catalog).arg(cluster.write("plan.json", list.to_string()));
    serde_json::from_str(&run(&mut command)).unwrap()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// The catalog's entry for an instance type.
pub fn instance_type<'a>(catalog: &'a Value, name: &Value) -> &'a Value {
    items(&catalog["instanceTypes"]).iter().find(|known| known["name"] == *name).expect("the catalog lists the type")
}

/// The controller starts once every pod waits, so that its first pass sees what the plan saw.
pub fn after_binding(cluster: &Cluster, manifests: &[Value], catalog: &Path, steering: bool) -> Costs {
    let plan = plan(cluster, manifests, catalog);
    assert_eq!(plan["unschedulable"], json!([]));
    let pods: usize = items(&plan["nodeClaims"]).iter().map(|node| items(&node["pods"]).len()).sum();
    let count = |status: &str| {
        let counts = |pod: &&Value| {
            pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
                && condition(pod, "PodScheduled")["status"] == status
        };
        cluster.list("Pod").iter().filter(counts).count()
    };

    cluster.apply_all(manifests.iter().cloned());
    eventually_eq("waiting pods", PATIENCE * 3, pods, || count("False"));
    let launch = cluster.controller().set(&format!("settings.disablePodSteering={}", !steering));
    let _controller = launch.env("CATALOG", catalog.display().to_string()).start();
    eventually_eq("bound pods", PATIENCE * 3, pods, || count("True"));

    let catalog: Value = serde_json::from_slice(&fs::read(catalog).unwrap()).unwrap();
    let bound = cluster.list("Node").iter().map(|node| price(&catalog, &node["metadata"]["labels"])).sum();
    Costs { planned: plan["hourlyCost"].as_f64().unwrap(), bound }
}

fn price(catalog: &Value, labels: &Value) -> f64 {
    let offerings = items(&instance_type(catalog, &labels["node.kubernetes.io/instance-type"])["offerings"]);
    let (zone, capacity_type) = (text(&labels["topology.kubernetes.io/zone"]), &labels["karpenter.sh/capacity-type"]);
    let offering = offerings.iter().find(|offer| offer["zone"] == zone && offer["capacityType"] == *capacity_type);
    offering.and_then(|offering| offering["price"].as_f64()).expect("the catalog prices the node")
}
