//! Dynamic resource allocation, with the real kube-scheduler allocating from the ResourceSlices of `sim`.

mod drivers;

use std::{fs, time::Duration};

use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, class, deployment, documents, eventually, merged, pod, pool, stays};

const GPU: &str = "nvidia.com/gpu";

/// A DeviceClass with a ResourceClaimTemplate and a ResourceClaim for one of its devices, all of this name.
fn apply_devices(cluster: &Cluster, name: &str, driver: &str) {
    let object = |kind: &str, spec: Value| json!({ "apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": { "name": name }, "spec": spec });
    let selector = json!({ "cel": { "expression": format!("device.driver == '{driver}'") } });
    let claim = json!({ "devices": { "requests": [{ "name": "one", "exactly": { "deviceClassName": name } }] } });
    cluster.apply_all([
        object("DeviceClass", json!({ "selectors": [selector] })),
        object("ResourceClaimTemplate", json!({ "spec": claim })),
        object("ResourceClaim", claim),
    ]);
}

/// Adds `g5.xlarge`, a dearer `m.medium` with one GPU.
fn add_gpu_type(cluster: &Cluster) {
    let mut catalog = documents(&fs::read_to_string(cluster.path("catalog.json")).unwrap()).remove(0);
    let overlay = format!("{{name: g5.xlarge, capacity: {{{GPU}: '1'}}, allocatable: {{{GPU}: '1'}}}}");
    let mut gpu_type = merged(catalog["instanceTypes"][1].clone(), &overlay);
    for offering in gpu_type["offerings"].as_array_mut().unwrap() {
        offering["price"] = json!(1.0);
    }
    catalog["instanceTypes"].as_array_mut().unwrap().push(gpu_type);
    cluster.write("catalog.json", catalog.to_string());
}

#[test]
fn pods_get_nodes_through_templates_shared_claims_and_extended_resources() {
    let cluster = Cluster::with(&["--feature-gates=DRAExtendedResource=true"]);
    add_gpu_type(&cluster);
    let _controller = cluster.controller().brisk().start();
    let class = merged(class("default"), "metadata: {annotations: {sim.headroom.sh/dra-drivers: gpu.nvidia.com}}");
    cluster.apply_all([class, pool("main", "")]);
    apply_devices(&cluster, "gpu", "gpu.nvidia.com");
    apply_devices(&cluster, "fpga", "fpga.example.com");
    let await_nodes = |count: usize| {
        let nodes = cluster.await_nodes("main", count);
        assert_eq!(cluster.list("NodeClaim").len(), count);
        nodes
    };

    cluster.apply(deployment("own", 2, "100m", "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"));
    cluster.await_running("app=own", 2);
    for node in await_nodes(2) {
        assert!(cluster.get("Node", &node)["status"]["allocatable"][GPU].is_null(), "no device plugin lists it");
    }

    cluster.apply(deployment("shared", 2, "100m", "resourceClaims: [{name: gpu, resourceClaimName: gpu}]"));
    cluster.await_running("app=shared", 2);
    await_nodes(3);
    assert_eq!(cluster.get("ResourceClaim", "gpu")["status"]["reservedFor"].as_array().unwrap().len(), 2);

    cluster.apply(pod("exotic", "100m", "resourceClaims: [{name: fpga, resourceClaimTemplateName: fpga}]"));
    eventually("the driver is named", PATIENCE, || cluster.has_event("Pod", "exotic", "DRA driver fpga.example.com"));

    cluster.patch("DeviceClass", "gpu", json!({ "spec": { "extendedResourceName": GPU } }));
    let mut classic = pod("classic", "100m", "");
    classic["spec"]["containers"][0]["resources"]["limits"][GPU] = json!("1");
    cluster.apply(classic);
    cluster.await_running("app=classic", 1);
    let nodes = await_nodes(4);

    // By CPU all would fit on one node, but no GPU is free.
    cluster.patch("NodePool", "main", "spec: {disruption: {consolidateAfter: 0s}}");
    stays(Duration::from_secs(3), || await_nodes(4) == nodes);
    cluster.scale("own", 1);
    cluster.await_nodes("main", 3);
    assert_eq!(["app=own", "app=shared", "app=classic"].map(|labels| cluster.running(labels)), [1, 2, 1]);
}
