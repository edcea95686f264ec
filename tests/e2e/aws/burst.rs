//! Hundreds of like claims at EC2's default request rates. `HEADROOM_BURST_CLAIMS` sets how many, up to 1,000.

use std::time::Instant;

use serde_json::json;

use super::site::{MOST_OF_A_NODE, SMALL_TYPES, Site, class, pool, variable};
use crate::harness::{PATIENCE, deployment, eventually, eventually_eq};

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
    // Another controller may have launched a claim that it left without a batch, so each of those goes alone.
    let claims = cluster.list("NodeClaim");
    let alone =
        claims.iter().filter(|claim| claim["metadata"]["annotations"]["headroom.sh/launch-batch"].is_null()).count();
    assert!(fleets <= 20 + count / 10 + alone, "{fleets} CreateFleet calls, {alone} of them for one claim");
    assert!(terminations <= 10 + count / 2, "{terminations} TerminateInstances calls");
}
