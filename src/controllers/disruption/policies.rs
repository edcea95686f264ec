//! Keeps the status of DisruptionPolicies, and carries out `headroom resume`.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;

use super::records::{self, Stored};
use crate::{
    api::{
        condition::{self, READY},
        disruption_policy::{DisruptionPolicyStatus, PAUSED, RESUMED, SURGE_ALLOWED},
    },
    cluster::{ApiError, Subject},
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    convert::{self, Kind, PolicyRecord},
    disruption::Blocker,
    explain,
    model::{ResumeRequest, Surge, Timestamp, has_passed, keys},
    state::{Store, Topics},
};

const CONTROLLER: &str = "disruptionpolicy";
const CONCURRENCY: usize = 4;
const REST: Duration = Duration::from_millis(200);

/// Whether the controller may patch pods, and when that was asked.
#[derive(Clone, Copy)]
struct Right {
    is_granted: bool,
    asked: Timestamp,
}

impl Right {
    fn life(self) -> Duration {
        Duration::from_secs(if self.is_granted { 300 } else { 15 })
    }
}

pub async fn run(env: Arc<Env>) {
    let right = Arc::new(Mutex::new(None::<Right>));
    let due = |store: &Store, alarm: &mut Alarm| -> Vec<String> {
        let right = *right.lock();
        let records = store.policy_records().filter(|record| {
            record.policy.paused_until.into_iter().for_each(|until| alarm.at(until));
            let must_ask = record.policy.surge != Surge::Never
                && right.is_none_or(|right| alarm.has_passed(right.asked, right.life()));
            must_ask || record.object.status.as_ref() != Some(&status(store, record, right, alarm.now))
        });
        records.map(|record| record.policy.name.clone()).collect()
    };
    workers::each(&env, CONTROLLER, CONCURRENCY, Topics::POOLS, due, |env, name| update(env, right.clone(), name))
        .await;
}

fn request(record: &PolicyRecord) -> Option<ResumeRequest> {
    convert::annotation(&record.object.metadata, keys::RESUME)
}

/// As it should be once any request to resume has been carried out.
fn status(store: &Store, record: &PolicyRecord, right: Option<Right>, now: Timestamp) -> DisruptionPolicyStatus {
    let (policy, generation) = (&record.policy, record.object.metadata.generation);
    let mut status = record.object.status.clone().unwrap_or_default();
    let selected = store.pools().filter(|pool| store.policies_of(&pool.name_any()).any(|one| one.name == policy.name));
    status.node_pools = selected.count().try_into().ok();
    status.handled_resume = request(record).map(|request| request.id).or(status.handled_resume);

    let mut set = |type_, holds: bool, reason, message: &str| {
        condition::set(&mut status.conditions, type_, holds, reason, message, generation, now);
    };
    let pause = explain::blocker_message(&Blocker::Paused(policy.clone()));
    match &policy.fault {
        Some(_) => set(READY, false, "ValidationFailed", &pause),
        None => set(READY, true, READY, ""),
    }
    match (policy.is_paused(now), &policy.fault) {
        (true, Some(_)) => set(PAUSED, true, "ValidationFailed", &pause),
        (true, None) => set(PAUSED, true, PAUSED, &pause),
        (false, _) if policy.paused_since.or(policy.resumed).is_some() => set(PAUSED, false, RESUMED, ""),
        (false, _) => set(PAUSED, false, "NotPaused", ""),
    }
    match right {
        _ if policy.surge == Surge::Never => drop(condition::remove(&mut status.conditions, SURGE_ALLOWED)),
        Some(Right { is_granted: true, .. }) => set(SURGE_ALLOWED, true, SURGE_ALLOWED, ""),
        Some(_) => set(SURGE_ALLOWED, false, "Forbidden", explain::SURGE_FORBIDDEN),
        None => {}
    }
    status
}

async fn update(env: Arc<Env>, right: Arc<Mutex<Option<Right>>>, name: String) -> Result<Duration, Error> {
    let record = env.store().policy_records().find(|record| record.policy.name == name).cloned();
    let Some(record) = record else { return Ok(REST) };
    let mut known = *right.lock();
    if record.policy.surge != Surge::Never && known.is_none_or(|known| has_passed(known.asked, known.life(), env.now()))
    {
        known = Some(Right { is_granted: env.cluster.may_patch_pods().await?, asked: env.now() });
        *right.lock() = known;
    }
    let (old, new) =
        (record.object.status.clone().unwrap_or_default(), status(&env.store(), &record, known, env.now()));
    if let Some(request) = request(&record).filter(|_| new.handled_resume != old.handled_resume) {
        resume(&env, &request).await?;
    }
    if new == old {
        return Ok(REST);
    }
    let patch = json!({ "metadata": { "resourceVersion": record.object.metadata.resource_version }, "status": new });
    env.cluster.patch_status(Kind::DisruptionPolicy, "", &name, &patch).await?;
    // A first word that all is well is no news.
    for (type_, usual) in [(PAUSED, false), (SURGE_ALLOWED, true)] {
        let was = condition::find(&old.conditions, type_).map_or(usual.into(), |old| old.status);
        if let Some(turned) = condition::find(&new.conditions, type_).filter(|new| new.status != was) {
            let (about, is_fault) =
                (Subject::of(Kind::DisruptionPolicy, &record.object.metadata), turned.reason != PAUSED);
            let message = format!("{}: {}", turned.reason, turned.message);
            env.cluster.event(about, is_fault && turned.status != usual.into(), type_, message);
            let (reason, detail) = (&turned.reason, &turned.message);
            tracing::info!(
                controller = CONTROLLER,
                disruptionpolicy = name,
                reason,
                detail,
                "a policy's standing changed"
            );
        }
    }
    Ok(REST)
}

async fn resume(env: &Env, request: &ResumeRequest) -> Result<(), ApiError> {
    let mut pools: Vec<_> = env.store().pools().map(|pool| pool.name_any()).collect();
    pools.retain(|name| request.node_pools.is_empty() || request.node_pools.contains(name));
    for name in pools {
        let edit = |stored: &mut Stored<'_>| {
            stored.history.roll.iter_mut().for_each(|roll| roll.resume(env.now()));
            if request.retry {
                stored.pauses.clear();
                stored.history.hosts.clear();
                stored.annotations[keys::POD_BACKOFFS] = json!(null);
            }
            true
        };
        records::edit_pool(env, &name, edit).await?;
        env.store().edit_outage_log(|log| request.retry && log.forgive(&name));
        tracing::info!(controller = CONTROLLER, nodepool = name, retry = request.retry, "resumed");
    }
    Ok(())
}
