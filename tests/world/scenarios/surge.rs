//! Single replicas come through every move with a ready pod.

use serde_json::{Value, json};

use super::{CONSOLIDATES, EVICTED, annotated, broken, drifted, halt, pod_budget};
use crate::{
    catalog::PLAIN,
    manifests::{deployment, merged, policy, pool},
    script::{Outcome, Script},
};

const RELEASES: &str = "starting a successor";

fn web() -> Value {
    annotated(deployment("web", 1, "1", ""), "sim.headroom.sh/starts-in: 30s")
}

/// One pod under a budget that never allows an eviction, in a pool with no room for a second node.
fn single(spec: &str) -> (Script, Value) {
    let (mut script, main) = (Script::new(&PLAIN), pool("main", &format!("limits: {{nodes: 1}}\n---\n{spec}")));
    script.apply(policy("careful", "surge: WhenNeeded")).apply(main.clone()).apply(web()).apply(pod_budget("web", 0));
    (script, main)
}

#[track_caller]
fn only_pod(outcome: &Outcome) -> &Value {
    let pods = outcome.all("Pod");
    assert!(pods.len() == 1 && pods[0]["metadata"]["ownerReferences"].is_array(), "{pods:?}");
    assert_eq!((outcome.0.outage_seconds, outcome.all("Node").len()), (0, 1));
    pods[0]
}

#[test]
fn a_single_replica_stays_ready_through_consolidation_drift_and_expiry() {
    let (mut script, main) = single(&format!("{{{CONSOLIDATES}, template: {{spec: {{expireAfter: 2h}}}}}}"));
    script
        .apply(deployment("ballast", 1, "6", ""))
        .at(300)
        .delete("Deployment", "ballast")
        .at(900)
        .apply(drifted(main));
    let outcome = script.until(9000).clean();
    let causes =
        ["underutilized", "drifted", "expired"].map(|cause| outcome.times(&["deleting nodeclaim", cause]).len());
    assert_eq!((causes, outcome.times(&[RELEASES]).len()), ([1, 1, 1], 3));
    only_pod(&outcome);
}

#[test]
fn a_kill_at_any_point_leaves_no_orphan() {
    for calls in 0..40 {
        let (mut script, main) = single("");
        script.at(300).apply(drifted(main)).fault("kill", &format!("afterCalls: {calls}"));
        let outcome = script.at(900).settled().clean();
        assert_ne!(only_pod(&outcome)["spec"]["nodeName"], "n0", "killed after {calls} calls");
    }
}

#[test]
fn a_successor_that_does_not_become_ready_is_undone_and_the_node_stays() {
    for calls in [None, Some(0), Some(1), Some(2), Some(3), Some(4)] {
        let (mut script, main) = single("");
        script.apply(policy("waves", "rollout: {}"));
        let original = only_pod(&script.until(200))["metadata"]["uid"].clone();
        script.at(300).apply(broken(main));
        if let Some(calls) = calls {
            script.at(900).fault("kill", &format!("afterCalls: {calls}"));
        }
        let outcome = script.at(1500).settled().clean();
        assert_eq!(only_pod(&outcome)["metadata"]["uid"], original);
        assert!(halt(&outcome).unwrap().contains("Deployment default/web"));
    }
}

#[test]
fn a_rollout_a_deletion_or_a_pause_in_the_middle_leaves_no_orphan() {
    let (mut script, main) = single("");
    script.at(300).apply(drifted(main));
    let released = script.until(600).clean().times(&[RELEASES])[0];
    for delay in [0.01, 1.0, 15.0, 31.0, 32.0, 33.0] {
        let interfere =
            |act: fn(&mut Script) -> &mut Script| act(script.clone().at(released + delay)).settled().clean();
        only_pod(&interfere(|script| script.apply(annotated(web(), "release: next"))));
        only_pod(&interfere(|script| script.pause(600)));
        assert!(interfere(|script| script.delete("Deployment", "web")).all("Pod").is_empty());
        assert!(interfere(|script| script.scale("Deployment", "web", 0)).all("Pod").is_empty());
    }
}

#[test]
fn a_pod_that_can_have_no_surge_stays_for_savings_and_goes_for_drift() {
    for unfit in ["spec: {strategy: {type: Recreate}}", "kind: StatefulSet"] {
        let (mut script, main) = (Script::new(&PLAIN), pool("main", CONSOLIDATES));
        script.apply(policy("careful", "surge: WhenNeeded")).apply(main.clone()).apply(merged(web(), unfit));
        script
            .apply(deployment("ballast", 1, "6", ""))
            .at(300)
            .delete("Deployment", "ballast")
            .at(2000)
            .apply(drifted(main));
        let outcome = script.settled().clean();
        assert!(outcome.times(&[RELEASES]).is_empty() && outcome.times(&[EVICTED])[0] > 2000.0, "{unfit}");
    }
}

#[test]
fn all_replicas_under_a_budget_that_never_allows_are_surged() {
    let (mut script, main) = single("");
    script.scale("Deployment", "web", 3).at(300).apply(drifted(main));
    let outcome = script.settled().clean();
    assert_eq!((outcome.times(&[RELEASES]).len(), outcome.0.evictions, outcome.all("Pod").len()), (3, 3, 3));
}

#[test]
fn a_successor_is_planned_for_a_zone_that_its_spread_allows_beside_the_old_pod() {
    let (mut script, main) = (Script::new(&PLAIN), pool("main", "limits: {nodes: 1}"));
    let spread = "{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}";
    for zone in ["zone-a", "zone-b", "zone-c"] {
        let labels = format!("{{topology.kubernetes.io/zone: {zone}}}");
        script.apply(merged(
            json!({ "kind": "Node", "metadata": { "name": zone } }),
            &format!("metadata: {{labels: {labels}}}"),
        ));
    }
    script.apply(policy("careful", "surge: WhenNeeded")).apply(main.clone());
    script.apply(deployment("web", 1, "1", &format!("topologySpreadConstraints: [{spread}]")));
    let outcome = script.at(300).apply(drifted(main)).settled().clean();
    assert_eq!((outcome.0.launches, outcome.0.evictions, outcome.0.outage_seconds), (2, 1, 0));
}
