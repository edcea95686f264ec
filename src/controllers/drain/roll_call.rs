//! Checks the store against a live list of a node's pods. One may be bound or annotated as do-not-disrupt just before
//! the taint, and not be seen yet.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    cluster::{self, ApiError},
    controllers::Context,
    convert::{self, Kind},
    disruption::Backoff,
    model::{Pod, Timestamp},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct RollCall {
    /// By node. A store falls behind when the API server is overloaded, which more lists would make worse.
    pauses: Backoff,
}

impl Default for RollCall {
    fn default() -> Self {
        Self { pauses: Backoff::new(FIRST_PAUSE) }
    }
}

impl RollCall {
    /// Whether a list that is made now shows that the store has every unfinished pod of the node.
    pub async fn is_complete(&mut self, cx: &Context, node: &str) -> Result<bool, ApiError> {
        if !self.is_due(node, cluster::now()) {
            return Ok(false);
        }
        let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let live = cx.cluster.list(Kind::Pod, Some(&selector)).await?;
        let known = cx.cluster.store().pods_on(node);
        Ok(self.compare(node, &live, &known, cluster::now()))
    }

    fn is_due(&self, node: &str, now: Timestamp) -> bool {
        !self.pauses.resting(now).contains(node)
    }

    fn compare(&mut self, node: &str, live: &[Value], known: &[Arc<Pod>], now: Timestamp) -> bool {
        let is_complete = live.iter().all(|pod| is_known(pod, known));
        if !is_complete {
            self.pauses.strike(node, now);
        }
        is_complete
    }
}

fn is_known(live: &Value, known: &[Arc<Pod>]) -> bool {
    convert::pod(live)
        .is_ok_and(|live| known.iter().any(|pod| pod.uid == live.uid && pod.protection == live.protection))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::keys;

    fn pod(uid: &str, annotations: Value) -> Value {
        json!({ "metadata": { "name": "a", "uid": uid, "annotations": annotations }, "spec": { "containers": [] } })
    }

    #[test]
    fn a_pod_is_known_only_with_its_present_protection() {
        let known = [Arc::new(convert::pod(&pod("1", json!({}))).unwrap())];
        assert!(is_known(&pod("1", json!({})), &known));
        assert!(!is_known(&pod("2", json!({})), &known));
        assert!(!is_known(&pod("1", json!({ (keys::DO_NOT_DISRUPT): "true" })), &known));
    }

    #[test]
    fn a_node_whose_pods_the_store_lacks_is_listed_less_and_less_often() {
        let (mut roll_call, live) = (RollCall::default(), [pod("1", json!({}))]);
        let mut listed_at = Vec::new();
        for second in 0..20 {
            let now = Timestamp::from_second(second).unwrap();
            if roll_call.is_due("behind", now) {
                assert!(!roll_call.compare("behind", &live, &[], now));
                listed_at.push(second);
            }
            assert!(roll_call.is_due("empty", now) && roll_call.compare("empty", &[], &[], now));
        }
        assert_eq!(listed_at, [0, 1, 2, 4, 8, 16]);
    }
}
