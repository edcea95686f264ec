//! Hundreds of like claims at EC2's default request rates. `HEADROOM_BURST_CLAIMS` sets how many, up to 1,000.

use std::time::Instant;

use serde_json::{Value, json};

use super::double::CLUSTER;
use super::site::{MOST_OF_A_NODE, POOL_LABEL, SMALL_TYPES, Site, class, pool, variable};
use crate::harness::{PATIENCE, deployment, eventually, eventually_eq, name_of};

const BATCH: &str = "headroom.sh/launch-batch";
const SETTINGS: [(&str, &str); 3] =
    [("GC_INTERVAL", "15s"), ("CLOUD_VISIBILITY_WINDOW", "20s"), ("AMI_REFRESH_INTERVAL", "1m")];

#[test]
fn like_claims_share_a_few_fleets_and_get_one_instance_each_through_lost_replies_and_a_kill() {
    let count: usize = variable("HEADROOM_BURST_CLAIMS").unwrap_or(500);
    let patience = PATIENCE * 3;
    let site = Site::start();
    let Site { aws, cluster } = &site;
    let calls = |action: &str| usize::try_from(aws.calls(action)).unwrap();
    let await_launches = || {
        eventually_eq("claims, and those with an instance", patience, (count, count), || {
            let claims = cluster.list("NodeClaim");
            let staying = claims.iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_null());
            (claims.len(), staying.filter(|claim| claim["status"]["providerID"].is_string()).count())
        });
    };
    // Each node is reckoned at two interfaces of ten addresses, and the first subnets hold about 600.
    if count > 500 {
        for subnet in aws.list("subnets") {
            aws.post("subnet", json!({ "zone": subnet["zone"] }));
        }
    }
    // So many stand-in kubelets would take most of the time.
    aws.faults(json!({ "ec2Rates": true, "neverJoin": true, "pageSize": 1000 }));
    cluster.apply_all([
        class("default", json!({})),
        pool("main", &SMALL_TYPES, &["on-demand"], ""),
        deployment("web", count, MOST_OF_A_NODE, ""),
    ]);
    eventually_eq("pods", patience, count, || cluster.list("Pod").len());

    let mut controller = site.controller(&SETTINGS);
    eventually("the first claim exists", patience, || !cluster.list("NodeClaim").is_empty());
    let began = Instant::now();
    await_launches();
    let (took, fleets) = (began.elapsed(), calls("CreateFleet"));
    println!("{count} claims were launched in {took:.1?}, with {fleets} CreateFleet calls");
    site.assert_paired(count);
    assert!(fleets <= 5 + count / 20, "{fleets} CreateFleet calls");

    // The next controller has as many to terminate and to launch, and dies without having heard of any launch.
    assert!(controller.stop().success());
    cluster.request("DELETE", "/apis/karpenter.sh/v1/nodeclaims", &json!(null)).unwrap();
    let throttled = json!({ "action": "CreateFleet", "code": "RequestLimitExceeded", "count": 2 });
    let lost = json!({ "action": "CreateFleet", "loseReply": true });
    aws.faults(json!({ "ec2Rates": true, "visibilityDelaySeconds": 2, "errors": [throttled, lost] }));
    let began = Instant::now();
    let mut doomed = site.controller(&SETTINGS);
    eventually("a fleet has launched", patience, || aws.instances().len() > count);
    doomed.process.signal("KILL");
    doomed.process.wait();

    aws.faults(json!({ "errors": [throttled, { "action": "CreateFleet", "loseReply": true, "count": 1 }] }));
    let _survivor = site.controller(&SETTINGS);
    await_launches();
    let (took, fleets, terminations) = (began.elapsed(), calls("CreateFleet") - fleets, calls("TerminateInstances"));
    println!("they were replaced under faults in {took:.1?}, with {fleets} fleets and {terminations} terminations");
    site.assert_paired(count);
    assert_eq!(aws.instances().len(), 2 * count, "instances ever launched");
    assert!(fleets <= 20 + count / 10, "{fleets} CreateFleet calls");
    assert!(terminations <= 10 + count / 2, "{terminations} TerminateInstances calls");
}

#[test]
fn a_successor_batches_the_claims_that_it_finds_unless_they_may_have_an_instance() {
    const UNSENT: [&str; 4] = ["main-a", "main-b", "main-c", "main-d"];
    const BATCHED: [&str; 2] = ["main-batched-a", "main-batched-b"];
    let count = UNSENT.len() + BATCHED.len() + 2;
    let site = Site::start();
    let Site { aws, cluster } = &site;
    let lost = json!({ "action": "CreateFleet", "loseReply": true });
    aws.faults(json!({ "neverJoin": true, "visibilityDelaySeconds": 12, "errors": [lost] }));
    cluster.apply_all([
        class("default", json!({})),
        pool("main", &["m5.large"], &["on-demand"], ""),
        deployment("web", 1, MOST_OF_A_NODE, ""),
    ]);
    // A lone claim is launched under its own token, as every claim is by a release without batches.
    let mut doomed = site.controller(&SETTINGS);
    eventually("an instance has launched", PATIENCE, || aws.instances().len() == 1);
    doomed.process.signal("KILL");
    doomed.process.wait();
    let sent = cluster.list("NodeClaim").remove(0);
    assert_eq!(sent["status"]["providerID"], Value::Null);

    cluster.scale("web", count);
    cluster.apply_all(UNSENT.into_iter().chain(["main-restored"]).map(|name| without_attempt(&sent, name)));
    // A backup keeps annotations and drops the status, and registration has given each instance its claim's tag.
    cluster.apply_all(BATCHED.map(|name| {
        let mut claim = without_attempt(&sent, name);
        claim["metadata"]["annotations"][BATCH] = json!("batch/earlier");
        claim["metadata"]["annotations"]["headroom.sh/launch-attempt"] = json!("0/on-demand");
        claim
    }));
    let restored = ["main-restored", BATCHED[0], BATCHED[1]].map(|name| {
        let tags = json!({
            (format!("kubernetes.io/cluster/{CLUSTER}")): "owned", "eks:eks-cluster-name": CLUSTER, (POOL_LABEL): "main",
            "karpenter.k8s.aws/ec2nodeclass": "default", "karpenter.sh/nodeclaim": name,
        });
        (name, aws.post("launch", json!({ "tags": tags, "ageSeconds": 60 })))
    });
    aws.faults(json!({ "errors": [{ "action": "DescribeInstances", "code": "UnauthorizedOperation" }] }));
    let _successor = site.controller(&SETTINGS);
    // The garbage collector's, and the one that the inherited claims share, with its retries.
    eventually("the first listings have failed", PATIENCE, || {
        aws.state()["failedCalls"]["DescribeInstances"].as_u64() > Some(2)
    });
    aws.faults(json!({ "errors": [] }));
    eventually_eq("claims with an instance", PATIENCE, count, || {
        cluster.list("NodeClaim").iter().filter(|claim| claim["status"]["providerID"].is_string()).count()
    });

    let batch_of = |name: &str| cluster.get("NodeClaim", name)["metadata"]["annotations"][BATCH].clone();
    let batch = batch_of(UNSENT[0]);
    assert!(batch.is_string() && UNSENT.into_iter().all(|name| batch_of(name) == batch), "they share no batch");
    assert_eq!([name_of(&sent), "main-restored"].map(batch_of), [Value::Null, Value::Null]);
    for (name, instance) in restored.into_iter().chain([(name_of(&sent), aws.instances().remove(0))]) {
        assert_eq!(cluster.get("NodeClaim", name)["status"]["providerID"], instance["providerId"]);
    }
    site.assert_paired(count);
    assert_eq!(aws.instances().len(), count, "instances ever launched");
}

/// A like claim, as it is when it has just been created.
fn without_attempt(claim: &Value, name: &str) -> Value {
    let mut metadata = json!({ "name": name });
    for field in ["labels", "annotations", "finalizers", "ownerReferences"] {
        metadata[field] = claim["metadata"][field].clone();
    }
    metadata["annotations"].as_object_mut().unwrap().remove("headroom.sh/launch-attempt").expect("it has an attempt");
    json!({ "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": claim["spec"] })
}
