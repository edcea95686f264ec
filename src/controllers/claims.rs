//! The writes to NodeClaims that several controllers make.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use serde_json::json;
use tracing::Span;

use super::{
    Context, claim_spec,
    drift::DRIFTED,
    lifecycle::{self, INITIALIZED, LAUNCHED, REGISTERED},
};
use crate::{
    api::{Condition, NodeClaim, NodeClaimStatus, NodePool, condition},
    cloud::Refusal,
    cluster::{self, ApiError},
    convert::Kind,
    model::{Cause, OutageKind, OutageScope, Removal, Snapshot, Stage, Timestamp, has_passed, keys},
    scheduling::NewNode,
};

/// Longer than a request without an answer can still take effect.
const ASSUMPTION_LIFE: Duration = Duration::from_secs(30);
const MOST_CONFLICTS: usize = 3;

/// Gives every line that is written in it the machine's known identifiers.
pub fn span(controller: &'static str, claim: &NodeClaim) -> Span {
    tracing::info_span!(
        "nodeclaim",
        controller,
        nodepool = lifecycle::pool(claim),
        nodeclaim = claim.metadata.name.as_deref(),
        node = claim.status.as_ref().and_then(|status| status.node_name.as_deref()),
        provider_id = lifecycle::provider_id(claim),
    )
}

/// A claim that the store counts already, and that the API server has yet to hear of.
pub struct Assumed<'a> {
    cx: &'a Context,
    node: &'a NewNode,
    claim: NodeClaim,
    /// The controller that wants it, and why.
    origin: (&'static str, &'static str),
}

impl<'a> Assumed<'a> {
    /// It `replaces` the claims of these names. Hold [`Context::planning`] until this returns.
    pub fn new(cx: &'a Context, pool: &NodePool, node: &'a NewNode, replaces: &[String]) -> Self {
        let claim = claim_spec::claim_for(pool, node, replaces);
        cx.creating.lock().insert(claim.name_any());
        let mut store = cx.cluster.store();
        store.assume_claim(claim.clone(), cluster::now());
        let is_drifted = |name: &String| store.claim(name).is_some_and(|old| lifecycle::has_reached(old, DRIFTED));
        let origin = match replaces {
            [] => ("provisioner", "provisioned"),
            _ if replaces.iter().any(is_drifted) => ("disruption", Cause::Drifted.as_str()),
            _ => ("disruption", Cause::Underutilized.as_str()),
        };
        Self { cx, node, claim, origin }
    }

    pub fn name(&self) -> String {
        self.claim.name_any()
    }

    /// If it is unknown whether the claim was created, it goes on counting until [`expire_assumed`] drops it.
    pub async fn create(self) -> Result<String, ApiError> {
        let (cx, node, name, (controller, reason)) = (self.cx, self.node, self.name(), self.origin);
        let object = json!(self.claim);
        if let Err(error) = cx.cluster.create(Kind::NodeClaim, &object).await {
            if is_refusal(&error) {
                let (code, detail) = ("NodeClaimRefused".to_owned(), error.to_string());
                let refusal = Refusal { kind: OutageKind::LaunchFailed, scope: OutageScope::default(), code, detail };
                cx.outages.record(cx, &node.pool, &[refusal]);
            }
            if matches!(error, ApiError::NotLeader) || matches!(error.code(), Some(400..500)) {
                cx.cluster.store().forget_assumed(&name);
                cx.cluster.poke();
            }
            return Err(error);
        }
        cx.metrics.claim_created(reason, &node.pool, node.min_values_relaxed);
        tracing::info!(
            controller,
            nodepool = %node.pool,
            nodeclaim = %name,
            reason,
            pods = node.pods.len(),
            instance_type = %node.instance_type.name,
            zone = %node.zone,
            capacity_type = node.capacity_type.as_str(),
            "created nodeclaim"
        );
        Ok(name)
    }
}

impl Drop for Assumed<'_> {
    fn drop(&mut self) {
        self.cx.creating.lock().remove(&self.name());
    }
}

/// Whether the same claim would be refused again, as by an admission policy. Its pods are then told so.
pub fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 403 | 422))
}

/// Stops counting the claims that were assumed, in this term or an earlier one, and never came. It needs a fresh view.
pub fn expire_assumed(cx: &Context, snapshot: &Snapshot) {
    let planned = snapshot.machines.iter().filter(|machine| machine.facts.stage == Stage::Planned);
    for claim in planned.filter_map(|machine| machine.facts.claim.as_ref()) {
        let is_under_way = cx.creating.lock().contains(&claim.name);
        if !is_under_way && has_passed(claim.created, ASSUMPTION_LIFE, snapshot.now) {
            let mut store = cx.cluster.store();
            if store.claim(&claim.name).is_none() {
                store.forget_assumed(&claim.name);
                cx.cluster.poke();
            }
        }
    }
}

/// Edits the latest status, derives Ready, and writes if anything differs. That the claim is gone is no error.
pub async fn update_status(
    cx: &Context,
    name: &str,
    mut edit: impl FnMut(&mut NodeClaimStatus),
) -> Result<(), ApiError> {
    let mut conflicts = 0;
    loop {
        let Some(claim) = latest(cx, name) else { return Ok(()) };
        let mut status = claim.status.clone().unwrap_or_default();
        edit(&mut status);
        derive_ready(&mut status.conditions, claim.metadata.generation, cluster::now());
        if claim.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let patch = json!({ "metadata": { "resourceVersion": claim.metadata.resource_version }, "status": status });
        match cx.cluster.patch_status(Kind::NodeClaim, "", name, &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => conflicts += 1,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => return Ok(()),
        }
        if cx.cluster.get(Kind::NodeClaim, "", name).await?.is_none() {
            return Ok(());
        }
    }
}

/// A claim's spec never changes, so its stages hold for every generation. Deleting it raises that.
fn derive_ready(conditions: &mut Vec<Condition>, generation: Option<i64>, now: Timestamp) {
    let stages = [LAUNCHED, REGISTERED, INITIALIZED];
    for stage in conditions.iter_mut().filter(|held| stages.contains(&held.type_.as_str())) {
        stage.observed_generation = generation;
    }
    condition::set_ready(conditions, &stages, generation, now);
}

/// Records the cause on the claim, deletes it, counts it as disrupted, and has its pods planned again.
pub async fn remove(cx: &Context, claim: &NodeClaim, removal: Removal) -> Result<(), ApiError> {
    let (name, uid) = (claim.name_any(), claim.uid().unwrap_or_default());
    // The first cause is the true one.
    if latest(cx, &name).is_none_or(|held| held.metadata.uid != claim.metadata.uid || lifecycle::is_deleting(&held)) {
        return Ok(());
    }
    let patch = json!({ "metadata": { "uid": uid, "annotations": { (keys::REMOVAL): json!(removal).to_string() } } });
    match cx.cluster.patch(Kind::NodeClaim, "", &name, &patch).await {
        Err(error) if error.is_not_found() => return Ok(()),
        written => written?,
    };
    cx.cluster.delete(Kind::NodeClaim, "", &name, &uid, None).await?;
    cx.metrics.claim_disrupted(removal.cause.as_str(), claim.labels());
    tracing::info!(reason = removal.cause.as_str(), detail = %removal.detail, "deleting nodeclaim");
    cx.wake_provisioner();
    Ok(())
}

fn latest(cx: &Context, name: &str) -> Option<Arc<NodeClaim>> {
    cx.cluster.store().claim(name).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_claim_is_as_ready_as_its_stages_say() {
        let (mut conditions, now) = (Vec::new(), Timestamp::UNIX_EPOCH);
        for stage in [LAUNCHED, REGISTERED] {
            condition::set(&mut conditions, stage, true, stage, "", Some(1), now);
        }
        derive_ready(&mut conditions, Some(2), now);
        assert_eq!(condition::find(&conditions, condition::READY).unwrap().message, "Initialized=Unknown");

        condition::set(&mut conditions, INITIALIZED, true, INITIALIZED, "", Some(1), now);
        derive_ready(&mut conditions, Some(2), now);
        assert!(condition::is_true(&conditions, condition::READY));
    }
}
