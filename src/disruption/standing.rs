//! Why one machine stays or goes.

use std::collections::BTreeSet;

use super::{
    Blocker, Move, Options, PodBlock,
    budgets::Budgets,
    consolidation::Consolidation,
    drain_step, drift,
    pod_blocks::PodBudgets,
    survey::{Candidate, Purpose, Survey},
};
use crate::{
    model::{DisruptionReason, Leaving, Removal, Snapshot},
    scheduling,
};

#[derive(Clone, Debug)]
pub enum Standing {
    /// `drift` is the message of its `Drifted` condition.
    Stays { blocker: Blocker, drift: Option<String> },
    /// This move could start now.
    Due(Move),
    /// Tainted for a move that may still be called off.
    Moving,
    /// Deleted, with this many pods still to leave.
    Draining { removal: Removal, pods: usize, block: Option<PodBlock> },
}

/// Judges the machine at this index on its own. One that stays may still go as part of a larger move.
pub fn standing(snapshot: &Snapshot, options: &Options, machine: usize) -> Standing {
    let Some(subject) = snapshot.machines.get(machine) else {
        return Standing::Stays { blocker: Blocker::Unmanaged, drift: None };
    };
    match &subject.facts.leaving {
        Some(Leaving::Tainted) => Standing::Moving,
        Some(Leaving::Deleted { removal, .. }) => Standing::Draining {
            removal: removal.clone(),
            pods: drain_step(&subject.pods, None, snapshot.now).remaining,
            block: PodBudgets::new(snapshot).blocks(subject).into_iter().next(),
        },
        None => {
            let awaited = awaited_machines(snapshot);
            let nominated = |name: &str| awaited.contains(name);
            let survey = Survey::new(snapshot, options, Purpose::Start, &nominated);
            let drift = subject.facts.claim.as_ref().and_then(|claim| claim.drifted.clone()).map(|(_, drift)| drift);
            let verdict = survey.candidate(machine).and_then(|candidate| best_alone(&survey, &candidate));
            verdict.map_or_else(|blocker| Standing::Stays { blocker, drift }, Standing::Due)
        }
    }
}

/// The machines that pending pods would go to, for callers that have no provisioner to ask.
pub(super) fn awaited_machines(snapshot: &Snapshot) -> BTreeSet<String> {
    if snapshot.pending.is_empty() {
        return BTreeSet::new();
    }
    let placements = scheduling::plan(snapshot).existing;
    placements.iter().filter_map(|placed| Some(snapshot.machines.get(placed.machine)?.facts.name.clone())).collect()
}

fn best_alone(survey: &Survey<'_>, candidate: &Candidate<'_>) -> Result<Move, Blocker> {
    let to_save = if candidate.is_empty() { DisruptionReason::Empty } else { DisruptionReason::Underutilized };
    if candidate.drifted_since().is_none() {
        return alone(survey, candidate, to_save);
    }
    alone(survey, candidate, DisruptionReason::Drifted)
        .or_else(|blocker| alone(survey, candidate, to_save).map_err(|_| blocker))
}

/// A node budget is blamed last, since it only sets the pace.
fn alone(survey: &Survey<'_>, candidate: &Candidate<'_>, reason: DisruptionReason) -> Result<Move, Blocker> {
    survey.permits(candidate, reason)?;
    let set = [candidate];
    let found = match reason {
        DisruptionReason::Underutilized => {
            let consolidation = Consolidation::new(survey, &[]);
            let found = consolidation.of(&set);
            found.map_err(|blocker| if consolidation.has_room_for(&set) { blocker } else { Blocker::NoRoom })?
        }
        DisruptionReason::Drifted if candidate.evictions > 0 => {
            drift::replace(survey, &set, &survey.closed(reason, &[]))?
        }
        DisruptionReason::Drifted | DisruptionReason::Empty => Move::removing(reason, &set),
    };
    Budgets::now(survey.snapshot).check(&candidate.pool.name, reason)?;
    Ok(found)
}
