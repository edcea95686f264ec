//! Checks the store against a live list of a node's pods. One may be bound or annotated as do-not-disrupt just before
//! the taint, and not be seen yet.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    cluster::ApiError,
    controllers::runtime::Env,
    convert::{self, Kind},
    model::{Pause, Pod, Timestamp},
    units::backoff::Backoff,
};

/// A store falls behind when the API server is overloaded, which more lists would make worse.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

#[derive(Debug, Default)]
pub struct RollCall {
    pause: Option<Pause>,
}

impl RollCall {
    /// Whether a list that is made now shows that the store has every unfinished pod of the node.
    pub async fn is_complete(&mut self, env: &Env, node: &str) -> Result<bool, ApiError> {
        if !self.is_due(env.now()) {
            return Ok(false);
        }
        let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let live = env.cluster.list(Kind::Pod, Some(&selector)).await?;
        let known = env.store().pods_on(node);
        Ok(self.compare(&live, &known, env.now()))
    }

    fn is_due(&self, now: Timestamp) -> bool {
        self.pause.as_ref().is_none_or(|pause| pause.until <= now)
    }

    fn compare(&mut self, live: &[Value], known: &[Arc<Pod>], now: Timestamp) -> bool {
        let is_complete = live.iter().all(|pod| is_known(pod, known));
        self.pause = (!is_complete).then(|| Pause::after(self.pause.as_ref(), RETRIES, "", now));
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
            if roll_call.is_due(now) {
                assert!(!roll_call.compare(&live, &[], now));
                listed_at.push(second);
            }
        }
        assert_eq!(listed_at, [0, 1, 2, 4, 8, 16]);
    }
}
