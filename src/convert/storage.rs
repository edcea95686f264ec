//! Volumes, their claims and classes, and what nodes can attach.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Invalid,
    selector::{LabelSelector, NodeSelector, node_requirement, node_terms},
    wire::{self, Metadata, Object, non_empty},
};
use crate::{
    model::{
        NodeTerms, PodVolume, Requirement, Selector, StorageCapacity, StorageClass, Timestamp, Vacancy, Volume,
        VolumeClaim, keys,
    },
    units::{Quantity, Resources},
};

const STORAGE: &str = "storage";

/// A volume in a pod template, before the pod has a name.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum VolumeSource {
    Claim(String),
    Ephemeral { volume: String, class: Option<String> },
    Stateful { template: String, class: Option<String> },
}

impl VolumeSource {
    pub fn for_pod(&self, pod: &str) -> PodVolume {
        let (claim, class) = match self {
            Self::Claim(claim) => return PodVolume::Claim(claim.clone()),
            Self::Ephemeral { volume, class } => (format!("{pod}-{volume}"), class),
            Self::Stateful { template, class } => (format!("{template}-{pod}"), class),
        };
        PodVolume::Template { claim, storage_class: class.clone() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WrittenVolume {
    name: String,
    persistent_volume_claim: Option<ClaimReference>,
    ephemeral: Option<Ephemeral>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimReference {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: WrittenClaim,
}

impl WrittenVolume {
    /// `None` for a volume without a claim.
    pub fn source(&self) -> Option<VolumeSource> {
        if let Some(reference) = &self.persistent_volume_claim {
            return Some(VolumeSource::Claim(reference.claim_name.clone()));
        }
        let class = self.ephemeral.as_ref()?.volume_claim_template.class();
        Some(VolumeSource::Ephemeral { volume: self.name.clone(), class })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WrittenClaim {
    metadata: Metadata,
    spec: ClaimSpec,
    status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    access_modes: Vec<String>,
    volume_name: String,
    storage_class_name: Option<String>,
    resources: ClaimResources,
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimResources {
    requests: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    phase: String,
}

impl WrittenClaim {
    fn class(&self) -> Option<String> {
        let legacy = self.metadata.annotation("volume.beta.kubernetes.io/storage-class");
        legacy.or(self.spec.storage_class_name.as_deref()).map(str::to_owned)
    }

    /// This claim as one of a StatefulSet's templates.
    pub fn per_replica(&self) -> VolumeSource {
        VolumeSource::Stateful { template: self.metadata.name.clone(), class: self.class() }
    }
}

pub(super) fn claim(object: &Value) -> Result<VolumeClaim, Invalid> {
    let claim: WrittenClaim = wire::read(object)?;
    Ok(VolumeClaim {
        volume: non_empty(&claim.spec.volume_name),
        storage_class: claim.class(),
        unusable: claim.metadata.deletion_timestamp.is_some() || claim.status.phase == "Lost",
        is_exclusive: claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
        size: claim.spec.resources.requests.get(STORAGE),
        selector: claim.spec.selector.as_ref().map(LabelSelector::selector).unwrap_or_default(),
        selected_node: claim
            .metadata
            .annotation("volume.kubernetes.io/selected-node")
            .map(|node| NodeTerms(vec![Selector(vec![Requirement::equals(keys::NODE_NAME_FIELD, node)])])),
        // The API server would refuse one without access modes.
        is_new: claim.metadata.uid.is_empty() && claim.status.phase.is_empty() && !claim.spec.access_modes.is_empty(),
        access_modes: claim.spec.access_modes,
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: VolumeAffinity,
    csi: Option<Csi>,
    aws_elastic_block_store: Option<IgnoredAny>,
    claim_ref: Option<IgnoredAny>,
    storage_class_name: String,
    capacity: Resources,
    access_modes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Csi {
    driver: String,
}

pub(super) fn volume(object: &Value) -> Result<Volume, Invalid> {
    let Object::<VolumeSpec> { metadata, spec, .. } = wire::read(object)?;
    let places = metadata.labels.iter().filter(|(key, _)| matches!(keys::canonical(key), keys::ZONE | keys::REGION));
    // A volume that spans zones lists them in one label.
    let places = places
        .map(|(key, value)| node_requirement(key, "In", &value.split("__").map(str::to_owned).collect::<Vec<_>>()));
    let in_tree = spec.aws_elastic_block_store.map(|_| keys::EBS_DRIVER.to_owned());
    Ok(Volume {
        node_terms: node_terms(spec.node_affinity.required.as_ref(), places.collect()),
        driver: spec.csi.map(|csi| csi.driver).or(in_tree),
        vacancy: (spec.claim_ref.is_none() && metadata.deletion_timestamp.is_none()).then(|| Vacancy {
            class: spec.storage_class_name,
            size: spec.capacity.get(STORAGE),
            access_modes: spec.access_modes,
            labels: metadata.labels,
        }),
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DriverSpec {
    storage_capacity: bool,
}

/// Whether a CSIDriver has kube-scheduler heed its capacities.
pub(super) fn tracks_capacity(object: &Value) -> Result<bool, Invalid> {
    Ok(wire::read::<Object<DriverSpec>>(object)?.spec.storage_capacity)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenCapacity {
    storage_class_name: String,
    node_topology: Option<LabelSelector>,
    capacity: Quantity,
    maximum_volume_size: Option<Quantity>,
}

pub(super) fn capacity(object: &Value) -> Result<StorageCapacity, Invalid> {
    let written: WrittenCapacity = wire::read(object)?;
    let mut nodes = written.node_topology.as_ref().map_or_else(Selector::nothing, LabelSelector::selector);
    nodes.0.iter_mut().for_each(|one| one.key = keys::canonical(&one.key).to_owned());
    Ok(StorageCapacity {
        class: written.storage_class_name,
        nodes,
        largest: written.maximum_volume_size.unwrap_or(written.capacity),
        left: Some(written.capacity)
            .filter(|left| *left > Quantity::ZERO && Some(*left) >= written.maximum_volume_size),
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenClass {
    metadata: Metadata,
    provisioner: String,
    volume_binding_mode: String,
    allowed_topologies: Vec<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyLabel {
    key: String,
    values: Vec<String>,
}

pub(super) fn class(object: &Value) -> Result<StorageClass, Invalid> {
    let class: WrittenClass = wire::read(object)?;
    let term = |topology: &Topology| {
        let labels = topology.match_label_expressions.iter();
        Selector(labels.map(|label| node_requirement(&label.key, "In", &label.values)).collect())
    };
    let terms: Vec<_> = class.allowed_topologies.iter().map(term).collect();
    let is_default =
        ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"]
            .into_iter()
            .any(|key| class.metadata.annotation(key) == Some("true"));
    Ok(StorageClass {
        driver: if class.provisioner == "kubernetes.io/aws-ebs" {
            keys::EBS_DRIVER.to_owned()
        } else {
            class.provisioner
        },
        waits_for_pod: class.volume_binding_mode == "WaitForFirstConsumer",
        is_default,
        // One that has yet to be applied will be the newest.
        created: class.metadata.creation_timestamp.unwrap_or(Timestamp::MAX),
        node_terms: if terms.is_empty() { NodeTerms::default() } else { NodeTerms(terms) },
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiNodeSpec {
    drivers: Vec<Driver>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Driver {
    name: String,
    allocatable: DriverLimit,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DriverLimit {
    count: Option<u32>,
}

/// How many volumes a CSINode's node can attach, by driver.
pub(super) fn attach_limits(object: &Value) -> Result<BTreeMap<String, u32>, Invalid> {
    let drivers = wire::read::<Object<CsiNodeSpec>>(object)?.spec.drivers;
    Ok(drivers.into_iter().filter_map(|driver| Some((driver.name, driver.allocatable.count?))).collect())
}

/// A VolumeAttachment.
#[derive(Debug, PartialEq)]
pub(crate) struct Attachment {
    pub node: String,
    /// `None` for an inline volume.
    pub volume: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

pub(super) fn attachment(object: &Value) -> Result<Attachment, Invalid> {
    let spec = wire::read::<Object<AttachmentSpec>>(object)?.spec;
    Ok(Attachment { node: spec.node_name, volume: spec.source.persistent_volume_name })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{convert::yaml, model::Labels};

    fn zone(name: &str) -> Labels {
        Labels::from([(keys::ZONE.to_owned(), name.to_owned())])
    }

    #[test]
    fn an_in_tree_volume_is_tied_to_the_zones_in_its_label() {
        let manifest = "
            metadata: {labels: {failure-domain.beta.kubernetes.io/zone: a__b}}
            spec: {awsElasticBlockStore: {volumeID: vol-1}}";
        let volume = volume(&yaml(manifest)).unwrap();
        assert_eq!(volume.driver.as_deref(), Some(keys::EBS_DRIVER));
        assert!(volume.node_terms.matches(&zone("b")) && !volume.node_terms.matches(&zone("c")));
    }

    #[test]
    fn a_classs_topologies_are_alternatives() {
        let manifest = "
            allowedTopologies:
            - matchLabelExpressions: [{key: topology.ebs.csi.aws.com/zone, values: [a]}]
            - matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [b]}]";
        let terms = class(&yaml(manifest)).unwrap().node_terms;
        assert_eq!(["a", "b", "c"].map(|name| terms.matches(&zone(name))), [true, true, false]);
    }
}
