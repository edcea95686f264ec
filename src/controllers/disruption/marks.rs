//! What a move does to claims and nodes. Each write can be repeated, and passes over a claim that is being deleted.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::json;
use tracing::Instrument;

use super::CONTROLLER;
use crate::{
    api::{NodeClaim, NodeClaimStatus, condition},
    cluster::ApiError,
    controllers::{
        claims::{
            drain::nodes,
            node_edits,
            writes::{self, subjects},
        },
        runtime::Env,
    },
    convert::{
        Kind, NodeRecord,
        lifecycle::{self, DISRUPTION_REASON, DRIFTED},
    },
    disruption::TaintChange,
    model::{Cause, DisruptionReason, Effect, MoveRecord, Removal, Renewal, Taint, keys},
};

const CONCURRENCY: usize = 20;

type Node = Option<Arc<NodeRecord>>;

/// Runs the write for every claim to its end, and returns the first error.
async fn for_all<F>(env: &Env, names: &[String], write: impl Fn(Arc<NodeClaim>, Node) -> F) -> Result<(), ApiError>
where
    F: Future<Output = Result<(), ApiError>>,
{
    let mut all = Vec::new();
    for name in names {
        let claim = env.store().claim(name).filter(|claim| !lifecycle::is_deleting(claim)).cloned();
        let Some(claim) = claim else { continue };
        let (span, node) = (writes::span(CONTROLLER, &claim), env.store().node_of(&claim).cloned());
        all.push(write(claim, node).instrument(span));
    }
    stream::iter(all).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
}

/// The taint and the condition that show a move under way.
pub async fn mark(env: &Env, record: &MoveRecord, names: &[String]) -> Result<(), ApiError> {
    let mark = |claim: Arc<NodeClaim>, node: Node| async move {
        if let Some(node) = node {
            nodes::set_taint(env, &node, true).await?;
        }
        let (reason, generation) = (record.reason.as_str(), claim.metadata.generation);
        let edit = |status: &mut NodeClaimStatus| {
            condition::set(
                &mut status.conditions,
                DISRUPTION_REASON,
                true,
                reason,
                &record.detail,
                generation,
                env.now(),
            );
        };
        writes::update_status(env, &claim.name_any(), edit).await
    };
    for_all(env, names, mark).await
}

pub async fn unmark(env: &Env, record: &MoveRecord, names: &[String]) -> Result<(), ApiError> {
    let unmark = |claim: Arc<NodeClaim>, node: Node| async move {
        let name = claim.name_any();
        // A cause that was recorded for a deletion that never happened would be taken for that of the next one.
        if lifecycle::removal(&claim).is_some_and(|removal| removal.cause.is_voluntary()) {
            let metadata =
                json!({ "resourceVersion": claim.metadata.resource_version, "annotations": { (keys::REMOVAL): null } });
            env.cluster.patch(Kind::NodeClaim, "", &name, &json!({ "metadata": metadata })).await?;
        }
        if let Some(node) = &node {
            nodes::set_taint(env, node, false).await?;
        }
        let edit = |status: &mut NodeClaimStatus| {
            condition::remove(&mut status.conditions, DISRUPTION_REASON);
        };
        writes::update_status(env, &name, edit).await?;
        for about in subjects(Some(&claim), node.as_deref()) {
            env.cluster.event(about, false, "DisruptionBlocked", format!("The move was called off: {}", record.detail));
        }
        tracing::info!(detail = record.detail, "keeping node");
        Ok(())
    };
    for_all(env, names, unmark).await
}

/// Deletes the machines that a move is there to remove.
pub async fn remove(env: &Env, record: &MoveRecord, names: &[String]) -> Result<(), ApiError> {
    let remove = |claim: Arc<NodeClaim>, _| async move {
        let drift = condition::find(lifecycle::conditions(&claim), DRIFTED).filter(|_| {
            record.reason == DisruptionReason::Drifted && record.renewal.is_none_or(|why| why == Renewal::Drifted)
        });
        let detail = drift.map_or(&record.detail, |drift| &drift.message).clone();
        writes::remove(env, &claim, Removal { cause: record.cause(), detail }).await
    };
    for_all(env, names, remove).await
}

/// Deletes the replacements of a move that was called off.
pub async fn cancel(env: &Env, record: &MoveRecord, names: &[String]) -> Result<(), ApiError> {
    let cancel = |claim: Arc<NodeClaim>, _| async move {
        writes::remove(env, &claim, Removal { cause: Cause::MoveCancelled, detail: record.detail.clone() }).await
    };
    for_all(env, names, cancel).await
}

/// Lets replacements take pods. The node comes first, since the claim's annotation is what holds those pods back.
pub async fn open(env: &Env, names: &[String]) -> Result<(), ApiError> {
    let open = |claim: Arc<NodeClaim>, node: Node| async move {
        if let Some(node) = node {
            node_edits::uncordon(env, &node).await?;
        }
        let patch = json!({ "metadata": { "uid": claim.metadata.uid, "annotations": { (keys::AWAITED_PODS): null } } });
        env.cluster.patch(Kind::NodeClaim, "", &claim.name_any(), &patch).await.map(drop)
    };
    for_all(env, names, open).await
}

/// Runs every change to its end, and returns the first error.
pub async fn change_taints(env: &Env, changes: Vec<TaintChange>) -> Result<(), ApiError> {
    let change = |TaintChange { node, goes_next, finishes_jobs }: TaintChange| async move {
        let Some(node) = env.store().node(&node).cloned() else { return Ok(()) };
        let own = [
            (Taint::new(keys::GOES_NEXT_TAINT, Effect::PreferNoSchedule), goes_next),
            (Taint::new(keys::FINISHING_JOBS_TAINT, Effect::NoSchedule), finishes_jobs),
        ];
        nodes::set_taints(env, &node, &own).await?;
        if finishes_jobs && !node.has_taint(keys::FINISHING_JOBS_TAINT) {
            tracing::info!(
                controller = CONTROLLER,
                node = node.name,
                "the node takes no new pods until its Jobs finish"
            );
        }
        Ok(())
    };
    stream::iter(changes).map(change).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
}
