//! Takes the snapshot that decisions are made on.

use std::sync::Arc;

use super::{
    Mode, Store,
    access::only,
    pods::{needs_node, sort_key},
};
use crate::{
    convert::{Kind, Record},
    model::{Cause, Leaving, Machine, Pod, PodBudget, PodShape, Snapshot, Timestamp},
};

impl Store {
    pub fn snapshot(&self, now: Timestamp) -> Snapshot {
        let machines = self.machines(now);
        let pod_budgets = self.pod_budgets();
        let waiting = self.pod_index.unbound().filter(|pod| self.is_pending(pod, &machines));
        let displaced = machines.iter().flat_map(|machine| displaced(machine, &pod_budgets, now));
        let mut pending: Vec<Arc<Pod>> = waiting.chain(displaced).cloned().collect();
        pending.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
        let limits = self.records(Kind::CapacityLimit).filter_map(only!(Limit));
        Snapshot {
            now,
            policies: self.options.policies,
            pools: self.planning_pools(),
            capacity_limits: limits.map(|record| Arc::clone(&record.limit)).collect(),
            machines,
            pending,
            daemons: self.daemons(),
            storage: self.storage(),
            namespaces: Arc::clone(&self.namespaces),
            pod_budgets,
            outages: self.current_outages(),
        }
    }

    fn is_pending(&self, pod: &Pod, machines: &[Machine]) -> bool {
        // A nomination promises room by preemption, unless it only steers a pod to the node that was launched for it.
        let preempts_on = |node: &String| {
            let found = machines.binary_search_by(|machine| machine.facts.name.cmp(node));
            found.ok().and_then(|index| machines.get(index)).is_some_and(|machine| {
                machine.facts.leaving.is_none()
                    && machine.facts.claim.as_ref().is_none_or(|claim| claim.planned_pods.is_empty())
            })
        };
        let mode = self.options.mode;
        needs_node(pod, mode) && (mode == Mode::Files || !pod.nominated_node.as_ref().is_some_and(preempts_on))
    }

    /// The pod that each DaemonSet would put on a new node.
    pub fn daemons(&self) -> Vec<Arc<PodShape>> {
        let shapes = self.table.iter(Kind::DaemonSet).filter_map(|(_, _, entry)| {
            let Record::Daemon(template) = &entry.record else { return None };
            // Live pods show what admission adds to a template, but not to one that has yet to be applied.
            let live = self.pod_index.newest_daemon(template).filter(|_| !entry.uid.is_empty());
            Some(match live.filter(|live| live.requests != template.requests) {
                Some(live) => Arc::new(PodShape { requests: live.requests.clone(), ..PodShape::clone(template) }),
                None => Arc::clone(template),
            })
        });
        shapes.collect()
    }
}

/// The pods of a deleted machine that will leave it and be made anew.
fn displaced<'a>(machine: &'a Machine, budgets: &[Arc<PodBudget>], now: Timestamp) -> Vec<&'a Arc<Pod>> {
    let Some(Leaving::Deleted { removal, .. }) = &machine.facts.leaving else { return Vec::new() };
    let forced = matches!(removal.cause, Cause::Interrupted | Cause::InstanceGone)
        || machine.facts.claim.as_ref().is_some_and(|claim| claim.termination_grace.is_some());
    let is_held = |pod: &Pod| {
        let covering: Vec<_> = budgets.iter().filter(|budget| budget.covers(&pod.shape)).collect();
        let unevictable = covering.len() > 1 || covering.iter().any(|budget| budget.never_allows);
        pod.is_protected(now) || (unevictable && pod.deletion.is_none())
    };
    let pods = machine.pods.iter();
    pods.filter(|pod| pod.is_reschedulable() && pod.shape.workload.is_some() && (forced || !is_held(pod))).collect()
}
