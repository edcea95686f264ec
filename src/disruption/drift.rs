//! Machines that no longer match their pool or class, and the moves that replace them.

use super::{
    Blocker, Move,
    budgets::Budgets,
    survey::{Candidate, Survey},
};
use crate::model::DisruptionReason::Drifted;

/// One replacement that fails calls off the whole move, so a roll goes in batches.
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
pub(super) fn replace(survey: &Survey<'_>, set: &[&Candidate<'_>], closed: &[bool]) -> Result<Move, Blocker> {
    let relocation = survey.relocate(set, closed, None).ok_or(Blocker::NoRoom)?;
    Ok(Move::relocating(Drifted, set, relocation))
}

/// Replaces as many of the longest drifted machines as the budgets and limits allow.
pub(super) fn next_batch(
    survey: &Survey<'_>,
    candidates: &[&Candidate<'_>],
    mut budgets: Budgets,
    going: &[usize],
) -> Option<Move> {
    let closed = survey.closed(Drifted, going);
    let mut queue = candidates.to_vec();
    queue.sort_by_key(|candidate| candidate.drifted_since());
    // A machine whose pods fit nowhere must not hold up those behind it.
    let movable = queue.into_iter().filter(|candidate| {
        budgets.check(&candidate.pool.name, Drifted).is_ok()
            && survey.relocate(&[*candidate], &closed, None).is_some()
            && budgets.take(&candidate.pool.name, Drifted).is_ok()
    });
    let mut batch: Vec<_> = movable.take(MOST_MACHINES).collect();
    while !batch.is_empty() {
        match replace(survey, &batch, &closed) {
            Ok(found) => return Some(found),
            Err(_) => batch.truncate(batch.len() / 2),
        }
    }
    None
}
