//! Acts on the cloud's notices that an instance is about to go.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;
use tracing::Instrument;

use super::{
    outages,
    writes::{self, subjects},
};
use crate::{
    api::{NodeClaim, condition::INSTANCE_TERMINATING},
    cloud::{Notice, NoticeKind, Refusal},
    cluster::ApiError,
    controllers::runtime::Env,
    convert::{
        Kind,
        lifecycle::{self, DRAINED},
    },
    model::{CapacityType, Cause, Outage, OutageKind, OutageScope, Removal, keys},
    telemetry::{Phase, Repeats},
};

const CONTROLLER: &str = "interruption";
/// Short, since a spot warning leaves two minutes.
const RETRY: Duration = Duration::from_secs(2);

/// What a kind of notice means for a claim.
struct Meaning {
    event: &'static str,
    detail: &'static str,
    ends_instance: bool,
}

fn meaning(kind: NoticeKind) -> Option<Meaning> {
    let (event, detail) = match kind {
        NoticeKind::SpotInterrupted => ("SpotInterrupted", "the cloud is taking its spot instance back"),
        NoticeKind::ReservationInterrupted => {
            ("CapacityReservationInstanceInterrupted", "the owner of its reservation is taking it back")
        }
        NoticeKind::ScheduledChange => ("InstanceUnhealthy", "its instance is scheduled for maintenance"),
        NoticeKind::InstanceStopped => ("InstanceStopping", "its instance is being stopped"),
        NoticeKind::InstanceTerminated => ("InstanceTerminating", "its instance is being terminated"),
        NoticeKind::RebalanceRecommendation => {
            ("SpotRebalanceRecommendation", "its spot instance is at raised risk of interruption")
        }
        NoticeKind::NoOp => return None,
    };
    Some(Meaning { event, detail, ends_instance: kind != NoticeKind::RebalanceRecommendation })
}

pub async fn run(env: Arc<Env>) {
    let mut failures = Repeats::default();
    loop {
        let received = env.cloud.notices().await;
        let failure = received.as_ref().err();
        for (reason, phase) in failures.observe(failure.iter().map(|error| error.code.clone()).collect(), env.now()) {
            match (phase, failure) {
                (Phase::Ended, None) => tracing::info!(controller = CONTROLLER, %reason, "reading the queue again"),
                (Phase::Started | Phase::Reminder, Some(error)) => {
                    tracing::warn!(controller = CONTROLLER, %reason, %error, "could not read the queue");
                }
                _ => {}
            }
            if phase == Phase::Started {
                env.metrics.error(CONTROLLER);
            }
        }
        match received {
            Ok(notices) => drop(join_all(notices.iter().map(|notice| process(&env, notice))).await),
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// A notice that is not acknowledged comes again.
async fn process(env: &Env, notice: &Notice) {
    env.metrics.notice_received(notice, env.now());
    if !handle(env, notice).await {
        return;
    }
    match env.cloud.acknowledge(notice).await {
        Ok(()) => env.metrics.notice_deleted(),
        Err(error) => tracing::warn!(controller = CONTROLLER, %error, "could not acknowledge a notice"),
    }
}

/// Says whether the notice needs nothing more.
pub async fn handle(env: &Env, notice: &Notice) -> bool {
    let Some(meaning) = meaning(notice.kind) else { return true };
    let is_fresh = env.cluster.is_fresh();
    let ours: Vec<_> = env.store().claims().filter(|claim| concerns(notice, claim)).cloned().collect();
    // Only a fresh view can tell that an instance is a stranger's.
    let mut is_handled = is_fresh || ours.len() == notice.instance_ids.len();
    // Before the removals, so that the replacements avoid the offering. A claim that is leaving already has one too.
    if matches!(notice.kind, NoticeKind::SpotInterrupted | NoticeKind::ReservationInterrupted) {
        for claim in &ours {
            outages::record(env, lifecycle::pool(claim), reclaimed_offering(claim).as_slice());
        }
    }
    for claim in ours.iter().filter(|claim| !is_past_caring(claim, notice)) {
        let span = writes::span(CONTROLLER, claim);
        if let Err(error) = react(env, claim, &meaning).instrument(span.clone()).await {
            span.in_scope(|| tracing::warn!(%error, "could not remove an interrupted nodeclaim"));
            is_handled = false;
        }
    }
    is_handled
}

/// Our own termination of an instance gives a notice too.
fn is_past_caring(claim: &NodeClaim, notice: &Notice) -> bool {
    let is_drained = lifecycle::has_reached(claim, DRAINED) || lifecycle::has_reached(claim, INSTANCE_TERMINATING);
    let may_be_ours = notice.kind == NoticeKind::InstanceTerminated;
    lifecycle::is_deleting(claim) && (is_drained || may_be_ours || lifecycle::is_interrupted(claim))
}

fn concerns(notice: &Notice, claim: &NodeClaim) -> bool {
    let instance_id = lifecycle::provider_id(claim).and_then(|id| id.rsplit('/').next());
    instance_id.is_some_and(|id| notice.instance_ids.iter().any(|listed| listed == id))
}

async fn react(env: &Env, claim: &NodeClaim, meaning: &Meaning) -> Result<(), ApiError> {
    let node = lifecycle::provider_id(claim).and_then(|id| env.store().node_by_provider_id(id).cloned());
    for about in subjects(Some(claim), node.as_deref()) {
        env.cluster.event(about, meaning.ends_instance, meaning.event, meaning.detail.to_owned());
    }
    if !meaning.ends_instance {
        return note_risk(env, claim).await;
    }
    let removal = Removal { cause: Cause::Interrupted, detail: meaning.detail.to_owned() };
    if !lifecycle::is_deleting(claim) {
        return writes::remove(env, claim, removal).await;
    }
    // From here on its drain waits for no turn and no fresh view, and even the pods that cannot leave get new nodes.
    tracing::info!(detail = meaning.detail, "a node that was being drained is interrupted");
    writes::record_removal(env, claim, &removal)
        .await
        .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

/// A policy may have the node replaced early, by another offering if there is one.
async fn note_risk(env: &Env, claim: &NodeClaim) -> Result<(), ApiError> {
    if lifecycle::annotation(claim, keys::REBALANCE_RECOMMENDED).is_some() || lifecycle::is_deleting(claim) {
        return Ok(());
    }
    let pool = lifecycle::pool(claim);
    let is_replaced = env.store().policies_of(pool).any(|policy| policy.replaces_on_rebalance);
    outages::record(env, pool, reclaimed_offering(claim).filter(|_| is_replaced).as_slice());
    let annotations = json!({ (keys::REBALANCE_RECOMMENDED): format!("{:.0}", env.now()) });
    let patch = json!({ "metadata": { "uid": claim.metadata.uid, "annotations": annotations } });
    env.cluster.patch(Kind::NodeClaim, "", &claim.name_any(), &patch).await.map(drop)
}

/// `None` without both labels, since a wider scope would block offerings that are fine.
fn reclaimed_offering(claim: &NodeClaim) -> Option<Refusal> {
    let scope = OutageScope {
        instance_type: Some(lifecycle::label(claim, keys::INSTANCE_TYPE)?.to_owned()),
        zone: Some(lifecycle::label(claim, keys::ZONE)?.to_owned()),
        capacity_type: lifecycle::label(claim, keys::CAPACITY_TYPE)
            .and_then(CapacityType::from_label)
            .filter(|bought| *bought == CapacityType::Reserved)
            .or(Some(CapacityType::Spot)),
    };
    let (code, detail) = (Outage::RECLAIMED.to_owned(), "the cloud took such an instance back".to_owned());
    Some(Refusal { kind: OutageKind::NoCapacity, scope, code, detail })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeClaimStatus;

    #[test]
    fn a_notice_concerns_only_the_whole_instance_id() {
        let status = NodeClaimStatus { provider_id: Some("aws:///us-east-1a/i-12".into()), ..Default::default() };
        let claim = NodeClaim { status: Some(status), ..Default::default() };
        let about = |id: &str| Notice {
            kind: NoticeKind::SpotInterrupted,
            instance_ids: vec![id.into()],
            sent: None,
            receipt: String::new(),
        };
        assert!(concerns(&about("i-12"), &claim));
        assert!(!concerns(&about("i-1"), &claim));
        assert!(!concerns(&about(""), &claim));
        assert!(!concerns(&about(""), &NodeClaim::default()));
    }

    #[test]
    fn a_spot_warning_blocks_one_offering_or_none() {
        let mut claim = NodeClaim::default();
        claim.labels_mut().insert(keys::INSTANCE_TYPE.into(), "m".into());
        assert!(reclaimed_offering(&claim).is_none());

        claim.labels_mut().insert(keys::ZONE.into(), "a".into());
        let scope = reclaimed_offering(&claim).unwrap().scope;
        assert!(scope.covers("m", "a", CapacityType::Spot));
        assert!(!scope.covers("m", "b", CapacityType::Spot));
        assert!(!scope.covers("m", "a", CapacityType::OnDemand));
    }
}
