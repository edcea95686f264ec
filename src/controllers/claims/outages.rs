//! Remembers what the cloud refused, tells planning and the log, and keeps it on the pools across restarts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{NodeClaim, NodePool, condition},
    cloud::Refusal,
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    convert::{Kind, lifecycle},
    model::{Outage, OutageKind, Timestamp, keys},
    state::{OutageLog, Store, Topics},
    telemetry::{Phase, Repeats},
};

/// The pool's condition for [`OutageLog::registration_health`].
pub const REGISTRATION: &str = "NodeRegistrationHealthy";

const CONTROLLER: &str = "outages";
/// The least time between two writes of one pool's annotation.
const WRITE_PACE: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 4;

/// Blocks the refused offerings for a while. It locks the store.
pub fn record(env: &Env, pool: &str, refusals: &[Refusal]) {
    for refusal in refusals {
        env.store().edit_outage_log(|log| log.record(pool, refusal, env.settings.shortage_backoff, env.now()));
    }
}

/// Records a claim's failure to reach `stage` against its pool, unless another claim has got there since this one
/// was created: one dud says nothing about the pool. It locks the store.
pub fn record_unless_dud(env: &Env, claim: &NodeClaim, stage: &str, refusal: Refusal) {
    let is_dud = env.store().claims().any(|other| lifecycle::is_overtaken_by(claim, other, stage));
    if !is_dud {
        record(env, lifecycle::pool(claim), &[refusal]);
    }
}

/// What the pool's annotation should become, when it is out of date. The inner `None` removes it.
fn annotation_update(store: &Store, name: &str) -> Option<Option<String>> {
    let worth_keeping = store.outage_log().worth_storing(name);
    let wanted = (!worth_keeping.is_empty()).then(|| json!(worth_keeping).to_string());
    (wanted.as_ref() != store.pool(name)?.annotations().get(keys::OUTAGES)).then_some(wanted)
}

pub async fn run(env: Arc<Env>) {
    load(&mut env.store());
    let due = |store: &Store, _: &mut Alarm| -> Vec<String> {
        store.pools().map(|pool| pool.name_any()).filter(|name| annotation_update(store, name).is_some()).collect()
    };
    let topics = Topics::OUTAGES | Topics::POOLS;
    tokio::join!(keep_current(&env), workers::each(&env, CONTROLLER, CONCURRENT_WRITES, topics, due, persist));
}

/// Replaces what an earlier term of this replica knew.
fn load(store: &mut Store) {
    let mut stored = OutageLog::default();
    stored.load(store.stored_outages());
    store.pools().filter(|pool| was_healthy(pool)).for_each(|pool| stored.presume_healthy(&pool.name_any()));
    store.edit_outage_log(|log| {
        *log = stored;
        true
    });
}

fn was_healthy(pool: &NodePool) -> bool {
    pool.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, REGISTRATION))
}

async fn persist(env: Arc<Env>, name: String) -> Result<Duration, Error> {
    let update = annotation_update(&env.store(), &name);
    if let Some(text) = update {
        let patch = json!({ "metadata": { "annotations": { (keys::OUTAGES): text } } });
        env.cluster.patch(Kind::NodePool, "", &name, &patch).await?;
    }
    Ok(WRITE_PACE)
}

async fn keep_current(env: &Env) {
    let wakes = env.cluster.wakes(Topics::OUTAGES | Topics::POOLS | Topics::CLASSES);
    let mut specs = spec_versions(&env.store());
    let (mut lines, mut last_look) = (Log::default(), env.now());
    loop {
        wakes.take();
        let mut alarm = Alarm::new(env.now());
        let before = std::mem::replace(&mut specs, spec_versions(&env.store()));
        env.store().edit_outage_log(|log| {
            let edited = before.iter().filter(|(pool, version)| specs.get(*pool) != Some(*version));
            let changed =
                edited.fold(log.age(last_look, alarm.now), |changed, (pool, _)| log.reconfigured(pool) | changed);
            log.next_timer(alarm.now).into_iter().for_each(|timer| alarm.at(timer));
            changed
        });
        lines.update(env, alarm.now);
        last_look = alarm.now;
        wakes.news_within(alarm.rings_in).await;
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
    fn update(&mut self, env: &Env, now: Timestamp) {
        let mut causes = BTreeMap::new();
        for outage in env.store().outage_log().ongoing(now) {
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
                    env.metrics.error(CONTROLLER);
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
