//! Takes one deleted claim from its drain to the end of its instance, and only then lets it go.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;

use super::{
    IDLE, age,
    emptying::{self, Emptying},
    release_node,
};
use crate::controllers::claims::absence::is_surely_visible;
use crate::controllers::claims::launch::batch;
use crate::{
    api::{
        ConditionStatus, NodeClaim, NodeClaimStatus,
        condition::{self, INSTANCE_TERMINATING},
    },
    cloud::{CloudError, Termination},
    cluster::ApiError,
    controllers::{
        claims::writes,
        runtime::{Env, Error},
    },
    convert::{
        Kind, NodeRecord,
        lifecycle::{self, DRAINED, LAUNCHED},
    },
    explain,
    model::{Cause, Removal, has_passed, keys},
};

const CLOUD_POLL: Duration = Duration::from_secs(5);
/// How often the cloud is asked whether a node that is not ready still has an instance.
const LIVENESS_POLL: Duration = Duration::from_secs(15);

/// What this process remembers of one termination. All that must outlast it is on the claim.
#[derive(Debug, Default)]
pub struct Ending {
    pub emptying: Emptying,
    is_announced: bool,
    liveness_checked: Option<Instant>,
    /// When the cloud was first asked to terminate the instance.
    terminated: Option<Instant>,
    /// The instance has ended or was seen ending, so there is nothing left to drain.
    is_going: bool,
    is_gone: bool,
}

impl Ending {
    pub async fn step(&mut self, env: &Env, claim: &NodeClaim) -> Result<Duration, Error> {
        let provider_id = lifecycle::provider_id(claim);
        let node = provider_id.and_then(|id| env.store().node_by_provider_id(id).cloned());
        let node = node.as_deref();
        let recorded = lifecycle::removal(claim);
        let is_ours = recorded.is_some();
        let removal = recorded.unwrap_or(Removal { cause: Cause::DeletedExternally, detail: String::new() });
        self.announce(env, claim, node, &removal, is_ours);

        let Some(provider_id) = provider_id else { return find_instance(env, claim).await };
        self.is_going |= lifecycle::has_reached(claim, INSTANCE_TERMINATING);
        if let Some(node) = node
            && self.needs_drain(env, claim, node, &removal).await
        {
            record_deadline(env, claim, node).await?;
            // Without the finalizer it would vanish, and its pods with it.
            if node.deletion.is_none() && node.is_adopted() {
                env.cluster.delete(Kind::Node, "", &node.name, &node.uid, None).await?;
            }
            if !self.emptying.step(env, node, Some(claim), &removal).await? {
                return Ok(self.emptying.pause());
            }
        }
        self.emptying.hold = None;

        if !env.cluster.is_fresh() {
            return Ok(IDLE);
        }
        if !self.is_gone && !self.terminate(env, claim, provider_id).await? {
            return Ok(CLOUD_POLL);
        }
        if let Some(node) = node {
            release_node(env, node).await?;
        }
        Ok(release(env, claim).await?)
    }

    /// A removal of ours was logged and counted when it was decided.
    fn announce(&mut self, env: &Env, claim: &NodeClaim, node: Option<&NodeRecord>, removal: &Removal, is_ours: bool) {
        let was_begun = [DRAINED, INSTANCE_TERMINATING]
            .iter()
            .any(|type_| condition::find(lifecycle::conditions(claim), type_).is_some());
        if std::mem::replace(&mut self.is_announced, true) || was_begun {
            return;
        }
        let message = explain::removal_message(removal);
        if !is_ours {
            env.metrics.claim_disrupted(removal.cause.as_str(), claim.labels());
            tracing::info!(reason = removal.cause.as_str(), detail = %message, "deleting nodeclaim");
        }
        for about in writes::subjects(Some(claim), node) {
            env.cluster.event(about, false, "DisruptionTerminating", message.clone());
        }
    }

    /// No pod can have started behind the unregistered taint, and none can be spared once the instance has gone.
    async fn needs_drain(&mut self, env: &Env, claim: &NodeClaim, node: &NodeRecord, removal: &Removal) -> bool {
        if self.is_going || node.has_taint(keys::UNREGISTERED_TAINT) {
            return false;
        }
        if !node.ready && self.liveness_checked.is_none_or(|checked| checked.elapsed() >= LIVENESS_POLL) {
            self.liveness_checked = Some(Instant::now());
            // Without an answer, the drain goes on.
            self.is_going =
                removal.cause == Cause::InstanceGone || has_lost_instance(env, claim).await.unwrap_or(false);
        }
        !self.is_going
    }

    /// Says whether the instance is gone.
    async fn terminate(&mut self, env: &Env, claim: &NodeClaim, provider_id: &str) -> Result<bool, Error> {
        let asked = *self.terminated.get_or_insert_with(Instant::now);
        self.is_gone = match env.cloud.terminate(provider_id).await? {
            Termination::Done => true,
            Termination::NotFound => self.is_going || is_surely_visible(env, claim),
            Termination::InProgress => {
                self.is_going = true;
                let status = ConditionStatus::True;
                emptying::note(env, Some(claim), INSTANCE_TERMINATING, status, INSTANCE_TERMINATING, "").await?;
                false
            }
        };
        if self.is_gone {
            self.is_going = true;
            env.metrics.instance_terminated(lifecycle::pool(claim), asked.elapsed());
        }
        Ok(self.is_gone)
    }
}

/// Whether the cloud says that the claim's instance has ended or is ending.
async fn has_lost_instance(env: &Env, claim: &NodeClaim) -> Result<bool, CloudError> {
    let is_visible = is_surely_visible(env, claim);
    let found = env.cloud.instance(lifecycle::provider_id(claim).unwrap_or_default()).await?;
    Ok(found.map_or(is_visible, |instance| instance.going))
}

/// For a claim without a provider id: its launch may be in flight, or the reply may have been lost.
async fn find_instance(env: &Env, claim: &NodeClaim) -> Result<Duration, Error> {
    // The attempt is stored before the call, and cannot be stored on a deleted claim.
    if lifecycle::annotation(claim, keys::LAUNCH_ATTEMPT).is_none() {
        return Ok(release(env, claim).await?);
    }
    let deleted = claim.metadata.deletion_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    // A launch that has given up sends nothing more, and the garbage collector finds what a late listing missed.
    let has_given_up = condition::find(lifecycle::conditions(claim), LAUNCHED)
        .is_some_and(|launched| launched.status == ConditionStatus::False);
    let is_conclusive = has_given_up || has_passed(deleted, env.settings.cloud_visibility_window, env.now());

    let name = claim.name_any();
    let listed = env.cloud.instances(Some(&batch::tag(claim))).await?;
    if let Some(id) = batch::shared_id(claim) {
        // Only the launch hands a batch's instances out. The claim counts against its limits until one that is left over has gone.
        let is_left_over = {
            let store = env.store();
            let unowned =
                listed.iter().filter(|one| !one.going && store.claim_by_provider_id(&one.provider_id).is_none());
            unowned.count() > batch::tagged(&store, id).len()
        };
        return Ok(if is_conclusive && !is_left_over { release(env, claim).await? } else { CLOUD_POLL });
    }
    let Some(instance) = listed.iter().min_by_key(|instance| (instance.going, instance.launched)) else {
        return Ok(if is_conclusive { release(env, claim).await? } else { CLOUD_POLL });
    };
    let edit = |status: &mut NodeClaimStatus| {
        status.provider_id.get_or_insert_with(|| instance.provider_id.clone());
    };
    writes::update_status(env, &name, edit).await?;
    Ok(Duration::ZERO)
}

async fn record_deadline(env: &Env, claim: &NodeClaim, node: &NodeRecord) -> Result<(), ApiError> {
    let is_recorded = lifecycle::annotation(claim, keys::TERMINATION_DEADLINE).is_some();
    let Some(deadline) = emptying::deadline(claim).filter(|_| !is_recorded) else { return Ok(()) };
    let deadline = format!("{deadline:.0}");
    let annotations = json!({ (keys::TERMINATION_DEADLINE): deadline });
    let patch = json!({ "metadata": { "uid": claim.metadata.uid, "annotations": annotations } });
    env.cluster.patch(Kind::NodeClaim, "", &claim.name_any(), &patch).await?;
    for about in writes::subjects(Some(claim), Some(node)) {
        env.cluster.event(
            about,
            true,
            "TerminationGracePeriodExpiring",
            format!("All pods will be deleted by {deadline}"),
        );
    }
    Ok(())
}

/// Drops the claim's finalizer, unless the claim has gained an instance since it was read.
async fn release(env: &Env, seen: &NodeClaim) -> Result<Duration, ApiError> {
    let name = seen.name_any();
    let latest = env.store().claim(&name).cloned();
    let is_same = |claim: &NodeClaim| {
        claim.metadata.uid == seen.metadata.uid && lifecycle::provider_id(claim) == lifecycle::provider_id(seen)
    };
    let Some(claim) = latest.filter(|claim| is_same(claim)) else { return Ok(Duration::ZERO) };
    let finalizers: Vec<_> = claim.finalizers().iter().filter(|name| *name != keys::TERMINATION_FINALIZER).collect();
    let patch = json!({ "metadata": { "resourceVersion": claim.metadata.resource_version, "finalizers": finalizers } });
    match env.cluster.patch(Kind::NodeClaim, "", &name, &patch).await {
        Err(error) if error.is_not_found() => {}
        Err(error) => return Err(error),
        Ok(_) => {
            env.metrics.claim_terminated(
                claim.labels(),
                age(env, claim.metadata.deletion_timestamp.as_ref().map(|time| time.0)),
            );
            tracing::info!("deleted nodeclaim");
        }
    }
    // The store holds it until the watch reports its end.
    Ok(IDLE)
}
