//! Objects as Karpenter leaves them in a cluster, status included.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{self, Cluster, PATIENCE, eventually_some, name_of, text};

pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
pub const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const CLASS_HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
const ZONE: &str = "us-east-1a";
pub const INSTANCE_TYPE: &str = "m5.4xlarge";

fn yesterday() -> String {
    (Timestamp::now() - SignedDuration::from_hours(24)).strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn true_conditions(types: &[&str]) -> Value {
    let condition = |name: &&str| {
        json!({
            "type": name,
            "status": "True",
            "reason": name,
            "message": "",
            "observedGeneration": 1,
            "lastTransitionTime": yesterday(),
        })
    };
    types.iter().map(condition).collect()
}

fn owned_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "blockOwnerDeletion": true,
    }])
}

/// Writes the object with its status, and returns it with the metadata that the API server gave it.
pub fn store(cluster: &Cluster, mut object: Value) -> Value {
    let status = object.as_object_mut().and_then(|fields| fields.remove("status")).expect("it has a status");
    let mut stored = cluster.try_apply(&object).unwrap();
    cluster.patch_status(text(&object["kind"]), name_of(&object), &status);
    stored["status"] = status;
    stored
}

/// The images, subnets and groups of the simulated cloud, which Karpenter would have found too.
pub fn resolved_status(cluster: &Cluster) -> Value {
    let mut controller = cluster.controller().env("CATALOG", "").start();
    cluster.apply(harness::class("probe"));
    let status = eventually_some("a class is resolved", PATIENCE, || {
        Some(cluster.get("EC2NodeClass", "probe")["status"].clone()).filter(|status| status["amis"].is_array())
    });
    controller.stop();
    status
}

/// `version` is that of the class's hash, which differs between Karpenter's releases.
pub fn class(name: &str, version: &str, resolved_status: &Value) -> Value {
    let mut class = harness::class(name);
    class["metadata"]["annotations"] = json!({CLASS_HASH: "4950366118253097694", CLASS_HASH_VERSION: version});
    class["metadata"]["finalizers"] = json!(["karpenter.k8s.aws/termination"]);
    class["status"] = resolved_status.clone();
    class["status"]["conditions"] = true_conditions(&[
        "AMIsReady",
        "SubnetsReady",
        "SecurityGroupsReady",
        "InstanceProfileReady",
        "CapacityReservationsReady",
        "PlacementGroupReady",
        "ValidationSucceeded",
        "Ready",
    ]);
    class
}

pub fn pool(name: &str, class: &str) -> Value {
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name, "annotations": {POOL_HASH: "6821555240594823858", POOL_HASH_VERSION: "v3"}},
        "spec": {
            "template": {"spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": class},
                "expireAfter": "720h",
                "requirements": [
                    {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
                    {"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": ["c", "m", "r"]},
                    {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["4"]},
                ],
            }},
            "disruption": {
                "consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s", "budgets": [{"nodes": "100%"}],
            },
        },
        "status": {
            "nodeClassObservedGeneration": 1,
            "conditions": true_conditions(&[
                "ValidationSucceeded", "NodeClassReady", "NodeRegistrationHealthy", "Ready",
            ]),
        },
    })
}

pub fn node_name(number: usize) -> String {
    format!("ip-10-0-{}-{}.ec2.internal", number / 256, number % 256)
}

/// The claim of a working node. `pool` is as [`store`] returned it.
pub fn claim(number: usize, pool: &Value, class: &Value) -> Value {
    let (pool_name, class_name) = (name_of(pool), name_of(class));
    let (pool_notes, class_notes) = (&pool["metadata"]["annotations"], &class["metadata"]["annotations"]);
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "name": format!("{pool_name}-{number:05}"),
            "generateName": format!("{pool_name}-"),
            "finalizers": ["karpenter.sh/termination"],
            "ownerReferences": owned_by(pool),
            "annotations": {
                POOL_HASH: pool_notes[POOL_HASH],
                POOL_HASH_VERSION: pool_notes[POOL_HASH_VERSION],
                CLASS_HASH: class_notes[CLASS_HASH],
                CLASS_HASH_VERSION: class_notes[CLASS_HASH_VERSION],
                "compatibility.karpenter.k8s.aws/cluster-name-tagged": "true",
                "karpenter.k8s.aws/instance-profile-name": "test_15263850527054157411",
                "karpenter.k8s.aws/tagged": "true",
                "karpenter.sh/nodeclaim-min-values-relaxed": "false",
            },
            "labels": {
                "karpenter.k8s.aws/ec2nodeclass": class_name,
                "karpenter.k8s.aws/instance-category": "m",
                "karpenter.k8s.aws/instance-cpu": "16",
                "karpenter.k8s.aws/instance-family": "m5",
                "karpenter.k8s.aws/instance-generation": "5",
                "karpenter.k8s.aws/instance-hypervisor": "nitro",
                "karpenter.k8s.aws/instance-memory": "65536",
                "karpenter.k8s.aws/instance-size": "4xlarge",
                "karpenter.sh/capacity-type": "on-demand",
                "karpenter.sh/nodepool": pool_name,
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": INSTANCE_TYPE,
                "topology.k8s.aws/zone-id": "use1-az1",
                "topology.kubernetes.io/region": "us-east-1",
                "topology.kubernetes.io/zone": ZONE,
            },
        },
        "spec": {
            "nodeClassRef": pool["spec"]["template"]["spec"]["nodeClassRef"],
            "expireAfter": "720h",
            "resources": {"requests": {"cpu": "12150m", "memory": "40Gi", "pods": "25"}},
            "requirements": [
                {"key": "karpenter.sh/nodepool", "operator": "In", "values": [pool_name]},
                {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
                {"key": "karpenter.k8s.aws/ec2nodeclass", "operator": "In", "values": [class_name]},
                {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gte", "values": ["5"]},
                {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [INSTANCE_TYPE, "m6i.4xlarge"]},
            ],
        },
        "status": {
            "providerID": format!("aws:///{ZONE}/i-{number:017x}"),
            "nodeName": node_name(number),
            "imageID": class["status"]["amis"][0]["id"],
            "capacity": {"cpu": "16", "memory": "60620Mi", "pods": "234", "ephemeral-storage": "20Gi"},
            "allocatable": {"cpu": "15890m", "memory": "57691Mi", "pods": "234", "ephemeral-storage": "17Gi"},
            "lastPodEventTime": yesterday(),
            "conditions": true_conditions(&["Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready"]),
        },
    })
}

/// The node of a claim as [`store`] returned it.
pub fn node(claim: &Value) -> Value {
    let (metadata, status) = (&claim["metadata"], &claim["status"]);
    let mut labels = metadata["labels"].clone();
    labels["kubernetes.io/hostname"] = status["nodeName"].clone();
    labels["karpenter.sh/registered"] = json!("true");
    labels["karpenter.sh/initialized"] = json!("true");
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": status["nodeName"],
            "labels": labels,
            "annotations": metadata["annotations"],
            "finalizers": metadata["finalizers"],
            "ownerReferences": owned_by(claim),
        },
        "spec": {"providerID": status["providerID"]},
        "status": {
            "capacity": status["capacity"],
            "allocatable": status["allocatable"],
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    })
}
