//! The operator's smoke test, run as it is shipped.

use std::{env, process::Command};

use serde_json::json;

use super::{
    double::CLUSTER,
    site::{Site, class},
};
use crate::harness::{PATIENCE, repository, run, text};

#[test]
fn the_smoke_test_replaces_its_node_three_times_and_leaves_nothing() {
    let tools = run(Command::new(repository("scripts/tools")).args(["kubectl", "python"]));
    let site = Site::start();
    let Site { aws, cluster } = &site;
    aws.faults(json!({ "pick": "cheapest" }));
    let controller = site.controller(&[
        ("INTERRUPTION_QUEUE", CLUSTER),
        ("DISRUPTION_INTERVAL", "500ms"),
        ("CONSOLIDATION_VALIDATION_DELAY", "500ms"),
    ]);
    cluster.apply(class("default", json!({})));
    cluster.await_condition("EC2NodeClass", "default", "Ready", "True");

    let mut script = Command::new(repository("scripts/smoke-test"));
    script.args(["--context", "local", "--queue", CLUSTER, "--yes"]);
    script.arg("--step-seconds").arg((2 * PATIENCE.as_secs()).to_string());
    // Nothing of the developer's own account or clusters may reach it.
    script.env_clear().env("HOME", cluster.path("")).env("KUBECONFIG", cluster.path("kubeconfig"));
    script.env("PATH", format!("{}:{}", tools.trim(), env::var("PATH").unwrap()));
    script.envs(aws.environment()).env("AWS_DEFAULT_REGION", "us-east-1").env("AWS_ACCESS_KEY_ID", "operator");
    let report = run(&mut script);
    assert!(report.contains("Passed in"), "{report}");

    let instances = aws.instances();
    let types: Vec<_> = instances.iter().map(|instance| text(&instance["instanceType"])).collect();
    assert_eq!(types, ["m5.xlarge", "m5.xlarge", "m5.xlarge", "m5.large"]);
    assert!(instances.iter().all(|instance| instance["state"] == "terminated"));
    assert_eq!(controller.metric("karpenter_interruption_deleted_messages_total", &[]), Some(1.0));
    assert_eq!([cluster.list("NodePool").len(), cluster.list("NodeClaim").len()], [0, 0]);
}
