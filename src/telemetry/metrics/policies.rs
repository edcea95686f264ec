//! How each pool's pause, roll and repairs stand, worked out at scrape time.

use std::fmt;

use super::{exposition::Page, seconds_since};
use crate::{
    disruption::{self, RollProgress},
    model::Snapshot,
};

pub(super) fn write(page: &mut Page, snapshot: &Snapshot) -> fmt::Result {
    let pools = || snapshot.pools.iter().map(|pool| ([("nodepool", pool.name.as_str())], pool));
    let paused = pools().map(|(labels, pool)| (labels, f64::from(pool.policies.pausing(snapshot.now).is_some())));
    page.gauges("karpenter_nodepools_paused", "Whether a DisruptionPolicy pauses the pool.", paused)?;
    let lengths = pools().map(|(labels, pool)| {
        let pausing = pool.policies.0.iter().filter(|policy| policy.is_paused(snapshot.now));
        (
            labels,
            pausing
                .filter_map(|policy| policy.paused_since)
                .min()
                .map_or(0.0, |since| seconds_since(since, snapshot.now)),
        )
    });
    page.gauges("karpenter_nodepools_paused_seconds", "How long the pool's pause has lasted.", lengths)?;

    let rolls: Vec<_> = pools().map(|(labels, pool)| (labels, disruption::roll_progress(snapshot, pool))).collect();
    let mut of_rolls = |name, help, value: fn(&RollProgress<'_>) -> f64| {
        page.gauges(name, help, rolls.iter().map(|(labels, roll)| (*labels, roll.as_ref().map_or(0.0, value))))
    };
    of_rolls("karpenter_nodepools_roll_remaining_nodes", "Drifted nodes that are still to go.", |roll| {
        roll.left.len() as f64
    })?;
    of_rolls("karpenter_nodepools_roll_halted", "Whether the RollHalted condition is True.", |roll| {
        roll.is_halted.into()
    })?;
    let help = "Whether no drifted node has gone for an hour, though no policy holds the roll.";
    of_rolls("karpenter_nodepools_roll_stalled", help, |roll| roll.is_stalled.into())?;

    let braked = pools().map(|(labels, pool)| (labels, disruption::repair::braked(snapshot, &pool.name) as f64));
    let help = "Unhealthy nodes that are not repaired, since too many of the pool are unhealthy.";
    page.gauges("karpenter_nodepools_repair_blocked_nodes", help, braked)?;

    let machines = snapshot.machines.iter().filter(|machine| disruption::turned_away(snapshot, machine).is_some());
    let undersized: Vec<_> = machines.filter_map(|machine| machine.facts.pool()).collect();
    let counts =
        pools().map(|(labels, pool)| (labels, undersized.iter().filter(|own| **own == pool.name).count() as f64));
    page.gauges("karpenter_nodepools_undersized_nodes", "Nodes that have no room for a DaemonSet's pod.", counts)
}
