//! Machines that no longer match their pool or class, and the moves that replace them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    disruption::{
        Blocker, Move,
        safeguards::{
            budgets::Budgets,
            survey::{Candidate, Survey, indices},
        },
    },
    model::DisruptionReason::Drifted,
};

/// In one pass. One replacement that fails calls off its whole move, so a roll goes in batches.
const MOST_MACHINES: usize = 50;

/// In the order in which they are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftKind {
    Pool,
    Requirements,
    Class,
    Image,
    SecurityGroups,
    Subnet,
}

impl DriftKind {
    /// The reason of the `Drifted` condition.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pool => "NodePoolDrifted",
            Self::Requirements => "RequirementsDrifted",
            Self::Class => "NodeClassDrift",
            Self::Image => "AMIDrift",
            Self::SecurityGroups => "SecurityGroupDrift",
            Self::Subnet => "SubnetDrift",
        }
    }
}

/// One way in which a machine differs from what would be launched now. `None` is a field that is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    pub kind: DriftKind,
    pub field: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// The move that replaces exactly these machines, at any price.
pub fn replace(survey: &Survey<'_>, set: &[&Candidate<'_>], closed: &[bool]) -> Result<Move, Blocker> {
    let relocation = survey.relocate(set, closed, None)?;
    Ok(Move::relocating(Drifted, set, relocation))
}

/// Replaces as many of the longest drifted machines as the budgets and limits allow.
///
/// Machines go together only if they share their pool and their PodDisruptionBudgets, so that neither holds up others.
pub fn next_batches(
    survey: &Survey<'_>,
    candidates: &[&Candidate<'_>],
    mut budgets: Budgets,
    going: &[usize],
) -> Vec<Move> {
    let mut closed = survey.closed(Drifted, going);
    let mut queue = candidates.to_vec();
    queue.sort_by_key(|candidate| candidate.drifted_since());
    // A machine whose pods fit nowhere must not hold up those behind it.
    let movable = queue.into_iter().filter(|candidate| {
        budgets.check(&candidate.pool.name, Drifted).is_ok()
            && survey.relocate(&[*candidate], &closed, None).is_ok()
            && budgets.take(&candidate.pool.name, Drifted).is_ok()
    });
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for candidate in movable.take(MOST_MACHINES) {
        batches
            .entry((&candidate.pool.name, survey.pod_budgets.covering(candidate.machine)))
            .or_default()
            .push(candidate);
    }

    let mut batches: Vec<_> = batches.into_values().collect();
    batches.sort_by_key(|batch| batch.first().map(|candidate| candidate.drifted_since()));
    let (mut moves, mut hosts) = (Vec::new(), BTreeSet::new());
    for mut batch in batches {
        batch.retain(|candidate| !hosts.contains(&candidate.index));
        while !batch.is_empty() {
            let Ok(found) = replace(survey, &batch, &closed) else {
                batch.truncate(batch.len() / 2);
                continue;
            };
            hosts.extend(found.placements.iter().map(|placement| placement.machine));
            hosts.iter().copied().chain(indices(&batch)).for_each(|machine| closed[machine] = true);
            moves.push(found);
            break;
        }
    }
    moves
}
