//! `headroom cost`, on a dump.

use serde_json::{Value, json};

use crate::{
    desk::{Outcome, ask_with, assert_has, column},
    manifests::{market, node, open_pool, running},
};

/// `web` has half of a node at $0.25, and `db` a quarter of one at $0.10.
fn cost(flags: &str) -> Outcome {
    let dump = [
        open_pool(),
        node("n1", "z-1a", "on-demand"),
        node("n2", "z-1a", "spot"),
        running("web", "n1", "cpu: 2, memory: 8Gi"),
        running("db", "n2", "cpu: 1, memory: 4Gi").replace("metadata:\n", "metadata:\n  namespace: shop\n"),
    ];
    ask_with(market(), &format!("cost {flags} -f"), dump.concat())
}

#[test]
fn the_rows_and_the_idle_cost_add_up_to_the_total() {
    for (by, names, shares) in [
        ("namespace", json!(["default", "shop"]), json!([0.125, 0.025])),
        ("workload", json!(["Deployment default/web", "Deployment shop/db"]), json!([0.125, 0.025])),
        ("nodepool", json!(["main"]), json!([0.15])),
        ("label=app", json!(["web", "db"]), json!([0.125, 0.025])),
        ("label=team", json!(["payments"]), json!([0.15])),
        ("label=absent", json!(["(none)"]), json!([0.15])),
    ] {
        let report = cost(&format!("--by {by} -o json")).json();
        assert_eq!((column(&report["rows"], "name"), column(&report["rows"], "hourlyCost")), (names, shares));
        let totals = ["hourlyCost", "idleHourlyCost", "spotPercent"].map(|key| &report[key]);
        assert_eq!(json!(totals), json!([0.35, 0.2, 28.6]), "{by}");
    }
}

#[test]
fn a_reserved_node_is_billed_like_one_on_demand() {
    let mut catalog = market();
    let reserved = json!({"zone": "z-1a", "capacityType": "reserved", "price": 0.01, "reservation": {"id": "cr-1", "available": 2}});
    catalog["instanceTypes"][0]["offerings"].as_array_mut().unwrap().push(reserved);
    let dump = open_pool() + node("n1", "z-1a", "reserved").as_str();
    assert_eq!(ask_with(catalog, "cost -o json -f", dump).json()["hourlyCost"], 0.25);
}

#[test]
fn csv_and_the_table_have_the_same_figures() {
    let lines = [
        "name,hourlyCost,monthlyCost,pods,spotPercent",
        "default,0.125000,91.25,1,0",
        "shop,0.025000,18.25,1,100",
        "(idle),0.200000,146.00,0,",
    ];
    assert_eq!(cost("-o csv").text().lines().collect::<Vec<_>>(), lines);
    assert_has(&cost("").text(), &["$0.35/h", "NAMESPACE", "$91", "(idle)", "$146"]);
}

#[test]
fn a_pod_that_holds_a_spare_node_is_named_as_avoidable() {
    let avoidable = |annotations: &str| -> Value {
        let held = running("db", "n2", "cpu: 1")
            .replace("metadata:\n", &format!("metadata:\n  annotations: {{{annotations}}}\n"));
        let own = running("web", "n1", "cpu: 2")
            .replace("spec: {", "spec: {nodeSelector: {topology.kubernetes.io/zone: z-1a}, ");
        let dump = [open_pool(), node("n1", "z-1a", "spot"), node("n2", "z-1b", "spot"), own, held];
        ask_with(market(), "cost -o json -f", dump.concat()).json()["avoidable"].take()
    };
    assert_eq!(avoidable(""), json!([]));
    let holders = avoidable("karpenter.sh/do-not-disrupt: 'true'");
    let holder = ["kind", "name", "nodes", "hourlyCost"].map(|key| &holders[0][key]);
    assert_eq!(json!(holder), json!(["Pod", "db-abc-n2", ["n2"], 0.1]));
    assert_has(&holders.to_string(), &["do-not-disrupt"]);
}
