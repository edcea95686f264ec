//! A pause stops the drains that headroom began, and their deadlines do not run meanwhile.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::NodeClaim,
    cluster::ApiError,
    controllers::runtime::Env,
    convert::{Kind, NodeRecord, lifecycle},
    model::{Cause, Policy, Removal, Timestamp, keys},
};

/// A replacement that has no pods yet is given up even so, since the pause is what called its move off.
pub fn pausing(env: &Env, claim: &NodeClaim, node: &NodeRecord, removal: &Removal) -> Option<Arc<Policy>> {
    let store = env.store();
    let policy = store.policies_of(lifecycle::pool(claim)).pausing(env.now())?.clone();
    let has_pods = || store.pods_on(&node.name).iter().any(|pod| pod.is_reschedulable());
    (removal.cause.is_voluntary() || (removal.cause == Cause::MoveCancelled && has_pods())).then_some(policy)
}

/// Notes when a pause begins, and puts the deadline off by its length when it ends. Says whether it wrote.
pub async fn hold_deadline(
    env: &Env,
    claim: &NodeClaim,
    deadline: Timestamp,
    is_paused: bool,
) -> Result<bool, ApiError> {
    let stamp = |time: Timestamp| format!("{time:.0}");
    let annotations = match (is_paused, lifecycle::annotation(claim, keys::PAUSED_SINCE)) {
        (true, None) => json!({ (keys::PAUSED_SINCE): stamp(env.now()) }),
        (false, Some(since)) => {
            let length = since.parse().map(|since| env.seam().clock.since(since)).unwrap_or_default();
            let later = deadline.checked_add(length).unwrap_or(deadline);
            json!({ (keys::PAUSED_SINCE): null, (keys::TERMINATION_DEADLINE): stamp(later) })
        }
        _ => return Ok(false),
    };
    let patch =
        json!({ "metadata": { "resourceVersion": claim.metadata.resource_version, "annotations": annotations } });
    env.cluster.patch(Kind::NodeClaim, "", &claim.name_any(), &patch).await.map(|_| true)
}
