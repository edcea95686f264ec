//! Sorts the pods that a plan leaves into those that only wait, those that limits block, and the rest.

use std::{cmp::Reverse, collections::BTreeSet, rc::Rc, sync::Arc};

use super::hearing::Hearing;
use crate::{
    limits::{Breach, Rooms},
    model::Snapshot,
    scheduling::{
        Rejection,
        input::problem::Problem,
        search::{draft::Draft, first_fit, strategy::Strategy},
    },
};

/// Some pods of one group.
pub struct Leftover {
    pub group: usize,
    pub count: u32,
    /// By pool. `None` for pods that can have a node once the claims before them have launched.
    pub rejections: Option<Vec<Rejection>>,
}

impl Leftover {
    pub fn breaches(&self) -> impl Iterator<Item = &Breach> {
        self.rejections.iter().flatten().flat_map(Rejection::breaches)
    }
}

/// Limits are blamed for no more pods than `unlimited`, the plan without them, places beyond `draft`.
pub fn leftovers(problem: &Problem<'_>, draft: &Draft, unlimited: &Draft, rooms: &Rooms) -> Vec<Leftover> {
    if draft.is_done() {
        return Vec::new();
    }
    let mut launched = draft.clone();
    let ledger = &problem.market.ledger;
    let strategy =
        Strategy { fill_spot: problem.market.spot, crowded: true, ..Strategy::within(ledger.as_expected(rooms)) };
    // A claim under minValues is admitted at the largest type that it must list, and gives room back as it launches.
    let mut gives_back = ledger.caps.iter().any(|cap| cap.admitted > cap.used);
    for (index, node) in draft.nodes.iter().enumerate().filter(|(_, node)| !node.deal.companions.is_empty()) {
        let expected = problem.market.deal(node.deal.offer, Vec::new());
        gives_back |= expected.charge != node.deal.charge || expected.room != node.deal.room;
        launched.set_deal(index, Rc::new(expected));
    }
    if gives_back {
        first_fit::fill(problem, &mut launched, &strategy);
    }
    let (left, still_left, hopeless) = (draft.left(problem), launched.left(problem), unlimited.left(problem));
    let hear = |draft: &Draft, group: usize| -> Option<Vec<Rejection>> {
        (0..problem.snapshot.pools.len())
            .map(|pool| Hearing::new(problem, draft, group, pool).rejection(&strategy))
            .collect()
    };
    // Replicas with volumes of their own are groups of one, and two plans need not choose the same of them.
    let is_short_overall = |group: usize| {
        let alike =
            (0..left.len()).filter(|other| problem.groups[*other].batch.shape == problem.groups[group].batch.shape);
        alike.map(|other| i64::from(still_left[other]) - i64::from(hopeless[other])).sum::<i64>() > 0
    };
    let mut leftovers = Vec::new();
    for group in (0..left.len()).filter(|group| left[*group] > 0) {
        let count = still_left[group].saturating_sub(hopeless[group]);
        if count > 0 {
            let mut leftover = Leftover { group, count, rejections: hear(&launched, group) };
            if leftover.breaches().next().is_none() && is_short_overall(group) {
                blame_through_topology(problem, [&launched, unlimited], &strategy, &mut leftover);
            }
            leftovers.push(leftover);
        }
        if left[group] > still_left[group] {
            leftovers.push(Leftover { group, count: left[group] - still_left[group], rejections: None });
        }
        if still_left[group] > count {
            leftovers.push(Leftover { group, count: still_left[group] - count, rejections: hear(unlimited, group) });
        }
    }
    leftovers
}

/// A planned node is held to every type that its claim lists, and to the attach limit that is expected of it.
/// Blocked pods that fit it once it is up only wait for that. `after` is the cluster as the plan would leave it.
pub fn defer_to_launched(problem: &Problem<'_>, after: Snapshot, leftovers: &mut Vec<Leftover>) {
    let blocked = |leftover: &Leftover| {
        let pods = problem.groups[leftover.group].batch.pods.iter().rev();
        pods.take(if leftover.breaches().next().is_some() { leftover.count as usize } else { 0 }).copied()
    };
    let after = Snapshot { pending: leftovers.iter().flat_map(blocked).cloned().collect(), ..after };
    let next = Problem::new(&after, after.pending.iter());
    let mut draft = Draft::of_all(&next);
    first_fit::sort(&next, &mut draft, first_fit::Order::LargeFirst);
    first_fit::fill(&next, &mut draft, &Strategy::machines_only());
    let left = draft.left(&next);
    let placed = next.groups.iter().zip(left).flat_map(|(group, left)| group.batch.pods.iter().skip(left as usize));
    let placed: BTreeSet<_> = placed.map(|pod| Arc::as_ptr(pod)).collect();
    let mut deferred = Vec::new();
    for leftover in leftovers.iter_mut() {
        let count = blocked(leftover).filter(|pod| placed.contains(&Arc::as_ptr(pod))).count() as u32;
        leftover.count -= count;
        deferred.push(Leftover { group: leftover.group, count, rejections: None });
    }
    leftovers.extend(deferred);
    leftovers.retain(|leftover| leftover.count > 0);
}

/// A pod can be blocked though no node of its own would help: the pods that it must be near, or level with, are
/// blocked, or their node cannot grow. Then the limits are named that the plan without limits passes with those nodes.
fn blame_through_topology(
    problem: &Problem<'_>,
    [draft, unlimited]: [&Draft; 2],
    strategy: &Strategy,
    leftover: &mut Leftover,
) {
    let market = &problem.market;
    let rules = &problem.groups[leftover.group].ties.rules;
    let is_related = |group: usize| {
        group == leftover.group || rules.iter().any(|rule| problem.groups[group].ties.counted_in.contains(&rule.tally))
    };
    let is_passed = |cap: &usize| unlimited.passes(&strategy.rooms, *cap);
    let related = unlimited.nodes.iter().filter(|node| node.pods.iter().any(|(seat, _)| is_related(seat.group)));
    let pools: BTreeSet<_> = related.clone().map(|node| market.offers.site(node.deal.offer).pool).collect();
    let caps: BTreeSet<_> = related.flat_map(|node| &node.deal.charge).map(|(cap, _)| *cap).filter(is_passed).collect();
    let breach =
        |cap: usize| market.ledger.breach(cap, draft.charged[cap], unlimited.charged[cap] - draft.charged[cap]);
    let breaches: Vec<_> = caps.into_iter().map(breach).collect();
    for (pool, rejection) in leftover.rejections.iter_mut().flatten().enumerate() {
        if !breaches.is_empty() && pools.contains(&pool) && matches!(rejection, Rejection::TopologyUnsatisfiable { .. })
        {
            *rejection = Rejection::LimitExceeded(breaches.clone());
        }
    }
}

/// Pairs rejections with their pools: the nearest miss first, and the heaviest pool on a tie.
pub fn nearest_first(problem: &Problem<'_>, rejections: &[Rejection]) -> Vec<(String, Rejection)> {
    let mut pairs: Vec<_> = problem.snapshot.pools.iter().zip(rejections).collect();
    pairs.sort_by_key(|(pool, rejection)| (Reverse((rejection.nearness(), pool.weight)), &pool.name));
    pairs.into_iter().map(|(pool, rejection)| (pool.name.clone(), rejection.clone())).collect()
}
