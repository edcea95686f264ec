//! What NodeOverlays make of prices and resources.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    model::{CapacityType, InstanceType, Labels, keys},
    units::Price,
    world::{
        World,
        api::POOLS,
        cloud::Machine,
        json::{amounts, holds, items, name, text},
        kubernetes::meets,
    },
};

pub const OVERLAYS: &str = "nodeoverlays";

/// The specs of those in force, the heaviest last.
pub struct Overlays<'a>(Vec<&'a Value>);

impl Overlays<'_> {
    fn selecting(&self, labels: &Labels) -> Vec<&Value> {
        let is_met = |one: &Value| meets(one, labels.get(text(&one["key"])).map(String::as_str));
        self.0.iter().copied().filter(|spec| items(&spec["requirements"]).iter().all(is_met)).collect()
    }

    /// Of a node with these labels, for which the cloud asks `listed`.
    pub fn price(&self, labels: &Labels, listed: Price) -> Price {
        let dollars = |spec: &Value| -> Option<f64> {
            let adjustment = text(&spec["priceAdjustment"]);
            match (spec["price"].as_str(), adjustment.strip_suffix('%')) {
                (Some(price), _) => price.parse().ok(),
                (None, Some(percent)) => Some(listed.dollars() * (1.0 + percent.parse::<f64>().ok()? / 100.0)),
                (None, None) => Some(listed.dollars() + adjustment.parse::<f64>().ok()?),
            }
        };
        self.selecting(labels).into_iter().rev().find_map(dollars).map_or(listed, Price::from_dollars)
    }

    /// The type of a node with these labels, with the resources that are added to it.
    pub fn shape(&self, labels: &Labels, listed: &Arc<InstanceType>) -> Arc<InstanceType> {
        let mut shape = Arc::clone(listed);
        for spec in self.selecting(labels) {
            for (resource, amount) in amounts(&spec["capacity"]).iter() {
                let shape = Arc::make_mut(&mut shape);
                if resource.starts_with("hugepages-") {
                    let memory = shape.allocatable.get(keys::MEMORY) + shape.capacity.get(resource) - amount;
                    shape.allocatable.set(keys::MEMORY, memory);
                }
                shape.capacity.set(resource, amount);
                shape.allocatable.set(resource, amount);
            }
        }
        shape
    }
}

impl World {
    /// Only its status tells whether the gate is on.
    pub(super) fn overlays(&self) -> Overlays<'_> {
        let mut ready: Vec<_> = self.objects.of_kind(OVERLAYS).filter(|overlay| holds(overlay, "Ready")).collect();
        ready.sort_by_key(|overlay| (overlay["spec"]["weight"].as_i64(), name(overlay).to_owned()));
        Overlays(ready.into_iter().map(|overlay| &overlay["spec"]).collect())
    }

    /// What a machine counts for against `hourly-cost` now, whatever it did at its launch.
    pub(super) fn present_price(&self, machine: &Machine) -> Price {
        let instance = &machine.instance;
        let bought = if self.is_relabelled(machine) { CapacityType::OnDemand } else { instance.capacity_type };
        let listed = self.catalog.get(&instance.instance_type).and_then(|known| known.price(&instance.zone, bought));
        let listed = listed.unwrap_or(machine.price);
        if machine.labels.get(keys::NODE_POOL).is_none_or(|pool| self.objects.named(POOLS, pool).is_none()) {
            return listed;
        }
        let mut labels = machine.labels.clone();
        labels.insert(keys::CAPACITY_TYPE.to_owned(), bought.as_str().to_owned());
        self.overlays().price(&labels, listed)
    }
}
