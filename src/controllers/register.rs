//! Follows a launched claim until its node has joined the cluster and is ready for pods.

pub(super) mod node_edits;

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tokio::time::sleep;
use tracing::Instrument;

use super::{
    Context, Error, claims,
    drift::DRIFTED,
    hashes,
    lifecycle::{self, CONTROLLER, INITIALIZED, REGISTERED},
    outages::NeverJoined,
    steer::{self, Hold},
    workers,
};
use crate::{
    api::{ConditionStatus, NodeClaim, NodeClaimStatus, condition},
    cluster::{self, ApiError, Subject},
    convert::{self, Kind, NodeRecord},
    explain::{self, StartupObstacle},
    model::{Cause, Pod, Removal, Taint, Timestamp, keys},
    state::Store,
    units::{Quantity, Resources},
};

const CONCURRENCY: usize = 100;
/// Adopt, lift the taint, mark as registered, mark as initialised.
const MOST_STEPS_AT_ONCE: usize = 4;
const RECHECK: Duration = Duration::from_secs(1);
/// In seconds, before each attempt to name an instance.
const NAMING_PAUSES: [u64; 4] = [0, 2, 10, 60];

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

pub async fn run(cx: Arc<Context>) {
    let due = |store: &Store| -> Vec<String> {
        let now = cluster::now();
        store
            .claims()
            .filter(|claim| work_for(&cx, store, claim, now).is_some())
            .map(|claim| claim.name_any())
            .collect()
    };
    workers::each(&cx, CONTROLLER, CONCURRENCY, due, advance).await;
}

async fn advance(cx: Arc<Context>, name: String) -> Result<Duration, Error> {
    for _ in 0..MOST_STEPS_AT_ONCE {
        let next = {
            let store = cx.cluster.store();
            store.claim(&name).and_then(|claim| Some((claim.clone(), work_for(&cx, &store, claim, cluster::now())?)))
        };
        let Some((claim, work)) = next else { return Ok(Duration::ZERO) };
        let span = claims::span(CONTROLLER, &claim);
        match work {
            Work::On(node, step) => take(&cx, &claim, &node, step).instrument(span).await?,
            Work::GiveUp => give_up(&cx, &claim).instrument(span).await?,
            Work::Discard => discard(&cx, &claim).instrument(span).await?,
        }
    }
    Ok(RECHECK)
}

fn work_for(cx: &Context, store: &Store, claim: &NodeClaim, now: Timestamp) -> Option<Work> {
    if lifecycle::has_reached(claim, INITIALIZED) || lifecycle::is_deleting(claim) {
        return None;
    }
    let node = store.node_by_provider_id(lifecycle::provider_id(claim)?);
    let is_overdue = lifecycle::launched_longer_ago(claim, cx.settings.registration_timeout, now);
    let Some(node) = node else {
        return (is_overdue && !lifecycle::has_reached(claim, REGISTERED)).then_some(Work::GiveUp);
    };
    let is_held = || steer::hold(cx, store, claim, node, now) != Hold::Over;
    if let Some(step) = next_step(claim, node, is_held, is_overdue) {
        return Some(Work::On(node.clone(), step));
    }
    let discards = is_overdue
        && is_useless(claim, node, &store.pods_on(&node.name), cx.settings.registration_timeout, now)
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
fn next_step(claim: &NodeClaim, node: &NodeRecord, is_held: impl Fn() -> bool, is_overdue: bool) -> Option<Step> {
    if node.deletion.is_some() {
        return None;
    }
    if !lifecycle::has_reached(claim, REGISTERED) {
        return match (is_adopted(node), has_unregistered_taint(node)) {
            (false, _) => Some(Step::Adopt),
            (true, true) => (!is_held()).then_some(Step::LiftTaint),
            (true, false) => Some(Step::MarkRegistered),
        };
    }
    let requests = lifecycle::requests(claim);
    let Some(obstacle) = startup_obstacle(claim, node).or_else(|| missing_resource(&requests, node)) else {
        return Some(Step::MarkInitialized);
    };
    let reason = if is_overdue { NeverJoined::Initialization.code() } else { obstacle.reason() };
    let message = obstacle.message();
    let is_said = condition::find(lifecycle::conditions(claim), INITIALIZED)
        .is_some_and(|said| said.reason == reason && said.message == message);
    (!is_said).then_some(Step::Explain { reason, message })
}

/// The names of the nodes that have joined, and whose claims are yet to be marked as registered.
pub(super) fn unfinished(store: &Store) -> impl Iterator<Item = &str> {
    let open = store.claims().filter(|claim| lifecycle::awaits_registration(claim));
    let nodes = open.filter_map(|claim| store.node_by_provider_id(lifecycle::provider_id(claim)?));
    nodes.filter(|node| node.deletion.is_none()).map(|node| node.name.as_str())
}

pub(super) fn is_adopted(node: &NodeRecord) -> bool {
    node.finalizers.iter().any(|name| name == keys::TERMINATION_FINALIZER)
}

pub(super) fn has_unregistered_taint(node: &NodeRecord) -> bool {
    node.taints.iter().any(|taint| taint.key == keys::UNREGISTERED_TAINT)
}

/// Whether the unregistered taint is all that still keeps the node's pods away.
pub(super) fn has_started(claim: &NodeClaim, node: &NodeRecord) -> bool {
    let is_passing = |taint: &Taint| taint.is_ephemeral() || is_startup_taint(claim, taint);
    node.ready && !node.taints.iter().any(|taint| taint.key != keys::UNREGISTERED_TAINT && is_passing(taint))
}

fn is_startup_taint(claim: &NodeClaim, taint: &Taint) -> bool {
    let mut listed = claim.spec.startup_taints.iter().map(convert::taint);
    listed.any(|listed| listed.key == taint.key && listed.effect == taint.effect)
}

fn startup_obstacle<'a>(claim: &NodeClaim, node: &'a NodeRecord) -> Option<StartupObstacle<'a>> {
    if !node.ready {
        return Some(StartupObstacle::NotReady);
    }
    let startup = node.taints.iter().find(|taint| is_startup_taint(claim, taint)).map(StartupObstacle::StartupTaint);
    startup.or_else(|| node.taints.iter().find(|taint| taint.is_ephemeral()).map(StartupObstacle::EphemeralTaint))
}

fn missing_resource<'a>(requests: &'a Resources, node: &NodeRecord) -> Option<StartupObstacle<'a>> {
    let (name, _) = requests
        .iter()
        .find(|(name, amount)| *amount > Quantity::ZERO && node.allocatable.get(name) == Quantity::ZERO)?;
    Some(StartupObstacle::MissingResource(name))
}

async fn take(cx: &Context, claim: &NodeClaim, node: &NodeRecord, step: Step) -> Result<(), ApiError> {
    match step {
        Step::Adopt => {
            if !has_unregistered_taint(node) {
                let message = format!("the node joined without the taint {}", keys::UNREGISTERED_TAINT);
                cx.cluster.event(
                    Subject::of(Kind::NodeClaim, &claim.metadata),
                    true,
                    "UnregisteredTaintMissing",
                    message,
                );
            }
            node_edits::adopt(cx, claim, node, steer::is_wanted(cx, claim)).await?;
        }
        Step::LiftTaint => node_edits::lift_taint(cx, node, None).await?,
        Step::MarkRegistered => {
            mark(cx, claim, node, keys::REGISTERED, REGISTERED).await?;
            cx.metrics.node_created(claim.labels());
            tracing::info!(node = %node.name, "registered nodeclaim");
            name_instance(cx, node);
        }
        Step::Explain { reason, message } => {
            // The stored reason is what keeps a second report away, after a restart too.
            let said = condition::find(lifecycle::conditions(claim), INITIALIZED);
            let times_out =
                reason == NeverJoined::Initialization.code() && said.is_none_or(|said| said.reason != reason);
            let (generation, now) = (claim.metadata.generation, cluster::now());
            let edit = |status: &mut NodeClaimStatus| {
                let unknown = ConditionStatus::Unknown;
                condition::set(&mut status.conditions, INITIALIZED, unknown, reason, &message, generation, now);
            };
            claims::update_status(cx, &claim.name_any(), edit).await?;
            if times_out {
                tracing::warn!(reason, error = %message, "node was not initialized in time");
                cx.outages.record_unless_dud(cx, claim, INITIALIZED, NeverJoined::Initialization.refusal(&message));
            }
        }
        Step::MarkInitialized => {
            mark(cx, claim, node, keys::INITIALIZED, INITIALIZED).await?;
            cx.outages.joined(cx, lifecycle::pool(claim));
            tracing::info!("initialized nodeclaim");
        }
    }
    Ok(())
}

/// Records a stage on the node, and then on the claim.
async fn mark(cx: &Context, claim: &NodeClaim, node: &NodeRecord, label: &str, stage: &str) -> Result<(), ApiError> {
    node_edits::set_flag(cx, node, label).await?;
    let edit = |status: &mut NodeClaimStatus| {
        status.node_name = Some(node.name.clone());
        condition::set(&mut status.conditions, stage, true, stage, "", claim.metadata.generation, cluster::now());
    };
    claims::update_status(cx, &claim.name_any(), edit).await
}

/// The name only helps people, so nothing waits for it.
fn name_instance(cx: &Context, node: &NodeRecord) {
    let (cloud, name) = (cx.cloud.clone(), node.name.clone());
    let Some(provider_id) = node.provider_id.clone() else { return };
    let naming = async move {
        for pause in NAMING_PAUSES {
            sleep(Duration::from_secs(pause)).await;
            let Err(error) = cloud.name_instance(&provider_id, &name).await else { return };
            tracing::debug!(%error, "could not name instance");
        }
    };
    tokio::spawn(naming.in_current_span());
}

async fn give_up(cx: &Context, claim: &NodeClaim) -> Result<(), ApiError> {
    // On a stale view the node may well be there.
    if !cx.cluster.is_fresh() {
        return Ok(());
    }
    let detail = explain::never_registered_message(cx.settings.registration_timeout);
    cx.outages.record_unless_dud(cx, claim, INITIALIZED, NeverJoined::Registration.refusal(&detail));
    claims::remove(cx, claim, Removal { cause: Cause::NeverRegistered, detail }).await
}

async fn discard(cx: &Context, claim: &NodeClaim) -> Result<(), ApiError> {
    if !cx.cluster.is_fresh() {
        return Ok(());
    }
    let obstacle = condition::find(lifecycle::conditions(claim), INITIALIZED).map_or("", |said| said.message.as_str());
    let detail = explain::never_initialized_message(obstacle);
    claims::remove(cx, claim, Removal { cause: Cause::NeverRegistered, detail }).await
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A claim for one GPU with the startup taint `cni`.
    pub fn claim(conditions: Value) -> NodeClaim {
        serde_json::from_value(json!({
            "metadata": { "name": "c", "uid": "claim-uid" },
            "spec": {
                "nodeClassRef": { "group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default" },
                "requirements": [],
                "resources": { "requests": { "nvidia.com/gpu": "1" } },
                "startupTaints": [{ "key": "cni", "effect": "NoSchedule" }],
            },
            "status": { "conditions": conditions },
        }))
        .unwrap()
    }

    /// An adopted, Ready node with one GPU and these NoSchedule taints.
    pub fn node(taints: &[&str]) -> NodeRecord {
        let taints: Vec<_> = taints.iter().map(|key| json!({ "key": key, "effect": "NoSchedule" })).collect();
        convert::node(&json!({
            "metadata": { "name": "n", "finalizers": [keys::TERMINATION_FINALIZER] },
            "spec": { "taints": taints },
            "status": {
                "allocatable": { "nvidia.com/gpu": "1" },
                "conditions": [{ "type": "Ready", "status": "True" }],
            },
        }))
        .unwrap()
    }

    fn reason(node: &NodeRecord, is_overdue: bool) -> &'static str {
        let registered = claim(json!([{ "type": REGISTERED, "status": "True" }]));
        match next_step(&registered, node, || false, is_overdue) {
            Some(Step::Explain { reason, .. }) => reason,
            Some(Step::MarkInitialized) => INITIALIZED,
            other => panic!("unexpected {other:?}"),
        }
    }

    #[test]
    fn a_claim_is_registered_only_after_its_taint_is_lifted() {
        let step = |node: &NodeRecord, is_held: bool| next_step(&claim(json!([])), node, || is_held, false);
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
        assert_eq!(next_step(&reported, &stuck, || false, true), None);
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
