//! `run --observe` beside another autoscaler, whose part the test plays.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, class, eventually, pod, pool, text};

const UNSCHEDULABLE: &str = "karpenter_observer_unschedulable_pods_count";

/// The names that Karpenter does not export, by their beginning.
const OWN_METRICS: [&str; 10] = [
    "karpenter_observer_",
    "karpenter_scheduler_unschedulable_oldest_seconds",
    "karpenter_nodepools_limits_exceeded",
    "karpenter_nodepools_limit_blocked_pods",
    "karpenter_nodepools_blocked_pods",
    "karpenter_nodepools_workloads_at_risk",
    "karpenter_nodepools_spilled_pods_total",
    "karpenter_capacitylimits_",
    "karpenter_nodes_drain_blocked",
    "karpenter_pdb_blocked_nodes",
];

fn readiness(status: &str, reason: &str) -> Value {
    let condition = json!({
        "type": "Ready", "status": status, "reason": reason, "message": "", "lastTransitionTime": "2025-01-01T00:00:00Z",
    });
    json!({ "resources": { "nodes": "0" }, "conditions": [condition] })
}

fn claim_in(name: &str) -> Value {
    let mut spec = pool(name, "")["spec"]["template"]["spec"].take();
    let large = json!({ "key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.large"] });
    spec["requirements"].as_array_mut().unwrap().push(large);
    spec["resources"] = json!({ "requests": { "cpu": "1", "pods": "1" } });
    json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "spec": spec,
        "metadata": { "name": format!("{name}-abcde"), "labels": { "karpenter.sh/nodepool": name } },
    })
}

#[test]
fn an_observer_reports_and_changes_nothing_else() {
    let cluster = Cluster::with(&["--audit"]);
    // The class has no status and `open` no conditions: a pool is ready unless it says otherwise.
    cluster.apply_all([class("default"), pool("full", "limits: {cpu: 0}"), pool("open", ""), pool("broken", "")]);
    cluster.patch_status("NodePool", "full", readiness("True", "Ready"));
    cluster.patch_status("NodePool", "broken", readiness("False", "SubnetsNotFound"));
    let before = cluster.get("NodePool", "full");
    for name in ["full", "open", "broken"] {
        cluster.apply(pod(&format!("for-{name}"), "1", &format!("nodeSelector: {{karpenter.sh/nodepool: {name}}}")));
    }

    // With neither a catalog nor credentials.
    let mut observer = cluster.controller().observe().env("CATALOG", "").env("OBSERVE_CLAIM_GRACE", "2s").start();
    cluster.await_limits("NodePool", "full", "True", "PodsBlocked");
    cluster.await_limits("NodePool", "open", "False", "WithinLimits");
    for (pod, reason, message) in [
        ("for-full", "limit", "its cpu limit is reached"),
        ("for-broken", "nodepool_not_ready", "SubnetsNotFound"),
        ("for-open", "not_provisioned", "no NodeClaim appeared"),
    ] {
        observer.await_metric(UNSCHEDULABLE, &[("reason", reason), ("owner", "operator")], 1.0);
        eventually(message, PATIENCE, || cluster.has_event("Pod", pod, message));
    }
    observer.await_metric("karpenter_nodepools_limits_exceeded", &[("nodepool", "full")], 1.0);
    for sample in observer.metrics().samples {
        assert!(OWN_METRICS.iter().any(|own| sample.name.starts_with(own)), "{} would be doubled", sample.name);
    }

    let mut after = cluster.get("NodePool", "full");
    after["status"]["conditions"].as_array_mut().unwrap().retain(|condition| condition["type"] != "LimitsExceeded");
    assert_eq!(after["status"], before["status"]);

    cluster.apply(claim_in("open"));
    observer.await_metric(UNSCHEDULABLE, &[("reason", "not_provisioned")], 0.0);
    assert!(!cluster.get("Lease", "kube-system/headroom-observer").is_null());
    assert!(cluster.get("Lease", "kube-system/karpenter-leader-election").is_null());
    assert!(observer.stop().success());

    let writes = cluster.writes_by(&observer.user);
    let targets = writes.iter().map(|write| &write["objectRef"]);
    let written: BTreeSet<_> =
        targets.map(|target| (text(&target["resource"]), text(&target["subresource"]))).collect();
    assert_eq!(written, BTreeSet::from([("events", ""), ("leases", ""), ("nodepools", "status")]));
    assert!(writes.iter().all(|write| write["responseStatus"]["code"] != 403));
}
