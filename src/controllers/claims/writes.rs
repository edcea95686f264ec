//! The writes to NodeClaims that several controllers make.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use serde_json::json;
use tracing::Span;

use super::outages;
use crate::{
    api::{Condition, NodeClaim, NodeClaimStatus, condition},
    cloud::Refusal,
    cluster::{ApiError, Subject},
    controllers::runtime::Env,
    convert::{
        Kind, NodeRecord,
        lifecycle::{self, INITIALIZED, LAUNCHED, REGISTERED},
    },
    model::{Cause, OutageKind, OutageScope, Removal, Timestamp, keys},
    scheduling::NewNode,
};

/// Longer than a request without an answer can still take effect.
pub const ASSUMPTION_LIFE: Duration = Duration::from_secs(30);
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
    env: &'a Env,
    node: &'a NewNode,
    claim: NodeClaim,
    /// The controller that wants it, and why.
    origin: (&'static str, &'static str),
}

impl<'a> Assumed<'a> {
    /// Hold [`Cluster::spending`](crate::cluster::Cluster::spending) until this returns.
    pub fn new(env: &'a Env, claim: NodeClaim, node: &'a NewNode) -> Self {
        let mut store = env.store();
        store.set_creating(&claim.name_any(), true);
        store.assume_claim(claim.clone(), env.now());
        let begun = || store.moves().into_iter().find(|record| record.replacements.contains(&claim.name_any()));
        let origin = match lifecycle::replaced(&claim).next() {
            None => ("provisioner", "provisioned"),
            Some(_) => ("disruption", begun().map_or(Cause::Underutilized, |record| record.cause()).as_str()),
        };
        Self { env, node, claim, origin }
    }

    pub fn name(&self) -> String {
        self.claim.name_any()
    }

    /// If it is unknown whether the claim was created, it goes on counting for [`ASSUMPTION_LIFE`].
    pub async fn create(self) -> Result<String, ApiError> {
        let (env, node, name, (controller, reason)) = (self.env, self.node, self.name(), self.origin);
        let object = json!(self.claim);
        if let Err(error) = env.cluster.create(Kind::NodeClaim, &object).await {
            if is_refusal(&error) {
                let (code, detail) = ("NodeClaimRefused".to_owned(), error.to_string());
                let refusal = Refusal { kind: OutageKind::LaunchFailed, scope: OutageScope::default(), code, detail };
                outages::record(env, &node.pool, &[refusal]);
            }
            if matches!(error, ApiError::NotLeader) || matches!(error.code(), Some(400..500)) {
                env.store().forget_assumed(&name);
            }
            return Err(error);
        }
        env.metrics.claim_created(reason, &node.pool, node.min_values_relaxed);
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
        self.env.store().set_creating(&self.name(), false);
    }
}

/// Whether the same claim would be refused again, as by an admission policy. Its pods are then told so.
pub fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 403 | 422))
}

/// Edits the latest status, derives Ready, and writes if anything differs. That the claim is gone is no error.
pub async fn update_status(env: &Env, name: &str, mut edit: impl FnMut(&mut NodeClaimStatus)) -> Result<(), ApiError> {
    let mut conflicts = 0;
    loop {
        let Some(claim) = latest(env, name) else { return Ok(()) };
        let mut status = claim.status.clone().unwrap_or_default();
        edit(&mut status);
        derive_ready(&mut status.conditions, claim.metadata.generation, env.now());
        if claim.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let patch = json!({ "metadata": { "resourceVersion": claim.metadata.resource_version }, "status": status });
        match env.cluster.patch_status(Kind::NodeClaim, "", name, &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => conflicts += 1,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => return Ok(()),
        }
        if env.cluster.get(Kind::NodeClaim, "", name).await?.is_none() {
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

/// Records the cause on the claim, deletes it, and counts it as disrupted.
pub async fn remove(env: &Env, claim: &NodeClaim, removal: Removal) -> Result<(), ApiError> {
    let (name, uid) = (claim.name_any(), claim.uid().unwrap_or_default());
    // The first cause is the true one.
    if latest(env, &name).is_none_or(|held| held.metadata.uid != claim.metadata.uid || lifecycle::is_deleting(&held)) {
        return Ok(());
    }
    match record_removal(env, claim, &removal).await {
        Err(error) if error.is_not_found() => return Ok(()),
        written => written?,
    };
    env.cluster.delete(Kind::NodeClaim, "", &name, &uid, None).await?;
    env.metrics.claim_disrupted(removal.cause.as_str(), claim.labels());
    tracing::info!(reason = removal.cause.as_str(), detail = %removal.detail, "deleting nodeclaim");

    Ok(())
}

pub async fn record_removal(env: &Env, claim: &NodeClaim, removal: &Removal) -> Result<(), ApiError> {
    let patch = json!({ "metadata": { "uid": claim.metadata.uid, "annotations": { (keys::REMOVAL): json!(removal).to_string() } } });
    env.cluster.patch(Kind::NodeClaim, "", &claim.name_any(), &patch).await.map(drop)
}

/// The objects that an event about a machine goes to.
pub fn subjects(claim: Option<&NodeClaim>, node: Option<&NodeRecord>) -> Vec<Subject> {
    claim
        .map(|claim| Subject::of(Kind::NodeClaim, &claim.metadata))
        .into_iter()
        .chain(node.map(Subject::node))
        .collect()
}

fn latest(env: &Env, name: &str) -> Option<Arc<NodeClaim>> {
    env.store().claim(name).cloned()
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
