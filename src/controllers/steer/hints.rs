//! The nominations that steering puts on pods, and takes back when their node goes or they have not worked.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::CONTROLLER;
use crate::{
    api::NodeClaim,
    cluster,
    controllers::{
        Context,
        lifecycle::{self, INITIALIZED},
    },
    model::{Pod, Timestamp, has_passed, keys},
    state::{BINDING_TIME, Store},
};

const CONCURRENT_WRITES: usize = 64;
/// From the node's initialisation. After [`BINDING_TIME`] a hint would pass for preemption's, and hide its pod.
const HINT_LIFE: Duration = Duration::from_secs(30);

/// How often one hint is written. The scheduler clears it whenever it tries the pod before its node is open.
const MOST_WRITES: u32 = 10;

struct Hint {
    pod: Arc<Pod>,
    node: String,
    writes: u32,
}

/// The nominations that are ours and may still stand.
pub struct Hints(Vec<Hint>);

impl Hints {
    /// Finds those that an earlier process gave: they name a node that is still expecting its planned pods.
    pub fn inherit(store: &Store) -> Self {
        let is_steered = |node: &str| {
            let claim = store.node(node).and_then(|node| store.claim_by_provider_id(node.provider_id.as_deref()?));
            claim.is_some_and(|claim| {
                lifecycle::annotation(claim, keys::PLANNED_PODS).is_some()
                    && !has_served_for(claim, BINDING_TIME, cluster::now())
            })
        };
        let waiting = store.pods().filter(|pod| pod.node_name.is_none());
        let nominated =
            waiting.filter_map(|pod| Some(Hint { node: pod.nominated_node.clone()?, pod: pod.clone(), writes: 1 }));
        Self(nominated.filter(|hint| is_steered(&hint.node)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A pod that has a hint keeps it.
    pub fn add(&mut self, wanted: Vec<(Arc<Pod>, String)>) {
        let hinted: HashSet<_> = self.0.iter().map(|hint| hint.pod.uid.clone()).collect();
        let new = wanted.into_iter().filter(|(pod, _)| !hinted.contains(&pod.uid));
        self.0.extend(new.map(|(pod, node)| Hint { pod, node, writes: 0 }));
    }

    /// Writes the hints that their pods lack, and says whether there were any.
    pub async fn write_missing(&mut self, cx: &Context) -> bool {
        let writes: Vec<_> = {
            let store = cx.cluster.store();
            let missing =
                self.0.iter_mut().filter(|hint| hint.writes < MOST_WRITES && waits_with(&store, &hint.pod, None));
            let write = |hint: &mut Hint| {
                hint.writes += 1;
                renominate(cx, hint.pod.clone(), None, Some(hint.node.clone()))
            };
            missing.map(write).collect()
        };
        stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).count().await > 0
    }

    /// Forgets the hints that no longer matter, and clears those whose node is going or has had time to take its pods.
    pub async fn withdraw_stale(&mut self, cx: &Context) {
        let stale: Vec<Hint> = {
            let store = cx.cluster.store();
            self.0.retain(|Hint { pod, node, writes }| {
                waits_with(&store, pod, Some(node.as_str())) || (*writes < MOST_WRITES && waits_with(&store, pod, None))
            });
            self.0.extract_if(.., |hint| is_stale(&store, &hint.node)).collect()
        };
        let writes: Vec<_> = stale.into_iter().map(|hint| renominate(cx, hint.pod, Some(hint.node), None)).collect();
        stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).count().await;
    }
}

/// Whether the pod is still unbound, with exactly this nomination.
fn waits_with(store: &Store, pod: &Pod, nomination: Option<&str>) -> bool {
    store.pod(&pod.shape.namespace, &pod.name).is_some_and(|latest| {
        latest.uid == pod.uid && latest.node_name.is_none() && latest.nominated_node.as_deref() == nomination
    })
}

fn has_served_for(claim: &NodeClaim, span: Duration, now: Timestamp) -> bool {
    lifecycle::reached_at(claim, INITIALIZED).is_some_and(|since| has_passed(since, span, now))
}

fn is_stale(store: &Store, node: &str) -> bool {
    store.node(node).is_none_or(|node| {
        let claim = node.provider_id.as_deref().and_then(|id| store.claim_by_provider_id(id));
        node.deletion.is_some()
            || claim
                .is_some_and(|claim| lifecycle::is_deleting(claim) || has_served_for(claim, HINT_LIFE, cluster::now()))
    })
}

/// Changes a nomination unless somebody else has. A failure only costs the hint.
async fn renominate(cx: &Context, pod: Arc<Pod>, from: Option<String>, to: Option<String>) {
    let is_unchanged = waits_with(&cx.cluster.store(), &pod, from.as_deref());
    if !is_unchanged {
        return;
    }
    if let Err(error) = cx.cluster.renominate(&pod, from.as_deref(), to.as_deref()).await {
        tracing::debug!(controller = CONTROLLER, %pod, %error, "could not change the pod's nomination");
    }
}
