//! Steers kube-scheduler towards the plan, by nominating a new node's pods just before its last taint is lifted.
//!
//! Any node event makes the scheduler retry every waiting pod, and a failed attempt clears the pod's nomination. So the
//! nodes of one batch are released together, and a cleared nomination is written again, also while a released node still
//! waits for a device or a start-up taint. Steering fails open: whatever happens here, registration ends the [`Hold`].

mod hints;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use self::hints::{Hints, Round};
use crate::cluster::Pace;
use crate::{
    api::NodeClaim,
    controllers::{
        claims::{
            node_edits,
            startup::{self, Hold},
            writes,
        },
        runtime::{
            Env,
            workers::{Alarm, RESYNC},
        },
    },
    convert::{NodeRecord, lifecycle},
    model::keys,
    state::Topics,
};

const CONTROLLER: &str = "steering";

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
/// Between two looks at the hints, which hold the store's lock for longer the more claims there are.
const TICK: Duration = Duration::from_millis(25);
const TICK_PER_CLAIM: Duration = Duration::from_micros(400);
const LONGEST_TICK: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

type Held = (Arc<NodeClaim>, Arc<NodeRecord>);

/// Paced, a large batch's hints would be cleared faster than they are written.
pub async fn run(env: Arc<Env>) {
    Pace::exempt(steer(env)).await;
}

async fn steer(env: Arc<Env>) {
    let wakes = env.cluster.wakes(Topics::NODES | Topics::CLAIMS | Topics::UNBOUND_PODS | Topics::PLACEMENTS);
    let attempts = env.cluster.wakes(Topics::UNBOUND_PODS);
    let (mut hints, mut gathering) = (Hints::default(), Gathering::default());
    loop {
        wakes.take();
        let (releasable, expects_siblings) = survey(&env);
        let names = releasable.iter().map(|(_, node)| node.name.clone()).collect();
        if gathering.is_complete(names, expects_siblings, Instant::now()) {
            release(&env, &releasable, &mut hints).await;
        }
        // A cleared hint makes the scheduler try every pod again, so one that is written in mid-round would start the next.
        for _ in 0..MOST_ROUNDS {
            attempts.take();
            sleep(tick(&env)).await;
            if attempts.take() == Topics::NONE {
                break;
            }
        }
        if hints.reconcile(&env, &BTreeSet::new()).await == Round::Failed {
            sleep(RETRY_PAUSE).await;
        } else {
            wakes.news_within(if releasable.is_empty() { RESYNC } else { SETTLE / 3 }).await;
        }
    }
}

fn tick(env: &Env) -> Duration {
    let claims = env.store().claim_count().try_into().unwrap_or(u32::MAX);
    TICK_PER_CLAIM.saturating_mul(claims).clamp(TICK, LONGEST_TICK)
}

/// The nodes that can be released, and whether others of their batches are still to come.
fn survey(env: &Env) -> (Vec<Held>, bool) {
    let (store, mut alarm) = (env.store(), Alarm::new(env.now()));
    let (mut releasable, mut coming) = (Vec::new(), Vec::new());
    for claim in store.claims().filter(|claim| lifecycle::awaits_registration(claim) && startup::is_steered(env, claim))
    {
        match store.node_of(claim).filter(|node| node.is_adopted()) {
            Some(node) if node.deletion.is_some() || !node.has_taint(keys::UNREGISTERED_TAINT) => {}
            Some(node) => match startup::hold(env, &store, claim, node, &mut alarm) {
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

async fn release(env: &Env, batch: &[Held], hints: &mut Hints) {
    // A fresh pass knows the types that the cloud really picked.
    let revision = env.store().revision();
    let is_planned = || env.store().placements().revision >= revision;
    timeout(PASS_TIMEOUT, env.cluster.until(Topics::PLACEMENTS, is_planned)).await.ok();
    let releasing = batch.iter().map(|(claim, _)| claim.name_any()).collect();
    let until_they_stand = async {
        for _ in 0..MOST_ROUNDS {
            if hints.reconcile(env, &releasing).await == Round::Idle {
                break;
            }
            sleep(QUIET).await;
        }
    };
    timeout(NOMINATION_TIMEOUT, until_they_stand).await.ok();

    // Reading first leaves only the writes, which then land as close together as they can.
    let reads = join_all(batch.iter().map(|(_, node)| node_edits::read(env, node)));
    let (copies, ()) = tokio::join!(reads, sleep(NOMINATION_LEAD));
    let mut lifts = Vec::new();
    for ((claim, node), live) in batch.iter().zip(copies) {
        lifts.push(lift(env, node, live.ok().flatten()).instrument(writes::span(CONTROLLER, claim)));
    }
    // The first lift wakes every pod, and one whose own node is still closed loses its hint.
    let rewriting = async {
        loop {
            hints.reconcile(env, &releasing).await;
            sleep(tick(env)).await;
        }
    };
    let lifted = tokio::select! {
        biased;
        lifted = join_all(lifts) => lifted,
        never = rewriting => never,
    };
    tracing::debug!(controller = CONTROLLER, nodes = batch.len(), "released nodes");
    if lifted.contains(&false) {
        sleep(RETRY_PAUSE).await;
    }
}

async fn lift(env: &Env, node: &NodeRecord, live: Option<serde_json::Value>) -> bool {
    let lifted = node_edits::lift_taint(env, node, live).await;
    lifted
        .inspect_err(|error| tracing::warn!(node = %node.name, %error, "could not lift the unregistered taint"))
        .is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(count: u32) -> BTreeSet<String> {
        (0..count).map(|number| number.to_string()).collect()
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
