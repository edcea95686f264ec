//! Two replicas never act at once, and no outage causes a double launch or a wrong deletion.

pub mod etcd;

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Controller, PATIENCE, class, condition, eventually, eventually_eq, pod, pool, stays, text,
};

const LEASE: &str = "kube-system/karpenter-leader-election";
const FLAGS: [&str; 2] = ["--no-controller-manager", "--audit"];
const QUIET: Duration = Duration::from_secs(3);
const CLUSTER_GAUGES: [&str; 4] = [
    "karpenter_cluster_state_node_count",
    "karpenter_nodepools_usage",
    "karpenter_nodes_allocatable",
    "karpenter_scheduler_unschedulable_pods_count",
];

fn leads(controller: &Controller) -> bool {
    controller.metric("leader_election_master_status", &[]) == Some(1.0)
}

fn exported_gauges(controller: &Controller) -> usize {
    let metrics = controller.metrics();
    CLUSTER_GAUGES.iter().filter(|name| metrics.sum(name, &[]).is_some()).count()
}

fn await_takeover(standby: &Controller, after: &str) {
    let since = Instant::now();
    eventually("the standby leads", PATIENCE, || leads(standby));
    println!("the standby took over {:.1?} after {after}", since.elapsed());
}

/// Each takes a node of its own.
fn add_pod(cluster: &Cluster, number: usize) {
    cluster.apply(pod(&format!("web-{number}"), "5", ""));
}

/// Waits for so many running pods, then checks that all replicas together launched one node for each and removed none.
#[track_caller]
fn assert_one_launch_each(cluster: &Cluster, replica: &Controller, pods: usize) {
    cluster.await_running("", pods);
    let writes = cluster.writes_by(&replica.user);
    let count = |verb: &str, resource: &str| {
        let done = writes.iter().filter(|write| write["responseStatus"]["code"].as_u64() < Some(300));
        done.filter(|write| write["verb"] == verb && write["objectRef"]["resource"] == resource).count()
    };
    assert_eq!([cluster.names("NodeClaim").len(), cluster.names("Node").len()], [pods, pods]);
    let evictions = count("create", "pods");
    assert_eq!([count("delete", "nodeclaims"), count("delete", "nodes"), evictions], [0, 0, 0]);
}

#[test]
fn the_lease_passes_from_karpenter_and_then_on_after_a_stop_and_after_a_kill() {
    let cluster = Cluster::with(&FLAGS);
    cluster.apply_all([class("default"), pool("main", "")]);
    cluster.apply(json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "karpenter-leader-election", "namespace": "kube-system"},
        "spec": {"holderIdentity": "karpenter-7d9c_1", "leaseDurationSeconds": 3600},
    }));
    add_pod(&cluster, 1);
    let mut first = cluster.controller().start();
    stays(QUIET, || cluster.writes_by(&first.user).is_empty());
    assert!(!leads(&first));

    cluster.patch("Lease", LEASE, "spec: {holderIdentity: ''}");
    assert_one_launch_each(&cluster, &first, 1);
    let mut second = cluster.controller().start();
    eventually_eq("the leader's gauges", PATIENCE, CLUSTER_GAUGES.len(), || exported_gauges(&first));
    assert_eq!((leads(&second), exported_gauges(&second)), (false, 0));

    let holder = || cluster.get("Lease", LEASE)["spec"]["holderIdentity"].clone();
    let leaving = holder();
    assert!(first.stop().success());
    assert_ne!(holder(), leaving, "a clean stop gives the lease up");
    await_takeover(&second, "a clean stop");

    // The kill falls in the middle of a launch.
    let third = cluster.controller().start();
    add_pod(&cluster, 2);
    eventually_eq("claims", PATIENCE, 2, || cluster.names("NodeClaim").len());
    second.process.signal("KILL");
    await_takeover(&third, "a kill");
    add_pod(&cluster, 3);
    assert_one_launch_each(&cluster, &third, 3);
    eventually_eq("the new leader's gauges", PATIENCE, CLUSTER_GAUGES.len(), || exported_gauges(&third));
}

#[test]
fn a_frozen_leader_a_restarted_api_server_and_an_expired_watch_do_no_harm() {
    let cluster = Cluster::with(&FLAGS);
    let start = || {
        let launch = cluster.controller().env("GC_INTERVAL", "1s").env("DISRUPTION_INTERVAL", "200ms");
        launch.env("CONSOLIDATION_VALIDATION_DELAY", "0s").start()
    };
    // As long as a node is kept for the pods that were planned on it.
    let patience_when_empty = Duration::from_secs(20);
    let policy = format!("disruption: {{consolidationPolicy: WhenEmpty, consolidateAfter: {patience_when_empty:?}}}");
    cluster.apply_all([class("default"), pool("main", &policy)]);
    let mut first = start();
    add_pod(&cluster, 1);
    assert_one_launch_each(&cluster, &first, 1);

    // It wakes to a pod that is pending as far as it knows.
    let mut second = start();
    first.process.signal("STOP");
    add_pod(&cluster, 2);
    await_takeover(&second, "the leader froze");
    assert_one_launch_each(&cluster, &second, 2);
    first.process.signal("CONT");
    eventually("the old leader stands by", PATIENCE, || !first.lines("stopped leading").is_empty());
    stays(QUIET, || !leads(&first) && exported_gauges(&first) == 0);
    assert_one_launch_each(&cluster, &second, 2);
    first.stop();

    add_pod(&cluster, 3);
    cluster.restart_api_server();
    assert_one_launch_each(&cluster, &second, 3);

    // It wakes to a node that has been empty for long enough as far as it knows.
    let has_started = |claim: &Value| condition(claim, "Initialized")["status"] == "True";
    eventually("every node is initialised", PATIENCE, || cluster.list("NodeClaim").iter().all(has_started));
    let tenant = cluster.get("Pod", "web-3");
    cluster.delete("Pod", "web-3");
    eventually("the node is empty", PATIENCE, || cluster.get("Pod", "web-3").is_null());
    second.process.signal("STOP");
    let frozen = Instant::now();
    cluster.restart_api_server();
    cluster.apply(pod("successor", "5", &format!("nodeName: {}", text(&tenant["spec"]["nodeName"]))));
    expire_watches(&cluster, text(&tenant["metadata"]["resourceVersion"]));
    thread::sleep(patience_when_empty.saturating_sub(frozen.elapsed()));
    second.process.signal("CONT");

    add_pod(&cluster, 4);
    assert_one_launch_each(&cluster, &second, 4);
    stays(QUIET, || cluster.list("Node").iter().all(|node| !node["spec"].to_string().contains("disrupted")));
    assert_one_launch_each(&cluster, &second, 4);
}

/// Discards etcd's history. The API server's own went with its restart.
fn expire_watches(cluster: &Cluster, old_version: &str) {
    let latest = etcd::call(cluster, "range", &json!({"key": "AA=="}));
    etcd::call(cluster, "compaction", &json!({"revision": latest["header"]["revision"]}));
    let watch = format!("/api/v1/pods?watch=1&timeoutSeconds=1&resourceVersion={old_version}");
    eventually("an old watch cannot resume", PATIENCE, || {
        cluster.request("GET", &watch, &Value::Null).is_ok_and(|event| event["object"]["code"] == 410)
    });
}
