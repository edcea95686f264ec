//! The CRDs on a real API server: their defaults, and what their schemas and CEL rules refuse.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Cluster, capacity_limit, class, documents, merged, pool, repository, text};

fn requiring(requirement: &str) -> Value {
    pool("bad", &format!("template: {{spec: {{requirements: [{requirement}]}}}}"))
}

fn class_with(spec: &str) -> Value {
    merged(class("bad"), &format!("spec: {{{spec}}}"))
}

fn claim() -> Value {
    let spec = pool("any", "")["spec"]["template"]["spec"].take();
    json!({ "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": { "name": "one" }, "spec": spec })
}

#[track_caller]
fn assert_refused(cluster: &Cluster, object: &Value, cause: &str) {
    let Err(refusal) = cluster.try_apply(object) else { panic!("this was accepted: {object}") };
    assert!(refusal.code == 422 && refusal.message.contains(cause), "expected {cause:?}, not {refusal:?}");
}

#[test]
fn the_api_server_applies_the_defaults_and_rules() {
    let cluster = Cluster::with(&["--no-scheduler", "--no-controller-manager"]);
    fills_in_defaults(&cluster);
    refuses_bad_pools_and_limits(&cluster);
    refuses_bad_classes(&cluster);
    refuses_changes_to_what_is_fixed(&cluster);
    accepts_the_examples(&cluster);
}

fn fills_in_defaults(cluster: &Cluster) {
    let mut plain = pool("plain", "");
    plain["spec"].as_object_mut().unwrap().remove("disruption");
    let stored = cluster.try_apply(&plain).unwrap();
    assert_eq!(stored["spec"]["template"]["spec"]["expireAfter"], "720h");
    let disruption = json!({
        "consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s", "budgets": [{ "nodes": "10%" }],
    });
    assert_eq!(stored["spec"]["disruption"], disruption);

    let options = json!({
        "httpEndpoint": "enabled", "httpProtocolIPv6": "disabled", "httpPutResponseHopLimit": 1, "httpTokens": "required",
    });
    assert_eq!(cluster.try_apply(&class("plain")).unwrap()["spec"]["metadataOptions"], options);
    assert_eq!(cluster.try_apply(&claim()).unwrap()["spec"]["expireAfter"], "720h");
}

fn refuses_bad_pools_and_limits(cluster: &Cluster) {
    let selector = "{limits: {cpu: 1}, nodeSelector: {matchExpressions: [{key: team, operator: In}]}}";
    for (object, cause) in [
        (pool("bad", "weight: 101"), "spec.weight"),
        (pool("bad", "limits: {cpu: lots}"), "spec.limits.cpu"),
        (pool("bad", "{replicas: 1, weight: 5}"), "cannot have a weight"),
        (pool("bad", "{replicas: 1, limits: {cpu: 4}}"), "can limit only nodes"),
        (pool("bad", "disruption: {consolidateAfter: soon}"), "consolidateAfter"),
        (pool("bad", "disruption: {budgets: [{nodes: '1', schedule: '@daily'}]}"), "must be set together"),
        (pool("bad", "template: {metadata: {labels: {karpenter.sh/mine: a}}}"), "restricted"),
        (requiring("{key: kubernetes.io/hostname, operator: Exists}"), "restricted"),
        (requiring("{key: karpenter.sh/nodepool, operator: Exists}"), "restricted"),
        (requiring("{key: team, operator: Like}"), "operator"),
        (requiring("{key: team, operator: In}"), "at least one value"),
        (requiring("{key: team, operator: Gt, values: [many]}"), "a whole number"),
        (requiring("{key: team, operator: In, values: [a], minValues: 2}"), "minValues"),
        (capacity_limit("bad", "limits: {}"), "spec.limits"),
        (capacity_limit("bad", selector), "need values"),
    ] {
        assert_refused(cluster, &object, cause);
    }
    cluster.apply(capacity_limit("good", "limits: {hourly-cost: '2.5', unready-nodes: 3, nvidia.com/gpu: 8}"));
}

fn refuses_bad_classes(cluster: &Cluster) {
    for (spec, cause) in [
        ("instanceProfile: both", "exactly one of role and instanceProfile"),
        ("amiSelectorTerms: [{id: ami-1}]", "amiFamily is required"),
        ("amiFamily: Bottlerocket", "the alias's family"),
        ("amiSelectorTerms: [{alias: al2023@latest}, {id: ami-1}]", "must be the only term"),
        ("subnetSelectorTerms: [{}]", "needs tags or id"),
        ("subnetSelectorTerms: [{id: subnet-1, tags: {a: b}}]", "id cannot be combined with tags"),
        ("tags: {karpenter.sh/nodepool: mine}", "karpenter.sh/nodepool"),
        ("blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {encrypted: true}}]", "volumeSize or snapshotID"),
    ] {
        assert_refused(cluster, &class_with(spec), cause);
    }
}

fn refuses_changes_to_what_is_fixed(cluster: &Cluster) {
    cluster.apply_all([pool("fixed", ""), claim()]);
    assert_refused(cluster, &pool("fixed", "template: {spec: {nodeClassRef: {kind: Other}}}"), "immutable");
    assert_refused(cluster, &pool("fixed", "replicas: 2"), "cannot be added or removed");
    assert_refused(cluster, &merged(claim(), "spec: {expireAfter: 1h}"), "immutable");
    cluster.apply(pool("fixed", "template: {spec: {nodeClassRef: {name: other}}}"));
}

fn accepts_the_examples(cluster: &Cluster) {
    let files = fs::read_dir(repository("examples")).unwrap();
    let objects = files.flat_map(|file| documents(&fs::read_to_string(file.unwrap().path()).unwrap()));
    let is_ours = |object: &Value| ["NodePool", "EC2NodeClass", "CapacityLimit"].contains(&text(&object["kind"]));
    let ours: Vec<_> = objects.filter(is_ours).collect();
    assert!(!ours.is_empty());
    cluster.apply_all(ours);
}
