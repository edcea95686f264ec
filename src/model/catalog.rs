//! Instance types and what they cost where.

mod file;

use std::collections::BTreeSet;
use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Labels, Reservation, keys};
use crate::units::{Price, Quantity, Resources};

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    Reserved,
    Spot,
    OnDemand,
}

impl CapacityType {
    /// Those that need no reservation.
    pub const ALL: [Self; 2] = [Self::Spot, Self::OnDemand];
    pub(crate) const BY_PREFERENCE: [Self; 3] = [Self::Reserved, Self::Spot, Self::OnDemand];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Spot => "spot",
            Self::OnDemand => "on-demand",
        }
    }

    pub fn from_label(value: &str) -> Option<Self> {
        Self::BY_PREFERENCE.into_iter().find(|known| known.as_str() == value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Zone {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offering {
    pub zone: String,
    pub capacity_type: CapacityType,
    pub price: Price,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceType {
    pub name: String,
    /// Those that the type decides, apart from its name.
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub offerings: Vec<Offering>,
}

impl InstanceType {
    pub fn label(&self, key: &str) -> Option<&str> {
        if key == keys::INSTANCE_TYPE { Some(&self.name) } else { self.labels.get(key).map(String::as_str) }
    }

    /// Whether it is bare metal, or has a GPU or another accelerator.
    pub(crate) fn is_exotic(&self) -> bool {
        self.name.contains(".metal")
            || [keys::GPU_COUNT, keys::ACCELERATOR_COUNT].iter().any(|key| self.labels.contains_key(*key))
    }

    pub fn price(&self, zone: &str, capacity_type: CapacityType) -> Option<Price> {
        let mut offerings = self.offerings.iter();
        offerings
            .find(|offered| offered.capacity_type == capacity_type && offered.zone == zone)
            .map(|offered| offered.price)
    }
}

/// The lowest capacity that real nodes reported, by instance type, for resources that can only be estimated.
pub type LearnedShapes = BTreeMap<String, LearnedShape>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedShape {
    pub capacity: Resources,
    pub allocatable: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "file::File", into = "file::File")]
pub struct Catalog {
    /// Whether some prices are not those of the cluster's region today.
    pub estimated_prices: bool,
    /// Whether real prices are about to replace the estimates.
    pub prices_awaited: bool,
    /// The types that no price list has. Their prices are too rough to evict a pod for.
    pub priced_from_hardware: BTreeSet<String>,
    /// Only needed for zone ids.
    pub zones: Vec<Zone>,
    /// Sorted by name, each once.
    pub instance_types: Vec<Arc<InstanceType>>,
    /// The nominal memory of the types whose capacity is a low estimate. Their nodes may report up to that much.
    pub unmeasured: BTreeMap<String, Quantity>,
    /// Each type and zone that the cloud offers, and that is left out for want of a price or an image.
    pub unlaunchable: BTreeSet<(String, String)>,
    /// What stands behind the reserved offerings. Sorted by id.
    pub reservations: Vec<Reservation>,
    /// Of the placement group that its nodes go into, if that has any.
    pub partitions: Option<u8>,
    /// The types whose prices, and those whose resources, an overlay has set.
    pub overlaid_prices: BTreeSet<String>,
    pub overlaid_capacities: BTreeSet<String>,
    /// Those whose count of NVIDIA GPUs it has set.
    pub overlaid_gpus: BTreeSet<String>,
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<&Arc<InstanceType>> {
        let index = self.instance_types.binary_search_by(|known| known.name.as_str().cmp(name)).ok()?;
        self.instance_types.get(index)
    }

    pub fn zone_id(&self, zone: &str) -> Option<&str> {
        self.zones.iter().find(|known| known.name == zone)?.id.as_deref()
    }

    /// Each reservation behind a reserved offering, or one `None` for any other offering.
    pub(crate) fn reservations_of<'a>(
        &'a self,
        instance_type: &'a str,
        offering: &'a Offering,
    ) -> impl Iterator<Item = Option<&'a Reservation>> {
        let is_reserved = offering.capacity_type == CapacityType::Reserved;
        let all = self.reservations.iter().filter(move |_| is_reserved);
        let own = all.filter(move |one| one.instance_type == instance_type && one.zone == offering.zone);
        own.map(Some).chain((!is_reserved).then_some(None))
    }

    /// This catalog with only the reservations that `is_kept` picks.
    pub(crate) fn with_reservations(&self, is_kept: impl Fn(&Reservation) -> bool) -> Self {
        let mut catalog = self.clone();
        catalog.reservations.retain(is_kept);
        for instance_type in &mut catalog.instance_types {
            let name = instance_type.name.clone();
            let is_backed = |offering: &Offering| {
                offering.capacity_type != CapacityType::Reserved
                    || catalog.reservations.iter().any(|one| one.instance_type == name && one.zone == offering.zone)
            };
            if !instance_type.offerings.iter().all(is_backed) {
                Arc::make_mut(instance_type).offerings.retain(is_backed);
            }
        }
        catalog
    }

    /// The most of `resource` that a node of this type may turn out to have, where that is more than its capacity.
    pub fn ceiling(&self, instance_type: &str, resource: &str) -> Quantity {
        let nominal = (resource == keys::MEMORY).then(|| self.unmeasured.get(instance_type).copied());
        nominal.flatten().unwrap_or_default()
    }

    /// Every label that follows from launching this type at this place.
    pub fn labels_of(&self, instance_type: &InstanceType, zone: &str, capacity_type: CapacityType) -> Labels {
        let placed = [
            (keys::INSTANCE_TYPE, Some(instance_type.name.as_str())),
            (keys::ZONE, Some(zone)),
            (keys::ZONE_ID, self.zone_id(zone)),
            (keys::CAPACITY_TYPE, Some(capacity_type.as_str())),
        ];
        let mut labels = instance_type.labels.clone();
        labels.extend(placed.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))));
        labels
    }

    /// This catalog with estimates replaced by what real nodes reported.
    pub fn corrected(&self, learned: &LearnedShapes) -> Self {
        let overwrite = |estimate: &mut Resources, real: &Resources| {
            real.iter()
                .filter(|(_, amount)| *amount > Quantity::ZERO)
                .for_each(|(name, amount)| estimate.set(name, amount));
        };
        let mut catalog = self.clone();
        for instance_type in &mut catalog.instance_types {
            if let Some(real) = learned.get(&instance_type.name) {
                let instance_type = Arc::make_mut(instance_type);
                if real.capacity.get(keys::MEMORY) > Quantity::ZERO {
                    catalog.unmeasured.remove(&instance_type.name);
                }
                overwrite(&mut instance_type.capacity, &real.capacity);
                overwrite(&mut instance_type.allocatable, &real.allocatable);
            }
        }
        catalog
    }
}
