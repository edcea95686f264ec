//! Machines that no pod needs.

use std::cmp::Reverse;

use crate::{
    disruption::{
        Move,
        safeguards::{budgets::Budgets, survey::Candidate},
    },
    model::DisruptionReason,
};

/// Removes as many of the candidates as the budgets allow, the dearest first, and adds them to `going`.
pub fn remove(
    mut candidates: Vec<&Candidate<'_>>,
    reason: DisruptionReason,
    budgets: &mut Budgets,
    going: &mut Vec<usize>,
) -> Option<Move> {
    candidates.retain(|candidate| !going.contains(&candidate.index));
    candidates.sort_by_key(|candidate| Reverse(candidate.price()));
    let set = budgets.take_all(candidates, reason);
    going.extend(set.iter().map(|candidate| candidate.index));
    (!set.is_empty()).then(|| Move::removing(reason, &set))
}
