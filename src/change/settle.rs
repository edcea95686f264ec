//! What a cluster comes to once its rolls are over, its pods have nodes and consolidation is done.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    disruption, disruption::Options, explain, explain::cost::Charges, model::Machine, model::Snapshot, scheduling,
    scheduling::LimitState, scheduling::Plan, scheduling::Unschedulable, units::Price,
};

/// Bounds the search for consolidations. A large cluster would not settle within it anyway, and gets a single move.
const MOST_WORK: u64 = 250_000_000;
const LARGE_CLUSTER: usize = 1_000;
/// A machine that stays takes of the limits, which can keep further ones.
const MOST_ROUNDS: usize = 4;

pub struct Settled {
    pub cost: Price,
    /// By machine that rolled, its evictions.
    pub rolled: BTreeMap<String, usize>,
    /// The drifted machines that stay, since a pod of theirs has no other place.
    pub stuck: BTreeSet<String>,
    /// The evictions of consolidation and of scaling static pools down.
    pub consolidated: usize,
    pub unschedulable: Vec<Unschedulable>,
    pub over_limits: BTreeSet<String>,
    pub is_partial: bool,
}

/// A drifted machine stays only if one of its pods has no other place. Whatever else holds it is taken to pass.
pub fn settle(snapshot: &Snapshot, drifted: &BTreeSet<String>, options: &Options) -> Settled {
    let surplus = surplus(snapshot);
    let mut going: BTreeSet<_> = drifted.union(&surplus).cloned().collect();
    let (mut cluster, mut plan) = without(snapshot, &going);
    let unschedulable = plan.unschedulable.clone();
    for _ in 0..MOST_ROUNDS {
        let stranded = plan.unschedulable.iter().flat_map(|group| &group.pods);
        if stranded.filter_map(|pod| pod.node_name.as_ref()).filter(|node| going.remove(*node)).count() == 0 {
            break;
        }
        (cluster, plan) = without(snapshot, &going);
    }
    cluster = scheduling::apply(&cluster, &plan);
    if !plan.deferred.is_empty() {
        cluster = scheduling::apply(&cluster, &scheduling::detailed_plan(&cluster));
    }

    let preview = disruption::preview_within(
        &cluster,
        options,
        if snapshot.machines.len() > LARGE_CLUSTER { 1 } else { MOST_WORK },
    );
    let evictions = |machine: &Machine| {
        (machine.facts.name.clone(), machine.pods.iter().filter(|pod| pod.is_reschedulable()).count())
    };
    let gone = snapshot.machines.iter().filter(|machine| going.contains(&machine.facts.name)).map(evictions);
    let (rolled, scaled): (BTreeMap<_, _>, BTreeMap<_, _>) = gone.partition(|(name, _)| drifted.contains(name));
    let over_limits = plan.reports.iter().filter(|report| report.state() == LimitState::OverLimit).map(|report| {
        format!("{} {}: {}", explain::source_kind(&report.source), report.source.name(), explain::limit_message(report))
    });
    Settled {
        cost: Charges::of(&cluster).bill.total() - preview.moves.iter().map(|step| step.saving).sum::<Price>(),
        rolled,
        stuck: drifted.difference(&going).cloned().collect(),
        consolidated: scaled.values().sum::<usize>() + preview.moves.iter().map(|step| step.evictions).sum::<usize>(),
        unschedulable,
        over_limits: over_limits.collect(),
        is_partial: preview.is_partial,
    }
}

/// The machines that the controller takes from static pools, once moves and pauses are over.
fn surplus(snapshot: &Snapshot) -> BTreeSet<String> {
    if snapshot.pools.iter().all(|pool| pool.replicas.is_none()) {
        return BTreeSet::new();
    }
    let mut cluster = snapshot.clone();
    cluster.ongoing.moves.clear();
    let machines = cluster.pools.iter().flat_map(|pool| disruption::excess(&cluster, pool));
    machines.map(|(machine, _)| machine.facts.name.clone()).collect()
}

/// The cluster without these machines and those that are deleted, and the plan for it.
fn without(snapshot: &Snapshot, going: &BTreeSet<String>) -> (Snapshot, Plan) {
    let mut cluster = snapshot.clone();
    cluster.ongoing.moves.clear();
    cluster.machines.retain(|machine| !machine.facts.is_deleted());
    for machine in cluster.machines.extract_if(.., |machine| going.contains(&machine.facts.name)) {
        cluster.pending.extend(machine.pods.into_iter().filter(|pod| pod.is_reschedulable()));
    }
    // A claim that has yet to launch counts as the node that it is expected to become.
    for machine in cluster.machines.iter_mut().filter(|machine| machine.facts.stage == crate::model::Stage::Planned) {
        Arc::make_mut(&mut machine.facts).stage = crate::model::Stage::Launched;
    }
    cluster.pending.sort_by(|a, b| (&a.shape.namespace, &a.name).cmp(&(&b.shape.namespace, &b.name)));
    let plan = scheduling::detailed_plan(&cluster);
    (cluster, plan)
}
