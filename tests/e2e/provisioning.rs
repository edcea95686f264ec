//! The main job: a pending pod gets a node, or a reason why not.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Controller, PATIENCE, class, condition, deployment, eventually, eventually_eq, eventually_some,
    medium_pool, name_of, pod, stays, text,
};

const UNSCHEDULABLE: &str = "karpenter_scheduler_unschedulable_pods_count";
const MAIN: (&str, &str) = ("nodepool", "main");
const CPU: (&str, &str) = ("resource_type", "cpu");

fn claims_that_are(cluster: &Cluster, stage: &str) -> usize {
    cluster.list("NodeClaim").iter().filter(|claim| condition(claim, stage)["status"] == "True").count()
}

/// The pool's row of `kubectl get`, without its age.
fn columns(cluster: &Cluster) -> String {
    let table = cluster.kubectl(&["get", "nodepool", "main", "--no-headers"]);
    let mut cells: Vec<_> = table.split_whitespace().collect();
    cells.pop();
    cells.join(" ")
}

#[test]
fn a_pool_fills_up_warns_blocks_and_clears() {
    let cluster = Cluster::start();
    let mut controller = cluster.controller().start();
    cluster.apply_all([class("default"), medium_pool("main", "limits: {cpu: 8}"), deployment("web", 1, "3", "")]);

    a_pod_gets_a_node(&cluster, &controller);
    a_full_pool_warns(&cluster, &controller);
    a_blocked_pod_shows_everywhere(&cluster, &controller);
    a_raised_limit_clears_everything(&cluster, &controller);
    a_deleted_claim_takes_its_node_along(&cluster, &controller);

    assert!(controller.stop().success());
    assert_eq!(controller.logs().last().unwrap()["message"], "stopped");
}

fn a_pod_gets_a_node(cluster: &Cluster, controller: &Controller) {
    cluster.await_running("app=web", 1);
    for stage in ["Launched", "Registered", "Initialized", "Ready"] {
        eventually_eq(stage, PATIENCE, 1_usize, || claims_that_are(cluster, stage));
    }
    let claim = cluster.list("NodeClaim").remove(0);
    let node = cluster.get("Node", text(&claim["status"]["nodeName"]));
    assert_eq!(claim["metadata"]["ownerReferences"][0]["name"], "main");
    assert_eq!(node["spec"]["providerID"], claim["status"]["providerID"]);
    assert_eq!(node["metadata"]["labels"]["karpenter.sh/nodepool"], "main");
    assert_eq!(node["metadata"]["labels"]["karpenter.sh/initialized"], "true");
    assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/instance-type"], "m.medium");
    assert_eq!(cluster.select("Pod", "app=web")[0]["spec"]["nodeName"], name_of(&node));

    cluster.await_limits("NodePool", "main", "False", "WithinLimits");
    controller.await_metric("karpenter_nodepools_usage", &[MAIN, CPU], 4.0);
    controller.await_metric("karpenter_nodepools_limit", &[MAIN, CPU], 8.0);
    controller.await_metric("karpenter_nodepools_workloads_at_risk", &[MAIN], 0.0);
}

fn a_full_pool_warns(cluster: &Cluster, controller: &Controller) {
    cluster.scale("web", 2);
    cluster.await_running("app=web", 2);
    let message = cluster.await_limits("NodePool", "main", "False", "NoRoomToGrow");
    assert!(message.contains("default/web"), "{message}");
    controller.await_metric("karpenter_nodepools_workloads_at_risk", &[MAIN], 1.0);
    controller.await_metric("karpenter_nodepools_limits_exceeded", &[MAIN], 0.0);
}

fn a_blocked_pod_shows_everywhere(cluster: &Cluster, controller: &Controller) {
    cluster.apply(pod("extra", "3", ""));
    let message = cluster.await_limits("NodePool", "main", "True", "PodsBlocked");
    assert_eq!(message, "cpu limit blocks 1 pod (8 of 8 used); raise it to 12 to fit the pod (+$0.20/h)");
    eventually_eq("the columns", PATIENCE, "main default 2 True True 1 cpu 8/8", || columns(cluster));

    controller.await_metric(UNSCHEDULABLE, &[("reason", "limit"), ("owner", "operator")], 1.0);
    controller.await_metric(UNSCHEDULABLE, &[], 1.0);
    controller.await_metric("karpenter_nodepools_limits_exceeded", &[MAIN], 1.0);
    controller.await_metric("karpenter_nodepools_limit_blocked_pods", &[MAIN, CPU], 1.0);
    controller.await_metric("karpenter_nodepools_blocked_pods", &[MAIN, ("reason", "limit")], 1.0);

    let event = eventually_some("the pod's event", PATIENCE, || cluster.events("Pod", "extra").pop());
    assert_eq!((text(&event["type"]), text(&event["reason"])), ("Warning", "FailedScheduling"));
    assert_eq!(event["message"], "fits nodepool main, but its cpu limit is reached (8 of 8 used, needs 4 more)");
    eventually("the pool's event", PATIENCE, || cluster.has_event("NodePool", "main", "cpu limit blocks 1 pod"));

    let line = eventually_some("the log line", PATIENCE, || {
        controller.lines("could not schedule pod").into_iter().find(|line| line["reason"] == "limit")
    });
    assert!(text(&line["pod"]).ends_with("extra") && line["count"] == 1, "{line}");
    assert!(line["rejections"][0]["name"] == "main" && line["rejections"][0]["reason"] == "LimitExceeded", "{line}");
    assert_eq!(cluster.list("NodeClaim").len(), 2);
}

fn a_raised_limit_clears_everything(cluster: &Cluster, controller: &Controller) {
    cluster.patch("NodePool", "main", "spec: {limits: {cpu: 16}}");
    cluster.await_running("app=extra", 1);
    cluster.await_limits("NodePool", "main", "False", "WithinLimits");
    eventually_eq("the columns", PATIENCE, "main default 3 True False 0 cpu 12/16", || columns(cluster));
    for gauge in [
        UNSCHEDULABLE,
        "karpenter_scheduler_unschedulable_oldest_seconds",
        "karpenter_nodepools_limits_exceeded",
        "karpenter_nodepools_limit_blocked_pods",
        "karpenter_nodepools_blocked_pods",
        "karpenter_nodepools_workloads_at_risk",
    ] {
        controller.await_metric(gauge, &[], 0.0);
    }
    eventually("the pool's event", PATIENCE, || cluster.has_event("NodePool", "main", "no limit blocks a pod"));
}

fn a_deleted_claim_takes_its_node_along(cluster: &Cluster, controller: &Controller) {
    let node = cluster.get("Pod", "extra")["spec"]["nodeName"].take();
    let claim = eventually_some("the pod's claim", PATIENCE, || {
        cluster.list("NodeClaim").into_iter().find(|claim| claim["status"]["nodeName"] == node)
    });
    cluster.delete("Pod", "extra");
    eventually("the pod is gone", PATIENCE, || cluster.get("Pod", "extra").is_null());
    cluster.delete("NodeClaim", name_of(&claim));
    eventually_eq("the node", PATIENCE, Value::Null, || cluster.get("Node", text(&node)));
    eventually_eq("the claim", PATIENCE, Value::Null, || cluster.get("NodeClaim", name_of(&claim)));
    controller.await_metric("karpenter_nodepools_usage", &[MAIN, CPU], 8.0);
    controller.await_metric("karpenter_nodeclaims_terminated_total", &[MAIN], 1.0);
    controller.await_metric("karpenter_nodeclaims_created_total", &[MAIN], 3.0);
    assert_eq!(cluster.running("app=web"), 2);
}

#[test]
fn no_pod_is_launched_for_twice_even_across_a_restart() {
    let cluster = Cluster::bare(&[]);
    let mut first = cluster.controller().spawn();
    eventually_eq("/healthz", PATIENCE, Some(200_u16), || first.probe("/healthz"));
    stays(Duration::from_secs(1), || first.probe("/readyz") == Some(503));
    cluster.install_crds();
    eventually_eq("/readyz", PATIENCE, Some(200_u16), || first.probe("/readyz"));

    // Until the test lifts this taint, the nodes are coming and their pods stay pending.
    let slow = "template: {spec: {startupTaints: [{key: example.com/booting, effect: NoSchedule}]}}";
    cluster.apply_all([class("default"), medium_pool("main", slow), deployment("web", 3, "3", "")]);
    eventually_eq("registered claims", PATIENCE, 3_usize, || claims_that_are(&cluster, "Registered"));
    let claims = cluster.names("NodeClaim");

    // A pod that can never fit proves that a further pass has seen the others too.
    cluster.apply(pod("huge", "100", ""));
    first.await_metric(UNSCHEDULABLE, &[("reason", "too_large"), ("owner", "workload")], 1.0);
    assert_eq!(first.metric(UNSCHEDULABLE, &[]), Some(1.0));
    stays(Duration::from_secs(1), || cluster.names("NodeClaim") == claims);
    assert!(first.stop().success());

    let second = cluster.controller().start();
    second.await_metric(UNSCHEDULABLE, &[("reason", "too_large")], 1.0);
    stays(Duration::from_secs(2), || cluster.names("NodeClaim") == claims);
    assert_eq!(cluster.running("app=web"), 0);

    for node in cluster.names("Node") {
        cluster.patch("Node", &node, json!({ "spec": { "taints": null } }));
    }
    cluster.await_running("app=web", 3);
    eventually_eq("initialized claims", PATIENCE, 3_usize, || claims_that_are(&cluster, "Initialized"));
    assert_eq!(cluster.names("NodeClaim"), claims);
    assert_eq!(cluster.names("Node").len(), 3);
}
