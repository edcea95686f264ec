//! `headroom plan` with reservations, static pools, overlays, buffers, devices and the less common classes.

use serde_json::{Value, json};

use crate::{
    desk::{Desk, ask, ask_with, assert_has, column},
    manifests::{CLASS, market, open_pool, pool, requiring, web},
};

const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

fn plan(catalog: &Value, manifests: &[&str]) -> Value {
    ask_with(catalog, "plan -o json", manifests.concat()).json()
}

fn plan_built_in(manifests: &[&str]) -> Value {
    let desk = Desk::new();
    desk.write("input.yaml", manifests.concat());
    desk.run("plan -o json input.yaml").json()
}

/// How many new nodes have this value in this field.
fn count(plan: &Value, field: &str, value: &str) -> usize {
    plan["nodeClaims"].as_array().unwrap().iter().filter(|claim| claim[field] == value).count()
}

fn overlay(key: &str, value: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: karpenter.sh/v1alpha1\nkind: NodeOverlay\nmetadata: {{name: own}}\n\
         spec: {{requirements: [{{key: {key}, operator: In, values: [{value}]}}], {spec}}}\n"
    )
}

#[test]
fn a_reservation_is_filled_exactly_and_the_rest_falls_back_or_is_told_why_not() {
    let mut catalog = market();
    let reserved = json!({"zone": "z-1a", "capacityType": "reserved", "price": 0.25, "reservation": {"id": "cr-1", "available": 2}});
    catalog["instanceTypes"][0]["offerings"].as_array_mut().unwrap().push(reserved);
    let with = |allowed| plan(&catalog, &[&requiring(&open_pool(), CAPACITY_TYPE, allowed), &web(5, "")]);
    for (allowed, expected) in [
        ("reserved, on-demand", [2, 3, 0]),
        ("reserved, spot", [2, 0, 3]),
        ("on-demand", [0, 5, 0]),
        ("reserved", [2, 0, 0]),
    ] {
        let plan = with(allowed);
        assert_eq!(
            ["reserved", "on-demand", "spot"].map(|kind| count(&plan, "capacityType", kind)),
            expected,
            "{allowed}"
        );
    }
    assert_has(
        &with("reserved")["unschedulable"][0]["message"].to_string(),
        &["reservation is full", "cr-1", "2 of 2"],
    );
}

#[test]
fn a_static_pool_gets_its_replicas_within_its_limit_whatever_pods_wait() {
    for (spec, pods, launched, missing) in
        [("replicas: 2", 0, 2, 0), ("replicas: 2", 3, 2, 0), ("replicas: 3\n  limits: {nodes: 2}", 0, 2, 1)]
    {
        let plan = plan(&market(), &[&pool("main", "", spec), &web(pods, "")]);
        assert_eq!(count(&plan, "nodePool", "main"), launched, "{plan}");
        assert_eq!(plan["staticPools"][0]["missing"], missing, "{plan}");
        assert_eq!(plan["unschedulable"].to_string().contains("it is static"), pods > launched, "{plan}");
    }
}

#[test]
fn an_overlay_can_make_on_demand_cheaper_than_spot() {
    for (spec, bought, cost) in [
        ("price: '0.05'", "on-demand", 0.05),
        ("priceAdjustment: '-80%'", "on-demand", 0.05),
        ("priceAdjustment: '-10%'", "spot", 0.1),
    ] {
        let plan = plan(&market(), &[&open_pool(), &web(1, ""), &overlay(CAPACITY_TYPE, "on-demand", spec)]);
        assert_eq!(json!([plan["nodeClaims"][0]["capacityType"], plan["hourlyCost"]]), json!([bought, cost]), "{spec}");
    }
}

#[test]
fn an_overlay_adds_capacity_to_the_pool_that_it_names_alone() {
    let pools = pool("first", "", "weight: 10") + &pool("second", "", "");
    let pods = web(4, "").replace("{cpu: 3}", "{example.com/dongle: 1}");
    assert_eq!(plan(&market(), &[&pools, &pods])["nodeClaims"], json!([]));
    let dongles = overlay("karpenter.sh/nodepool", "second", "capacity: {example.com/dongle: 2}");
    assert_eq!(
        column(&plan(&market(), &[&pools, &pods, &dongles])["nodeClaims"], "nodePool"),
        json!(["second", "second"])
    );
}

#[test]
fn a_buffer_gets_nodes_and_never_the_last_of_a_limit() {
    let buffer = "---\napiVersion: autoscaling.x-k8s.io/v1beta1\nkind: CapacityBuffer\nmetadata: {name: spare}\n\
                  spec: {replicas: 2, scalableRef: {apiGroup: apps, kind: Deployment, name: web}}\n";
    for (limits, nodes, missing) in [("", 4, 0), ("limits: {cpu: 8}", 2, 2)] {
        let plan = plan(&market(), &[buffer, &pool("main", "", limits), &web(2, "")]);
        assert_eq!((count(&plan, "nodePool", "main"), &plan["unschedulable"]), (nodes, &json!([])), "{plan}");
        assert_eq!(plan["capacityBuffers"][0]["missing"], missing, "{plan}");
    }
}

#[test]
fn a_device_claim_gets_a_gpu_and_an_unknown_driver_is_named() {
    let claiming = |driver: &str| {
        let template = format!(
            "---\napiVersion: resource.k8s.io/v1\nkind: DeviceClass\nmetadata: {{name: {driver}}}\n\
             spec: {{selectors: [{{cel: {{expression: \"device.driver == '{driver}'\"}}}}]}}\n\
             ---\napiVersion: resource.k8s.io/v1\nkind: ResourceClaimTemplate\nmetadata: {{name: one}}\n\
             spec: {{spec: {{devices: {{requests: [{{name: main, exactly: {{deviceClassName: {driver}}}}}]}}}}}}\n"
        );
        let pool = requiring(&open_pool(), "node.kubernetes.io/instance-type", "m5.8xlarge, g5.2xlarge");
        plan_built_in(&[&pool, &template, &web(2, "resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]")])
    };
    assert_eq!(column(&claiming("gpu.nvidia.com")["nodeClaims"], "instanceType"), json!(["g5.2xlarge", "g5.2xlarge"]));
    let unknown = claiming("fpga.example.com");
    assert_eq!(unknown["nodeClaims"], json!([]));
    assert_has(&unknown["unschedulable"][0]["message"].to_string(), &["fpga.example.com"]);
}

#[test]
fn a_class_decides_the_operating_system() {
    for (alias, selector, runs) in [
        ("al2", "kubernetes.io/os: linux", true),
        ("al2", "kubernetes.io/os: windows", false),
        ("windows2019", "node.kubernetes.io/windows-build: 10.0.17763", true),
        ("windows2022", "node.kubernetes.io/windows-build: 10.0.20348", true),
        ("windows2022", "node.kubernetes.io/windows-build: 10.0.17763", false),
        ("windows2025", "kubernetes.io/os: windows", true),
        ("windows2025", "kubernetes.io/os: linux", false),
    ] {
        let plan = plan_built_in(&[
            &CLASS.replace("al2023", alias),
            &open_pool(),
            &web(1, &format!("nodeSelector: {{{selector}}}")),
        ]);
        assert_eq!(
            count(&plan, "nodePool", "main"),
            usize::from(runs),
            "{alias}, {selector}: {}",
            plan["unschedulable"]
        );
    }
}

#[test]
fn a_toleration_can_compare_numbers() {
    let graded = pool("main", "taints: [{key: sla, value: '950', effect: NoSchedule}]", "");
    for (operator, value, code) in [("Gt", 900, 0), ("Gt", 950, 3), ("Lt", 1000, 0), ("Lt", 950, 3)] {
        let pods = web(1, &format!("tolerations: [{{key: sla, operator: {operator}, value: '{value}'}}]"));
        assert_eq!(ask("plan --check", [graded.as_str(), &pods].concat()).code, Some(code), "{operator} {value}");
    }
}

#[test]
fn the_schedulers_default_spreads_count() {
    let spread =
        json!({"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"});
    let config = json!({"podTopologySpread": {"defaultConstraints": [spread]}});
    for (flag, zones) in [(String::new(), 1), (format!("--scheduler-config {config}"), 2)] {
        let input = open_pool() + &web(2, "").replace("cpu: 3", "cpu: 1");
        let plan = ask_with(market(), &format!("plan -o json {flag}"), input).json();
        assert_eq!(["z-1a", "z-1b"].iter().filter(|zone| count(&plan, "zone", zone) > 0).count(), zones, "{plan}");
    }
}

#[test]
fn what_user_data_reserves_is_planned_with() {
    let user_data = "  userData: |\n    apiVersion: node.eks.aws/v1alpha1\n    kind: NodeConfig\n    \
                     spec: {kubelet: {config: {kubeReserved: {cpu: 1500m}}}}\n";
    let pool = requiring(&open_pool(), "node.kubernetes.io/instance-type", "m5.xlarge, m5.2xlarge");
    for (extra, size) in [("", "m5.xlarge"), (user_data, "m5.2xlarge")] {
        assert_eq!(plan_built_in(&[CLASS, extra, &pool, &web(1, "")])["nodeClaims"][0]["instanceType"], size);
    }
}

#[test]
fn ordinary_pods_get_no_gpu_or_metal_while_another_type_will_do() {
    for (allowed, expected) in [("g4dn.xlarge, c5.metal, m5.24xlarge", "m5.24xlarge"), ("g4dn.xlarge", "g4dn.xlarge")] {
        let plan = plan_built_in(&[&requiring(&open_pool(), "node.kubernetes.io/instance-type", allowed), &web(1, "")]);
        assert_eq!(plan["nodeClaims"][0]["instanceTypes"], json!([expected]));
    }
}

#[test]
fn the_built_in_shapes_have_real_branch_interfaces_and_the_rarer_families() {
    let types = |allowed: &str, replicas: usize, resource: &str| {
        let pods = web(replicas, "").replace("cpu: 3", &format!("cpu: 100m, {resource}: 1"));
        let plan = plan_built_in(&[&requiring(&open_pool(), "node.kubernetes.io/instance-type", allowed), &pods]);
        count(&plan, "instanceType", allowed)
    };
    let eni = "vpc.amazonaws.com/pod-eni";
    assert_eq!([types("m5.large", 9, eni), types("m5.large", 10, eni)], [1, 2]);
    assert_eq!([types("m5.xlarge", 18, eni), types("m5.xlarge", 19, eni)], [1, 2]);
    assert_eq!(types("g4ad.xlarge", 1, "amd.com/gpu"), 1);
    for name in ["dl1.24xlarge", "p3.2xlarge", "f1.2xlarge"] {
        assert_eq!(types(name, 1, "ephemeral-storage"), 1, "{name}");
    }
    // AL2023 does not run on it.
    let pool = requiring(&open_pool(), "node.kubernetes.io/instance-type", "a1.xlarge").replace("amd64", "arm64");
    let plan = plan_built_in(&[&CLASS.replace("al2023@", "bottlerocket@"), &pool, &web(1, "")]);
    assert_eq!(count(&plan, "instanceType", "a1.xlarge"), 1);
}

#[test]
fn a_slice_of_a_gpu_is_bought_only_when_it_is_asked_for() {
    let pool = requiring(&open_pool(), "karpenter.k8s.aws/instance-category", "g");
    let pod = web(1, "").replace("cpu: 3", "cpu: 1, nvidia.com/gpu: 1");
    let is_slice = |manifests: &[&str]| {
        let plan = plan_built_in(manifests);
        plan["nodeClaims"][0]["instanceType"].as_str().unwrap().starts_with("g6f.")
    };
    let adding =
        |resource: &str| overlay("karpenter.k8s.aws/instance-family", "g6f", &format!("capacity: {{{resource}: 1}}"));
    assert!(!is_slice(&[&pool, &pod, &adding("example.com/fuse")]));
    assert!(is_slice(&[&pool, &pod, &adding("nvidia.com/gpu")]));
    assert!(!is_slice(&[&requiring(
        &crate::manifests::pool("main", "", "replicas: 1"),
        "karpenter.k8s.aws/instance-category",
        "g"
    )]));
}
