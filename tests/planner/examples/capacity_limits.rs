//! CapacityLimits span pools, and narrow what a claim leaves to the cloud.

use std::sync::Arc;

use headroom::{
    model::{CapacityType, keys},
    scheduling::LimitState,
    units::Quantity,
};

use super::{EVERY_FAMILY, ONE_A_NODE, SPOT_OR_ON_DEMAND, rule};
use crate::{
    cluster::{Cluster, STARTING},
    outcome::Outcome,
};

#[test]
fn without_a_selector_it_spans_every_pool_but_no_foreign_node() {
    let cluster = Cluster::with_pool("").pool("other", "").cap("all", "limits: {cpu: 7}");
    let cluster = cluster.node("n1", "other/m2/zone-a", "").running("web", "n1", "1", ONE_A_NODE);
    let cluster = cluster.node("n2", "/m16/zone-a", "").running("web", "n2", "1", ONE_A_NODE);
    let outcome = cluster.app("web", 4, "1", ONE_A_NODE).plan();
    assert_eq!(outcome.breaches(), ["CapacityLimit/all cpu 6+2>7"]);
    assert_eq!(["all", "main", "other"].map(|name| outcome.report(name).blocked_pods), [2; 3]);
    assert_eq!(outcome.report("all").raise_to.get(keys::CPU), Quantity::whole(10));
    assert!(outcome.report("main").raise_to.is_empty());
}

#[test]
fn a_cost_ceiling_holds_at_the_dearest_candidate() {
    let outcome =
        Cluster::with_pool("").cap("spend", "limits: {hourly-cost: '0.35'}").app("web", 5, "1", ONE_A_NODE).plan();
    assert_eq!([outcome.types(), outcome.candidates()], ["m2 m2 m2", "m2"]);
    assert_eq!(outcome.breaches(), ["CapacityLimit/spend hourly-cost 0.3+0.1>0.35"]);
}

#[test]
fn past_a_spot_cap_claims_are_on_demand_only() {
    let cluster = Cluster::with_pool(SPOT_OR_ON_DEMAND).cap("spot", "labels: {$bought: spot}, limits: {nodes: 2}");
    let outcome = cluster.app("web", 5, "1", ONE_A_NODE).plan();
    assert_eq!(outcome.pods_by(|node| node.capacity_type.as_str()), "on-demand:3 spot:2");
    assert_eq!(outcome.plan.nodes.iter().filter(|node| node.capacity_types.contains(&CapacityType::Spot)).count(), 2);
    assert!(!outcome.report("spot").state().is_exceeded());
}

#[test]
fn a_full_zone_is_taken_off_claims_and_blocks_only_pods_that_insist() {
    let cluster = Cluster::with_pool("").cap("zone", "labels: {$zone: zone-a}, limits: {nodes: 0}");
    assert_eq!(cluster.clone().app("web", 1, "1", "").plan().plan.nodes[0].zones, ["zone-b", "zone-c"]);
    let insisting = cluster.app("web", 1, "1", "nodeSelector: {$zone: zone-a}").plan();
    assert_eq!(insisting.breaches(), ["CapacityLimit/zone nodes 0+1>0"]);
}

#[test]
fn a_full_family_is_taken_off_the_candidates() {
    let cluster = Cluster::with_pool(EVERY_FAMILY).cap("family", "labels: {$family: m}, limits: {cpu: 1}");
    let outcome = cluster.app("web", 1, "1", "").plan();
    assert_eq!(outcome.types(), "a4");
    assert!(!outcome.candidates().contains('m'), "{outcome}");
}

#[test]
fn nodes_that_have_not_joined_brake_further_launches() {
    let cluster = Cluster::with_pool("").cap("brake", "limits: {unready-nodes: 3}");
    let cluster = cluster.node("n1", "main/m2/zone-a", STARTING).node("n2", "main/m2/zone-a", "");
    let outcome = cluster.app("web", 6, "1", ONE_A_NODE).plan();
    assert_eq!([outcome.existing(), outcome.types()], ["n1:1 n2:1", "m2 m2"]);
    assert_eq!(outcome.breaches(), ["CapacityLimit/brake unready-nodes 3+1>3"]);
}

#[test]
fn it_is_named_beside_the_limit_of_the_pool() {
    let cluster = Cluster::with_pool("limits: {cpu: 1}").cap("all", "limits: {nodes: 0}");
    let breaches = cluster.app("web", 1, "1", "").plan().breaches();
    assert_eq!(breaches, ["CapacityLimit/all nodes 0+1>0", "NodePool/main cpu 0+2>1"]);
}

#[test]
fn it_warns_and_notices_being_lowered_as_a_pool_does() {
    let state = |limits: &str| {
        let cluster = Cluster::with_pool("").cap("all", limits).node("n1", "main/m4/zone-a", "");
        cluster.running("db", "n1", "3", "").plan().report("all").state()
    };
    assert_eq!(state("limits: {cpu: 3}"), LimitState::OverLimit);
    assert_eq!(state("limits: {cpu: 7}"), LimitState::NoRoomToGrow);
    assert_eq!(state("limits: {cpu: 8}"), LimitState::WithinLimits);
}

#[test]
fn a_full_value_of_a_custom_label_sends_pods_to_the_other_value() {
    let cluster = Cluster::with_pool("requirements: [{key: rack, operator: In, values: [r1, r2]}]");
    let outcome = cluster.cap("rack", "labels: {rack: r1}, limits: {nodes: 0}").app("web", 3, "1", ONE_A_NODE).plan();
    assert_eq!(outcome.pods_by(|node| node.labels["rack"].as_str()), "r2:3");
}

#[test]
fn raising_it_and_the_pool_as_they_advise_places_every_pod() {
    let pool = "limits: {memory: 16Gi, nodes: 4},
        requirements: [{key: $family, operator: In, values: [c, m]}, {key: $type, operator: In, values: [c8, m4]}]";
    let web = format!("priority: 5, requests: {{memory: 6Gi}}, {}", rule("spread", "$host", "web", "maxSkew: 2"));
    let outcome = Cluster::with_pool(pool)
        .cap("zone", "labels: {$zone: zone-a}, limits: {cpu: 8, hourly-cost: '0.3'}")
        .app("db", 7, "3", "requests: {memory: 3Gi}, nodeSelector: {$zone: zone-a}")
        .app("web", 8, "500m", &web)
        .plan();
    assert_eq!(outcome.waiting(), "db:7 web:6");
    let mut raised = outcome.snapshot.clone();
    Arc::make_mut(&mut raised.pools[0]).limits.raise_to(&outcome.report("main").raise_to);
    Arc::make_mut(&mut raised.capacity_limits[0]).limits.raise_to(&outcome.report("zone").raise_to);
    assert_eq!(Outcome::checked(raised).pools(), "main:15");
}
