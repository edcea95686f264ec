//! Steers a committed move's pods to the places that were planned for them.
//!
//! kube-scheduler binds a successor at once, so no nomination can come in time. Instead the pods leave in turns: first
//! those that are planned for existing machines, then those of each replacement, which is opened just before. Whatever
//! the scheduler does in one turn, the replacements of later turns are still empty.

use std::{collections::BTreeSet, time::Duration};

use super::{Cast, Step, last_pod_event, names};
use crate::{
    disruption::drain_step,
    model::{Cause, Leaving, Machine, Pod, Timestamp, has_passed},
    units::Price,
};

/// How long evicted pods take to be made anew and tried by kube-scheduler.
const RESCHEDULING: Duration = Duration::from_secs(2);
/// Steering fails open: once no pod has left for this long, nothing waits for its turn.
const TURN_PATIENCE: Duration = Duration::from_secs(60);
/// A move whose drain has been stuck for this long is left to the drain.
const DRAIN_PATIENCE: Duration = Duration::from_secs(15 * 60);

impl Cast<'_> {
    pub(super) fn hand_over(&self, is_stopping: bool) -> Step {
        let last = last_pod_event(&self.old, self.record.since);
        let wait = |span| (!has_passed(last, span, self.snapshot.now)).then(|| Step::Wait(last.checked_add(span).ok()));
        let mut held = names(&self.new, |machine| !machine.facts.is_deleted() && machine.facts.is_held());
        held.sort_by_key(|name| self.record.replacements.iter().position(|other| other == name));

        let Some(next) = held.first() else {
            let was_undone = self.was_undone();
            let patience = if self.old.iter().any(|machine| machine.pods.iter().any(|pod| pod.is_reschedulable())) {
                DRAIN_PATIENCE
            } else if self.has_waiting_successor() {
                TURN_PATIENCE
            } else {
                RESCHEDULING
            };
            return wait(patience)
                .filter(|_| self.record.needs_room() && !was_undone)
                .unwrap_or(Step::Finish { was_undone });
        };
        let is_urgent = is_stopping || self.old.iter().any(|machine| !is_drained_in_turns(machine));
        let Some(patience) = wait(TURN_PATIENCE).filter(|_| !is_urgent) else { return Step::Open(held) };
        let open = Step::Open(vec![next.clone()]);
        if self.has_waiting_successor() {
            open
        } else if self.has_pods_in_turn(self.snapshot.now) {
            patience
        } else if last > self.record.since {
            wait(RESCHEDULING).unwrap_or(open)
        } else {
            open
        }
    }

    /// Whether some pod may leave now, or has yet to make way for its successor.
    fn has_pods_in_turn(&self, now: Timestamp) -> bool {
        let claims = self.new.iter().filter_map(|machine| machine.facts.claim.as_ref());
        let awaited: BTreeSet<_> = claims.flat_map(|claim| claim.awaited_pods.iter().flatten()).collect();
        let is_due = |pod: &Pod| pod.is_reschedulable() && !awaited.contains(&pod.uid);
        self.old.iter().any(|machine| {
            let terminating = machine.pods.iter().filter(|pod| pod.deletion.is_some());
            drain_step(&machine.pods, None, now).evict.iter().chain(terminating).any(|pod| is_due(pod))
        })
    }

    fn has_waiting_successor(&self) -> bool {
        self.snapshot.pending.iter().any(|pod| pod.node_name.is_none() && self.record.has_successor(pod))
    }

    /// Whether the launches that the evicted pods caused have eaten up a consolidation's saving. Moves that do save
    /// money cannot go on for ever, but these could.
    fn was_undone(&self) -> bool {
        let launched = self.snapshot.machines.iter().map(|machine| &machine.facts).filter(|facts| {
            self.record.launches(facts)
                || facts.claim.as_ref().is_some_and(|claim| {
                    is_since(claim.created, self.record.surged.unwrap_or(self.record.since))
                        && claim.replaces.is_empty()
                        && claim.planned_pods.keys().any(|shape| self.record.shapes.contains(shape))
                })
        });
        self.record.ceiling.is_some_and(|ceiling| launched.filter_map(|facts| facts.price).sum::<Price>() >= ceiling)
    }
}

/// The API server's times are whole seconds.
fn is_since(time: Timestamp, start: Timestamp) -> bool {
    time.as_second() >= start.as_second()
}

fn is_drained_in_turns(machine: &Machine) -> bool {
    matches!(&machine.facts.leaving, Some(Leaving::Deleted { removal, .. }) if Cause::is_voluntary(removal.cause))
}
