//! Moves whose outcome the cloud decides.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::site::{MOST_OF_A_NODE, Site, class, pool};
use crate::harness::{PATIENCE, deployment, eventually, eventually_eq, stays, text};

const SETTINGS: [(&str, &str); 3] =
    [("DISRUPTION_INTERVAL", "500ms"), ("CONSOLIDATION_VALIDATION_DELAY", "500ms"), ("SHORTAGE_BACKOFF", "2s")];

/// The uids of the pods that are not being deleted.
fn pods(site: &Site) -> BTreeSet<String> {
    let pods = site.cluster.list("Pod");
    let staying = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    staying.map(|pod| text(&pod["metadata"]["uid"]).to_owned()).collect()
}

#[test]
fn a_move_waits_for_real_prices_and_evicts_nothing_for_an_offering_that_never_launches() {
    let site = Site::start();
    let no_prices = json!({ "action": "GetProducts", "code": "AccessDeniedException" });
    site.aws.faults(json!({ "shortages": [{ "instanceType": "m5.large" }], "errors": [no_prices] }));
    let controller = site.controller(&SETTINGS);
    site.cluster.apply_all([
        class("default", json!({})),
        pool("main", &["m5.large", "m5.2xlarge"], &["on-demand"], ""),
        deployment("web", 1, "1", ""),
    ]);
    site.await_running("web", 1);
    let (host, original, fleets) = (site.host_of("web"), pods(&site), site.aws.calls("CreateFleet"));
    assert_eq!(host["instanceType"], "m5.2xlarge");

    site.cluster.patch("NodePool", "main", "spec: {disruption: {consolidateAfter: 0s}}");
    // Longer than the shortage is remembered.
    stays(Duration::from_secs(5), || site.aws.calls("CreateFleet") == fleets);
    site.aws.faults(json!({ "errors": [] }));
    let is_undisturbed = || pods(&site) == original && site.aws.instances().len() == 1 && site.aws.runs(&host);
    eventually("two replacements have been refused", PATIENCE * 2, || {
        assert!(is_undisturbed());
        site.aws.calls("CreateFleet") >= fleets + 2
    });
    eventually("the move is called off", PATIENCE, || {
        let node = site.cluster.get("Node", text(&host["nodeName"]));
        node["spec"]["taints"].is_null() && site.cluster.list("NodeClaim").len() == 1
    });
    assert!(is_undisturbed());
    assert_eq!(controller.metric("karpenter_pods_eviction_requests_total", &[]), None);
}

#[test]
fn a_new_ami_rolls_five_nodes_one_at_a_time_and_once_each() {
    const NODES: usize = 5;
    let site = Site::start();
    let _controller = site.controller(&SETTINGS);
    site.cluster.apply_all([
        class("default", json!({})),
        pool("main", &["m5.large"], &["on-demand"], "disruption: {budgets: [{nodes: '1'}]}"),
        deployment("web", NODES, MOST_OF_A_NODE, ""),
    ]);
    site.await_running("web", NODES);
    let mut pods_seen = pods(&site);

    let release = site.aws.post("ami-release", json!({ "ageSeconds": 25 * 3600 }));
    let version = text(&release["versions"]["al2023"]);
    eventually_eq("old instances left", PATIENCE * 3, 0, || {
        pods_seen.extend(pods(&site));
        site.aws.instances().iter().take(NODES).filter(|old| old["state"] == "running").count()
    });
    site.await_running("web", NODES);
    // Long enough for the class to be resolved again, and for several passes.
    stays(Duration::from_secs(4), || site.aws.instances().len() == 2 * NODES);
    pods_seen.extend(pods(&site));
    assert_eq!(pods_seen.len(), 2 * NODES, "each pod is evicted once");

    let instances = site.aws.instances();
    let (old, new) = instances.split_at(NODES);
    assert!(new.iter().all(|one| one["state"] == "running" && text(&one["imageName"]).ends_with(version)));
    let at = |instance: &Value, moment: &str| instance[moment].as_f64().unwrap();
    let mut steps: Vec<_> = new.iter().map(|one| (at(one, "launchedAt"), "launch")).collect();
    steps.extend(old.iter().map(|one| (at(one, "terminatedAt"), "terminate")));
    steps.sort_by(|a, b| a.0.total_cmp(&b.0));
    assert_eq!(steps.iter().map(|step| step.1).collect::<Vec<_>>(), ["launch", "terminate"].repeat(NODES));

    a_recall_goes_back_one_release_until_the_next_is_old_enough(&site, &old[0]["imageId"], &new[0]["imageId"]);
}

fn a_recall_goes_back_one_release_until_the_next_is_old_enough(site: &Site, previous: &Value, recalled: &Value) {
    let holds = |image: &Value| {
        let class = site.cluster.get("EC2NodeClass", "default");
        class["status"]["amis"].as_array().unwrap().iter().any(|held| held["id"] == *image)
    };
    site.aws.post("ami-recall", json!({}));
    eventually("the class has dropped the recalled image", PATIENCE, || !holds(recalled));
    assert!(holds(previous), "the class went past the image that the parameter names");

    site.aws.post("ami-release", json!({}));
    // Long enough for cached lookups to expire, and for the class to be resolved again.
    stays(Duration::from_secs(10), || holds(previous));
}
