//! Steers kube-scheduler towards the plan, by nominating a new node's pods just before its last taint is lifted.
//!
//! Any node event makes the scheduler retry every waiting pod, and a failed attempt clears the pod's nomination. So the
//! nodes of one batch are released together, and a cleared nomination is written again. Steering fails open: whatever
//! happens here, registration lifts the taint once [`HOLD_LIMIT`] has passed, or the leader is stopping.

mod hints;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use self::hints::Hints;
use super::{
    Context, claims, lifecycle,
    register::{self, node_edits},
};
use crate::{
    api::NodeClaim,
    cluster,
    convert::NodeRecord,
    model::{PodShape, Taint, Timestamp, has_passed, keys},
    state::Store,
};

const CONTROLLER: &str = "steering";

/// The longest that a node keeps the unregistered taint for steering's sake, from its creation.
const HOLD_LIMIT: Duration = Duration::from_secs(30);
/// Claims that were created this close together belong to one batch.
const BATCH_SPAN: Duration = Duration::from_secs(5);
/// How long after the last node became releasable its batch is released, when no sibling is missing.
const SETTLE: Duration = Duration::from_millis(300);
/// The same, when siblings are still on their way.
const SIBLING_WAIT: Duration = Duration::from_secs(2);
/// The longest that a releasable node waits for others.
const GATHER_LIMIT: Duration = Duration::from_secs(8);
const PASS_TIMEOUT: Duration = Duration::from_secs(5);
const NOMINATION_TIMEOUT: Duration = Duration::from_secs(10);
/// The scheduler may still be retrying pods for the nodes' arrival. It has stopped once it clears no hint for this long.
const QUIET: Duration = Duration::from_millis(300);
const MOST_ROUNDS: usize = 6;
/// Lets the scheduler's watch of pods catch up before its watch of nodes wakes it.
const NOMINATION_LEAD: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(5);

/// Where a node with the unregistered taint stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// It could take no pods yet anyway.
    Starting,
    Releasable,
    /// The taint must go now, without steering.
    Over,
}

type Held = (Arc<NodeClaim>, Arc<NodeRecord>);

/// Only a claim that was made for waiting pods has any to steer.
pub(super) fn is_wanted(cx: &Context, claim: &NodeClaim) -> bool {
    !cx.settings.disable_pod_steering
        && !cx.is_stopping()
        && lifecycle::annotation(claim, keys::PLANNED_PODS).is_some()
        && lifecycle::annotation(claim, keys::REPLACES).is_none_or(str::is_empty)
}

pub(super) fn hold(cx: &Context, store: &Store, claim: &NodeClaim, node: &NodeRecord, now: Timestamp) -> Hold {
    if !is_wanted(cx, claim) || has_passed(node.created, HOLD_LIMIT, now) {
        Hold::Over
    } else if register::has_started(claim, node) {
        Hold::Releasable
    } else if store.daemons().iter().any(|daemon| is_kept_off_by_hold(daemon, node)) {
        // The node may be waiting for this very DaemonSet.
        Hold::Over
    } else {
        Hold::Starting
    }
}

/// Whether the daemon could run on the node now, but for the unregistered taint.
fn is_kept_off_by_hold(daemon: &PodShape, node: &NodeRecord) -> bool {
    let repels = |taint: &&Taint| taint.is_hard() && !taint.is_tolerated_by(&daemon.tolerations);
    let mut repelling = node.taints.iter().filter(repels).peekable();
    repelling.peek().is_some()
        && repelling.all(|taint| taint.key == keys::UNREGISTERED_TAINT)
        && daemon.node_terms.matches(&node.labels)
}

pub async fn run(cx: Arc<Context>) {
    let mut hints = Hints::inherit(&cx.cluster.store());
    let mut changes = cx.cluster.changes();
    let mut gathering = Gathering::default();
    loop {
        let seen = changes.borrow_and_update().machines;
        let (releasable, expects_siblings) = survey(&cx, cluster::now());
        let names = releasable.iter().map(|(_, node)| node.name.clone()).collect();
        if gathering.is_complete(names, expects_siblings, Instant::now()) {
            release(&cx, &releasable, &mut hints).await;
        }
        hints.withdraw_stale(&cx).await;
        hints.write_missing(&cx).await;

        sleep(TICK).await;
        if releasable.is_empty() && hints.is_empty() {
            let changed = async { changes.wait_for(|changes| changes.machines != seen).await.is_ok() };
            timeout(IDLE_TICK, changed).await.ok();
        }
    }
}

/// The nodes that can be released, and whether others of their batches are still to come.
fn survey(cx: &Context, now: Timestamp) -> (Vec<Held>, bool) {
    let store = cx.cluster.store();
    let (mut releasable, mut coming) = (Vec::new(), Vec::new());
    for claim in store.claims().filter(|claim| lifecycle::awaits_registration(claim) && is_wanted(cx, claim)) {
        let node = lifecycle::provider_id(claim).and_then(|id| store.node_by_provider_id(id));
        match node.filter(|node| register::is_adopted(node)) {
            Some(node) if node.deletion.is_some() || !register::has_unregistered_taint(node) => {}
            Some(node) => match hold(cx, &store, claim, node, now) {
                Hold::Releasable => releasable.push((claim.clone(), node.clone())),
                Hold::Starting => coming.push(lifecycle::created(claim)),
                Hold::Over => {}
            },
            None => coming.push(lifecycle::created(claim)),
        }
    }
    let expects_siblings = releasable.iter().any(|(claim, _)| {
        let created = lifecycle::created(claim);
        coming.iter().any(|other| other.duration_since(created).unsigned_abs() <= BATCH_SPAN)
    });
    (releasable, expects_siblings)
}

/// Decides when the releasable nodes have waited long enough for each other.
#[derive(Default)]
struct Gathering {
    nodes: BTreeSet<String>,
    /// When the first and the latest of them became releasable.
    arrivals: Option<(Instant, Instant)>,
}

impl Gathering {
    fn is_complete(&mut self, nodes: BTreeSet<String>, expects_siblings: bool, now: Instant) -> bool {
        let (first, latest) = self.arrivals.unwrap_or((now, now));
        let latest = if nodes.is_subset(&self.nodes) { latest } else { now };
        let patience = if expects_siblings { SIBLING_WAIT } else { SETTLE };
        let is_complete = !nodes.is_empty() && (now - latest >= patience || now - first >= GATHER_LIMIT);
        let goes_on = !is_complete && !nodes.is_empty();
        *self = if goes_on { Self { nodes, arrivals: Some((first, latest)) } } else { Self::default() };
        is_complete
    }
}

async fn release(cx: &Context, batch: &[Held], hints: &mut Hints) {
    // A fresh pass knows the types that the cloud really picked.
    timeout(PASS_TIMEOUT, cx.next_pass()).await.ok();
    let mut wanted = Vec::new();
    for (claim, node) in batch {
        wanted.extend(cx.nominees(&claim.name_any()).into_iter().map(|pod| (pod, node.name.clone())));
    }
    let pods = wanted.len();
    hints.add(wanted);
    let until_they_stand = async {
        for _ in 0..MOST_ROUNDS {
            if !hints.write_missing(cx).await {
                break;
            }
            sleep(QUIET).await;
        }
    };
    timeout(NOMINATION_TIMEOUT, until_they_stand).await.ok();

    // Reading first leaves only the writes, which then land as close together as they can.
    let reads = join_all(batch.iter().map(|(_, node)| node_edits::read(cx, node)));
    let (copies, ()) = tokio::join!(reads, sleep(NOMINATION_LEAD));
    let mut lifts = Vec::new();
    for ((claim, node), live) in batch.iter().zip(copies) {
        lifts.push(lift(cx, node, live.ok().flatten()).instrument(claims::span(CONTROLLER, claim)));
    }
    // The first lift wakes every pod, and one whose own node is still closed loses its hint.
    let rewriting = async {
        loop {
            hints.write_missing(cx).await;
            sleep(TICK).await;
        }
    };
    let lifted = tokio::select! {
        lifted = join_all(lifts) => lifted,
        never = rewriting => never,
    };
    tracing::debug!(controller = CONTROLLER, nodes = batch.len(), pods, "released nodes");
    if lifted.contains(&false) {
        sleep(RETRY_PAUSE).await;
    }
}

async fn lift(cx: &Context, node: &NodeRecord, live: Option<serde_json::Value>) -> bool {
    let lifted = node_edits::lift_taint(cx, node, live).await;
    lifted
        .inspect_err(|error| tracing::warn!(node = %node.name, %error, "could not lift the unregistered taint"))
        .is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controllers::register::tests::node, model::Toleration};

    fn daemon(tolerated: &[Option<&str>]) -> PodShape {
        let toleration = |key: &Option<&str>| Toleration { key: key.map(str::to_owned), value: None, effect: None };
        PodShape { tolerations: tolerated.iter().map(toleration).collect(), ..PodShape::default() }
    }

    fn names(count: u32) -> BTreeSet<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    #[test]
    fn only_a_daemon_that_could_otherwise_run_ends_the_hold() {
        let node = node(&["cni", keys::UNREGISTERED_TAINT]);
        assert!(is_kept_off_by_hold(&daemon(&[Some("cni")]), &node));
        assert!(!is_kept_off_by_hold(&daemon(&[None]), &node));
        assert!(!is_kept_off_by_hold(&daemon(&[]), &node));
    }

    #[test]
    fn a_whole_batch_goes_once_it_has_settled() {
        let (mut gathering, start) = (Gathering::default(), Instant::now());
        assert!(!gathering.is_complete(names(1), true, start));
        assert!(!gathering.is_complete(names(1), true, start + SETTLE));
        assert!(!gathering.is_complete(names(2), false, start + SETTLE * 2));
        assert!(gathering.is_complete(names(2), false, start + SETTLE * 3));
        assert!(!gathering.is_complete(names(0), false, start + GATHER_LIMIT));
    }

    #[test]
    fn neither_a_straggler_nor_a_trickle_holds_a_batch_for_long() {
        let (mut gathering, start) = (Gathering::default(), Instant::now());
        assert!(!gathering.is_complete(names(1), true, start));
        assert!(gathering.is_complete(names(1), true, start + SIBLING_WAIT));

        assert!(!gathering.is_complete(names(1), true, start));
        assert!(gathering.is_complete(names(2), true, start + GATHER_LIMIT));
    }
}
