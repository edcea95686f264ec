//! Consolidation and drift on the random clusters, once their pods run and some have gone.

use std::{slice, sync::Arc, time::Duration};

use fastrand::Rng;
use headroom::{
    disruption::{self, Move, Options},
    model::{Allowance, ClaimFacts, DisruptionReason, Pod, PodBudget, Requirement, Selector, Snapshot, Timestamp},
    scheduling,
};

use crate::{catalog::GPU_COUNT, checker, cluster::Cluster, outcome::Outcome, properties::for_every_cluster};

const MOST_MOVES: usize = 6;
const ORDERS: u64 = 4;

/// Every pool's node has a claim, nothing is pending, and no budget or wait holds a move back.
fn ripe(mut snapshot: Snapshot) -> Snapshot {
    snapshot.now = Timestamp::UNIX_EPOCH + Duration::from_secs(3600);
    snapshot.pending.clear();
    for facts in snapshot.machines.iter_mut().map(|machine| Arc::make_mut(&mut machine.facts)) {
        if facts.pool().is_some() && facts.claim.is_none() {
            facts.claim = Some(ClaimFacts { name: facts.name.clone(), ..ClaimFacts::default() });
        }
    }
    for pool in snapshot.pools.iter_mut().map(Arc::make_mut) {
        pool.disruption.budgets.iter_mut().for_each(|budget| budget.allowance = Allowance::Percent(100));
    }
    snapshot
}

fn one_at_a_time(app: &str) -> Arc<PodBudget> {
    Arc::new(PodBudget {
        namespace: "default".to_owned(),
        name: app.to_owned(),
        selector: Selector(vec![Requirement::equals("app", app)]),
        disruptions_allowed: 1,
        never_allows: false,
        always_evicts_unready: false,
    })
}

fn lived_in(outcome: &Outcome, seed: u64, drifts: bool) -> Snapshot {
    let (mut cluster, mut rng) = (ripe(scheduling::apply(&outcome.snapshot, &outcome.plan)), Rng::with_seed(seed));
    for machine in &mut cluster.machines {
        machine.pods.retain(|_| rng.usize(..3) > 0);
        if let Some(claim) = Arc::make_mut(&mut machine.facts).claim.as_mut().filter(|_| drifts && rng.bool()) {
            claim.drifted = Some((Timestamp::UNIX_EPOCH, String::new()));
        }
    }
    cluster.pod_budgets = (0..5).filter(|_| rng.bool()).map(|number| one_at_a_time(&format!("app{number}"))).collect();
    cluster
}

fn describe(cluster: &Snapshot, planned: &Move) -> String {
    let names = |pods: &[Arc<Pod>]| pods.iter().map(|pod| pod.name.clone()).collect::<Vec<_>>();
    let machines = cluster.machines.iter().enumerate().map(|(index, machine)| {
        let fate = if planned.machines.contains(&machine.facts) { "goes" } else { "stays" };
        let gets = planned.placements.iter().filter(|one| one.machine == index).flat_map(|one| names(&one.pods));
        let mut labels = machine.facts.labels.clone();
        labels.retain(|key, _| ["zone", "rack", "team", "capacity-type"].iter().any(|end| key.ends_with(end)));
        format!(
            "{} {:?} {fate}, has {:?}, gets {:?}\n",
            machine.facts.name,
            labels.values(),
            names(&machine.pods),
            gets.collect::<Vec<_>>()
        )
    });
    let new = planned.replacements.iter().map(|node| {
        format!("new {:?} {:?} {:?} gets {:?}\n", node.zones, node.capacity_types, node.labels, names(&node.pods))
    });
    let budgets: Vec<_> = cluster.pod_budgets.iter().map(|budget| &budget.name).collect();
    format!("{}budgets for {budgets:?}", machines.chain(new).collect::<String>())
}

/// Plays the first moves of a cluster, and counts those that are made for this reason.
fn play(mut cluster: Snapshot, reason: DisruptionReason) -> Result<usize, String> {
    let mut judged = 0;
    for _ in 0..MOST_MOVES {
        let moves = disruption::next_moves(&cluster, &Options::default(), &|_| false);
        let Some(planned) = moves.moves.first() else { break };
        if let Some(fault) = (0..ORDERS).flat_map(|order| checker::moves::faults(&cluster, planned, order)).next() {
            return Err(format!("{fault}, in this move:\n{}", describe(&cluster, planned)));
        }
        judged += usize::from(planned.reason == reason);
        cluster = ripe(disruption::after(&cluster, slice::from_ref(planned)));
    }
    Ok(judged)
}

#[test]
fn every_consolidation_comes_true() {
    for_every_cluster(|seed, outcome| play(lived_in(outcome, seed, false), DisruptionReason::Underutilized));
}

#[test]
fn every_drift_move_comes_true() {
    for_every_cluster(|seed, outcome| play(lived_in(outcome, seed, true), DisruptionReason::Drifted));
}

#[test]
fn the_checker_sees_a_pod_that_only_the_order_of_evictions_strands() {
    let spec = "near: [{topologyKey: $host, labelSelector: {matchLabels: {app: web}}}]";
    let nodes = Cluster::with_pool("").node("n1", "main/m8/zone-a", "").node("n2", "main/m8/zone-a", "");
    let mut cluster = ripe(nodes.running("web", "n1", "1", spec).running("web", "n1", "1", spec).snapshot());
    let together = Move {
        reason: DisruptionReason::Underutilized,
        machines: vec![Arc::clone(&cluster.machines[0].facts)],
        replacements: Vec::new(),
        placements: vec![scheduling::Placement { machine: 1, pods: cluster.machines[0].pods.clone() }],
        evictions: 2,
        saving: cluster.machines[0].facts.price.unwrap(),
        ceiling: None,
        renewal: None,
        goes_next: Vec::new(),
    };
    assert_eq!(checker::moves::faults(&cluster, &together, 0), [""; 0]);
    cluster.pod_budgets = vec![one_at_a_time("web")];
    assert!(checker::moves::faults(&cluster, &together, 0)[0].ends_with("has no place"));
}

#[test]
fn a_static_pools_whole_gpu_is_not_succeeded_by_a_slice() {
    let mut cluster = Cluster::with_pool(
        "requirements: [{key: karpenter.k8s.aws/instance-family, operator: NotIn, values: [a, c, m, r]}]",
    );
    let slice = cluster.catalog.instance_types.iter_mut().find(|kind| kind.name == "g4").unwrap();
    Arc::make_mut(slice).labels.insert(GPU_COUNT.to_owned(), "0".to_owned());
    let mut cluster = ripe(cluster.node("n1", "main/g16/zone-a", "").running("agent", "n1", "1", "").snapshot());
    Arc::make_mut(&mut cluster.pools[0]).replicas = Some(1);
    let claim = Arc::make_mut(&mut cluster.machines[0].facts).claim.as_mut().unwrap();
    claim.drifted = Some((Timestamp::UNIX_EPOCH, String::new()));
    let moves = disruption::next_moves(&cluster, &Options::default(), &|_| false).moves;
    assert_eq!(Vec::from_iter(moves[0].replacements[0].candidates.iter().map(|kind| kind.name.as_str())), ["g16"]);
}
