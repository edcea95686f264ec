//! The taint and the condition that show a move under way, and their removal when it is called off.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::json;
use tracing::Instrument;

use super::{CONCURRENCY, CONTROLLER};
use crate::{
    api::{ConditionStatus, NodeClaim, NodeClaimStatus, condition},
    cluster::{self, ApiError},
    controllers::{
        Context, claims,
        drain::nodes,
        lifecycle::{self, INITIALIZED},
        terminate::{recorded_removal, subjects},
    },
    convert::{Kind, NodeRecord},
    disruption::Move,
    explain,
    model::{Cause, DisruptionReason, Removal, Timestamp, has_passed, keys},
    state::Store,
};

const DISRUPTION_REASON: &str = "DisruptionReason";
/// The longest that a node keeps its taint for a replacement that was given up and will not go.
const LONGEST_FAREWELL: Duration = Duration::from_secs(300);

/// A claim that is not being deleted, and its node.
pub type Pair = (Arc<NodeClaim>, Option<Arc<NodeRecord>>);

pub fn pair(store: &Store, name: &str) -> Option<Pair> {
    let claim = store.claim(name).filter(|claim| !lifecycle::is_deleting(claim))?;
    Some((claim.clone(), lifecycle::provider_id(claim).and_then(|id| store.node_by_provider_id(id)).cloned()))
}

pub fn pairs(cx: &Context, names: &[String]) -> Vec<Pair> {
    let store = cx.cluster.store();
    names.iter().filter_map(|name| pair(&store, name)).collect()
}

/// Runs every write to its end, and returns the first error.
pub async fn all<F: Future<Output = Result<(), ApiError>>>(writes: Vec<F>) -> Result<(), ApiError> {
    let results: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
    results.into_iter().collect()
}

pub async fn put_on(cx: &Context, step: &Move) -> Result<(), ApiError> {
    let (pairs, message) = (pairs(cx, &step.claims()), explain::move_message(step));
    let writes: Vec<_> = pairs.iter().map(|pair| mark(cx, pair, step.reason, &message)).collect();
    all(writes).await
}

async fn mark(cx: &Context, (claim, node): &Pair, reason: DisruptionReason, message: &str) -> Result<(), ApiError> {
    if let Some(node) = node {
        nodes::set_taint(cx, node, true).await?;
    }
    let reason = reason.as_str();
    let edit = |status: &mut NodeClaimStatus| {
        let (holds, generation) = (ConditionStatus::True, claim.metadata.generation);
        condition::set(&mut status.conditions, DISRUPTION_REASON, holds, reason, message, generation, cluster::now());
    };
    claims::update_status(cx, &claim.name_any(), edit).await
}

/// The claims of moves that will not be finished.
#[derive(Debug, Default)]
pub struct Abandoned {
    pub marked: Vec<String>,
    pub replacements: Vec<String>,
}

impl Abandoned {
    /// What a failed write or an earlier process left behind. `moving` are the claims of the moves under way.
    pub fn find(store: &Store, moving: &BTreeSet<String>) -> Self {
        let idle = |name: &str| pair(store, name).filter(|_| !moving.contains(name));
        let is_marked = |(claim, node): &Pair| {
            lifecycle::has_reached(claim, DISRUPTION_REASON) || node.as_deref().is_some_and(nodes::is_tainted)
        };
        let mut found = Self::default();
        for held in store.claims().filter_map(|claim| idle(claim.metadata.name.as_deref()?)) {
            let (claim, node) = &held;
            if is_marked(&held) && node.as_ref().is_none_or(|node| node.deletion.is_none()) {
                found.marked.push(claim.name_any());
            }
            // Once one of the old machines has gone, the replacement holds its pods. And one that has long been in
            // service beside them, as after a term of Karpenter's, is a node like any other.
            let replaced = lifecycle::annotation(claim, keys::REPLACES);
            let replaced = replaced.and_then(|names| names.split(',').map(idle).collect::<Option<Vec<_>>>());
            if replaced.is_some_and(|old| old.iter().any(is_marked) || !lifecycle::has_reached(claim, INITIALIZED)) {
                found.replacements.push(claim.name_any());
            }
        }
        found
    }

    /// Replacements go first, since a machine counts against limits again once its taint is off. Returns false if
    /// a taint has to stay until they are gone.
    pub async fn undo(&self, cx: &Context, why: &str) -> Result<bool, ApiError> {
        let removal = Removal { cause: Cause::MoveCancelled, detail: why.to_owned() };
        let replacements = pairs(cx, &self.replacements);
        let removals: Vec<_> = replacements
            .iter()
            .map(|(claim, _)| claims::remove(cx, claim, removal.clone()).instrument(claims::span(CONTROLLER, claim)))
            .collect();
        all(removals).await?;

        let (mut free, now) = (self.marked.clone(), cluster::now());
        for claim in cx.cluster.store().claims().filter(|claim| self.is_awaited(claim, now)) {
            let replaced = lifecycle::annotation(claim, keys::REPLACES).unwrap_or_default();
            free.retain(|name| !replaced.split(',').any(|old| old == name));
        }
        let marked = pairs(cx, &free);
        let writes: Vec<_> =
            marked.iter().map(|pair| unmark(cx, pair, why).instrument(claims::span(CONTROLLER, &pair.0))).collect();
        all(writes).await?;
        Ok(free.len() == self.marked.len())
    }

    fn is_awaited(&self, claim: &NodeClaim, now: Timestamp) -> bool {
        match &claim.metadata.deletion_timestamp {
            Some(deleted) => !has_passed(deleted.0, LONGEST_FAREWELL, now),
            None => claim.metadata.name.as_ref().is_some_and(|name| self.replacements.contains(name)),
        }
    }
}

async fn unmark(cx: &Context, (claim, node): &Pair, why: &str) -> Result<(), ApiError> {
    let name = claim.name_any();
    // A cause that was recorded for a deletion that never happened would be taken for that of the next one.
    let recorded = recorded_removal(claim);
    if recorded.is_some_and(|removal| matches!(removal.cause, Cause::Empty | Cause::Drifted | Cause::Underutilized)) {
        let metadata =
            json!({ "resourceVersion": claim.metadata.resource_version, "annotations": { (keys::REMOVAL): null } });
        cx.cluster.patch(Kind::NodeClaim, "", &name, &json!({ "metadata": metadata })).await?;
    }
    if let Some(node) = node {
        nodes::set_taint(cx, node, false).await?;
    }
    let edit = |status: &mut NodeClaimStatus| {
        condition::remove(&mut status.conditions, DISRUPTION_REASON);
    };
    claims::update_status(cx, &name, edit).await?;
    for about in subjects(Some(claim), node.as_deref()) {
        cx.cluster.event(about, false, "DisruptionBlocked", format!("The move was called off: {why}"));
    }
    tracing::info!(detail = why, "keeping node");
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::controllers::register::tests::claim;

    #[test]
    fn a_replacement_that_was_given_up_is_awaited_but_not_for_ever() {
        let (mut claim, at) = (claim(json!([])), |second| Timestamp::from_second(second).unwrap());
        assert!(!Abandoned::default().is_awaited(&claim, at(0)));
        assert!(Abandoned { marked: Vec::new(), replacements: vec![claim.name_any()] }.is_awaited(&claim, at(0)));
        claim.metadata.deletion_timestamp = Some(Time(at(0)));
        assert_eq!([299, 300].map(|second| Abandoned::default().is_awaited(&claim, at(second))), [true, false]);
    }
}
