//! From a seed: a cluster, half an hour of its life, and the faults that befall it.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    catalog::VARIED,
    manifests::{capacity_limit, class, deployment, merged, pod, policy, pool},
    script::Script,
};

pub const LIFE: u32 = 1_800;
const STARTUP_TAINT: &str = "example.com/agent-not-ready";

const BREAKS_PODS: &str = "sim.headroom.sh/breaks-pods";

fn breaks_pods(does: bool) -> String {
    format!("template: {{metadata: {{labels: {{{BREAKS_PODS}: '{does}'}}}}}}")
}

struct Generator {
    random: Rng,
    script: Script,
    pools: Vec<Value>,
    workloads: Vec<Value>,
    names: usize,
}

pub fn life(seed: u64) -> Script {
    let mut generator = Generator {
        random: Rng::with_seed(seed),
        script: Script::new(&VARIED),
        pools: Vec::new(),
        workloads: Vec::new(),
        names: 0,
    };
    (generator.script.options.seed, generator.script.options.elects) = (seed, generator.chance(20));
    generator.cluster();
    let (changes, faults) = (generator.random.usize(4..16), generator.random.usize(1..9));
    let mut moments: Vec<_> =
        (0..changes + faults).map(|index| (generator.random.u32(..LIFE * 1000), index < changes)).collect();
    moments.sort_unstable();
    let mut now = 0.0;
    for (millis, is_change) in moments {
        // Faults matter most while something is being launched or moved.
        let soon = now + generator.random.f64() * generator.pick(&[2.0, 30.0, 90.0]);
        now = if !is_change && generator.chance(70) { soon } else { f64::max(now, f64::from(millis) / 1000.0) };
        generator.script.at(now);
        if is_change { generator.change() } else { generator.fault(now) }
    }
    generator.script.at(now.max(LIFE.into()));
    generator.mend_pools();
    generator.script
}

impl Generator {
    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    fn cluster(&mut self) {
        self.script.apply(json!({ "kind": "PriorityClass", "metadata": { "name": "high" }, "value": 1000 }));
        self.script.apply(json!({ "kind": "PriorityClass", "metadata": { "name": "polite" }, "value": 1000, "preemptionPolicy": "Never" }));
        self.script.apply(json!({ "kind": "StorageClass", "metadata": { "name": "ebs" }, "provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer" }));
        for _ in 0..self.random.usize(..4) {
            self.daemon_set();
        }
        for (name, percent) in [("main", 100), ("second", 45), ("gpu", 25)] {
            if self.chance(percent) {
                self.pool(name);
            }
        }
        if self.chance(30) {
            self.capacity_limit();
        }
        if self.chance(50) {
            self.policy();
        }
        for _ in 0..self.random.usize(1..6) {
            self.workload();
        }
    }

    fn daemon_set(&mut self) {
        let name = self.name("agent");
        let (tolerations, marker) = self.pick(&[
            ("[]", "{}"),
            ("[{operator: Exists}]", "{}"),
            ("[{operator: Exists}]", "{sim.headroom.sh/removes-taint: example.com/agent-not-ready}"),
            (
                "[{key: example.com/agent-not-ready, operator: Exists}, {key: team, operator: Exists}]",
                "{sim.headroom.sh/removes-taint: example.com/agent-not-ready}",
            ),
            ("[{key: team, operator: Exists}]", "{sim.headroom.sh/provides: nvidia.com/gpu}"),
        ]);
        let set = deployment(&name, 1, self.pick(&["50m", "150m"]), &format!("tolerations: {tolerations}"));
        self.script.apply(merged(set, &format!("{{kind: DaemonSet, metadata: {{annotations: {marker}}}}}")));
    }

    fn pool(&mut self, name: &str) {
        let bought = self.pick(&["[on-demand]", "[spot, on-demand]", "[spot, on-demand]", "[spot]"]);
        let families = if name == "gpu" { "[g]" } else { self.pick(&["[c, m]", "[c, m]", "[m]"]) };
        let requirements = format!(
            "[{{key: karpenter.sh/capacity-type, operator: In, values: {bought}}}, {{key: karpenter.k8s.aws/instance-family, operator: In, values: {families}}}]"
        );
        let mut spec =
            vec![format!("template: {{spec: {{requirements: {requirements}}}}}"), self.limits(), self.disruption()];
        for (percent, fields) in [
            (if name == "main" { 0 } else { 40 }, "weight: 10".to_owned()),
            (
                if name == "main" { 0 } else { 40 },
                "template: {spec: {taints: [{key: team, effect: NoSchedule}]}}".to_owned(),
            ),
            (25, format!("template: {{spec: {{startupTaints: [{{key: {STARTUP_TAINT}, effect: NoSchedule}}]}}}}")),
            (12, format!("template: {{spec: {{expireAfter: {}m}}}}", self.random.u32(8..25))),
            (20, "template: {spec: {terminationGracePeriod: 4m}}".to_owned()),
        ] {
            spec.extend(self.chance(percent).then_some(fields));
        }
        self.pools.push(pool(name, &spec.join("\n---\n")));
        self.script.apply(self.pools.last().unwrap().clone());
    }

    fn limits(&mut self) -> String {
        let limits = self.pick(&[
            "{}",
            "{}",
            "{cpu: 8}",
            "{cpu: 16}",
            "{cpu: 24}",
            "{cpu: 40}",
            "{nodes: 3}",
            "{cpu: 32, memory: 64Gi}",
        ]);
        format!("limits: {limits}")
    }

    fn disruption(&mut self) -> String {
        let budgets = self.pick(&[
            "[{nodes: 10%}]",
            "[{nodes: '1'}]",
            "[{nodes: '3'}]",
            "[{nodes: 50%}]",
            "[{nodes: 100%}, {nodes: '0', reasons: [Underutilized]}]",
            "[{nodes: '2'}, {nodes: '0', schedule: '*/10 * * * *', duration: 5m}]",
        ]);
        let policy = self.pick(&[
            "WhenEmptyOrUnderutilized",
            "WhenEmptyOrUnderutilized",
            "WhenEmptyOrUnderutilized",
            "WhenEmpty",
        ]);
        format!(
            "disruption: {{consolidationPolicy: {policy}, consolidateAfter: {}, budgets: {budgets}}}",
            self.pick(&["0s", "0s", "30s", "2m"])
        )
    }

    fn capacity_limit(&mut self) {
        let limits =
            self.pick(&["{cpu: 16}", "{cpu: 32}", "{nodes: 4}", "{hourly-cost: '0.8'}", "{hourly-cost: '1.5'}"]);
        let selector = self.pick(&[
            "{}",
            "{}",
            "{matchLabels: {karpenter.sh/capacity-type: spot}}",
            "{matchLabels: {topology.kubernetes.io/zone: zone-a}}",
        ]);
        self.script.apply(capacity_limit("cap", &format!("{{limits: {limits}, nodeSelector: {selector}}}")));
    }

    fn policy(&mut self) {
        let mut spec = Vec::new();
        for (percent, fields) in [
            (20, "nodePoolSelector: {matchLabels: {karpenter.sh/nodepool: main}}"),
            (
                25,
                "windows: [{reasons: [Drifted, Expired], schedule: '*/12 * * * *', duration: 5m, timeZone: Asia/Kathmandu}]",
            ),
            (10, "windows: [{schedule: '*/6 * * * *', duration: 3m}]"),
            (50, self.pick(&["rollout: {canary: 1, soak: 3m}", "rollout: {canary: 2, soak: 10m}"])),
            (50, "expiry: {lead: 10m}"),
            (70, self.pick(&["surge: WhenNeeded", "surge: WhenNeeded", "surge: Always"])),
            (35, "podCooldown: 12m"),
            (50, "jobs: Finish"),
            (50, "undersizedNodes: Replace"),
            (50, "spotRebalance: Replace"),
        ] {
            spec.extend(self.chance(percent).then_some(fields));
        }
        let name = self.pick(&["careful", "careful", "cautious"]);
        self.script.apply(policy(name, &spec.join("\n---\n")));
    }

    fn pod_template(&mut self, name: &str) -> Value {
        let own = format!("labelSelector: {{matchLabels: {{app: {name}}}}}");
        let mut spec = Vec::new();
        for (percent, fields) in [
            (20, "nodeSelector: {karpenter.sh/capacity-type: on-demand}".to_owned()),
            (8, "nodeSelector: {topology.kubernetes.io/zone: zone-b}".to_owned()),
            (40, "tolerations: [{key: team, operator: Exists}]".to_owned()),
            (
                12,
                format!(
                    "topologySpreadConstraints: [{{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {own}}}]"
                ),
            ),
            (
                10,
                format!(
                    "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: kubernetes.io/hostname, {own}}}]}}}}"
                ),
            ),
            (8, "priorityClassName: high".to_owned()),
            (8, "priorityClassName: polite".to_owned()),
        ] {
            spec.extend(self.chance(percent).then_some(fields));
        }
        let mut template = deployment(
            name,
            1,
            self.pick(&["250m", "500m", "900m", "1500m", "3"]),
            &spec.join("\n---\n"),
        )["spec"]["template"]
            .take();
        let requests = &mut template["spec"]["containers"][0]["resources"]["requests"];
        requests["memory"] = json!(self.pick(&["256Mi", "1Gi", "3Gi", "6Gi"]));
        if self.chance(if self.pools.iter().any(|pool| pool["metadata"]["name"] == "gpu") { 30 } else { 2 }) {
            requests["nvidia.com/gpu"] = json!(1);
        }
        for (percent, key, value) in [
            (8, "karpenter.sh/do-not-disrupt", "true"),
            (25, "sim.headroom.sh/starts-in", "25s"),
            (25, "sim.headroom.sh/stops-in", "30s"),
        ] {
            if self.chance(percent) {
                template["metadata"]["annotations"][key] = json!(value);
            }
        }
        template
    }

    fn workload(&mut self) {
        let name = self.name("app");
        let mut workload = deployment(&name, self.random.usize(1..9), "1", "");
        workload["spec"]["template"] = self.pod_template(&name);
        if self.chance(15) {
            let claims = "[{metadata: {name: data}, spec: {storageClassName: ebs}}]";
            workload = merged(
                workload,
                &format!(
                    "{{kind: StatefulSet, spec: {{replicas: {}, volumeClaimTemplates: {claims}}}}}",
                    self.random.usize(1..4)
                ),
            );
        }
        if self.chance(35) {
            let rule = self.pick(&["maxUnavailable: 1", "maxUnavailable: 1", "minAvailable: 50%", "maxUnavailable: 0"]);
            let spec = format!("spec: {{{rule}, selector: {{matchLabels: {{app: {name}}}}}}}");
            self.script.apply(merged(json!({ "kind": "PodDisruptionBudget", "metadata": { "name": name } }), &spec));
        }
        self.script.apply(workload.clone());
        self.workloads.push(workload);
    }

    fn change(&mut self) {
        let (workload, pool) = (self.random.usize(..self.workloads.len()), self.random.usize(..self.pools.len()));
        let [kind, name] = [&self.workloads[workload]["kind"], &self.workloads[workload]["metadata"]["name"]]
            .map(|text| text.as_str().unwrap().to_owned());
        match self.random.u8(..118) {
            0..30 => {
                self.script.scale(&kind, &name, self.random.usize(..if kind == "Deployment" { 14 } else { 4 }));
            }
            30..40 => self.workload(),
            40..48 => {
                self.workloads[workload]["spec"]["template"] = self.pod_template(&name);
                self.script.apply(self.workloads[workload].clone());
            }
            48..54 => {
                self.script.delete(&kind, &name);
            }
            54..64 => {
                let name = self.name("job");
                let mut template = self.pod_template(&name);
                template["metadata"]["annotations"]["sim.headroom.sh/runs-for"] =
                    json!(format!("{}s", self.random.u32(5..600)));
                let spec = json!({ "parallelism": self.random.usize(1..6), "template": template });
                self.script.apply(json!({ "kind": "Job", "metadata": { "name": name }, "spec": spec }));
            }
            64..69 => {
                let protected = "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}";
                let bare = pod(&self.name("debug"), "100m", "");
                self.script.apply(merged(bare, protected));
            }
            69..78 => {
                let drift = format!("template: {{metadata: {{labels: {{release: {}}}}}}}", self.name("v"));
                self.edit_pool(pool, &drift);
            }
            78..86 => {
                let limits = self.limits();
                self.edit_pool(pool, &format!("limits: null\n---\n{limits}"));
            }
            86..91 => {
                let disruption = self.disruption();
                self.edit_pool(pool, &disruption);
            }
            91..94 => self.capacity_limit(),
            94..97 => {
                let images =
                    format!("spec: {{amiFamily: AL2023, amiSelectorTerms: [{{id: ami-{:x}}}]}}", self.random.u32(..));
                self.script.apply(merged(class("default"), &images));
            }
            97..99 => {
                self.script.delete("NodePool", self.pools[pool]["metadata"]["name"].as_str().unwrap());
            }
            99..103 => self.daemon_set(),
            103..108 => drop(self.script.pause(self.random.i64(30..900))),
            108..111 => drop(self.script.resume(self.random.bool())),
            111..115 => self.policy(),
            _ => self.edit_pool(pool, &breaks_pods(true)),
        }
    }

    fn edit_pool(&mut self, index: usize, spec: &str) {
        let pool = &mut self.pools[index];
        pool["spec"] = merged(pool["spec"].take(), spec);
        self.script.apply(pool.clone());
    }

    /// Nodes that go on expiring never come to rest, and nor do moves to nodes on which no pod becomes ready.
    fn mend_pools(&mut self) {
        for index in 0..self.pools.len() {
            if self.pools[index]["spec"]["template"]["metadata"]["labels"][BREAKS_PODS].is_string() {
                self.edit_pool(index, &breaks_pods(false));
            }
            if self.pools[index]["spec"]["template"]["spec"]["expireAfter"].is_string() {
                self.edit_pool(index, "template: {spec: {expireAfter: Never}}");
            }
        }
    }

    fn fault(&mut self, now: f64) {
        let (seconds, percent) = (self.pick(&[10, 45, 120, 400]), self.pick(&[10, 30, 60, 100]));
        let scope = self.pick(&["", "capacityType: spot", "zone: zone-a", "instanceType: c.2", "instanceType: m.4"]);
        let resource =
            self.pick(&["", "resource: pods", "resource: nodes", "resource: nodeclaims", "resource: nodepools"]);
        let (kind, fields) = match self.random.u8(..100) {
            0..9 => ("shortage", format!("seconds: {seconds}, {scope}")),
            9..17 => ("neverJoin", format!("seconds: {seconds}")),
            17..24 => ("notReady", format!("seconds: {seconds}")),
            24..30 => ("spotNotice", String::new()),
            30..32 => ("rebalance", String::new()),
            32..35 => ("instanceDies", String::new()),
            35..39 => ("deleteNode", String::new()),
            39..50 => ("apiErrors", format!("seconds: {seconds}, percent: {percent}")),
            50..59 => ("cloudErrors", format!("seconds: {seconds}, percent: {percent}")),
            59..69 => ("lateWatches", format!("seconds: {seconds}, delay: {}, {resource}", self.pick(&[1, 4, 9, 30]))),
            69..73 => ("brokenWatches", format!("compacts: {}", self.random.bool())),
            73..77 => {
                let age = self.pick(&[5.0, 60.0, 400.0]);
                self.script.at(f64::max(now - age, 1.0)).fault("etcdBackup", "").at(now);
                ("etcdRestore", String::new())
            }
            77..92 => ("kill", format!("afterCalls: {}", self.random.u32(..25))),
            92..96 => ("handover", String::new()),
            _ => ("partition", String::new()),
        };
        self.script.fault(kind, &fields);
    }
}
