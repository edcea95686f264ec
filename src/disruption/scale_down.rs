//! The machines that a static pool has beyond its replicas.

use super::Blocker;
use super::policy::Gate;
use super::safeguards::pod_blocks::PodBudgets;
use super::safeguards::survey::disruption_cost;
use crate::model::{Machine, MachineFacts, NotReady, Pool, Snapshot};
use crate::scheduling::static_members;

/// Those to remove now. Disruption budgets do not apply, since the operator has asked for this many.
pub fn surplus<'a>(snapshot: &'a Snapshot, pool: &'a Pool) -> Vec<&'a Machine> {
    excess(snapshot, pool).into_iter().filter(|(_, hold)| hold.is_none()).map(|(machine, _)| machine).collect()
}

/// Those that are to go, each with what holds it for now.
pub fn excess<'a>(snapshot: &'a Snapshot, pool: &'a Pool) -> Vec<(&'a Machine, Option<Blocker>)> {
    let is_understood = !matches!(pool.not_ready, Some(NotReady::Invalid(_) | NotReady::Unsupported(_)));
    let Some(replicas) = pool.replicas.filter(|_| is_understood) else { return Vec::new() };
    let mut members: Vec<_> = static_members(snapshot, pool).collect();
    let count = members.len().saturating_sub(replicas as usize);
    if count == 0 {
        return Vec::new();
    }
    let budgets = PodBudgets::new(snapshot);
    // A dump may hold the nodes alone.
    if snapshot.machines.iter().any(|machine| machine.facts.claim.is_some()) {
        members.retain(|machine| machine.facts.claim.is_some());
    }
    members.sort_by_cached_key(|machine| {
        let facts = &machine.facts;
        let is_protected = facts.do_not_disrupt || machine.pods.iter().any(|pod| pod.is_protected(snapshot.now));
        let is_sound = facts.ailment.is_none() && facts.drifted_since().is_none();
        (
            (is_protected, snapshot.is_shifted(facts), !budgets.blocks(machine).is_empty()),
            (facts.stage, disruption_cost(machine) > 1.0, is_sound),
            (disruption_cost(machine).to_bits(), facts.claim.as_ref().map(|claim| claim.created)),
        )
    });
    members.truncate(count);
    let pause = Gate::new(snapshot).pause(pool).err();
    members.into_iter().map(|machine| (machine, pause.clone().or_else(|| hold(snapshot, &machine.facts)))).collect()
}

/// One that is in a move is taken once that is over, or its successor is.
fn hold(snapshot: &Snapshot, facts: &MachineFacts) -> Option<Blocker> {
    let moves = &snapshot.ongoing.moves;
    if moves.iter().any(|record| record.removes(facts)) {
        Some(Blocker::Leaving)
    } else if moves.iter().any(|record| record.launches(facts)) {
        Some(Blocker::Hosting)
    } else if snapshot.is_shifted(facts) {
        Some(Blocker::ZoneShifted)
    } else {
        facts.claim.is_none().then_some(Blocker::NoClaim)
    }
}
