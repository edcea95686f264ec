//! The usage of every pool and CapacityLimit in a snapshot.

use std::{collections::BTreeSet, sync::Arc};

use super::{Breach, Source, allowance::Allowances};
use crate::{
    model::{
        InstanceType, Leaving, MachineFacts, Offering, Requirement, Selector, Snapshot, Stage, Test, Timestamp, keys,
    },
    units::{Price, Quantity, Resources},
};

/// What a machine with this capacity and price adds to a limit on `resource`.
pub fn amount(resource: &str, capacity: &Resources, price: Price, is_up: bool) -> Quantity {
    match resource {
        keys::NODES => Quantity::ONE,
        keys::UNREADY_NODES => Quantity::whole((!is_up).into()),
        keys::HOURLY_COST => price.as_quantity(),
        _ => capacity.get(resource),
    }
}

/// A pool or a CapacityLimit, with the machines that count against it.
#[derive(Clone, Debug)]
pub struct Account {
    pub source: Source,
    pub selector: Selector,
    pub limits: Resources,
    pub hourly_cost: Price,
    pub unready_nodes: usize,
    stalled_nodes: usize,
    nodes: usize,
    capacity: Resources,
}

impl Account {
    fn new(source: Source, selector: Selector, limits: &Resources) -> Self {
        let (limits, capacity) = (limits.clone(), Resources::default());
        Self {
            source,
            selector,
            limits,
            hourly_cost: Price::ZERO,
            unready_nodes: 0,
            stalled_nodes: 0,
            nodes: 0,
            capacity,
        }
    }

    pub fn add(&mut self, capacity: &Resources, price: Price, is_up: bool) {
        self.capacity.add(capacity);
        self.hourly_cost = self.hourly_cost + price;
        self.nodes += 1;
        self.unready_nodes += usize::from(!is_up);
    }

    fn used(&self, resource: &str) -> Quantity {
        match resource {
            keys::NODES => Quantity::whole(self.nodes as i64),
            keys::UNREADY_NODES => Quantity::whole(self.unready_nodes as i64),
            _ => amount(resource, &self.capacity, self.hourly_cost, true),
        }
    }

    pub fn usage(&self) -> Resources {
        let always = [keys::CPU, keys::MEMORY, keys::PODS, keys::EPHEMERAL_STORAGE, keys::NODES];
        let present = self.capacity.iter().filter(|(_, amount)| *amount > Quantity::ZERO);
        let names = present.chain(self.limits.iter()).map(|(name, _)| name).chain(always);
        names.map(|name| (name, self.used(name))).collect()
    }
}

/// One limit of one account.
#[derive(Clone, Debug)]
pub struct Cap {
    pub account: usize,
    pub resource: String,
    pub limit: Quantity,
    /// With claims that have not launched at their expected type.
    pub used: Quantity,
    /// With claims that have not launched at their largest candidate, and memory that no node has reported at its most.
    pub admitted: Quantity,
}

/// What is left of each of the ledger's caps. `None` is a cap that is not enforced.
pub type Rooms = Vec<Option<Quantity>>;

#[derive(Clone, Debug)]
pub struct Ledger<'a> {
    /// The pools in the snapshot's order, then the CapacityLimits.
    pub accounts: Vec<Account>,
    pub caps: Vec<Cap>,
    allowances: Allowances<'a>,
}

impl<'a> Ledger<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let pools = snapshot.pools.iter().map(|pool| {
            let own = Selector(vec![Requirement::equals(keys::NODE_POOL, &pool.name)]);
            Account::new(Source::Pool(pool.name.clone()), own, &pool.limits)
        });
        let spanning = snapshot.capacity_limits.iter().map(|limit| {
            Account::new(Source::CapacityLimit(limit.name.clone()), limit.selector.clone(), &limit.limits)
        });
        let accounts: Vec<_> = pools.chain(spanning).collect();
        let caps = accounts.iter().enumerate().flat_map(|(account, owner)| {
            owner.limits.iter().map(move |(resource, limit)| Cap {
                account,
                resource: resource.to_owned(),
                limit,
                used: Quantity::ZERO,
                admitted: Quantity::ZERO,
            })
        });
        let mut ledger = Self { caps: caps.collect(), accounts, allowances: Allowances::new(snapshot) };

        // The allowance must not move between passes. It stays with the machines whose replacements were admitted on it,
        // and then goes to those that have been leaving for longest.
        let claims = snapshot.machines.iter().filter_map(|machine| machine.facts.claim.as_ref());
        let replaced: BTreeSet<_> = claims.flat_map(|claim| &claim.replaces).collect();
        let mut managed: Vec<_> =
            snapshot.machines.iter().map(|machine| &machine.facts).filter(|facts| facts.pool().is_some()).collect();
        managed.sort_by_cached_key(|facts| {
            let is_replaced = facts.claim.as_ref().is_some_and(|claim| replaced.contains(&claim.name));
            match facts.leaving {
                Some(Leaving::Deleted { since, .. }) => (!is_replaced, since),
                _ => (!is_replaced, Timestamp::MAX),
            }
        });
        for facts in managed {
            if facts.leaving.is_none() || !ledger.allowances.excuse(facts) {
                ledger.count(snapshot, facts);
            }
        }
        ledger
    }

    fn count(&mut self, snapshot: &Snapshot, facts: &MachineFacts) {
        let price = facts.price.unwrap_or_default();
        let mut counted = Vec::with_capacity(self.accounts.len());
        for account in &mut self.accounts {
            let matches = account.selector.matches(&facts.labels);
            if matches {
                account.add(&facts.capacity, price, facts.is_up());
                account.stalled_nodes += usize::from(facts.overdue);
            }
            counted.push(matches);
        }
        let pool = facts.pool().and_then(|name| snapshot.pool(name));
        let picks = if self.caps.is_empty() { Vec::new() } else { Pick::all(snapshot, facts) };
        for cap in &mut self.caps {
            let own = amount(&cap.resource, &facts.capacity, price, facts.is_up());
            let expected = if counted[cap.account] { own } else { Quantity::ZERO };
            let within = picks.iter().filter(|pick| pick.meets(&self.accounts[cap.account].selector, false));
            let ceiling = |kind: &str| pool.map_or(Quantity::ZERO, |pool| pool.catalog.ceiling(kind, &cap.resource));
            let amounts = within.map(|pick| {
                amount(&cap.resource, &pick.kind.capacity, pick.offering.price, false).max(ceiling(&pick.kind.name))
            });
            let is_unreported = counted[cap.account] && facts.stage < Stage::Registered;
            let unreported = facts.label(keys::INSTANCE_TYPE).filter(|_| is_unreported).map(ceiling);
            cap.used += expected;
            cap.admitted += amounts.chain(unreported).fold(expected, Quantity::max);
        }
    }

    /// What is left of each cap once these machines, which all count now, are tainted for a move.
    pub fn rooms(&self, moving: &[&MachineFacts]) -> Rooms {
        let mut allowances = self.allowances.clone();
        let excused: Vec<_> = moving.iter().filter(|facts| allowances.excuse(facts)).collect();
        let room = |cap: &Cap| {
            let counted = excused.iter().filter(|facts| self.accounts[cap.account].selector.matches(&facts.labels));
            counted.fold(cap.limit - cap.admitted, |room, facts| {
                room + amount(&cap.resource, &facts.capacity, facts.price.unwrap_or_default(), facts.is_up())
            })
        };
        self.caps.iter().map(room).map(Some).collect()
    }

    /// The rooms once every claim has launched as its expected type. What claims may take beyond only makes a pod wait.
    pub fn as_expected(&self, rooms: &Rooms) -> Rooms {
        rooms.iter().zip(&self.caps).map(|(room, cap)| room.map(|room| room + cap.admitted - cap.used)).collect()
    }

    /// `launched` is what this pass has already added to the cap.
    pub fn breach(&self, cap: usize, launched: Quantity, needed: Quantity) -> Breach {
        let Cap { account, resource, limit, used, .. } = &self.caps[cap];
        let Account { source, stalled_nodes, .. } = &self.accounts[*account];
        let (source, resource) = (source.clone(), resource.clone());
        Breach { source, resource, used: *used + launched, limit: *limit, needed, stalled_nodes: *stalled_nodes }
    }
}

/// An offering that the cloud may still pick for a claim.
struct Pick<'a> {
    claim: &'a MachineFacts,
    kind: &'a InstanceType,
    offering: &'a Offering,
    zone_id: Option<&'a str>,
}

impl<'a> Pick<'a> {
    fn all(snapshot: &'a Snapshot, claim: &'a MachineFacts) -> Vec<Self> {
        let choices = claim.claim.as_ref().and_then(|claim| claim.choices.as_ref());
        let (Some(choices), Some(pool)) = (choices, claim.pool().and_then(|name| snapshot.pool(name))) else {
            return Vec::new();
        };
        let listed = choices.0.iter().find_map(|requirement| match &requirement.test {
            Test::In(names) if requirement.key == keys::INSTANCE_TYPE => Some(names),
            _ => None,
        });
        let kinds: Vec<&Arc<InstanceType>> = match listed {
            Some(names) => names.iter().filter_map(|name| pool.catalog.get(name)).collect(),
            None => pool.catalog.instance_types.iter().collect(),
        };
        let picks = kinds.into_iter().flat_map(|kind| {
            let offerings = kind.offerings.iter();
            offerings.map(move |offering| Self { claim, kind, offering, zone_id: pool.catalog.zone_id(&offering.zone) })
        });
        picks.filter(|pick| pick.meets(choices, true)).collect()
    }

    /// A claim's `own` requirements on labels that no offering decides hold by the time that it launches.
    fn meets(&self, selector: &Selector, own: bool) -> bool {
        selector.0.iter().all(|Requirement { key, test }| match key.as_str() {
            keys::ZONE => test.admits(Some(&self.offering.zone)),
            keys::ZONE_ID => test.admits(self.zone_id),
            keys::CAPACITY_TYPE => test.admits(Some(self.offering.capacity_type.as_str())),
            key if keys::is_decided_by_type(key) => test.admits(self.kind.label(key)),
            key => own || test.admits(self.kind.label(key).or_else(|| self.claim.label(key))),
        })
    }
}
