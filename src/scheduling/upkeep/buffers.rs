//! The nodes that buffers lack, once the pending pods have theirs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::limits::Source;
use crate::model::{Buffer, Leaving, Pod, PodShape, Snapshot, Stage, keys};
use crate::scheduling::input::problem::Problem;
use crate::scheduling::output::apply::apply_as;
use crate::scheduling::{Plan, Upkeep, plan_pending, solve};
use crate::units::{Quantity, Resources};

/// `first` is the plan for the pending pods. The nodes of this one have no pods.
pub fn plan(snapshot: &Snapshot, first: &Plan) -> Plan {
    if snapshot.buffers.is_empty() {
        return Plan::default();
    }
    let with_first = apply_as(snapshot, first, Stage::Planned);
    let mut cluster = with_first.clone();
    cluster.pending = snapshot.buffers.iter().flat_map(|buffer| buffer.pods.iter().cloned()).collect();
    // A move brings room for the buffers along, so its machines stand in for that until they are deleted.
    for machine in cluster.machines.iter_mut().filter(|machine| machine.facts.leaving == Some(Leaving::Tainted)) {
        let facts = Arc::make_mut(&mut machine.facts);
        facts.leaving = None;
        facts.taints.retain(|taint| taint.key != keys::DISRUPTED_TAINT);
    }
    let mut contested = close_contested(&mut cluster, first);
    let planned = first.nodes.iter().flat_map(|node| &node.pods).chain(first.existing.iter().flat_map(|one| &one.pods));
    let spreading: Vec<_> = planned.filter(|pod| !pod.shape.spreads.is_empty()).cloned().collect();
    let blocked =
        first.unschedulable.iter().filter(|group| group.rejections.iter().any(|(_, why)| !why.breaches().is_empty()));
    let blocked: Vec<_> = blocked.flat_map(|group| group.pods.iter().cloned()).collect();
    let mut found = loop {
        let found = solve(Problem::new(&cluster, cluster.pending.iter().chain(&spreading)), PodShape::is_spare);
        if found.nodes.is_empty() || blocked.is_empty() {
            break found;
        }
        // With these nodes a further limit may be in the pods' way, and consolidation would take the nodes back.
        let after = Snapshot { pending: blocked.clone(), ..apply_as(&with_first, &found, Stage::Planned) };
        let further = close_contested(&mut cluster, &plan_pending(&after));
        if further.is_subset(&contested) {
            break found;
        }
        contested.extend(further);
    };

    let report = |buffer: &Buffer| {
        let is_own = |pod: &&Arc<Pod>| buffer.pods.first().is_some_and(|own| Arc::ptr_eq(&own.shape, &pod.shape));
        let left: Vec<_> =
            found.unschedulable.iter().filter(|group| group.pods.iter().any(|pod| is_own(&pod))).collect();
        let rejection = left.iter().find_map(|group| group.rejections.first()).cloned();
        Upkeep {
            namespace: Some(buffer.namespace.clone()),
            name: buffer.name.clone(),
            wanted: buffer.pods.len(),
            launching: found.nodes.iter().flat_map(|node| &node.pods).filter(is_own).count(),
            missing: left.iter().flat_map(|group| &group.pods).chain(&found.deferred).filter(is_own).count(),
            gives_way: rejection.iter().flat_map(|(_, why)| why.breaches()).any(|one| contested.contains(&one.source)),
            rejection,
        }
    };
    found.upkeep = snapshot.buffers.iter().map(report).collect();
    for node in &mut found.nodes {
        node.pods.clear();
        node.spills.clear();
    }
    found
}

/// Leaves no room under the limits that pods are waiting for, and returns whose they are.
fn close_contested(cluster: &mut Snapshot, first: &Plan) -> BTreeSet<Source> {
    let is_contested = |report: &&crate::scheduling::LimitReport| {
        !report.limits.is_empty() && (report.blocked_pods > 0 || !first.deferred.is_empty())
    };
    let contested: BTreeSet<_> =
        first.reports.iter().filter(is_contested).map(|report| report.source.clone()).collect();
    let close = |limits: &mut Resources| limits.set(keys::NODES, Quantity::ZERO);
    for pool in cluster.pools.iter_mut().filter(|pool| contested.contains(&Source::Pool(pool.name.clone()))) {
        close(&mut Arc::make_mut(pool).limits);
    }
    for limit in cluster
        .capacity_limits
        .iter_mut()
        .filter(|limit| contested.contains(&Source::CapacityLimit(limit.name.clone())))
    {
        close(&mut Arc::make_mut(limit).limits);
    }
    contested
}
