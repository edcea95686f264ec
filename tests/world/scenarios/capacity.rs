//! Reservations, static pools, overlays, buffers, devices, commitments, and nodes that were there before.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{BEGINS, CONSOLIDATES, EVICTED, UNSCHEDULABLE, annotated, drifted, in_pool, node_labels, node_names};
use crate::{
    catalog::{PLAIN, VARIED},
    manifests::{self, capacity_limit, class, deployment, medium_pool, merged, pool},
    script::{Outcome, Script},
};

const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

fn gated(gate: &str) -> Script {
    let mut script = Script::new(&PLAIN);
    script.options.flags.push(format!("--feature-gates={gate}=true"));
    script
}

/// With a reservation for two `m.medium`, which is paid for already. `fields` is YAML to lay over it.
fn reserving(fields: &str) -> Script {
    let mut catalog = manifests::catalog();
    let reservation = merged(json!({ "id": "cr-1", "available": 2 }), fields);
    let offering = json!({ "zone": "zone-a", "capacityType": "reserved", "price": 0.0, "reservation": reservation });
    let types = catalog["instanceTypes"].as_array_mut().unwrap();
    types.retain(|one| one["name"] == "m.medium");
    types[0]["offerings"].as_array_mut().unwrap().push(offering);
    let mut script = Script::new(&Arc::new(serde_json::from_value(catalog).unwrap()));
    script.apply(merged(class("default"), "spec: {capacityReservationSelectorTerms: [{id: cr-1}]}"));
    script
}

/// A `medium_pool` with these capacity types.
fn buying(name: &str, capacity_types: &[&str], spec: &str) -> Value {
    let mut pool = medium_pool(name, spec);
    pool["spec"]["template"]["spec"]["requirements"][0]["values"] = json!(capacity_types);
    pool
}

fn object(kind: &str, name: &str, spec: &str) -> Value {
    json!({ "kind": kind, "metadata": { "name": name }, "spec": merged(json!({}), spec) })
}

#[test]
fn a_reservation_is_filled_exactly_and_the_rest_do_not_wait() {
    let mut script = reserving("");
    script.apply(buying("main", &["reserved", "on-demand"], "")).apply(deployment("web", 3, "3", ""));
    let outcome = script.settled().clean();
    assert_eq!(node_labels(&outcome, CAPACITY_TYPE), ["on-demand", "reserved", "reserved"]);
    assert!(outcome.0.launches == 3 && outcome.0.wait_seconds.max < 70, "{:?}", outcome.0.wait_seconds);
}

#[test]
fn consolidation_moves_into_a_reservation_until_it_is_full() {
    let mut script = reserving("");
    script.apply(medium_pool("main", CONSOLIDATES)).apply(deployment("web", 3, "3", ""));
    let outcome = script.at(300).apply(buying("main", &["reserved", "on-demand"], CONSOLIDATES)).settled().clean();
    assert_eq!(node_labels(&outcome, CAPACITY_TYPE), ["on-demand", "reserved", "reserved"]);
    assert_eq!((outcome.0.launches, outcome.0.evictions), (5, 2));
}

#[test]
fn a_node_outlives_its_reservation_and_is_drained_before_its_block_ends() {
    for is_block in [false, true] {
        let mut script = reserving(&format!("{{endTime: '2027-01-04T00:50:00Z', capacityBlock: {is_block}}}"));
        script.apply(buying("main", &["reserved", "on-demand"], "")).apply(deployment("web", 1, "3", ""));
        assert_eq!(node_labels(&script.until(300).clean(), CAPACITY_TYPE), ["reserved"]);
        let outcome = script.at(3600).settled().clean();
        assert_eq!(node_labels(&outcome, CAPACITY_TYPE), ["on-demand"]);
        assert_eq!(node_labels(&outcome, "karpenter.k8s.aws/capacity-reservation-id"), [""]);
        assert_eq!((outcome.0.launches, outcome.0.evictions), if is_block { (2, 1) } else { (1, 0) });
        // The cloud takes a block's instances half an hour before its end.
        assert!(outcome.times(&[EVICTED]).iter().all(|at| (600.0..1200.0).contains(at)));
    }
}

#[test]
fn a_static_pool_at_its_node_limit_rolls() {
    let (mut script, main) = (gated("StaticCapacity"), medium_pool("main", "{replicas: 2, limits: {nodes: 2}}"));
    script.apply(main.clone()).apply(deployment("web", 2, "1", ""));
    let outcome = script.at(300).apply(drifted(main)).settled().clean();
    assert_eq!((node_labels(&outcome, "release"), outcome.0.launches), (vec!["next", "next"], 4));
}

#[test]
fn a_static_pool_gives_up_unprotected_nodes_first() {
    let mut script = gated("StaticCapacity");
    script.apply(medium_pool("main", "replicas: 3")).apply(deployment("web", 2, "3", ""));
    script.apply(annotated(deployment("db", 1, "3", ""), "karpenter.sh/do-not-disrupt: 'true'"));
    let outcome = script.at(300).apply(medium_pool("main", "replicas: 2")).settled().clean();
    assert_eq!((outcome.all("Node").len(), outcome.0.launches), (2, 3));
    assert_eq!((outcome.times(&[EVICTED, "web"]).len(), outcome.0.evictions), (1, 1));
}

/// The status and reason of a condition of the pool `fixed`.
fn standing<'a>(outcome: &'a Outcome, condition: &str) -> [&'a str; 2] {
    let conditions = outcome.get("NodePool", "fixed")["status"]["conditions"].as_array().unwrap();
    let found = conditions.iter().find(|one| one["type"] == condition).unwrap();
    ["status", "reason"].map(|field| found[field].as_str().unwrap())
}

#[test]
fn a_static_pool_launches_its_replicas_with_as_many_types_as_min_values_asks() {
    let types = "node.kubernetes.io/instance-type";
    let asking = |count: usize, cpu_limit: usize| {
        let mut script = Script::new(&VARIED);
        script
            .options
            .flags
            .extend(["--feature-gates=StaticCapacity=true", "--min-values-policy=Strict"].map(str::to_owned));
        let mut fixed = pool("fixed", "replicas: 2");
        let requirements = fixed["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap();
        requirements.push(json!({ "key": types, "operator": "Exists", "minValues": count }));
        // Neither a pod that is seated on a replica nor a limit may narrow its claim below that.
        script.apply(capacity_limit("cap", &format!("limits: {{cpu: {cpu_limit}}}")));
        script.apply(fixed).apply(deployment("web", 2, "1", "")).settled().clean()
    };
    for cpu_limit in [100, 20] {
        let outcome = asking(6, cpu_limit);
        assert_eq!((outcome.all("NodeClaim").len(), outcome.0.launches, outcome.0.unplaced_pods), (2, 2, 0));
        for claim in outcome.all("NodeClaim") {
            let requirements = claim["spec"]["requirements"].as_array().unwrap();
            let listed = requirements.iter().find(|one| one["key"] == types && one["operator"] == "In").unwrap();
            assert!(listed["values"].as_array().unwrap().len() >= 6, "{listed}");
            assert_ne!(claim["metadata"]["annotations"]["karpenter.sh/nodeclaim-min-values-relaxed"], "true");
        }
    }
    // The catalog has 11 types.
    let outcome = asking(12, 100);
    assert_eq!((outcome.0.launches, standing(&outcome, "ReplicasMet")), (0, ["False", "MinValuesUnmet"]));
}

#[test]
fn moves_beside_a_static_pool_never_place_or_report_its_stand_in_pod() {
    let mut script = Script::new(&VARIED);
    script.options.flags.push("--feature-gates=StaticCapacity=true".to_owned());
    // Its limit keeps it one short, so that every plan has a stand-in with no node.
    let spec = "{replicas: 3, limits: {nodes: 2}, template: {spec: {taints: [{key: team, effect: NoSchedule}]}}}";
    script.apply(pool("fixed", spec)).apply(pool("main", CONSOLIDATES)).apply(deployment("web", 4, "1500m", ""));
    script.at(300).apply(drifted(pool("fixed", spec))).scale("Deployment", "web", 1);

    let (during, after) = (script.until(345).clean(), script.settled().clean());
    for outcome in [&during, &after] {
        assert!(outcome.times(&["could not schedule pod"]).iter().all(|second| *second < 5.0));
        assert_eq!((outcome.times(&["pod=/"]).len(), outcome.metric(UNSCHEDULABLE, "")), (0, 0.0));
        assert_eq!(outcome.get("NodePool", "fixed")["status"]["blockedPods"], 0);
        assert_ne!(standing(outcome, "LimitsExceeded")[1], "PodsBlocked");
        for line in ["created nodeclaim", BEGINS] {
            assert_eq!(outcome.times(&[line, "nodepool=fixed"]), outcome.times(&[line, "nodepool=fixed", "pods=0"]));
        }
    }
    assert_eq!(during.times(&[BEGINS]).len(), 2);
    assert_eq!(after.times(&[BEGINS, "nodepool=fixed", "reason=drifted"]).len(), 2);
    assert_eq!(after.times(&[BEGINS, "nodepool=main", "reason=underutilized", "pods=1"]).len(), 1);
    assert_eq!(
        (node_labels(&after, "release"), standing(&after, "ReplicasMet")[0]),
        (vec!["", "next", "next"], "False")
    );
    assert_eq!((after.all("Pod").len(), after.0.launches, after.0.evictions), (1, 6, 1));
}

#[test]
fn an_overlay_for_one_pool_changes_that_pool_alone_and_settles() {
    let mut script = gated("NodeOverlay");
    let scope = "[{key: karpenter.sh/nodepool, operator: In, values: [own]}, \
                 {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]";
    script.apply(object("NodeOverlay", "deal", &format!("{{price: '0.01', requirements: {scope}}}")));
    for name in ["own", "other"] {
        script.apply(buying(name, &["spot", "on-demand"], CONSOLIDATES)).apply(deployment(
            name,
            1,
            "3",
            &in_pool(name),
        ));
    }
    let outcome = script.settled().clean();
    assert_eq!((outcome.0.launches, outcome.0.evictions), (2, 0));
    for node in outcome.all("Node") {
        let labels = &node["metadata"]["labels"];
        assert_eq!(labels[CAPACITY_TYPE] == "on-demand", labels["karpenter.sh/nodepool"] == "own", "{labels}");
    }
}

#[test]
fn a_buffer_outlasts_consolidation_and_refills() {
    let mut script = gated("CapacityBuffer");
    let spec = "{replicas: 1, scalableRef: {apiGroup: apps, kind: Deployment, name: web}}";
    script.apply(medium_pool("main", CONSOLIDATES)).apply(deployment("web", 1, "3", ""));
    script.apply(object("CapacityBuffer", "spare", spec));
    let nodes = |script: &Script| {
        let outcome = script.settled().clean();
        (outcome.all("Node").len(), outcome.0.launches, outcome.0.evictions)
    };
    assert_eq!(nodes(&script), (2, 2, 0));
    assert_eq!(nodes(script.at(600).scale("Deployment", "web", 2)), (3, 3, 0));
    assert_eq!(nodes(script.at(1200).delete("CapacityBuffer", "spare")), (2, 3, 0));
}

#[test]
fn a_buffers_node_gives_way_to_a_blocked_pod_though_it_has_just_taken_in_another() {
    let mut script = Script::new(&VARIED);
    script.options.flags.push("--feature-gates=CapacityBuffer=true".to_owned());
    script.apply(merged(pool("main", CONSOLIDATES), "spec: {limits: {cpu: 10}}")).apply(deployment("web", 1, "1", ""));
    let template = deployment("spare", 1, "6", "")["spec"]["template"].take();
    script.apply(json!({ "kind": "PodTemplate", "metadata": { "name": "spare" }, "template": template }));
    script.at(300).apply(object("CapacityBuffer", "spare", "{replicas: 1, podTemplateRef: {name: spare}}"));
    let types = |outcome: &Outcome| node_labels(outcome, "node.kubernetes.io/instance-type").join(" ");
    assert_eq!(types(&script.until(1500).clean()), "c.8");

    script.at(1500).apply(deployment("db", 1, "3", "nodeSelector: {karpenter.k8s.aws/instance-family: m}"));
    let outcome = script.until(2400).clean();
    assert_eq!(outcome.0.unplaced_pods, 0, "{}", outcome.story());
}

#[test]
fn pods_with_device_claims_get_gpus_and_keep_them() {
    let mut script = Script::new(&VARIED);
    script.apply(merged(class("default"), "metadata: {annotations: {sim.headroom.sh/dra-drivers: gpu.nvidia.com}}"));
    script.apply(object(
        "DeviceClass",
        "gpu.nvidia.com",
        "selectors: [{cel: {expression: \"device.driver == 'gpu.nvidia.com'\"}}]",
    ));
    let request = "spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}";
    script.apply(object("ResourceClaimTemplate", "gpu", request)).apply(pool("main", CONSOLIDATES));
    script.apply(deployment("train", 3, "100m", "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"));
    let outcome = script.settled().clean();
    assert_eq!((outcome.0.unplaced_pods, outcome.0.evictions), (0, 0));
    assert!(node_labels(&outcome, "karpenter.k8s.aws/instance-family").iter().all(|family| *family == "g"));
    assert_eq!(outcome.all("ResourceSlice").len(), outcome.0.launches);
}

#[test]
fn a_new_commitment_moves_spot_to_on_demand_and_settles_at_its_edge() {
    // Two nodes use $0.32. What is left of $0.35 does not make a third cheaper than spot.
    for spend in ["0.32", "0.35"] {
        let mut script = Script::new(&PLAIN);
        script.apply(buying("main", &["spot", "on-demand"], CONSOLIDATES)).apply(deployment("web", 3, "3", ""));
        script.at(300).apply(object("Commitment", "plan", &format!("{{hourlySpend: '{spend}', discountPercent: 20}}")));
        let outcome = script.settled().clean();
        assert_eq!(node_labels(&outcome, CAPACITY_TYPE), ["on-demand", "on-demand", "spot"]);
        assert_eq!((outcome.0.launches, outcome.0.evictions), (5, 2));
        assert_eq!(outcome.get("Commitment", "plan")["status"]["usedPercent"], if spend == "0.32" { 100 } else { 91 });
    }
}

#[test]
fn a_recording_that_starts_with_its_nodes_launches_nothing() {
    let mut script = Script::new(&PLAIN);
    script.apply(medium_pool("main", CONSOLIDATES));
    let room = json!({ "cpu": "4", "memory": "16Gi", "pods": "110" });
    for name in ["n1", "n2"] {
        let labels = json!({
            "karpenter.sh/nodepool": "main", "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true",
            "karpenter.sh/capacity-type": "on-demand", "node.kubernetes.io/instance-type": "m.medium",
            "topology.kubernetes.io/zone": "zone-a", "kubernetes.io/hostname": name,
        });
        let annotations = json!({ "sim.headroom.sh/pods": json!({ "Deployment/default/web": 1 }).to_string() });
        script.apply(json!({
            "kind": "Node", "metadata": { "name": name, "labels": labels, "annotations": annotations },
            "status": { "capacity": room, "allocatable": room, "conditions": [{ "type": "Ready", "status": "True" }] },
        }));
    }
    let outcome = script.apply(deployment("web", 2, "3", "")).until(1800).clean();
    assert_eq!(node_names(&outcome), ["n1", "n2"]);
    assert_eq!((outcome.0.launches, outcome.0.evictions, outcome.0.unplaced_pods), (0, 0, 0));
    assert!((outcome.0.cost - 0.2).abs() < 0.001, "{}", outcome.0.cost);
}

#[test]
fn a_static_pool_that_fills_its_reservation_rolls_if_its_pods_have_room_meanwhile() {
    let releases = |replicas: usize| {
        let (mut script, fixed) = (reserving(""), buying("main", &["reserved"], "replicas: 2"));
        script.options.flags.push("--feature-gates=StaticCapacity=true".to_owned());
        script.apply(fixed.clone()).apply(deployment("web", replicas, "3", "")).at(600).apply(drifted(fixed));
        let outcome = script.until(3600).clean();
        assert_eq!((outcome.0.unplaced_pods, node_labels(&outcome, CAPACITY_TYPE)), (0, vec!["reserved"; 2]));
        node_labels(&outcome, "release").join(",")
    };
    assert_eq!([releases(1), releases(2)], ["next,next", ","]);
}
