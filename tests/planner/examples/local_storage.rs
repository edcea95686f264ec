//! Volumes that only some nodes can have. The checker knows none of this, so the plans are judged here alone.

use std::sync::Arc;

use headroom::{
    model::{Requirement, keys},
    scheduling::{PodFault, Rejection},
};

use crate::{cluster::Cluster, outcome::Outcome};

fn with_class(provisioner: &str) -> Cluster {
    let class = format!(
        "kind: StorageClass, metadata: {{name: disk}}, provisioner: {provisioner}, volumeBindingMode: WaitForFirstConsumer"
    );
    Cluster::with_pool("").node("n1", "/m8/zone-a", "").node("n2", "/m8/zone-a", "").object(&class)
}

fn with_db(cluster: Cluster, name: &str, annotations: &str) -> Cluster {
    let spec = "{storageClassName: disk, resources: {requests: {storage: 10Gi}}}";
    cluster
        .object(&format!(
            "kind: PersistentVolumeClaim, metadata: {{name: {name}, annotations: {{{annotations}}}}}, spec: {spec}"
        ))
        .app(name, 1, "1", &format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: {name}}}}}]"))
}

/// The machines that get pods, the new nodes, and the pods that wait.
fn placed(cluster: &Cluster) -> (Vec<usize>, usize, usize) {
    let plan = Outcome::of(cluster.snapshot()).plan;
    (plan.existing.iter().map(|one| one.machine).collect(), plan.nodes.len(), plan.unschedulable.len())
}

#[test]
fn volumes_that_were_made_by_hand_serve_one_claim_each_and_no_new_node_helps() {
    let affinity = "{required: {nodeSelectorTerms: [{matchExpressions: [{key: $host, operator: In, values: [n2]}]}]}}";
    let volume = format!(
        "kind: PersistentVolume, metadata: {{name: ssd}}, spec: {{storageClassName: disk, capacity: {{storage: 20Gi}}, nodeAffinity: {affinity}}}"
    );
    let one = with_db(with_class("kubernetes.io/no-provisioner").object(&volume), "first", "");
    assert_eq!(placed(&one), (vec![1], 0, 0));
    assert_eq!(placed(&with_db(one, "second", "")), (vec![1], 0, 1));
}

#[test]
fn a_driver_that_reports_its_capacity_is_believed() {
    let with_left = |size: &str| {
        let capacity = format!(
            "kind: CSIStorageCapacity, metadata: {{name: left}}, storageClassName: disk, capacity: {size}, nodeTopology: {{matchLabels: {{$host: n2}}}}"
        );
        let driver = "kind: CSIDriver, metadata: {name: lvm}, spec: {storageCapacity: true}";
        placed(&with_db(with_class("lvm").object(driver).object(&capacity), "db", ""))
    };
    assert_eq!([with_left("50Gi"), with_left("5Gi")], [(vec![1], 0, 0), (vec![], 1, 0)]);
}

#[test]
fn a_claim_that_has_selected_a_node_keeps_its_pod_there() {
    assert_eq!(placed(&with_db(with_class("disks"), "db", "volume.kubernetes.io/selected-node: n2")), (vec![1], 0, 0));
}

fn with_capacity(cluster: Cluster, name: &str, place: &str, size: &str) -> Cluster {
    cluster.object(&format!(
        "kind: CSIStorageCapacity, metadata: {{name: {name}}}, storageClassName: disk, capacity: {size}, nodeTopology: {{matchLabels: {{{place}}}}}"
    ))
}

fn with_reporting_driver() -> Cluster {
    with_class("lvm").object("kind: CSIDriver, metadata: {name: lvm}, spec: {storageCapacity: true}")
}

#[test]
fn new_volumes_together_take_no_more_than_a_node_has_left() {
    let with_left = |size: &str| {
        let cluster = with_capacity(with_reporting_driver(), "left", "$host: n2", size);
        placed(&with_db(with_db(cluster, "first", ""), "second", ""))
    };
    assert_eq!([with_left("20Gi"), with_left("19Gi")], [(vec![1], 0, 0), (vec![1], 1, 0)]);
}

#[test]
fn no_node_is_launched_in_a_zone_whose_storage_is_used_up() {
    let with_left = |sizes: [&str; 3]| {
        let cluster = ["zone-a", "zone-b", "zone-c"]
            .into_iter()
            .zip(sizes)
            .fold(with_reporting_driver(), |cluster, (zone, size)| {
                with_capacity(cluster, zone, &format!("$zone: {zone}"), size)
            });
        Outcome::of(with_db(cluster, "db", "").snapshot())
    };
    assert_eq!(with_left(["5Gi", "5Gi", "50Gi"]).plan.nodes[0].zones, ["zone-c"]);
    let only_a = with_capacity(with_reporting_driver(), "a", "$zone: zone-a", "5Gi");
    let mut snapshot = with_db(with_capacity(only_a, "b", "$zone: zone-b", "50Gi"), "db", "").snapshot();
    Arc::make_mut(&mut snapshot.pools[0]).requirements.0.push(Requirement::equals(keys::ZONE, "zone-a"));
    let wanted = Some(Requirement::equals(keys::ZONE, "zone-b"));
    assert_eq!(*Outcome::of(snapshot).rejection(), Rejection::VolumeConflict { claim: "db".into(), wanted });
    let fault = PodFault::VolumeMissing { claim: "db".into(), volume: String::new() };
    assert_eq!(*with_left(["5Gi"; 3]).rejection(), Rejection::PodInvalid(fault));
}

#[test]
fn a_zone_that_is_short_of_storage_gets_no_further_nodes_for_that() {
    let with_left = |size: &str| {
        let cluster = with_capacity(with_reporting_driver(), "left", "$zone: zone-a", size);
        placed(&["first", "second", "third"].into_iter().fold(cluster, |cluster, name| with_db(cluster, name, "")))
    };
    assert_eq!(with_left("15Gi"), with_left("500Gi"));
}

#[test]
fn a_new_volume_that_pods_share_is_not_counted_for_each() {
    let cluster = with_db(with_capacity(with_reporting_driver(), "left", "$host: n2", "15Gi"), "db", "");
    let sharing = cluster.app("web", 2, "1", "volumes: [{name: v, persistentVolumeClaim: {claimName: db}}]");
    assert_eq!(placed(&sharing), (vec![1], 0, 0));
}

#[test]
fn a_zones_storage_binds_a_node_that_is_still_coming() {
    let cluster = with_reporting_driver().claim("coming", "main/m8/zone-b", &["m8"]);
    let cluster = with_capacity(with_capacity(cluster, "a", "$zone: zone-a", "1Gi"), "b", "$zone: zone-b", "1Gi");
    assert_eq!(placed(&with_db(cluster, "db", "")), (vec![], 1, 0));
}
