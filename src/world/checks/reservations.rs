//! A reservation is never over-filled, a block's nodes leave in time, and any other's are relabelled at its end.

use std::time::Duration;

use serde_json::Value;

use super::HINDSIGHT;
use crate::{
    model::{CapacityType, Labels, keys},
    world::{
        World,
        api::{CLAIMS, NODES},
        cloud::{Machine, node_name},
        json::{condition, holds, is_deleted, label, name, text, time},
    },
};

/// How long before the cloud takes a block's instances their drain begins.
const DRAIN_LEAD: Duration = Duration::from_secs(10 * 60);

impl World {
    /// The nodes that have a place in it. An instance keeps its own until it has shut down.
    fn holders(&self, id: &str) -> Vec<&str> {
        let holds_one = |machine: &Machine| {
            !machine.has_ended(self.now()) && machine.labels.get(keys::RESERVATION_ID).is_some_and(|own| own == id)
        };
        self.fleet.machines.iter().filter(|(_, machine)| holds_one(machine)).map(|(node, _)| node.as_str()).collect()
    }

    pub(super) fn check_reserved_launch(&mut self, node: &str) {
        let Some(machine) = self.fleet.machines.get(node) else { return };
        let (instance, now) = (&machine.instance, self.now());
        if instance.capacity_type != CapacityType::Reserved {
            return;
        }
        let own = self.reservation_of(&machine.labels);
        let is_late = self.reclaim_time(&machine.labels).is_some_and(|at| at + HINDSIGHT <= now + DRAIN_LEAD);
        let fault = match own.filter(|one| one.instance_type == instance.instance_type && one.zone == instance.zone) {
            None => "in no reservation of its type and zone".to_owned(),
            Some(one) if self.holders(&one.id).len() > one.available as usize => {
                format!("in {}, past its size", one.id)
            }
            Some(one) if is_late => format!("in the block {}, which is being drained", one.id),
            Some(_) => return,
        };
        self.violate(format!("{node} is launched {fault}"));
    }

    /// The cloud has refused a launch with these labels. The controller knows of the places that its claims keep.
    pub(in crate::world) fn check_refused_place(&mut self, labels: &Labels) {
        let lasting = self.reservation_of(labels).filter(|one| one.ends.is_none_or(|ends| self.now() < ends));
        let Some(reservation) = lasting else { return };
        let is_kept = |node: &&str| self.kubelet_works(node) && self.claim_on(node).is_some_and(|one| !is_deleted(one));
        let kept = self.holders(&reservation.id).into_iter().filter(is_kept).count();
        if kept >= reservation.available as usize && self.lag() < HINDSIGHT && !self.was_just_restored() {
            let id = reservation.id.clone();
            self.violate(format!("a place is asked of {id}, which nodeclaims have filled"));
        }
    }

    /// A drain that a pod holds may last until the cloud takes the instance, but it must have begun.
    pub(super) fn check_block(&mut self, claim: &Value) {
        let Some(machine) = self.machine_of(claim) else { return };
        let taken = self.reclaim_time(&machine.labels).filter(|at| machine.ending == Some(*at) && *at <= self.now());
        let Some(taken) = taken else { return };
        let registered = time(&condition(claim, "Registered")["lastTransitionTime"]);
        let was_known = holds(claim, "Registered")
            && registered.is_some_and(|at| at.max(self.faults.clear_from) + HINDSIGHT <= taken);
        if was_known && time(&claim["metadata"]["deletionTimestamp"]).is_none_or(|at| at >= taken) {
            self.violate(format!("nodeclaim {} is not drained before its capacity block ends", name(claim)));
        }
    }

    /// Whether it is past its drain time, and so counts as interrupted.
    pub(super) fn is_block_ending(&self, machine: &Machine) -> bool {
        self.reclaim_time(&machine.labels).is_some_and(|at| at <= self.now() + DRAIN_LEAD)
    }

    /// Whether it was launched in a reservation, and the cluster now has it as on demand.
    pub(super) fn is_relabelled(&self, machine: &Machine) -> bool {
        let node = node_name(&machine.instance.provider_id);
        let is_on_demand = |object: &Value| label(object, keys::CAPACITY_TYPE) == CapacityType::OnDemand.as_str();
        machine.instance.capacity_type == CapacityType::Reserved
            && (self.objects.named(NODES, node).is_some_and(|node| is_on_demand(node))
                || self.claim_on(node).is_some_and(is_on_demand))
    }

    /// For a cluster at rest.
    pub(super) fn outlived_reservations(&self) -> Vec<String> {
        let mut found = Vec::new();
        for claim in self.objects.of_kind(CLAIMS).filter(|claim| !is_deleted(claim)) {
            let reservation = self.machine_of(claim).and_then(|machine| self.reservation_of(&machine.labels));
            let Some(ended) = reservation.filter(|one| one.ends.is_some_and(|ends| ends <= self.now())) else {
                continue;
            };
            let mut both = self.objects.named(NODES, text(&claim["status"]["nodeName"])).into_iter().chain([claim]);
            if ended.is_block || both.any(|one| label(one, keys::CAPACITY_TYPE) != CapacityType::OnDemand.as_str()) {
                found.push(format!("nodeclaim {} is left in {}, which has ended", name(claim), ended.id));
            }
        }
        found
    }
}
