//! What `plan` and `why` say of static pools, buffers, overlays and placement groups.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    desk::{Desk, ask, assert_has, column},
    manifests::{CLASS, node, open_pool, pool, requiring, running, web},
};

fn claim(node: &str) -> String {
    format!(
        "---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {{name: c-{node}, creationTimestamp: '2020-01-01T00:00:00Z', labels: {{karpenter.sh/nodepool: main}}}}
spec: {{expireAfter: Never, requirements: [], nodeClassRef: {{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}}}
status: {{providerID: 'aws:///z-1a/i-{node}'}}
"
    )
}

/// A static pool with two nodes and no claims, where only `n1` has a pod.
fn two_nodes(replicas: usize) -> String {
    let nodes = ["n1", "n2"].map(|name| node(name, "z-1a", "on-demand")).concat();
    [pool("main", "", &format!("replicas: {replicas}")), nodes, running("web", "n1", "cpu: 1")].concat()
}

fn two_claimed_nodes(replicas: usize) -> String {
    [two_nodes(replicas), claim("n1"), claim("n2")].concat()
}

fn why_node(name: &str, input: &str) -> Value {
    ask(&format!("why node/{name} -o json -f"), input).json()
}

fn static_pool(input: &str) -> Value {
    ask("plan -o json", input).json()["staticPools"][0].clone()
}

#[test]
fn plan_and_why_agree_on_the_nodes_that_a_static_pool_gives_up() {
    for (replicas, states, removing) in [
        (2, ["stays", "stays"], Value::Null),
        (1, ["stays", "due"], json!(["n2"])),
        (0, ["due", "due"], json!(["n2", "n1"])),
    ] {
        let input = two_claimed_nodes(replicas);
        assert_eq!(json!(["n1", "n2"].map(|name| why_node(name, &input)["state"].clone())), json!(states));
        assert_eq!(static_pool(&input)["removing"], removing);
        assert_eq!(static_pool(&two_nodes(replicas))["removing"], removing, "without claims");
    }
    let input = two_claimed_nodes(1);
    assert_has(&ask("plan", &input).text(), &["NodePool main keeps 1 node, and removes n2"]);
    assert_has(&why_node("n1", &input)["message"].to_string(), &["keeps 1 node"]);
    assert_has(&why_node("n2", &input)["message"].to_string(), &["can go now", "more nodes than replicas"]);
}

#[test]
fn a_pause_holds_a_scale_down_and_is_named() {
    let pause = "---\napiVersion: headroom.sh/v1alpha1\nkind: DisruptionPolicy\nmetadata: {name: p}\n\
                 spec: {pausedUntil: '2999-01-01T00:00:00Z'}\n";
    let said = "DisruptionPolicy p pauses disruption until 2999-01-01T00:00:00Z";
    let input = two_claimed_nodes(1) + pause;
    let (node, planned) = (why_node("n2", &input), static_pool(&input));
    assert_eq!((&node["state"], &node["blockers"]), (&json!("stays"), &json!([said])));
    assert_eq!(node["notes"], json!(["Its pool keeps 1 node, so it goes once nothing holds it."]));
    assert_eq!((&planned["removing"], &planned["held"]), (&Value::Null, &json!(["n2"])));
    assert_eq!(planned["message"], format!("keeps 1 node, but cannot remove n2 yet: {said}"));
}

#[test]
fn why_says_what_would_block_the_drain_of_a_surplus_node() {
    let protected = "---\napiVersion: v1\nkind: Pod\nmetadata: {name: db, annotations: {karpenter.sh/do-not-disrupt: 'true'}}\n\
                     spec: {nodeName: n2, containers: [{name: main, image: pause}]}\n";
    let node = why_node("n2", &(two_claimed_nodes(0) + protected));
    assert_eq!(node["state"], "due");
    assert_has(&node["notes"].to_string(), &["drain would be blocked", "pod default/db has"]);
}

#[test]
fn a_host_under_a_full_limit_gives_up_its_rest_only_for_a_buffer_that_could_use_it() {
    let history = json!({"hosts": {"c-n1": [Timestamp::now().as_second(), 1]}});
    let metadata = format!("{{name: main, annotations: {{headroom.sh/move-history: '{history}'}}}}");
    let main = pool("main", "", "limits: {cpu: 4}").replace("{name: main}", &metadata);
    let blocked = web(1, "nodeSelector: {karpenter.sh/nodepool: main}");
    let cluster =
        [main, pool("other", "", ""), node("n1", "z-1a", "on-demand"), claim("n1"), running("db", "n1", "cpu: 2")];
    for (buffered, rests) in [("main", false), ("other", true)] {
        let buffer = format!(
            "---\napiVersion: autoscaling.x-k8s.io/v1beta1\nkind: CapacityBuffer\nmetadata: {{name: spare}}\n\
             spec: {{replicas: 1, podTemplateRef: {{name: spare}}}}\n\
             ---\napiVersion: v1\nkind: PodTemplate\nmetadata: {{name: spare}}\ntemplate: {{spec: {{\
             nodeSelector: {{karpenter.sh/nodepool: {buffered}}}, \
             containers: [{{name: main, image: pause, resources: {{requests: {{cpu: 1}}}}}}]}}}}\n"
        );
        let answer = why_node("n1", &(cluster.concat() + &blocked + &buffer)).to_string();
        assert_eq!(answer.contains("it took in moved pods"), rests, "{answer}");
    }
}

#[test]
fn the_json_of_why_has_the_static_pools_and_buffers_that_are_short() {
    let buffer = "---\napiVersion: autoscaling.x-k8s.io/v1beta1\nkind: CapacityBuffer\nmetadata: {name: spare}\n\
                  spec: {replicas: 2, scalableRef: {apiGroup: apps, kind: Deployment, name: web}}\n";
    let pools = pool("short", "", "replicas: 3\n  limits: {nodes: 1}") + &pool("whole", "", "replicas: 1");
    let input = [pools.as_str(), buffer, &web(1, "nodeSelector: {team: search}")].concat();
    let answer = ask("why -o json -f", &input).json();
    for (key, name) in [("staticPools", "short"), ("capacityBuffers", "spare")] {
        assert_eq!((column(&answer[key], "name"), column(&answer[key], "missing")), (json!([name]), json!([2])));
        assert_eq!(ask("why deploy/web -o json -f", &input).json().get(key), None);
    }
    assert_eq!(answer["groups"][0]["state"], "no_node_coming");
}

fn overlay(key: &str, value: &str) -> String {
    format!(
        "---\napiVersion: karpenter.sh/v1alpha1\nkind: NodeOverlay\nmetadata: {{name: own}}\n\
         spec: {{requirements: [{{key: {key}, operator: In, values: [{value}]}}], price: '0.5'}}\n"
    )
}

#[test]
fn an_overlay_selects_a_pool_by_its_tenancy() {
    let tenancy = "karpenter.k8s.aws/instance-tenancy";
    let allowing = |values| requiring(&open_pool(), tenancy, values);
    for (main, own) in [
        (open_pool(), "default"),
        (allowing("default"), "default"),
        (allowing("dedicated, default"), "default"),
        (allowing("dedicated"), "dedicated"),
        (open_pool().replace("team: payments", &format!("{tenancy}: dedicated")), "dedicated"),
    ] {
        for selected in ["default", "dedicated"] {
            let plan = ask("plan -o json", [main.clone(), web(1, ""), overlay(tenancy, selected)].concat()).json();
            assert_eq!(plan["hourlyCost"], if selected == own { 0.5 } else { 0.25 }, "{selected} over {main}");
        }
    }
}

#[test]
fn plan_warns_of_an_overlay_that_selects_nothing() {
    let warnings = |pools: &str, key: &str, value: &str| {
        ask("plan -o json", [pools, &web(1, ""), &overlay(key, value)].concat()).json()["warnings"].clone()
    };
    for (key, right, wrong) in
        [("karpenter.sh/nodepool", "main", "mian"), ("karpenter.sh/capacity-type", "on-demand", "spot")]
    {
        assert_eq!(warnings(&open_pool(), key, right), json!([]));
        assert_has(&warnings(&open_pool(), key, wrong).to_string(), &["NodeOverlay own selects nothing"]);
        assert_eq!(warnings("", key, wrong), json!([]), "without pools there is no telling");
    }
}

#[test]
fn plan_warns_that_the_built_in_catalog_knows_no_placement_group() {
    let (desk, group) = (Desk::new(), "  placementGroupSelector: {name: close}\n");
    let warning = "EC2NodeClass default: only --catalog tells the id, zone and partitions of its placement group";
    for (selector, flag, expected) in
        [(group, "", json!([warning])), (group, "--catalog catalog.json", json!([])), ("", "", json!([]))]
    {
        desk.write("input.yaml", [CLASS, selector, &open_pool(), &web(1, "")].concat());
        assert_eq!(desk.run(&format!("plan -o json input.yaml {flag}")).json()["warnings"], expected, "{flag}");
    }
}
