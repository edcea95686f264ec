//! The changes that registration and moves make to a Node.
//!
//! A merge patch replaces lists whole, so each is built from a live copy and carries that copy's resourceVersion.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::{
    api::NodeClaim,
    cluster::ApiError,
    controllers::runtime::Env,
    convert::{Kind, NodeRecord, lifecycle},
    model::{Labels, keys},
};

/// A starting node is written to by its kubelet and by several controllers.
const CONFLICT_RETRIES: usize = 5;

pub async fn read(env: &Env, node: &NodeRecord) -> Result<Option<Value>, ApiError> {
    let live = env.cluster.get(Kind::Node, "", &node.name).await?;
    // Names recur when an address is reused.
    Ok(live.filter(|live| live["metadata"]["uid"] == node.uid.as_str()))
}

/// Ties the node to its claim, and lifts the unregistered taint unless told to `keep_taint`.
pub async fn adopt(env: &Env, claim: &NodeClaim, node: &NodeRecord, keep_taint: bool) -> Result<(), ApiError> {
    edit(env, node, None, |live| adoption(claim, live, keep_taint)).await
}

/// `live` is a copy that was read ahead, which saves a round trip.
pub async fn lift_taint(env: &Env, node: &NodeRecord, live: Option<Value>) -> Result<(), ApiError> {
    edit(env, node, live, lifting).await
}

/// Ends a move's hold. The taint would go by itself, but only after the first pods have been turned away.
pub async fn uncordon(env: &Env, node: &NodeRecord) -> Result<(), ApiError> {
    let opening = |live: &Value| {
        let mut taints = items(&live["spec"]["taints"]);
        taints.retain(|taint| taint["key"] != keys::CORDONED_TAINT);
        json!({ "spec": { "unschedulable": null, "taints": taints } })
    };
    edit(env, node, None, opening).await
}

/// Sets a label to `true`.
pub async fn set_flag(env: &Env, node: &NodeRecord, label: &str) -> Result<(), ApiError> {
    if node.labels.get(label).is_none_or(|value| value != "true") {
        let patch = json!({ "metadata": { "uid": node.uid, "labels": { (label): "true" } } });
        env.cluster.patch(Kind::Node, "", &node.name, &patch).await?;
    }
    Ok(())
}

/// Applies a patch that is made from a live copy, to that copy only. That the node is gone is no error.
pub async fn edit(
    env: &Env,
    node: &NodeRecord,
    mut read_ahead: Option<Value>,
    patch_for: impl Fn(&Value) -> Value,
) -> Result<(), ApiError> {
    let mut conflicts = 0;
    loop {
        let live = match read_ahead.take() {
            Some(live) => Some(live),
            None => read(env, node).await?,
        };
        let Some(live) = live else { return Ok(()) };
        let mut patch = patch_for(&live);
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        match env.cluster.patch(Kind::Node, "", &node.name, &patch).await {
            Err(error) if error.is_conflict() && conflicts < CONFLICT_RETRIES => conflicts += 1,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => return Ok(()),
        }
    }
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn is_unregistered(taint: &Value) -> bool {
    taint["key"] == keys::UNREGISTERED_TAINT
}

fn lifting(live: &Value) -> Value {
    let mut taints = items(&live["spec"]["taints"]);
    taints.retain(|taint| !is_unregistered(taint));
    json!({
        "metadata": { "labels": { (keys::REGISTERED): "true" } },
        "spec": { "taints": taints },
    })
}

fn adoption(claim: &NodeClaim, live: &Value, keep_taint: bool) -> Value {
    let metadata = &live["metadata"];

    let mut taints = items(&live["spec"]["taints"]);
    if metadata["labels"][keys::DO_NOT_SYNC_TAINTS] != "true" {
        for wanted in claim.spec.taints.iter().chain(&claim.spec.startup_taints) {
            if !taints.iter().any(|held| held["key"] == wanted.key.as_str() && held["effect"] == wanted.effect.as_str())
            {
                taints.push(json!(wanted));
            }
        }
    }
    // A steered pod binds within moments of the lift. If the taint were still NoExecute, the eviction controller could
    // see the pod before the lift, and delete it.
    let is_held = keep_taint && taints.iter().any(is_unregistered);
    taints.retain(|taint| !is_unregistered(taint));
    taints.extend(is_held.then(|| json!({ "key": keys::UNREGISTERED_TAINT, "effect": "NoSchedule" })));

    let mut labels = claim.labels().clone();
    if !is_held {
        labels.insert(keys::REGISTERED.to_owned(), "true".to_owned());
    }
    // headroom's own notes on a claim would only go stale on the node.
    let mut annotations: Labels = claim.annotations().clone();
    annotations.retain(|key, _| !key.starts_with("headroom.sh/"));

    let mut finalizers = items(&metadata["finalizers"]);
    if !finalizers.iter().any(|name| name.as_str() == Some(keys::TERMINATION_FINALIZER)) {
        finalizers.push(json!(keys::TERMINATION_FINALIZER));
    }
    let mut owners = items(&metadata["ownerReferences"]);
    if !owners.iter().any(|owner| owner["uid"].as_str() == claim.metadata.uid.as_deref()) {
        owners.push(json!({
            "apiVersion": NodeClaim::api_version(&()),
            "kind": NodeClaim::kind(&()),
            "name": claim.metadata.name,
            "uid": claim.metadata.uid,
            "blockOwnerDeletion": true,
        }));
    }

    let mut spec = json!({ "taints": taints });
    // A cordon keeps off all but DaemonSets, which the node needs in order to start.
    if lifecycle::is_held(claim) {
        spec["unschedulable"] = json!(true);
    }
    json!({ "metadata": { "labels": labels, "annotations": annotations,
            "finalizers": finalizers,
            "ownerReferences": owners, }, "spec": spec,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::fixtures::claim;

    fn foreign_taint() -> Value {
        json!({ "key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" })
    }

    fn live(labels: Value) -> Value {
        json!({
            "metadata": {
                "labels": labels,
                "ownerReferences": [{ "uid": "other", "controller": true }],
            },
            "spec": { "taints": [foreign_taint(), { "key": keys::UNREGISTERED_TAINT, "effect": "NoExecute" }] },
        })
    }

    #[test]
    fn adoption_keeps_what_others_put_on_the_node() {
        let patch = adoption(&claim(json!([])), &live(json!({})), false);
        assert_eq!(patch["spec"]["taints"], json!([foreign_taint(), { "key": "cni", "effect": "NoSchedule" }]));
        let metadata = &patch["metadata"];
        assert_eq!(metadata["ownerReferences"][0], json!({ "uid": "other", "controller": true }));
        assert_eq!(metadata["ownerReferences"][1]["uid"], "claim-uid");
        assert_eq!(metadata["labels"][keys::REGISTERED], "true");
    }

    #[test]
    fn a_held_node_is_labelled_registered_when_its_taint_is_lifted() {
        let live = live(json!({ (keys::DO_NOT_SYNC_TAINTS): "true" }));
        let held = adoption(&claim(json!([])), &live, true);
        let evicts_nobody = json!({ "key": keys::UNREGISTERED_TAINT, "effect": "NoSchedule" });
        assert_eq!(held["spec"]["taints"], json!([foreign_taint(), evicts_nobody]));
        assert!(held["metadata"]["labels"][keys::REGISTERED].is_null());

        let lifted = lifting(&live);
        assert_eq!(lifted["spec"]["taints"], json!([foreign_taint()]));
        assert_eq!(lifted["metadata"]["labels"][keys::REGISTERED], "true");
    }
}
