//! Remembers what the cloud refused, tells planning and the log, and keeps it on the pools across restarts.

mod memory;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;

use self::memory::Memory;
pub use self::memory::NeverJoined;
use super::{Context, Error, lifecycle, workers};
use crate::{
    api::{NodeClaim, NodePool, condition},
    cloud::{Instance, Refusal},
    cluster,
    convert::Kind,
    model::{Outage, OutageKind, Timestamp, keys},
    state::Store,
    telemetry::{Phase, Repeats},
};

/// The pool's condition for [`Outages::registration_health`].
pub const REGISTRATION: &str = "NodeRegistrationHealthy";

const CONTROLLER: &str = "outages";
const TICK: Duration = Duration::from_millis(500);
/// The least time between two writes of one pool's annotation.
const WRITE_PACE: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 4;

/// Where both are locked, the store is locked first.
#[derive(Debug, Default)]
pub struct Outages {
    memory: Mutex<Memory>,
}

impl Outages {
    /// Blocks the refused offerings for a while. It locks the store.
    pub fn record(&self, cx: &Context, pool: &str, refusals: &[Refusal]) {
        let (backoff, now) = (cx.settings.shortage_backoff, cluster::now());
        self.change(cx, |memory, _| {
            let mut changed = false;
            for refusal in refusals {
                changed |= memory.record(pool, refusal, backoff, now);
            }
            changed
        });
    }

    /// Records a claim's failure to reach `stage` against its pool, unless another claim has got there since this one
    /// was created: one dud says nothing about the pool. It locks the store.
    pub fn record_unless_dud(&self, cx: &Context, claim: &NodeClaim, stage: &str, refusal: Refusal) {
        let is_dud = cx.cluster.store().claims().any(|other| lifecycle::is_overtaken_by(claim, other, stage));
        if !is_dud {
            self.record(cx, lifecycle::pool(claim), &[refusal]);
        }
    }

    /// Ends the outages that this launch disproves. It locks the store.
    pub fn succeeded(&self, cx: &Context, pool: &str, instance: &Instance) {
        self.change(cx, |memory, _| memory.launched(pool, instance, cluster::now()));
    }

    /// A node of the pool has initialised. It locks the store.
    pub fn joined(&self, cx: &Context, pool: &str) {
        self.change(cx, |memory, _| memory.joined(pool));
    }

    pub fn holding_for(&self, pool: &str, now: Timestamp) -> Vec<Outage> {
        self.memory.lock().all().filter(|outage| outage.holds_for(pool, now)).cloned().collect()
    }

    /// Whether the pool's nodes join the cluster. `None` until one has, or has failed to, with the current specs.
    pub fn registration_health(&self, pool: &str) -> Option<bool> {
        self.memory.lock().registration_health(pool)
    }

    /// Whether the pool's nodes failed to join, and none has initialised since.
    pub fn is_retrying(&self, pool: &str) -> bool {
        self.registration_health(pool) == Some(false)
    }

    /// Passes the result on to planning, if `edit` says that it changed anything.
    fn change(&self, cx: &Context, edit: impl FnOnce(&mut Memory, &Store) -> bool) {
        let mut store = cx.cluster.store();
        let mut memory = self.memory.lock();
        if edit(&mut memory, &store) {
            store.set_outages(memory.all().cloned().collect());
            cx.cluster.poke();
        }
    }

    /// What the pool's annotation should become, when it is out of date. The inner `None` removes it.
    fn annotation_update(&self, pool: &NodePool) -> Option<Option<String>> {
        let memory = self.memory.lock();
        let worth_keeping = memory.worth_storing(&pool.name_any());
        let wanted = (!worth_keeping.is_empty()).then(|| json!(worth_keeping).to_string());
        (wanted.as_ref() != pool.annotations().get(keys::OUTAGES)).then_some(wanted)
    }
}

pub async fn run(cx: Arc<Context>) {
    cx.outages.change(&cx, |memory, store| {
        memory.load(store.stored_outages());
        for pool in store.pools().filter(|pool| was_healthy(pool)) {
            memory.presume_healthy(&pool.name_any());
        }
        true
    });
    let due = |store: &Store| -> Vec<String> {
        store.pools().filter(|pool| cx.outages.annotation_update(pool).is_some()).map(|pool| pool.name_any()).collect()
    };
    tokio::join!(keep_current(&cx), workers::each(&cx, CONTROLLER, CONCURRENT_WRITES, due, persist));
}

fn was_healthy(pool: &NodePool) -> bool {
    pool.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, REGISTRATION))
}

async fn persist(cx: Arc<Context>, name: String) -> Result<Duration, Error> {
    let pool = cx.cluster.store().pool(&name).cloned();
    if let Some(text) = pool.and_then(|pool| cx.outages.annotation_update(&pool)) {
        let patch = json!({ "metadata": { "annotations": { (keys::OUTAGES): text } } });
        cx.cluster.patch(Kind::NodePool, "", &name, &patch).await?;
    }
    Ok(WRITE_PACE)
}

async fn keep_current(cx: &Context) {
    let mut specs = spec_versions(&cx.cluster.store());
    let mut log = Log::default();
    let mut last_tick = cluster::now();
    loop {
        let now = cluster::now();
        cx.outages.change(cx, |memory, store| {
            let before = std::mem::replace(&mut specs, spec_versions(store));
            let mut changed = memory.age(last_tick, now);
            for (pool, _) in before.iter().filter(|(pool, version)| specs.get(*pool) != Some(*version)) {
                changed |= memory.reconfigured(pool);
            }
            changed
        });
        log.update(cx, now);
        last_tick = now;
        tokio::time::sleep(TICK).await;
    }
}

/// For each pool, a text that changes with its spec and with its class's.
fn spec_versions(store: &Store) -> BTreeMap<String, String> {
    let version = |pool: &NodePool| {
        let class = store.class(&pool.spec.template.spec.node_class_ref.name);
        let class = class.map(|class| (&class.metadata.uid, class.metadata.generation));
        format!("{:?}", (&pool.metadata.uid, pool.metadata.generation, class))
    };
    store.pools().map(|pool| (pool.name_any(), version(pool))).collect()
}

/// One root cause is one pool meeting one code, however many offerings that touches.
#[derive(Default)]
struct Log {
    repeats: Repeats,
    causes: BTreeMap<String, Outage>,
}

impl Log {
    fn update(&mut self, cx: &Context, now: Timestamp) {
        let mut causes = BTreeMap::new();
        for outage in cx.outages.memory.lock().ongoing(now) {
            causes.entry(format!("{}/{}", outage.pool, outage.code)).or_insert_with(|| outage.clone());
        }
        for (cause, phase) in self.repeats.observe(causes.keys().cloned().collect(), now) {
            let Some(outage) = causes.get(&cause).or_else(|| self.causes.get(&cause)) else { continue };
            let (nodepool, reason, error) = (outage.pool.as_str(), outage.code.as_str(), outage.detail.as_str());
            let problem = match outage.kind {
                OutageKind::NoCapacity => "capacity shortage",
                OutageKind::LaunchFailed => "launch failure",
            };
            match phase {
                Phase::Started => {
                    cx.metrics.error(CONTROLLER);
                    tracing::warn!(controller = CONTROLLER, nodepool, reason, error, "{problem} started");
                }
                Phase::Reminder => {
                    tracing::warn!(controller = CONTROLLER, nodepool, reason, error, "{problem} continues")
                }
                Phase::Ended => tracing::info!(controller = CONTROLLER, nodepool, reason, "{problem} ended"),
            }
        }
        self.causes = causes;
    }
}
