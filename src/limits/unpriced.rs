//! What a machine that no catalog prices counts for against an `hourly-cost` limit.

use crate::{
    model::{CapacityType, InstanceType, MachineFacts, Snapshot, keys},
    units::{Price, Quantity},
};

/// The dearest on-demand price of the cheapest type that is as large, or of as many of the best type as make one.
pub(super) fn estimate(snapshot: &Snapshot, facts: &MachineFacts) -> Price {
    let own = facts.pool().and_then(|name| snapshot.pool(name));
    let types = own.or(snapshot.pools.first()).into_iter().flat_map(|pool| &pool.catalog.instance_types);
    // Disks, pod counts and network devices come with the class, or cost next to nothing.
    let is_paid_for =
        |name: &str| matches!(name, keys::CPU | keys::MEMORY) || name.ends_with("/gpu") || name.ends_with("/neuron");
    let cost = |instance_type: &InstanceType| {
        let offerings = instance_type.offerings.iter();
        let price =
            offerings.max_by_key(|offering| (offering.capacity_type == CapacityType::OnDemand, offering.price))?.price;
        let needs = facts.capacity.iter().filter(|(name, amount)| is_paid_for(name) && *amount > Quantity::ZERO);
        let times =
            needs.map(|(name, amount)| amount.as_f64() / instance_type.capacity.get(name).as_f64()).fold(1.0, f64::max);
        Some((times, price))
    };
    let costs: Vec<_> = types.filter_map(|instance_type| cost(instance_type)).collect();
    let nearest =
        costs.iter().filter(|(times, _)| times.is_finite()).min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let scaled = nearest.map(|(times, price)| Price::from_dollars(price.dollars() * times));
    // No type has its kind of device.
    scaled.or(costs.iter().map(|(_, price)| *price).max()).unwrap_or_default()
}
