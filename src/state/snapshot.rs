//! Takes the snapshot that decisions are made on.

use std::{sync::Arc, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};

use super::devices::Resolver;
use super::{
    Store,
    access::only,
    pods::{needs_node, sort_key},
};
use crate::convert::{BufferRecord, CommitmentRecord};
use crate::model::Buffer;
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
        let mut buffers = self.buffers();
        let mut daemons = self.daemon_pods();
        self.complete_shapes(
            &mut machines,
            &mut daemons,
            pending.iter_mut().chain(buffers.iter_mut().flat_map(|buffer| &mut buffer.pods)),
        );
        let stalled = stalled_budgets(&machines, &pod_budgets, &pending, now);
        let displaced: Vec<_> =
            machines.iter().flat_map(|machine| displaced(machine, &pod_budgets, &stalled, now)).cloned().collect();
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
            buffers,
            commitments: self.commitment_records().filter_map(|record| record.commitment.clone().ok()).collect(),
            daemons: daemons.into_iter().map(|pod| pod.shape).collect(),
            storage: self.storage(),
            namespaces: Arc::clone(&self.namespaces),
            pod_budgets,
            deployments: Arc::clone(&self.deployments),
            outages: self.current_outages(),
        }
    }

    pub(crate) fn buffer_records(&self) -> impl Iterator<Item = &Arc<BufferRecord>> {
        self.records(Kind::CapacityBuffer).filter_map(only!(Buffer))
    }

    pub(crate) fn commitment_records(&self) -> impl Iterator<Item = &Arc<CommitmentRecord>> {
        self.records(Kind::Commitment).filter_map(only!(Commitment))
    }

    fn buffers(&self) -> Vec<Buffer> {
        let buffers = self.buffer_records().map(|record| {
            let source =
                record.source.as_ref().ok().and_then(|(kind, name)| self.record(*kind, record.namespace(), name));
            record.buffer(source.and_then(only!(Workload)).map(AsRef::as_ref))
        });
        buffers.collect()
    }

    /// Adds to pods what other objects decide of their scheduling: their devices, and the default spreads.
    fn complete_shapes<'p>(
        &self,
        machines: &mut [Machine],
        daemons: &mut [Pod],
        unbound: impl Iterator<Item = &'p mut Arc<Pod>>,
    ) {
        let mut devices = self.uses_devices().then(|| Resolver::new(self, machines));
        if devices.is_none() && self.features.default_spreads.is_empty() {
            return;
        }
        // Each key keeps its address from being reused.
        let mut known = FxHashMap::<*const PodShape, (Arc<PodShape>, Option<Arc<PodShape>>)>::default();
        let mut distinct = FxHashSet::<Arc<PodShape>>::default();
        let mut complete = |pod: &mut Arc<Pod>, running_on: Option<&str>| {
            let mut work_out = || {
                let with_devices = devices.as_mut().and_then(|devices| devices.shape_of(pod, running_on));
                let shape =
                    Arc::new(self.with_default_spreads(with_devices.as_ref().unwrap_or(&pod.shape)).or(with_devices)?);
                distinct.insert(Arc::clone(&shape));
                distinct.get(&shape).cloned()
            };
            let shape = if pod.device_claims.is_empty() {
                known.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| (Arc::clone(&pod.shape), work_out())).1.clone()
            } else {
                work_out()
            };
            if let Some(shape) = shape {
                Arc::make_mut(pod).shape = shape;
            }
        };
        for Machine { facts, pods } in machines {
            pods.iter_mut().for_each(|pod| complete(pod, facts.label(keys::INSTANCE_TYPE)));
        }
        unbound.for_each(|pod| complete(pod, None));
        for daemon in daemons {
            if let Some(shape) = devices.as_mut().and_then(|devices| devices.shape_of(daemon, None)) {
                daemon.shape = Arc::new(shape);
            }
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

    /// The pod that each DaemonSet would put on a new node. Only a snapshot's have their claimed devices.
    pub fn daemons(&self) -> Vec<Arc<PodShape>> {
        self.daemon_pods().into_iter().map(|pod| pod.shape).collect()
    }

    fn daemon_pods(&self) -> Vec<Pod> {
        let pods = self.table.iter(Kind::DaemonSet).filter_map(|(_, _, entry)| {
            let Record::Daemon(template, claims) = &entry.record else { return None };
            // Live pods show what admission adds to a template, but not to one that has yet to be applied.
            let live = self.pod_index.newest_daemon(template).filter(|_| !entry.uid.is_empty());
            let shape = match live.filter(|live| live.requests != template.requests) {
                Some(live) => Arc::new(PodShape { requests: live.requests.clone(), ..PodShape::clone(template) }),
                None => Arc::clone(template),
            };
            Some(Pod { shape, device_claims: claims.clone(), ..Pod::default() })
        });
        pods.collect()
    }
}

/// The pods that such a budget holds count where they are, or they could keep the unbound one from its only place.
fn stalled_budgets<'a>(
    machines: &[Machine],
    budgets: &'a [Arc<PodBudget>],
    unbound: &[Arc<Pod>],
    now: Timestamp,
) -> Vec<&'a Arc<PodBudget>> {
    if !machines.iter().any(|machine| machine.facts.is_deleted()) {
        return Vec::new();
    }
    let overdue = unbound.iter().filter(|pod| pod.created.is_some_and(|time| has_passed(time, STALL, now)));
    budgets
        .iter()
        .filter(|one| one.disruptions_allowed == 0 && overdue.clone().any(|pod| one.covers(&pod.shape)))
        .collect()
}

/// The pods of a deleted machine that will leave it and be made anew.
fn displaced<'a>(
    machine: &'a Machine,
    budgets: &[Arc<PodBudget>],
    stalled: &[&Arc<PodBudget>],
    now: Timestamp,
) -> Vec<&'a Arc<Pod>> {
    let Some(Leaving::Deleted { removal, .. }) = &machine.facts.leaving else { return Vec::new() };
    let forced = matches!(removal.cause, Cause::Interrupted | Cause::InstanceGone)
        || machine
            .facts
            .ailment
            .as_ref()
            .is_some_and(|ailment| removal.cause == Cause::Unhealthy && !ailment.spares_pods())
        || machine.facts.claim.as_ref().is_some_and(|claim| claim.termination_grace.is_some());
    let is_stalled = |budget: &Arc<PodBudget>| stalled.iter().any(|other| Arc::ptr_eq(other, budget));
    let is_held = |pod: &Pod| {
        let covering: Vec<_> = budgets.iter().filter(|budget| budget.covers(&pod.shape)).collect();
        let unevictable = covering.len() > 1
            || covering.iter().any(|budget| budget.never_allows || (pod.ready && is_stalled(budget)));
        pod.is_protected(now) || (unevictable && pod.deletion.is_none())
    };
    let pods = machine.pods.iter();
    pods.filter(|pod| pod.is_reschedulable() && pod.shape.workload.is_some() && (forced || !is_held(pod))).collect()
}
