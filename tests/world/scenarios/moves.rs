//! Moves that are called off, get stuck, or could go round in circles.

use serde_json::json;

use super::{BEGINS, CONSOLIDATES, drifted, in_pool, pod_budget, protected};
use crate::{
    catalog::{PLAIN, VARIED},
    manifests::{deployment, medium_pool, merged, pod, pool},
    script::Script,
};

/// A full pool with one large node, which is worth replacing from second 300.
fn full_pool() -> Script {
    let mut script = Script::new(&PLAIN);
    script.apply(pool("main", &format!("{{limits: {{cpu: 8}}, {CONSOLIDATES}}}")));
    script.apply(deployment("web", 1, "1", "")).apply(deployment("ballast", 1, "6", ""));
    script.at(300).scale("Deployment", "ballast", 0);
    script
}

#[test]
fn the_room_that_a_taint_frees_goes_to_no_pod_while_the_move_can_be_called_off() {
    let mut script = full_pool();
    script.at(290).fault("neverJoin", "seconds: 60");
    script.at(400).apply(deployment("late", 1, "3", ""));
    let outcome = script.settled().clean();
    assert_eq!(outcome.times(&["called off a move", "did not start"]).len(), 1);
    assert_eq!(outcome.0.unplaced_pods, 0);
}

#[test]
fn a_replacement_takes_no_pod_until_the_last_check_so_that_it_can_be_given_up() {
    let mut script = Script::new(&PLAIN);
    let main = medium_pool("main", "limits: {cpu: 4}");
    script.apply(main.clone()).apply(pod_budget("web", 1));
    script.apply(merged(
        deployment("web", 2, "1", ""),
        "spec: {template: {metadata: {annotations: {sim.headroom.sh/starts-in: 10m}}}}",
    ));
    script.at(900).apply(drifted(main));
    // Its budget holds the move at its last check, with the replacement up, and then calls it off.
    script.at(920).scale("Deployment", "web", 3);
    script.at(980).apply(protected(pod("visitor", "100m", "")));

    let waiting = script.until(1000).clean();
    assert_eq!(waiting.get("Node", "n1")["spec"]["unschedulable"], true);
    let outcome = script.until(1400).clean();
    assert_eq!(outcome.times(&["deleting nodeclaim", "move_cancelled"]).len(), 1);
    assert_eq!((outcome.all("Node").len(), outcome.0.evictions), (1, 0));
    assert_eq!(outcome.get("Pod", "visitor")["spec"]["nodeName"], "n0");
}

#[test]
fn successors_go_where_they_were_planned_so_a_move_needs_no_further_launch() {
    for seed in 0..8 {
        let mut script = Script::new(&VARIED);
        script.options.seed = seed;
        let on_demand = pool("main", "disruption: {budgets: [{nodes: 100%}]}");
        script.apply(on_demand).apply(deployment("flexible", 12, "900m", ""));
        script.apply(deployment("pinned", 1, "1500m", "nodeSelector: {karpenter.sh/capacity-type: on-demand}"));
        script.at(300).apply(pool(
            "main",
            "{template: {spec: {requirements: []}}, disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}}",
        ));
        let outcome = script.settled().clean();
        assert!(outcome.times(&["created nodeclaim", "reason=underutilized"]).len() >= 2);
        assert!(outcome.times(&["created nodeclaim", "reason=provisioned"]).iter().all(|second| *second < 300.0));
        assert!(outcome.times(&["pod default/pinned", "is evicted"]).len() <= 1);
    }
}

#[test]
fn a_failed_move_stays_backed_off_through_a_restart() {
    let mut script = full_pool();
    script.options.flags = vec!["--registration-timeout=2m".into(), "--shortage-backoff=1s".into()];
    script.at(290).fault("neverJoin", "seconds: 3000");
    let undisturbed = script.until(1500).clean();
    let (failures, begins) = (undisturbed.times(&["called off a move"]), undisturbed.times(&[BEGINS]));
    assert!(begins[2] - failures[1] >= 120.0, "{failures:?} {begins:?}");

    script.at(failures[1] + 5.0).fault("handover", "");
    assert!(script.until(1500).clean().times(&[BEGINS])[2] - failures[1] >= 120.0);
}

#[test]
fn a_move_goes_on_under_a_new_leader_whenever_the_old_one_dies() {
    for calls in 0..24 {
        let mut script = full_pool();
        script.at(310).fault("kill", &format!("afterCalls: {calls}"));
        let outcome = script.at(700).settled().clean();
        assert_eq!(outcome.times(&["the controller is killed"]).len(), 1);
        assert_eq!((outcome.0.hourly_cost, outcome.0.evictions), (0.1, 1), "killed after {calls} calls");
    }
}

#[test]
fn a_replacement_that_never_joins_holds_up_no_other_pool() {
    let mut script = Script::new(&PLAIN);
    for (name, shrinks) in [("broken", 300), ("sound", 400)] {
        script.at(0).apply(pool(name, CONSOLIDATES)).apply(deployment(name, 1, "1", &in_pool(name)));
        script.apply(deployment(&format!("{name}-ballast"), 1, "6", &in_pool(name)));
        script.at(shrinks).scale("Deployment", &format!("{name}-ballast"), 0);
    }
    script.at(290).fault("neverJoin", "seconds: 3000, nodePool: broken");
    let outcome = script.until(520).clean();
    assert_eq!(outcome.times(&[BEGINS, "nodepool=broken"]).len(), 1);
    assert_eq!(outcome.times(&["deleting nodeclaim", "nodepool=sound", "underutilized"]).len(), 1);
}

#[test]
fn a_pod_budget_calls_off_only_the_drift_of_its_own_pods_nodes() {
    let mut script = Script::new(&PLAIN);
    for name in ["a", "b"] {
        let own = medium_pool(name, "disruption: {budgets: [{nodes: 100%}]}");
        script.at(0).apply(own.clone()).apply(deployment(name, 1, "3", &in_pool(name)));
        script.at(300).apply(drifted(own));
    }
    script.at(0).apply(deployment("guarded", 1, "3", &in_pool("a"))).apply(pod_budget("guarded", 1));
    script.at(325).apply(pod_budget("guarded", 0));
    let outcome = script.until(500).clean();
    assert_eq!(outcome.times(&["called off a move", "default/guarded"]).len(), 1);
    assert_eq!(
        ["pod default/a-", "pod default/b-", "pod default/guarded"]
            .map(|pod| outcome.times(&[pod, "is evicted"]).len()),
        [1, 1, 0]
    );
}

#[test]
fn marks_that_an_older_release_left_are_taken_off() {
    let mut script = Script::new(&PLAIN);
    script.apply(pool("main", "")).apply(deployment("web", 1, "1", ""));
    let node = script.until(200).clean().get("Node", "n0").clone();
    let taints = json!([{ "key": "karpenter.sh/disrupted", "effect": "NoSchedule" }]);
    script.at(200).apply(merged(node, &json!({ "spec": { "taints": taints } }).to_string()));
    let outcome = script.settled().clean();
    assert_eq!((outcome.times(&["keeping node"]).len(), outcome.0.launches), (1, 1));
}

#[test]
fn no_move_gives_a_running_pods_place_to_one_that_a_limit_blocks_unless_it_can_take_it_back() {
    for (class, moves) in [("", 0), ("priorityClassName: low", 1)] {
        let mut script = Script::new(&PLAIN);
        let main = medium_pool("main", "limits: {cpu: 4}");
        script.apply(json!({ "kind": "PriorityClass", "metadata": { "name": "low" }, "value": -1 }));
        script.apply(main.clone()).apply(deployment("web", 1, "3", ""));
        script.at(200).apply(deployment("blocked", 1, "3", class)).at(300).apply(drifted(main));
        let outcome = script.settled().clean();
        assert_eq!(outcome.times(&[BEGINS]).len(), moves);
        let is_running = |pod: &&&serde_json::Value| pod["status"]["phase"] == "Running";
        assert_eq!(outcome.all("Pod").iter().find(is_running).unwrap()["metadata"]["labels"]["app"], "web");
    }
}
