//! What moves and terminations do to a Node.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{
    cluster::ApiError,
    controllers::{Context, register::node_edits},
    convert::{Kind, NodeRecord},
    model::{Effect, Taint, keys},
};

const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const MOST_ATTEMPTS: usize = 5;

pub fn is_tainted(node: &NodeRecord) -> bool {
    node.taints.iter().any(|taint| taint.key == keys::DISRUPTED_TAINT)
}

/// Puts the disrupted taint on or takes it off. It stays on a node that is being deleted.
pub async fn set_taint(cx: &Context, node: &NodeRecord, wanted: bool) -> Result<(), ApiError> {
    if is_tainted(node) == wanted {
        return Ok(());
    }
    rewrite(cx, node, |live| {
        let mut taints = without(&live["spec"]["taints"], |taint| taint["key"] == keys::DISRUPTED_TAINT);
        if wanted || live["metadata"]["deletionTimestamp"].is_string() {
            taints.push(json!(Taint::new(keys::DISRUPTED_TAINT, Effect::NoSchedule)));
        }
        json!({ "metadata": {}, "spec": { "taints": taints } })
    })
    .await
}

/// Keeps new pods and load balancers' traffic away from a node that is sure to go.
pub async fn close(cx: &Context, node: &NodeRecord) -> Result<(), ApiError> {
    set_taint(cx, node, true).await?;
    if node.labels.contains_key(NO_LOAD_BALANCERS) {
        return Ok(());
    }
    rewrite(cx, node, |_| json!({ "metadata": { "labels": { (NO_LOAD_BALANCERS): "karpenter" } } })).await
}

/// Deletes the node and drops our finalizer.
pub async fn release(cx: &Context, node: &NodeRecord) -> Result<(), ApiError> {
    if node.deletion.is_none() {
        cx.cluster.delete(Kind::Node, "", &node.name, &node.uid, None).await?;
    }
    rewrite(cx, node, |live| {
        let finalizers = without(&live["metadata"]["finalizers"], |name| *name == keys::TERMINATION_FINALIZER);
        json!({ "metadata": { "finalizers": finalizers } })
    })
    .await
}

/// Whether the store has every unfinished pod of the node. One may be bound just before the taint, and not be seen yet.
pub async fn knows_every_pod(cx: &Context, node: &str) -> Result<bool, ApiError> {
    let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let live = cx.cluster.list(Kind::Pod, Some(&selector)).await?;
    let known = cx.cluster.store().pods_on(node);
    let uids: HashSet<_> = known.iter().map(|pod| pod.uid.as_str()).collect();
    Ok(live.iter().all(|pod| pod["metadata"]["uid"].as_str().is_some_and(|uid| uids.contains(uid))))
}

fn without(list: &Value, is_unwanted: impl Fn(&Value) -> bool) -> Vec<Value> {
    list.as_array().into_iter().flatten().filter(|item| !is_unwanted(item)).cloned().collect()
}

/// Applies a patch that is made from a live copy, to that copy only. That the node is gone is no error.
async fn rewrite(cx: &Context, node: &NodeRecord, patch_for: impl Fn(&Value) -> Value) -> Result<(), ApiError> {
    let mut attempts = 1;
    while let Some(live) = node_edits::read(cx, node).await? {
        let mut patch = patch_for(&live);
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        match cx.cluster.patch(Kind::Node, "", &node.name, &patch).await {
            Err(error) if error.is_conflict() && attempts < MOST_ATTEMPTS => attempts += 1,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => break,
        }
    }
    Ok(())
}
