//! Shortages and quotas.

use serde_json::json;

use super::site::{Site, class, pod_for_pool, pool};
use crate::harness::{Controller, PATIENCE, eventually, eventually_eq, text};

/// A pool and a pod of one name, whose only instance type EC2 refuses.
struct Refused {
    name: &'static str,
    instance_type: &'static str,
    code: &'static str,
    pool_reason: &'static str,
    pod_reason: &'static str,
}

const REFUSED: [Refused; 2] = [
    Refused {
        name: "short",
        instance_type: "r5.large",
        code: "InsufficientInstanceCapacity",
        pool_reason: "NoCapacity",
        pod_reason: "capacity",
    },
    Refused {
        name: "capped",
        instance_type: "c5.large",
        code: "VcpuLimitExceeded",
        pool_reason: "LaunchFailed",
        pod_reason: "cloud_error",
    },
];

impl Refused {
    #[track_caller]
    fn await_gauges(&self, controller: &Controller, pods: f64) {
        let reason = ("reason", self.pod_reason);
        eventually_eq(&format!("the gauges of {}", self.name), PATIENCE, [Some(pods); 2], || {
            let metrics = controller.metrics();
            [
                metrics.sum("karpenter_scheduler_unschedulable_pods_count", &[reason, ("owner", "operator")]),
                metrics.sum("karpenter_nodepools_blocked_pods", &[reason, ("nodepool", self.name)]),
            ]
        });
    }

    fn await_explanations(&self, site: &Site) {
        eventually(&format!("the pod's event names {}", self.code), PATIENCE, || {
            let events = site.cluster.events("Pod", self.name);
            events.iter().any(|one| one["reason"] == "FailedScheduling" && text(&one["message"]).contains(self.code))
        });
        eventually(&format!("the pool records {}", self.code), PATIENCE, || {
            let pool = site.cluster.get("NodePool", self.name);
            text(&pool["metadata"]["annotations"]["headroom.sh/outages"]).contains(self.code)
        });
        let annotations = site.cluster.get("NodePool", self.name)["metadata"]["annotations"].to_string();
        assert!(!annotations.contains("UnfulfillableCapacity"), "other pools would avoid these too: {annotations}");
        let expected = json!([self.pod_reason, self.name, self.pool_reason, true]);
        eventually_eq("the answer of `why`", PATIENCE, expected, || {
            let answer = site.ask(&["why", self.name]);
            let (group, nearest) = (&answer["groups"][0], &answer["groups"][0]["nodePools"][0]);
            json!([group["reason"], nearest["name"], nearest["reason"], text(&group["message"]).contains(self.code)])
        });
    }
}

#[test]
fn refusals_are_explained_with_their_code_hold_up_nobody_else_and_clear() {
    let site = Site::start();
    let mut shortages = vec![json!({ "capacityType": "spot" })];
    shortages.extend(REFUSED.map(|refused| json!({ "instanceType": refused.instance_type, "code": refused.code })));
    site.aws.faults(json!({ "shortages": shortages, "vagueErrors": true }));
    let controller = site.controller(&[("SHORTAGE_BACKOFF", "5s")]);
    site.cluster.apply(class("default", json!({})));
    for Refused { name, instance_type, .. } in REFUSED {
        site.cluster.apply_all([pool(name, &[instance_type], &["on-demand"], ""), pod_for_pool(name)]);
    }
    site.cluster.apply_all([pool("either", &["m5.large"], &["spot", "on-demand"], ""), pod_for_pool("either")]);

    eventually("the pod that may use either capacity type runs", PATIENCE, || site.cluster.running("app=either") == 1);
    assert_eq!(site.host_of("either")["capacityType"], "on-demand");
    let spot = [("capacity_type", "spot"), ("reason", "InsufficientInstanceCapacity")];
    let spot_failures = controller.metric("karpenter_cloudprovider_instance_launch_failures_total", &spot);
    assert!(spot_failures > Some(0.0), "spot was tried first");

    for refused in &REFUSED {
        refused.await_gauges(&controller, 1.0);
        refused.await_explanations(&site);
    }
    assert_eq!(site.aws.instances().len(), 1);

    site.aws.faults(json!({ "shortages": [] }));
    for refused in &REFUSED {
        site.await_running(refused.name, 1);
        refused.await_gauges(&controller, 0.0);
    }
    assert_eq!(site.aws.instances().len(), 3);
    for started in ["capacity shortage started", "launch failure started"] {
        let lines = controller.lines(started);
        assert_eq!(lines.iter().filter(|line| line["nodepool"] != "either").count(), 1, "{lines:?}");
    }
}
