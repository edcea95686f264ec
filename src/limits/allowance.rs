//! The allowance that lets a full pool roll: a few of its leaving machines stop counting.

use std::collections::BTreeMap;

use crate::model::{Allowance, Cause, DisruptionReason, Leaving, MachineFacts, Pool, Snapshot, Stage, Timestamp};

/// So many windows in a row are taken to go on for ever.
const MOST_WINDOWS: usize = 3_000;

/// How many of a pool's `nodes` may be disrupted at once for the reason, or with `None` for the most lenient one.
pub fn budget_size(pool: &Pool, reason: Option<DisruptionReason>, nodes: usize, now: Timestamp) -> usize {
    let Some(reason) = reason else {
        let reasons = [DisruptionReason::Empty, DisruptionReason::Drifted, DisruptionReason::Underutilized];
        return reasons.into_iter().map(|reason| budget_size(pool, Some(reason), nodes, now)).max().unwrap_or(nodes);
    };
    strictest_budget(pool, reason, nodes, now).map_or(nodes, |(_, size)| size)
}

/// Of the budgets that apply now, the place in the pool's list and the size of the one that allows the least.
pub fn strictest_budget(pool: &Pool, reason: DisruptionReason, nodes: usize, now: Timestamp) -> Option<(usize, usize)> {
    let budgets = pool.disruption.budgets.iter().enumerate().filter(|(_, budget)| {
        (budget.reasons.is_empty() || budget.reasons.contains(&reason))
            && budget.window.as_ref().is_none_or(|window| window.is_active(now))
    });
    let sizes = budgets.map(|(index, budget)| match budget.allowance {
        Allowance::Nodes(count) => (index, count as usize),
        Allowance::Percent(percent) => (index, (nodes * percent as usize).div_ceil(100)),
    });
    sizes.min_by_key(|(_, size)| *size)
}

/// Whether budgets of 0, each with a schedule, follow each other without a gap.
pub fn schedules_never_open(pool: &Pool, reason: DisruptionReason, now: Timestamp) -> bool {
    let budgets = pool.disruption.budgets.iter().filter(|budget| {
        matches!(budget.allowance, Allowance::Nodes(0) | Allowance::Percent(0))
            && (budget.reasons.is_empty() || budget.reasons.contains(&reason))
    });
    let windows: Vec<_> = budgets.filter_map(|budget| budget.window.as_ref()).collect();
    let next = |time: &Timestamp| {
        windows.iter().filter_map(|window| window.end_of_latest(*time)).max().filter(|end| end > time)
    };
    std::iter::successors(Some(now), next).nth(MOST_WINDOWS).is_some()
}

/// By pool: its nodes, and how many of them have stopped counting.
#[derive(Clone, Debug)]
pub(super) struct Allowances<'a> {
    snapshot: &'a Snapshot,
    pools: BTreeMap<&'a str, (usize, usize)>,
    /// By claim, when a replacement for it was created.
    replaced: BTreeMap<&'a str, Timestamp>,
}

impl<'a> Allowances<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut pools = BTreeMap::<&str, (usize, usize)>::new();
        for facts in snapshot.machines.iter().map(|machine| &machine.facts) {
            if let Some(pool) = facts.pool() {
                pools.entry(pool).or_default().0 += usize::from(facts.stage == Stage::Initialized);
            }
        }
        let claims = snapshot.machines.iter().filter_map(|machine| machine.facts.claim.as_ref());
        let replaced = claims.flat_map(|claim| claim.replaces.iter().map(|name| (name.as_str(), claim.created)));
        Self { snapshot, pools, replaced: replaced.collect() }
    }

    pub fn replaced_at(&self, facts: &MachineFacts) -> Option<Timestamp> {
        self.replaced.get(facts.claim.as_ref()?.name.as_str()).copied()
    }

    /// Whether this machine, which is leaving, stops counting.
    ///
    /// One that was deleted or replaced keeps the budget of that moment. Its room has been spent, and no schedule can
    /// take that back. A replacement that was given up keeps the budget that it was created under.
    pub fn excuse(&mut self, facts: &MachineFacts) -> bool {
        let time = match &facts.leaving {
            Some(Leaving::Deleted { removal, .. }) if removal.cause == Cause::Interrupted => return true,
            Some(Leaving::Deleted { since, .. }) => *since,
            _ => self.snapshot.now,
        };
        let is_given_up =
            matches!(&facts.leaving, Some(Leaving::Deleted { removal, .. }) if removal.cause == Cause::MoveCancelled);
        let created = facts.claim.as_ref().filter(|_| is_given_up).map(|claim| claim.created);
        let times = self.replaced_at(facts).into_iter().chain(created).chain([time]);
        let name = facts.pool().unwrap_or_default();
        let Some((nodes, excused)) = self.pools.get_mut(name) else { return false };
        let sizes = times.filter_map(|time| Some(budget_size(self.snapshot.pool(name)?, None, *nodes, time)));
        let size = sizes.fold(1, usize::max);
        let is_excused = *excused < size;
        *excused += usize::from(is_excused);
        is_excused
    }
}
