//! Limits hold, and blame only what they block.

use serde_json::Value;

use crate::harness::{
    Cluster, PATIENCE, capacity_limit, class, condition, deployment, eventually, eventually_eq, medium_pool, merged,
    pod, pool, text,
};

const UNSCHEDULABLE: &str = "karpenter_scheduler_unschedulable_pods_count";
const CREATED: &str = "karpenter_nodeclaims_created_total";
const BLOCKED: &str = "karpenter_capacitylimits_blocked_pods";

fn in_pool(pool: &str) -> String {
    format!("nodeSelector: {{karpenter.sh/nodepool: {pool}}}")
}

fn await_ready_pools(cluster: &Cluster) {
    eventually("the pools are ready", PATIENCE, || {
        cluster.list("NodePool").iter().all(|pool| condition(pool, "Ready")["status"] == "True")
    });
}

fn cpus(cluster: &Cluster) -> u32 {
    cluster.list("Node").iter().map(|node| text(&node["status"]["capacity"]["cpu"]).parse::<u32>().unwrap()).sum()
}

#[test]
fn a_capacity_limit_holds_across_pools_under_a_burst() {
    let cluster = Cluster::start();
    // So short that passes overlap with the launches of those before.
    let controller = cluster.controller().env("BATCH_IDLE_DURATION", "5ms").env("BATCH_MAX_DURATION", "20ms").start();
    let closed_zone = "{nodeSelector: {matchLabels: {topology.kubernetes.io/zone: zone-a}}, limits: {nodes: 0}}";
    cluster.apply_all([capacity_limit("all", "limits: {cpu: 24}"), capacity_limit("zone-a", closed_zone)]);
    cluster.await_limits("CapacityLimit", "all", "False", "WithinLimits");
    cluster.await_limits("CapacityLimit", "zone-a", "False", "WithinLimits");
    cluster.apply_all([class("default"), pool("left", ""), pool("right", "")]);
    await_ready_pools(&cluster);

    // Whatever its type, a node has 4 CPUs for each of these pods.
    for index in 0..40_usize {
        let pod = pod(&format!("burst-{index}"), "3", &in_pool(["left", "right"][index % 2]));
        cluster.apply(merged(pod, "metadata: {labels: {app: burst}}"));
    }
    cluster.await_running("app=burst", 6);
    controller.await_metric(UNSCHEDULABLE, &[("reason", "limit")], 34.0);
    assert_eq!(cpus(&cluster), 24);
    let claims = cluster.list("NodeClaim");
    assert_eq!(controller.metric(CREATED, &[]), Some(claims.len() as f64), "a claim was made and withdrawn");
    for claim in &claims {
        let mut requirements = claim["spec"]["requirements"].as_array().unwrap().iter();
        let zones = requirements.find(|requirement| requirement["key"] == "topology.kubernetes.io/zone").unwrap();
        assert!(zones["operator"] == "In" && !zones["values"].to_string().contains("zone-a"), "{zones}");
    }

    let own_cpu = [("name", "all"), ("resource_type", "cpu")];
    controller.await_metric(BLOCKED, &own_cpu, 34.0);
    controller.await_metric(BLOCKED, &[("name", "zone-a")], 0.0);
    controller.await_metric("karpenter_capacitylimits_usage", &own_cpu, 24.0);
    controller.await_metric("karpenter_capacitylimits_limit", &own_cpu, 24.0);
    cluster.await_limits("CapacityLimit", "all", "True", "PodsBlocked");
    for pool in ["left", "right"] {
        let message = cluster.await_limits("NodePool", pool, "True", "PodsBlocked");
        assert!(message.starts_with("cpu limit of CapacityLimit all blocks"), "{message}");
    }
    eventually("the columns", PATIENCE, || {
        let table = cluster.kubectl(&["get", "capacitylimit", "all", "--no-headers"]);
        table.split_whitespace().skip(2).take(4).eq(["True", "34", "cpu", "24/24"])
    });

    cluster.patch("CapacityLimit", "all", "spec: {limits: {cpu: null, hourly-cost: '1.7'}}");
    cluster.await_running("app=burst", 8);
    controller.await_metric(BLOCKED, &[("name", "all"), ("resource_type", "hourly_cost")], 32.0);
    assert_eq!(cpus(&cluster), 32);

    let unbound = "/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName%3D";
    cluster.request("DELETE", unbound, &Value::Null).unwrap();
    cluster.patch("CapacityLimit", "all", "spec: {limits: {hourly-cost: '1'}}");
    cluster.await_limits("CapacityLimit", "all", "True", "OverLimit");
    controller.await_metric(UNSCHEDULABLE, &[], 0.0);
    assert_eq!(cluster.running("app=burst"), 8);

    cluster.delete("CapacityLimit", "all");
    eventually("its series vanish", PATIENCE, || !controller.metrics().page.contains(r#"name="all""#));
}

#[test]
fn a_spill_blocks_nobody_and_nodes_that_never_join_are_braked() {
    let cluster = Cluster::start();
    let controller = cluster.controller().start();
    cluster.apply_all([
        class("default"),
        medium_pool("heavy", "{weight: 10, limits: {cpu: 4}}"),
        medium_pool("light", ""),
    ]);
    await_ready_pools(&cluster);

    // Neither a pod that another pool takes nor one that is too large is the full pool's to answer for.
    cluster.apply_all([deployment("web", 2, "3", ""), pod("huge", "100", &in_pool("heavy"))]);
    cluster.await_running("app=web", 2);
    assert_eq!(cluster.select("Node", "karpenter.sh/nodepool=heavy").len(), 1);
    controller.await_metric("karpenter_nodepools_spilled_pods_total", &[("nodepool", "heavy")], 1.0);
    controller.await_metric(UNSCHEDULABLE, &[("owner", "workload")], 1.0);
    controller.await_metric(UNSCHEDULABLE, &[("owner", "operator")], 0.0);
    controller.await_metric("karpenter_nodepools_limits_exceeded", &[], 0.0);
    cluster.await_limits("NodePool", "heavy", "False", "WithinLimits");

    let brake = "{nodeSelector: {matchLabels: {karpenter.sh/nodepool: mute}}, limits: {unready-nodes: 2}}";
    cluster.apply(capacity_limit("brake", brake));
    cluster.await_limits("CapacityLimit", "brake", "False", "WithinLimits");
    cluster.apply_all([
        merged(class("mute"), "metadata: {annotations: {sim.headroom.sh/never-join: 'true'}}"),
        medium_pool("mute", "template: {spec: {nodeClassRef: {name: mute}}}"),
        deployment("lost", 5, "3", &in_pool("mute")),
    ]);
    controller.await_metric(BLOCKED, &[("name", "brake"), ("resource_type", "unready_nodes")], 3.0);
    controller.await_metric(CREATED, &[("nodepool", "mute")], 2.0);
    assert_eq!(cluster.select("NodeClaim", "karpenter.sh/nodepool=mute").len(), 2);

    cluster.delete("Deployment", "lost");
    cluster.delete("NodePool", "mute");
    eventually_eq("the deleted pool's series", PATIENCE, None::<f64>, || {
        controller.metric("karpenter_nodepools_limits_exceeded", &[("nodepool", "mute")])
    });
}
