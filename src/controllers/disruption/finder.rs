//! Looks for empty, drifted and underutilized nodes, waits to see that their moves hold, and begins them.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};

use super::{CONTROLLER, marks, records};
use crate::{
    api::NodeClaim,
    cluster::{ApiError, Subject},
    controllers::{
        claims::{
            spec,
            terminate::budget_names,
            writes::{Assumed, subjects},
        },
        runtime::{Env, Error},
    },
    disruption::{self, BudgetUse, Held, Milestone, Move, Note, Pass},
    explain,
    model::{Cause, DisruptionReason, MoveRecord, Snapshot, Timestamp},
    state::Topics,
    telemetry::{self, DisruptionGauges},
};

/// A pass that finds nothing is followed by a gap this many times as long, up to [`LONGEST_GAP`].
const GAP_FACTOR: u32 = 50;
const LONGEST_GAP: Duration = Duration::from_secs(120);
/// A pass weighs each machine and pod about this often.
const WEIGHINGS: usize = 10;
/// The longest that provisioning waits for a move's record and taints.
const LONGEST_MARKING: Duration = Duration::from_secs(3);

pub async fn run(env: Arc<Env>) {
    let wakes = env.cluster.wakes(Topics::CLUSTER | Topics::NOMINATED | Topics::VIEW);
    // Until then it is not known which machines pending pods are counting on.
    env.cluster.until(Topics::PLACEMENTS, || env.store().placements().revision > 0).await;
    loop {
        wakes.take();
        let Some(snapshot) = env.fresh_snapshot() else {
            env.cluster.until(Topics::VIEW, || env.cluster.is_fresh()).await;
            continue;
        };
        let (started, timer) = (Instant::now(), next_timer(&snapshot));
        let moves = look(&env, snapshot).await;
        let is_fruitless = moves.as_ref().is_some_and(Vec::is_empty);
        let gap =
            if is_fruitless { started.elapsed().saturating_mul(GAP_FACTOR).min(LONGEST_GAP) } else { Duration::ZERO };
        begin_all(&env, moves.unwrap_or_default()).await;
        rest(&env, gap.max(env.settings.disruption_interval)).await;
        match timer {
            _ if !is_fruitless => {}
            Some(timer) => wakes.news_within(env.seam().clock.until(timer)).await,
            None => wakes.news().await,
        }
    }
}

/// When a pass could decide otherwise though nothing changed. Budgets' schedules go by the minute.
fn next_timer(snapshot: &Snapshot) -> Option<Timestamp> {
    let has_schedule =
        snapshot.pools.iter().flat_map(|pool| &pool.disruption.budgets).any(|budget| budget.window.is_some());
    let next_minute = Timestamp::from_second((snapshot.now.as_second() / 60 + 1) * 60).ok();
    disruption::next_timer(snapshot).into_iter().chain(next_minute.filter(|_| has_schedule)).min()
}

/// The end of the last move cuts a rest short.
async fn rest(env: &Env, longest: Duration) {
    let is_moving = || !env.store().moves().is_empty();
    let was_moving = is_moving();
    timeout(longest, env.cluster.until(Topics::POOLS.when(was_moving), || was_moving && !is_moving())).await.ok();
}

/// `None` if the pass failed.
async fn look(env: &Env, snapshot: Snapshot) -> Option<Vec<Move>> {
    let (options, started) = (env.settings.consolidation(), Instant::now());
    let found = env.seam().compute(snapshot.size() * WEIGHINGS, move || {
        (disruption::find_moves(&snapshot, &options), disruption::budget_use(&snapshot), snapshot)
    });
    let found = found
        .await
        .inspect_err(|error| tracing::error!(controller = CONTROLLER, reason = "Panic", %error, "planning failed"));
    env.metrics.reconciled(CONTROLLER, started.elapsed(), found.is_ok());
    let (pass, budgets, snapshot) = found.ok()?;
    env.metrics.disruption_evaluated(started.elapsed());
    env.metrics.set_disruption(gauges(&pass, &budgets));
    pass.held.iter().for_each(|held| announce(env, held));
    announce_undersized(env, &snapshot);
    // A taint only steers, so the moves go on without it. With none to begin, the pass is made again.
    let tainted = marks::change_taints(env, pass.taints).await;
    let tainted =
        tainted.inspect_err(|error| tracing::warn!(controller = CONTROLLER, %error, "could not taint a node"));
    (tainted.is_ok() || !pass.moves.is_empty()).then_some(pass.moves)
}

fn announce_undersized(env: &Env, snapshot: &Snapshot) {
    for machine in snapshot.machines.iter().filter(|machine| machine.facts.pool().is_some()) {
        if let Some(pod) = disruption::turned_away(snapshot, machine)
            && let Some(node) = env.store().node(&machine.facts.name).cloned()
        {
            let message = explain::note_message(&Note::Undersized(pod.clone()));
            env.cluster.event(Subject::node(&node), true, "Undersized", message);
        }
    }
}

/// One at a time, so that each is checked against the budgets and room that those before it have left.
async fn begin_all(env: &Env, moves: Vec<Move>) {
    if moves.iter().any(|planned| planned.reason != DisruptionReason::Drifted) {
        sleep(env.settings.consolidation_validation_delay).await;
    }
    for planned in moves {
        let span = records::span(env, &planned.claims());
        if let Err(error) = begin(env, planned).await {
            span.in_scope(|| tracing::warn!(reason = error.cause(), %error, "could not begin a move"));
        }
    }
}

/// Stores the move as it would be planned now, if it still holds, and creates its replacements.
async fn begin(env: &Env, planned: Move) -> Result<(), Error> {
    let spending = env.cluster.spending().await;
    let Some(snapshot) = env.fresh_snapshot() else { return Ok(()) };
    let (options, span) = (env.settings.consolidation(), records::span(env, &planned.claims()));
    let checked = env.seam().compute(snapshot.size(), move || {
        disruption::recheck(&snapshot, &options, &planned).map(|found| (snapshot, found))
    });
    let (snapshot, found) = match checked.await? {
        Ok(checked) => checked,
        Err(blocker) => {
            span.in_scope(|| tracing::debug!(detail = %explain::blocker_message(&blocker), "dropped a move"));
            return Ok(());
        }
    };
    let Some(claims) = replacements(env, &found) else { return Ok(()) };
    let record = found.record(&snapshot, claims.iter().map(ResourceExt::name_any).collect());
    let record = MoveRecord { id: spec::random_suffix(env), detail: explain::move_message(&found), ..record };

    // Only replacements spend room under a limit, and the taints that free it come first.
    let spending = (!claims.is_empty()).then_some(spending);
    let patience = if spending.is_some() { LONGEST_MARKING } else { env.settings.launch_timeout };
    let marked = timeout(patience, store_and_mark(env, &snapshot, &record, &found))
        .await
        .unwrap_or(Err(ApiError::TimedOut(patience)));
    let assumed = found.replacements.iter().zip(claims).filter(|_| matches!(marked, Ok(true)));
    let creations: Vec<_> = assumed.map(|(node, claim)| Assumed::new(env, claim, node).create()).collect();
    drop(spending);

    let failure = join_all(creations).await.into_iter().find_map(Result::err).or(marked.err());
    let stored = env.store().moves().into_iter().find(|stored| stored.id == record.id);
    match (failure, stored) {
        (Some(error), Some(stored)) if !record.replacements.is_empty() => {
            Ok(records::call_off(env, &stored, &error.to_string(), true, false, &snapshot).await?)
        }
        (failure, _) => failure.map_or(Ok(()), |error| Err(error.into())),
    }
}

/// `None` if a pool has gone since the snapshot.
fn replacements(env: &Env, found: &Move) -> Option<Vec<NodeClaim>> {
    let (store, replaced) = (env.store(), found.claims());
    let claims = found
        .replacements
        .iter()
        .map(|node| Some(spec::claim_for(store.pool(&node.pool)?, node, &replaced, &spec::random_suffix(env))));
    claims.collect()
}

async fn store_and_mark(env: &Env, snapshot: &Snapshot, record: &MoveRecord, found: &Move) -> Result<bool, ApiError> {
    if !records::write(env, None, Some(record), None, Some((snapshot, Milestone::Begun))).await? {
        return Ok(false);
    }
    env.metrics.disruption_decided(records::labels(record));
    records::span(env, &record.claims).in_scope(|| {
        let reason = record.cause().as_str();
        tracing::info!(reason, pods = found.evictions, detail = record.detail, "disrupting node(s)");
    });
    marks::mark(env, record, &record.claims).await.map(|()| true)
}

fn gauges(pass: &Pass, budgets: &[BudgetUse]) -> DisruptionGauges {
    let budgets = budgets.iter().map(|budget| {
        let figures = telemetry::BudgetUse { allowed: budget.allowed(), consuming: budget.used };
        ((budget.pool.clone(), budget.reason), figures)
    });
    let mut pdbs = telemetry::PdbCounts::new();
    for budget in pass.held.iter().flat_map(|held| budget_names(&held.blocks)) {
        *pdbs.entry(budget).or_default() += 1;
    }
    DisruptionGauges { eligible: pass.eligible.clone(), budgets: budgets.collect(), pdbs }
}

fn announce(env: &Env, held: &Held) {
    let store = env.store();
    let claim = held.machine.claim.as_ref().and_then(|claim| store.claim(&claim.name));
    let Some((claim, block)) = claim.zip(held.blocks.first()) else { return };
    let message =
        format!("The node is {}, but {}", Cause::from(held.reason).as_str(), explain::pod_block_message(block));
    for about in subjects(Some(claim), store.node_of(claim).map(AsRef::as_ref)) {
        env.cluster.event(about, false, "DisruptionBlocked", message.clone());
    }
}
