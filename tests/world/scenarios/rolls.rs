//! Drift in waves: canaries, their soak, and halts.

use serde_json::Value;

use super::{BEGINS, EVICTED, annotated, broken, drifted, halt};
use crate::{
    catalog::PLAIN,
    manifests::{deployment, medium_pool, merged, policy, pool},
    script::Script,
};

/// Six nodes with a pod each, three of which may go at a time.
fn fleet() -> (Script, Value) {
    let (mut script, main) = (Script::new(&PLAIN), medium_pool("main", "disruption: {budgets: [{nodes: '3'}]}"));
    script.apply(policy("careful", "rollout: {canary: 1, soak: 10m}")).apply(main.clone());
    script.apply(deployment("web", 6, "3", "")).at(300);
    (script, main)
}

#[test]
fn the_rest_follow_a_canary_after_its_soak_whenever_the_controller_dies() {
    for calls in (0..60).step_by(5) {
        let (mut script, main) = fleet();
        let outcome =
            script.apply(drifted(main)).fault("kill", &format!("afterCalls: {calls}")).at(900).settled().clean();
        let evictions = outcome.times(&[EVICTED]);
        assert!(evictions.len() == 6 && evictions[1] - evictions[0] > 600.0 && evictions[5] < 1600.0, "{evictions:?}");
    }
}

#[test]
fn a_bad_change_halts_after_its_canary_and_goes_on_with_the_next_change() {
    let (mut script, main) = fleet();
    script.apply(broken(main.clone())).at(2000).fault("handover", "");
    let halted = script.until(4000).clean();
    let message = halt(&halted).unwrap();
    assert!(
        message.contains("Deployment default/web has 5 ready pods") && message.contains("breaks-pods"),
        "{message}"
    );
    assert_eq!((halted.0.evictions, halted.metric("karpenter_nodepools_roll_halted", "main")), (1, 1.0));

    let mended = script.at(4000).apply(main).settled().clean();
    assert_eq!((halt(&mended), mended.0.evictions), (None, 2));
}

#[test]
fn a_later_wave_halts_a_roll_too_and_resume_lets_it_go_on() {
    let (mut script, main) = fleet();
    // Its pods take too long from now on, as when a registry is down.
    let slow = annotated(deployment("slow", 1, "3", ""), "sim.headroom.sh/starts-in: 30m");
    script.at(1).apply(merged(main.clone(), "spec: {disruption: {budgets: [{nodes: '1'}]}}"));
    script.at(100).apply(slow).at(200).apply(deployment("last", 1, "3", ""));
    script.at(2500).apply(drifted(merged(main, "spec: {disruption: {budgets: [{nodes: '1'}]}}")));
    let halted = script.until(9000).clean();
    let at = halted.times(&["halted a roll", "default/slow"]);
    assert!(at.len() == 1 && halt(&halted).is_some());
    assert!(halted.0.evictions > 1 && halted.times(&[BEGINS]).iter().all(|begin| *begin < at[0] - 590.0));

    let resumed = script.at(9000).resume(false).settled().clean();
    assert_eq!((halt(&resumed), resumed.0.evictions), (None, 8));
}

#[test]
fn new_nodes_that_do_not_come_up_halt_a_roll_and_a_shortage_does_not() {
    for (fault, halts) in [("neverJoin", true), ("shortage", false)] {
        let (mut script, main) = fleet();
        let outcome = script.fault(fault, "seconds: 100").apply(drifted(main)).settled().clean();
        assert_eq!((halt(&outcome).is_some(), outcome.0.evictions), (halts, if halts { 0 } else { 6 }), "{fault}");
    }
}

#[test]
fn a_roll_that_nothing_moves_on_counts_as_stalled() {
    let mut script = Script::new(&PLAIN);
    let main = pool("main", "disruption: {budgets: [{nodes: '0'}]}");
    script.apply(main.clone()).apply(deployment("web", 1, "1", "")).at(300).apply(drifted(main));
    let stalled = [3000, 4500].map(|end| script.until(end).clean().metric("karpenter_nodepools_roll_stalled", "main"));
    assert_eq!(stalled, [0.0, 1.0]);
}

#[test]
fn a_canary_whose_drain_is_paused_soaks_only_once_its_pod_has_moved() {
    let (mut script, main) = fleet();
    script.apply(broken(main));
    let deleted = script.until(600).clean().times(&["deleting nodeclaim"])[0];
    let outcome = script.at(deleted).pause(3000).until(6000).clean();
    assert!(outcome.times(&[EVICTED])[0] > 3000.0, "the pause came too late");
    assert_eq!((outcome.0.evictions, halt(&outcome).is_some()), (1, true));
}
