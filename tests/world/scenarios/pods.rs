//! Pods that are hard to steer, cannot bind, or are told the wrong thing.

use serde_json::json;

use super::{CONSOLIDATES, UNSCHEDULABLE, in_pool};
use crate::{
    catalog::{PLAIN, VARIED},
    manifests::{capacity_limit, deployment, merged, pod, pool},
    script::Script,
};

#[test]
fn a_pod_that_can_never_bind_is_reported_and_gets_fewer_and_fewer_nodes() {
    let mut script = Script::new(&PLAIN);
    let class = "{kind: StorageClass, metadata: {name: local}, provisioner: disks.example, volumeBindingMode: WaitForFirstConsumer}";
    script.apply(pool("main", CONSOLIDATES)).apply(merged(json!({}), class));
    // It reports no capacity on any node, which only shows once a node is up.
    script
        .apply(merged(json!({}), "{kind: CSIDriver, metadata: {name: disks.example}, spec: {storageCapacity: true}}"));
    script.apply(merged(
        json!({}),
        "{kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: local}}",
    ));
    script.apply(pod("db", "1", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"));
    script.at(500).fault("handover", "");
    // The second of these is in the middle of a retry.
    for second in [400, 880] {
        assert_eq!(script.until(second).clean().metric(UNSCHEDULABLE, "cloud_error"), 1.0);
    }
    let outcome = script.until(3 * 3600).clean();
    assert_eq!(outcome.0.launches, 5);
    assert!(!outcome.times(&["could not schedule pod", "kube-scheduler did not bind it"]).is_empty());
}

#[test]
fn a_claim_with_no_provisioner_and_no_volume_gets_no_node() {
    let mut script = Script::new(&PLAIN);
    let class = "{kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}";
    script.apply(pool("main", CONSOLIDATES)).apply(merged(json!({}), class));
    script.apply(merged(
        json!({}),
        "{kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: local}}",
    ));
    script.apply(pod("db", "1", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"));
    let outcome = script.until(600).clean();
    assert_eq!((outcome.0.launches, outcome.metric(UNSCHEDULABLE, "invalid_pod")), (0, 1.0));
}

const RUNS: usize = 12;

/// In how many runs a spare node is bought for pods that fill their nodes exactly. The small ones come first, which
/// kube-scheduler would scatter.
fn wasteful_runs(main: &str, agent: Option<(&str, &str)>, sizes: [(usize, &str, u32); 2], steers: bool) -> usize {
    let is_wasteful = |seed: &usize| {
        let mut script = Script::new(&VARIED);
        script.options.seed = *seed as u64;
        script.options.flags.extend((!steers).then(|| "--disable-pod-steering".to_owned()));
        script.apply(pool("main", main));
        if let Some((marker, tolerations)) = agent {
            let set = deployment("agent", 1, "10m", &format!("tolerations: {tolerations}"));
            let pulls_image = "spec: {template: {metadata: {annotations: {sim.headroom.sh/starts-in: 5s..25s}}}}";
            script.apply(merged(
                set,
                &format!("{{kind: DaemonSet, metadata: {{annotations: {{{marker}}}}}, {pulls_image}}}"),
            ));
        }
        for (number, (replicas, cpu, gpus)) in sizes.into_iter().enumerate() {
            let mut workload = deployment(&format!("app{number}"), replicas, cpu, "");
            workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] =
                json!(gpus);
            script.apply(workload);
        }
        let outcome = script.until(400).clean();
        assert_eq!(outcome.0.unplaced_pods, 0);
        outcome.times(&["created nodeclaim"]).iter().any(|second| *second > 20.0)
    };
    (0..RUNS).filter(is_wasteful).count()
}

#[track_caller]
fn assert_steered(main: &str, agent: Option<(&str, &str)>, sizes: [(usize, &str, u32); 2]) {
    let [steered, unsteered] = [true, false].map(|steers| wasteful_runs(main, agent, sizes, steers));
    println!("a spare node in {steered} of {RUNS} runs with steering, and in {unsteered} without");
    // A hint is lost when two nodes open within the moment that it takes to write it again.
    assert!(steered * 3 <= unsteered && unsteered > RUNS / 2);
}

const LARGE_GPUS: &str =
    "template: {spec: {requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [g.16]}]}}";

#[test]
fn steering_waits_for_gpus_that_appear_after_the_node_is_ready() {
    assert_steered(LARGE_GPUS, None, [(6, "1", 1), (6, "1", 3)]);
}

#[test]
fn steering_holds_when_the_device_plugin_needs_the_node_open() {
    assert_steered(LARGE_GPUS, Some(("sim.headroom.sh/provides: nvidia.com/gpu", "[]")), [(6, "1", 1), (6, "1", 3)]);
}

#[test]
fn steering_holds_behind_a_start_up_taint_whatever_its_agent_tolerates() {
    let main = "template: {spec: {startupTaints: [{key: cni, effect: NoSchedule}], requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m.4]}]}}";
    for tolerations in ["[{operator: Exists}]", "[{key: cni, operator: Exists}]"] {
        assert_steered(main, Some(("sim.headroom.sh/removes-taint: cni", tolerations)), [(6, "900m", 0), (6, "3", 0)]);
    }
}

#[test]
fn steering_holds_for_a_burst_that_takes_several_seconds_of_the_clients_rate() {
    let main =
        "template: {spec: {requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m.4]}]}}";
    for seed in 0..3 {
        let mut script = Script::new(&VARIED);
        script.options.seed = seed;
        script.options.flags.extend(["--kube-client-qps=10", "--kube-client-burst=15"].map(str::to_owned));
        script
            .apply(pool("main", main))
            .apply(deployment("app0", 40, "900m", ""))
            .apply(deployment("app1", 40, "3", ""));
        let outcome = script.until(400).clean();
        assert_eq!((outcome.0.launches, outcome.0.unplaced_pods), (40, 0), "seed {seed}");
    }
}

#[test]
fn a_nomination_that_outlives_its_node_and_its_leader_hides_no_pod_and_is_taken_back() {
    let mut script = Script::new(&VARIED);
    script.apply(json!({ "kind": "PriorityClass", "metadata": { "name": "polite" }, "value": 1000, "preemptionPolicy": "Never" }));
    let slow = "{limits: {nodes: 1}, template: {spec: {startupTaints: [{key: stuck, effect: NoSchedule}]}}}";
    // This agent runs nowhere, so the node never opens and its nomination stands.
    let agent = merged(
        deployment("agent", 1, "10m", "nodeSelector: {nowhere: 'true'}"),
        "{kind: DaemonSet, metadata: {annotations: {sim.headroom.sh/removes-taint: stuck}}}",
    );
    script.apply(pool("main", slow)).apply(agent).apply(pod("meek", "1", "priorityClassName: polite"));
    assert_eq!(script.until(100).clean().get("Pod", "meek")["status"]["nominatedNodeName"], "n0");

    script
        .at(100)
        .fault("handover", "")
        .fault("apiErrors", "seconds: 200, percent: 60")
        .apply(pool("main", "limits: {nodes: 0}"))
        .fault("deleteNode", "");
    let outcome = script.settled().clean();
    assert!(outcome.get("Pod", "meek")["status"]["nominatedNodeName"].is_null());
    assert_eq!(outcome.metric(UNSCHEDULABLE, "limit"), 1.0);
}

#[test]
fn a_node_of_an_unknown_type_is_not_free_under_a_cost_limit() {
    let node = "
        kind: Node
        metadata: {name: odd, labels: {karpenter.sh/nodepool: main, node.kubernetes.io/instance-type: z.new, karpenter.sh/capacity-type: on-demand}}
        spec: {unschedulable: true}
        status: {capacity: {cpu: 16, memory: 64Gi}, conditions: [{type: Ready, status: 'True'}]}";
    let mut script = Script::new(&PLAIN);
    script
        .apply(pool("main", ""))
        .apply(merged(json!({}), node))
        .apply(capacity_limit("spend", "limits: {hourly-cost: '1'}"));
    let outcome = script.apply(deployment("web", 3, "1500m", "")).until(100).clean();
    // Twice the largest type, at $0.40.
    assert_eq!((outcome.0.hourly_cost, outcome.metric(UNSCHEDULABLE, "limit")), (0.2, 1.0));
}

#[test]
fn the_pods_of_a_deleted_pool_are_the_operators_to_fix() {
    let mut script = Script::new(&PLAIN);
    script.apply(pool("main", "")).apply(pool("red", "template: {metadata: {labels: {team: red}}}"));
    script.apply(deployment("by-name", 1, "1", &in_pool("red"))).apply(deployment(
        "by-label",
        2,
        "1",
        "nodeSelector: {team: red}",
    ));
    script.apply(deployment("by-mistake", 4, "1", "nodeSelector: {team: rde}"));
    let outcome = script.at(200).delete("NodePool", "red").until(600).clean();
    assert_eq!(["operator", "workload"].map(|owner| outcome.metric(UNSCHEDULABLE, owner)), [3.0, 4.0]);
    assert!(!outcome.times(&["pod=default/by-label", "needs nodepool red, which does not exist"]).is_empty());
}

#[test]
fn a_pool_counts_the_pods_that_a_shortage_blocks() {
    let mut script = Script::new(&PLAIN);
    script.fault("shortage", "seconds: 600").apply(pool("main", "")).apply(deployment("web", 3, "1", ""));
    assert_eq!(script.until(100).clean().get("NodePool", "main")["status"]["blockedPods"], 3);
    assert_eq!(script.settled().clean().get("NodePool", "main")["status"]["blockedPods"], 0);
}
