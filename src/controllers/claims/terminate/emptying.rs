//! The first half of a termination: the node's pods leave, and then its volumes.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    holds::{self, Hold},
    pause,
};
use crate::{
    api::{ConditionStatus, NodeClaim, NodeClaimStatus, condition},
    cluster::ApiError,
    controllers::{
        claims::{
            drain::{Drain, nodes, roll_call::RollCall},
            writes::{self, subjects},
        },
        runtime::Env,
    },
    convert::{
        NodeRecord,
        lifecycle::{self, DRAINED},
    },
    disruption::awaited_volumes,
    model::{Cause, Removal, Timestamp, has_passed, keys},
    telemetry::Repeats,
    units::duration::parse_duration,
};

const POLL: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_secs(5);
const EXPIRY_PATIENCE: Duration = Duration::from_secs(15 * 60);
const VOLUMES_DETACHED: &str = "VolumesDetached";
/// Detaching takes a few seconds when all is well.
const USUAL_DETACHMENT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Emptying {
    drain: Drain,
    roll_call: RollCall,
    closed: Option<Instant>,
    drained: Option<Instant>,
    repeats: Repeats,
    pub hold: Option<Hold>,
}

impl Emptying {
    /// Says whether the node is empty, or its time is up.
    pub async fn step(
        &mut self,
        env: &Env,
        node: &NodeRecord,
        claim: Option<&NodeClaim>,
        removal: &Removal,
    ) -> Result<bool, ApiError> {
        if !nodes::is_tainted(node) {
            self.closed = None;
        }
        nodes::close(env, node).await?;
        let closed = *self.closed.get_or_insert_with(Instant::now);
        let deadline = claim.and_then(deadline);
        let pausing = claim.and_then(|claim| pause::pausing(env, claim, node, removal));
        if let Some((claim, deadline)) = claim.zip(deadline)
            && pause::hold_deadline(env, claim, deadline, pausing.is_some()).await?
        {
            return Ok(false);
        }
        if let Some(hold) = pausing.map(Hold::of_pause) {
            let noted = note(env, claim, DRAINED, ConditionStatus::Unknown, hold.reason, &hold.message).await;
            self.drained = None;
            self.set_hold(env, node, claim, Some(hold));
            return noted.map(|()| false);
        }

        let spares =
            removal.cause.spares_last_ready() && !claim.is_some_and(|claim| is_overdue(claim, removal, env.now()));
        let progress = self.drain.step(env, node, removal, deadline, spares).await;
        if progress.remaining > 0 {
            let hold = Hold::of_pods(&progress);
            let (reason, message) = hold.as_ref().map_or(("Draining", ""), |hold| (hold.reason, hold.message.as_str()));
            let noted = note(env, claim, DRAINED, ConditionStatus::Unknown, reason, message).await;
            self.drained = None;
            self.set_hold(env, node, claim, hold);
            return noted.map(|()| false);
        }
        let drained = match self.drained {
            Some(drained) => drained,
            None => {
                self.set_hold(env, node, claim, None);
                // Asked in this order, so that a pod which the store has only just heard of gets its turn.
                let is_settled =
                    closed.elapsed() >= nodes::TAINT_DELAY && self.roll_call.is_complete(env, &node.name).await?;
                if !is_settled || self.drain.step(env, node, removal, deadline, spares).await.remaining > 0 {
                    return Ok(false);
                }
                note(env, claim, DRAINED, ConditionStatus::True, DRAINED, "").await?;
                env.metrics.node_drained(node.labels.get(keys::NODE_POOL).map_or("", String::as_str));
                *self.drained.insert(Instant::now())
            }
        };

        let now = env.now();
        let volumes = {
            let store = env.store();
            awaited_volumes(store.attached_volumes(&node.name), &store.pods_on(&node.name), &store.storage(), now)
        };
        let hold = Hold::of_volumes(&volumes);
        let (status, reason, message) = match deadline {
            _ if volumes.is_empty() => (ConditionStatus::True, VOLUMES_DETACHED, ""),
            Some(end) if end <= now => (ConditionStatus::False, "TerminationGracePeriodElapsed", hold.message.as_str()),
            _ => (ConditionStatus::Unknown, hold.reason, hold.message.as_str()),
        };
        note(env, claim, VOLUMES_DETACHED, status, reason, message).await?;
        let waits = status == ConditionStatus::Unknown;
        self.set_hold(env, node, claim, (waits && drained.elapsed() >= USUAL_DETACHMENT).then_some(hold));
        Ok(!waits)
    }

    /// A drain that has long been held is looked at less often.
    pub fn pause(&self) -> Duration {
        let held = self.closed.filter(|_| self.hold.is_some()).map(|closed| closed.elapsed());
        (held.unwrap_or_default() / 60).clamp(POLL, LONGEST_POLL)
    }

    fn set_hold(&mut self, env: &Env, node: &NodeRecord, claim: Option<&NodeClaim>, hold: Option<Hold>) {
        holds::report(env, &mut self.repeats, hold.as_ref(), &subjects(claim, Some(node)));
        self.hold = hold;
    }
}

/// Whether a claim that ran into its `expireAfter` has waited long enough for other replicas to be ready.
fn is_overdue(claim: &NodeClaim, removal: &Removal, now: Timestamp) -> bool {
    let has_expired = |life| has_passed(lifecycle::created(claim), life, now);
    removal.cause == Cause::Expired
        && parse_duration(&claim.spec.expire_after).is_ok_and(has_expired)
        && claim.metadata.deletion_timestamp.as_ref().is_some_and(|time| has_passed(time.0, EXPIRY_PATIENCE, now))
}

/// When a deleted claim's pods must be gone. The annotation, which others may set, comes before the grace period.
pub fn deadline(claim: &NodeClaim) -> Option<Timestamp> {
    let annotated = lifecycle::annotation(claim, keys::TERMINATION_DEADLINE).and_then(|text| text.parse().ok());
    annotated.or_else(|| {
        let grace = parse_duration(claim.spec.termination_grace_period.as_deref()?).ok()?;
        claim.metadata.deletion_timestamp.as_ref()?.0.checked_add(grace).ok()
    })
}

/// Sets a condition on the claim, if there is one.
pub async fn note(
    env: &Env,
    claim: Option<&NodeClaim>,
    type_: &str,
    status: ConditionStatus,
    reason: &str,
    message: &str,
) -> Result<(), ApiError> {
    let Some(claim) = claim else { return Ok(()) };
    let edit = |held: &mut NodeClaimStatus| {
        condition::set(&mut held.conditions, type_, status, reason, message, claim.metadata.generation, env.now());
    };
    writes::update_status(env, &claim.name_any(), edit).await
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn the_deadline_is_the_annotation_or_else_the_end_of_the_grace_period() {
        let mut claim = NodeClaim::default();
        claim.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        assert_eq!(deadline(&claim), None);
        claim.spec.termination_grace_period = Some("1m".into());
        for (annotation, second) in [("soon", 60), ("1970-01-01T00:00:05Z", 5)] {
            claim.annotations_mut().insert(keys::TERMINATION_DEADLINE.into(), annotation.into());
            assert_eq!(deadline(&claim).map(Timestamp::as_second), Some(second));
        }
    }
}
