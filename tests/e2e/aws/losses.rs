//! Instances that lose their claim, claims that lose their instance, and notices that one is about to.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    double::CLUSTER,
    site::{MOST_OF_A_NODE, POOL_LABEL, SMALL_TYPES, Site, claim_name, class, pool},
};
use crate::harness::{Controller, PATIENCE, deployment, eventually, eventually_eq, name_of, stays, text};

const SPOT_WARNING: &str = "EC2 Spot Instance Interruption Warning";

#[test]
fn garbage_and_interruptions_remove_only_what_is_ours_and_lost() {
    let site = Site::start();
    let controller =
        site.controller(&[("GC_INTERVAL", "1s"), ("CLOUD_VISIBILITY_WINDOW", "3s"), ("INTERRUPTION_QUEUE", CLUSTER)]);
    site.cluster.apply_all([
        class("default", json!({})),
        pool("main", &SMALL_TYPES, &["spot"], ""),
        // A dead instance has no kubelet to finish a graceful deletion.
        deployment("web", 2, MOST_OF_A_NODE, "terminationGracePeriodSeconds: 0"),
    ]);
    site.await_running("web", 2);
    eventually("the instances of the batch are tagged with their own claims", PATIENCE, || {
        let claims = site.cluster.names("NodeClaim");
        site.aws.instances().iter().all(|instance| claims.iter().any(|name| name == claim_name(instance)))
    });

    let mut auto_mode = tags_of(CLUSTER);
    auto_mode.as_object_mut().unwrap().remove("karpenter.k8s.aws/ec2nodeclass");
    let strangers = [tags_of("other"), auto_mode, json!({})].map(|tags| launch_old(&site, tags));

    garbage_is_collected_once_listings_succeed(&site);
    idle_notices_change_nothing(&site, &controller, &strangers[0]);
    a_spot_warning_replaces_its_node_once(&site);
    claims_do_not_outlive_instances_that_ec2_has_forgotten(&site);
    for stranger in &strangers {
        assert!(site.aws.runs(stranger), "the instance with the tags {} was terminated", stranger["tags"]);
    }
}

#[test]
fn a_spot_warning_for_a_claim_that_is_leaving_still_blocks_its_offering() {
    let site = Site::start();
    let _controller = site.controller(&[("INTERRUPTION_QUEUE", CLUSTER)]);
    site.cluster.apply_all([
        class("default", json!({})),
        pool("main", &SMALL_TYPES, &["spot"], ""),
        deployment("web", 1, MOST_OF_A_NODE, "terminationGracePeriodSeconds: 0"),
    ]);
    site.await_running("web", 1);

    let leaving = site.host_of("web");
    let held = json!({ "metadata": { "finalizers": ["karpenter.sh/termination", "example.com/hold"] } });
    site.cluster.patch("NodeClaim", claim_name(&leaving), held);
    site.cluster.delete("NodeClaim", claim_name(&leaving));
    eventually("the controller has acted on the deletion", PATIENCE, || !site.aws.runs(&leaving));

    deliver(&site, [notice(SPOT_WARNING, &leaving)]);
    eventually("the pool records the outage", PATIENCE, || {
        site.cluster.get("NodePool", "main")["metadata"]["annotations"].to_string().contains("SpotInterrupted")
    });
}

fn tags_of(cluster: &str) -> Value {
    json!({
        (format!("kubernetes.io/cluster/{cluster}")): "owned", "eks:eks-cluster-name": cluster, (POOL_LABEL): "main",
        "karpenter.k8s.aws/ec2nodeclass": "default", "karpenter.sh/nodeclaim": "main-gone",
    })
}

fn launch_old(site: &Site, tags: Value) -> Value {
    site.aws.post("launch", json!({ "tags": tags, "ageSeconds": 3600 }))
}

/// The claims that are not being deleted.
fn staying_claims(site: &Site) -> Vec<Value> {
    let claims = site.cluster.list("NodeClaim");
    let staying = claims.iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_null());
    staying.map(|claim| claim["metadata"]["name"].clone()).collect()
}

#[track_caller]
fn await_replacement(site: &Site, instance: &Value) {
    await_removal(site, instance);
    site.await_running("web", 2);
}

#[track_caller]
fn await_removal(site: &Site, instance: &Value) {
    eventually("the claim and its node have gone", PATIENCE, || {
        claim_holding(site, instance).is_none() && site.cluster.get("Node", text(&instance["nodeName"])).is_null()
    });
    eventually("its pod has gone", PATIENCE, || {
        site.cluster.list("Pod").iter().all(|pod| pod["spec"]["nodeName"] != instance["nodeName"])
    });
}

/// As the controller manager would, after most of a minute.
fn mark_silent(site: &Site, instance: &Value, ago: Duration) {
    let since = format!("{:.0}", Timestamp::now() - ago);
    let silent =
        json!({ "type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": since });
    site.cluster.patch_status("Node", text(&instance["nodeName"]), json!({ "conditions": [silent] }));
}

fn claims_do_not_outlive_instances_that_ec2_has_forgotten(site: &Site) {
    // Two in one zone, so that the other shows that EC2 answers for it.
    let spec =
        json!({ "terminationGracePeriodSeconds": 0, "nodeSelector": { "topology.kubernetes.io/zone": "us-east-1b" } });
    site.cluster.apply(deployment("pair", 2, MOST_OF_A_NODE, &spec.to_string()));
    let forget = || {
        site.await_running("pair", 2);
        site.aws.post("terminate", json!({ "id": site.host_of("pair")["id"], "ageSeconds": 2 * 3600 }))
    };

    let collected = forget();
    // EC2 would still answer for one that had only just ended, so a zone that is failing in part hides this one.
    mark_silent(site, &collected, Duration::from_secs(10 * 60));
    let claims = staying_claims(site);
    stays(Duration::from_secs(8), || claims.iter().all(|claim| staying_claims(site).contains(claim)));
    mark_silent(site, &collected, Duration::from_secs(2 * 3600));
    await_removal(site, &collected);

    let deleted = forget();
    site.cluster.delete("NodeClaim", &claim_holding(site, &deleted).expect("its node is still Ready"));
    await_removal(site, &deleted);
}

/// By its provider id, since its tag may still be its batch's.
fn claim_holding(site: &Site, instance: &Value) -> Option<String> {
    let claims = site.cluster.list("NodeClaim");
    let holder = claims.iter().find(|claim| claim["status"]["providerID"] == instance["providerId"]);
    holder.map(|claim| name_of(claim).to_owned())
}

fn garbage_is_collected_once_listings_succeed(site: &Site) {
    let (claims, instances) = (staying_claims(site), site.aws.instances());
    let (dead, healthy) = (&instances[0], &instances[1]);
    site.aws.faults(json!({ "errors": [{ "action": "DescribeInstances", "code": "UnauthorizedOperation" }] }));
    let orphan = launch_old(site, tags_of(CLUSTER));
    site.aws.post("terminate", json!({ "id": dead["id"] }));
    mark_silent(site, dead, Duration::ZERO);

    let listings = site.aws.calls("DescribeInstances");
    eventually("listings have failed for longer than the visibility window", PATIENCE, || {
        site.aws.calls("DescribeInstances") > listings + 5
    });
    assert!(site.aws.runs(&orphan));
    assert_eq!(staying_claims(site), claims);

    // Tiny pages, so that whoever reads only the first takes a healthy instance for lost.
    site.aws.faults(json!({ "errors": [], "pageSize": 1, "emptyFirstPage": true }));
    eventually("the orphan is terminated", PATIENCE, || !site.aws.runs(&orphan));
    await_replacement(site, dead);
    site.aws.faults(json!({ "pageSize": 20, "emptyFirstPage": false }));
    assert!(site.aws.runs(healthy));
    assert_eq!(site.aws.instances().len(), instances.len() + 2, "the orphan and one replacement");
}

fn notice(kind: &str, instance: &Value) -> Value {
    json!({ "version": "0", "source": "aws.ec2", "detail-type": kind, "detail": { "instance-id": instance["id"] } })
}

#[track_caller]
fn deliver(site: &Site, messages: impl IntoIterator<Item = Value>) {
    for message in messages {
        site.aws.enqueue(message);
    }
    eventually("every message is acknowledged", PATIENCE, || site.aws.state()["queuedMessages"] == 0);
}

fn idle_notices_change_nothing(site: &Site, controller: &Controller, stranger: &Value) {
    let (claims, ours) = (staying_claims(site), site.host_of("web"));
    let malformed = [json!("{"), json!("[]"), notice(SPOT_WARNING, &json!({ "id": 7 }))];
    let harmless = [notice(SPOT_WARNING, stranger), notice("EC2 Instance Rebalance Recommendation", &ours)];
    deliver(site, malformed.into_iter().chain(harmless));
    assert_eq!(staying_claims(site), claims);
    eventually_eq("acknowledged messages", PATIENCE, Some(5.0), || {
        controller.metric("karpenter_interruption_deleted_messages_total", &[])
    });
}

fn a_spot_warning_replaces_its_node_once(site: &Site) {
    let (doomed, before) = (site.host_of("web"), site.aws.instances().len());
    let warning = notice(SPOT_WARNING, &doomed);
    deliver(site, [warning.clone(), warning.clone()]);
    await_replacement(site, &doomed);
    assert!(!site.aws.runs(&doomed));
    eventually("an event gives the cause", PATIENCE, || {
        site.cluster.events("NodeClaim", claim_name(&doomed)).iter().any(|event| event["reason"] == "SpotInterrupted")
    });

    let claims = staying_claims(site);
    deliver(site, [warning]);
    assert_eq!(staying_claims(site), claims);
    let instances = site.aws.instances();
    let [replacement] = &instances[before..] else { panic!("{} replacements", instances.len() - before) };
    let offering = |instance: &Value| json!([instance["instanceType"], instance["zone"]]);
    assert_ne!(offering(replacement), offering(&doomed), "the reclaimed offering is avoided");
}
