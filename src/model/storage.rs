//! Volumes, as far as they tie a pod to a place.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Labels, NodeTerms, Selector, Timestamp};
use crate::units::Quantity;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    pub volume: Option<String>,
    /// `None` asks for the default class, and an empty name for none.
    pub storage_class: Option<String>,
    /// Being deleted, or `Lost`.
    pub unusable: bool,
    /// `ReadWriteOncePod`.
    pub is_exclusive: bool,
    pub size: Quantity,
    pub access_modes: Vec<String>,
    /// Of the volumes that it may be bound to.
    pub selector: Selector,
    /// The node that kube-scheduler has asked its volume to be made for.
    pub selected_node: Option<NodeTerms>,
    /// It is from a file, and no provisioner has seen it yet.
    pub is_new: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// From its node affinity and its legacy zone labels.
    pub node_terms: NodeTerms,
    /// The CSI driver, also for in-tree EBS.
    pub driver: Option<String>,
    /// While no claim has it.
    pub vacancy: Option<Vacancy>,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Vacancy {
    pub class: String,
    pub size: Quantity,
    pub access_modes: Vec<String>,
    pub labels: Labels,
}

/// A CSIStorageCapacity: the largest volume of a class that can still be made for some nodes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StorageCapacity {
    pub class: String,
    pub nodes: Selector,
    pub largest: Quantity,
    /// For all volumes together, if the driver says.
    pub(crate) left: Option<Quantity>,
}

impl StorageCapacity {
    pub(crate) fn holds(&self, size: Quantity) -> bool {
        self.largest >= size.max(Quantity::ONE)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    pub driver: String,
    pub waits_for_pod: bool,
    pub is_default: bool,
    pub created: Timestamp,
    pub node_terms: NodeTerms,
}

#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// By namespace and name.
    pub claims: BTreeMap<(String, String), Arc<VolumeClaim>>,
    pub volumes: BTreeMap<String, Arc<Volume>>,
    pub classes: BTreeMap<String, Arc<StorageClass>>,
    /// The CSI drivers whose capacities kube-scheduler heeds.
    pub tracked_drivers: BTreeSet<String>,
    /// By namespace and name.
    pub capacities: BTreeMap<(String, String), Arc<StorageCapacity>>,
}
