//! Turns Kubernetes objects, as JSON, into the little that is kept of them. Files and watches take the same path.

mod affinity;
mod buffer;
mod classes;
mod commitment;
mod custom;
pub(crate) mod devices;
#[cfg(test)]
pub(crate) mod fixtures;
mod kind;
pub(crate) mod lifecycle;
mod node;
mod overlay;
mod pod;
mod pod_budget;
mod policy;

mod selector;
mod storage;
mod wire;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use affinity::{DefaultSpreads, default_spreads};
pub(crate) use buffer::BufferRecord;
pub(crate) use classes::{PriorityClass, RuntimeClass};
pub(crate) use commitment::CommitmentRecord;
pub(crate) use custom::{ClassRecord, LimitRecord, PoolRecord, annotation};
pub use custom::{resources, taint};
pub use kind::Kind;
pub use node::{NodeRecord, node};
pub(crate) use overlay::OverlayRecord;
pub use pod::pod;
pub(crate) use policy::PolicyRecord;
pub use selector::{image_for, selector_of};
use serde::de::IgnoredAny;
use serde_json::Value;
pub(crate) use storage::Attachment;
pub(crate) use workload::WorkloadRecord;

use crate::{
    api::{NodeClaim, validate::Fault},
    model::{DeviceClaim, Labels, Pod, PodBudget, PodShape, StorageCapacity, StorageClass, Volume, VolumeClaim},
};

/// The namespace of an object that names none.
const DEFAULT_NAMESPACE: &str = "default";

/// A field that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, cause: impl ToString) -> Self {
        Self { field: field.into(), cause: cause.to_string() }
    }
}

impl From<Fault> for Invalid {
    fn from(fault: Fault) -> Self {
        Self { field: fault.path, cause: fault.cause }
    }
}

/// Which object this is, and which version of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub kind: Kind,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub name: String,
    /// Empty for an object that no API server has stored.
    pub uid: String,
    pub version: Option<u64>,
}

impl Identity {
    pub fn of(kind: Kind, object: &Value) -> Result<Self, Invalid> {
        let text = |field: &str| object["metadata"][field].as_str().filter(|text| !text.is_empty());
        let namespace = if kind.is_namespaced() { text("namespace").unwrap_or(DEFAULT_NAMESPACE) } else { "" };
        Ok(Self {
            kind,
            namespace: namespace.to_owned(),
            name: text("name").ok_or_else(|| Invalid::new("metadata.name", "is missing or not a string"))?.to_owned(),
            uid: text("uid").unwrap_or_default().to_owned(),
            version: text("resourceVersion").and_then(|version| version.parse().ok()),
        })
    }
}

/// What is kept of one object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    Pod(Arc<Pod>),
    Node(Arc<NodeRecord>),
    Namespace(Labels),
    Daemon(Arc<PodShape>, Vec<DeviceClaim>),
    Volume(Arc<Volume>),
    VolumeClaim(Arc<VolumeClaim>),
    StorageClass(Arc<StorageClass>),
    AttachLimits(Arc<BTreeMap<String, u32>>),
    /// Whether kube-scheduler heeds its capacities.
    Driver(bool),
    StorageCapacity(Arc<StorageCapacity>),
    Attachment(Arc<Attachment>),
    PodBudget(Arc<PodBudget>),
    Pool(Arc<PoolRecord>),
    Claim(Arc<NodeClaim>),
    Class(Arc<ClassRecord>),
    Limit(Arc<LimitRecord>),
    Policy(Arc<PolicyRecord>),
    Workload(Arc<WorkloadRecord>),
    PriorityClass(PriorityClass),
    RuntimeClass(Arc<RuntimeClass>),
    Overlay(Arc<OverlayRecord>),
    Buffer(Arc<BufferRecord>),
    Commitment(Arc<CommitmentRecord>),
    /// A Service's selector.
    Service(Labels),
    DeviceClass(Arc<devices::DeviceClass>),
    /// Of a ResourceClaim or its template.
    DeviceRequests(Arc<devices::Requests>),
    Slice(Arc<devices::Slice>),
    /// Of no concern, such as another provider's pool.
    Nothing,
}

pub(crate) fn record(kind: Kind, object: &Value) -> Result<Record, Invalid> {
    Ok(match kind {
        Kind::Pod => Record::Pod(Arc::new(pod(object)?)),
        Kind::Node => Record::Node(Arc::new(node(object)?)),
        Kind::Namespace => Record::Namespace(namespace_labels(object)?),
        Kind::DaemonSet => workload::daemon(object).map(|pod| Record::Daemon(pod.shape, pod.device_claims))?,
        Kind::PersistentVolume => Record::Volume(Arc::new(storage::volume(object)?)),
        Kind::PersistentVolumeClaim => Record::VolumeClaim(Arc::new(storage::claim(object)?)),
        Kind::StorageClass => Record::StorageClass(Arc::new(storage::class(object)?)),
        Kind::CsiNode => Record::AttachLimits(Arc::new(storage::attach_limits(object)?)),
        Kind::CsiDriver => Record::Driver(storage::tracks_capacity(object)?),
        Kind::CsiStorageCapacity => Record::StorageCapacity(Arc::new(storage::capacity(object)?)),
        Kind::VolumeAttachment => Record::Attachment(Arc::new(storage::attachment(object)?)),
        Kind::PodDisruptionBudget => Record::PodBudget(Arc::new(pod_budget::pod_budget(object)?)),
        Kind::NodePool => custom::pool(object)?,
        Kind::NodeClaim => custom::claim(object)?,
        Kind::Ec2NodeClass => Record::Class(Arc::new(ClassRecord::new(custom::read(object)?))),
        Kind::CapacityLimit => Record::Limit(Arc::new(custom::limit(object)?)),
        Kind::DisruptionPolicy => Record::Policy(Arc::new(policy::policy(object))),
        Kind::Deployment | Kind::StatefulSet | Kind::ReplicaSet | Kind::Job => {
            Record::Workload(Arc::new(workload::workload(kind, object)?))
        }
        Kind::PodTemplate => Record::Workload(Arc::new(workload::pod_template(object)?)),
        Kind::Commitment => Record::Commitment(Arc::new(commitment::commitment(object)?)),
        Kind::NodeOverlay => Record::Overlay(Arc::new(overlay::overlay(object)?)),
        Kind::CapacityBuffer => Record::Buffer(Arc::new(buffer::buffer(object)?)),
        Kind::Service => Record::Service(wire::read(&object["spec"]["selector"]).unwrap_or_default()),
        Kind::DeviceClass => Record::DeviceClass(Arc::new(devices::class(object)?)),
        Kind::ResourceClaim => Record::DeviceRequests(Arc::new(devices::requests(object)?)),
        Kind::ResourceClaimTemplate => Record::DeviceRequests(Arc::new(devices::requests(&object["spec"])?)),
        Kind::ResourceSlice => Record::Slice(Arc::new(devices::slice(object)?)),
        Kind::PriorityClass => Record::PriorityClass(wire::read(object)?),
        Kind::RuntimeClass => Record::RuntimeClass(Arc::new(classes::runtime_class(object)?)),
    })
}

fn namespace_labels(object: &Value) -> Result<Labels, Invalid> {
    let mut metadata = wire::read::<wire::Object<IgnoredAny>>(object)?.metadata;
    metadata.labels.insert("kubernetes.io/metadata.name".to_owned(), metadata.name);
    Ok(metadata.labels)
}

#[cfg(test)]
pub(crate) fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}
