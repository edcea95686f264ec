//! What a claim says about its machine and how far that has come.

use std::time::Duration;

use crate::{
    api::{NodeClaim, condition},
    convert,
    model::{Cause, Removal, Timestamp, has_passed, keys},
    units::Resources,
};

pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
pub const DRAINED: &str = "Drained";
pub const DRIFTED: &str = "Drifted";
pub const DISRUPTION_REASON: &str = "DisruptionReason";

pub fn provider_id(claim: &NodeClaim) -> Option<&str> {
    claim.status.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

pub fn label<'a>(claim: &'a NodeClaim, key: &str) -> Option<&'a str> {
    claim.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(claim: &'a NodeClaim, key: &str) -> Option<&'a str> {
    claim.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Empty for a claim that no pool made.
pub fn pool(claim: &NodeClaim) -> &str {
    label(claim, keys::NODE_POOL).unwrap_or_default()
}

pub fn is_deleting(claim: &NodeClaim) -> bool {
    claim.metadata.deletion_timestamp.is_some()
}

pub fn conditions(claim: &NodeClaim) -> &[condition::Condition] {
    claim.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default()
}

pub fn has_reached(claim: &NodeClaim, stage: &str) -> bool {
    condition::is_true(conditions(claim), stage)
}

pub fn awaits_registration(claim: &NodeClaim) -> bool {
    !has_reached(claim, REGISTERED) && !is_deleting(claim)
}

/// Since when the stage holds, if it does.
pub fn reached_at(claim: &NodeClaim, stage: &str) -> Option<Timestamp> {
    let found = condition::find(conditions(claim), stage).filter(|_| has_reached(claim, stage))?;
    found.last_transition_time.as_ref().map(|time| time.0)
}

/// Whether `other`, of the same pool, has reached the stage since `claim` was created.
pub fn is_overtaken_by(claim: &NodeClaim, other: &NodeClaim, stage: &str) -> bool {
    pool(other) == pool(claim) && reached_at(other, stage).is_some_and(|time| time >= created(claim))
}

pub fn created(claim: &NodeClaim) -> Timestamp {
    claim.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
}

/// Without a record of its launch, the claim's creation.
pub fn launched(claim: &NodeClaim) -> Timestamp {
    let launch = condition::find(conditions(claim), LAUNCHED).and_then(|launch| launch.last_transition_time.as_ref());
    launch.map_or_else(|| created(claim), |time| time.0)
}

pub fn launched_longer_ago(claim: &NodeClaim, span: Duration, now: Timestamp) -> bool {
    has_passed(launched(claim), span, now)
}

pub fn requests(claim: &NodeClaim) -> Resources {
    convert::resources(&claim.spec.resources.requests)
}

/// The claims that it was launched to replace.
pub fn replaced(claim: &NodeClaim) -> impl Iterator<Item = &str> {
    annotation(claim, keys::REPLACES).unwrap_or_default().split(',').filter(|name| !name.is_empty())
}

/// Whether it is a replacement that takes no pods yet.
pub fn is_held(claim: &NodeClaim) -> bool {
    annotation(claim, keys::AWAITED_PODS).is_some()
}

/// The cause that was put on the claim when its removal was decided. Someone else's deletion leaves none.
pub fn removal(claim: &NodeClaim) -> Option<Removal> {
    convert::annotation(&claim.metadata, keys::REMOVAL)
}

pub fn is_interrupted(claim: &NodeClaim) -> bool {
    removal(claim).is_some_and(|removal| removal.cause == Cause::Interrupted)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::convert::fixtures::claim;

    #[test]
    fn only_a_later_success_in_the_same_pool_overtakes_a_claim() {
        let mut dud = claim(json!([]));
        dud.metadata.creation_timestamp = Some(Time(Timestamp::from_second(60).unwrap()));
        let other = |status: &str, minute: u32| {
            let time = format!("1970-01-01T00:0{minute}:00Z");
            claim(json!([{ "type": INITIALIZED, "status": status, "lastTransitionTime": time }]))
        };
        assert!(is_overtaken_by(&dud, &other("True", 2), INITIALIZED));
        assert!(!is_overtaken_by(&dud, &other("True", 0), INITIALIZED));
        assert!(!is_overtaken_by(&dud, &other("Unknown", 2), INITIALIZED));
        dud.labels_mut().insert(keys::NODE_POOL.into(), "elsewhere".into());
        assert!(!is_overtaken_by(&dud, &other("True", 2), INITIALIZED));
    }
}
