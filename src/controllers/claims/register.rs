//! Follows a launched claim until its node has joined the cluster and is ready for pods.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tracing::Instrument;

use super::{
    LIFECYCLE, consistency, node_edits, outages,
    startup::{self, Hold, startup_obstacle},
    tags, writes,
};
use crate::{
    api::{ConditionStatus, NodeClaim, NodeClaimStatus, condition},
    cluster::{ApiError, Subject},
    controllers::{
        classes::hashes,
        runtime::{
            Env, Error,
            workers::{self, Alarm},
        },
    },
    convert::{
        Kind, NodeRecord,
        lifecycle::{self, DRIFTED, INITIALIZED, REGISTERED},
    },
    explain,
    model::{Cause, Pod, Removal, Timestamp, keys},
    state::{NeverJoined, Store, Topics},
};

const CONCURRENCY: usize = 100;
/// Adopt, lift the taint, mark as registered, mark as initialised.
const MOST_STEPS_AT_ONCE: usize = 4;
const RECHECK: Duration = Duration::from_secs(1);

/// What a claim needs next from the node that it has.
#[derive(Debug, PartialEq)]
enum Step {
    /// Copy the claim's labels, annotations and taints to the node.
    Adopt,
    LiftTaint,
    MarkRegistered,
    /// Say why the node is not initialised.
    Explain {
        reason: &'static str,
        message: String,
    },
    MarkInitialized,
}

enum Work {
    On(Arc<NodeRecord>, Step),
    /// No node has come in time.
    GiveUp,
    /// Its node has come, but has not initialised in time and is of no use.
    Discard,
}

pub async fn run(env: Arc<Env>) {
    let due = |store: &Store, alarm: &mut Alarm| -> Vec<String> {
        store
            .claims()
            .filter(|claim| work_for(&env, store, claim, alarm).is_some())
            .map(|claim| claim.name_any())
            .collect()
    };
    workers::each(&env, LIFECYCLE, CONCURRENCY, Topics::MACHINES | Topics::VIEW, due, advance).await;
}

async fn advance(env: Arc<Env>, name: String) -> Result<Duration, Error> {
    for _ in 0..MOST_STEPS_AT_ONCE {
        let next = {
            let store = env.store();
            store
                .claim(&name)
                .and_then(|claim| Some((claim.clone(), work_for(&env, &store, claim, &mut Alarm::new(env.now()))?)))
        };
        let Some((claim, work)) = next else { return Ok(Duration::ZERO) };
        let span = writes::span(LIFECYCLE, &claim);
        match work {
            Work::On(node, step) => take(&env, &claim, &node, step).instrument(span).await?,
            Work::GiveUp => give_up(&env, &claim).instrument(span).await?,
            Work::Discard => discard(&env, &claim).instrument(span).await?,
        }
    }
    Ok(RECHECK)
}

fn work_for(env: &Env, store: &Store, claim: &NodeClaim, alarm: &mut Alarm) -> Option<Work> {
    if lifecycle::has_reached(claim, INITIALIZED) || lifecycle::is_deleting(claim) {
        return None;
    }
    let node = store.node_by_provider_id(lifecycle::provider_id(claim)?);
    let (timeout, now) = (env.settings.registration_timeout, alarm.now);
    let [is_overdue, _] =
        [timeout, timeout.saturating_mul(2)].map(|span| alarm.has_passed(lifecycle::launched(claim), span));
    let Some(node) = node else {
        return (is_overdue && !lifecycle::has_reached(claim, REGISTERED)).then_some(Work::GiveUp);
    };
    let is_held = || startup::hold(env, store, claim, node, alarm) != Hold::Over;
    if let Some(step) = next_step(store, claim, node, is_held, is_overdue) {
        return Some(Work::On(node.clone(), step));
    }
    let discards = is_overdue
        && is_useless(claim, node, &store.pods_on(&node.name), timeout, now)
        && !hashes::is_claim_left_alone(store, claim);
    discards.then_some(Work::Discard)
}

/// Whether an overdue node should go. Unless it has drifted it stays for as long again, so that a limit which such
/// nodes fill holds back further launches, and says so.
fn is_useless(claim: &NodeClaim, node: &NodeRecord, pods: &[Arc<Pod>], timeout: Duration, now: Timestamp) -> bool {
    let has_had_its_time =
        lifecycle::has_reached(claim, DRIFTED) || lifecycle::launched_longer_ago(claim, timeout.saturating_mul(2), now);
    has_had_its_time
        && lifecycle::has_reached(claim, REGISTERED)
        && node.deletion.is_none()
        && !node.do_not_disrupt
        && !pods.iter().any(|pod| pod.is_reschedulable() || pod.is_protected(now))
}

/// A claim counts as registered only once the unregistered taint is off, since Karpenter would never lift it later.
fn next_step(
    store: &Store,
    claim: &NodeClaim,
    node: &NodeRecord,
    is_held: impl FnOnce() -> bool,
    is_overdue: bool,
) -> Option<Step> {
    if node.deletion.is_some() {
        return None;
    }
    if !lifecycle::has_reached(claim, REGISTERED) {
        return match (node.is_adopted(), node.has_taint(keys::UNREGISTERED_TAINT)) {
            (false, _) => Some(Step::Adopt),
            (true, true) => (!is_held()).then_some(Step::LiftTaint),
            (true, false) => Some(Step::MarkRegistered),
        };
    }
    let requests = lifecycle::requests(claim);
    let Some(obstacle) = startup_obstacle(claim, node).or_else(|| store.missing_devices(claim, &requests, node)) else {
        return Some(Step::MarkInitialized);
    };
    let reason = if is_overdue { NeverJoined::Initialization.code() } else { obstacle.reason() };
    let message = obstacle.message();
    let is_said = condition::find(lifecycle::conditions(claim), INITIALIZED)
        .is_some_and(|said| said.reason == reason && said.message == message);
    (!is_said).then_some(Step::Explain { reason, message })
}

/// The names of the nodes that have joined, and whose claims are yet to be marked as registered.
pub fn unfinished(store: &Store) -> impl Iterator<Item = &str> {
    let open = store.claims().filter(|claim| lifecycle::awaits_registration(claim));
    let nodes = open.filter_map(|claim| store.node_by_provider_id(lifecycle::provider_id(claim)?));
    nodes.filter(|node| node.deletion.is_none()).map(|node| node.name.as_str())
}

async fn take(env: &Env, claim: &NodeClaim, node: &NodeRecord, step: Step) -> Result<(), ApiError> {
    match step {
        Step::Adopt => {
            if !node.has_taint(keys::UNREGISTERED_TAINT) {
                let message = format!("the node joined without the taint {}", keys::UNREGISTERED_TAINT);
                env.cluster.event(
                    Subject::of(Kind::NodeClaim, &claim.metadata),
                    true,
                    "UnregisteredTaintMissing",
                    message,
                );
            }
            node_edits::adopt(env, claim, node, startup::is_steered(env, claim)).await?;
        }
        Step::LiftTaint => node_edits::lift_taint(env, node, None).await?,
        Step::MarkRegistered => {
            mark(env, claim, node, keys::REGISTERED, REGISTERED).await?;
            env.metrics.node_created(claim.labels());
            tracing::info!(node = %node.name, "registered nodeclaim");
            tags::name_instance(env, claim, node);
        }
        Step::Explain { reason, message } => {
            // The stored reason is what keeps a second report away, after a restart too.
            let said = condition::find(lifecycle::conditions(claim), INITIALIZED);
            let times_out =
                reason == NeverJoined::Initialization.code() && said.is_none_or(|said| said.reason != reason);
            let (generation, now) = (claim.metadata.generation, env.now());
            let edit = |status: &mut NodeClaimStatus| {
                let unknown = ConditionStatus::Unknown;
                condition::set(&mut status.conditions, INITIALIZED, unknown, reason, &message, generation, now);
            };
            writes::update_status(env, &claim.name_any(), edit).await?;
            if times_out {
                tracing::warn!(reason, error = %message, "node was not initialized in time");
                outages::record_unless_dud(env, claim, INITIALIZED, NeverJoined::Initialization.refusal(&message));
            }
        }
        Step::MarkInitialized => {
            mark(env, claim, node, keys::INITIALIZED, INITIALIZED).await?;
            env.store().edit_outage_log(|log| log.joined(lifecycle::pool(claim)));
            tracing::info!("initialized nodeclaim");
        }
    }
    Ok(())
}

/// Records a stage on the node, and then on the claim.
async fn mark(env: &Env, claim: &NodeClaim, node: &NodeRecord, label: &str, stage: &str) -> Result<(), ApiError> {
    node_edits::set_flag(env, node, label).await?;
    let edit = |status: &mut NodeClaimStatus| {
        status.node_name = Some(node.name.clone());
        condition::set(&mut status.conditions, stage, true, stage, "", claim.metadata.generation, env.now());
        if stage == INITIALIZED {
            // A shortfall is left to the survey of claims, which also announces it.
            if consistency::shortfall(claim, &node.capacity).is_none() {
                consistency::set(&mut status.conditions, None, claim.metadata.generation, env.now());
            }
        }
    };
    writes::update_status(env, &claim.name_any(), edit).await
}

async fn give_up(env: &Env, claim: &NodeClaim) -> Result<(), ApiError> {
    // On a stale view the node may well be there.
    if !env.cluster.is_fresh() {
        return Ok(());
    }
    let detail = explain::never_registered_message(env.settings.registration_timeout);
    outages::record_unless_dud(env, claim, INITIALIZED, NeverJoined::Registration.refusal(&detail));
    writes::remove(env, claim, Removal { cause: Cause::NeverRegistered, detail }).await
}

async fn discard(env: &Env, claim: &NodeClaim) -> Result<(), ApiError> {
    if !env.cluster.is_fresh() {
        return Ok(());
    }
    let obstacle = condition::find(lifecycle::conditions(claim), INITIALIZED).map_or("", |said| said.message.as_str());
    let detail = explain::never_initialized_message(obstacle);
    writes::remove(env, claim, Removal { cause: Cause::NeverRegistered, detail }).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::convert::fixtures::{claim, node, store};

    fn reason(node: &NodeRecord, is_overdue: bool) -> &'static str {
        let registered = claim(json!([{ "type": REGISTERED, "status": "True" }]));
        match next_step(&store(), &registered, node, || false, is_overdue) {
            Some(Step::Explain { reason, .. }) => reason,
            Some(Step::MarkInitialized) => INITIALIZED,
            other => panic!("unexpected {other:?}"),
        }
    }

    #[test]
    fn a_claim_is_registered_only_after_its_taint_is_lifted() {
        let step = |node: &NodeRecord, is_held: bool| next_step(&store(), &claim(json!([])), node, || is_held, false);
        let tainted = node(&[keys::UNREGISTERED_TAINT]);
        assert_eq!(step(&NodeRecord { finalizers: Vec::new(), ..node(&[]) }, true), Some(Step::Adopt));
        assert_eq!(step(&tainted, true), None);
        assert_eq!(step(&tainted, false), Some(Step::LiftTaint));
        assert_eq!(step(&node(&[]), true), Some(Step::MarkRegistered));
    }

    #[test]
    fn initialisation_names_what_it_waits_for() {
        assert_eq!(reason(&NodeRecord { ready: false, ..node(&[]) }, false), "NodeNotReady");
        assert_eq!(reason(&node(&["cni"]), false), "StartupTaintsExist");
        assert_eq!(reason(&node(&["node.kubernetes.io/not-ready"]), false), "KnownEphemeralTaintsExist");
        assert_eq!(
            reason(&NodeRecord { allocatable: Default::default(), ..node(&[]) }, false),
            "ResourceNotRegistered"
        );
        assert_eq!(reason(&node(&["dedicated"]), true), INITIALIZED);
    }

    #[test]
    fn a_late_node_is_reported_once() {
        let stuck = node(&["cni"]);
        assert_eq!(reason(&stuck, true), "InitializationTimeout");
        let message = "the node still has the taint cni:NoSchedule";
        let reported = claim(json!([
            { "type": REGISTERED, "status": "True" },
            { "type": INITIALIZED, "status": "Unknown", "reason": "InitializationTimeout", "message": message },
        ]));
        assert_eq!(next_step(&store(), &reported, &stuck, || false, true), None);
    }

    #[test]
    fn a_late_node_goes_once_it_has_drifted_or_been_late_for_as_long_again() {
        let registered = json!({ "type": REGISTERED, "status": "True" });
        let late = claim(json!([registered]));
        let drifted = claim(json!([registered, { "type": DRIFTED, "status": "True" }]));
        let goes = |claim: &NodeClaim, node: &NodeRecord, pods: &[Arc<Pod>], second| {
            is_useless(claim, node, pods, Duration::from_secs(100), Timestamp::from_second(second).unwrap())
        };
        let stuck = node(&["cni"]);
        assert_eq!([199, 200].map(|second| goes(&late, &stuck, &[], second)), [false, true]);
        assert!(goes(&drifted, &stuck, &[], 100));
        assert!(!goes(&drifted, &stuck, &[Arc::default()], 200));
        assert!(!goes(&drifted, &NodeRecord { do_not_disrupt: true, ..stuck }, &[], 200));
    }
}
