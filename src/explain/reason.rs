//! A waiting pod's reason, and who has to act on it.

use serde::{Serialize, Serializer};

use crate::scheduling::{Rejection, Unschedulable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// Whoever wrote the pod.
    Workload,
    /// Whoever runs the pools.
    Operator,
}

impl Owner {
    pub const ALL: [Self; 2] = [Self::Workload, Self::Operator];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Workload => "workload",
            Self::Operator => "operator",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    InvalidPod,
    Incompatible,
    TooLarge,
    Topology,
    NodepoolNotReady,
    Capacity,
    CloudError,
    Limit,
    NoNodepools,
    /// Only when observing: the pod could have a node, but the other autoscaler has made no claim for it.
    NotProvisioned,
}

impl Reason {
    pub const ALL: [Self; 10] = [
        Self::InvalidPod,
        Self::Incompatible,
        Self::TooLarge,
        Self::Topology,
        Self::NodepoolNotReady,
        Self::Capacity,
        Self::CloudError,
        Self::Limit,
        Self::NoNodepools,
        Self::NotProvisioned,
    ];

    /// That of the nearest miss.
    pub fn of(group: &Unschedulable) -> Self {
        group.rejections.first().map_or(Self::NoNodepools, |(_, rejection)| Self::of_rejection(rejection))
    }

    pub fn of_rejection(rejection: &Rejection) -> Self {
        match rejection {
            Rejection::PodInvalid(_) | Rejection::PodUnsupported(_) => Self::InvalidPod,
            Rejection::TaintNotTolerated(_)
            | Rejection::RequirementsConflict { .. }
            | Rejection::NoInstanceType { .. }
            | Rejection::HostPortConflict { .. }
            | Rejection::VolumeConflict { .. }
            | Rejection::MinValuesUnmet { .. } => Self::Incompatible,
            Rejection::PodTooLarge { .. } => Self::TooLarge,
            Rejection::TopologyUnsatisfiable { .. } => Self::Topology,
            Rejection::NodePoolNotReady(_) => Self::NodepoolNotReady,
            Rejection::NoCapacity(_) => Self::Capacity,
            Rejection::LaunchFailed(_) => Self::CloudError,
            Rejection::LimitExceeded(_) => Self::Limit,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidPod => "invalid_pod",
            Self::Incompatible => "incompatible",
            Self::TooLarge => "too_large",
            Self::Topology => "topology",
            Self::NodepoolNotReady => "nodepool_not_ready",
            Self::Capacity => "capacity",
            Self::CloudError => "cloud_error",
            Self::Limit => "limit",
            Self::NoNodepools => "no_nodepools",
            Self::NotProvisioned => "not_provisioned",
        }
    }

    pub fn owner(self) -> Owner {
        match self {
            Self::InvalidPod | Self::Incompatible | Self::TooLarge | Self::Topology => Owner::Workload,
            Self::NodepoolNotReady
            | Self::Capacity
            | Self::CloudError
            | Self::Limit
            | Self::NoNodepools
            | Self::NotProvisioned => Owner::Operator,
        }
    }
}

impl Serialize for Owner {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
