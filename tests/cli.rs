//! The binary as a user meets it, on files alone: no cluster, no cloud and an empty environment.

use std::{
    fs,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

/// One type in one zone, so that every figure can be worked out by hand.
const CATALOG: &str = r#"{"instanceTypes": [{"name": "m.large",
  "labels": {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"},
  "capacity": {"cpu": "4", "memory": "16Gi", "pods": "20"},
  "allocatable": {"cpu": "4", "memory": "15Gi", "pods": "20"},
  "offerings": [{"zone": "z-1a", "capacityType": "on-demand", "price": 0.25}]}]}"#;

fn pool(name: &str, template: &str, spec: &str) -> String {
    format!(
        "---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {{name: {name}}}
spec:
  template:
    metadata: {{labels: {{team: payments}}}}
    spec:
      nodeClassRef: {{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}
      requirements: [{{key: kubernetes.io/arch, operator: In, values: [amd64]}}]
      {template}
  {spec}
"
    )
}

/// Each replica takes a node of `CATALOG` to itself.
fn web(replicas: usize, pod_spec: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers: [{{name: main, image: pause, resources: {{requests: {{cpu: 3}}}}}}]
      {pod_spec}
"
    )
}

const EMPTY_NODE: &str = "---
apiVersion: v1
kind: Node
metadata:
  name: idle
  labels:
    karpenter.sh/nodepool: main
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
    karpenter.sh/capacity-type: on-demand
    node.kubernetes.io/instance-type: m.large
    topology.kubernetes.io/zone: z-1a
spec: {providerID: 'aws:///z-1a/i-1'}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 20}
  allocatable: {cpu: 4, memory: 15Gi, pods: 20}
  conditions: [{type: Ready, status: 'True'}]
";

fn open_pool() -> String {
    pool("main", "", "")
}

fn tainted_pool() -> String {
    pool("batch", "taints: [{key: batch, value: 'true', effect: NoSchedule}]", "")
}

/// Two of three replicas fit under the limit.
fn blocked() -> String {
    [pool("main", "", "limits: {cpu: 10}"), tainted_pool(), web(3, "")].concat()
}

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    fn assert_fails_with(self, parts: &[&str]) {
        assert_eq!((self.code, self.stdout.as_str()), (Some(1), ""), "{}", self.stderr);
        assert_has(&self.stderr, parts);
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A working and home directory that holds `catalog.json`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("catalog.json", CATALOG);
        desk
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_headroom"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env_clear();
        command.env("HOME", self.0.path()).env("KUBECONFIG", self.0.path().join("no-kubeconfig"));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &str) -> Outcome {
        finish(&mut self.command(arguments))
    }
}

fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code(), stdout, stderr }
}

/// Runs a command that ends where the path of `manifests` belongs.
fn ask(arguments: &str, manifests: impl AsRef<[u8]>) -> Outcome {
    let desk = Desk::new();
    desk.write("input.yaml", manifests);
    desk.run(&format!("{arguments} input.yaml --catalog catalog.json"))
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} is empty");
    paths
}

#[test]
fn plan_json_has_the_documented_shape() {
    let plan = ask("plan -o json", blocked()).json();
    assert_eq!((&plan["hourlyCost"], &plan["estimatedPrices"]), (&json!(0.5), &json!(false)));
    assert_eq!(
        plan["nodeClaims"][0],
        json!({
            "name": "main-0", "nodePool": "main", "pods": ["default/web-0"], "instanceType": "m.large", "zone": "z-1a",
            "capacityType": "on-demand", "hourlyCost": 0.25, "instanceTypes": ["m.large"], "zones": ["z-1a"],
            "capacityTypes": ["on-demand"], "labels": {"team": "payments"},
        })
    );
    let (limit, taint) =
        ("its cpu limit is reached (8 of 10 used, needs 4 more)", "taint batch=true:NoSchedule not tolerated");
    let breach = json!({"source": "NodePool/main", "resource": "cpu", "used": "8", "limit": "10", "needed": "4"});
    assert_eq!(
        plan["unschedulable"],
        json!([{
            "pods": ["default/web-2"], "reason": "limit", "owner": "operator",
            "message": format!("fits nodepool main, but {limit}; nodepool batch: {taint}"),
            "nodePools": [
                {"name": "main", "reason": "LimitExceeded", "message": limit, "limits": [breach]},
                {"name": "batch", "reason": "TaintNotTolerated", "message": taint},
            ],
        }])
    );
    let main = &plan["nodePools"][1];
    let expected = json!({
        "name": "main", "limitsExceeded": true, "reason": "PodsBlocked", "blockedPods": 1, "limits": {"cpu": "10"},
        "raiseTo": {"cpu": "12"}, "extraHourlyCost": 0.25,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&main[key], value, "{key}");
    }
    assert_eq!(main["usage"]["cpu"], "8");
    for key in ["existingNodes", "waiting", "capacityLimits", "warnings"] {
        assert_eq!(plan[key], json!([]), "{key}");
    }
    assert_eq!((&plan["consolidation"]["skipped"], &plan["consolidation"]["partial"]), (&Value::Null, &json!(false)));
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let input = [open_pool(), tainted_pool(), web(500, "")].concat();
    assert_eq!(ask("plan -o json", &input).text(), ask("plan -o json", &input).text());
}

#[test]
fn the_table_says_what_launches_what_is_blocked_and_what_to_do() {
    let table = ask("plan", blocked()).text();
    assert_has(&table, &["Launch 2 nodes for 2 pods: $0.50/h, $365 a month", "m.large", "No node is coming for 1 pod"]);
    assert_has(&table, &["Deployment default/web", "8 of 10 used", "raise it to 12"]);
    assert!(!table.contains('\x1b') && !table.contains("estimates"), "{table}");
}

#[test]
fn the_table_stays_short_for_thousands_of_nodes() {
    let table = ask("plan", [open_pool(), web(3000, "")].concat()).text();
    assert_has(&table, &["Launch 3000 nodes"]);
    assert!(table.lines().count() < 10, "{table}");
}

#[test]
fn exit_statuses_tell_outcomes_apart() {
    assert_eq!(ask("plan --check", [open_pool(), web(1, "")].concat()).code, Some(0));
    assert_eq!(ask("plan", blocked()).code, Some(0));
    assert_eq!(ask("plan --check", blocked()).code, Some(3));
    for usage in ["", "plan --no-such-flag", "plan -o yaml", "completions cmd"] {
        assert_eq!(Desk::new().run(usage).code, Some(2), "{usage}");
    }
    Desk::new().run("plan").assert_fails_with(&["kubeconfig"]);
}

#[test]
fn bad_input_is_named_by_file_object_and_field() {
    ask("plan", web(1, "").replace("cpu: 3", "cpu: lots")).assert_fails_with(&["input.yaml", "web", "cpu", "lots"]);
    ask("plan", pool("main", "", "weight: heavy")).assert_fails_with(&["input.yaml", "main", "weight"]);
    ask("plan", "kind: Pod\nmetadata: {name: [\n").assert_fails_with(&["input.yaml", "line"]);
    let desk = Desk::new();
    desk.run("plan absent.yaml").assert_fails_with(&["absent.yaml"]);
    desk.write("pool.yaml", open_pool());
    desk.write("broken.json", CATALOG.replace("0.25", "-1"));
    desk.run("plan pool.yaml --catalog broken.json").assert_fails_with(&["broken.json", "price"]);
}

#[test]
fn more_than_a_million_replicas_are_refused() {
    ask("plan", [open_pool(), web(1_000_001, "")].concat()).assert_fails_with(&["input.yaml", "web", "replicas"]);
}

#[test]
fn every_way_of_writing_the_input_gives_the_same_plan() {
    let plain = [open_pool(), web(2, "")].concat();
    let expected = ask("plan -o json", &plain).text();
    assert_has(&expected, &["default/web-1"]);

    let items = [open_pool(), web(2, "")].map(|yaml| serde_yaml::from_str::<Value>(&yaml).unwrap());
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let anchored = plain
        .replace("matchLabels: {app: web}", "matchLabels: &app {app: web}")
        .replace("{labels: {app: web}}", "{labels: {<<: *app}}");
    let spellings = [
        ("CRLF", plain.replace('\n', "\r\n")),
        ("BOM", format!("\u{feff}{plain}")),
        ("JSON List", list.to_string()),
        ("YAML List", serde_yaml::to_string(&list).unwrap()),
        ("anchors", anchored),
        (
            "Helm",
            format!("---\n# Source: empty.yaml\n{plain}---\napiVersion: v1\nkind: Service\nmetadata: {{name: web}}\n"),
        ),
    ];
    for (name, spelling) in spellings {
        assert_eq!(ask("plan -o json", spelling).text(), expected, "{name}");
    }

    let desk = Desk::new();
    desk.write("manifests/pool.yml", open_pool());
    desk.write("manifests/apps/web.yaml", web(2, ""));
    desk.write("manifests/README.md", "not: [yaml");
    assert_eq!(desk.run("plan manifests -o json --catalog catalog.json").text(), expected);

    let mut piped = desk.command("plan - -o json --catalog catalog.json").stdin(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(plain.as_bytes()).unwrap();
    assert_eq!(String::from_utf8(piped.wait_with_output().unwrap().stdout).unwrap(), expected);
}

#[test]
fn the_namespace_flag_places_manifests_that_name_none() {
    let plan = ask("-n shop plan -o json", [open_pool(), web(1, "")].concat()).json();
    assert_eq!(plan["nodeClaims"][0]["pods"], json!(["shop/web-0"]));
}

#[test]
fn plan_warns_of_what_is_not_supported() {
    let input = [pool("main", "", "replicas: 2"), web(1, "resourceClaims: [{name: gpu, resourceClaimName: gpu}]")];
    let warnings = ask("plan -o json", input.concat()).json()["warnings"].to_string();
    assert_has(&warnings, &["NodePool main", "replicas", "Deployment default/web", "resourceClaims"]);
}

#[test]
fn plan_previews_consolidation_unless_told_not_to() {
    let dump = open_pool() + EMPTY_NODE;
    let consolidation = &ask("plan -o json", &dump).json()["consolidation"];
    assert_eq!(consolidation["monthlySaving"], 182.5);
    assert_eq!(consolidation["moves"][0]["nodes"], json!(["idle"]));
    assert_has(&ask("plan", &dump).text(), &["Consolidation would save $0.25/h"]);
    assert_eq!(ask("plan -o json --no-consolidation", &dump).json()["consolidation"]["moves"], json!([]));
}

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
fn status_sets_planned_nodes_apart_from_running_ones() {
    let input = [pool("main", "", "limits: {cpu: 16}"), EMPTY_NODE.to_owned(), web(2, "")].concat();
    let text = ask("status -f", &input).text();
    assert_has(&text, &["2 nodes (1 planned)", "█████▒▒▒▒▒··········", "50%  8 of 16 (4 planned)"]);
    let status = ask("status -o json -f", &input).json();
    assert_eq!((&status["nodePools"][0]["planned"]["cpu"], &status["hourlyCost"]), (&json!("4"), &json!(0.5)));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let input = [open_pool(), web(1, r#"nodeSelector: {team: "x\e[2J\ay"}"#)].concat();
    for command in ["plan", "why -f"] {
        let Outcome { stdout, stderr, .. } = ask(command, &input);
        let shown = stdout + stderr.as_str();
        assert!(shown.contains("[2J") && !shown.contains(['\x1b', '\x07']), "{shown:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let desk = Desk::new();
    desk.write("input.yaml", blocked());
    for arguments in ["catalog --offline", "crds", "completions bash", "plan input.yaml"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = finish(desk.command(arguments).stdout(writer));
        assert_eq!(outcome.code, Some(0), "{arguments}: {}", outcome.stderr);
    }
}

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

#[test]
fn completions_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&Desk::new().run(&format!("completions {shell}")).text(), &["headroom", "why", "no-consolidation"]);
    }
}

#[test]
fn as_a_plugin_it_goes_by_kubectls_name() {
    let help = finish(Desk::new().command("why --help").arg0("/usr/local/bin/kubectl-headroom")).text();
    assert_has(&help, &["kubectl headroom why", "--namespace", "--context", "--kubeconfig"]);
}

#[test]
fn the_published_crds_are_those_of_the_types() {
    let printed = Desk::new().run("crds").text();
    for folder in ["crds", "charts/headroom/files/crds"] {
        let published: String = files_in(folder).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert!(published == printed, "{folder} differs from what `headroom crds` prints");
    }
}

#[test]
fn every_example_plans() {
    for path in files_in("examples") {
        let plan = finish(Desk::new().command("plan -o json").arg(&path)).json();
        assert_ne!(plan["nodePools"], json!([]), "{}", path.display());
        assert_eq!(plan["warnings"], json!([]), "{}", path.display());
    }
}
