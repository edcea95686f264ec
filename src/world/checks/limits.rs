//! No limit is passed beyond the allowance.

use std::sync::Arc;
use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use super::{HINDSIGHT, REASONS, overlays::OVERLAYS};
use crate::world::json::annotation;
use crate::{
    model::{InstanceType, Timestamp, keys},
    units::{Price, Quantity},
    world::{
        World,
        api::{CLAIMS, NODES, POOLS},
        cloud::Machine,
        json::{amounts, has_taint, holds, is_deleted, name, text, time},
        kubernetes::selects,
    },
};

#[derive(Default)]
pub struct History {
    limits: BTreeMap<String, Enforced>,
    /// By pool, the largest allowance since a machine of it has been leaving.
    allowances: BTreeMap<String, usize>,
}

/// A limit that is lowered removes no node, so the old one stands until the usage is within the new.
struct Enforced {
    limit: Quantity,
    since: Timestamp,
    /// `None` for a new limit.
    tolerated: Option<Quantity>,
}

/// One limit of a pool or a CapacityLimit.
pub struct Limit {
    pub owner: String,
    pub resource: String,
    pub amount: Quantity,
    pub selector: Value,
}

impl Limit {
    pub fn share_of(&self, instance_type: &InstanceType, price: impl FnOnce() -> Price) -> Quantity {
        match self.resource.as_str() {
            keys::NODES => Quantity::ONE,
            keys::HOURLY_COST => price().as_quantity(),
            resource => instance_type.capacity.get(resource),
        }
    }
}

fn pool_of(machine: &Machine) -> &str {
    machine.labels.get(keys::NODE_POOL).map_or("", String::as_str)
}

impl World {
    /// Without `unready-nodes`, which a node that falls silent may pass.
    pub(super) fn limits(&self) -> Vec<Limit> {
        let mut limits = Vec::new();
        for plural in [POOLS, "capacitylimits"] {
            for object in self.objects.of_kind(plural) {
                let selector = match &object["spec"]["nodeSelector"] {
                    _ if plural == POOLS => json!({ "matchLabels": { (keys::NODE_POOL): name(object) } }),
                    Value::Null => json!({}),
                    selector => selector.clone(),
                };
                for (resource, amount) in
                    amounts(&object["spec"]["limits"]).iter().filter(|(name, _)| *name != keys::UNREADY_NODES)
                {
                    let owner = format!("{}/{}", text(&object["kind"]), name(object));
                    limits.push(Limit { owner, resource: resource.to_owned(), amount, selector: selector.clone() });
                }
            }
        }
        limits
    }

    /// What every running instance takes of the limit, with no allowance.
    pub(super) fn usage(&self, limit: &Limit) -> Quantity {
        self.fleet.running(self.now()).fold(Quantity::ZERO, |sum, (_, machine)| sum + self.taken_by(machine, limit))
    }

    fn taken_by(&self, machine: &Machine, limit: &Limit) -> Quantity {
        if selects(&limit.selector, &machine.labels) {
            limit.share_of(&machine.instance_type, || self.present_price(machine))
        } else {
            Quantity::ZERO
        }
    }

    /// All that changes the bill without a launch: the overlays, and the nodes whose reservation has ended.
    fn pricing(&self) -> Value {
        let overlays = self.objects.of_kind(OVERLAYS).map(|overlay| json!([overlay["spec"], holds(overlay, "Ready")]));
        let relabelled = self.fleet.running(self.now()).filter(|(_, machine)| self.is_relabelled(machine));
        overlays.chain(relabelled.map(|(node, _)| json!(node))).collect()
    }

    /// `launched` names a machine that has started just now.
    pub(in crate::world) fn check_limits(&mut self, launched: Option<&str>) {
        let (limits, now) = (self.limits(), self.now());
        let mut earlier = std::mem::take(&mut self.ledger.limits);
        if limits.is_empty() {
            return;
        }
        let claim_of = |machine: &Machine| {
            let owner = machine.instance.claim.as_deref()?;
            let waits_for_it = |claim: &&Arc<Value>| {
                annotation(claim, keys::LAUNCH_BATCH) == Some(owner) && self.machine_of(claim).is_none()
            };
            self.objects
                .named(CLAIMS, owner)
                .or_else(|| self.objects.of_kind(CLAIMS).filter(waits_for_it).min_by_key(|claim| is_deleted(claim)))
        };
        let mut leaving = self
            .fleet
            .running(now)
            .filter(|(node, machine)| {
                let node = self.objects.named(NODES, node);
                claim_of(machine).is_none_or(|claim| is_deleted(claim))
                    || node.is_some_and(|node| is_deleted(node) || has_taint(node, keys::DISRUPTED_TAINT))
            })
            .map(|(_, machine)| machine.as_ref())
            .collect::<Vec<_>>();
        let mut history = History::default();
        for pool in leaving.iter().map(|machine| pool_of(machine)) {
            let known = earlier.allowances.get(pool).copied().unwrap_or(1);
            history.allowances.entry(pool.to_owned()).or_insert_with(|| self.budget(pool, &REASONS).max(known));
        }
        let has_unlaunched = self.objects.of_kind(CLAIMS).any(|claim| self.machine_of(claim).is_none());
        let launched = launched.and_then(|name| self.fleet.machines.get(name));

        let mut violations = Vec::new();
        for limit in &limits {
            let (id, all) = (format!("the {} limit of {}", limit.resource, limit.owner), self.usage(limit));
            let is_from_the_start = self.clock.since(self.start).as_secs() == 0 && self.fleet.adopted == 0;
            let new =
                Enforced { limit: limit.amount, since: now, tolerated: is_from_the_start.then_some(limit.amount) };
            // With another selector, or at other prices, it is another limit.
            let pricing = if limit.resource == keys::HOURLY_COST { self.pricing() } else { Value::Null };
            let key = format!("{id} {} {pricing}", limit.selector);
            let mut enforced = earlier.limits.remove(&key).unwrap_or(new);
            if enforced.limit != limit.amount {
                enforced = Enforced {
                    limit: limit.amount,
                    since: now,
                    tolerated: enforced.tolerated.map(|old| old.max(limit.amount)),
                };
            }
            if now >= enforced.since + HINDSIGHT && all <= limit.amount && !has_unlaunched && !self.was_just_restored()
            {
                enforced.tolerated = Some(limit.amount);
            }

            let share = |machine: &Machine| self.taken_by(machine, limit);
            leaving.sort_by_key(|machine| Reverse(share(machine)));
            let mut allowances = history.allowances.clone();
            let counted = leaving.iter().fold(all, |sum, machine| {
                let is_excused = machine.is_doomed
                    || self.is_block_ending(machine)
                    || claim_of(machine).is_none()
                    || allowances.get_mut(pool_of(machine)).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
                if is_excused { sum - share(machine) } else { sum }
            });
            let was_planned_since = |machine: &Machine| {
                let created = claim_of(machine).and_then(|claim| time(&claim["metadata"]["creationTimestamp"]));
                share(machine) > Quantity::ZERO && created.is_some_and(|created| created >= enforced.since + HINDSIGHT)
            };
            let bound = if launched.is_some_and(|machine| was_planned_since(machine)) {
                Some(limit.amount)
            } else {
                enforced.tolerated
            };
            if let Some(bound) = bound.filter(|bound| counted > *bound) {
                let [counted, bound] = [counted, bound].map(|amount| amount.display_as(&limit.resource));
                violations.push(format!("{id} is passed: {counted} of {bound}, after the allowance"));
            }
            history.limits.insert(key, enforced);
        }
        self.ledger.limits = history;
        violations.into_iter().for_each(|violation| self.violate(violation));
    }
}
