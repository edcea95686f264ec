//! Pauses, windows, cooldowns, Jobs, expiry, and nodes that a policy has replaced early.

use serde_json::{Value, json};

use super::{BEGINS, CONSOLIDATES, EVICTED, annotated, drifted, protected};
use crate::{
    catalog::{PLAIN, VARIED},
    manifests::{deployment, medium_pool, merged, pod, policy, pool},
    script::Script,
};

fn job(name: &str, cpu: &str, runs_for: &str) -> Value {
    let job = annotated(deployment(name, 1, cpu, ""), &format!("sim.headroom.sh/runs-for: {runs_for}"));
    json!({ "kind": "Job", "metadata": { "name": name }, "spec": { "template": job["spec"]["template"] } })
}

#[test]
fn a_pause_stops_a_move_at_any_point_outlasts_a_restart_and_ends_by_itself() {
    for second in (300..420).step_by(7) {
        let mut script = Script::new(&PLAIN);
        let main = medium_pool("main", "disruption: {budgets: [{nodes: 100%}]}");
        script.apply(main.clone()).apply(annotated(deployment("web", 3, "3", ""), "sim.headroom.sh/starts-in: 20s"));
        script.at(300).apply(drifted(main)).at(second).pause(1000).at(600).fault("kill", "").fault("handover", "");
        script.at(700).apply(deployment("new", 1, "3", ""));
        let paused = script.until(second + 995).clean();
        assert!(paused.times(&[EVICTED]).iter().all(|at| *at < f64::from(second + 2)), "paused at {second}");
        assert_eq!((paused.0.unplaced_pods, paused.metric("karpenter_nodepools_paused", "main")), (0, 1.0));
        assert_eq!(script.settled().clean().0.evictions, 3);
    }
}

#[test]
fn a_pause_holds_expiry_and_a_drains_deadline_but_not_an_interruption() {
    let mut script = Script::new(&PLAIN);
    let spot = "requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]";
    script
        .apply(pool("main", &format!("template: {{spec: {{expireAfter: 10m, terminationGracePeriod: 5m, {spot}}}}}")));
    script.apply(protected(pod("stubborn", "6", ""))).at(200).apply(deployment("later", 1, "6", ""));
    script.at(700).pause(2000).at(1500).fault("spotNotice", "node: n1");
    let outcome = script.until(3100).clean();
    assert!(outcome.times(&["deleting nodeclaim", "expired"]).iter().all(|at| !(700.0..2700.0).contains(at)));
    assert!((1500.0..1505.0).contains(&outcome.times(&["default/later", EVICTED])[0]));
    // Its deadline was second 900 or so.
    assert!((2860.0..2990.0).contains(&outcome.times(&["deleted node ", "node=n0"])[0]));
}

#[test]
fn a_policy_that_cannot_be_read_pauses_its_pools_and_says_so() {
    let mut script = Script::new(&PLAIN);
    script.apply(pool("main", CONSOLIDATES)).apply(deployment("web", 1, "1", ""));
    script.apply(policy("typo", "windows: [{schedule: '@daily', duration: 1h}]")).at(200).scale("Deployment", "web", 0);
    let zone = json!({ "spec": { "windows": [{ "schedule": "@daily", "duration": "1h", "timeZone": "Berlin" }] } });
    // A recording would refuse it, as `plan` does.
    let mut line = script.lines.remove(3);
    line["apply"] = merged(line["apply"].take(), &format!("{zone}\n---\nmetadata: {{uid: stored}}"));
    script.lines.push(line);
    let outcome = script.settled().clean();
    let ready = &outcome.get("DisruptionPolicy", "typo")["status"]["conditions"][0];
    assert!(
        ready["status"] == "False" && ready["message"].as_str().unwrap().contains("windows[0].timeZone"),
        "{ready}"
    );
    assert_eq!(outcome.all("Node").len(), 1);
}

#[test]
fn resume_with_retry_launches_at_once() {
    let launched = |retries: bool| {
        let mut script = Script::new(&PLAIN);
        script.apply(pool("main", "")).fault("shortage", "seconds: 30").apply(deployment("web", 1, "1", ""));
        script.at(60).resume(retries).until(600).clean().times(&["launched nodeclaim"])[0]
    };
    assert!(launched(true) < 75.0 && launched(false) > 120.0);
}

#[test]
fn drift_waits_for_its_window_in_its_time_zone_while_empty_nodes_go() {
    let mut script = Script::new(&PLAIN);
    let main = medium_pool("main", CONSOLIDATES);
    script.apply(policy(
        "nights",
        "windows: [{reasons: [Drifted], schedule: '0 3 * * mon', duration: 1h, timeZone: Europe/Berlin}]",
    ));
    script.apply(main.clone()).apply(deployment("web", 2, "3", ""));
    script.at(300).apply(drifted(main)).scale("Deployment", "web", 1);
    let outcome = script.until(8000).clean();
    assert!(outcome.times(&[BEGINS, "reason=empty"])[0] < 400.0);
    assert!((7200.0..7215.0).contains(&outcome.times(&[BEGINS, "reason=drifted"])[0]));
}

#[test]
fn nodes_that_were_born_together_are_replaced_one_by_one_before_they_expire() {
    let mut script = Script::new(&PLAIN);
    script
        .apply(policy("gentle", "expiry: {lead: 2h}"))
        .apply(medium_pool("main", "template: {spec: {expireAfter: 5h}}"));
    let outcome = script.apply(deployment("web", 5, "3", "")).until(5 * 3600 + 600).clean();
    let removals = outcome.times(&["deleting nodeclaim", "reason=expired", "ahead of expireAfter"]);
    assert_eq!((removals.len(), outcome.0.evictions, outcome.0.outage_seconds), (5, 5, 0));
    assert!(removals[0] > 3.0 * 3600.0 && removals[4] - removals[0] > 1200.0, "{removals:?}");
}

#[test]
fn expire_after_stays_the_deadline_when_no_budget_lets_a_node_go() {
    let mut script = Script::new(&PLAIN);
    script.apply(policy("gentle", "expiry: {lead: 20m}")).apply(deployment("web", 1, "3", ""));
    script.apply(medium_pool("main", "{template: {spec: {expireAfter: 1h}}, disruption: {budgets: [{nodes: '0'}]}}"));
    assert!((3600.0..3610.0).contains(&script.until(3700).clean().times(&["deleting nodeclaim"])[0]));
}

#[test]
fn a_workload_is_not_moved_again_for_savings_within_its_cooldown() {
    let mut script = Script::new(&PLAIN);
    script
        .apply(policy("calm", "podCooldown: 8h"))
        .apply(pool("main", CONSOLIDATES))
        .apply(deployment("web", 1, "1", ""));
    script.apply(deployment("first", 1, "4", "")).apply(deployment("second", 1, "2500m", ""));
    script.at(300).scale("Deployment", "first", 0).at(900).scale("Deployment", "second", 0).fault("handover", "");
    let moves = script.until(30_000).clean().times(&["default/web", EVICTED]);
    assert!(moves.len() == 2 && (28_800.0..29_000.0).contains(&(moves[1] - moves[0])), "{moves:?}");
}

#[test]
fn a_node_that_waits_for_its_jobs_takes_no_new_ones_and_so_empties() {
    let mut script = Script::new(&PLAIN);
    script.apply(policy("patient", "jobs: Finish")).apply(pool("main", CONSOLIDATES));
    script.apply(job("large", "6", "2m")).apply(job("first", "1", "20m"));
    for number in 1..6 {
        script.at(number * 600).apply(job(&format!("later{number}"), "500m", "15m"));
    }
    let outcome = script.until(3000).clean();
    assert_eq!((outcome.0.evictions, outcome.0.lost_job_seconds), (0, 0));
    assert!((1200.0..1400.0).contains(&outcome.times(&["deleting nodeclaim", "node=n0"])[0]));
}

#[test]
fn a_node_that_waits_for_its_jobs_opens_again_for_a_pod_that_a_limit_blocks() {
    let mut script = Script::new(&PLAIN);
    script
        .apply(policy("patient", "jobs: Finish"))
        .apply(pool("main", &format!("{{limits: {{cpu: 8}}, {CONSOLIDATES}}}")));
    script.apply(job("large", "6", "2m")).apply(job("long", "1", "3h")).at(600).apply(deployment("web", 1, "1", ""));
    let outcome = script.until(900).clean();
    assert_eq!((outcome.times(&["takes no new pods"]).len().min(1), outcome.0.unplaced_pods), (1, 0));
}

#[test]
fn a_node_that_is_too_small_for_a_new_daemon_set_is_reported_and_replaced_if_asked() {
    for (spec, reported, evictions) in [("", 1.0, 0), ("undersizedNodes: Replace", 0.0, 1)] {
        let mut script = Script::new(&PLAIN);
        script.apply(policy("roomy", spec)).apply(pool("main", "")).apply(deployment("web", 1, "1800m", ""));
        script.at(300).apply(merged(deployment("logs", 1, "500m", ""), "kind: DaemonSet"));
        let outcome = script.settled().clean();
        assert_eq!(
            (outcome.metric("karpenter_nodepools_undersized_nodes", "main"), outcome.0.evictions),
            (reported, evictions)
        );
    }
}

#[test]
fn a_reclaimed_offering_ranks_lower_for_a_while_and_a_rebalance_can_replace_a_node_early() {
    let offerings = |spec: &str, fault: &str| -> Vec<String> {
        let mut script = Script::new(&VARIED);
        script.apply(policy("spot", spec)).apply(pool("main", "template: {spec: {requirements: []}}"));
        script.apply(deployment("web", 1, "1500m", "")).at(300).fault(fault, "node: n0");
        script.at(1200).scale("Deployment", "web", 2).at(6000).scale("Deployment", "web", 3);
        let outcome = script.until(6200).clean();
        let offering = |node: &&Value| {
            let label = |key: &str| node["metadata"]["labels"][key].as_str().unwrap();
            format!("{}/{}", label("node.kubernetes.io/instance-type"), label("topology.kubernetes.io/zone"))
        };
        outcome.all("Node").iter().map(offering).collect()
    };
    assert_eq!(offerings("", "rebalance"), ["c.2/zone-a"; 3]);
    for (spec, fault) in [("", "spotNotice"), ("spotRebalance: Replace", "rebalance")] {
        let cheapest: Vec<_> = offerings(spec, fault).iter().map(|offering| offering == "c.2/zone-a").collect();
        assert_eq!(cheapest, [false, false, true], "{fault}");
    }
}

#[test]
fn nodes_that_expire_during_a_pause_are_still_replaced_first_when_it_ends() {
    let mut script = Script::new(&PLAIN);
    script.apply(policy("gentle", "{expiry: {lead: 30m}, surge: WhenNeeded}"));
    script.apply(medium_pool("main", "template: {spec: {expireAfter: 2h}}"));
    for name in ["a", "b", "c"] {
        script.apply(deployment(name, 1, "3", ""));
    }
    let outcome = script.at(3000).pause(6000).until(11_000).clean();
    assert_eq!(
        (outcome.times(&["deleting nodeclaim", "ahead of expireAfter"]).len(), outcome.0.outage_seconds),
        (3, 0)
    );
}
