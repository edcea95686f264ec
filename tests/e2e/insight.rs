//! `doctor`, `diff`, `cost`, `history`, `record` and `replay`, held against what a cluster then really does.

use std::{
    collections::BTreeSet,
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Controller, PATIENCE, Process, class, deployment, documents, eventually, eventually_some, medium_pool,
    merged, mixed_pool, name_of, text,
};

/// The exit status of a check that has found something.
const FOUND: i32 = 3;
const WEB: &str = "Deployment default/web";

/// Runs in the test's folder, so that its files go by their names.
fn command(cluster: &Cluster, line: &str) -> Command {
    let mut command = cluster.headroom(&cluster.path("kubeconfig"));
    command.current_dir(cluster.path("")).args(line.split(' '));
    command
}

/// The JSON of a command that must exit with this status.
#[track_caller]
fn ask(cluster: &Cluster, line: &str, status: i32) -> Value {
    let output = command(cluster, line).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(status), "headroom {line}:\n{stdout}{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().expect("a list")
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, percent: f64) {
    let error = (number(found) - expected).abs();
    assert!(error <= expected * percent / 100.0, "{found} is not within {percent}% of {expected}");
}

/// Checks that the rows and the idle cost add up, however they are grouped.
fn hourly_cost(cluster: &Cluster) -> f64 {
    let totals = ["namespace", "workload", "nodepool", "label=app"].map(|by| {
        let cost = ask(cluster, &format!("cost --by {by} --catalog catalog.json -o json"), 0);
        let shared: f64 = items(&cost["rows"]).iter().map(|row| number(&row["hourlyCost"])).sum();
        assert!(shared > 0.0, "{cost}");
        assert_near(&cost["hourlyCost"], shared + number(&cost["idleHourlyCost"]), 0.01);
        cost["hourlyCost"].clone()
    });
    assert!(totals.iter().all(|total| *total == totals[0]), "{totals:?}");
    number(&totals[0])
}

#[test]
fn doctor_passes_a_sound_cluster_and_gives_a_fix_for_each_blocker() {
    let cluster = Cluster::with(&["--no-scheduler", "--no-controller-manager"]);
    cluster.apply_all([class("default"), medium_pool("main", "")]);
    let assert_sound = || assert_eq!(ask(&cluster, "doctor --offline -o json", 0)["blockers"], 0);
    let only_blocker = |line: &str| {
        let report = ask(&cluster, line, FOUND);
        assert_eq!(report["blockers"], 1, "{report}");
        items(&report["findings"]).iter().find(|finding| finding["severity"] == "blocker").unwrap().clone()
    };
    assert_sound();

    let rights = only_blocker("doctor --offline --service-account default/nobody -o json");
    assert!(rights["check"] == "rbac" && text(&rights["message"]).contains("default/nobody may not"), "{rights}");
    assert!(text(&rights["fix"]).contains("roles"), "{rights}");

    // This gives the account the chart's roles, which must satisfy the doctor.
    let controller = cluster.controller().start();
    let account = controller.user.rsplit(':').next().unwrap();
    let install = |name: &str, namespace: &str, spec: &str| {
        let metadata = format!("metadata: {{namespace: {namespace}, labels: {{app.kubernetes.io/name: {name}}}}}");
        merged(deployment(name, 1, "1", spec), &metadata)
    };
    let mut headroom = install("headroom", "kube-system", &format!("serviceAccountName: {account}"));
    cluster.apply(&headroom);
    assert_sound();
    let report = ask(&cluster, "doctor --offline -o json", 0);
    let rights = items(&report["findings"]).iter().find(|finding| finding["check"] == "rbac").unwrap();
    assert_eq!(rights["severity"], "ok", "{rights}");

    cluster.apply(install("karpenter", "default", ""));
    let lease = only_blocker("doctor --offline -o json");
    assert!(lease["check"] == "lease" && text(&lease["fix"]).contains("LEADER_ELECTION_NAMESPACE=default"), "{lease}");

    // The fix works, once the account may also use that Lease.
    let rules = "[{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update]}]";
    cluster.grant("kube-system", account, "other-lease", rules);
    headroom["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{ "name": "LEADER_ELECTION_NAMESPACE", "value": "default" }]);
    cluster.apply(headroom);
    assert_sound();
}

#[test]
fn a_change_does_what_diff_said_and_the_history_tells_of_it() {
    let cluster = Cluster::start();
    let mut controller = cluster.controller().brisk().start();
    let all_at_once = "disruption: {budgets: [{nodes: '100%'}]}";
    let (with_spot, without_spot) = (mixed_pool("main", all_at_once), medium_pool("main", all_at_once));
    cluster.write("same.json", with_spot.to_string());
    cluster.write("change.json", without_spot.to_string());
    cluster.apply_all([class("default"), with_spot, mixed_pool("other", "")]);
    cluster.apply(deployment("web", 3, "3", "nodeSelector: {karpenter.sh/nodepool: main}"));
    cluster.apply(deployment("db", 1, "3", "nodeSelector: {karpenter.sh/nodepool: other}"));
    cluster.await_running("", 4);
    let (old, untouched) = (cluster.await_nodes("main", 3), cluster.await_nodes("other", 1));
    the_dollars_rise(&controller);

    let same = ask(&cluster, "diff same.json --fail-on drift,cost=0 --catalog catalog.json -o json", 0);
    assert!(same["evictions"] == 0 && same["hourlyCost"]["before"] == same["hourlyCost"]["after"], "{same}");
    let diff = ask(&cluster, "diff change.json --fail-on drift --catalog catalog.json -o json", FOUND);
    let foretold: BTreeSet<_> = items(&diff["driftedNodes"]).iter().map(|node| text(&node["name"])).collect();
    assert!(diff["evictions"] == 3 && items(&diff["unschedulable"]).is_empty(), "{diff}");
    assert_near(&diff["hourlyCost"]["before"], hourly_cost(&cluster), 0.01);
    assert_near(&diff["hourlyCost"]["before"], 0.4, 0.01);
    let plan = ask(&cluster, "plan --cluster change.json --catalog catalog.json -o json", 0);
    assert!(text(&plan["consolidation"]["skipped"]).contains("headroom diff"), "{plan}");
    assert_eq!(plan["consolidation"]["hourlySaving"], 0.0);

    cluster.apply(without_spot);
    eventually("the old nodes are gone", PATIENCE, || old.iter().all(|node| cluster.get("Node", node).is_null()));
    cluster.await_running("app=web", 3);
    cluster.await_nodes("main", 3);
    assert_eq!(cluster.await_nodes("other", 1), untouched);
    assert_near(&diff["hourlyCost"]["after"], hourly_cost(&cluster), 5.0);

    // Seven launches and three removals.
    let entries = await_history(&cluster, 10);
    let drifted = entries.iter().filter(|entry| entry["action"] == "removed" && entry["reason"] == "drifted");
    assert_eq!(drifted.map(|entry| text(&entry["node"])).collect::<BTreeSet<_>>(), foretold);

    assert!(controller.stop().success());
    let _successor = cluster.controller().brisk().start();
    cluster.scale("db", 2);
    let later = await_history(&cluster, 11);
    assert!(entries.iter().all(|entry| later.contains(entry)), "{entries:#?} are not all among {later:#?}");
    a_gone_node_is_accounted_for(&cluster, &old[0]);
}

fn the_dollars_rise(controller: &Controller) {
    let spent = || controller.metric("headroom_cost_dollars_total", &[("nodepool", "main"), ("namespace", "default")]);
    let first = eventually_some("dollars are counted", PATIENCE, spent);
    eventually("more dollars are counted", PATIENCE, || spent() > Some(first));
}

#[track_caller]
fn await_history(cluster: &Cluster, count: usize) -> Vec<Value> {
    let entries = eventually_some(&format!("{count} entries in the history"), PATIENCE, || {
        Some(items(&ask(cluster, "history -o json", 0)["entries"]).to_vec()).filter(|entries| entries.len() >= count)
    });
    assert_eq!(entries.len(), count, "{entries:#?}");
    entries
}

fn a_gone_node_is_accounted_for(cluster: &Cluster, node: &str) {
    let history = ask(cluster, &format!("history node/{node} -o json"), 0);
    let [launched, removed] = items(&history["entries"]) else { panic!("expected two entries in {history}") };
    for (entry, action, reason) in [(launched, "launched", "provisioned"), (removed, "removed", "drifted")] {
        let fields = ["action", "reason", "nodePool", "instanceType", "hourlyCost", "workloads"].map(|key| &entry[key]);
        assert_eq!(json!(fields), json!([action, reason, "main", "m.medium", 0.1, [WEB]]));
    }
    let why = ask(cluster, &format!("why node/{node} --catalog catalog.json -o json"), 0);
    assert!(why["state"] == "gone" && why["launched"] == *launched && why["removed"] == *removed, "{why}");
}

#[test]
fn the_replay_of_a_recorded_run_costs_what_the_run_did() {
    // Long enough that 5% allows for a launch some seconds late, but not for one that is missing.
    const LENGTH: Duration = Duration::from_secs(35);
    // The price of m.medium here: a dollar a second, so that rounding does not matter.
    const PRICE: f64 = 3600.0;

    let cluster = Cluster::start();
    let mut catalog = documents(&fs::read_to_string(cluster.path("catalog.json")).unwrap()).remove(0);
    for offering in catalog["instanceTypes"][1]["offerings"].as_array_mut().unwrap() {
        offering["price"] = json!(PRICE);
    }
    cluster.write("catalog.json", catalog.to_string());
    let _controller = cluster.controller().start();
    let mut web = deployment("web", 4, "3", "");
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{ "name": "PASSWORD", "value": "hunter2" }]);
    cluster.apply_all([class("default"), medium_pool("main", ""), web]);
    cluster.await_running("app=web", 4);
    let first_nodes = cluster.await_nodes("main", 4);

    let mut recorder = Process::spawn(&mut command(&cluster, "record"), cluster.path("recording.jsonl"));
    eventually("the recording starts", PATIENCE, || !recorder.output().is_empty());
    let (start, mut counted, mut spent) = (Instant::now(), Duration::ZERO, 0.0);
    cluster.scale("web", 6);
    while counted < LENGTH {
        thread::sleep(Duration::from_millis(200));
        let (nodes, now) = (cluster.list("Node").len(), start.elapsed());
        spent += nodes as f64 * PRICE * (now - counted).as_secs_f64() / 3600.0;
        counted = now;
    }
    recorder.signal("TERM");
    assert!(recorder.wait().success());
    assert_eq!(cluster.running("app=web"), 6);

    let recording = recorder.output();
    assert!(!recording.contains("hunter2"), "{recording}");
    let lines: Vec<Value> = recording.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let nodes = lines.iter().map(|line| &line["apply"]).filter(|object| object["kind"] == "Node");
    assert_eq!(nodes.map(name_of).collect::<Vec<_>>(), first_nodes);

    let flags = "--batch-idle-duration=300ms --batch-max-duration=2s";
    let replay = ask(&cluster, &format!("replay recording.jsonl --catalog catalog.json -o json -- {flags}"), 0);
    assert!(replay["launches"] == 2 && replay["evictions"] == 0 && items(&replay["violations"]).is_empty(), "{replay}");
    assert_near(&replay["hourlyCost"], hourly_cost(&cluster), 5.0);
    assert_near(&replay["cost"], spent, 5.0);
}
