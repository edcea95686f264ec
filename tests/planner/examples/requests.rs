//! How much room a pod takes, and where there already is some.

use std::sync::Arc;

use headroom::{scheduling, units::Quantity};

use super::{EVERY_FAMILY, TAINTED};
use crate::{
    catalog::GPU,
    cluster::{CORDONED, Cluster, DELETED, NOT_READY, STARTING},
    outcome::Outcome,
};

const INIT: &str = "{name: init, resources: {requests: {cpu: 3}}}";
const SIDECAR: &str = "{name: proxy, restartPolicy: Always, resources: {requests: {cpu: 2}}}";

fn type_for(cpu: &str, fragment: &str) -> String {
    let cluster =
        Cluster::with_pool("").object("kind: RuntimeClass, metadata: {name: vm}, overhead: {podFixed: {cpu: 1}}");
    cluster.app("web", 1, cpu, fragment).plan().types()
}

#[test]
fn a_pod_may_take_allocatable_to_the_last_millicore() {
    assert_eq!(type_for("1900m", ""), "m2");
    assert_eq!(type_for("1901m", ""), "m4");
}

#[test]
fn a_sidecar_adds_to_the_init_containers_after_it_only() {
    assert_eq!(type_for("1", &format!("initContainers: [{INIT}]")), "m4");
    assert_eq!(type_for("1", &format!("initContainers: [{INIT}, {SIDECAR}]")), "m4");
    assert_eq!(type_for("1", &format!("initContainers: [{SIDECAR}, {INIT}]")), "m8");
}

#[test]
fn pod_level_requests_and_runtime_overhead_count() {
    assert_eq!(type_for("1", "resources: {requests: {cpu: 6}}"), "m8");
    assert_eq!(type_for("1", "runtimeClassName: vm"), "m4");
}

#[test]
fn a_device_may_be_asked_for_under_limits_alone() {
    assert_eq!(Cluster::with_pool(EVERY_FAMILY).app("train", 1, "1", "limits: {$gpu: 2}").plan().types(), "g16");
}

#[test]
fn a_node_holds_only_so_many_pods_and_daemons_are_among_them() {
    let cluster = Cluster::with_pool("").app("tiny", 30, "10m", "");
    assert_eq!(cluster.plan().types(), "m2");
    assert_eq!(cluster.daemon("agent", "10m", "").plan().types(), "m2 m2");
}

#[test]
fn a_daemon_costs_room_only_on_the_types_that_it_runs_on() {
    let with_daemon_on = |kind: &str| {
        let cluster = Cluster::with_pool("").daemon("agent", "3", &format!("nodeSelector: {{$type: {kind}}}"));
        cluster.app("web", 1, "1500m", "").plan().candidates()
    };
    assert_eq!(with_daemon_on("m2"), "m16 m4 m8");
    assert_eq!(with_daemon_on("m4"), "m16 m2 m8");
}

#[test]
fn a_daemon_that_the_pool_repels_costs_nothing() {
    let cluster = Cluster::with_pool(TAINTED).daemon("agent", "1", "");
    assert_eq!(cluster.app("web", 1, "1500m", "tolerations: [{operator: Exists}]").plan().types(), "m2");
}

#[test]
fn room_on_a_node_is_used_before_anything_launches() {
    let cluster = Cluster::with_pool("").node("n1", "/m4/zone-a", "").running("db", "n1", "1", "");
    let outcome = cluster.app("web", 3, "1", "").plan();
    assert_eq!([outcome.existing(), outcome.types()], ["n1:2", "m2"]);
}

#[test]
fn the_init_container_of_a_running_pod_still_holds_its_room() {
    let cluster = Cluster::with_pool("").node("n1", "main/m4/zone-a", "");
    let outcome =
        cluster.running("db", "n1", "100m", &format!("initContainers: [{INIT}]")).app("web", 1, "1", "").plan();
    assert_eq!([outcome.existing(), outcome.types()], ["", "m2"]);
}

#[test]
fn a_node_that_is_coming_takes_pods_but_keeps_room_for_its_daemons() {
    let cluster = Cluster::with_pool("").daemon("agent", "1", "").app("web", 3, "900m", "");
    let starting = cluster.clone().node("n1", "main/m2/zone-a", STARTING).plan();
    assert_eq!([starting.existing(), starting.types()], ["n1:1", "m4"]);
    let unlaunched = cluster.claim("c1", "main/m4/zone-a", &["m4"]).plan();
    assert_eq!([unlaunched.existing(), unlaunched.types()], ["c1:3", ""]);
}

#[test]
fn a_claim_keeps_its_room_for_the_pods_that_it_was_launched_for() {
    let cluster = Cluster::with_pool("").claim("c1", "main/m4/zone-a", &["m4"]);
    let mut snapshot = cluster.app("early", 2, "1900m", "").app("late", 1, "3", "priority: 9").snapshot();
    let planned = (snapshot.pending[0].shape.key(), 2);
    Arc::make_mut(&mut snapshot.machines[0].facts).claim.as_mut().unwrap().planned_pods = [planned].into();
    let outcome = Outcome::checked(snapshot);
    assert_eq!([outcome.existing(), outcome.pools()], ["c1:2", "main:1"]);
}

#[test]
fn a_node_that_is_closed_takes_nothing() {
    for state in [CORDONED, NOT_READY, DELETED, TAINTED] {
        let outcome = Cluster::with_pool("").node("n1", "main/m8/zone-a", state).app("web", 1, "1", "").plan();
        assert_eq!([outcome.existing(), outcome.types()], ["", "m2"], "{state}");
    }
}

#[test]
fn the_pods_of_a_deleted_node_get_a_new_one() {
    let cluster = Cluster::with_pool("").node("n1", "main/m8/zone-a", DELETED).running("db", "n1", "3", "");
    assert_eq!(cluster.plan().types(), "m4");
}

#[test]
fn a_claim_does_not_ask_a_device_plugin_for_what_a_daemon_set_claims_of_a_driver() {
    let requested = |drivers: &[&str]| {
        let cluster = Cluster::with_pool(EVERY_FAMILY).daemon("monitor", "10m", "");
        let mut snapshot = cluster.app("web", 1, "1", "nodeSelector: {$type: g16}").snapshot();
        let daemon = Arc::make_mut(&mut snapshot.daemons[0]);
        daemon.requests.set(GPU, Quantity::ONE);
        daemon.drivers = drivers.iter().map(|name| (*name).to_owned()).collect();
        scheduling::plan(&snapshot).nodes[0].requests.contains(GPU)
    };
    assert_eq!([requested(&[]), requested(&["gpu.nvidia.com"])], [true, false]);
}
