//! Whether an instance of which the cloud says nothing has gone.
//!
//! EC2 forgets an instance about an hour after its end, and is as silent about a live one in a disrupted zone.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{has_passed, keys};
use crate::{api::NodeClaim, cloud::Instance, controllers::runtime::Env, convert::lifecycle};

/// For this long EC2 still answers for an instance that has ended.
const MEMORY: Duration = Duration::from_secs(60 * 60);

/// Whether all else agrees that the claim's instance has gone. `listed` are all the cluster's. It locks the store.
pub fn is_confirmed(env: &Env, claim: &NodeClaim, listed: &[Instance]) -> bool {
    let (provider_id, zone) = (lifecycle::provider_id(claim).unwrap_or_default(), lifecycle::label(claim, keys::ZONE));
    if let Some(instance) = listed.iter().find(|instance| instance.provider_id == provider_id) {
        return instance.going;
    }
    may_be_forgotten(env, claim) && !is_shifted(env, zone) && !is_failing(env, zone, listed)
}

/// Whether its last sign of life is old enough. It locks the store.
fn may_be_forgotten(env: &Env, claim: &NodeClaim) -> bool {
    let node = lifecycle::provider_id(claim).and_then(|id| env.store().node_by_provider_id(id).cloned());
    match node.as_ref().and_then(|node| node.ailment.as_ref()) {
        Some(ailment) => has_passed(ailment.since, MEMORY, env.now()),
        None => lifecycle::launched_longer_ago(claim, MEMORY, env.now()),
    }
}

pub fn is_surely_visible(env: &Env, claim: &NodeClaim) -> bool {
    lifecycle::launched_longer_ago(claim, env.settings.cloud_visibility_window, env.now())
}

/// It locks the store.
pub fn is_shifted(env: &Env, zone: Option<&str>) -> bool {
    env.store().outage_log().all().any(|outage| outage.shifts(zone, env.now()))
}

/// Whether the listing lacks the instance of a Ready node of the zone, or has none at all while the zone has nodes.
fn is_failing(env: &Env, zone: Option<&str>, listed: &[Instance]) -> bool {
    let in_zone = listed.iter().filter(|instance| Some(instance.zone.as_str()) == zone);
    let seen: BTreeSet<&str> = in_zone.map(|instance| instance.provider_id.as_str()).collect();
    let store = env.store();
    store
        .claims()
        .filter(|claim| lifecycle::label(claim, keys::ZONE) == zone && is_surely_visible(env, claim))
        .filter_map(|claim| lifecycle::provider_id(claim))
        .filter(|id| !seen.contains(*id))
        .filter_map(|id| store.node_by_provider_id(id))
        .any(|node| node.ready || (seen.is_empty() && node.deletion.is_none()))
}
