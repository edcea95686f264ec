//! Interruptions and restores, and the report's own figures.

use serde_json::json;

use super::{CONSOLIDATES, drifted, protected};
use crate::{
    catalog::PLAIN,
    manifests::{deployment, medium_pool, merged, pod, pool},
    script::Script,
};

#[test]
fn a_spot_notice_gets_a_new_node_for_the_pods_of_a_drain_that_is_stuck() {
    let mut script = Script::new(&PLAIN);
    let mut web = deployment("web", 1, "1", "");
    web["spec"]["template"] = protected(web["spec"]["template"].take());
    script.apply(pool("main", "template: {spec: {requirements: []}}")).apply(web);
    script.at(200).fault("deleteNode", "").at(300).fault("spotNotice", "");
    let launches = script.settled().clean().times(&["created nodeclaim"]);
    assert!(launches.len() == 2 && (300.0..310.0).contains(&launches[1]), "{launches:?}");
}

#[test]
fn after_a_restore_of_etcd_the_controller_acts_on_what_was_restored() {
    let mut script = Script::new(&PLAIN);
    script
        .apply(medium_pool("main", &format!("{{limits: {{cpu: 8}}, {CONSOLIDATES}}}")))
        .apply(deployment("web", 1, "3", ""));
    script.at(200).fault("etcdBackup", "");
    script.at(210).apply(medium_pool("main", &format!("{{limits: {{cpu: 40}}, {CONSOLIDATES}}}"))).scale(
        "Deployment",
        "web",
        6,
    );
    script.at(500).fault("etcdRestore", "");
    script.at(1000).scale("Deployment", "web", 3);
    let outcome = script.settled().clean();
    assert!(!outcome.times(&["gone back in time"]).is_empty());
    assert_eq!(outcome.times(&["terminated orphaned instance"]).len(), 5);
    assert_eq!((outcome.0.hourly_cost, outcome.0.unplaced_pods), (0.4, 1));
}

#[test]
fn the_report_adds_up_cost_waits_outages_and_lost_work() {
    let main = medium_pool("main", "");
    let job = json!({ "kind": "Job", "metadata": { "name": "batch" }, "spec": { "template": pod("batch", "1", "") } });
    let mut script = Script::new(&PLAIN);
    script
        .apply(main.clone())
        .apply(merged(job, "spec: {template: {metadata: {annotations: {sim.headroom.sh/runs-for: 30m}}}}"));
    script.apply(merged(
        deployment("web", 1, "1", ""),
        "spec: {template: {metadata: {annotations: {sim.headroom.sh/starts-in: 20s}}}}",
    ));
    let outcome = script.at(600).apply(drifted(main)).until(3600).clean();
    let report = &outcome.0;

    assert_eq!((report.hours, report.launches, report.evictions, report.unplaced_pods), (1.0, 2, 2, 0));
    // One node all the time, and a second for the minute that the move takes.
    assert!((0.2015..0.205).contains(&report.cost), "{}", report.cost);
    assert!((36..50).contains(&report.wait_seconds.max), "{:?}", report.wait_seconds);
    assert!((19..=21).contains(&report.outage_seconds), "{}", report.outage_seconds);
    assert!((580..630).contains(&report.lost_job_seconds), "{}", report.lost_job_seconds);
    assert_eq!(outcome.get("Job", "batch")["status"]["succeeded"], 1);
}
