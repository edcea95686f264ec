//! A static pool has its replicas, and none of its nodes goes for savings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{offers::Offer, safety::cause};
use crate::{
    model::keys,
    world::{
        World,
        api::POOLS,
        json::{holds, is_deleted, items, label, name, text},
    },
};

impl World {
    /// For a cluster at rest. A pool is not ready without the gate.
    pub(super) fn missed_replicas(&self) -> Vec<String> {
        let mut found = Vec::new();
        for pool in self.objects.of_kind(POOLS).filter(|pool| holds(pool, "Ready")) {
            let Some(replicas) = pool["spec"]["replicas"].as_u64() else { continue };
            let nodes = self.claims_of(name(pool)).filter(|claim| !is_deleted(claim)).count() as u64;
            let fault = if nodes > replicas && !self.is_pool_paused(name(pool)) {
                "no pause keeps them"
            } else if nodes < replicas && self.could_grow(pool) {
                "its limits allow another"
            } else if holds(pool, "ReplicasMet") != (nodes >= replicas) {
                "ReplicasMet says otherwise"
            } else {
                continue;
            };
            found.push(format!("nodepool {} has {nodes} nodes for {replicas} replicas, and {fault}", name(pool)));
        }
        found
    }

    /// Whether, in one zone and capacity type, the types that are within the limits meet the pool's `minValues`.
    fn could_grow(&self, pool: &Value) -> bool {
        let (offers, room) = (self.offers(pool, &self.launchable()), self.room());
        let mut places = BTreeMap::<_, Vec<&Offer>>::new();
        for offer in offers.iter().filter(|offer| offer.is_within(&room)) {
            let place = [keys::ZONE, keys::CAPACITY_TYPE].map(|key| offer.site.labels.get(key));
            places.entry(place).or_default().push(offer);
        }
        places.values().any(|offers| {
            items(&pool["spec"]["template"]["spec"]["requirements"]).iter().all(|one| {
                let values: BTreeSet<_> = offers.iter().map(|offer| offer.site.labels.get(text(&one["key"]))).collect();
                values.len() as u64 >= one["minValues"].as_u64().unwrap_or(1)
            })
        })
    }

    /// Called before the controller's deletion of a claim takes effect.
    pub(super) fn check_static_removal(&mut self, claim: &Value) {
        let pool = self.objects.named(POOLS, label(claim, keys::NODE_POOL));
        let is_static = pool.is_some_and(|pool| pool["spec"]["replicas"].is_number());
        if is_static && matches!(cause(claim).as_str(), "empty" | "underutilized") {
            self.violate(format!("nodeclaim {} of a static pool goes for savings", name(claim)));
        }
    }
}
