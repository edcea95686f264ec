//! The allowance that lets a full pool roll: a few of its leaving machines stop counting.

use std::collections::BTreeMap;

use crate::model::{Allowance, Cause, DisruptionReason, Leaving, MachineFacts, Pool, Snapshot, Stage, Timestamp};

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

/// How many more machines may stop counting, by pool.
#[derive(Clone, Debug)]
pub(super) struct Allowances<'a>(BTreeMap<&'a str, usize>);

impl<'a> Allowances<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut sizes = BTreeMap::<&str, usize>::new();
        for facts in snapshot.machines.iter().map(|machine| &machine.facts) {
            if let Some(pool) = facts.pool() {
                *sizes.entry(pool).or_default() += usize::from(facts.stage == Stage::Initialized);
            }
        }
        for (name, size) in &mut sizes {
            *size = snapshot.pool(name).map_or(1, |pool| budget_size(pool, None, *size, snapshot.now).max(1));
        }
        Self(sizes)
    }

    /// Whether this machine, which is leaving, stops counting.
    pub fn excuse(&mut self, facts: &MachineFacts) -> bool {
        if matches!(&facts.leaving, Some(Leaving::Deleted { removal, .. }) if removal.cause == Cause::Interrupted) {
            return true;
        }
        let left = facts.pool().and_then(|pool| self.0.get_mut(pool)).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }
}
