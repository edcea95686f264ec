//! Volumes, as far as they tie a pod to a place.

use std::{collections::BTreeMap, sync::Arc};

use super::{NodeTerms, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    pub volume: Option<String>,
    /// `None` asks for the default class, and an empty name for none.
    pub storage_class: Option<String>,
    /// Being deleted, or `Lost`.
    pub unusable: bool,
    /// `ReadWriteOncePod`.
    pub is_exclusive: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// From its node affinity and its legacy zone labels.
    pub node_terms: NodeTerms,
    /// The CSI driver, also for in-tree EBS.
    pub driver: Option<String>,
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
}
