//! The drivers other than NVIDIA's.

use std::fs;

use serde_json::json;

use super::apply_devices;
use crate::harness::{Cluster, class, documents, merged, pod, pool, text};

/// A name for the class and the pod, the driver, and the one type that has such a device, with its resource.
const DRIVERS: [(&str, &str, &str, &str); 2] = [
    ("neuron", "neuron.aws.com", "inf2.xlarge", "aws.amazon.com/neuron"),
    ("efa", "dra.net", "c5n.9xlarge", "vpc.amazonaws.com/efa"),
];

#[test]
fn claims_for_neuron_and_efa_get_the_types_that_have_them() {
    let cluster = Cluster::start();
    let mut catalog = documents(&fs::read_to_string(cluster.path("catalog.json")).unwrap()).remove(0);
    for (name, driver, instance_type, resource) in DRIVERS {
        let device = json!({ (resource): "1" });
        let overlay = json!({ "name": instance_type, "capacity": device, "allocatable": device });
        let with_device = merged(catalog["instanceTypes"][2].clone(), &overlay.to_string());
        catalog["instanceTypes"].as_array_mut().unwrap().push(with_device);
        apply_devices(&cluster, name, driver);
    }
    cluster.write("catalog.json", catalog.to_string());
    let _controller = cluster.controller().start();
    let drivers = "metadata: {annotations: {sim.headroom.sh/dra-drivers: 'neuron.aws.com,dra.net'}}";
    cluster.apply_all([merged(class("default"), drivers), pool("main", "")]);
    for (name, ..) in DRIVERS {
        cluster.apply(pod(name, "100m", &format!("resourceClaims: [{{name: one, resourceClaimName: {name}}}]")));
    }

    for (name, driver, instance_type, resource) in DRIVERS {
        cluster.await_running(&format!("app={name}"), 1);
        let node = cluster.get("Node", text(&cluster.get("Pod", name)["spec"]["nodeName"]));
        assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/instance-type"], instance_type);
        assert!(node["status"]["allocatable"][resource].is_null(), "no device plugin lists it");
        let claim = cluster.get("ResourceClaim", name);
        assert_eq!(claim["status"]["allocation"]["devices"]["results"][0]["driver"], driver);
    }
    cluster.await_nodes("main", 2);
    assert_eq!(cluster.list("NodeClaim").len(), 2);
}
