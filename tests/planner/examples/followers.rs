//! A pod that others must or would like to join is placed with them in mind.

use super::{SPOT_OR_ON_DEMAND, only, preference, rule};
use crate::cluster::Cluster;

fn near(key: &str, app: &str) -> String {
    rule("near", key, app, "")
}

#[test]
fn a_group_starts_only_on_a_host_with_room_for_all_of_it() {
    let cluster = Cluster::with_pool(&only("m4")).app("a", 2, "1", &near("$host", "a"));
    let outcome = cluster.app("b", 3, "1", &near("$host", "b")).plan();
    assert_eq!([outcome.types(), outcome.waiting()], ["m4 m4", ""]);
}

#[test]
fn a_group_passes_over_a_heavier_pool_whose_hosts_are_too_small() {
    let cluster = Cluster::with_pool(&format!("weight: 5, {}", only("m2"))).pool("large", "");
    assert_eq!(cluster.app("web", 4, "1", &near("$host", "web")).plan().pools(), "large:4");
}

#[test]
fn a_group_passes_over_a_zone_whose_limit_would_cut_it_short() {
    let cluster = Cluster::with_pool(&only("m2")).cap("zone", "labels: {$zone: zone-a}, limits: {nodes: 1}");
    assert_eq!(cluster.app("web", 3, "1500m", &near("$zone", "web")).plan().pools(), "main:3");
}

#[test]
fn unrelated_groups_are_priced_apart() {
    let pool = Cluster::with_pool(&only("m2, m16"));
    let cluster = ["a", "b", "c"].into_iter().fold(pool, |all, app| all.app(app, 2, "900m", &near("$host", app)));
    assert_eq!(cluster.plan().types(), "m2 m2 m2");
}

#[test]
fn leaders_leave_room_on_their_hosts_for_their_followers() {
    // The three leaders alone would fill one m4.
    let pairs = [("db0", "web0"), ("db1", "web1"), ("db2", "web2")];
    let cluster = pairs.into_iter().fold(Cluster::with_pool(&only("m4")), |cluster, (leader, follower)| {
        cluster.app(leader, 1, "1200m", "").app(follower, 1, "1", &near("$host", leader))
    });
    let outcome = cluster.plan();
    assert_eq!([outcome.types(), outcome.waiting()], ["m4 m4 m4", ""]);
}

#[test]
fn a_leader_goes_where_its_follower_may_go() {
    let followed = |selector: &str, key: &str| {
        let follower = format!("nodeSelector: {{{selector}}}, {}", near(key, "db"));
        Cluster::with_pool(SPOT_OR_ON_DEMAND).app("db", 1, "1", "").app("web", 1, "1", &follower).plan()
    };
    assert_eq!(followed("$bought: on-demand", "$host").pods_by(|node| node.capacity_type.as_str()), "on-demand:2");
    assert_eq!(followed("$zone: zone-b", "$zone").zones(), "zone-b:2");
}

#[test]
fn a_follower_keeps_its_priority_while_it_waits_for_its_leader() {
    let cluster = Cluster::with_pool(&format!("{}, limits: {{nodes: 2}}", only("m2")))
        .app("web", 1, "1500m", &format!("priority: 9, {}", near("$zone", "db")))
        .app("db", 1, "1500m", "priority: 5");
    assert_eq!(cluster.app("bulk", 3, "1500m", "").plan().waiting(), "bulk:3");
}

#[test]
fn a_limit_that_keeps_the_host_of_a_leader_small_is_blamed() {
    let cluster = Cluster::with_pool("limits: {cpu: 2}").app("db", 1, "1", "");
    let outcome = cluster.app("web", 1, "1", &near("$host", "db")).plan();
    assert_eq!(outcome.waiting(), "web:1");
    assert_eq!(outcome.breaches(), ["NodePool/main cpu 2+2>2"]);
}

#[test]
fn a_limit_that_blocks_a_leader_counts_its_followers_in_another_pool() {
    let follower = format!("nodeSelector: {{team: blue}}, {}", near("$zone", "db"));
    let outcome = Cluster::with_pool("labels: {team: blue}")
        .pool("full", "labels: {team: red}, limits: {cpu: 0}")
        .app("db", 1, "1", "nodeSelector: {team: red}")
        .app("web", 2, "1", &follower)
        .plan();
    assert_eq!(["full", "main"].map(|pool| outcome.report(pool).blocked_pods), [3, 2]);
}

#[test]
fn a_pod_is_placed_after_and_beside_a_smaller_one_that_it_prefers() {
    let cluster = Cluster::with_pool(&only("m2")).app("app", 1, "1600m", &preference("podAffinity", "$zone", "db"));
    let outcome = cluster.app("db", 1, "1500m", "").plan();
    let zones: Vec<_> = outcome.plan.nodes.iter().map(|node| node.zone.as_str()).collect();
    assert!(matches!(zones[..], [one, other] if one == other), "{outcome}");
}
