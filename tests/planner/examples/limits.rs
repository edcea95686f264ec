//! A pool's limits hold, are blamed fairly, and warn first.

use std::sync::Arc;

use headroom::{
    model::{Cause, Leaving, Removal, keys},
    scheduling::LimitState,
    units::Quantity,
};

use super::{EVERY_FAMILY, ONE_A_NODE, SPOT_OR_ON_DEMAND, TAINTED};
use crate::{
    cluster::{Cluster, DELETED, NOT_READY},
    outcome::Outcome,
};

/// A pool with one m8, which a pod of `db` fills.
fn with_full_node(pool: &str) -> Cluster {
    Cluster::with_pool(pool).node("n1", "main/m8/zone-a", "").running("db", "n1", "7900m", "")
}

#[test]
fn a_blocked_pod_gets_the_numbers_and_the_pool_gets_the_fix() {
    let outcome = with_full_node("limits: {cpu: 10}").app("web", 3, "3", ONE_A_NODE).plan();
    assert_eq!(outcome.breaches(), ["NodePool/main cpu 8+4>10"]);
    let report = outcome.report("main");
    assert_eq!((report.state(), report.blocked_pods), (LimitState::PodsBlocked, 3));
    assert_eq!(report.raise_to.get(keys::CPU), Quantity::whole(20));
    assert_eq!((report.extra_cost.dollars() * 100.0).round() as i64, 60);
}

#[test]
fn a_pool_that_blocks_a_large_pod_still_launches_for_a_small_one() {
    let outcome = with_full_node("limits: {cpu: 10}").app("large", 1, "6", "").app("small", 1, "1", "").plan();
    assert_eq!([outcome.candidates(), outcome.waiting()], ["m2", "large:1"]);
    assert_eq!(outcome.breaches(), ["NodePool/main cpu 10+8>10"]);
}

#[test]
fn one_pass_uses_the_limit_up_with_as_many_pods_as_it_holds() {
    // Each node loses one pod to its own reserve, so m16 + m4 hold the most: 15 + 3.
    let outcome = Cluster::with_pool("limits: {cpu: 20}").app("web", 25, "1", "").plan();
    assert_eq!([outcome.types(), outcome.waiting()], ["m16 m4", "web:7"]);
}

#[test]
fn any_resource_may_be_the_one_that_binds() {
    let breaches = |limits: &str| Cluster::with_pool(limits).app("web", 3, "1", ONE_A_NODE).plan().breaches();
    assert_eq!(breaches("limits: {cpu: 99, memory: 20Gi}"), ["NodePool/main memory 16+8>20"]);
    assert_eq!(breaches("limits: {nodes: 2}"), ["NodePool/main nodes 2+1>2"]);
    assert_eq!(breaches("limits: {pods: 45}"), ["NodePool/main pods 30+30>45"]);
    assert_eq!(breaches("limits: {cpu: 1500m}"), ["NodePool/main cpu 0+2>1.5"]);
}

#[test]
fn limits_that_bind_together_are_named_together() {
    let outcome = with_full_node("limits: {cpu: 9, memory: 33Gi, nodes: 5}").app("web", 1, "1", "").plan();
    assert_eq!(outcome.breaches(), ["NodePool/main cpu 8+2>9", "NodePool/main memory 32+8>33"]);
}

#[test]
fn a_gpu_limit_trims_the_candidates_and_leaves_other_pods_alone() {
    let cluster = Cluster::with_pool(&format!("{EVERY_FAMILY}, limits: {{$gpu: 2}}"));
    let outcome = cluster.clone().app("train", 3, "1", "limits: {$gpu: 1}").plan();
    assert_eq!([outcome.types(), outcome.candidates(), outcome.waiting()], ["g4 g4", "g4", "train:1"]);
    assert_eq!(cluster.app("web", 5, "1", ONE_A_NODE).plan().pools(), "main:5");
}

#[test]
fn under_a_limit_a_claim_keeps_candidates_up_to_twice_its_size() {
    let cluster = Cluster::with_pool(&format!("{SPOT_OR_ON_DEMAND}, limits: {{cpu: 100}}"));
    assert_eq!(cluster.app("web", 1, "3", "").plan().candidates(), "m4 m8");
}

#[test]
fn no_pod_is_held_back_for_a_candidate_that_might_be_picked() {
    let outcome = Cluster::with_pool("limits: {cpu: 8}").app("web", 4, "1", ONE_A_NODE).plan();
    assert_eq!([outcome.pools(), outcome.candidates()], ["main:4", "m2"]);
}

#[test]
fn the_last_room_goes_to_the_higher_priority() {
    let cluster =
        Cluster::with_pool("limits: {nodes: 1}").object("kind: PriorityClass, metadata: {name: top}, value: 9");
    let urgent = format!("priorityClassName: top, {ONE_A_NODE}");
    assert_eq!(cluster.app("bulk", 1, "3", ONE_A_NODE).app("urgent", 1, "1", &urgent).plan().waiting(), "bulk:1");
}

#[test]
fn pods_with_few_options_are_served_first() {
    let cluster = Cluster::with_pool("weight: 5, labels: {tier: gold}, limits: {cpu: 4}").pool("other", "");
    let outcome = cluster.app("easy", 1, "3500m", "").app("picky", 1, "3", "nodeSelector: {tier: gold}").plan();
    assert_eq!([outcome.pools(), outcome.waiting()], ["main:1 other:1", ""]);
}

#[test]
fn the_heavier_pool_is_used_up_and_a_spill_blocks_nobody() {
    let outcome = Cluster::with_pool("weight: 5, limits: {cpu: 8}").pool("other", "").app("web", 10, "1", "").plan();
    assert_eq!(outcome.pools(), "main:7 other:3");
    assert!(!outcome.report("main").state().is_exceeded());
    let spills = outcome.plan.nodes.iter().flat_map(|node| &node.spills);
    assert_eq!(spills.map(|(pool, _)| pool.as_str()).collect::<Vec<_>>(), ["main"; 3]);
}

#[test]
fn every_full_pool_that_would_take_the_pods_reports_them_and_no_other() {
    let cluster = with_full_node("limits: {cpu: 8}").pool("twin", "limits: {nodes: 0}");
    let outcome = cluster.pool("red", &format!("{TAINTED}, limits: {{cpu: 0}}")).app("web", 2, "1", "").plan();
    assert_eq!(["main", "twin", "red"].map(|pool| outcome.report(pool).blocked_pods), [2, 2, 0]);
}

#[test]
fn a_full_pool_is_not_blamed_for_a_pod_that_it_would_never_take() {
    let outcome = with_full_node("limits: {cpu: 8}").app("web", 1, "1", "nodeSelector: {tier: gold}").plan();
    assert_eq!(outcome.reasons(), "main:RequirementsConflict");
    assert!(!outcome.report("main").state().is_exceeded());
}

#[test]
fn nodes_count_whatever_their_health_but_only_for_their_pool() {
    let waiting = |place: &str| {
        Cluster::with_pool("limits: {cpu: 8}").node("n1", place, NOT_READY).app("web", 1, "1", "").plan().waiting()
    };
    assert_eq!(waiting("main/m8/zone-a"), "web:1");
    assert_eq!(waiting("/m8/zone-a"), "");
}

#[test]
fn with_nothing_pending_the_state_follows_the_room_that_is_left() {
    let state = |limits: &str| with_full_node(limits).plan().report("main").state();
    assert_eq!(state("limits: {cpu: 6}"), LimitState::OverLimit);
    assert_eq!(state("limits: {cpu: 8}"), LimitState::NoRoomToGrow);
    assert_eq!(state("limits: {cpu: 15}"), LimitState::NoRoomToGrow);
    assert_eq!(state("limits: {cpu: 16}"), LimitState::WithinLimits);
    assert_eq!(state(""), LimitState::WithinLimits);
}

#[test]
fn only_workloads_whose_next_replica_has_nowhere_to_go_are_at_risk() {
    let cluster = with_full_node("limits: {cpu: 12}").node("n2", "main/m4/zone-a", "").running("web", "n2", "1", "");
    let outcome = cluster.plan();
    let at_risk: Vec<_> = outcome.report("main").at_risk.iter().map(|(_, workload)| workload.name.as_str()).collect();
    assert_eq!(at_risk, ["db"]);
    assert_eq!(cluster.pool("other", "").plan().report("main").state(), LimitState::WithinLimits);
}

#[test]
fn a_pod_that_only_an_unlaunched_claim_holds_back_is_deferred() {
    let cluster = Cluster::with_pool("limits: {cpu: 6}").claim("c1", "main/m2/zone-a", &["m2", "m4"]);
    let outcome = cluster.clone().app("web", 1, "3", "").plan();
    assert_eq!((outcome.plan.deferred.len(), outcome.report("main").blocked_pods), (1, 0));
    assert_eq!(cluster.app("web", 1, "6", "").plan().breaches(), ["NodePool/main cpu 2+8>6"]);
}

/// A pool at its limit whose three nodes are all leaving, each with a pod that needs a node of its own.
fn rolling(budget: &str, state: &str) -> Cluster {
    let disruption = format!("disruption: {{consolidateAfter: 0s, budgets: [{{nodes: '{budget}'}}]}}");
    ["n1", "n2", "n3"]
        .into_iter()
        .fold(Cluster::with_pool(&format!("limits: {{cpu: 6}}, {disruption}")), |cluster, node| {
            cluster.node(node, "main/m2/zone-a", state).running("web", node, "1", ONE_A_NODE)
        })
}

#[test]
fn a_full_pool_rolls_as_fast_as_its_budget_and_at_least_one_at_a_time() {
    for (budget, replaced) in [("0", 1), ("2", 2), ("50%", 2), ("100%", 3)] {
        assert_eq!(rolling(budget, DELETED).plan().plan.nodes.len(), replaced, "{budget}");
    }
    let tainted = rolling("1", "taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]");
    assert_eq!(tainted.app("web", 3, "1", ONE_A_NODE).plan().types(), "m2");
}

#[test]
fn interrupted_nodes_stop_counting_whatever_the_budget() {
    let mut snapshot = rolling("1", DELETED).snapshot();
    let removal = Removal { cause: Cause::Interrupted, detail: String::new() };
    let leaving = Leaving::Deleted { since: snapshot.now, removal };
    for machine in &mut snapshot.machines {
        Arc::make_mut(&mut machine.facts).leaving = Some(leaving.clone());
    }
    assert_eq!(Outcome::checked(snapshot).types(), "m2 m2 m2");
}

#[test]
fn a_node_whose_replacement_is_coming_keeps_the_allowance_ahead_of_an_older_deleted_one() {
    let cores_counted = |replaces: &str| {
        let mut cluster =
            Cluster::with_pool("limits: {cpu: 10}, disruption: {consolidateAfter: 0s, budgets: [{nodes: '1'}]}")
                .node("n1", "main/m2/zone-a", DELETED)
                .node("n2", "main/m8/zone-a", "taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]")
                .claim("c2", "main/m8/zone-a", &["m8"]);
        cluster.objects.last_mut().unwrap()["status"]["providerID"] = "test:///n2".into();
        cluster = cluster.claim("c3", "main/m4/zone-a", &["m4"]);
        cluster.objects.last_mut().unwrap()["metadata"]["annotations"][keys::REPLACES] = replaces.into();
        cluster.plan().report("main").usage.get(keys::CPU)
    };
    assert_eq!(cores_counted("c2"), Quantity::whole(2 + 4));
    assert_eq!(cores_counted(""), Quantity::whole(8 + 4));
}

#[test]
fn a_type_that_no_node_has_measured_is_admitted_at_its_nominal_memory() {
    let launched = |limits: &str, nominal_gib: Option<i64>| {
        let mut cluster = Cluster::with_pool(limits).app("web", 2, "1", ONE_A_NODE);
        cluster.catalog.unmeasured.extend(nominal_gib.map(|gib| ("m2".to_owned(), Quantity::whole(gib << 30))));
        cluster.plan().types()
    };
    assert_eq!(launched("limits: {memory: 17Gi}", None), "m2 m2");
    assert_eq!(launched("limits: {memory: 18Gi}", Some(9)), "m2 m2");
    assert_eq!(launched("limits: {memory: 17Gi}", Some(10)).split_whitespace().count(), 1);
}
