//! What the controller must never do to a claim, an instance or a pod.

use serde_json::{Value, json};

use super::repair::is_written_off;
use crate::{
    model::{Timestamp, keys},
    units::duration::parse_duration,
    world::{
        World,
        agenda::Key,
        api::{CLAIMS, NODES, PODS},
        json::{annotation, is_deleted, label, name, text, time},
        kubernetes::{Pod, tolerates},
    },
};

/// Why the controller removes a claim, as it has recorded.
pub(super) fn cause(claim: &Value) -> String {
    let removal: Value = serde_json::from_str(annotation(claim, keys::REMOVAL).unwrap_or_default()).unwrap_or_default();
    text(&removal["cause"]).to_owned()
}

/// The reason of the move that removes a claim, as budgets spell it. Expiry is a move until its deadline.
pub(super) fn move_reason(claim: &Value, now: Timestamp) -> Option<&'static str> {
    let expiry = || {
        Some(
            time(&claim["metadata"]["creationTimestamp"])?
                + parse_duration(text(&claim["spec"]["expireAfter"])).ok()?,
        )
    };
    match cause(claim).as_str() {
        "expired" => expiry().filter(|expiry| now < *expiry).map(|_| "Drifted"),
        cause => super::REASONS.into_iter().find(|reason| reason.eq_ignore_ascii_case(cause)),
    }
}

impl World {
    pub(super) fn claim_on(&self, node: &str) -> Option<&Value> {
        self.objects.named(CLAIMS, self.fleet.machines.get(node)?.instance.claim.as_deref()?).map(AsRef::as_ref)
    }

    fn has_deadline(&self, node: &str) -> bool {
        let was_down = self.fleet.machines.get(node).is_some_and(|machine| machine.silence.is_some());
        let is_repaired = |claim: &Value| was_down && annotation(claim, keys::TERMINATION_DEADLINE).is_some();
        self.claim_on(node).is_some_and(|claim| {
            is_deleted(claim) && (claim["spec"]["terminationGracePeriod"].is_string() || is_repaired(claim))
        })
    }

    pub(in crate::world) fn check_launch(&mut self, node: &str) {
        let claim =
            self.fleet.machines.get(node).and_then(|machine| machine.instance.claim.clone()).unwrap_or_default();
        let members = self.ledger.batches.get(&claim).cloned().unwrap_or_default();
        let is_own = |owner: &String| *owner == claim || members.contains(owner);
        if self
            .fleet
            .running(self.now())
            .filter(|(_, machine)| machine.instance.claim.as_ref().is_some_and(is_own))
            .count()
            > members.len().max(1)
        {
            self.violate(format!("nodeclaim {claim} has a second instance, {node}"));
        }
        self.check_reserved_launch(node);
        self.check_limits(Some(node));
    }

    /// `held` is what the instance belonged to until `owner` recorded it.
    pub(in crate::world) fn check_handout(&mut self, node: &str, owner: &str, held: &str) {
        let is_shared = self
            .objects
            .named(CLAIMS, held)
            .and_then(|claim| self.machine_of(claim))
            .is_some_and(|machine| machine.instance.claim.as_deref() == Some(owner));
        let owned = self
            .fleet
            .running(self.now())
            .filter(|(_, machine)| machine.instance.claim.as_deref() == Some(owner))
            .count();
        if is_shared {
            self.violate(format!("nodeclaims {held} and {owner} share the instance of {node}"));
        } else if owned > 1 && !self.was_just_restored() {
            self.violate(format!("nodeclaim {owner} has a second instance, {node}"));
        }
    }

    pub(in crate::world) fn check_termination(&mut self, node: &str) {
        let disrupted = json!({ "key": keys::DISRUPTED_TAINT, "effect": "NoSchedule" });
        let pod = self
            .index
            .pods_on(node)
            .find(|pod| pod.is_ready && !pod.is_daemon() && !tolerates(pod.spec(), &disrupted))
            .cloned();
        let is_excused = self.objects.named(NODES, node).is_none()
            || !self.kubelet_works(node)
            || self.has_deadline(node)
            || self.was_just_restored();
        if let Some(pod) = pod.filter(|_| !is_excused) {
            self.violate(format!("the instance of {node} is terminated under {pod}"));
        }
    }

    pub(in crate::world) fn check_eviction(&mut self, pod: &Pod) {
        let node = pod.node.as_deref().unwrap_or_default();
        let is_leaving = self.claim_on(node).is_none_or(is_deleted)
            || self.objects.named(NODES, node).is_none_or(|node| is_deleted(node));
        if annotation(&pod.object, keys::DO_NOT_DISRUPT) == Some("true") && !pod.is_finished {
            self.violate(format!("{pod} is evicted though it has {}", keys::DO_NOT_DISRUPT));
        } else if !is_leaving && !self.was_just_restored() && !self.has_ready_stray_sibling(pod) {
            self.violate(format!("{pod} is evicted from {node}, which is not being removed"));
        }
        self.check_eviction_against_policies(pod);
    }

    /// Called before the controller's deletion takes effect.
    pub(in crate::world) fn check_deletion(&mut self, key: &Key, object: &Value) {
        if self.was_just_restored() {
            return;
        }
        self.check_removal_against_policies(key, object);
        if key.plural == CLAIMS && !is_deleted(object) {
            self.check_static_removal(object);
            if cause(object) == "unhealthy" {
                self.check_repair(object);
            }
        }
        if key.plural == PODS && !self.has_deadline(text(&object["spec"]["nodeName"])) && !self.is_unwanted_stray(key) {
            self.violate(format!("pod {}/{} is deleted past its PodDisruptionBudgets", key.namespace, key.name));
        }
        let Some(reason) = move_reason(object, self.now()).filter(|_| key.plural == CLAIMS && !is_deleted(object))
        else {
            return;
        };
        let (pool, now) = (label(object, keys::NODE_POOL), self.now());
        let is_going = |claim: &Value| {
            is_deleted(claim)
                && move_reason(claim, now).is_some()
                && self
                    .machine_of(claim)
                    .is_some_and(|machine| !machine.is_ending(now) && !is_written_off(machine, now))
        };
        let (going, budget) =
            (self.claims_of(pool).filter(|claim| is_going(claim)).count() + 1, self.budget(pool, &[reason]));
        if going > budget {
            self.violate(format!(
                "the budget of nodepool {pool} is overdrawn: {} makes {going} of {budget} for {reason}",
                name(object)
            ));
        }
    }
}
