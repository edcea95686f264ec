//! Seeded random clusters, as manifests: pools, a few nodes that no pool manages, and pods with every hard constraint.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
const ARCH: &str = "kubernetes.io/arch";
const CPU_LABEL: &str = "karpenter.k8s.aws/instance-cpu";
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const ARCHES: [&str; 2] = ["amd64", "arm64"];
const TEAMS: [&str; 2] = ["red", "blue"];
const SPREAD_KEYS: [&[&str]; 4] = [&[ZONE], &[ZONE], &[HOSTNAME], &[ZONE, HOSTNAME]];
const WORKLOADS: usize = 10;

pub struct Scenario {
    pub pools: Vec<Value>,
    pub nodes: Vec<Value>,
    /// Already on `nodes`.
    pub running: Vec<Value>,
    /// By `namespace/name`, as a plan names them.
    pub pending: BTreeMap<String, Value>,
}

/// Both architectures in four sizes, with so few pod slots that they run out too.
pub fn catalog() -> Value {
    let mut types = Vec::new();
    for (arch, price_per_cpu) in ARCHES.into_iter().zip([0.05, 0.04]) {
        for cpus in [2_u32, 4, 8, 16] {
            let (price, pods) = (price_per_cpu * f64::from(cpus), (cpus * 2).to_string());
            let room = |cpu: u32, memory: u32| json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi"), "pods": pods});
            types.push(json!({
                "name": format!("{arch}.{cpus}"),
                "labels": {ARCH: arch, "kubernetes.io/os": "linux", CPU_LABEL: cpus.to_string()},
                "capacity": room(cpus * 1000, cpus * 2048),
                "allocatable": room(cpus * 1000 - 100, cpus * 2048 - 500),
                "offerings": ZONES.map(|zone| json!({"zone": zone, "capacityType": "on-demand", "price": price})),
            }));
        }
    }
    json!({"instanceTypes": types})
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice(Rng::with_seed(seed));
        let pools = (0..dice.0.usize(1..=3)).map(|index| dice.pool(index)).collect();
        let nodes: Vec<_> = (0..dice.0.usize(0..=2)).map(|index| dice.node(index)).collect();
        let running = nodes.iter().enumerate().map(|(index, node)| dice.resident(index, node)).collect();
        let mut pending = BTreeMap::new();
        for workload in 0..WORKLOADS {
            let (app, spec) = (app_name(workload), dice.spec(workload));
            for replica in 0..dice.0.usize(1..=5) {
                let name = format!("{app}-{replica}");
                pending.insert(format!("default/{name}"), pod(&name, &app, &spec));
            }
        }
        Self { pools, nodes, running, pending }
    }

    pub fn manifests(&self) -> Vec<Value> {
        self.pools.iter().chain(&self.nodes).chain(&self.running).chain(self.pending.values()).cloned().collect()
    }
}

pub fn ready_node(name: &str, mut labels: Value, taints: &Value, allocatable: &Value) -> Value {
    labels[HOSTNAME] = json!(name);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn app_name(workload: usize) -> String {
    format!("app{workload}")
}

fn pod(name: &str, app: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "labels": {"app": app}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn selecting(workload: usize) -> Value {
    json!({"matchLabels": {"app": app_name(workload)}})
}

fn required(terms: Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": terms})
}

struct Dice(Rng);

impl Dice {
    fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn taints(&mut self) -> Value {
        let taint = json!({"key": "dedicated", "value": self.pick(&TEAMS), "effect": "NoSchedule"});
        if self.one_in(2) { json!([taint]) } else { json!([]) }
    }

    /// The first pool has no taint, so that most pods have somewhere to go.
    fn pool(&mut self, index: usize) -> Value {
        let mut requirements = Vec::new();
        if self.one_in(3) {
            requirements.push(json!({"key": ZONE, "operator": "NotIn", "values": [self.pick(&ZONES)]}));
        }
        if self.one_in(3) {
            requirements.push(json!({"key": ARCH, "operator": "In", "values": [self.pick(&ARCHES)]}));
        }
        if self.one_in(2) {
            let teams = &TEAMS[..self.0.usize(1..=2)];
            requirements.push(json!({"key": "team", "operator": "In", "values": teams}));
        }
        let taints = if index == 0 { json!([]) } else { self.taints() };
        json!({
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "metadata": {"name": format!("pool{index}")},
            "spec": {"template": {"spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
                "requirements": requirements,
                "taints": taints,
            }}},
        })
    }

    fn node(&mut self, index: usize) -> Value {
        let labels = json!({ZONE: self.pick(&ZONES), ARCH: self.pick(&ARCHES), "team": self.pick(&TEAMS)});
        let allocatable = json!({"cpu": "4", "memory": "8Gi", "pods": "6"});
        ready_node(&format!("fixed-{index}"), labels, &self.taints(), &allocatable)
    }

    /// It carries a pending workload's label, so spread and affinity count it.
    fn resident(&mut self, index: usize, node: &Value) -> Value {
        let mut spec = json!({"nodeName": node["metadata"]["name"], "containers": [self.container("main")]});
        if self.one_in(2) {
            spec["affinity"]["podAntiAffinity"] = self.pod_terms(None);
        }
        pod(&format!("resident-{index}"), &app_name(self.0.usize(..WORKLOADS)), &spec)
    }

    fn container(&mut self, name: &str) -> Value {
        let requests = json!({
            "cpu": format!("{}m", self.pick(&[100, 250, 500, 950, 1500, 3000])),
            "memory": format!("{}Mi", self.pick(&[128, 512, 1798, 3000])),
        });
        // Limits stand in for requests that are left out.
        let field = if self.one_in(5) { "limits" } else { "requests" };
        json!({"name": name, "image": "example.com/app", "resources": {field: requests}})
    }

    fn spec(&mut self, workload: usize) -> Value {
        let mut main = self.container("main");
        if self.one_in(15) {
            main["resources"] = json!({"requests": {"cpu": "16"}});
        }
        if self.one_in(5) {
            let (port, protocol) = (self.pick(&[80, 443]), self.pick(&["TCP", "TCP", "UDP"]));
            main["ports"] = json!([{"containerPort": port, "hostPort": port, "protocol": protocol}]);
        }
        let starters: Vec<_> = (0..self.pick(&[0, 0, 1, 2, 3])).map(|index| self.init_container(index)).collect();
        let mut spec = json!({"containers": [main], "initContainers": starters, "tolerations": self.tolerations()});
        if self.one_in(4) {
            let (key, value) = self.label();
            spec["nodeSelector"] = json!({key: value});
        }
        if self.one_in(4) {
            let terms: Vec<_> = (0..self.0.usize(1..=2)).map(|_| self.node_term()).collect();
            spec["affinity"]["nodeAffinity"] = required(json!({"nodeSelectorTerms": terms}));
        }
        match self.0.u32(..8) {
            0 | 1 => spec["topologySpreadConstraints"] = self.spreads(workload),
            2 | 3 => spec["affinity"]["podAntiAffinity"] = self.pod_terms(Some(workload)),
            4 => spec["affinity"]["podAffinity"] = self.pod_terms(Some(workload)),
            _ => {}
        }
        spec
    }

    fn init_container(&mut self, index: u32) -> Value {
        let mut container = self.container(&format!("init{index}"));
        if self.one_in(2) {
            container["restartPolicy"] = json!("Always");
        }
        container
    }

    fn tolerations(&mut self) -> Value {
        match self.0.u32(..4) {
            0 => json!([{"key": "dedicated", "operator": "Exists"}]),
            1 => json!([{"key": "dedicated", "value": self.pick(&TEAMS), "effect": "NoSchedule"}]),
            _ => json!([]),
        }
    }

    fn label(&mut self) -> (&'static str, &'static str) {
        match self.0.u32(..3) {
            0 => (ZONE, self.pick(&ZONES)),
            1 => (ARCH, self.pick(&ARCHES)),
            _ => ("team", self.pick(&TEAMS)),
        }
    }

    fn node_term(&mut self) -> Value {
        let (key, value) = self.label();
        let expression = match self.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
            operator @ ("In" | "NotIn") => json!({"key": key, "operator": operator, "values": [value]}),
            operator @ ("Gt" | "Lt") => json!({"key": CPU_LABEL, "operator": operator, "values": ["5"]}),
            operator => json!({"key": "team", "operator": operator}),
        };
        json!({"matchExpressions": [expression]})
    }

    /// About the workload itself half of the time, and otherwise about any.
    fn pod_terms(&mut self, own: Option<usize>) -> Value {
        let other = self.0.usize(..WORKLOADS);
        let target = own.filter(|_| self.one_in(2)).unwrap_or(other);
        required(json!([{"topologyKey": self.pick(&[HOSTNAME, ZONE]), "labelSelector": selecting(target)}]))
    }

    /// Never with `nodeTaintsPolicy: Honor`, under which the taints that pin pods would change the domains.
    fn spreads(&mut self, workload: usize) -> Value {
        let keys = self.pick(&SPREAD_KEYS);
        let spread = |key: &&str| {
            json!({
                "topologyKey": key,
                "maxSkew": self.0.u32(1..=2),
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": selecting(workload),
                "nodeAffinityPolicy": self.pick(&["Honor", "Honor", "Ignore"]),
            })
        };
        keys.iter().map(spread).collect()
    }
}
