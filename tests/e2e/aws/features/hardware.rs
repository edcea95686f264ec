//! What a node is expected to have and to cost, and what happens when it has less.

use headroom::units::Quantity;
use serde_json::{Value, json};

use super::{CAPACITY_TYPE, backdate_launch, claim_and_node, class_and_pool, instances_of};
use crate::aws::site::{MOST_OF_A_NODE, POOL_LABEL, SMALL_TYPES, Site, class, pod_for_pool, pool};
use crate::harness::{PATIENCE, condition, eventually, eventually_some, name_of, pod, text};

const GPU: &str = "nvidia.com/gpu";

#[test]
fn launches_heed_gpu_fractions_overlays_and_user_data_and_nodes_that_fall_short_are_noticed() {
    let site = Site::start();
    site.aws.faults(json!({ "pick": "cheapest" }));
    // Steering would keep a node without its GPU from registering for half a minute.
    let _controller =
        site.controller(&[("FEATURE_GATES", "NodeOverlay=true,NodeRepair=true"), ("DISABLE_POD_STEERING", "true")]);
    site.cluster.apply(class("default", json!({})));
    only_a_pod_that_asks_gets_a_fraction_of_a_gpu(&site);
    an_overlay_makes_on_demand_cheaper_than_spot(&site);
    what_user_data_reserves_is_kept_and_planned_with(&site);
    a_node_with_too_little_memory_is_inconsistent(&site);
    a_node_whose_gpu_never_appears_is_given_up(&site);
}

fn gpu_pod(name: &str, selector: Value) -> Value {
    let mut pod = pod(name, "1", &json!({ "nodeSelector": selector }).to_string());
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({ (GPU): "1" });
    pod
}

fn only_a_pod_that_asks_gets_a_fraction_of_a_gpu(site: &Site) {
    // g5.xlarge, and g6f.large at a fifth of its price. To name the types would be to ask for them.
    let mut gpus = pool("gpus", &[], &["on-demand"], "");
    gpus["spec"]["template"]["spec"]["requirements"][0] =
        json!({ "key": "karpenter.k8s.aws/instance-gpu-name", "operator": "In", "values": ["a10g", "l4"] });
    site.cluster.apply(gpus);
    for (app, selector, instance_type) in [
        ("whole", json!({ (POOL_LABEL): "gpus" }), "g5.xlarge"),
        ("fraction", json!({ "karpenter.k8s.aws/instance-family": "g6f" }), "g6f.large"),
    ] {
        site.cluster.apply(gpu_pod(app, selector));
        site.await_running(app, 1);
        assert_eq!(site.host_of(app)["instanceType"], instance_type);
        for object in claim_and_node(site, app) {
            assert_eq!(object["status"]["allocatable"][GPU], "1", "{object}");
        }
    }
    assert_eq!(instances_of(site, "gpus").len(), 2);
}

fn an_overlay_makes_on_demand_cheaper_than_spot(site: &Site) {
    let requirements = json!([
        { "key": POOL_LABEL, "operator": "In", "values": ["deal"] },
        { "key": CAPACITY_TYPE, "operator": "In", "values": ["on-demand"] },
    ]);
    site.cluster.apply_all(["deal", "plain"].map(|name| pool(name, &SMALL_TYPES, &["spot", "on-demand"], "")));
    site.cluster.apply(json!({
        "apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": { "name": "discount" },
        "spec": { "requirements": requirements, "priceAdjustment": "-90%" },
    }));
    site.cluster.await_condition("NodeOverlay", "discount", "Ready", "True");
    site.cluster.apply_all(["deal", "plain"].map(pod_for_pool));
    for (name, capacity_type) in [("deal", "on-demand"), ("plain", "spot")] {
        site.await_running(name, 1);
        assert_eq!(site.host_of(name)["capacityType"], capacity_type, "in the pool {name}");
    }
}

fn what_user_data_reserves_is_kept_and_planned_with(site: &Site) {
    let config =
        json!({ "kubeReserved": { "cpu": "1", "memory": "2Gi" }, "evictionHard": { "memory.available": "500Mi" } });
    let user_data = json!({
        "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": { "kubelet": { "config": config } },
    });
    let [class, mut pool] = class_and_pool("frugal", json!({ "userData": user_data.to_string() }));
    pool["spec"]["template"]["spec"]["requirements"][0]["values"] = json!(["m5.large", "m5.xlarge"]);
    let spec = json!({ "nodeSelector": { (POOL_LABEL): "frugal" } });
    site.cluster.apply_all([class, pool, pod("frugal", MOST_OF_A_NODE, &spec.to_string())]);
    site.await_running("frugal", 1);
    let launched: Vec<_> = instances_of(site, "frugal").iter().map(|one| one["instanceType"].clone()).collect();
    assert_eq!(launched, ["m5.xlarge"], "an m5.large has one CPU left");
    for object in claim_and_node(site, "frugal") {
        let amount = |list: &str, name: &str| text(&object["status"][list][name]).parse::<Quantity>().unwrap();
        let withheld = ["cpu", "memory"].map(|name| amount("capacity", name) - amount("allocatable", name));
        assert_eq!(withheld, [Quantity::ONE, Quantity::whole((2048 + 500) << 20)], "{object}");
    }
}

fn a_node_with_too_little_memory_is_inconsistent(site: &Site) {
    site.aws.faults(json!({ "memoryOverheadPercent": 30 }));
    let mut pod = pod_for_pool("short");
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("256Mi");
    site.cluster.apply_all(class_and_pool("short", json!({})));
    site.cluster.apply(pod);
    site.await_running("short", 1);
    site.aws.faults(json!({ "memoryOverheadPercent": 7.5 }));
    let [claim, _] = claim_and_node(site, "short");
    let found = site.cluster.await_condition("NodeClaim", name_of(&claim), "ConsistentStateFound", "False");
    assert_eq!(found["reason"], "ConsistencyCheckFailed");
    assert!(text(&found["message"]).contains("memory"), "{found}");
}

fn a_node_whose_gpu_never_appears_is_given_up(site: &Site) {
    let no_driver =
        json!({ "amiFamily": "AL2023", "amiSelectorTerms": [{ "name": "amazon-eks-node-al2023-x86_64-standard-*" }] });
    let [class, mut pool] = class_and_pool("blind", no_driver);
    pool["spec"]["template"]["spec"]["requirements"][0]["values"] = json!(["g5.xlarge"]);
    site.cluster.apply_all([class, pool, gpu_pod("blind", json!({ (POOL_LABEL): "blind" }))]);
    let claim = eventually_some("the claim waits for its GPU", PATIENCE, || {
        let claims = site.cluster.select("NodeClaim", &format!("{POOL_LABEL}=blind"));
        claims.into_iter().find(|claim| condition(claim, "Initialized")["reason"] == "ResourceNotRegistered")
    });
    let (name, node) = (name_of(&claim), text(&claim["status"]["nodeName"]));

    // An idle node would go for not initialising in time. One that runs a pod is left to repair.
    site.cluster.apply(pod("lodger", "1", &json!({ "nodeSelector": { "kubernetes.io/hostname": node } }).to_string()));
    site.cluster.await_running("app=lodger", 1);
    site.cluster.delete("Pod", "blind");
    backdate_launch(site, name);
    eventually("an event gives the cause", PATIENCE, || {
        site.cluster.has_event("NodeClaim", name, "the devices that it was launched for have not appeared")
    });
    eventually("the claim has gone", PATIENCE, || site.cluster.get("NodeClaim", name).is_null());
    assert!(!site.aws.runs(&instances_of(site, "blind")[0]));
}
