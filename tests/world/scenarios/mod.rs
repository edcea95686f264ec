//! One scenario for each kind of fault, and for what the model itself must get right.

mod moves;
mod pods;
mod recovery;

use serde_json::{Value, json};

use crate::manifests::merged;

const CONSOLIDATES: &str = "disruption: {consolidateAfter: 0s}";
const UNSCHEDULABLE: &str = "karpenter_scheduler_unschedulable_pods_count";

fn protected(pod: Value) -> Value {
    merged(pod, "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}")
}

fn pod_budget(app: &str, max_unavailable: usize) -> Value {
    let spec = json!({ "maxUnavailable": max_unavailable, "selector": { "matchLabels": { "app": app } } });
    json!({ "kind": "PodDisruptionBudget", "metadata": { "name": app }, "spec": spec })
}

fn in_pool(name: &str) -> String {
    format!("nodeSelector: {{karpenter.sh/nodepool: {name}}}")
}

fn drifted(pool: Value) -> Value {
    merged(pool, "spec: {template: {metadata: {labels: {release: next}}}}")
}
