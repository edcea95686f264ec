//! Turns dynamic resource allocation into what the planner knows: requests, node labels and affinities.
//!
//! A claimed device counts under the same resource as a device plugin's, so that no node is given both for one GPU.
//! Selectors become the instance types whose devices they pick: as published by a node of the type, or else as expected.

mod claims;
mod expected;
mod reach;
mod selectors;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::claims::Resolver;
pub(super) use self::selectors::Verdicts;
use super::Store;
use super::access::only;
use crate::api::NodeClaim;
use crate::convert::devices::{DeviceClass, Requests, Slice};
use crate::convert::{Kind, NodeRecord, Record, lifecycle};
use crate::explain::StartupObstacle;
use crate::model::devices::{Device, Driver};
use crate::model::{DeviceClaim, Machine, Pod, Stage, keys};
use crate::units::{Quantity, Resources};

/// With a class's name, the resource by which pods can ask for its devices although it names none.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// Stand among a machine's labels for hardware that it offers in only one of the two ways. They are no valid keys.
fn lacks_driver(driver: Driver) -> String {
    format!("devices:no-driver:{}", driver.name())
}

fn lacks_plugin(driver: Driver) -> String {
    format!("devices:no-plugin:{}", driver.name())
}

impl Store {
    pub(super) fn uses_devices(&self) -> bool {
        self.pod_index.claiming > 0
            || !self.slices.is_empty()
            || self.device_classes().next().is_some()
            || self.daemons_claim_devices()
    }

    fn daemons_claim_devices(&self) -> bool {
        self.records(Kind::DaemonSet).any(|record| {
            let Record::Daemon(shape, claims) = record else { return false };
            !claims.is_empty() || shape.requests.iter().any(|(name, _)| self.class_behind(name).is_some())
        })
    }

    /// The class whose devices a resource stands for, unless instance types list that resource themselves.
    fn class_behind<'a>(&'a self, resource: &'a str) -> Option<&'a str> {
        if Driver::ALL.into_iter().any(|driver| driver.resource() == resource) {
            return None;
        }
        resource.strip_prefix(IMPLICIT_RESOURCE).or_else(|| {
            let found = self.device_classes().find(|(_, class)| class.extended_resource.as_deref() == Some(resource));
            found.map(|(name, _)| name)
        })
    }

    /// Those of the claim, or until it exists of its template. The error names the object that is missing.
    fn requests_of(&self, namespace: &str, DeviceClaim { claim, template }: &DeviceClaim) -> Result<&Requests, String> {
        let named = [(Kind::ResourceClaim, claim), (Kind::ResourceClaimTemplate, template)];
        let named: Vec<_> = named.into_iter().filter_map(|(kind, name)| Some((kind, name.as_deref()?))).collect();
        let found =
            named.iter().find_map(|(kind, name)| self.record(*kind, namespace, name).and_then(only!(DeviceRequests)));
        let missing = || named.last().map(|(kind, name)| format!("{} {name}", kind.name())).unwrap_or_default();
        found.map(AsRef::as_ref).ok_or_else(missing)
    }

    /// Whether the pod's devices must relate to each other in a way that planning does not check.
    pub(crate) fn has_device_constraints(&self, pod: &Pod) -> bool {
        let mut claims = pod.device_claims.iter();
        claims.any(|claim| self.requests_of(&pod.shape.namespace, claim).is_ok_and(|requests| requests.is_constrained))
    }

    fn device_classes(&self) -> impl Iterator<Item = (&str, &Arc<DeviceClass>)> {
        self.table.iter(Kind::DeviceClass).filter_map(|(_, name, entry)| match &entry.record {
            Record::DeviceClass(class) => Some((name, class)),
            _ => None,
        })
    }

    /// The slices of the node's pools that this driver has published whole.
    fn published<'a>(&'a self, node: &str, driver: &'a str) -> Vec<&'a Arc<Slice>> {
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for slice in self.slices.get(node).into_iter().flat_map(BTreeMap::values).filter(|slice| slice.driver == driver)
        {
            pools.entry((&slice.pool.name, slice.pool.generation)).or_default().push(slice);
        }
        let newest: BTreeMap<_, _> = pools.into_iter().map(|((name, _), slices)| (name, slices)).collect();
        newest.into_values().filter(|slices| slices.len() >= slices[0].pool.resource_slice_count).flatten().collect()
    }

    /// Whether a class lets pods have the driver's devices by asking for its resource, as of a device plugin.
    fn stands_in_for_plugin(&self, driver: Driver) -> bool {
        self.device_classes().any(|(_, class)| class.extended_resource.as_deref() == Some(driver.resource()))
    }

    /// What the claim's pods need that its node does not offer yet. `requests` are the claim's.
    pub(crate) fn missing_devices<'a>(
        &self,
        claim: &'a NodeClaim,
        requests: &'a Resources,
        node: &NodeRecord,
    ) -> Option<StartupObstacle<'a>> {
        let asked = || lifecycle::annotation(claim, keys::REQUESTED_DRIVERS).unwrap_or_default().split_terminator(',');
        let has = |driver: &str| !self.published(&node.name, driver).is_empty();
        let is_claimable = |resource: &str| {
            let driver = Driver::ALL.into_iter().find(|driver| driver.resource() == resource);
            driver.is_some_and(|one| {
                has(one.name()) && (asked().any(|name| name == one.name()) || self.stands_in_for_plugin(one))
            })
        };
        let mut wanted = requests.iter().filter(|(_, amount)| *amount > Quantity::ZERO).map(|(name, _)| name);
        let lacking = wanted.find(|name| node.allocatable.get(name) == Quantity::ZERO && !is_claimable(name));
        asked()
            .find(|driver| !has(driver))
            .map(StartupObstacle::MissingDriver)
            .or(lacking.map(StartupObstacle::MissingResource))
    }

    /// Adds what machines publish to their facts. Returns a device of each driver and instance type that has been seen.
    pub(super) fn count_devices(&self, machines: &mut [Machine]) -> BTreeMap<(Driver, String), Device> {
        let mut seen = BTreeMap::new();
        for driver in Driver::ALL {
            let (resource, is_plugin) = (driver.resource(), self.stands_in_for_plugin(driver));
            for Machine { facts, .. } in machines.iter_mut() {
                let slices = self.published(&facts.name, driver.name());
                if let Some(sample) = slices.iter().find_map(|slice| slice.sample.as_ref()) {
                    let instance_type = facts.label(keys::INSTANCE_TYPE).unwrap_or_default().to_owned();
                    seen.entry((driver, instance_type)).or_insert_with(|| sample.clone());
                }
                let count = Quantity::whole(slices.iter().map(|slice| i64::from(slice.count)).sum());
                let is_counted = facts.allocatable.get(resource) > Quantity::ZERO;
                if facts.stage < Stage::Initialized || is_counted == (count > Quantity::ZERO) {
                    continue;
                }
                let facts = Arc::make_mut(facts);
                if is_counted {
                    facts.labels.insert(lacks_driver(driver), String::new());
                    continue;
                }
                // kube-scheduler turns to the driver only on a node that does not list the resource at all.
                if !is_plugin || facts.allocatable.contains(resource) {
                    facts.labels.insert(lacks_plugin(driver), String::new());
                }
                facts.capacity.set(resource, count);
                facts.allocatable.set(resource, count);
            }
        }
        seen
    }
}
