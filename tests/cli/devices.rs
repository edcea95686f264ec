//! `headroom plan` with resource claims, on the built-in shapes.

use serde_json::{Value, json};

use crate::{
    desk::{Desk, assert_has, column},
    manifests::{node, open_pool, pool, requiring, web},
};

const CLAIMS: &str = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]";
const IMPLICIT: &str = "cpu: 1, deviceclass.resource.kubernetes.io/gpu: 1";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> String {
    format!("---\n{}\n", json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

/// With the DeviceClass `gpu`.
fn plan(manifests: &[&str]) -> Value {
    let spec = json!({"selectors": [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]});
    let desk = Desk::new();
    desk.write("input.yaml", object("resource.k8s.io/v1", "DeviceClass", "gpu", spec) + &manifests.concat());
    desk.run("plan -o json input.yaml").json()
}

fn pool_of(types: &str) -> String {
    requiring(&open_pool(), INSTANCE_TYPE, types)
}

fn template(devices: Value) -> String {
    object("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu", json!({"spec": {"devices": devices}}))
}

fn exactly(request: Value) -> String {
    template(json!({"requests": [{"name": "main", "exactly": request}]}))
}

fn one_gpu() -> String {
    exactly(json!({"deviceClassName": "gpu"}))
}

/// A request for a GPU whose attributes pass `test`.
fn selecting(test: &str) -> Value {
    let expression = format!("device.attributes['gpu.nvidia.com'].{test}");
    json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]})
}

/// `preferred`, else any GPU.
fn preferring(mut preferred: Value) -> String {
    preferred["name"] = json!("best");
    let any = json!({"name": "any", "deviceClassName": "gpu"});
    template(json!({"requests": [{"name": "main", "firstAvailable": [preferred, any]}]}))
}

/// A g5.xlarge with its one GPU, which a pod holds through the implicit resource.
fn busy_node() -> String {
    let attributes = json!({"type": {"string": "gpu"}, "driverVersion": {"version": "570.1.0"}});
    let slice = json!({
        "driver": "gpu.nvidia.com",
        "nodeName": "busy",
        "pool": {"name": "busy", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-0", "attributes": attributes}],
    });
    let resources = json!({"requests": {"deviceclass.resource.kubernetes.io/gpu": 1}});
    let pod = json!({"nodeName": "busy", "containers": [{"name": "main", "image": "pause", "resources": resources}]});
    [
        node("busy", "us-east-1a", "on-demand").replace("m.large", "g5.xlarge"),
        object("resource.k8s.io/v1", "ResourceSlice", "busy", slice),
        object("v1", "Pod", "holder", pod),
    ]
    .concat()
}

fn daemon(claims: &str) -> String {
    let deployment = web(1, claims).replace("  replicas: 1\n", "").replace("cpu: 3", "cpu: 10m");
    deployment.replace("Deployment", "DaemonSet").replace("web", "agent")
}

fn launched(plan: &Value) -> Value {
    column(&plan["nodeClaims"], "instanceType")
}

#[track_caller]
fn assert_refused(plan: &Value, reason: &str) {
    assert_eq!(launched(plan), json!([]));
    assert_has(&plan["unschedulable"][0]["message"].to_string(), &[reason]);
}

#[test]
fn the_first_alternative_that_a_pool_can_launch_is_taken() {
    let h100 = preferring(selecting("productName.contains('H100')"));
    let four = preferring(json!({"deviceClassName": "gpu", "count": 4}));
    let tainted = pool("big", "taints: [{key: big, effect: NoSchedule}]", "");
    let limited = pool("main", "", "limits: {cpu: 8}");
    let pinned = format!("{CLAIMS}\n      nodeSelector: {{karpenter.k8s.aws/instance-family: g5}}");
    for (pools, claim, pod, expected) in [
        (pool_of("g5.xlarge, p5.48xlarge"), &h100, CLAIMS, "p5.48xlarge"),
        (pool_of("g5.xlarge"), &h100, CLAIMS, "g5.xlarge"),
        (pool_of("g5.xlarge") + &tainted, &h100, CLAIMS, "g5.xlarge"),
        (pool_of("g5.xlarge, p5.48xlarge"), &h100, pinned.as_str(), "g5.xlarge"),
        (pool_of("g5.xlarge, g5.12xlarge"), &four, CLAIMS, "g5.12xlarge"),
        (pool_of("g5.xlarge"), &four, CLAIMS, "g5.xlarge"),
        (requiring(&limited, INSTANCE_TYPE, "g5.xlarge, g5.12xlarge"), &four, CLAIMS, "g5.xlarge"),
    ] {
        assert_eq!(launched(&plan(&[&pools, claim, &web(1, pod)])), json!([expected]), "{pools}{claim}{pod}");
    }
}

#[test]
fn an_alternative_is_passed_over_if_its_pool_and_the_pod_cannot_agree() {
    let h100 = preferring(selecting("productName.contains('H100')"));
    let big = |spec: &str| requiring(&pool("big", "", spec), INSTANCE_TYPE, "p5.48xlarge");
    for (key, own, other) in [
        ("karpenter.sh/capacity-type", "on-demand", "spot"),
        ("topology.kubernetes.io/zone", "us-east-1a", "us-east-1b"),
        ("example.com/tier", "a", "b"),
    ] {
        let pod = web(1, &format!("{CLAIMS}\n      nodeSelector: {{{key}: {own}}}"));
        let small = requiring(&pool_of("g5.xlarge"), key, own);
        let with = |value: &str| launched(&plan(&[&small, &requiring(&big(""), key, value), &h100, &pod]));
        assert_eq!([with(own), with(other)], [json!(["p5.48xlarge"]), json!(["g5.xlarge"])], "{key}");
    }
    let closed = big("limits: {nodes: 0}");
    assert_eq!(launched(&plan(&[&pool_of("g5.xlarge"), &closed, &h100, &web(1, CLAIMS)])), json!(["g5.xlarge"]));
}

#[test]
fn the_implicit_resource_of_a_class_gets_a_gpu() {
    let plan = plan(&[&pool_of("m5.large, g5.xlarge"), &web(2, "").replace("cpu: 3", IMPLICIT)]);
    assert_eq!(launched(&plan), json!(["g5.xlarge", "g5.xlarge"]));
}

#[test]
fn the_implicit_resource_of_a_running_pod_takes_its_gpu() {
    let with = |node: &str| launched(&plan(&[&pool_of("g5.xlarge"), node, &one_gpu(), &web(1, CLAIMS)]));
    assert_eq!(with(&busy_node()), json!(["g5.xlarge"]));
    assert_eq!(with(&busy_node().replace("deviceclass.resource.kubernetes.io/gpu", "memory")), json!([]));
}

#[test]
fn a_daemon_sets_claim_takes_a_gpu_of_each_node() {
    for (claims, expected) in [("", "g5.xlarge"), (CLAIMS, "g5.12xlarge")] {
        let plan = plan(&[&pool_of("g5.xlarge, g5.12xlarge"), &one_gpu(), &daemon(claims), &web(1, CLAIMS)]);
        assert_eq!(json!([launched(&plan), plan["warnings"]]), json!([[expected], []]));
    }
}

#[test]
fn a_daemon_sets_missing_template_is_warned_of() {
    let plan = plan(&[&pool_of("m5.xlarge"), &daemon(CLAIMS), &web(1, "")]);
    assert_eq!(launched(&plan), json!(["m5.xlarge"]));
    assert_has(&plan["warnings"].to_string(), &["DaemonSet default/agent", "ResourceClaimTemplate gpu does not exist"]);
}

#[test]
fn a_driver_version_comes_from_any_node_or_is_named_as_unknown() {
    let newer_than = |version: &str, node: &str| {
        let claim = exactly(selecting(&format!("driverVersion.isGreaterThan(semver('{version}'))")));
        plan(&[&pool_of("g6.xlarge"), node, &claim, &web(1, CLAIMS)])
    };
    assert_refused(&newer_than("550.0.0", ""), "the unknown device attribute driverVersion");
    assert_eq!(launched(&newer_than("550.0.0", &busy_node())), json!(["g6.xlarge"]));
    assert_refused(&newer_than("580.0.0", &busy_node()), "no known instance type has");
}

#[test]
fn only_an_attribute_that_no_device_has_is_called_unknown() {
    let with = |claim: &str| plan(&[&open_pool(), claim, &web(1, CLAIMS)]);
    assert_refused(&with(&exactly(selecting("productName == 'Voodoo'"))), "no known instance type has");
    let other_domain = exactly(selecting("pcieRoot == 'a'")).replace("gpu.nvidia.com", "resource.kubernetes.io");
    assert_refused(&with(&other_domain), "attribute resource.kubernetes.io/pcieRoot");
}

#[test]
fn a_g7e_is_known_by_its_architecture() {
    let claim = exactly(selecting("architecture == 'Blackwell'"));
    assert_eq!(launched(&plan(&[&pool_of("g5.xlarge, g7e.2xlarge"), &claim, &web(1, CLAIMS)])), json!(["g7e.2xlarge"]));
}

#[test]
fn a_capacity_request_is_a_minimum() {
    for (requests, expected) in [
        (json!({"memory": "15Gi"}), "g4dn.xlarge"),
        (json!({"memory": "40Gi"}), "g6e.xlarge"),
        (json!({"gpu.nvidia.com/memory": "40Gi"}), "g6e.xlarge"),
    ] {
        let claim = exactly(json!({"deviceClassName": "gpu", "capacity": {"requests": requests}}));
        let plan = plan(&[&pool_of("g4dn.xlarge, g6e.xlarge"), &claim, &web(1, CLAIMS)]);
        assert_eq!(launched(&plan), json!([expected]), "{claim}");
    }
}

#[test]
fn a_request_of_an_unknown_form_gets_no_node() {
    for (claim, reason) in [
        (template(json!({"requests": [{"name": "main", "deviceClassName": "gpu"}]})), "neither exactly nor"),
        (exactly(json!({"deviceClassName": "gpu", "allocationMode": "Most"})), "allocationMode Most"),
    ] {
        assert_refused(&plan(&[&open_pool(), &claim, &web(1, CLAIMS)]), reason);
    }
}

#[test]
fn constraints_are_warned_of() {
    let claim = template(json!({
        "requests": [{"name": "main", "exactly": {"deviceClassName": "gpu"}}],
        "constraints": [{"matchAttribute": "resource.kubernetes.io/pcieRoot"}],
    }));
    let plan = plan(&[&pool_of("g5.xlarge"), &claim, &web(1, CLAIMS)]);
    assert_eq!(launched(&plan), json!(["g5.xlarge"]));
    assert_has(&plan["warnings"].to_string(), &["Deployment default/web", "matchAttribute"]);
}
