//! Keeps pods' nominations in line with the last plan: writes those that are missing, and takes back those that are not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::CONTROLLER;
use crate::{
    controllers::runtime::Env,
    convert::lifecycle,
    model::{Pod, keys},
    state::Store,
};

const CONCURRENT_WRITES: usize = 64;
/// How often one pod is nominated. The scheduler clears the hint whenever it tries the pod before its node is open.
const MOST_WRITES: u32 = 60;

/// What is remembered of one unbound pod.
#[derive(Default)]
struct Hint {
    writes: u32,
    /// The node that this term last tried to nominate.
    written: Option<String>,
    /// The pod's nomination, and the store's revision when it was first seen.
    seen: Option<(String, u64)>,
}

/// By pod uid.
#[derive(Default)]
pub struct Hints(BTreeMap<String, Hint>);

/// How a round of writes went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    Idle,
    Written,
    Failed,
}

impl Hints {
    /// `releasing` names the claims whose nodes are about to lose the unregistered taint.
    pub async fn reconcile(&mut self, env: &Env, releasing: &BTreeSet<String>) -> Round {
        let changes = self.changes(&env.store(), releasing, !env.settings.disable_pod_steering);
        let writes: Vec<_> = changes.into_iter().map(|(pod, to)| renominate(env, pod, to)).collect();
        let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).collect().await;
        match (outcomes.is_empty(), outcomes.contains(&false)) {
            (true, _) => Round::Idle,
            (false, false) => Round::Written,
            (false, true) => Round::Failed,
        }
    }

    /// The pods whose nomination should change, and to what.
    fn changes(
        &mut self,
        store: &Store,
        releasing: &BTreeSet<String>,
        steers: bool,
    ) -> Vec<(Arc<Pod>, Option<String>)> {
        let placements = store.placements();
        // By pod uid, its planned node and whether it is to be steered there now.
        let mut planned = BTreeMap::new();
        for (name, pods) in &placements.pods {
            let claim = store.claim(name).filter(|claim| !lifecycle::is_deleting(claim));
            let Some(node) = claim.map_or(store.node(name), |claim| store.node_of(claim)) else { continue };
            let is_open = releasing.contains(name) || (node.is_adopted() && !node.has_taint(keys::UNREGISTERED_TAINT));
            let is_steered =
                steers && is_open && placements.expecting.contains(name) && !node.cordoned && node.deletion.is_none();
            planned.extend(pods.iter().map(|pod| (pod.uid.as_str(), (node.name.as_str(), is_steered))));
        }

        let (mut earlier, mut changes) = (std::mem::take(&mut self.0), Vec::new());
        for pod in store.unbound_pods().filter(|pod| pod.unschedulable && pod.deletion.is_none()) {
            let (place, nominated) = (planned.get(pod.uid.as_str()).copied(), pod.nominated_node.as_deref());
            let mut hint = earlier.remove(&pod.uid).unwrap_or_default();
            let seen = hint.seen.take().filter(|(node, _)| Some(node.as_str()) == nominated);
            hint.seen = seen.or_else(|| Some((nominated?.to_owned(), store.revision())));
            // A plan seats a nominated pod on its node if it can, so one that knew of the nomination has the last word.
            let is_free = hint.seen.as_ref().is_none_or(|(node, revision)| {
                place.is_none_or(|(planned, _)| planned != node)
                    && placements.revision >= *revision
                    && hint.is_ours(store, pod, node)
            });
            let wanted = place.filter(|(_, is_steered)| *is_steered && hint.writes < MOST_WRITES).map(|(node, _)| node);
            if is_free && wanted != nominated {
                hint.writes += u32::from(wanted.is_some());
                hint.written = wanted.map(str::to_owned).or(hint.written);
                changes.push((pod.clone(), wanted.map(str::to_owned)));
            }
            if hint.writes > 0 || hint.seen.is_some() {
                self.0.insert(pod.uid.clone(), hint);
            }
        }
        changes
    }
}

impl Hint {
    /// Whether this term or an earlier one wrote the nomination, as opposed to kube-scheduler's preemption.
    fn is_ours(&self, store: &Store, pod: &Pod, node: &str) -> bool {
        let Some(record) = store.node(node) else { return true };
        let claim = record.provider_id.as_deref().and_then(|id| store.claim_by_provider_id(id));
        let was_steered = claim.is_some_and(|claim| lifecycle::annotation(claim, keys::PLANNED_PODS).is_some());
        let has_victims = store.pods_on(node).iter().any(|other| other.shape.priority < pod.shape.priority);
        let is_written = self.written.as_deref() == Some(node) && !store.is_preempting(pod);
        is_written || pod.never_preempts || (was_steered && !has_victims)
    }
}

/// Changes a nomination unless somebody else has. Returns false if it is worth another try.
async fn renominate(env: &Env, pod: Arc<Pod>, to: Option<String>) -> bool {
    let written = env.cluster.renominate(&pod, pod.nominated_node.as_deref(), to.as_deref()).await;
    written
        .inspect_err(
            |error| tracing::debug!(controller = CONTROLLER, %pod, %error, "could not change the pod's nomination"),
        )
        .is_ok()
}
