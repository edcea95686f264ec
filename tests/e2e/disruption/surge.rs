//! Surge with the real ReplicaSet and disruption controllers, and the fence around the right that it needs.

use std::time::Duration;

use super::{
    History, assert_removed, await_condition, home_of, is_deleted, pod_budget, relabel, start, start_with, why_node,
};
use crate::harness::{Cluster, PATIENCE, class, condition, deployment, eventually, eventually_eq, policy, pool, stays};

#[test]
fn a_single_replica_stays_without_the_right_moves_with_it_and_comes_back_from_a_bad_node() {
    let cluster = Cluster::start();
    let mut controller = start(&cluster);
    let web = deployment("web", 1, "1", "");
    cluster.apply_all([
        class("default"),
        pool("main", ""),
        policy("careful", "surge: WhenNeeded"),
        pod_budget("web", 0),
        web,
    ]);
    let [_, node, claim] = home_of(&cluster, "web");
    let pods = History::record(&cluster, "pods");
    assert!(
        await_condition(&cluster, "DisruptionPolicy", "careful", "SurgeAllowed", "False").contains("surge.enabled")
    );
    relabel(&cluster, "main", "team: blue");
    eventually("why says so", PATIENCE, || why_node(&cluster, &node).contains("may not patch pods"));
    stays(Duration::from_secs(2), || controller.lines("disrupting node(s)").is_empty());

    controller.stop();
    let controller = start_with(&cluster, "surge.enabled=true");
    assert_removed(&cluster, &controller, &claim, "drifted", "team");
    let [moved, node, _] = home_of(&cluster, "web");

    let is_allowed = |patch: &str| {
        let mut kubectl = cluster.command("kubectl");
        kubectl.args([
            "patch",
            "pod",
            &moved,
            "--dry-run=server",
            "--type=merge",
            "--as",
            &controller.user,
            "--patch",
            patch,
        ]);
        kubectl.output().unwrap().status.success()
    };
    assert!(is_allowed("metadata: {labels: {pod-template-hash: null}, annotations: {headroom.sh/surge: '{}'}}"));
    for patch in [
        "metadata: {labels: {app: null}}",
        "metadata: {labels: {team: red}}",
        "metadata: {annotations: {note: x}}",
        "metadata: {ownerReferences: null}",
        "metadata: {finalizers: [example.com/hold]}",
        "spec: {activeDeadlineSeconds: 1}",
    ] {
        eventually(patch, PATIENCE, || !is_allowed(patch));
    }

    cluster.patch("Deployment", "web", "spec: {progressDeadlineSeconds: 4}");
    relabel(&cluster, "main", "sim.headroom.sh/breaks-pods: 'true'");
    eventually("the surge is undone", PATIENCE, || !controller.lines("undid a surge").is_empty());
    cluster.apply(policy("frozen", "pausedUntil: '2999-01-01T00:00:00Z'"));
    eventually_eq("nodes", PATIENCE, [node.as_str()], || cluster.names("Node"));
    eventually_eq("pods", PATIENCE, [moved.as_str()], || cluster.names("Pod"));
    let metadata = cluster.get("Pod", &moved)["metadata"].take();
    assert!(
        metadata["ownerReferences"].is_array() && metadata["annotations"]["headroom.sh/surge"].is_null(),
        "{metadata}"
    );

    let serving = pods.counts(|pod| condition(pod, "Ready")["status"] == "True" && !is_deleted(pod));
    assert_eq!((serving.iter().min(), serving.iter().max()), (Some(&1), Some(&2)), "{serving:?}");
}
