//! How close consolidation gets to a fresh plan once half the replicas are gone, and what that takes.

use std::{slice, sync::Arc, time::Instant};

use fastrand::Rng;
use headroom::{
    disruption::{self, Options},
    model::{ClaimFacts, Pod, Snapshot},
    scheduling,
    units::Price,
};

pub const HEADING: &str = "| mix | pods left | before, $/h | settled, $/h | fresh plan, $/h | above fresh | moves \
                           | evictions a pod | time |\n|---|---|---|---|---|---|---|---|---|";

/// Only a node with a claim is ever disrupted.
pub fn with_claims(mut snapshot: Snapshot) -> Snapshot {
    for machine in &mut snapshot.machines {
        let facts = Arc::make_mut(&mut machine.facts);
        facts.claim = Some(ClaimFacts { name: facts.name.clone(), ..ClaimFacts::default() });
    }
    snapshot
}

fn cost(snapshot: &Snapshot) -> f64 {
    snapshot.machines.iter().filter_map(|machine| machine.facts.price).sum::<Price>().dollars()
}

/// A row under [`HEADING`], for a cluster that has pending pods and no nodes yet.
pub fn row(name: &str, empty: &Snapshot) -> String {
    let mut cluster = with_claims(scheduling::apply(empty, &scheduling::plan(empty)));
    let mut left: Vec<Arc<Pod>> = empty.pending.clone();
    Rng::with_seed(1).shuffle(&mut left);
    left.truncate(left.len() / 2);
    left.sort_by(|a, b| a.name.cmp(&b.name));
    for machine in &mut cluster.machines {
        machine
            .pods
            .retain(|pod| pod.shape.is_daemon() || left.binary_search_by(|kept| kept.name.cmp(&pod.name)).is_ok());
    }
    let (pods, before) = (left.len(), cost(&cluster));
    let fresh = scheduling::plan(&Snapshot { pending: left, ..empty.clone() }).hourly_cost().dollars();

    let start = Instant::now();
    let moves = disruption::preview(&cluster, &Options::default()).moves;
    let time = start.elapsed();
    for step in &moves {
        cluster = disruption::after(&cluster, slice::from_ref(step));
    }
    let note = if disruption::preview(&cluster, &Options::default()).moves.is_empty() { "" } else { " (not settled)" };
    let (settled, count) = (cost(&cluster), moves.len());
    let above = (settled / fresh - 1.0) * 100.0;
    let evictions = moves.iter().map(|step| step.evictions).sum::<usize>() as f64 / pods as f64;
    format!(
        "| {name} | {pods} | {before:.2} | {settled:.2}{note} | {fresh:.2} | {above:.1}% | {count} | {evictions:.2} \
         | {time:.2?} |"
    )
}
