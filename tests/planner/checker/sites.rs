//! The places where pods end up, with everything that the cloud may make of each.

use std::{collections::BTreeSet, sync::Arc};

use headroom::{
    model::{InstanceType, Labels, MachineFacts, Offering, OutageKind, Pod, Pool, Snapshot, Taint, keys},
    scheduling::{NewNode, Plan},
    units::{Price, Resources},
};

/// One thing that a site may turn out to be.
pub struct Variant {
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub price: Price,
}

pub struct Site<'a> {
    pub name: &'a str,
    /// `None` for a node that the plan launches.
    pub machine: Option<&'a MachineFacts>,
    pub variants: Vec<Variant>,
    pub taints: &'a [Taint],
    pub residents: Vec<&'a Pod>,
    pub arrivals: Vec<&'a Pod>,
}

impl Site<'_> {
    /// The values that a label may get.
    pub fn values(&self, key: &str) -> BTreeSet<&str> {
        self.variants.iter().filter_map(|variant| variant.labels.get(key)).map(String::as_str).collect()
    }

    pub fn surely_has(&self, key: &str) -> bool {
        self.variants.iter().all(|variant| variant.labels.contains_key(key))
    }

    pub fn is_leaving(&self) -> bool {
        self.machine.is_some_and(|facts| facts.leaving.is_some())
    }
}

impl Variant {
    pub fn of_machine(facts: &MachineFacts) -> Self {
        Self {
            labels: facts.labels.clone(),
            capacity: facts.capacity.clone(),
            allocatable: facts.allocatable.clone(),
            price: facts.price.unwrap_or_default(),
        }
    }

    pub fn launched(pool: &Pool, host: &str, custom: &Labels, kind: &InstanceType, offering: &Offering) -> Self {
        let mut labels = custom.clone();
        labels.extend(pool.labels.clone());
        labels.extend(kind.labels.clone());
        let given = [
            (keys::INSTANCE_TYPE, kind.name.as_str()),
            (keys::ZONE, offering.zone.as_str()),
            (keys::CAPACITY_TYPE, offering.capacity_type.as_str()),
            (keys::NODE_POOL, pool.name.as_str()),
            (keys::NODE_CLASS, pool.class.as_str()),
            (keys::HOSTNAME, host),
        ];
        labels.extend(given.map(|(key, value)| (key.to_owned(), value.to_owned())));
        Self { labels, capacity: kind.capacity.clone(), allocatable: kind.allocatable.clone(), price: offering.price }
    }
}

/// Every offered combination of a node's candidates, zones and capacity types.
pub fn variants(snapshot: &Snapshot, node: &NewNode) -> Vec<Variant> {
    let pool = snapshot.pool(&node.pool).unwrap();
    let mut variants = Vec::new();
    for candidate in &node.candidates {
        for offering in &candidate.offerings {
            if node.zones.contains(&offering.zone) && node.capacity_types.contains(&offering.capacity_type) {
                variants.push(Variant::launched(pool, &node.name, &node.labels, candidate, offering));
            }
        }
    }
    variants
}

pub fn is_refused(snapshot: &Snapshot, pool: &Pool, kind: &InstanceType, offering: &Offering) -> bool {
    snapshot.outages.iter().filter(|outage| outage.until > snapshot.now).any(|outage| {
        (outage.kind == OutageKind::NoCapacity || outage.pool == pool.name)
            && [None, Some(&kind.name)].contains(&outage.scope.instance_type.as_ref())
            && [None, Some(&offering.zone)].contains(&outage.scope.zone.as_ref())
            && [None, Some(offering.capacity_type)].contains(&outage.scope.capacity_type)
    })
}

pub fn all<'a>(snapshot: &'a Snapshot, plan: &'a Plan) -> Vec<Site<'a>> {
    let existing = snapshot.machines.iter().enumerate().map(|(index, machine)| {
        let placements = plan.existing.iter().filter(|placement| placement.machine == index);
        Site {
            name: &machine.facts.name,
            machine: Some(machine.facts.as_ref()),
            variants: vec![Variant::of_machine(&machine.facts)],
            taints: &machine.facts.taints,
            residents: machine.pods.iter().map(Arc::as_ref).collect(),
            arrivals: placements.flat_map(|placement| &placement.pods).map(Arc::as_ref).collect(),
        }
    });
    let new = plan.nodes.iter().map(|node| Site {
        name: &node.name,
        machine: None,
        variants: variants(snapshot, node),
        taints: &snapshot.pool(&node.pool).unwrap().taints,
        residents: Vec::new(),
        arrivals: node.pods.iter().map(Arc::as_ref).collect(),
    });
    existing.chain(new).collect()
}
