//! Manifests that a cluster accepts, and that do not mean what their author thinks.

use crate::{
    desk::{Desk, ask, assert_has},
    manifests::{EMPTY_NODE, open_pool, pool, web},
};

fn plan(pool: String) -> String {
    ask("plan", [pool, web(1, "")].concat()).text()
}

fn nodes(manifests: &[String]) -> usize {
    ask("plan -o json", manifests.concat()).json()["nodeClaims"].as_array().unwrap().len()
}

#[test]
fn a_limit_whose_key_looks_misspelt_is_named() {
    assert_has(&plan(pool("main", "", "limits: {cpus: 10}")), &["cpus", "limits nothing"]);
    assert!(!plan(pool("main", "", "limits: {example.com/fpga: 10}")).contains("limits nothing"));
}

#[test]
fn a_field_that_the_api_server_would_prune_is_named() {
    assert_has(&plan(pool("main", "kubelet: {maxPods: 5}", "")), &["spec.template.spec.kubelet"]);
}

#[test]
fn budgets_that_never_open_are_named() {
    let halves = |second: &str| {
        let budgets = format!(
            "[{{nodes: '0', schedule: 0 6 * * *, duration: 12h}}, {{nodes: '0', schedule: 0 18 * * *, duration: {second}}}]"
        );
        ask("plan", [pool("main", "", &format!("disruption: {{budgets: {budgets}}}")), EMPTY_NODE.to_owned()].concat())
            .text()
    };
    assert_has(&halves("12h"), &["budgets", "no gap"]);
    assert!(!halves("11h").contains("no gap"));
}

#[test]
fn the_requirement_that_leaves_a_pool_no_types_is_named() {
    let barren = open_pool()
        .replace("[amd64]}", "[amd64]}, {key: node.kubernetes.io/instance-type, operator: In, values: [m.larg]}");
    assert_has(&plan(barren), &["instance-type"]);
}

#[test]
fn a_daemon_set_that_wants_an_unknown_device_keeps_no_pod_off_a_node() {
    let daemon = web(1, "")
        .replace("Deployment", "DaemonSet")
        .replace("web", "agent")
        .replace("requests: {cpu: 3}", "limits: {example.com/fuse: 1}");
    assert_eq!(nodes(&[open_pool(), daemon, web(1, "")]), 1);
}

#[test]
fn a_claim_that_binds_at_once_and_does_not_exist_yet_holds_no_pod_back() {
    let class = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: now}, provisioner: disks}\n";
    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: now, accessModes: [ReadWriteOnce]}}\n";
    let db = web(1, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]");
    assert_eq!(nodes(&[open_pool(), class.to_owned(), claim.to_owned(), db]), 1);
}

#[test]
fn offline_a_pod_gets_the_region_that_it_names_and_the_toleration_that_eks_adds() {
    let desk = Desk::new();
    let gpus = pool("main", "taints: [{key: nvidia.com/gpu, effect: NoSchedule}]", "");
    let pod = web(1, "nodeSelector: {topology.kubernetes.io/region: eu-west-1}")
        .replace("requests: {cpu: 3}", "limits: {nvidia.com/gpu: 1}");
    desk.write("all.yaml", [gpus, pod].concat());
    assert_has(&desk.run("plan all.yaml").text(), &["eu-west-1"]);
}

#[test]
fn a_name_longer_than_kubernetes_allows_is_refused() {
    ask("plan", web(2_000, "").replace("{name: web}", &format!("{{name: {}}}", "a".repeat(300))))
        .assert_fails_with(&["input.yaml", "253"]);
}
