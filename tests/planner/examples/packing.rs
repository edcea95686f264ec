//! Cases whose cheapest plan is known.

use headroom::cloud::ec2::{ShapeSettings, builtin_catalog};

use super::EVERY_FAMILY;
use crate::cluster::Cluster;

#[test]
fn two_smaller_nodes_beat_one_that_is_half_empty() {
    // 9 cores need 10 of capacity at 5 cents each; an m16 would cost 80.
    assert_eq!(Cluster::with_pool("").app("web", 18, "500m", "").plan().types(), "m2 m8");
}

#[test]
fn at_the_same_price_fewer_nodes_win() {
    assert_eq!(Cluster::with_pool("").app("web", 8, "1900m", "").plan().types(), "m16");
}

#[test]
fn one_large_node_pays_for_the_daemons_once_across_pools_of_equal_weight() {
    let sized = |operator: &str| format!("requirements: [{{key: $cores, operator: {operator}, values: ['5']}}]");
    let cluster = Cluster::empty().pool("a-small", &sized("Lt")).pool("b-large", &sized("Gt"));
    assert_eq!(cluster.daemon("agent", "900m", "").app("web", 7, "1", "").plan().types(), "m8");
}

#[test]
fn each_shape_gets_the_family_that_suits_it() {
    let cluster = Cluster::with_pool("requirements: [{key: $family, operator: In, values: [m, c, r]}]");
    assert_eq!(cluster.clone().app("crunch", 4, "3900m", "").plan().types(), "c8 c8");
    assert_eq!(cluster.app("cache", 4, "100m", "requests: {memory: 15Gi}").plan().types(), "r4 r4");
}

#[test]
fn opposite_shapes_share_nodes() {
    // Together they need all but a sliver of 32 cores and 128 GiB, which only family m sells for 160 cents.
    let cluster = Cluster::with_pool("requirements: [{key: $family, operator: In, values: [m, c, r]}]");
    let cluster = cluster.app("crunch", 4, "7", "requests: {memory: 1Gi}");
    assert_eq!(cluster.app("cache", 4, "900m", "requests: {memory: 30Gi}").plan().cents(), 160);
}

#[test]
fn a_mix_that_first_fit_wastes_is_packed_exactly() {
    // Largest first pairs the pods of 3.4 cores and needs a third node. Each m8 holds 3.4 + 2.4 + 2.1 exactly.
    let cluster = Cluster::with_pool("requirements: [{key: $type, operator: In, values: [m8]}]");
    let outcome = cluster.app("a", 2, "3400m", "").app("b", 2, "2400m", "").app("c", 2, "2100m", "").plan();
    assert_eq!(outcome.types(), "m8 m8");
}

#[test]
fn plain_pods_ride_along_on_gpu_nodes() {
    // Five GPUs cost at least a g16 and a g4, which have 13 whole cores to spare.
    let cluster = Cluster::with_pool(EVERY_FAMILY).app("train", 5, "1", "limits: {$gpu: 1}");
    assert_eq!(cluster.app("web", 13, "1", "").plan().types(), "g16 g4");
}

#[test]
fn pods_that_must_be_apart_share_their_nodes_with_others() {
    let apart = "apart: [{topologyKey: $host, labelSelector: {matchLabels: {app: db}}}]";
    let outcome = Cluster::with_pool("").app("db", 3, "900m", apart).app("web", 6, "500m", "").plan();
    assert_eq!(outcome.types(), "m2 m2 m2");
}

#[test]
fn a_spread_buys_the_smallest_node_that_each_zone_needs() {
    let spread = "spread: [{topologyKey: $zone, maxSkew: 1, labelSelector: {}}]";
    assert_eq!(Cluster::with_pool("").app("web", 7, "900m", spread).plan().cents(), 40);
}

#[test]
fn a_spot_claim_lists_at_least_15_types_and_no_claim_more_than_60() {
    let catalog = builtin_catalog(None, &[], &ShapeSettings::default());
    let fewest_types = |families: &str, bought: &str, replicas: usize| {
        let pool =
            format!("requirements: [{{key: $family, {families}}}, {{key: $bought, operator: In, values: [{bought}]}}]");
        let cluster = Cluster { catalog: catalog.clone(), ..Cluster::with_pool(&pool) };
        let outcome = cluster.app("web", replicas, "3", "").plan();
        outcome.plan.nodes.iter().map(|node| node.candidates.len()).min().unwrap()
    };
    // On demand, these pods get nodes so large that few types would do.
    let three_families = "operator: In, values: [c5, m5, r5]";
    assert!(fewest_types(three_families, "on-demand", 40) < 15);
    assert!(fewest_types(three_families, "spot", 40) >= 15);
    assert_eq!(["spot", "on-demand"].map(|bought| fewest_types("operator: Exists", bought, 1)), [60, 60]);
}

/// Each large pod leaves exactly the room of one small pod on the type that is cheapest for both.
#[test]
fn many_kinds_of_pod_are_packed_nearly_as_well_as_few() {
    let mut cluster = Cluster::with_pool(&super::only("m8"));
    for number in 0..60 {
        let small = 1_500 + 30 * number;
        cluster = cluster.app(&format!("small{number}"), 20, &format!("{small}m"), "");
        cluster = cluster.app(&format!("large{number}"), 20, &format!("{}m", 7_900 - small), "");
    }
    assert!((1_200..=1_224).contains(&cluster.plan().plan.nodes.len()));
}
