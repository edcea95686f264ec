//! The disruption controller, which keeps the status of PodDisruptionBudgets.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::workloads::replicas;
use crate::world::{World, agenda::Key, api::POD_BUDGETS, json::share};

impl World {
    pub(in crate::world) fn pod_budgets(&self, namespace: &str) -> impl Iterator<Item = &Arc<Value>> {
        self.objects.of_kind(POD_BUDGETS).filter(move |budget| budget["metadata"]["namespace"] == namespace)
    }

    /// How many of a budget's pods are healthy, and how many have to be.
    pub(in crate::world) fn health(&self, budget: &Value) -> (usize, usize) {
        let (healthy, desired, _) = self.census(budget);
        (healthy, desired)
    }

    /// The same, and how many its workloads want.
    fn census(&self, budget: &Value) -> (usize, usize, usize) {
        let covered = self
            .index
            .pods
            .values()
            .filter(|pod| budget["metadata"]["namespace"] == pod.key.namespace && pod.is_covered_by(budget));
        let covered: Vec<_> = covered.collect();
        let owners: BTreeSet<_> = covered.iter().filter_map(|pod| pod.owner.as_ref()).collect();
        let expected: usize =
            owners.into_iter().filter_map(|owner| self.objects.get(owner)).map(|workload| replicas(workload)).sum();
        let desired = match share(&budget["spec"]["maxUnavailable"], expected, true) {
            Some(unavailable) => expected.saturating_sub(unavailable),
            None => share(&budget["spec"]["minAvailable"], expected, true).unwrap_or_default(),
        };
        (covered.iter().filter(|pod| pod.is_ready).count(), desired, expected)
    }

    pub(super) fn sync_pod_budgets(&mut self, namespace: &str) {
        for budget in self.pod_budgets(namespace).cloned().collect::<Vec<_>>() {
            let (healthy, desired, expected) = self.census(&budget);
            let status = json!({
                           "observedGeneration": budget["metadata"]["generation"],
                           "currentHealthy": healthy,
                           "desiredHealthy": desired,
            "expectedPods": expected,
                           "disruptionsAllowed": healthy.saturating_sub(desired),
                       });
            self.edit(&Key::of(POD_BUDGETS, &budget), |budget| budget["status"] = status);
        }
    }
}
