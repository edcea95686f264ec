//! Whether a new node is one that its pool may launch, described truthfully.

use std::collections::BTreeSet;

use headroom::{
    model::{Snapshot, keys},
    scheduling::NewNode,
};

use super::{matching::selects, sites};

const MOST_CANDIDATES: usize = 60;

pub fn faults(snapshot: &Snapshot, node: &NewNode) -> Vec<String> {
    let pool = snapshot.pool(&node.pool).unwrap();
    let variants = sites::variants(snapshot, node);
    let distinct = |key: &str| variants.iter().filter_map(|one| one.labels.get(key)).collect::<BTreeSet<_>>().len();
    let mut offerings = node.instance_type.offerings.iter();
    let expected = offerings.find(|one| one.zone == node.zone && one.capacity_type == node.capacity_type);
    let may_relax = snapshot.policies.relax_min_values && node.min_values_relaxed;
    let rules = [
        (!node.pods.is_empty(), "has no pods"),
        (pool.not_ready.is_none(), "is in a pool that is not ready"),
        (expected.is_some_and(|offering| offering.price == node.price), "does not cost what its offering does"),
        (
            expected.is_none_or(|offering| !sites::is_refused(snapshot, pool, &node.instance_type, offering)),
            "is expected at an offering that the cloud refuses",
        ),
        (
            node.candidates.first() == Some(&node.instance_type)
                && node.zones.contains(&node.zone)
                && node.capacity_types.contains(&node.capacity_type),
            "does not lead with its expected offering",
        ),
        (node.candidates.len() <= MOST_CANDIDATES, "has too many candidates"),
        (distinct(keys::INSTANCE_TYPE) == node.candidates.len(), "has a candidate that is repeated or not on offer"),
        (node.candidates.iter().all(|one| pool.catalog.instance_types.contains(one)), "has an unknown candidate"),
        (pool.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value)), "lacks its pool's labels"),
        (variants.iter().all(|one| selects(&pool.requirements, &one.labels)), "may fall outside its pool"),
        (may_relax || pool.min_values.iter().all(|(key, least)| distinct(key) >= *least), "does not meet minValues"),
    ];
    rules.into_iter().filter(|(holds, _)| !holds).map(|(_, fault)| format!("{} {fault}", node.name)).collect()
}
