//! Acts on the cloud's notices that an instance is about to go.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::{Context, claims, lifecycle, terminate::subjects};
use crate::{
    api::NodeClaim,
    cloud::{Notice, NoticeKind, Refusal},
    cluster::{self, ApiError},
    model::{CapacityType, Cause, OutageKind, OutageScope, Removal, keys},
    telemetry::{Phase, Repeats},
};

const CONTROLLER: &str = "interruption";
/// Short, since a spot warning leaves two minutes.
const RETRY: Duration = Duration::from_secs(2);
/// Asking for a pass is what matters; the next notices do not wait long for its end.
const PASS_WAIT: Duration = Duration::from_millis(100);

/// What a kind of notice means for a claim.
struct Meaning {
    event: &'static str,
    detail: &'static str,
    ends_instance: bool,
}

fn meaning(kind: NoticeKind) -> Option<Meaning> {
    let (event, detail) = match kind {
        NoticeKind::SpotInterrupted => ("SpotInterrupted", "the cloud is taking its spot instance back"),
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

pub async fn run(cx: Arc<Context>) {
    let mut failures = Repeats::default();
    loop {
        let received = cx.cloud.notices().await;
        let failure = received.as_ref().err();
        for (reason, phase) in
            failures.observe(failure.iter().map(|error| error.code.clone()).collect(), cluster::now())
        {
            match (phase, failure) {
                (Phase::Ended, None) => tracing::info!(controller = CONTROLLER, %reason, "reading the queue again"),
                (Phase::Started | Phase::Reminder, Some(error)) => {
                    tracing::warn!(controller = CONTROLLER, %reason, %error, "could not read the queue");
                }
                _ => {}
            }
            if phase == Phase::Started {
                cx.metrics.error(CONTROLLER);
            }
        }
        match received {
            Ok(notices) => drop(join_all(notices.iter().map(|notice| process(&cx, notice))).await),
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// A notice that is not acknowledged comes again.
async fn process(cx: &Context, notice: &Notice) {
    cx.metrics.notice_received(notice, cluster::now());
    if !handle(cx, notice).await {
        return;
    }
    match cx.cloud.acknowledge(notice).await {
        Ok(()) => cx.metrics.notice_deleted(),
        Err(error) => tracing::warn!(controller = CONTROLLER, %error, "could not acknowledge a notice"),
    }
}

async fn handle(cx: &Context, notice: &Notice) -> bool {
    let Some(meaning) = meaning(notice.kind) else { return true };
    let is_fresh = cx.cluster.is_fresh();
    let ours: Vec<_> = cx.cluster.store().claims().filter(|claim| concerns(notice, claim)).cloned().collect();
    // Only a fresh view can tell that an instance is a stranger's.
    let mut is_handled = is_fresh || ours.len() == notice.instance_ids.len();
    // Before the removals, so that the replacements avoid the offering. A claim that is leaving already has one too.
    if notice.kind == NoticeKind::SpotInterrupted {
        for claim in &ours {
            cx.outages.record(cx, lifecycle::pool(claim), reclaimed_offering(claim).as_slice());
        }
    }
    for claim in ours.iter().filter(|claim| !lifecycle::is_deleting(claim)) {
        let span = claims::span(CONTROLLER, claim);
        if let Err(error) = react(cx, claim, &meaning).instrument(span.clone()).await {
            span.in_scope(|| tracing::warn!(%error, "could not remove an interrupted nodeclaim"));
            is_handled = false;
        }
    }
    is_handled
}

fn concerns(notice: &Notice, claim: &NodeClaim) -> bool {
    let instance_id = lifecycle::provider_id(claim).and_then(|id| id.rsplit('/').next());
    instance_id.is_some_and(|id| notice.instance_ids.iter().any(|listed| listed == id))
}

async fn react(cx: &Context, claim: &NodeClaim, meaning: &Meaning) -> Result<(), ApiError> {
    let node = lifecycle::provider_id(claim).and_then(|id| cx.cluster.store().node_by_provider_id(id).cloned());
    for about in subjects(Some(claim), node.as_deref()) {
        cx.cluster.event(about, meaning.ends_instance, meaning.event, meaning.detail.to_owned());
    }
    if !meaning.ends_instance {
        return Ok(());
    }
    claims::remove(cx, claim, Removal { cause: Cause::Interrupted, detail: meaning.detail.to_owned() }).await?;
    timeout(PASS_WAIT, cx.next_pass()).await.ok();
    Ok(())
}

/// `None` without both labels, since a wider scope would block offerings that are fine.
fn reclaimed_offering(claim: &NodeClaim) -> Option<Refusal> {
    let scope = OutageScope {
        instance_type: Some(lifecycle::label(claim, keys::INSTANCE_TYPE)?.to_owned()),
        zone: Some(lifecycle::label(claim, keys::ZONE)?.to_owned()),
        capacity_type: Some(CapacityType::Spot),
    };
    let (code, detail) = ("SpotInterrupted".to_owned(), "the cloud took such a spot instance back".to_owned());
    Some(Refusal { kind: OutageKind::NoCapacity, scope, code, detail })
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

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
