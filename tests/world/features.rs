//! From a seed: that seed's life, with reservations, static pools, overlays, buffers, repair, devices and ranked taints
//! laid over it.

use std::{ops::Range, sync::Arc};

use fastrand::Rng;
use headroom::model::Timestamp;
use serde_json::{Value, json};

use crate::{
    catalog::VARIED,
    generator::{self, LIFE},
    manifests::{capacity_limit, class, deployment, merged, pool},
    script::{START, Script, second_of},
};

pub const WIDGET: &str = "example.com/widget";
const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
const FAMILY: &str = "karpenter.k8s.aws/instance-family";
const NODE_POOL: &str = "karpenter.sh/nodepool";
/// In seconds, how long before its end a capacity block is drained.
const BLOCK_NOTICE: u32 = 2_400;

struct Features {
    random: Rng,
    script: Script,
    gates: Vec<&'static str>,
}

pub fn life(seed: u64) -> Script {
    // Its draws are its own, so the life beneath is that of the same seed without the features.
    let mut features = Features { random: Rng::with_seed(!seed), script: generator::life(seed), gates: Vec::new() };
    let end = features.script.lines.iter().map(second_of).fold(f64::from(LIFE), f64::max);
    // Reservations come last, since they edit the pools of the others.
    let layers: [fn(&mut Features); 8] = [
        Features::static_pool,
        Features::overlays,
        Features::buffer,
        Features::repair,
        Features::devices,
        Features::ranked_taints,
        Features::cost_limit,
        Features::reservations,
    ];
    for (layer, percent) in layers.into_iter().zip([50, 45, 40, 35, 25, 25, 20, 55]) {
        if features.chance(percent) {
            features.script.at(0);
            layer(&mut features);
        }
    }
    let gates: Vec<_> = features.gates.iter().map(|gate| format!("{gate}=true")).collect();
    features.script.options.flags.extend((!gates.is_empty()).then(|| format!("--feature-gates={}", gates.join(","))));
    features.script.at(end);
    features.script
}

fn object(kind: &str, name: &str, spec: &str) -> Value {
    json!({ "kind": kind, "metadata": { "name": name }, "spec": merged(json!({}), spec) })
}

fn one_of(key: &str, values: &str) -> String {
    format!("{{key: {key}, operator: In, values: [{values}]}}")
}

impl Features {
    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// So many seconds of the life, in order.
    fn moments(&mut self, count: Range<usize>) -> Vec<u32> {
        let count = self.random.usize(count);
        let mut seconds: Vec<_> = (0..count).map(|_| self.random.u32(1..LIFE)).collect();
        seconds.sort_unstable();
        seconds
    }

    /// A pool that consolidates. `spec` is laid over it.
    fn pool(&mut self, name: &str, families: &str, spec: &str) -> Value {
        let bought = one_of(CAPACITY_TYPE, self.pick(&["on-demand", "spot, on-demand"]));
        let (family, budget) = (one_of(FAMILY, families), self.pick(&["10%", "'2'", "100%"]));
        let template = format!("template: {{spec: {{requirements: [{bought}, {family}]}}}}");
        let disruption = format!("disruption: {{consolidateAfter: 0s, budgets: [{{nodes: {budget}}}]}}");
        pool(name, &[template.as_str(), disruption.as_str(), spec].join("\n---\n"))
    }

    /// It is there from the start, and is scaled a few times.
    fn workload(&mut self, name: &str, spec: &str, widgets: Option<u32>) {
        let mut workload = deployment(name, self.random.usize(1..5), self.pick(&["250m", "900m", "1500m"]), spec);
        if let Some(count) = widgets {
            workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"][WIDGET] = json!(count);
        }
        self.script.at(0).apply(workload);
        for second in self.moments(0..4) {
            self.script.at(second).scale("Deployment", name, self.random.usize(..7));
        }
    }

    fn static_pool(&mut self) {
        self.gates.push("StaticCapacity");
        let taints = self.pick(&["[]", "[{key: team, effect: NoSchedule}]"]);
        let mut fixed = self.pool("fixed", "c, m", &format!("template: {{spec: {{taints: {taints}}}}}"));
        if self.chance(40) {
            let count = self.random.u8(2..6);
            let types = json!({ "key": "node.kubernetes.io/instance-type", "operator": "Exists", "minValues": count });
            fixed["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap().push(types);
        }
        fixed["spec"]["replicas"] = json!(self.random.u8(1..5));
        if self.chance(40) {
            fixed["spec"]["limits"] = json!({ "nodes": self.random.u8(2..5) });
        }
        self.script.apply(fixed.clone());
        for second in self.moments(1..6) {
            let spec = &mut fixed["spec"];
            match self.random.u8(..10) {
                0..5 => spec["replicas"] = json!(self.random.u8(..6)),
                5..7 => spec["limits"] = json!({ "nodes": self.random.u8(1..6) }),
                _ => spec["template"]["metadata"]["labels"]["release"] = json!(format!("v{second}")),
            }
            self.script.at(second).apply(fixed.clone());
        }
    }

    /// Each has a weight of its own, so that none clash.
    fn overlays(&mut self) {
        self.gates.push("NodeOverlay");
        for (name, weight, percent) in [("deal", 10, 80), ("surcharge", 20, 40)] {
            if self.chance(percent) {
                self.changing("NodeOverlay", name, |features| {
                    let (key, values) = features.pick(&[
                        (CAPACITY_TYPE, "on-demand"),
                        (CAPACITY_TYPE, "spot"),
                        (FAMILY, "m"),
                        ("topology.kubernetes.io/zone", "zone-c"),
                    ]);
                    let price = features.pick(&[
                        "priceAdjustment: '-80%'",
                        "priceAdjustment: '-25%'",
                        "priceAdjustment: '+200%'",
                        "priceAdjustment: '+0.05'",
                        "price: '0.06'",
                    ]);
                    format!("{{weight: {weight}, {price}, requirements: {}}}", features.scope(key, values))
                });
            }
        }
        if self.chance(60) {
            self.changing("NodeOverlay", "widgets", |features| {
                let (families, count) = (features.pick(&["m", "c, m"]), features.random.u8(1..5));
                format!("{{capacity: {{{WIDGET}: {count}}}, requirements: {}}}", features.scope(FAMILY, families))
            });
            let count = self.random.u32(1..3);
            self.workload("gadget", "", Some(count));
        }
    }

    /// An overlay's requirements, which may keep it to one pool.
    fn scope(&mut self, key: &str, values: &str) -> String {
        let mut requirements = vec![one_of(key, values)];
        requirements.extend(self.chance(40).then(|| one_of(NODE_POOL, "main")));
        format!("[{}]", requirements.join(", "))
    }

    /// An object that is made at the start or later, and then changed or deleted a few times.
    fn changing(&mut self, kind: &str, name: &str, spec: impl Fn(&mut Self) -> String) {
        let mut seconds = self.moments(1..5);
        if self.chance(60) {
            seconds[0] = 0;
        }
        for (index, second) in seconds.into_iter().enumerate() {
            if index > 0 && self.chance(25) {
                self.script.at(second).delete(kind, name);
            } else {
                let manifest = object(kind, name, &spec(self));
                self.script.at(second).apply(manifest);
            }
        }
    }

    fn buffer(&mut self) {
        self.gates.push("CapacityBuffer");
        let template = deployment("spare", 1, self.pick(&["500m", "1500m", "3"]), "")["spec"]["template"].take();
        self.script.apply(json!({ "kind": "PodTemplate", "metadata": { "name": "spare" }, "template": template }));
        let applied = self.script.lines.iter().map(|line| &line["apply"]);
        let sources: Vec<_> = applied
            .filter(|one| one["kind"] == "Deployment" || one["kind"] == "StatefulSet")
            .map(|one| {
                format!("scalableRef: {{apiGroup: apps, kind: {}, name: {}}}", one["kind"], one["metadata"]["name"])
            })
            .collect();
        self.changing("CapacityBuffer", "spare", |features| {
            let size = features.pick(&["replicas: 1", "replicas: 3", "replicas: 8", "replicas: 8, limits: {cpu: 4}"]);
            let source = &sources[features.random.usize(..sources.len())];
            match features.random.u8(..5) {
                0..2 => format!("{{podTemplateRef: {{name: spare}}, {size}}}"),
                2 => format!("{{{source}, percentage: 50}}"),
                _ => format!("{{{source}, {size}}}"),
            }
        });
    }

    /// Repair waits for 30 minutes, so some nodes recover before it and some after, and several may set off its brake.
    fn repair(&mut self) {
        self.gates.push("NodeRepair");
        for second in self.moments(1..3) {
            for _ in 0..self.pick(&[1, 1, 2, 4]) {
                let seconds = self.pick(&[900, 1_850, 2_400, 3_600]);
                self.script.at(second).fault("notReady", &format!("seconds: {seconds}"));
            }
        }
        // Such an instance never recovers, so two could keep the brake on for good.
        for second in self.moments(0..2) {
            self.script.at(second).fault("impaired", "");
        }
    }

    /// In a class and a pool of their own, since the other GPU pods need a device plugin.
    fn devices(&mut self) {
        let driver = "gpu.nvidia.com";
        self.script.apply(merged(
            class("dra"),
            &format!("metadata: {{annotations: {{sim.headroom.sh/dra-drivers: {driver}}}}}"),
        ));
        let selectors = format!("selectors: [{{cel: {{expression: \"device.driver == '{driver}'\"}}}}]");
        let count = self.pick(&[1, 1, 2]);
        let request = format!("{{name: gpu, exactly: {{deviceClassName: {driver}, count: {count}}}}}");
        self.script.apply(object("DeviceClass", driver, &selectors));
        self.script.apply(object(
            "ResourceClaimTemplate",
            "gpu",
            &format!("spec: {{devices: {{requests: [{request}]}}}}"),
        ));
        let template = "template: {spec: {nodeClassRef: {name: dra}, taints: [{key: devices, effect: NoSchedule}]}}";
        let limits = self.pick(&["{}", "{cpu: 16}", "{nodes: 2}"]);
        let devices = self.pool("devices", "g", &format!("{{{template}, limits: {limits}}}"));
        self.script.apply(devices);
        let spec = "{nodeSelector: {karpenter.sh/nodepool: devices}, tolerations: [{key: devices, operator: Exists}], \
                    resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]}";
        self.workload("train", spec, None);
    }

    /// A taint with a number, and pods that tolerate those above or below one. Some do not tolerate this one.
    fn ranked_taints(&mut self) {
        let spec = "{weight: 20, template: {spec: {taints: [{key: sla, value: '900', effect: NoSchedule}]}}}";
        let tiered = self.pool("tiered", "c, m", spec);
        self.script.apply(tiered);
        for (name, operator) in [("above", "Gt"), ("below", "Lt")] {
            let value = self.pick(&[800, 900, 1_000]);
            let selector = self.pick(&["{}", "{karpenter.sh/nodepool: tiered}"]);
            let toleration = format!("{{key: sla, operator: {operator}, value: '{value}', effect: NoSchedule}}");
            self.workload(name, &format!("{{nodeSelector: {selector}, tolerations: [{toleration}]}}"), None);
        }
    }

    /// Overlays and reservations change what counts against it.
    fn cost_limit(&mut self) {
        let dollars = self.pick(&["0.6", "1.2", "2.5"]);
        self.script.apply(capacity_limit("spend", &format!("limits: {{hourly-cost: '{dollars}'}}")));
    }

    fn reservations(&mut self) {
        let mut catalog = serde_json::to_value(&**VARIED).unwrap();
        let mut names = ["c.4", "m.2", "m.4", "m.8", "g.4"];
        self.random.shuffle(&mut names);
        let count = self.random.usize(1..4);
        let mut terms = Vec::new();
        for (index, name) in names.into_iter().take(count).enumerate() {
            let id = format!("cr-{index}");
            let mut reservation = json!({ "id": id, "available": self.random.u8(1..4) });
            let (is_block, second) = (self.chance(30), self.random.u32(200..LIFE));
            if is_block || self.chance(50) {
                let end = START + i64::from(if is_block { second + BLOCK_NOTICE } else { second });
                reservation["endTime"] = json!(Timestamp::from_second(end).unwrap().to_string());
                reservation["capacityBlock"] = json!(is_block);
            }
            let zone = self.pick(&["zone-a", "zone-b"]);
            let offering =
                json!({ "zone": zone, "capacityType": "reserved", "price": 0.0, "reservation": reservation });
            let reserved = catalog["instanceTypes"].as_array_mut().unwrap().iter_mut().find(|one| one["name"] == name);
            reserved.unwrap()["offerings"].as_array_mut().unwrap().push(offering);
            terms.push(json!({ "id": id }));
        }
        self.script.options.catalog = Arc::new(serde_json::from_value(catalog).unwrap());

        let mut allowed = vec!["main"];
        allowed.extend(["second", "gpu", "fixed", "devices", "tiered"].into_iter().filter(|_| self.chance(50)));
        for manifest in self.script.lines.iter_mut().filter_map(|line| line.get_mut("apply")) {
            if manifest["kind"] == "EC2NodeClass" {
                manifest["spec"]["capacityReservationSelectorTerms"] = json!(terms);
            } else if manifest["kind"] == "NodePool" && allowed.iter().any(|name| manifest["metadata"]["name"] == *name)
            {
                let requirements = manifest["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap();
                let bought = requirements.iter_mut().find(|one| one["key"] == CAPACITY_TYPE).unwrap();
                bought["values"].as_array_mut().unwrap().push(json!("reserved"));
            }
        }
    }
}
