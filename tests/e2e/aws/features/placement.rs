//! Cluster and spread placement groups.

use serde_json::{Value, json};

use super::{ZONE, class_and_pool, instances_of};
use crate::aws::site::{MOST_OF_A_NODE, POOL_LABEL, Site};
use crate::harness::{Controller, PATIENCE, deployment, eventually, name_of, pod, text};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

#[test]
fn a_cluster_group_keeps_to_one_zone_and_a_spread_group_to_seven_nodes_in_each() {
    let site = Site::with_current_policy();
    let controller = site.controller(&[]);
    a_cluster_group_keeps_to_its_first_zone(&site, &controller);
    a_spread_group_is_full_at_seven_in_a_zone(&site);
    site.assert_paired(3 + 8);
}

/// A group, a class and a pool, all named for the strategy.
fn add_group(site: &Site, strategy: &str) {
    site.aws.post("placement-group", json!({ "name": strategy, "strategy": strategy }));
    site.cluster.apply_all(class_and_pool(strategy, json!({ "placementGroupSelector": { "name": strategy } })));
}

fn selecting(labels: Value) -> String {
    json!({ "nodeSelector": labels }).to_string()
}

/// The zone of each instance of the pool, all of which must be in its group.
#[track_caller]
fn zones(site: &Site, pool: &str) -> Vec<String> {
    let instances = instances_of(site, pool);
    assert!(instances.iter().all(|instance| instance["placementGroup"] == pool), "{instances:?}");
    instances.iter().map(|instance| text(&instance["zone"]).to_owned()).collect()
}

fn a_cluster_group_keeps_to_its_first_zone(site: &Site, controller: &Controller) {
    add_group(site, "cluster");
    site.cluster.apply(deployment("close", 3, MOST_OF_A_NODE, &selecting(json!({ (POOL_LABEL): "cluster" }))));
    site.await_running("close", 3);
    let first = site.host_of("close");
    let zone = text(&first["zone"]);

    let other = if zone == ZONE { "us-east-1a" } else { ZONE };
    site.cluster.apply(pod("astray", MOST_OF_A_NODE, &selecting(json!({ (ZONE_LABEL): other }))));
    eventually("the pod is told the group's zone", PATIENCE, || site.cluster.has_event("Pod", "astray", zone));
    site.cluster.delete("Pod", "astray");
    assert_eq!(zones(site, "cluster"), [zone; 3]);
    let second_zone = [("reason", "InvalidParameterValue")];
    let refusals = controller.metric("karpenter_cloudprovider_instance_launch_failures_total", &second_zone);
    assert_eq!(refusals, None, "EC2 was asked for a second zone");
}

fn a_spread_group_is_full_at_seven_in_a_zone(site: &Site) {
    add_group(site, "spread");
    let in_zone = selecting(json!({ (POOL_LABEL): "spread", (ZONE_LABEL): ZONE }));
    site.cluster.apply(deployment("apart", 8, MOST_OF_A_NODE, &in_zone));
    site.await_running("apart", 7);
    let pods = site.cluster.select("Pod", "app=apart");
    let eighth = pods.iter().find(|pod| pod["spec"]["nodeName"].is_null()).expect("one pod waits");
    eventually("the eighth pod is told of the cap", PATIENCE, || {
        site.cluster.has_event("Pod", name_of(eighth), "the limit of instances in this spread placement group")
    });
    assert_eq!(zones(site, "spread"), [ZONE; 7]);

    site.cluster.apply(pod("anywhere", MOST_OF_A_NODE, &selecting(json!({ (POOL_LABEL): "spread" }))));
    site.await_running("anywhere", 1);
    assert_ne!(site.host_of("anywhere")["zone"], ZONE);
    assert_eq!(zones(site, "spread").len(), 8);
}
