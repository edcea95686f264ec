//! Moves that would strand a pod are refused, and those that only look unsafe are made.

use std::sync::Arc;

use headroom::disruption::{self, Move, Options};
use serde_json::{Value, json};

use super::{only, preference, rule};
use crate::{checker, cluster::Cluster};

const CLASS: &str =
    "kind: StorageClass, metadata: {name: fast}, provisioner: disks, volumeBindingMode: WaitForFirstConsumer";

/// The first move of a preview, which the checker has played.
#[track_caller]
fn first_move(cluster: &Cluster) -> Option<Move> {
    let snapshot = cluster.snapshot();
    let found = disruption::preview(&snapshot, &Options::default()).moves.into_iter().next()?;
    (0..4).for_each(|order| assert_eq!(checker::moves::faults(&snapshot, &found, order), [""; 0]));
    Some(found)
}

fn bought(cluster: &Cluster) -> Option<Vec<String>> {
    let describe = |node: &headroom::scheduling::NewNode| format!("{}/{}", node.pool, node.instance_type.name);
    first_move(cluster).map(|found| found.replacements.iter().map(describe).collect())
}

fn moves(cluster: &Cluster) -> usize {
    disruption::preview(&cluster.snapshot(), &Options::default()).moves.len()
}

fn oversized() -> Cluster {
    Cluster::with_pool("").node("old", "main/m8/zone-a", "")
}

fn budget(cluster: Cluster, app: &str, healthy: u32, wanted: u32) -> Cluster {
    let status = format!(
        "{{currentHealthy: {healthy}, desiredHealthy: {wanted}, disruptionsAllowed: {}}}",
        healthy.saturating_sub(wanted)
    );
    cluster.object(&format!("kind: PodDisruptionBudget, apiVersion: policy/v1, metadata: {{name: {app}}}, spec: {{minAvailable: {wanted}, selector: {{matchLabels: {{app: {app}}}}}}}, status: {status}"))
}

fn with_last(mut cluster: Cluster, field: &str, value: Value) -> Cluster {
    cluster.objects.last_mut().unwrap()[field] = value;
    cluster
}

/// A claim of this name that is bound in zone-a, and the fragment that mounts it.
fn disk(cluster: Cluster, name: &str) -> (Cluster, String) {
    let volume = format!(
        "kind: PersistentVolume, metadata: {{name: {name}, labels: {{$zone: zone-a}}}}, spec: {{csi: {{driver: disks}}}}"
    );
    let claim = format!(
        "kind: PersistentVolumeClaim, metadata: {{name: {name}}}, spec: {{volumeName: {name}, storageClassName: fast}}"
    );
    (
        cluster.object(&volume).object(&claim),
        format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: {name}}}}}]"),
    )
}

#[test]
fn pods_that_need_their_own_kind_move_only_where_the_first_can_go_alone() {
    let pair = |key: &str| {
        let near = rule("near", key, "cache", "");
        oversized().running("cache", "old", "300m", &near).running("cache", "old", "300m", &near)
    };
    assert_eq!(bought(&pair("$host")).unwrap(), ["main/m2"]);
    assert_eq!(bought(&budget(pair("$host"), "cache", 2, 1)), None);
    let zonal = budget(pair("$zone"), "cache", 2, 1).node("spare", "/m8/zone-b", "");
    assert_eq!(first_move(&zonal).unwrap().replacements[0].zones, ["zone-a"]);
}

#[test]
fn a_pod_that_is_still_there_counts_in_the_spread_of_one_that_left() {
    let (cluster, first) = disk(oversized().node("other", "/m2/zone-b", ""), "first");
    let (cluster, second) = disk(cluster, "second");
    let spread = rule("spread", "$zone", "db", "maxSkew: 1");
    let cluster =
        cluster.running("db", "old", "300m", &format!("{first}, {spread}")).running("db", "old", "300m", &second);
    assert_eq!(bought(&budget(cluster, "db", 2, 1)), None);
}

#[test]
fn a_replacement_attaches_no_more_than_the_drivers_setting_allows() {
    let mut cluster = oversized().node("older", "main/m16/zone-a", "");
    for node in ["old", "older"] {
        cluster = cluster.object(&format!(
            "kind: CSINode, metadata: {{name: {node}}}, spec: {{drivers: [{{name: disks, allocatable: {{count: 2}}}}]}}"
        ));
        for number in 0..2 {
            let (with_disk, mount) = disk(cluster, &format!("{node}-{number}"));
            cluster = with_disk.running("db", node, "100m", &mount);
        }
    }
    let snapshot = cluster.snapshot();
    let moves = disruption::preview(&snapshot, &Options::default()).moves;
    let settled = moves.chunks(1).fold(snapshot, |cluster, step| disruption::after(&cluster, step));
    assert!(!moves.is_empty() && settled.machines.iter().all(|machine| machine.pods.len() == 2));
}

#[test]
fn a_pod_that_preemption_has_nominated_holds_its_room() {
    let urgent = |cluster: Cluster, node: &str| {
        let spec = "{priority: 9, containers: [{name: a, resources: {requests: {cpu: 7}}}]}";
        let status = format!(
            "{{phase: Pending, nominatedNodeName: {node}, conditions: [{{type: PodScheduled, status: 'False', reason: Unschedulable}}]}}"
        );
        cluster.object(&format!("kind: Pod, metadata: {{name: urgent}}, spec: {spec}, status: {status}"))
    };
    assert_eq!((moves(&oversized()), moves(&urgent(oversized(), "old"))), (1, 0));
    let two = Cluster::with_pool("")
        .node("old", "main/m2/zone-a", "")
        .node("spare", "/m8/zone-a", "")
        .running("web", "old", "1500m", "");
    assert_eq!((moves(&two), moves(&urgent(two.clone(), "spare"))), (1, 0));
}

#[test]
fn a_budget_holds_only_the_pods_that_the_eviction_api_would_ask_it_about() {
    let web = |phase: &str, ready: &str, healthy: u32| {
        let status = json!({ "phase": phase, "conditions": [{ "type": "Ready", "status": ready }] });
        moves(&budget(with_last(oversized().running("web", "old", "1", ""), "status", status), "web", healthy, 2))
    };
    assert_eq!([web("Running", "True", 2), web("Running", "False", 1)], [0, 0]);
    assert_eq!([web("Running", "False", 2), web("Pending", "False", 1)], [1, 1]);
}

#[test]
fn an_ephemeral_volume_does_not_hold_its_pod_in_a_zone() {
    let scratch = "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: fast}}}}]";
    let cluster = oversized().node("spare", "/m2/zone-b", "").object(CLASS).running("web", "old", "1", scratch);
    let name = format!("{}-v", cluster.objects.last().unwrap()["metadata"]["name"].as_str().unwrap());
    let moves = disruption::preview(&disk(cluster, &name).0.snapshot(), &Options::default()).moves;
    assert_eq!((moves[0].replacements.len(), moves[0].placements.len()), (0, 1));
}

#[test]
fn a_preference_is_met_no_worse_and_need_not_be_met_better() {
    let likes = |kind: &str| {
        let term = format!("{{matchExpressions: [{{key: $type, operator: In, values: [{kind}]}}]}}");
        bought(&oversized().running(
            "web",
            "old",
            "1",
            &format!("affinity: {{nodeAffinity: {{$preferred: [{{weight: 1, preference: {term}}}]}}}}"),
        ))
    };
    assert_eq!((likes("m16"), likes("m8")), (Some(vec!["main/m2".to_owned()]), None));
    let apart = preference("podAntiAffinity", "$host", "web");
    assert_eq!(
        bought(&oversized().running("web", "old", "300m", &apart).running("web", "old", "300m", &apart)).unwrap().len(),
        1
    );
}

#[test]
fn a_replacement_comes_from_the_heaviest_pool_that_saves() {
    let beside = |kind: &str| {
        bought(&oversized().pool("heavy", &format!("weight: 9, {}", only(kind))).running("web", "old", "1", ""))
    };
    assert_eq!([beside("m4").unwrap(), beside("m16").unwrap()], [["heavy/m4"], ["main/m2"]]);
}

#[test]
fn no_pod_is_evicted_for_a_saving_that_rests_on_a_price_estimated_from_hardware() {
    let bought_with = |rough: &[&str]| {
        let cluster = Cluster::with_pool(&only("m2, m4, m8")).node("old", "main/m8/zone-a", "");
        let mut snapshot = cluster.running("web", "old", "1", "").snapshot();
        let catalog = Arc::make_mut(&mut Arc::make_mut(&mut snapshot.pools[0]).catalog);
        catalog.priced_from_hardware = rough.iter().map(ToString::to_string).collect();
        let moves = disruption::preview(&snapshot, &Options::default()).moves;
        moves
            .iter()
            .flat_map(|found| &found.replacements)
            .map(|node| node.instance_type.name.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(bought_with(&[]), ["m2"]);
    assert_eq!(bought_with(&["m2"]), ["m4"]);
    assert_eq!(bought_with(&["m8"]), [""; 0]);
}

#[test]
fn no_replacement_adds_a_zone_that_would_stop_a_spread() {
    let zones = |zones: &str| format!("requirements: [{{key: $zone, operator: In, values: [{zones}]}}]");
    let replaced_in = |allowed: &str| {
        let mut cluster = Cluster::with_pool(&zones("zone-b, zone-c"))
            .pool("red", &format!("{}, {}", super::TAINTED, zones(allowed)));
        for (node, zone) in [("b", "zone-b"), ("c", "zone-c")] {
            let spread = rule("spread", "$zone", "web", "maxSkew: 1");
            cluster = cluster.node(node, &format!("main/m2/{zone}"), "").running("web", node, "1900m", &spread);
        }
        let job = "tolerations: [{operator: Exists}], nodeSelector: {karpenter.sh/nodepool: red}";
        let found = first_move(&cluster.node("old", "red/m8/zone-b", super::TAINTED).running("job", "old", "1", job));
        found.map(|found| found.replacements[0].zones.clone())
    };
    assert_eq!(replaced_in("zone-a, zone-b").unwrap(), ["zone-b"]);
    assert_eq!(replaced_in("zone-a"), None);
}
