//! The kinds of object that are read, and their names in the Kubernetes API.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    DaemonSet,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
    VolumeAttachment,
    PodDisruptionBudget,
    NodePool,
    NodeClaim,
    Ec2NodeClass,
    CapacityLimit,
    DisruptionPolicy,
    Deployment,
    StatefulSet,
    ReplicaSet,
    Job,
    PriorityClass,
    RuntimeClass,
}

impl Kind {
    /// The kinds that the controller follows.
    pub const WATCHED: [Self; 18] = [
        Self::Pod,
        Self::Node,
        Self::Namespace,
        Self::DaemonSet,
        Self::PersistentVolume,
        Self::PersistentVolumeClaim,
        Self::StorageClass,
        Self::CsiNode,
        Self::CsiDriver,
        Self::CsiStorageCapacity,
        Self::VolumeAttachment,
        Self::PodDisruptionBudget,
        Self::NodePool,
        Self::NodeClaim,
        Self::Ec2NodeClass,
        Self::CapacityLimit,
        Self::DisruptionPolicy,
        Self::Deployment,
    ];

    /// The kinds that matter only for pods that do not exist yet, and so only to commands that read files.
    pub const UNWATCHED: [Self; 5] =
        [Self::StatefulSet, Self::ReplicaSet, Self::Job, Self::PriorityClass, Self::RuntimeClass];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::WATCHED.into_iter().chain(Self::UNWATCHED).find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn api_version(self) -> &'static str {
        self.names().1
    }

    pub fn plural(self) -> &'static str {
        self.names().2
    }

    /// Whether all works without it, as it must under a role that was written before the kind was read.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::CsiDriver | Self::CsiStorageCapacity | Self::DisruptionPolicy | Self::Deployment)
    }

    /// Whether its CRD is one of headroom's own, which may be installed later.
    pub fn is_own(self) -> bool {
        self.api_version().starts_with("headroom.sh/")
    }

    pub fn is_namespaced(self) -> bool {
        matches!(
            self,
            Self::Pod
                | Self::DaemonSet
                | Self::PersistentVolumeClaim
                | Self::CsiStorageCapacity
                | Self::PodDisruptionBudget
                | Self::Deployment
                | Self::StatefulSet
                | Self::ReplicaSet
                | Self::Job
        )
    }

    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Pod => ("Pod", "v1", "pods"),
            Self::Node => ("Node", "v1", "nodes"),
            Self::Namespace => ("Namespace", "v1", "namespaces"),
            Self::DaemonSet => ("DaemonSet", "apps/v1", "daemonsets"),
            Self::PersistentVolume => ("PersistentVolume", "v1", "persistentvolumes"),
            Self::PersistentVolumeClaim => ("PersistentVolumeClaim", "v1", "persistentvolumeclaims"),
            Self::StorageClass => ("StorageClass", "storage.k8s.io/v1", "storageclasses"),
            Self::CsiNode => ("CSINode", "storage.k8s.io/v1", "csinodes"),
            Self::CsiDriver => ("CSIDriver", "storage.k8s.io/v1", "csidrivers"),
            Self::CsiStorageCapacity => ("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities"),
            Self::VolumeAttachment => ("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments"),
            Self::PodDisruptionBudget => ("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets"),
            Self::NodePool => ("NodePool", "karpenter.sh/v1", "nodepools"),
            Self::NodeClaim => ("NodeClaim", "karpenter.sh/v1", "nodeclaims"),
            Self::Ec2NodeClass => ("EC2NodeClass", "karpenter.k8s.aws/v1", "ec2nodeclasses"),
            Self::CapacityLimit => ("CapacityLimit", "headroom.sh/v1alpha1", "capacitylimits"),
            Self::DisruptionPolicy => ("DisruptionPolicy", "headroom.sh/v1alpha1", "disruptionpolicies"),
            Self::Deployment => ("Deployment", "apps/v1", "deployments"),
            Self::StatefulSet => ("StatefulSet", "apps/v1", "statefulsets"),
            Self::ReplicaSet => ("ReplicaSet", "apps/v1", "replicasets"),
            Self::Job => ("Job", "batch/v1", "jobs"),
            Self::PriorityClass => ("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses"),
            Self::RuntimeClass => ("RuntimeClass", "node.k8s.io/v1", "runtimeclasses"),
        }
    }
}
