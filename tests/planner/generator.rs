//! Small random clusters in which every rule has a fair chance to matter.

use std::sync::Arc;

use fastrand::Rng;
use headroom::{
    model::{OutageKind, Policies},
    units::Price,
};
use serde_json::{Value, json};

use crate::{
    catalog::ZONES,
    cluster::{CORDONED, Cluster, DELETED, NOT_READY, STARTING},
};

const RACKS: [&str; 3] = ["r1", "r2", "r3"];
const TEAMS: [&str; 2] = ["red", "blue"];
const NODE_TYPES: [&str; 5] = ["m2", "m4", "m8", "c8", "a4"];
const TOPOLOGY_KEYS: [&str; 7] = ["$zone", "$zone", "$zone", "$host", "$host", "rack", "$bought"];

pub fn cluster(seed: u64) -> Cluster {
    let mut dice = Dice(Rng::with_seed(seed));
    let mut cluster = storage(Cluster::empty());
    dice.roughen_catalog(&mut cluster);
    cluster.policies = Policies { ignore_preferences: dice.one_in(8), relax_min_values: dice.one_in(4) };
    let pools = dice.names("pool", 1, 3);
    for name in &pools {
        cluster = cluster.pool(name, &dice.pool());
    }
    for name in dice.names("cap", 0, 2) {
        if dice.one_in(2) {
            cluster = cluster.cap(&name, &dice.cap());
        }
    }
    for name in dice.names("daemon", 0, 2) {
        cluster = cluster.daemon(&name, dice.pick(&["50m", "200m", "700m"]), &dice.daemon());
    }
    let nodes = dice.names("node", 0, 4);
    for name in &nodes {
        cluster = dice.add_node(cluster, name, &pools);
    }
    if dice.one_in(5) {
        let place = format!("{}/m2/{}", pools[0], dice.pick(&ZONES));
        cluster = cluster.claim("claim", &place, &["m2", "m4"]);
    }
    if dice.one_in(5) {
        let scope = dice.pick(&["zone: zone-a", "capacityType: spot", "instanceType: m4", ""]);
        cluster = cluster.outage(dice.pick(&[OutageKind::NoCapacity, OutageKind::LaunchFailed]), &pools[0], scope);
    }
    let apps = dice.names("app", 1, 5);
    for name in &apps {
        let cpu = dice.pick(&["100m", "250m", "500m", "900m", "1500m", "3", "7", "900m", "500m", "20"]);
        let spec = dice.pod(name, &apps);
        cluster = cluster.app(name, dice.0.usize(1..=7), cpu, &spec);
        for node in &nodes {
            if dice.one_in(4) {
                cluster = cluster.running(name, node, cpu, &spec);
            }
        }
    }
    cluster
}

/// The same cluster, with its objects and every list whose order means nothing in another order.
pub fn shuffled(cluster: &Cluster, seed: u64) -> Cluster {
    fn shuffle_within(value: &mut Value, rng: &mut Rng) {
        const UNORDERED: [&str; 5] = ["requirements", "matchExpressions", "values", "tolerations", "ports"];
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| shuffle_within(item, rng)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    shuffle_within(field, rng);
                    if let Some(items) = field.as_array_mut().filter(|_| UNORDERED.contains(&name.as_str())) {
                        rng.shuffle(items);
                    }
                }
            }
            _ => {}
        }
    }
    let (mut cluster, mut rng) = (cluster.clone(), Rng::with_seed(seed));
    rng.shuffle(&mut cluster.objects);
    // Each starts from the same seed, so that replicas which are written apart stay alike.
    cluster.objects.iter_mut().for_each(|object| shuffle_within(object, &mut Rng::with_seed(seed)));
    for instance_type in &mut cluster.catalog.instance_types {
        rng.shuffle(&mut Arc::make_mut(instance_type).offerings);
    }
    cluster
}

fn storage(cluster: Cluster) -> Cluster {
    cluster
        .object(
            "kind: StorageClass, metadata: {name: zonal}, provisioner: disks, volumeBindingMode: WaitForFirstConsumer,
             allowedTopologies: [{matchLabelExpressions: [{key: $zone, values: [zone-a, zone-b]}]}]",
        )
        .object("kind: PersistentVolume, metadata: {name: old, labels: {$zone: zone-c}}, spec: {csi: {driver: disks}}")
        .object("kind: PersistentVolumeClaim, metadata: {name: old}, spec: {volumeName: old}")
}

fn is_in(key: &str, values: &[&str]) -> Value {
    json!({ "key": key, "operator": "In", "values": values })
}

struct Dice(Rng);

impl Dice {
    fn one_in(&mut self, odds: usize) -> bool {
        self.0.usize(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())]
    }

    /// At least one of the options.
    fn some<'a>(&mut self, options: &[&'a str]) -> Vec<&'a str> {
        let sure = self.pick(options);
        options.iter().copied().filter(|option| *option == sure || self.0.bool()).collect()
    }

    fn names(&mut self, stem: &str, least: usize, most: usize) -> Vec<String> {
        (0..self.0.usize(least..=most)).map(|number| format!("{stem}{number}")).collect()
    }

    /// Sets a field, one time in `odds`.
    fn maybe(&mut self, odds: usize, object: &mut Value, field: &str, value: impl FnOnce(&mut Self) -> Value) {
        if self.one_in(odds) {
            object[field] = value(self);
        }
    }

    /// Withdraws some offerings, and lets prices differ between zones.
    fn roughen_catalog(&mut self, cluster: &mut Cluster) {
        for instance_type in &mut cluster.catalog.instance_types {
            let offerings = &mut Arc::make_mut(instance_type).offerings;
            offerings.retain(|_| !self.one_in(12));
            for offering in offerings {
                offering.price = Price::from_dollars(offering.price.dollars() * self.pick(&[1.0, 1.0, 1.0, 0.9, 1.2]));
            }
        }
    }

    fn pool(&mut self) -> String {
        let mut families = is_in("$family", &["m", "c", "r", "a", "g"]);
        if self.one_in(2) {
            families["values"] = json!(self.some(&["m", "c", "r", "a", "g"]));
        } else {
            self.maybe(4, &mut families, "minValues", |_| json!(2));
        }
        let mut requirements = vec![families, is_in("$bought", &self.some(&["spot", "on-demand"]))];
        for (key, values) in [("$zone", ZONES), ("rack", RACKS)] {
            if self.one_in(3) {
                requirements.push(is_in(key, &self.some(&values)));
            }
        }
        if self.one_in(6) {
            requirements.push(json!({ "key": "$cores", "operator": self.pick(&["Gt", "Lt"]), "values": ["5"] }));
        }
        let mut pool = json!({ "requirements": requirements });
        self.maybe(2, &mut pool, "weight", |dice| json!(dice.pick(&[10, 50])));
        self.maybe(2, &mut pool, "limits", |dice| dice.limits(&["cpu", "cpu", "memory", "nodes", "$gpu"]));
        self.maybe(2, &mut pool, "labels", |dice| json!({ "team": dice.pick(&TEAMS) }));
        self.maybe(4, &mut pool, "taints", Self::taints);
        self.maybe(6, &mut pool, "startupTaints", |_| json!([{ "key": "booting", "effect": "NoSchedule" }]));
        // Not implemented, so the pool is not ready.
        if pool.get("weight").is_none() && pool.get("limits").is_none() {
            self.maybe(8, &mut pool, "replicas", |_| json!(1));
        }
        pool.to_string()
    }

    fn taints(&mut self) -> Value {
        let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        json!([{ "key": "team", "value": self.pick(&TEAMS), "effect": effect }])
    }

    fn limits(&mut self, resources: &[&str]) -> Value {
        let mut limits = json!({});
        for _ in 0..self.0.usize(1..=2) {
            let resource = self.pick(resources);
            limits[resource] = json!(match resource {
                "cpu" => self.0.u32(0..40).to_string(),
                "memory" => format!("{}Gi", self.0.u32(4..150)),
                "hourly-cost" => format!("{}m", self.0.u32(50..2000)),
                _ => self.0.u32(0..6).to_string(),
            });
        }
        limits
    }

    fn cap(&mut self) -> String {
        let mut cap = json!({ "limits": self.limits(&["cpu", "memory", "nodes", "hourly-cost"]) });
        let narrow = [("$bought", "spot"), ("$zone", "zone-a"), ("$family", "m"), ("team", "red"), ("rack", "r1")];
        if !self.one_in(3) {
            let (key, value) = self.pick(&narrow);
            cap["labels"][key] = value.into();
        }
        cap.to_string()
    }

    fn daemon(&mut self) -> String {
        let mut daemon = json!({});
        self.maybe(2, &mut daemon, "tolerations", |_| json!([{ "operator": "Exists" }]));
        self.maybe(2, &mut daemon, "nodeSelector", Self::node_selector);
        self.maybe(6, &mut daemon, "ports", Self::ports);
        daemon.to_string()
    }

    fn add_node(&mut self, cluster: Cluster, name: &str, pools: &[String]) -> Cluster {
        let pool = if self.one_in(5) { "" } else { pools[self.0.usize(..pools.len())].as_str() };
        let place = format!("{pool}/{}/{}", self.pick(&NODE_TYPES), self.pick(&ZONES));
        let taint = format!("taints: {}", self.taints());
        let state = self.pick(&["", "", "", "", "", STARTING, STARTING, NOT_READY, CORDONED, DELETED, taint.as_str()]);
        let mut labels = json!({ "$bought": self.pick(&["spot", "on-demand"]) });
        self.maybe(2, &mut labels, "team", |dice| json!(dice.pick(&TEAMS)));
        self.maybe(2, &mut labels, "rack", |dice| json!(dice.pick(&RACKS)));
        let drivers = json!([{ "name": "disks", "allocatable": { "count": self.0.u32(0..4) } }]);
        let attachments = json!({ "kind": "CSINode", "metadata": { "name": name }, "spec": { "drivers": drivers } });
        cluster.node(name, &place, &format!("labels: {labels}, {state}")).object(&attachments.to_string())
    }

    fn pod(&mut self, app: &str, apps: &[String]) -> String {
        let memory = self.pick(&["128Mi", "512Mi", "2Gi", "6Gi", "128Mi", "14Gi"]);
        let mut pod = json!({ "requests": { "memory": memory } });
        self.maybe(10, &mut pod["requests"], "$gpu", |dice| json!(dice.pick(&["1", "2"])));
        self.maybe(3, &mut pod, "priority", |dice| json!(dice.pick(&[-5, 100, 1000])));
        self.maybe(5, &mut pod, "nodeSelector", Self::node_selector);
        self.maybe(5, &mut pod, "nodeTerms", |dice| (0..dice.0.usize(1..=2)).map(|_| dice.node_term()).collect());
        self.maybe(8, &mut pod, "ports", Self::ports);
        self.maybe(2, &mut pod, "tolerations", |dice| match dice.pick(&["any", "any", "red", "blue"]) {
            "any" => json!([{ "key": "team", "operator": "Exists" }]),
            team => json!([{ "key": "team", "value": team, "effect": "NoSchedule" }]),
        });
        self.maybe(8, &mut pod, "volumes", |dice| {
            let fresh = json!({ "volumeClaimTemplate": { "spec": { "storageClassName": "zonal" } } });
            match dice.pick(&["fresh", "fresh", "old", "old", "absent"]) {
                "fresh" => json!([{ "name": "data", "ephemeral": fresh }]),
                claim => json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]),
            }
        });
        self.maybe(3, &mut pod, "spread", |dice| {
            let mut topology_keys: Vec<_> = (0..dice.0.usize(1..=2)).map(|_| dice.pick(&TOPOLOGY_KEYS)).collect();
            topology_keys.dedup();
            topology_keys.into_iter().map(|key| dice.spread(key, app, apps)).collect()
        });
        self.maybe(7, &mut pod, "near", |dice| json!([dice.pod_term(app, apps)]));
        self.maybe(5, &mut pod, "apart", |dice| json!([dice.pod_term(app, apps)]));
        self.maybe(4, &mut pod, "affinity", |dice| {
            let kind = dice.pick(&["nodeAffinity", "podAffinity", "podAntiAffinity"]);
            let preference = match kind {
                "nodeAffinity" => json!({ "weight": 1, "preference": dice.node_term() }),
                _ => json!({ "weight": 1, "podAffinityTerm": dice.pod_term(app, apps) }),
            };
            json!({ kind: { "$preferred": [preference] } })
        });
        pod.to_string()
    }

    fn label(&mut self) -> (&'static str, Vec<&'static str>) {
        match self.0.usize(..6) {
            0 => ("$zone", self.some(&ZONES)),
            1 => ("$family", self.some(&["m", "c", "r", "g"])),
            2 => ("$arch", self.some(&["amd64", "arm64"])),
            3 => ("$bought", self.some(&["spot", "on-demand"])),
            4 => ("team", self.some(&TEAMS)),
            _ => ("rack", self.some(&RACKS)),
        }
    }

    fn node_selector(&mut self) -> Value {
        let (key, values) = self.label();
        json!({ key: self.pick(&values) })
    }

    fn node_term(&mut self) -> Value {
        let expressions = (0..self.0.usize(1..=2)).map(|_| {
            let (key, values) = self.label();
            match self.pick(&["In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
                operator @ ("In" | "NotIn") => json!({ "key": key, "operator": operator, "values": values }),
                operator @ ("Gt" | "Lt") => json!({ "key": "$cores", "operator": operator, "values": ["4"] }),
                operator => json!({ "key": key, "operator": operator }),
            }
        });
        let expressions: Value = expressions.collect();
        json!({ "matchExpressions": expressions })
    }

    fn ports(&mut self) -> Value {
        let (number, protocol) = (self.pick(&[80, 443]), self.pick(&["TCP", "TCP", "UDP"]));
        let mut port = json!({ "containerPort": number, "hostPort": number, "protocol": protocol });
        self.maybe(3, &mut port, "hostIP", |dice| json!(dice.pick(&["127.0.0.1", "127.0.0.2"])));
        json!([port])
    }

    /// Mostly about the pod's own replicas.
    fn pod_term(&mut self, app: &str, apps: &[String]) -> Value {
        let mut about = vec![app];
        if self.one_in(3) {
            about.truncate(self.0.usize(..2));
            about.push(apps[self.0.usize(..apps.len())].as_str());
        }
        let selector = json!({ "matchExpressions": [is_in("app", &about)] });
        json!({ "topologyKey": self.pick(&TOPOLOGY_KEYS), "labelSelector": selector })
    }

    fn spread(&mut self, key: &str, app: &str, apps: &[String]) -> Value {
        let mut spread = self.pod_term(app, apps);
        spread["topologyKey"] = key.into();
        spread["maxSkew"] = self.0.u32(1..=2).into();
        if self.one_in(4) {
            spread["whenUnsatisfiable"] = "ScheduleAnyway".into();
        } else {
            self.maybe(5, &mut spread, "minDomains", |dice| json!(dice.0.u32(2..=4)));
        }
        self.maybe(5, &mut spread, "nodeAffinityPolicy", |_| json!("Ignore"));
        self.maybe(4, &mut spread, "nodeTaintsPolicy", |_| json!("Honor"));
        spread
    }
}
