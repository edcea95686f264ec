//! What makes a machine unhealthy.

use std::time::Duration;

use super::Timestamp;

const USUAL_PATIENCE: Duration = Duration::from_secs(30 * 60);
const ACCELERATOR_PATIENCE: Duration = Duration::from_secs(10 * 60);
const STATUS_CHECK_PATIENCE: Duration = Duration::from_secs(2 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ailment {
    /// A condition of the node, or one of the constants here.
    pub(crate) name: String,
    pub(crate) since: Timestamp,
    /// When it has lasted too long to pass by itself.
    pub(crate) due: Timestamp,
}

impl Ailment {
    pub(crate) const INSTANCE_STATUS: &str = "InstanceStatus";
    pub(crate) const SYSTEM_STATUS: &str = "SystemStatus";
    pub(crate) const DEVICES_MISSING: &str = "DevicesMissing";

    pub(crate) fn new(name: &str, since: Timestamp) -> Self {
        let patience = match name {
            "AcceleratedHardwareReady" => ACCELERATOR_PATIENCE,
            Self::INSTANCE_STATUS | Self::SYSTEM_STATUS => STATUS_CHECK_PATIENCE,
            _ => USUAL_PATIENCE,
        };
        Self { name: name.to_owned(), since, due: since.checked_add(patience).unwrap_or(Timestamp::MAX) }
    }

    /// Whether a node's condition is one that the kubelet or EKS's monitoring agent sets on an unhealthy node.
    pub(crate) fn is_shown_by(condition: &str, status: &str) -> bool {
        match condition {
            "Ready" => status != "True",
            "AcceleratedHardwareReady"
            | "ContainerRuntimeReady"
            | "KernelReady"
            | "NetworkingReady"
            | "StorageReady" => status == "False",
            _ => false,
        }
    }

    pub(crate) fn is_status_check(&self) -> bool {
        [Self::INSTANCE_STATUS, Self::SYSTEM_STATUS].contains(&self.name.as_str())
    }

    /// Whether the node's other pods still work, so that they are drained as usual.
    pub(crate) fn spares_pods(&self) -> bool {
        self.name == Self::DEVICES_MISSING
    }
}
