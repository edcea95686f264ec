//! Builds manifests from short YAML fragments, and reads them as `headroom plan` would.

use std::{sync::Arc, time::Duration};

use headroom::{
    input::Manifests,
    model::{Catalog, Outage, OutageKind, OutageScope, Policies, Snapshot, Timestamp, keys},
    state::{Mode, Options, Store},
};
use serde_json::{Value, json};

use crate::{
    catalog::{self, CORES, FAMILY, GPU, GPU_COUNT},
    outcome::Outcome,
};

/// Fragments for [`Cluster::node`].
pub const STARTING: &str = "ready: 'False', taints: [{key: karpenter.sh/unregistered, effect: NoExecute}]";
pub const NOT_READY: &str = "ready: 'False', taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]";
pub const CORDONED: &str = "unschedulable: true";
pub const DELETED: &str = "deleted: '1970-01-01T00:00:00Z'";

/// What fragments may write in place of long names.
const SHORTHANDS: [(&str, &str); 11] = [
    ("$zone", keys::ZONE),
    ("$host", keys::HOSTNAME),
    ("$type", keys::INSTANCE_TYPE),
    ("$arch", keys::ARCH),
    ("$bought", keys::CAPACITY_TYPE),
    ("$family", FAMILY),
    ("$cores", CORES),
    ("$gpu-count", GPU_COUNT),
    ("$gpu", GPU),
    ("$required", "requiredDuringSchedulingIgnoredDuringExecution"),
    ("$preferred", "preferredDuringSchedulingIgnoredDuringExecution"),
];

#[derive(Clone)]
pub struct Cluster {
    pub objects: Vec<Value>,
    pub catalog: Catalog,
    pub policies: Policies,
    pub outages: Vec<Outage>,
}

impl Cluster {
    pub fn empty() -> Self {
        Self { objects: Vec::new(), catalog: catalog::catalog(), policies: Policies::default(), outages: Vec::new() }
    }

    /// With one pool, named `main`.
    pub fn with_pool(fragment: &str) -> Self {
        Self::empty().pool("main", fragment)
    }

    /// Any object, written out.
    pub fn object(self, fragment: &str) -> Self {
        self.add(parse(fragment))
    }

    /// A pool of on-demand nodes of family `m`, unless its `requirements` speak of those labels.
    pub fn pool(self, name: &str, fragment: &str) -> Self {
        let mut pool = named("karpenter.sh/v1", "NodePool", name);
        pool["spec"]["template"]["spec"] = json!({ "nodeClassRef": class_reference(), "requirements": [] });
        let routes = [
            ("labels", "spec.template.metadata.labels"),
            ("requirements", "spec.template.spec.requirements"),
            ("taints", "spec.template.spec.taints"),
            ("startupTaints", "spec.template.spec.startupTaints"),
            ("class", "spec.template.spec.nodeClassRef.name"),
        ];
        lay_over(&mut pool, fragment, &routes, "spec");
        let requirements = pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap();
        for (key, value) in [(FAMILY, "m"), (keys::CAPACITY_TYPE, "on-demand")] {
            if !requirements.iter().any(|stated| stated["key"] == key) {
                requirements.push(json!({ "key": key, "operator": "In", "values": [value] }));
            }
        }
        self.add(pool)
    }

    /// A CapacityLimit. `labels` are those that it selects.
    pub fn cap(self, name: &str, fragment: &str) -> Self {
        let mut limit = named("headroom.sh/v1alpha1", "CapacityLimit", name);
        lay_over(&mut limit, fragment, &[("labels", "spec.nodeSelector.matchLabels")], "spec");
        self.add(limit)
    }

    /// A Deployment whose pods are labelled `app: <name>`. The fragment is part of a pod's spec.
    pub fn app(self, name: &str, replicas: usize, cpu: &str, fragment: &str) -> Self {
        let mut deployment = workload("Deployment", name, cpu, fragment);
        deployment["spec"]["replicas"] = replicas.into();
        self.add(deployment)
    }

    pub fn daemon(self, name: &str, cpu: &str, fragment: &str) -> Self {
        self.add(workload("DaemonSet", name, cpu, fragment))
    }

    /// One more replica of `app`, running on a node.
    pub fn running(self, app: &str, node: &str, cpu: &str, fragment: &str) -> Self {
        let mut pod = named("v1", "Pod", &format!("{app}-old-{}", self.objects.len()));
        merge(&mut pod, pod_template(app, cpu, fragment));
        pod["metadata"]["ownerReferences"] = json!([{ "kind": "ReplicaSet", "name": app, "controller": true }]);
        pod["spec"]["nodeName"] = node.into();
        pod["status"]["phase"] = "Running".into();
        self.add(pod)
    }

    /// An on-demand node. `place` is `<pool>/<type>/<zone>`, with an empty pool for a node that none manages.
    pub fn node(self, name: &str, place: &str, fragment: &str) -> Self {
        let [pool, type_name, zone] = parts(place);
        let instance_type = self.catalog.get(type_name).unwrap();
        let mut node = named("v1", "Node", name);
        let labels = &mut node["metadata"]["labels"];
        *labels = json!(instance_type.labels);
        let placed = [(keys::INSTANCE_TYPE, type_name), (keys::ZONE, zone), (keys::CAPACITY_TYPE, "on-demand")];
        for (key, value) in placed.into_iter().chain([(keys::HOSTNAME, name), (keys::NODE_POOL, pool)]) {
            if !value.is_empty() {
                labels[key] = value.into();
            }
        }
        node["spec"]["providerID"] = format!("test:///{name}").into();
        node["status"] = json!({
            "capacity": instance_type.capacity,
            "allocatable": instance_type.allocatable,
            "conditions": [{ "type": "Ready", "status": "True" }],
        });
        let routes = [
            ("labels", "metadata.labels"),
            ("deleted", "metadata.deletionTimestamp"),
            ("ready", "status.conditions.0.status"),
        ];
        lay_over(&mut node, fragment, &routes, "spec");
        self.add(node)
    }

    /// An unlaunched claim with its pool's labels. It is expected at `place`, and may become any of `types` there.
    pub fn claim(self, name: &str, place: &str, types: &[&str]) -> Self {
        let [pool, type_name, zone] = parts(place);
        let mut claim = named("karpenter.sh/v1", "NodeClaim", name);
        let is_its_pool = |object: &&Value| object["kind"] == "NodePool" && object["metadata"]["name"] == pool;
        if let Some(owner) = self.objects.iter().find(is_its_pool) {
            claim["metadata"]["labels"] = owner["spec"]["template"]["metadata"]["labels"].clone();
        }
        claim["metadata"]["labels"][keys::NODE_POOL] = pool.into();
        claim["metadata"]["annotations"][keys::EXPECTED_OFFERING] = format!("{type_name}/{zone}/on-demand").into();
        let requirements = json!([
            { "key": keys::INSTANCE_TYPE, "operator": "In", "values": types },
            { "key": keys::ZONE, "operator": "In", "values": [zone] },
            { "key": keys::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"] },
        ]);
        claim["spec"] = json!({ "nodeClassRef": class_reference(), "requirements": requirements });
        self.add(claim)
    }

    /// An outage that does not end. `scope` holds `instanceType`, `zone` and `capacityType`, or some of them.
    pub fn outage(mut self, kind: OutageKind, pool: &str, scope: &str) -> Self {
        let scope: OutageScope = serde_json::from_value(parse(scope)).unwrap();
        let (pool, code) = (pool.to_owned(), "Refused".to_owned());
        self.outages.push(Outage { kind, pool, scope, code, detail: String::new(), strikes: 1, until: Timestamp::MAX });
        self
    }

    pub fn snapshot(&self) -> Snapshot {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": self.objects }).to_string();
        let options = Options { mode: Mode::Files, policies: self.policies, registration_timeout: Duration::MAX };
        let mut store = Store::new(options, Arc::new(self.catalog.clone()));
        let now = Timestamp::UNIX_EPOCH;
        let loaded = Manifests::parse("cluster", &list).and_then(|manifests| manifests.load_into(&mut store, now));
        loaded.unwrap_or_else(|error| panic!("{error}\n{}", self.manifests()));
        Snapshot { outages: self.outages.clone(), ..store.snapshot(now) }
    }

    /// Plans, and fails the test unless the checker accepts the plan.
    #[track_caller]
    pub fn plan(&self) -> Outcome {
        Outcome::checked(self.snapshot())
    }

    /// One object a line, as `headroom plan` reads them.
    pub fn manifests(&self) -> String {
        self.objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n")
    }

    fn add(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }
}

fn named(api_version: &str, kind: &str, name: &str) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } })
}

fn class_reference() -> Value {
    json!({ "group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default" })
}

fn parts(place: &str) -> [&str; 3] {
    place.split('/').collect::<Vec<_>>().try_into().unwrap()
}

fn workload(kind: &str, name: &str, cpu: &str, fragment: &str) -> Value {
    let mut object = named("apps/v1", kind, name);
    let mut template = pod_template(name, cpu, fragment);
    if let Some(namespace) = template["metadata"].as_object_mut().unwrap().remove("namespace") {
        object["metadata"]["namespace"] = namespace;
    }
    object["spec"]["template"] = template;
    object
}

fn pod_template(app: &str, cpu: &str, fragment: &str) -> Value {
    let container = json!({ "name": "main", "resources": { "requests": { "cpu": cpu, "memory": "128Mi" } } });
    let mut template = json!({ "metadata": { "labels": { "app": app } }, "spec": { "containers": [container] } });
    let routes = [
        ("labels", "metadata.labels"),
        ("namespace", "metadata.namespace"),
        ("requests", "spec.containers.0.resources.requests"),
        ("limits", "spec.containers.0.resources.limits"),
        ("ports", "spec.containers.0.ports"),
        ("spread", "spec.topologySpreadConstraints"),
        ("nodeTerms", "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"),
        ("near", "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution"),
        ("apart", "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution"),
    ];
    lay_over(&mut template, fragment, &routes, "spec");
    template
}

/// A YAML mapping, with or without its braces.
fn parse(fragment: &str) -> Value {
    let braced = if fragment.starts_with('{') { fragment.to_owned() } else { format!("{{{fragment}}}") };
    let text = SHORTHANDS.iter().fold(braced, |text, (short, long)| text.replace(short, long));
    serde_yaml::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// Puts each field of the fragment at the path that `routes` gives for it, or else under `rest`.
fn lay_over(object: &mut Value, fragment: &str, routes: &[(&str, &str)], rest: &str) {
    for (field, value) in parse(fragment).as_object().unwrap() {
        let route = routes.iter().find(|(name, _)| *name == field.as_str());
        let path = route.map_or_else(|| format!("{rest}.{field}"), |(_, path)| (*path).to_owned());
        let mut target = &mut *object;
        for step in path.split('.') {
            target = match step.parse::<usize>() {
                Ok(index) => &mut target[index],
                Err(_) => &mut target[step],
            };
        }
        merge(target, value.clone());
    }
}

fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if target.is_object() => {
            for (name, value) in fields {
                merge(&mut target[name.as_str()], value);
            }
        }
        other => *target = other,
    }
}
