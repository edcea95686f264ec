//! `headroom diff`, on a dump.

use serde_json::json;

use crate::{
    desk::{Desk, Outcome, assert_has, column},
    manifests::{CLASS, dump, market, node, open_pool, pool, requiring, running, web},
};

fn diff(base: &str, change: &str, flags: &str) -> Outcome {
    let desk = Desk::new();
    desk.write("catalog.json", market().to_string());
    desk.write("dump.yaml", base);
    desk.write("change.yaml", change);
    desk.run(&format!("diff --base dump.yaml change.yaml --catalog catalog.json {flags}"))
}

fn new_image() -> String {
    CLASS.replace("al2023@latest", "al2023@v20260101")
}

fn new_taint() -> String {
    pool("main", "taints: [{key: only_batch, effect: NoSchedule}]", "")
}

fn misspelt_class() -> String {
    open_pool().replace("name: default", "name: defualt")
}

fn no_spot() -> String {
    requiring(&open_pool(), "karpenter.sh/capacity-type", "on-demand")
}

#[test]
fn an_unchanged_file_shows_nothing() {
    let (base, same) = (dump("spot"), [CLASS, &open_pool(), &web(2, "")].concat());
    let report = diff(&base, &same, "-o json --fail-on drift,unschedulable,not-ready,cost=0").json();
    assert_eq!((&report["hourlyCost"], &report["evictions"]), (&json!({"before": 0.2, "after": 0.2}), &json!(0)));
    for key in ["driftedNodes", "rolls", "unschedulable", "notReady", "heldBy", "warnings"] {
        assert_eq!(report[key], json!([]), "{key}");
    }
    assert_has(&diff(&base, &same, "").text(), &["No change"]);
}

#[test]
fn a_roll_has_its_nodes_its_field_and_its_cost() {
    let one_zone = requiring(&open_pool(), "topology.kubernetes.io/zone", "z-1a");
    for (change, nodes, reason, field, after) in [
        (new_image(), vec!["n1", "n2"], "AMIDrift", "amiSelectorTerms", 0.2),
        (one_zone, vec!["n2"], "RequirementsDrifted", "topology.kubernetes.io/zone", 0.2),
        (no_spot(), vec!["n1", "n2"], "RequirementsDrifted", "karpenter.sh/capacity-type", 0.5),
    ] {
        let report = diff(&dump("spot"), &change, "-o json").json();
        assert_eq!(column(&report["driftedNodes"], "name"), json!(nodes), "{report}");
        assert_has(&report["driftedNodes"][0].to_string(), &[reason, field]);
        assert_eq!(report["hourlyCost"], json!({"before": 0.2, "after": after}), "{report}");
        assert_eq!((&report["evictions"], &report["unschedulable"]), (&json!(nodes.len()), &json!([])), "{report}");
    }
}

#[test]
fn pods_that_could_no_longer_run_are_named_with_the_cause() {
    for (change, drifted, cause) in
        [(new_taint(), 2, "only_batch"), (web(2, "nodeSelector: {team: search}"), 0, "team")]
    {
        let report = diff(&dump("spot"), &change, "-o json").json();
        assert_eq!(report["driftedNodes"].as_array().unwrap().len(), drifted, "{report}");
        assert_eq!(report["unschedulable"][0]["pods"].as_array().map(Vec::len), Some(2), "{report}");
        assert_has(&report["unschedulable"].to_string(), &["default/web", cause]);
    }
}

#[test]
fn a_misspelt_class_leaves_its_pool_not_ready() {
    let report = diff(&dump("spot"), &misspelt_class(), "-o json").json();
    assert_eq!(column(&report["notReady"], "name"), json!(["main"]));
    assert_has(&report["notReady"].to_string(), &["NodePool", "defualt"]);
}

#[test]
fn a_pod_budget_that_holds_the_roll_is_named() {
    let budget = "---\napiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: strict}\n\
                  spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}\nstatus: {disruptionsAllowed: 0}\n";
    let report = diff(&(dump("spot") + budget), &new_image(), "-o json").json();
    let holder = ["kind", "namespace", "name", "nodes"].map(|key| &report["heldBy"][0][key]);
    assert_eq!(json!(holder), json!(["PodDisruptionBudget", "default", "strict", ["n1", "n2"]]));
}

#[test]
fn a_static_pool_that_shrinks_keeps_the_node_of_a_protected_pod() {
    let evictions = |annotations: &str| {
        let db = running("db", "n1", "cpu: 1")
            .replace("metadata:\n", &format!("metadata:\n  annotations: {{{annotations}}}\n"));
        let nodes = ["n1", "n2"].map(|name| node(name, "z-1a", "on-demand")).concat();
        let pods = ["api", "web"].map(|app| running(app, "n2", "cpu: 1")).concat();
        let base = [CLASS, &pool("main", "", "replicas: 2"), &nodes, &db, &pods].concat();
        let report = diff(&base, &pool("main", "", "replicas: 1"), "-o json").json();
        assert_eq!(report["hourlyCost"], json!({"before": 0.5, "after": 0.25}), "{report}");
        report["evictions"].clone()
    };
    assert_eq!(evictions(""), 1);
    assert_eq!(evictions("karpenter.sh/do-not-disrupt: 'true'"), 2);
}

#[test]
fn fail_on_trips_only_on_what_it_names() {
    for (change, wires, code) in [
        (new_image(), "drift", 3),
        (new_image(), "unschedulable,not-ready,cost=0", 0),
        (new_taint(), "unschedulable", 3),
        (misspelt_class(), "not-ready", 3),
        (no_spot(), "cost=140", 3),
        (no_spot(), "cost=160", 0),
        (no_spot(), "cost=much", 2),
    ] {
        assert_eq!(diff(&dump("spot"), &change, &format!("--fail-on {wires}")).code, Some(code), "{wires}");
    }
}

#[test]
fn markdown_has_the_cost_and_escapes_names() {
    let page = |change: String| diff(&dump("spot"), &change, "-o markdown").text();
    assert_has(
        &page(no_spot()),
        &["### headroom diff", r"from \$146 to \$365 a month (+150.0%)", "#### 2 nodes to replace"],
    );
    assert_has(&page(new_taint()), &["#### No node could run 2 pods", r"only\_batch"]);
}
