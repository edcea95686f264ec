//! Plans for random clusters, judged by the real kube-scheduler.
//!
//! A pod is pinned by a taint that its planned node alone carries. Unlike a selector, that leaves the domains of a
//! spread as they were. Order matters to spread and affinity, but kube-scheduler retries whenever another pod binds.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    cost::{self, instance_type, items},
    random::{self, Scenario, ZONE, ready_node},
};
use crate::harness::{Cluster, PATIENCE, condition, eventually_eq, name_of, text};

const SEEDS: u64 = 20;
const PIN: &str = "example.com/pin";
const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
fn kube_scheduler_accepts_every_placement_and_binds_nothing_that_we_call_unschedulable() {
    let cluster = Cluster::bare(&["--no-controller-manager"]);
    let catalog = cluster.write("random-catalog.json", random::catalog().to_string());
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let scenario = Scenario::new(seed);
        let plan = cost::plan(&cluster, &scenario.manifests(), &catalog);
        create_nodes(&cluster, &scenario, &plan);
        let accepted = check_placed(&cluster, &scenario, &plan);
        let unschedulable: Vec<_> = pods_of(&plan["unschedulable"]).map(|(pod, _)| &scenario.pending[pod]).collect();
        assert_eq!(accepted + unschedulable.len(), scenario.pending.len(), "each pod has one verdict: {plan}");
        placed += accepted;
        refused += check_unschedulable(&cluster, &unschedulable);
        for collection in [PODS, NODES] {
            cluster.request("DELETE", &format!("{collection}?gracePeriodSeconds=0"), &Value::Null).unwrap();
        }
    }
    assert!(placed >= 200 && refused >= 20, "too little was tried: {placed} placed, {refused} refused");
}

/// The pods in one of a plan's lists, each with the name of its entry.
fn pods_of(entries: &Value) -> impl Iterator<Item = (&str, &str)> {
    items(entries)
        .iter()
        .flat_map(|entry| items(&entry["pods"]).iter().map(move |pod| (text(pod), text(&entry["name"]))))
}

fn create_with(cluster: &Cluster, collection: &str, object: &Value, list: &str, entry: Value) {
    let mut object = object.clone();
    object["spec"][list].as_array_mut().unwrap().push(entry);
    cluster.request("POST", collection, &object).unwrap();
}

fn create_nodes(cluster: &Cluster, scenario: &Scenario, plan: &Value) {
    let planned = items(&plan["nodeClaims"]).iter().map(|claim| planned_node(scenario, claim));
    for node in scenario.nodes.iter().cloned().chain(planned) {
        let pin = json!({"key": PIN, "value": name_of(&node), "effect": "NoSchedule"});
        create_with(cluster, NODES, &node, "taints", pin);
    }
    for pod in &scenario.running {
        cluster.request("POST", PODS, pod).unwrap();
    }
}

fn planned_node(scenario: &Scenario, claim: &Value) -> Value {
    let catalog = random::catalog();
    let shape = instance_type(&catalog, &claim["instanceType"]);
    let pool = scenario.pools.iter().find(|pool| claim["nodePool"] == name_of(pool)).unwrap();
    let mut labels = shape["labels"].clone();
    labels[ZONE] = claim["zone"].clone();
    for (key, value) in claim["labels"].as_object().unwrap() {
        labels[key] = value.clone();
    }
    ready_node(text(&claim["name"]), labels, &pool["spec"]["template"]["spec"]["taints"], &shape["allocatable"])
}

/// The pods that are not bound, with what kube-scheduler last said of each.
fn unbound(cluster: &Cluster) -> BTreeMap<String, String> {
    let pods = cluster.list("Pod");
    let waiting = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null());
    waiting.map(|pod| (name_of(pod).to_owned(), text(&condition(pod, "PodScheduled")["message"]).to_owned())).collect()
}

/// Returns how many pods were tried.
fn check_placed(cluster: &Cluster, scenario: &Scenario, plan: &Value) -> usize {
    let placements: Vec<_> = pods_of(&plan["nodeClaims"]).chain(pods_of(&plan["existingNodes"])).collect();
    for (pod, node) in &placements {
        create_with(cluster, PODS, &scenario.pending[*pod], "tolerations", json!({"key": PIN, "value": node}));
    }
    let none = BTreeMap::<String, String>::new();
    eventually_eq(&format!("every pod binds as planned in {plan}"), PATIENCE, none, || unbound(cluster));
    placements.len()
}

/// Returns how many pods were tried. Those that spread are not, since our spread is stricter on purpose.
fn check_unschedulable(cluster: &Cluster, pods: &[&Value]) -> usize {
    let tried: Vec<_> = pods.iter().filter(|pod| pod["spec"]["topologySpreadConstraints"].is_null()).collect();
    for pod in &tried {
        create_with(cluster, PODS, pod, "tolerations", json!({"key": PIN, "operator": "Exists"}));
    }
    let mut names: Vec<_> = tried.iter().map(|pod| name_of(pod)).collect();
    names.sort_unstable();
    eventually_eq("kube-scheduler refuses the pods that we refuse", PATIENCE, names, || {
        let refused = unbound(cluster).into_iter().filter(|(_, objection)| !objection.is_empty());
        refused.map(|(name, _)| name).collect::<Vec<_>>()
    });
    tried.len()
}
