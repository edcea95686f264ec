//! `headroom why`: its answers and its fixes.

use serde_json::json;

use crate::{
    desk::{ask, ask_with, assert_has},
    manifests::{EMPTY_NODE, blocked, market, node, open_pool, pool, requiring, tainted_pool, web},
};

#[test]
fn why_gives_the_patch_for_a_limit_and_aims_it_at_the_same_cluster() {
    let patch = r#"kubectl patch nodepool main --type merge -p '{"spec":{"limits":{"cpu":"12"}}}' --context=prod"#;
    let text = ask("why deploy/web --context prod -f", blocked()).text();
    assert_has(&text, &["no node is coming", "operator", patch, "+$0.25/h", "a node will be launched"]);
    assert!(text.find("LimitExceeded") < text.find("TaintNotTolerated"), "{text}");

    let groups = &ask("why -o json -f", blocked()).json()["groups"];
    assert_eq!((&groups[0]["state"], &groups[0]["owner"]), (&json!("no_node_coming"), &json!("operator")));
    assert_eq!(groups[1]["state"], "will_launch");
}

#[test]
fn the_toleration_that_why_prints_gets_the_pod_a_node() {
    let answer = ask("why web-0 -o json -f", [tainted_pool(), web(1, "")].concat()).json();
    let toleration = answer["groups"][0]["fixes"][0]["podSpec"].as_str().unwrap();
    assert_eq!(ask("plan --check", [tainted_pool(), web(1, toleration)].concat()).code, Some(0));
}

#[test]
fn why_offers_no_toleration_that_would_not_help() {
    let text = ask("why -f", [tainted_pool(), web(1, "nodeSelector: {team: search}")].concat()).text();
    assert_has(&text, &["a toleration is not enough", "team=search"]);
}

#[test]
fn why_corrects_slips_in_labels_and_names() {
    for (selector, meant) in [("{taem: payments}", "did you mean team?"), ("{team: paymnets}", "team=payments?")] {
        let text = ask("why -f", [open_pool(), web(1, &format!("nodeSelector: {selector}"))].concat()).text();
        assert_has(&text, &["workload's owner", meant]);
    }
    ask("why deploy/wbe -f", blocked()).assert_fails_with(&["did you mean deployment/web?"]);
    ask("why node/idel -f", open_pool() + EMPTY_NODE).assert_fails_with(&["did you mean idle?"]);
}

#[test]
fn why_knows_gates_room_on_nodes_and_nodes() {
    let state = |input: &[&str]| ask("why -o json -f", input.concat()).json()["groups"][0]["state"].clone();
    let gated = "---\napiVersion: v1\nkind: Pod\nmetadata: {name: held}\n\
                 spec: {schedulingGates: [{name: quota}], containers: [{name: main, image: pause}]}\n";
    assert_eq!(state(&[&open_pool(), gated]), "gated");
    assert_eq!(state(&[&open_pool(), EMPTY_NODE, &web(1, "")]), "fits_existing_node");

    let node = ask("why node/idle -o json -f", open_pool() + EMPTY_NODE).json();
    assert_eq!((&node["nodePool"], &node["hourlyCost"]), (&json!("main"), &json!(0.25)));
}

#[test]
fn why_gives_all_that_keeps_a_node_with_its_budget_its_back_off_and_its_expiry() {
    let pause = r#"{"nodeclaim/c1": {"strikes": 1, "until": "2999-01-01T00:00:00Z", "cause": "it timed out"}}"#;
    let budgets = "disruption: {budgets: [{nodes: 50%}, {nodes: '0', schedule: '@daily', duration: 24h}]}";
    let main = pool("main", "", budgets)
        .replace("{name: main}", &format!("{{name: main, annotations: {{headroom.sh/move-backoffs: '{pause}'}}}}"));
    let rest = "---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: c1, creationTimestamp: '2020-01-01T00:00:00Z', labels: {karpenter.sh/nodepool: main}}
spec: {expireAfter: 876000h, requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}
status: {providerID: 'aws:///z-1a/i-1'}
---
apiVersion: v1
kind: Pod
metadata: {name: db, annotations: {karpenter.sh/do-not-disrupt: 'true'}}
spec: {nodeName: idle, containers: [{name: main, image: pause}]}
";
    let text = ask("why node/idle -f", [&main, EMPTY_NODE, rest].concat()).text();
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, &["pod default/db has", "not tried again until 2999-01-01", "budgets[1]", "expires at 2119-"]);
    assert!(!words.contains("can go now"), "{text}");
}

#[test]
fn why_gives_the_numbers_of_the_brake_on_repair() {
    let ready = |name| node(name, "z-1a", "on-demand");
    let down =
        |name| ready(name).replace("status: 'True'", "status: 'False', lastTransitionTime: '2020-01-01T00:00:00Z'");
    let blockers = |second: String| {
        let dump = [open_pool(), down("n1"), second, ready("n3")].concat();
        ask("why node/n1 -o json -f", dump).json()["blockers"].to_string()
    };
    assert_has(&blockers(down("n2")), &["2 of 3 nodes are unhealthy", "more than 20%", "none is repaired"]);
    assert!(!blockers(ready("n2")).contains("none is repaired"));
}

#[test]
fn why_does_not_advise_waiting_for_a_static_pool_or_a_full_reservation() {
    let mut catalog = market();
    let reserved = json!({"zone": "z-1a", "capacityType": "reserved", "price": 0.25, "reservation": {"id": "cr-1", "available": 1}});
    catalog["instanceTypes"][0]["offerings"].as_array_mut().unwrap().push(reserved);
    for (main, cause, advice) in [
        (
            pool("main", "", "replicas: 1"),
            "it is static, and launches no node beyond its 1 replica",
            "raise spec.replicas of nodepool main, or add a pool that is not static",
        ),
        (
            requiring(&open_pool(), "karpenter.sh/capacity-type", "reserved"),
            "its capacity reservation is full: cr-1 (1 of 1 used)",
            "enlarge the capacity reservation, or let the pod and nodepool main use on-demand nodes",
        ),
    ] {
        let group = &ask_with(&catalog, "why -o json -f", main + &web(2, "")).json()["groups"][0];
        assert_eq!(group["message"], format!("fits nodepool main, but {cause}"));
        assert_eq!(group["fixes"], json!([{ "message": advice }]));
    }
}
