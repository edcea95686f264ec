//! Takes the snapshot that decisions are made on.

use std::{sync::Arc, time::Duration};

use super::{
    Store,
    access::only,
    pods::{needs_node, sort_key},
};
use crate::{
    convert::{Kind, Record},
    model::{Cause, Leaving, Machine, Pod, PodBudget, PodShape, Snapshot, Timestamp, has_passed, keys},
};

/// A budget that has lacked an unbound pod for this long is not about to allow an eviction.
const STALL: Duration = Duration::from_secs(15 * 60);

impl Store {
    pub fn snapshot(&self, now: Timestamp) -> Snapshot {
        let moves = self.moves();
        let mut machines = self.machines(&moves, now);
        let cleared = self.seat_preemptors(&mut machines);
        let pod_budgets = self.pod_budgets();
        let waiting = self.pod_index.unbound().filter(|pod| self.is_pending(pod));
        let mut pending: Vec<Arc<Pod>> = waiting.cloned().collect();
        let displaced: Vec<_> =
            machines.iter().flat_map(|machine| displaced(machine, &pod_budgets, &pending, now)).cloned().collect();
        pending.extend(displaced);
        pending.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
        let limits = self.records(Kind::CapacityLimit).filter_map(only!(Limit));
        Snapshot {
            ongoing: self.ongoing(moves, &machines, &pending, cleared, now),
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
            deployments: Arc::clone(&self.deployments),
            outages: self.current_outages(),
        }
    }

    fn is_pending(&self, pod: &Pod) -> bool {
        needs_node(pod, self.options.mode) && !self.is_preempting(pod)
    }

    /// kube-scheduler keeps their room against other pods. Returns the names of their machines.
    fn seat_preemptors(&self, machines: &mut [Machine]) -> Vec<String> {
        let mut names = Vec::new();
        for pod in self.pod_index.unbound().filter(|pod| pod.deletion.is_none() && self.is_preempting(pod)) {
            let found =
                machines.binary_search_by_key(&pod.nominated_node.as_ref(), |machine| Some(&machine.facts.name));
            if let Some(Machine { facts, pods }) = found.ok().and_then(|index| machines.get_mut(index)) {
                pods.insert(pods.partition_point(|other| sort_key(other) < sort_key(pod)), Arc::clone(pod));
                names.push(facts.name.clone());
            }
        }
        names
    }

    /// Whether kube-scheduler is making room for the pod. A nomination alone does not tell: it may be steering's, left
    /// over, or, from Kubernetes 1.35, that of a pod which is being bound.
    pub(crate) fn is_preempting(&self, pod: &Pod) -> bool {
        let node = pod.nominated_node.as_ref().and_then(|name| self.node(name)).filter(|_| !pod.never_preempts);
        node.filter(|node| node.deletion.is_none() && !node.has_taint(keys::DISRUPTED_TAINT)).is_some_and(|node| {
            let mut others = self.pod_index.on(&node.name).iter();
            others.any(|other| {
                other.deletion.is_some() && !other.is_finished() && other.shape.priority < pod.shape.priority
            })
        })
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
fn displaced<'a>(
    machine: &'a Machine,
    budgets: &[Arc<PodBudget>],
    unbound: &[Arc<Pod>],
    now: Timestamp,
) -> Vec<&'a Arc<Pod>> {
    let Some(Leaving::Deleted { removal, .. }) = &machine.facts.leaving else { return Vec::new() };
    let forced = matches!(removal.cause, Cause::Interrupted | Cause::InstanceGone)
        || machine.facts.claim.as_ref().is_some_and(|claim| claim.termination_grace.is_some());
    // The pods that such a budget holds count where they are, or they could keep the unbound one from its only place.
    let is_stalled = |budget: &PodBudget| {
        let mut overdue = unbound.iter().filter(|pod| pod.created.is_some_and(|time| has_passed(time, STALL, now)));
        budget.disruptions_allowed == 0 && overdue.any(|pod| budget.covers(&pod.shape))
    };
    let is_held = |pod: &Pod| {
        let covering: Vec<_> = budgets.iter().filter(|budget| budget.covers(&pod.shape)).collect();
        let unevictable = covering.len() > 1
            || covering.iter().any(|budget| budget.never_allows || (pod.ready && is_stalled(budget)));
        pod.is_protected(now) || (unevictable && pod.deletion.is_none())
    };
    let pods = machine.pods.iter();
    pods.filter(|pod| pod.is_reschedulable() && pod.shape.workload.is_some() && (forced || !is_held(pod))).collect()
}
