//! Whether a pool could launch a node with some devices. It only ranks a request's alternatives; planning has the last word.

use crate::model::{InstanceType, Offering, PodShape, Pool, Requirement, Selector, agreed_value, keys};
use crate::units::Quantity;

/// Whether one of the sorted `types` would hold the pod with `count` more of `resource`, were the pool empty.
pub fn can_launch(pool: &Pool, shape: &PodShape, types: &[String], resource: &str, count: Quantity) -> bool {
    let is_tolerated = pool.taints.iter().all(|taint| !taint.is_hard() || taint.is_tolerated_by(&shape.tolerations));
    if pool.not_ready.is_some() || pool.replicas.is_some() || !is_tolerated {
        return false;
    }
    pool.catalog.instance_types.iter().filter(|kind| types.binary_search(&kind.name).is_ok()).any(|kind| {
        let charge = |name: &str| if name == keys::NODES { Quantity::ONE } else { kind.capacity.get(name) };
        let suits = |offering| shape.node_terms.0.iter().any(|term| may_match(term, pool, kind, offering));
        shape.requests.get(resource) + count <= kind.allocatable.get(resource)
            && shape.requests.iter().all(|(name, amount)| amount <= kind.allocatable.get(name))
            && pool.limits.iter().all(|(name, limit)| charge(name) <= limit)
            && kind.offerings.iter().any(suits)
    })
}

/// Whether a node of this offering could match both the pod's term and the pool.
fn may_match(term: &Selector, pool: &Pool, kind: &InstanceType, offering: &Offering) -> bool {
    let given = |key: &str| match key {
        keys::NODE_POOL => Some(pool.name.as_str()),
        keys::ZONE => Some(offering.zone.as_str()),
        keys::ZONE_ID => pool.catalog.zone_id(&offering.zone),
        keys::CAPACITY_TYPE => Some(offering.capacity_type.as_str()),
        _ => kind.label(key),
    };
    let is_chosen = |key: &str| {
        keys::is_chosen_at_launch(key)
            || (!keys::is_well_known(key) && pool.requirements.0.iter().any(|own| own.key == key))
    };
    let holds = |Requirement { key, test }: &Requirement| match given(key).or(pool.labels.get(key).map(String::as_str))
    {
        None if is_chosen(key) => agreed_value(key, &[&pool.requirements, term]).is_some(),
        value => test.admits(value),
    };
    pool.requirements.0.iter().chain(&term.0).all(holds)
        && pool.labels.iter().all(|(key, value)| given(key).is_none_or(|own| own == value))
}
