//! `headroom catalog`.

use serde_json::json;

use crate::{
    desk::{Desk, assert_has},
    manifests::{open_pool, web},
};

#[test]
fn the_printed_catalog_plans_as_the_built_in_one_does() {
    let desk = Desk::new();
    let printed = desk.run("catalog");
    assert_has(&printed.stderr, &["estimate"]);
    desk.write("printed.json", printed.text());
    desk.write("input.yaml", [open_pool(), web(20, "")].concat());
    let built_in = desk.run("plan input.yaml -o json").json();
    assert_eq!((&built_in["estimatedPrices"], &built_in["unschedulable"]), (&json!(true), &json!([])));
    assert_eq!(desk.run("plan input.yaml -o json --catalog printed.json").json(), built_in);
    assert_has(&desk.run("plan input.yaml").text(), &["Prices are estimates"]);
    assert_has(&desk.run("catalog --offline -o table").text(), &["m5.large"]);
}

#[test]
fn a_node_class_shapes_the_catalog() {
    let desk = Desk::new();
    let class = json!({
        "apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "small"},
        "spec": {
            "role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}], "kubelet": {"maxPods": 7},
            "subnetSelectorTerms": [{"tags": {"a": "b"}}], "securityGroupSelectorTerms": [{"tags": {"a": "b"}}],
        },
    });
    desk.write("class.json", class.to_string());
    let catalog = desk.run("catalog -f class.json --offline").json();
    let m5 = catalog["instanceTypes"].as_array().unwrap().iter().find(|known| known["name"] == "m5.large").unwrap();
    assert_eq!(m5["capacity"]["pods"], "7");
    desk.run("catalog large -f class.json --offline").assert_fails_with(&["large", "small"]);
}
