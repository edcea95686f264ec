//! Reservations that are full, that grow and that are taken back, and blocks that end.

use serde_json::{Value, json};

use super::{CAPACITY_TYPE, RESERVATION, ZONE, await_gone, claim_and_node, instances_of};
use crate::aws::{
    double::CLUSTER,
    site::{MOST_OF_A_NODE, POOL_LABEL, Site, class, pool},
};
use crate::harness::{Controller, PATIENCE, deployment, eventually, eventually_eq, pod, text};

const KIND: &str = "karpenter.k8s.aws/capacity-reservation-type";
const INTERRUPTIBLE: &str = "karpenter.k8s.aws/capacity-reservation-interruptible";
/// How long before its end a block is drained.
const NOTICE_SECONDS: u32 = 40 * 60;

#[test]
fn nodes_move_into_a_reservation_and_leave_one_that_is_reclaimed_and_a_block_that_ends() {
    let site = Site::with_current_policy();
    let controller = site.controller(&[
        ("INTERRUPTION_QUEUE", CLUSTER),
        ("HEALTH_INTERVAL", "1s"),
        ("DISRUPTION_INTERVAL", "500ms"),
        ("CONSOLIDATION_VALIDATION_DELAY", "500ms"),
    ]);
    a_full_reservation_is_a_reason_and_consolidation_fills_one_that_grows(&site);
    a_reclaimed_node_is_drained(&site, &controller);
    a_block_is_drained_before_it_ends(&site, &controller);
    site.assert_paired(4);
}

/// Makes the reservation, and runs a Deployment on a pool and a class that select it, all of this name. Returns its id.
#[track_caller]
fn run_reserved(site: &Site, name: &str, replicas: usize, mut reservation: Value) -> String {
    reservation["zone"] = json!(ZONE);
    let reservation = site.aws.post("reservation", reservation);
    let id = text(&reservation["id"]);
    let of_class = json!({ "template": { "spec": { "nodeClassRef": { "name": name } } } }).to_string();
    site.cluster.apply_all([
        class(name, json!({ "capacityReservationSelectorTerms": [{ "id": id }] })),
        pool(name, &[text(&reservation["instanceType"])], &["reserved", "on-demand"], &of_class),
        deployment(name, replicas, MOST_OF_A_NODE, &json!({ "nodeSelector": { (POOL_LABEL): name } }).to_string()),
    ]);
    site.await_running(name, replicas);
    id.to_owned()
}

/// Of the claim and the node of `app`: the capacity type, and the reservation's id, type and interruptibility.
#[track_caller]
fn assert_labelled(site: &Site, app: &str, expected: [&str; 4]) {
    for object in claim_and_node(site, app) {
        let labels = &object["metadata"]["labels"];
        assert_eq!([CAPACITY_TYPE, RESERVATION, KIND, INTERRUPTIBLE].map(|key| text(&labels[key])), expected);
    }
}

/// The reservation still has room, which the replacement must not take.
#[track_caller]
fn await_replacement_on_demand(site: &Site, name: &str, instance: &Value) {
    await_gone(site, instance);
    site.await_running(name, 1);
    assert_labelled(site, name, ["on-demand", "", "", ""]);
    assert_eq!(instances_of(site, name).len(), 2, "one replacement");
}

#[track_caller]
fn await_drained_pods(controller: &Controller, pods: f64) {
    controller.await_metric("karpenter_pods_drained_total", &[("reason", "interrupted")], pods);
}

fn a_full_reservation_is_a_reason_and_consolidation_fills_one_that_grows(site: &Site) {
    let id = run_reserved(site, "paid", 2, json!({ "instanceType": "c5.large", "count": 1 }));
    let reserved_only = json!({ "nodeSelector": { (CAPACITY_TYPE): "reserved" } });
    site.cluster.apply(pod("insistent", MOST_OF_A_NODE, &reserved_only.to_string()));
    let reason = format!("its capacity reservation is full: {id} (1 of 1 used)");
    eventually(&reason, PATIENCE, || site.cluster.has_event("Pod", "insistent", &reason));
    site.cluster.delete("Pod", "insistent");

    site.aws.post("reservation", json!({ "id": id, "count": 2 }));
    site.cluster.patch("NodePool", "paid", "spec: {disruption: {consolidateAfter: 0s}}");
    eventually_eq("the reservations of the running instances", PATIENCE, [id.as_str(); 2], || {
        let running = instances_of(site, "paid").into_iter().filter(|one| one["state"] == "running");
        running.map(|one| text(&one["reservationId"]).to_owned()).collect::<Vec<_>>()
    });
    site.await_running("paid", 2);
    assert_eq!(instances_of(site, "paid").len(), 3, "one replacement");
}

fn a_reclaimed_node_is_drained(site: &Site, controller: &Controller) {
    let id = run_reserved(site, "lent", 1, json!({ "instanceType": "r5.large", "count": 2, "interruptible": true }));
    let instance = site.host_of("lent");
    assert_eq!([&instance["capacityType"], &instance["reservationId"]].map(text), ["reserved-capacity", id.as_str()]);
    assert_labelled(site, "lent", ["reserved", id.as_str(), "default", "true"]);

    site.aws.enqueue(json!({
        "version": "0", "source": "aws.ec2", "detail-type": "EC2 Capacity Reservation Instance Interruption Warning",
        "detail": { "instance-id": instance["id"] },
    }));
    await_replacement_on_demand(site, "lent", &instance);
    await_drained_pods(controller, 1.0);
    eventually("an event gives the cause", PATIENCE, || {
        let events = site.cluster.events("Node", text(&instance["nodeName"]));
        events.iter().any(|event| event["reason"] == "CapacityReservationInstanceInterrupted")
    });
}

fn a_block_is_drained_before_it_ends(site: &Site, controller: &Controller) {
    let block = json!({ "instanceType": "m5.large", "count": 2, "type": "capacity-block", "endsInSeconds": 86_400 });
    let id = run_reserved(site, "block", 1, block);
    let instance = site.host_of("block");
    assert_eq!([&instance["capacityType"], &instance["reservationId"]].map(text), ["capacity-block", id.as_str()]);
    assert_labelled(site, "block", ["reserved", id.as_str(), "capacity-block", "false"]);

    // The class learns of the new end within 7 s, so a drain that did not wait for its time would show.
    let block = site.aws.post("reservation", json!({ "id": id, "endsInSeconds": NOTICE_SECONDS + 12 }));
    await_replacement_on_demand(site, "block", &instance);
    await_drained_pods(controller, 2.0);
    let ahead = block["endsAt"].as_f64().unwrap() - site.aws.latest(&instance)["terminatedAt"].as_f64().unwrap();
    // The class's status has whole seconds.
    assert!(ahead <= f64::from(NOTICE_SECONDS + 1), "the instance went {ahead} s before the end");
    let removals = controller.lines("deleting nodeclaim");
    assert!(removals.iter().any(|line| text(&line["detail"]).starts_with("its capacity block ends")), "{removals:?}");
    eventually_eq("the block's state in its class", PATIENCE, "expiring", || {
        site.cluster.get("EC2NodeClass", "block")["status"]["capacityReservations"][0]["state"].clone()
    });
}
