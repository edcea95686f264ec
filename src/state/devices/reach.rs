//! Whether a pool could launch a node with some devices. It only ranks a request's alternatives; planning has the last word.

use crate::model::{InstanceType, PodShape, Pool, Requirement, Selector, keys};
use crate::units::Quantity;

/// Whether one of the sorted `types` would hold the pod with `count` more of `resource`, were the pool empty.
pub fn can_launch(pool: &Pool, shape: &PodShape, types: &[String], resource: &str, count: Quantity) -> bool {
    let is_tolerated = pool.taints.iter().all(|taint| !taint.is_hard() || taint.is_tolerated_by(&shape.tolerations));
    if pool.not_ready.is_some() || pool.replicas.is_some() || !is_tolerated {
        return false;
    }
    pool.catalog.instance_types.iter().filter(|kind| types.binary_search(&kind.name).is_ok()).any(|kind| {
        !kind.offerings.is_empty()
            && shape.requests.get(resource) + count <= kind.allocatable.get(resource)
            && shape.requests.iter().all(|(name, amount)| amount <= kind.allocatable.get(name))
            && pool.limits.iter().all(|(name, limit)| kind.capacity.get(name) <= limit)
            && pool.labels.iter().all(|(key, value)| kind.label(key).is_none_or(|own| own == value.as_str()))
            && may_match(&pool.requirements, pool, kind)
            && shape.node_terms.0.iter().any(|term| may_match(term, pool, kind))
    })
}

/// A label whose value a launch chooses is taken to match.
fn may_match(selector: &Selector, pool: &Pool, kind: &InstanceType) -> bool {
    selector.0.iter().all(|Requirement { key, test }| {
        let of_pool = if key == keys::NODE_POOL { Some(&pool.name) } else { pool.labels.get(key) };
        let value = kind.label(key).or(of_pool.map(String::as_str));
        let is_chosen = keys::is_chosen_at_launch(key)
            || (!keys::is_well_known(key) && pool.requirements.0.iter().any(|own| own.key == *key));
        test.admits(value) || (value.is_none() && is_chosen)
    })
}
