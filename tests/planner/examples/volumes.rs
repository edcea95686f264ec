//! Volumes tie pods to zones, and nodes attach only so many.

use headroom::scheduling::{PodFault, Rejection};

use crate::{cluster::Cluster, outcome::Outcome};

const MOUNTS_DATA: &str = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]";
const MOUNTS_ITS_OWN: &str = "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: fast}}}}]";

/// The claim `data`, bound to a volume in zone-c.
fn with_volume(pool: &str) -> Cluster {
    let claim = "kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: disk}";
    let volume = "kind: PersistentVolume, metadata: {name: disk}, spec: {csi: {driver: disks}, nodeAffinity: {required:
        {nodeSelectorTerms: [{matchExpressions: [{key: $zone, operator: In, values: [zone-c]}]}]}}}";
    Cluster::with_pool(pool).object(claim).object(volume)
}

fn with_class(fields: &str) -> Cluster {
    Cluster::with_pool("")
        .object(&format!("kind: StorageClass, metadata: {{name: fast}}, provisioner: disks, {fields}"))
}

#[test]
fn a_bound_volume_decides_the_zone() {
    let outcome = with_volume("").node("n1", "main/m8/zone-a", "").app("db", 1, "1", MOUNTS_DATA).plan();
    assert_eq!(outcome.plan.nodes[0].zones, ["zone-c"]);
}

#[test]
fn the_zone_of_a_volume_binds_every_term() {
    let terms = "nodeTerms: [{matchExpressions: [{key: $zone, operator: In, values: [zone-a]}]},
                             {matchExpressions: [{key: $type, operator: In, values: [m8]}]}]";
    let outcome = with_volume("").app("db", 1, "1", &format!("{MOUNTS_DATA}, {terms}")).plan();
    assert_eq!([outcome.types(), outcome.zones()], ["m8", "zone-c:1"]);
}

#[test]
fn a_pool_outside_the_zone_names_the_claim() {
    let cluster = with_volume("requirements: [{key: $zone, operator: NotIn, values: [zone-c]}]");
    let outcome = cluster.app("db", 1, "1", MOUNTS_DATA).plan();
    assert!(matches!(outcome.rejection(), Rejection::VolumeConflict { claim, .. } if claim == "data"), "{outcome}");
}

#[test]
fn a_storage_class_restricts_new_volumes() {
    let cluster = with_class(
        "volumeBindingMode: WaitForFirstConsumer,
         allowedTopologies: [{matchLabelExpressions: [{key: $zone, values: [zone-b]}]}]",
    );
    assert_eq!(cluster.app("db", 2, "1", MOUNTS_ITS_OWN).plan().zones(), "zone-b:2");
}

#[test]
fn a_node_attaches_only_so_many_volumes() {
    let cluster = with_class("volumeBindingMode: WaitForFirstConsumer")
        .node("n1", "main/m8/zone-a", "")
        .object("kind: CSINode, metadata: {name: n1}, spec: {drivers: [{name: disks, allocatable: {count: 3}}]}")
        .running("db", "n1", "100m", MOUNTS_ITS_OWN);
    let outcome = cluster.app("db", 3, "100m", MOUNTS_ITS_OWN).plan();
    assert_eq!([outcome.existing(), outcome.pools()], ["n1:2", "main:1"]);
}

#[test]
fn a_claim_that_cannot_be_used_makes_the_pod_invalid() {
    let with_claim = |spec: &str| -> Outcome {
        let claim = format!("kind: PersistentVolumeClaim, metadata: {{name: data}}, {spec}");
        with_class("volumeBindingMode: Immediate").object(&claim).app("db", 1, "1", MOUNTS_DATA).plan()
    };
    let data = || "data".to_owned();
    let cases = [
        (Cluster::with_pool("").app("db", 1, "1", MOUNTS_DATA).plan(), PodFault::ClaimMissing(data())),
        (with_claim("spec: {storageClassName: fast}"), PodFault::ClaimUnbound(data())),
        (with_claim("status: {phase: Lost}"), PodFault::ClaimUnusable(data())),
        (with_claim("spec: {volumeName: gone}"), PodFault::VolumeMissing { claim: data(), volume: "gone".into() }),
        (with_claim("spec: {storageClassName: x}"), PodFault::StorageClassMissing { claim: data(), class: "x".into() }),
    ];
    for (outcome, fault) in cases {
        assert_eq!(*outcome.rejection(), Rejection::PodInvalid(fault));
    }
}

#[test]
fn a_read_write_once_pod_claim_serves_one_pod() {
    let cluster = with_class("volumeBindingMode: WaitForFirstConsumer").object(
        "kind: PersistentVolumeClaim, metadata: {name: data},
         spec: {storageClassName: fast, accessModes: [ReadWriteOncePod]}",
    );
    let held = cluster.clone().node("n1", "main/m8/zone-a", "").running("db", "n1", "1", MOUNTS_DATA);
    for (cluster, waiting) in [(cluster, "db:1"), (held, "db:2")] {
        let outcome = cluster.app("db", 2, "1", MOUNTS_DATA).plan();
        assert_eq!(outcome.waiting(), waiting);
        assert_eq!(*outcome.rejection(), Rejection::PodInvalid(PodFault::ClaimTaken("data".into())));
    }
}
