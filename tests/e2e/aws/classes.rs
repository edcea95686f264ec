//! Node classes: their images, their conditions, their clean-up, and what they learn from nodes.

use std::fs;

use serde_json::{Value, json};

use super::site::{POOL_LABEL, SMALL_TYPES, Site, claim_name, class, m5_large_price, pod_for_pool, pool};
use crate::harness::{PATIENCE, condition, documents, eventually, eventually_eq, merged, pod, text};

#[test]
fn every_family_joins_and_a_class_says_what_is_wrong_and_cleans_up() {
    // So that the class's profiles are found by a listing.
    let site = Site::with_current_policy();
    let _controller = site.controller(&[]);
    a_denied_dry_run_shows_until_it_is_allowed(&site);
    unsupported_fields_are_named(&site);
    each_node_gets_its_image_and_user_data(&site);
    a_deleted_class_outlives_its_claims_and_leaves_nothing(&site);
}

#[track_caller]
fn await_condition(site: &Site, class: &str, name: &str, status: &str, reason: &str) -> Value {
    let look = || condition(&site.cluster.get("EC2NodeClass", class), name);
    eventually_eq(&format!("{name} of {class}"), PATIENCE, json!([status, reason]), || {
        let found = look();
        json!([found["status"], found["reason"]])
    });
    look()
}

fn a_denied_dry_run_shows_until_it_is_allowed(site: &Site) {
    let denial = json!({ "action": "RunInstances", "code": "UnauthorizedOperation", "dryRuns": true });
    site.aws.faults(json!({ "errors": [denial] }));
    site.cluster.apply(class("default", json!({})));
    let validation = await_condition(site, "default", "ValidationSucceeded", "False", "RunInstancesAuthCheckFailed");
    assert!(text(&validation["message"]).contains("UnauthorizedOperation"), "{validation}");
    assert_eq!(condition(&site.cluster.get("EC2NodeClass", "default"), "Ready")["status"], "False");

    site.aws.faults(json!({ "errors": [] }));
    await_condition(site, "default", "Ready", "True", "Ready");
    assert_eq!(site.aws.instances().len(), 0, "a dry run launches nothing");
}

fn unsupported_fields_are_named(site: &Site) {
    let spec = json!({
        "amiSelectorTerms": [{ "alias": "bottlerocket@latest" }], "kubelet": { "serializeImagePulls": false },
    });
    site.cluster.apply(class("further", spec));
    let ready = await_condition(site, "further", "Ready", "False", "Unsupported");
    assert!(text(&ready["message"]).contains("spec.kubelet.serializeImagePulls"), "{ready}");
}

/// All that a custom image needs in order to join.
fn own_node_config(site: &Site) -> String {
    let kubeconfig = documents(&fs::read_to_string(site.cluster.path("kubeconfig")).unwrap()).remove(0);
    let server = &kubeconfig["clusters"][0]["cluster"];
    let cluster = json!({
        "name": "test", "cidr": "10.96.0.0/16",
        "apiServerEndpoint": server["server"], "certificateAuthority": server["certificate-authority-data"],
    });
    let kubelet = json!({ "flags": ["--register-with-taints=karpenter.sh/unregistered:NoExecute"] });
    let spec = json!({ "cluster": cluster, "kubelet": kubelet });
    json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec }).to_string()
}

fn each_node_gets_its_image_and_user_data(site: &Site) {
    let node_config = own_node_config(site);
    let bottlerocket = json!({
        "amiSelectorTerms": [{ "alias": "bottlerocket@latest" }], "instanceProfile": "node-profile",
        "kubelet": { "maxPods": 20 }, "userData": "[settings.kernel]\nlockdown = 'integrity'\n",
    });
    let custom = json!({
        "amiFamily": "Custom", "amiSelectorTerms": [{ "name": "amazon-eks-node-al2023-x86_64-standard-*" }],
        "userData": node_config,
    });
    for (name, spec) in [("bottlerocket", bottlerocket), ("custom", custom)] {
        let of_class = json!({ "template": { "spec": { "nodeClassRef": { "name": name } } } }).to_string();
        let pool = pool(name, &SMALL_TYPES, &["on-demand"], &of_class);
        site.cluster.apply_all([class(name, spec), pool, pod_for_pool(name)]);
    }
    let arm = json!({ "nodeSelector": { (POOL_LABEL): "mixed", "kubernetes.io/arch": "arm64" } });
    let mut gpu = pod("gpu", "1", "");
    gpu["spec"]["containers"][0]["resources"]["limits"] = json!({ "nvidia.com/gpu": "1" });
    let mixed = pool("mixed", &["c6g.xlarge", "g5.xlarge"], &["on-demand"], "");
    site.cluster.apply_all([mixed, pod("arm", "1", &arm.to_string()), gpu]);

    for (app, image) in [
        ("arm", "amazon-eks-node-al2023-arm64-standard-"),
        ("gpu", "amazon-eks-node-al2023-x86_64-nvidia-"),
        ("bottlerocket", "bottlerocket-aws-k8s-"),
        ("custom", "amazon-eks-node-al2023-x86_64-standard-"),
    ] {
        site.await_running(app, 1);
        let instance = site.host_of(app);
        assert!(text(&instance["imageName"]).starts_with(image), "{app} runs on {}", instance["imageName"]);
    }
    assert_eq!(site.aws.instances().len(), 4);
    assert_eq!(site.host_of("custom")["userData"], node_config);

    let instance = site.host_of("bottlerocket");
    assert_eq!(instance["instanceProfile"], "node-profile");
    assert!(text(&instance["userData"]).contains("lockdown"));
    assert_eq!(site.cluster.get("Node", text(&instance["nodeName"]))["status"]["capacity"]["pods"], "20");
}

fn a_deleted_class_outlives_its_claims_and_leaves_nothing(site: &Site) {
    let owns = |class: &str| {
        ["launchTemplates", "instanceProfiles"]
            .map(|kind| site.aws.list(kind).iter().any(|one| one["tags"]["karpenter.k8s.aws/ec2nodeclass"] == class))
    };
    let instance = site.host_of("custom");
    site.cluster.delete("EC2NodeClass", "custom");
    eventually("the class says that it waits for its claim", PATIENCE, || {
        let events = site.cluster.events("EC2NodeClass", "custom");
        events.iter().any(|event| event["reason"] == "WaitingOnNodeClaimTermination")
    });
    assert_eq!(owns("custom"), [true, true]);
    assert!(site.aws.runs(&instance));

    site.cluster.delete("Pod", "custom");
    site.cluster.delete("NodeClaim", claim_name(&instance));
    eventually("the class has gone", PATIENCE, || site.cluster.get("EC2NodeClass", "custom").is_null());
    assert_eq!((owns("custom"), owns("default")), ([false, false], [true, true]));
    assert!(!site.aws.runs(&instance));
}

#[test]
fn an_isolated_vpc_runs_on_list_prices_and_memory_is_learned_for_good() {
    let site = Site::start();
    // An m5.large is estimated to have 6903 MiB for pods, and turns out to have 5879.
    site.aws.faults(json!({ "memoryOverheadPercent": 20, "pick": "cheapest" }));
    let hungry = |name: &str| {
        let container = "{name: main, image: pause, resources: {requests: {memory: 6500Mi}}}";
        merged(pod(name, "1", ""), &format!("spec: {{containers: [{container}]}}"))
    };
    let launched = || -> Vec<Value> { site.aws.instances().iter().map(|one| one["instanceType"].clone()).collect() };

    let mut controller = site.controller(&[("ISOLATED_VPC", "true")]);
    site.cluster.apply_all([
        class("default", json!({ "instanceProfile": "node-profile" })),
        pool("main", &["m5.large", "m5.xlarge"], &["on-demand"], ""),
        hungry("first"),
    ]);
    site.await_running("first", 1);
    assert_eq!(launched(), ["m5.large", "m5.xlarge"]);
    assert_eq!(m5_large_price(&controller), Some(0.096), "the built-in list price");
    // The account asks the same, so only this shows where the price came from.
    assert_eq!(site.aws.calls("GetProducts"), 0);

    // With no node left, only the class can remember.
    site.cluster.delete("Pod", "first");
    site.delete_claims();
    assert!(controller.stop().success());
    // The successor's first lookup is throttled through all its attempts, which says nothing about the class.
    site.aws.faults(json!({ "errors": [{ "action": "DescribeSubnets", "code": "RequestLimitExceeded", "count": 4 }] }));
    let readiness = || condition(&site.cluster.get("EC2NodeClass", "default"), "Ready");
    let ready = readiness();
    let _successor = site.controller(&[("ISOLATED_VPC", "true")]);
    site.cluster.apply(hungry("second"));
    site.await_running("second", 1);
    assert_eq!(launched(), ["m5.large", "m5.xlarge", "m5.xlarge"]);
    assert_eq!(readiness(), ready);

    let state = site.aws.state();
    let mut actions = state["calls"].as_object().unwrap().keys();
    let unreachable = actions.find(|action| *action == "GetProducts" || action.contains("InstanceProfile"));
    assert_eq!(unreachable, None, "Pricing and IAM have no VPC endpoint");
}
