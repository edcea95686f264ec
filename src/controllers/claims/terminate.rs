//! Removes the machines whose claim or node has been deleted, each on its own. Deleting either deletes the other.

mod emptying;
mod ending;
mod holds;
mod pause;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use tracing::Instrument;

pub use self::holds::budget_names;
use self::{ending::Ending, holds::Hold};
use super::{drain::nodes, writes};
use crate::{
    api::NodeClaim,
    cluster::ApiError,
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    convert::{
        Kind, NodeRecord,
        lifecycle::{self, REGISTERED},
    },
    model::{Cause, Removal, Timestamp, keys},
    state::{Store, Topics},
    telemetry::DrainGauges,
};

const CONTROLLER: &str = "node.termination";
const CONCURRENCY: usize = 200;

const IDLE: Duration = Duration::from_secs(1);
/// How long a claim with neither a node nor an instance is left to the garbage collector.
const BEREFT_PAUSE: Duration = Duration::from_secs(60);

/// Something to work on. Its key is `<what>/<name>/<uid>`, so that nothing is remembered of a name's last holder.
enum Task {
    DeletedClaim(Arc<NodeClaim>),
    /// Its claim, if it has one, is not being deleted.
    DeletedNode(Arc<NodeRecord>),
    /// Its node has vanished in spite of the finalizer.
    Nodeless(Arc<NodeClaim>),
}

/// By the key of a task.
#[derive(Default)]
struct Memory {
    endings: BTreeMap<String, Ending>,
    /// With the pool's name.
    holds: BTreeMap<String, (String, Hold)>,
}

pub async fn run(env: Arc<Env>) {
    let memory = Arc::new(Mutex::new(Memory::default()));
    let due = |store: &Store, _: &mut Alarm| -> Vec<String> {
        let claims = store.claims().filter_map(|claim| Task::of_claim(store, claim));
        let nodes = store.nodes().filter_map(|node| Task::of_node(store, node));
        let keys: Vec<_> = claims.chain(nodes).map(|task| task.key()).collect();
        env.metrics.set_drains(memory.lock().keep(&keys));
        keys
    };
    workers::each(&env, CONTROLLER, CONCURRENCY, Topics::NODES | Topics::CLAIMS, due, |env, key| {
        step(env, memory.clone(), key)
    })
    .await;
}

impl Memory {
    /// Forgets all other tasks, and counts the drains that are held.
    fn keep(&mut self, keys: &[String]) -> DrainGauges {
        let keys: BTreeSet<_> = keys.iter().collect();
        self.endings.retain(|key, _| keys.contains(key));
        self.holds.retain(|key, _| keys.contains(key));
        let mut gauges = DrainGauges::default();
        self.holds.values().for_each(|(pool, hold)| hold.count(pool, &mut gauges));
        gauges
    }
}

fn is_ending(claim: &NodeClaim) -> bool {
    lifecycle::is_deleting(claim) && claim.finalizers().iter().any(|name| name == keys::TERMINATION_FINALIZER)
}

/// The claim that stands for this node, and not for another of the same provider id.
fn claim_of<'a>(store: &'a Store, node: &NodeRecord) -> Option<&'a Arc<NodeClaim>> {
    let id = node.provider_id.as_deref()?;
    store.claim_by_provider_id(id).filter(|_| store.node_by_provider_id(id).is_some_and(|own| own.uid == node.uid))
}

impl Task {
    fn of_claim(store: &Store, claim: &Arc<NodeClaim>) -> Option<Self> {
        if lifecycle::is_deleting(claim) {
            return is_ending(claim).then(|| Self::DeletedClaim(claim.clone()));
        }
        let has_node = store.node_by_provider_id(lifecycle::provider_id(claim)?).is_some();
        (!has_node && lifecycle::has_reached(claim, REGISTERED)).then(|| Self::Nodeless(claim.clone()))
    }

    fn of_node(store: &Store, node: &Arc<NodeRecord>) -> Option<Self> {
        // Other providers, such as EKS Auto Mode, use the same finalizer.
        let is_held = node.deletion.is_some() && node.is_adopted() && node.labels.contains_key(keys::NODE_CLASS);
        (is_held && !claim_of(store, node).is_some_and(|claim| is_ending(claim)))
            .then(|| Self::DeletedNode(node.clone()))
    }

    fn find(store: &Store, key: &str) -> Option<Self> {
        let name = key.split('/').nth(1)?;
        let claim = store.claim(name).and_then(|claim| Self::of_claim(store, claim));
        let node = store.node(name).and_then(|node| Self::of_node(store, node));
        claim.into_iter().chain(node).find(|task| task.key() == key)
    }

    fn key(&self) -> String {
        let (what, claim) = match self {
            Self::DeletedNode(node) => return format!("node/{}/{}", node.name, node.uid),
            Self::DeletedClaim(claim) => ("nodeclaim", claim),
            Self::Nodeless(claim) => ("nodeless", claim),
        };
        format!("{what}/{}/{}", claim.name_any(), claim.uid().unwrap_or_default())
    }

    /// Its instance goes whatever happens, so its drain does not wait for a fresh view.
    fn is_interrupted(&self) -> bool {
        let Self::DeletedClaim(claim) = self else { return false };
        lifecycle::is_interrupted(claim)
    }

    fn pool(&self) -> &str {
        match self {
            Self::DeletedClaim(claim) | Self::Nodeless(claim) => lifecycle::pool(claim),
            Self::DeletedNode(node) => node.labels.get(keys::NODE_POOL).map_or("", String::as_str),
        }
    }
}

async fn step(env: Arc<Env>, memory: Arc<Mutex<Memory>>, key: String) -> Result<Duration, Error> {
    let is_fresh = env.cluster.is_fresh();
    let task = Task::find(&env.store(), &key);
    let Some(task) = task.filter(|task| is_fresh || task.is_interrupted()) else { return Ok(IDLE) };
    let mut ending = memory.lock().endings.remove(&key).unwrap_or_default();
    let result = match &task {
        Task::DeletedClaim(claim) => ending.step(&env, claim).instrument(writes::span(CONTROLLER, claim)).await,
        Task::Nodeless(claim) => remove_nodeless(&env, claim).instrument(writes::span(CONTROLLER, claim)).await,
        Task::DeletedNode(node) => {
            let span = tracing::info_span!(
                "node",
                controller = CONTROLLER,
                nodepool = task.pool(),
                node = %node.name,
                provider_id = node.provider_id.as_deref(),
            );
            follow_node(&env, node, &mut ending).instrument(span).await
        }
    };
    let mut memory = memory.lock();
    match ending.emptying.hold.clone() {
        Some(hold) => memory.holds.insert(key.clone(), (task.pool().to_owned(), hold)),
        None => memory.holds.remove(&key),
    };
    memory.endings.insert(key, ending);
    result
}

fn node_deleted() -> Removal {
    Removal { cause: Cause::DeletedExternally, detail: "its node was deleted by someone else".to_owned() }
}

/// Deletes the node's claim. Without one it is only drained: its instance may not be ours, which the garbage collector
/// can tell.
async fn follow_node(env: &Env, node: &NodeRecord, ending: &mut Ending) -> Result<Duration, Error> {
    let claim = claim_of(&env.store(), node).cloned();
    if let Some(claim) = claim.filter(|claim| !lifecycle::is_deleting(claim)) {
        writes::remove(env, &claim, node_deleted()).instrument(writes::span(CONTROLLER, &claim)).await?;
        return Ok(IDLE);
    }
    if !ending.emptying.step(env, node, None, &node_deleted()).await? {
        return Ok(ending.emptying.pause());
    }
    release_node(env, node).await?;
    Ok(IDLE)
}

/// A kubelet does not register twice, so the instance would run for nothing.
async fn remove_nodeless(env: &Env, claim: &NodeClaim) -> Result<Duration, Error> {
    let Some(name) = claim.status.as_ref().and_then(|status| status.node_name.as_deref()) else {
        return Ok(BEREFT_PAUSE);
    };
    let provider_id = lifecycle::provider_id(claim);
    let is_running = match env.cloud.instance(provider_id.unwrap_or_default()).await {
        Err(error) if error.is_omission() => false,
        found => found?.is_some_and(|instance| !instance.going),
    };
    if !is_running {
        return Ok(BEREFT_PAUSE);
    }
    let live = env.cluster.get(Kind::Node, "", name).await?;
    if live.is_none_or(|node| node["spec"]["providerID"].as_str() != provider_id) && env.cluster.is_fresh() {
        writes::remove(env, claim, node_deleted()).await?;
    }
    Ok(BEREFT_PAUSE)
}

async fn release_node(env: &Env, node: &NodeRecord) -> Result<(), ApiError> {
    nodes::release(env, node).await?;
    if node.is_adopted() {
        env.metrics.node_terminated(&node.labels, age(env, node.deletion), age(env, Some(node.created)));
        tracing::info!(node = %node.name, "deleted node");
    }
    Ok(())
}

/// Zero for a time that is unknown.
fn age(env: &Env, since: Option<Timestamp>) -> Duration {
    since.map(|since| env.seam().clock.since(since)).unwrap_or_default()
}
