//! What holds for every cluster. `HEADROOM_SEEDS=5000` tries more of them, and `HEADROOM_SEEDS=17..18` tries one.

use std::{collections::BTreeMap, env, ops::Range, panic, sync::Arc};

use headroom::{
    limits::Source,
    model::{Allowance, PodShape, Snapshot, Stage},
    scheduling::{self, Rejection},
    units::Resources,
};

use crate::{checker, generator, outcome::Outcome};

const DEFAULT_SEEDS: Range<u64> = 0..300;

/// `Ok` holds how many times the property had something to judge.
type Verdict = Result<usize, String>;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("HEADROOM_SEEDS") else { return DEFAULT_SEEDS };
    let (start, end) = text.split_once("..").unwrap_or(("0", text.as_str()));
    let [start, end] = [start, end].map(|bound| bound.parse::<u64>().expect("HEADROOM_SEEDS is N or FROM..TO"));
    start..end
}

/// Tries every seed, and shows the smallest cluster that fails.
pub fn for_every_cluster(property: impl Fn(u64, &Outcome) -> Verdict) {
    let (mut judged, mut failures) = (0, Vec::new());
    for seed in seeds() {
        let cluster = generator::cluster(seed);
        let verdict = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let outcome = Outcome::of(cluster.snapshot());
            property(seed, &outcome).map_err(|fault| format!("{fault}\n\nThe plan:\n{outcome}"))
        }));
        match verdict.unwrap_or_else(|_| Err("a panic, as printed above".to_owned())) {
            Ok(count) => judged += count,
            Err(fault) => failures.push((seed, fault, cluster)),
        }
    }
    if let Some((seed, fault, cluster)) = failures.iter().min_by_key(|(_, _, cluster)| cluster.manifests().len()) {
        let failed: Vec<_> = failures.iter().map(|(seed, ..)| seed).collect();
        let (policies, outages, manifests) = (cluster.policies, &cluster.outages, cluster.manifests());
        panic!("seeds {failed:?} fail.\n\nSeed {seed}: {fault}\n{policies:?} {outages:?}\n{manifests}");
    }
    assert!(judged > 0 || seeds() != DEFAULT_SEEDS, "no cluster put the property to the test");
}

/// The cluster once the plan's nodes are up, and every earlier claim has launched as expected.
fn launched(outcome: &Outcome) -> Snapshot {
    let mut after = scheduling::apply(&outcome.snapshot, &outcome.plan);
    for machine in after.machines.iter_mut().filter(|machine| machine.facts.stage == Stage::Planned) {
        let facts = Arc::make_mut(&mut machine.facts);
        facts.stage = Stage::Launched;
        facts.claim.iter_mut().for_each(|claim| claim.choices = None);
    }
    // New nodes would widen a budget that is a percentage, and with it the allowance for nodes that are leaving.
    for pool in after.pools.iter_mut().map(Arc::make_mut) {
        let own = outcome.snapshot.machines.iter().filter(|machine| machine.facts.pool() == Some(&pool.name));
        let nodes = own.filter(|machine| machine.facts.stage == Stage::Initialized).count() as u32;
        for budget in &mut pool.disruption.budgets {
            if let Allowance::Percent(percent) = budget.allowance {
                budget.allowance = Allowance::Nodes((nodes * percent).div_ceil(100));
            }
        }
    }
    after
}

fn edit_limits(snapshot: &mut Snapshot, edit: impl Fn(&Source, &mut Resources)) {
    for pool in snapshot.pools.iter_mut().map(Arc::make_mut) {
        edit(&Source::Pool(pool.name.clone()), &mut pool.limits);
    }
    for cap in snapshot.capacity_limits.iter_mut().map(Arc::make_mut) {
        edit(&Source::CapacityLimit(cap.name.clone()), &mut cap.limits);
    }
}

/// Plans without the limits that `is_lifted` names.
fn without(mut snapshot: Snapshot, is_lifted: impl Fn(&Source, &str) -> bool) -> Outcome {
    edit_limits(&mut snapshot, |source, limits| {
        *limits = limits.iter().filter(|(resource, _)| !is_lifted(source, resource)).collect();
    });
    Outcome::of(snapshot)
}

/// Whether a pod's place depends on where other pods go. Then its reasons are about the plan as a whole, which is what
/// an operator would get by lifting a limit, and not about the pod alone on the cluster that the plan leaves.
fn is_tied(snapshot: &Snapshot, shape: &PodShape) -> bool {
    let mut repelling = snapshot.pending.iter().flat_map(|pod| &pod.shape.anti_affinity);
    !(shape.affinity.is_empty() && shape.anti_affinity.is_empty() && shape.spreads.is_empty())
        || repelling.any(|term| checker::is_about(snapshot, &term.pods, shape))
}

fn left(outcome: &Outcome, shape: &Arc<PodShape>) -> usize {
    outcome.plan.unschedulable.iter().flat_map(|group| &group.pods).filter(|pod| pod.shape == *shape).count()
}

#[test]
fn every_plan_is_valid() {
    for_every_cluster(|_, outcome| {
        let faults = checker::faults(&outcome.snapshot, &outcome.plan);
        if faults.is_empty() { Ok(outcome.plan.nodes.len()) } else { Err(faults.join("\n")) }
    });
}

#[test]
fn planning_again_launches_nothing() {
    for_every_cluster(|_, first| {
        let mut again = Outcome::of(launched(first));
        let mut was_deferring = !first.plan.deferred.is_empty();
        // Deferred pods have their turn once the claims before them have launched.
        for _ in 0..first.snapshot.pending.len() {
            if was_deferring {
                was_deferring = !again.plan.deferred.is_empty();
                again = Outcome::of(launched(&again));
            }
        }
        if again.plan.nodes.is_empty() && again.plan.deferred.is_empty() {
            Ok(again.snapshot.pending.len())
        } else {
            Err(format!("a later pass has more to do:\n{again}"))
        }
    });
}

#[test]
fn the_order_of_the_input_changes_nothing() {
    for_every_cluster(|seed, outcome| {
        let reordered = Outcome::of(generator::shuffled(&generator::cluster(seed), seed).snapshot()).to_string();
        if reordered == outcome.to_string() { Ok(1) } else { Err(format!("in another order:\n{reordered}")) }
    });
}

#[test]
fn lifting_the_limits_that_are_blamed_launches_a_node() {
    for_every_cluster(|_, outcome| {
        let (after, mut judged) = (launched(outcome), 0);
        for group in &outcome.plan.unschedulable {
            for (pool, rejection) in &group.rejections {
                let Rejection::LimitExceeded(blamed) = rejection else { continue };
                let is_blamed = |source: &Source, resource: &str| {
                    blamed.iter().any(|breach| breach.source == *source && breach.resource == resource)
                };
                let lifted = without(Snapshot { pending: group.pods[..1].to_vec(), ..after.clone() }, is_blamed);

                let shape = &group.pods[0].shape;
                let gains = || left(&without(outcome.snapshot.clone(), is_blamed), shape) < left(outcome, shape);
                // Room that a launch gives back goes to the replicas that were deferred for it, not to this one too.
                let comes_after_deferred = || {
                    let nodes = |pending| without(Snapshot { pending, ..after.clone() }, is_blamed).plan.nodes.len();
                    let alike: Vec<_> =
                        outcome.plan.deferred.iter().filter(|pod| pod.shape == *shape).cloned().collect();
                    nodes([&alike, &group.pods[..1]].concat()) > nodes(alike)
                };
                if lifted.plan.nodes.is_empty()
                    && !(is_tied(&outcome.snapshot, shape) && gains())
                    && !comes_after_deferred()
                {
                    return Err(format!("{} gets no node without the limits of {pool}:\n{lifted}", group.pods[0]));
                }
                judged += 1;
            }
        }
        Ok(judged)
    });
}

#[test]
fn limits_are_blamed_whenever_lifting_them_launches_a_node() {
    for_every_cluster(|_, outcome| {
        let (after, mut judged) = (launched(outcome), 0);
        for group in outcome.plan.unschedulable.iter().filter(|group| !is_tied(&outcome.snapshot, &group.pods[0].shape))
        {
            let lifted = without(Snapshot { pending: group.pods[..1].to_vec(), ..after.clone() }, |_, _| true);
            let is_blamed = |pool: &str| {
                let mut rejections = group.rejections.iter();
                rejections.any(|(name, rejection)| name == pool && matches!(rejection, Rejection::LimitExceeded(_)))
            };
            if lifted.plan.nodes.iter().any(|node| !is_blamed(&node.pool)) {
                return Err(format!("only limits keep {} from a node, as without them:\n{lifted}", group.pods[0]));
            }
            judged += 1;
        }
        Ok(judged)
    });
}

/// The same for tied pods. A limit stops launches, so it is not to blame for a pod that would get no new node.
#[test]
fn limits_are_blamed_for_every_pod_that_lifting_them_places() {
    let not_blaming_limits = |outcome: &Outcome| {
        let mut counts = BTreeMap::<_, usize>::new();
        let groups = outcome.plan.unschedulable.iter();
        let others = groups.filter(|group| group.rejections.iter().all(|(_, one)| one.breaches().is_empty()));
        others.flat_map(|group| &group.pods).for_each(|pod| *counts.entry(Arc::clone(&pod.shape)).or_default() += 1);
        counts
    };
    for_every_cluster(|_, outcome| {
        let lifted = without(outcome.snapshot.clone(), |_, _| true);
        let gets_node = |shape| lifted.plan.nodes.iter().flat_map(|node| &node.pods).any(|pod| pod.shape == shape);
        let (with, without) = (not_blaming_limits(outcome), not_blaming_limits(&lifted));
        match with
            .iter()
            .find(|(shape, count)| without.get(*shape).is_none_or(|left| left < count) && gets_node(Arc::clone(shape)))
        {
            Some((shape, _)) => Err(format!("only limits keep {:?} waiting, as without them:\n{lifted}", shape.labels)),
            None => Ok(with.len()),
        }
    });
}

#[test]
fn at_raise_to_the_limits_of_an_object_block_nobody() {
    let blames = |outcome: &Outcome, source: &Source| {
        let rejections = outcome.plan.unschedulable.iter().flat_map(|group| &group.rejections);
        rejections.flat_map(|(_, rejection)| rejection.breaches()).any(|breach| breach.source == *source)
    };
    for_every_cluster(|_, outcome| {
        let mut judged = 0;
        for report in outcome.plan.reports.iter().filter(|report| blames(outcome, &report.source)) {
            let mut snapshot = outcome.snapshot.clone();
            edit_limits(&mut snapshot, |source, limits| {
                if *source == report.source {
                    limits.raise_to(&report.raise_to);
                }
            });
            let raised = Outcome::of(snapshot);
            if blames(&raised, &report.source) {
                return Err(format!("{} still blocks pods once it is raised:\n{raised}", report.source));
            }
            judged += 1;
        }
        Ok(judged)
    });
}
