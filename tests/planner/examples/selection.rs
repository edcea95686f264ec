//! Labels, taints, ports and preferences: which pools and types a pod may have, and which it gets.

use headroom::{model::CapacityType, scheduling::Rejection};

use super::{EVERY_FAMILY, ONE_A_NODE, SPOT_OR_ON_DEMAND, TAINTED};
use crate::{cluster::Cluster, outcome::Outcome};

fn one_pod(pool: &str, fragment: &str) -> Outcome {
    Cluster::with_pool(pool).app("web", 1, "1", fragment).plan()
}

fn requiring(expression: &str) -> String {
    format!("nodeTerms: [{{matchExpressions: [{{{expression}}}]}}]")
}

#[test]
fn every_operator_narrows_the_candidates() {
    let cases = [
        ("key: $family, operator: In, values: [r, c]", "c8 r4"),
        ("key: $family, operator: NotIn, values: [m, g]", "a4 c8 r4"),
        ("key: $gpu-count, operator: Exists", "g16 g4"),
        ("key: $gpu-count, operator: DoesNotExist", "a4 c8 m16 m2 m4 m8 r4"),
        ("key: $cores, operator: Gt, values: ['8']", "g16 m16"),
        ("key: $cores, operator: Lt, values: ['4']", "m2"),
    ];
    for (expression, candidates) in cases {
        assert_eq!(one_pod(EVERY_FAMILY, &requiring(expression)).candidates(), candidates, "{expression}");
    }
}

#[test]
fn legacy_labels_stand_for_current_ones() {
    assert_eq!(one_pod("", "nodeSelector: {beta.kubernetes.io/instance-type: m8}").candidates(), "m8");
    assert_eq!(one_pod(EVERY_FAMILY, "nodeSelector: {beta.kubernetes.io/arch: arm64}").candidates(), "a4");
    assert_eq!(one_pod("", "nodeSelector: {failure-domain.beta.kubernetes.io/zone: zone-c}").zones(), "zone-c:1");
}

#[test]
fn any_term_will_do_but_the_node_selector_binds_them_all() {
    let terms = "nodeSelector: {$zone: zone-b}, nodeTerms: [
        {matchExpressions: [{key: $zone, operator: In, values: [zone-a]}]},
        {matchExpressions: [{key: $type, operator: In, values: [m8]}]}]";
    let outcome = one_pod("", terms);
    assert_eq!([outcome.types(), outcome.zones()], ["m8", "zone-b:1"]);
}

#[test]
fn an_absent_label_fails_in_and_passes_not_in() {
    assert_eq!(one_pod("", "nodeSelector: {tier: gold}").reasons(), "main:RequirementsConflict");
    assert_eq!(one_pod("", &requiring("key: tier, operator: NotIn, values: [gold]")).types(), "m2");
}

#[test]
fn a_custom_label_gets_the_value_that_the_pods_need() {
    let cluster = Cluster::with_pool("requirements: [{key: tier, operator: In, values: [gold, iron, tin]}]");
    let cluster =
        cluster.app("a", 2, "100m", "nodeSelector: {tier: tin}").app("b", 1, "100m", "nodeSelector: {tier: iron}");
    assert_eq!(cluster.plan().pods_by(|node| node.labels["tier"].as_str()), "iron:1 tin:2");
}

#[test]
fn a_toleration_must_match_value_and_effect() {
    let cases = [
        ("{key: team, value: red}", "m2"),
        ("{key: team, operator: Exists}", "m2"),
        ("{key: team, value: blue}", ""),
        ("{key: team, value: red, effect: NoExecute}", ""),
    ];
    for (toleration, types) in cases {
        assert_eq!(one_pod(TAINTED, &format!("tolerations: [{toleration}]")).types(), types, "{toleration}");
    }
}

#[test]
fn a_startup_taint_repels_nobody() {
    assert_eq!(one_pod("startupTaints: [{key: booting, effect: NoSchedule}]", "").types(), "m2");
}

#[test]
fn a_pool_that_prefers_no_pods_is_the_last_resort() {
    let cluster = Cluster::with_pool("taints: [{key: spare, effect: PreferNoSchedule}]").app("web", 1, "1", "");
    assert_eq!(cluster.plan().pools(), "main:1");
    let dearer = "requirements: [{key: $family, operator: In, values: [r]}]";
    assert_eq!(cluster.pool("plain", dearer).plan().pools(), "plain:1");
}

#[test]
fn weight_comes_before_price_and_price_before_names() {
    let pools = |weight: &str| {
        let dear = format!("requirements: [{{key: $family, operator: In, values: [r]}}], {weight}");
        Cluster::empty().pool("a-dear", &dear).pool("z-cheap", "").app("web", 1, "1", "").plan().pools()
    };
    assert_eq!(pools("weight: 5"), "a-dear:1");
    assert_eq!(pools(""), "z-cheap:1");
}

#[test]
fn spot_comes_first_and_the_claim_keeps_its_other_choices() {
    let outcome = one_pod(SPOT_OR_ON_DEMAND, "");
    let node = &outcome.plan.nodes[0];
    assert_eq!((node.capacity_type, node.capacity_types.len(), node.zones.len()), (CapacityType::Spot, 2, 3));
    let cheapest_first: Vec<_> = node.candidates.iter().map(|candidate| candidate.name.as_str()).collect();
    assert_eq!(cheapest_first, ["m2", "m4", "m8", "m16"]);
}

#[test]
fn zones_that_tie_on_price_are_evened_out() {
    assert_eq!(Cluster::with_pool("").app("web", 6, "1", ONE_A_NODE).plan().zones(), "zone-a:2 zone-b:2 zone-c:2");
}

#[test]
fn preferences_are_given_up_one_at_a_time_from_the_lightest() {
    let preferring = "affinity: {nodeAffinity: {$preferred: [
        {weight: 1, preference: {matchExpressions: [{key: $zone, operator: In, values: [nowhere]}]}},
        {weight: 9, preference: {matchExpressions: [{key: $type, operator: In, values: [m8]}]}}]}}";
    let mut cluster = Cluster::with_pool("").app("web", 1, "1", preferring);
    assert_eq!(cluster.plan().types(), "m8");
    cluster.policies.ignore_preferences = true;
    assert_eq!(cluster.plan().types(), "m2");
}

#[test]
fn min_values_is_judged_after_the_pod_has_narrowed_the_pool() {
    let pool = "requirements: [{key: $family, operator: In, values: [m, c, r], minValues: 2}]";
    assert_eq!(one_pod(pool, "").types(), "m2");
    let mut narrowed = Cluster::with_pool(pool).app("web", 1, "1", "nodeSelector: {$family: c}");
    assert!(matches!(narrowed.plan().rejection(), Rejection::MinValuesUnmet { wanted: 2, found: 1, .. }));
    narrowed.policies.relax_min_values = true;
    assert!(narrowed.plan().plan.nodes[0].min_values_relaxed);
}

#[test]
fn host_ports_collide_by_number_protocol_and_address() {
    let nodes = |first: &str, second: &str| {
        let port = |detail: &str| format!("ports: [{{containerPort: 53, hostPort: 53, {detail}}}]");
        Cluster::with_pool("").app("a", 1, "100m", &port(first)).app("b", 1, "100m", &port(second)).plan().types()
    };
    assert_eq!(nodes("", "protocol: TCP"), "m2 m2");
    assert_eq!(nodes("", "protocol: UDP"), "m2");
    assert_eq!(nodes("", "hostIP: 127.0.0.1"), "m2 m2");
    assert_eq!(nodes("hostIP: 127.0.0.2", "hostIP: 127.0.0.1"), "m2");
}
