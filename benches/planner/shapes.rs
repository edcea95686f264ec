//! How far a plan is above a lower bound as pods come in ever more sizes.

use std::time::Instant;

use headroom::{
    model::{CapacityType, Snapshot},
    scheduling,
    units::Resources,
};

pub const HEADING: &str = "| shapes | nodes | $/h | lower bound, $/h | above it | time |\n|---|---|---|---|---|---|";

pub fn row(shapes: usize, cluster: &Snapshot) -> String {
    let start = Instant::now();
    let plan = scheduling::plan(cluster);
    let time = start.elapsed();
    assert!(plan.unschedulable.is_empty());
    let (nodes, cost, bound) = (plan.nodes.len(), plan.hourly_cost().dollars(), lower_bound(cluster));
    format!("| {shapes} | {nodes} | {cost:.2} | {bound:.2} | {:.1}% | {time:.2?} |", (cost / bound - 1.0) * 100.0)
}

/// What the pods would cost if they could be cut up. However CPU is weighed against memory, no dollar buys more than
/// the best type gives, so the weights that make the pods dearest give the bound.
fn lower_bound(cluster: &Snapshot) -> f64 {
    let pool = &cluster.pools[0];
    let offers =
        pool.catalog.instance_types.iter().flat_map(|kind| kind.offerings.iter().map(move |offering| (kind, offering)));
    let allowed = offers.filter(|(kind, offering)| {
        offering.capacity_type == CapacityType::OnDemand
            && pool.requirements.matches(&pool.catalog.labels_of(kind, &offering.zone, offering.capacity_type))
    });
    let allowed: Vec<_> = allowed.collect();
    let at = |share: f64| {
        let worth = |amounts: &Resources| {
            share * amounts.get("cpu").as_f64() + (1.0 - share) * amounts.get("memory").as_f64() / 4e9
        };
        let daemons: f64 = cluster.daemons.iter().map(|daemon| worth(&daemon.requests)).sum();
        let rates =
            allowed.iter().map(|(kind, offering)| (worth(&kind.allocatable) - daemons) / offering.price.dollars());
        cluster.pending.iter().map(|pod| worth(&pod.shape.requests)).sum::<f64>() / rates.fold(0.0, f64::max)
    };
    (0..=500).map(|step| at(f64::from(step) / 500.0)).fold(0.0, f64::max)
}
