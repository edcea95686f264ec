//! Volumes tie pods to zones, and nodes attach only so many.

use headroom::{
    model::{Requirement, keys},
    scheduling::{LimitState, PodFault, Rejection},
};

use super::ONE_A_NODE;
use crate::{cluster::Cluster, outcome::Outcome};

const EBS: &str = "ebs.csi.aws.com";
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

/// The claim `data`, which waits for its first pod.
fn with_unbound_claim(driver: &str, mode: &str) -> Cluster {
    let class = "kind: StorageClass, metadata: {name: fast}, volumeBindingMode: WaitForFirstConsumer";
    let claim = "kind: PersistentVolumeClaim, metadata: {name: data}";
    Cluster::with_pool("")
        .object(&format!("{class}, provisioner: {driver}"))
        .object(&format!("{claim}, spec: {{storageClassName: fast, accessModes: [{mode}]}}"))
}

fn mounts_data_in(zone: &str) -> String {
    format!("{MOUNTS_DATA}, nodeSelector: {{$zone: {zone}}}")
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
fn the_newest_default_class_counts_and_then_the_first_by_name() {
    let mut cluster = Cluster::with_pool("");
    for (name, year) in [("a", 2020), ("b", 2021), ("c", 2021)] {
        cluster = cluster.object(&format!(
            "kind: StorageClass, provisioner: disks, volumeBindingMode: WaitForFirstConsumer,
             metadata: {{name: {name}, creationTimestamp: '{year}-01-01T00:00:00Z',
                         annotations: {{storageclass.kubernetes.io/is-default-class: 'true'}}}},
             allowedTopologies: [{{matchLabelExpressions: [{{key: $zone, values: [zone-{name}]}}]}}]"
        ));
    }
    let mounts = "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {}}}}]";
    assert_eq!(cluster.app("db", 1, "1", mounts).plan().zones(), "zone-b:1");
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
    let cluster = with_unbound_claim("disks", "ReadWriteOncePod");
    let held = cluster.clone().node("n1", "main/m8/zone-a", "").running("db", "n1", "1", MOUNTS_DATA);
    for (cluster, waiting) in [(cluster, "db:1"), (held, "db:2")] {
        let outcome = cluster.app("db", 2, "1", MOUNTS_DATA).plan();
        assert_eq!(outcome.waiting(), waiting);
        assert_eq!(*outcome.rejection(), Rejection::PodInvalid(PodFault::ClaimTaken("data".into())));
    }
}

#[test]
fn no_limit_is_blamed_for_a_next_replica_that_could_not_have_its_claim() {
    let state = |mode: &str| {
        let full = with_unbound_claim("disks", mode).cap("all", "limits: {cpu: 8}").node("n1", "main/m8/zone-a", "");
        full.running("db", "n1", "7900m", MOUNTS_DATA).plan().report("all").state()
    };
    assert_eq!(state("ReadWriteMany"), LimitState::NoRoomToGrow);
    assert_eq!(state("ReadWriteOncePod"), LimitState::WithinLimits);
}

#[test]
fn pods_that_share_an_unbound_ebs_claim_keep_to_one_zone() {
    let apart = format!("{MOUNTS_DATA}, {ONE_A_NODE}");
    let plan = |driver: &str| with_unbound_claim(driver, "ReadWriteMany").app("db", 3, "1", &apart).plan();
    let zonal = plan(EBS);
    assert_eq!(zonal.zones(), "zone-a:3");
    assert!(zonal.plan.nodes.iter().all(|node| node.zones == ["zone-a"]), "{zonal}");
    assert_eq!(plan("efs.csi.aws.com").zones(), "zone-a:1 zone-b:1 zone-c:1");
}

#[test]
fn a_pod_with_one_zone_decides_where_a_shared_claim_goes() {
    let cluster = with_unbound_claim(EBS, "ReadWriteMany").app("db", 2, "9", MOUNTS_DATA);
    assert_eq!(cluster.app("web", 1, "1", &mounts_data_in("zone-b")).plan().zones(), "zone-b:3");
}

#[test]
fn a_pod_that_cannot_follow_a_shared_claim_is_told_its_zone() {
    let cluster = with_unbound_claim(EBS, "ReadWriteMany").app("db", 1, "1", &mounts_data_in("zone-a"));
    let outcome = cluster.app("web", 1, "1", &mounts_data_in("zone-b")).plan();
    let wanted = Some(Requirement::equals(keys::ZONE, "zone-a"));
    assert_eq!(outcome.waiting(), "web:1");
    assert_eq!(*outcome.rejection(), Rejection::VolumeConflict { claim: "data".into(), wanted });
}

#[test]
fn pods_that_share_an_unbound_claim_of_any_zonal_driver_keep_to_one_zone() {
    let zones = |cluster: Cluster| cluster.app("db", 3, "1", &format!("{MOUNTS_DATA}, {ONE_A_NODE}")).plan().zones();
    assert_eq!(zones(with_unbound_claim("disks", "ReadWriteOnce")), "zone-a:3");

    let with_older = |labels: &str| {
        with_unbound_claim("disks", "ReadWriteMany")
            .object(
                "kind: PersistentVolumeClaim, metadata: {name: old}, spec: {storageClassName: fast, volumeName: old}",
            )
            .object(&format!("kind: PersistentVolume, metadata: {{name: old, labels: {{{labels}}}}}, spec: {{}}"))
    };
    assert_eq!(zones(with_older("$zone: zone-c")), "zone-a:3");
    assert_eq!(zones(with_older("")), "zone-a:1 zone-b:1 zone-c:1");

    let class = "volumeBindingMode: WaitForFirstConsumer,
        allowedTopologies: [{matchLabelExpressions: [{key: $zone, values: [zone-b, zone-c]}]}]";
    let claim = "kind: PersistentVolumeClaim, metadata: {name: data},
        spec: {storageClassName: fast, accessModes: [ReadWriteMany]}";
    assert_eq!(zones(with_class(class).object(claim)), "zone-b:3");
}

#[test]
fn a_claim_that_pods_share_takes_one_attachment_on_a_node() {
    let with_limit = |count: u32| {
        let drivers = format!("[{{name: disks, allocatable: {{count: {count}}}}}]");
        let limit = format!("kind: CSINode, metadata: {{name: n1}}, spec: {{drivers: {drivers}}}");
        with_volume("").node("n1", "main/m8/zone-c", "").object(&limit)
    };
    let placed = |cluster: Cluster| {
        let outcome = cluster.app("db", 5, "100m", MOUNTS_DATA).plan();
        [outcome.existing(), outcome.types()]
    };
    assert_eq!(placed(with_limit(1)), ["n1:5", ""]);
    // The node is at its limit, with this very volume or with another.
    assert_eq!(placed(with_limit(1).running("db", "n1", "100m", MOUNTS_DATA)), ["n1:5", ""]);
    let class =
        "kind: StorageClass, metadata: {name: fast}, provisioner: disks, volumeBindingMode: WaitForFirstConsumer";
    assert_eq!(placed(with_limit(1).object(class).running("other", "n1", "100m", MOUNTS_ITS_OWN)), ["", "m2"]);
}

#[test]
fn a_new_node_holds_more_pods_of_one_claim_than_it_attaches_volumes() {
    let sharing = |replicas: usize| with_unbound_claim(EBS, "ReadWriteMany").app("db", replicas, "100m", MOUNTS_DATA);
    assert_eq!(sharing(28).plan().types(), "m4");
    // 24 volumes of their own and the shared one are all that it attaches.
    let nodes = |others: usize| sharing(4).app("web", others, "10m", MOUNTS_ITS_OWN).plan().plan.nodes.len();
    assert_eq!([nodes(24), nodes(25)], [1, 2]);
}
