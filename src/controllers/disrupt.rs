//! Gives back empty, drifted and underutilized nodes: looks for moves, waits to see that they hold, and starts them.

mod execution;
mod marks;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::{Id, JoinError, JoinSet, spawn_blocking},
    time::{Instant, sleep},
};

use self::{
    execution::{Execution, Lesson},
    marks::Abandoned,
};
use super::{
    Context,
    terminate::{budget_names, subjects},
};
use crate::{
    cluster,
    disruption::{self, Backoff, BudgetUse, Held, Move, Options, Pass, Scope},
    explain,
    model::{Cause, DisruptionReason, Snapshot, Timestamp},
    telemetry::{self, DisruptionGauges},
    units::Price,
};

const CONTROLLER: &str = "disruption";
const CONCURRENCY: usize = 20;
/// In disruption intervals, the first pause for the claims of a failed move, and for a pool whose move was undone.
const CLAIM_REST: u32 = 6;
const POOL_REST: u32 = 30;
/// A pass that finds nothing is followed by a gap this many times as long, up to [`LONGEST_GAP`].
const GAP_FACTOR: u32 = 50;
const LONGEST_GAP: Duration = Duration::from_secs(120);

pub async fn run(cx: Arc<Context>) {
    let mut mover = Mover::new(cx);
    loop {
        if mover.cx.cluster.is_fresh() {
            mover.sweep().await;
            let moves = mover.look().await;
            mover.start(moves).await;
        }
        mover.rest().await;
    }
}

/// `None` while nothing may be decided on the store.
fn fresh_snapshot(cx: &Context) -> Option<Snapshot> {
    cx.cluster.is_fresh().then(|| cx.cluster.store().snapshot(cluster::now()))
}

/// Keeps planning off the threads that provisioning needs.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    spawn_blocking(work)
        .await
        .inspect_err(|error| tracing::error!(controller = CONTROLLER, %error, "planning failed"))
        .ok()
}

struct View {
    snapshot: Snapshot,
    /// The machines that pending pods are expected on.
    nominated: BTreeSet<String>,
}

impl View {
    fn take(cx: &Context) -> Option<Self> {
        let snapshot = fresh_snapshot(cx)?;
        let nominated = snapshot.machines.iter().map(|machine| &machine.facts).filter(|facts| {
            cx.is_nominated(&facts.name) || facts.claim.as_ref().is_some_and(|claim| cx.is_nominated(&claim.name))
        });
        let nominated = nominated.map(|facts| facts.name.clone()).collect();
        Some(Self { snapshot, nominated })
    }
}

/// All that a pass depends on but the clock.
#[derive(PartialEq)]
struct Inputs {
    revision: u64,
    scope: Scope,
    nominated: BTreeSet<String>,
    /// These follow their schedules.
    budgets: Vec<BudgetUse>,
    /// It moves on when a wait runs out.
    next_timer: Option<Timestamp>,
}

struct Mover {
    cx: Arc<Context>,
    options: Options,
    tasks: JoinSet<Lesson>,
    moving: HashMap<Id, Move>,
    resting_claims: Backoff,
    resting_pools: Backoff,
    /// Of the last pass, if it found nothing to do.
    fruitless: Option<Inputs>,
    next_look: Instant,
}

impl Mover {
    fn new(cx: Arc<Context>) -> Self {
        let settings = &cx.settings;
        Self {
            options: Options {
                min_saving_percent: settings.consolidation_min_saving_percent,
                min_hourly_saving: Price::from_dollars(settings.consolidation_min_hourly_saving),
                spot_to_spot: settings.gate("SpotToSpotConsolidation"),
            },
            tasks: JoinSet::new(),
            moving: HashMap::new(),
            resting_claims: Backoff::new(settings.disruption_interval.saturating_mul(CLAIM_REST)),
            resting_pools: Backoff::new(settings.disruption_interval.saturating_mul(POOL_REST)),
            fruitless: None,
            next_look: Instant::now(),
            cx,
        }
    }

    /// Waits for the next interval, or for the end of a move.
    async fn rest(&mut self) {
        let mut finished = tokio::select! {
            Some(joined) = self.tasks.join_next_with_id() => Some(joined),
            () = sleep(self.cx.settings.disruption_interval) => None,
        };
        while let Some(joined) = finished.take().or_else(|| self.tasks.try_join_next_with_id()) {
            self.learn(joined);
        }
    }

    fn learn(&mut self, joined: Result<(Id, Lesson), JoinError>) {
        let (id, lesson) = joined.unwrap_or_else(|error| (error.id(), Lesson::Failed));
        let Some(step) = self.moving.remove(&id) else { return };
        self.next_look = Instant::now();
        let now = cluster::now();
        match lesson {
            Lesson::None => {}
            Lesson::Failed => {
                for claim in step.claims() {
                    self.resting_claims.strike(&claim, now);
                }
            }
            Lesson::Undone => {
                for nodepool in step.machines.iter().filter_map(|facts| facts.pool()).collect::<BTreeSet<_>>() {
                    let pause = explain::text::span(self.resting_pools.strike(nodepool, now));
                    tracing::info!(
                        controller = CONTROLLER, nodepool, %pause,
                        "pausing consolidation, since the pods of its last move needed a new node"
                    );
                }
            }
        }
    }

    /// Undoes the moves that nobody is working on, so that no node stays tainted for good.
    async fn sweep(&mut self) {
        let moving = self.moving.values().flat_map(Move::claims).collect();
        let abandoned = Abandoned::find(&self.cx.cluster.store(), &moving);
        if let Err(error) = abandoned.undo(&self.cx, "it no longer holds, or the controller restarted").await {
            tracing::warn!(controller = CONTROLLER, %error, "could not undo a move");
        }
    }

    /// Runs a pass, unless it could only find what the last one did, or that one was too costly to repeat yet.
    async fn look(&mut self) -> Vec<Move> {
        if Instant::now() < self.next_look {
            return Vec::new();
        }
        let revision = self.cx.cluster.store().revision();
        let Some(View { snapshot, nominated }) = View::take(&self.cx) else { return Vec::new() };
        let scope = Scope {
            busy: self.moving.values().any(Move::needs_room),
            resting_claims: self.resting_claims.resting(snapshot.now),
            resting_pools: self.resting_pools.resting(snapshot.now),
        };
        let (budgets, next_timer) = (disruption::budget_use(&snapshot), disruption::next_timer(&snapshot));
        let inputs = Inputs { revision, scope, nominated, budgets, next_timer };
        if self.fruitless.as_ref() == Some(&inputs) {
            return Vec::new();
        }

        let (options, started) = (self.options, Instant::now());
        let planned = compute(move || {
            let nominated = |name: &str| inputs.nominated.contains(name);
            let pass = disruption::next_moves_within(&snapshot, &options, &nominated, &inputs.scope);
            (pass, inputs)
        });
        let planned = planned.await;
        self.cx.metrics.reconciled(CONTROLLER, started.elapsed(), planned.is_some());
        let Some((pass, inputs)) = planned else { return Vec::new() };
        self.cx.metrics.disruption_evaluated(started.elapsed());
        self.cx.metrics.set_disruption(gauges(&pass, &inputs.budgets));
        pass.held.iter().for_each(|held| announce(&self.cx, held));
        if pass.moves.is_empty() {
            self.next_look = Instant::now() + started.elapsed().saturating_mul(GAP_FACTOR).min(LONGEST_GAP);
        }
        self.fruitless = pass.moves.is_empty().then_some(inputs);
        pass.moves
    }

    /// One at a time, so that each is checked against the budgets and room that those before it have left.
    async fn start(&mut self, moves: Vec<Move>) {
        if moves.iter().any(|step| step.reason != DisruptionReason::Drifted) {
            sleep(self.cx.settings.consolidation_validation_delay).await;
        }
        for planned in moves {
            if let Some(execution) = Execution::start(&self.cx, self.options, planned).await {
                let step = execution.step.clone();
                let id = self.tasks.spawn(execution.finish(self.cx.clone())).id();
                self.moving.insert(id, step);
            }
        }
    }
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

fn announce(cx: &Context, held: &Held) {
    let pair = held.machine.claim.as_ref().and_then(|claim| marks::pair(&cx.cluster.store(), &claim.name));
    let Some(((claim, node), block)) = pair.zip(held.blocks.first()) else { return };
    let message =
        format!("The node is {}, but {}", Cause::from(held.reason).as_str(), explain::pod_block_message(block));
    for about in subjects(Some(&claim), node.as_deref()) {
        cx.cluster.event(about, false, "DisruptionBlocked", message.clone());
    }
}
