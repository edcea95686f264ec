//! Why a pool cannot take a pod, as data.

use crate::{
    limits::Breach,
    model::{HostPort, NotReady, Requirement, Taint, Timestamp},
    units::Quantity,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodFault {
    /// The API server would refuse it.
    Refused(String),
    RestrictedLabel(String),
    ClaimMissing(String),
    /// Being deleted, or lost.
    ClaimUnusable(String),
    /// `ReadWriteOncePod`, and another pod has it.
    ClaimTaken(String),
    /// Unbound, and with no storage class that waits for the pod.
    ClaimUnbound(String),
    VolumeMissing {
        claim: String,
        volume: String,
    },
    StorageClassMissing {
        claim: String,
        class: String,
    },
}

impl PodFault {
    /// For a claim whose class has no provisioner, or no storage left.
    pub(crate) fn no_free_volume(claim: &str) -> Self {
        Self::VolumeMissing { claim: claim.to_owned(), volume: String::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopologyRule {
    Spread {
        max_skew: u32,
    },
    MinDomains {
        wanted: u32,
        found: u32,
    },
    Affinity,
    AntiAffinity,
    /// Another pod's anti-affinity keeps it out.
    Repelled,
    /// The pool's nodes do not have the topology key.
    KeyMissing,
}

/// The code of a launch that failed its pod, since kube-scheduler would not bind it to the node in `detail`.
pub(crate) const NOT_BOUND: &str = "PodNotBound";

/// The codes of a lack of capacity that the planner finds itself. `detail` has the numbers.
pub(crate) const RESERVATION_FULL: &str = "ReservationFull";
pub(crate) const STATIC_POOL: &str = "StaticPool";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CloudRefusal {
    pub code: String,
    pub detail: String,
    pub retry_at: Timestamp,
}

/// In the order in which they are judged: the later the variant, the nearer the miss.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    PodInvalid(PodFault),
    /// The field that is not modelled.
    PodUnsupported(String),
    TaintNotTolerated(Taint),
    /// `offered` holds the pool's values for the key, if it sets the label at all.
    RequirementsConflict {
        wanted: Requirement,
        offered: Vec<String>,
    },
    /// `wanted` is the requirement that rules out the last type; `offered` holds the values of the types left before it.
    NoInstanceType {
        wanted: Requirement,
        offered: Vec<String>,
    },
    /// `largest` is the most of `resource` that a type with room for the pod's other requests has, after DaemonSets.
    PodTooLarge {
        resource: String,
        needed: Quantity,
        largest: Quantity,
    },
    HostPortConflict {
        port: HostPort,
        daemon_set: String,
    },
    /// `wanted` is what the claim's volume asks of a node.
    VolumeConflict {
        claim: String,
        wanted: Option<Requirement>,
    },
    MinValuesUnmet {
        key: String,
        wanted: usize,
        found: usize,
    },
    TopologyUnsatisfiable {
        key: String,
        rule: TopologyRule,
    },
    NodePoolNotReady(NotReady),
    NoCapacity(CloudRefusal),
    LaunchFailed(CloudRefusal),
    /// Every limit that the closest node would pass. Never empty.
    LimitExceeded(Vec<Breach>),
}

impl Rejection {
    /// How near the miss is. Reasons of one row of the table in `docs/reasons.md` tie.
    pub fn nearness(&self) -> u8 {
        match self {
            Self::PodInvalid(_) | Self::PodUnsupported(_) => 0,
            Self::TaintNotTolerated(_) => 1,
            Self::RequirementsConflict { .. } => 2,
            Self::NoInstanceType { .. } => 3,
            Self::PodTooLarge { .. } => 4,
            Self::HostPortConflict { .. } | Self::VolumeConflict { .. } | Self::MinValuesUnmet { .. } => 5,
            Self::TopologyUnsatisfiable { .. } => 6,
            Self::NodePoolNotReady(_) => 7,
            Self::NoCapacity(_) => 8,
            Self::LaunchFailed(_) => 9,
            Self::LimitExceeded(_) => 10,
        }
    }

    pub fn breaches(&self) -> &[Breach] {
        match self {
            Self::LimitExceeded(breaches) => breaches,
            _ => &[],
        }
    }
}
