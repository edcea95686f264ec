//! The simulated world is trusted only as far as it agrees with the real control plane.
//!
//! `HEADROOM_MANIFESTS` and `HEADROOM_CATALOG` name files to compare the two on, in place of the test's own.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::cost;
use crate::harness::{Cluster, class, deployment, documents, pool, run};

/// Long enough for every pod to be bound.
const SECONDS: u32 = 600;

fn own_manifests() -> Vec<Value> {
    let spread = "topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, \
        whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: spread}}}]";
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
        [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: apart}}}]}}";
    let workloads = [
        ("small", 30, "300m", ""),
        ("spread", 18, "1100m", spread),
        ("apart", 9, "700m", apart),
        ("large", 24, "2600m", ""),
    ];
    let deployments = workloads.map(|(name, replicas, cpu, spec)| deployment(name, replicas, cpu, spec));
    [class("default"), pool("main", "")].into_iter().chain(deployments).collect()
}

/// In US dollars an hour.
fn modelled(cluster: &Cluster, manifests: &[Value], catalog: &Path) -> f64 {
    let lines =
        manifests.iter().map(|manifest| json!({ "at": 0, "apply": manifest })).chain([json!({ "at": SECONDS })]);
    let recording = cluster.write("start.jsonl", lines.map(|line| format!("{line}\n")).collect::<String>());
    let mut replay = cluster.headroom(&cluster.path("kubeconfig"));
    replay.arg("replay").arg(recording).args(["-o", "json", "--catalog"]).arg(catalog);
    let report: Value = serde_json::from_str(&run(&mut replay)).unwrap();
    assert_eq!((&report["violations"], &report["unplacedPods"]), (&json!([]), &json!(0)));
    report["hourlyCost"].as_f64().unwrap()
}

#[test]
fn the_model_settles_at_the_cost_of_the_real_control_plane() {
    let cluster = Cluster::start();
    let catalog = env::var_os("HEADROOM_CATALOG").map_or_else(|| cluster.path("catalog.json"), PathBuf::from);
    let manifests = env::var_os("HEADROOM_MANIFESTS")
        .map_or_else(own_manifests, |file| documents(&fs::read_to_string(file).unwrap()));

    let model = modelled(&cluster, &manifests, &catalog);
    let real = cost::after_binding(&cluster, &manifests, &catalog, true);

    println!("planned ${:.3} an hour; ${:.3} on the control plane, ${model:.3} in the model", real.planned, real.bound);
    assert!((model / real.bound - 1.0).abs() <= 0.05);
}
