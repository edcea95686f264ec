//! The promises, checked against what the world really holds. Nothing here asks the controller's code what is right.

mod limits;
mod offers;
mod overlays;
mod policies;
mod repair;
mod reservations;
mod rest;
mod rolls;
mod safety;
mod static_pools;
mod truth;

use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::json::annotation;
use super::{
    World,
    agenda::Key,
    api::{CLAIMS, POOLS},
    json::{items, label, share, text},
};
use crate::{
    model::{Timestamp, keys},
    units::window::Window,
};

/// The longest that the controller may act on what it saw before a change, with late watches and slow calls.
const HINDSIGHT: Duration = Duration::from_secs(180);
const REASONS: [&str; 3] = ["Empty", "Drifted", "Underutilized"];

/// What the checks remember.
#[derive(Default)]
pub struct Ledger {
    /// When it was, and to which object.
    pub last_write: (Timestamp, String),
    limits: limits::History,
    policies: policies::History,
    rolls: rolls::History,
    /// By launch batch, the claims that have been in it.
    batches: BTreeMap<String, BTreeSet<String>>,
    /// Each pool as it was until then, with the number of its claims.
    pools: Vec<(Timestamp, Arc<Value>, usize)>,
}

impl World {
    pub(super) fn note_write(&mut self, key: &Key, old: Option<&Value>, new: Option<&Arc<Value>>) {
        let now = self.now();
        self.ledger.last_write = (now, format!("{}/{}", key.plural, key.name));
        self.note_policy(key, old, new.map(AsRef::as_ref));
        if let Some(new) = new.filter(|_| key.plural == POOLS) {
            self.check_moves(old, new);
        }
        if let Some(claim) = new.filter(|_| key.plural == CLAIMS) {
            if let Some(batch) = annotation(claim, keys::LAUNCH_BATCH) {
                self.ledger.batches.entry(batch.to_owned()).or_default().insert(key.name.clone());
            }
            self.note_owner(claim);
            self.check_block(claim);
        }
        let superseded = match (key.plural, old) {
            (POOLS, Some(old)) if new.is_none_or(|new| new["spec"] != old["spec"]) => Some(Arc::new(old.clone())),
            (CLAIMS, Some(old)) if new.is_none() => self.objects.named(POOLS, label(old, keys::NODE_POOL)).cloned(),
            _ => None,
        };
        if let Some(pool) = superseded {
            let claims = self.claims_of(text(&pool["metadata"]["name"])).count() + usize::from(key.plural == CLAIMS);
            self.ledger.pools.retain(|(until, ..)| now < *until + HINDSIGHT);
            self.ledger.pools.push((now, pool, claims));
        }
    }

    /// After a restore, nobody could have kept to the limits of a cluster that has come back from the past.
    pub(super) fn forget_checks(&mut self) {
        self.ledger.limits = limits::History::default();

        self.forget_moved();
    }

    fn was_just_restored(&self) -> bool {
        self.faults.restored.is_some_and(|back| self.now() < back + HINDSIGHT * 2)
    }

    fn claims_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Arc<Value>> {
        self.objects.of_kind(CLAIMS).filter(move |claim| label(claim, keys::NODE_POOL) == pool)
    }

    /// The most nodes that the pool's budgets have lately let go at once, for one of the reasons.
    fn budget(&self, name: &str, reasons: &[&str]) -> usize {
        let now = self.now();
        let past = self
            .ledger
            .pools
            .iter()
            .filter(|(until, pool, _)| now < *until + HINDSIGHT && pool["metadata"]["name"] == name);
        let nodes = past.clone().map(|(.., claims)| *claims).fold(self.claims_of(name).count(), usize::max);
        let mut most = 0;
        for pool in past.map(|(_, pool, _)| pool).chain(self.objects.named(POOLS, name)) {
            for time in (0..=3).map(|third| now - HINDSIGHT * third / 3) {
                most = reasons.iter().map(|reason| budget_at(pool, reason, nodes, time)).fold(most, usize::max);
            }
        }
        most
    }
}

fn budget_at(pool: &Value, reason: &str, nodes: usize, time: Timestamp) -> usize {
    let Some(budgets) = pool["spec"]["disruption"]["budgets"].as_array() else { return nodes.div_ceil(10) };
    let active = budgets.iter().filter(|budget| {
        let (reasons, window) =
            (items(&budget["reasons"]), Window::parse(text(&budget["schedule"]), text(&budget["duration"])));
        (reasons.is_empty() || reasons.iter().any(|listed| listed == reason))
            && window.ok().is_none_or(|window| window.is_active(time))
    });
    active.map(|budget| share(&budget["nodes"], nodes, true).unwrap_or(nodes.div_ceil(10))).min().unwrap_or(nodes)
}
