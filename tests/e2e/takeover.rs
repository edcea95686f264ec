//! Switching from Karpenter and back, with no node replaced.

mod karpenter;

use std::time::Duration;

use serde_json::{Value, json};

use self::karpenter::{CLASS_HASH, CLASS_HASH_VERSION, POOL_HASH, POOL_HASH_VERSION, node_name, store};
use crate::harness::{
    Cluster, PATIENCE, class, condition, documents, eventually, eventually_eq, name_of, pod, pool, run, stays, text,
};

/// What a controller is meant to rewrite. Conditions are checked on their own.
const REWRITTEN: [&str; 8] = [
    "resourceVersion",
    "managedFields",
    "conditions",
    "lastPodEventTime",
    POOL_HASH,
    POOL_HASH_VERSION,
    CLASS_HASH,
    CLASS_HASH_VERSION,
];
const LEASE: &str = "kube-system/karpenter-leader-election";
const UNREGISTERED: &str = "karpenter.sh/unregistered";
const SOUND: [&str; 2] = ["older-00000", "newer-00001"];
/// Its pool was edited just before the switch.
const DRIFTED: &str = "newer-00002";
/// It is empty, but its pool uses a field that we do not know.
const UNSUPPORTED: &str = "future-00003";
const EMPTY: &str = "newer-00004";

#[test]
fn karpenters_objects_are_adopted_as_they_are_and_left_as_it_accepts_them() {
    let cluster = Cluster::bare(&["--no-controller-manager"]);
    install_later_crds(&cluster);
    let before = leave_a_fleet(&cluster);
    let claim = |name: &str| cluster.get("NodeClaim", name);
    let is_kept = |name: &str| {
        let claim = claim(name);
        claim.is_object() && claim["metadata"]["deletionTimestamp"].is_null()
    };

    let launch = cluster.controller().env("CATALOG", "").env("GC_INTERVAL", "1s").env("DISRUPTION_INTERVAL", "500ms");
    let mut controller = launch.env("CONSOLIDATION_VALIDATION_DELAY", "1s").start();
    eventually("the empty node goes, so disruption is at work", PATIENCE, || !is_kept(EMPTY));
    eventually("the earlier drift is seen", PATIENCE, || condition(&claim(DRIFTED), "Drifted")["status"] == "True");
    stays(Duration::from_secs(4), || SOUND.into_iter().chain([DRIFTED, UNSUPPORTED]).all(is_kept));
    assert_eq!(controller.metric("karpenter_nodeclaims_created_total", &[]), None);
    let future = cluster.get("NodePool", "future");
    assert_eq!(condition(&future, "Ready")["status"], "False");
    let conditions = future["status"]["conditions"].to_string();
    assert!(conditions.contains("Unsupported") && conditions.contains("laterSetting"), "{conditions}");

    cluster.apply(pod("large", "20", "nodeSelector: {karpenter.sh/nodepool: newer}"));
    cluster.await_running("app=large", 1);
    let node = cluster.get("Pod", "large")["spec"]["nodeName"].clone();
    let is_ours = |claim: &Value| claim["status"]["nodeName"] == node && condition(claim, "Ready")["status"] == "True";
    eventually("its claim is Ready", PATIENCE, || cluster.list("NodeClaim").iter().any(is_ours));

    assert!(controller.stop().success());
    assert_eq!(text(&cluster.get("Lease", LEASE)["spec"]["holderIdentity"]), "");
    for old in &before {
        let (kind, name) = (text(&old["kind"]), name_of(old));
        assert_holds(&cluster.get(kind, name), old, &format!("{kind} {name} "));
    }
    let ours = cluster.list("NodeClaim").into_iter().find(is_ours).unwrap();
    for sound in SOUND.map(claim).iter().chain([&ours]) {
        assert_karpenter_keeps(&cluster, sound);
    }
    assert_eq!(condition(&claim(SOUND[0]), "ConsistentStateFound")["status"], "True");

    let _controller = cluster.controller().env("CATALOG", "").start();
    cluster.patch("Node", &node_name(0), "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}");
    cluster.patch("NodePool", "older", "spec: {template: {metadata: {labels: {team: web}}}}");
    eventually_eq("an adopted claim still drifts", PATIENCE, "NodePoolDrifted", || {
        condition(&claim(SOUND[0]), "Drifted")["reason"].clone()
    });
}

#[test]
fn a_leader_that_stops_leaves_no_node_held_for_steering() {
    let cluster = Cluster::with(&["--no-controller-manager"]);
    // Nobody lifts this taint, so the node is held for as long as steering allows.
    let slow = "template: {spec: {startupTaints: [{key: example.com/booting, effect: NoSchedule}]}}";
    cluster.apply_all([class("default"), pool("main", slow), pod("web", "1", "")]);
    let has_taint = |key: &str, effect: &str| {
        let nodes = cluster.list("Node");
        let mut taints = nodes.iter().filter_map(|node| node["spec"]["taints"].as_array()).flatten();
        taints.any(|taint| taint["key"] == key && taint["effect"] == effect)
    };
    let mut controller = cluster.controller().start();
    eventually("the node is held", PATIENCE, || has_taint(UNREGISTERED, "NoSchedule"));

    assert!(controller.stop().success());
    assert!(!has_taint(UNREGISTERED, "NoSchedule") && !has_taint(UNREGISTERED, "NoExecute"));
    assert!(has_taint("example.com/booting", "NoSchedule"));
    assert_eq!(condition(&cluster.list("NodeClaim")[0], "Registered")["status"], "True");
    assert_eq!(text(&cluster.get("Lease", LEASE)["spec"]["holderIdentity"]), "");
}

/// As a later Karpenter's CRDs would, these admit fields that ours do not.
fn install_later_crds(cluster: &Cluster) {
    for mut crd in documents(&run(cluster.headroom(&cluster.path("kubeconfig")).arg("crds"))) {
        for part in ["spec", "status"] {
            let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part];
            schema["x-kubernetes-preserve-unknown-fields"] = json!(true);
        }
        let name = name_of(&crd).to_owned();
        cluster.apply(crd);
        eventually(&name, PATIENCE, || {
            condition(&cluster.get("CustomResourceDefinition", &name), "Established")["status"] == "True"
        });
    }
}

/// Returns the objects that must outlast the switch.
fn leave_a_fleet(cluster: &Cluster) -> Vec<Value> {
    let resolved = karpenter::resolved_status(cluster);
    let store_later = |mut object: Value| {
        object["status"]["laterFinding"] = json!({"kept": true});
        store(cluster, object)
    };
    let [v4, v5] = ["v4", "v5"].map(|version| store_later(karpenter::class(version, version, &resolved)));
    let mut future = karpenter::pool("future", "v5");
    future["spec"]["laterSetting"] = json!("on");
    let [older, newer, future] =
        [karpenter::pool("older", "v4"), karpenter::pool("newer", "v5"), future].map(store_later);

    let mut lasting = Vec::new();
    let machines = [(&older, &v4), (&newer, &v5), (&newer, &v5), (&future, &v5), (&newer, &v5)];
    for (number, (pool, class)) in machines.into_iter().enumerate() {
        let mut claim = karpenter::claim(number, pool, class);
        let name = name_of(&claim).to_owned();
        if name == DRIFTED {
            claim["metadata"]["annotations"][POOL_HASH] = json!("1");
            claim["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] = json!("true");
        }
        let claim = store_later(claim);
        let node = store(cluster, karpenter::node(&claim));
        if name != EMPTY && name != UNSUPPORTED {
            cluster.apply(pod(&name, "1", &format!("nodeName: {}", name_of(&node))));
        }
        if name != EMPTY {
            lasting.extend([claim, node]);
        }
    }
    lasting.extend([v4, v5, older, newer, future]);
    lasting
}

/// Every field of `old` is still in `new`, with its value.
fn assert_holds(new: &Value, old: &Value, path: &str) {
    let Value::Object(fields) = old else { return assert_eq!(new, old, "{path}") };
    for (name, field) in fields.iter().filter(|(name, _)| !REWRITTEN.contains(&name.as_str())) {
        assert_holds(&new[name], field, &format!("{path}.{name}"));
    }
}

fn assert_karpenter_keeps(cluster: &Cluster, claim: &Value) {
    let (metadata, labels) = (&claim["metadata"], &claim["metadata"]["labels"]);
    let pool = cluster.get("NodePool", text(&labels["karpenter.sh/nodepool"]));
    let class = cluster.get("EC2NodeClass", text(&labels["karpenter.k8s.aws/ec2nodeclass"]));
    let node = cluster.get("Node", text(&claim["status"]["nodeName"]));

    // Karpenter restamps claims only when their parent's version is not its own, and then only those not Drifted.
    for (parent, hash, version) in [(&pool, POOL_HASH, POOL_HASH_VERSION), (&class, CLASS_HASH, CLASS_HASH_VERSION)] {
        let stamps = &parent["metadata"]["annotations"];
        assert!(!["", "v3", "v4", "v5", "v6"].contains(&text(&stamps[version])), "{stamps}");
        assert_eq!(metadata["annotations"][version], stamps[version], "{claim}");
        assert_eq!(metadata["annotations"][hash], stamps[hash], "{claim}");
        assert_eq!(condition(parent, "Ready")["observedGeneration"], parent["metadata"]["generation"]);
    }
    assert_eq!(condition(claim, "Drifted"), Value::Null);
    assert_eq!(claim["status"]["imageID"], class["status"]["amis"][0]["id"]);
    for stage in ["Launched", "Registered", "Initialized", "Ready"].map(|name| condition(claim, name)) {
        assert!(stage["status"] == "True" && stage["observedGeneration"] == metadata["generation"], "{stage}");
    }
    for (object, owner) in [(claim, &pool), (&node, claim)] {
        assert_eq!(object["metadata"]["finalizers"], json!(["karpenter.sh/termination"]));
        assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    }
    assert_holds(&node["metadata"]["labels"], labels, "the node's labels");
    assert_eq!(node["metadata"]["labels"]["karpenter.sh/initialized"], "true");
    assert_eq!(node["spec"]["taints"], Value::Null);
}
