//! Sorts the pods that a plan leaves into those that only wait, those that limits block, and the rest.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Rejection, board::Board, diagnose::Hearing, first_fit, problem::Problem, terms::Terms};
use crate::limits::{Breach, Rooms};

/// Some pods of one group.
pub(super) struct Verdict {
    pub group: usize,
    pub count: u32,
    /// By pool. `None` for pods that can have a node once the claims before them have launched.
    pub rejections: Option<Vec<Rejection>>,
}

impl Verdict {
    pub fn breaches(&self) -> impl Iterator<Item = &Breach> {
        self.rejections.iter().flatten().flat_map(Rejection::breaches)
    }
}

/// Limits are blamed for no more pods than `unlimited`, the plan without them, places beyond `board`.
pub(super) fn verdicts(problem: &Problem<'_>, board: &Board, unlimited: &Board, rooms: &Rooms) -> Vec<Verdict> {
    if board.is_done() {
        return Vec::new();
    }
    let mut launched = board.clone();
    let ledger = &problem.market.ledger;
    let terms = Terms { tight: problem.market.spot, crowded: true, ..Terms::within(ledger.as_expected(rooms)) };
    if ledger.caps.iter().any(|cap| cap.admitted > cap.used) {
        first_fit::fill(problem, &mut launched, &terms);
    }
    let (left, still_left, hopeless) = (board.left(problem), launched.left(problem), unlimited.left(problem));
    let hear = |board: &Board, group: usize| -> Option<Vec<Rejection>> {
        (0..problem.snapshot.pools.len())
            .map(|pool| Hearing::new(problem, board, group, pool).rejection(&terms))
            .collect()
    };
    let mut verdicts = Vec::new();
    for group in (0..left.len()).filter(|group| left[*group] > 0) {
        let count = still_left[group].saturating_sub(hopeless[group]);
        if count > 0 {
            let mut verdict = Verdict { group, count, rejections: hear(&launched, group) };
            if verdict.breaches().next().is_none() {
                blame_through_topology(problem, [&launched, unlimited], &terms, &mut verdict);
            }
            verdicts.push(verdict);
        }
        if left[group] > still_left[group] {
            verdicts.push(Verdict { group, count: left[group] - still_left[group], rejections: None });
        }
        if still_left[group] > count {
            verdicts.push(Verdict { group, count: still_left[group] - count, rejections: hear(unlimited, group) });
        }
    }
    verdicts
}

/// A pod can be blocked though no node of its own would help: the pods that it must be near, or level with, are
/// blocked, or their node cannot grow. Then the limits are named that the plan without limits passes with those nodes.
fn blame_through_topology(
    problem: &Problem<'_>,
    [board, unlimited]: [&Board; 2],
    terms: &Terms,
    verdict: &mut Verdict,
) {
    let market = &problem.market;
    let rules = &problem.groups[verdict.group].ties.rules;
    let is_related = |group: usize| {
        group == verdict.group || rules.iter().any(|rule| problem.groups[group].ties.counted_in.contains(&rule.tally))
    };
    let is_passed = |cap: &usize| unlimited.passes(&terms.rooms, *cap);
    let related = unlimited.nodes.iter().filter(|node| node.pods.iter().any(|(seat, _)| is_related(seat.group)));
    let pools: BTreeSet<_> = related.clone().map(|node| market.offers.site(node.deal.offer).pool).collect();
    let caps: BTreeSet<_> = related.flat_map(|node| &node.deal.charge).map(|(cap, _)| *cap).filter(is_passed).collect();
    let breach =
        |cap: usize| market.ledger.breach(cap, board.charged[cap], unlimited.charged[cap] - board.charged[cap]);
    let breaches: Vec<_> = caps.into_iter().map(breach).collect();
    for (pool, rejection) in verdict.rejections.iter_mut().flatten().enumerate() {
        if !breaches.is_empty() && pools.contains(&pool) && matches!(rejection, Rejection::TopologyUnsatisfiable { .. })
        {
            *rejection = Rejection::LimitExceeded(breaches.clone());
        }
    }
}

/// Pairs rejections with their pools: the nearest miss first, and the heaviest pool on a tie.
pub(super) fn nearest_first(problem: &Problem<'_>, rejections: &[Rejection]) -> Vec<(String, Rejection)> {
    let mut pairs: Vec<_> = problem.snapshot.pools.iter().zip(rejections).collect();
    pairs.sort_by_key(|(pool, rejection)| (Reverse((rejection.nearness(), pool.weight)), &pool.name));
    pairs.into_iter().map(|(pool, rejection)| (pool.name.clone(), rejection.clone())).collect()
}
