//! Under a limit, placing pods comes before weight, spot and preferences, which give way no further than they must.

use super::{TAINTED, only, preference, rule};
use crate::cluster::Cluster;

#[test]
fn weight_and_spot_give_way_when_their_small_nodes_would_use_up_a_shared_limit() {
    let heavy = format!("weight: 5, {}", only("m2"));
    let spot = "requirements: [{key: $type, operator: In, values: [m2]}, {key: $bought, operator: In, values: [spot]}]";
    for (favoured, limits) in [(heavy.as_str(), "limits: {nodes: 2}"), (spot, "limits: {nodes: 1}")] {
        let cluster = Cluster::with_pool(favoured).pool("large", &only("m16")).cap("all", limits);
        assert_eq!(cluster.app("web", 10, "1500m", "").plan().waiting(), "", "{favoured}");
    }
}

#[test]
fn pods_with_another_pool_leave_a_limited_one_to_pods_that_have_no_other() {
    let limited = format!("weight: 5, limits: {{cpu: 4}}, {}", only("m2"));
    let picky = "nodeSelector: {karpenter.sh/nodepool: main}";
    let cluster = Cluster::with_pool(&limited).pool("other", &only("m2")).app("picky", 2, "1500m", picky);
    for flexible in ["nodeSelector: {$zone: zone-a}", "priority: 100"] {
        let outcome = cluster.clone().app("flexible", 2, "1500m", flexible).plan();
        assert_eq!([outcome.pools(), outcome.waiting()], ["main:2 other:2", ""], "{flexible}");
    }
}

#[test]
fn the_limit_of_one_pool_drops_no_preference_in_another() {
    let shy = |app: &str| preference("podAntiAffinity", "$host", app);
    let in_red = "nodeSelector: {karpenter.sh/nodepool: red}, tolerations: [{operator: Exists}]";
    let cluster = Cluster::with_pool("").pool("red", &format!("{TAINTED}, limits: {{cpu: 8}}"));
    let cluster = cluster.app("batch", 9, "1", &format!("{in_red}, {}", shy("batch")));
    let outcome = cluster.app("web", 4, "100m", &shy("web")).plan();
    assert_eq!([outcome.types(), outcome.waiting()], ["m2 m2 m2 m2 m8", "batch:2"]);
}

#[test]
fn a_soft_spread_that_a_closed_zone_defeats_still_evens_the_open_ones() {
    let cluster = Cluster::with_pool("").cap("zone", "labels: {$zone: zone-a}, limits: {nodes: 0}");
    let soft = rule("spread", "$zone", "web", "maxSkew: 1, whenUnsatisfiable: ScheduleAnyway");
    assert_eq!(cluster.app("web", 6, "500m", &soft).plan().zones(), "zone-b:3 zone-c:3");
}
