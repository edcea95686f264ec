//! One move: its nodes are tainted, replacements come up, it is checked again, and only then is anything deleted.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::MutexGuard,
    time::{Instant, sleep, timeout},
};
use tracing::{Instrument, Span};

use super::{
    CONTROLLER, View, compute, fresh_snapshot,
    marks::{self, Abandoned},
};
use crate::{
    cluster::ApiError,
    controllers::{
        Context,
        claims::{self, Assumed},
        drain::{nodes::TAINT_DELAY, roll_call::RollCall},
        lifecycle,
    },
    disruption::{self, Blocker, Move, Options},
    explain,
    model::{Cause, DisruptionReason, MachineFacts, Pod, Removal, Snapshot},
    telemetry::MoveLabels,
};

const POLL: Duration = Duration::from_millis(500);
/// The longest that provisioning waits for a move's taints.
const LONGEST_TAINTING: Duration = Duration::from_secs(3);
/// How long evicted pods take to be made anew and tried by kube-scheduler.
const RESCHEDULING: Duration = Duration::from_secs(2);
/// A drain that takes longer does not hold up the next move.
const LONGEST_SETTLING: Duration = Duration::from_secs(60);

/// A move whose machines are tainted.
pub struct Execution {
    pub step: Move,
    options: Options,
    replacements: Vec<String>,
    /// What went wrong at its start, so that it can only be called off.
    setback: Option<Setback>,
}

/// What the next passes should learn from a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lesson {
    None,
    /// The same move would probably fail again.
    Failed,
    /// Launches for the evicted pods ate up the saving.
    Undone,
}

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error("{}", explain::blocker_message(.0))]
    Blocked(Blocker),
    #[error("it could not be confirmed in time")]
    TimedOut,
    #[error("its check failed")]
    Unchecked,
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("its nodes could not be tainted in time")]
    SlowToTaint,
    #[error("nodepool {0} is gone")]
    PoolGone(String),
}

impl Execution {
    /// Begins the move as it would be planned now, if it still holds.
    pub async fn start(cx: &Context, options: Options, planned: Move) -> Option<Self> {
        let planning = cx.planning.lock().await;
        let (view, about) = (View::take(cx)?, span(&planned));
        let checked = compute(move || {
            disruption::recheck(&view.snapshot, &options, &|name| view.nominated.contains(name), &planned)
        });
        let step = match checked.await? {
            Ok(step) => step,
            Err(blocker) => {
                let detail = explain::blocker_message(&blocker);
                about.in_scope(|| tracing::debug!(%detail, "dropped a move"));
                return None;
            }
        };
        // Only replacements spend room under a limit.
        let planning = (!step.replacements.is_empty()).then_some(planning);

        let mut execution = Self { step, options, replacements: Vec::new(), setback: None };
        cx.metrics.disruption_decided(execution.labels());
        span(&execution.step).in_scope(|| {
            tracing::info!(
                reason = Cause::from(execution.step.reason).as_str(),
                pods = execution.step.evictions,
                detail = %explain::move_message(&execution.step),
                "disrupting node(s)"
            )
        });
        execution.setback = execution.launch(cx, planning).await.err();
        Some(execution)
    }

    /// The taint comes first, since it frees the room under the limits that the replacements take.
    async fn launch(&mut self, cx: &Context, planning: Option<MutexGuard<'_, ()>>) -> Result<(), Setback> {
        let patience = if planning.is_some() { LONGEST_TAINTING } else { cx.settings.launch_timeout };
        timeout(patience, marks::put_on(cx, &self.step)).await.map_err(|_| Setback::SlowToTaint)??;
        let (replaced, mut creations, mut outcome) = (self.step.claims(), Vec::new(), Ok(()));
        for node in &self.step.replacements {
            let pool = cx.cluster.store().pool(&node.pool).cloned();
            match pool {
                Some(pool) => creations.push(Assumed::new(cx, &pool, node, &replaced).create()),
                None => outcome = Err(Setback::PoolGone(node.pool.clone())),
            }
        }
        drop(planning);
        for created in join_all(creations).await {
            match created {
                Ok(name) => self.replacements.push(name),
                Err(error) => outcome = Err(error.into()),
            }
        }
        // Pending pods may have been counting on the tainted machines.
        cx.wake_provisioner();
        outcome
    }

    fn labels(&self) -> MoveLabels {
        let step = &self.step;
        MoveLabels { reason: step.reason, nodes: step.machines.len(), replaces: !step.replacements.is_empty() }
    }

    pub async fn finish(mut self, cx: Arc<Context>) -> Lesson {
        if let Some(setback) = self.setback.take() {
            let lesson = self.call_off(&cx, &setback).await;
            // The end of a move starts the next pass, which would meet the same refusal.
            sleep(cx.settings.disruption_interval).await;
            return lesson;
        }
        let (before, confirmed) = match self.confirmation(&cx).await {
            Ok(confirmed) => confirmed,
            Err(setback) => return self.call_off(&cx, &setback).await,
        };
        // The machines that dropped out, and those whose deletion fails, are untainted by the next sweep.
        if let Err(error) = remove_machines(&cx, &confirmed).await {
            span(&confirmed).in_scope(|| tracing::warn!(%error, "could not delete every nodeclaim of a move"));
            // Machines without pods do not rest, so the next pass would list and try them again at once.
            sleep(cx.settings.disruption_interval).await;
            return Lesson::Failed;
        }
        if !confirmed.needs_room() {
            return Lesson::None;
        }
        let after = settled(&cx, &before, &confirmed).await;
        let is_undone = after.is_some_and(|after| disruption::was_undone(&before, &after, &confirmed));
        if is_undone { Lesson::Undone } else { Lesson::None }
    }

    /// Waits for the replacements, and gives the machines to delete with the snapshot that they were judged on.
    async fn confirmation(&self, cx: &Context) -> Result<(Snapshot, Move), Setback> {
        let (began, patience) = (Instant::now(), cx.settings.launch_timeout + cx.settings.registration_timeout);
        let (mut unlisted, mut roll_call) = (self.step.machines.clone(), RollCall::default());
        sleep(TAINT_DELAY).await;
        while began.elapsed() < patience {
            // The lists can take long, so the replacements are looked at again after them.
            if self.view_with_replacements(cx)?.is_some()
                && self.knows_every_pod(cx, &mut unlisted, &mut roll_call).await
                && let Some(snapshot) = self.view_with_replacements(cx)?
            {
                let (options, step, replacements) = (self.options, self.step.clone(), self.replacements.clone());
                let verdict = compute(move || {
                    disruption::confirm(&snapshot, &options, &step, &replacements).map(|step| (snapshot, step))
                });
                return verdict.await.ok_or(Setback::Unchecked)?.map_err(Setback::Blocked);
            }
            sleep(POLL).await;
        }
        Err(Setback::TimedOut)
    }

    /// A fresh snapshot, if the replacements are up in it.
    fn view_with_replacements(&self, cx: &Context) -> Result<Option<Snapshot>, Setback> {
        let Some(snapshot) = fresh_snapshot(cx) else { return Ok(None) };
        let are_up = disruption::replacements_ready(&snapshot, &self.replacements).map_err(Setback::Blocked)?;
        Ok(are_up.then_some(snapshot))
    }

    /// Whether the store has every pod that reached the old machines before their taint. Each that passes leaves
    /// `unlisted`. They are listed one at a time, so that a large move keeps no drain waiting for its own list.
    async fn knows_every_pod(
        &self,
        cx: &Context,
        unlisted: &mut Vec<Arc<MachineFacts>>,
        roll_call: &mut RollCall,
    ) -> bool {
        while let Some(facts) = unlisted.last().cloned() {
            match roll_call.is_complete(cx, &facts.name).await {
                Ok(true) => drop(unlisted.pop()),
                Ok(false) => break,
                Err(error) => {
                    span(&self.step).in_scope(|| tracing::warn!(%error, "could not list the pods of a move's node"));
                    sleep(cx.settings.disruption_interval).await;
                    break;
                }
            }
        }
        unlisted.is_empty()
    }

    async fn call_off(self, cx: &Context, setback: &Setback) -> Lesson {
        let (why, marked) = (setback.to_string(), self.step.claims());
        cx.metrics.disruption_failed(self.labels());
        let (reason, span) = (Cause::from(self.step.reason).as_str(), span(&self.step));
        span.in_scope(|| tracing::info!(reason, detail = %why, "called off a move"));

        let is_foreseen = matches!(setback, Setback::Blocked(blocker) if !blocker.is_unforeseen());
        let lesson = if is_foreseen && self.replacements.is_empty() { Lesson::None } else { Lesson::Failed };
        // If something else has removed all the old machines, their pods need the replacements.
        let is_needed = marks::pairs(cx, &marked).is_empty();
        let abandoned = Abandoned { marked, replacements: if is_needed { Vec::new() } else { self.replacements } };
        loop {
            let undone = abandoned.undo(cx, &why).await;
            if undone
                .inspect_err(|error| span.in_scope(|| tracing::warn!(%error, "could not undo a move")))
                .unwrap_or(true)
            {
                return lesson;
            }
            sleep(POLL).await;
        }
    }
}

/// Lists the identifiers of the move's machines. A lone machine's also go under their usual names.
fn span(step: &Move) -> Span {
    let list = |identifier: fn(&MachineFacts) -> Option<&str>| {
        step.machines.iter().filter_map(|facts| identifier(facts)).collect::<Vec<_>>().join(",")
    };
    let (pools, claims) = (list(|facts| facts.pool()), step.claims().join(","));
    let (nodes, ids) = (list(|facts| Some(facts.name.as_str())), list(|facts| facts.provider_id.as_deref()));
    let is_lone = step.machines.len() == 1;
    tracing::info_span!(
        "move",
        controller = CONTROLLER,
        nodepool = is_lone.then_some(pools.as_str()),
        nodeclaim = is_lone.then_some(claims.as_str()),
        node = is_lone.then_some(nodes.as_str()),
        provider_id = is_lone.then_some(ids.as_str()),
        nodepools = pools.as_str(),
        nodeclaims = claims.as_str(),
        nodes = nodes.as_str(),
        provider_ids = ids.as_str(),
    )
}

async fn remove_machines(cx: &Context, step: &Move) -> Result<(), ApiError> {
    let pairs = marks::pairs(cx, &step.claims());
    let mut removals = Vec::new();
    for (claim, _) in &pairs {
        let is_own = |facts: &MachineFacts| facts.provider_id.as_deref() == lifecycle::provider_id(claim);
        let drift =
            step.machines.iter().find(|facts| is_own(facts)).and_then(|facts| facts.claim.as_ref()?.drifted.clone());
        let detail = match (step.reason, drift) {
            (DisruptionReason::Drifted, Some((_, drift))) => drift,
            _ => explain::move_message(step),
        };
        let removal = Removal { cause: step.reason.into(), detail };
        removals.push(claims::remove(cx, claim, removal).instrument(claims::span(CONTROLLER, claim)));
    }
    marks::all(removals).await
}

/// The cluster once the evicted pods have found their places, so that the next move does not count on their room.
async fn settled(cx: &Context, before: &Snapshot, step: &Move) -> Option<Snapshot> {
    let pods_on = |snapshot: &Snapshot| -> Vec<Arc<Pod>> {
        let going = snapshot.machines.iter().filter(|machine| step.removes(&machine.facts.name));
        going.flat_map(|machine| &machine.pods).filter(|pod| pod.is_reschedulable()).cloned().collect()
    };
    let owner = |pod: &Pod| (pod.shape.namespace.clone(), pod.shape.workload.clone());
    let owners: HashSet<_> = pods_on(before).iter().map(|pod| owner(pod)).collect();
    let began = Instant::now();
    let mut busy_at = began;
    while busy_at.elapsed() < RESCHEDULING && began.elapsed() < LONGEST_SETTLING {
        sleep(POLL).await;
        let is_quiet = fresh_snapshot(cx)
            .is_some_and(|now| pods_on(&now).is_empty() && !now.pending.iter().any(|pod| owners.contains(&owner(pod))));
        if !is_quiet {
            busy_at = Instant::now();
        }
    }
    fresh_snapshot(cx)
}
