//! `why`, `status` and `plan --cluster` against a live cluster, for a user who may only list.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use serde_json::{Value, json};

use crate::harness::{
    Cluster, PATIENCE, class, deployment, eventually, eventually_some, medium_pool, merged, pod, run, text,
};

const READ_ONLY: &str = "
- apiGroups: ['*']
  resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims, daemonsets, deployments, replicasets,
    statefulsets, jobs, poddisruptionbudgets, csinodes, storageclasses, volumeattachments, priorityclasses, nodepools,
    nodeclaims, ec2nodeclasses, capacitylimits, commitments, runtimeclasses]
  verbs: [list]";

struct Reader<'a> {
    cluster: &'a Cluster,
    kubeconfig: PathBuf,
}

impl Reader<'_> {
    #[track_caller]
    fn ask(&self, arguments: &[&str]) -> String {
        let catalog = self.cluster.path("catalog.json");
        run(self.cluster.headroom(&self.kubeconfig).args(arguments).arg("--catalog").arg(catalog))
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ask(&[arguments, &["-o", "json"]].concat())).unwrap()
    }

    /// Waits until the worst answer about the target has this value under this key.
    #[track_caller]
    fn await_answer(&self, target: &str, key: &str, value: &str) -> Value {
        eventually_some(&format!("{target} has the {key} {value}"), PATIENCE, || {
            Some(self.json(&["why", target])["groups"][0].take()).filter(|answer| answer[key] == value)
        })
    }
}

#[track_caller]
fn assert_has(output: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| output.contains(part)), "expected {parts:?} in:\n{output}");
    assert!(!output.contains('\u{1b}'), "colour in a pipe:\n{output}");
}

#[test]
fn a_reader_learns_why_pods_wait_and_what_to_do() {
    let cluster = Cluster::with(&["--audit"]);
    cluster.grant("default", "reader", "reader", READ_ONLY);
    let reader = Reader { cluster: &cluster, kubeconfig: cluster.kubeconfig_of("default", "reader") };
    let gpu = "template: {spec: {taints: [{key: gpu, effect: NoSchedule}]}}";
    cluster.apply_all([class("default"), medium_pool("main", "limits: {cpu: 4}"), medium_pool("gpu", gpu)]);
    cluster.apply(deployment("web", 1, "3", ""));
    eventually("the pod exists", PATIENCE, || !cluster.list("Pod").is_empty());
    reader.await_answer("deploy/web", "state", "will_launch");

    let _controller = cluster.controller().start();
    cluster.await_running("app=web", 1);
    cluster.scale("web", 2);
    let answer = reader.await_answer("deploy/web", "state", "no_node_coming");
    assert!(answer["reason"] == "limit" && answer["owner"] == "operator", "{answer}");
    let pools = answer["nodePools"].as_array().unwrap().iter().map(|pool| (text(&pool["name"]), text(&pool["reason"])));
    assert_eq!(pools.collect::<Vec<_>>(), [("main", "LimitExceeded"), ("gpu", "TaintNotTolerated")]);
    assert_eq!(answer["fixes"][0]["extraHourlyCost"], 0.2);
    assert_has(&reader.ask(&["why"]), &["no node is coming", "operator", "4 of 4 used", "kubectl patch"]);

    status_shows_the_block(&reader);
    plan_tries_a_higher_limit(&reader);
    it_works_as_a_plugin(&reader);
    it_works_through_a_proxy(&reader);

    paste(&cluster, text(&answer["fixes"][0]["command"]));
    cluster.await_running("app=web", 2);
    assert_has(&reader.ask(&["why"]), &["No pod is waiting"]);

    a_slip_is_the_workloads_fault(&reader);
    a_slow_node_is_on_its_way(&reader);
    a_shortage_that_the_controller_met_is_seen(&reader);
    plan_warns_of_what_it_cannot_see_or_has_no_effect(&reader);
    assert_eq!(cluster.writes_by("system:serviceaccount:default:reader"), Vec::<Value>::new());
}

fn status_shows_the_block(reader: &Reader<'_>) {
    assert_has(&reader.ask(&["status"]), &["NodePool main", "PodsBlocked", "█", "100%  4 of 4"]);
    let status = reader.json(&["status"]);
    assert_eq!(status["unschedulablePods"], json!({ "limit": 1 }));
    let main = status["nodePools"].as_array().unwrap().iter().find(|pool| pool["name"] == "main").unwrap();
    assert_eq!(main["raiseTo"], json!({ "cpu": "8" }));
}

fn plan_tries_a_higher_limit(reader: &Reader<'_>) {
    assert_eq!(reader.json(&["plan"])["nodeClaims"], json!([]));
    let raised = reader.cluster.write("raised.json", medium_pool("main", "limits: {cpu: 8}").to_string());
    let plan = reader.json(&["plan", "--cluster", raised.to_str().unwrap()]);
    assert!(plan["hourlyCost"] == 0.2 && plan["nodeClaims"][0]["nodePool"] == "main", "{plan}");
    assert_eq!(plan["unschedulable"], json!([]));
}

fn it_works_as_a_plugin(reader: &Reader<'_>) {
    let plugins = reader.cluster.path("plugins");
    fs::create_dir(&plugins).unwrap();
    symlink(env!("CARGO_BIN_EXE_headroom"), plugins.join("kubectl-headroom")).unwrap();
    let mut kubectl = reader.cluster.command("kubectl");
    kubectl.env("PATH", plugins).env("KUBECONFIG", "/dev/null");
    kubectl.args(["headroom", "why", "deploy/web", "-n", "default", "--context", "local", "--kubeconfig"]);
    kubectl.arg(&reader.kubeconfig).arg("--catalog").arg(reader.cluster.path("catalog.json"));
    assert_has(&run(&mut kubectl), &["no node is coming", "--context=local"]);
}

fn it_works_through_a_proxy(reader: &Reader<'_>) {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, tunnels) = (proxy.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let count = tunnels.clone();
    thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let target: SocketAddr = head[0].split(' ').nth(1).unwrap().parse().unwrap();
            assert!(target.ip().is_loopback());
            let server = TcpStream::connect(target).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            count.fetch_add(1, Ordering::Relaxed);
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let mut status = reader.cluster.headroom(&reader.kubeconfig);
    status.env("HTTPS_PROXY", format!("http://{address}")).args(["status", "--catalog"]);
    assert_has(&run(status.arg(reader.cluster.path("catalog.json"))), &["NodePool main"]);
    assert!(tunnels.load(Ordering::Relaxed) > 0);
}

/// Runs a command line as the administrator would in a shell.
fn paste(cluster: &Cluster, command: &str) {
    let kubectl = cluster.command("kubectl");
    let tools = Path::new(kubectl.get_program()).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.env_clear().envs(kubectl.get_envs().filter_map(|(name, value)| Some((name, value?))));
    run(shell.env("PATH", format!("{}:{}", tools.display(), env::var("PATH").unwrap())).args(["-c", command]));
}

fn a_slip_is_the_workloads_fault(reader: &Reader<'_>) {
    reader.cluster.apply(pod("slip", "1", "nodeSelector: {node.kubernetes.io/instance-type: m.medum}"));
    let answer = reader.await_answer("slip", "state", "no_node_coming");
    assert!(answer["reason"] == "incompatible" && answer["owner"] == "workload", "{answer}");
    assert_has(text(&answer["fixes"][0]["message"]), &["did you mean", "m.medium"]);
}

fn a_slow_node_is_on_its_way(reader: &Reader<'_>) {
    let slow = "template: {spec: {startupTaints: [{key: example.com/booting, effect: NoSchedule}]}}";
    let patient = pod("patient", "3", "nodeSelector: {karpenter.sh/nodepool: slow}");
    reader.cluster.apply_all([medium_pool("slow", slow), patient]);
    let answer = reader.await_answer("patient", "state", "node_on_its_way");
    assert!(answer["reason"].is_null() && answer["nodes"].as_array().unwrap().len() == 1, "{answer}");
}

fn a_shortage_that_the_controller_met_is_seen(reader: &Reader<'_>) {
    reader.cluster.apply_all([
        merged(class("scarce"), "metadata: {annotations: {sim.headroom.sh/no-capacity: '*'}}"),
        medium_pool("scarce", "template: {spec: {nodeClassRef: {name: scarce}}}"),
        pod("unlucky", "3", "nodeSelector: {karpenter.sh/nodepool: scarce}"),
    ]);
    let answer = reader.await_answer("unlucky", "reason", "capacity");
    assert_eq!(answer["owner"], "operator");
    assert_has(text(&answer["message"]), &["InsufficientInstanceCapacity"]);
}

fn plan_warns_of_what_it_cannot_see_or_has_no_effect(reader: &Reader<'_>) {
    let cluster = reader.cluster;
    let warnings = |asker: &Reader<'_>| asker.json(&["plan", "--no-consolidation"])["warnings"].to_string();
    let unseen = reader.json(&["plan", "--no-consolidation"])["warnings"].take();
    assert_eq!(unseen.as_array().unwrap().len(), 1, "{unseen}");
    assert_has(text(&unseen[0]), &["you may not list", "nodeoverlays", "capacitybuffers", "overlaid prices"]);
    assert_has(&reader.json(&["plan"])["warnings"].to_string(), &["you may not list disruptionpolicies"]);

    cluster.apply_all(["deal", "rival"].map(|name| {
        json!({
            "apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": { "name": name },
            "spec": { "requirements": [], "priceAdjustment": "-10%" },
        })
    }));
    let administrator = Reader { cluster, kubeconfig: cluster.path("kubeconfig") };
    assert_has(&warnings(&administrator), &["NodeOverlay deal has no effect", "rival"]);
    assert!(!warnings(&administrator).contains("may not list"));
    let cost = cluster.headroom(&reader.kubeconfig).arg("cost").output().unwrap();
    assert_has(&String::from_utf8_lossy(&cost.stderr), &["nodeoverlays", "overlaid prices"]);
}
