//! What moves and terminations do to a Node.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    cluster::ApiError,
    controllers::{claims::node_edits, runtime::Env},
    convert::{Kind, NodeRecord},
    model::{Effect, Taint, keys},
};

/// How long kube-scheduler may go on binding pods to a node after its taint.
pub const TAINT_DELAY: Duration = Duration::from_secs(1);
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub fn is_tainted(node: &NodeRecord) -> bool {
    node.has_taint(keys::DISRUPTED_TAINT)
}

/// Puts the disrupted taint on or takes it off. It stays on a node that is being deleted.
pub async fn set_taint(env: &Env, node: &NodeRecord, wanted: bool) -> Result<(), ApiError> {
    if is_tainted(node) == wanted {
        return Ok(());
    }
    node_edits::edit(env, node, None, |live| {
        let mut taints = without(&live["spec"]["taints"], |taint| taint["key"] == keys::DISRUPTED_TAINT);
        if wanted || live["metadata"]["deletionTimestamp"].is_string() {
            taints.push(json!(Taint::new(keys::DISRUPTED_TAINT, Effect::NoSchedule)));
        }
        json!({ "spec": { "taints": taints } })
    })
    .await
}

/// Puts each taint on or takes it off.
pub async fn set_taints(env: &Env, node: &NodeRecord, own: &[(Taint, bool)]) -> Result<(), ApiError> {
    node_edits::edit(env, node, None, |live| {
        let mut taints =
            without(&live["spec"]["taints"], |held| own.iter().any(|(taint, _)| held["key"] == *taint.key));
        taints.extend(own.iter().filter(|(_, is_wanted)| *is_wanted).map(|(taint, _)| json!(taint)));
        json!({ "spec": { "taints": taints } })
    })
    .await
}

/// Keeps new pods and load balancers' traffic away from a node that is sure to go.
pub async fn close(env: &Env, node: &NodeRecord) -> Result<(), ApiError> {
    set_taint(env, node, true).await?;
    if node.labels.contains_key(NO_LOAD_BALANCERS) {
        return Ok(());
    }
    node_edits::edit(env, node, None, |_| json!({ "metadata": { "labels": { (NO_LOAD_BALANCERS): "karpenter" } } }))
        .await
}

/// Deletes the node and drops our finalizer.
pub async fn release(env: &Env, node: &NodeRecord) -> Result<(), ApiError> {
    if node.deletion.is_none() {
        env.cluster.delete(Kind::Node, "", &node.name, &node.uid, None).await?;
    }
    node_edits::edit(env, node, None, |live| {
        let finalizers = without(&live["metadata"]["finalizers"], |name| *name == keys::TERMINATION_FINALIZER);
        json!({ "metadata": { "finalizers": finalizers } })
    })
    .await
}

fn without(list: &Value, is_unwanted: impl Fn(&Value) -> bool) -> Vec<Value> {
    list.as_array().into_iter().flatten().filter(|item| !is_unwanted(item)).cloned().collect()
}
