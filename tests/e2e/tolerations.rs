//! `Gt` and `Lt` tolerations. This API server does not admit them, but it serves what its etcd holds.

use base64::{Engine, engine::general_purpose::STANDARD};
use headroom::units::Quantity;
use serde_json::json;

use crate::availability::etcd;
use crate::harness::{Cluster, PATIENCE, class, eventually, eventually_eq, medium_pool, pod, text};

/// Stores a pod that kube-scheduler has found no node for.
fn store_pod(cluster: &Cluster, name: &str, cpu: &str, operator: &str, value: &str) {
    // A dry run gives it its defaults and its uid.
    let mut pod = cluster.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", &pod(name, cpu, "")).unwrap();
    pod["spec"]["tolerations"] = json!([{ "key": "tier", "operator": operator, "value": value }]);
    pod["status"]["conditions"] = json!([{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }]);
    let key = STANDARD.encode(format!("/registry/pods/default/{name}"));
    etcd::call(cluster, "put", &json!({ "key": key, "value": STANDARD.encode(pod.to_string()) }));
    assert_eq!(cluster.get("Pod", name)["spec"]["tolerations"][0]["operator"], operator);
}

#[test]
fn a_pod_gets_a_tainted_node_only_if_its_comparison_holds() {
    let cluster = Cluster::with(&["--no-scheduler", "--no-controller-manager"]);
    let tainted = "template: {spec: {taints: [{key: tier, value: '10', effect: NoSchedule}]}}";
    cluster.apply_all([class("default"), medium_pool("tiered", tainted)]);
    // No two share a node, so a claim's requests tell whose it is. As text, 10 would come before 9 too.
    store_pod(&cluster, "above", "3100m", "Gt", "9");
    store_pod(&cluster, "below", "3200m", "Lt", "11");
    store_pod(&cluster, "not-above", "3300m", "Gt", "10");
    store_pod(&cluster, "not-below", "3400m", "Lt", "9");
    let _controller = cluster.controller().start();

    for name in ["not-above", "not-below"] {
        eventually(&format!("{name} is told of the taint"), PATIENCE, || {
            cluster.has_event("Pod", name, "nodepool tiered: taint tier=10:NoSchedule not tolerated")
        });
    }
    eventually_eq("the millicores that the pool's claims request", PATIENCE, [3100_i64, 3200], || {
        let claims = cluster.select("NodeClaim", "karpenter.sh/nodepool=tiered");
        let requests = claims.iter().map(|claim| text(&claim["spec"]["resources"]["requests"]["cpu"]));
        let mut millicores: Vec<i64> = requests.map(|cpu| cpu.parse::<Quantity>().unwrap().millis()).collect();
        millicores.sort_unstable();
        millicores
    });
}
