//! What a launch asks EC2 for, and how it fares while parts of AWS are unwell.

use serde_json::{Value, json};

use super::site::{MOST_OF_A_NODE, POOL_LABEL, SMALL_TYPES, Site, claim_name, class, pod_for_pool, pool};
use crate::harness::{PATIENCE, deployment, eventually, eventually_some, name_of, pod, text};

const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
/// Types with several network cards, and the EFAs that each takes.
const EFAS: [(&str, usize); 7] = [
    ("hpc6id.32xlarge", 2),
    ("i8ge.48xlarge", 1),
    ("p5.48xlarge", 32),
    ("p6-b200.48xlarge", 8),
    ("p6-b300.48xlarge", 16),
    ("p7-rubin.48xlarge", 18),
    ("trn1.32xlarge", 8),
];

/// The instance that a pod gets from a pool of its own.
#[track_caller]
fn launch(site: &Site, name: &str, types: &[&str]) -> Value {
    site.cluster.apply_all([pool(name, types, &["on-demand"], ""), pod_for_pool(name)]);
    site.await_running(name, 1);
    site.host_of(name)
}

#[test]
fn a_launch_asks_only_for_what_suits_its_pods() {
    let site = Site::start();
    site.aws.post("ami-release", json!({ "ageSeconds": 23 * 3600 }));
    site.aws.faults(json!({ "deniedTypes": ["m5.large"] }));
    site.cluster.apply_all([pool("first", &["c5.large"], &["on-demand"], ""), class("default", json!({}))]);
    let _controller = site.controller(&[]);

    let image = launch(&site, "first", &["c5.large"])["imageName"].clone();
    assert!(text(&image).ends_with("v20260101"), "{image} is less than a day old");
    the_dry_run_tried_what_the_pool_allows(&site);
    an_ordinary_pod_gets_no_gpu_no_metal_and_no_open_reservation(&site);
    efas_fit_the_network_cards(&site);
}

fn the_dry_run_tried_what_the_pool_allows(site: &Site) {
    let runs = site.aws.list("dryRuns");
    let mut types = runs.iter().flat_map(|run| run["instanceTypes"].as_array().unwrap());
    assert!(types.all(|name| name == "c5.large"), "{runs:?}");
    assert!(runs.iter().any(|run| run["subnets"].as_array().unwrap().len() == ZONES.len()), "{runs:?}");
    let mut denied = site.aws.list("deniedCalls");
    // The oldest policy denies the poll of status checks.
    denied.retain(|call| call["action"] != "DescribeInstanceStatus");
    assert_eq!(denied, Vec::<Value>::new());
}

fn an_ordinary_pod_gets_no_gpu_no_metal_and_no_open_reservation(site: &Site) {
    site.aws.faults(json!({ "deniedTypes": [], "pick": "dearest" }));
    for zone in ZONES {
        let open = json!({ "instanceType": "m5.large", "zone": zone, "count": 1, "matchCriteria": "open" });
        site.aws.post("reservation", open);
    }
    let instance = launch(site, "ordinary", &["m5.large", "g5.xlarge", "m5.metal"]);
    assert_eq!(instance["instanceType"], "m5.large");
    assert_eq!(instance["reservationId"], Value::Null);
}

fn efas_fit_the_network_cards(site: &Site) {
    let app = |instance_type: &str| instance_type.replace('.', "-");
    site.cluster.apply(pool("efa", &EFAS.map(|(instance_type, _)| instance_type), &["on-demand"], ""));
    for (instance_type, efas) in EFAS {
        let spec = json!({ "nodeSelector": { "node.kubernetes.io/instance-type": instance_type } });
        let mut pod = pod(&app(instance_type), "1", &spec.to_string());
        pod["spec"]["containers"][0]["resources"]["limits"] = json!({ "vpc.amazonaws.com/efa": efas.to_string() });
        site.cluster.apply(pod);
    }
    // The double itself objects to an interface on the wrong card or device.
    for (instance_type, efas) in EFAS {
        site.await_running(&app(instance_type), 1);
        let instance = site.host_of(&app(instance_type));
        let interfaces = instance["interfaces"].as_array().unwrap();
        let found = interfaces.iter().filter(|one| text(&one["type"]).starts_with("efa")).count();
        assert_eq!(found, efas, "{instance_type} has {interfaces:?}");
    }
    site.assert_paired(2 + EFAS.len());
}

#[test]
fn launches_go_on_through_outages_full_subnets_empty_replays_and_disrupted_zones() {
    let site = Site::start();
    let mut controller = site.controller(&[]);
    site.cluster.apply(class("default", json!({})));
    launch(&site, "first", &SMALL_TYPES);
    assert!(controller.stop().success());

    // EC2 would launch into these. In the first the node's pod would get no address, and in the second the CNI no
    // spare interface.
    for subnet in site.aws.list("subnets").iter().filter(|subnet| subnet["zone"] != ZONES[2]) {
        let free = if subnet["zone"] == ZONES[0] { 1 } else { 15 };
        site.aws.post("subnet", json!({ "id": subnet["id"], "freeAddresses": free }));
    }
    site.aws.faults(json!({ "outages": ["iam", "ssm"], "pick": "cheapest" }));
    let _successor = site.controller(&[("GC_INTERVAL", "1s"), ("CLOUD_VISIBILITY_WINDOW", "6s")]);
    assert_eq!(launch(&site, "second", &SMALL_TYPES)["zone"], ZONES[2]);
    site.aws.faults(json!({ "outages": [] }));

    for (name, replays, disruption) in [
        ("replayed", json!({ "emptyReplays": true }), "disruptedZones"),
        ("garbled", json!({ "replayError": "InternalError" }), "silentZones"),
    ] {
        site.aws.faults(replays);
        let claim = a_replay_without_ids_launches_no_second_instance(&site, name);
        an_instance_in_a_disrupted_zone_is_neither_given_up_nor_leaked(&site, &claim, name, disruption);
    }
    a_pod_is_told_that_addresses_are_short(&site);
    a_tight_subnet_serves_a_pod_that_has_no_other(&site);
}

/// Returns the claim. Its node never joins, so only EC2 can vouch for its instance.
fn a_replay_without_ids_launches_no_second_instance(site: &Site, name: &str) -> Value {
    let (fleets, instances) = (site.aws.calls("CreateFleet"), site.aws.instances().len());
    site.aws.faults(json!({
        "visibilityDelaySeconds": 2, "neverJoin": true,
        "errors": [{ "action": "CreateFleet", "loseReply": true, "count": 1 }],
    }));
    site.cluster.apply_all([pool(name, &SMALL_TYPES, &["on-demand"], ""), pod_for_pool(name)]);
    let claim = eventually_some("the claim has an instance", PATIENCE, || {
        let claims = site.cluster.select("NodeClaim", &format!("{POOL_LABEL}={name}"));
        claims.into_iter().find(|claim| claim["status"]["providerID"].is_string())
    });
    assert!(site.aws.calls("CreateFleet") >= fleets + 2, "the request was sent again");
    assert_eq!(site.aws.instances().len(), instances + 1);
    site.assert_paired(3);
    claim
}

fn an_instance_in_a_disrupted_zone_is_neither_given_up_nor_leaked(site: &Site, claim: &Value, pod: &str, fault: &str) {
    site.aws.faults(json!({ (fault): ZONES }));
    let (instance, listings) = (site.aws.instances().pop().unwrap(), site.aws.calls("DescribeInstances"));
    eventually("listings have lacked it for longer than the visibility window", PATIENCE, || {
        site.aws.calls("DescribeInstances") > listings + 12
    });
    let latest = site.cluster.get("NodeClaim", name_of(claim));
    assert!(latest.is_object() && latest["metadata"]["deletionTimestamp"].is_null(), "{latest}");
    assert!(site.aws.runs(&instance));

    site.cluster.delete("Pod", pod);
    site.cluster.delete("NodeClaim", name_of(claim));
    eventually("the claim has gone", PATIENCE, || site.cluster.get("NodeClaim", name_of(claim)).is_null());
    assert!(!site.aws.runs(&instance));
    site.aws.faults(json!({ (fault): [] }));
}

fn a_tight_subnet_serves_a_pod_that_has_no_other(site: &Site) {
    let spec = json!({ "nodeSelector": { (POOL_LABEL): "tight", "topology.kubernetes.io/zone": ZONES[1] } });
    site.cluster.apply_all([pool("tight", &SMALL_TYPES, &["on-demand"], ""), pod("tight", "1", &spec.to_string())]);
    eventually("the pod's instance has launched", PATIENCE, || {
        site.aws.instances().iter().any(|one| one["tags"][POOL_LABEL] == "tight" && one["zone"] == ZONES[1])
    });
}

fn a_pod_is_told_that_addresses_are_short(site: &Site) {
    let spec = json!({ "nodeSelector": { (POOL_LABEL): "cramped", "topology.kubernetes.io/zone": ZONES[0] } });
    site.cluster.apply_all([pool("cramped", &SMALL_TYPES, &["on-demand"], ""), pod("cramped", "1", &spec.to_string())]);
    eventually("the pod's event names the shortage", PATIENCE, || {
        site.cluster.has_event("Pod", "cramped", "InsufficientFreeAddressesInSubnet")
    });
    assert!(site.aws.instances().iter().all(|instance| instance["tags"][POOL_LABEL] != "cramped"));
}

#[test]
fn a_successor_sets_the_tags_that_a_killed_leader_did_not() {
    let site = Site::start();
    let Site { aws, cluster } = &site;
    aws.faults(json!({ "denied": ["ec2:CreateTags"] }));
    cluster.apply_all([
        class("default", json!({})),
        pool("main", &["m5.large"], &["on-demand"], ""),
        // More than there are zones, so that some claims are alike.
        deployment("web", 4, MOST_OF_A_NODE, ""),
    ]);
    eventually("the pods exist", PATIENCE, || cluster.list("Pod").len() == 4);
    let mut doomed = site.controller(&[]);
    site.await_running("web", 4);
    doomed.process.signal("KILL");
    doomed.process.wait();
    let mut batched = aws.instances();
    batched.retain(|instance| claim_name(instance).starts_with("batch/"));
    assert!(!batched.is_empty(), "no instance has a batch's tag");

    aws.faults(json!({ "denied": [] }));
    let _successor = site.controller(&[("GC_INTERVAL", "1s"), ("CLOUD_VISIBILITY_WINDOW", "3s")]);
    site.assert_paired(4);
    for instance in &batched {
        assert_eq!(aws.latest(instance)["tags"]["Name"], instance["nodeName"]);
    }
}
