//! Seeded workloads, as manifests.

use fastrand::Rng;
use headroom::model::{CapacityType, Catalog, keys};
use serde_json::{Value, json};

pub const GPU: &str = "nvidia.com/gpu";
const POOL: &str = "default";
const REPLICAS: usize = 100;

pub struct Workload {
    pub name: &'static str,
    pub manifests: fn(&Catalog) -> Vec<Value>,
}

pub const MIXES: [Workload; 5] = [
    Workload { name: "batch", manifests: |_| batch() },
    Workload { name: "microservices", manifests: |_| microservices() },
    Workload { name: "opposites", manifests: |_| opposites() },
    Workload { name: "gpus", manifests: |_| gpus() },
    Workload { name: "burst", manifests: |_| burst() },
];

pub const LARGE: [Workload; 5] = [
    Workload { name: "10k", manifests: |_| in_fifths(10_000) },
    Workload { name: "10k-limited", manifests: |_| limited(in_fifths(10_000)) },
    Workload { name: "100k", manifests: |_| in_fifths(100_000) },
    Workload { name: "5k-distinct", manifests: |_| all_different(5_000) },
    Workload { name: "100-on-2k-nodes", manifests: |catalog| running_cluster(catalog, 2_000, 25, 100) },
];

pub const RUNNING: Workload =
    Workload { name: "2k-nodes", manifests: |catalog| running_cluster(catalog, 2_000, 25, 0) };

/// The most that Kubernetes supports.
pub const LARGEST: Workload =
    Workload { name: "5k-nodes", manifests: |catalog| running_cluster(catalog, 5_000, 30, 0) };

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// An on-demand pool of recent x86 types in these categories, and the DaemonSets that most clusters have.
fn base(categories: &[&str]) -> Vec<Value> {
    let requirements = json!([
        { "key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": categories },
        { "key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["4"] },
        { "key": keys::ARCH, "operator": "In", "values": ["amd64"] },
        { "key": keys::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"] },
    ]);
    let class = json!({ "group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default" });
    let spec = json!({
        "template": { "spec": { "nodeClassRef": class, "requirements": requirements } },
        "disruption": { "consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s" },
    });
    let pool = object("karpenter.sh/v1", "NodePool", POOL, spec);
    vec![pool, daemon_set("network", 40, 96), daemon_set("proxy", 100, 160)]
}

fn general() -> Vec<Value> {
    base(&["c", "m", "r"])
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

fn pod_spec(millicores: u32, mib: u32) -> Value {
    let requests = json!({ "cpu": format!("{millicores}m"), "memory": format!("{mib}Mi") });
    json!({ "containers": [{ "name": "main", "image": "pause", "resources": { "requests": requests } }] })
}

fn templated(kind: &str, name: &str, pod_spec: Value) -> Value {
    let template = json!({ "metadata": { "labels": { "app": name } }, "spec": pod_spec });
    object("apps/v1", kind, name, json!({ "selector": { "matchLabels": { "app": name } }, "template": template }))
}

fn daemon_set(name: &str, millicores: u32, mib: u32) -> Value {
    templated("DaemonSet", name, pod_spec(millicores, mib))
}

fn deployment(name: &str, replicas: usize, pod_spec: Value) -> Value {
    let mut deployment = templated("Deployment", name, pod_spec);
    deployment["spec"]["replicas"] = replicas.into();
    deployment
}

/// By turns: plain, spread over zones, spread over hosts, together in a zone, apart on hosts.
fn with_topology(mut spec: Value, app: &str, turn: usize) -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let term = |key: &str| json!({ "topologyKey": key, "labelSelector": { "matchLabels": { "app": app } } });
    let spread = |key: &str| {
        let mut constraint = term(key);
        constraint["maxSkew"] = 1.into();
        constraint["whenUnsatisfiable"] = "DoNotSchedule".into();
        json!([constraint])
    };
    match turn % 5 {
        1 => spec["topologySpreadConstraints"] = spread(keys::ZONE),
        2 => spec["topologySpreadConstraints"] = spread(keys::HOSTNAME),
        3 => spec["affinity"]["podAffinity"][REQUIRED] = json!([term(keys::ZONE)]),
        4 => spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term(keys::HOSTNAME)]),
        _ => {}
    }
    spec
}

fn service_spec(rng: &mut Rng) -> Value {
    pod_spec(pick(rng, &[100, 250, 500, 1000, 1500]), pick(rng, &[128, 256, 512, 1024, 2048, 4096]))
}

/// Adds Deployments, each with the replicas and the pod that `draw` gives for its name and number.
fn with_apps(
    mut manifests: Vec<Value>,
    apps: usize,
    mut draw: impl FnMut(&mut Rng, &str, usize) -> (usize, Value),
) -> Vec<Value> {
    let mut rng = Rng::with_seed(apps as u64);
    for number in 0..apps {
        let name = format!("app{number}");
        let (replicas, spec) = draw(&mut rng, &name, number);
        manifests.push(deployment(&name, replicas, spec));
    }
    manifests
}

fn in_fifths(pods: usize) -> Vec<Value> {
    with_apps(general(), pods / REPLICAS, |rng, app, turn| (REPLICAS, with_topology(service_spec(rng), app, turn)))
}

fn limited(mut manifests: Vec<Value>) -> Vec<Value> {
    manifests[0]["spec"]["limits"]["cpu"] = "2000".into();
    manifests
}

fn all_different(pods: usize) -> Vec<Value> {
    with_apps(general(), pods, |rng, _, number| (1, pod_spec(rng.u32(50..3000), 128 + number as u32)))
}

/// 10,000 pods of so many sizes, from a quarter of a core to 40, with 1 to 7 GiB a core.
pub fn shapes(count: usize) -> Vec<Value> {
    with_apps(general(), count, |rng, _, _| {
        let millicores = 250.0 * 160_f64.powf(rng.f64());
        (10_000 / count, pod_spec(millicores as u32, (millicores * (1.0 + 6.0 * rng.f64())) as u32))
    })
}

fn batch() -> Vec<Value> {
    with_apps(general(), 14, |rng, _, _| {
        let cores = pick(rng, &[2, 4, 6, 8, 12, 15, 30]);
        (rng.usize(10..45), pod_spec(cores * 1000, cores * pick(rng, &[1024, 2048, 3584, 7168])))
    })
}

fn microservices() -> Vec<Value> {
    let mut manifests = general();
    manifests.extend([daemon_set("logs", 200, 400), daemon_set("metrics", 150, 300)]);
    with_apps(manifests, 40, |rng, _, _| (rng.usize(2..60), service_spec(rng)))
}

fn opposites() -> Vec<Value> {
    with_apps(general(), 12, |rng, _, number| {
        let spec = if number.is_multiple_of(2) {
            pod_spec(100 * rng.u32(15..40), 256 * rng.u32(1..5))
        } else {
            pod_spec(50 * rng.u32(2..8), 1024 * rng.u32(5..14))
        };
        (rng.usize(40..110), spec)
    })
}

fn gpus() -> Vec<Value> {
    with_apps(base(&["c", "m", "r", "g"]), 15, |rng, _, number| {
        if number >= 5 {
            return (rng.usize(5..40), service_spec(rng));
        }
        let devices = pick(rng, &[1, 1, 1, 2, 4]);
        let mut spec = pod_spec(devices * pick(rng, &[1500, 3000, 6000]), devices * pick(rng, &[6144, 12288]));
        spec["containers"][0]["resources"]["limits"][GPU] = devices.to_string().into();
        (rng.usize(3..14), spec)
    })
}

fn burst() -> Vec<Value> {
    with_apps(general(), 8, |rng, _, _| (rng.usize(2..9), service_spec(rng)))
}

/// 2,000 nodes that run 25 pods each, of 500 workloads in fifths, and some new pods.
fn running_cluster(catalog: &Catalog, nodes: usize, pods_a_node: usize, new_pods: usize) -> Vec<Value> {
    let mut rng = Rng::with_seed(nodes as u64);
    let mut manifests = general();
    // The nodes come in blocks of 100, each with one replica of the block's workloads.
    for block in 0..nodes / REPLICAS {
        let apps = (block * pods_a_node..(block + 1) * pods_a_node).map(|number| {
            let app = format!("running{number}");
            // A block spans the zones, so none of its workloads can keep to one.
            let turn = if number % 5 == 3 { 0 } else { number };
            let spec = pod_spec(pick(&mut rng, &[100, 250, 500, 600]), pick(&mut rng, &[256, 512, 1024, 2048]));
            (with_topology(spec, &app, turn), app)
        });
        let apps: Vec<_> = apps.collect();
        for replica in 0..REPLICAS {
            let name = format!("node{block}-{replica}");
            let instance_type = pick(&mut rng, &["m5.4xlarge", "m6i.4xlarge", "r5.4xlarge", "c5.9xlarge"]);
            manifests.push(node(catalog, &name, instance_type, replica));
            manifests.extend(apps.iter().map(|(spec, app)| running_pod(app, replica, spec, &name)));
        }
    }
    with_apps(manifests, new_pods / 20, |rng, app, turn| (20, with_topology(service_spec(rng), app, turn)))
}

fn node(catalog: &Catalog, name: &str, instance_type: &str, turn: usize) -> Value {
    let instance_type = catalog.get(instance_type).expect("a built-in type");
    let zone = &catalog.zones[turn % catalog.zones.len()].name;
    let mut labels = catalog.labels_of(instance_type, zone, CapacityType::OnDemand);
    labels.extend(
        [(keys::NODE_POOL, POOL), (keys::HOSTNAME, name)].map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    let mut node = object("v1", "Node", name, json!({ "providerID": format!("aws:///{zone}/{name}") }));
    node["metadata"]["labels"] = json!(labels);
    node["status"] = json!({ "capacity": instance_type.capacity, "allocatable": instance_type.allocatable });
    node
}

fn running_pod(app: &str, replica: usize, spec: &Value, node: &str) -> Value {
    let mut pod = object("v1", "Pod", &format!("{app}-{replica}"), spec.clone());
    pod["metadata"]["labels"]["app"] = app.into();
    pod["metadata"]["ownerReferences"] = json!([{ "kind": "ReplicaSet", "name": app, "controller": true }]);
    pod["spec"]["nodeName"] = node.into();
    pod["status"]["phase"] = "Running".into();
    pod
}
