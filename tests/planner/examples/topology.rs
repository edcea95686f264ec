//! Spread, affinity and anti-affinity.

use headroom::scheduling::{Rejection, TopologyRule};

use super::{TAINTED, only, preference, rule};
use crate::{cluster::Cluster, outcome::Outcome};

const TWO_ZONES: &str = "requirements: [{key: $zone, operator: In, values: [zone-a, zone-b]}]";

fn spread(key: &str, more: &str) -> String {
    rule("spread", key, "web", &format!("maxSkew: 1, {more}"))
}

/// A full node in zone-b, on which one pod of `app` runs.
fn beside(app: &str, fragment: &str) -> Cluster {
    Cluster::with_pool("").node("n1", "main/m2/zone-b", "").running(app, "n1", "1900m", fragment)
}

#[track_caller]
fn broken_rule(outcome: &Outcome) -> TopologyRule {
    match outcome.rejection() {
        Rejection::TopologyUnsatisfiable { rule, .. } => *rule,
        other => panic!("{other:?} is no matter of topology"),
    }
}

#[test]
fn spread_reaches_zones_that_have_no_node_yet() {
    let cluster = Cluster::with_pool("").node("n1", "main/m16/zone-a", "");
    let outcome = cluster.app("web", 6, "100m", &spread("$zone", "")).plan();
    assert_eq!([outcome.existing(), outcome.zones()], ["n1:2", "zone-b:2 zone-c:2"]);
}

#[test]
fn spread_counts_the_pods_that_run() {
    assert_eq!(beside("web", "").app("web", 2, "100m", &spread("$zone", "")).plan().zones(), "zone-a:1 zone-c:1");
}

#[test]
fn spread_over_hosts_assumes_an_empty_one() {
    let outcome = Cluster::with_pool("").app("web", 6, "100m", &rule("spread", "$host", "web", "maxSkew: 2")).plan();
    assert_eq!(outcome.types(), "m2 m2 m2");
}

#[test]
fn with_too_few_domains_each_takes_only_the_skew() {
    let outcome = Cluster::with_pool(TWO_ZONES).app("web", 5, "100m", &spread("$zone", "minDomains: 3")).plan();
    assert_eq!([outcome.zones(), outcome.waiting()], ["zone-a:1 zone-b:1", "web:3"]);
    assert_eq!(broken_rule(&outcome), TopologyRule::MinDomains { wanted: 3, found: 2 });
}

#[test]
fn match_label_keys_leave_other_revisions_out() {
    let waiting = |more: &str| {
        let fragment = format!("labels: {{rev: new}}, {}", spread("$zone", &format!("minDomains: 4, {more}")));
        beside("web", "labels: {rev: old}").app("web", 3, "100m", &fragment).plan().waiting()
    };
    assert_eq!(waiting(""), "web:1");
    assert_eq!(waiting("matchLabelKeys: [rev]"), "");
}

#[test]
fn domains_that_the_pod_cannot_select_count_only_if_it_says_so() {
    let pinned = |policy: &str| {
        let fragment = format!("nodeSelector: {{$zone: zone-a}}, {}", spread("$zone", policy));
        beside("db", "").app("web", 3, "100m", &fragment).plan()
    };
    assert_eq!(pinned("").zones(), "zone-a:3");
    let ignoring = pinned("nodeAffinityPolicy: Ignore");
    assert_eq!((ignoring.waiting().as_str(), broken_rule(&ignoring)), ("web:2", TopologyRule::Spread { max_skew: 1 }));
}

#[test]
fn tainted_domains_count_unless_the_pod_honours_taints() {
    let waiting = |policy: &str| {
        let cluster = Cluster::with_pool(TWO_ZONES).node("n1", "/m2/zone-c", TAINTED);
        cluster.app("web", 4, "100m", &spread("$zone", policy)).plan().waiting()
    };
    assert_eq!(waiting(""), "web:2");
    assert_eq!(waiting("nodeTaintsPolicy: Honor"), "");
}

#[test]
fn spread_works_over_a_custom_key_across_pools() {
    let cluster = Cluster::with_pool("requirements: [{key: rack, operator: In, values: [r1, r2]}]");
    let outcome = cluster.pool("other", "labels: {rack: r3}").app("web", 6, "100m", &spread("rack", "")).plan();
    assert_eq!(outcome.pods_by(|node| node.labels["rack"].as_str()), "r1:2 r2:2 r3:2");
}

#[test]
fn a_pool_without_the_key_cannot_take_part() {
    let outcome = Cluster::with_pool("").app("web", 1, "100m", &spread("rack", "")).plan();
    assert_eq!(broken_rule(&outcome), TopologyRule::KeyMissing);
}

#[test]
fn a_soft_spread_is_followed_where_it_can_be_and_blocks_nobody() {
    let soft = spread("$zone", "whenUnsatisfiable: ScheduleAnyway");
    assert_eq!(Cluster::with_pool("").app("web", 3, "100m", &soft).plan().zones(), "zone-a:1 zone-b:1 zone-c:1");
    let lopsided = Cluster::with_pool(TWO_ZONES).node("n1", "/m2/zone-c", TAINTED);
    assert_eq!(lopsided.app("web", 6, "100m", &soft).plan().pools(), "main:6");
}

/// Six apps on nodes of one type, each spread over zones by itself.
fn six_spread_apps(type_name: &str, replicas: usize, cpu: &str) -> Outcome {
    let add =
        |cluster: Cluster, app: &str| cluster.app(app, replicas, cpu, &rule("spread", "$zone", app, "maxSkew: 1"));
    ["a", "b", "c", "d", "e", "f"].into_iter().fold(Cluster::with_pool(&only(type_name)), add).plan()
}

#[test]
fn lone_replicas_that_spread_pins_to_a_zone_are_evened_out() {
    assert_eq!(six_spread_apps("m2", 1, "1500m").zones(), "zone-a:2 zone-b:2 zone-c:2");
}

#[test]
fn spread_pairs_take_the_zones_that_need_the_fewest_nodes() {
    assert_eq!(six_spread_apps("m4", 2, "900m").types(), "m4 m4 m4");
}

#[test]
fn min_values_that_no_single_domain_meets_reject_the_pod() {
    let pool = "limits: {nodes: 2}, requirements: [{key: $family, operator: In, values: [m, c, r]},
                {key: $type, operator: In, values: [m4, c8, r4], minValues: 2}]";
    let outcome =
        Cluster::with_pool(pool).app("web", 5, "250m", &rule("spread", "$family", "web", "maxSkew: 2")).plan();
    assert_eq!([outcome.waiting(), outcome.reasons()], ["web:5", "main:MinValuesUnmet"]);
}

#[test]
fn affinity_follows_a_running_pod_or_waits_for_one() {
    let near_db = rule("near", "$zone", "db", "");
    assert_eq!(beside("db", "").app("web", 2, "1", &near_db).plan().zones(), "zone-b:2");
    assert_eq!(broken_rule(&beside("cache", "").app("web", 1, "1", &near_db).plan()), TopologyRule::Affinity);
}

#[test]
fn affinity_follows_a_pod_of_the_same_plan_whatever_their_order() {
    for (follower, leader) in [("a", "z"), ("z", "a")] {
        let cluster = Cluster::with_pool("").app(leader, 1, "9", "nodeSelector: {$zone: zone-c}");
        assert_eq!(cluster.app(follower, 1, "10", &rule("near", "$zone", leader, "")).plan().zones(), "zone-c:2");
    }
}

#[test]
fn replicas_that_seek_each_other_start_in_one_domain() {
    let in_a_zone = Cluster::with_pool("").app("web", 3, "9", &rule("near", "$zone", "web", "")).plan();
    assert_eq!(in_a_zone.types(), "m16 m16 m16");
    let on_a_host = Cluster::with_pool("").app("web", 4, "5", &rule("near", "$host", "web", "")).plan();
    assert_eq!([on_a_host.types(), on_a_host.waiting()], ["m16", "web:1"]);
}

#[test]
fn anti_affinity_allows_one_replica_in_each_domain() {
    let hosts = Cluster::with_pool("").app("web", 4, "100m", &rule("apart", "$host", "web", "")).plan();
    assert_eq!(hosts.types(), "m2 m2 m2 m2");
    let zones = Cluster::with_pool("").app("web", 4, "100m", &rule("apart", "$zone", "web", "")).plan();
    assert_eq!([zones.zones(), zones.waiting()], ["zone-a:1 zone-b:1 zone-c:1", "web:1"]);
}

#[test]
fn anti_affinity_works_in_both_directions() {
    let in_zone_b = "nodeSelector: {$zone: zone-b}";
    let shy = format!("{in_zone_b}, {}", rule("apart", "$zone", "db", ""));
    assert_eq!(broken_rule(&beside("db", "").app("web", 1, "1", &shy).plan()), TopologyRule::AntiAffinity);
    let hostile = beside("db", &rule("apart", "$zone", "web", ""));
    assert_eq!(broken_rule(&hostile.app("web", 1, "1", in_zone_b).plan()), TopologyRule::Repelled);
}

#[test]
fn a_term_sees_other_namespaces_only_by_name_or_selector() {
    let zones = |scope: &str| {
        let cluster =
            beside("db", "namespace: data").object("kind: Namespace, metadata: {name: data, labels: {pii: held}}");
        cluster.app("web", 1, "1", &rule("near", "$zone", "db", scope)).plan().zones()
    };
    assert_eq!(zones(""), "");
    assert_eq!(zones("namespaces: [data]"), "zone-b:1");
    assert_eq!(zones("namespaceSelector: {matchLabels: {pii: held}}"), "zone-b:1");
    assert_eq!(zones("namespaceSelector: {matchLabels: {pii: none}}"), "");
}

#[test]
fn preferred_anti_affinity_is_followed_until_the_domains_run_out() {
    let shy = preference("podAntiAffinity", "$zone", "web");
    let outcome = Cluster::with_pool("").app("web", 5, "100m", &shy).plan();
    assert_eq!((outcome.pools().as_str(), outcome.zones().split(' ').count()), ("main:5", 3));
}

#[test]
fn a_spread_with_an_empty_selector_counts_no_pod_and_so_blocks_none() {
    let empty = |key: &str| format!("spread: [{{topologyKey: {key}, maxSkew: 1, labelSelector: {{}}}}]");
    let cluster = || Cluster::with_pool("").node("n1", "main/m16/zone-a", "").running("other", "n1", "1", "");
    for key in ["$zone", "kubernetes.io/hostname"] {
        assert_eq!(cluster().app("web", 4, "100m", &empty(key)).plan().existing(), "n1:4");
    }
}

/// Six replicas that spread over the two zones of their pool, and a job for a tainted pool that has these `zones`.
fn beside_a_tainted_pool(zones: &str, policy: &str) -> Outcome {
    let tainted = format!("{TAINTED}, requirements: [{{key: $zone, operator: In, values: [{zones}]}}]");
    let job = "tolerations: [{operator: Exists}], nodeSelector: {karpenter.sh/nodepool: red}";
    let cluster = Cluster::with_pool(TWO_ZONES).pool("red", &tainted).app("job", 2, "9", job);
    cluster.app("web", 6, "1900m", &spread("$zone", policy)).plan()
}

#[test]
fn a_zone_that_a_tainted_node_of_the_same_plan_adds_is_a_domain() {
    let outcome = beside_a_tainted_pool("zone-c", "");
    assert_eq!([outcome.zones(), outcome.waiting()], ["zone-a:1 zone-b:1 zone-c:2", "web:4"]);
    assert_eq!(broken_rule(&outcome), TopologyRule::Spread { max_skew: 1 });
    assert_eq!(beside_a_tainted_pool("zone-c", "nodeTaintsPolicy: Honor").waiting(), "");
}

#[test]
fn a_tainted_node_that_has_the_choice_adds_no_domain() {
    let outcome = beside_a_tainted_pool("zone-b, zone-c", "");
    assert_eq!([outcome.zones(), outcome.waiting()], ["zone-a:3 zone-b:5", ""]);
    assert!(outcome.plan.nodes.iter().all(|node| !node.zones.contains(&"zone-c".to_owned())), "{outcome}");
}

#[test]
fn a_spread_pod_that_fits_nowhere_keeps_no_other_node_out_of_a_zone() {
    let cluster = Cluster::with_pool("").node("old", "main/m2/zone-a", "").app("web", 1, "3", "");
    let outcome = cluster.app("huge", 1, "900", &rule("spread", "$zone", "huge", "maxSkew: 1")).plan();
    assert_eq!(outcome.plan.nodes[0].zones, ["zone-a", "zone-b", "zone-c"]);
}

#[test]
fn a_spread_that_no_zone_suits_does_not_spoil_that() {
    let tainted = format!("{TAINTED}, requirements: [{{key: $zone, operator: In, values: [zone-a, zone-b, zone-c]}}]");
    let job = "tolerations: [{operator: Exists}], nodeSelector: {karpenter.sh/nodepool: red}";
    let cluster = Cluster::with_pool(TWO_ZONES).pool("red", &tainted).app("job", 3, "9", job);
    let cluster = cluster.app("huge", 1, "900", &rule("spread", "$zone", "huge", "maxSkew: 1"));
    assert_eq!(cluster.app("web", 6, "1900m", &spread("$zone", "")).plan().waiting(), "huge:1");
}
