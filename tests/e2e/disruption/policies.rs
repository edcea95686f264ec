//! DisruptionPolicies: pauses, windows, rolls, expiry, Jobs, cooldowns and undersized nodes.

use std::time::Duration;

use serde_json::{Value, json};

use super::{ask, assert_removed, await_condition, has_taint, home_of, order, relabel, start, why_node};
use crate::harness::{
    Cluster, PATIENCE, class, deployment, eventually, eventually_eq, medium_pool, merged, pod, policy, pool, stays,
    text,
};

const KIND: &str = "DisruptionPolicy";
const BEGINS: &str = "disrupting node(s)";

fn in_pool(name: &str) -> String {
    format!("nodeSelector: {{karpenter.sh/nodepool: {name}}}")
}

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str::<Value>(&ask(cluster, "status -o json")).unwrap()["nodePools"][0].take()
}

#[test]
fn a_roll_waits_for_a_pause_and_its_window_halts_after_a_bad_canary_and_is_resumed() {
    let cluster = Cluster::start();
    let mut controller = start(&cluster);
    cluster.apply_all([class("default"), medium_pool("main", "disruption: {budgets: [{nodes: 100%}]}")]);
    cluster.apply(deployment("web", 3, "3", ""));
    cluster.await_running("app=web", 3);
    assert!(cluster.try_apply(&policy("bad", "surge: Sometimes")).is_err());
    let careful = |zone: &str| {
        let window = format!("{{reasons: [Drifted], schedule: '0 3 29 2 *', duration: 1m, timeZone: {zone}}}");
        cluster.apply(policy("careful", &format!("{{rollout: {{canary: 1, soak: 3s}}, windows: [{window}]}}")));
    };
    careful("Europe/Berlim");
    assert!(await_condition(&cluster, KIND, "careful", "Ready", "False").contains("timeZone"));
    controller.await_metric("karpenter_nodepools_paused", &[], 1.0);
    careful("Europe/Berlin");
    await_condition(&cluster, KIND, "careful", "Paused", "False");

    relabel(&cluster, "main", "sim.headroom.sh/breaks-pods: 'true'");
    eventually_eq("nodes left", PATIENCE, 3, || status(&cluster)["roll"]["left"].take());
    assert!(text(&status(&cluster)["roll"]["heldBy"]).ends_with("-02-29T02:00:00Z"));
    assert!(why_node(&cluster, &cluster.names("Node")[0]).contains("-02-29T02:00:00Z"));

    assert!(order(&cluster, "pause --for 1h --nodepool main").contains("pauses disruption until"));
    await_condition(&cluster, KIND, "paused", "Paused", "True");
    cluster.patch(KIND, "careful", "spec: {windows: null}");
    controller.stop();
    let controller = start(&cluster);
    stays(Duration::from_secs(3), || controller.lines(BEGINS).is_empty());
    assert!(cluster.kubectl(&["get", "disruptionpolicies"]).contains("UNTIL"));

    assert!(order(&cluster, "resume").contains("not paused"));
    let halt = await_condition(&cluster, "NodePool", "main", "RollHalted", "True");
    assert!(halt.contains("Deployment default/web") && halt.contains("breaks-pods"), "{halt}");
    let roll = status(&cluster)["roll"].take();
    assert_eq!([&roll["done"], &roll["left"], &roll["halted"]], [&json!(1), &json!(2), &json!(true)]);
    assert_eq!(controller.metric("karpenter_pods_evicted_total", &[("cause", "drifted")]), Some(1.0));

    order(&cluster, "resume --retry");
    eventually("the roll goes on", PATIENCE, || controller.lines(BEGINS).len() > 1);
}

#[test]
fn jobs_finish_workloads_cool_down_and_nodes_that_are_due_are_replaced_first() {
    let cluster = Cluster::start();
    let spec = "{jobs: Finish, podCooldown: 1h, expiry: {lead: 1h}, undersizedNodes: Replace, spotRebalance: Replace}";
    let template =
        deployment("task", 1, "1", &format!("{{restartPolicy: Never, {}}}", in_pool("main")))["spec"]["template"]
            .take();
    cluster.apply_all([
        class("default"),
        policy("careful", spec),
        pool("main", ""),
        pool("brief", "template: {spec: {expireAfter: 90s}}"),
        pool("tight", ""),
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "task" }, "spec": { "template": template } }),
        pod("ballast", "3500m", &in_pool("main")),
        deployment("web", 1, "2500m", &in_pool("main")),
        deployment("aging", 1, "1", &in_pool("brief")),
        deployment("snug", 1, "1800m", &in_pool("tight")),
    ]);
    eventually_eq("pods", PATIENCE, 5, || cluster.names("Pod").len());
    let controller = start(&cluster);
    let [[task, node, claim], [.., aging], [.., snug]] = ["task", "aging", "snug"].map(|app| home_of(&cluster, app));

    let mut logs = merged(deployment("logs", 1, "500m", &in_pool("tight")), "kind: DaemonSet");
    logs["spec"].as_object_mut().unwrap().remove("replicas");
    cluster.apply(logs);
    assert_removed(&cluster, &controller, &snug, "drifted", "to make room for a DaemonSet");
    cluster.await_running("app=logs", 1);
    let [.., at_risk] = home_of(&cluster, "snug");
    cluster.patch(
        "NodeClaim",
        &at_risk,
        "metadata: {annotations: {headroom.sh/rebalance-recommended: '2026-01-01T00:00:00Z'}}",
    );
    assert_removed(&cluster, &controller, &at_risk, "drifted", "after a rebalance recommendation");

    cluster.delete("Pod", "ballast");
    cluster.patch("NodePool", "main", "spec: {disruption: {consolidateAfter: 0s}}");
    eventually("the node is closed", PATIENCE, || has_taint(&cluster.get("Node", &node), "headroom.sh/finishing-jobs"));
    assert!(why_node(&cluster, &node).contains("Job default/task is left to finish"));
    cluster.patch_status("Pod", &task, "phase: Succeeded");
    assert_removed(&cluster, &controller, &claim, "underutilized", "evicting 1 pod");
    assert!(why_node(&cluster, &home_of(&cluster, "web")[1]).contains("podCooldown runs until"));

    assert_removed(&cluster, &controller, &aging, "expired", "ahead of expireAfter");
}
