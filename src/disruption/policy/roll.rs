//! The waves in which a pool's drifted machines go: canaries, their soak, the rest, and a halt.

use std::time::Duration;

use super::Gate;
use crate::{
    disruption::Blocker,
    model::{Cause, Leaving, MovePhase, MoveRecord, OutageKind, Pool, Roll, Snapshot, Timestamp, digest, has_passed},
};

/// At the end of a soak, a pod that is younger than this may simply be part of a deploy.
const START_PATIENCE: Duration = Duration::from_secs(5 * 60);
const SECOND_LOOK: Duration = Duration::from_secs(10);

/// A workload that has fewer ready pods than before its move.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setback {
    pub workload: String,
    pub ready: usize,
    pub before: usize,
}

/// What is to be done with the stored state of a pool's roll.
#[derive(Clone, Debug, PartialEq)]
pub enum Review {
    Wait(Option<Timestamp>),
    /// The soak has ended well.
    Soaked,
    /// Its time is over, but a canary's drain is not.
    AwaitDrain,
    /// That drain has ended, and the soak begins anew.
    SoakUntil(Timestamp),
    Halt(Setback),
    /// The roll is over, or another change has overtaken it.
    Forget,
}

pub fn waves<'a>(snapshot: &'a Snapshot, pool: &'a Pool) -> impl Iterator<Item = &'a MoveRecord> + Clone {
    let moves = snapshot.ongoing.moves.iter().map(AsRef::as_ref);
    moves.filter(|record: &&MoveRecord| {
        record.pool == pool.name && record.is_wave() && record.phase != MovePhase::CalledOff
    })
}

/// Why the pool's roll has halted. A halt holds only as long as a policy asks for waves.
pub fn halt<'a>(snapshot: &'a Snapshot, pool: &Pool) -> Option<&'a String> {
    snapshot.ongoing.roll(&pool.name)?.halt.as_ref().filter(|_| pool.policies.has_rollout())
}

pub(super) fn wave_size(gate: &Gate<'_>, pool: &Pool) -> Result<usize, Blocker> {
    let (snapshot, fresh) = (gate.snapshot, Roll::default());
    let roll = snapshot.ongoing.roll(&pool.name).unwrap_or(&fresh);
    let Some(rollout) = pool.policies.rollout(roll.soaked) else { return Ok(usize::MAX) };
    if let Some(cause) = &roll.halt {
        return Err(Blocker::Halted(cause.clone()));
    }
    let (committed, starting): (Vec<_>, Vec<_>) =
        waves(snapshot, pool).partition(|wave| wave.phase == MovePhase::Committed);
    let begun = roll.done + starting.iter().map(|wave| wave.claims.len()).sum::<usize>();
    let size = if rollout.canary == 0 { usize::MAX } else { rollout.canary.saturating_sub(begun) };
    if size == 0 {
        return Err(Blocker::Soaking(
            roll.soak_until.filter(|_| committed.is_empty() && starting.is_empty() && !roll.is_draining),
        ));
    }
    match setbacks(gate, roll).into_iter().next() {
        Some(setback) => Err(Blocker::Recovering(Some(setback.workload))),
        None if committed.is_empty() => Ok(size),
        None => Err(Blocker::Recovering(None)),
    }
}

/// A workload that has been scaled down or deleted since needs only the pods that it still has.
fn setbacks(gate: &Gate<'_>, roll: &Roll) -> Vec<Setback> {
    if roll.watched.is_empty() {
        return Vec::new();
    }
    let short =
        gate.counts().iter().filter(|(_, replicas)| replicas.ready < replicas.live).filter_map(|(name, replicas)| {
            let before = *roll.watched.get(&digest(name))?;
            (replicas.ready < before).then(|| Setback { workload: name.clone(), ready: replicas.ready, before })
        });
    let mut short: Vec<_> = short.collect();
    short.sort();
    short
}

pub fn review(snapshot: &Snapshot, pool: &Pool) -> Review {
    let is_stored = snapshot.ongoing.histories.get(&pool.name).is_some_and(|history| history.roll.is_some());
    let Some(roll) = snapshot.ongoing.roll(&pool.name) else {
        return if is_stored { Review::Forget } else { Review::Wait(None) };
    };
    let waves = waves(snapshot, pool);
    if halt(snapshot, pool).is_some() || waves.clone().any(|wave| wave.phase == MovePhase::Committed) {
        return Review::Wait(None);
    }
    let own = snapshot.machines.iter().filter(|machine| machine.facts.pool() == Some(&pool.name));
    let mut drifted = own.filter(|machine| machine.facts.drifted_since().is_some());
    let rollout = pool.policies.rollout(roll.soaked);
    let Some(until) = roll.soak_until.or(roll.halt.as_ref().map(|_| snapshot.now)) else {
        let goes_on = waves.count() > 0 || drifted.next().is_some();
        return match rollout.filter(|rollout| (1..=roll.done).contains(&rollout.canary)) {
            _ if !goes_on => Review::Forget,
            // The policy came in the middle of the roll.
            Some(_) => Review::Soaked,
            None => Review::Wait(None),
        };
    };
    let Some(rollout) = rollout else { return Review::Soaked };
    let is_draining = rollout.canary > 0
        && drifted.any(|machine| {
            matches!(&machine.facts.leaving, Some(Leaving::Deleted { removal, .. }) if removal.cause == Cause::Drifted)
                && machine.pods.iter().any(|pod| pod.is_reschedulable())
        });
    if roll.is_draining && !is_draining {
        return Review::SoakUntil(snapshot.now.checked_add(rollout.soak).unwrap_or(Timestamp::MAX));
    }
    if snapshot.now < until {
        return Review::Wait(Some(until));
    }
    let setbacks = setbacks(&Gate::new(snapshot), roll);
    let is_late = |created: Timestamp| has_passed(created, rollout.soak.min(START_PATIENCE), snapshot.now);
    let late = snapshot.pods().filter(|pod| !pod.ready && pod.is_reschedulable() && pod.created.is_none_or(is_late));
    let late: Vec<_> = late.filter_map(|pod| pod.workload_name()).collect();
    match setbacks.iter().find(|setback| late.contains(&setback.workload)) {
        Some(setback) => Review::Halt(setback.clone()),
        None if !setbacks.is_empty() => Review::Wait(snapshot.now.checked_add(SECOND_LOOK).ok()),
        None if roll.is_draining => Review::Wait(None),
        None if is_draining => Review::AwaitDrain,
        None => Review::Soaked,
    }
}

/// Whether what called a move off shows that the change is bad. A shortage or an interruption does not.
pub fn is_halting(snapshot: &Snapshot, record: &MoveRecord, blocker: &Blocker) -> bool {
    let mut failures = snapshot.outages.iter().filter(|outage| outage.kind == OutageKind::LaunchFailed);
    let was_refused = failures.any(|outage| outage.holds_for(&record.pool, snapshot.now));
    let mut replacements =
        snapshot.machines.iter().map(|machine| &machine.facts).filter(|facts| record.launches(facts));
    let never_joined = replacements.any(|facts| {
        facts.overdue
            || matches!(&facts.leaving, Some(Leaving::Deleted { removal, .. }) if removal.cause == Cause::NeverRegistered)
    });
    record.is_wave()
        && match blocker {
            Blocker::ReplacementFailed(_) | Blocker::TimedOut => never_joined || was_refused,
            _ => matches!(blocker, Blocker::SurgeFailed(_)),
        }
}
