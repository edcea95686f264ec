//! The checker accepts plans that were made by hand, and finds what is then broken in them.

use std::sync::Arc;

use headroom::{
    limits::Source,
    model::{CapacityType, Pod, Snapshot},
    scheduling::{LimitReport, NewNode, Placement, Plan, Unschedulable},
    units::{Price, Resources},
};

use super::faults;
use crate::cluster::Cluster;

/// A node of the pool `main`, on demand, that leaves the cloud no choice.
fn node(snapshot: &Snapshot, name: &str, kind: &str, zone: &str, pods: &[Arc<Pod>]) -> NewNode {
    let instance_type = Arc::clone(snapshot.pools[0].catalog.get(kind).unwrap());
    NewNode {
        name: name.to_owned(),
        pool: "main".to_owned(),
        pods: pods.to_vec(),
        zone: zone.to_owned(),
        capacity_type: CapacityType::OnDemand,
        price: instance_type.price(zone, CapacityType::OnDemand).unwrap(),
        candidates: vec![Arc::clone(&instance_type)],
        instance_type,
        zones: vec![zone.to_owned()],
        capacity_types: vec![CapacityType::OnDemand],
        labels: snapshot.pools[0].labels.clone(),
        requests: Resources::default(),
        min_values_relaxed: false,
        spills: Vec::new(),
    }
}

/// An m4 in each of the zones, with the pending pods dealt out among them in order.
fn by_hand(cluster: &Cluster, zones: &[&str]) -> (Snapshot, Plan) {
    let snapshot = cluster.snapshot();
    let shares = snapshot.pending.chunks(snapshot.pending.len() / zones.len()).zip(zones).enumerate();
    let nodes: Vec<_> =
        shares.map(|(index, (pods, zone))| node(&snapshot, &format!("main-{index}"), "m4", zone, pods)).collect();
    let mut usage = Resources::default();
    for node in &nodes {
        usage.add(&node.instance_type.capacity);
    }
    let report = LimitReport {
        source: Source::Pool("main".to_owned()),
        limits: snapshot.pools[0].limits.clone(),
        usage,
        hourly_cost: Price::ZERO,
        unready_nodes: 0,
        blocked_pods: 0,
        blocking: Vec::new(),
        raise_to: Resources::default(),
        extra_cost: Price::ZERO,
        at_risk: Vec::new(),
    };
    (snapshot, Plan { nodes, reports: vec![report], ..Plan::default() })
}

#[track_caller]
fn assert_finds(fault: &str, snapshot: &Snapshot, plan: &Plan) {
    let found = faults(snapshot, plan);
    assert!(found.iter().any(|one| one.contains(fault)), "no {fault:?} in {found:?}");
}

/// The plan is sound as it was made, and has this fault once `damage` is done.
#[track_caller]
fn assert_breaks(fault: &str, (snapshot, mut plan): (Snapshot, Plan), damage: impl FnOnce(&Snapshot, &mut Plan)) {
    assert_eq!(faults(&snapshot, &plan), Vec::<String>::new());
    damage(&snapshot, &mut plan);
    assert_finds(fault, &snapshot, &plan);
}

fn allow(kind: &'static str) -> impl FnOnce(&Snapshot, &mut Plan) {
    move |snapshot, plan| plan.nodes[0].candidates.extend(snapshot.pools[0].catalog.get(kind).cloned())
}

fn allow_zone_b(_: &Snapshot, plan: &mut Plan) {
    plan.nodes[0].zones.push("zone-b".to_owned());
}

fn web(pool: &str, replicas: usize, fragment: &str) -> Cluster {
    Cluster::with_pool(pool).app("web", replicas, "1500m", fragment)
}

#[test]
fn finds_pods_that_are_lost_repeated_or_unexplained() {
    let sound = || by_hand(&web("", 2, ""), &["zone-a"]);
    assert_breaks("exactly once", sound(), |_, plan| plan.nodes[0].pods.truncate(1));
    assert_breaks("exactly once", sound(), |snapshot, plan| plan.deferred.clone_from(&snapshot.pending));
    assert_breaks("one rejection for each pool", sound(), |_, plan| {
        let pods = plan.nodes[0].pods.split_off(1);
        plan.unschedulable.push(Unschedulable { pods, rejections: Vec::new() });
    });
}

#[test]
fn judges_every_candidate_and_zone() {
    let sound = |pool, fragment| by_hand(&web(pool, 1, fragment).daemon("agent", "500m", ""), &["zone-a"]);
    assert_breaks("short of cpu", sound("", ""), allow("m2"));
    assert_breaks("outside its pool", sound("", ""), allow("c8"));
    assert_breaks("pass its cpu limit", sound("limits: {cpu: 7}", ""), allow("m8"));
    assert_breaks("twice its share", sound("limits: {cpu: 99}", ""), allow("m16"));
    assert_breaks("not selected", sound("", "nodeSelector: {$zone: zone-a}"), allow_zone_b);
}

#[test]
fn finds_taints_ports_and_volumes() {
    let cases = [
        ("does not tolerate", web("taints: [{key: team, effect: NoSchedule}]", 1, "")),
        ("host port 80", web("", 2, "ports: [{containerPort: 80, hostPort: 80}]")),
        ("cannot reach a volume", web("", 1, "volumes: [{name: v, persistentVolumeClaim: {claimName: absent}}]")),
    ];
    for (fault, cluster) in cases {
        let (snapshot, plan) = by_hand(&cluster, &["zone-a"]);
        assert_finds(fault, &snapshot, &plan);
    }
}

#[test]
fn counts_the_pods_that_a_node_already_has() {
    let cluster = web("", 1, "").node("n1", "/m2/zone-a", "").running("db", "n1", "1", "");
    assert_breaks("n1 as m2 is short of cpu", by_hand(&cluster, &["zone-a"]), |_, plan| {
        let pods = plan.nodes.remove(0).pods;
        plan.existing.push(Placement { machine: 0, pods });
    });
}

#[test]
fn finds_topology_that_the_cloud_could_break() {
    let apart = web("", 2, "apart: [{topologyKey: $zone, labelSelector: {}}]");
    assert_breaks("anti-affinity", by_hand(&apart, &["zone-a", "zone-b"]), allow_zone_b);
    let near = web("", 2, "near: [{topologyKey: $zone, labelSelector: {}}]");
    assert_breaks("the affinity", by_hand(&near, &["zone-a", "zone-a"]), allow_zone_b);
}

#[test]
fn counts_zones_that_have_no_node_yet() {
    let spread = web("", 4, "spread: [{topologyKey: $zone, maxSkew: 1, labelSelector: {matchLabels: {app: web}}}]");
    let (snapshot, even) = by_hand(&spread, &["zone-a", "zone-b", "zone-c", "zone-a"]);
    assert_eq!(faults(&snapshot, &even), Vec::<String>::new());
    let (snapshot, skewed) = by_hand(&spread, &["zone-a", "zone-b"]);
    assert_finds("the spread", &snapshot, &skewed);
}
