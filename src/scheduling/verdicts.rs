//! Sorts the pods that a plan leaves into those that only wait, those that limits block, and the rest.

use std::cmp::Reverse;

use super::{
    Rejection,
    board::Board,
    diagnose::Hearing,
    first_fit,
    problem::Problem,
    terms::{Rooms, Terms},
};
use crate::limits::Breach;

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
    let caps = &problem.market.ledger.caps;
    let rooms = rooms.iter().zip(caps).map(|(room, cap)| room.map(|room| room + cap.admitted - cap.used));
    let terms = Terms { tight: true, ..Terms::within(rooms.collect()) };
    if caps.iter().any(|cap| cap.admitted > cap.used) {
        first_fit::fill(problem, &mut launched, &terms);
    }
    let (left, still_left, hopeless) = (board.left(problem), launched.left(problem), unlimited.left(problem));
    let hear = |board: &Board, group: usize| -> Option<Vec<Rejection>> {
        (0..problem.snapshot.pools.len())
            .map(|pool| Hearing::new(problem, board, group, pool).rejection(&terms))
            .collect()
    };
    let (mut blocked, mut others) = (Vec::new(), Vec::new());
    for group in (0..left.len()).filter(|group| left[*group] > 0) {
        let count = still_left[group].saturating_sub(hopeless[group]);
        if count > 0 {
            blocked.push(Verdict { group, count, rejections: hear(&launched, group) });
        }
        if left[group] > still_left[group] {
            others.push(Verdict { group, count: left[group] - still_left[group], rejections: None });
        }
        if still_left[group] > count {
            others.push(Verdict { group, count: still_left[group] - count, rejections: hear(unlimited, group) });
        }
    }
    blame_for_followers(problem, &launched, &terms, &mut blocked);
    blocked.into_iter().chain(others).collect()
}

/// A pod that needs blocked pods beside it, or level with it, is blocked by their limits too.
fn blame_for_followers(problem: &Problem<'_>, board: &Board, terms: &Terms, blocked: &mut [Verdict]) {
    let mut progress = true;
    while std::mem::take(&mut progress) {
        for index in 0..blocked.len() {
            if blocked[index].breaches().next().is_some() {
                continue;
            }
            let group = blocked[index].group;
            let rules = &problem.groups[group].ties.rules;
            let is_awaited = |other: &&Verdict| {
                rules.iter().any(|rule| problem.groups[other.group].ties.counted_in.contains(&rule.tally))
            };
            let mut awaited = blocked.iter().filter(is_awaited).flat_map(|other| other.rejections.iter().flatten());
            let Some(theirs) = awaited.find(|rejection| !rejection.breaches().is_empty()).cloned() else { continue };
            for (pool, rejection) in blocked[index].rejections.iter_mut().flatten().enumerate() {
                if matches!(rejection, Rejection::TopologyUnsatisfiable { .. }) {
                    let own = Hearing::new(problem, board, group, pool).rejection_apart_from_topology(terms);
                    if own.as_ref().is_none_or(|own| !own.breaches().is_empty()) {
                        let mut breaches = theirs.breaches().to_vec();
                        let is_new = |one: &&Breach| {
                            !theirs
                                .breaches()
                                .iter()
                                .any(|known| (&known.source, &known.resource) == (&one.source, &one.resource))
                        };
                        breaches.extend(own.iter().flat_map(Rejection::breaches).filter(is_new).cloned());
                        *rejection = Rejection::LimitExceeded(breaches);
                        progress = true;
                    }
                }
            }
        }
    }
}

/// Pairs rejections with their pools: the nearest miss first, and the heaviest pool on a tie.
pub(super) fn nearest_first(problem: &Problem<'_>, rejections: &[Rejection]) -> Vec<(String, Rejection)> {
    let mut pairs: Vec<_> = problem.snapshot.pools.iter().zip(rejections).collect();
    pairs.sort_by_key(|(pool, rejection)| (Reverse((rejection.nearness(), pool.weight)), &pool.name));
    pairs.into_iter().map(|(pool, rejection)| (pool.name.clone(), rejection.clone())).collect()
}
