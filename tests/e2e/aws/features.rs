//! Reservations, status checks, zonal shifts, placement, the older families and further kubelet fields.

mod hardware;
mod placement;
mod reservations;

use serde_json::{Value, json};

use super::site::{MOST_OF_A_NODE, POOL_LABEL, SMALL_TYPES, Site, claim_name, class, pod_for_pool, pool};
use crate::harness::{PATIENCE, condition, deployment, eventually, eventually_eq, pod, text};

const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
const RESERVATION: &str = "karpenter.k8s.aws/capacity-reservation-id";
const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
const ZONE: &str = "us-east-1b";

#[test]
fn nodes_follow_reservations_status_checks_and_zonal_shifts() {
    let site = Site::with_current_policy();
    let _controller =
        site.controller(&[("HEALTH_INTERVAL", "1s"), ("DISRUPTION_INTERVAL", "500ms"), ("ENABLE_ZONAL_SHIFT", "true")]);
    a_reservation_is_filled_exactly_and_its_nodes_outlive_it(&site);
    a_failed_status_check_replaces_the_node(&site);
    nothing_is_launched_in_a_shifted_zone(&site);
    a_scheduled_event_replaces_the_node(&site);
}

fn a_reservation_is_filled_exactly_and_its_nodes_outlive_it(site: &Site) {
    let reservation = site.aws.post("reservation", json!({ "instanceType": "m5.large", "zone": ZONE, "count": 2 }));
    let id = text(&reservation["id"]);
    site.cluster.apply_all([
        class("default", json!({ "capacityReservationSelectorTerms": [{ "id": id }] })),
        pool("main", &SMALL_TYPES, &["reserved", "on-demand"], ""),
        deployment("web", 3, MOST_OF_A_NODE, "terminationGracePeriodSeconds: 0"),
    ]);
    site.await_running("web", 3);
    let labelled = |labels: &str| ["NodeClaim", "Node"].map(|kind| site.cluster.select(kind, labels).len());
    let on_demand = format!("{CAPACITY_TYPE}=on-demand");
    assert_eq!(labelled(&format!("{CAPACITY_TYPE}=reserved,{RESERVATION}={id}")), [2, 2]);
    assert_eq!(labelled(&on_demand), [1, 1]);
    assert_eq!(site.aws.instances().iter().filter(|instance| instance["reservationId"] == id).count(), 2);

    site.aws.post("reservation", json!({ "id": id, "state": "expired" }));
    eventually_eq("on-demand claims and nodes", PATIENCE, [3, 3], || labelled(&on_demand));
    assert_eq!(labelled(RESERVATION), [0, 0]);
    eventually("the class has dropped the reservation", PATIENCE, || {
        site.cluster.get("EC2NodeClass", "default")["status"]["capacityReservations"][0].is_null()
    });
    assert_eq!(site.aws.instances().len(), 3, "no node is replaced");
    site.assert_paired(3);
}

#[track_caller]
fn await_gone(site: &Site, instance: &Value) {
    eventually("the instance and its pods have gone", PATIENCE, || {
        let is_elsewhere = |pod: &Value| pod["spec"]["nodeName"] != instance["nodeName"];
        !site.aws.runs(instance) && site.cluster.list("Pod").iter().all(is_elsewhere)
    });
}

fn a_failed_status_check_replaces_the_node(site: &Site) {
    let sick = site.host_of("web");
    site.aws.post("status", json!({ "id": sick["id"], "system": "impaired", "sinceSeconds": 3600 }));
    await_gone(site, &sick);
    site.await_running("web", 3);
    eventually("an event gives the cause", PATIENCE, || {
        site.cluster.events("Node", text(&sick["nodeName"])).iter().any(|event| event["reason"] == "InstanceUnhealthy")
    });
    assert_eq!(site.aws.instances().len(), 4, "one replacement");
}

fn nothing_is_launched_in_a_shifted_zone(site: &Site) {
    site.aws.post("zonal-shift", json!({ "zone": ZONE }));
    eventually("the pool tells of the shift", PATIENCE, || {
        site.cluster.events("NodePool", "main").iter().any(|event| event["reason"] == "ZonalShiftActive")
    });
    let spec = json!({ "nodeSelector": { "topology.kubernetes.io/zone": ZONE } });
    site.cluster.apply(pod("pinned", MOST_OF_A_NODE, &spec.to_string()));
    site.cluster.scale("web", 4);
    site.await_running("web", 4);
    eventually("the pod that needs the zone is told to wait", PATIENCE, || {
        site.cluster.events("Pod", "pinned").iter().any(|event| event["reason"] == "FailedScheduling")
    });
    assert!(site.aws.instances().iter().skip(4).all(|instance| instance["zone"] != ZONE));

    site.aws.post("zonal-shift", json!({ "zone": null }));
    site.await_running("pinned", 1);
}

/// The controller has no queue, so only its polls can tell it.
fn a_scheduled_event_replaces_the_node(site: &Site) {
    let (retiring, before) = (site.host_of("web"), site.aws.instances().len());
    site.aws.post("status", json!({ "id": retiring["id"], "event": "instance-retirement" }));
    await_gone(site, &retiring);
    site.await_running("web", 4);
    eventually("an event gives the cause", PATIENCE, || {
        site.cluster.has_event("Node", text(&retiring["nodeName"]), "its instance is scheduled for maintenance")
    });
    assert_eq!(site.aws.instances().len(), before + 1, "one replacement");
    site.assert_paired(5);
}

/// The instances that were ever launched for a pool.
fn instances_of(site: &Site, pool: &str) -> Vec<Value> {
    site.aws.instances().into_iter().filter(|instance| instance["tags"][POOL_LABEL] == pool).collect()
}

/// Those of the first pod of `app`.
#[track_caller]
fn claim_and_node(site: &Site, app: &str) -> [Value; 2] {
    let instance = site.host_of(app);
    let mut claims = site.cluster.list("NodeClaim").into_iter();
    let claim = claims.find(|claim| claim["status"]["providerID"] == instance["providerId"]);
    [claim.expect("the instance has a claim"), site.cluster.get("Node", text(&instance["nodeName"]))]
}

/// Spares a test the timers that count from a launch.
fn backdate_launch(site: &Site, claim: &str) {
    let mut conditions = site.cluster.get("NodeClaim", claim)["status"]["conditions"].take();
    let launched = conditions.as_array_mut().unwrap().iter_mut().find(|one| one["type"] == "Launched").unwrap();
    launched["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    site.cluster.patch_status("NodeClaim", claim, json!({ "conditions": conditions }));
}

/// A class and a pool of one name. Its nodes are never disrupted.
fn class_and_pool(name: &str, spec: Value) -> [Value; 2] {
    let own = json!({
        "template": { "spec": { "nodeClassRef": { "name": name } } }, "disruption": { "budgets": [{ "nodes": "0" }] },
    });
    [class(name, spec), pool(name, &SMALL_TYPES, &["on-demand"], &own.to_string())]
}

#[test]
fn nodes_get_their_family_kubelet_fields_and_placement_and_drift_when_their_type_is_withdrawn() {
    let site = Site::with_current_policy();
    let mut controller = site.controller(&[]);
    al2_and_windows_nodes_join(&site);
    dedicated_nodes_are_placed_in_partitions(&site);
    let instance = kubelet_fields_and_expressions_reach_the_node(&site);

    // Types are read again only after hours, or at a start, and a node has an hour of grace.
    assert!(controller.stop().success());
    site.aws.post("withdraw-type", json!({ "instanceType": instance["instanceType"] }));
    let claim = || site.cluster.get("NodeClaim", claim_name(&instance));
    backdate_launch(&site, claim_name(&instance));
    let _successor = site.controller(&[]);
    eventually_eq("the reason of Drifted", PATIENCE, "InstanceTypeNotFound", || {
        condition(&claim(), "Drifted")["reason"].clone()
    });
    let claims = site.cluster.list("NodeClaim");
    assert_eq!(claims.iter().filter(|claim| condition(claim, "Drifted")["status"] == "True").count(), 1);
}

fn al2_and_windows_nodes_join(site: &Site) {
    let families = [
        ("al2", "linux", "#!/bin/sh\necho mine\n", "amazon-eks-node-1.", "/etc/eks/bootstrap.sh"),
        ("windows2019", "windows", "echo mine", "Windows_Server-2019-", "Start-EKSBootstrap.ps1"),
        ("windows2022", "windows", "echo mine", "Windows_Server-2022-", "Start-EKSBootstrap.ps1"),
        (
            "windows2025",
            "windows",
            "<powershell>echo mine</powershell>",
            "Windows_Server-2025-",
            "Start-EKSBootstrap.ps1",
        ),
    ];
    for (name, os, user_data, ..) in families {
        let spec = json!({ "amiSelectorTerms": [{ "alias": format!("{name}@latest") }], "userData": user_data });
        site.cluster.apply_all(class_and_pool(name, spec));
        let spec = json!({ "nodeSelector": { (POOL_LABEL): name, "kubernetes.io/os": os } });
        site.cluster.apply(pod(name, "1", &spec.to_string()));
    }
    for (name, _, _, image, bootstrap) in families {
        site.await_running(name, 1);
        let instance = site.host_of(name);
        assert!(text(&instance["imageName"]).starts_with(image), "{name} runs {}", instance["imageName"]);
        let user_data = text(&instance["userData"]);
        assert!(user_data.contains("echo mine") && user_data.contains(bootstrap), "{user_data}");
    }
    // AL2 has as many pods as its 3 interfaces of 10 addresses allow.
    for (name, build, pods) in [
        ("al2", None, "29"),
        ("windows2019", Some("10.0.17763"), "110"),
        ("windows2022", Some("10.0.20348"), "110"),
        ("windows2025", Some("10.0.26100"), "110"),
    ] {
        for object in claim_and_node(site, name) {
            assert_eq!(object["metadata"]["labels"]["node.kubernetes.io/windows-build"].as_str(), build, "{object}");
            assert_eq!(object["status"]["capacity"]["pods"], pods, "{object}");
        }
    }
}

fn dedicated_nodes_are_placed_in_partitions(site: &Site) {
    let group = site.aws.post("placement-group", json!({ "name": "racks", "strategy": "partition" }));
    let [class, mut pool] = class_and_pool("placed", json!({ "placementGroupSelector": { "name": "racks" } }));
    let dedicated = json!({ "key": TENANCY, "operator": "In", "values": ["dedicated"] });
    pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap().push(dedicated);
    site.cluster.apply_all([class, pool]);
    for (app, selector) in [("second", json!({ (PARTITION): "2" })), ("anywhere", json!({ (TENANCY): "dedicated" }))] {
        let mut spec = json!({ "nodeSelector": selector });
        spec["nodeSelector"][POOL_LABEL] = json!("placed");
        site.cluster.apply(pod(app, MOST_OF_A_NODE, &spec.to_string()));
        site.await_running(app, 1);
        let instance = site.host_of(app);
        assert_eq!(instance["placementGroup"], "racks");
        assert_eq!(instance["tenancy"], "dedicated");
        let labels = site.labels_of(&instance);
        assert_eq!(text(&labels[PARTITION]).parse::<u64>().ok(), instance["partition"].as_u64());
        assert_eq!(labels[TENANCY], "dedicated");
        assert_eq!(labels["karpenter.k8s.aws/placement-group-id"], group["id"]);
    }
    assert_eq!(site.host_of("second")["partition"], 2);
}

/// Returns the node's instance.
fn kubelet_fields_and_expressions_reach_the_node(site: &Site) -> Value {
    let kubelet =
        json!({ "maxPods": "vcpus * 10", "kubeReserved": { "memory": "max_pods * 16" }, "serializeImagePulls": false });
    site.cluster.apply_all(class_and_pool("tuned", json!({ "kubelet": kubelet })));
    site.cluster.apply(pod_for_pool("tuned"));
    site.await_running("tuned", 1);
    let instance = site.host_of("tuned");
    let user_data = text(&instance["userData"]);
    assert!(user_data.contains("serializeImagePulls") && user_data.contains("320Mi"), "{user_data}");
    for object in claim_and_node(site, "tuned") {
        assert_eq!(object["status"]["capacity"]["pods"], "20", "{object}");
    }
    instance
}
