//! Nodes that no pending pod asks for, nodes that are given up on, and prices that the cloud does not know of.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use crate::harness::{
    Cluster, PATIENCE, class, deployment, eventually, eventually_eq, medium_pool, merged, mixed_pool, name_of, pod,
    stays, text,
};

const GATES: &str = "StaticCapacity=true,NodeOverlay=true,CapacityBuffer=true,NodeRepair=true";
const ZONE_SPREAD: &str = "podTopologySpread: {defaultConstraints: [
  {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]}";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";
const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

fn on(pool: &str) -> String {
    format!("nodeSelector: {{karpenter.sh/nodepool: {pool}}}")
}

fn label(cluster: &Cluster, node: &str, key: &str) -> String {
    text(&cluster.get("Node", node)["metadata"]["labels"][key]).to_owned()
}

/// Applies a pod, and returns the name of the node that runs it.
#[track_caller]
fn place(cluster: &Cluster, pod: Value) -> String {
    cluster.apply(&pod);
    cluster.await_running(&format!("app={}", name_of(&pod)), 1);
    text(&cluster.get("Pod", name_of(&pod))["spec"]["nodeName"]).to_owned()
}

#[test]
fn default_spreads_count_and_static_pools_are_scaled_repaired_and_rolled() {
    let cluster = Cluster::start();
    cluster.apply_all([class("default"), medium_pool("spread", ""), deployment("web", 3, "1", &on("spread"))]);
    // This kube-scheduler has no such default, so the pods must be planned before any node is there.
    eventually_eq("pods", PATIENCE, 3_usize, || cluster.list("Pod").len());
    let _controller =
        cluster.controller().brisk().env("FEATURE_GATES", GATES).env("SCHEDULER_CONFIG", ZONE_SPREAD).start();
    let spread = cluster.await_nodes("spread", 3);
    let zones: BTreeSet<_> = spread.iter().map(|node| label(&cluster, node, "topology.kubernetes.io/zone")).collect();
    assert_eq!(zones.len(), 3);
    for claim in cluster.names("NodeClaim") {
        cluster.await_condition("NodeClaim", &claim, "ConsistentStateFound", "True");
    }

    cluster.apply(medium_pool("fixed", "replicas: 1"));
    let first = cluster.await_nodes("fixed", 1).remove(0);
    cluster.patch("Node", &first, "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}");
    let mut added = scale_pool(&cluster, 3);
    added.retain(|node| *node != first);
    one_unhealthy_node_is_replaced_but_not_two(&cluster, &added[0], &added[1]);
    assert_eq!(scale_pool(&cluster, 1), [first], "the protected node stays");
    a_static_pool_rolls_at_its_node_limit(&cluster);
}

fn a_static_pool_rolls_at_its_node_limit(cluster: &Cluster) {
    cluster.apply(medium_pool("capped", "{replicas: 1, limits: {nodes: 1}}"));
    let old = cluster.await_nodes("capped", 1).remove(0);
    cluster.patch("NodePool", "capped", "spec: {template: {metadata: {labels: {release: next}}}}");
    eventually("the drifted node is gone", PATIENCE, || cluster.get("Node", &old).is_null());
    assert_eq!(label(cluster, &cluster.await_nodes("capped", 1)[0], "release"), "next");
}

fn scale_pool(cluster: &Cluster, replicas: usize) -> Vec<String> {
    cluster.kubectl(&["scale", "nodepool/fixed", &format!("--replicas={replicas}")]);
    eventually_eq("the scale's status", PATIENCE, json!(replicas), || {
        let scale = cluster.request("GET", "/apis/karpenter.sh/v1/nodepools/fixed/scale", &Value::Null);
        scale.unwrap()["status"]["replicas"].take()
    });
    cluster.await_nodes("fixed", replicas)
}

fn one_unhealthy_node_is_replaced_but_not_two(cluster: &Cluster, one: &str, other: &str) {
    let set_kernel = |node: &str, status: &str, since: &str| {
        let condition = json!({ "type": "KernelReady", "status": status, "lastTransitionTime": since });
        let patch = json!({ "status": { "conditions": [condition] } }).to_string();
        cluster.kubectl(&["patch", "node", node, "--subresource=status", "--patch", &patch]);
    };
    let is_kept = |node: &str| {
        let node = cluster.get("Node", node);
        node.is_object() && node["metadata"]["deletionTimestamp"].is_null()
    };
    set_kernel(one, "False", text(&cluster.get("Node", one)["metadata"]["creationTimestamp"]));
    set_kernel(other, "False", LONG_AGO);
    eventually("the brake is explained", PATIENCE, || cluster.has_event("Node", other, "2 of 3 nodes are unhealthy"));
    stays(Duration::from_secs(1), || is_kept(one) && is_kept(other));

    set_kernel(other, "True", LONG_AGO);
    set_kernel(one, "False", LONG_AGO);
    eventually("the unhealthy node is gone", PATIENCE, || cluster.get("Node", one).is_null());
    cluster.await_nodes("fixed", 3);
    assert!(is_kept(other));
}

#[test]
fn overlays_buffers_and_commitments_change_what_is_launched() {
    let cluster = Cluster::start();
    let controller = cluster.controller().brisk().env("FEATURE_GATES", GATES).start();
    cluster.apply(class("default"));
    overlays_apply_to_their_pool_alone(&cluster);
    a_buffer_refills_up_to_the_limit(&cluster);
    a_commitment_is_used_up_before_spot(&cluster);
    // Karpenter's dashboards watch these queues.
    controller.await_metric("karpenter_scheduler_queue_depth", &[("controller", "provisioner")], 0.0);
    controller.await_metric("workqueue_depth", &[], 0.0);
}

fn team_pool(team: &str) -> Value {
    mixed_pool(team, &format!("template: {{metadata: {{labels: {{team: {team}}}}}}}"))
}

fn overlays_apply_to_their_pool_alone(cluster: &Cluster) {
    let overlay = |name: &str, spec: &str| {
        let requirements = json!([
            { "key": "team", "operator": "In", "values": ["deal"] },
            { "key": CAPACITY_TYPE, "operator": "In", "values": ["on-demand"] },
        ]);
        json!({
            "apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": { "name": name },
            "spec": merged(json!({ "requirements": requirements }), spec),
        })
    };
    cluster.apply_all([team_pool("deal"), team_pool("plain")]);
    cluster.apply_all([
        overlay("discount", "priceAdjustment: '-90%'"),
        overlay("clash", "price: '5'"),
        overlay("dongles", "capacity: {example.com/dongle: '1'}"),
    ]);
    cluster.await_condition("NodeOverlay", "discount", "Ready", "True");
    cluster.await_condition("NodeOverlay", "dongles", "Ready", "True");
    assert_eq!(cluster.await_condition("NodeOverlay", "clash", "ValidationSucceeded", "False")["reason"], "Conflict");

    assert_eq!(label(cluster, &place(cluster, pod("cheap", "3", &on("deal"))), CAPACITY_TYPE), "on-demand");
    assert_eq!(label(cluster, &place(cluster, pod("usual", "3", &on("plain"))), CAPACITY_TYPE), "spot");
    let mut special = pod("special", "3", "");
    special["spec"]["containers"][0]["resources"]["limits"] = json!({ "example.com/dongle": "1" });
    assert_eq!(label(cluster, &place(cluster, special), "team"), "deal");
}

fn a_buffer_refills_up_to_the_limit(cluster: &Cluster) {
    let spec = pod("any", "3", &on("spare"))["spec"].take();
    cluster.apply_all([
        medium_pool("spare", "{limits: {cpu: 8}, disruption: {consolidateAfter: 0s}}"),
        json!({ "apiVersion": "v1", "kind": "PodTemplate", "metadata": { "name": "big" }, "template": { "spec": spec } }),
        json!({
            "apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": { "name": "room" },
            "spec": { "podTemplateRef": { "name": "big" }, "replicas": 1 },
        }),
    ]);
    let spare = cluster.await_nodes("spare", 1);
    let held = cluster.await_condition("CapacityBuffer", "room", "Provisioning", "True");
    assert_eq!(held["reason"], "FitsExistingCapacity");
    assert_eq!(cluster.get("CapacityBuffer", "room")["status"]["replicas"], 1);
    // The node is empty, and consolidation is on.
    stays(Duration::from_secs(3), || cluster.await_nodes("spare", 1) == spare);

    assert_eq!(place(cluster, pod("early", "3", &on("spare"))), spare[0]);
    let refilled = cluster.await_nodes("spare", 2);
    assert!(refilled.contains(&place(cluster, pod("late", "3", &on("spare")))));
    cluster.await_condition("CapacityBuffer", "room", "LimitedByQuotas", "True");
    cluster.await_condition("CapacityBuffer", "room", "Provisioning", "False");
    assert_eq!(cluster.await_nodes("spare", 2), refilled);
}

fn a_commitment_is_used_up_before_spot(cluster: &Cluster) {
    // It pays for one node of $0.20 exactly.
    let commitment = json!({
        "apiVersion": "headroom.sh/v1alpha1", "kind": "Commitment", "metadata": { "name": "plan" },
        "spec": { "hourlySpend": "0.15", "discountPercent": 25, "nodeSelector": { "matchLabels": { "team": "paid" } } },
    });
    let await_use = |dollars: &str, percent: u32| {
        let status = json!({ "usedHourlySpend": dollars, "usedPercent": percent, "message": "" });
        eventually_eq("the commitment's status", PATIENCE, status, || {
            cluster.get("Commitment", "plan")["status"].clone()
        });
    };
    cluster.apply_all([team_pool("paid"), commitment]);
    await_use("0.000", 0);
    assert_eq!(label(cluster, &place(cluster, pod("covered", "3", &on("paid"))), CAPACITY_TYPE), "on-demand");
    await_use("0.150", 100);
    assert_eq!(label(cluster, &place(cluster, pod("beyond", "3", &on("paid"))), CAPACITY_TYPE), "spot");
}
